"""The variance of one contrast of a Huber fit: by Huber's own formulas, or by a sandwich.

Each kind has `moments`, the estimate's covariance with the coefficients in the fit's coordinates.
Its `slopes` are those in each row's weight, in its clipped residual, and in its being an inlier,
given the `loads`: the estimate's own slopes in the clipped residuals.
"""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.models.covariance import Adjustment, Covariance, require_variance
from zamrobust.models.huber.huber_fit import HuberFit

# Powers of Huber's correction K and of the inlier share in each of his covariances.
_POWERS = {"H1": (2, -2), "H2": (1, -1), "H3": (-1, 0)}


class ClassicalVariance:
    """H1, H2 or H3. `newton` is the contrast's `direction` times the inverse Hessian."""

    dof, curvature = np.inf, 0.0

    def __init__(self, fit: HuberFit, kind: str, direction: Floats, newton: Floats) -> None:
        self._fit, self._kind, self._direction, self._newton = fit, kind, direction, newton
        rank = len(direction)
        self._inlier_share = share = fit.inliers[fit.keep].mean()
        self._correction = 1 + rank / fit.nobs * (1 - share) / share
        self._squares = np.square(fit.clipped[fit.keep]).sum()
        left = newton if kind == "H3" else direction
        self._form = left @ (direction if kind == "H1" else newton)
        correction_power, share_power = _POWERS[kind]
        scale = self._correction**correction_power * share**share_power
        self.variance = require_variance(scale * self._squares / (fit.nobs - rank) * self._form, 0)

    @property
    def moments(self) -> Floats:
        moments = self._direction if self._kind == "H1" else self._newton
        if self._kind == "H3":
            moments = np.linalg.solve(self._fit.hessian, moments)
        return np.asarray(moments * self.variance / self._form)

    def _form_slopes(self, loads: Floats) -> tuple[Floats | float, Floats | float]:
        """Slopes of the quadratic form in a row's weight, and in its weight as an inlier."""
        fit = self._fit
        if self._kind == "H1":
            return -np.square(self._direction @ fit.axes), 0.0
        if self._kind == "H2":
            return 0.0, -np.square(loads)
        twice = np.linalg.solve(fit.hessian, self._newton) @ fit.axes
        return np.square(loads), -2 * loads * twice

    def slopes(self, loads: Floats) -> tuple[Floats, Floats, Floats | float]:
        fit, share, variance = self._fit, self._inlier_share, self.variance
        correction_power, share_power = _POWERS[self._kind]
        correction_slope = -len(self._direction) / fit.nobs / share**2 / self._correction
        by_share = (correction_power * correction_slope + share_power / share) / fit.nobs
        form_by_weight, form_by_inlier = self._form_slopes(loads)
        by_inlier = by_share + form_by_inlier / self._form
        by_weight = np.square(fit.clipped) / self._squares + form_by_weight / self._form
        by_weight += by_inlier * fit.inliers - by_share * share
        by_weight *= variance
        return by_weight, 2 * variance / self._squares * fit.clipped, variance * by_inlier


def sandwich_adjustment(fit: HuberFit, covariance: Covariance) -> Adjustment:
    return covariance.adjust(fit.nobs, fit.projection.basis.rank, fit.dropped)


def sandwich_matrix(fit: HuberFit, covariance: Covariance) -> Floats:
    """The covariance of all the coefficients."""
    fit.require_scale()
    adjustment = sandwich_adjustment(fit, covariance)
    bread = np.linalg.solve(fit.hessian, fit.projection.basis.transform.T).T
    scores = bread @ fit.axes * (fit.weights * fit.clipped)
    return np.array([scores @ covariance.spread(it, adjustment, fit.dropped) for it in scores])


class SandwichVariance:
    """It takes the scale as known. `pulls` are the `loads` of rows of weight one."""

    def __init__(self, fit: HuberFit, covariance: Covariance, pulls: Floats) -> None:
        adjustment = sandwich_adjustment(fit, covariance)
        self._fit, self.dof, self.curvature = fit, adjustment.dof, adjustment.factors[0]
        contributions = fit.weights * pulls * fit.clipped
        self._spread = covariance.spread(contributions, adjustment, fit.dropped)
        self.variance = require_variance(
            float(contributions @ self._spread), float(contributions @ contributions)
        )

    @property
    def moments(self) -> Floats:
        fit = self._fit
        return np.linalg.solve(fit.hessian, fit.axes @ (fit.weights * self._spread * fit.clipped))

    def slopes(self, loads: Floats) -> tuple[Floats, Floats, Floats]:
        fit = self._fit
        by_clipped, by_inlier = 2 * loads * self._spread, -2 * loads * (self.moments @ fit.axes)
        return by_clipped * fit.clipped + by_inlier * fit.inliers, by_clipped, by_inlier
