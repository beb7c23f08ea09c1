"""Huber regression with weights, and with sandwich errors that take its scale as known."""

from functools import cached_property

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.models.base import Estimand
from zamrobust.models.covariance import Adjustment, Covariance, require_variance
from zamrobust.models.huber.model import HuberEstimand, HuberFit, HuberModel, HuberSolution
from zamrobust.models.linear.scores import weigh


class SandwichHuberModel(HuberModel):
    """A row of weight two counts as two rows in the estimate and its scale. `cov` is a label."""

    classical = False

    def __init__(
        self,
        outcome: Floats,
        regressors: Floats,
        tuning: float,
        cov: str,
        covariance: Covariance,
        weights: Floats | None,
    ) -> None:
        super().__init__(outcome, regressors, tuning, cov)
        self.covariance = covariance
        # The solver's tolerances assume weights of about one.
        self.weights = None if weights is None else weights / (weights.mean() or 1)

    def adjustment(self, fit: HuberFit, dropped: Ints) -> Adjustment:
        return self.covariance.adjust(self.nobs - len(dropped), fit.projection.basis.rank, dropped)

    def covariance_matrix(self) -> Floats:
        """That of all the coefficients, on all rows."""
        fit = self.whole
        fit.require_scale()
        adjustment = self.adjustment(fit, NO_ROWS)
        bread = np.linalg.solve(fit.hessian, fit.projection.basis.transform.T).T
        scores = bread @ fit.axes * (fit.weights * fit.clipped)
        return np.array([scores @ self.covariance.spread(it, adjustment, NO_ROWS) for it in scores])

    def estimand(self, contrast: Floats) -> "SandwichHuberEstimand":
        return SandwichHuberEstimand(self, contrast)


class SandwichHuberEstimand(HuberEstimand):
    model: SandwichHuberModel

    def __init__(self, model: SandwichHuberModel, contrast: Floats) -> None:
        super().__init__(model, contrast)
        self.clusterings = model.covariance.clusters

    def solve(self, dropped: Ints = NO_ROWS) -> "SandwichHuberSolution":
        return SandwichHuberSolution(self.model, self.contrast, dropped)

    @cached_property
    def _classical(self) -> HuberEstimand:
        model = self.model
        return HuberModel(model.data[:, -1], model.regressors, model.tuning).estimand(self.contrast)

    def crossings(self, null: float) -> list[tuple[Estimand, float]] | None:
        """Without weights the estimate is that of the classical fit, whose sign has proofs."""
        return [(self._classical, null)] if self.model.weights is None else None


class SandwichHuberSolution(HuberSolution):
    model: SandwichHuberModel

    def _find_variance(self) -> None:
        fit = self.fit
        adjustment = self.model.adjustment(fit, self.dropped)
        self.dof, self.curvature = adjustment.dof, adjustment.factors[0]
        contributions = fit.weights * self._loads * fit.clipped
        self._spread = self.model.covariance.spread(contributions, adjustment, self.dropped)
        self.variance = require_variance(
            float(contributions @ self._spread), float(contributions @ contributions)
        )

    def _moments(self) -> Floats:
        """The covariance of the estimate with the coefficients, in the fit's coordinates."""
        fit = self.fit
        return np.linalg.solve(fit.hessian, fit.axes @ (fit.weights * self._spread * fit.clipped))

    def covariances(self, contrasts: Floats) -> Floats:
        return np.asarray(contrasts @ (self.fit.projection.basis.transform @ self._moments()))

    @cached_property
    def variance_scores(self) -> Floats:
        if not self.has_se:
            return np.zeros(self.model.nobs)
        fit, loads = self.fit, 2 * weigh(self._loads, self.model.weights)
        by_clipped, by_inlier = loads * self._spread, -loads * (self._moments() @ fit.axes)
        direct = by_clipped * fit.clipped + by_inlier * fit.inliers
        return np.asarray(direct + self._scores_through(by_clipped, by_inlier))
