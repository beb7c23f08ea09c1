"""With classical errors, least squares is significant if a partial correlation is high enough.

That is a sign problem for mixtures of the regressor and the outcome, so it needs no anchor.
"""

import math
from collections.abc import Sequence

import numpy as np

from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.sign.claims import Conjunction
from zamrobust.bounds.check.sign.covariance import PartialCovariance
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.check.significance.t_statistic import TStatistic


class PartialCorrelation:
    """The covariances that imply the inequality for up to `count` units, at q = `ratio`."""

    def __init__(
        self, inequality: Inequality, statistic: TStatistic, count: int, ratio: float
    ) -> None:
        test = inequality.test
        require(statistic.test is test and test.classical and not test.regression.is_iv)
        require(0 < ratio < np.inf)
        self._inequality, self._count = inequality, count
        multiplier = inequality.width(count).multiplier
        threshold = multiplier / math.hypot(1, multiplier)  # ±ϱ
        if multiplier < 0:
            forms = [(threshold * ratio / 2, threshold / ratio / 2)]
        else:
            forms = [(threshold * ratio, 0.0), (0.0, threshold / ratio)]
        self.parts = [_as_covariance(statistic, inequality.side, *form) for form in forms]

    def check(self, proofs: Sequence[Proved]) -> Proved:
        """From a proof of each of the `parts`."""
        proved = Conjunction(self.parts, self._inequality).check(proofs)
        return Proved(self._inequality, min(proved.count, self._count))


def _as_covariance(
    statistic: TStatistic, side: float, of_a: float, of_r: float
) -> PartialCovariance:
    """side·F + of_a·‖a‖² + of_r·‖r‖², as a positive multiple of one partial covariance."""
    scale = (1 + math.sqrt(1 - 4 * of_a * of_r)) / 2
    mixture = np.array([[1, of_a / scale], [side * of_r / scale, side]])
    error = 4 * statistic.rounding * float(np.abs(mixture).sum(axis=0).prod())
    return statistic.reduced_form.mixed(mixture, error)
