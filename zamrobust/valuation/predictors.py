"""The models that can predict new rows, and the loss by which each is judged."""

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import UnsupportedModelError
from zamrobust.models.algebra.qr import Basis
from zamrobust.models.base import Model
from zamrobust.models.dummy_blocks import DummyModel
from zamrobust.models.glm.families import Family, PowerVariance
from zamrobust.models.glm.likelihood import Likelihood, Observations
from zamrobust.models.glm.likelihood_model import LikelihoodModel
from zamrobust.models.huber.huber_model import HuberModel
from zamrobust.models.linear.linear_model import LinearModel

GAUSSIAN = PowerVariance(0, log_link=False)
"""Its deviance is the squared error, by which least squares, 2SLS and Huber's fit are judged."""


class Predictor:
    """A model that needs only a new row's regressors to predict it. Any other is refused.

    The loss is the `family`'s deviance. For a 0/1 outcome, that is twice the log loss.
    """

    def __init__(self, model: Model) -> None:
        model = model.expanded() if isinstance(model, DummyModel) else model
        if not isinstance(model, LinearModel | HuberModel | LikelihoodModel):
            raise UnsupportedModelError(
                "The held-out loss is available for least squares, 2SLS, Huber regression and "
                "generalised linear models, in memory."
            )
        if not isinstance(model, HuberModel) and model.factors:
            raise UnsupportedModelError(
                "Absorbed effects are not estimated, so the fit cannot predict held-out rows. "
                "Write them as C(...) terms."
            )
        self.model = model
        self.family: Family
        if not isinstance(model, LikelihoodModel):
            self.name, self.family, self.outcome = "mean squared error", GAUSSIAN, model.data[:, -1]
        elif model.rows.offset.any() or (model.rows.trials != 1).any():
            raise UnsupportedModelError(
                "The held-out loss is not available with an offset, an exposure or binomial counts."
            )
        else:
            self.name, self.family, self.outcome = "mean deviance", model.family, model.rows.outcome

    def without(self, dropped: Ints = NO_ROWS) -> tuple[Floats, Basis]:
        """All coefficients of a refit, and what it determines. No standard error is computed."""
        if isinstance(self.model, HuberModel):
            huber = self.model.without(dropped).fit
            return huber.coefficients, huber.projection.basis
        if isinstance(self.model, LinearModel):
            projection = self.model.reduce(dropped).projection
            return projection.coefficients, projection.basis
        maximum = self.model.maximum(dropped)
        return maximum.coefficients, maximum.basis

    @np.errstate(all="ignore")
    def losses(self, outcome: Floats, index: Floats) -> Floats:
        return self.family.deviance(outcome, index)

    def constant_loss(self, outcome: Floats) -> float:
        """The mean loss of the best constant prediction."""
        if not (isinstance(self.model, LikelihoodModel) and np.ptp(outcome)):
            return float(outcome.var())
        ones, start = np.ones(len(outcome)), np.median(self.model.whole.point.index, keepdims=True)
        rows = Observations(outcome, 0 * ones, ones, ones, ones)
        constant = Likelihood(self.family, rows, ones[:, None], start)
        return float(self.losses(outcome, constant.whole.point.index).mean())
