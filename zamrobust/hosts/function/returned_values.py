"""Reads what the user's function returns: a few numbers, or any library's results."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtridf

from zamrobust.arrays import Floats
from zamrobust.errors import InputError, NotConvergedError, UnsupportedModelError
from zamrobust.models.algebra.qr import find_basis, triangle
from zamrobust.models.base import critical_value
from zamrobust.models.function.call_budget import Answer
from zamrobust.results.coefficient_table import Coefficients, Estimates

_EXPECTED = (
    "The function must return (estimate, se), (estimate, se, dof), "
    "{'estimate': ..., 'pvalue': ...}, or results with params and bse"
)
_PAST_A_TIE = 1 + 1e-7
"""A p-value that equals the level, as a permutation test's can, is not significant."""
_PVALUE_RANGE = 1e-300, 0.99
"""At zero and one, no finite, positive standard error would give the p-value."""


def _part(results: Any, *names: str) -> Any:
    """The first of these attributes that the results have, called if it is a method."""
    for name in names:
        if (found := getattr(results, name, None)) is not None:
            return found() if callable(found) else found
    return None


def _numbers(values: Any) -> Floats:
    try:
        numbers = np.atleast_1d(np.squeeze(np.array(values, dtype=float)))
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if values is None or numbers.ndim > 1 or not len(numbers):
        raise InputError(f"{_EXPECTED}. It gave {type(values).__name__} in place of numbers.")
    return numbers


def _working_errors(params: Floats, pvalues: Floats) -> Floats:
    """The standard errors with which normal tests give these p-values. They guide the search."""
    if ((pvalues < 0) | (pvalues > 1)).any():
        raise InputError("The function gave a p-value that is not between 0 and 1.")
    statistics = -ndtri(np.clip(pvalues * _PAST_A_TIE, *_PVALUE_RANGE) / 2)
    # An estimate of exactly zero has a verdict too.
    return np.asarray(np.where(params == 0, 1e-100, np.abs(params)) / statistics)


class Returned:
    """The named estimates in one return value, with their standard errors."""

    def __init__(self, value: Any) -> None:
        self.value, self.library_results, self._dof = value, None, np.inf
        self.pvalues: Floats | None = None
        if isinstance(value, dict):
            if value.keys() != {"estimate", "pvalue"}:
                raise InputError(f"{_EXPECTED}, not a dict of {', '.join(map(str, value))}.")
            params, errors = value["estimate"], value["pvalue"]
        elif isinstance(value, tuple | list | np.ndarray) and np.iterable(value):
            if len(value) not in (2, 3):
                raise InputError(f"{_EXPECTED}, not {len(value):,} values.")
            params, errors = value[:2]
            self._dof = _numbers(value[2])[0] if len(value) == 3 else np.inf
            # This also catches a p-value in its place.
            if not self._dof >= 1:
                raise InputError(f"{_EXPECTED}. Its dof must be at least 1, not {self._dof:g}.")
        else:
            self.library_results = value
            params, errors = _part(value, "params", "coef"), _part(value, "bse", "std_errors", "se")
            if params is None or errors is None:
                raise InputError(f"{_EXPECTED}, not {type(value).__name__}.")
            self._require_converged(value)
            if levels := getattr(getattr(value, "model", None), "_ynames_map", None):
                # A multinomial model has a column for each outcome but the first.
                pairs = product(list(levels.values())[1:], value.model.exog_names)
                params = pd.Series(np.ravel(params, "F"), [f"{y}:{x}" for y, x in pairs])
                errors = np.ravel(errors, "F")
        self.params, self.errors = _numbers(params), _numbers(errors)
        if len(self.params) != len(self.errors):
            raise InputError(
                f"The function gave {len(self.params):,} estimates and {len(self.errors):,} "
                f"{'p-values' if isinstance(value, dict) else 'standard errors'}."
            )
        self.names = self._names(params)
        if isinstance(params, pd.Series) and isinstance(errors, pd.Series):
            same = params.index.is_unique and set(params.index) == set(errors.index)
            self.errors = _numbers(errors.loc[params.index]) if same else self.errors
        if isinstance(value, dict):
            self.pvalues, self.errors = self.errors, _working_errors(self.params, self.errors)

    def results(self) -> Any:
        """The function's own results, or its bare numbers under statsmodels' names."""
        if self.library_results is not None:
            return self.library_results
        unknown = np.full((len(self.params),) * 2, np.nan)
        estimates = Estimates(self.names, self.params, unknown, self._dof)
        if self.pvalues is not None:
            return Coefficients(estimates, pvalues=pd.Series(self.pvalues, self.names))
        np.fill_diagonal(unknown, np.square(self.errors))
        return Coefficients(estimates)

    @staticmethod
    def _require_converged(results: Any) -> None:
        flags = getattr(results, "mle_retvals", None) or {}
        if not flags.get("converged", getattr(results, "converged", True)):
            raise NotConvergedError("The results say that the fit did not converge.")

    def _names(self, params: Any) -> list[str]:
        if isinstance(params, pd.Series | pd.DataFrame) and len(params) == len(self.params):
            return [str(name) for name in params.index]
        model = getattr(self.library_results, "model", None)
        names = getattr(getattr(model, "data", None), "param_names", None) or ()
        if len(names) == len(self.params):
            return list(map(str, names))
        count = len(self.params)
        return ["estimate"] if count == 1 else [f"theta{at}" for at in range(count)]

    def dof_at(self, at: int) -> float:
        """The degrees of freedom, inferred from the 95% interval, which every library has."""
        ends = _part(self.library_results, "conf_int", "confint")
        if np.shape(ends) != (len(self.params), 2) or not 0 < self.errors[at] < np.inf:
            return self._dof
        low, high = (np.array(ends, dtype=float)[at] - self.params[at]) / self.errors[at]
        rounding = 1e-9 + 1e-15 * abs(self.params[at] / self.errors[at])
        excess = high - critical_value(0.95, np.inf)
        if not (abs(low + high) < 1e-6 + rounding and excess > -rounding):
            raise UnsupportedModelError(
                "The results' intervals are not the estimate plus or minus a t or normal "
                "critical value times its standard error. Return (estimate, se) instead."
            )
        if excess < rounding:
            return np.inf
        dof = float(stdtridf(0.975, high))
        return round(dof) if abs(dof - round(dof)) < 1e-6 * dof else dof

    def _variance(self, places: list[int], weights: Floats) -> float:
        if len(places) == 1:
            return float(np.square(weights[0] * self.errors[places[0]]))
        cov = _part(self.library_results, "cov_params", "cov", "_vcov")
        if np.shape(cov) != (len(self.params),) * 2:
            raise InputError(
                "A contrast needs the covariance, and the function's answer has no cov_params(). "
                "Compute the contrast in the function, and return it with its standard error."
            )
        return float(weights @ np.array(cov, dtype=float)[np.ix_(places, places)] @ weights)

    def _is_undetermined(self, places: list[int], weights: Floats) -> bool:
        """Whether the design leaves the contrast open. statsmodels reports a number anyway."""
        results = self.library_results
        design = getattr(getattr(results, "model", None), "exog", None)
        if not isinstance(design, np.ndarray) or design.shape[1:] != self.params.shape:
            return False
        if getattr(results, "df_resid", None) == len(design) - len(self.params):
            return False
        contrast = np.zeros(len(self.params))
        contrast[places] = weights
        return not find_basis(triangle(design.astype(float))).determines(contrast)

    def answer(self, terms: dict[str, float]) -> Answer:
        """The weighted sum of these estimates. Others may come and go between refits."""
        for name in terms:
            if self.names.count(name) != 1:
                return Answer(failure=f"its answer has no single estimate named {name!r}")
        places, weights = [*map(self.names.index, terms)], np.array([*terms.values()])
        estimate = float(weights @ self.params[places])
        if not np.isfinite(estimate):
            return Answer(failure=f"the estimate is {estimate}")
        if self._is_undetermined(places, weights):
            return Answer(failure="its regressor is constant, or collinear with others")
        variance = self._variance(places, weights)
        pvalue = None if self.pvalues is None else float(self.pvalues[places[0]])
        if not (0 < variance < np.inf and (self.errors[places] > 0).all()):
            return Answer(estimate, pvalue=pvalue)
        return Answer(estimate, variance, self.dof_at(places[0]), pvalue=pvalue)
