"""statsmodels' GLM, Logit, Probit and Poisson."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.generalized_linear_model import GLM

from zamrobust.arrays import NO_ROWS, Bools, Floats
from zamrobust.errors import (
    DegenerateFitError,
    InputError,
    NotConvergedError,
    ReproductionError,
)
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.precision import IRLS_WITHIN
from zamrobust.hosts.statsmodels.cov_options import CovOptions, FrequencyRules, inference_dof
from zamrobust.hosts.statsmodels.glm_families import DISCRETE, family_of
from zamrobust.hosts.statsmodels.named_design import Design
from zamrobust.hosts.weight_checks import require_weights
from zamrobust.models.algebra.qr import independent_columns, triangle
from zamrobust.models.base import kept_mask
from zamrobust.models.dummy_blocks import DummyLikelihood, worth_absorbing
from zamrobust.models.glm.dispersion import Dispersion, misfit
from zamrobust.models.glm.families import Family
from zamrobust.models.glm.likelihood import Observations
from zamrobust.models.glm.likelihood_model import Classical, LikelihoodModel


def _solver(model: LikelihoodModel) -> LikelihoodModel:
    """The model with its dummies absorbed: quicker, with the same fitted values and rank."""
    return model.absorbed if isinstance(model, DummyLikelihood) else model


@dataclass(frozen=True, eq=False)
class _Call:
    """The arguments of the user's fit, from which it is repeated on other rows."""

    kind: type
    family: Family
    glm_family: Any
    options: CovOptions
    scaling: float | None
    classical: Classical

    def model(
        self, design: Design, rows: Observations, regressors: Floats, start: Floats
    ) -> LikelihoodModel:
        options = self.options
        if options.cov_type.startswith("HC"):
            # For these models statsmodels gives HC0 whichever of the four is asked for.
            options = replace(options, cov_type="HC0")
        linear = options.covariance(None)
        scaling = 1.0 if self.scaling is None else float(self.scaling)
        own = np.array(rows.frequencies, dtype=float)
        rules = FrequencyRules(linear.convention, linear.classical, own, float(own.sum()), scaling)
        covariance = replace(linear, convention=rules)
        given = self.family, rows, regressors, start, covariance, self.classical
        blocks, intercept = worth_absorbing(design.dummy_blocks(regressors), design.names)
        return DummyLikelihood(*given, blocks, intercept) if blocks else LikelihoodModel(*given)

    def fit(self, design: Design, model: LikelihoodModel, start: Floats) -> Any:
        rows, arguments = model.rows, self.options.fit_arguments()
        # With separated rows there is no finite maximum to start from.
        if not _solver(model).is_separated:
            arguments["start_params"] = start
        if self.scaling is not None:
            arguments["cov_kwds"]["scaling_factor"] = self.scaling
        if not arguments["cov_kwds"]:
            # An empty one would be passed on to the optimiser, which warns.
            del arguments["cov_kwds"]
        inputs: dict[str, Any] = {"offset": rows.offset.copy()} if rows.offset.any() else {}
        outcome, regressors = rows.outcome.copy(), model.regressors.copy()
        if self.kind is not GLM:
            return design.build(self.kind, outcome, regressors, **inputs).fit(disp=0, **arguments)

        def glm(shares: pd.Series, exog: pd.DataFrame, **options: Any) -> GLM:
            if (rows.trials == 1).all():
                return GLM(shares, exog, **options)
            counts = np.column_stack([outcome, 1 - outcome]) * rows.trials[:, None]
            return GLM(pd.DataFrame(counts, shares.index, ["success", "failure"]), exog, **options)

        for name, weights in (("freq_weights", rows.frequencies), ("var_weights", rows.precisions)):
            if (weights != 1).any():
                inputs[name] = weights.copy()
        observed, dispersion = self.classical
        scales: dict[Dispersion, str] = {"pearson": "x2", "deviance": "dev"}
        fitted = design.build(glm, outcome, regressors, family=deepcopy(self.glm_family), **inputs)
        return fitted.fit(
            method="newton" if observed else "IRLS",
            scale=scales.get(dispersion, dispersion),
            **arguments,
        )


class LikelihoodHost(Host):
    model: LikelihoodModel

    def __init__(self, results: Any, model: LikelihoodModel, design: Design, call: _Call) -> None:
        self.results, self.model, self.design, self._call = results, model, design, call
        self.names, self.sample = design.names, design.sample
        self.weights_column = design.weights_column
        bare = getattr(results, "_results", results)
        self.reported = Reported.of(
            bare.params, bare.cov_params(), inference_dof(bare), IRLS_WITHIN
        )

    @property
    def counted_zero_weights(self) -> int:
        """A frequency of zero is no observation for statsmodels either."""
        return int(np.count_nonzero(self.model.rows.frequencies[self.model.weightless]))

    def refit(self, keep: Bools) -> "LikelihoodHost":
        model, dropped = self.model, np.flatnonzero(~keep)
        fit = _solver(model).maximum(dropped)
        keep = kept_mask(model.nobs, _solver(model).uncounted(fit, dropped)[0])
        design, recoding = self.design.subset(keep)
        regressors = model.regressors[keep] @ recoding
        roots = np.sqrt(model.weights[keep])
        stays = independent_columns(triangle(regressors, roots))
        if not stays.all():
            design, regressors = design.only(stays), regressors[:, stays]
        # The same index as before, in the columns that are left.
        index = (fit.point.index - model.rows.offset)[keep]
        sizes = np.linalg.norm(regressors, axis=0)
        start = np.linalg.lstsq(regressors / sizes, index, rcond=None)[0] / sizes
        call = replace(self._call, options=self._call.options.take(keep))
        smaller = call.model(design, model.rows.take(keep), regressors, start)
        if call.options.clusters:
            # This names the cause where statsmodels would divide by zero.
            smaller.covariance.adjust(smaller.nobs, smaller.n_params, NO_ROWS)
        return LikelihoodHost(call.fit(design, smaller, start), smaller, design, call)

    @property
    def _is_ill_conditioned(self) -> bool:
        basis = _solver(self.model).span.basis
        return basis.fragile and not basis.null.size

    def verify(self) -> None:
        """Nearly collinear columns may spoil only their own numbers. Each audit checks its own."""
        if not self._is_ill_conditioned:
            super().verify()

    def mismatch(self, finding: str) -> Exception:
        results = self.results
        if _solver(self.model).is_separated:
            return NotConvergedError(
                f"{finding} The data are separated (some outcomes are predicted perfectly), which "
                "has spoilt statsmodels' numbers. Remove those rows and regressors, and fit again."
            )
        if self._is_ill_conditioned:
            return ReproductionError(
                f"{finding} Some regressors are nearly collinear, as a raw year and its square "
                "are, and there statsmodels loses accuracy or stops short of the maximum. Centre "
                "them, as in I(year - 2000) and I((year - 2000)**2), and fit again."
            )
        if results is None or _is_settled(results):
            return super().mismatch(finding)
        advice = "method='newton', and if need be a larger maxiter"
        if getattr(results, "method", None) == "IRLS" or _used_newton(results):
            advice = "a larger maxiter, and rescale any regressor with very large or small values"
        return NotConvergedError(
            f"{finding} The optimiser stopped short of the maximum. Fit again with {advice}."
        )


def _is_settled(results: Any) -> bool:
    """Whether IRLS or Newton converged. Gradient methods claim convergence too early."""
    if getattr(results, "method", None) == "IRLS":
        return bool(results.converged)
    return _used_newton(results) and bool(results.mle_retvals.get("converged"))


def _used_newton(results: Any) -> bool:
    return "Hessian" in getattr(results, "mle_retvals", {})


def _rows_of(fitted: Any) -> Observations:
    ones, offset = np.ones(len(fitted.endog)), np.zeros(len(fitted.endog))
    # The exposure is stored as its logarithm.
    for name in ("offset", "exposure"):
        if getattr(fitted, name, None) is not None:
            offset = offset + np.asarray(getattr(fitted, name))
    if not (np.isfinite(fitted.endog).all() and np.isfinite(offset).all()):
        raise InputError(
            "The outcome, offset or log exposure has missing or infinite values. Leave those "
            "rows out and fit again."
        )
    # The discrete models keep weights that they have ignored.
    if type(fitted) is not GLM:
        return Observations(fitted.endog, offset, ones, ones, ones)
    frequencies = require_weights(np.asarray(fitted.freq_weights), "freq_weights")
    precisions = require_weights(np.asarray(fitted.var_weights), "var_weights")
    return Observations(fitted.endog, offset, frequencies, precisions, fitted.n_trials)


def _classical_of(results: Any, family: Family, rows: Observations) -> Classical:
    """Infer the dispersion and kind of information, which statsmodels does not record reliably."""
    fitted, scale = results.model, float(results.scale)
    index = fitted.exog @ results.params + rows.offset
    with np.errstate(all="ignore"):
        terms = family.terms(rows.outcome, index)
    dispersion: Dispersion = scale
    if scale != 1 and fitted.scaletype != scale:
        kinds: tuple[Dispersion, ...] = ("deviance", "pearson")
        gaps = {
            kind: abs(misfit(family, rows, index, terms, kind)[0].sum() / results.df_resid - scale)
            for kind in kinds
        }
        nearest = min(kinds, key=gaps.__getitem__)
        dispersion = nearest if gaps[nearest] < 1e-6 * scale else scale
    if results.method == "IRLS" or results.normalized_cov_params is None:
        return Classical(False, dispersion)
    # With the information that was used, the hat values add up to the number of coefficients.
    hats = np.einsum("ij,ij->i", fitted.exog @ results.normalized_cov_params, fitted.exog)
    hats *= rows.frequencies * rows.precisions * rows.trials
    by_observed, by_expected = (
        abs(hats @ part - len(results.params)) for part in (terms.observed, terms.expected)
    )
    return Classical(bool(by_observed <= by_expected), dispersion)


def wrap_likelihood(results: Any, data: Any, design: Design | None = None) -> LikelihoodHost:
    bare, fitted = getattr(results, "_results", results), results.model
    design, options = design or Design.of(fitted, data), CovOptions.of(bare)
    rows, kind = _rows_of(fitted), type(fitted)
    if kind is GLM:
        family, glm_family = family_of(fitted.family), deepcopy(fitted.family)
        if hasattr(glm_family, "n"):
            # A binomial family remembers the trials of the last data that it saw.
            glm_family.n = 1
        classical = _classical_of(bare, family, rows)
    else:
        family, glm_family, classical = DISCRETE[kind.__name__], None, Classical()
    if not np.isfinite(bare.params).all():
        raise NotConvergedError("The fit did not converge: its coefficients are not numbers.")
    call = _Call(kind, family, glm_family, options, bare.cov_kwds.get("scaling_factor"), classical)
    model = call.model(design, rows, fitted.exog, bare.params)
    _solver(model).whole  # noqa: B018 (raises if no coefficient is finite)
    uses_pinv = not classical.observed and options.cov_type == "nonrobust"
    if _solver(model).span.rank < model.n_params and not uses_pinv:
        raise DegenerateFitError(
            "The regressors are collinear, so statsmodels has inverted a singular Hessian and "
            "its standard errors are unreliable. Remove the redundant columns and fit again."
        )
    if not rows.frequencies.all() and options.cov_type not in ("nonrobust", "cluster"):
        raise DegenerateFitError(
            f"With a frequency weight of zero, statsmodels' {options.cov_type} errors are not "
            "numbers. Leave those rows out and fit again."
        )
    if bare.normalized_cov_params is None:
        raise DegenerateFitError("These results have no covariance matrix. Fit the model again.")
    return LikelihoodHost(results, model, design, call)
