"""With classical errors, least squares is significant if a partial correlation is high enough.

That is a sign problem for two mixtures of the regressor and the outcome (Theorem 4).
"""

import math

import numpy as np

from zamrobust.bounds.budget import FINE_ROUNDS, Budget, Work
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.covariance import PartialCovariance
from zamrobust.bounds.find.best_bound import BestBound
from zamrobust.bounds.find.sign.schedule import prove_covariance
from zamrobust.bounds.significance.statistic import TStatistic

_LIKELY_SHARE = 0.8


def correlation_count(
    statistic: TStatistic, side: float, multiplier: float, proved: int, most: int, budget: Budget
) -> int:
    """Raise a number of dropped units that leave side·F + multiplier·‖a‖‖e‖ positive."""
    threshold = multiplier / math.hypot(1, multiplier)  # ∓ρ
    ratio = _likely_ratio(statistic, side, int(_LIKELY_SHARE * most))
    if multiplier < 0:
        forms = [(threshold * ratio / 2, threshold / ratio / 2)]
    else:
        forms = [(threshold * ratio, 0.0), (0.0, threshold / ratio)]
    for form in forms:
        if proved < most:
            covariance = _as_covariance(statistic, side, *form)
            work = Work(budget.of(FINE_ROUNDS) / len(forms), budget.tick)
            best = BestBound(covariance, most, proved)
            prove_covariance(statistic.workspace, covariance, best, budget, work)
            most = best.count
    return max(proved, most)


def _likely_ratio(statistic: TStatistic, side: float, count: int) -> float:
    """‖r‖ / ‖a‖ without the most influential units. Any positive number gives a valid proof."""
    a, r, units = statistic.instrument, statistic.outcome, statistic.units
    worst = np.argpartition(units.sums(-side * a * r), count)[:count]
    first, second = (max(1 - units.sums(vector**2)[worst].sum(), 0.01) for vector in (a, r))
    return math.sqrt(second / first)


def _as_covariance(
    statistic: TStatistic, side: float, of_a: float, of_r: float
) -> PartialCovariance:
    """side·F + of_a·‖a‖² + of_r·‖r‖², as a positive multiple of one partial covariance."""
    plain = statistic.reduced_form
    scale = (1 + math.sqrt(1 - 4 * of_a * of_r)) / 2
    mixture = np.array([[1, of_a / scale], [side * of_r / scale, side]])
    error = 4 * plain.exact.rounding * (1 + abs(of_a / scale)) * (1 + abs(of_r / scale))
    # The proofs are for positive covariances, and would take a negative one for its opposite.
    if not side * (statistic.instrument @ statistic.outcome) + of_a + of_r > 2 * error * scale:
        raise UnprovableError
    return plain.mixed(mixture, error)
