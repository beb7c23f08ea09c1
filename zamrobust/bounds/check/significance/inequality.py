"""The claim that rules a target out: side·F + multiplier·σ stays positive."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN
from zamrobust.bounds.check.sign.regression import WeightedRegression
from zamrobust.bounds.check.significance.t_statistic import TTest
from zamrobust.models.covariance import TERM_SIGNS, Loss
from zamrobust.models.groups.partition import Partition
from zamrobust.models.linear.linear_model import LinearEstimand, LinearModel
from zamrobust.question.targets import GainSignificance, IntervalTarget, LoseSignificance, Target
from zamrobust.question.units import Units


class Width(NamedTuple):
    """The interval's half-width in the refit that is least favourable to the claim."""

    multiplier: float
    """−κ if the target is to lose significance, and otherwise κ."""
    weights: tuple[float, ...] = (1.0,)
    """f: with a sandwich, σ² sums each clustering's squared scores times its weight."""


@dataclass(frozen=True, eq=False)
class Inequality:
    test: TTest
    side: float
    """−1 if the target lies on the estimate's own side of the null, and otherwise 1."""
    width: Callable[[int], Width]
    """For the sets of up to so many units. It is unprovable if the corrections are unknown."""

    @staticmethod
    def applies(estimand: LinearEstimand, target: Target) -> bool:
        covariance = estimand.model.covariance
        two_way, leverage = len(covariance.clusters) > 1, covariance.leverage_power > 0
        return (
            isinstance(target, LoseSignificance | GainSignificance)
            and not (covariance.jackknife or covariance.lag_weights is not None)
            and not (covariance.clusters and leverage)
            and WeightedRegression.applies(estimand, several=not (two_way or leverage))
        )

    @classmethod
    def of(
        cls, test: TTest, estimand: LinearEstimand, units: Units, target: IntervalTarget
    ) -> "Inequality":
        require(cls.applies(estimand, target) and test.null == target.null)
        estimate = estimand.contrast @ estimand.model.whole.projection.coefficients
        side = math.copysign(1, target.distance(estimate))
        require(side > 0 or isinstance(target, GainSignificance))
        return cls(test, side, partial(_width, estimand.model, units.grouping, target))


def _width(
    model: LinearModel, units: Partition | None, target: IntervalTarget, count: int
) -> Width:
    whole, covariance = model.whole, model.covariance
    rows = count if units is None else int(best_totals(1.0 * units.sizes, count)[-1])
    emptied = tuple(_most_emptied(clusters, units, count) for clusters in covariance.terms)
    loss = Loss(rows=rows, rank=min(rows, whole.rank), clusters=emptied)
    ends = covariance.extremes(model.nobs, whole.rank, whole.absorbed, loss)
    require(ends is not None)
    assert ends is not None
    losing = isinstance(target, LoseSignificance)
    worst, other = ends[::-1] if losing else ends
    # A term that is subtracted takes its factor from the other extreme.
    factors = [
        sign * (worst if sign > 0 else other).factors[at]
        for at, sign in enumerate(TERM_SIGNS[: len(worst.factors)])
    ]
    critical = target.critical(worst.dof)
    require(critical > 0 and factors[0] > 0 and np.isfinite([critical, *factors]).all())
    size = critical * math.sqrt(factors[0])
    return Width(-size if losing else size, tuple(factor / factors[0] for factor in factors))


def _most_emptied(clusters: Partition, units: Partition | None, count: int) -> int:
    """The most clusters that `count` units can leave without a row."""
    if units is None:
        return int(np.searchsorted(np.sort(clusters.sizes).cumsum(), count, side="right"))
    # Each unit is credited with its share of the rows of every cluster.
    shares = units.sums(1 / clusters.spread(clusters.sizes))
    return int(best_totals(shares, count)[-1] * (1 + MARGIN))
