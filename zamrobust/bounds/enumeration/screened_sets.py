"""Chooses the sets to enumerate within a budget of work. Least squares screens them first."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.bounds.budget import ENUMERATION, PARTIAL_ENUMERATION, PRODUCT_SPEED, Budget
from zamrobust.bounds.enumeration.candidates import Candidates, OutOfWork, subsets
from zamrobust.bounds.enumeration.screen import Screen, batch_size
from zamrobust.bounds.enumeration.screen_choice import Screens
from zamrobust.models.base import Estimand
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.targets import IntervalTarget, Target
from zamrobust.question.units import Units

_FEW_UNITS = 60
"""With so few, even sizes that cannot settle the answer get the whole allowance."""
# A large problem may spend about one fresh fit: its factorisation and this many `Estimand.cost`.
_SOLVES_PER_FIT = 10
LINEAR_OVERHEAD, _OTHER_OVERHEAD = 200_000, 1_000_000
"""Python's share of one refit, in array entries. Other models iterate."""
_GROUP_FITS = 30
"""How many fits' work may go to leaving out each single group."""
_LEAST_COST = 30
"""No screen takes fewer array entries for a set, so a size can be refused before any set-up."""
_LONGEST = 60
"""No larger size is tried, which spares computing huge binomial coefficients."""


class ScreenedSets(Candidates):
    def __init__(self, estimand: Estimand, units: Units, budget: Budget) -> None:
        self._units, self._budget, self._work = units, budget, budget.start(ENUMERATION)
        self._screens: Screens | None = None
        self._solve_cost, self._fit_cost = estimand.cost + _OTHER_OVERHEAD, 0.0
        if isinstance(estimand, LinearEstimand):
            rows, columns = estimand.model.data.shape
            self._solve_cost = estimand.cost + LINEAR_OVERHEAD
            self._fit_cost = _SOLVES_PER_FIT * estimand.cost + 2 * rows * columns**2 / PRODUCT_SPEED
            self._screens = Screens(estimand, units)

    @cached_property
    def _ids(self) -> Ints:
        return self._units.among(np.arange(self._units.count))

    def _screens_for(self, target: Target) -> Screens | None:
        return self._screens if isinstance(target, IntervalTarget) else None

    def _refit_cost(self, target: Target) -> float:
        return self._solve_cost + target.multiplications / PRODUCT_SPEED

    def gains_from_certify(self, target: Target, size: int) -> bool:
        each = _LEAST_COST if self._screens_for(target) else self._refit_cost(target)
        most = ENUMERATION.certified * max(1, self._fit_cost / ENUMERATION.default)
        return size <= _LONGEST and math.comb(len(self._ids), size) * each <= most

    def sizes(self, target: Target, known: int, most: int) -> Iterator[int]:
        sizes = range(known, min(most, len(self._ids) - 1) + 1)
        allowance = self._budget.of(ENUMERATION) * max(1, self._fit_cost / ENUMERATION.default)
        self._work.left = allowance
        generous = self._budget.certify or len(self._ids) <= _FEW_UNITS
        if not generous and not self._affordable(target, sizes):
            allowance = max(PARTIAL_ENUMERATION, self._fit_cost)
        self._work.left = allowance
        if known == 1 and self._screens and self._units.grouping is not None:
            # Whether one group decides the result is the first thing that a reader asks.
            self._work.left = max(allowance, ENUMERATION.default, _GROUP_FITS * self._fit_cost)
        for size in sizes:
            if not self._affordable(target, [size]):
                return
            yield size
            self._work.left = min(self._work.left, allowance)

    def _affordable(self, target: Target, sizes: Iterable[int]) -> bool:
        totals, work = {}, 0.0
        for size in sizes:
            totals[size] = math.comb(len(self._ids), min(size, _LONGEST))
            # This test comes first so that hopeless sizes set nothing up.
            if size > _LONGEST or totals[size] * _LEAST_COST > self._work.left:
                return False
        for size, total in totals.items():
            screen, each = self._plan(target, size)
            work += total * each + (screen.setup_cost(target) if screen else 0)
        return work <= self._work.left

    def _plan(self, target: Target, size: int) -> tuple[Screen[Any] | None, float]:
        """The screen for sets of this size, if one is cheaper than refits, and a set's cost."""
        screens = self._screens_for(target)
        screen = screens.for_size(size, self._work.left) if screens else None
        each = screen.expected_cost(size, target) if screen else math.inf
        return (screen, each) if each < self._solve_cost else (None, self._refit_cost(target))

    def _require_work(self) -> None:
        # The doubtful sets may overdraw a little, or the screening would have been for nothing.
        if self._work.left < -3 * self._solve_cost - PARTIAL_ENUMERATION:
            raise OutOfWork

    def doubtful(self, target: Target, size: int) -> Iterator[Ints]:
        screen, each = self._plan(target, size)
        if screen and target.needs_se:
            each = screen.update_cost(size) + screen.variance_cost()
        for places in subsets(len(self._ids), size, batch_size(each)):
            self._require_work()
            sets = self._ids[places]
            if screen and isinstance(target, IntervalTarget):
                before = screen.work
                margins = screen.margins(sets, target)
                self._work.spend(screen.work - before)
                doubtful = np.flatnonzero(margins < 0)
                # Sets of which nothing is known are mostly degenerate, so they come last.
                order = np.argsort(np.nan_to_num(margins[doubtful], neginf=0), kind="stable")
                sets = sets[:, doubtful[order]]
            for units in sets.T:
                self._require_work()
                yield units

    def charge_refit(self, target: Target) -> None:
        self._work.spend(self._refit_cost(target))
