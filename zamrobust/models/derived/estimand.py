"""The estimand of a derived quantity."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.errors import DegenerateFitError
from zamrobust.models.base import Estimand, Solution
from zamrobust.models.derived.base import Functional
from zamrobust.models.derived.solution import DerivedRows, DerivedSolution
from zamrobust.models.glm.likelihood import failing_if_separated
from zamrobust.models.glm.model import LikelihoodEstimand


class DerivedEstimand(Estimand):
    """With `normal`, intervals use the normal distribution whatever the model's do."""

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
        self._crossings: dict[float, list[tuple[Estimand, float]] | None] = {}

    def solve(self, dropped: Ints = NO_ROWS) -> DerivedSolution:
        fit = self.functional.contrasts.without(dropped)
        if len(dropped):
            with failing_if_separated(self.functional.has_limit):
                tangent = self.functional.tangent(fit)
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
