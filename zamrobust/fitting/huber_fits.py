"""`zr.huber`: Huber regression, with the weights and sandwich errors that RLM lacks."""

from dataclasses import replace
from typing import Any

import numpy as np
import patsy

from zamrobust._util.options import require_numbers
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.fitting.formula_inputs import prepare
from zamrobust.fitting.formula_options import Options
from zamrobust.formula.parsed import Formula
from zamrobust.hosts.base import Host
from zamrobust.hosts.statsmodels.rlm_host import host_of_model
from zamrobust.models.huber.huber_model import HuberModel
from zamrobust.models.huber.huber_variances import sandwich_adjustment
from zamrobust.sample import snapshot

_SANDWICHES = ("HC0", "HC1", "cluster")


def _huber_options(options: Options) -> Options:
    """Huber's own errors (H1) are "nonrobust". They allow no weights, and no t distribution."""
    cov_type, weighted = options.cov_type, options.weights is not None
    if cov_type is None:
        cov_type = "cluster" if options.cluster is not None else "HC1" if weighted else "nonrobust"
    known = {name.lower(): name for name in ("nonrobust", *_SANDWICHES)} | {"h1": "nonrobust"}
    if (name := known.get(str(cov_type).lower())) is None:
        raise UnsupportedModelError(
            f"Huber regression has no {cov_type!r} errors. Choose one of nonrobust (Huber's H1), "
            f"{', '.join(_SANDWICHES)}."
        )
    if name == "nonrobust" and (weighted or options.use_t):
        raise InputError(
            f"Huber's classical errors do not go with {'weights' if weighted else 'use_t=True'}. "
            "Use cov_type='HC1', or cluster=."
        )
    return replace(options, cov_type=name)


def huber_host(
    formula: Formula, data: Any, tuning: float, options: Options, scope: patsy.EvalEnvironment
) -> Host:
    require_numbers(t=tuning)
    if not 0 < tuning < np.inf:
        raise InputError(f"Huber's t must be a positive number, not {tuning!r}.")
    if formula.effects:
        raise UnsupportedModelError("Huber regression cannot absorb effects. Write C(firm) terms.")
    options = _huber_options(options)
    inputs = prepare(formula, snapshot(data), options, scope)
    regressors = inputs.matrices.arrays[1]
    design = inputs.design.coded(regressors, inputs.design.sample)
    sandwich = None if inputs.covariance.cov_type == "nonrobust" else inputs.covariance
    covariance = sandwich.covariance(design.column_count()) if sandwich else None
    cov = sandwich.cov_type if sandwich else "H1"
    model = HuberModel(inputs.outcome, regressors, float(tuning), cov, covariance, inputs.weights)
    model.whole.require_scale()
    if covariance:
        sandwich_adjustment(model.whole, covariance)  # Raises with too few rows or clusters.
    return host_of_model(design, model, sandwich)
