"""The direct bound for Huber regression, which follows the refit's own equations (Theorem 6)."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.convex.deletions import Deletions, unit_lengths
from zamrobust.bounds.convex.frame import Rounded, ShiftFrame
from zamrobust.bounds.convex.goals import UNKNOWN, ConvexGoal, ConvexProblem, Range
from zamrobust.bounds.convex.huber import HuberProblem
from zamrobust.bounds.convex.scales import Scales
from zamrobust.bounds.convex.search import Outcome
from zamrobust.bounds.convex.segments import End, Segment
from zamrobust.bounds.convex.terms import precision
from zamrobust.models.qr import weighted_gram

# The count to try first: a share of the first-order count, if it would shift a typical row by no
# more than so many cutoffs.
_FIRST_SHARE, _FIRST_SHIFT = 0.75, 0.12
# The lowest cutoffs to try, in median residuals, and the highest, as gaps.
_LOWEST, _HIGHEST = (0.8, 0.5), (0.4, 0.9, 2.0)
# A step inwards shortens the gap by at most this much, and keeps a share of it in this range.
_LONGEST_STEP, _LEAST_KEPT, _MOST_KEPT = 0.45, 0.25, 0.8
# No gap is narrowed below the first, and a range that is longer than the second is split.
_CLOSE, _LONG = 0.03, 0.15
# Limits are found up to this many times the count, to aim the next step and to serve other targets.
_FORESIGHT = 8
_NEWTON_STEPS, _SETTLED, _TRACE = 6, 0.1, 0.01


class _Step(NamedTuple):
    """Fewer than `limit` deletions leave no refit with a gap between these two.

    A gap is the distance of a log cutoff from the full sample's, to one side.
    """

    inner: float
    outer: float
    limit: float


class _Cutoffs:
    """What is known of the refits' cutoffs. It serves every count and every target."""

    def __init__(self, scales: Scales, frame: ShiftFrame, deletions: Deletions) -> None:
        self._scales, self.frame, self.deletions = scales, frame, deletions
        self._steps: dict[int, list[_Step]] = {-1: [], 1: []}
        self._shifts: dict[float, Floats] = {0.0: np.zeros(frame.rows.shape[1])}
        self._out_of_reach = np.inf

    def _settle(self, cutoff: float, shift: Floats) -> Floats:
        """Newton steps towards the fit outside cells. The proofs hold wherever they stop."""
        rows, outside, last = self.frame.rows, self.frame.cells.codes == 0, np.inf
        best, inverse = shift, None
        for _ in range(_NEWTON_STEPS):
            residuals = self._scales.residuals.values - rows @ shift
            gradient = (residuals.clip(-cutoff, cutoff) * outside) @ rows
            if not (length := float(np.linalg.norm(gradient))) < last:
                break
            best, last = shift, length
            # What is left counts for less than a small share of one deleted row.
            if length < _SETTLED * cutoff * np.sqrt(len(shift) / len(rows)):
                break
            if inverse is None:
                weights = (np.abs(residuals) < cutoff) * outside + _TRACE
                inverse = np.linalg.inv(weighted_gram(rows, weights))
            shift = shift + inverse @ gradient
        return best

    def _end(self, place: float) -> End:
        """The end whose log cutoff is `place` above the full sample's."""
        scales, frame = self._scales, self.frame
        cutoff = scales.cutoff * np.exp(place)
        if np.isinf(place):
            return End(cutoff, Rounded(0 * frame.error, 0 * frame.error), scales.estimate)
        if place not in self._shifts:
            nearest = min(self._shifts, key=lambda known: abs(known - place))
            self._shifts[place] = self._settle(cutoff, self._shifts[nearest])
        shift = self._shifts[place]
        values, error = scales.residuals.plus(-1, frame.at(shift))
        residuals = Rounded(values / cutoff, (error + precision(0) * np.abs(values)) / cutoff)
        return End(cutoff, residuals, scales.estimate + float(frame.coefficient @ shift))

    def segment(self, *places: float) -> Segment:
        self.deletions.work.spend(self.deletions.pass_cost)
        ends = [self._end(place) for place in sorted(places)]
        return Segment((ends[0], ends[-1]), self.frame, self.deletions)

    def _step(self, side: int, inner: float, outer: float, count: int) -> _Step:
        multiple = self._scales.multiple
        if side < 0 and np.isinf(outer):
            limit = (count + 1) * self.segment(-inner).rules_out_lower(count, multiple)
        else:
            limit = self.segment(side * inner, side * outer).limit(
                side, multiple, _FORESIGHT * count
            )
        self._steps[side].append(_Step(inner, outer, limit))
        return self._steps[side][-1]

    def _inwards(self, side: int, last: _Step, count: int) -> Iterator[float]:
        """Gaps to try after this step, each only if the one before has failed."""
        gap, steps = last.inner, self._steps[side]
        if np.isinf(gap):
            yield from _HIGHEST if side > 0 else np.log(self._scales.multiple / np.array(_LOWEST))
            return
        # A step's limit is about in proportion to its inner gap.
        kept = 1.05 * count / last.limit if side > 0 or last.outer < np.inf else 0.0
        kept = max(kept, _LEAST_KEPT, 1 - _LONGEST_STEP / gap)
        while gap > _CLOSE and kept < _MOST_KEPT:
            yield gap * kept
            kept = max(
                kept + 0.1, min(1.1 * kept * count / max(steps[-1].limit, 1), 0.5 + kept / 2)
            )

    def _gap(self, side: int, count: int) -> float:
        """The narrowest that a few more steps can prove for this count, or infinity."""
        last = _Step(np.inf, np.inf, np.inf)
        while True:
            gap = last.inner
            known = sorted(step for step in self._steps[side] if step.inner < gap <= step.outer)
            tried = {step.inner for step in known if step.outer == gap < np.inf}
            inners = (it for it in self._inwards(side, last, count) if it not in tried)
            fresh = (self._step(side, inner, gap, count) for inner in inners)
            if not (found := next((it for it in chain(known, fresh) if it.limit > count), None)):
                return gap
            last = found

    def places(self, count: int) -> list[float]:
        """The ends of segments that hold every refit's cutoff. Empty if there are none."""
        if count >= self._out_of_reach:
            return []
        if np.isinf(low := self._gap(-1, count)) or np.isinf(high := self._gap(1, count)):
            self._out_of_reach = count
            return []
        return np.linspace(-low, high, 2 + int(np.sqrt((low + high) / _LONG))).tolist()


class DirectHuberProblem(ConvexProblem):
    """Much quicker than the `dual` proof, and tighter unless some rows have high leverage."""

    def __init__(self, dual: HuberProblem) -> None:
        self.design, self.score, self.stride = dual.design, dual.score, dual.stride
        self._scales, self._critical = dual.scales, dual.critical
        self._cutoffs: _Cutoffs | None = None

    def first_count(self, goal: ConvexGoal, deletions: Deletions, linear: int) -> float:
        frame = self.design.whole
        pulls = top_sums(unit_lengths(frame, deletions, np.sign(self.score)), deletions.most)
        capacity = np.searchsorted(pulls, _FIRST_SHIFT / np.sqrt(np.mean(frame.lengths**2)))
        return min(_FIRST_SHARE * linear, float(capacity))

    def needs_exact_cells(self, goal: ConvexGoal) -> bool:
        return True

    def trial(
        self, goal: ConvexGoal, frames: Sequence[ShiftFrame], deletions: Deletions, count: float
    ) -> Callable[[int], Outcome]:
        design, side = self.design, goal.direction
        if not (frames[1].exact and self._scales.cutoff > 0):
            raise UnprovableError
        if self._cutoffs is None or self._cutoffs.frame is not frames[1]:
            self._cutoffs = _Cutoffs(self._scales, frames[1], deletions)
        cutoffs = self._cutoffs
        cutoffs.deletions = deletions

        # Well past the first count, the lowest cutoffs cannot be ruled out.
        ceiling = 1.4 * count

        def attempt(count: int) -> Outcome:
            spreads, furthest = [], np.full(deletions.most + 1, -np.inf)
            for places in pairwise(cutoffs.places(count)):
                segment = cutoffs.segment(*places)
                if not np.isfinite(radius := segment.radius(count)):
                    return Outcome(0, 0)
                furthest = np.maximum(furthest, segment.furthest(side, radius, deletions.most))
                spreads.append(segment.spread(radius, int(deletions.lost(count)[-1])))
            if not spreads:
                return Outcome(0, 0.4 * count)
            half_width = UNKNOWN
            if goal.end:
                error = self._scales.standard_error(spreads, design, frames[0], deletions, count)
                half_width = Range(*(self._critical * end for end in error))
            limit = int(np.sum(furthest < side * goal.threshold(half_width)))
            return Outcome(min(limit, count + 1), min(limit, ceiling))

        return attempt
