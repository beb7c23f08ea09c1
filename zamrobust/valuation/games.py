"""The cooperative game that is valued: its players are the units, and its payoff the quantity.

Any model can be refitted on a coalition. `linear_game` updates least squares instead.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from zamrobust._util.progress import progress
from zamrobust.arrays import Floats, Ints
from zamrobust.errors import DegenerateFitError, LimitError
from zamrobust.models.base import Estimand, kept_mask
from zamrobust.question.units import Units
from zamrobust.valuation.valued_quantities import HeldOutLoss, Statistic
from zamrobust.valuation.values import Values

MOST_WORK = 2e11
"""In the units of `Estimand.cost`. A longer job is refused at once, and not left to run."""
_CALL_COST = 1e5
"""Python's overhead for one refit, in the same units."""


def require_work(count: int, cost: float, job: str, advice: str) -> None:
    if count * cost > MOST_WORK:
        raise LimitError(
            f"{job} would take {count:,} fits, and the limit for a model of this size is "
            f"{int(MOST_WORK / cost):,}. {advice}"
        )


class Game:
    """Changes in the quantity from its full-sample value, NaN where there is no fit."""

    def __init__(
        self, estimand: Estimand, quantity: Statistic, units: Units, labels: pd.Index
    ) -> None:
        self.estimand, self.quantity, self.units, self._labels = estimand, quantity, units, labels
        self.rank = len(quantity.gradient)
        """The number of parameters, absorbed ones included."""
        self.sizes = units.sums(1.0 * kept_mask(estimand.nobs, units.weightless))
        """How many rows with any weight each unit has."""
        self.refit_cost = self.prefix_cost = estimand.cost + _CALL_COST

    def values(
        self, method: str, values: Floats, errors: Floats | None = None, **details: Any
    ) -> Values:
        """A method's result, under the user's labels."""
        groups, quantity = self.units.grouping, self.quantity
        index = groups.labels.rename(groups.name) if groups else self._labels
        return Values(
            method,
            quantity.label,
            quantity.full,
            pd.Series(values, index, name="value"),
            None if errors is None else pd.Series(errors, index, name="error"),
            groups.name if groups else None,
            **details,
        )

    def _refit(self, dropped: Ints) -> float:
        if isinstance(self.quantity, HeldOutLoss):
            return self.quantity.without(dropped)
        self.estimand.budget.require(lambda: [dropped], 1, "This valuation")
        return self.estimand.solve(dropped).estimate - self.quantity.full

    def without(self, chosen: Ints) -> float:
        if len(chosen) in (0, self.units.count):
            return np.nan if len(chosen) else 0.0
        try:
            return self._refit(self.units.rows(np.sort(chosen)))
        except DegenerateFitError:
            return np.nan

    def _closed_form(self) -> Floats:
        """The change without each unit, NaN where only a refit can tell."""
        return np.full(self.units.count, np.nan)

    def each_left_out(self) -> Floats:
        changes = self._closed_form()
        left = np.flatnonzero(np.isnan(changes))
        if len(left):
            advice = "This model has no closed form. Use valuation.influence, or unit=."
            require_work(len(left), self.refit_cost, "Leave-one-out", advice)
            for unit in progress("Leaving out", over=left):
                changes[unit] = self.without(np.array([unit]))
        return changes

    def prefixes(self, order: Ints, first: int) -> Iterator[Floats]:
        """In pieces, the changes when only order[:k] is kept, for k from `first` to all."""
        for size in range(first, len(order) + 1):
            yield np.array([self.without(order[size:])])
