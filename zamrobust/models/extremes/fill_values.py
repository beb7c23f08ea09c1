"""Fill values such as 1e20, and a change of columns that takes them out without rounding.

Two controls filled on the same rows differ only in digits that a factorisation loses, as does a
filled control from its indicator. So each column is split into its fills and the rest. Where one
column's fills are a combination of other columns, that combination is subtracted. The fills then
cancel by construction, and only ordinary numbers enter the arithmetic.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.models.algebra.projection import Layout
from zamrobust.models.algebra.qr import RANK_TOLERANCE, column_norms, find_basis, triangle
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.groups.grouping import Grouping

# A smaller code for missing values costs too few digits to matter.
_LEAST_FILL = 1e5
_LEAST_GAP = 13
"""Binary orders of magnitude between a column's fills and its other values."""
# Data may hold codes of several sizes, such as 1e20 and 999999. Each pass cancels the largest.
_MOST_TIERS = 3
# About half the digits. A smaller relative difference or slope is taken for rounding.
_NOISE = 1e-8


class Recoded(NamedTuple):
    data: Floats
    """The original data times `recoding`, up to absorbed effects."""
    recoding: Floats


def fills_in(column: Floats, kept: Bools) -> Floats | None:
    """The values above the kept rows' highest wide gap in size, and zero elsewhere."""
    sizes = np.abs(column[kept])
    if sizes.max() < _LEAST_FILL:
        return None
    orders = np.unique(np.frexp(sizes[sizes > 0])[1])
    above = orders[1:][np.diff(orders) > _LEAST_GAP]
    if not len(above):
        return None
    far = np.abs(column) >= np.ldexp(0.5, above[-1])
    # In a sum such as 1e14 + x, the fill is the common part alone.
    values, places = np.unique(column[far], return_inverse=True)
    starts = np.append(True, np.diff(values) > _NOISE * np.abs(values[1:]))
    fills = np.zeros(len(column))
    fills[far] = values[starts][np.cumsum(starts) - 1][places]
    return fills


def largest_fill(data: Floats, kept: Bools) -> float | None:
    found = (fills_in(column, kept) for column in data.T)
    values = [max(np.unique(fills[kept]), key=abs) for fills in found if fills is not None]
    return float(max(values, key=abs)) if values else None


def cancel_fills(
    data: Floats, kept: Bools, layout: Layout, factors: Sequence[Grouping]
) -> Recoded | None:
    """The same regression on columns that share no fills, or None if they share none as it is."""
    recoded = None
    for _ in range(_MOST_TIERS):
        step = _cancel_largest(recoded.data if recoded else data, kept, layout, factors)
        if step is None:
            break
        recoded = Recoded(step.data, recoded.recoding @ step.recoding) if recoded else step
    return recoded


def _cancel_largest(
    data: Floats, kept: Bools, layout: Layout, factors: Sequence[Grouping]
) -> Recoded | None:
    found = {at: fills_in(column, kept) for at, column in enumerate(data.T)}
    fills = {at: values for at, values in found.items() if values is not None}
    if not fills:
        return None
    leading, rest = np.array(data, order="F"), np.zeros_like(data)
    for at, values in fills.items():
        leading[:, at], rest[:, at] = values, data[:, at] - values
    scale = np.abs(leading[kept]).max(axis=0)
    scale[scale == 0] = 1
    leading /= scale
    norms = np.maximum(column_norms(leading[kept]), 1)
    if factors:
        leading = Absorber(factors, 1.0 * kept).residualize(leading)
    factor = triangle(leading, 1.0 * kept) / norms

    # Subtracting a column brings its rest along, so those with the least rest are preferred.
    order = np.argsort(np.abs(rest[kept]).max(axis=0) / scale, kind="stable")
    recoded, done = Recoded(np.array(data, order="F"), np.eye(len(scale))), set()
    for columns in _spans(layout, order):
        pivots: list[int] = []
        for at in columns:
            if not find_basis(factor[:, [*pivots, at]], np.ones(len(pivots) + 1)).null.size:
                pivots.append(at)
            elif at in fills and at not in done:
                shares = _dependence(factor, pivots, at) * norms[at] / norms
                left = leading @ shares
                left[np.abs(left) <= RANK_TOLERANCE] = 0
                if not left[kept].any():
                    recipe = shares * scale[at] / scale
                    recoded.data[:, at] = _combine(rest, recipe) + scale[at] * left
                    recoded.recoding[:, at] = recipe
                    done.add(at)
    return recoded if done else None


def _spans(layout: Layout, order: Ints) -> list[list[int]]:
    """Lists in which adding earlier columns to a later one changes no fitted value."""
    regressors = np.isin(order, layout.regressors)
    instruments = regressors if layout.instruments is None else np.isin(order, layout.instruments)
    exogenous = order[regressors & instruments].tolist()
    spans = [[*exogenous, *order[regressors & ~instruments], layout.outcome]]
    if layout.instruments is not None:
        spans.append([*exogenous, *order[instruments & ~regressors]])
    return spans


def _dependence(factor: Floats, pivots: list[int], column: int) -> Floats:
    """Shares that cancel the column. Rounding is set to zero, since a fill would magnify it."""
    shares, used = np.zeros(factor.shape[1]), np.array(pivots, dtype=np.intp)
    for _ in range(2):
        slopes = np.linalg.lstsq(factor[:, used], factor[:, column], rcond=None)[0]
        used, slopes = used[np.abs(slopes) > _NOISE], slopes[np.abs(slopes) > _NOISE]
    shares[used], shares[column] = -slopes, 1
    return shares


def _combine(rest: Floats, recipe: Floats) -> Floats:
    """`rest @ recipe`, with zeros where the terms cancel, so that no rounding passes for data."""
    values = rest @ recipe
    values[np.abs(values) <= RANK_TOLERANCE * (np.abs(rest) @ np.abs(recipe))] = 0
    return values
