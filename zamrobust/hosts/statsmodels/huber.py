"""statsmodels' RLM with Huber's loss."""

from typing import Any

import numpy as np
from statsmodels.robust.norms import HuberT
from statsmodels.robust.robust_linear_model import RLM, RLMResults, RLMResultsWrapper

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import NotConvergedError, UnsupportedModelError
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.statsmodels.design import Design
from zamrobust.models.huber.model import HuberModel

# RLM's default rule stops early by an amount that grows with the units of y.
_CONVERGED_WITHIN = 1e-3
_WIDEST_SCALES = 1e7


class HuberHost(Host):
    model: HuberModel

    def __init__(self, results: Any, model: HuberModel, design: Design) -> None:
        self.results, self.model, self.design = results, model, design
        self.names, self.sample = design.names, design.sample
        self.reported = Reported.of(results.params, results.bcov_scaled, np.inf, _CONVERGED_WITHIN)

    def refit(self, keep: Bools) -> "HuberHost":
        design, recoding = self.design.subset(keep)
        data, model = self.model.data[keep], self.model
        regressors = data[:, :-1] @ recoding
        return _fit(design, HuberModel(data[:, -1], regressors, model.tuning, model.cov))

    def mismatch(self, finding: str) -> Exception:
        return NotConvergedError(
            f"This RLM fit had not converged (or held its scale fixed). {finding} RLM's default "
            "stopping rule depends on the units of y. Use zr.huber, or refit with "
            "fit(conv='weights', tol=1e-10, maxiter=1000)."
        )


def fit_huber(design: Design, outcome: Floats, regressors: Floats, tuning: float) -> HuberHost:
    model = HuberModel(outcome, regressors, tuning)
    model.whole.require_scale()
    return _fit(design, model)


def _fit(design: Design, model: HuberModel) -> HuberHost:
    outcome, regressors = model.data[:, -1].copy(), model.data[:, :-1].copy()
    # RLM's pseudo-inverse loses the small columns beside a very large one.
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
    return HuberHost(design.predicting(results), model, design)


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
    if type(fitted.M) is not HuberT:
        raise UnsupportedModelError(
            f"RLM with the {type(fitted.M).__name__} norm is not supported, only HuberT. "
            "Redescending norms have several solutions, so a refit would not be well defined."
        )
    if str(options["scale_est"]).lower() != "mad":
        raise UnsupportedModelError(
            "RLM is supported only with its default scale, scale_est='mad'."
        )
    if results.use_t:
        raise UnsupportedModelError(
            "RLM is supported only with normal critical values. With use_t=True, its intervals "
            "use Student's t and its p-values do not. Set results.use_t = False."
        )
    model = HuberModel(fitted.endog, fitted.exog, float(fitted.M.t), options["cov"].upper())
    return HuberHost(results, model, design)
