"""linearmodels' IV2SLS, AbsorbingLS, PanelOLS and PooledOLS."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Floats
from zamrobust.hosts.base import Reported
from zamrobust.hosts.linearmodels.linearmodels_covariance import LinearModelsOptions
from zamrobust.hosts.precision import DEMEANED_WITHIN, NormalEquationsHost
from zamrobust.hosts.repeated.linearmodels_recipes import fitted_rows, recipe_of, sample_of
from zamrobust.hosts.unsupported_results import NoFastRefitError, names_tested_versions
from zamrobust.models.algebra.qr import independent_columns
from zamrobust.models.covariance import Covariance
from zamrobust.models.derived.wald import WaldRule
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.sample import Sample


class _LinearModelsHost(NormalEquationsHost):
    """A subclass reads its `model` and `options` from the results in `_read`."""

    model: LinearModel
    options: LinearModelsOptions

    def __init__(self, results: Any, sample: Sample) -> None:
        self.results, self.sample = results, sample
        self.names = [str(name) for name in results.params.index]
        self._read(results, results.model)
        dof = results.df_resid if self.options.debiased else np.inf
        tolerance = self._allow_for(self.model, DEMEANED_WITHIN if self.model.factors else 1e-6)
        self.reported = Reported.of(results.params, results.cov, dof, tolerance)

    @classmethod
    def wrap(cls, results: Any, data: Any) -> "_LinearModelsHost":
        host = cls(results, sample_of(results, data))
        host.model.require_fit()
        return host

    @abstractmethod
    def _read(self, results: Any, fitted: Any) -> None: ...

    def _build(
        self,
        outcome: Floats,
        regressors: Any,
        weights: Floats,
        covariance: Covariance,
        **roles: Any,
    ) -> None:
        given = None if (weights == 1).all() else weights[:, 0]
        regressors = np.asarray(regressors, dtype=float)
        self.model = LinearModel(outcome[:, 0], regressors, covariance, weights=given, **roles)

    def wald_rule(self, restrictions: Floats, values: Floats) -> WaldRule:
        return WaldRule(uses_f=False)

    def _staying_columns(self, keep: Bools) -> Bools:
        """The regressors and excluded instruments to keep. linearmodels refuses redundant ones."""
        model = self.model
        projection = model.reduce(np.flatnonzero(~keep)).projection
        stays = np.ones(model.data.shape[1] - 1, dtype=bool)
        roles = [] if model.layout.instruments is None else [model.layout.instruments]
        if projection.basis.rank < model.whole.projection.basis.rank:
            roles.append(model.layout.regressors)
        for columns in roles:
            factor, norms = projection.factor[:, columns], projection.norms[columns]
            stays[columns] &= independent_columns(factor, norms)
        if model.factors:
            stays[: model.n_params] |= np.ptp(model.regressors, axis=0) == 0
        return stays

    @names_tested_versions()
    def refit(self, keep: Bools) -> "_LinearModelsHost":
        fitted, settings = self.results.model, dict[str, Any]()
        names = [
            *self.results.params.index,
            *(fitted.instruments.cols if len(self.model.endogenous) else ()),
        ]
        redundant = [names[at] for at in np.flatnonzero(~self._staying_columns(keep))]
        recipe = recipe_of(self.results, redundant)
        if clusters := self.options.clusters:
            # The results may share their clusters with the user, who may have edited them.
            codes = {f"group{at}": one.codes for at, one in enumerate(clusters)}
            settings["clusters"] = pd.DataFrame(codes, recipe.data[0].index)
        if isinstance(self, PanelHost) and self.options.count_effects is not None:
            settings |= {"auto_df": False, "count_effects": self.options.count_effects}
        results = recipe.given(settings).fit(keep)
        return type(self)(results, self.sample.take(keep).take(fitted_rows(results.model)))


class IVHost(_LinearModelsHost):
    def _options(self, results: Any) -> LinearModelsOptions:
        """For these models, `debiased` turns every small-sample correction on or off."""
        options = LinearModelsOptions.of(results._cov_estimator)
        if options.debiased:
            return replace(options, group_debias=True)
        return replace(options, count_effects=False)

    def _read(self, results: Any, fitted: Any) -> None:
        self.options = self._options(results)
        regressors = np.hstack([fitted.exog.ndarray, fitted.endog.ndarray])
        endogenous = np.arange(fitted.exog.shape[1], regressors.shape[1])
        self._build(
            fitted.dependent.ndarray,
            regressors,
            fitted.weights.ndarray,
            self.options.covariance((), False),
            endogenous=endogenous,
            excluded=fitted.instruments.ndarray if len(endogenous) else None,
        )


class AbsorbingHost(IVHost):
    def _read(self, results: Any, fitted: Any) -> None:
        absorbed = fitted._absorb_inter
        if fitted._interaction_list or absorbed.cont.shape[1]:
            raise NoFastRefitError("Absorbed slopes.")
        factors = tuple(
            Grouping(codes.cat.codes, str(name)) for name, codes in absorbed.cat.items()
        )
        self.options = self._options(results)
        self._build(
            fitted.dependent.ndarray,
            fitted.exog.pandas[list(results.params.index)],
            fitted.weights.ndarray,
            self.options.covariance(factors, fitted._has_constant_exog),
            factors=factors,
        )


class PanelHost(_LinearModelsHost):
    def _read(self, results: Any, fitted: Any) -> None:
        estimator, factors = results._deferred_cov.__self__, tuple[Grouping, ...]()
        group_debias = getattr(estimator, "_group_debias", False)
        options = replace(LinearModelsOptions.of(estimator), group_debias=group_debias)
        if getattr(fitted, "_has_effect", False):
            factors = tuple(Grouping(codes, "the effects") for codes in fitted._collect_effects().T)
            # `auto_df` leaves no record, so it is assumed wherever it explains the count.
            clusters = getattr(estimator, "_clusters", None)
            usual = fitted._determine_df_adjustment(
                options.cov_type,
                clusters=None if clusters is None else clusters.reshape(len(clusters), -1),
            )
            if usual != (estimator._extra_df > 0):
                options = replace(options, count_effects=not usual)
        self.options = options
        drops_singletons = bool(factors) and not fitted._singletons
        self._build(
            fitted.dependent.values2d,
            fitted.exog.dataframe[list(results.params.index)],
            fitted.weights.values2d,
            options.covariance(factors, fitted.has_constant, drops_singletons),
            factors=factors,
        )


wrap_iv, wrap_absorbing, wrap_panel = IVHost.wrap, AbsorbingHost.wrap, PanelHost.wrap
