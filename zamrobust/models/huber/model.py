"""Huber regression with the scale re-estimated by the median absolute residual."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.errors import DegenerateFitError, NotEstimableError
from zamrobust.models.base import Estimand, Model, Solution, kept_mask
from zamrobust.models.covariance import require_variance
from zamrobust.models.degenerate import require_true_rank, se_optional
from zamrobust.models.fills import largest_fill
from zamrobust.models.huber.newton import QUARTILE, minimize
from zamrobust.models.linear.model import stack_columns
from zamrobust.models.linear.scores import weigh
from zamrobust.models.outliers import outlying_sets
from zamrobust.models.projection import Layout, Projection
from zamrobust.models.qr import RANK_TOLERANCE, triangle, weighted_gram
from zamrobust.models.sharing import once_per_refit

# Powers of Huber's correction K and of the inlier share in each of his covariances.
_POWERS = {"H1": (2, -2), "H2": (1, -1), "H3": (-1, 0)}


class HuberModel(Model):
    classical = True
    """Whether it is unweighted, with one of Huber's own covariances. The proofs cover no other."""

    def __init__(self, outcome: Floats, regressors: Floats, tuning: float, cov: str = "H1") -> None:
        self.nobs, self.n_params = regressors.shape
        self.data = stack_columns(regressors, outcome)
        self.tuning, self.cov = tuning, cov

    @cached_property
    def whole(self) -> "HuberFit":
        return HuberFit(self, NO_ROWS)

    @property
    def regressors(self) -> Floats:
        return self.data[:, :-1]

    @once_per_refit
    def without(self, dropped: Ints) -> "HuberFit":
        return HuberFit(self, dropped) if len(dropped) else self.whole

    def identified(self) -> Bools:
        return self.whole.projection.basis.identified()

    def fill_value(self) -> float | None:
        return largest_fill(self.data[:, :-1], np.ones(self.nobs, dtype=bool))

    def estimand(self, contrast: Floats) -> "HuberEstimand":
        return HuberEstimand(self, contrast)


class HuberFit:
    """All coefficients without some rows. It starts from least squares, as statsmodels does."""

    def __init__(self, model: HuberModel, dropped: Ints) -> None:
        self.weights = weights = weigh(1.0 * kept_mask(model.nobs, dropped), model.weights)
        self.keep = keep = weights > 0
        if not keep.any():
            raise NotEstimableError("No row with weight is left.")
        layout = Layout.of(model.n_params, NO_ROWS, 0)
        self.projection = projection = Projection(triangle(model.data, np.sqrt(weights)), layout)
        require_true_rank(projection.basis.rank, model.data[:, :-1], weights)
        self._data = model.data
        self.residuals = model.data @ projection.residual
        self.coefficients = projection.coefficients
        self.median = self.cutoff = 0.0
        """Both stay zero if the scale is: the fit is then its limit as the scale shrinks."""
        self.clipped, self.inliers = 0 * self.residuals, keep
        if np.linalg.norm(self.residuals[keep]) > RANK_TOLERANCE * projection.norms[-1]:
            self._downweight_outliers(model.tuning)
        self.hessian = weighted_gram(self.axes.T, np.where(self.inliers, 1.0, 1e-12) * weights)

    def _downweight_outliers(self, tuning: float) -> None:
        move, cutoff, zero_scale = minimize(self.axes, self.residuals, self.weights, tuning)
        self.residuals -= move @ self.axes
        self.clipped = np.clip(self.residuals, -cutoff, cutoff)
        self.inliers = np.abs(self.residuals) <= cutoff
        if zero_scale:
            # In the limit the inliers are fitted exactly.
            exact = self.inliers & self.keep
            move += np.linalg.lstsq(self.axes.T[exact], self.residuals[exact], rcond=None)[0]
        else:
            self.median, self.cutoff = cutoff * QUARTILE / tuning, cutoff
        self.coefficients = self.coefficients + self.projection.basis.transform @ move

    def require_scale(self) -> None:
        if not self.cutoff:
            self.projection.residual_squares  # noqa: B018 (raises on a perfect fit)
            raise DegenerateFitError(
                "Huber's scale is zero: more than half of the rows are fitted exactly."
            )

    @cached_property
    def axes(self) -> Floats:
        """The design in coordinates that are orthonormal on the kept rows, one to a line."""
        return np.asarray(self.projection.fitted.T @ self._data.T)


class HuberEstimand(Estimand):
    def __init__(self, model: HuberModel, contrast: Floats) -> None:
        self.model, self.contrast, self.nobs = model, contrast, model.nobs
        self.cost = 8 * model.nobs * (8 + model.n_params) + 200_000

    def solve(self, dropped: Ints = NO_ROWS) -> "HuberSolution":
        return HuberSolution(self.model, self.contrast, dropped)

    @cached_property
    def outliers(self) -> list[Ints]:
        return outlying_sets(self.model.data.T, self.model.weights)


class HuberSolution(Solution):
    """The scores smooth the median and the count of inliers, which are step functions."""

    def __init__(self, model: HuberModel, contrast: Floats, dropped: Ints) -> None:
        self.model, self.dropped = model, dropped
        self.fit = fit = model.without(dropped)
        self._nobs = model.nobs - len(dropped)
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
        model, fit, direction = self.model, self.fit, self._direction
        rank = len(direction)
        self._inlier_share = share = fit.inliers[fit.keep].mean()
        self._correction = 1 + rank / self._nobs * (1 - share) / share
        self._squares = np.square(fit.clipped[fit.keep]).sum()
        left = self._newton if model.cov == "H3" else direction
        self._form = left @ (direction if model.cov == "H1" else self._newton)
        correction_power, share_power = _POWERS[model.cov]
        scale = self._correction**correction_power * share**share_power
        self.variance = require_variance(
            scale * self._squares / (self._nobs - rank) * self._form, 0
        )

    def covariances(self, contrasts: Floats) -> Floats:
        moments = self._direction if self.model.cov == "H1" else self._newton
        if self.model.cov == "H3":
            moments = np.linalg.solve(self.fit.hessian, moments)
        along = self.fit.projection.basis.transform @ moments
        return np.asarray(contrasts @ along * self.variance / self._form)

    def forget(self) -> None:
        vars(self.fit).pop("axes", None)
        for name in ("_loads", "pulls", "estimate_scores"):
            vars(self).pop(name, None)

    def _kernel(self, edge: float) -> tuple[Floats, Floats]:
        """A smooth version of |residual| ≤ edge, and its slope in the edge on kept rows."""
        bandwidth = self.fit.median * self._nobs**-0.2
        distance = (edge - np.abs(self.fit.residuals)) / bandwidth
        slope = np.exp(-np.square(distance) / 2) / (bandwidth * np.sqrt(2 * np.pi))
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

    @cached_property
    def estimate_scores(self) -> Floats:
        if not self.fit.cutoff:
            return self.pulls * self.residuals
        return self._scores_of(self._direction, 0.0)

    def _form_slopes(self) -> tuple[Floats | float, Floats | float]:
        """Slopes of the quadratic form in a row's weight, and in its weight as an inlier."""
        axes = self.fit.axes
        if self.model.cov == "H1":
            return -np.square(self._direction @ axes), 0.0
        if self.model.cov == "H2":
            return 0.0, -np.square(self.pulls)
        twice = np.linalg.solve(self.fit.hessian, self._newton) @ axes
        return np.square(self.pulls), -2 * self.pulls * twice

    @cached_property
    def variance_scores(self) -> Floats:
        if not self.has_se:
            return np.zeros(self.model.nobs)
        fit, share, nobs = self.fit, self._inlier_share, self._nobs
        correction_power, share_power = _POWERS[self.model.cov]
        correction_slope = -len(self._direction) / nobs / share**2 / self._correction
        by_share = (correction_power * correction_slope + share_power / share) / nobs
        form_by_weight, form_by_inlier = self._form_slopes()
        by_inlier = by_share + form_by_inlier / self._form
        direct = np.square(fit.clipped) / self._squares + form_by_weight / self._form
        direct += by_inlier * fit.inliers - by_share * share
        indirect = self._scores_through(2 * fit.clipped / self._squares, by_inlier)
        return np.asarray(self.variance * (direct + indirect))

    @property
    def _roots(self) -> Floats | None:
        return None if self.model.weights is None else np.sqrt(self.model.weights)

    @property
    def residuals(self) -> Floats:
        return weigh(self.fit.clipped, self._roots)

    @cached_property
    def _loads(self) -> Floats:
        return np.asarray(self._newton @ self.fit.axes)

    @cached_property
    def pulls(self) -> Floats:
        return weigh(self._loads, self._roots)
