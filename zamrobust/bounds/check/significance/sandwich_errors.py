"""Sandwich errors: σ² is linear in the scores, but for the squares of their change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.significance.anchor_fit import AnchorFit
from zamrobust.bounds.check.significance.conditions import StandardErrors, Terms
from zamrobust.bounds.check.significance.expansion import Expansion
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.check.significance.leverage_inflation import Inflation
from zamrobust.bounds.check.significance.score_change import ScoreChange
from zamrobust.bounds.check.significance.shifts import RefitShifts, Shift


class SandwichTuning(NamedTuple):
    points: Sequence[int]
    """Where on the grid the shifts are taken as given. The last point is among them."""
    directed: bool = False
    """Whether to use the shifts' directions."""
    inflation: float = 1.0
    """ω, for HC2 and HC3."""


def score_direction(anchor: AnchorFit, weights: Sequence[float]) -> tuple[Floats, float]:
    """w and σ*: in every refit, Σ w·a·e is the weighted sum of the clusterings' m′u, over σ*."""
    products = anchor.kept * anchor.instrument
    direction, variance = np.zeros(len(products)), 0.0
    for clusters, weight in zip(anchor.kinds.clusterings, weights, strict=True):
        scores = clusters.sums(products * anchor.residual)
        direction += weight * clusters.spread(scores)
        variance += weight * float(scores @ scores)
    require(variance > 0)
    # The scores sum to zero, so a constant is free. This one hides a move of the estimate.
    direction -= direction @ (products * anchor.regressor) / (products @ anchor.regressor)
    return direction / np.sqrt(variance), float(np.sqrt(variance))


def linear_remainder(refit: RefitShifts, direction: Floats) -> Floats:
    """E, of the linear scores: how far Σ w·a·e can be from a's partial covariance with w·e."""
    expansion, a, x = refit.expansion, refit.instrument, refit.regressor
    kinds, sizes = expansion.kinds, np.abs(direction)
    slopes = expansion.weighted_length(sizes)
    cells = expansion.largest_root(sizes, kinds.spanning | kinds.loose)

    def weighted(shift: Shift) -> Floats:
        """The length of the unnested projection, with each row's square weighted by |w|."""
        by_parts = slopes * shift.radius + cells * np.hypot(shift.loose, shift.spanning)
        return np.minimum(by_parts, np.sqrt(sizes.max()) * shift.unnested)

    instrument = Shift(expansion, direction * a.vector)
    regressor = instrument if x is a else Shift(expansion, direction * x.vector)
    shares = expansion.distance.furthest(instrument.vector * x.vector) + regressor.whole * a.whole
    return np.asarray(
        instrument.unnested * refit.of_error(lambda shift: shift.unnested)
        + weighted(a) * refit.of_error(weighted)
        + refit.move * shares
        + refit.rounding * sizes.max()
    )


class SandwichErrors(StandardErrors):
    """HC0 to HC3, and one-way or two-way clusters."""

    def __init__(
        self,
        inequality: Inequality,
        refit: RefitShifts,
        wide: Expansion | None,
        tuning: SandwichTuning,
    ) -> None:
        super().__init__(inequality, refit, wide)
        require(not inequality.test.classical)
        (self._multiplier, weights), anchor = self.width, refit.anchor
        direction, self.length = score_direction(anchor, weights)
        self._outcome, self._scores = inequality.side * anchor.outcome, direction * anchor.residual
        self._remainder = linear_remainder(refit, direction)
        self.losing = losing = self._multiplier < 0
        self.moved = refit.expansion.zero
        """Γ: the weighted squares of the scores' changes, in the terms that can harm the claim."""
        for term, weight in enumerate(weights):
            if (weight > 0) == losing:
                change = ScoreChange(refit, term, tuning.points, tuning.directed)
                self.moved = self.moved + abs(weight) * change.length() ** 2
        # Dividing by 1 − leverage only lengthens the scores, so a lower bound may ignore it.
        if losing and inequality.test.leverage_power:
            excess = Inflation(refit, tuning.inflation).excess(tuning.points)
            self.moved = self.moved + excess / tuning.inflation**2
            self._multiplier *= tuning.inflation

    def terms(self, tangent: float) -> Terms:
        """`tangent` is ψ, the share of the linear term that the condition takes in."""
        if self.losing:
            return self._upper(tangent)
        if min(self.width.weights) < 0:
            return Terms(self._outcome, -self._multiplier * self._least_length())
        require(0 <= tangent <= 1)
        scale = self._multiplier * tangent
        return Terms(self._outcome + scale * self._scores, scale * self._remainder)

    def _upper(self, share: float) -> Terms:
        """From the tangent to the square root at σ = σ*/ψ."""
        require(0 < share < np.inf)
        length, size = self.length, -self._multiplier
        curvature = (length / share - share * length + share * self.moved / length) / 2
        need = size * (share * self._remainder + curvature)
        return Terms(self._outcome - size * share * self._scores, need)

    def _least_length(self) -> Floats:
        """A lower bound on σ where a term is subtracted, so that σ is no norm."""
        a, expansion, length = self.refit.instrument, self.refit.expansion, self.length
        linear = expansion.distance.least(a.vector * self._scores)
        linear -= a.whole * Shift(expansion, self._scores).whole + self._remainder
        return np.sqrt((2 * length * linear - length**2 - self.moved).clip(0))
