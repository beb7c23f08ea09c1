"""Reads what the user asks to audit."""

import re
from typing import Any

from zamrobust.formula.tokens import split
from zamrobust.question.counts import count_weighted
from zamrobust.question.fitted import Fitted
from zamrobust.question.marginal import marginal_effect
from zamrobust.question.quantities import Quantity, resolve_contrast, resolve_expression

_CALL = re.compile(r"\s*(?:zr\.)?(marginal_effect|count_weighted)\((.*)\)\s*", re.DOTALL)


def _unquoted(text: str) -> str:
    return re.sub(r"""^(['"`])(.*)\1$""", r"\2", text.strip())


def _called(function: str, inside: str) -> Quantity:
    """A call that is written as text, as on the command line."""
    first, *others = map(_unquoted, split(inside, ","))
    if function == "marginal_effect":
        return marginal_effect(first, change=others or None)
    return count_weighted([first, *others] if others else first)


def resolve_quantity(param: Any, fitted: Fitted) -> Quantity:
    if isinstance(param, Quantity):
        return param
    if not isinstance(param, str):
        return resolve_contrast(param, fitted.names)
    if param not in fitted.names and (call := _CALL.fullmatch(param)):
        return _called(call[1], call[2])
    return resolve_expression(param, fitted.names)
