"""Reads an expression of the coefficients. It is parsed here, and never run as code."""

import re
from collections.abc import Sequence

import numpy as np

from zamrobust.errors import InputError, LimitError
from zamrobust.formula.names import matching_names
from zamrobust.formula.tokens import TOKEN
from zamrobust.models.derived.expression_tree import (
    Linear,
    Node,
    add,
    call,
    constant,
    multiply,
    power,
    scaled,
)
from zamrobust.models.derived.increasing_functions import FUNCTIONS
from zamrobust.sample import suggestion

# Parsing and walking a tree both recurse, and these keep them within Python's limit.
MOST_NESTED, MOST_NONLINEAR = 40, 100
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_CALL = re.compile(r"(?:(?:np|numpy|math)\.)?([\w.]+)\s*\(")
_ENDS = frozenset(["+", "-", "*", "/", "**", "^", "=", ",", ")", ""])


def coefficient_at(word: str, names: Sequence[str]) -> int | None:
    """The position of the one coefficient that the word names; None if it names none."""
    matches = matching_names(word, names)
    if len(matches) > 1:
        raise InputError(f"{word!r} has several coefficients. {suggestion(word, matches)}")
    if matches and names.count(matches[0]) > 1:
        raise InputError(f"More than one coefficient is named {word!r}.")
    return names.index(matches[0]) if matches else None


def _leaf(at: int, names: Sequence[str]) -> Linear:
    return Linear(1.0 * (np.arange(len(names)) == at))


class _Parser:
    """Recursive descent. Wherever a coefficient's name fits, it goes before any other reading."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.names, self.at = text, names, 0
        self._depth = self._nonlinear = 0

    def _next(self, at: int) -> str:
        token = TOKEN.search(self.text, at)
        return token[0] if token else ""

    def _take(self, *symbols: str) -> str | None:
        token = TOKEN.search(self.text, self.at)
        if not (token and token[0] in symbols):
            return None
        self.at = token.end()
        return token[0]

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self.text!r} is neither a coefficient nor an expression of coefficients. {reason}"
        )

    def _counted(self, node: Node) -> Node:
        self._nonlinear += not isinstance(node, Linear)
        if self._nonlinear > MOST_NONLINEAR:
            raise LimitError(f"An expression may have {MOST_NONLINEAR} nonlinear steps at most.")
        return node

    def whole(self) -> Node:
        node = self._sum()
        if self._take("="):
            node = add(node, scaled(self._sum(), -1))
        if self._take(","):
            raise self._refusal("To audit each of several, give a list; to test them, zr.joint().")
        if self._next(self.at):
            raise self._refusal(f"It cannot be read from {self.text[self.at :].strip()!r} on.")
        return node

    def _sum(self) -> Node:
        node = self._product()
        while symbol := self._take("+", "-"):
            node = self._counted(add(node, scaled(self._product(), -1 if symbol == "-" else 1)))
        return node

    def _product(self) -> Node:
        node = self._signed()
        while symbol := self._take("*", "/"):
            factor = power(self._signed(), constant(-1 if symbol == "/" else 1))
            node = self._counted(multiply(node, factor))
        return node

    def _signed(self) -> Node:
        self._depth += 1
        if self._depth > MOST_NESTED:
            raise LimitError(f"An expression may be nested {MOST_NESTED} deep at most.")
        if symbol := self._take("+", "-"):
            node = scaled(self._signed(), -1 if symbol == "-" else 1)
        else:
            node = self._operand()
            if self._take("**", "^"):
                node = power(node, self._signed())
        self._depth -= 1
        return self._counted(node) if symbol else node

    def _extent(self) -> int:
        """Where the operand ends: at the first operator outside its brackets."""
        depth = 0
        for token in TOKEN.finditer(self.text, self.at):
            if not depth and token[0] in _ENDS:
                return token.start()
            depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
        return len(self.text)

    def _coefficient(self, word: str, end: int) -> int | None:
        text, start = self.text, self.at
        # An exact name may hold operators and unbalanced brackets of its own.
        exact = [
            name
            for name in self.names
            if name and text.startswith(name, start) and self._next(start + len(name)) in _ENDS
        ]
        if exact and (len(longest := max(exact, key=len)) >= len(word)):
            word, end = longest, start + len(longest)
        elif re.fullmatch(r"`[^`]+`", word):
            word = word[1:-1]
        found = coefficient_at(word, self.names) if word else None
        if found is not None:
            self.at = end
        return found

    def _bracketed(self) -> Node:
        node = self._sum()
        if not self._take(")"):
            raise self._refusal("A bracket is not closed, or a function has several arguments.")
        return node

    def _operand(self) -> Node:
        self.at = len(self.text) - len(self.text[self.at :].lstrip())
        end = self._extent()
        word = self.text[self.at : end].strip()
        if (found := self._coefficient(word, end)) is not None:
            return _leaf(found, self.names)
        if _NUMBER.fullmatch(word):
            self.at = end
            return constant(float(word))
        if self._take("("):
            return self._bracketed()
        called = _CALL.match(word)
        if called and called[1] in FUNCTIONS:
            self.at += called.end()
            return self._counted(call(called[1], self._bracketed()))
        raise self._refusal(self._hint(word, bool(called)))

    def _hint(self, word: str, is_call: bool) -> str:
        unknown = "" if word == self.text.strip() else f"No coefficient is named {word!r}. "
        hint = unknown * bool(word) + suggestion(word, self.names)
        if is_call:
            return f"{hint} The functions are {', '.join(FUNCTIONS)}."
        if any(word in TOKEN.findall(name) for name in self.names):
            return f"{hint} For the effect of {word} through its terms, use zr.marginal_effect()."
        return hint


def parse_expression(text: str, names: Sequence[str]) -> Node:
    """The tree of an expression. If that is linear, it is a single `Linear`."""
    if (found := coefficient_at(text, names)) is not None:
        return _leaf(found, names)
    with np.errstate(all="ignore"):
        tree = _Parser(text, names).whole()
    for leaf in tree.walk():
        if isinstance(leaf, Linear) and not np.isfinite([leaf.constant, *leaf.weights]).all():
            raise InputError(f"{text!r} divides by zero, or has a number that is not finite.")
    return tree
