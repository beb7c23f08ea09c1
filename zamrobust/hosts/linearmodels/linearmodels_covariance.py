"""linearmodels' covariance options and small-sample rules."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.hosts.effect_counts import EffectCounts, Sizes, require_room
from zamrobust.hosts.repeated.linearmodels_recipes import COV_TYPES
from zamrobust.hosts.unsupported_results import NoFastRefitError
from zamrobust.models.covariance import Adjustment, Counts, Covariance, Loss
from zamrobust.models.groups.grouping import Grouping

_SHORT_KERNELS = ("bartlett", "newey-west", "parzen", "gallant")


@dataclass(frozen=True, eq=False)
class LinearModelsOptions:
    cov_type: str
    debiased: bool
    clusters: tuple[Grouping, ...] = ()
    group_debias: bool = False
    count_effects: bool | None = None
    """None: count them, unless there is one factor and it is nested in the clusters."""
    kernel: str | None = None
    bandwidth: float | None = None

    @classmethod
    def of(cls, estimator: Any) -> "LinearModelsOptions":
        """The options that both the IV and the panel estimators keep."""
        name = type(estimator).__name__
        if name in ("DriscollKraay", "ACCovariance"):
            raise NoFastRefitError(f"The {name} covariance.")
        options = cls(COV_TYPES[name], bool(estimator._debiased))
        if options.cov_type == "clustered":
            given = np.asarray(estimator._clusters)
            columns = given.reshape(len(given), -1).T
            clusters = tuple(Grouping(column, "the cluster variable") for column in columns)
            return replace(options, clusters=clusters)
        if options.cov_type != "kernel":
            return options
        if estimator._auto_bandwidth or estimator._kernel not in _SHORT_KERNELS:
            raise NoFastRefitError("A bandwidth that changes, or a kernel that weighs every pair.")
        return replace(options, kernel=estimator._kernel, bandwidth=estimator._bandwidth)

    def _lag_weights(self) -> Floats | None:
        from linearmodels.iv.covariance import KERNEL_LOOKUP

        return None if self.kernel is None else KERNEL_LOOKUP[self.kernel](self.bandwidth)

    def covariance(
        self, factors: tuple[Grouping, ...], has_constant: bool, drops_singletons: bool = False
    ) -> Covariance:
        rules = LinearModelsRules(self, factors, has_constant, drops_singletons)
        return Covariance(rules, self.cov_type == "unadjusted", self.clusters, self._lag_weights())


class LinearModelsRules(EffectCounts):
    def __init__(
        self,
        options: LinearModelsOptions,
        factors: tuple[Grouping, ...],
        has_constant: bool,
        drops_singletons: bool,
    ) -> None:
        super().__init__(factors, options.clusters, drops_singletons)
        self._options = options
        # A constant beside effects counts as a regressor, and as one effect fewer.
        self._constant = int(has_constant and bool(factors))
        # Otherwise the factor holds (n − 1) / n, which shrinks as rows go.
        self._grows = options.debiased or not options.group_debias
        self.monotone &= self._grows

    def extremes(self, full: Counts, loss: Loss) -> tuple[Adjustment, Adjustment] | None:
        return super().extremes(full, loss) if self._grows else None

    def _counts_effects(self, sizes: Sizes) -> bool:
        if self._options.count_effects is not None:
            return self._options.count_effects
        return not (len(sizes.levels) == 1 and sizes.clusters and all(sizes.nested[0]))

    def corrections(self, sizes: Sizes) -> Adjustment:
        options = self._options
        nobs, columns = sizes.nobs, sizes.slopes + self._constant
        effects = sizes.effects_beside() - self._constant
        room = require_room(
            nobs - columns * options.debiased - effects * self._counts_effects(sizes)
        )
        factors: tuple[float, ...] = ((1 if options.cov_type == "unadjusted" else nobs) / room,)
        if sizes.clusters:
            factors = tuple(
                factors[0] * ((nobs - 1) / nobs * g / (g - 1) if options.group_debias else 1)
                for g in sizes.clusters
            )
        dof = require_room(nobs - columns - effects) if options.debiased else np.inf
        return Adjustment(factors, dof)
