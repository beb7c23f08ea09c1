"""How a fit's prediction moves with one variable: by a derivative, or by a discrete change."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.formula.rebuilding import is_level
from zamrobust.models.glm.likelihood import Likelihood
from zamrobust.models.grouping import is_constant_within
from zamrobust.question.fitted import Fitted
from zamrobust.question.regressors import Regressors
from zamrobust.question.slopes import Column, column_slopes, require_row_wise
from zamrobust.question.transforms import find_transform
from zamrobust.sample import suggestion

_WHAT = "A marginal effect"


class Movement(NamedTuple):
    columns: Ints
    steps: Floats
    """For each row and each of the columns, the derivative or the change."""
    starts: Floats | None
    """For a discrete change, the columns before it."""
    offset: Floats
    """A likelihood's whole offset, before any change."""
    offset_steps: Floats
    ends: tuple[Any, Any] | None
    """For a discrete change, the variable's values before and after."""


class _Terms(NamedTuple):
    """The part of a model that holds one variable."""

    values: pd.Series
    is_categorical: bool
    places: Ints
    columns: list[Column]
    """Those at `places`, and then the formula's offset."""
    regressors: Regressors

    def at(self, level: Any) -> Floats:
        values = self.values
        dtype = values.dtype if isinstance(values.dtype, pd.CategoricalDtype) else None
        changed = pd.Series(level, values.index, dtype, values.name)
        matrix = np.column_stack([column.at(changed) for column in self.columns])
        if not np.isfinite(matrix).all():
            raise UnsupportedModelError(f"A term is not finite where {values.name} is {level}.")
        return matrix


def _own_column(fitted: Fitted, variable: str) -> _Terms:
    """For a fit of arrays, where the variable is one regressor."""
    names = fitted.names
    if variable not in names:
        raise InputError(f"No regressor is named {variable!r}. {suggestion(variable, names)}")
    if any(variable in name and not name.isidentifier() for name in {*names} - {variable}):
        fitted.sample.frame()  # Other terms may hold the variable, and they need the frame.
    places = np.array([names.index(variable)])
    regressors = Regressors(fitted, places, _WHAT)
    values = pd.Series(regressors.matrix[:, regressors.places[0]], name=variable)
    columns = [
        Column(variable, lambda changed: changed.to_numpy(float), is_plain=True),
        Column("the offset", lambda changed: np.zeros(len(changed))),
    ]
    return _Terms(values, False, places, columns, regressors)


def _formula_terms(fitted: Fitted, variable: str) -> _Terms:
    named, names = fitted.named_columns(), fitted.names
    places = np.flatnonzero(
        [variable in it and variable in named.column_variables(it) for it in names]
    )
    if not len(places) and variable not in named.offset_variables:
        known = (it for name in names for it in named.column_variables(name))
        raise InputError(f"No term holds a variable {variable!r}. {suggestion(variable, known)}")
    regressors, values = Regressors(fitted, places, _WHAT), named.variable(variable)

    def column(name: str) -> Column:
        holding = [text for text, _ in named.pieces(name) if variable in named.variables(text)]
        is_plain = [*map(named.bare, holding)] == [variable]
        return Column(name, lambda it: named.matrix([name], {variable: it})[:, 0], is_plain)

    columns = [column(names[at]) for at in places]
    columns.append(Column("the offset", lambda it: named.offset({variable: it})))
    for each in columns:
        if not each.is_plain:
            require_row_wise(each, values)
    for place in regressors.places:
        regressors.rebuilt(named, place)
    pieces = {piece for at in places for piece in named.pieces(names[at])}
    has_levels = any(level and named.bare(text) == variable for text, level in pieces)
    return _Terms(values, has_levels or values.dtype.kind not in "iuf", places, columns, regressors)


def _terms(fitted: Fitted, variable: str) -> _Terms:
    Regressors(fitted, np.arange(0), _WHAT)  # This refuses a model that has no rows in memory.
    source = fitted.sample.source
    is_array = variable in fitted.names and variable.isidentifier()
    if source is None or (is_array and variable not in source.columns):
        return _own_column(fitted, variable)
    return _formula_terms(fitted, variable)


def _given_ends(terms: _Terms, change: tuple[Any, ...]) -> tuple[Any, Any]:
    name = terms.values.name
    if not terms.is_categorical:
        ends = pd.to_numeric(pd.Series(change), errors="coerce").to_numpy(float)
        if not np.isfinite(ends).all():
            raise InputError(f"change must be two numbers for {name!r}, not {change!r}.")
        return ends[0], ends[1]
    levels = list(pd.factorize(terms.values, sort=True)[1])
    found = [[level for level in levels if is_level(level, str(end))] for end in change]
    for end, matches in zip(change, found, strict=True):
        if not matches:
            raise InputError(f"{name!r} has no level {end!r}. {suggestion(end, levels)}")
    return found[0][0], found[1][0]


def _default_ends(terms: _Terms) -> tuple[Any, Any] | None:
    """A variable with two values changes from the lower or the reference level to the other."""
    name = terms.values.name
    if not terms.is_categorical and terms.values.iloc[:1_000].nunique() > 2:
        return None
    first, *others = pd.factorize(terms.values, sort=True)[1]
    if not others:
        raise InputError(f"{name!r} has one value in the fitted rows, so it has no effect.")
    if len(others) == 1:
        # Dummies leave out the reference level, so fewer of them are set there.
        used = [terms.at(it).any(axis=0).sum() for it in (first, *others) if terms.is_categorical]
        return (others[0], first) if used and used[1] < used[0] else (first, others[0])
    if not terms.is_categorical:
        return None
    raise InputError(
        f"{name!r} has {1 + len(others):,} levels. Say which two to compare, as in "
        f"change=({str(first)!r}, {str(others[-1])!r})."
    )


def _require_others_fixed(terms: _Terms, ends: Any, offset: Floats) -> None:
    """Refuse a part of the model that follows the variable in the data, but cannot move with it."""
    values, regressors, name = terms.values, terms.regressors, terms.values.name
    for factor in regressors.factors:
        if is_constant_within(pd.factorize(values)[0], factor.codes):
            raise InputError(
                f"{name!r} is constant within the absorbed effects, which hide a part of its "
                "effect. Audit the coefficient of its interaction instead."
            )
    if values.dtype.kind in "biuf":
        x = values.to_numpy(float)
    else:
        x = (values == ends[1]).to_numpy(float) - (values == ends[0]).to_numpy(float)
    if find_transform(x, offset[:, None], {0: "offset"}):
        raise InputError(
            f"The offset or exposure is a function of {name}, or nearly, and the model does not "
            f"know that. Give {name} its own term in the formula, in place of that offset."
        )
    places = np.delete(np.arange(len(regressors.names)), regressors.places)
    held = {int(at): re.sub(r"\[.*\]|::.*", "", regressors.names[at]) for at in places}
    if found := find_transform(x, regressors.matrix, held):
        column, other = (None if at is None else regressors.names[at] for at in found)
        made = f"a function of {name}" if other is None else f"{name} times {other!r}"
        raise InputError(
            f"The column {column!r} is {made}, or nearly, and the model does not know that. Write "
            f"it in the formula, as in I({name}**2) or {name}:z, so that it moves with {name}. To "
            "hold it fixed, audit an expression of the coefficients instead."
        )


def movement(fitted: Fitted, variable: str, change: tuple[Any, ...] | None) -> Movement:
    terms, model = _terms(fitted, variable), fitted.model
    in_formula = terms.columns[-1].at(terms.values)
    whole = model.rows.offset if isinstance(model, Likelihood) else in_formula
    # An offset that was given as an array cannot move.
    fixed = np.where(np.isclose(whole, in_formula, rtol=1e-12, atol=0), 0, whole - in_formula)
    ends = _default_ends(terms) if change is None else _given_ends(terms, change)
    _require_others_fixed(terms, ends, fixed)
    if ends is None:
        steps = np.column_stack([column_slopes(column, terms.values) for column in terms.columns])
        return Movement(terms.places, steps[:, :-1], None, whole, steps[:, -1], None)
    before, after = map(terms.at, ends)
    steps, offset = after - before, fixed + before[:, -1]
    return Movement(terms.places, steps[:, :-1], before[:, :-1], offset, steps[:, -1], ends)
