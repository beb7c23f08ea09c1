"""A quantity that only the user's function can compute."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import DegenerateFitError, InputError
from zamrobust.models.base import Estimand, RowEffects, ScoreMix, Solution
from zamrobust.models.function.call_budget import Answer, CallBudget
from zamrobust.models.function.ranking import Ranking
from zamrobust.models.inference import Inference
from zamrobust.models.row_arrays import row_array


class FunctionSolution(Solution):
    """A group's scores are spread evenly over its rows. Residuals and leverage are unknown."""

    def __init__(self, ranking: Ranking, dropped: Ints, answer: Answer) -> None:
        self._ranking, self.dropped = ranking, dropped
        self.estimate, self.variance, self.dof = answer[:3]
        self._pvalue, self.shows_se = answer.pvalue, answer.pvalue is None

    def pvalue(self, null: float) -> float:
        if self._pvalue is None:
            return super().pvalue(null)
        if null:
            raise InputError(
                "The function's p-value is taken to test zero, so null= cannot change. Test the "
                "other value inside the function, and subtract it from the estimate."
            )
        return self._pvalue

    def _ranked(self, mix: ScoreMix) -> Floats:
        """The scores by row, once the leaders by this `mix` have been measured again."""
        units = self._ranking.units
        scores = self._ranking.at(np.unique(units.codes[self.dropped]), np.array(mix[:2]))
        return np.asarray((scores / units.sizes)[:, units.codes])

    @row_array
    def _scores(self) -> Floats:
        return self._ranked(ScoreMix(0.0))

    def mixed_scores(self, mix: ScoreMix) -> Floats:
        if len(self.dropped) or "_scores" not in vars(self):
            self._scores = self._ranked(mix)
        return np.asarray(np.array(mix[:2]) @ self._scores)

    def effects(self, rows: Ints, with_variance: bool) -> RowEffects:
        estimate, variance = self._scores[:, rows]
        return RowEffects(estimate, variance, np.zeros(len(rows)), np.zeros(len(rows)))

    @property
    def estimate_scores(self) -> Floats:
        return np.asarray(self._scores[0])

    @property
    def variance_scores(self) -> Floats:
        return np.asarray(self._scores[1])

    @property
    def shares(self) -> Floats:
        # The scores are whole changes already, and need no correction for leverage.
        return np.zeros(len(self._ranking.units.codes))

    @property
    def residuals(self) -> Floats:
        return np.full(len(self._ranking.units.codes), np.nan)

    @property
    def pulls(self) -> Floats:
        return self.residuals


class FunctionEstimand(Estimand):
    budget: CallBudget
    # The budget limits the work. This lets the search restart about as it does on a small fit.
    cost = 1e5

    def __init__(
        self, budget: CallBudget, ranking: Ranking, far_rows: Callable[[], list[Ints]]
    ) -> None:
        self.budget, self._ranking, self.nobs = budget, ranking, len(ranking.units.codes)
        self._far_rows = far_rows
        if budget.answer(NO_ROWS).pvalue is not None:
            self.inference = Inference(name="the function's own test")

    @cached_property
    def outliers(self) -> Sequence[Ints]:
        return self._far_rows()

    def solve(self, dropped: Ints = NO_ROWS) -> FunctionSolution:
        answer = self.budget.answer(dropped)
        if answer.failure:
            raise DegenerateFitError(f"The function gave no estimate: {answer.failure}.")
        return FunctionSolution(self._ranking, dropped, answer)
