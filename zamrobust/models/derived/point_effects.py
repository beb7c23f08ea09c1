"""A marginal effect on the mean of a generalised linear model, at one point of the design."""

from dataclasses import dataclass

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.errors import DegenerateFitError
from zamrobust.models.contrasts import Contrasts, JointFit
from zamrobust.models.derived.functional import Crossings, Functional, Tangent
from zamrobust.models.derived.row_averages import absent_rows, maximum_of, sign_of_one
from zamrobust.models.glm.likelihood_model import LikelihoodModel


@dataclass(eq=False)
class PointEffect(Functional):
    """The derivative in one column, at the kept rows' medians or where every variable is zero.

    A median has no derivative in a row's weight, so the scores hold it fixed. Refits take it again.
    """

    model: LikelihoodModel
    column: int
    at_median: bool
    of_log: bool
    """Whether the effect is on the logarithm of the mean."""
    by_log: bool
    """Whether it is the effect of the column's logarithm."""

    def __post_init__(self) -> None:
        self.contrasts = Contrasts(self.model, np.eye(self.model.n_params))
        self.row_cost = 10 * self.model.n_params * self.at_median
        self._origin = 1.0 * (np.ptp(self.model.regressors, axis=0) == 0)

    def tangent(self, fit: JointFit) -> Tangent:
        model, point = self.model, self._origin
        maximum = maximum_of(fit)
        if self.at_median:
            point = np.median(np.delete(model.regressors, absent_rows(fit), axis=0), axis=0)
        return _PointTangent(self, point, maximum.coefficients)

    def crossings(self, null: float) -> Crossings | None:
        if self.of_log and not self.model.family.has_positive_mean:
            return None
        steps = self.model.regressors[:, [self.column]] if self.by_log else np.ones((1, 1))
        return sign_of_one(steps, self.contrasts.matrix[self.column], null)


class _PointTangent(Tangent):
    @np.errstate(all="ignore")
    def __init__(self, effect: PointEffect, point: Floats, coefficients: Floats) -> None:
        family = effect.model.family
        curve = family.log_mean_curve if effect.of_log else family.mean_curve
        _, first, second, third = curve(point[None] @ coefficients)
        move = effect.contrasts.matrix[effect.column]
        move = move * point if effect.by_log else move
        step = move @ coefficients
        self.gradient = first * move + second * step * point
        self.offset = float(np.sum(first * step) - self.gradient @ coefficients)
        if not np.isfinite(self.offset):
            raise DegenerateFitError("The model's mean is not defined at this point.")
        crossed = np.outer(point, move)
        self._hessian = third * step * np.outer(point, point) + second * (crossed + crossed.T)

    def bend(self, direction: Floats) -> Floats:
        return np.asarray(self._hessian @ direction)
