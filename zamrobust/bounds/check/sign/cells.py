"""Cells: disjoint groups of rows with an intercept each, which a deletion may empty."""

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.models.groups.partition import Partition


class Cells(Partition):
    """Code 0 marks the rows that are in no cell. The other codes are renumbered without gaps."""

    def __init__(self, codes: Ints, root_weights: Floats) -> None:
        rows = len(codes)
        self.empty = not codes.any()
        """Whether no row is in a cell."""
        self.loading: Floats = np.broadcast_to(0.0, rows)
        """e: the weighted indicator of the row's cell, scaled to unit length."""
        if self.empty:
            super().__init__(rows, np.broadcast_to(np.intp(0), rows))
            return
        used = np.bincount(codes) > 0
        used[0] = True
        super().__init__(rows, (np.cumsum(used) - 1)[codes])
        lengths = np.sqrt(self.sums(root_weights**2))
        lengths[0] = np.inf
        self.loading = root_weights / self.spread(lengths)

    @property
    def stacked_parts(self) -> Ints:
        return np.arange(1, self.count)

    def sums(self, values: Floats) -> Floats:
        return values.sum(axis=0, dtype=float)[None] if self.empty else super().sums(values)

    def coupling(self, squares: Floats) -> Floats:
        """For each row, its share of its cell's weight times the cell's entry of `squares`."""
        return self.loading if self.empty else self.loading**2 * self.spread(squares)
