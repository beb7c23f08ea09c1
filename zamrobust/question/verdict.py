"""The one target of a test: its verdict changes, in whichever direction is open."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.models.base import BaseSolution, Estimand, RowEffects, ScoreMix
from zamrobust.models.derived.wald import Threshold, WaldEstimand, WaldSolution
from zamrobust.question.targets import (
    TIE,
    GainSignificance,
    IntervalTarget,
    LoseSignificance,
    Target,
)

# The proofs need a critical value that grows as degrees of freedom go. F's does from this level.
_MONOTONE_LEVEL = 0.75


@dataclass(frozen=True)
class Verdict(Target):
    """The statistic passes the threshold. Margins are on the scale of a t statistic."""

    test: WaldEstimand
    threshold: Threshold
    rejects: bool
    """Whether the statistic must fall below the threshold. If not, it must rise above."""

    name = "significance"
    needs_se = True

    def _critical(self, solution: Any) -> float:
        return self.threshold.root(solution.strongest.dof)

    def _side(self, solution: BaseSolution, null: Any, direction: int) -> IntervalTarget:
        """The same change of verdict in one combination of the restrictions."""
        common = self.name, direction, self.threshold.level, float(null), solution.se
        if self.rejects:
            return LoseSignificance(*common, threshold=self.threshold)
        flips = direction * (solution.estimate - null) < 0
        return GainSignificance(*common, flips=bool(flips), threshold=self.threshold)

    def _nearest(self, solution: WaldSolution) -> IntervalTarget:
        null = solution.weights @ self.test.values
        return self._side(solution.strongest, null, -1 if self.rejects else 1)

    def margin(self, solution: Any) -> float:
        return float((solution.root - self._critical(solution)) * (1 if self.rejects else -1))

    def tolerance(self, solution: Any) -> float:
        return 2 * TIE + 2e-14 * abs(float(solution.strongest.estimate / solution.unit))

    def score_mix(self, solution: Any) -> ScoreMix:
        estimate, variance, _ = self._nearest(solution).score_mix(solution.strongest)
        mix: ScoreMix = solution.from_strongest(ScoreMix(estimate, variance))
        return ScoreMix(mix.estimate / solution.unit, mix.variance / solution.unit)

    def gains(self, solution: Any, effects: RowEffects, factors: Floats) -> Floats:
        effects = solution.strongest_effects(effects)
        gains = self._nearest(solution).gains(solution.strongest, effects, factors)
        return np.asarray(gains / solution.unit)

    def value_at(self, margin: float) -> float:
        full = self.test.full
        root = self._critical(full) + (margin if self.rejects else -margin)
        return max(root, 0) ** 2 / full.divisor

    def cover(self, estimand: Estimand) -> Sequence[tuple[Estimand, Target]]:
        """A test that stops rejecting does so for every combination of its restrictions.

        With one restriction, a test that comes to reject does so on one of two sides.
        """
        test, full, threshold = self.test, self.test.full, self.threshold
        if threshold.restrictions == 1:
            single, null = test.first, test.values[0]
        elif self.rejects and (threshold.fixed or threshold.level >= _MONOTONE_LEVEL):
            single, null = test.contrasts.estimand(full.weights), full.weights @ test.values
        else:
            return ()
        away = 1 if single.full.estimate > null else -1
        directions = [-away] if self.rejects else [away, -away]
        return [(single, self._side(single.full, null, way)) for way in directions]

    def detours(self) -> Iterator[tuple[Target, BaseSolution]]:
        """A test comes to reject as soon as any combination does, on either side."""
        if self.rejects:
            return
        full, values = self.test.full, self.test.values
        for weights in np.eye(len(values)):
            solution = full.fit.along(weights)
            for direction in (1, -1):
                yield self._side(solution, weights @ values, direction), solution
