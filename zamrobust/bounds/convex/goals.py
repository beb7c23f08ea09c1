"""What is to be proved, and the loop that every model's proof shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.convex.deletions import Deletions
from zamrobust.bounds.convex.frame import ShiftFrame, SplitDesign
from zamrobust.bounds.convex.search import Outcome, climb, geometries

# The solvers stop far closer than this to the exact estimate, in standard errors, and to the
# exact standard error, in relative terms.
_SOLVER_TOLERANCE = 1e-6
# A count that is far below what is proved already is not worth trying.
_LEAST_AIM = 0.8
# A goal is distant if it needs more deletions than this, to first order.
_DISTANT = 8


class Range(NamedTuple):
    low: float
    high: float


UNKNOWN = Range(0.0, np.inf)


@dataclass(frozen=True)
class ConvexGoal:
    """A set meets it if direction·(estimate − null) > end·(the interval's half-width).

    `end` is 0 for the sign, −1 to lose significance and 1 to gain it. `se` and `half_width` are
    the full sample's.
    """

    direction: int
    null: float
    end: int
    se: float
    half_width: float

    def threshold(self, half_width: Range) -> float:
        """The estimate must pass this value, if the half-width lies in the range."""
        reach = 0.0
        if self.end:
            reach = half_width.low if self.end > 0 else -half_width.high
        reach -= _SOLVER_TOLERANCE * (self.se + abs(reach))
        return self.null + self.direction * reach

    @property
    def first_threshold(self) -> float:
        return self.threshold(Range(self.half_width, self.half_width))


class ConvexProblem(ABC):
    """A fit's design, its scores ψ, and the units that may be deleted."""

    design: SplitDesign
    score: Floats
    stride: float
    """A dummy needs a cell if deletions can move its intercept further than this."""
    _barren = False
    """Whether the design has ruled out no deletion, even for a distant goal."""

    @abstractmethod
    def first_count(self, goal: ConvexGoal, deletions: Deletions, linear: int) -> float:
        """A count that can probably be proved, if `linear` deletions do it to first order."""

    @abstractmethod
    def trial(
        self,
        goal: ConvexGoal,
        frames: Sequence[ShiftFrame],
        deletions: Deletions,
        count: float,
    ) -> Callable[[int], Outcome]:
        """Attempts with these frames, for counts of about `count`."""

    def aim(self, count: float, proved: int, deletions: Deletions) -> float:
        """A quick proof's first count, given what is proved already. Zero if it should not run."""
        return count if count > _LEAST_AIM * proved else 0

    def needs_exact_cells(self, goal: ConvexGoal) -> bool:
        """Whether the proof would fail with an intercept that the model does not have."""
        return False

    def prove(self, goal: ConvexGoal, deletions: Deletions, proved: int = 0) -> int:
        """The largest number of deletions shown not to meet the goal; at least `proved`."""
        if proved >= deletions.most:
            return proved
        design = self.design
        effects = design.regressor.values * self.score / design.length**2
        moves = top_sums(deletions.sums(-goal.direction * effects).clip(0), 2 * deletions.most + 2)
        distance = goal.direction * (goal.first_threshold - design.estimate)
        linear = int(np.searchsorted(moves, distance))
        count = max(min(self.first_count(goal, deletions, linear), deletions.most), 1)
        if not deletions.effort.thorough:
            count = self.aim(count, proved, deletions)
            if not count or (self._barren and count == 1):
                return proved
        for frames in geometries(
            design, deletions, self.score, self.stride, count, self.needs_exact_cells(goal)
        ):
            with suppress(UnprovableError, np.linalg.LinAlgError):
                proved = climb(self.trial(goal, frames, deletions, count), count, proved, deletions)
            enough = deletions.most if deletions.effort.thorough else count / 4
            if proved >= enough or deletions.work.left <= 0:
                break
        self._barren |= not proved and count == 1 and linear > _DISTANT
        return proved
