"""The cooperative game that is valued: its players are the units, and its payoff the quantity.

Any model can be refitted on a coalition. `linear_game` updates least squares instead.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from zamrobust._util.progress import progress
from zamrobust.arrays import Floats, Ints
from zamrobust.errors import DegenerateFitError, LimitError
from zamrobust.models.base import Estimand, kept_mask
from zamrobust.question.units import Units
from zamrobust.valuation.predictors import Predictor
from zamrobust.valuation.valued_quantities import Statistic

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

    def __init__(self, estimand: Estimand, quantity: Statistic, units: Units) -> None:
        self.estimand, self.quantity, self.units = estimand, quantity, units
        self.rank = len(quantity.gradient)
        """The number of parameters, absorbed ones included."""
        self.refit_cost = self.prefix_cost = estimand.cost + _CALL_COST

    @cached_property
    def sizes(self) -> Floats:
        """How many rows with any weight each unit has."""
        return self.units.sums(1.0 * kept_mask(self.estimand.nobs, self.units.weightless))

    def _refit(self, dropped: Ints) -> float:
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


class PredictingGame(Game):
    """The held-out loss needs all coefficients of each refit, and no standard error."""

    def __init__(self, predictor: Predictor, quantity: Statistic, units: Units) -> None:
        super().__init__(predictor.model.estimand(quantity.gradient), quantity, units)
        self._predictor, self._coefficients = predictor, predictor.without().values

    def _refit(self, dropped: Ints) -> float:
        coefficients, basis = self._predictor.without(dropped)
        return self.quantity.change(coefficients - self._coefficients, basis)
