"""B-splines, as patsy's and R's `bs` give them, with knots at exact quantiles of all partitions."""

from functools import partial
from typing import Any

import numpy as np
import patsy

from zamrobust.arrays import Floats
from zamrobust.formula.columns import numbers
from zamrobust.formula.ranks import Tallied, at_ranks, below_ranks, landmarks
from zamrobust.formula.stateful import RowWise, Scan


def _sorted(values: Any) -> Floats:
    floats = np.ravel(numbers(values)).astype(float)
    return np.sort(floats[~np.isnan(floats)])


def _landmarks(column: Any) -> Tallied:
    return landmarks(_sorted(column))


def _between(lows: Floats, highs: Floats, column: Any) -> list[tuple[int, Tallied]]:
    """For each bracket, how many rows are below it, and the values in it."""
    values = _sorted(column)
    starts, stops = np.searchsorted(values, lows), np.searchsorted(values, highs, side="right")
    return [
        (start, Tallied(*np.unique(values[start:stop], return_counts=True)))
        for start, stop in zip(starts, stops, strict=True)
    ]


def quantiles(scan: Scan, shares: Floats) -> Floats:
    """NumPy's quantiles in two passes: bracket each, then look inside the brackets."""
    marks = scan(_landmarks)
    size = sum(part.counts.sum() for part in marks)
    if not size or not all(np.isfinite(part.values).all() for part in marks):
        raise ValueError("it met infinite values, or only missing ones")
    places = shares * (size - 1)
    ranks = np.stack([np.floor(places), np.ceil(places)], axis=1).astype(np.intp)
    lows, highs = below_ranks(marks, ranks[:, 0]), at_ranks(marks, ranks[:, 1])
    found = np.empty(len(shares))
    for at, parts in enumerate(zip(*scan(partial(_between, lows, highs)), strict=True)):
        below, inside = zip(*parts, strict=True)
        low, high = at_ranks(inside, ranks[at] - sum(below))
        found[at] = low + (high - low) * (places[at] % 1)
    return found


def _basis(state: tuple[Any, ...], values: Any) -> Floats:
    floats = np.ravel(numbers(values)).astype(float)
    missing = np.isnan(floats)
    basis = np.array(patsy.bs(np.where(missing, state[-1], floats), *state))
    basis[missing] = np.nan
    return basis


def bs(
    scan: Scan,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> RowWise:
    """Without `knots`, they are at as many quantiles as `df` asks for."""
    if knots is None or lower_bound is None or upper_bound is None:
        inner = 0 if df is None else max(df - degree - include_intercept, 0)
        found = quantiles(scan, np.linspace(0, 1, inner + 2))
        knots = found[1:-1] if knots is None else knots
        lower_bound = found[0] if lower_bound is None else lower_bound
        upper_bound = found[-1] if upper_bound is None else upper_bound
    return partial(_basis, (df, knots, degree, include_intercept, lower_bound, upper_bound))
