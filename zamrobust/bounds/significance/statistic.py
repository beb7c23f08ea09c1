"""A t statistic as three residual vectors, and the kinds of cell among its controls."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, row_blocks
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.find.sign.cell_choice import refine
from zamrobust.bounds.find.sign.workspace import Workspace
from zamrobust.bounds.significance.parts import Parts


class CellRule(NamedTuple):
    """Which controls become cells. Every rule gives a valid proof."""

    rarity: float
    """A dummy does if it lies in at most this multiple of the units dropped..."""
    spare: int
    """...and the cells add no more than this many intercepts to the model's."""
    leverage: float = 0.6
    """A row of more leverage gets a cell to itself."""
    cluster_level: bool = False
    """Whether every dummy that is constant within clusters does too."""


class TStatistic:
    """The residuals a, x and r on the controls, of unit length, with a′r > 0 and a′x > 0."""

    def __init__(
        self,
        workspace: Workspace,
        null: float,
        ample: bool,
        clusters: Ints | None,
    ) -> None:
        self.workspace, units = workspace, workspace.regression.units.groups
        reduced_form = workspace.covariance(null, ample)
        first_stage = workspace.covariance(None, ample) if workspace.regression.is_iv else None
        self.reduced_form, self.controls = reduced_form, reduced_form.controls
        self.instrument, self.outcome = np.ascontiguousarray(reduced_form.exact.residuals.T)
        self.regressor = self.instrument
        self.first_stage_rounding = 0.0
        if first_stage is not None:
            self.regressor = np.ascontiguousarray(first_stage.exact.residuals[:, 1])
            self.first_stage_rounding = first_stage.exact.rounding
        # Rounding must not have decided which way the vectors point.
        if not self.instrument @ self.outcome > 4 * reduced_form.exact.rounding:
            raise UnprovableError
        self.shape = rows, width = len(self.outcome), reduced_form.exact.slopes.shape[1]
        """Of the controls' basis."""
        self.entries = rows * (width + 20)
        """About the work of one expansion."""
        self.units, self.clusters = Parts.of(rows, units), Parts.of(rows, clusters)
        self._kinds: list[tuple[Ints, CellKinds]] = []

    def _dummies(self, rule: CellRule, count: int) -> Iterator[Ints]:
        for rows in self.controls.dummies:
            if self.units.groups is None:
                touched = len(rows)
            else:
                touched = int(np.count_nonzero(np.bincount(self.units.codes[rows])))
            if touched <= rule.rarity * count + 1:
                yield rows
            elif rule.cluster_level:
                counts = np.bincount(self.clusters.codes[rows], minlength=self.clusters.count)
                if ((counts == 0) | (counts == self.clusters.sizes)).all():
                    yield rows

    def cell_kinds(self, rule: CellRule, count: int) -> "CellKinds":
        """The cells that the rule chooses for sets of `count` units."""
        controls, leverage = self.controls, self.reduced_form.exact.span.leverage
        codes = refine(
            controls,
            np.flatnonzero(leverage > rule.leverage) if rule.spare else NO_ROWS,
            largest=np.inf,
            spare=rule.spare,
            among=list(self._dummies(rule, count)),
        )
        # Only the latest is kept, since each may hold a basis as large as the design.
        if not self._kinds or not np.array_equal(self._kinds[0][0], codes):
            self._kinds.clear()
            cells = controls.refined(codes)
            key = cells.codes if cells is controls.cells else codes
            self._kinds.append((key, CellKinds(self, cells)))
        return self._kinds[0][1]


class CellKinds:
    """One choice of cells. Each mask has an entry for every cell code, and is False at 0."""

    def __init__(self, statistic: TStatistic, cells: Cells) -> None:
        self.statistic, self.cells = statistic, cells
        self.geometry = statistic.workspace.geometry(statistic.reduced_form, cells.codes)
        self.rounding = self.geometry.rounding + statistic.first_stage_rounding
        self.parts = Parts(len(cells.codes), cells.codes)
        self.whitenings: dict[int, Floats] = {}
        """Lemma 1's result for each count that has been tried."""
        real = np.arange(len(cells.sizes)) > 0
        level = self.parts.pick(statistic.controls.cells.codes)
        self.levels = real & (level > 0) & (statistic.controls.cells.sizes[level] == cells.sizes)
        """The cell is a whole absorbed level."""
        self.own = self.levels | real & self._dummies()
        """The model has this intercept."""
        self.loose = real & ~self.own
        self.shared = real & self.parts.straddles(statistic.units)
        """A set can take part of the cell."""
        self.moving = self.shared | self.loose
        self.spanning = self.own & self.parts.straddles(statistic.clusters)
        self.nested = self.own & ~self.spanning

    def _dummies(self) -> Bools:
        """The cells that are exactly the rows of a dummy."""
        codes, sizes = self.cells.codes, self.cells.sizes
        exact = np.zeros(len(sizes), dtype=bool)
        for rows in self.statistic.controls.dummies:
            cell = codes[rows[0]]
            exact[cell] |= len(rows) == sizes[cell] and (codes[rows] == cell).all()
        return exact

    @cached_property
    def leak(self) -> Floats:
        """M′M, which says how far the loose cells' intercepts must move with the slopes."""
        span, model = self.geometry.span, self.statistic.reduced_form.exact.span
        identity = np.eye(span.shape[1])
        if not (self.loose.any() and len(identity)):
            return 0 * identity
        cosines = np.sum([model[rows].T @ span[rows] for rows in row_blocks(span)], axis=0)
        values, vectors = np.linalg.eigh(cosines.T @ cosines - 4 * self.rounding * identity)
        if not values[0] > 0:
            raise UnprovableError
        return np.asarray((vectors * (1 / values - 1)) @ vectors.T)

    @cached_property
    def by_unit(self) -> Parts:
        return self.parts.crossed(self.statistic.units)

    @cached_property
    def by_cluster(self) -> Parts:
        return self.parts.crossed(self.statistic.clusters)
