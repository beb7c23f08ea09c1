"""The cell lemma: how far a sum of squares can fall because the cells' intercepts move."""

from itertools import pairwise

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.bounds.check.kernel.knapsack import table_totals, top_sums
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.bounds.check.sign.cells import Cells

# The slopes σ of the joint cell lemma, as shares of about the steepest that the gain can be.
_SLOPE_SHARES = np.array([0.1, 0.3, 0.55, 0.9])


class CellTables:
    """Cells of similar size. Each table has a line for each cell and a column for each count j.

    `shifts` bound the length of s in every cell, and `codes` say which of them are these cells'.
    """

    def __init__(self, codes: Ints, loading: Floats, plus: Floats, most: int) -> None:
        self.codes = codes
        # Padding sorts last, and makes counts past a cell's size worth nothing.
        padding = np.where(loading > 0, 0, -np.inf)
        self._weighted = loading * plus
        self._extremes = [
            top_sums(padding + sign * self._weighted, most).clip(0) for sign in (1, -1)
        ]
        self._lost = top_sums(loading**2, most)  # f̄
        self._kept = 1 - MARGIN - rounding(loading.shape[1]) - self._lost
        self._squares = (plus**2).sum(axis=1, keepdims=True)  # T
        by_mean = np.divide(
            np.maximum(*self._extremes) ** 2,
            self._kept,
            out=np.full_like(self._kept, np.inf),
            where=self._kept > 0,
        )
        by_squares = self._squares + top_sums(padding - plus**2, most)
        gain = np.minimum(np.minimum(by_mean, by_squares), self._lost * self._squares)
        self._root_gain = np.sqrt(gain.clip(0))

    def gains(self, shifts: Floats, most: int) -> Floats:
        """Bounds on B(p − s)."""
        counts = np.s_[:, : most + 1]
        moved = shifts[self.codes, None] * np.sqrt(self._lost[counts])
        return (self._root_gain[counts] + moved) ** 2

    def joint(self, values: Floats, shifts: Floats, most: int) -> Floats:
        """Bounds on Σ values + B(p − s) in which the same rows must serve both terms."""
        counts, shifts = np.s_[:, : most + 1], shifts[self.codes, None]
        lost, kept = self._lost[counts], self._kept[counts]
        emptied = kept <= 0
        root, moved = np.sqrt(np.where(emptied, 1, kept)), shifts * np.sqrt(lost)
        steepest = 2 * (np.sqrt(self._squares) + shifts) * np.sqrt(np.minimum(2 * lost[:, -1:], 1))
        # Each slope serves the sums |Σ e·p| at which it is the nearest to the slope of the gain.
        turns = [root * (root * steepest * (a + b) / 4 - moved) for a, b in pairwise(_SLOPE_SHARES)]
        table = np.full_like(lost, -np.inf)
        for sign, extreme in zip((1, -1), self._extremes, strict=True):
            ends = [0, *(turn.clip(0, extreme[counts]) for turn in turns), extreme[counts]]
            for share, segment in zip(_SLOPE_SHARES, pairwise(ends), strict=True):
                slope = share * steepest
                excess = np.maximum(*((end / root + moved) ** 2 - slope * end for end in segment))
                tilted = top_sums(values + sign * slope * self._weighted, most)
                np.maximum(table, tilted + excess, out=table)
        return np.where(emptied, np.inf, table)


class Intercepts:
    """Bounds on what the intercepts gain from up to `most` deleted rows, for each count from 0.

    `tabled` marks the cells that get a table, by default all. The rows of the others are each
    charged a fixed gain. `shifts` bound the length of s in each cell.
    """

    def __init__(self, cells: Cells, plus: Floats, most: int, tabled: Bools | None = None) -> None:
        require(tabled is None or (tabled.shape == (cells.count,) and tabled.dtype == bool))
        self._cells, self._most, self._lengths = cells, most, np.sqrt(cells.sums(plus**2))
        self._all_tabled = tabled is None
        self._untabled = np.zeros(cells.count, dtype=bool) if tabled is None else ~tabled
        self._untabled[0] = True
        rows = slice(None) if tabled is None else np.flatnonzero(~cells.spread(self._untabled))
        chosen = cells if tabled is None else Cells(cells.codes[rows], cells.loading[rows])
        self._rows, self._chosen = rows, chosen
        self.tables = [
            CellTables(cells.codes[rows][members[:, 0]], loading, line, most)
            for (_, members), loading, line in zip(
                chosen.stacks,
                chosen.lines(chosen.loading, 0),
                chosen.lines(plus[rows], 0),
                strict=True,
            )
        ]

    def fixed_gains(self, shifts: Floats) -> Floats:
        """The last bound of the cell lemma, row by row, in the cells that have no table."""
        if self._all_tabled:
            return np.broadcast_to(0.0, self._cells.items)
        return self._cells.coupling(self._untabled * (self._lengths + shifts) ** 2)

    def gains(self) -> Floats:
        """Bounds on B(p)."""
        unmoved = np.zeros(self._cells.count)
        tables = [table.gains(unmoved, self._most) for table in self.tables]
        if not self._all_tabled:
            tables.append(self._other_rows(self.fixed_gains(unmoved), self._most))
        return table_totals(tables, self._most)

    def totals(self, values: Floats, shifts: Floats, most: int, *, joint: bool) -> Floats:
        """Bounds on Σ values + B(p − s), for a smaller `most` if that is enough."""
        require(0 <= most <= self._most)
        tables, lines = [], self._chosen.lines(values[self._rows], -np.inf)
        for table, line in zip(self.tables, lines, strict=True):
            apart = top_sums(line, most) + table.gains(shifts, most)
            tables.append(np.minimum(apart, table.joint(line, shifts, most)) if joint else apart)
        charged = values if self._all_tabled else values + self.fixed_gains(shifts)
        return table_totals([*tables, self._other_rows(charged, most)], most)

    def _other_rows(self, values: Floats, most: int) -> Floats:
        """One table for the rows that are in no cell, or in one without a table."""
        rest = values[self._cells.spread(self._untabled)] if self.tables else values
        return top_sums(rest, most)[None]
