"""Least squares by statsmodels, where its own `fit` is inaccurate or lacks the estimator.

These are 2SLS with weights or robust errors, absorbed effects, and designs so badly scaled or
collinear that its pseudo-inverse loses digits. statsmodels fits an orthonormal version of the
second stage that has the structural residuals, and that fit is mapped back.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import RegressionResults

from zamrobust.arrays import NO_ROWS, Floats
from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.hosts.statsmodels.named_design import Design
from zamrobust.models.linear.jackknife import jackknife_covariance
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.results.statsmodels_classes import IV2SLS, AbsorbedLS, LeastSquares


def _jackknife(model: LinearModel, contrasts: Floats) -> Floats:
    whole = model.whole
    factors = model.covariance.adjust(model.nobs, whole.rank, NO_ROWS, whole.absorbed).factors
    return jackknife_covariance(model.jackknives(NO_ROWS), factors, contrasts, contrasts)


def _second_stage(model: LinearModel, weights: Any, arguments: dict[str, Any]) -> Any:
    """Least squares on an orthonormal basis, where the normal equations lose no digits."""
    data, projection, _ = model.whole
    stage = LeastSquares(
        data @ projection.residual, data @ projection.fitted, weights, hasconst=False
    )
    inverse = np.linalg.inv(stage.wexog.T @ stage.wexog)
    stage.pinv_wexog, stage.rank = inverse @ stage.wexog.T, len(inverse)
    stage.df_resid = model.nobs - model.whole.rank
    return RegressionResults(stage, stage.pinv_wexog @ stage.wendog, inverse, **arguments)


def fit_orthonormal(
    model: LinearModel, design: Design, options: CovOptions, has_errors: bool
) -> Any:
    data, projection, absorber = model.whole
    transform, nobs = projection.basis.transform, model.nobs
    weights = 1.0 if model.weights is None else model.weights
    rank = model.whole.rank

    # statsmodels would count only the orthonormal columns, and none of the effects.
    nested = absorber is not None and bool(options.clusters)
    inner_options = replace(options, use_correction=False) if nested else options
    inner = _second_stage(model, weights, inner_options.fit_arguments() if has_errors else {})
    if not has_errors:
        cov = np.full((model.n_params, model.n_params), np.nan)
    elif model.covariance.jackknife:
        cov = _jackknife(model, np.eye(model.n_params))
        inner.cov_type = "CRV3"
        inner.cov_kwds["description"] = "Standard Errors leave out each cluster in turn (CRV3)"
    elif nested:
        cov = transform @ inner.cov_params() @ transform.T
        cov *= model.covariance.adjust(nobs, rank, NO_ROWS, model.whole.absorbed).factors[0]
        inner.cov_kwds["use_correction"] = options.use_correction
    else:
        cov = transform @ inner.cov_params() @ transform.T
        if options.counts_columns:
            cov *= (nobs - projection.basis.rank) / (nobs - (rank if absorber else model.n_params))

    kind = IV2SLS if len(model.endogenous) else AbsorbedLS if absorber else LeastSquares
    shown = data
    if projection.recoding is not None:
        shown = absorber.residualize(model.data) if absorber else model.data
    pinv = transform @ vars(inner.model).pop("pinv_wexog")
    outer = design.sharing(kind, shown, weights=weights)
    outer.rank, outer.df_resid = rank, nobs - rank
    outer.df_model = projection.basis.rank - outer.k_constant
    outer.pinv_wexog, outer.normalized_cov_params = pinv, transform @ transform.T
    # What the residuals still explain is rounding error, which large offsets magnify.
    params = projection.coefficients + transform @ inner.params
    copied = ("cov_type", "cov_kwds", "use_t", "df_resid_inference", "n_groups")
    attributes = {name: getattr(inner, name) for name in copied if hasattr(inner, name)}
    if has_errors and model.covariance.jackknife:
        attributes["_contrast_cov"] = partial(_jackknife, model)
    results = outer.results(params, cov, **attributes)
    if projection.recoding is not None:
        # From the coefficients, the filled rows' residuals would be all rounding.
        fitted = outer.endog - inner.resid
        results._results._cache.update(resid=inner.resid, wresid=inner.wresid, fittedvalues=fitted)
    return results
