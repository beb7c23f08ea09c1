"""An expression of the coefficients as a tree, whose leaves are its linear parts.

The functions at the end build trees, and keep whatever is linear in one leaf.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.errors import NotEstimableError
from zamrobust.models.derived.increasing_functions import FUNCTIONS


class Jet(NamedTuple):
    """A value with its gradient and Hessian in the leaves."""

    value: Any
    gradient: Floats
    hessian: Floats

    def chain(self, value: Any, first: Any, second: Any) -> "Jet":
        """The jet of a function of this value, given that function's derivatives."""
        outer = np.outer(self.gradient, self.gradient)
        return Jet(value, first * self.gradient, first * self.hessian + second * outer)


Jets = Mapping["Node", Jet]
Ranges = Mapping["Node", Floats]
"""The least and the greatest value of each node."""
Walls = list[tuple[dict["Linear", float], float]]
"""Weighted sums of leaves, each with a value that the sum may cross."""


class Node(ABC):
    def walk(self) -> Iterator["Node"]:
        """Each node after its parts."""
        for part in vars(self).values():
            if isinstance(part, Node):
                yield from part.walk()
        yield self

    @abstractmethod
    def jet(self, known: Jets) -> Jet:
        """This node's jet, from those of its parts."""

    @abstractmethod
    def reach(self, known: Ranges) -> Floats:
        """Values whose least and greatest enclose all that it can take, from its parts' ranges."""

    def walls(self, level: float) -> Walls | None:
        """The node can cross this level only if one of these is crossed. None if unknown."""
        return None


@dataclass(frozen=True, eq=False)
class Linear(Node):
    weights: Floats
    constant: float = 0.0

    def jet(self, known: Jets) -> Jet:
        return known[self]

    def reach(self, known: Ranges) -> Floats:
        return known.get(self, np.array([-np.inf, np.inf]))

    def walls(self, level: float) -> Walls:
        return [({self: 1.0}, level)]


@dataclass(frozen=True, eq=False)
class Scaled(Node):
    inner: Node
    factor: float
    constant: float = 0.0

    def jet(self, known: Jets) -> Jet:
        inner = known[self.inner]
        return inner.chain(self.factor * inner.value + self.constant, self.factor, 0)

    def reach(self, known: Ranges) -> Floats:
        return _products(known[self.inner], np.array([self.factor])) + self.constant

    def walls(self, level: float) -> Walls | None:
        return self.inner.walls((level - self.constant) / self.factor) if self.factor else None


@dataclass(frozen=True, eq=False)
class Sum(Node):
    left: Node
    right: Node

    def jet(self, known: Jets) -> Jet:
        return Jet(*(a + b for a, b in zip(known[self.left], known[self.right], strict=True)))

    def reach(self, known: Ranges) -> Floats:
        return known[self.left] + known[self.right]


@dataclass(frozen=True, eq=False)
class Power(Node):
    base: Node
    exponent: float

    def jet(self, known: Jets) -> Jet:
        base, power = known[self.base], self.exponent
        x = base.value
        if x <= 0 and power % 1:
            raise NotEstimableError("it takes a root of a number that is not positive.")
        return base.chain(
            x**power, power * x ** (power - 1), power * (power - 1) * x ** (power - 2)
        )

    def reach(self, known: Ranges) -> Floats:
        low, high = known[self.base].clip(0 if self.exponent % 1 else -np.inf)
        # A negative power goes to a different infinity on each side of zero.
        bases = [low or 0.0, high or -0.0, *([-0.0, 0.0] if low < 0 < high else [])]
        return np.power(bases, self.exponent)

    def walls(self, level: float) -> Walls | None:
        power, is_even = self.exponent, not self.exponent % 2
        levels = [0.0] if power < 0 or not (level or is_even) else []
        if level:
            root = np.float64(abs(level)) ** (1 / power)
            if power % 2 == 1:
                levels.append(np.sign(level) * root)
            elif level > 0:
                levels += [root, -root] if is_even else [root]
        return _together([self.base.walls(each) for each in levels])


@dataclass(frozen=True, eq=False)
class Product(Node):
    left: Node
    right: Node

    def jet(self, known: Jets) -> Jet:
        a, b = known[self.left], known[self.right]
        outer = np.outer(a.gradient, b.gradient)
        hessian = a.value * b.hessian + b.value * a.hessian + outer + outer.T
        return Jet(a.value * b.value, a.value * b.gradient + b.value * a.gradient, hessian)

    def reach(self, known: Ranges) -> Floats:
        return _products(known[self.left], known[self.right])

    def walls(self, level: float) -> Walls | None:
        if not level:
            return _together([self.left.walls(0), self.right.walls(0)])
        match self.left, self.right:
            case Linear() as above, Power(Linear() as below, -1):
                return [({above: 1.0, below: -level}, 0.0), ({below: 1.0}, 0.0)]
        return None


@dataclass(frozen=True, eq=False)
class FunctionCall(Node):
    name: str
    argument: Node

    def jet(self, known: Jets) -> Jet:
        function, inner = FUNCTIONS[self.name], known[self.argument]
        low, high = function.domain
        if np.isfinite(inner.value) and not low < inner.value < high:
            raise NotEstimableError(f"it takes {self.name}() of {inner.value:.4g}.")
        return inner.chain(function.value(inner.value), *function.slopes(inner.value))

    def reach(self, known: Ranges) -> Floats:
        function = FUNCTIONS[self.name]
        return np.asarray(function.value(known[self.argument].clip(*function.domain)))

    def walls(self, level: float) -> Walls | None:
        inner = FUNCTIONS[self.name].inverse(np.float64(level))
        # A level outside the function's range is never crossed.
        return self.argument.walls(float(inner)) if np.isfinite(inner) else []


def _products(left: Floats, right: Floats) -> Floats:
    """The products of two ranges' ends. Infinity is never attained, so zero times it is zero."""
    products = np.outer(left, right).ravel()
    return np.where(np.isnan(products), 0, products)


def _together(parts: list[Walls | None]) -> Walls | None:
    return None if None in parts else [wall for part in parts for wall in part or ()]


def constant(value: float) -> Linear:
    """Its one weight broadcasts to any number of coefficients."""
    return Linear(np.zeros(1), float(value))


def _number(node: Node) -> float | None:
    return node.constant if isinstance(node, Linear) and not node.weights.any() else None


def scaled(node: Node, factor: float, shift: float = 0.0) -> Node:
    if isinstance(node, Linear):
        return Linear(factor * node.weights, factor * node.constant + shift)
    if not np.isfinite([factor, shift]).all():
        return constant(np.nan)
    return node if (factor, shift) == (1, 0) else Scaled(node, factor, shift)


def add(left: Node, right: Node) -> Node:
    if isinstance(left, Linear) and isinstance(right, Linear):
        return Linear(left.weights + right.weights, left.constant + right.constant)
    for node, other in ((left, right), (right, left)):
        if (number := _number(other)) is not None:
            return scaled(node, 1, number)
    return Sum(left, right)


def multiply(left: Node, right: Node) -> Node:
    for node, other in ((left, right), (right, left)):
        if (number := _number(other)) is not None:
            return scaled(node, number)
    return Product(left, right)


def call(name: str, argument: Node) -> Node:
    if (number := _number(argument)) is not None:
        return constant(FUNCTIONS[name].value(number))
    return FunctionCall(name, argument)


def power(base: Node, exponent: Node) -> Node:
    if (number := _number(exponent)) is None:
        return call("exp", multiply(exponent, call("log", base)))
    if (fixed := _number(base)) is not None:
        return constant(np.float64(fixed) ** number)
    if not (number and np.isfinite(number)):
        return constant(np.nan if number else 1)
    return base if number == 1 else Power(base, number)
