"""Reads from linearmodels' panel and IV results the arguments of their model and of its `fit`."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats
from zamrobust.hosts.linearmodels.linearmodels_hosts import iv_sample, panel_sample
from zamrobust.hosts.repeated.recipe import Design, Reading, Recipe

_COV_TYPES = {
    "HomoskedasticCovariance": "unadjusted",
    "HeteroskedasticCovariance": "robust",
    "ClusteredCovariance": "clustered",
    "DriscollKraay": "kernel",
    "ACCovariance": "autocorrelated",
    "FamaMacBethCovariance": "kernel",
}
# Results do not record these, and in a balanced panel the first two change nothing.
_RIVALS: dict[str, dict[str, Any]] = {
    "RandomEffects": {"small_sample": True},
    "BetweenOLS": {"reweight": True},
    "PanelOLS": {"auto_df": False, "count_effects": False},
}
_ITERATED = 1_000
"""Stands for an `iter_limit` that GMM did not reach."""


def _weights(frame: pd.DataFrame) -> dict[str, Any]:
    return {} if (frame.to_numpy() == 1).all() else {"weights": frame.copy()}


def _columns(*parts: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


def _panel_clusters(results: Any, clusters: Any) -> pd.DataFrame:
    """A cluster for each row. Those of means and differences are spread over their entities."""
    index, codes = results.model.dependent.index, pd.DataFrame(np.array(clusters))
    if len(codes) < len(index):
        by_entity = codes.groupby(results.resids.index.get_level_values(0).to_numpy()).first()
        codes = by_entity.reindex(index.get_level_values(0), fill_value=0)
    return codes.set_axis(index).rename(columns=str)


def _panel_settings(results: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `fit`, and their `Reading.rival`."""
    estimator, name = results._deferred_cov.__self__, type(results.model).__name__
    settings = {"cov_type": _COV_TYPES[type(estimator).__name__], "debiased": results._debiased}
    if settings["cov_type"] == "clustered":
        settings["clusters"] = _panel_clusters(results, estimator._clusters)
        settings |= {"group_debias": True} if estimator._group_debias else {}
    elif hasattr(estimator, "_kernel"):
        settings |= {"kernel": estimator._kernel, "bandwidth": estimator._bandwidth}
        if name == "FamaMacBeth" and estimator._bandwidth:
            # An automatic bandwidth is stored as if it had been given.
            return settings, {"bandwidth": settings.pop("bandwidth")}
    return settings, _RIVALS.get(name, {})


def _panel_scores(results: Any) -> Floats:
    """Those of the last regression. A row that is dropped takes two first differences along."""
    estimator = results._deferred_cov.__self__
    scores = np.asarray(estimator.eps * np.linalg.pinv(estimator._x).T)
    if type(results.model).__name__ != "FirstDifferenceOLS":
        return scores
    ending = pd.DataFrame(scores, results.resids.index)
    ending = ending.reindex(results.model.dependent.index, fill_value=0)
    return np.asarray(ending + ending.groupby(level=0).shift(-1, fill_value=0))


def read_panel(results: Any, data: Any) -> Reading:
    model = results.model
    outcome, regressors = model.dependent.dataframe.copy(), model.exog.dataframe
    options = _weights(model.weights.dataframe)
    if getattr(model, "_has_effect", False):
        options |= {"entity_effects": model.entity_effects, "time_effects": model.time_effects}
        options |= {"singletons": model._singletons, "drop_absorbed": model._drop_absorbed}
        if model.other_effects:
            options["other_effects"] = model._other_effect_cats.dataframe.copy()
    settings, rival = _panel_settings(results)
    recipe = Recipe(type(model), len(outcome), (outcome, Design(regressors)), options, settings)
    columns = _columns(outcome, regressors)
    return Reading([recipe], panel_sample(results, data), columns, _panel_scores, rival)


def _iv_scores(results: Any) -> Floats:
    """Those of two-stage least squares, which are near enough to rank by."""
    model = results.model
    fitted = model._wz @ np.linalg.lstsq(model._wz, model._wx, rcond=None)[0]
    return np.asarray(results.wresids.to_numpy()[:, None] * np.linalg.pinv(fitted).T)


def _iv_arguments(results: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's weights, and the arguments of `fit`."""
    model, settings = results.model, {**results.cov_config, "cov_type": results.cov_type}
    settings.pop("kappa", None)
    if getattr(getattr(results, "_cov_estimator", None), "_auto_bandwidth", False):
        del settings["bandwidth"]
    return _weights(model.weights.pandas.set_axis(model.dependent.pandas.index)), deepcopy(settings)


def read_absorbing(results: Any, data: Any) -> Reading:
    model, (options, settings) = results.model, _iv_arguments(results)
    outcome, regressors = model.dependent.pandas.copy(), model.exog.pandas[results.params.index]
    absorbed = pd.concat([model._absorb_inter.cat, model._absorb_inter.cont], axis=1)
    options["absorb"], settings["use_cache"] = absorbed.copy(), False
    recipe = Recipe(type(model), len(outcome), (outcome, Design(regressors)), options, settings)
    return Reading(
        [recipe], iv_sample(results, data), _columns(outcome, regressors), _within_scores
    )


def _within_scores(results: Any) -> Floats:
    net = results.model.absorbed_exog
    return np.asarray(results.wresids.to_numpy()[:, None] * np.linalg.pinv(net).T)


def read_iv(results: Any, data: Any) -> Reading:
    model, (options, settings) = results.model, _iv_arguments(results)
    outcome, *rest = (
        it.pandas for it in (model.dependent, model.exog, model.endog, model.instruments)
    )
    parts = outcome.copy(), *(Design(part) if part.shape[1] else None for part in rest)
    limits, rival = [dict[str, Any]()], {}
    if type(model).__name__ == "IVLIML":
        options |= {"fuller": model._fuller, "kappa": model._kappa}
    elif type(model).__name__ == "IVGMM":
        options |= {"weight_type": model._weight_type, **deepcopy(model._weight_config)}
        limits = [{"iter_limit": _ITERATED}] * (results.iterations > 2)
        limits.append({"iter_limit": results.iterations})
        if "bandwidth" in settings:
            # An automatic bandwidth is stored as if it had been given.
            rival = {"bandwidth": settings.pop("bandwidth")}
    recipes = [Recipe(type(model), len(outcome), parts, options, settings | it) for it in limits]
    return Reading(recipes, iv_sample(results, data), _columns(outcome, *rest), _iv_scores, rival)
