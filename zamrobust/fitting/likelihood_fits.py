"""Logit, probit and Poisson from a formula. statsmodels fits those without absorbed effects."""

import ast
import re
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.discrete.discrete_model import Logit, Poisson, Probit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from zamrobust.errors import DegenerateFitError, InputError, UnsupportedModelError
from zamrobust.fitting.absorbed_likelihood_fits import AbsorbedHost, AbsorbedInputs
from zamrobust.fitting.formula_inputs import Inputs, prepare
from zamrobust.fitting.formula_options import Options
from zamrobust.formula.offsets import with_offset_apart
from zamrobust.formula.parsed import Factor, Formula
from zamrobust.formula.terms import quoted_name
from zamrobust.formula.translate import column_code
from zamrobust.hosts.base import Host
from zamrobust.hosts.statsmodels.glm_families import DISCRETE
from zamrobust.hosts.statsmodels.glm_host import wrap_likelihood
from zamrobust.models.glm.likelihood import Observations
from zamrobust.sample import snapshot

_MODELS = {"logit": Logit, "probit": Probit, "poisson": Poisson}


def _family(model: str) -> Any:
    if model == "poisson":
        return families.Poisson()
    return families.Binomial(families.links.Probit() if model == "probit" else None)


def _with_binary_outcome(formula: Formula, frame: pd.DataFrame) -> Formula:
    """As in R, an outcome with two categories is one where it has the second."""
    (outcome,) = formula.outcome[0].factors
    inner = re.sub(r"^(?:as_)?factor\((\w+|Q\([^()]+\))\)$", r"\1", outcome.code)
    name = quoted_name(ast.parse(inner, mode="eval").body)
    if name not in frame or (inner == outcome.code and frame[name].dtype.kind != "O"):
        return formula
    if frame[name].nunique() != 2:
        return formula
    second = pd.Categorical(frame[name]).remove_unused_categories().categories.tolist()[1]
    code = f"{column_code(str(name))} == {second!r}"
    return replace(formula, outcome=[patsy.Term([Factor(code, outcome.name())])])


def _fit_by_newton(model: str, unfitted: Any, **arguments: Any) -> Any:
    try:
        # Convergence and separation are checked when the results are wrapped.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return unfitted.fit(method="newton", maxiter=100, disp=0, **arguments)
    except np.linalg.LinAlgError:
        raise DegenerateFitError(
            f"statsmodels cannot fit this {model} model: its regressors are collinear, or they "
            "predict the outcome perfectly."
        ) from None


def _absorbed_host(model: str, formula: Formula, inputs: Inputs) -> Host:
    _, _, outcome, weights, options, factors, offset = inputs
    design, regressors = inputs.slopes(formula)
    ones, family = np.ones(len(outcome)), DISCRETE[_MODELS[model].__name__]
    rows = Observations(outcome, offset, ones, ones if weights is None else weights, ones)
    index = offset
    if model == "poisson" and outcome.any():
        index = np.log((outcome + outcome.mean()) / 2)
    return AbsorbedHost(AbsorbedInputs(design, options, family, rows, regressors, factors, index))


def likelihood_host(
    model: str, formula: Formula, data: Any, options: Options, scope: patsy.EvalEnvironment
) -> Host:
    if model not in _MODELS:
        raise InputError(f"The model must be one of {', '.join(_MODELS)}, not {model!r}.")
    cov_type = options.covariance().cov_type
    if cov_type in ("HC2", "HC3", "CRV3"):
        raise UnsupportedModelError(f"statsmodels has no {cov_type} errors for a {model} model.")
    frame, formula = snapshot(data), with_offset_apart(formula, scope)
    formula = formula if model == "poisson" else _with_binary_outcome(formula, frame)
    inputs = prepare(formula, frame, replace(options, use_t=bool(options.use_t)), scope)
    outcome, regressors = inputs.outcome, inputs.matrices.arrays[1]
    if outcome.min() < 0 or (model != "poisson" and outcome.max() > 1):
        allowed = "not be negative" if model == "poisson" else "lie between 0 and 1"
        raise InputError(
            f"The outcome {inputs.design.outcome!r} of a {model} model must {allowed}."
        )
    # statsmodels' HC1 is HC0 for these models, and reports should say what was computed.
    covariance = replace(inputs.covariance, cov_type=cov_type.replace("HC1", "HC0"))
    if inputs.effects:
        return _absorbed_host(model, formula, inputs._replace(covariance=covariance))
    arguments = {name: it for name, it in covariance.fit_arguments().items() if it != {}}
    design = inputs.design.coded(regressors, inputs.design.sample)
    extras: dict[str, Any] = {} if formula.offset is None else {"offset": inputs.offset}
    if inputs.weights is None:
        unfitted = design.build(_MODELS[model], outcome, regressors, **extras)
    else:
        extras |= {"family": _family(model), "var_weights": inputs.weights}
        unfitted = design.build(GLM, outcome, regressors, **extras)
    fit = partial(_fit_by_newton, model, unfitted, **arguments)
    results = fit()
    host = wrap_likelihood(design.predicting(results), None, design)
    if results.mle_retvals["converged"] or host.model.is_separated:
        return host
    # statsmodels' Newton steps crawl along nearly collinear columns, so it is given the maximum.
    results = fit(start_params=host.model.whole.coefficients)
    return wrap_likelihood(design.predicting(results), None, design)
