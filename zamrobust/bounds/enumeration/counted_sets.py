"""Chooses the sets to enumerate for `from_function`, whose budget is a number of calls."""

import math
from collections.abc import Iterator
from itertools import takewhile

from zamrobust.arrays import Ints
from zamrobust.bounds.enumeration.candidates import Candidates, subsets
from zamrobust.models.base import BaseSolution
from zamrobust.models.function.call_budget import CallBudget
from zamrobust.question.targets import Target
from zamrobust.question.units import Units

_FEW_REFITS = 250
"""By default, a size that cannot settle the answer may take only so many new refits."""


class CountedSets(Candidates):
    def __init__(self, budget: CallBudget, units: Units, certify: bool) -> None:
        self._budget, self._units, self._certify = budget, units, certify

    def _sets(self, size: int) -> Iterator[Ints]:
        return (it for batch in subsets(self._units.count, size, _FEW_REFITS) for it in batch.T)

    def _new_refits(self, size: int) -> float:
        if math.comb(self._units.count, size) > self._budget.max_refits:
            return math.inf
        return self._budget.unknown(map(self._units.rows, self._sets(size)))

    def gains_from_certify(self, target: Target, size: int) -> bool:
        return 0 < self._new_refits(size) <= self._budget.left

    def _worthwhile(self, size: int, most: int) -> bool:
        budget, new = self._budget, self._new_refits(size)
        # While targets are still sought, the refits are the search's.
        if budget.searching:
            return new <= min(_FEW_REFITS, budget.left // 4)
        return new <= budget.left and (self._certify or size == most or new <= _FEW_REFITS)

    def sizes(self, target: Target, known: int, most: int) -> Iterator[int]:
        return takewhile(lambda size: self._worthwhile(size, most), range(known, most + 1))

    def doubtful(self, target: Target, size: int) -> Iterator[Ints]:
        """The calls are made together first, so that they can run in parallel."""
        sets = list(self._sets(size))
        self._budget.answers(map(self._units.rows, sets), len(sets), "Trying every set")
        return iter(sets)

    def is_conclusive(self, solution: BaseSolution, target: Target) -> bool:
        # A missing standard error may be the function's failure.
        return solution.has_se or not target.needs_se
