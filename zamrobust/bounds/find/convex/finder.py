"""What the finders for convex losses share: their effort, and the counts that they try."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.convex.shift_frames import Frames
from zamrobust.bounds.check.convex.thresholds import ConvexProblem, Range, TargetMissed
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.find.best_bound import FAILURES, BestBound, Effort, Outcome
from zamrobust.bounds.find.convex.frame_choice import FrameChoice

P = TypeVar("P", bound=ConvexProblem)
Attempt = Callable[[int], Outcome]
"""Its outcome's hope is a guess at the most that the finder can prove."""

# Up to the first number of rows, a proof takes too little time to notice.
_FEW_ROWS, _DEAREST_PASS = 15_000, 6.0
# A target is distant if it needs more deletions than this, to first order.
_DISTANT = 8
# A quick search stops at an attempt that proves this share of its count, or of its hope.
_NEAR = 0.85
# Where passes are dear, a quick search must expect to raise the bound by this factor.
_LEAST_GAIN = 1.08


class Tuning(NamedTuple):
    """How many rounds tune a certificate, how many radii a count gets, and how many counts."""

    rounds: int
    tries: int
    effort: Effort
    thorough: bool


QUICK = Tuning(2, 3, Effort(precision=0.01, attempts=3, boldness=2 / 3), False)
THOROUGH = Tuning(4, 4, Effort(precision=0.01, attempts=10, retries=3, boldness=2 / 3), True)


@dataclass(frozen=True, eq=False)
class Search(Generic[P]):
    """One finder's turn at a claim, for up to `most` deletions."""

    claim: TargetMissed[P]
    most: int
    tuning: Tuning
    work: Work

    @property
    def pass_cost(self) -> float:
        """The rounds that a few passes over the rows count as."""
        rows = self.claim.problem.design.units.items
        return 1.0 if self.tuning.thorough else min(max(rows / _FEW_ROWS, 1), _DEAREST_PASS)

    def spend(self, rounds: float) -> None:
        self.work.spend(rounds * self.pass_cost)

    @property
    def first_threshold(self) -> float:
        """The threshold if the interval kept its width."""
        full = self.claim.problem.estimand.full
        half_width = self.claim.target.critical(full.dof) * full.se
        return self.claim.passing(Range(half_width, half_width))

    def held_at(self, threshold: float) -> float:
        """The coefficient's move to just short of a threshold, so that rounding keeps it so."""
        return (threshold - self.claim.problem.design.estimate) * (1 - 1e-7)


class Finder(ABC, Generic[P]):
    """Proposes certificates of one theorem for one problem."""

    def __init__(self, problem: P, choice: FrameChoice) -> None:
        self.problem, self.choice, self.design = problem, choice, problem.design
        self._barren = False
        """Whether it has ruled out no deletion, even for a distant target."""

    @abstractmethod
    def counts(self, search: Search[P], linear: int) -> Range:
        """A count that it can probably prove, and the most that it might.

        `linear` deletions meet the target to first order.
        """

    @abstractmethod
    def attempts(self, search: Search[P], frames: Frames, count: float) -> Attempt:
        """Attempts with these frames, for counts of about `count`."""

    def needs_exact_cells(self, search: Search[P]) -> bool:
        return True

    def improve(self, best: BestBound, search: Search[P]) -> None:
        if not best.open:
            return
        design, direction, tuning = self.design, search.claim.target.direction, search.tuning
        whole = design.plain.whole
        effects = design.regressor.values * self.choice.score * whole.coefficient[-1] ** 2
        moves = best_totals(design.units.sums(-direction * effects), 2 * search.most + 2)
        linear = int(np.searchsorted(moves, direction * (search.first_threshold - design.estimate)))
        count, highest = (min(max(it, 1), search.most) for it in self.counts(search, linear))
        futile = search.pass_cost > 1 and highest < _LEAST_GAIN * best.count
        if (futile or (self._barren and count == 1)) and not tuning.thorough:
            return
        count = max(count, min(best.count / _NEAR, search.most))
        effort = tuning.effort._replace(affordable=lambda: not best.count or search.work.left > 0)
        for frames in self.choice.frames(count, self.needs_exact_cells(search)):
            with suppress(*FAILURES):
                attempt = self.attempts(search, frames, count)
                best.raise_by(partial(_steered, attempt, best, tuning.thorough), count, effort)
            if (
                best.count >= (search.most if tuning.thorough else count / 4)
                or search.work.left <= 0
            ):
                break
        self._barren |= not best.count and count == 1 and linear > _DISTANT


def _steered(attempt: Attempt, best: BestBound, thorough: bool, count: int) -> Outcome:
    """The attempt, with the next count to try. Each attempt tunes the next, so steps are short."""
    proved, hope = attempt(count)
    reached, hope = proved.count + 0.5 if proved else 0, hope or 0
    known = max(best.count, reached)
    if not thorough and known >= _NEAR * (hope if reached > count else count):
        return Outcome(proved, 0)
    following = 0.45 * count + 0.55 * min(hope, 2.5 * count)
    if reached > count:
        return Outcome(proved, max(following, 1.02 * reached, reached + 1))
    return Outcome(proved, max(following, (2 * known + count) / 3, known + 1))
