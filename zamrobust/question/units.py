"""What is dropped and counted: single rows, or whole groups of them."""

from functools import cached_property
from typing import Any

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, largest
from zamrobust.errors import InputError
from zamrobust.models.base import BaseSolution, RowEffects, ScoreMix, kept_mask
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.groups.partition import Partition
from zamrobust.question.fitted import Fitted


def count_of(share: float, total: int) -> int:
    """⌊share · total⌋, where 0.29 of 100 is 29 in spite of rounding."""
    if not 0 <= share <= 1:
        raise InputError(f"A share must lie between 0 and 1, not {share!r}.")
    return int(share * total + 1e-9)


class Units(Partition):
    """Units numbered 0 to `count` − 1. Without a `grouping`, each row is one.

    Rows of zero weight are not counted as observations, and are never dropped singly. A group of
    only such rows is not counted either, but may be dropped: that changes the number of clusters.
    """

    def __init__(
        self, nobs: int, grouping: Grouping | None = None, weightless: Ints = NO_ROWS
    ) -> None:
        super().__init__(nobs, grouping.codes if grouping else None)
        self.grouping, self.weightless = grouping, weightless
        self._idle = weightless if grouping is None else NO_ROWS
        self.n_observed = grouping.remaining(weightless) if grouping else nobs - len(weightless)

    @classmethod
    def of(cls, fitted: Fitted, unit: Any = None) -> "Units":
        """The rows of a fit, or the groups that the user's `unit=` names."""
        column = None if unit is None else fitted.sample.groups(unit, "unit")
        grouping = None if column is None else Grouping(column, str(column.name))
        return cls(len(fitted.sample), fitted.units_to_drop(grouping), fitted.model.weightless)

    @cached_property
    def eligible(self) -> Bools | None:
        """Which units may be dropped; None if all may."""
        return kept_mask(self.count, self._idle) if len(self._idle) else None

    def among(self, units: Ints) -> Ints:
        """Those of the units that may be dropped."""
        return units if self.eligible is None else units[self.eligible[units]]

    def rows(self, units: Ints) -> Ints:
        """The positions of the units' rows."""
        return self.rows_of(units)

    def holding(self, rows: Ints) -> Ints:
        """The units that these rows belong to."""
        return rows if self.grouping is None else np.unique(self.grouping.codes[rows])

    def leading(
        self, solution: BaseSolution, mix: ScoreMix, count: int, chosen: Ints = NO_ROWS
    ) -> tuple[Ints, Floats]:
        """The units with the largest mixed scores, other than the `chosen` dropped ones."""
        if self.grouping is None:
            rows, values = solution.leading(mix, count)
            if self.eligible is None or self.eligible[rows].all():
                return rows, values
            rows, values = solution.leading(mix, count + len(self._idle))
            return rows[self.eligible[rows]][:count], values[self.eligible[rows]][:count]
        values = self.grouping.sums(solution.per_row().mixed_scores(mix))
        values[chosen] = -np.inf
        units = largest(values, min(count, self.count - len(chosen)))
        return units, values[units]

    def effects(self, solution: BaseSolution, units: Ints, with_variance: bool) -> RowEffects:
        """A group's scores are its rows' sums, and its share stands in for its leverage."""
        if self.grouping is None:
            return solution.effects(units, with_variance)
        sums, solution = self.grouping.sums, solution.per_row()
        variance = sums(solution.variance_scores)[units] if with_variance else np.zeros(len(units))
        shares = sums(solution.shares)[units]
        return RowEffects(sums(solution.estimate_scores)[units], variance, shares, shares)
