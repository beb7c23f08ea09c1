"""The finders for a generalised linear model."""

import numpy as np

from zamrobust.bounds.check.convex.half_widths import likelihood_threshold
from zamrobust.bounds.check.convex.likelihood_direct import Expansion, check_by_expansion
from zamrobust.bounds.check.convex.likelihood_general import check_by_slope
from zamrobust.bounds.check.convex.likelihood_problem import Anchor, Ball, LikelihoodProblem
from zamrobust.bounds.check.convex.shift_frames import Frames
from zamrobust.bounds.check.convex.thresholds import Range
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.find.best_bound import Outcome
from zamrobust.bounds.find.convex.anchors import BallTuner
from zamrobust.bounds.find.convex.finder import Attempt, Finder, Search
from zamrobust.bounds.find.convex.frame_choice import FrameChoice
from zamrobust.bounds.find.convex.sum_tuning import GAUSSIAN

# Each triple is for the sign, for classical errors and for a sandwich. These are the shares of the
# first-order count that each proof can reach, and the strides that a typical row may then shift.
_GENERAL_SHARES, _GENERAL_STRIDES = (1.0, 0.7, 0.7), (0.5, 0.35, 0.15)
_DIRECT_SHARES, _DIRECT_STRIDES = (1.0, 0.9, 0.9), (0.35, 0.3, 0.22)
_FIRST_SHARE = 0.7
_RADIUS_TRIES, _RADIUS_MARGIN, _HOPELESS = 3, 1.15, 1.25
_LOOSENESSES = {False: (1.0,), True: (1.0, 0.0, 3.0)}


def _kind(search: Search[LikelihoodProblem]) -> int:
    classical = search.claim.problem.estimand.model.covariance.classical
    return (1 if classical else 2) * search.claim.target.needs_se


class GeneralLikelihood(Finder[LikelihoodProblem]):
    """Does better than the direct proof when rows have high leverage, at several times the cost."""

    def __init__(self, problem: LikelihoodProblem) -> None:
        self.fit = Anchor(problem, np.zeros(problem.design.plain.whole.width))
        stride = np.inf if problem.loss.family == GAUSSIAN else 1.0
        super().__init__(problem, FrameChoice(problem.design, self.fit.score, stride))

    def needs_exact_cells(self, search: Search[LikelihoodProblem]) -> bool:
        return _kind(search) == 2

    def counts(self, search: Search[LikelihoodProblem], linear: int) -> Range:
        plain, choice, kind = self.design.plain, self.choice, _kind(search)
        count = first = min(_FIRST_SHARE * linear, search.most)
        widest = choice.stride * (self.design.weights.sum() / plain.whole.width) ** 0.5
        widest *= _GENERAL_STRIDES[kind]
        while count > 1 and choice.pull(plain.controls, choice.score, count) > widest:
            count *= 0.8
        return Range(count, _GENERAL_SHARES[kind] * linear if count == first else 1.25 * count)

    def attempts(self, search: Search[LikelihoodProblem], frames: Frames, count: float) -> Attempt:
        claim, choice, side = search.claim, self.choice, -search.claim.target.direction
        controls = choice.whitened(frames.controls, count)
        held = BallTuner(search, choice, controls, search.held_at(search.first_threshold))
        free = None
        if claim.target.needs_se:
            free = BallTuner(search, choice, choice.whitened(frames.whole, count), 0.0)

        def attempt(count: int) -> Outcome:
            ceiling = np.inf
            if free is None:
                threshold = claim.at_any_width(search.most)
            else:
                if not (refits := free.confine(count)).limit > 1:
                    return Outcome()
                loosenesses = _LOOSENESSES[search.tuning.thorough]
                threshold = likelihood_threshold(claim, refits, controls, count, loosenesses)
                if threshold.count < count:
                    count, ceiling = threshold.count, refits.limit
            if not 0 < -side * (moved := search.held_at(threshold.value)) < np.inf:
                return Outcome()
            held.move_to(moved)
            if not (inside := held.confine(count)).limit > 1:
                return Outcome()
            slope = held.slope(inside.statement, side, min(count, inside.limit))
            hope = min(slope.limit, ceiling, np.inf if inside.limit > count else inside.limit)
            return Outcome(check_by_slope(threshold, inside, slope) if slope.limit else None, hope)

        return attempt


class DirectLikelihood(Finder[LikelihoodProblem]):
    """A few passes over the rows, and nearly exact while no index moves far."""

    def __init__(self, general: GeneralLikelihood) -> None:
        super().__init__(general.problem, general.choice)
        self._fit = general.fit

    def counts(self, search: Search[LikelihoodProblem], linear: int) -> Range:
        design, whole, kind = self.design, self.design.plain.whole, _kind(search)
        pulls = best_totals(design.unit_lengths(whole, self._fit.score), search.most)
        stride = self.choice.stride * np.sqrt(design.weights.sum() / whole.width)
        capacity = float(np.searchsorted(pulls, _DIRECT_STRIDES[kind] * stride))
        count = min(_DIRECT_SHARES[kind] * linear, capacity)
        return Range(count, 1.1 * count)

    def attempts(self, search: Search[LikelihoodProblem], frames: Frames, count: float) -> Attempt:
        design, (controls, frame) = self.design, frames
        # Past the first count, the radius soon grows without limit.
        ceiling = 1.1 * count

        def attempt(count: int) -> Outcome:
            left = 1 - design.top(design.weights * frame.lengths**2, count)
            pull = best_totals(design.unit_lengths(frame, self._fit.score), count + 1)[-1]
            radius = pull / left if left > 0 else np.inf
            for _ in range(_RADIUS_TRIES):
                search.spend(1)
                expansion = Expansion(Ball(self._fit, frame, _RADIUS_MARGIN * radius), count)
                growth = expansion.radius / expansion.ball.radius
                if not 1 <= growth <= _HOPELESS:
                    break
                radius = growth * expansion.radius
            search.spend(4 * (search.claim.target.needs_se and growth < 1))
            loosenesses = _LOOSENESSES[search.tuning.thorough]
            proved, hope = check_by_expansion(
                search.claim, expansion, controls, search.most, loosenesses
            )
            return Outcome(proved, min(hope + 1, ceiling))

        return attempt
