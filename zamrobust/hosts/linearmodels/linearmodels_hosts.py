"""linearmodels' IV2SLS, AbsorbingLS, PanelOLS and PooledOLS."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.errors import UnsupportedModelError
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.linearmodels.linearmodels_covariance import LinearModelsOptions
from zamrobust.hosts.precision import DEMEANED_WITHIN, NormalEquationsHost
from zamrobust.hosts.unsupported_results import NoFastRefitError, names_tested_versions
from zamrobust.models.algebra.qr import independent_columns
from zamrobust.models.covariance import Covariance
from zamrobust.models.derived.wald import WaldRule
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.sample import Sample


class _LinearModelsHost(NormalEquationsHost):
    """A subclass reads the results in `_read`, and repeats the fit in `_fit`."""

    model: LinearModel
    options: LinearModelsOptions

    def __init__(self, results: Any, sample: Sample) -> None:
        self.results, self.sample = results, sample
        self.names = [str(name) for name in results.params.index]
        self._kind = type(results.model)
        self._read(results, results.model)
        dof = results.df_resid if self.options.debiased else np.inf
        tolerance = self._allow_for(self.model, DEMEANED_WITHIN if self.model.factors else 1e-6)
        self.reported = Reported.of(results.params, results.cov, dof, tolerance)

    @staticmethod
    @abstractmethod
    def fitted_rows(fitted: Any) -> Bools:
        """Marks the input rows that the model has used."""

    @abstractmethod
    def _read(self, results: Any, fitted: Any) -> None: ...

    @abstractmethod
    def _fit(self, columns: pd.DataFrame, keep: Bools, stays: Bools) -> Any: ...

    def _build(
        self,
        outcome: pd.DataFrame,
        regressors: pd.DataFrame,
        weights: Floats,
        covariance: Covariance,
        **roles: Any,
    ) -> None:
        self._index, self._outcome_name = outcome.index, outcome.columns[0]
        self.model = LinearModel(
            outcome.to_numpy(float)[:, 0],
            regressors.to_numpy(float),
            covariance,
            weights=None if (weights == 1).all() else weights[:, 0],
            **roles,
        )

    def wald_rule(self, restrictions: Floats, values: Floats) -> WaldRule:
        return WaldRule(uses_f=False)

    def _frame(self, columns: dict[Any, Any], keep: Bools) -> pd.DataFrame:
        index = self._index[keep]
        if isinstance(index, pd.MultiIndex):
            index = index.remove_unused_levels()
        return pd.DataFrame({name: values[keep] for name, values in columns.items()}, index=index)

    def _outcome(self, keep: Bools) -> pd.DataFrame:
        return self._frame({self._outcome_name: self.model.outcome}, keep)

    def _weights(self, keep: Bools) -> pd.DataFrame | None:
        weights = self.model.weights
        return None if weights is None else self._frame({"weights": weights}, keep)

    def _codes(self, groupings: tuple[Grouping, ...], keep: Bools) -> pd.DataFrame:
        return self._frame({f"group{at}": g.codes for at, g in enumerate(groupings)}, keep)

    def _fit_arguments(self, keep: Bools) -> dict[str, Any]:
        options = self.options
        arguments: dict[str, Any] = {"cov_type": options.cov_type, "debiased": options.debiased}
        if options.clusters:
            arguments["clusters"] = self._codes(options.clusters, keep)
        if options.kernel:
            arguments |= {"kernel": options.kernel, "bandwidth": options.bandwidth}
        return arguments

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
        stays = self._staying_columns(keep)
        columns = self._frame(dict(enumerate(self.model.regressors.T)), keep)
        results = self._fit(columns.set_axis(self.names, axis=1), keep, stays)
        return type(self)(results, self.sample.take(keep).take(self.fitted_rows(results.model)))


class IVHost(_LinearModelsHost):
    @staticmethod
    def fitted_rows(fitted: Any) -> Bools:
        return ~np.asarray(fitted._drop_locs)

    def _options(self, results: Any) -> LinearModelsOptions:
        """For these models, `debiased` turns every small-sample correction on or off."""
        options = LinearModelsOptions.of(results._cov_estimator)
        if options.debiased:
            return replace(options, group_debias=True)
        return replace(options, count_effects=False)

    def _read(self, results: Any, fitted: Any) -> None:
        self.options, self._instruments = self._options(results), list(fitted.instruments.cols)
        regressors = pd.DataFrame(np.hstack([fitted.exog.ndarray, fitted.endog.ndarray]))
        endogenous: Ints = np.arange(fitted.exog.shape[1], regressors.shape[1])
        self._build(
            fitted.dependent.pandas,
            regressors,
            fitted.weights.ndarray,
            self.options.covariance((), False),
            endogenous=endogenous if len(endogenous) else NO_ROWS,
            excluded=fitted.instruments.ndarray if len(endogenous) else None,
        )

    def _fit(self, columns: pd.DataFrame, keep: Bools, stays: Bools) -> Any:
        from linearmodels import IV2SLS

        model = self.model
        own, instrumented = stays[: model.n_params], np.zeros(model.n_params, dtype=bool)
        instrumented[model.endogenous] = True
        excluded = self._frame(dict(zip(self._instruments, model.excluded.T, strict=False)), keep)
        parts = (
            columns.loc[:, own & ~instrumented],
            columns.loc[:, own & instrumented],
            excluded.loc[:, stays[model.n_params :]],
        )
        given = [part if part.shape[1] else None for part in parts]
        fitted = IV2SLS(self._outcome(keep), *given, weights=self._weights(keep))
        return fitted.fit(**self._fit_arguments(keep))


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
            fitted.dependent.pandas,
            fitted.exog.pandas[list(results.params.index)],
            fitted.weights.ndarray,
            self.options.covariance(factors, fitted._has_constant_exog),
            factors=factors,
        )

    def _fit(self, columns: pd.DataFrame, keep: Bools, stays: Bools) -> Any:
        factors = self.model.factors
        absorb = self._codes(factors, keep).astype("category") if factors else None
        fitted = self._kind(
            self._outcome(keep), columns.loc[:, stays], absorb=absorb, weights=self._weights(keep)
        )
        return fitted.fit(use_cache=False, **self._fit_arguments(keep))


class PanelHost(_LinearModelsHost):
    @staticmethod
    def fitted_rows(fitted: Any) -> Bools:
        used = np.array(fitted.not_null)
        if fitted._singleton_index is not None:
            used[np.flatnonzero(used)[fitted._singleton_index]] = False
        return used

    def _read(self, results: Any, fitted: Any) -> None:
        estimator, factors = results._deferred_cov.__self__, tuple[Grouping, ...]()
        group_debias = getattr(estimator, "_group_debias", False)
        options = replace(LinearModelsOptions.of(estimator), group_debias=group_debias)
        self._effects = {}
        if getattr(fitted, "_has_effect", False):
            factors = tuple(Grouping(codes, "the effects") for codes in fitted._collect_effects().T)
            self._effects = {
                "entity_effects": fitted.entity_effects,
                "time_effects": fitted.time_effects,
                "singletons": fitted._singletons,
            }
            # `auto_df` leaves no record, so it is assumed wherever it explains the count.
            clusters = getattr(estimator, "_clusters", None)
            usual = fitted._determine_df_adjustment(
                options.cov_type,
                clusters=None if clusters is None else clusters.reshape(len(clusters), -1),
            )
            if usual != (estimator._extra_df > 0):
                options = replace(options, count_effects=not usual)
        self.options = options
        drops_singletons = not self._effects.get("singletons", True)
        self._build(
            fitted.dependent.dataframe,
            fitted.exog.dataframe[list(results.params.index)],
            fitted.weights.values2d,
            options.covariance(factors, fitted.has_constant, drops_singletons),
            factors=factors,
        )

    def _fit(self, columns: pd.DataFrame, keep: Bools, stays: Bools) -> Any:
        effects, arguments = dict(self._effects), self._fit_arguments(keep)
        if effects:
            others = self.model.factors[effects["entity_effects"] + effects["time_effects"] :]
            effects["other_effects"] = self._codes(others, keep) if others else None
        if self.options.clusters:
            arguments["group_debias"] = self.options.group_debias
        if self.options.count_effects is not None:
            arguments |= {"auto_df": False, "count_effects": self.options.count_effects}
        outcome, weights = self._outcome(keep), self._weights(keep)
        fitted = self._kind(outcome, columns.loc[:, stays], weights=weights, **effects)
        return fitted.fit(**arguments)


def _sample(results: Any, outcome: pd.DataFrame, labels: Any, used: Bools, data: Any) -> Sample:
    if not len(results.params):
        raise UnsupportedModelError("The model has no coefficients to audit, only effects.")
    sample = Sample.locate(labels, np.flatnonzero(used), len(used), data)
    return sample.require_aligned((name, outcome[name].values) for name in outcome)


def iv_sample(results: Any, data: Any) -> Sample:
    outcome = results.model.dependent.pandas
    return _sample(results, outcome, outcome.index, IVHost.fitted_rows(results.model), data)


def panel_sample(results: Any, data: Any) -> Sample:
    outcome, given = results.model.dependent.dataframe, getattr(data, "index", None)
    labels = results.model.dependent.index
    if isinstance(given, pd.MultiIndex) and isinstance(given.levels[-1], pd.PeriodIndex):
        # linearmodels has turned the periods into timestamps.
        labels = labels.set_levels(labels.levels[1].to_period(given.levels[-1].freq), level=1)
    return _sample(results, outcome, labels, PanelHost.fitted_rows(results.model), data)


def _solvable(host: _LinearModelsHost) -> Host:
    host.model.require_fit()
    return host


def wrap_iv(results: Any, data: Any) -> Host:
    return _solvable(IVHost(results, iv_sample(results, data)))


def wrap_absorbing(results: Any, data: Any) -> Host:
    return _solvable(AbsorbingHost(results, iv_sample(results, data)))


def wrap_panel(results: Any, data: Any) -> Host:
    return _solvable(PanelHost(results, panel_sample(results, data)))
