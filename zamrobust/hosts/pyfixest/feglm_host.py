"""pyfixest's fepois, and its feglm for logit and probit."""

from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import NO_ROWS, Bools, Floats
from zamrobust.errors import InputError, NotConvergedError
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.precision import IRLS_WITHIN
from zamrobust.hosts.pyfixest.feglm_removals import FixestLikelihood, effect_variables
from zamrobust.hosts.pyfixest.fixest_calls import (
    clusters_of,
    design_columns,
    fit_options,
    require_auditable,
    require_same_factors,
    restore_names,
    written_out,
)
from zamrobust.hosts.pyfixest.fixest_labels import refitted_sample, sample_of, subsample
from zamrobust.hosts.unsupported_results import names_tested_versions
from zamrobust.models.glm.families import Binomial, Family, PowerVariance
from zamrobust.models.glm.likelihood import Effects, Observations
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample, snapshot

_FAMILIES: dict[str, Family] = {
    "fepois": PowerVariance(1, log_link=True),
    "feglm-logit": Binomial("logit"),
    "feglm-probit": Binomial("probit"),
}


def _observations(results: Any) -> Observations:
    """pyfixest keeps the outcomes of the rows that it has removed as separated."""
    ones = np.ones(len(results._data))

    def column(frame: pd.DataFrame | None, default: Floats) -> Floats:
        return default if frame is None else frame.loc[results._data.index].to_numpy(float).ravel()

    outcome, offset = column(results._Y_untransformed, ones), column(results._offset_df, 0 * ones)
    return Observations(outcome, offset, ones, column(results._weights_df, ones), ones)


def _removed(results: Any, given: Any) -> pd.DataFrame | None:
    """The effects' columns in the rows that were removed as separated, if refits count by them."""
    variables = effect_variables(results)
    if not len(results.na_index) or (len(variables) == 1 and results._method == "fepois"):
        return None
    names = list(dict.fromkeys(name for term in variables for name in term))
    frame = None if given is None else snapshot(given)
    if frame is None or not set(names) <= set(frame.columns):
        raise InputError(
            f"pyfixest removed {len(results.na_index):,} separated rows and did not keep them, "
            "but its small-sample correction depends on their levels. Pass the frame that was "
            f"fitted as data=, with the columns {', '.join(names)}."
        )
    return frame[names].iloc[results.na_index.astype(np.intp)]


class FixestLikelihoodHost(Host):
    model: FixestLikelihood

    def __init__(self, results: Any, sample: Sample, given: Any) -> None:
        self.results, self.sample, self._method = results, sample, results._method
        self.names, self._outcome = [str(name) for name in results._coefnames], results._depvar
        self._frame, self._removed = snapshot(results._data), _removed(results, given)
        rows, roots = _observations(results), np.sqrt(np.ravel(results._irls_weights))
        codes = () if results._fe is None else results._fe.T
        factors = [Grouping(column, "the fixed effects") for column in codes]
        clusters = clusters_of(results)
        self.model = FixestLikelihood(
            results,
            _FAMILIES[self._method],
            rows,
            design_columns(results._X, roots, self.names, self._frame),
            Effects(factors, results._Y_hat_link - rows.offset),
            clusters,
            self._removed,
        )
        self.reported = Reported.of(results._beta_hat, results._vcov, np.inf, IRLS_WITHIN)
        self._effects = results._fixef if factors else None
        self._options = fit_options(results, clusters) | {
            "iwls_tol": results.tol,
            "iwls_maxiter": results.maxiter,
            "separation_check": results.separation_check,
        }
        if self._method == "fepois":
            self._options |= {"weights": results._weights_name, "offset": results._offset_name}
        else:
            family = self._method.removeprefix("feglm-")
            self._options |= {"family": family, "accelerate": results._accelerate}

    def _with_removed(self, frame: pd.DataFrame, outcome: str) -> pd.DataFrame:
        """Appends the separated rows for pyfixest to count and remove. Only their levels matter."""
        if self._removed is None or "ir" in self._options["separation_check"]:
            return frame
        rows = frame.iloc[np.zeros(len(self._removed), dtype=np.intp)].set_axis(self._removed.index)
        rows = rows.assign(**{outcome: 0}, **dict(self._removed.items()))
        return pd.concat([frame, rows], ignore_index=True)

    @names_tested_versions()
    def refit(self, keep: Bools) -> "FixestLikelihoodHost":
        import pyfixest

        model, names = self.model, [*self.names, self._outcome]
        columns = np.column_stack([model.regressors, model.rows.outcome])
        frame, terms = written_out(self._frame, keep, names, columns, model.covariance.clusters)
        frame = self._with_removed(frame, terms[-1])
        slopes = " + ".join(term for term in terms[:-1] if term != "Intercept") or 1
        formula = " | ".join(filter(None, [f"{terms[-1]} ~ {slopes}", self._effects]))
        estimator = getattr(pyfixest, self._method.partition("-")[0])
        results = estimator(formula, frame, **self._options)

        restore_names(results, terms, names)
        return FixestLikelihoodHost(results, refitted_sample(self.sample, keep, results), frame)

    def mismatch(self, finding: str) -> Exception:
        return NotConvergedError(
            f"{finding} pyfixest stops when the deviance hardly changes, which can be short of "
            "the maximum. Fit again with iwls_tol=1e-12, iwls_maxiter=100 and "
            "demeaner=pyfixest.MapDemeaner(fixef_tol=1e-10)."
        )


def wrap_likelihood(results: Any, data: Any) -> FixestLikelihoodHost:
    require_auditable(results, ("iid", "hetero", "HC1", "CRV1"))
    host = FixestLikelihoodHost(results, sample_of(results, data), subsample(results, data))
    adjustment = host.model.corrections(host.model.whole, NO_ROWS)[0]
    require_same_factors(host, adjustment.factors, results._ssc)
    return host
