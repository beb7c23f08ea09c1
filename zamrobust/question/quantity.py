"""The contract of what is audited, with its two simplest kinds: contrasts and expressions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zamrobust._util.options import require_numbers
from zamrobust.arrays import Floats
from zamrobust.errors import InputError, NotEstimableError
from zamrobust.models.base import Estimand
from zamrobust.models.derived.delta_method import DerivedEstimand
from zamrobust.models.derived.expression_tree import Linear, Node
from zamrobust.models.derived.functional import Functional
from zamrobust.models.derived.smooth_function import SmoothFunction
from zamrobust.question.expression_parser import parse_expression
from zamrobust.question.fitted import Fitted
from zamrobust.question.question import Question, Settings
from zamrobust.question.units import Units


class Quantity(ABC):
    """One number that a fit implies."""

    label: str

    @abstractmethod
    def estimand(self, fitted: Fitted) -> Estimand:
        """Its value and derivatives on any subset of the rows, checked against the host's own."""

    def resolved(self, fitted: Fitted) -> "Quantity":
        """The same quantity for this fit alone, with its full label and no need of the formula."""
        return self

    def question(self, fitted: Fitted, units: Units, settings: Settings) -> Question:
        """The audit of this quantity with these options."""
        resolved = self.resolved(fitted)
        label, estimand = resolved.label, resolved.estimand(fitted)
        if isinstance(estimand, DerivedEstimand):
            _require_within(label, *estimand.functional.reach(), settings.null)
        return Question(label, estimand, fitted.model, fitted.sample, units, settings)


def _require_within(label: str, least: float, most: float, null: float) -> None:
    if least >= null or most <= null:
        side = f"below {least:g}" if least >= null else f"above {most:g}"
        raise InputError(
            f"{label!r} is never {side}, so it cannot cross the null of {null:g}. Give null= a "
            "value that it can take, such as null=1 for an odds ratio."
        )


@dataclass(frozen=True, eq=False)
class Contrast(Quantity):
    """A weighted sum of coefficients."""

    label: str
    weights: Floats

    def estimand(self, fitted: Fitted) -> Estimand:
        return fitted.estimand(self.label, self.weights)


def derived_estimand(
    fitted: Fitted, label: str, build: Callable[[], Functional], normal: bool = False
) -> DerivedEstimand:
    """The estimand of the functional that `build` makes.

    Raises unless the library's own estimate and SE are reproduced for its gradient, as a contrast.
    """
    try:
        estimand = DerivedEstimand(build(), normal)
    except NotEstimableError as error:
        raise NotEstimableError(f"{label!r} is not estimable: {error}") from None
    gradient = estimand.whole.gradient @ estimand.functional.contrasts.given
    if not gradient.any():
        raise InputError(f"{label!r} does not vary with the coefficients.")
    fitted.estimand(label, gradient)
    return estimand


@dataclass(frozen=True, eq=False)
class Expression(Quantity):
    """A smooth function of the coefficients."""

    label: str
    tree: Node

    def estimand(self, fitted: Fitted) -> Estimand:
        return derived_estimand(fitted, self.label, lambda: SmoothFunction(fitted.model, self.tree))


def _weights(text: str, tree: Node) -> Floats:
    if not isinstance(tree, Linear) or tree.constant:
        raise InputError(f"{text!r} must be a linear contrast here, without a constant.")
    return tree.weights


def _contrast(label: str, weights: Floats, names: Sequence[str]) -> Contrast:
    if not (weights.any() and np.isfinite(weights).all()):
        raise InputError(f"The contrast {label!r} must have finite weights, not all zero.")
    if np.count_nonzero(weights) == 1 and weights.sum() == 1:
        label = names[int(np.argmax(weights))]
    return Contrast(label, weights)


def resolve_expression(text: str, names: Sequence[str]) -> Quantity:
    """Read a name or an expression. A linear one without a constant is a `Contrast`."""
    tree = parse_expression(text, names)
    if isinstance(tree, Linear) and not (tree.constant and tree.weights.any()):
        return _contrast(text, tree.weights, names)
    return Expression(text, tree)


def resolve_contrast(param: Any, names: Sequence[str]) -> Contrast:
    """Read a name, a contrast such as `"a - b"`, or a mapping from names to weights."""
    if isinstance(param, str | int | np.integer):
        label, terms = str(param), {param: 1}
    elif isinstance(param, Mapping):
        require_numbers(**{f"The weight of {name!r}": weight for name, weight in param.items()})
        label = " + ".join(f"{weight:g}*{name}" for name, weight in param.items())
        terms = dict(param)
    else:
        raise InputError(
            "param must be a coefficient's name, a contrast such as 'a - b', or a mapping from "
            f"names to weights, not {type(param).__name__}."
        )
    weights: Floats = np.zeros(len(names))
    for name, weight in terms.items():
        weights += weight * _weights(str(name), parse_expression(str(name), names))
    return _contrast(label, weights, names)
