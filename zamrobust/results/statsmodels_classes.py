"""statsmodels' model and results classes, made to carry estimates that were computed elsewhere."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import fdtrc
from statsmodels.regression.linear_model import WLS, RegressionResults, RegressionResultsWrapper
from statsmodels.robust.robust_linear_model import RLM, RLMResults, RLMResultsWrapper

from zamrobust.arrays import Floats
from zamrobust.errors import UnsupportedModelError
from zamrobust.models.algebra.qr import find_basis, triangle
from zamrobust.models.distributions import two_sided_pvalue


class LeastSquaresResults(RegressionResults):
    _contrast_cov: Callable[[Floats], Floats] | None = None
    """Under CRV3, a coefficient that one cluster identifies has no variance. This function gives
    the covariance of contrasts, so that the others can be tested."""

    def __init__(self, model: Any, params: Floats, cov: Floats) -> None:
        super().__init__(model, params, model.normalized_cov_params)
        self.cov_params_default = cov

    def cov_params(self, r_matrix: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self._contrast_cov is not None and r_matrix is not None:
            plain = not args and all(value is None for value in kwargs.values())
            if plain and np.isnan(self.cov_params_default).any():
                return self._contrast_cov(np.atleast_2d(np.asarray(r_matrix, dtype=float)))
        return super().cov_params(r_matrix, *args, **kwargs)

    def get_robustcov_results(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.fit()

    @cached_property
    def fvalue(self) -> float:
        """The Wald test of all slopes: the ratio of mean squares is wrong for 2SLS."""
        slopes = np.flatnonzero((np.ptp(self.model.exog, axis=0) > 0) & (self.bse > 0))
        if not len(slopes):
            return np.nan
        scale = self.bse[slopes]
        correlation = self.cov_params()[np.ix_(slopes, slopes)] / np.outer(scale, scale)
        statistics = self.tvalues[slopes]
        return float(statistics @ np.linalg.pinv(correlation) @ statistics / self.df_model)

    @cached_property
    def f_pvalue(self) -> float:
        dof = getattr(self, "df_resid_inference", self.df_resid)
        return float(fdtrc(self.df_model, dof, self.fvalue))

    @cached_property
    def llf(self) -> float:
        return np.nan if isinstance(self.model, IV2SLS) else self.model.loglike(self.params)


class HuberResults(RLMResults):
    def __init__(self, model: Any, params: Floats, cov: Floats | None) -> None:
        """Without a `cov`, it has statsmodels' H1, H2 or H3."""
        self._covariance = cov
        super().__init__(model, params, model.normalized_cov_params, model.scale)

    @property
    def bcov_scaled(self) -> Floats:
        self.cov = self.model.cov
        return np.asarray(super().bcov_scaled) if self._covariance is None else self._covariance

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
            ("Norm:", [f"HuberT({self.model.M.t:g})"]),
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


class Shell:
    """A statsmodels model that holds a fit's rows. Its own `fit` would give other numbers."""

    results_class: type
    wrapper_class: type
    fitted_by: str

    def results(self, params: Floats, cov: Floats | None, **attributes: Any) -> Any:
        """statsmodels' results for these estimates, with `attributes` such as `cov_type`."""
        results = self.results_class(self, params, cov)
        for name, value in attributes.items():
            setattr(results, name, value)
        return self.wrapper_class(results)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedModelError(
            f"Call {self.fitted_by} again to refit or change the covariance."
        )


class Huber(Shell, RLM):
    results_class, wrapper_class, fitted_by = HuberResults, RLMResultsWrapper, "zr.huber"

    def _initialize(self) -> None:
        """RLM's pseudo-inverse would copy the design, and lose its small columns."""
        transform = find_basis(triangle(self.exog)).transform
        self.nobs, rank = float(len(self.exog)), transform.shape[1]
        self.df_model, self.df_resid = rank - 1.0, self.nobs - rank
        self.normalized_cov_params = transform @ transform.T


class LeastSquares(Shell, WLS):
    results_class, wrapper_class = LeastSquaresResults, RegressionResultsWrapper
    fitted_by = "zr.ols or zr.iv"

    def whiten(self, x: Any) -> Any:
        """Without weights, the design needs no second copy."""
        return np.asarray(x) if (self.weights == 1).all() else super().whiten(x)


# `summary()` prints the name of the model's class.
class AbsorbedLS(LeastSquares):
    pass


class IV2SLS(LeastSquares):
    pass
