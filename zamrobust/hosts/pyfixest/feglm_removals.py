"""The rows that fepois and feglm remove before they fit, and the corrections that follow.

They first remove singletons, until none is left. Then they remove, once, the levels whose outcomes
are all zero. Other separated rows stay in their counts, as do any new singletons.
"""

from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.hosts.effect_counts import Sizes, singletons
from zamrobust.hosts.pyfixest.fixest_calls import in_fixed_order
from zamrobust.hosts.pyfixest.fixest_covariance import FixestRules
from zamrobust.models.covariance import Adjustment, Counts, Covariance
from zamrobust.models.glm.families import Family
from zamrobust.models.glm.likelihood import Effects, Maximum, Observations
from zamrobust.models.glm.likelihood_model import AbsorbedLikelihood, Classical
from zamrobust.models.glm.separation import ConstantLevels
from zamrobust.models.groups.grouping import Grouping


def effect_variables(results: Any) -> list[list[str]]:
    """The columns that make up each effect, in the order of the fitted effects."""
    if results._fe is None:
        return []
    terms = [[name.strip() for name in term.split("^")] for term in results._fixef.split("+")]
    by_name = {f"__fixed_effect__({'_'.join(term)})": term for term in terms}
    return [by_name.get(name, [name]) for name in results._k_fe.index]


class _LikelihoodRules(FixestRules):
    """feols's factors, on a variance with a known dispersion, and a normal critical value."""

    def __init__(
        self, results: Any, factors: tuple[Grouping, ...], clusters: tuple[Grouping, ...]
    ) -> None:
        super().__init__(results, factors, clusters)
        # The model removes the singletons, since it must do so before the separated rows.
        self._drops_singletons = False

    def corrections(self, sizes: Sizes) -> Adjustment:
        scale = sizes.nobs - 1 if self._classical else 1
        return Adjustment(tuple(scale * it for it in super().corrections(sizes).factors), np.inf)

    def adjust(self, counts: Counts, levels: list[int] | None = None) -> Adjustment:
        sizes = self._sizes(counts)
        return self.corrections(sizes if levels is None else sizes._replace(levels=levels))


class FixestLikelihood(AbsorbedLikelihood):
    """A likelihood that leaves out the rows that pyfixest would.

    `removed` holds the effects' columns in the rows that pyfixest found separated.
    """

    sandwich_is_observed = False
    corrects_fixed_dispersion = True

    def __init__(
        self,
        results: Any,
        family: Family,
        rows: Observations,
        regressors: Floats,
        effects: Effects,
        clusters: tuple[Grouping, ...],
        removed: pd.DataFrame | None,
    ) -> None:
        self._rules = _LikelihoodRules(results, tuple(effects.factors), clusters)
        covariance = Covariance(self._rules, results._vcov_type_detail == "iid", clusters)
        start = np.zeros(regressors.shape[1])
        ordered = effects._replace(factors=in_fixed_order(results, effects.factors))
        super().__init__(family, rows, regressors, start, covariance, Classical(False), ordered)
        self._drops_singletons = bool(results._drop_singletons and self.factors)
        self._checks = tuple(results.separation_check or ()) if self.factors else ()
        self._zero_levels = ConstantLevels(self.factors, self.rows.outcome == 0)
        # feglm does not count the levels again once it has removed the separated ones.
        self._recounts = results._method == "fepois"
        self._given = tuple(effects.factors)
        if removed is not None and len(removed):
            both = pd.concat([results._data[removed.columns], removed])
            groups = (both.groupby(names, observed=True) for names in effect_variables(results))
            self._given = tuple(Grouping(group.ngroup().to_numpy()) for group in groups)

    def _with_singletons(self, dropped: Ints) -> Ints:
        # A row is no singleton if it shares its level with a row that is yet to be removed.
        alone = singletons(self._given, dropped) if self._drops_singletons else NO_ROWS
        return np.concatenate([dropped, alone])

    def left_out(self, fit: Maximum, dropped: Ints) -> Ints:
        return self._with_separated(fit, self._with_singletons(dropped))

    def _with_separated(self, fit: Maximum, gone: Ints) -> Ints:
        gone = np.unique(gone[gone < self.nobs])
        if "fe" in self._checks:
            gone = np.union1d(gone, self._zero_levels.rows(gone))
        if "ir" in self._checks:
            gone = np.union1d(gone, np.flatnonzero((fit.weights == 0) & (self.rows.outcome == 0)))
        return gone

    def corrections(self, fit: Maximum, dropped: Ints) -> tuple[Adjustment, Ints]:
        gone = self._with_singletons(dropped)
        absent, slopes = self._with_separated(fit, gone), fit.basis.rank
        if slopes < self.n_params and (np.delete(fit.weights, absent) == 0).any():
            slopes = self.span_without(absent).basis.rank
        nobs, covariance = self.nobs - len(absent), self.covariance
        adjustment = covariance.adjust(nobs, slopes, absent)
        if self._recounts:
            return adjustment, absent
        clusters = tuple(term.remaining(absent) for term in covariance.terms)
        levels = [factor.remaining(gone) for factor in self._given]
        return self._rules.adjust(Counts(nobs, slopes, 0, clusters, absent), levels), absent
