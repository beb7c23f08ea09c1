"""A likelihood's terms φ(s) = (a − μs)·ψ(s), and the parabolas below them (Lemmas 3 and 4)."""

from dataclasses import dataclass, replace

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.convex.families import ceilings, rates, single_peaked
from zamrobust.bounds.convex.terms import Parabola, precision
from zamrobust.models.glm.families import Binomial, Family, PowerVariance

# Shifts of the index past this leave a row's fit saturated.
_SATURATED = 5.0
# Over a shorter reach, the rates alone bound the mean information closely.
_SHORT = 0.4
# Growth by more than e to this power would lift the information's rounding error above the margin.
TRUSTED = 12.0


def excess_growth(x: Floats) -> Floats:
    """E(x) = (eˣ − 1 − x) / x², which is positive and rises."""
    growth = (np.expm1(x) - x) / (x * x)
    small = np.flatnonzero(np.abs(x) < 1e-3)
    growth[small] = 0.5 + x[small] * (1 / 6 + x[small] / 24)
    return np.asarray(growth)


@dataclass(frozen=True, eq=False)
class LikelihoodLoss:
    """The rows of positive weight."""

    family: Family
    outcome: Floats
    weights: Floats

    @property
    def stride(self) -> float:
        return np.inf if self.family == PowerVariance(0, log_link=False) else 1.0

    def take(self, rows: Ints | slice) -> "LikelihoodLoss":
        return LikelihoodLoss(self.family, self.outcome[rows], self.weights[rows])

    def slopes(self, index: Floats) -> tuple[Floats, Floats]:
        """The score ψ and the observed information w."""
        terms, weights = self.family.terms(self.outcome, index), self.weights
        return weights * terms.score, weights * terms.observed

    def masses(self, cells: Cells) -> Floats:
        """Lemma 9: each cell's mass if the cells are exact, or infinity in other families."""
        logit, count = self.family == Binomial("logit"), len(cells.sizes) - 1
        if not (count and (logit or self.family == PowerVariance(1, log_link=True))):
            return np.full(count, np.inf)
        mass = cells.sums(self.weights * self.outcome)[1:]
        return (
            np.minimum(mass, cells.sums(self.weights * (1 - self.outcome))[1:]) if logit else mass
        )


@dataclass(frozen=True, eq=False)
class SmoothTerms:
    """Valid for any true a that is within `doubt` of `regressor`."""

    loss: LikelihoodLoss
    index: Floats
    regressor: Floats
    doubt: Floats
    multiplier: float

    def take(self, rows: Ints | slice) -> "SmoothTerms":
        arrays = {name: getattr(self, name)[rows] for name in ("index", "regressor", "doubt")}
        return replace(self, loss=self.loss.take(rows), **arrays)

    def below(self, centre: Floats | float, reach: Floats) -> Parabola:
        loss, multiplier, doubt = self.loss, self.multiplier, self.doubt
        index, factor = self.index + centre, self.regressor - multiplier * centre
        score, information = loss.slopes(index)
        least, most = rates(loss.family, loss.outcome, index - reach, index + reach)
        curvature, flattest, bend = self._curvature(least, factor, doubt, reach)
        curvature *= information
        if least is not most:
            other = self._curvature(most, factor, doubt, reach)
            curvature = np.minimum(curvature, information * other[0])
            mean = information * np.minimum(flattest, other[1])
            if reach.mean() > _SHORT:
                mean = np.fmax(mean, self._least_secant(index, score, information, reach))
            steepest = ceilings(loss.family).slope * loss.weights * (np.abs(factor) + doubt)
            bend = np.fmin(information * np.maximum(bend, other[2]), steepest / 2)
            curvature = np.fmax(curvature, multiplier * mean - bend)
        error = doubt + precision(0) * (np.abs(factor) + multiplier * reach)
        return Parabola(
            factor * score - error * (np.abs(score) + information * reach),
            -factor * information - multiplier * score,
            curvature,
        )

    def _least_secant(
        self, index: Floats, score: Floats, information: Floats, reach: Floats
    ) -> Floats:
        """The least mean information over a shift of up to `reach`, where it has one peak."""
        before, after = (self.loss.slopes(index + side * reach)[0] for side in (-1, 1))
        fall = np.minimum(before - score, score - after) - precision(0) * np.abs(score)
        known = single_peaked(self.loss.family, self.loss.outcome)
        return np.where(known, np.minimum(fall / reach, information), 0)

    def _curvature(
        self, rate: Floats, factor: Floats, doubt: Floats, reach: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The least K, the least mean information and the most a·T, if w were exp(rate·t)."""
        multiplier, span = self.multiplier, np.abs(rate) * reach
        tilt = factor * rate + doubt * np.abs(rate)
        falling = excess_growth(-span)
        rising = np.where(span < TRUSTED, excess_growth(span), np.inf)
        growth, short = falling.copy(), np.flatnonzero(tilt > multiplier)
        turn = tilt[short] / multiplier
        growth[short] = np.minimum(
            rising[short], np.where(turn < TRUSTED, excess_growth(turn), np.inf)
        )
        mean = 1 - span * falling
        curvature = multiplier * (mean - falling) + (multiplier - tilt) * growth
        return curvature, mean, tilt * np.where(tilt > 0, rising, falling)

    def beyond(self, edge: Floats, side: int) -> Floats:
        loss, multiplier, doubt = self.loss, self.multiplier, self.doubt
        regressor, outcome = side * self.regressor, loss.outcome
        turn = np.maximum(edge, (regressor + doubt) / multiplier)
        index = self.index + side * turn
        score, first = (side * loss.slopes(self.index + side * at)[0] for at in (turn, edge))
        left: Floats = loss.family.deviance(outcome, index) / 2
        left = loss.weights * np.where(
            score < 0, 0, left + precision(0) * (1 + left + np.abs(outcome))
        )
        after = (regressor - multiplier * turn) * score - multiplier * left
        before = (regressor - multiplier * edge).clip(0) * score.clip(max=0)
        bound = np.where(turn > edge, np.minimum(before, after), after)
        return np.asarray(bound - 2 * doubt * np.maximum(np.abs(score), np.abs(first)))

    def extent(self) -> Floats:
        turn = (np.abs(self.regressor) + self.doubt) / self.multiplier
        if np.isinf(self.loss.stride):
            return turn + 2 * np.abs(self.loss.outcome - self.index)
        return turn + _SATURATED
