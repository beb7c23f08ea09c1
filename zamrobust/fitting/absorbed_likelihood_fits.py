"""Logit, probit and Poisson formulas with absorbed effects, which statsmodels cannot fit."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats
from zamrobust.errors import DegenerateFitError
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.statsmodels.cov_options import CovOptions, without_singletons
from zamrobust.hosts.statsmodels.named_design import Design
from zamrobust.models.glm.families import Family
from zamrobust.models.glm.likelihood import Effects, Observations
from zamrobust.models.glm.likelihood_model import AbsorbedLikelihood, Classical, LikelihoodModel
from zamrobust.models.groups.grouping import Grouping
from zamrobust.results.coefficient_table import Coefficients, Estimates


@dataclass(frozen=True, eq=False)
class AbsorbedInputs:
    """A likelihood's arrays, with a first guess at each row's index."""

    design: Design
    options: CovOptions
    family: Family
    rows: Observations
    regressors: Floats
    factors: tuple[Grouping, ...]
    index: Floats

    def take(self, keep: Bools) -> "AbsorbedInputs":
        return AbsorbedInputs(
            self.design.subset(keep)[0],
            self.options.take(keep),
            self.family,
            self.rows.take(keep),
            self.regressors[keep],
            tuple(factor.take(keep) for factor in self.factors),
            self.index[keep],
        )

    def model(self) -> LikelihoodModel:
        covariance = self.options.absorbing(self.factors, self.rows.precisions)
        start, effects = np.zeros(self.regressors.shape[1]), Effects(self.factors, self.index)
        return AbsorbedLikelihood(
            self.family, self.rows, self.regressors, start, covariance, Classical(), effects
        )


def _slopes(model: LikelihoodModel, names: list[str]) -> Estimates:
    identified, dof = model.identified(), np.inf
    contrasts, cov = np.eye(model.n_params), np.full((model.n_params,) * 2, np.nan)
    for at in np.flatnonzero(identified):
        with suppress(DegenerateFitError):
            solution = model.estimand(contrasts[at]).solve(NO_ROWS)
            cov[at, identified], dof = solution.covariances(contrasts[identified]), solution.dof
    return Estimates(names, np.where(identified, model.whole.coefficients, np.nan), cov, dof)


class AbsorbedHost(Host):
    """As in ppmlhdfe, separated rows leave the sample. With clusters, singletons follow them."""

    model: LikelihoodModel

    def __init__(self, inputs: AbsorbedInputs) -> None:
        model = inputs.model()
        used = without_singletons(
            model.whole.weights == model.weights, model.factors, inputs.options
        )
        inputs = replace(inputs, regressors=model.regressors, index=model.whole.point.index)
        if not used.all():
            inputs = inputs.take(used)
            model = inputs.model()
        self._inputs, self.model = inputs, model
        self.names, self.sample = inputs.design.names, inputs.design.sample
        self.weights_column = inputs.design.weights_column
        estimates, cov_type = _slopes(model, self.names), inputs.options.cov_type
        self.results = Coefficients(estimates, host=self, nobs=model.nobs, cov_type=cov_type)
        self.reported = Reported.of(estimates.params, estimates.cov, estimates.dof)

    def refit(self, keep: Bools) -> "AbsorbedHost":
        return AbsorbedHost(self._inputs.take(keep))
