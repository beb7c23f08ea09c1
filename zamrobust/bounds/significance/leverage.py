"""How far HC2 and HC3 can lengthen the scores, by dividing them by 1 − leverage (Lemma 11)."""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.significance.means import CellTables
from zamrobust.bounds.significance.shifts import RefitShifts, Shift

_TYPICAL_AT = 95
_COMMON_SHARE = 0.85
_LEAST_ROOM = 1e-6


class Inflation:
    """The inflated scores' squares are at most `common`² ‖u‖² + `excess`."""

    def __init__(self, refit: RefitShifts, power: int) -> None:
        self._refit, self._power, self._expansion = refit, power, refit.expansion
        self._kinds, cells = refit.expansion.kinds, refit.expansion.kinds.cells
        if not (refit.instrument.least_squares > 0).all():
            raise UnprovableError
        # A row that has an intercept to itself has no score.
        self._scored = ~(self._kinds.own & (cells.sizes == 1))[cells.codes]
        self._fixed = self._scored & ~self._kinds.moving[cells.codes]
        room = np.sort(self._row_room(_TYPICAL_AT)[self._scored])
        self.common = float(max(room[int((1 - _COMMON_SHARE) * len(room))], 0.4) ** (-power / 2))

    def _room(self, leverage: Floats, instrument: Floats, at: int) -> Floats:
        """1 − h, from the leverage on the controls and the size of a before they are refitted."""
        a = self._refit.instrument
        residual = instrument + np.sqrt(leverage) * a.whole[at]
        return np.asarray(1 - leverage - residual**2 / a.least_squares[at] - self._expansion.error)

    def _row_room(self, at: int) -> Floats:
        """Valid for the rows outside moving cells."""
        leverage = self._kinds.cells.loading**2 + self._expansion.lengths**2
        return self._room(leverage, np.abs(self._refit.instrument.vector), at)

    def _surplus(self, room: Floats) -> Floats:
        if not (room > _LEAST_ROOM).all():
            raise UnprovableError
        return (room**-self._power - self.common**2).clip(0)

    def excess(self) -> Floats:
        return self._refit.by_tiers(self._excess_given)

    def _excess_given(self, at: int) -> Floats:
        refit, expansion = self._refit, self._expansion

        def sizes(shift: Shift) -> Floats:
            error = expansion.error * (shift.length + shift.radius[at])
            return np.asarray(np.abs(shift.vector) + shift.radius[at] * expansion.lengths + error)

        a = sizes(refit.instrument)
        e = sizes(refit.residual) + refit.move[at] * sizes(refit.regressor)
        fixed = self._surplus(self._row_room(at)[self._fixed]) @ (a * e)[self._fixed] ** 2
        if expansion.tables is None:
            return expansion.zero + fixed
        return np.asarray(fixed + self._in_cells(expansion.tables, a, e, at))

    def _in_cells(self, tables: CellTables, a: Floats, e: Floats, at: int) -> Floats:
        """The excess in the moving cells, given the sizes of a and e once the slopes have moved."""
        refit, expansion, kinds = self._refit, self._expansion, self._kinds
        cells, instrument, column = kinds.cells, refit.instrument, tables.column
        own = kinds.own[tables.lines, None]

        def largest(values: Floats) -> Floats:
            return column(kinds.parts.maxima(values))

        def length(values: Floats, loose: float) -> Floats:
            return np.asarray(np.sqrt(column(cells.sums(values**2))) + ~own * loose)

        loading = largest(cells.loading) / np.sqrt(tables.kept)
        leverage = loading**2 + (largest(expansion.lengths) + loading * expansion.slope_means) ** 2
        room = self._room(leverage, largest(np.abs(instrument.vector)), at)
        # In a cell of the model's own, a row that has a score has a companion.
        length_a = length(a, instrument.loose[at])
        paired = 1 / (1 + (largest(cells.loading) * largest(1 / cells.loading.clip(1e-100))) ** 2)
        others = column(kinds.parts.spectral_squares(expansion.rows)) + expansion.error
        room = np.maximum(
            room, own * paired * (1 - others - length_a**2 / instrument.least_squares[at])
        )

        mean = instrument.table + instrument.radius[at] * expansion.slope_means
        peak = np.minimum(
            largest(a) + loading * np.where(own, mean, instrument.loose[at]), length_a
        )
        length_e = length(e, refit.of_error(lambda shift: shift.loose)[at])
        reachable = tables.costs <= expansion.distance.grid[at]
        surplus = self._surplus(np.where(reachable, room, 1))
        return tables.total(reachable * surplus * (peak * length_e) ** 2, kinds.moving)
