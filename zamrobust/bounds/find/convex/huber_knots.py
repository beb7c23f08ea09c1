"""The finder for Huber's general theorem: knots, their widths, and the room of each row."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.convex.huber_duals import Corrected, Duals, Feasible, Knot, scores_of
from zamrobust.bounds.check.convex.huber_general import Stretch, check_by_duality, refit_scales
from zamrobust.bounds.check.convex.huber_problem import HuberProblem
from zamrobust.bounds.check.convex.shift_frames import Frames, ShiftFrame
from zamrobust.bounds.check.convex.thresholds import Holds, Range
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.find.best_bound import Outcome
from zamrobust.bounds.find.convex.finder import Attempt, Finder, Search
from zamrobust.bounds.find.convex.frame_choice import FrameChoice, settled

TRACE = 0.01
"""Outliers keep this much weight, so that a Newton step can move in every direction."""
_NEWTON_STEPS, _SHAPINGS = 4, 3
# In log cutoffs: the space between knots, and the span of the knots that share their weights.
_WIDEST_STEP, _FINEST_STEP, _SPAN = 0.1, 0.01, 0.25
# The count to try first, as shares of the first-order count and of the units for each coefficient.
_FIRST_SHARE, _CAPACITY = 0.2, {False: 0.08, True: 0.18}
# The slope lemma's steps, as shares of the distance to the threshold.
_STEP_SHARES = np.array([1.0, 0.7, 0.45, 0.25])
# The outermost knots may use up these shares of what it costs to reach a zero or infinite scale.
_LOW_SHARE, _HIGH_SHARE = 0.24, 0.7
# Wider scores may raise the first share to this. No width is raised past so many cutoffs.
_WIDENED_SHARE, _WIDEST = 0.8, 2.0
_WIDENINGS, _MARGIN, _STEEPNESS = 3, 1.3, 1.35
_LADDER = 1.05 ** np.arange(2, 70)
# Pairs of rows: the most that a quick and a thorough proof compare, and those in one round.
_MOST_PAIRS, _ROUND = {False: 2e6, True: 2e8}, 1e7


class _Widening(NamedTuple):
    """For each row, a cutoff whose slack its score keeps, and a first guess at its room."""

    floors: Floats
    room: Floats


def _widths(cutoff: float, floors: Floats) -> Floats:
    """Widths that leave as much slack in the scores as cutoffs of `floors` would, or more."""
    return np.asarray(np.maximum(cutoff, (cutoff + floors) / 2))


def _shaped(knots: list[Knot], frame: ShiftFrame, room: Floats) -> Duals:
    """Duals in which each row's room is about in proportion to its length."""
    for _ in range(_SHAPINGS):
        room = (duals := Duals(knots, frame, room)).turned.lengths
    return duals


class GeneralHuber(Finder[HuberProblem]):
    """Does better than the direct proof when rows have high leverage, at several times the cost."""

    def __init__(self, problem: HuberProblem) -> None:
        self._residuals, self._sizes = problem.residuals.values, np.abs(problem.residuals.values)
        self.cutoff = cutoff = problem.multiple * float(np.median(self._sizes))
        score = self._residuals.clip(-cutoff, cutoff) / (np.mean(self._sizes <= cutoff) + TRACE)
        super().__init__(problem, FrameChoice(problem.design, score, cutoff / 6))

    def counts(self, search: Search[HuberProblem], linear: int) -> Range:
        units = self.design.units.count / self.design.plain.whole.width
        count = min(_FIRST_SHARE * linear, _CAPACITY[search.tuning.thorough] * units)
        count *= 0.85 if search.claim.target.needs_se else 1
        return Range(count, count)

    def _half(self, count: float, in_cell: Bools) -> int:
        return max(int((len(in_cell) - self.choice.rows_in(count)) / 2 - in_cell.sum()), 1)

    def _affordable(
        self, count: float, in_cell: Bools, share: float
    ) -> Callable[[float, Floats], bool]:
        """Whether scores of given widths use less than this share of the cost of a zero scale."""
        sizes, half = self._sizes[~in_cell], self._half(count, in_cell)
        cost = share * (1 - 1 / self.problem.multiple) * np.sort(sizes)[:half].sum()

        def affordable(cutoff: float, floors: Floats) -> bool:
            scores = scores_of(sizes, cutoff, _widths(cutoff, floors[~in_cell]))
            return bool(sizes @ (1 - scores) + in_cell.sum() * cutoff / 4 < cost)

        return affordable

    def _span(self, count: float, in_cell: Bools) -> Range:
        """Cutoffs whose scores should rule out all those beyond."""
        sizes, affordable = self._sizes, self._affordable(count, in_cell, _LOW_SHARE)
        room = _HIGH_SHARE * self._half(count, in_cell) / self.problem.multiple**2 - in_cell.sum()
        lows, highs = self.cutoff / _LADDER, self.cutoff * _LADDER
        low = next((it for it in lows if affordable(it, 0 * sizes)), lows[-1])
        high = next((it for it in highs if np.sum((sizes / it).clip(max=1) ** 2) < room), highs[-1])
        return Range(low / 1.05, high)

    def _widening(self, low: float, frame: ShiftFrame, count: int) -> _Widening:
        """Rows of high leverage get more slack, so that they can make up for deleted peers."""
        affordable = self._affordable(count, frame.in_cell, _WIDENED_SHARE)
        floors, room, level = 0 * self._sizes, frame.lengths, low
        for _ in range(_WIDENINGS):
            knot = Knot(self.problem, low, _widths(low, floors), 0 * self.design.along_regressor())
            duals = _shaped([knot], frame, room)
            needed = best_totals(duals.pulls(duals.frame, 1, duals.radius)[1], count)[-1]
            room = duals.frame.reach(1)
            level = min(_MARGIN * level * needed / duals.radius, self.cutoff)
            shape = (room / np.median(room)) ** _STEEPNESS
            for _ in _LADDER:
                floors = np.fmin(level * shape, _WIDEST * self.cutoff) * ~frame.in_cell
                if affordable(low, floors):
                    break
                level /= 1.05
        return _Widening(floors, room)

    def _knot(self, cutoff: float, floors: Floats, start: Floats, free: bool) -> Knot:
        widths = _widths(cutoff, floors)

        def slopes(moves: Floats) -> tuple[Floats, Floats]:
            residuals = self._residuals - moves
            weights = cutoff / widths * (np.abs(residuals) <= widths) + TRACE
            return cutoff * scores_of(residuals, cutoff, widths), weights

        shift = settled(slopes, self.design.plain.whole, start, free, _NEWTON_STEPS)
        return Knot(self.problem, cutoff, widths, shift)

    def _stretches(
        self,
        search: Search[HuberProblem],
        span: Range,
        step: float,
        moved: float,
        frame: ShiftFrame,
        widening: _Widening,
        count: int,
    ) -> Iterator[Stretch]:
        """Covers a span of cutoffs. Unless the frame is free, the coefficient is held `moved`."""
        (floors, room), shift = widening, moved * self.design.along_regressor()
        width, angles = np.log(span.high / span.low), None
        ranges = list(pairwise(np.geomspace(*span, 2 + int(width / step))))
        for run in np.array_split(ranges, min(1 + int(width / _SPAN), len(ranges))):
            knots = []
            for low, high in run:
                knots.append(self._knot(float(np.sqrt(low * high)), floors, shift, frame.free))
                shift = knots[-1].shift
            search.spend(1 + len(knots) / 2)
            duals = _shaped(knots, frame, room)
            room, feasible = duals.frame.reach(1), duals.in_ball(search.most)
            if feasible.limit <= count:
                feasible, angles = _by_pairs(search, feasible, frame, count, angles)
            scores = Corrected(feasible, count)
            require(count := scores.count)
            yield from (
                Stretch(scores, it, Range(*ends)) for it, ends in zip(knots, run, strict=True)
            )

    def attempts(self, search: Search[HuberProblem], frames: Frames, count: float) -> Attempt:
        controls, whole = self.choice.whitened(frames.controls, count), frames.whole
        span, se = self._span(count, whole.in_cell), self.problem.estimand.full.se

        def attempt(count: int) -> Outcome:
            widening = self._widening(span.low, whole, count)
            free = self._stretches(search, span, _WIDEST_STEP, 0.0, whole, widening, count)
            scales = refit_scales(search.claim, list(free), controls)
            moved = search.held_at(scales.threshold.value)
            require(0 < search.claim.target.direction * moved < np.inf)
            step = np.clip(abs(moved) / se / len(whole.rows) ** 0.5, _FINEST_STEP, _WIDEST_STEP)
            held = self._stretches(
                search, scales.cutoffs, step, moved, controls, widening, scales.threshold.count
            )
            proved = check_by_duality(scales, held, list(abs(moved) * _STEP_SHARES))
            return Outcome(proved, 1.6 * count if proved.count == count else proved.count)

        return attempt


def _by_pairs(
    search: Search[HuberProblem],
    best: Holds[Feasible],
    frame: ShiftFrame,
    count: int,
    angles: Floats | None,
) -> tuple[Holds[Feasible], Floats | None]:
    """Gives each row the room that pairs last showed it to need: `angles` times its length."""
    duals = best.statement.duals
    pairs = np.count_nonzero(duals.weights) * len(duals.room)
    if duals.problem.design.units.groups is not None or pairs > _MOST_PAIRS[search.tuning.thorough]:
        return best, angles
    room: Floats | None = None if angles is None else angles * duals.frame.reach(1)
    for _ in range(search.tuning.tries):
        if best.limit > count or search.work.left <= 0:
            break
        search.work.spend(1 + pairs / _ROUND)
        duals = duals if room is None else Duals(duals.knots, frame, room)
        other, room = duals.by_pairs(count)
        best, angles = max(best, other, key=lambda it: it.limit), room / duals.frame.reach(1)
    return best, angles
