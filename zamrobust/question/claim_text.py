"""Turns the `param` of an audit into a quantity."""

import re
from typing import Any

from zamrobust.formula.tokens import split
from zamrobust.question.count_weighted import count_weighted
from zamrobust.question.fitted import Fitted
from zamrobust.question.marginal.marginal_effect import marginal_effect
from zamrobust.question.quantity import Quantity, resolve_contrast, resolve_expression

_CALL = re.compile(r"\s*(?:zr\.)?(marginal_effect|count_weighted)\((.*)\)\s*", re.DOTALL)


def _unquoted(text: str) -> str:
    return re.sub(r"""^(['"`])(.*)\1$""", r"\2", text.strip())


def _called(function: str, inside: str) -> Quantity:
    """A call that is written as text, as on the command line."""
    first, *others = map(_unquoted, split(inside, ","))
    if function == "marginal_effect":
        return marginal_effect(first, change=others or None)
    return count_weighted([first, *others] if others else first)


def _as_call(param: Any, fitted: Fitted) -> re.Match[str] | None:
    return _CALL.fullmatch(param) if isinstance(param, str) and param not in fitted.names else None


def resolve_quantity(param: Any, fitted: Fitted) -> Quantity:
    """The quantity that a name, an expression, a mapping of weights or a written call means."""
    if isinstance(param, Quantity):
        return param
    if not isinstance(param, str):
        return resolve_contrast(param, fitted.names)
    if call := _as_call(param, fitted):
        return _called(call[1], call[2])
    return resolve_expression(param, fitted.names)


def without_formula(param: Any, fitted: Fitted) -> Any:
    """`param` for another process. The formula does not pickle, so it is consulted now."""
    if isinstance(param, list | tuple):
        return [without_formula(one, fitted) for one in param]
    if isinstance(param, Quantity) or _as_call(param, fitted):
        return resolve_quantity(param, fitted).resolved(fitted)
    return param
