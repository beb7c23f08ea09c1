"""OLS, WLS and 2SLS in memory, with or without absorbed effects."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, stack_columns
from zamrobust.errors import DegenerateFitError, UnsupportedModelError
from zamrobust.models.algebra.projection import Layout
from zamrobust.models.base import Estimand
from zamrobust.models.covariance import Covariance
from zamrobust.models.extremes.fill_values import largest_fill
from zamrobust.models.extremes.outliers import outlying_sets
from zamrobust.models.fixed_effects.crosstabs import Factors
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.factorised_regression import Regression
from zamrobust.models.linear.first_stage import first_stages
from zamrobust.models.linear.jackknife import Jackknife, JackknifePlan, JackknifeSubsample
from zamrobust.models.linear.linear_solution import LinearSolution, LinearSubsample


class LinearModel(Regression):
    """Least squares of `outcome` on `regressors`, some of which may be instrumented."""

    def __init__(
        self,
        outcome: Floats,
        regressors: Floats,
        covariance: Covariance,
        *,
        weights: Floats | None = None,
        endogenous: Ints = NO_ROWS,
        excluded: Floats | None = None,
        factors: Sequence[Grouping] = (),
    ) -> None:
        if factors and covariance.leverage_power:
            raise UnsupportedModelError(
                "HC2 and HC3 are not available with absorbed effects. Use HC1 or clusters, or "
                "write the effects as C(...) terms."
            )
        self.nobs, self.n_params = regressors.shape
        excluded = np.empty((self.nobs, 0)) if excluded is None else excluded
        self.data = stack_columns(regressors, excluded, outcome)
        self.layout = Layout.of(self.n_params, endogenous, excluded.shape[1])
        self.endogenous = endogenous
        self.weights = None if weights is None else np.array(weights, dtype=float)
        self.factors = Factors.of(factors)
        self.covariance = covariance

    @property
    def outcome(self) -> Floats:
        return self.data[:, -1]

    @property
    def regressors(self) -> Floats:
        return self.data[:, : self.n_params]

    @property
    def excluded(self) -> Floats:
        return self.data[:, self.n_params : -1]

    def require_fit(self) -> int:
        """The rank, absorbed effects included. Raises if no standard error could exist."""
        whole = self.whole
        if not whole.projection.basis.rank:
            raise DegenerateFitError(
                "No regressor varies, beyond what any absorbed effects account for."
            )
        self.covariance.adjust(self.nobs, whole.rank, NO_ROWS, whole.absorbed)
        return whole.rank

    def absorbing_only(self, absorb: Grouping | None) -> "LinearModel":
        """This model with one factor at most absorbed, and dummies appended for the others."""
        others = [factor for factor in self.factors if factor is not absorb]
        dummies = [factor.codes[:, None] == np.arange(factor.count) for factor in others]
        return LinearModel(
            self.outcome,
            np.column_stack([self.regressors, *dummies]),
            self.covariance,
            weights=self.weights,
            endogenous=self.endogenous,
            excluded=self.excluded,
            factors=[absorb] if absorb else [],
        )

    @cached_property
    def jackknife_plans(self) -> list[JackknifePlan]:
        """With jackknife errors, one for each term of the covariance."""
        terms = self.covariance.terms if self.covariance.jackknife else ()
        return [JackknifePlan(self, term) for term in terms]

    def jackknives(self, dropped: Ints) -> list[Jackknife]:
        return JackknifeSubsample(self, dropped, self.jackknife_plans).jackknives

    def without(self, dropped: Ints) -> LinearSubsample:
        if self.covariance.jackknife:
            return JackknifeSubsample(self, dropped, self.jackknife_plans)
        return LinearSubsample(self, dropped)

    def identified(self) -> Bools:
        return self.whole.projection.basis.identified()

    def fill_value(self) -> float | None:
        return largest_fill(self.data, self.kept_weights(NO_ROWS) > 0)

    def estimand(self, contrast: Floats) -> "LinearEstimand":
        return LinearEstimand(self, contrast)


class LinearEstimand(Estimand):
    full: LinearSolution
    releases_all = True

    def __init__(self, model: LinearModel, contrast: Floats) -> None:
        self.model, self.contrast, self.nobs = model, contrast, model.nobs
        self.clusterings = model.covariance.clusters
        columns = model.data.shape[1]
        passes = 1 + 2 * len(model.factors) + model.covariance.leverage_power * columns / 8
        self.cost = model.nobs * (8 + columns * passes) + columns**3 / 4 + model.absorbing_work
        self.cost += sum(plan.cost for plan in model.jackknife_plans)
        self.plain_errors = not model.covariance.jackknife

    def solve(self, dropped: Ints = NO_ROWS) -> LinearSolution:
        return self.model.without(dropped).solve(self.contrast)

    def stages(self) -> list["LinearEstimand"]:
        whole, estimands = self.model.whole, []
        for stage in first_stages(whole.projection):
            model = copy(self.model)
            model.layout = stage.layout
            model.whole = whole._replace(projection=stage.refit(whole.projection))
            estimands.append(model.estimand(stage.contrast))
        return estimands

    @cached_property
    def outliers(self) -> list[Ints]:
        return outlying_sets(self.model.data.T, self.model.weights)
