"""Huber regression with the scale re-estimated by the median absolute residual."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, stack_columns, weigh
from zamrobust.errors import NotEstimableError
from zamrobust.models.base import Estimand, Model, Solution, Subsample, kept_mask
from zamrobust.models.covariance import Covariance
from zamrobust.models.distributions import normal_density
from zamrobust.models.extremes.degenerate_fits import se_optional
from zamrobust.models.extremes.fill_values import largest_fill
from zamrobust.models.extremes.outliers import outlying_sets
from zamrobust.models.huber.huber_fit import HuberFit
from zamrobust.models.huber.huber_variances import ClassicalVariance, SandwichVariance
from zamrobust.models.row_arrays import row_array


class HuberModel(Model):
    """`cov` names the errors: Huber's own H1, H2 or H3, or else the sandwich `covariance`.

    Weights need a sandwich. A row of weight two counts as two rows in the estimate and its scale.
    """

    def __init__(
        self,
        outcome: Floats,
        regressors: Floats,
        tuning: float,
        cov: str = "H1",
        covariance: Covariance | None = None,
        weights: Floats | None = None,
    ) -> None:
        self.nobs, self.n_params = regressors.shape
        self.data = stack_columns(regressors, outcome)
        self.tuning, self.cov, self.covariance = tuning, cov, covariance
        # The solver's tolerances assume weights of about one.
        self.weights = None if weights is None else weights / (weights.mean() or 1)

    @property
    def classical(self) -> bool:
        """Whether it is unweighted, with Huber's own errors. The proofs cover no other fit."""
        return self.weights is None and self.covariance is None

    def fit(self, dropped: Ints) -> HuberFit:
        weights = weigh(1.0 * kept_mask(self.nobs, dropped), self.weights)
        return HuberFit(self.data, weights, self.tuning, dropped)

    @cached_property
    def whole(self) -> HuberFit:
        return self.fit(NO_ROWS)

    @property
    def regressors(self) -> Floats:
        return self.data[:, :-1]

    def without(self, dropped: Ints) -> "HuberSubsample":
        return HuberSubsample(self, dropped)

    def identified(self) -> Bools:
        return self.whole.projection.basis.identified()

    def fill_value(self) -> float | None:
        return largest_fill(self.data[:, :-1], np.ones(self.nobs, dtype=bool))

    def estimand(self, contrast: Floats) -> "HuberEstimand":
        return HuberEstimand(self, contrast)


class HuberSubsample(Subsample):
    """The contrasts share one fit."""

    model: HuberModel

    @cached_property
    def fit(self) -> HuberFit:
        return self.model.fit(self.dropped) if len(self.dropped) else self.model.whole

    def solve(self, contrast: Floats) -> "HuberSolution":
        return HuberSolution(self.model, contrast, self.dropped, self.fit)


class HuberEstimand(Estimand):
    def __init__(self, model: HuberModel, contrast: Floats) -> None:
        self.model, self.contrast, self.nobs = model, contrast, model.nobs
        self.cost = 8 * model.nobs * (8 + model.n_params) + 200_000
        self.clusterings = model.covariance.clusters if model.covariance else ()

    def solve(self, dropped: Ints = NO_ROWS) -> "HuberSolution":
        return self.model.without(dropped).solve(self.contrast)

    @cached_property
    def _classical(self) -> "HuberEstimand":
        model = self.model
        return HuberModel(model.data[:, -1], model.regressors, model.tuning).estimand(self.contrast)

    def crossings(self, null: float) -> list[tuple[Estimand, float]] | None:
        """Without weights the estimate is that of the classical fit, whose sign has proofs."""
        if self.model.classical or self.model.weights is not None:
            return None
        return [(self._classical, null)]

    @cached_property
    def outliers(self) -> list[Ints]:
        return outlying_sets(self.model.data.T, self.model.weights)


class HuberSolution(Solution):
    """The scores smooth the median and the count of inliers, which are step functions."""

    def __init__(self, model: HuberModel, contrast: Floats, dropped: Ints, fit: HuberFit) -> None:
        self.model, self.dropped, self.fit = model, dropped, fit
        self._direction = direction = fit.projection.direction(contrast)
        self.estimate = float(contrast @ fit.coefficients)
        self._newton = np.linalg.solve(fit.hessian, direction)
        if not len(dropped):
            fit.require_scale()
        if self._newton @ direction > 1e8 * (direction @ direction):
            raise NotEstimableError(
                "the Huber estimate is not unique, as all rows that identify it are outliers."
            )
        if fit.cutoff:
            with se_optional(dropped):
                self._find_variance()

    def _find_variance(self) -> None:
        model, fit = self.model, self.fit
        self._errors: SandwichVariance | ClassicalVariance = (
            SandwichVariance(fit, model.covariance, self._loads)
            if model.covariance
            else ClassicalVariance(fit, model.cov, self._direction, self._newton)
        )
        self.variance, self.dof = self._errors.variance, self._errors.dof
        self.curvature = self._errors.curvature

    def covariances(self, contrasts: Floats) -> Floats:
        return np.asarray(contrasts @ (self.fit.projection.basis.transform @ self._errors.moments))

    def _kernel(self, edge: float) -> tuple[Floats, Floats]:
        """A smooth version of |residual| ≤ edge, and its slope in the edge on kept rows."""
        bandwidth = self.fit.median * self.fit.nobs**-0.2
        distance = (edge - np.abs(self.fit.residuals)) / bandwidth
        slope = normal_density(distance) / bandwidth
        return ndtr(distance), slope * self.fit.keep

    @cached_property
    def _equations(self) -> tuple[Floats, Floats]:
        """The Jacobian in (coefficients, cutoff), and each row's term in the scale equation."""
        fit = self.fit
        signs = np.sign(fit.residuals)
        below, slope = self._kernel(fit.median)
        slope *= fit.weights
        by_cutoff = fit.axes @ (signs * fit.weights * ~fit.inliers)
        scale_row = np.append(fit.axes @ (slope * signs), slope.sum() * fit.median / fit.cutoff)
        jacobian = np.vstack([np.column_stack([-fit.hessian, by_cutoff]), scale_row])
        return jacobian, below - np.average(below, weights=fit.weights)

    def _scores_of(self, by_coefficients: Floats, by_cutoff: float) -> Floats:
        jacobian, scale_terms = self._equations
        adjoint = -np.linalg.solve(jacobian.T, np.append(by_coefficients, by_cutoff))
        fit = self.fit
        scores = (adjoint[:-1] @ fit.axes) * fit.clipped + adjoint[-1] * scale_terms
        return weigh(scores, self.model.weights)

    def _scores_through(self, by_clipped: Floats, by_inlier: Floats | float) -> Floats:
        """Scores of a function with these slopes in the clipped residuals and the inliers."""
        fit, signs = self.fit, np.sign(self.fit.residuals)
        crossing, by_clipped = by_inlier * self._kernel(fit.cutoff)[1], by_clipped * fit.keep
        by_coefficients = fit.axes @ (crossing * signs - by_clipped * fit.inliers)
        return self._scores_of(
            by_coefficients, crossing.sum() + by_clipped @ (signs * ~fit.inliers)
        )

    @row_array
    def estimate_scores(self) -> Floats:
        if not self.fit.cutoff:
            return self.pulls * self.residuals
        return self._scores_of(self._direction, 0.0)

    @cached_property
    def variance_scores(self) -> Floats:
        if not self.has_se:
            return np.zeros(self.model.nobs)
        by_weight, by_clipped, by_inlier = self._errors.slopes(
            weigh(self._loads, self.model.weights)
        )
        return np.asarray(by_weight + self._scores_through(by_clipped, by_inlier))

    @property
    def _roots(self) -> Floats | None:
        return None if self.model.weights is None else np.sqrt(self.model.weights)

    @property
    def residuals(self) -> Floats:
        return weigh(self.fit.clipped, self._roots)

    @row_array
    def _loads(self) -> Floats:
        return np.asarray(self._newton @ self.fit.axes)

    @row_array
    def pulls(self) -> Floats:
        return weigh(self._loads, self._roots)
