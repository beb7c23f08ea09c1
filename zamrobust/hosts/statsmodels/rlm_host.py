"""statsmodels' RLM. A refit keeps the weights and sandwich errors that `zr.huber` adds."""

from contextlib import suppress
from typing import Any

import numpy as np
from statsmodels.robust.norms import HuberT

from zamrobust.arrays import Bools
from zamrobust.errors import DegenerateFitError, NotConvergedError, UnsupportedModelError
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.hosts.statsmodels.named_design import Design
from zamrobust.hosts.unsupported_results import NoFastRefitError
from zamrobust.models.huber.huber_model import HuberModel
from zamrobust.models.huber.huber_variances import sandwich_adjustment, sandwich_matrix
from zamrobust.results.statsmodels_classes import Huber

# RLM's default rule stops early by an amount that grows with the units of y.
_CONVERGED_WITHIN = 1e-3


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
    """RLM's own iterations depend on units, so its results are given the exact solution."""
    fit, cov, dof = model.whole, None, np.inf
    if model.covariance is not None:
        cov = np.full((model.n_params,) * 2, np.nan)
        with suppress(DegenerateFitError):
            cov = sandwich_matrix(fit, model.covariance)
            dof = sandwich_adjustment(fit, model.covariance).dof
    shell = design.sharing(Huber, model.data, M=HuberT(model.tuning))
    shell.weights = np.divide(
        fit.cutoff, abs(fit.residuals), np.ones(model.nobs), where=~fit.inliers
    )
    shell.cov, shell.scale = model.cov, fit.cutoff / model.tuning
    results = shell.results(
        fit.coefficients.copy(),
        cov,
        use_t=dof < np.inf,
        df_resid_inference=dof,
        cov_type=model.cov,
        fit_options={"norm": "HuberT", "scale_est": "mad", "cov": model.cov},
    )
    results._results.host = host = HuberHost(design.predicting(results), model, design, sandwich)
    return host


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
