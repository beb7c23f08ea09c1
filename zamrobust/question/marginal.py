"""Marginal effects, averaged over the kept rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.models.base import Estimand
from zamrobust.models.derived.averages import RowAverage
from zamrobust.models.derived.base import Functional
from zamrobust.models.derived.effects import MeanEffect
from zamrobust.models.glm.model import LikelihoodModel
from zamrobust.question.fitted import Fitted
from zamrobust.question.quantities import Quantity, derived_estimand
from zamrobust.question.regressors import row_weights
from zamrobust.question.variables import movement


@dataclass(frozen=True, eq=False)
class MarginalEffect(Quantity):
    label: str
    variable: str
    change: tuple[Any, ...] | None

    def estimand(self, fitted: Fitted) -> Estimand:
        model = fitted.model
        if isinstance(model, LikelihoodModel) and model.factors:
            raise UnsupportedModelError(
                "Marginal effects are not supported in a nonlinear model with absorbed effects, "
                "which have no standard errors. Write the effects as C(...) terms, or audit an "
                f"expression such as 'exp({self.variable}) - 1'."
            )
        columns, steps, starts = movement(fitted, self.variable, self.change)
        weights = row_weights(model)

        def functional() -> Functional:
            if not isinstance(model, LikelihoodModel):
                return RowAverage(model, columns, steps, weights)
            return MeanEffect(model, columns, steps, starts, weights, model.rows.offset)

        if isinstance(model, LikelihoodModel) or (steps != steps[0]).any() or not steps.any():
            return derived_estimand(fitted, self.label, functional)
        # The effect is the same in every row, so it is a contrast and has a contrast's proofs.
        contrast = np.zeros(model.n_params)
        contrast[columns] = steps[0]
        return fitted.estimand(self.label, contrast)


def marginal_effect(variable: str, *, change: Any = None) -> Quantity:
    """The average marginal effect of a variable, through every term of the model that holds it.

    It is the derivative of the predicted mean or, for a dummy or a variable with two levels, the
    change from the first level to the second. The average has the fit's weights, and is taken
    again over the rows that a drop keeps.

    Args:
        variable: A column of the frame.
        change: Two values or levels, for the discrete change from the first to the second.
    """
    if not isinstance(variable, str):
        raise InputError(f"marginal_effect takes one variable's name, not {variable!r}.")
    if change is None:
        return MarginalEffect(f"AME of {variable}", variable, None)
    ends = tuple(change) if is_list_like(change) and not isinstance(change, set) else ()
    if len(ends) != 2 or ends[0] == ends[1]:
        raise InputError(f"change must be two different values, not {change!r}.")
    return MarginalEffect(f"AME of {variable}, {ends[0]} to {ends[1]}", variable, ends)
