"""pyfixest's feols, with or without instruments."""

from typing import Any

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats
from zamrobust.errors import ReproductionError, UnsupportedModelError
from zamrobust.formula.rebuilding import NamedColumns
from zamrobust.hosts.base import Reported
from zamrobust.hosts.precision import DEMEANED_WITHIN, NormalEquationsHost
from zamrobust.hosts.pyfixest.fixest_calls import (
    design_columns,
    fit_options,
    in_fixed_order,
    require_auditable,
    require_same_factors,
    restore_names,
    written_out,
)
from zamrobust.hosts.pyfixest.fixest_covariance import covariance_of
from zamrobust.hosts.pyfixest.fixest_labels import refitted_sample, sample_of
from zamrobust.hosts.pyfixest.saturated_cohorts import EventStudy
from zamrobust.hosts.unsupported_results import names_tested_versions
from zamrobust.hosts.weight_checks import require_precise_roots
from zamrobust.models.derived.wald import WaldRule
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.sample import Sample, snapshot


def _require_same_corrections(host: "FixestHost") -> None:
    results, model = host.results, host.model
    rank, covariance = model.require_fit(), model.covariance
    ours = np.array(covariance.adjust(model.nobs, rank, NO_ROWS, model.whole.absorbed).factors)
    require_same_factors(host, ours, results._ssc / (model.nobs - 1 if covariance.classical else 1))


class FixestHost(NormalEquationsHost):
    model: LinearModel

    def __init__(self, results: Any, sample: Sample) -> None:
        self.results, self.sample = results, sample
        params, self._outcome = results.coef(), results._depvar
        self.names = [str(name) for name in params.index]
        self._frame = frame = snapshot(results._data)
        effects = () if results._fe is None else results._fe.items()
        factors = tuple(Grouping(codes, "the fixed effects") for _, codes in effects)
        require_precise_roots(np.asarray(results._weights), "pyfixest")
        weights = np.asarray(results._weights, dtype=float).ravel()
        roots, endogenous, excluded = np.sqrt(weights), NO_ROWS, None
        self._instruments: list[str] = []
        if results._is_iv:
            instruments = [str(name) for name in results._coefnames_z]
            endogenous = np.flatnonzero(~np.isin(self.names, instruments))
            outside = ~np.isin(instruments, self.names)
            self._instruments = [name for name in instruments if name not in self.names]
            excluded = design_columns(results._Z[:, outside], roots, self._instruments, frame)
        self.model = LinearModel(
            design_columns(results._Y.reshape(-1, 1), roots, [self._outcome], frame)[:, 0],
            design_columns(results._X, roots, self.names, frame),
            covariance_of(results, factors),
            weights=None if results._weights_name is None else weights,
            endogenous=endogenous,
            excluded=excluded,
            factors=in_fixed_order(results, factors),
        )
        tolerance = self._allow_for(self.model, DEMEANED_WITHIN if factors[1:] else 1e-6)
        self.reported = Reported.of(params, results._vcov, results._df_t, tolerance)
        self._effects = results._fixef if factors else None
        self._options = fit_options(results, self.model.covariance.clusters)
        self._options["weights"] = results._weights_name

    @names_tested_versions()
    def refit(self, keep: Bools) -> "FixestHost":
        import pyfixest

        model, names = self.model, [*self.names, *self._instruments, self._outcome]
        frame, terms = written_out(self._frame, keep, names, model.data, model.covariance.clusters)

        exogenous = [
            t for t in np.delete(terms[: model.n_params], model.endogenous) if t != "Intercept"
        ]
        parts = [f"{terms[-1]} ~ {' + '.join(exogenous) or 1}", self._effects]
        if len(model.endogenous):
            endogenous = " + ".join(terms[at] for at in model.endogenous)
            parts.append(f"{endogenous} ~ {' + '.join(terms[model.n_params : -1])}")
        results = pyfixest.feols(" | ".join(filter(None, parts)), frame, **self._options)

        restore_names(results, terms, names)
        return FixestHost(results, refitted_sample(self.sample, keep, results))

    def wald_rule(self, restrictions: Floats, values: Floats) -> WaldRule:
        """F if every coefficient is tested against zero, in order. Otherwise chi-squared."""
        if values.any() or not np.array_equal(restrictions, np.eye(restrictions.shape[1])):
            return WaldRule(uses_f=False)
        if self.model.covariance.clusters or not self.model.factors:
            return WaldRule()
        if self._options["ssc"]["k_fixef"] == "none":
            raise UnsupportedModelError(
                "pyfixest's F test of all coefficients is not supported with k_fixef='none', "
                "since it counts the effects that the errors leave out. Refit with the default ssc."
            )
        # Its F counts every level of every effect, redundant ones too.
        return WaldRule(lost_dof=len(self.model.factors) - 1)

    def mismatch(self, finding: str) -> Exception:
        return ReproductionError(
            f"{finding} pyfixest's demeaning may have stopped early, which depends on the units "
            "of the data: refit with demeaner=pyfixest.MapDemeaner(fixef_tol=1e-10). Otherwise "
            "the design is badly scaled, or the results have been altered since the fit."
        )


class SaturatedHost(FixestHost):
    """The regression of `event_study(estimator="saturated")`."""

    def __init__(self, results: Any, sample: Sample) -> None:
        super().__init__(results, sample)
        self.study = EventStudy(results)

    def named_columns(self) -> NamedColumns:
        """The terms are of columns that `event_study` added to its own copy of the frame."""
        return NamedColumns(Sample(self._frame.index, self._frame))

    def units_to_drop(self, given: Grouping | None) -> Grouping:
        return self.study.whole_units(given)

    @names_tested_versions()
    def refit(self, keep: Bools) -> "SaturatedHost":
        results = self.study.fit(self._frame[keep], self._options["vcov"])
        return SaturatedHost(results, refitted_sample(self.sample, keep, results))


def wrap_feols(results: Any, data: Any) -> FixestHost:
    if results._method not in ("feols", "twfe", "saturated"):
        raise UnsupportedModelError(
            f"pyfixest's {results._method} results are not supported: their estimate or "
            "covariance takes further steps that a refit would have to repeat. Rerun them all on "
            "the kept rows, with zr.from_function(estimate, df)."
        )
    require_auditable(results, ("iid", "hetero", "HC1", "HC2", "HC3", "CRV1", "CRV3"))
    kind = SaturatedHost if results._method == "saturated" else FixestHost
    host = kind(results, sample_of(results, data))
    _require_same_corrections(host)
    return host
