"""What each cell is to the model, to the units and to the clusters."""

from functools import cached_property

import numpy as np

from zamrobust.arrays import Bools, Floats, row_blocks
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.covariance import Geometry
from zamrobust.bounds.check.significance.t_statistic import TStatistic
from zamrobust.models.groups.partition import Partition


class CellKinds:
    """One choice of cells. Each mask has an entry for every cell code, and is False at 0."""

    def __init__(self, statistic: TStatistic, geometry: Geometry) -> None:
        self.model = geometry.refines or geometry
        """The geometry without any cells but the absorbed levels."""
        require(self.model in (statistic.geometry, statistic.wide_geometry))
        self.statistic, self.geometry = statistic, geometry
        self.span, self.units = geometry.span, statistic.units
        self.clusterings = statistic.test.clusterings
        self.cells = cells = geometry.cells
        self.rounding = geometry.rounding + statistic.rounding
        real, level = np.arange(cells.count) > 0, cells.pick(self.model.cells.codes)
        self.levels = real & (level > 0) & (self.model.cells.sizes[level] == cells.sizes)
        """The cell is a whole absorbed level."""
        self.own = self.levels | real & self._dummies()
        """The model has this intercept."""
        self.loose = real & ~self.own
        self.shared = real & cells.straddles(self.units)
        """A set can take part of the cell."""
        self.moving = self.shared | self.loose
        straddling = [cells.straddles(clusters) for clusters in self.clusterings]
        self.spanning = self.own & np.any(straddling, axis=0)
        self.nested = self.own & ~self.spanning

    def _dummies(self) -> Bools:
        """The cells that are exactly the rows of a dummy."""
        codes, sizes = self.cells.codes, self.cells.sizes
        exact = np.zeros(len(sizes), dtype=bool)
        for rows in self.model.controls.dummies:
            cell = codes[rows[0]]
            exact[cell] |= len(rows) == sizes[cell] and (codes[rows] == cell).all()
        return exact

    @cached_property
    def leak(self) -> Floats:
        """M′M, which says how far the loose cells' intercepts must move with the slopes."""
        span, identity = self.span, np.eye(self.span.shape[1])
        if not (self.loose.any() and len(identity)):
            return 0 * identity
        cosines = np.sum([self.model.span[rows].T @ span[rows] for rows in row_blocks(span)], 0)
        values, vectors = np.linalg.eigh(cosines.T @ cosines - 4 * self.rounding * identity)
        require(values[0] > 0)
        return np.asarray((vectors * (1 / values - 1)) @ vectors.T)

    @cached_property
    def by_unit(self) -> Partition:
        """The pieces into which the units cut the cells."""
        return self.cells.pieces(self.units)

    @cached_property
    def by_cluster(self) -> list[Partition]:
        """The same for each clustering."""
        return [self.cells.pieces(clusters) for clusters in self.clusterings]
