"""Reads from statsmodels' results the arguments of their model and of its `fit`."""

from collections.abc import Collection
from copy import deepcopy
from functools import partial
from inspect import signature
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete.conditional_models import ConditionalLogit, ConditionalPoisson
from statsmodels.discrete.count_model import GenericZeroInflated
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.cov_struct import Equivalence, Exchangeable
from statsmodels.genmod.generalized_estimating_equations import GEE
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.regression.linear_model import RegressionModel
from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec
from statsmodels.regression.quantile_regression import QuantReg
from statsmodels.robust.robust_linear_model import RLM

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.errors import DegenerateFitError, UnsupportedModelError
from zamrobust.hosts.repeated.recipe import Design, ForRows, Reading, Recipe, on_rows
from zamrobust.hosts.statsmodels.named_design import require_data, sample_of
from zamrobust.models.groups.grouping import Grouping

# The last three would be methods of the old model, which read all of its rows.
_NOT_OPTIONS = {"missing", "missing_idx", "formula", "design_info", "model_spec"}
_NOT_OPTIONS |= {"cholsigmainv", "n_trials", "loglike", "score", "hessian"}
_NOT_SETTINGS = {"optimizer", "start_params", "callback", "retall", "full_output", "fargs"}
_NOT_SETTINGS |= {"extra_fit_funcs", "cov_type", "cov_kwds", "use_t"}
_COV_KEYWORDS = ("groups", "time", "weights_func", "use_correction", "scale", "scaling_factor")
# The defaults of limits that results do not record. A fit that took more gets a hundred times more.
_QUANTILE_ITERATIONS, _RLM_ITERATIONS = 1_000, 50


def _attributes(source: Any, names: Collection[str]) -> dict[str, Any]:
    """Each under its own name, or else with an underscore before it."""
    places = [(name, place) for name in names for place in (f"_{name}", name)]
    return {name: getattr(source, place) for name, place in places if hasattr(source, place)}


def _block(matrix: Floats, keep: Bools) -> Floats:
    return matrix[np.ix_(keep, keep)]


def _categories(outcome: pd.Series, keep: Bools) -> pd.Series:
    if outcome[keep].nunique() < outcome.nunique():
        raise DegenerateFitError("a category of the outcome has lost its last row")
    return outcome[keep]


def _components(spec: VCSpec, groups: list[Ints], keep: Bools) -> VCSpec:
    """Variance components have a matrix for each group, in the order of the groups."""
    left = [(at, keep[rows]) for at, rows in enumerate(groups) if keep[rows].any()]
    columns = [[names[at] for at, _ in left] for names in spec.colnames]
    return VCSpec(spec.names, columns, [[it[at][kept] for at, kept in left] for it in spec.mats])


def _unfitted(kind: type, options: dict[str, Any], keep: Bools) -> Any:
    return kind(**options)


def _outcome(model: Any) -> Any:
    labels = model.data.row_labels
    if isinstance(model, MNLogit | OrderedModel):
        values = model.endog.copy()
        if labels is not None:
            levels = model._ynames_map.values() if isinstance(model, MNLogit) else model.labels
            values = pd.Categorical.from_codes(values, list(levels), ordered=True)
        name = model.endog_names
        return ForRows(partial(_categories, pd.Series(values, labels, name=name)))
    # A binomial model has turned two columns of counts into shares.
    outcome = np.array(model.data.endog if isinstance(model, GLM) else model.endog)
    is_named = labels is not None and outcome.ndim == 1
    return pd.Series(outcome, labels, name=model.endog_names) if is_named else outcome


def _regressors(model: Any) -> pd.DataFrame:
    # Further parameters have added their names: before for inflation, and otherwise after.
    names = model.exog_names[getattr(model, "k_inflate", 0) :][: model.exog.shape[1]]
    return pd.DataFrame(model.exog, model.data.row_labels, names)


def _design(model: Any) -> Design:
    columns = model.exog if model.data.row_labels is None else _regressors(model)
    # A user's own likelihood may take its columns by position, so it must keep them all.
    is_own = not type(model).__module__.startswith("statsmodels.")
    has_baseline = isinstance(model, OrderedModel | PHReg | ConditionalLogit | ConditionalPoisson)
    return Design(columns, is_own, int(has_baseline))


def _options(model: Any) -> dict[str, Any]:
    """A model keeps most of its arguments under their own names."""
    named = list(signature(type(model)).parameters)[2:]
    options = _attributes(model, named) | model._get_init_kwds()
    if np.ndim(options.get("sigma")) == 2 and isinstance(model, RegressionModel):
        options["sigma"] = ForRows(partial(_block, model.sigma.copy()))
    if isinstance(model, GenericZeroInflated):
        names = [name.removeprefix("inflate_") for name in model.exog_names[: model.k_inflate]]
        options["exog_infl"] = Design(pd.DataFrame(model.exog_infl, model.data.row_labels, names))
    if isinstance(model, MixedLM):
        names = [name.removesuffix(" Var") for name in model.data.exog_re_names or ()]
        options["exog_re"] = pd.DataFrame(model.exog_re, columns=names) if model.k_re else None
        groups = [np.array(model.row_indices[label]) for label in model.group_labels]
        options["exog_vc"] = ForRows(partial(_components, deepcopy(model.exog_vc), groups))
    if isinstance(model, GEE):
        kind = type(model.cov_struct)
        if issubclass(kind, Equivalence):
            raise UnsupportedModelError("GEE's Equivalence structure is tied to the full sample.")
        fresh = _attributes(model.cov_struct, signature(kind).parameters)
        options["cov_struct"] = ForRows(partial(_unfitted, kind, fresh))
        # Without `time`, GEE numbers each group's rows. Times that were given become a view.
        counted = np.concatenate([np.arange(len(rows)) for rows in model.endog_li])
        if model.time.base is None and np.array_equal(model.time.ravel(), counted):
            del options["time"]
    return {name: it for name, it in options.items() if it is not None and name not in _NOT_OPTIONS}


def _covariance(results: Any) -> dict[str, Any]:
    """The stored `cov_kwds` hold more than `fit` takes, and one of them under another name."""
    if getattr(results, "cov_type", "nonrobust") == "nonrobust":
        is_usual = results.use_t == isinstance(results.model, RegressionModel)
        return {} if is_usual else {"use_t": results.use_t}
    stored = results.cov_kwds
    keywords = {name: stored[name] for name in _COV_KEYWORDS if stored.get(name) is not None}
    if "maxlags" in stored:
        keywords["maxlags"] = stored["maxlags"]
    if keywords.keys() & {"groups", "time"}:
        keywords["df_correction"] = stored["adjust_df"]
    return {"cov_type": results.cov_type, "cov_kwds": keywords, "use_t": results.use_t}


def _settings(results: Any) -> list[dict[str, Any]]:
    """The arguments of `fit`, with each likely value of those that are not recorded."""
    model = results.model
    if isinstance(model, QuantReg):
        limit = _QUANTILE_ITERATIONS * (1 if results.iterations <= _QUANTILE_ITERATIONS else 100)
        rules = "hsheather", "bofinger", "chamberlain"
        kernels = "epa", "gau", "cos", "biw", "par"
        return [
            {"q": results.q, "max_iter": limit, "bandwidth": rule, "kernel": kernel, "vcov": vcov}
            for rule, kernel, vcov in product(rules, kernels, ("robust", "iid"))
        ]
    if isinstance(model, RLM):
        limit = _RLM_ITERATIONS * (1 if results.fit_history["iteration"] < _RLM_ITERATIONS else 100)
        recorded = {name: results.fit_options[name] for name in ("cov", "scale_est", "conv")}
        return [recorded | {"maxiter": limit}]
    if isinstance(model, MixedLM):
        methods = (None, "lbfgs", "cg", "powell", "nm")
        return [{"reml": results.reml, "method": method} for method in methods]
    if isinstance(model, GEE):
        names = "maxiter", "ctol", "params_niter", "first_dep_update", "cov_type"
        scales = _attributes(model, ("ddof_scale", "scaling_factor"))
        return [_attributes(results, names) | scales | {"scale": model.scaletype}]
    if isinstance(model, PHReg):
        return [{"groups": model.groups}]
    settings = _covariance(results)
    if isinstance(model, GLM):
        settings |= {"scale": model.scaletype, "method": results.method}
    recorded = getattr(results, "mle_settings", {})
    if "start_params" not in recorded:
        return [settings]
    optimiser = {name: it for name, it in recorded.items() if name not in _NOT_SETTINGS}
    usual = settings | optimiser | {"method": recorded["optimizer"], "disp": False}
    # The recorded start may be the library's own, which a refit by hand would compute again.
    starts = recorded["start_params"], np.ravel(results.params, order="F")
    # In the last, a `fit` of the user's own chooses the optimiser.
    return [usual, *(usual | {"start_params": np.array(start)} for start in starts), settings]


def _grouped_scores(results: Any) -> Floats:
    """Those of GLS with equal correlations in each group, which is near enough to rank by."""
    model, design = results.model, results.model.exog
    if isinstance(model, MixedLM):
        columns = np.column_stack([model.endog - design @ np.asarray(results.fe_params), design])
        between = np.asarray(results.cov_re)[:1, :1].sum() + results.vcomp.sum()
        correlation = between / (between + results.scale)
    else:
        means = np.asarray(results.fittedvalues)
        columns = np.column_stack([(model.endog - means) * model.family.link.deriv(means), design])
        weights = model.family.weights(means) * (1 if model.weights is None else model.weights)
        columns *= np.sqrt(weights)[:, None]
        is_equal = isinstance(model.cov_struct, Exchangeable)
        correlation = model.cov_struct.dep_params if is_equal else 0.0
    groups = Grouping(model.groups)
    shares = correlation / (1 + (groups.sizes - 1) * correlation)
    net = columns - (shares * np.array([groups.sums(it) for it in columns.T])).T[groups.codes]
    bread = np.linalg.pinv(columns[:, 1:].T @ net[:, 1:])
    return np.asarray((net[:, 0] / (1 - shares[groups.codes]))[:, None] * net[:, 1:] @ bread)


def _scores(results: Any) -> Floats:
    model, params = results.model, np.ravel(results.params, order="F")
    if isinstance(model, MixedLM | GEE):
        return _grouped_scores(results)
    if isinstance(model, QuantReg):
        sides = results.sparsity * (results.q - (np.asarray(results.resid) < 0))
        return np.asarray(sides[:, None] * np.linalg.pinv(model.exog).T)
    if isinstance(model, RLM):
        pulls = results.weights * results.resid / model.M.psi_deriv(results.sresid).mean()
        return np.asarray(np.asarray(pulls)[:, None] * np.linalg.pinv(model.exog).T)
    if isinstance(model, RegressionModel):
        return np.asarray(np.asarray(results.wresid)[:, None] * np.linalg.pinv(model.wexog).T)
    return np.asarray(model.score_obs(params) @ np.linalg.inv(-model.hessian(params)))


def read(results: Any, data: Any) -> Reading:
    model = results.model
    require_data(model)
    if len(model.endog) != len(model.data.endog):
        raise UnsupportedModelError("The model has fitted other rows than those that it was given.")
    everyone = np.ones(len(model.endog), dtype=bool)
    # Copies, which later edits of the user's arrays do not reach.
    options = {
        name: it if isinstance(it, ForRows) else on_rows(it, everyone)
        for name, it in _options(model).items()
    }
    parts, columns = [_outcome(model)], pd.DataFrame(np.array(model.endog))
    if model.exog is not None:
        parts.append(_design(model))
        columns = pd.concat([columns, _regressors(model).reset_index(drop=True).copy()], axis=1)
    recipe = partial(Recipe, type(model), len(everyone), tuple(parts), options)
    recipes = [recipe(on_rows(settings, everyone)) for settings in _settings(results)]
    return Reading(recipes, sample_of(model, data), columns, _scores)
