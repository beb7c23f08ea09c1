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

    def sandwich(self) -> Floats:
        """A bound on the length of the change in the clusters' scores."""
        refit, wide, kinds = self._refit, self._wide, self._wide.kinds
        (clusters,), x = kinds.statistic.test.clusterings, refit.regressor
        squares = clusters.spread(clusters.sums(refit.residual.vector**2))
        # The most that Σ squares·v² can be for a v of length 1 that has no mean in absorbed levels.
        weighted = wide.weighted_length(squares)
        weighted += wide.largest_root(squares, (kinds.own | kinds.loose) & ~kinds.levels)
        of_e = weighted + wide.largest_root(squares, kinds.moving) * wide.moving_coupling
        of_x = np.sqrt(clusters.sums(x.vector**2).max())
        of_error = np.minimum(of_e, np.sqrt(squares.max())) + refit.move * of_x
        of_error += refit.of_error(lambda shift: shift.whole)
        return self.turn * of_error + self._move * refit.instrument.length * (of_x + x.whole)
