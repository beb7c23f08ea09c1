"""pyfixest's small-sample rules, as `pyfixest.ssc` sets them."""

from typing import Any

from zamrobust.hosts.effect_counts import EffectCounts, Sizes, require_room
from zamrobust.hosts.pyfixest.fixest_calls import clusters_of
from zamrobust.models.covariance import Adjustment, Covariance
from zamrobust.models.groups.grouping import Grouping


class FixestRules(EffectCounts):
    def __init__(
        self, results: Any, factors: tuple[Grouping, ...], clusters: tuple[Grouping, ...]
    ) -> None:
        super().__init__(factors, clusters, bool(results._drop_singletons))
        self._ssc, self._classical = dict(results._ssc_dict), results._vcov_type_detail == "iid"
        # pyfixest takes an effect for nested if the name in its place is a cluster's. It keeps
        # the effects themselves in the order of a set, so that name may be another effect's.
        names = results._fixef.replace("^", "_").split("+") if factors else []
        self._named = [any(name == cluster.name for cluster in clusters) for name in names]

    def _parameters(self, sizes: Sizes) -> int:
        if self._ssc["k_fixef"] == "none":
            return sizes.slopes
        pairs = zip(sizes.nested, self._named, strict=False)
        uncounted = [named or any(nested) for nested, named in pairs]
        return sizes.slopes + sizes.effects_beside(
            () if self._ssc["k_fixef"] == "full" else uncounted
        )

    def corrections(self, sizes: Sizes) -> Adjustment:
        ssc = self._ssc
        nobs, groups = sizes.nobs, sizes.clusters
        room = require_room(nobs - self._parameters(sizes))
        if self._classical:
            return Adjustment((1 / (room if ssc["k_adj"] else nobs - 1),), room)
        if not groups:
            return Adjustment((nobs / room if ssc["k_adj"] else 1.0,), room)
        if ssc["G_df"] == "min":
            groups = (min(groups),) * len(groups)
        scale = (nobs - 1) / room if ssc["k_adj"] else 1.0
        factors = tuple(scale * (g / (g - 1) if ssc["G_adj"] else 1) for g in groups)
        return Adjustment(factors, min(groups) - 1)


def covariance_of(results: Any, factors: tuple[Grouping, ...]) -> Covariance:
    vcov = results._vcov_type_detail
    clusters = clusters_of(results)
    return Covariance(
        FixestRules(results, factors, clusters),
        classical=vcov == "iid",
        clusters=clusters,
        leverage_power={"HC2": 1, "HC3": 2}.get(vcov, 0),
        jackknife=vcov == "CRV3",
    )
