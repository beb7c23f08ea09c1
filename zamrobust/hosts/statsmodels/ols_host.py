"""statsmodels' OLS, WLS and IV2SLS."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import OLS, WLS

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.errors import (
    DegenerateFitError,
    InputError,
    ReproductionError,
    UnsupportedModelError,
)
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.statsmodels.cov_options import CovOptions, inference_dof, without_singletons
from zamrobust.hosts.statsmodels.factor_coding import built_from
from zamrobust.hosts.statsmodels.named_design import Design
from zamrobust.hosts.statsmodels.orthonormal_fit import fit_orthonormal
from zamrobust.hosts.unsupported_results import NoFastRefitError
from zamrobust.hosts.weight_checks import require_precise_roots, require_weights
from zamrobust.models.base import BaseSolution
from zamrobust.models.covariance import Covariance
from zamrobust.models.dummy_blocks import DummyModel, worth_absorbing
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel

# statsmodels' pseudo-inverse takes singular values below this share of the largest for zero.
_PINV_CUTOFF = 1e-15
# Beyond this condition number, it keeps fewer than about nine digits.
_WORST_PINV_CONDITION = 1e7


def _covariance(design: Design, options: CovOptions) -> Covariance:
    if design.unreadable and options.counts_columns:
        raise InputError(
            f"The levels of {design.unreadable[0]} cannot be read from the frame, and the errors "
            "depend on how many a drop leaves. Make it a column of the frame, or pass the frame "
            "that was fitted as data=."
        )
    return options.covariance(design.column_count())


def _plain_model(
    design: Design, options: CovOptions, outcome: Floats, regressors: Floats, weights: Floats | None
) -> LinearModel | DummyModel:
    covariance = _covariance(design, options)
    blocks, intercept = worth_absorbing(design.dummy_blocks(regressors), design.names)
    if blocks and not covariance.leverage_power:
        return DummyModel(outcome, regressors, covariance, weights, blocks, intercept)
    return LinearModel(outcome, regressors, covariance, weights=weights)


def _dense(model: LinearModel | DummyModel) -> LinearModel:
    return model.expanded() if isinstance(model, DummyModel) else model


def _pinv_condition(results: Any) -> tuple[int, float]:
    """How many directions statsmodels' pseudo-inverse kept, and their condition number."""
    values = np.asarray(results.model.wexog_singular_values)
    kept = values[values > _PINV_CUTOFF * values.max()]
    return len(kept), float(kept.max() / kept.min()) if len(kept) else 1.0


class LinearHost(Host):
    model: LinearModel | DummyModel

    def __init__(
        self,
        results: Any,
        model: LinearModel | DummyModel,
        design: Design,
        options: CovOptions,
        condition: float = 1.0,
    ) -> None:
        self.results, self.model, self.design, self.options = results, model, design, options
        self.names, self.sample, self._condition = design.names, design.sample, condition
        self.weights_column = design.weights_column
        bare = getattr(results, "_results", results)
        tolerance = float(np.clip(1e-14 * condition, 1e-6, 1e-3))
        self.reported = Reported.of(bare.params, bare.cov_params(), inference_dof(bare), tolerance)

    def refit(self, keep: Bools) -> "LinearHost":
        model = _dense(self.model)
        keep = without_singletons(keep, model.factors, self.options)
        design, recoding = self.design.subset(keep)
        return fit_linear(
            design,
            self.options.take(keep),
            model.outcome[keep],
            model.regressors[keep] @ recoding,
            weights=None if model.weights is None else model.weights[keep],
            endogenous=built_from(model.endogenous, recoding),
            excluded=model.excluded[keep],
            factors=[factor.take(keep) for factor in model.factors],
            needs_errors=False,
        )

    def _compare(self, label: str, contrast: Floats, ours: BaseSolution) -> None:
        # Under CRV3, two dummies may lack a variance while their difference has one.
        unreported = np.isnan(self.reported.cov.diagonal()[contrast != 0]).any()
        if not (unreported and self.options.cov_type == "CRV3"):
            super()._compare(label, contrast, ours)

    def mismatch(self, finding: str) -> Exception:
        if self._condition <= _WORST_PINV_CONDITION and self.model.identified().all():
            return super().mismatch(finding)
        return ReproductionError(
            f"{finding} The design is collinear or badly scaled, and there statsmodels' own fit "
            "loses accuracy. Remove redundant columns and rescale, or fit with zr.ols or zr.iv."
        )


def fit_linear(
    design: Design,
    options: CovOptions,
    outcome: Floats,
    regressors: Floats,
    *,
    weights: Floats | None = None,
    endogenous: Ints = NO_ROWS,
    excluded: Floats | None = None,
    factors: Sequence[Grouping] = (),
    needs_errors: bool = True,
) -> LinearHost:
    """Fit with statsmodels: by its own `fit` wherever that exists and is accurate.

    Without `needs_errors`, too few rows or clusters give standard errors of NaN.
    """
    model: LinearModel | DummyModel
    if len(endogenous) or factors:
        model = LinearModel(
            outcome,
            regressors,
            options.absorbing(factors, weights) if factors else _covariance(design, options),
            weights=weights,
            endogenous=endogenous,
            excluded=excluded,
            factors=factors,
        )
    else:
        model = _plain_model(design, options, outcome, regressors, weights)
    solved = model.absorbed if isinstance(model, DummyModel) else model
    rank, has_errors = solved.whole.rank, True
    try:
        solved.require_fit()
    except DegenerateFitError:
        if needs_errors or not solved.whole.projection.basis.rank:
            raise
        has_errors = False
    is_own = len(endogenous) or factors or solved.covariance.jackknife
    if has_errors and not is_own and solved.whole.projection.recoding is None:
        kind, extra = (OLS, {}) if weights is None else (WLS, {"weights": weights})
        with warnings.catch_warnings():
            if rank == len(design.names):
                # Bad scaling can look like collinearity to the host. That fit is replaced below.
                warnings.filterwarnings("ignore", "The design matrix is rank-deficient")
            fitted = design.build(kind, outcome, regressors, **extra)
            results = fitted.fit(**options.fit_arguments())
        kept, condition = _pinv_condition(results)
        if kept == rank == results.model.rank and condition <= _WORST_PINV_CONDITION:
            return LinearHost(design.predicting(results), model, design, options, condition)
    results = design.predicting(fit_orthonormal(_dense(model), design, options, has_errors))
    host = LinearHost(results, model, design, options)
    host.results._results.host = host
    return host


def _applied_weights(weights: Any) -> Floats:
    """statsmodels takes the roots in the weights' own precision, such as 32 bits."""
    roots = np.sqrt(require_weights(weights, "weights"))
    require_precise_roots(weights, "statsmodels")
    return np.asarray(weights, float) if roots.dtype == float else roots.astype(float) ** 2


def _require_finite(design: Design, outcome: Floats) -> None:
    if not np.isfinite(outcome).all():
        raise InputError(
            f"The outcome {design.outcome!r} has missing or infinite values, so the results are "
            "not numbers. Leave those rows out and fit again."
        )


def wrap_least_squares(results: Any, data: Any) -> LinearHost:
    fitted = results.model
    design, options = Design.of(fitted, data), CovOptions.of(results)
    _require_finite(design, fitted.endog)
    weights = None
    # OLS keeps a `weights` argument that it has ignored.
    if type(fitted) is WLS:
        weights = _applied_weights(fitted.weights)
    elif type(fitted) is not OLS and fitted.sigma is not None:
        variances = fitted.sigma if fitted.sigma.ndim == 1 else fitted.sigma.diagonal()
        if np.count_nonzero(fitted.sigma) > np.count_nonzero(variances):
            raise NoFastRefitError("Correlated errors, whose whitening a drop changes.")
        weights = require_weights(1 / variances, "1 / sigma")
    model = _plain_model(design, options, fitted.endog, fitted.exog, weights)
    return LinearHost(results, model, design, options, _pinv_condition(results)[1])


def wrap_iv2sls(results: Any, data: Any) -> LinearHost:
    fitted = results.model
    design = Design.of(fitted, data)
    if results.cov_type != "nonrobust":
        raise UnsupportedModelError(
            "statsmodels' robust errors for IV2SLS are wrong: they use the regressors instead of "
            "their first-stage fit. Use zr.iv(..., cluster=) or zr.iv(..., cov_type=)."
        )
    _require_finite(design, fitted.endog)
    regressors, instruments = fitted.exog, np.asarray(fitted.instrument, dtype=float)
    alike = (regressors[:32, :, None] == instruments[:32, None, :]).all(axis=0)
    for own, other in np.argwhere(alike):
        alike[own, other] = np.array_equal(regressors[:, own], instruments[:, other])
    options = CovOptions("nonrobust", bool(results.use_t))
    model = LinearModel(
        fitted.endog,
        regressors,
        options.covariance(None),
        endogenous=np.flatnonzero(~alike.any(axis=1)),
        excluded=instruments[:, ~alike.any(axis=0)],
    )
    # It solves the normal equations, which squares the condition number.
    return LinearHost(results, model, design, options, float(np.linalg.cond(fitted.xhatprod)))
