"""Whether the directions that a factorisation discards are collinear in every row."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.models.algebra.qr import RANK_TOLERANCE

# A column with a smaller share in a direction is no part of it.
_NOISE = 1e-8


def collinear_by_row(
    scaled: Floats, null: Floats, terms: Callable[[int], tuple[Floats, Floats]], levels: Ints
) -> bool:
    """Whether each direction in `null` is constant in each level, and zero where `levels` is 0.

    Rank is judged on whole columns, so a fill value such as 1e20, or an extreme weight, can hide
    what the other rows measure. That direction returns once those rows are dropped.

    `scaled` is the factor of the scaled columns within levels, and `null` spans what it discards.
    `terms(j)` gives scaled column j without weights, and the size of its rounding error over ε.
    """
    if not null.size:
        return True
    tolerance = RANK_TOLERANCE + rounding() * np.sqrt(len(levels))

    def vanishes(columns: Ints, shares: Floats) -> bool:
        total, size = np.zeros((2, len(levels)))
        for (values, sizes), share in zip(map(terms, columns), shares, strict=True):
            total += share * values
            size += abs(share) * sizes
        low, high = np.full((2, levels.max() + 1), [[-np.inf], [np.inf]])
        low[0] = high[0] = 0
        np.maximum.at(low, levels, total - tolerance * size)
        np.minimum.at(high, levels, total + tolerance * size)
        return bool((low <= high).all())

    # In echelon form, each direction writes one column in terms of the few that make it up.
    pivots = qr(null.T, mode="r", pivoting=True)[1][: null.shape[1]]
    for pivot, shares in zip(pivots, np.linalg.solve(null[pivots].T, null.T), strict=True):
        columns = np.flatnonzero(np.abs(shares) > _NOISE)
        if not vanishes(columns, shares[columns]):
            # Other, nearly collinear columns blur the shares, so solve again without them.
            others = columns[columns != pivot]
            shares[others] = np.linalg.lstsq(scaled[:, others], -scaled[:, pivot], rcond=None)[0]
            if not vanishes(columns, shares[columns]):
                return False
    return True
