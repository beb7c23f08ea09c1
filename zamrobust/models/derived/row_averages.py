"""A weighted sum of coefficients whose weights are averages over the kept rows."""

from typing import Any

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import NotEstimableError
from zamrobust.models.base import Model
from zamrobust.models.contrasts import Contrasts, JointFit
from zamrobust.models.derived.functional import Crossings, Functional, Tangent
from zamrobust.models.glm.likelihood import Maximum
from zamrobust.models.glm.likelihood_model import LikelihoodModel, LikelihoodSubsample


def maximum_of(fit: JointFit) -> Maximum:
    assert isinstance(fit.subsample, LikelihoodSubsample)
    return fit.subsample.maximum


def absent_rows(fit: JointFit) -> Ints:
    """The rows that no average counts: the dropped ones, and those that the refit leaves out."""
    model, rows = fit.contrasts.model, fit.dropped
    if isinstance(model, LikelihoodModel):
        rows = model.left_out(maximum_of(fit), rows)
    covariance = getattr(model, "covariance", None)
    return np.append(rows, covariance.convention.singletons(rows)) if covariance else rows


def kept_shares(weights: Floats, absent: Ints) -> tuple[Floats, float]:
    """Each row's share of an average, and the total weight of the rows that are present."""
    shares = weights.copy()
    shares[absent] = 0
    total = float(shares.sum())
    if not total > 0:
        raise NotEstimableError("no row is left to average over.")
    shares /= total
    return shares, total


def sign_of_one(loads: Any, unit: Floats, null: float) -> Crossings | None:
    """An average of one coefficient, under weights of one sign, has that coefficient's sign."""
    one_way = loads.shape[1] == 1 and (loads.min() >= 0 or loads.max() <= 0)
    return [(unit, 0.0)] if one_way and not null else None


class RowAverage(Functional):
    """The mean of `loads @ β + constants`. `loads` is dense or sparse, with a line for each row.

    β holds the coefficients at `columns`. A row's weight in the mean is in `weights`.
    """

    has_limit = False

    def __init__(
        self,
        model: Model,
        columns: Ints,
        loads: Any,
        weights: Floats,
        constants: Floats | float = 0.0,
    ) -> None:
        self.contrasts = Contrasts(model, 1.0 * (columns[:, None] == np.arange(model.n_params)))
        self.loads, self.weights, self.constants = loads, weights, constants
        self.row_cost = 4 + 3 * loads.size / model.nobs

    def tangent(self, fit: JointFit) -> Tangent:
        return _AverageTangent(self, fit)

    def crossings(self, null: float) -> Crossings | None:
        return None if np.any(self.constants) else sign_of_one(self.loads, np.ones(1), null)


class _AverageTangent(Tangent):
    def __init__(self, average: RowAverage, fit: JointFit) -> None:
        self._average, self._fit = average, fit
        shares, self._total = kept_shares(average.weights, absent_rows(fit))
        self.offset = float(np.sum(shares * average.constants))
        self.gradient = average.loads.T @ shares

    def value_scores(self) -> Floats | float:
        used = np.flatnonzero(self.gradient)
        try:
            known = self._fit.estimates_of(np.eye(len(self.gradient))[used])
        except NotEstimableError:
            # The average is identified though its terms are not. Scores only rank the rows.
            return 0.0
        # A coefficient that has lost all its rows is given the average of the others.
        estimates = np.full(len(self.gradient), self.gradient[used] @ known)
        estimates[used] = known
        average = self._average
        constants = average.weights * (average.constants - self.offset) / self._total
        return self.gradient_scores(estimates) + constants

    def gradient_scores(self, direction: Floats) -> Floats:
        deviations = self._average.loads @ direction - self.gradient @ direction
        return np.asarray(self._average.weights * deviations / self._total)
