"""Huber regression with weights or sandwich errors, which RLM lacks, in RLM's results class."""

from contextlib import suppress
from typing import Any

import numpy as np
from statsmodels.robust.robust_linear_model import RLM, RLMResults

from zamrobust.arrays import Floats
from zamrobust.errors import DegenerateFitError, UnsupportedModelError
from zamrobust.hosts.base import Host
from zamrobust.models.distributions import two_sided_pvalue
from zamrobust.models.huber.model import HuberModel
from zamrobust.models.huber.variances import sandwich_adjustment, sandwich_matrix


class Huber(RLM):
    def fit(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedModelError("Call zr.huber again to refit or change the covariance.")


class SandwichResults(RLMResults):
    host: Host

    def __init__(self, fitted: Huber, model: HuberModel) -> None:
        assert model.covariance is not None
        fit, self._covariance, dof = model.whole, np.full((model.n_params,) * 2, np.nan), np.inf
        with suppress(DegenerateFitError):
            self._covariance = sandwich_matrix(fit, model.covariance)
            dof = sandwich_adjustment(fit, model.covariance).dof
        sizes, transform = np.abs(fit.residuals), fit.projection.basis.transform
        fitted.weights = np.divide(fit.cutoff, sizes, np.ones(model.nobs), where=~fit.inliers)
        fitted.df_model, fitted.df_resid = transform.shape[1] - 1, model.nobs - transform.shape[1]
        super().__init__(
            fitted, fit.coefficients.copy(), transform @ transform.T, fit.cutoff / model.tuning
        )
        self.use_t, self.df_resid_inference, self.cov_type = dof < np.inf, dof, model.cov
        self.fit_options = {"norm": "HuberT", "scale_est": "mad", "cov": model.cov}

    @property
    def bcov_scaled(self) -> Floats:
        return self._covariance

    @property
    def pvalues(self) -> Floats:
        dof = self.df_resid_inference if self.use_t else np.inf
        return np.asarray(two_sided_pvalue(self.tvalues, dof))

    def summary(
        self, yname: Any = None, xname: Any = None, title: Any = None, alpha: float = 0.05
    ) -> Any:
        """RLM's own would print a count of its iterations."""
        from statsmodels.iolib.summary import Summary

        summary, names = Summary(), {"yname": yname, "xname": xname}
        left = [
            ("Dep. Variable:", None),
            ("Threshold:", [f"{self.model.M.t:g}"]),
            ("Cov Type:", [self.cov_type]),
        ]
        right = [
            ("No. Observations:", None),
            ("Df Model:", None),
            ("Scale (MAD):", [f"{self.scale:.4g}"]),
        ]
        summary.add_table_2cols(self, title or "Huber Regression Results", left, right, **names)
        summary.add_table_params(self, alpha=alpha, use_t=self.use_t, **names)
        return summary
