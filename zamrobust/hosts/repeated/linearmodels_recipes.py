"""Reads from linearmodels' panel and IV results the arguments of their model and of its `fit`."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats
from zamrobust.hosts.linearmodels.linearmodels_hosts import iv_sample, panel_sample
from zamrobust.hosts.repeated.recipe import Design, Reading, Recipe, on_rows

_COV_TYPES = {
    "HomoskedasticCovariance": "unadjusted",
    "HeteroskedasticCovariance": "robust",
    "ClusteredCovariance": "clustered",
    "DriscollKraay": "kernel",
    "ACCovariance": "autocorrelated",
    "FamaMacBethCovariance": "kernel",
}
# Options that results do not record. A model is tried with each of its own, the default first.
_UNRECORDED = {
    "RandomEffects": [{}, {"small_sample": True}],
    "BetweenOLS": [{}, {"reweight": True}],
    "PanelOLS": [{}, {"auto_df": False, "count_effects": False}],
}
_ITERATED = 1_000
"""Stands for an `iter_limit` that GMM did not reach."""


def _weights(frame: pd.DataFrame) -> dict[str, Any]:
    return {} if (frame.to_numpy() == 1).all() else {"weights": frame.copy()}


def _panel_clusters(results: Any, clusters: Any) -> pd.DataFrame:
    """A cluster for each row. Those of means and differences are spread over their entities."""
    index, codes = results.model.dependent.index, pd.DataFrame(np.array(clusters))
    if len(codes) < len(index):
        by_entity = codes.groupby(results.resids.index.get_level_values(0).to_numpy()).first()
        codes = by_entity.reindex(index.get_level_values(0), fill_value=0)
    return codes.set_axis(index).rename(columns=str)


def _panel_settings(results: Any) -> list[dict[str, Any]]:
    estimator, name = results._deferred_cov.__self__, type(results.model).__name__
    settings = {"cov_type": _COV_TYPES[type(estimator).__name__], "debiased": results._debiased}
    bandwidths: list[dict[str, Any]] = [{}]
    if settings["cov_type"] == "clustered":
        settings["clusters"] = _panel_clusters(results, estimator._clusters)
        settings |= {"group_debias": True} if estimator._group_debias else {}
    elif hasattr(estimator, "_kernel"):
        settings["kernel"], bandwidths = estimator._kernel, [{"bandwidth": estimator._bandwidth}]
        if name == "FamaMacBeth" and estimator._bandwidth:
            # An automatic bandwidth is stored as if it had been given.
            bandwidths.insert(0, {})
    return [
        settings | one | other for one, other in product(bandwidths, _UNRECORDED.get(name, [{}]))
    ]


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
    recipe = partial(Recipe, type(model), len(outcome), (outcome, Design(regressors)), options)
    columns = pd.DataFrame(np.column_stack([outcome, regressors]))
    recipes = list(map(recipe, _panel_settings(results)))
    return Reading(recipes, panel_sample(results, data), columns, _panel_scores)


def _iv_scores(results: Any) -> Floats:
    """Those of two-stage least squares, which are near enough to rank by."""
    model = results.model
    fitted = model._wz @ np.linalg.lstsq(model._wz, model._wx, rcond=None)[0]
    return np.asarray(results.wresids.to_numpy()[:, None] * np.linalg.pinv(fitted).T)


def read_iv(results: Any, data: Any) -> Reading:
    model = results.model
    outcome, *rest = (
        it.pandas for it in (model.dependent, model.exog, model.endog, model.instruments)
    )
    everyone = np.ones(len(outcome), dtype=bool)
    options = _weights(model.weights.pandas.set_axis(outcome.index))
    settings = on_rows({**results.cov_config, "cov_type": results.cov_type}, everyone)
    settings.pop("kappa", None)
    if getattr(getattr(results, "_cov_estimator", None), "_auto_bandwidth", False):
        del settings["bandwidth"]
    limits: list[dict[str, Any]] = [{}]
    if type(model).__name__ == "IVLIML":
        options |= {"fuller": model._fuller, "kappa": model._kappa}
    elif type(model).__name__ == "IVGMM":
        options |= on_rows({"weight_type": model._weight_type, **model._weight_config}, everyone)
        limits = [{"iter_limit": _ITERATED}] * (results.iterations > 2)
        limits.append({"iter_limit": results.iterations})
    parts = outcome.copy(), *(Design(part) if part.shape[1] else None for part in rest)
    recipes = [Recipe(type(model), len(outcome), parts, options, settings | it) for it in limits]
    columns = pd.DataFrame(np.column_stack([outcome, *(it for it in rest if it.shape[1])]))
    return Reading(recipes, iv_sample(results, data), columns, _iv_scores)
