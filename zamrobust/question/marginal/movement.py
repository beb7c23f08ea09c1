"""How a fit's prediction moves with one variable: by a derivative, or by a discrete change."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.formula.rebuilding import NamedColumns, is_level
from zamrobust.models.glm.likelihood import Likelihood
from zamrobust.question.fitted import Fitted
from zamrobust.question.marginal.column_slopes import Column, column_slopes, require_row_wise
from zamrobust.question.marginal.premade_columns import require_nothing_premade
from zamrobust.question.regressors import Regressors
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
    inputs: pd.DataFrame
    """The other numbers that go into interactions, into these columns or into the offset."""
    is_in_offset: bool = False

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
    return _Terms(values, False, places, columns, regressors, pd.DataFrame())


def _inputs(named: NamedColumns, variable: str, names: list[str]) -> pd.DataFrame:
    combined = (name for name in names if ":" in name or variable in name)
    texts = {text: None for name in combined for text, level in named.pieces(name) if not level}
    used = [*(it for text in texts for it in named.variables(text)), *named.offset_variables]
    frame = pd.DataFrame({it: named.variable(it) for it in used if it not in (variable, *names)})
    numbers = frame.select_dtypes("number").astype(float)
    return numbers.loc[:, np.isfinite(numbers).all()]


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
    is_categorical = has_levels or values.dtype.kind not in "iuf"
    inputs = _inputs(named, variable, regressors.names)
    is_in_offset = variable in named.offset_variables
    return _Terms(values, is_categorical, places, columns, regressors, inputs, is_in_offset)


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


def _as_numbers(values: pd.Series, ends: Any) -> Floats:
    """A category is 1 at the level that the change goes to, and −1 where it starts."""
    if values.dtype.kind in "biuf":
        return values.to_numpy(float)
    return (values == ends[1]).to_numpy(float) - (values == ends[0]).to_numpy(float)


def movement(fitted: Fitted, variable: str, change: tuple[Any, ...] | None) -> Movement:
    terms, model = _terms(fitted, variable), fitted.model
    in_formula = terms.columns[-1].at(terms.values)
    whole = model.rows.offset if isinstance(model, Likelihood) else in_formula
    # An offset that was given as an array cannot move.
    fixed = np.where(np.isclose(whole, in_formula, rtol=1e-12, atol=0), 0, whole - in_formula)
    ends = _default_ends(terms) if change is None else _given_ends(terms, change)
    x, held = _as_numbers(terms.values, ends), fixed if terms.is_in_offset else whole
    require_nothing_premade(terms.values, x, terms.regressors, held, terms.inputs)
    if ends is None:
        steps = np.column_stack([column_slopes(column, terms.values) for column in terms.columns])
        return Movement(terms.places, steps[:, :-1], None, whole, steps[:, -1], None)
    before, after = map(terms.at, ends)
    steps, offset = after - before, fixed + before[:, -1]
    return Movement(terms.places, steps[:, :-1], before[:, :-1], offset, steps[:, -1], ends)
