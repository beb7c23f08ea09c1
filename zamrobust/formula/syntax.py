"""Splits a formula into its outcome, regressors, instruments and fixed effects."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from zamrobust.errors import InputError
from zamrobust.formula.fixed_effects import parse_effects
from zamrobust.formula.parsed import Formula
from zamrobust.formula.term_algebra import outcome_of, terms_of, variables_of
from zamrobust.formula.terms import names_in
from zamrobust.formula.tokens import positions, split

_IV_FORMS = "'y ~ x + [d ~ z]', 'y ~ x + d | x + z' or 'y ~ x | firm | d ~ z'"


def _sections(text: str) -> list[str]:
    """The text between the bars."""
    if not isinstance(text, str):
        raise InputError(f"The formula must be a string, not {type(text).__name__}.")
    if (found := positions(text, "if")) and not positions(text, "else"):
        condition = text[found[0] + 2 :].strip()
        raise InputError(f"A formula takes no 'if'. Give the condition as subset={condition!r}.")
    sections = split(text, "|")
    if len(positions(text, "|")) >= len(sections):
        raise InputError(
            f"{text!r} has a bar inside parentheses. Random effects are not supported; for fixed "
            "effects write 'y ~ x | firm' or use absorb=, and for a logical OR write I(a | b)."
        )
    if len(split(sections[0], "~")) != 2:
        raise InputError(f"The formula needs one outcome, as in 'y ~ x', but it is {text!r}.")
    return sections


def _summands(text: str) -> set[str]:
    return {re.sub(r"\s", "", term) for term in split(text, "+")} - {"0", "1"}


def _repeats_regressors(model: str, after_bar: str) -> bool:
    """Whether a bar is followed by instruments as ivreg lists them, the exogenous ones again."""
    repeated = _summands(split(model, "~")[1]) & _summands(after_bar)
    return bool(repeated or positions(after_bar, "."))


def model_of(text: str) -> str | None:
    """Whether a formula is for "ols" or "iv". None if its bar could mean either."""
    model, *others = _sections(text)
    if len(positions(text, "~")) > 1 or (others and _repeats_regressors(model, others[0])):
        return "iv"
    regressors = _summands(split(model, "~")[1])
    if not others or positions(others[0], "^") or len(_summands(others[0])) < len(regressors):
        return "ols"
    return None


def _bracketed(side: str) -> str:
    """One side of `[d ~ z]`, where a 0 leaves the model's intercept alone."""
    return "(" + re.sub(r"^\s*(0|-\s*1)\s*\+|(\+\s*0|-\s*1)\s*$", "", side) + ")"


def _stages(right: str) -> tuple[str, str, str, str]:
    """The regressors, the instruments, and the left and right sides of all `[d ~ z]`."""
    opening, tildes, closing = (positions(right, symbol) for symbol in "[~]")
    brackets = list(zip(opening, tildes, closing, strict=False))
    marks = [at for bracket in brackets for at in bracket]
    if not marks or marks != sorted(opening + tildes + closing):
        raise InputError(f"Write an IV formula as {_IV_FORMS}. Got {right.strip()!r}.")
    second = first = right
    for start, tilde, end in reversed(brackets):
        second = f"{second[:start]}{_bracketed(right[start + 1 : tilde])}{second[end + 1 :]}"
        first = f"{first[:start]}{_bracketed(right[tilde + 1 : end])}{first[end + 1 :]}"
    lefts = "+".join(f"({right[start + 1 : tilde]})" for start, tilde, _ in brackets)
    return second, first, lefts, "+".join(f"({right[at + 1 : end]})" for _, at, end in brackets)


def _formula(
    text: str,
    model: str,
    effects: Sequence[str],
    columns: Collection[Any],
    instruments: str | None = None,
    in_brackets: str = "",
) -> Formula:
    """The formula of `model`, which has one tilde. `effects` has the text after a bar, if any."""
    left, right = split(model, "~")
    outcome = outcome_of(left, columns)
    absorbed = parse_effects(effects[0], columns) if effects else ()
    rest = []
    if positions(right, ".") or positions(instruments or "", "."):
        # A dot stands for all the columns that have no other role.
        taken = variables_of(f"{left} + {in_brackets}", columns).union(*absorbed)
        rest = [str(name) for name in columns if name not in taken]
    first = None if instruments is None else terms_of(instruments, columns, rest)
    formula = Formula(text, [outcome], terms_of(right, columns, rest), first, absorbed)
    if "-" not in right:
        return formula
    used = {name for factor in formula.factors for name in names_in(factor.code)}
    named = [*rest, *sorted(it for it in variables_of(right, columns) if it in columns)]
    return replace(formula, removed=tuple(dict.fromkeys(it for it in named if it not in used)))


def parse_plain(text: str, columns: Collection[Any] = ()) -> Formula:
    """A formula without instruments. Fixed effects may follow a bar."""
    model, *others = _sections(text)
    if others[1:] or positions(text, "~")[1:] or (others and _repeats_regressors(model, *others)):
        raise InputError(
            f"{text!r} has more parts than this model takes, or repeats a regressor after its bar. "
            "For fixed effects write 'y ~ x | firm + year' or use absorb=; for instruments use "
            f"zr.iv with {_IV_FORMS}; for a logical OR write I(a | b)."
        )
    return _formula(text, model, others, columns)


def parse_iv(text: str, columns: Collection[Any] = ()) -> Formula:
    """A formula with instruments, as linearmodels, ivreg or fixest writes it."""
    model, *others = _sections(text)
    if len(others) == len(positions(text, "~")) == 1:
        (instruments,), right = others, split(model, "~")[1]
        for at in reversed(positions(instruments, ".")):
            # After ivreg's bar a dot is the regressors.
            instruments = f"{instruments[:at]}({right}){instruments[at + 1 :]}"
        return _formula(text, model, (), columns, instruments)
    if others and len(split(others[-1], "~")) == 2:
        model += f" + [{others.pop()}]"
    if len(others) > 1 or (others and positions(others[0], "~")):
        raise InputError(f"Write an IV formula as {_IV_FORMS}. Got {text!r}.")
    left, right = split(model, "~")
    second, first, inside, excluded = _stages(right)
    formula = _formula(text, f"{left}~{second}", others, columns, first, f"{inside} + {excluded}")
    endogenous = set(terms_of(inside, columns)) - set(terms_of(excluded, columns))
    for term in formula.parts[2]:
        if term.factors and term in endogenous:
            raise InputError(
                f"{term.name()!r} is endogenous inside the brackets, but exogenous outside them. "
                "List it only inside. For an interaction, write x * [d ~ z]."
            )
    return formula
