"""Chooses which factors and dummies become cells.

A rare dummy makes the design singular after a few deletions, which the proofs allow of a cell and
not of a column.
"""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.bounds.budget import DUMMY_COLUMNS, Budget
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.controls import Controls, level_count, split_factors
from zamrobust.bounds.check.sign.covariance import PartialCovariance

# So many dummy columns are always affordable, and no more than the second number ever are.
_FEW_LEVELS, _MOST_LEVELS = 32, 1000
_MOST_DUMMY_ENTRIES = 6e7
# So many intercepts that the model lacks cost next to nothing.
_FREE_INTERCEPTS = 4


def absorbs(factors: Sequence[Ints], rows: int, ample: bool, most: float = _MOST_LEVELS) -> bool:
    """Whether the largest factor should be cells. An `ample` budget allows more dummy columns."""
    if not factors:
        return True
    # Columns can later be made cells, but not the reverse, so a small factor starts as columns.
    levels = max(map(level_count, factors))
    absorb = not (ample and levels * (len(factors) + rows // 10**5) <= _FEW_LEVELS)
    columns = sum(map(level_count, split_factors(factors, absorb)[1]))
    affordable = np.sqrt(Budget(ample).of(DUMMY_COLUMNS) / rows)
    require(columns <= max(min(affordable, _MOST_DUMMY_ENTRIES / rows, most), _FEW_LEVELS))
    return absorb


def refine(
    controls: Controls,
    outliers: Ints,
    *,
    largest: float,
    spare: float,
    among: Sequence[Ints] | None = None,
) -> Ints:
    """Codes that split the cells along the dummies (or those `among`) of at most `largest` rows.

    An intercept that the model does not have weakens the bound a little, so no more than `spare`
    are added. They arise where a dummy cuts across cells, and where a row gets a cell to itself
    because it is among the `outliers` or the few that carry a column.
    """
    codes, sizes = controls.cells.codes.copy(), controls.cells.sizes
    for rows in controls.dummies if among is None else among:
        if len(rows) > largest:
            break
        inside = np.bincount(codes[rows], minlength=len(sizes))
        cut = (inside > 0) & (inside < sizes)
        cut[0] = inside[0] > 0
        extra = int(cut.sum()) - 1
        if 0 <= extra <= spare:
            spare -= extra
            renamed = np.where(cut, len(sizes) + np.cumsum(cut) - 1, np.arange(len(sizes)))
            codes[rows] = renamed[codes[rows]]
            sizes = np.concatenate([sizes - inside * cut, inside[cut]])
    for rows in [*controls.sparse, outliers]:
        if len(rows) <= min(spare, largest):
            spare -= len(rows)
            codes[rows] = codes.max() + 1 + np.arange(len(rows))
    return codes


def cells_for(covariance: PartialCovariance, largest: float, sacrifice: float) -> Ints:
    """Cells for the dummies in at most `largest` units, for about a share of the covariance."""
    controls, units, among = covariance.controls, covariance.exact.units, None
    if units.groups is not None:
        among = [rows for rows in controls.dummies if len(np.unique(units.groups[rows])) <= largest]
        largest = units.items
    leverage = covariance.exact.leverage
    outliers = np.flatnonzero(leverage > max(0.1, 10 * leverage.mean()))
    spare = _FREE_INTERCEPTS + sacrifice * covariance.products.sum() * units.items
    return refine(controls, outliers, largest=largest, spare=spare, among=among)
