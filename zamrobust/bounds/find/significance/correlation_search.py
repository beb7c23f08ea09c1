"""Proves the partial correlation's covariances with the bounds for the sign."""

import math

from zamrobust.arrays import largest
from zamrobust.bounds.budget import FINE_ROUNDS, Budget, Work
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.check.significance.partial_correlation import PartialCorrelation
from zamrobust.bounds.check.significance.t_statistic import TStatistic
from zamrobust.bounds.find.best_bound import BestBound
from zamrobust.bounds.find.sign.schedule import prove_covariance
from zamrobust.bounds.find.significance.cell_rules import Prepared

# The bound tends to reach this share of the known set, so q is tuned for that many units.
_LIKELY_SHARE = 0.8


def prove_correlation(
    prepared: Prepared, inequality: Inequality, best: BestBound, budget: Budget
) -> None:
    ratio = _likely_ratio(prepared.statistic, inequality.side, int(_LIKELY_SHARE * best.most))
    correlation = PartialCorrelation(inequality, prepared.statistic, best.most, ratio)
    proofs, most = [], best.most
    for covariance in correlation.parts:
        part = BestBound(covariance, most, best.count)
        work = Work(budget.of(FINE_ROUNDS) / len(correlation.parts), budget.tick)
        prove_covariance(prepared.workspace, covariance, part, budget, work)
        if part.proved is None:
            return
        proofs.append(part.proved)
        most = part.count
    best.keep(correlation.check(proofs))


def _likely_ratio(statistic: TStatistic, side: float, count: int) -> float:
    """‖r‖ / ‖a‖ without the most influential units."""
    a, r, units = statistic.instrument, statistic.outcome, statistic.units
    worst = largest(units.sums(side * a * r), count)
    first, second = (max(1 - units.sums(vector**2)[worst].sum(), 0.01) for vector in (a, r))
    return math.sqrt(second / first)
