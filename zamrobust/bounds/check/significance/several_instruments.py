"""Several instruments: how far refitting the first stage can move the end of the interval."""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.significance.expansion import Expansion
from zamrobust.bounds.check.significance.shifts import RefitShifts, Shift


def instrument_error(refit: RefitShifts, wide: Expansion | None, multiplier: float) -> Floats:
    """How far side·F + multiplier·σ can be below its value with the one instrument a.

    `wide` expands the controls and all the instruments. It is needed only if there are several.
    """
    test = refit.expansion.kinds.statistic.test
    if not test.several:
        return refit.expansion.zero
    require(wide is not None and len(test.clusterings) == 1 and not test.leverage_power)
    assert wide is not None
    stage = FirstStage(refit, wide)
    spread = stage.classical(multiplier) if test.classical else stage.sandwich()
    return stage.covariance + abs(multiplier) * (spread + refit.rounding)


class FirstStage:
    """A refit's instrument is a's residual less a°, which the first stage's own shift limits."""

    def __init__(self, refit: RefitShifts, wide: Expansion) -> None:
        narrow, anchor = refit.expansion, refit.anchor
        require(wide.kinds.model is narrow.kinds.statistic.wide_geometry)
        require(wide.distance.count == narrow.distance.count)
        require(np.array_equal(wide.distance.steps, narrow.distance.steps))
        require(np.array_equal(wide.kept, narrow.kept))
        self._refit, self._wide = refit, wide
        a, x = anchor.instrument, anchor.regressor
        # Any multiple of x would do. This one leaves the first stage's residual.
        unfitted = Shift(wide, a - anchor.dot(a, a) / anchor.dot(a, x) * x)
        self.turn = unfitted.whole + wide.error * refit.instrument.length
        """A: a bound on the length of a°."""
        self.covariance = self.turn * Shift(wide, anchor.residual).whole + refit.rounding
        """G: a bound on the change in F."""
        self._move = self.covariance / refit.denominator

    def classical(self, multiplier: float) -> Floats:
        """A bound on the rise in ‖a‖‖e‖ if the multiplier is negative, or else on its fall."""
        refit = self._refit
        change = self._move * refit.instrument.length * refit.regressor.length
        if multiplier < 0:
            return change
        return change + self.turn * refit.of_error(lambda shift: shift.length)

    def weighted(self, weights: Floats) -> Floats:
        """The most that the root of Σ weight·a°² can be, over the length of a°."""
        wide, kinds = self._wide, self._wide.kinds
        # a° is orthogonal to the absorbed levels, but may have a mean in any other cell.
        of_means = wide.largest_root(weights, (kinds.own | kinds.loose) & ~kinds.levels)
        of_slope_means = wide.largest_root(weights, kinds.moving) * wide.moving_coupling
        return wide.weighted_length(weights) + of_means + of_slope_means

    def sandwich(self) -> Floats:
        """A bound on the length of the change in the clusters' scores."""
        refit, x = self._refit, self._refit.regressor
        (clusters,) = self._wide.kinds.clusterings
        squares = clusters.spread(clusters.sums(refit.residual.vector**2))
        of_e = np.minimum(self.weighted(squares), np.sqrt(squares.max()))
        of_x = np.sqrt(clusters.sums(x.vector**2).max())
        of_error = of_e + refit.move * of_x + refit.of_error(lambda shift: shift.whole)
        return self.turn * of_error + self._move * refit.instrument.length * (of_x + x.whole)
