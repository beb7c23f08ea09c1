"""The conclusions to overturn. Nothing outside this module works with estimate ± c·SE."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.errors import DegenerateFitError, InputError
from zamrobust.models.base import BaseSolution, Estimand, RowEffects, ScoreMix, critical_value
from zamrobust.models.derived.delta_method import DerivedEstimand
from zamrobust.models.derived.wald import Threshold

TARGETS = ("sign", "significance", "both")
"""Those that are audited by default."""
ALL_TARGETS = (*TARGETS, "half")
TIE = 1e-9
"""A crossing smaller than this many standard errors is a tie that rounding happened to break."""


class Target(ABC):
    """A conclusion to overturn. A refit meets it if its margin is negative. It must hash."""

    name: str
    needs_se: ClassVar[bool]

    @abstractmethod
    def margin(self, solution: BaseSolution) -> float:
        """How far the solution still is from the target; infinite if it cannot count."""

    @abstractmethod
    def tolerance(self, solution: BaseSolution) -> float:
        """A margin closer to zero than this is a tie."""

    @abstractmethod
    def score_mix(self, solution: BaseSolution) -> ScoreMix:
        """Combines the scores into those of the margin, which dropping a row subtracts."""

    @abstractmethod
    def gains(self, solution: BaseSolution, effects: RowEffects, factors: Floats) -> Floats:
        """The predicted fall in the margin from each move, which is `factors` times `effects`."""

    @abstractmethod
    def value_at(self, margin: float) -> float:
        """The value of the statistic that the target tests, at this margin."""

    @property
    def implied(self) -> tuple["Target", ...]:
        """The other targets that every set meets if it meets this one. Their bounds carry over."""
        return ()

    def cover(self, estimand: Estimand) -> Sequence[tuple[Estimand, "Target"]]:
        """Targets for simpler estimands. Every set that meets this target meets one of them.

        So the least of their lower bounds carries over. Empty if there are none.
        """
        return ()

    def detours(self) -> Iterator[tuple["Target", BaseSolution]]:
        """Other ways to meet this target, each with the full-sample solution that ranks rows."""
        return iter(())

    def met(self, solution: BaseSolution) -> bool:
        return self.margin(solution) < -self.tolerance(solution)

    def missed(self, solution: BaseSolution) -> bool:
        """Whether a proof may pass over this refit. One may be neither met nor missed."""
        return not self.met(solution)

    @property
    def multiplications(self) -> float:
        """What one margin takes beyond the refit, for the budgets of work."""
        return 0.0


@dataclass(frozen=True)
class NullTarget(Target):
    """Moves the estimate, or one end of its interval, past the null."""

    name: str
    direction: int
    """1 if it must rise, and −1 if it must fall."""
    level: float = 0.95
    null: float = 0.0
    full_se: float = 0.0
    """The scale of a tie, in a refit that has no standard error of its own."""
    flips: bool = False
    """Whether it asks for significance on the other side of the null."""

    needs_se: ClassVar[bool] = True

    @property
    def implied(self) -> tuple[Target, ...]:
        sign = CrossNull("sign", self.direction, self.level, self.null, self.full_se)
        return (sign,) if self.flips else ()

    @abstractmethod
    def _reach(self, solution: BaseSolution) -> float:
        """How many standard errors past the null the estimate must be; negative if short of it."""

    def distance(self, estimate: Any) -> Any:
        """How far an estimate must still move to pass the null."""
        return self.direction * (self.null - estimate)

    def margin(self, solution: BaseSolution) -> float:
        if not self.needs_se:
            return float(self.distance(solution.estimate))
        if not solution.has_se:
            return math.inf
        return float(self.distance(solution.estimate) + self._reach(solution) * solution.se)

    def tolerance(self, solution: BaseSolution) -> float:
        se = solution.se if solution.has_se else self.full_se
        return TIE * se + 1e-14 * abs(solution.estimate)

    def score_mix(self, solution: BaseSolution) -> ScoreMix:
        by_variance = self._reach(solution) / (2 * solution.se) if self.needs_se else 0.0
        return ScoreMix(-self.direction, by_variance)

    def gains(self, solution: BaseSolution, effects: RowEffects, factors: Floats) -> Floats:
        shifts = factors * effects.estimate
        if not self.needs_se:
            return -self.direction * shifts
        variances = solution.variance - factors * effects.variance + solution.curvature * shifts**2
        narrowing = solution.se - np.sqrt(np.maximum(variances, 0))
        return np.asarray(self._reach(solution) * narrowing - self.direction * shifts)

    def value_at(self, margin: float) -> float:
        return self.null - self.direction * margin


@dataclass(frozen=True)
class IntervalTarget(NullTarget):
    """Its critical value depends on the degrees of freedom alone, as the proofs require."""

    threshold: Threshold | None = None
    """A Wald test's, in place of the t test's critical value."""

    _end: ClassVar[int]
    """The end that must pass: −1 for the leading one, 1 for the trailing one, 0 for neither."""

    def critical(self, dof: float) -> float:
        """The interval's half-width, in standard errors."""
        return self.threshold.root(dof) if self.threshold else critical_value(self.level, dof)

    def _reach(self, solution: BaseSolution) -> float:
        return self._end * self.critical(solution.dof)

    def least_margin(self, distance: Floats, narrowest: Floats, widest: Floats) -> Floats:
        """A lower bound on the margin, given one on the `distance` and the half-width's range."""
        return distance + self._end * (narrowest if self._end > 0 else widest)

    def cover(self, estimand: Estimand) -> Sequence[tuple[Estimand, Target]]:
        """A contrast plus a constant is that contrast with another null."""
        if isinstance(estimand, DerivedEstimand) and estimand.functional.shift is not None:
            return [(estimand.linear, replace(self, null=self.null - estimand.functional.shift))]
        return ()


class CrossNull(IntervalTarget):
    """The estimate passes the null."""

    needs_se, _end = False, 0

    def cover(self, estimand: Estimand) -> Sequence[tuple[Estimand, IntervalTarget]]:
        """The contrasts that decide the sign, nearest first. Empty if one starts on a tie."""
        crossings = estimand.crossings(self.null) or ()
        try:
            parts = [(it, named_target("sign", it.full, self.level, at)) for it, at in crossings]
        except (DegenerateFitError, InputError):
            return ()
        return sorted(parts, key=lambda it: it[1].margin(it[0].full) / it[0].full.se)


class LoseSignificance(IntervalTarget):
    """The end of the interval that is nearer to the null passes it."""

    _end = -1


class GainSignificance(IntervalTarget):
    """The whole interval passes the null."""

    _end = 1


def half_way(estimate: float, null: float) -> float:
    """The value that the target "half" must pass."""
    return (estimate + null) / 2


def named_target(name: str, full: BaseSolution, level: float, null: float) -> IntervalTarget:
    """One of `ALL_TARGETS`, given the full-sample fit."""
    if name not in ALL_TARGETS:
        raise InputError(f"target must be one of {ALL_TARGETS}, not {name!r}.")
    distance = full.estimate - null
    if abs(distance) <= TIE * full.se:
        raise InputError(
            f"The estimate is exactly {null:g}, the null, so it has no sign to overturn."
        )
    back, common = -1 if distance > 0 else 1, (level, null, full.se)
    if name == "sign":
        return CrossNull(name, back, *common)
    if name == "half":
        return CrossNull(name, back, level, half_way(full.estimate, null), full.se)
    if name == "both":
        return GainSignificance(name, back, *common, flips=True)
    if abs(distance) > full.critical(level) * full.se:
        return LoseSignificance(name, back, *common)
    return GainSignificance(name, -back, *common)
