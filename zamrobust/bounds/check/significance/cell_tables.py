"""The cell tables: how far each cell's mean can move, by what the move costs."""

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.kernel.knapsack import Knapsack, best_choices
from zamrobust.bounds.check.kernel.rounding import MARGIN
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.bounds.check.significance.distance import Distance
from zamrobust.bounds.check.significance.gram_bound import largest_squares
from zamrobust.models.groups.partition import Partition

# A cell of this many pieces or fewer has a column for each of their subsets.
_FEW = 4
_COLUMNS = 2**_FEW
_SUBSETS = (np.arange(_COLUMNS) >> np.arange(_FEW)[:, None] & 1).astype(float)
# A table with fewer entries than this gets up to four times the columns.
_SMALL_TABLE = 4000
_FEW_CELLS = 32


class CellTables:
    """A line for each moving cell, and a column for each way of changing it.

    Column 0 is no change. If the cell lies in at most four units, the columns are their subsets.
    Otherwise each covers the changes whose cost lies in an interval.
    """

    def __init__(self, kinds: CellKinds, distance: Distance, kept: Floats, error: float) -> None:
        self._cells, self._distance, self._kept_rows = kinds.cells, distance, kept
        self._pieces, self.lines, self._error = kinds.by_unit, kinds.moving, error
        homes = self._pieces.pick(kinds.cells.codes)
        chosen = np.flatnonzero(self.lines[homes])
        # Cell by cell, so that the knapsacks read memory in order.
        keys = homes[chosen].astype(np.min_scalar_type(len(self.lines)))
        self._chosen = chosen[np.argsort(keys, kind="stable")]
        homes = (np.cumsum(self.lines) - 1)[homes[self._chosen]]
        self._parts = parts = Partition(len(homes), homes)
        owners = self._pieces.pick(distance.units.codes)[self._chosen]
        self._costs = distance.split(owners)
        self._anchored = distance.inside[owners]
        self._most = distance.count + parts.sums(1.0 * self._anchored)[:, None]
        """No more pieces of the cell can change."""
        columns = _COLUMNS * int(np.clip(_SMALL_TABLE // (parts.count * _COLUMNS), 1, 4))
        self._entry_lines = np.repeat(np.arange(parts.count), columns)

        self._few, places = parts.sizes <= _FEW, np.arange(_FEW)
        starts = (np.cumsum(parts.sizes) - parts.sizes)[self._few, None]
        self._members = np.where(places < parts.sizes[self._few, None], starts + places, -1)
        self._subsets = np.tile(_SUBSETS, columns // _COLUMNS)

        self.costs, self._budgets = self._intervals(columns)
        """The least and the most that a change in each column costs."""
        possible = self._subset_sums(np.ones(len(homes))) <= self._most[self._few]
        beyond = 2 * distance.grid[-1]
        self.costs[self._few] = np.where(possible, self._subset_sums(self._costs), beyond)

        weights = self._by_piece(kinds.cells.loading**2)
        lightest = -parts.maxima(-weights)[:, None]
        (lowest,) = self._ranges(weights, (-1,))
        self.kept = np.maximum(-lowest - error, lightest * (1 - error))
        """W: the least weight that the cell keeps, unless it is emptied."""
        self._roots = np.sqrt(self.kept)

    def _intervals(self, columns: int) -> tuple[Floats, Floats]:
        """Intervals of cost from the cheapest piece to all that T can buy, after one for zero."""
        parts, costs = self._parts, self._costs
        cheapest = -parts.maxima(-costs)[:, None]
        widest = np.minimum(parts.sums(costs), self._distance.grid[-1])[:, None] / cheapest
        # The ends lie between an arithmetic and a geometric progression of their roots.
        steps, root = np.linspace(0, 1, columns - 1), np.sqrt(widest.clip(1))
        ends = cheapest * ((root**steps + 1 + (root - 1) * steps) / 2) ** 2 * (1 + MARGIN)
        return np.hstack([0 * cheapest, cheapest, ends[:, :-1]]), np.hstack([0 * cheapest, ends])

    def _by_piece(self, values: Floats) -> Floats:
        return self._pieces.sums(values)[self._chosen]

    def _subset_sums(self, values: Floats) -> Floats:
        return np.asarray(np.append(values, 0)[self._members] @ self._subsets)

    def _changes(self, values: Floats, sides: tuple[int, ...]) -> list[Floats]:
        """Bounds on each side times the sum of the values of the pieces that change."""
        exact = self._subset_sums(values)
        if self._few.all():
            return [side * exact for side in sides]
        knapsack = Knapsack(self._parts, self._costs, values)
        bounds = [knapsack.best(side, self._budgets) for side in sides]
        if (self._most[:, 0] < self._parts.sizes).any():
            counted = Knapsack(self._parts, np.ones(len(values)), values)
            for side, bound in zip(sides, bounds, strict=True):
                np.minimum(bound, counted.best(side, self._most), out=bound)
        for side, bound in zip(sides, bounds, strict=True):
            bound[self._few] = side * exact
        return bounds

    def _ranges(self, values: Floats, sides: tuple[int, ...] = (1, -1)) -> list[Floats]:
        """Bounds on each side times the sum of the kept pieces' values."""
        start = self._parts.sums(values * ~self._anchored)[:, None]
        changes = self._changes(np.where(self._anchored, values, -values), sides)
        return [side * start + change for side, change in zip(sides, changes, strict=True)]

    def means(self, vector: Floats) -> list[Floats]:
        """Bounds on plus and minus the kept rows' mean, as the length of what it fits."""
        length = np.sqrt(self._cells.sums(vector**2))[self.lines, None]
        return [
            np.minimum(np.maximum(sums + self._error * length, 0) / self._roots, length)
            for sums in self._ranges(self._by_piece(self._cells.loading * vector))
        ]

    def slope_means(self, rows: Floats) -> Floats:
        """ζ: a bound on the absolute mean of every z′δ with |δ| = 1."""
        cells = self._cells
        start = cells.products(self._kept_rows * cells.loading, rows)[self.lines]
        lengths = self._pieces.lengths(cells.loading, rows)[self._chosen]
        length = np.sqrt(largest_squares(cells, rows))[self.lines, None]
        moved = np.minimum(
            self._changes(lengths, (1,))[0],
            length * np.sqrt(self._changes(self._by_piece(cells.loading**2), (1,))[0]),
        )
        moved += np.linalg.norm(start, axis=1)[:, None] + self._error * length
        return np.minimum(moved / self._roots, length)

    def column(self, values: Floats) -> Floats:
        """Values of the cells, shaped to go beside a table."""
        return values[self.lines, None]

    def total(self, table: Floats, chosen: Bools) -> Floats:
        """A bound on the sum of the table's entries over the chosen cells."""
        picked, grid = chosen[self.lines], self._distance.grid
        if not picked.any():
            return 0 * grid
        entries, costs = table[picked], self.costs[picked]
        # It costs nothing to leave a cell alone, so only what a change adds goes into the knapsack.
        free = entries.max(axis=1, keepdims=True, where=costs == 0, initial=0)
        added = (entries - free) * (costs * (1 - MARGIN) <= grid[-1])
        lines = self._entry_lines[: entries.size]
        bound: Floats = free.sum() + best_choices(added.ravel(), costs.ravel(), grid, lines)
        # The knapsack may buy part of a change that is out of reach. That matters among few cells.
        if len(entries) <= _FEW_CELLS:
            bound = np.minimum(bound, self.highest(table, chosen).sum(axis=0))
        return bound

    def highest(self, table: Floats, chosen: Bools) -> Floats:
        """For each chosen cell and each point of the grid, the highest entry within reach, or 0."""
        picked, grid = chosen[self.lines], self._distance.grid
        places = np.searchsorted(grid, self.costs[picked].ravel() * (1 - MARGIN))
        best = np.zeros((picked.sum(), len(grid) + 1))
        np.maximum.at(best, (self._entry_lines[: len(places)], places), table[picked].ravel())
        return np.maximum.accumulate(best, axis=1)[:, :-1]
