"""Chooses the cells for a t statistic, and keeps what depends on them alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.bounds.check.sign.covariance import Geometry
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.bounds.check.significance.t_statistic import TStatistic, TTest
from zamrobust.bounds.find.sign.cell_choice import absorbs, refine
from zamrobust.bounds.find.sign.workspace import Workspace

# An expansion does about as much work on the vectors as on this many columns of the basis.
_VECTOR_COLUMNS = 20


class CellRule(NamedTuple):
    """Which controls become cells."""

    rarity: float
    """A dummy does if it lies in at most this multiple of the units dropped..."""
    spare: int
    """...and the cells add no more than this many intercepts to the model's."""
    leverage: float = 0.6
    """A row of more leverage gets a cell to itself."""
    cluster_level: bool = False
    """Whether every dummy that is constant within clusters does too."""


class Prepared:
    """A t statistic for all the targets. If `ample`, more absorbed effects may become columns."""

    def __init__(self, test: TTest, workspace: Workspace, ample: bool) -> None:
        model = test.regression
        self.workspace = workspace if workspace.regression is model else Workspace(model)
        absorb = absorbs(model.factors, len(model.outcome), ample)
        covariances = [self.workspace.covariance(pair.null, ample) for pair in test.pairs]
        self.statistic = TStatistic(test, covariances, absorb)
        self.rows, self.width = self.statistic.geometry.span.shape
        self.entries = self.rows * (self.width + _VECTOR_COLUMNS)
        """About the work of one expansion."""
        self._latest: dict[Geometry, tuple[Ints, CellKinds]] = {}

    def cells(self, rule: CellRule, count: int) -> list[CellKinds]:
        """For sets of `count` units: for the controls, and for them with several instruments."""
        geometries = (self.statistic.geometry, self.statistic.wide_geometry)
        return [self._cells(model, rule, count) for model in geometries if model]

    def _cells(self, model: Geometry, rule: CellRule, count: int) -> CellKinds:
        outliers = np.flatnonzero(model.leverage > rule.leverage) if rule.spare else NO_ROWS
        among = list(self._dummies(model, rule, count))
        codes = refine(model.controls, outliers, largest=np.inf, spare=rule.spare, among=among)
        if model not in self._latest or not np.array_equal(self._latest[model][0], codes):
            # Only the latest is kept, since each may hold a basis as large as the design.
            self._latest.pop(model, None)
            if model is self.statistic.geometry:
                geometry = self.workspace.geometry(self.statistic.reduced_form, codes)
            else:
                geometry = model.refined(codes)
            codes = codes if geometry.refines else model.cells.codes
            self._latest[model] = codes, CellKinds(self.statistic, geometry)
        return self._latest[model][1]

    def _dummies(self, model: Geometry, rule: CellRule, count: int) -> Iterator[Ints]:
        units, clusters = model.units, self.statistic.test.clusterings[0]
        for rows in model.controls.dummies:
            touched = len(rows)
            if units.groups is not None:
                touched = int(np.count_nonzero(np.bincount(units.groups[rows])))
            if touched <= rule.rarity * count + 1:
                yield rows
            elif rule.cluster_level:
                counts = np.bincount(clusters.codes[rows], minlength=clusters.count)
                if ((counts == 0) | (counts == clusters.sizes)).all():
                    yield rows
