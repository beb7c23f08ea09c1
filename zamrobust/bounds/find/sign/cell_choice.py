"""Finds the dummies among the controls, and turns the rare ones into cells.

A rare dummy makes the design singular after a few deletions, which the proofs allow of a cell and
not of a column. The choices here affect how tight a bound is, never whether it holds.
"""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.bounds.check.sign.span import Column

_PEEK = 64


class Dummies:
    """`sets` holds the rows of each dummy and of each omitted base level, fewest first.

    Each set's indicator lies exactly in the span of the controls and the absorbed effects.
    """

    def __init__(self, columns: Sequence[Column], n_rows: int, *, absorbed: bool) -> None:
        self.sets: list[Ints] = []
        self._sparse: list[Ints] = []
        bases = []
        has_constant = absorbed
        uncovered = np.zeros(n_rows, dtype=bool)
        for values in columns:
            if (values[:_PEEK] != values[0]).any() and values.all():
                continue
            if values[0] and (values == values[0]).all():
                has_constant = True
                continue
            rows = np.flatnonzero(values != 0)
            if len(rows) == 0 or (values[rows] != values[rows[0]]).any():
                if len(rows) <= max(n_rows // 4, _PEEK):
                    self._sparse.append(rows)
                continue
            self.sets.append(rows)
            # A run of disjoint dummies is one factor, and the rows it misses are its base level.
            if not uncovered[rows].all():
                uncovered = np.ones(n_rows, dtype=bool)
                bases.append(uncovered)
            uncovered[rows] = False
        if has_constant:
            self.sets += [np.flatnonzero(base) for base in bases if base.any()]
        self.sets.sort(key=len)
        self._sparse.sort(key=len)

    def refine(
        self,
        codes: Ints,
        outliers: Ints,
        *,
        largest: float,
        spare: float,
        among: Sequence[Ints] | None = None,
    ) -> Ints:
        """Split the cells `codes` along the dummies (or those `among`) of at most `largest` rows.

        An intercept that the model does not have weakens the bound a little, so no more than
        `spare` are added. They arise where a dummy cuts across cells, and where a row gets a cell
        to itself because it is among the `outliers` or the few that carry a column.
        """
        codes = codes.copy()
        sizes = np.bincount(codes)
        for rows in self.sets if among is None else among:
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
        for rows in [*self._sparse, outliers]:
            if len(rows) <= min(spare, largest):
                spare -= len(rows)
                codes[rows] = codes.max() + 1 + np.arange(len(rows))
        return codes
