"""Marginal effects, averaged over the kept rows."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.models.base import Estimand
from zamrobust.models.derived.expression_tree import Linear
from zamrobust.models.derived.mean_effects import MeanEffect
from zamrobust.models.derived.row_averages import RowAverage
from zamrobust.models.glm.likelihood_model import LikelihoodModel
from zamrobust.question.fitted import Fitted
from zamrobust.question.marginal.movement import Movement, movement
from zamrobust.question.quantity import Expression, Quantity, derived_estimand
from zamrobust.question.regressors import row_weights


@dataclass(frozen=True, eq=False)
class MarginalEffect(Quantity):
    label: str
    variable: str
    change: tuple[Any, ...] | None

    def resolved(self, fitted: Fitted) -> Quantity:
        model = fitted.model
        if isinstance(model, LikelihoodModel) and model.factors:
            raise UnsupportedModelError(
                "Marginal effects are not supported in a nonlinear model with absorbed effects, "
                "which have no standard errors. Write the effects as C(...) terms, or audit an "
                f"expression such as 'exp({self.variable}) - 1'."
            )
        moved, label = movement(fitted, self.variable, self.change), self.label
        if self.change is None and moved.ends is not None:
            before, after = (re.sub(r"\.0$", "", str(end)) for end in moved.ends)
            label = f"{label}, {before} to {after}"
        return _ResolvedEffect(label, moved)

    def estimand(self, fitted: Fitted) -> Estimand:
        return self.resolved(fitted).estimand(fitted)


@dataclass(frozen=True, eq=False)
class _ResolvedEffect(Quantity):
    label: str
    moved: Movement

    def estimand(self, fitted: Fitted) -> Estimand:
        columns, steps, starts, offset, offset_steps, _ = self.moved
        label, model, weights = self.label, fitted.model, row_weights(fitted.model)
        if isinstance(model, LikelihoodModel):
            effect = partial(
                MeanEffect, model, columns, steps, starts, weights, offset, offset_steps
            )
            return derived_estimand(fitted, label, effect)
        if not steps.any():
            raise InputError(f"{label!r} does not vary with the coefficients.")
        if (steps != steps[0]).any() or (offset_steps != offset_steps[0]).any():
            average = partial(RowAverage, model, columns, steps, weights, offset_steps)
            return derived_estimand(fitted, label, average)
        # The effect is the same in every row, so it is a contrast and has a contrast's proofs.
        contrast = np.zeros(model.n_params)
        contrast[columns] = steps[0]
        if shift := float(offset_steps[0]):
            return Expression(label, Linear(contrast, shift)).estimand(fitted)
        return fitted.estimand(label, contrast)


def marginal_effect(variable: str, *, change: Any = None) -> Quantity:
    """The average marginal effect of a variable, through every term of the model that holds it.

    It is the derivative of the predicted mean or, for a variable with two values, the change from
    the reference level or the lower value to the other. The average has the fit's weights, and is
    taken again over the rows that a drop keeps.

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
