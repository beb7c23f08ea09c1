"""The direct theorem for Huber regression, which follows the refit's own equations.

Residuals and shifts are in units of the cutoff.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, ratio
from zamrobust.bounds.check.convex.huber_problem import (
    HuberProblem,
    Spread,
    huber_threshold,
    lower_half,
)
from zamrobust.bounds.check.convex.shift_frames import ShiftFrame
from zamrobust.bounds.check.convex.thresholds import (
    SOLVER_TOLERANCE,
    UNKNOWN,
    Holds,
    Range,
    TargetMissed,
    covers,
)
from zamrobust.bounds.check.kernel.eigenvalues import root_of_largest
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.kernel.rounding import MARGIN
from zamrobust.models.algebra.qr import gather, row_squares, weighted_gram

End = tuple[float, Floats]
"""A cutoff, and the shift in the frame of any point of the model."""


class Excluded(NamedTuple):
    """The statement that no refit has its cutoff in this range."""

    problem: HuberProblem
    cutoffs: Range


def longest_sum(frame: ShiftFrame, sizes: Floats) -> float:
    """N: the most that Σ size·|z′δ| can be for |δ| ≤ 1, by Cauchy and Schwarz."""
    rows = np.flatnonzero(sizes)
    gram, sizes = weighted_gram(gather(frame.rows, rows), sizes[rows]), sizes[rows]
    bound = min(np.sqrt(sizes.sum()) * root_of_largest(gram), sizes @ frame.lengths[rows])
    return float(bound * (1 + frame.rounding))


def _least_size(first: Floats, second: Floats) -> Floats:
    """The least absolute value of a number between these."""
    return np.asarray(np.maximum(np.minimum(first, second), -np.maximum(first, second)).clip(0))


class Segment:
    """The anchor's residuals v run linearly from one end's to the other's, as 1 / cutoff does."""

    def __init__(self, problem: HuberProblem, frame: ShiftFrame, low: End, high: End) -> None:
        require(problem.design.owns(frame) and frame.exact and frame.free and 0 < low[0] <= high[0])
        self.problem, self.frame, self.cutoffs = problem, frame, Range(low[0], high[0])
        self.values, self.estimates, errors = [], [], []
        for cutoff, shift in (low, high):
            (residuals, error), estimate = problem.point(frame, shift)
            self.values.append(np.where(frame.in_cell, 0, residuals / cutoff))
            self.estimates.append(estimate)
            errors.append((error + MARGIN * np.abs(residuals)) / cutoff)
        (first, second), self.error = self.values, np.maximum(*errors)
        self.least, self.most = _least_size(first, second), np.maximum(abs(first), abs(second))
        # A score lies within `sag` of its chord plus `lift`. A cell's may be anywhere.
        self.sag, lift = 1.0 * frame.in_cell, np.zeros(frame.width)
        for kink in (-1, 1):
            rows = np.flatnonzero((first > kink) != (second > kink))
            half = 0.5 / (1 / np.abs(first[rows] - kink) + 1 / np.abs(second[rows] - kink))
            self.sag[rows] += half
            lift += kink * gather(frame.rows, rows).T @ half
        self.sums = lift + [values.clip(-1, 1) @ frame.rows for values in self.values]
        self.sum_error = float(frame.error.sum() + 8 * frame.rounding * frame.lengths.sum())
        self.imbalance = float(np.sqrt(row_squares(self.sums).max())) + longest_sum(frame, self.sag)
        """The longest Σ score·z over all rows, anywhere between the ends."""

    def reach(self, radius: float) -> tuple[Floats, Floats]:
        """ρ + ζ, and its part ζ, which is rounding."""
        error = self.error + radius * self.frame.error
        return radius * self.frame.lengths + error, error

    def scores(self, reach: Floats) -> tuple[Floats, Floats]:
        """The middle and half-width of each score's range. Both are zero in cells."""
        low = (np.minimum(*self.values) - reach).clip(-1, 1)
        high = (np.maximum(*self.values) + reach).clip(-1, 1)
        return (low + high) / 2, (high - low) / 2 * ~self.frame.in_cell

    def radii(self, trial: float, most: int) -> Floats:
        """The radius lemma: for each count up to `most`, a bound on |δ| if it is below `trial`."""
        frame, design, (reach, error) = self.frame, self.problem.design, self.reach(trial)
        curvature = frame.least_form(np.minimum((1 - self.most).clip(0) / reach, ~frame.in_cell))
        if not (curvature > 0 and trial > 0):
            return np.full(most + 1, np.inf)
        pulls = design.units.sums(np.minimum(self.most + reach, ~frame.in_cell) * frame.lengths)
        if design.units.groups is not None:
            middle, half = self.scores(reach)
            sums = design.unit_lengths(frame, middle) + design.units.sums(half * frame.lengths)
            pulls = np.minimum(pulls, sums)
        total = self.imbalance + self.sum_error + error @ frame.lengths
        return np.asarray((total + best_totals(pulls, most)) / curvature)

    def crossing_radius(self, side: int, share: float) -> tuple[float, float]:
        """A radius, and the rows that the median has to spare on one side for any δ within it.

        Shifts may use up the `share` of those that it has at the anchors.
        """
        require(0 <= share < 1)
        frame, level = self.frame, 1 / self.problem.multiple
        distances = self.least - level if side < 0 else level - self.most
        distances -= SOLVER_TOLERANCE + self.error
        distances[frame.in_cell] = 0
        beyond = np.flatnonzero(distances > 0)
        if (spare := len(beyond) - len(distances) / 2) <= 0:
            return 0.0, 0.0
        crossing = int(share * spare)
        nearest = np.sort(distances[beyond])[crossing // 2]
        weights = (distances >= nearest) / np.maximum(distances, nearest) ** 2
        moment = np.sqrt(frame.most_form(weights)) + np.sqrt(weights @ frame.error**2)
        return np.sqrt(crossing / 2) / moment * (1 - frame.rounding), spare - crossing

    def excludes(self, side: int, share: float, most: int) -> Holds[Excluded]:
        """The crossing lemma: all these cutoffs are too low (side −1), or too high."""
        radius, spare = self.crossing_radius(side, share)
        holds = self.problem.design.rows_lost(most) < 2 * spare
        if spare:
            holds &= self.radii(radius, most) < radius
        return Holds(Excluded(self.problem, self.cutoffs), int(holds.sum()))


class SegmentFits:
    """The fits at a segment's cutoffs after `count` deletions. If `confined`, |δ| ≤ `radius`."""

    def __init__(self, segment: Segment, trial: float, count: int) -> None:
        self.segment, self.count = segment, count
        self.radius = float(segment.radii(trial, count)[-1])
        self.confined = self.radius < trial

    def _past_kinks(self, distances: Floats, reach: Floats) -> Floats:
        """e: half the most of a shift, as a share of it, that lies past a kink at this distance."""
        shares = (1 - ratio(distances.clip(0), reach)).clip(0)
        return np.asarray(shares * ~self.segment.frame.in_cell / 2)

    def gap_at_zero(self) -> float:
        """Γ: the most that Σ (|v| − uv) can be, if the two ends are the same."""
        segment, frame, radius = self.segment, self.segment.frame, self.radius
        values, sizes, (reach, error) = segment.values[0], segment.most, segment.reach(radius)
        bends = self._past_kinks(np.abs(sizes - 1), reach)
        slopes, loads = values * np.where(sizes < 1, 1 - bends, bends), sizes * bends
        moved = np.linalg.norm(slopes @ frame.rows) + longest_sum(frame, loads)
        moved += frame.rounding * np.abs(slopes) @ frame.lengths
        gap = sizes @ (1 - sizes).clip(0) + radius * moved + (np.abs(slopes) + loads) @ error
        gap += np.sum(0.25 + 2 * reach[frame.in_cell]) + 3 * error.sum()
        return float(gap * (1 + 4 * frame.rounding))

    def excludes_lower(self) -> Holds[Excluded]:
        """The low cutoff lemma. The two ends must be the same."""
        segment, problem, sizes = self.segment, self.segment.problem, self.segment.most
        require(segment.cutoffs.low == segment.cutoffs.high and (segment.least == sizes).all())
        require(self.confined)
        cost = lower_half(sizes, problem.design.rows_lost(self.count)[-1])
        holds = (1 - 1 / problem.multiple - SOLVER_TOLERANCE) * cost > self.gap_at_zero()
        return Holds(Excluded(problem, Range(0.0, segment.cutoffs.low)), (self.count + 1) * holds)

    def spread(self, lost: int) -> Spread:
        """Of the refits that lose up to so many rows."""
        segment, in_cell = self.segment, self.segment.frame.in_cell
        reach, (low, high) = segment.reach(self.radius)[0] + SOLVER_TOLERANCE, segment.cutoffs
        first, second = low * segment.values[0], high * segment.values[1]
        least = (_least_size(first, second) - high * reach).clip(0, low)
        most = (np.maximum(np.abs(first), np.abs(second)) + high * reach).clip(high * in_cell, high)
        surely, maybe = (segment.most + reach < 1) & ~in_cell, segment.least - reach <= 1
        return Spread(
            Range(float(least @ least - lost * low**2), float(most @ most)),
            Range(int(surely.sum()) - lost, int(maybe.sum())),
        )

    def furthest(self, side: int, most: int) -> Floats:
        """The estimate lemma: for each count up to `most`, the most that side·estimate is."""
        segment, frame, radius = self.segment, self.segment.frame, self.radius
        reach, error = segment.reach(radius)
        inlier = (segment.least + segment.most < 2) & ~frame.in_cell
        bends = self._past_kinks(np.where(inlier, 1 - segment.most, segment.least - 1), reach)
        direction, miss = frame.influence(np.abs(inlier - bends), side)
        pulls = frame.rows @ direction
        move = (segment.sums @ direction).max() + np.abs(pulls) @ (segment.sag + 2 * error)
        move += radius * (longest_sum(frame, np.abs(pulls) * bends) + miss)
        move += np.linalg.norm(direction) * segment.sum_error
        middle, half = segment.scores(reach)
        gains = segment.problem.design.units.sums(np.abs(pulls) * half - pulls * middle)
        moves = (move + best_totals(gains, most)).clip(0) * segment.cutoffs.high
        return np.asarray(max(side * estimate for estimate in segment.estimates) + moves)


def check_by_segments(
    claim: TargetMissed[HuberProblem],
    excluded: Sequence[Holds[Excluded]],
    fits: Sequence[SegmentFits],
    controls: ShiftFrame,
    most: int,
) -> tuple[Proved, int]:
    """What is proved, and the count up to `most` that would be if the radii held for it."""
    parts: list[Excluded | Segment] = [it.statement for it in excluded]
    parts += [it.segment for it in fits]
    require(all(it.problem is claim.problem for it in parts))
    require(covers([it.cutoffs for it in parts], UNKNOWN))
    require(fits and all(it.confined and it.segment.cutoffs.high < np.inf for it in fits))
    count = min([it.count(most) for it in excluded] + [it.count for it in fits])
    threshold = huber_threshold(claim, [it.spread for it in fits], controls, count)
    side = claim.target.direction
    return threshold.beyond(np.max([it.furthest(side, most) for it in fits], axis=0))
