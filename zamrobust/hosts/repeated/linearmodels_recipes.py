"""Reads from linearmodels' results their rows, and the arguments of their model and its `fit`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import UnsupportedModelError
from zamrobust.hosts.repeated.recipe import Design, Reading, Recipe
from zamrobust.sample import Sample

COV_TYPES = {
    "HomoskedasticCovariance": "unadjusted",
    "HeteroskedasticCovariance": "robust",
    "ClusteredCovariance": "clustered",
    "KernelCovariance": "kernel",
    "DriscollKraay": "kernel",
    "FamaMacBethCovariance": "kernel",
    "ACCovariance": "autocorrelated",
}
# Results do not record these, and in a balanced panel the first two change nothing.
_RIVALS: dict[str, dict[str, Any]] = {
    "RandomEffects": {"small_sample": True},
    "BetweenOLS": {"reweight": True},
    "PanelOLS": {"auto_df": False, "count_effects": False},
}
_ITERATED = 1_000
"""Stands for an `iter_limit` that GMM did not reach."""


def _is_panel(model: Any) -> bool:
    return hasattr(model, "not_null")


def _frame(part: Any) -> pd.DataFrame:
    return part.pandas if hasattr(part, "pandas") else part.dataframe


def _parts(results: Any) -> list[pd.DataFrame]:
    """The outcome and regressors. For an IV model, also the endogenous ones and the instruments."""
    model = results.model
    outcome, regressors = _frame(model.dependent), _frame(model.exog)
    parts = [outcome, regressors.loc[:, regressors.columns.isin(results.params.index)]]
    if hasattr(model, "endog") and type(model).__name__ != "_OLS":
        parts += [model.endog.pandas, model.instruments.pandas]
    return parts


def fitted_rows(model: Any) -> Bools:
    """Marks the input rows that the model has used."""
    if not _is_panel(model):
        return ~np.asarray(model._drop_locs)
    used = np.array(model.not_null)
    if model._singleton_index is not None:
        used[np.flatnonzero(used)[model._singleton_index]] = False
    return used


def sample_of(results: Any, data: Any) -> Sample:
    if not len(results.params):
        raise UnsupportedModelError("The model has no coefficients to audit, only effects.")
    model, given = results.model, getattr(data, "index", None)
    outcome, used = _frame(model.dependent), fitted_rows(model)
    labels, periods = outcome.index, given.levels[-1] if isinstance(given, pd.MultiIndex) else None
    if _is_panel(model) and isinstance(periods, pd.PeriodIndex):
        # linearmodels has turned the periods into timestamps.
        labels = labels.set_levels(labels.levels[1].to_period(periods.freq), level=1)
    sample = Sample.locate(labels, np.flatnonzero(used), len(used), data)
    return sample.require_aligned((name, outcome[name].values) for name in outcome)


def _options(model: Any) -> dict[str, Any]:
    weights = _frame(model.weights).set_axis(_frame(model.dependent).index)
    options: dict[str, Any] = {} if (weights.to_numpy() == 1).all() else {"weights": weights}
    if getattr(model, "_has_effect", False):
        options |= {"entity_effects": model.entity_effects, "time_effects": model.time_effects}
        options |= {"singletons": model._singletons, "drop_absorbed": model._drop_absorbed}
        if model.other_effects:
            options["other_effects"] = model._other_effect_cats.dataframe
    elif hasattr(model, "_absorb_inter"):
        absorbed = pd.concat([model._absorb_inter.cat, model._absorb_inter.cont], axis=1)
        options["absorb"] = absorbed if absorbed.size else None
    elif hasattr(model, "_weight_type"):
        options |= {"weight_type": model._weight_type, **model._weight_config}
    elif type(model).__name__ == "IVLIML":
        options |= {"fuller": model._fuller, "kappa": model._kappa}
    return deepcopy(options)


def _panel_clusters(results: Any, clusters: Any) -> pd.DataFrame:
    """A cluster for each row. Those of means and differences are spread over their entities."""
    index, codes = results.model.dependent.index, pd.DataFrame(np.array(clusters))
    if len(codes) < len(index):
        by_entity = codes.groupby(results.resids.index.get_level_values(0).to_numpy()).first()
        codes = by_entity.reindex(index.get_level_values(0), fill_value=0)
    return codes.set_axis(index).rename(columns=str)


def _panel_settings(results: Any) -> dict[str, Any]:
    estimator = results._deferred_cov.__self__
    settings = {"cov_type": COV_TYPES[type(estimator).__name__], "debiased": results._debiased}
    if settings["cov_type"] == "clustered":
        settings["clusters"] = _panel_clusters(results, estimator._clusters)
        settings |= {"group_debias": True} if estimator._group_debias else {}
    elif hasattr(estimator, "_kernel"):
        settings |= {"kernel": estimator._kernel, "bandwidth": estimator._bandwidth}
    return settings


def _iv_settings(results: Any) -> dict[str, Any]:
    settings = {**deepcopy(results.cov_config), "cov_type": results.cov_type}
    settings.pop("kappa", None)
    if getattr(getattr(results, "_cov_estimator", None), "_auto_bandwidth", False):
        del settings["bandwidth"]
    if hasattr(results.model, "_absorb_inter"):
        settings["use_cache"] = False
    if hasattr(results, "iterations"):
        settings["iter_limit"] = results.iterations
    return settings


def recipe_of(results: Any, without: Sequence[str] = ()) -> Recipe:
    """The fit, less these regressors and instruments."""
    model, (outcome, *parts) = results.model, _parts(results)
    parts = [part.drop(columns=list(without), errors="ignore") for part in parts]
    data = outcome.copy(), *(Design(part) if part.size else None for part in parts)
    settings = _panel_settings(results) if _is_panel(model) else _iv_settings(results)
    return Recipe(type(model), len(outcome), data, _options(model), settings)


def _scores(results: Any) -> Floats:
    """Those of the last regression, or of 2SLS for any IV, which are near enough to rank by."""
    model = results.model
    if not _is_panel(model):
        if hasattr(model, "endog"):
            fitted = model._wz @ np.linalg.lstsq(model._wz, model._wx, rcond=None)[0]
        else:
            fitted = model.absorbed_exog
        return np.asarray(results.wresids.to_numpy()[:, None] * np.linalg.pinv(fitted).T)
    estimator = results._deferred_cov.__self__
    scores = np.asarray(estimator.eps * np.linalg.pinv(estimator._x).T)
    if type(model).__name__ != "FirstDifferenceOLS":
        return scores
    # A row that is dropped takes two first differences along.
    ending = pd.DataFrame(scores, results.resids.index).reindex(model.dependent.index, fill_value=0)
    return np.asarray(ending + ending.groupby(level=0).shift(-1, fill_value=0))


def read(results: Any, data: Any) -> Reading:
    sample, recipe = sample_of(results, data), recipe_of(results)
    parents = [parent.__name__ for parent in recipe.kind.__mro__]
    rival = next((_RIVALS[name] for name in parents if name in _RIVALS), {})
    if {"FamaMacBeth", "IVGMM"} & {*parents} and recipe.settings.get("bandwidth"):
        # These store an automatic bandwidth as if it had been given.
        rival = {"bandwidth": recipe.settings.pop("bandwidth")}
    recipes = [recipe]
    if recipe.settings.get("iter_limit", 0) > 2:
        recipes.insert(0, recipe.given({"iter_limit": _ITERATED}))
    columns = pd.concat([part.reset_index(drop=True) for part in _parts(results)], axis=1)
    return Reading(recipes, sample, columns, _scores, rival)
