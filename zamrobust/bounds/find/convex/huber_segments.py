"""The finder for Huber's direct theorem: segments that close in on the full sample's cutoff."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.convex.huber_direct import (
    End,
    Excluded,
    Segment,
    SegmentFits,
    check_by_segments,
)
from zamrobust.bounds.check.convex.huber_problem import HuberProblem
from zamrobust.bounds.check.convex.shift_frames import Frames, ShiftFrame
from zamrobust.bounds.check.convex.thresholds import Holds, Range
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.find.best_bound import FAILURES, Outcome
from zamrobust.bounds.find.convex.finder import Attempt, Finder, Search
from zamrobust.bounds.find.convex.frame_choice import settled
from zamrobust.bounds.find.convex.huber_knots import TRACE, GeneralHuber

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
# Shifts may use up this share of the rows that the median has to spare. Deletions get the rest.
_CROSSING = 0.9
_RADIUS_TRIES, _RADIUS_MARGIN = 3, 1.4
_NEWTON_STEPS = 3


class _Step(NamedTuple):
    """The cutoffs between two gaps. A gap is a log cutoff's distance from the full sample's."""

    inner: float
    outer: float
    excluded: Holds[Excluded] | None = None

    @property
    def limit(self) -> float:
        return self.excluded.limit if self.excluded else 0


def confine(segment: Segment, count: int) -> SegmentFits:
    """The fits with a radius that holds, if a few tries find one."""
    lengths = np.minimum(segment.most, 1) * segment.frame.lengths
    radius = segment.imbalance + segment.problem.design.top(lengths, count)
    radius /= np.mean(segment.most < 1)
    for _ in range(_RADIUS_TRIES):
        fits = SegmentFits(segment, _RADIUS_MARGIN * radius + segment.sum_error, count)
        if fits.confined or np.isinf(radius := fits.radius):
            break
    return fits


class _Cutoffs:
    """What is known of the refits' cutoffs. It serves every count and every target."""

    def __init__(self, search: Search[HuberProblem], frame: ShiftFrame, cutoff: float) -> None:
        self.search, self.frame, self._cutoff = search, frame, cutoff
        self._problem, self._out_of_reach = search.claim.problem, np.inf
        self._steps: dict[int, list[_Step]] = {-1: [], 1: []}
        self._shifts: dict[float, Floats] = {it: np.zeros(frame.width) for it in (0.0, np.inf)}

    def _end(self, place: float) -> End:
        """The end whose log cutoff is `place` above the full sample's, fitted outside cells."""
        cutoff, outside = self._cutoff * np.exp(place), ~self.frame.in_cell

        def slopes(moves: Floats) -> tuple[Floats, Floats]:
            residuals = self._problem.residuals.values - moves
            weights = (np.abs(residuals) < cutoff) * outside + TRACE
            return residuals.clip(-cutoff, cutoff) * outside, weights

        if place not in self._shifts:
            start = self._shifts[min(self._shifts, key=lambda known: abs(known - place))]
            self._shifts[place] = settled(slopes, self.frame, start, True, _NEWTON_STEPS)
        return cutoff, self._shifts[place]

    def segment(self, *places: float) -> Segment:
        self.search.spend(1)
        return Segment(self._problem, self.frame, self._end(min(places)), self._end(max(places)))

    def _step(self, side: int, inner: float, outer: float, count: int) -> _Step:
        excluded = None
        with suppress(*FAILURES):
            if side < 0 and np.isinf(outer):
                excluded = confine(self.segment(-inner), count).excludes_lower()
            else:
                segment = self.segment(side * inner, side * outer)
                excluded = segment.excludes(side, _CROSSING, _FORESIGHT * count)
        self._steps[side].append(_Step(inner, outer, excluded))
        return self._steps[side][-1]

    def _inwards(self, side: int, last: _Step, count: int) -> Iterator[float]:
        """Gaps to try after this step, each only if the one before has failed."""
        gap, steps = last.inner, self._steps[side]
        if np.isinf(gap):
            yield from _HIGHEST if side > 0 else np.log(self._problem.multiple / np.array(_LOWEST))
            return
        # A step's limit is about in proportion to its inner gap.
        kept = 1.05 * count / last.limit if side > 0 or last.outer < np.inf else 0.0
        kept = max(kept, _LEAST_KEPT, 1 - _LONGEST_STEP / gap)
        while gap > _CLOSE and kept < _MOST_KEPT:
            yield gap * kept
            kept = max(
                kept + 0.1, min(1.1 * kept * count / max(steps[-1].limit, 1), 0.5 + kept / 2)
            )

    def _path(self, side: int, count: int) -> list[_Step]:
        """Steps from infinity to the narrowest gap that a few more can prove for this count."""
        path = [_Step(np.inf, np.inf)]
        while True:
            gap = path[-1].inner
            known = [step for step in self._steps[side] if step.inner < gap <= step.outer]
            known.sort(key=lambda step: step[:2])
            tried = {step.inner for step in known if step.outer == gap < np.inf}
            inners = (it for it in self._inwards(side, path[-1], count) if it not in tried)
            fresh = (self._step(side, inner, gap, count) for inner in inners)
            if not (found := next((it for it in chain(known, fresh) if it.limit > count), None)):
                return path[1:]
            path.append(found)

    def partition(self, count: int) -> tuple[list[Holds[Excluded]], list[float]]:
        """The cutoffs that are ruled out, and the ends of segments for the rest, or nothing."""
        lows = self._path(-1, count) if count < self._out_of_reach else []
        if not (lows and (highs := self._path(1, count))):
            self._out_of_reach = min(count, self._out_of_reach)
            return [], []
        low, high = lows[-1].inner, highs[-1].inner
        places = np.linspace(-low, high, 2 + int(np.sqrt((low + high) / _LONG)))
        return [it.excluded for it in lows + highs if it.excluded], places.tolist()


class DirectHuber(Finder[HuberProblem]):
    """Much quicker than the general proof, and tighter unless some rows have high leverage."""

    def __init__(self, general: GeneralHuber) -> None:
        super().__init__(general.problem, general.choice)
        self._cutoff = general.cutoff
        self._cutoffs: _Cutoffs | None = None

    def counts(self, search: Search[HuberProblem], linear: int) -> Range:
        frame = self.design.plain.whole
        pulls = best_totals(
            self.design.unit_lengths(frame, np.sign(self.choice.score)), search.most
        )
        capacity = np.searchsorted(pulls, _FIRST_SHIFT / np.sqrt(np.mean(frame.lengths**2)))
        count = min(_FIRST_SHARE * linear, float(capacity))
        return Range(count, 1.4 * count)

    def attempts(self, search: Search[HuberProblem], frames: Frames, count: float) -> Attempt:
        if self._cutoffs is None or self._cutoffs.frame is not frames.whole:
            self._cutoffs = _Cutoffs(search, frames.whole, self._cutoff)
        cutoffs = self._cutoffs
        # Well past the first count, the lowest cutoffs cannot be ruled out.
        cutoffs.search, ceiling = search, 1.4 * count

        def attempt(count: int) -> Outcome:
            excluded, places = cutoffs.partition(count)
            if not places:
                return Outcome(None, 0.4 * count)
            fits = [confine(cutoffs.segment(*ends), count) for ends in pairwise(places)]
            proved, hope = check_by_segments(
                search.claim, excluded, fits, frames.controls, search.most
            )
            return Outcome(proved, min(hope + 1, ceiling))

        return attempt
