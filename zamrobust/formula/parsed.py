"""A parsed formula: its factors, its terms and its fixed effects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import patsy

from zamrobust.formula.fixed_effects import Effect
from zamrobust.formula.tokens import split


@dataclass(init=False, unsafe_hash=True)
class Factor:
    """What stands between the colons of a term. Two factors are equal if their Python code is.

    `name` is the user's own text, where that differs from the code.
    """

    code: str

    def __init__(self, code: str, name: str | None = None) -> None:
        # patsy evens out the spaces, and puts one before a leading ~.
        self.code = code if code.isidentifier() else patsy.EvalFactor(code).code.strip()
        self._name = name or self.code

    def name(self) -> str:
        return self._name


class Term(patsy.Term):
    """patsy's own terms do not pickle, and fits and Dask's workers need the formula."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Term, (self.factors,)


class FormulaText(str):
    """A formula that hands patsy its terms. statsmodels runs it again to unpickle results."""

    sides: list[list[Term]]

    def __patsy_get_model_desc__(self, scope: patsy.EvalEnvironment) -> patsy.ModelDesc:
        return patsy.ModelDesc(*self.sides)


def outcome_terms(formula: object) -> list[Term]:
    """The left side of the formula that a statsmodels model holds, if it holds one."""
    if isinstance(formula, FormulaText):
        return formula.sides[0]
    return patsys_terms(split(formula, "~")[0]) if isinstance(formula, str) else []


@lru_cache
def patsys_terms(side: str) -> list[Term]:
    """One side of a formula as patsy reads it, which costs as much as a small fit."""
    return list(patsy.ModelDesc.from_formula(side).rhs_termlist)


@dataclass(frozen=True)
class Formula:
    """Lists of patsy terms. `instruments` includes the exogenous regressors."""

    text: str
    outcome: list[Term]
    regressors: list[Term]
    instruments: list[Term] | None = None
    effects: tuple[Effect, ...] = ()
    offset: Factor | None = None
    removed: tuple[str, ...] = ()
    """The columns that a row needs although no term uses them: in R, `z` in `y ~ . - z`."""

    @property
    def parts(self) -> list[list[Term]]:
        parts = [self.outcome, self.regressors]
        return parts if self.instruments is None else [*parts, self.instruments]

    @property
    def factors(self) -> list[Factor]:
        terms = (term for part in self.parts for term in part)
        return list({it.name(): it for term in terms for it in term.factors}.values())

    def with_parts(self, parts: Iterable[list[Term]]) -> "Formula":
        outcome, regressors, *others = parts
        instruments = others[0] if others else None
        return replace(self, outcome=outcome, regressors=regressors, instruments=instruments)

    def with_factors(self, factors: Mapping[str, Any]) -> "Formula":
        """The formula with these in place of the factors that have their names."""
        return self.with_parts(
            [Term([factors[it.name()] for it in term.factors]) for term in part]
            for part in self.parts
        )

    def for_statsmodels(self) -> FormulaText:
        text = FormulaText(patsy.ModelDesc(self.outcome, self.regressors).describe())
        text.sides = self.parts[:2]
        return text
