"""A likelihood's terms φ(s) = (a − μs)·ψ(s), and what lies below them."""

from dataclasses import dataclass

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.convex.rates import ceilings, rates, single_peaked
from zamrobust.bounds.check.convex.shift_frames import ShiftFrame
from zamrobust.bounds.check.kernel.rounding import MARGIN
from zamrobust.bounds.check.kernel.sphere import Parabola
from zamrobust.models.glm.families import Binomial, Family, PowerVariance

# Over a shorter reach, the rates alone bound the mean information closely.
_SHORT = 0.4
TRUSTED = 12.0
"""Growth by more than e to this power would lift the information's error above the margin."""


def excess_growth(x: Floats) -> Floats:
    """E(x) = (eˣ − 1 − x) / x², which is positive and rises. Past `TRUSTED` it is infinite."""
    growth = (np.expm1(x) - x) / (x * x)
    small = np.flatnonzero(np.abs(x) < 1e-3)
    growth[small] = 0.5 + x[small] * (1 / 6 + x[small] / 24)
    growth[x >= TRUSTED] = np.inf
    return np.asarray(growth)


@dataclass(frozen=True, eq=False)
class LikelihoodLoss:
    """The rows of positive weight."""

    family: Family
    outcome: Floats
    weights: Floats

    def take(self, rows: Ints | slice) -> "LikelihoodLoss":
        return LikelihoodLoss(self.family, self.outcome[rows], self.weights[rows])

    def slopes(self, index: Floats) -> tuple[Floats, Floats]:
        """The score ψ and the observed information w."""
        terms, weights = self.family.terms(self.outcome, index), self.weights
        return weights * terms.score, weights * terms.observed

    def masses(self, frame: ShiftFrame) -> Floats:
        """The mass lemma: each cell's mass, or infinity where the lemma does not apply."""
        logit, cells = self.family == Binomial("logit"), frame.cells
        canonical = logit or self.family == PowerVariance(1, log_link=True)
        if cells.empty or not (canonical and frame.exact):
            return np.full(cells.count - 1, np.inf)
        successes = cells.sums(self.weights * self.outcome)[1:]
        failures = cells.sums(self.weights * (1 - self.outcome))[1:] if logit else np.inf
        return np.minimum(successes, failures)


@dataclass(frozen=True, eq=False)
class ScoreTerms:
    """The bounds hold for any true a within `error` of `regressor`. The `balance` is μ > 0."""

    loss: LikelihoodLoss
    index: Floats
    regressor: Floats
    error: Floats
    balance: float

    def take(self, rows: Ints | slice) -> "ScoreTerms":
        arrays = (self.index[rows], self.regressor[rows], self.error[rows])
        return ScoreTerms(self.loss.take(rows), *arrays, self.balance)

    def below(self, centre: Floats | float, reach: Floats, blur: Floats) -> Parabola:
        """The parabola lemma: below φ(centre + t + e), for |t| ≤ reach and any error |e| ≤ blur."""
        loss, balance, span = self.loss, self.balance, reach + blur
        index, factor = self.index + centre, self.regressor - balance * centre
        score, information = loss.slopes(index)
        least, most = rates(loss.family, loss.outcome, index - span, index + span)
        curvature, flattest, bend = self._at_rate(least, factor, span)
        curvature *= information
        if least is not most:
            other = self._at_rate(most, factor, span)
            curvature = np.minimum(curvature, information * other[0])
            mean = information * np.minimum(flattest, other[1])
            if span.mean() > _SHORT:
                mean = np.fmax(mean, self._least_secant(index, score, information, span))
            steepest = ceilings(loss.family).slope * loss.weights * (np.abs(factor) + self.error)
            bend = np.fmin(information * np.maximum(bend, other[2]), steepest / 2)
            curvature = np.fmax(curvature, balance * mean - bend)
        slope = -factor * information - balance * score
        error = self.error + MARGIN * (np.abs(factor) + balance * span)
        lowered = error * (np.abs(score) + information * span)
        lowered += blur * (np.abs(slope) + np.abs(curvature) * (reach + span))
        return Parabola(factor * score - lowered, slope, curvature)

    def _least_secant(
        self, index: Floats, score: Floats, information: Floats, reach: Floats
    ) -> Floats:
        """The least mean information over a shift of up to `reach`, where it has one peak."""
        before, after = (self.loss.slopes(index + side * reach)[0] for side in (-1, 1))
        fall = np.minimum(before - score, score - after) - MARGIN * np.abs(score)
        known = single_peaked(self.loss.family, self.loss.outcome)
        return np.where(known, np.minimum(fall / reach, information), 0)

    def _at_rate(self, rate: Floats, factor: Floats, reach: Floats) -> tuple[Floats, ...]:
        """The least K, the least mean information and the most a·T, if w were exp(rate·t)."""
        balance, span = self.balance, np.abs(rate) * reach
        tilt = factor * rate + self.error * np.abs(rate)
        falling, rising = excess_growth(-span), excess_growth(span)
        growth, steep = falling.copy(), np.flatnonzero(tilt > balance)
        growth[steep] = np.fmin(rising[steep], excess_growth(tilt[steep] / balance))
        mean = 1 - span * falling
        curvature = balance * (mean - falling) + (balance - tilt) * growth
        return curvature, mean, tilt * np.where(tilt > 0, rising, falling)

    def beyond(self, edge: Floats, side: int) -> Floats:
        """The tail lemma: lower bounds on φ(s) for side·s ≥ edge."""
        loss, balance, regressor = self.loss, self.balance, side * self.regressor
        turn = np.maximum(edge, (regressor + self.error) / balance)
        score, first = (side * loss.slopes(self.index + side * at)[0] for at in (turn, edge))
        left: Floats = loss.family.deviance(loss.outcome, self.index + side * turn) / 2
        left += MARGIN * (1 + left + np.abs(loss.outcome))
        after = (regressor - balance * turn) * score
        after -= balance * loss.weights * np.where(score < 0, 0, left)
        before = (regressor - balance * edge).clip(0) * score.clip(max=0)
        bound = np.where(turn > edge, np.minimum(before, after), after)
        return np.asarray(bound - 2 * self.error * np.maximum(np.abs(score), np.abs(first)))
