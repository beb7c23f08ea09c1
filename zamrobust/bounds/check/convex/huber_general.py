"""The general theorem for Huber regression, which bounds every refit through its dual."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zamrobust.bounds.check.convex.huber_duals import Corrected, Knot
from zamrobust.bounds.check.convex.huber_problem import (
    HuberProblem,
    Spread,
    huber_loss,
    huber_threshold,
    lower_half,
)
from zamrobust.bounds.check.convex.shift_frames import ShiftFrame
from zamrobust.bounds.check.convex.thresholds import (
    SOLVER_TOLERANCE,
    Range,
    TargetMissed,
    Threshold,
    covers,
)
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.kernel.rounding import EPSILON

# A residual of more cutoffs than this is treated as if it were no larger, so that nothing cancels.
_FURTHEST = 1e3


@dataclass(frozen=True, eq=False)
class Stretch:
    """A range of cutoffs, and the knot whose corrected scores serve it."""

    scores: Corrected
    knot: Knot
    cutoffs: Range

    def __post_init__(self) -> None:
        require(self.knot in self.scores.duals.knots)
        require(0 < self.cutoffs.low <= self.cutoffs.high < np.inf)

    def median_cost(self, cutoff: float, side: int, lost: int) -> float:
        """C: the least that it costs for half the scores to be small (side −1) or large."""
        knot = self.knot
        level = (1 - side * SOLVER_TOLERANCE) / knot.problem.multiple
        sizes, scale = np.abs(knot.residuals).clip(max=_FURTHEST * max(knot.cutoff, cutoff)), cutoff
        if np.isinf(cutoff):
            sizes, scale = 0 * sizes, 1.0
        costs = huber_loss(sizes, scale) - level * (sizes - scale * level / 2)
        costs[self.scores.duals.frame.in_cell | (side * (sizes - scale * level) >= 0)] = 0
        return lower_half(costs, lost)

    def excludes(self, cutoffs: Range, side: int, lost: int) -> bool:
        """The median lemma: whether all these cutoffs are too low (side −1), or too high."""
        gap = self.scores.gap
        return all(self.median_cost(end, side, lost) > gap(self.knot, end) for end in cutoffs)

    def spread(self, lost: int) -> Spread:
        """The clipped residuals lemma, for refits that lose up to so many rows."""
        (low, high), in_cell = self.cutoffs, self.scores.duals.frame.in_cell
        gap = np.max([self.scores.gap(self.knot, end) for end in self.cutoffs])
        distance, sizes = np.sqrt(2 * high * gap), np.sort(np.abs(self.knot.residuals[~in_cell]))
        shortest = np.linalg.norm(sizes[: max(len(sizes) - lost, 0)].clip(max=low)) - distance
        longest = np.linalg.norm(sizes.clip(max=high)) + distance
        inliers = np.count_nonzero(np.cumsum((low - sizes[::-1]).clip(0) ** 2) > distance**2)
        return Spread(
            Range(max(shortest, 0) ** 2, longest**2 + in_cell.sum() * high**2),
            Range(int(inliers) - lost, np.inf),
        )

    def least_fall(self, cutoff: float, step: float) -> float:
        """F: the least by which the kept rows' loss falls when the coefficient moves by `step`."""
        knot, design, frame = self.knot, self.knot.problem.design, self.scores.duals.frame
        moves = step * design.regressor.values
        # Further out, a row's loss is linear over the whole move.
        residuals = knot.residuals.clip(-cutoff - np.abs(moves), cutoff + np.abs(moves))
        falls = huber_loss(residuals, cutoff) - huber_loss(residuals - moves, cutoff)
        falls, after = np.where(frame.in_cell, np.abs(moves), falls), knot.residuals - moves
        error = abs(step) * design.regressor.error.sum() + 4 * frame.rounding * np.abs(moves).sum()
        error += EPSILON * np.abs(after[frame.in_cell]).sum()
        total = falls.sum() + self.scores.in_cells(moves, after)
        return float(total - design.top(falls, self.scores.count) - error)

    def balancing_cost(self, side: int) -> float:
        """P²/(2‖a‖²): what scores lose, per unit of cutoff, if they are to balance side·a."""
        a, error = self.knot.problem.design.regressor
        least = max(self.scores.least(self.knot, side * a) - error.sum(), 0)
        squares = np.square(np.abs(a) + error).sum() * (1 + 4 * self.scores.duals.frame.rounding)
        return float(least**2 / (2 * squares))

    def stays_on(self, side: int, steps: Sequence[float]) -> bool:
        """The slope lemma: whether every estimate at these cutoffs is on this side of the knot."""
        require(not self.scores.duals.free and all(step > 0 for step in steps))
        cost = self.balancing_cost(side)
        gaps = {end: self.scores.gap(self.knot, end) - cost * end for end in self.cutoffs}
        return any(
            all(self.least_fall(end, side * step) > gap for end, gap in gaps.items())
            for step in steps
        )


class RefitScales(NamedTuple):
    """The threshold, and the cutoffs that a refit can have for the threshold's count."""

    threshold: Threshold[HuberProblem]
    cutoffs: Range


def refit_scales(
    claim: TargetMissed[HuberProblem], stretches: Sequence[Stretch], controls: ShiftFrame
) -> RefitScales:
    """From rising stretches in which every column moves. The outer two must rule out the rest."""
    problem, first, last = claim.problem, stretches[0], stretches[-1]
    require(all(it.knot.problem is problem and it.scores.duals.free for it in stretches))
    require(covers([it.cutoffs for it in stretches], Range(first.cutoffs.low, last.cutoffs.high)))
    count = min(it.scores.count for it in stretches)
    lost, middle = int(problem.design.rows_lost(count)[-1]), problem.estimand.model.whole.cutoff
    require(first.excludes(Range(0.0, first.cutoffs.low), -1, lost))
    require(last.excludes(Range(last.cutoffs.high, np.inf), 1, lost))
    left = [
        it
        for it in stretches
        if not it.excludes(it.cutoffs, -1 if it.knot.cutoff < middle else 1, lost)
    ]
    require(left)
    threshold = huber_threshold(claim, [it.spread for it in left], controls, count)
    lows, highs = zip(*(it.cutoffs for it in left), strict=True)
    return RefitScales(threshold, Range(min(lows), max(highs)))


def check_by_duality(
    scales: RefitScales, stretches: Iterable[Stretch], steps: Sequence[float]
) -> Proved:
    """From stretches whose coefficient is held short of the threshold. Any steps will do."""
    threshold, ranges, proofs = scales.threshold, [], []
    for stretch in stretches:
        require(stretch.knot.problem is threshold.claim.problem)
        require(stretch.stays_on(-threshold.claim.target.direction, steps))
        proofs.append(threshold.not_passed(stretch.knot.estimate, stretch.scores.count))
        ranges.append(stretch.cutoffs)
    require(covers(ranges, scales.cutoffs))
    return min(proofs, key=lambda proved: proved.count)
