"""The effects of statsmodels' `get_margeff`, which moves one column and holds the others."""

from dataclasses import dataclass

import numpy as np

from zamrobust.errors import ReproductionError
from zamrobust.models.base import Estimand
from zamrobust.models.derived.functional import Functional
from zamrobust.models.derived.mean_effects import MeanEffect
from zamrobust.models.glm.likelihood_model import LikelihoodModel
from zamrobust.question.fitted import Fitted
from zamrobust.question.quantity import Quantity, derived_estimand


@dataclass(frozen=True, eq=False)
class ColumnEffect(Quantity):
    """`at` and `method` are the options of `get_margeff`."""

    label: str
    column: int
    at: str
    method: str
    is_dummy: bool
    """Whether the effect is the change from 0 to 1."""
    is_count: bool
    """Whether it is half the change from one less to one more."""
    reported: tuple[float, float]
    """statsmodels' effect and standard error."""
    tolerance: float
    """How far those may be off, in standard errors."""

    def _functional(self, model: LikelihoodModel) -> Functional:
        columns = np.array([self.column])
        of_log, by_log = self.method.startswith("ey"), self.method.endswith("ex")
        own, ones = model.regressors[:, columns], np.ones((model.nobs, 1))
        steps, starts, scale = own if by_log else ones, None, 1.0
        if self.is_dummy:
            starts = 0 * ones
        elif self.is_count:
            steps, starts, scale = 2 * ones, own - 1, 0.5
        # statsmodels leaves out both weights and offsets.
        return MeanEffect(
            model, columns, steps, starts, ones[:, 0], scale=scale, of_log=of_log, at=self.at
        )

    def estimand(self, fitted: Fitted) -> Estimand:
        model = fitted.model
        assert isinstance(model, LikelihoodModel)
        estimand = derived_estimand(
            fitted, self.label, lambda: self._functional(model), normal=True
        )
        ours, theirs = estimand.full, self.reported
        if not np.allclose(
            theirs, [ours.estimate, ours.se], rtol=1e-8, atol=self.tolerance * ours.se
        ):
            raise ReproductionError(
                f"{self.label} cannot be reproduced: get_margeff gives {theirs[0]:.6g} (SE "
                f"{theirs[1]:.6g}), and the data give {ours.estimate:.6g} (SE {ours.se:.6g}). "
                "atexog= is not supported, as statsmodels does not record it."
            )
        return estimand
