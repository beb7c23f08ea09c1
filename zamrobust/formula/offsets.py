"""R's `offset(...)`: a term whose coefficient is one."""

import ast
from dataclasses import replace

import patsy

from zamrobust.errors import InputError
from zamrobust.formula.expressions import function_named
from zamrobust.formula.parsed import Factor, Formula, Term
from zamrobust.formula.terms import tree_of


def _inside(factor: Factor) -> str | None:
    match tree_of(factor.code):
        case ast.Call(ast.Name("offset"), [argument], []):
            return f"as_numeric({ast.unparse(argument)})"
    return None


def with_offset_apart(formula: Formula, scope: patsy.EvalEnvironment) -> Formula:
    """The formula with the sum of its offsets in `offset`, and no longer among its terms."""
    found = [it for it in formula.factors if _inside(it)]
    if not found or function_named("offset", scope):
        return formula
    terms = [Term([it]) for it in found]
    outcome, *sides = formula.parts
    sides = [[term for term in side if term not in terms] for side in sides]
    rest = formula.with_parts([outcome, *sides])
    if set(found) & set(rest.factors) or not set(terms) <= set(formula.regressors):
        raise InputError("An offset stands alone among the regressors: 'y ~ x + offset(log(t))'.")
    code, name = (" + ".join(map(str, map(text, found))) for text in (_inside, Factor.name))
    return replace(rest, offset=Factor(code, name))


def with_offset_subtracted(formula: Formula, scope: patsy.EvalEnvironment) -> Formula:
    """In a linear model, the offset is taken from the outcome."""
    formula = with_offset_apart(formula, scope)
    if formula.offset is None:
        return formula
    (outcome,), offset = formula.outcome[0].factors, formula.offset
    name = f"{outcome.name()} - ({offset.name()})"
    difference = Factor(f"({outcome.code}) - ({offset.code})", name)
    return replace(formula, outcome=[Term([difference])])
