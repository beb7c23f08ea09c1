"""Leverage inflation: how far HC2 and HC3 lengthen the scores, by dividing by 1 − leverage."""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN
from zamrobust.bounds.check.significance.cell_tables import CellTables
from zamrobust.bounds.check.significance.gram_bound import largest_squares
from zamrobust.bounds.check.significance.shifts import RefitShifts, Shift

# Nearer to zero, 1 − leverage is lost in its own rounding.
_LEAST_ROOM = 1e-6


class Leverages:
    """Lower bounds on 1 − h, the room that a row's leverage leaves, at one point of the grid."""

    def __init__(self, refit: RefitShifts) -> None:
        self._a, self._expansion, kinds = refit.instrument, refit.expansion, refit.expansion.kinds
        self.least_squares = self._a.least_squares()
        require((self.least_squares > 0).all())
        self.scored = ~kinds.cells.spread(kinds.own & (kinds.cells.sizes == 1))
        """A row that has an intercept to itself has no score."""

    def _room(self, leverage: Floats, instrument: Floats, at: int) -> Floats:
        """From the leverage on the controls, and the size of a before they are refitted."""
        residual = instrument + np.sqrt(leverage) * self._a.whole[at]
        return np.asarray(
            1 - leverage - residual**2 / self.least_squares[at] - self._expansion.error
        )

    def of_rows(self, at: int) -> Floats:
        """Valid for the rows outside moving cells."""
        leverage = self._expansion.kinds.cells.loading**2 + self._expansion.lengths**2
        return self._room(leverage, np.abs(self._a.vector), at)

    def of_cells(self, tables: CellTables, lengths: Floats, at: int) -> Floats:
        """A table for the rows that have a score. `lengths` bound that of â in each cell."""
        expansion, kinds = self._expansion, self._expansion.kinds
        cells = kinds.cells

        def largest(values: Floats) -> Floats:
            return tables.column(cells.maxima(values))

        loading = largest(cells.loading) / np.sqrt(tables.kept)
        leverage = loading**2 + (largest(expansion.lengths) + loading * expansion.slope_means) ** 2
        room = self._room(leverage, largest(np.abs(self._a.vector)), at)
        # In a cell of the model's own, a row that has a score has a companion.
        paired = 1 / (1 + (largest(cells.loading) / largest(-cells.loading)) ** 2)
        others = tables.column(largest_squares(cells, expansion.rows)) + expansion.error
        paired_room = paired * (1 - others - lengths**2 / self.least_squares[at])
        return np.maximum(room, tables.column(kinds.own) * paired_room)


class Inflation:
    """The inflated scores' squares sum to at most `common`² ‖u‖² + `excess`."""

    def __init__(self, refit: RefitShifts, common: float) -> None:
        require(1 <= common < np.inf)
        self._refit, self._common, self._expansion = refit, common, refit.expansion
        self._leverages = Leverages(refit)

    def excess(self, points: Sequence[int]) -> Floats:
        return self._expansion.least_over(points, self._excess_given)

    def _surplus(self, room: Floats) -> Floats:
        require((room > _LEAST_ROOM).all())
        power = self._expansion.kinds.statistic.test.leverage_power
        return (room**-power - self._common**2).clip(0)

    def _excess_given(self, at: int) -> Floats:
        refit, expansion, kinds = self._refit, self._expansion, self._expansion.kinds

        def sizes(shift: Shift) -> Floats:
            error = expansion.error * (shift.length + shift.radius[at])
            return np.asarray(np.abs(shift.vector) + shift.radius[at] * expansion.lengths + error)

        a = sizes(refit.instrument)
        e = sizes(refit.residual) + refit.move[at] * sizes(refit.regressor)
        fixed = self._leverages.scored & ~kinds.cells.spread(kinds.moving)
        excess = self._surplus(self._leverages.of_rows(at)[fixed]) @ (a * e)[fixed] ** 2
        if expansion.tables is None:
            return expansion.zero + excess
        return np.asarray(excess + self._in_cells(expansion.tables, a, e, at))

    def _in_cells(self, tables: CellTables, a: Floats, e: Floats, at: int) -> Floats:
        """The excess in the moving cells, given the sizes of â and ê."""
        refit, expansion, kinds = self._refit, self._expansion, self._expansion.kinds
        cells, instrument, column = kinds.cells, refit.instrument, tables.column
        loose_a, loose_e = instrument.loose[at], refit.of_error(lambda shift: shift.loose)[at]
        length_a = np.sqrt(column(cells.sums(a**2))) + column(kinds.loose) * loose_a
        length_e = np.sqrt(column(cells.sums(e**2))) + column(kinds.loose) * loose_e
        own_mean = instrument.table + instrument.radius[at] * expansion.slope_means
        mean = np.where(column(kinds.own), own_mean, loose_a)
        loading = column(cells.maxima(cells.loading)) / np.sqrt(tables.kept)
        largest_a = np.minimum(column(cells.maxima(a)) + loading * mean, length_a)
        reachable = tables.costs * (1 - MARGIN) <= expansion.distance.grid[at]
        room = np.where(reachable, self._leverages.of_cells(tables, length_a, at), 1)
        return tables.total(self._surplus(room) * (largest_a * length_e) ** 2, kinds.moving)
