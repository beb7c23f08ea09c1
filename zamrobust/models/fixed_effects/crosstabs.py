"""How the levels of absorbed factors meet. The pattern is found once, and serves any weights."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from zamrobust.arrays import Floats, Ints
from zamrobust.models.groups.grouping import Grouping

Table = Any
"""The weight in each cell of two factors, as an array or a sparse array."""

# Up to this size a dense table is the faster, as its entries cost a quarter of a sparse one's.
_DENSE_CELLS_PER_ROW = 4
# Two links a level are about what keeps a random graph connected, and a third spares a drop.
_BACKBONE_ROWS_PER_LEVEL = 3
# Limits per row of the data, within which a banded factorisation costs a few passes over them.
_MOST_PAIRS, _MOST_BAND_ENTRIES, _MOST_BAND_PRODUCTS = 8, 10, 1_000


class Crosstab:
    """The cells of two factors. A sparse table lists only those that hold a row."""

    def __init__(self, first: Grouping, second: Grouping) -> None:
        self.shape, self._nobs = (first.count, second.count), len(first.codes)
        self.size = first.count * second.count
        self.dense = self.size <= _DENSE_CELLS_PER_ROW * self._nobs
        cells = first.codes * second.count + second.codes
        index: Any = np.int32 if _DENSE_CELLS_PER_ROW * self._nobs < 2**31 else np.int64
        if not self.dense:
            used, cells = np.unique(cells, return_inverse=True)
            self.size, self._columns = len(used), (used % second.count).astype(index)
            self._starts = np.searchsorted(used, np.arange(first.count + 1) * second.count)
            self._starts = self._starts.astype(index)
        self._cells = cells.astype(index)
        self._codes = first.codes, second.codes

    def _table(self, values: Floats) -> Table:
        if self.dense:
            return values.reshape(self.shape)
        return sparse.csr_array((values, self._columns, self._starts), shape=self.shape)

    def _values(self, table: Table) -> Floats:
        return np.asarray(table.ravel() if self.dense else table.data)

    def weighted(self, weights: Floats) -> Table:
        return self._table(np.asarray(np.bincount(self._cells, weights, self.size), dtype=float))

    def at(self, table: Table, rows: Ints) -> Floats:
        """The weight in each of these rows' cells."""
        return self._values(table)[self._cells[rows]]

    def scaled(self, table: Table, scales: Floats) -> Table:
        """The table with each level of the first factor multiplied by its line of `scales`."""
        if self.dense:
            return table * scales
        return self._table(table.data * np.repeat(scales, np.diff(self._starts)))

    def without(self, counts: Table, dropped: Ints) -> Table:
        """A table of counts less these rows. Weights would not cancel exactly."""
        values = self._values(counts).copy()
        np.subtract.at(values, self._cells[dropped], 1.0)
        return self._table(values)

    @cached_property
    def pairs(self) -> float:
        """The pairs of cells that share a level of the first factor."""
        if self.dense:
            return self.size * self.shape[1]
        return float(np.square(np.diff(self._starts), dtype=float).sum())

    def _located(self, cells: Ints) -> tuple[Ints, Ints]:
        if self.dense:
            return np.divmod(cells, self.shape[1])
        return np.searchsorted(self._starts, cells, side="right") - 1, self._columns[cells]

    @cached_property
    def _backbone(self) -> tuple[Ints, Ints, Ints]:
        """A few cells of every level, with their levels. They connect most dense designs."""
        taken, step = np.zeros(self.size, dtype=bool), _BACKBONE_ROWS_PER_LEVEL
        for codes, count in zip(self._codes, self.shape, strict=True):
            for start in range(step):
                last = np.zeros(count, dtype=np.intp)
                last[codes[start::step]] = self._cells[start::step]
                taken[last] = True
        cells = np.flatnonzero(taken)
        return cells, *self._located(cells)

    def components(self, table: Table, unused: int) -> int:
        """Connected sets of levels, not counting `unused` levels. Each has one redundant level."""

        def count(first: Ints, second: Ints) -> int:
            size = sum(self.shape)
            starts = np.append(0, np.cumsum(np.bincount(first, minlength=size)))
            edges = np.ones(len(first)), second + self.shape[0], starts
            graph = sparse.csr_array(edges, shape=(size, size))
            return int(csgraph.connected_components(graph, directed=False)[0]) - unused

        values = self._values(table)
        if self.size > 2 * _BACKBONE_ROWS_PER_LEVEL * sum(self.shape):
            cells, first, second = self._backbone
            kept = values[cells] > 0
            if count(first[kept], second[kept]) == 1:
                return 1
        return count(*self._located(np.flatnonzero(values)))

    @cached_property
    def band(self) -> tuple[Ints, int] | None:
        """Places for the second factor's levels that keep linked ones near, and how near.

        Two levels are linked if they share a level of the first. None if no narrow band is found.
        """
        if self.dense or self.pairs > _MOST_PAIRS * self._nobs:
            return None
        pattern = self._table(np.ones(self.size))
        links = (pattern.T @ pattern).tocsr()
        places = np.argsort(csgraph.reverse_cuthill_mckee(links, symmetric_mode=True))
        links = links.tocoo()
        width = int(np.abs(places[links.row] - places[links.col]).max())
        entries = width * len(places) / self._nobs
        narrow = entries <= _MOST_BAND_ENTRIES and entries * width <= _MOST_BAND_PRODUCTS
        return (places, width) if narrow else None


class Factors(tuple[Grouping, ...]):
    """The factors that a model absorbs. All its refits share their crosstabs through this."""

    @classmethod
    def of(cls, factors: Sequence[Grouping]) -> "Factors":
        return factors if isinstance(factors, cls) else cls(factors)

    @cached_property
    def by_size(self) -> list[Grouping]:
        """The one with most levels first."""
        return sorted(self, key=lambda factor: -factor.count)

    @cached_property
    def crosstabs(self) -> dict[tuple[int, int], Crosstab]:
        """One for each pair of places in `by_size`."""
        pairs = combinations(enumerate(self.by_size), 2)
        return {(i, j): Crosstab(first, second) for (i, first), (j, second) in pairs}
