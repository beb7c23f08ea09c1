"""Tunes the anchor, the coordinates and the radius of a ball that holds every refit."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.convex.likelihood_general import confined, confined_without_columns
from zamrobust.bounds.check.convex.likelihood_problem import Anchor, Ball, LikelihoodProblem
from zamrobust.bounds.check.convex.positive_sums import PositiveSum
from zamrobust.bounds.check.convex.shift_frames import ShiftFrame
from zamrobust.bounds.check.convex.thresholds import Holds
from zamrobust.bounds.find.best_bound import FAILURES
from zamrobust.bounds.find.convex.finder import Search
from zamrobust.bounds.find.convex.frame_choice import FrameChoice, settled, solved
from zamrobust.bounds.find.convex.sum_tuning import TunedSum

# The first radius is this many times the likely shift. The widest moves a row by so many strides.
_FIRST_SCALE, _WIDEST = 2.0, 2.0
# A larger radius is taken only if the count grows as this power of it: all else is harder within.
_LEAST_RETURN = 0.2
_BALANCE_STEP, _WIDEST_BALANCE = 1.6, 10.0
# How far a ball moves and bends towards a certificate's level set, and its least curvature.
_CENTRING, _SHAPING, _FLATTEST = 0.6, 0.22, 0.1


class _Trial(NamedTuple):
    """A ball that moves a typical row by `strides`."""

    holds: Holds[Ball]
    strides: float

    def beats(self, other: "_Trial", count: int) -> bool:
        own, theirs = self.holds.limit, other.holds.limit
        if max(own, theirs) > count:
            return own > count and (theirs <= count or self.strides < other.strides)
        return bool(own > theirs * max(self.strides / other.strides, 1) ** _LEAST_RETURN)


class BallTuner:
    """Balls near the least loss along a frame, with the coefficient `moved` from the estimate."""

    def __init__(
        self,
        search: Search[LikelihoodProblem],
        choice: FrameChoice,
        frame: ShiftFrame,
        moved: float,
    ) -> None:
        self._search, self._choice, self._frame = search, choice, frame
        problem = search.claim.problem
        start, index = moved * problem.design.along_regressor(), problem.design.index.values
        slopes, whole, steps = problem.loss.slopes, problem.design.plain.whole, search.tuning.rounds
        shift = settled(lambda moves: slopes(index + moves), whole, start, frame.free, steps)
        self._anchor, self._moved = Anchor(problem, shift), moved
        self._scale, self._widest, self._balance = _FIRST_SCALE, _WIDEST, 1.0

    def _step(self, shift: Floats) -> None:
        self._anchor = Anchor(self._anchor.problem, self._anchor.shift + shift)

    def _fitted(self, values: Floats) -> Floats:
        """The shift in `plain.whole` that fits them best, by the columns that move."""
        weights, free = self._anchor.information, self._frame.free
        shift = solved(self._choice.design.plain[free].rows, weights, weights * values)
        return shift if free else np.append(shift, 0)

    def _net_regressor(self) -> Floats:
        """The direction of a: the regressor net of the controls, in the anchor's weights."""
        design = self._choice.design
        return design.along_regressor() - self._fitted(design.regressor.values)

    def move_to(self, moved: float) -> None:
        if moved != self._moved:
            self._step((moved - self._moved) * self._net_regressor())
            self._moved = moved

    def _radii(self, count: int) -> tuple[float, float]:
        """The radius that `count` deletions are likely to need, and that of a typical stride."""
        frame, weights, score = self._frame, self._anchor.information, self._anchor.score
        squares, noise = weights @ frame.lengths**2, np.sqrt(score @ score / weights.sum())
        left = np.linalg.norm(score @ frame.rows) / 2 + 1e-3 * noise
        likely = (self._choice.pull(frame, score, count) + left) * frame.width / squares
        stride = self._choice.stride * np.sqrt(weights.sum() / squares)
        return likely, stride if np.isfinite(stride) else 1e3 * likely

    def confine(self, count: int) -> Holds[Ball]:
        """The smallest ball found that holds for `count` deletions, or else the nearest miss."""
        point = Ball(self._anchor, self._frame, 0.0)
        if not self._frame.width:
            return confined_without_columns(point)
        tuning, aim = self._search.tuning, 1.03 * count + 0.1
        best, limit = _Trial(Holds.never(point), np.inf), 0.0
        for tries_left in reversed(range(tuning.tries)):
            likely, stride = self._radii(count)
            ball = Ball(self._anchor, self._frame, min(self._scale * likely, self._widest * stride))
            tuned, trial = None, _Trial(Holds.never(ball), ball.radius / stride)
            with suppress(*FAILURES):
                tuned = TunedSum(self._search, ball, min(aim, 1.5 * limit or aim))
                trial = trial._replace(holds=confined(tuned.holds))
            limit, strides = trial.holds.limit, trial.strides
            if np.isinf(best.strides) or trial.beats(best, count):
                best = trial
            elif 0 < best.holds.limit <= count and strides > best.strides:
                self._widest = max(1.1 * best.strides, 0.3)
            growth = 0.5 if strides > 0.5 else 2.0
            if limit > 0:
                growth = np.clip(aim / limit, 0.6, 1.6) ** 0.8
            self._scale = ball.radius / likely * growth
            spare = 1.15 if tuning.thorough else 1.4 if strides > 0.25 else 2.5
            if not tries_left or count < limit < spare * aim:
                break
            if tuned:
                self._follow_level_set(tuned)
        self._anchor, self._frame = best.holds.statement.anchor, best.holds.statement.frame
        return best.holds

    def _follow_level_set(self, tuned: TunedSum) -> None:
        typical = np.trace(tuned.statement.total.matrix) / self._frame.width
        if tuned.quadratic is None or not typical > 0:
            return
        values, vectors = np.linalg.eigh(-tuned.quadratic.matrix)
        values = values.clip(_FLATTEST * typical)
        centre = vectors @ (tuned.quadratic.vector @ vectors / values)
        centre *= _CENTRING * tuned.statement.ball.radius / np.linalg.norm(2 * centre).clip(1)
        self._step(self._fitted(self._frame.rows @ centre))
        self._frame = self._frame.turned(vectors * (values / values.min()) ** -_SHAPING)

    def slope(self, ball: Ball, side: int, guess: float) -> Holds[PositiveSum]:
        """That the loss falls towards this side everywhere in the ball, with μ tuned."""
        plain, anchor, direction = self._choice.design.plain, ball.anchor, self._net_regressor()
        a = plain.whole.rows @ direction
        pulls = (a * anchor.information, anchor.score)
        sizes = [self._choice.pull(plain.controls, each, guess) for each in pulls]
        natural = sizes[0] / sizes[1] if min(sizes) > 0 else float(np.abs(a).mean())

        def attempt(balance: float) -> Holds[PositiveSum]:
            return TunedSum(self._search, ball, guess, side * direction, balance * natural).holds

        start, best = self._balance, attempt(self._balance)
        for factor in (_BALANCE_STEP, 1 / _BALANCE_STEP) if self._search.tuning.thorough else ():
            while best.limit < 1.1 * guess:
                balance = self._balance * factor
                if not 1 / _WIDEST_BALANCE < balance < _WIDEST_BALANCE:
                    break
                if not (other := attempt(balance)).limit > best.limit:
                    break
                best, self._balance = other, balance
            if self._balance != start:
                break
        return best
