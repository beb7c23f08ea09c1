"""The intercept scores: how far the cells' intercepts can move the clusters' scores."""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.significance.cell_tables import CellTables
from zamrobust.bounds.check.significance.gram_bound import largest_squares
from zamrobust.bounds.check.significance.shifts import RefitShifts


def intercept_scores(
    refit: RefitShifts, term: int, points: Sequence[int], whole: bool, products: bool = True
) -> Floats:
    """A bound on ‖Y‖ for one clustering, or on ‖Y′‖, which lacks the `products` of two shifts.

    If `whole`, each cluster lies in one unit.
    """
    tables, kinds = refit.expansion.tables, refit.expansion.kinds
    bound = refit.expansion.zero
    if tables is not None:
        loads = InterceptLoads(refit, tables, term, whole, products)
        if (kinds.own & kinds.moving).any():
            bound = bound + loads.of_own_cells(points)
        if kinds.loose.any():
            bound = bound + loads.of_loose_cells()
    return bound


class InterceptLoads:
    """Λ and φ: for each cell, how far an intercept of length 1 moves the scores of a vector."""

    def __init__(
        self, refit: RefitShifts, tables: CellTables, term: int, whole: bool, products: bool
    ) -> None:
        self._refit, self._tables, self._whole = refit, tables, whole
        self._kinds = kinds = refit.expansion.kinds
        self._pieces, self._clusters = kinds.by_cluster[term], kinds.clusterings[term]
        self._cells = self._pieces.within(kinds.cells)
        self._weights = self._pieces.sums(kinds.cells.loading**2)
        heaviest = tables.column(self._cells.maxima(self._weights))
        self.share = np.sqrt(np.minimum(1, heaviest / tables.kept)) * products
        """φ."""
        # In a nested cell, the three terms of Y add up to minus the product of the two intercepts.
        unnested = kinds.loose | kinds.cells.straddles(self._clusters)
        self._loaded = tables.column(unnested | (not products))
        self.loads = [np.zeros_like(tables.kept)] * 4
        """Λ of a, e, x and z."""
        if self._loaded.any():
            shifts = (refit.instrument, refit.residual, refit.regressor)
            self.loads[:3] = [self._of_vector(shift.vector) for shift in shifts]
            if products:
                self.loads[3] = self._of_slopes()

    def _load(self, piece_squares: Floats, cell_squares: Floats) -> Floats:
        column = self._tables.column
        longest = column(self._cells.maxima(piece_squares))
        squares = np.minimum(longest, column(cell_squares) / self._tables.kept)
        return np.asarray(np.sqrt(squares) * self._loaded)

    def _of_vector(self, vector: Floats) -> Floats:
        loaded = vector * self._kinds.cells.loading
        sums = np.abs(self._pieces.sums(loaded))
        if not self._whole:
            sums = (sums + self._pieces.sums(np.abs(loaded))) / 2
        return self._load(self._pieces.sums(vector**2), self._cells.sums(sums**2))

    def _of_slopes(self) -> Floats:
        rows, pieces, cells = self._refit.expansion.rows, self._pieces, self._kinds.cells
        if self._whole:
            squares = largest_squares(self._cells, pieces.products(cells.loading, rows))
        else:
            squares = largest_squares(cells, rows * np.sqrt(pieces.spread(self._weights))[:, None])
        return self._load(largest_squares(pieces, rows), squares)

    def _overlap(self, chosen: Bools) -> Floats:
        """J: for each cell, the most chosen cells that one of its clusters meets."""
        homes = self._pieces.within(self._clusters)
        met = homes.spread(homes.sums(1.0 * self._cells.spread(chosen)))
        return self._tables.column(self._cells.maxima(met))

    def of_own_cells(self, points: Sequence[int]) -> Floats:
        refit, tables, own = self._refit, self._tables, self._kinds.own
        a, x, e = refit.instrument, refit.regressor, refit.residual
        of_a, of_e, of_x, of_z = self.loads
        slopes, overlap = refit.expansion.slope_means, self._overlap(own & self._kinds.moving)

        def bound_given(at: int) -> Floats:
            radius_a, radius_e, move = a.radius[at], refit.radius[at], refit.move[at]
            mean_a = a.table + radius_a * slopes
            mean_e = e.table + move * x.table + radius_e * slopes
            each = (of_a + radius_a * of_z + self.share * mean_a) * mean_e
            each += (of_e + move * of_x + radius_e * of_z) * mean_a
            bound = np.sqrt(tables.total(overlap * each**2, own))
            return np.minimum(bound, tables.total(each, own)) if overlap.max() > 1 else bound

        return refit.expansion.least_over(points, bound_given)

    def of_loose_cells(self) -> Floats:
        refit, loose = self._refit, self._kinds.loose
        overlap = np.sqrt(self._overlap(loose))
        of_a, of_e, of_x, of_z, share = (
            self._tables.highest(overlap * table, loose).max(axis=0, initial=0)
            for table in (*self.loads, self.share)
        )
        mean_a, mean_e = refit.instrument.loose, refit.of_error(lambda shift: shift.loose)
        by_e = (of_a + refit.instrument.radius * of_z + share * mean_a) * mean_e
        return by_e + (of_e + refit.move * of_x + refit.radius * of_z) * mean_a
