"""The significance bound as a proof method."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from zamrobust.bounds.check.sign.regression import WeightedRegression
from zamrobust.bounds.find.sign.workspace import Workspace
from zamrobust.bounds.proof import Proof, ProofMethod
from zamrobust.bounds.significance.branching import branched_count
from zamrobust.bounds.significance.inequality import Inequality
from zamrobust.bounds.significance.schedule import FAILURES, significance_count
from zamrobust.bounds.significance.statistic import TStatistic
from zamrobust.models.covariance import Loss
from zamrobust.models.grouping import Grouping
from zamrobust.models.linear.model import LinearEstimand, LinearModel
from zamrobust.question.targets import GainSignificance, IntervalTarget, LoseSignificance, Target


class RegressionSignificance(ProofMethod[IntervalTarget]):
    """Losing or gaining significance, with classical, HC or one-way clustered errors."""

    def applies(self, target: Target) -> bool:
        if self.linear is None or not isinstance(target, LoseSignificance | GainSignificance):
            return False
        covariance = self.linear.model.covariance
        return (
            self.linear.plain_errors
            and WeightedRegression.applies(self.linear)
            and covariance.lag_weights is None
            and len(covariance.clusters) + bool(covariance.leverage_power) <= 1
        )

    def prove(self, target: IntervalTarget, known: int, most: int) -> Proof:
        # Leave-one-out decides a single row.
        if self.linear is None or most < 2 - (self.units.grouping is not None):
            return Proof()
        model, losing = self.linear.model, isinstance(target, LoseSignificance)
        estimate = self.linear.contrast @ model.whole.projection.coefficients
        inequality = Inequality(
            side=math.copysign(1, target.distance(estimate)),
            multiplier=cache(lambda count: self._multiplier(model, target, count, losing)),
            classical=model.covariance.classical,
            leverage_power=model.covariance.leverage_power,
        )
        if losing and inequality.side < 0:
            return Proof()
        proved = known - 1
        # The default proof goes first, so that `certify` never proves less.
        for certify in sorted({False, self.budget.certify}):
            with suppress(*FAILURES):
                statistic = self._statistic(
                    self.linear, target.null, certify and bool(model.factors)
                )
                budget = replace(self.budget, certify=certify)
                proved = significance_count(statistic, inequality, proved, most, budget)
                proved = branched_count(statistic, inequality, proved, most, budget)
        return Proof(proved + 1, "significance bound") if proved >= known else Proof()

    @cached_property
    def _statistics(self) -> dict[tuple[float, bool], TStatistic]:
        return {}

    def _statistic(self, estimand: LinearEstimand, null: float, ample: bool) -> TStatistic:
        """Made once for all the targets. If `ample`, more absorbed effects may become columns."""
        if (null, ample) not in self._statistics:
            workspace, clusters = self.shared(Workspace.of), estimand.model.covariance.clusters
            codes = clusters[0].codes[workspace.regression.rows] if clusters else None
            self._statistics[null, ample] = TStatistic(workspace, null, ample, codes)
        return self._statistics[null, ample]

    def _multiplier(
        self, model: LinearModel, target: IntervalTarget, count: int, losing: bool
    ) -> float:
        """∓κ: the critical value times the root of the factor, at its least favourable."""
        whole, clusters = model.whole, model.covariance.terms
        units = self.units.grouping
        rows = count if units is None else int(np.sort(units.sizes)[-count:].sum())
        emptied = (_most_emptied(model, units, count),) if clusters else ()
        loss = Loss(rows=rows, rank=min(rows, whole.rank), clusters=emptied)
        ends = model.covariance.extremes(model.nobs, whole.rank, whole.absorbed, loss)
        if ends is None:
            return math.nan
        (factor,), dof = ends[losing]
        size = target.critical(dof) * math.sqrt(factor)
        return (-size if losing else size) if size > 0 else math.nan


def _most_emptied(model: LinearModel, units: Grouping | None, count: int) -> int:
    """The most clusters that `count` units can leave without a row."""
    clusters = model.covariance.clusters[0]
    if units is None:
        return int(np.searchsorted(np.sort(clusters.sizes).cumsum(), count, side="right"))
    # Each unit is credited with its share of the rows of every cluster.
    shares = units.sums(1 / clusters.sizes[clusters.codes])
    return int(np.sort(shares)[-count:].sum() + 1e-6)
