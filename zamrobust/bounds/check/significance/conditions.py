"""Conditions on one partial covariance that imply the inequality, and the check that they hold."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.significance.branches import InBranch
from zamrobust.bounds.check.significance.confinement import relaxation
from zamrobust.bounds.check.significance.distance import KeptSum
from zamrobust.bounds.check.significance.expansion import Expansion
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.check.significance.several_instruments import instrument_error
from zamrobust.bounds.check.significance.shifts import RefitShifts, Shift

# The margin for rounding allows for no wider a balance between the two vectors.
WIDEST_BALANCE = 10.0


class Terms(NamedTuple):
    """That a's partial covariance with `second`, plus the kept rows' `extra`, exceeds `need`."""

    second: Floats
    need: Floats
    extra: Floats | float = 0.0


class StandardErrors(ABC):
    """A bound on σ that is linear in one partial covariance, for each point of tangency.

    With several instruments, `wide` expands them and the controls around the same anchor.
    """

    def __init__(self, inequality: Inequality, refit: RefitShifts, wide: Expansion | None) -> None:
        require(refit.expansion.kinds.statistic.test is inequality.test)
        self.inequality, self.refit = inequality, refit
        self.width = inequality.width(refit.expansion.distance.branch.count)
        self.instrument_error = instrument_error(refit, wide, self.width.multiplier)

    @abstractmethod
    def terms(self, tangent: float) -> Terms:
        """A condition under which side·F + multiplier·σ is positive, with one instrument."""


class Condition:
    """A set for which it holds does not meet the target."""

    def __init__(self, errors: StandardErrors, tangent: float) -> None:
        self.errors, self.expansion = errors, errors.refit.expansion
        self.first, terms = errors.refit.instrument, errors.terms(tangent)
        self.second, self.extra = terms.second, terms.extra
        need = terms.need + errors.instrument_error
        size = 4 * (1 + self.first.length) * (1 + np.linalg.norm(self.second))
        self.need = need + self.expansion.error * (size + np.abs(self.extra).sum() + np.abs(need))
        """μ."""

    def halves(self, balance: float) -> tuple[Floats, Floats]:
        """p, and the vector whose square is p² less the product of the two vectors."""
        require(1 / WIDEST_BALANCE <= balance <= WIDEST_BALANCE)
        first, second = self.first.vector * balance / 2, self.second / balance / 2
        return first + second, first - second


class CoarseBound:
    """Bounds the kept rows' products, and what the controls explain of them, each by itself."""

    def __init__(self, condition: Condition, balance: float) -> None:
        self.condition, self.balance = condition, balance
        products = condition.first.vector * condition.second + condition.extra
        self.kept = KeptSum(condition.expansion.distance, products)
        self.explained = self._explained_covariance()
        self.counts = self.kept.counts_above(self.explained + condition.need)
        """For each interval of the distance, the most free units for which the condition holds."""

    def _explained_covariance(self) -> Floats:
        """A bound on the inner product of the two vectors' projections."""
        condition, first = self.condition, self.condition.first
        tables, kinds = condition.expansion.tables, condition.expansion.kinds
        plus = Shift(condition.expansion, condition.halves(self.balance)[0])
        explained = plus.gradient**2 + plus.loose_means**2
        if tables and (kinds.own & kinds.moving).any():
            sides = zip(first.sides, tables.means(condition.second), strict=True)
            products = np.maximum(*(of_first * of_second for of_first, of_second in sides))
            explained += tables.total(np.minimum(products, plus.table**2), kinds.own)
        return explained


class FineBound:
    """The condition in some `intervals`, as a claim for the fine bound: a line lies above μ."""

    def __init__(self, condition: Condition, balance: float, intervals: Bools, rate: float) -> None:
        expansion = condition.expansion
        require(intervals.dtype == bool and intervals.shape == condition.need.shape)
        require(intervals.any())
        self.condition, self.intervals = condition, intervals
        margin = float((condition.need - expansion.distance.least_of_rate(rate))[intervals].max())
        plus, minus = condition.halves(balance)
        self.relaxation = relaxation(expansion, plus, minus**2 - condition.extra, rate, margin)


def check_conditions(
    coarse: Sequence[CoarseBound], fine: Iterable[tuple[FineBound, Proved]] = ()
) -> Proved | None:
    """The most units for which some condition holds in every interval of the distance.

    Each of the `fine` bounds comes with the proof of its relaxation.
    """
    errors = coarse[0].condition.errors
    require(all(bound.condition.errors is errors for bound in coarse))
    counts = np.max([bound.counts for bound in coarse], axis=0)
    for bound, proof in fine:
        require(bound.condition.errors is errors and proof.claim is bound.relaxation)
        counts[bound.intervals] = np.maximum(counts[bound.intervals], proof.count)
    if counts.min() < 0:
        return None
    branch = errors.refit.expansion.distance.branch
    claim = InBranch(errors.inequality, branch) if len(branch.settled) else errors.inequality
    return Proved(claim, min(len(branch.dropped) + int(counts.min()), branch.count))
