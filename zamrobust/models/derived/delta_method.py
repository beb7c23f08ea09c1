"""A derived quantity without some rows: its estimate, delta-method variance and scores.

With g the gradient and V the contrasts' covariance, the variance is g′Vg. A row moves it through V,
as it does for the fixed contrast g, and through g, by 2(Vg)′dg.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, largest
from zamrobust.errors import DegenerateFitError
from zamrobust.models.base import BaseSolution, Estimand, RowEffects, ScoreMix, Solution
from zamrobust.models.contrasts import JointFit
from zamrobust.models.derived.functional import Functional, Tangent
from zamrobust.models.glm.likelihood import failing_if_separated
from zamrobust.models.glm.likelihood_model import LikelihoodEstimand
from zamrobust.models.row_arrays import row_array


class DerivedSolution(BaseSolution):
    """Needs no array of all rows, so it serves Dask frames. φ depends on the coefficients alone."""

    def __init__(
        self, fit: JointFit, tangent: Tangent, linear: BaseSolution, whole: Tangent
    ) -> None:
        self._fit, self._tangent, self._linear = fit, tangent, linear
        self._flips = np.sign(tangent.denominators) != np.sign(whole.denominators)
        self.dropped, self.estimate = linear.dropped, tangent.offset + linear.estimate
        self.variance, self.dof, self.curvature = linear.variance, linear.dof, linear.curvature

    @cached_property
    def _covariances(self) -> Floats:
        """Each contrast's covariance with the quantity: Vg."""
        gradient = self._tangent.gradient
        if len(gradient) == 1:
            return self.variance / gradient
        return np.nan_to_num(self._fit.covariances(self._linear, gradient, np.eye(len(gradient))))

    @row_array
    def _bend(self) -> tuple[float, BaseSolution]:
        """How a row moves the variance by turning the gradient: as it moves the contrast 2HVg.

        H is the Hessian. That contrast is returned as a multiple of a solution.
        """
        gradient = self._tangent.gradient
        if self.has_se and (weights := 2 * self._tangent.bend(self._covariances)).any():
            if len(weights) == 1:
                return float(weights[0] / gradient[0]), self._linear
            with suppress(DegenerateFitError):
                return 1.0, self._fit.along(weights)
        return 0.0, self._linear

    def leading(self, mix: ScoreMix, count: int) -> tuple[Ints, Floats]:
        multiple, bent = self._bend if mix.variance else (0.0, self._linear)
        rest = ScoreMix(multiple * mix.variance)
        if bent is self._linear:
            return bent.leading(mix._replace(estimate=mix.estimate + rest.estimate), count)
        # A row that is in neither ranking scores at most the sum of their last scores.
        for depth in (4 * count, 32 * count):
            first, second = self._linear.leading(mix, depth), bent.leading(rest, depth)
            rows = np.union1d(first[0], second[0])
            values = np.array(mix) @ np.array(self.effects(rows, True)[:3])
            best = largest(values, min(count, len(rows)))
            if len(rows) < max(depth, 1) or values[best[-1]] >= first[1][-1] + second[1][-1]:
                break
        return rows[best], values[best]

    def effects(self, rows: Ints, with_variance: bool) -> RowEffects:
        effects = self._linear.effects(rows, with_variance)
        if not with_variance:
            return effects
        multiple, bent = self._bend
        through_gradient = multiple * bent.effects(rows, False).estimate
        return effects._replace(variance=effects.variance + through_gradient)

    def twins(self, rows: Ints) -> Bools:
        return self._linear.twins(rows)

    def leverage(self, rows: Ints) -> Floats:
        return self._linear.leverage(rows)

    @property
    def first_stage(self) -> float | None:
        return self._linear.first_stage

    @property
    def through_pole(self) -> bool | None:
        inner = self._linear.through_pole
        return bool(self._flips.any() or inner) if len(self._flips) else inner


class DerivedRows(Solution, DerivedSolution):
    """A derived solution for rows in memory, where φ may also average over the rows."""

    _linear: Solution

    @row_array
    def estimate_scores(self) -> Floats:
        return self._linear.estimate_scores + self._tangent.value_scores()

    @row_array
    def variance_scores(self) -> Floats:
        if not self.has_se:
            return self._linear.variance_scores
        multiple, bent = self._bend
        scores = self._linear.variance_scores + multiple * bent.per_row().estimate_scores
        del self._bend
        return scores + 2 * self._tangent.gradient_scores(self._covariances)

    @property
    def residuals(self) -> Floats:
        return self._linear.residuals

    @property
    def pulls(self) -> Floats:
        return self._linear.pulls


class DerivedEstimand(Estimand):
    """A `Functional` as an estimand. With `normal`, intervals never use Student's t."""

    full: DerivedSolution

    def __init__(self, functional: Functional, normal: bool = False) -> None:
        self.functional, self.normal = functional, normal
        contrasts = functional.contrasts
        self.whole = functional.tangent(contrasts.without())
        self.linear = contrasts.estimand(self.whole.gradient)
        """The contrast that equals the quantity to first order in the full sample."""
        self.nobs, self.steps = self.linear.nobs, self.linear.steps
        self.clusterings = self.linear.clusterings
        self.cost = self.linear.cost + functional.row_cost * self.nobs
        # The same estimands must come back each time, since their proofs are kept by estimand.
        self._crossings: dict[float, list[tuple[Estimand, float]] | None] = {}

    def solve(self, dropped: Ints = NO_ROWS) -> DerivedSolution:
        fit = self.functional.contrasts.without(dropped)
        if len(dropped):
            with failing_if_separated(self.functional.has_limit):
                tangent = self.functional.tangent(fit)
                fit = fit if tangent.fit is None else tangent.fit
                linear = fit.along(tangent.gradient)
        else:
            tangent, linear = self.whole, self.linear.full
        kind = DerivedRows if isinstance(linear, Solution) else DerivedSolution
        solution = kind(fit, tangent, linear, self.whole)
        if not np.isfinite(solution.estimate):
            raise DegenerateFitError("The quantity overflows.")
        if self.normal:
            solution.dof = np.inf
        return solution

    def stages(self) -> Sequence[Estimand]:
        return self.linear.stages()

    def crossings(self, null: float) -> Sequence[tuple[Estimand, float]] | None:
        if null not in self._crossings:
            found, estimand = self.functional.crossings(null), self.functional.contrasts.estimand
            parts = [(estimand(weights), value) for weights, value in found or ()]
            for part, _ in parts:
                if isinstance(part, LikelihoodEstimand):
                    part.counts_infinite = self.functional.has_limit
            self._crossings[null] = None if found is None else parts
        return self._crossings[null]

    @cached_property
    def outliers(self) -> Sequence[Ints]:
        return self.linear.outliers

    @cached_property
    def high_leverage(self) -> Ints:
        return self.linear.high_leverage
