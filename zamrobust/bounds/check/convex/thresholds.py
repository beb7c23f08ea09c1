"""What is to be proved: that no deletion takes the estimate past a threshold."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from zamrobust.bounds.check.convex.shift_frames import ShiftDesign
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.models.base import Estimand
from zamrobust.question.targets import (
    CrossNull,
    GainSignificance,
    IntervalTarget,
    LoseSignificance,
    Target,
)

SOLVER_TOLERANCE = 1e-6
"""Refits stop far closer than this to the exact estimate, in standard errors, and to the exact
standard error and Huber cutoff, in relative terms."""

TARGETS = (CrossNull, LoseSignificance, GainSignificance)


class Range(NamedTuple):
    low: float
    high: float


UNKNOWN = Range(0.0, np.inf)


def covers(ranges: Iterable[Range], whole: Range) -> bool:
    """Whether every number of `whole` lies in one of the ranges."""
    reached, started = whole.low, False
    for low, high in sorted(ranges):
        if low <= reached <= high:
            reached, started = high, True
    return started and reached >= whole.high


class ConvexProblem(Protocol):
    """The data of one estimand, as the checkers take them."""

    design: ShiftDesign

    @property
    def estimand(self) -> Estimand: ...

    @staticmethod
    def covers(estimand: Estimand, target: Target) -> bool:
        """Whether the model, its errors and the target meet the proofs' assumptions."""


S = TypeVar("S")
P = TypeVar("P", bound=ConvexProblem, covariant=True)


@dataclass(frozen=True, eq=False)
class Holds(Generic[S]):
    """A lemma's answer: the `statement` holds for every deletion of fewer than `limit` units."""

    statement: S
    limit: float

    @classmethod
    def never(cls, statement: S) -> "Holds[S]":
        """The answer that says nothing, which is the only one that a finder may make."""
        return cls(statement, 0.0)

    def count(self, most: int) -> int:
        """The most deletions, up to `most`, for which it holds."""
        require(self.limit > 0)
        return math.ceil(min(self.limit, most + 1)) - 1


@dataclass(frozen=True, eq=False)
class TargetMissed(Generic[P]):
    """The claim that no deletion meets the target."""

    problem: P
    target: IntervalTarget

    def __post_init__(self) -> None:
        require(self.problem.covers(self.problem.estimand, self.target))

    def passing(self, half_width: Range) -> float:
        """The value that the estimate must pass, if the interval's half-width lies in the range."""
        target = self.target
        reach = float(target.least_margin(*np.array([0, *half_width]))) if target.needs_se else 0.0
        reach -= SOLVER_TOLERANCE * (self.problem.estimand.full.se + abs(reach))
        return target.null + target.direction * reach

    def at_any_width(self, count: int) -> "Threshold[P]":
        """The threshold that needs no lemma, which is the only one that a finder may make."""
        return self.threshold(lambda: UNKNOWN, count)

    def threshold(self, half_width: Callable[[], Range], count: int) -> "Threshold[P]":
        """Given a lemma that bounds the half-width after `count` deletions, if that is needed."""
        low, high = half_width() if self.target.needs_se else UNKNOWN
        known = Range(low if 0 < low < np.inf else 0.0, high if high > 0 else np.inf)
        return Threshold(self, self.passing(known), count)


@dataclass(frozen=True, eq=False)
class Threshold(Generic[P]):
    """A deletion of up to `count` units meets the target only if its estimate passes `value`."""

    claim: TargetMissed[P]
    value: float
    count: int

    def not_passed(self, estimate: float, count: int) -> Proved:
        """The conclusion, given that no deletion of `count` units goes beyond this estimate."""
        require(self.claim.target.direction * (self.value - estimate) >= 0)
        return Proved(self.claim, min(count, self.count))

    def beyond(self, furthest: np.ndarray) -> tuple[Proved, int]:
        """The conclusion from bounds on direction·estimate for each count, and their own count."""
        count = int(np.count_nonzero(furthest < self.claim.target.direction * self.value)) - 1
        require(count >= 0)
        return Proved(self.claim, min(count, self.count)), count
