"""statsmodels' covariance options and small-sample rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints, largest
from zamrobust.errors import DegenerateFitError
from zamrobust.hosts.effect_counts import EffectCounts, Sizes, require_room, singletons
from zamrobust.hosts.statsmodels.factor_coding import PINNED, ColumnCount
from zamrobust.hosts.unsupported_results import NoFastRefitError
from zamrobust.models.covariance import Adjustment, Convention, Counts, Covariance, Loss
from zamrobust.models.groups.grouping import Grouping

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "CRV3", "HAC")


def canonical_cov_type(cov_type: str) -> str:
    for known in COV_TYPES:
        if str(cov_type).lower() == known.lower():
            return known
    raise NoFastRefitError(
        f"cov_type={cov_type!r} is not supported. Choose one of {', '.join(COV_TYPES)}."
    )


def inference_dof(results: Any) -> float:
    if not results.use_t:
        return np.inf
    return float(getattr(results, "df_resid_inference", results.df_resid))


@dataclass(frozen=True, eq=False)
class CovOptions:
    """The arguments that give a statsmodels fit its covariance."""

    cov_type: str
    use_t: bool
    clusters: tuple[Grouping, ...] = ()
    use_correction: bool = True
    df_correction: bool = True
    maxlags: int = 0
    kernel: Callable[[int], Floats] | None = None

    @classmethod
    def of(cls, results: Any) -> "CovOptions":
        """Read the options from results, whose `cov_kwds` are not valid arguments of `fit`."""
        options = cls(canonical_cov_type(results.cov_type), bool(results.use_t))
        stored = results.cov_kwds
        if options.cov_type == "HAC":
            lags, kernel = stored["maxlags"], stored["weights_func"]
            if lags is None:
                raise NoFastRefitError("A number of lags that changes with the rows dropped.")
            corrected = bool(stored["use_correction"])
            return replace(options, maxlags=lags, kernel=kernel, use_correction=corrected)
        if options.cov_type == "cluster":
            groups = np.asarray(stored["groups"])
            columns = groups.reshape(len(groups), -1).T
            return replace(
                options,
                clusters=tuple(Grouping(column, "the cluster variable") for column in columns),
                use_correction=bool(stored["use_correction"]),
                df_correction=bool(stored["adjust_df"]),
            )
        return options

    def take(self, keep: Bools) -> "CovOptions":
        return replace(self, clusters=tuple(cluster.take(keep) for cluster in self.clusters))

    def fit_arguments(self) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        if self.clusters:
            keywords = {
                "groups": np.column_stack([cluster.codes for cluster in self.clusters]),
                "use_correction": self.use_correction,
                "df_correction": self.df_correction,
            }
        elif self.cov_type == "HAC":
            keywords = {
                "maxlags": self.maxlags,
                "weights_func": self.kernel,
                "use_correction": self.use_correction,
            }
        # statsmodels has no jackknife. Its clustered fit gives the degrees of freedom.
        cov_type = "cluster" if self.clusters else self.cov_type
        return {"cov_type": cov_type, "cov_kwds": keywords, "use_t": self.use_t}

    def covariance(self, columns: ColumnCount | None) -> Covariance:
        """The covariance estimator. Without `columns`, its corrections count the design's rank."""
        if self.cov_type == "CRV3":
            return self.absorbing((), None)
        return Covariance(
            StatsmodelsRules(replace(self, kernel=None), columns),
            classical=self.cov_type == "nonrobust",
            clusters=self.clusters,
            lag_weights=None if self.kernel is None else np.asarray(self.kernel(self.maxlags)),
            leverage_power={"HC2": 1, "HC3": 2}.get(self.cov_type, 0),
        )

    def absorbing(self, factors: Sequence[Grouping], weights: Floats | None) -> Covariance:
        """The covariance estimator for a fit that absorbs these effects."""
        if not self.clusters:
            return self.covariance(None)
        rules = ReghdfeRules(self, tuple(factors), weights)
        return Covariance(rules, clusters=self.clusters, jackknife=self.cov_type == "CRV3")

    @property
    def counts_columns(self) -> bool:
        return self.use_correction and self.cov_type in ("cluster", "HAC")


@dataclass(frozen=True, eq=False)
class StatsmodelsRules(Convention):
    options: CovOptions
    columns: ColumnCount | None
    monotone = True

    @property
    def counted_factors(self) -> tuple[Grouping, ...]:
        return self.columns.factors if self.columns and self.options.counts_columns else ()

    def irregular(self, unit_codes: Ints, size: int) -> Bools:
        """The units that could empty the `PINNED` group, which would cost the design no column."""
        irregular = np.zeros(unit_codes.max() + 1, dtype=bool)
        for factor in self.counted_factors:
            units = np.unique(unit_codes[(factor.labels == PINNED)[factor.codes]])
            irregular[units] |= len(units) <= size
        return irregular

    def extremes(self, full: Counts, loss: Loss) -> tuple[Adjustment, Adjustment] | None:
        clusters = loss.clusters_left(full)
        most = full._replace(nobs=full.nobs - loss.rows, clusters=clusters)
        if min(clusters, default=2) < 2 or most.nobs <= self._width(full):
            return None
        # A design has at least as many columns as its rank.
        least = full._replace(rank=max(full.rank - loss.rank, 1))
        return replace(self, columns=None).adjust(least), self.adjust(most)

    def _width(self, counts: Counts) -> int:
        """For clusters and HAC statsmodels counts columns, and elsewhere the rank."""
        if self.columns is None or not self.options.counts_columns:
            return counts.rank
        return self.columns.without(counts.dropped) + counts.extra_columns

    def adjust(self, counts: Counts) -> Adjustment:
        options, nobs, dof = self.options, counts.nobs, counts.nobs - counts.rank
        room = nobs - self._width(counts)
        scale = {"nonrobust": 1, "HC1": nobs}.get(options.cov_type, dof) / dof
        if options.counts_columns:
            scale = (nobs - bool(counts.clusters)) / room if room > 0 else np.nan
        factors = tuple(
            scale * (g / (g - 1) if options.use_correction else 1) for g in counts.clusters
        )
        if counts.clusters and options.df_correction:
            dof = min(counts.clusters) - 1
        return Adjustment(factors or (scale,), dof if options.use_t else np.inf)


class ReghdfeRules(EffectCounts):
    """Clusters beside absorbed effects: singletons and nested effects are not counted."""

    def __init__(
        self, options: CovOptions, factors: tuple[Grouping, ...], weights: Floats | None
    ) -> None:
        super().__init__(factors, options.clusters, drops_singletons=True, weights=weights)
        self._options = options
        # The jackknife's factor shrinks as clusters go.
        self.monotone &= options.cov_type != "CRV3"

    def extremes(self, full: Counts, loss: Loss) -> tuple[Adjustment, Adjustment] | None:
        return None if self._options.cov_type == "CRV3" else super().extremes(full, loss)

    def corrections(self, sizes: Sizes) -> Adjustment:
        effects = min(sizes.effects_beside([any(row) for row in sizes.nested]), sizes.absorbed)
        groups, scale = min(sizes.clusters), 1.0
        dof = groups - 1 if self._options.use_t else np.inf
        if self._options.cov_type == "CRV3":
            return Adjustment(tuple((count - 1) / count for count in sizes.clusters), dof)
        if self._options.use_correction:
            room = require_room(sizes.nobs - sizes.slopes - effects)
            scale = (sizes.nobs - 1) / room * groups / (groups - 1)
        return Adjustment((scale,) * len(sizes.clusters), dof)


@dataclass(frozen=True, eq=False)
class FrequencyRules(Convention):
    """The rules for least squares, but frequencies count towards the degrees of freedom."""

    linear: Convention
    by_frequency: bool
    frequencies: Floats
    total: float
    scaling: float

    def adjust(self, counts: Counts) -> Adjustment:
        total = self.total - self.frequencies[counts.dropped].sum()
        weighted = counts._replace(nobs=total)
        if total <= counts.rank:
            raise DegenerateFitError("The frequency weights leave no degrees of freedom.")
        factors = self.linear.adjust(weighted if self.by_frequency else counts).factors
        dof = self.linear.adjust(weighted).dof
        return Adjustment(tuple(self.scaling * factor for factor in factors), dof)

    def extremes(self, full: Counts, loss: Loss) -> tuple[Adjustment, Adjustment] | None:
        lost = self.frequencies[largest(self.frequencies, loss.rows)].sum()
        weighted = self.linear.extremes(
            full._replace(nobs=cast(int, self.total)), loss._replace(rows=lost)
        )
        plain = weighted if self.by_frequency else self.linear.extremes(full, loss)
        if weighted is None or plain is None:
            return None
        mildest, harshest = (
            Adjustment(tuple(self.scaling * factor for factor in rows.factors), copies.dof)
            for rows, copies in zip(plain, weighted, strict=True)
        )
        return mildest, harshest


def without_singletons(keep: Bools, factors: Sequence[Grouping], options: CovOptions) -> Bools:
    """With clustered errors, rows that are alone in an absorbed level are left out."""
    keep = keep.copy()
    keep[singletons(factors if options.clusters else (), np.flatnonzero(~keep))] = False
    if not keep.any():
        raise DegenerateFitError("Every row is alone in its level of some absorbed effect.")
    return keep
