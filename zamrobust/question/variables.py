"""How a design's columns move with one variable: their derivatives, or a discrete change."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.formula.rebuilding import NamedColumns, is_level
from zamrobust.formula.slopes import column_slopes, require_row_wise
from zamrobust.models.grouping import is_constant_within
from zamrobust.question.fitted import Fitted
from zamrobust.question.regressors import Regressors, named_columns
from zamrobust.sample import suggestion

_PROBES = 400


class Movement(NamedTuple):
    columns: Ints
    steps: Floats
    """For each row and each of the columns, the derivative or the change."""
    starts: Floats | None
    """For a discrete change, the columns before it."""


def _ends(values: pd.Series, change: Any, is_categorical: bool) -> tuple[Any, Any] | None:
    """The values before and after a discrete change; None for a derivative."""
    name = values.name
    if not is_categorical and values.dtype.kind in "iuf":
        if change is None:
            return (0.0, 1.0) if ((values == 0) | (values == 1)).all() else None
        ends = pd.to_numeric(pd.Series(change), errors="coerce").to_numpy(float)
        if not np.isfinite(ends).all():
            raise InputError(f"change must be two numbers for {name!r}, not {change!r}.")
        return ends[0], ends[1]
    levels = list(pd.factorize(values, sort=True)[1])
    if change is None and len(levels) == 2:
        return levels[0], levels[1]
    if change is None:
        raise InputError(
            f"{name!r} has {len(levels):,} levels. Say which two to compare, as in "
            f"change=({str(levels[0])!r}, {str(levels[-1])!r})."
        )
    found = [[level for level in levels if is_level(level, str(end))] for end in change]
    for end, matches in zip(change, found, strict=True):
        if not matches:
            raise InputError(f"{name!r} has no level {end!r}. {suggestion(end, levels)}")
    return found[0][0], found[1][0]


def _proportional(a: Floats, b: Floats) -> Any:
    """Which columns of `a` are multiples of which columns of `b`."""
    products, lengths = np.square(a.T @ b), np.outer((a * a).sum(axis=0), (b * b).sum(axis=0))
    return (products > (1 - 1e-11) * lengths) & (lengths > 0)


@np.errstate(all="ignore")
def _require_no_copy(regressors: Regressors, values: pd.Series) -> None:
    """Refuse a column that was made from the variable beforehand, as it would be held fixed."""
    matrix, x = regressors.matrix, values.to_numpy(float)[:, None]
    others = np.delete(np.arange(matrix.shape[1]), regressors.places)
    some = np.linspace(0, len(x) - 1, min(len(x), _PROBES)).astype(np.intp)

    def made(rows: Any, by: int | slice) -> Floats:
        return np.column_stack([x[rows] * matrix[rows][:, by], np.log(x[rows])])

    for at, by in np.argwhere(_proportional(matrix[some][:, others], made(some, slice(None)))):
        column, is_log = others[at], by == matrix.shape[1]
        whole = np.log(x) if is_log else x * matrix[:, [by]]
        if by != column and _proportional(matrix[:, [column]], whole).item():
            term = f"log({values.name})" if is_log else f"{values.name} * {regressors.names[by]}"
            raise InputError(
                f"The column {regressors.names[column]!r} is {term}, and the model does not know "
                f"that. Write it in the formula, as in I({term}), so that it moves with "
                f"{values.name}."
            )


def _require_separate(regressors: Regressors, values: pd.Series) -> None:
    codes = pd.factorize(values)[0]
    for factor in regressors.factors:
        if is_constant_within(codes, factor.codes):
            raise InputError(
                f"{values.name!r} is constant within the absorbed effects, which hide a part of "
                "its effect. Audit the coefficient of its interaction instead."
            )
    if values.dtype.kind in "biuf":
        _require_no_copy(regressors, values)


def _of_own_column(fitted: Fitted, variable: str, change: Any) -> Movement:
    """For a fit of arrays, where the variable is one regressor."""
    if variable not in fitted.names:
        raise InputError(
            f"No regressor is named {variable!r}. {suggestion(variable, fitted.names)}"
        )
    columns = np.array([fitted.names.index(variable)])
    regressors = Regressors(fitted, columns, "A marginal effect")
    if any(variable in name and not name.isidentifier() for name in {*fitted.names} - {variable}):
        fitted.sample.frame()  # Other terms may hold the variable, and they need the frame.
    values = pd.Series(regressors.matrix[:, regressors.places[0]], name=variable)
    _require_separate(regressors, values)
    ends, ones = _ends(values, change, False), np.ones((len(values), 1))
    if ends is None:
        return Movement(columns, ones, None)
    return Movement(columns, (ends[1] - ends[0]) * ones, ends[0] * ones)


def _at(named: NamedColumns, names: list[str], values: pd.Series, level: Any) -> Floats:
    dtype = values.dtype if isinstance(values.dtype, pd.CategoricalDtype) else None
    changed = {str(values.name): pd.Series(level, values.index, dtype, values.name)}
    matrix = np.column_stack([named.product(named.pieces(name), changed) for name in names])
    if not np.isfinite(matrix).all():
        raise UnsupportedModelError(f"A term is not finite where {values.name} is {level}.")
    return matrix


def movement(fitted: Fitted, variable: str, change: Any) -> Movement:
    Regressors(fitted, np.arange(0), "A marginal effect")
    if fitted.sample.source is None:
        return _of_own_column(fitted, variable, change)
    named = named_columns(fitted)
    candidates = (
        piece for name in fitted.names if variable in name for piece in named.pieces(name)
    )
    pieces = {it for it in candidates if variable in named.variables(it[0])}
    columns = np.flatnonzero([not pieces.isdisjoint(named.pieces(name)) for name in fitted.names])
    if not len(columns):
        known = (
            it
            for name in fitted.names
            for text, _ in named.pieces(name)
            for it in named.variables(text)
        )
        raise InputError(f"No term holds a variable {variable!r}. {suggestion(variable, known)}")
    regressors, values = Regressors(fitted, columns, "A marginal effect"), named.variable(variable)
    for place in regressors.places:
        regressors.rebuilt(named, place)
    _require_separate(regressors, values)
    for piece in dict(sorted(pieces, key=str)).items():
        if not named.bare(piece[0]):
            require_row_wise(named, piece, variable)
    names = [fitted.names[at] for at in columns]
    ends = _ends(values, change, any(named.bare(text) and level for text, level in pieces))
    if ends is None:
        slopes = [column_slopes(named, name, variable) for name in names]
        return Movement(columns, np.column_stack(slopes), None)
    before, after = (_at(named, names, values, level) for level in ends)
    return Movement(columns, after - before, before)
