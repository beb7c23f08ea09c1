"""An estimator defined by Σ wₙ g(θ, rowₙ) = 0, with scores by automatic differentiation.

With J the Jacobian of the sum and a = −J⁻ᵀ∇φ, a row's score for φ(θ) is a′gₙ. The manual's page
on your own estimator derives the variance's scores.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from zamrobust._util.extras import require
from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.errors import DegenerateFitError, NotEstimableError
from zamrobust.models.base import Estimand, Model, Solution, Subsample, kept_mask
from zamrobust.models.covariance import Adjustment, Covariance, require_variance
from zamrobust.models.equations.poles import crosses_pole
from zamrobust.models.equations.roots import Root, Solver
from zamrobust.models.extremes.degenerate_fits import se_optional

autograd = require("autograd", "autodiff")
anp = require("autograd.numpy", "autodiff")


def _gradient(function: Callable[[Any], Any], at: Floats) -> Floats:
    """`autograd.grad` without its warning for a function that ignores its argument."""
    return np.asarray(autograd.grad(lambda point: function(point) + 0 * point[0])(at))


class EquationModel(Model):
    """Its coefficients are the parameters θ, followed by the `quantities` of θ."""

    def __init__(
        self,
        terms_at: Callable[[Any], Any],
        nobs: int,
        start: Floats,
        quantities: Sequence[Callable[[Any], Any]],
        covariance: Covariance,
        present: Floats | None = None,
    ) -> None:
        """`present` is zero for rows whose equations are known to vanish, and else one."""
        self.terms_at, self.quantities, self.covariance = terms_at, tuple(quantities), covariance
        self.nobs, self.n_params = nobs, len(start) + len(quantities)
        self.whole = self._solve(np.ones(nobs) if present is None else present, start)

    def _jacobian(self, theta: Floats, weights: Floats) -> Any:
        return autograd.jacobian(lambda at: anp.dot(weights, self.terms_at(at)) + 0 * at)(theta)

    def _solve(self, weights: Floats, start: Floats | Root) -> Root:
        # A step may overshoot into overflow or out of the domain. It is then halved.
        with np.errstate(all="ignore"):
            return Solver(self.terms_at, self._jacobian).solve(weights, start)

    def root(self, dropped: Ints) -> Root:
        if not len(dropped):
            return self.whole
        return self._solve(self.whole.weights * kept_mask(self.nobs, dropped), self.whole)

    def adjust(self, root: Root) -> tuple[Adjustment, Ints]:
        """The corrections for the rows and rank that `root` uses, and the rows that it does not."""
        absent = np.flatnonzero(root.weights == 0)
        return self.covariance.adjust(self.nobs - len(absent), root.basis.rank, absent), absent

    def contrast_at(self, contrast: Floats, theta: Any) -> Any:
        """Quantities without weight are not evaluated: they need not exist at this θ."""
        size = len(self.whole.theta)
        weighted = zip(contrast[size:], self.quantities, strict=True)
        derived = (weight * quantity(theta) for weight, quantity in weighted if weight)
        return sum(derived, anp.dot(contrast[:size], theta))

    def loadings(self, contrast: Floats, root: Root) -> tuple[float, Floats]:
        """The contrast's value, and the vector a = −J⁻ᵀ∇φ that turns equations into scores."""
        with np.errstate(all="ignore"):
            value = float(self.contrast_at(contrast, root.theta))
            gradient = _gradient(lambda theta: self.contrast_at(contrast, theta), root.theta)
        if not np.isfinite([value, *gradient]).all():
            raise DegenerateFitError("A quantity or its derivative is not finite at the solution.")
        if not root.basis.determines(gradient):
            raise NotEstimableError("the equations leave it undetermined or infinite.")
        return value, -gradient @ root.inverse

    @cached_property
    def estimates(self) -> tuple[Floats, Floats]:
        """`loadings` of every coefficient in the full sample; NaN for an undetermined one."""
        values = np.full(self.n_params, np.nan)
        loadings = np.full((self.n_params, len(self.whole.theta)), np.nan)
        for at, contrast in enumerate(np.eye(self.n_params)):
            with suppress(NotEstimableError):
                values[at], loadings[at] = self.loadings(contrast, self.whole)
        return values, loadings

    def identified(self) -> Bools:
        return np.isfinite(self.estimates[0])

    def estimand(self, contrast: Floats) -> "EquationEstimand":
        return EquationEstimand(self, contrast)

    def without(self, dropped: Ints) -> "EquationSubsample":
        return EquationSubsample(self, dropped)


class EquationSubsample(Subsample):
    """The contrasts share one root."""

    model: EquationModel

    @cached_property
    def _root(self) -> Root:
        return self.model.root(self.dropped)

    def solve(self, contrast: Floats) -> "EquationSolution":
        return EquationSolution(self.model, contrast, self.dropped, self._root)


class EquationEstimand(Estimand):
    def __init__(self, model: EquationModel, contrast: Floats) -> None:
        self.model, self.contrast, self.nobs = model, contrast, model.nobs
        size, self.clusterings = len(model.whole.theta), model.covariance.clusters
        self.cost = (4 * model.nobs * size + 150_000) * (size + 12)

    def solve(self, dropped: Ints = NO_ROWS) -> "EquationSolution":
        return self.model.without(dropped).solve(self.contrast)

    def stages(self) -> list["EquationEstimand"]:
        """A quantity's reciprocal, if its pole is in reach. Its own scores lead away from that."""
        model, root = self.model, self.model.whole
        if not self.contrast[len(root.theta) :].any():
            return []
        value, loadings = model.loadings(self.contrast, root)
        scores = root.weights * (root.terms @ loadings)
        # The cheapest move in θ that takes the reciprocal to zero, to first order.
        move = -root.inverse @ (scores @ root.terms) * value / (scores @ scores)
        quantity = partial(model.contrast_at, self.contrast)
        if not any(crosses_pole(quantity, root.theta, far * move) for far in (1.5, 4)):
            return []
        inverted = copy(model)
        inverted.quantities = (lambda theta: 1 / quantity(theta),)
        return [inverted.estimand(np.append(np.zeros(len(root.theta)), 1.0))]


class EquationSolution(Solution):
    def __init__(self, model: EquationModel, contrast: Floats, dropped: Ints, root: Root) -> None:
        self.model, self.dropped, self._contrast = model, dropped, contrast
        self._root = root
        self.estimate, self._loadings = model.loadings(contrast, root)
        self._weights, self._scores = root.weights, root.terms @ self._loadings
        # Without a standard error, `shares` uses the plain sandwich.
        self._spread = kept = root.weights * self._scores
        with se_optional(dropped):
            adjustment, absent = model.adjust(root)
            self.dof, self.curvature = adjustment.dof, adjustment.factors[0]
            self._spread = root.weights * model.covariance.spread(kept, adjustment, absent)
            typical = float(kept @ kept) + (1e-4 * self.estimate) ** 2
            self.variance = require_variance(float(kept @ self._spread), typical)

    @property
    def estimate_scores(self) -> Floats:
        return self._scores

    @cached_property
    def through_pole(self) -> bool | None:
        model, start = self.model, self.model.whole.theta
        if not self._contrast[len(start) :].any():
            return None
        quantity = partial(model.contrast_at, self._contrast)
        return crosses_pole(quantity, start, self._root.theta - start)

    @cached_property
    def _bread_slopes(self) -> tuple[Floats, Floats]:
        """The variance's slopes in θ and in the weights, through the inverse Jacobian alone."""
        model, root, size = self.model, self._root, len(self._root.theta)
        along = root.inverse @ (self._spread @ root.terms)

        def lagrangian(theta: Any, weights: Any) -> Any:
            scores = anp.dot(model.terms_at(theta), self._loadings)
            return anp.dot(weights, scores) + model.contrast_at(self._contrast, theta)

        def slope(point: Any) -> Any:
            return anp.dot(along, autograd.grad(lagrangian)(point[:size], point[size:]))

        slopes = _gradient(slope, np.concatenate([root.theta, self._weights]))
        return -slopes[:size], -slopes[size:]

    @cached_property
    def variance_scores(self) -> Floats:
        if not self.has_se:
            return np.zeros(self.model.nobs)
        root, (by_theta, by_weight) = self._root, self._bread_slopes
        by_theta = by_theta + _gradient(
            lambda theta: anp.dot(
                self._spread, anp.dot(self.model.terms_at(theta), self._loadings)
            ),
            root.theta,
        )
        through_theta = root.terms @ (by_theta @ root.inverse)
        return np.asarray(2 * (self._spread * self._scores + by_weight - through_theta))

    @cached_property
    def shares(self) -> Floats:
        """A row's part in the Jacobian, along the direction in which the estimand varies."""
        parts = np.abs(self._bread_slopes[1])
        return np.asarray(parts / (self._weights @ parts or 1))

    @cached_property
    def residuals(self) -> Floats:
        """The length of gₙ, in standard deviations: general equations have no signed residual."""
        terms = self._root.terms
        deviations = np.sqrt(np.average(np.square(terms), axis=0, weights=self._weights))
        return np.linalg.norm(terms / np.where(deviations > 0, deviations, 1), axis=1)

    @property
    def pulls(self) -> Floats:
        return np.asarray(self._scores / np.where(self.residuals > 0, self.residuals, 1))
