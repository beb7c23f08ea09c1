"""How rows' scores combine into a variance, and whose small-sample rules apply.

Every sandwich variance of one contrast is t′Kt, where t holds the rows' contributions to the
estimate and K says which rows may be correlated. `Covariance.spread` applies K.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.errors import DegenerateFitError
from zamrobust.models.base import kept_mask
from zamrobust.models.groups.grouping import Grouping

TERM_SIGNS = (1, 1, -1)
"""The signs of `Covariance.terms`: two clusterings, less their intersection."""


class Counts(NamedTuple):
    """The sizes of one refit, from which a convention derives its corrections."""

    nobs: int
    """Rows kept."""
    rank: int
    """Rank of the design, absorbed effects included."""
    absorbed: int
    """The part of that rank which is absorbed."""
    clusters: tuple[int, ...]
    """Groups left in each of `Covariance.terms`."""
    dropped: Ints
    extra_columns: int = 0
    """Columns beyond the model's own, in a first stage."""


class Adjustment(NamedTuple):
    factors: tuple[float, ...]
    """Multiplies each term of a sandwich; for classical errors, the residual sum of squares."""
    dof: float
    """Degrees of freedom of the critical value; infinite for the normal."""


class Loss(NamedTuple):
    """The most that one set takes away, before any singletons follow it."""

    rows: int
    rank: int
    clusters: tuple[int, ...]
    """Groups emptied in each of `Covariance.terms`."""

    def clusters_left(self, full: Counts) -> tuple[int, ...]:
        return tuple(count - lost for count, lost in zip(full.clusters, self.clusters, strict=True))


class Convention(ABC):
    """One library's small-sample rules. It must pickle.

    The proofs rely only on what a convention declares here, and the defaults allow none.
    """

    monotone = False
    """Whether the corrections depend only on the rows and clusters left, and grow as those go.

    This need hold only while no level is emptied.
    """

    @abstractmethod
    def adjust(self, counts: Counts) -> Adjustment: ...

    @property
    def counted_factors(self) -> tuple[Grouping, ...]:
        """The factors, other than the model's absorbed ones, whose remaining levels it counts."""
        return ()

    def singletons(self, dropped: Ints) -> Ints:
        """The other rows that the library leaves out once these are dropped."""
        return NO_ROWS

    def irregular(self, unit_codes: Ints, size: int) -> Bools:
        """Marks the units that make a set of `size` units need corrections of its own.

        For a set with no marked unit, the corrections depend only on the rank and on how many
        rows, clusters and levels (of absorbed and counted factors) are left.
        """
        return np.ones(unit_codes.max() + 1, dtype=bool)

    def extremes(self, full: Counts, loss: Loss) -> tuple[Adjustment, Adjustment] | None:
        """The mildest and the harshest corrections of any refit within `loss`, if they are known.

        The first has the least of each factor and the most degrees of freedom. `full` counts all
        rows.
        """
        return None


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance estimator: classical, or a sandwich with clusters, lags or neither."""

    convention: Convention
    classical: bool = False
    clusters: tuple[Grouping, ...] = ()
    lag_weights: Floats | None = None
    """HAC kernel weights for lags 0, 1, 2 and so on."""
    leverage_power: int = 0
    """Squared scores are divided by (1 − h) to this power: 1 for HC2, 2 for HC3."""
    jackknife: bool = False
    """Whether each cluster is left out in turn (CRV3), which is no sandwich of the rows' scores."""

    @cached_property
    def terms(self) -> tuple[Grouping, ...]:
        """The clusterings; for two, also their intersection, which is subtracted."""
        if len(self.clusters) == 2:
            return (*self.clusters, self.clusters[0].crossed(self.clusters[1]))
        return self.clusters

    def adjust(
        self, nobs: int, rank: int, dropped: Ints, absorbed: int = 0, extra_columns: int = 0
    ) -> Adjustment:
        """The corrections for a refit that keeps `nobs` rows."""
        if nobs <= rank:
            raise DegenerateFitError(
                f"{nobs:,} rows for {rank:,} parameters leave no residual degrees of freedom, "
                "so there is no standard error."
            )
        clusters = tuple(term.remaining(dropped) for term in self.terms)
        for term, count in zip(self.terms, clusters, strict=True):
            if count < 2:
                raise DegenerateFitError(
                    f"Clustered errors need at least two clusters, and {term.name} has one."
                )
        return self.convention.adjust(
            Counts(nobs, rank, absorbed, clusters, dropped, extra_columns)
        )

    def extremes(
        self, nobs: int, rank: int, absorbed: int, loss: Loss
    ) -> tuple[Adjustment, Adjustment] | None:
        """`Convention.extremes`, for a full sample of these sizes."""
        clusters = tuple(term.count for term in self.terms)
        return self.convention.extremes(Counts(nobs, rank, absorbed, clusters, NO_ROWS), loss)

    def spread(self, scores: Floats, adjustment: Adjustment, dropped: Ints) -> Floats:
        """K @ scores, corrections included. The scores of dropped rows must be zero."""
        assert not self.jackknife
        if self.terms:
            signed = zip(self.terms, adjustment.factors, TERM_SIGNS, strict=False)
            parts = [(sign * scale * term.sums(scores))[term.codes] for term, scale, sign in signed]
            return sum(parts[1:], parts[0])
        if self.lag_weights is None:
            return adjustment.factors[0] * scores
        # Deleting a row closes the gap in time, as it does in a refit.
        keep = kept_mask(len(scores), dropped)
        lags = len(self.lag_weights) - 1
        kernel = np.concatenate([self.lag_weights[:0:-1], self.lag_weights])
        spread = np.zeros_like(scores)
        spread[keep] = np.convolve(scores[keep], kernel)[lags : lags + len(scores) - len(dropped)]
        return adjustment.factors[0] * spread


def require_variance(variance: float, typical: float) -> float:
    """Refuse a variance that is not finite, negative, or mere rounding beside `typical`."""
    if not (np.isfinite(variance) and variance > 1e-18 * typical):
        raise DegenerateFitError(
            "The standard error is zero or undefined. That happens with too few clusters, when "
            "the rows that identify the coefficient are fitted exactly, or when a two-way "
            "clustered variance is negative."
        )
    return float(variance)
