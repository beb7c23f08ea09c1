"""statsmodels' RLM. A refit keeps the weights and sandwich errors that `zr.huber` adds."""

from contextlib import suppress
from typing import Any

import numpy as np
from statsmodels.robust.norms import HuberT
from statsmodels.robust.robust_linear_model import RLM, RLMResults, RLMResultsWrapper

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import DegenerateFitError, NotConvergedError, UnsupportedModelError
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.hosts.statsmodels.named_design import Design
from zamrobust.hosts.unsupported_results import NoFastRefitError
from zamrobust.models.huber.huber_model import HuberModel
from zamrobust.models.huber.huber_variances import sandwich_adjustment, sandwich_matrix
from zamrobust.results import Estimates, build_results
from zamrobust.results.statsmodels_classes import Huber

# RLM's default rule stops early by an amount that grows with the units of y.
_CONVERGED_WITHIN = 1e-3
# RLM's pseudo-inverse loses the small columns beside one that is this many times as large.
_WIDEST_SCALES = 1e7


class HuberHost(Host):
    model: HuberModel

    def __init__(
        self, results: Any, model: HuberModel, design: Design, sandwich: CovOptions | None = None
    ) -> None:
        self.results, self.model, self.design, self._sandwich = results, model, design, sandwich
        self.names, self.sample = design.names, design.sample
        self.weights_column = design.weights_column
        dof = results.df_resid_inference if sandwich else np.inf
        self.reported = Reported.of(results.params, results.bcov_scaled, dof, _CONVERGED_WITHIN)

    def refit(self, keep: Bools) -> "HuberHost":
        design, recoding = self.design.subset(keep)
        data, model = self.model.data[keep], self.model
        weights = None if model.weights is None else model.weights[keep]
        sandwich = self._sandwich.take(keep) if self._sandwich else None
        covariance = sandwich.covariance(design.column_count()) if sandwich else None
        regressors = data[:, :-1] @ recoding
        smaller = HuberModel(data[:, -1], regressors, model.tuning, model.cov, covariance, weights)
        return host_of_model(design, smaller, sandwich)

    def mismatch(self, finding: str) -> Exception:
        return NotConvergedError(
            f"This RLM fit had not converged (or held its scale fixed). {finding} RLM's default "
            "stopping rule depends on the units of y. Use zr.huber, or refit with "
            "fit(conv='weights', tol=1e-10, maxiter=1000)."
        )


def host_of_model(design: Design, model: HuberModel, sandwich: CovOptions | None) -> HuberHost:
    outcome, regressors = model.data[:, -1].copy(), model.data[:, :-1].copy()
    if sandwich is None:
        results = _fit_rlm(design, model, outcome, regressors)
        return HuberHost(design.predicting(results), model, design)
    results = _with_sandwich(design, model, outcome, regressors)
    results._results.host = host = HuberHost(design.predicting(results), model, design, sandwich)
    return host


def _with_sandwich(design: Design, model: HuberModel, outcome: Floats, regressors: Floats) -> Any:
    assert model.covariance is not None
    fit, cov, dof = model.whole, np.full((model.n_params,) * 2, np.nan), np.inf
    with suppress(DegenerateFitError):
        cov = sandwich_matrix(fit, model.covariance)
        dof = sandwich_adjustment(fit, model.covariance).dof
    shell = design.build(Huber, outcome, regressors, M=HuberT(model.tuning))
    sizes, transform = np.abs(fit.residuals), fit.projection.basis.transform
    shell.weights = np.divide(fit.cutoff, sizes, np.ones(model.nobs), where=~fit.inliers)
    shell.df_model, shell.df_resid = transform.shape[1] - 1, model.nobs - transform.shape[1]
    shell.normalized_cov_params, shell.scale = transform @ transform.T, fit.cutoff / model.tuning
    return build_results(
        Estimates(design.names, fit.coefficients.copy(), cov, dof),
        shell,
        use_t=dof < np.inf,
        df_resid_inference=dof,
        cov_type=model.cov,
        fit_options={"norm": "HuberT", "scale_est": "mad", "cov": model.cov},
    )


def _fit_rlm(design: Design, model: HuberModel, outcome: Floats, regressors: Floats) -> Any:
    sizes = np.ldexp(1.0, np.frexp(np.abs(regressors).max(axis=0))[1])
    sizes = sizes if sizes.max() > _WIDEST_SCALES * sizes.min() else np.ones_like(sizes)
    # statsmodels 0.14 fails on a start of one value.
    start = model.whole.coefficients * sizes if model.n_params > 1 else None
    # Of RLM's stopping rules, only the one on the weights is free of units.
    results = design.build(RLM, outcome, regressors / sizes, M=HuberT(model.tuning)).fit(
        start_params=start, conv="weights", tol=1e-8, maxiter=500, cov=model.cov
    )
    if (sizes != 1).any():
        results = _rescaled(
            results, design.build(RLM, outcome, regressors, M=results.model.M), sizes
        )
    return results


def _rescaled(results: Any, original: RLM, sizes: Floats) -> Any:
    """The results of the `original` model, from those of its columns divided by `sizes`."""
    scaled = results.model
    for name in ("df_model", "df_resid", "cov", "scale_est", "scale", "weights"):
        setattr(original, name, getattr(scaled, name))
    original.normalized_cov_params = cov = scaled.normalized_cov_params / np.outer(sizes, sizes)
    mapped = RLMResults(original, np.asarray(results.params) / sizes, cov, results.scale)
    mapped.fit_history, mapped.fit_options = results.fit_history, results.fit_options
    return RLMResultsWrapper(mapped)


def wrap_rlm(results: Any, data: Any) -> HuberHost:
    fitted, options = results.model, results.fit_options
    design = Design.of(fitted, data)
    if type(fitted.M) is not HuberT or str(options["scale_est"]).lower() != "mad":
        raise NoFastRefitError("Another norm than Huber's, or another scale than the MAD.")
    if results.use_t:
        raise UnsupportedModelError(
            "RLM is supported only with normal critical values. With use_t=True, its intervals "
            "use Student's t and its p-values do not. Set results.use_t = False."
        )
    model = HuberModel(fitted.endog, fitted.exog, float(fitted.M.t), options["cov"].upper())
    return HuberHost(results, model, design)
