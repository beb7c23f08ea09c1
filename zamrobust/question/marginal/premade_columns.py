"""Refuses a marginal effect beside a part of the model that was made from its variable.

A column such as `agesq`, an offset or an absorbed factor cannot move when `age` does.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.errors import InputError
from zamrobust.models.groups.grouping import Grouping, is_constant_within
from zamrobust.question.regressors import Regressors

# Enough rows to tell a transform from a correlate. Every pair of columns is tried on the fewer.
_ROWS, _ROWS_FOR_PAIRS = 2_000, 500
# A square or a bin turns once and a cubic twice. Series that only trend together turn more often.
_MOST_TURNS = 2
# A roughness of 0.02 is an R² of 0.98. Age and potential experience reach about 0.95.
_NEARLY_EXACT, _BEYOND_CHANCE = 0.02, 0.2
# Rounding a product of standardised columns to one decimal leaves about half of this share.
_LEFT_BY_PRODUCT = 0.1
# With fewer rows than these, in all and in each piece, a curve follows the waves of a trend too.
_FEWEST_FOR_CURVE, _ROWS_PER_PIECE = 60, 20
# Enough pieces to follow a kink or a logarithm.
_MOST_PIECES = 20
# A sum that was saved with three or four digits leaves less than this share. A merely close fit
# is not enough: regressors often predict an exposure well.
_LEFT_BY_SUM = 0.01
# Of a standardised column in single precision, an exact fit leaves less than this.
_ROUNDING = 1e-7
# A dummy with fewer rows than this is fitted exactly by chance.
_FEWEST_ROWS = 8
# Noise has a roughness of 1. This much allows for some misfit of the curve, or for rounding.
_NOISE = 0.7


def _ranks(columns: Floats) -> Floats:
    return np.asarray(pd.DataFrame(columns).rank())


def _roughness(columns: Floats) -> Floats:
    """The share of the variance that lies between neighbouring rows: 1 for noise."""
    return np.asarray(np.square(np.diff(columns, axis=0)).mean(axis=0) / (2 * columns.var(axis=0)))


def _turns_seldom(columns: Floats) -> Bools:
    """Marks the columns that change direction at most `_MOST_TURNS` times, rounding apart."""
    steps = pd.DataFrame(np.diff(columns, axis=0))
    directions = np.sign(steps.where(steps.abs() > _ROUNDING)).ffill()
    return np.asarray((directions.diff().abs() > 0).sum() <= _MOST_TURNS)


def _left_by(terms: Sequence[Floats], columns: Floats) -> Floats:
    """The residuals from a regression on a constant and the terms."""
    design = np.column_stack([np.ones(len(columns)), *terms])
    return np.asarray(columns - design @ np.linalg.lstsq(design, columns, rcond=1e-10)[0])


def _standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean(axis=0)) / values.std(axis=0).clip(1e-300))


def _functions(x: Floats, columns: Floats) -> Bools:
    """Marks the columns that follow x along a simple curve. The rows must be sorted by x.

    A column that is constant in groups, as x is, follows it too, but along no simple curve. One
    that is a straight line with noise, as a lag is, is another variable.
    """
    roughness = _roughness(_ranks(columns))
    found = _turns_seldom(columns) & (roughness < _BEYOND_CHANCE)
    for at in np.flatnonzero((roughness < _NEARLY_EXACT) & ~found):
        # Rows that repeat both values, as those of one city do, would make any curve look smooth.
        distinct = ~pd.MultiIndex.from_arrays([x, columns[:, at]]).duplicated()
        found[at] = _is_noisy_curve(x[distinct], columns[distinct][:, [at]])
    return np.asarray(found | _explained([x], [x**2], columns, _LEFT_BY_PRODUCT))


def _is_noisy_curve(x: Floats, column: Floats) -> bool:
    """Whether the column is a simple curve in x, not a straight line, plus a little noise.

    A series that trends with x leaves slow waves around such a curve, and not noise.
    """
    if len(x) < _FEWEST_FOR_CURVE:
        return False
    pieces = min(len(x) // _ROWS_PER_PIECE, _MOST_PIECES)
    knots = np.quantile(x, np.arange(pieces) / pieces)
    curves = [x**2, x**3, *((x - knot).clip(0) for knot in knots)]
    is_close = _roughness(_ranks(column)) < _NEARLY_EXACT
    is_curved = _roughness(_left_by([x], column)) < _BEYOND_CHANCE
    leaves_noise = _roughness(_left_by(curves, column)) > _NOISE
    return bool((is_close & is_curved & leaves_noise).item())


def _explained(
    given: Sequence[Floats], added: Sequence[Floats], columns: Floats, left: float
) -> Bools:
    """Marks the columns where the added terms leave at most this share of what the given ones do.

    Absolute residuals keep a few extreme rows from deciding it.
    """
    before, after = (np.abs(_left_by(it, columns)).mean(axis=0) for it in (given, [*given, *added]))
    return np.asarray((after < left * before) & (before > _ROUNDING))


def _products(x: Floats, other: Floats, columns: Floats) -> Bools:
    """Marks the columns that are nearly x, or its square, times or over the other."""
    x, columns, found = _standardised(x), _standardised(columns), np.zeros(columns.shape[1], bool)
    for by in map(_standardised, (other, 1 / other) if other.min() > 0 else (other,)):
        found |= _explained([x, x**2, by, by**2], [x * by, x**2 * by], columns, _LEFT_BY_PRODUCT)
    return found


def _some_rows(count: int) -> Ints:
    """In a random order, so that rows with the same x are not sorted by anything else."""
    return np.random.default_rng(0).choice(count, min(count, _ROWS), replace=False)


@np.errstate(all="ignore")
def _find_transform(
    x: Floats, columns: Floats, terms: Mapping[int, str]
) -> tuple[int, int | None] | None:
    """A column that is nearly a function of x, or nearly x times another column.

    `terms` holds the places of the columns to try, each with the term that it belongs to. Returns
    the column's place and, for a product, the other's.
    """
    among = np.array(list(terms), dtype=int)
    rows = _some_rows(len(x))
    some = columns[np.ix_(rows, among)]
    varies = np.ptp(some, axis=0) > 1e-9 * np.abs(some).max(axis=0)
    places, some = among[varies], some[:, varies]
    if not len(places):
        return None
    order = np.argsort(x[rows], kind="stable")
    follows = pd.Series(_functions(_standardised(x[rows][order]), _standardised(some[order])))
    # The largest firm's dummy is a step in size by chance. Bins are steps in most of their dummies.
    follows &= follows.groupby(np.array([terms[at] for at in places])).transform("mean") > 0.5
    for place in places[follows]:
        return int(place), None
    rows, some = rows[:_ROWS_FOR_PAIRS], some[:_ROWS_FOR_PAIRS]
    dense = np.count_nonzero(some, axis=0) >= _FEWEST_ROWS
    places, some = places[dense], some[:, dense]
    for other, values in zip(places, some.T, strict=True):
        for place in places[_products(x[rows], values, some) & (places != other)]:
            if _products(x, columns[:, other], columns[:, [place]]).item():
                return int(place), int(other)
    return None


@np.errstate(all="ignore")
def _offset_follows(x: Floats, offset: Floats, columns: Floats) -> bool:
    """Whether the offset is nearly a function of x, x times a column, or x plus some columns."""
    rows = _some_rows(len(x))
    own, others = _standardised(x[rows]), columns[rows].T
    target = _standardised(offset[rows, None])
    has_rows_to_spare = len(rows) > len(others) + _FEWEST_ROWS
    return bool(
        _find_transform(x, offset[:, None], {0: "offset"})
        or (
            has_rows_to_spare
            and _explained([*_standardised(others.T).T], [own], target, _LEFT_BY_SUM)
        )
        or any(_products(own, other, target).item() for other in others)
    )


def _is_bins(x: Floats, factor: Grouping) -> bool:
    """Whether each level of the factor is a range of x that holds no row of another level."""
    ranges = pd.Series(x).groupby(factor.codes).agg(["min", "max"]).sort_values("min").to_numpy()
    return len(ranges) > 1 and bool((ranges[:-1, 1] < ranges[1:, 0]).all())


def require_nothing_premade(
    variable: pd.Series, x: Floats, regressors: Regressors, offset: Floats, inputs: pd.DataFrame
) -> None:
    """Raises if the offset, an absorbed factor or a column that is held fixed follows the variable.

    `x` is the variable as numbers. The columns at `regressors.places` move with it. `inputs` holds
    the other variables of interactions and offsets, which may have no column to themselves.
    """
    name = variable.name
    for factor in regressors.factors:
        if is_constant_within(pd.factorize(variable)[0], factor.codes):
            raise InputError(
                f"{name!r} is constant within the absorbed effects, which hide a part of its "
                "effect. Audit the coefficient of its interaction instead."
            )
        if variable.dtype.kind in "iuf" and _is_bins(x, factor):
            raise InputError(
                f"The absorbed effects are ranges of {name!r}, so they hide a part of its effect. "
                "For its effect within a range, audit an expression of the coefficients."
            )
    places = np.delete(np.arange(len(regressors.names)), regressors.places)
    if np.ptp(offset) and _offset_follows(x, offset, regressors.matrix[:, places]):
        raise InputError(
            f"The offset or exposure is a function of {name}, or nearly, and the model does not "
            f"know that. Give {name} its own term in the formula, in place of that offset. To hold "
            "the offset fixed, audit an expression of the coefficients instead."
        )
    names, matrix = [*regressors.names, *inputs], regressors.matrix
    if inputs.size:
        places = np.append(places, np.arange(matrix.shape[1], len(names)))
        matrix = np.column_stack([matrix, inputs.to_numpy(float)])
    terms = {int(at): re.sub(r"\[.*\]|::.*", "", names[at]) for at in places}
    if found := _find_transform(x, matrix, terms):
        column, other = (None if at is None else names[at] for at in found)
        made = f"a function of {name}" if other is None else f"{name} times or over {other!r}"
        raise InputError(
            f"The column {column!r} is {made}, or nearly, and the model does not know that. Write "
            f"it in the formula, as in I({name}**2) or {name}:z, so that it moves with {name}. To "
            "hold it fixed, audit an expression of the coefficients instead."
        )
