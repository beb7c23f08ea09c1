"""Huber's refits whose cutoff lies between two others, measured from the fits at those two.

Residuals and shifts are in units of the cutoff (Lemmas 15 to 18).
"""

from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, ratio
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.convex.deletions import Deletions, unit_lengths
from zamrobust.bounds.convex.frame import Rounded, ShiftFrame
from zamrobust.bounds.convex.goals import Range
from zamrobust.bounds.convex.information import least_eigenvalue, solved_within, top_eigenvalue
from zamrobust.bounds.convex.scales import SCALE_TOLERANCE, Spread
from zamrobust.bounds.convex.terms import precision
from zamrobust.models.qr import gather, row_squares, weighted_gram

# Shifts may use up this share of the rows that the median has to spare. Deletions get the rest.
_CROSSING = 0.9
_RADIUS_TRIES, _RADIUS_MARGIN = 3, 1.4


class End(NamedTuple):
    """A cutoff, and a point of the model: its residuals over the cutoff, and its estimate."""

    cutoff: float
    residuals: Rounded
    estimate: float


def longest_sum(frame: ShiftFrame, sizes: Floats) -> float:
    """The most that Σ size·|z′δ| can be for |δ| ≤ 1, by Cauchy and Schwarz."""
    rows = np.flatnonzero(sizes)
    chosen, sizes = gather(frame.rows, rows), sizes[rows]
    bound = np.sqrt(sizes.sum() * top_eigenvalue(chosen, sizes))
    return float(min(bound, sizes @ frame.lengths[rows]) * (1 + precision(chosen.size)))


def _least_size(first: Floats, second: Floats) -> Floats:
    """The least absolute value of a number between these."""
    return np.asarray(np.maximum(np.minimum(first, second), -np.maximum(first, second)).clip(0))


class Segment:
    """The anchor's residuals v run linearly from one end's to the other's, as 1 / cutoff does.

    The frame's cells must be exact.
    """

    def __init__(self, ends: tuple[End, End], frame: ShiftFrame, deletions: Deletions) -> None:
        self._ends, self._frame, self._deletions = ends, frame, deletions
        self._in_cell = frame.cells.codes > 0
        first, second = (np.where(self._in_cell, 0, end.residuals.values) for end in ends)
        self._values = first, second
        self._blur = np.maximum(*(end.residuals.error for end in ends))
        self._least = _least_size(first, second)
        self._most = np.maximum(np.abs(first), np.abs(second))
        # A score lies within `sag` of its chord plus `lift`. A cell's may be anywhere.
        self._sag = sag = 1.0 * self._in_cell
        lift = np.zeros(frame.rows.shape[1])
        for kink in (-1, 1):
            rows = np.flatnonzero((first > kink) != (second > kink))
            half = 0.5 / (1 / np.abs(first[rows] - kink) + 1 / np.abs(second[rows] - kink))
            sag[rows] += half
            lift += kink * gather(frame.rows, rows).T @ half
        self._sums = lift + [values.clip(-1, 1) @ frame.rows for values in self._values]
        self._rounding = float(frame.error.sum() + 8 * precision(len(sag)) * frame.lengths.sum())
        """The most that rounding adds to a sum of scores times z."""
        self._stray = float(np.sqrt(row_squares(self._sums).max())) + longest_sum(frame, sag)

    def _reach(self, radius: float) -> tuple[Floats, Floats]:
        """ρ, and the part ζ of it that is rounding."""
        blur = self._blur + radius * self._frame.error
        return radius * self._frame.lengths + blur, blur

    def _scores(self, reach: Floats) -> tuple[Floats, Floats]:
        """The middle and half-width of each score's range. Both are zero in cells."""
        low = (np.minimum(*self._values) - reach).clip(-1, 1)
        high = (np.maximum(*self._values) + reach).clip(-1, 1)
        half = (high - low) / 2
        half[self._in_cell] = 0
        return (low + high) / 2, half

    def _radii(self, radius: float, most: int) -> Floats:
        """Lemma 15: for each count up to `most`, a bound on |δ| that holds if below `radius`."""
        frame, deletions, (reach, blur) = self._frame, self._deletions, self._reach(radius)
        weights = np.minimum((1 - self._most).clip(0) / reach, ~self._in_cell)
        stiffness = least_eigenvalue(frame.rows, weights)
        if not stiffness > 0:
            return np.full(1, np.inf)
        pulls = deletions.sums(np.minimum(self._most + reach, ~self._in_cell) * frame.lengths)
        if deletions.groups is not None:
            middle, half = self._scores(reach)
            sums = unit_lengths(frame, deletions, middle)
            pulls = np.minimum(pulls, sums + deletions.sums(half * frame.lengths))
        stray = self._stray + self._rounding + blur @ frame.lengths
        return np.asarray((stray + top_sums(pulls, most)) / stiffness)

    def radius(self, count: int) -> float:
        """A bound on |δ| after `count` deletions, or infinity."""
        lengths = np.minimum(self._most, 1) * self._frame.lengths
        radius = (self._stray + self._deletions.top(lengths, count)) / np.mean(self._most < 1)
        for _ in range(_RADIUS_TRIES):
            trial = _RADIUS_MARGIN * radius + self._rounding
            radius = float(self._radii(trial, count)[-1])
            if radius < trial or np.isinf(radius):
                return radius
        return np.inf

    def _bends(self, distances: Floats, reach: Floats) -> Floats:
        """The most of a shift, as a share of it, that lies past a kink at this distance."""
        return np.asarray((1 - ratio(distances.clip(0), reach)).clip(0) * ~self._in_cell)

    def limit(self, side: int, multiple: float, most: int) -> int:
        """Lemma 16: the count below which all these cutoffs are too low (side −1) or too high."""
        frame, deletions, level = self._frame, self._deletions, 1 / multiple
        distances = self._least - level if side < 0 else level - self._most
        distances -= SCALE_TOLERANCE + self._blur
        distances[self._in_cell] = 0
        spare = np.count_nonzero(distances > 0) - len(distances) / 2
        if (crossing := int(_CROSSING * spare)) < 0 or spare <= 0:
            return 0
        beyond = np.flatnonzero(distances > 0)
        radius = np.partition(distances[beyond] / frame.reach(1)[beyond], crossing)[crossing]
        nearest = np.partition(distances[beyond], crossing // 2)[crossing // 2]
        weights = (distances >= nearest) / np.maximum(distances, nearest) ** 2
        moment = np.sqrt(top_eigenvalue(frame.rows, weights)) + np.sqrt(weights @ frame.error**2)
        radius = max(radius, np.sqrt(crossing / 2) / moment) * (1 - precision(frame.rows.size))
        confined = np.count_nonzero(self._radii(radius, most) < radius)
        return int(min(confined, np.count_nonzero(deletions.lost(most) < 2 * (spare - crossing))))

    def rules_out_lower(self, count: int, multiple: float) -> bool:
        """Lemma 17: whether no refit has a cutoff below this one. The two ends must be the same."""
        radius = self.radius(count)
        if not np.isfinite(radius):
            return False
        frame, values, sizes = self._frame, self._values[0], self._most
        reach, blur = self._reach(radius)
        bends = self._bends(np.abs(sizes - 1), reach) / 2
        slopes, loads = values * np.where(sizes < 1, 1 - bends, bends), sizes * bends
        moved = np.linalg.norm(slopes @ frame.rows) + longest_sum(frame, loads)
        moved += precision(frame.rows.size) * np.abs(slopes) @ frame.lengths
        gap = min(
            sizes @ (1 - (sizes - reach).clip(-1, 1)),
            sizes @ (1 - sizes).clip(0) + radius * moved + (np.abs(slopes) + loads) @ blur,
        )
        gap += np.sum(0.25 + 2 * reach[self._in_cell]) + 3 * blur.sum()
        half = int(len(sizes) - self._deletions.lost(count)[-1] + 1) // 2
        cost = (1 - 1 / multiple - SCALE_TOLERANCE) * np.partition(sizes, half - 1)[:half].sum()
        return bool(cost > gap * (1 + 4 * precision(len(sizes))))

    def spread(self, radius: float, lost: int) -> Spread:
        """Of the refits within the radius that lose up to so many rows."""
        reach, in_cell = self._reach(radius)[0] + SCALE_TOLERANCE, self._in_cell
        low, high = (end.cutoff for end in self._ends)
        first, second = low * self._values[0], high * self._values[1]
        least = (_least_size(first, second) - high * reach).clip(0, low)
        most = (np.maximum(np.abs(first), np.abs(second)) + high * reach).clip(high * in_cell, high)
        inside = (self._most + reach < 1) & ~in_cell, self._least - reach <= 1
        return Spread(
            Range(float(least @ least - lost * low**2), float(most @ most)),
            Range(int(np.count_nonzero(inside[0])) - lost, int(np.count_nonzero(inside[1]))),
        )

    def furthest(self, side: int, radius: float, most: int) -> Floats:
        """Lemma 18: for each count up to `most`, the most that side·estimate is in the radius."""
        frame, (reach, blur) = self._frame, self._reach(radius)
        inlier = (self._least + self._most < 2) & ~self._in_cell
        bends = self._bends(np.where(inlier, 1 - self._most, self._least - 1), reach) / 2
        gram = weighted_gram(frame.rows, np.abs(inlier - bends))
        direction, miss = solved_within(gram, side * frame.coefficient, frame.rows.size)
        pulls, length = frame.rows @ direction, np.linalg.norm(direction)
        sizes = np.abs(pulls)
        stray = (self._sums @ direction).max() + sizes @ (self._sag + 2 * blur)
        stray += radius * (longest_sum(frame, sizes * bends) + miss) + length * self._rounding
        middle, half = self._scores(reach)
        gains = self._deletions.sums(sizes * half - pulls * middle).clip(0)
        moves = (stray + top_sums(gains, most)).clip(0) * self._ends[1].cutoff
        return np.asarray(max(side * end.estimate for end in self._ends) + moves)
