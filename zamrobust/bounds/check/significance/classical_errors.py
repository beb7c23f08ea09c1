"""Classical errors: σ = ‖a‖‖e‖ lies below (q‖a‖² + ‖e‖²/q) / 2, for any q > 0."""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.significance.anchor_fit import AnchorFit
from zamrobust.bounds.check.significance.conditions import StandardErrors, Terms


def mean_squares(anchor: AnchorFit, ratio: float) -> Floats:
    """ξ: each row's term in that bound, at q = `ratio`."""
    require(0 < ratio < np.inf)
    return (ratio * anchor.instrument**2 + anchor.residual**2 / ratio) / 2


class ClassicalErrors(StandardErrors):
    def terms(self, tangent: float) -> Terms:
        """`tangent` is q. A lower bound on σ needs none."""
        require(self.inequality.test.classical)
        refit, multiplier = self.refit, self.width.multiplier
        x, e, distance = refit.regressor, refit.residual, refit.expansion.distance
        outcome = self.inequality.side * refit.anchor.outcome
        # With the squares of Δx, this bounds how far those of e − Δx are from those of e.
        cross = 2 * refit.move * distance.furthest(e.vector * x.vector)
        cross += refit.rounding * (1 + refit.of_error(lambda shift: shift.length))
        if multiplier < 0:
            extra = multiplier * mean_squares(refit.anchor, tangent)
            rise = cross + refit.move**2 * distance.most(x.vector**2)
            return Terms(outcome, -multiplier * rise / (2 * tangent), extra)
        fall = cross + refit.of_error(lambda shift: shift.whole) ** 2
        squares = (distance.least(e.vector**2) - fall).clip(0)
        return Terms(outcome, -multiplier * np.sqrt(refit.instrument.least_squares() * squares))
