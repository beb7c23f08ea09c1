"""The models that can predict new rows, and the loss by which each is judged."""

from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import UnsupportedModelError
from zamrobust.models.algebra.qr import Basis
from zamrobust.models.base import Model
from zamrobust.models.dummy_blocks import DummyModel
from zamrobust.models.glm.likelihood import Likelihood, Observations
from zamrobust.models.glm.likelihood_model import LikelihoodModel
from zamrobust.models.huber.huber_model import HuberModel
from zamrobust.models.linear.linear_model import LinearModel


class Refitted(NamedTuple):
    values: Floats
    basis: Basis


class SquaredError:
    """Least squares, 2SLS or Huber regression, with the index as its prediction."""

    name = "mean squared error"

    def __init__(self, model: LinearModel | HuberModel) -> None:
        self.model, self.outcome = model, model.data[:, -1]

    def without(self, dropped: Ints = NO_ROWS) -> Refitted:
        if isinstance(self.model, LinearModel):
            projection = self.model.reduce(dropped).projection
            return Refitted(projection.coefficients, projection.basis)
        fit = self.model.without(dropped).fit
        return Refitted(fit.coefficients, fit.projection.basis)

    def losses(self, outcome: Floats, index: Floats) -> Floats:
        return np.square(outcome - index)

    def slopes(self, outcome: Floats, index: Floats) -> Floats:
        return 2 * (index - outcome)

    def constant_loss(self, outcome: Floats) -> float:
        """The mean loss of the best constant prediction."""
        return float(outcome.var())


class Deviance:
    """A generalised linear model. For a 0/1 outcome, the deviance is twice the log loss."""

    name = "mean deviance"

    def __init__(self, model: LikelihoodModel) -> None:
        self.model, self.outcome = model, model.rows.outcome

    def without(self, dropped: Ints = NO_ROWS) -> Refitted:
        fit = self.model.maximum(dropped)
        return Refitted(fit.coefficients, fit.basis)

    def losses(self, outcome: Floats, index: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.model.family.deviance(outcome, index)

    def slopes(self, outcome: Floats, index: Floats) -> Floats:
        return -2 * self.model.family.terms(outcome, index).score

    def constant_loss(self, outcome: Floats) -> float:
        if not np.ptp(outcome):
            return 0.0
        model, ones = self.model, np.ones(len(outcome))
        start = np.array([np.median(model.whole.point.index)])
        rows = Observations(outcome, 0 * ones, ones, ones, ones)
        constant = Likelihood(model.family, rows, ones[:, None], start)
        return float(self.losses(outcome, constant.whole.point.index).mean())


Predictor = SquaredError | Deviance


def predictor_of(model: Model) -> Predictor:
    """Refuses a model that needs more than a new row's regressors to predict it."""
    model = model.expanded() if isinstance(model, DummyModel) else model
    if isinstance(model, LinearModel | LikelihoodModel) and model.factors:
        raise UnsupportedModelError(
            "Absorbed effects are not estimated, so the fit cannot predict held-out rows. Write "
            "them as C(...) terms."
        )
    if isinstance(model, LikelihoodModel):
        if model.rows.offset.any() or (model.rows.trials != 1).any():
            raise UnsupportedModelError(
                "The held-out loss is not available with an offset, an exposure or binomial counts."
            )
        return Deviance(model)
    if not isinstance(model, LinearModel | HuberModel):
        raise UnsupportedModelError(
            "The held-out loss is available for least squares, 2SLS, Huber regression and "
            "generalised linear models, in memory."
        )
    return SquaredError(model)
