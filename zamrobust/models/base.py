"""The model contract: solve on a subset of rows, and give the scores there.

Influence, search, bounds and reports are written against these classes alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, largest, zeroed
from zamrobust.errors import UnsupportedModelError
from zamrobust.models.distributions import two_sided_pvalue
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.inference import Inference
from zamrobust.models.refit_budget import RefitBudget
from zamrobust.models.row_arrays import HoldsRowArrays

LEAST_SHARE = 1e-6
"""A subset that keeps less than this share of some direction needs the model's own solver."""
NO_SHARE = 1e-13
"""A share of a sum of squares that is only rounding."""


@lru_cache(maxsize=1024)
def critical_value(level: float, dof: float) -> float:
    """The two-sided critical value of Student's t, or of the normal if `dof` is infinite."""
    tail = 1 - (1 - level) / 2
    return float(ndtri(tail) if np.isinf(dof) else stdtrit(dof, tail))


class ScoreMix(NamedTuple):
    """Weights that combine a row's estimate score, variance score and share into one rank."""

    estimate: float
    variance: float = 0.0
    share: float = 0.0


class RowEffects(NamedTuple):
    """What the search needs to know of some rows, at one solution."""

    estimate: Floats
    variance: Floats
    share: Floats
    leverage: Floats

    def factors(self, sides: Floats) -> Floats:
        """What multiplies the scores in a move. `sides` is 1 for a drop and −1 for a return."""
        room = 1 - sides * self.leverage
        return sides / np.where(room > 1e-10, room, np.inf)


class SharedLeverage(NamedTuple):
    """Entries off the diagonal of some rows' hat matrix, line by line. One may be listed twice."""

    first: Ints
    second: Ints
    hats: Floats


class Changes(NamedTuple):
    """The change in an estimate without each row or group in turn."""

    values: Floats
    """NaN where only a refit can tell."""
    exact: bool


class Estimate:
    """An estimate with its variance, and the inference that follows."""

    estimate: float
    variance: float = np.nan
    """NaN if this fit is shown to have no standard error. Its sign still counts."""
    dof: float = np.inf
    """Degrees of freedom of the critical value; infinite for the normal."""
    shows_se = True
    """If not, the variance only guides the search, and no report shows what follows from it."""

    @property
    def se(self) -> float:
        return float(np.sqrt(self.variance))

    @property
    def reported_se(self) -> float:
        return self.se if self.shows_se else np.nan

    @property
    def has_se(self) -> bool:
        return bool(0 < self.variance < np.inf)

    def critical(self, level: float) -> float:
        return critical_value(level, self.dof)

    def conf_int(self, level: float) -> tuple[float, float]:
        reach = self.critical(level) * self.reported_se
        return self.estimate - reach, self.estimate + reach

    def pvalue(self, null: float) -> float:
        """The two-sided p-value, with this fit's own degrees of freedom; NaN without an SE."""
        if not self.has_se:
            return np.nan
        return float(two_sided_pvalue((self.estimate - null) / self.se, self.dof))


class BaseSolution(Estimate, HoldsRowArrays, ABC):
    """One estimand, fitted without the rows in `dropped`: all that the search needs of it."""

    dropped: Ints
    curvature: float = 0.0
    """A row's second-order effect on the variance, per squared effect on the estimate."""

    @abstractmethod
    def leading(self, mix: ScoreMix, count: int) -> tuple[Ints, Floats]:
        """The `count` kept rows with the largest mixed scores, and those scores."""

    @abstractmethod
    def effects(self, rows: Ints, with_variance: bool) -> RowEffects:
        """The scores of these rows, whether kept or dropped."""

    def per_row(self) -> "Solution":
        """This solution, if it has an array of scores with an entry for every row."""
        raise UnsupportedModelError(
            "That needs the scores of every row, which is not supported on a Dask frame. If the "
            "data fit in memory, fit df.compute() instead."
        )

    def leverage(self, rows: Ints) -> Floats:
        """The rows' hat values. Zero is allowed: they only sharpen the search's ranking."""
        return np.zeros(len(rows))

    def shared_leverage(self, rows: Ints) -> SharedLeverage | None:
        """The large entries off the diagonal of these rows' hat matrix, if it has any."""
        return None

    def twins(self, rows: Ints) -> Bools:
        """Marks the rows whose effect is not their own once an earlier one of them has moved.

        Either of the last two rows of a level takes its whole effect along. And only the first
        row to return to an empty level is fitted exactly.
        """
        return np.zeros(len(rows), dtype=bool)

    @property
    def clusters(self) -> Grouping | None:
        """The clusters, if the variance is about `curvature` times their squared sums of scores."""
        return None

    def covariances(self, contrasts: Floats) -> Floats | None:
        """The estimate's covariance with each of these contrasts, if that is cheap to give."""
        return None

    @property
    def first_stage(self) -> float | None:
        """The weakest first-stage F statistic, for models that have instruments."""
        return None

    @property
    def first_stage_slope(self) -> float | None:
        """With instruments, the first stage's slope along its direction in the full sample."""
        return None

    @property
    def through_pole(self) -> bool | None:
        """Whether a denominator has changed sign since the full sample; None if there is none."""
        return None


class Solution(BaseSolution):
    """A solution that holds its scores in arrays.

    Per-row arrays cover every row of the full sample. For a dropped row they describe the
    row as seen from this fit, so that they predict what putting it back would do.
    """

    @property
    @abstractmethod
    def estimate_scores(self) -> Floats:
        """The derivative of the estimate with respect to each row's weight."""

    @property
    @abstractmethod
    def variance_scores(self) -> Floats:
        """The same for the estimate's variance, with n and the number of clusters fixed."""

    @property
    @abstractmethod
    def residuals(self) -> Floats:
        """Each row's residual, on the scale on which the model weighs it."""

    @property
    @abstractmethod
    def pulls(self) -> Floats:
        """Each row's signed leverage on the estimate: its score is about residual × pull."""

    def per_row(self) -> "Solution":
        return self

    @cached_property
    def _precision(self) -> float:
        kept = zeroed(self.pulls, self.dropped)
        return float(kept @ kept)

    @property
    def shares(self) -> Floats:
        """Each row's share of the precision with which the estimand is measured."""
        return np.square(self.pulls) / self._precision

    def changes_without(self, groups: Grouping | None) -> Changes:
        """The full sample's changes without each group, or each row, in closed form."""
        return Changes(self.one_step_changes(groups), exact=False)

    def one_step_changes(self, groups: Grouping | None) -> Floats:
        """−score / (1 − h). A share stands in for the leverage h where that is unknown."""
        scores, shares = self.estimate_scores, self.shares
        if groups:
            scores, shares = groups.sums(scores), groups.sums(shares)
        leverage = shares if groups else np.maximum(self.leverage(np.arange(len(shares))), shares)
        room = np.where(leverage < 1 - LEAST_SHARE, 1 - leverage, np.nan)
        # A row with a dummy of its own has leverage one, and no part in other coefficients.
        return np.where(np.isnan(room) & (shares < NO_SHARE), 0, -scores / room)

    def mixed_scores(self, mix: ScoreMix) -> Floats:
        """The scores combined by `mix`. Terms without weight are never computed."""
        values = mix.estimate * self.estimate_scores
        if mix.variance:
            values += mix.variance * self.variance_scores
        if mix.share:
            values += mix.share * self.shares
        return values

    def leading(self, mix: ScoreMix, count: int) -> tuple[Ints, Floats]:
        values = self.mixed_scores(mix)
        values[self.dropped] = -np.inf
        rows = largest(values, min(count, len(values) - len(self.dropped)))
        return rows, values[rows]

    def effects(self, rows: Ints, with_variance: bool) -> RowEffects:
        variance = self.variance_scores[rows] if with_variance else np.zeros(len(rows))
        shares = np.square(self.pulls[rows]) / self._precision
        return RowEffects(self.estimate_scores[rows], variance, shares, self.leverage(rows))


class Estimand(ABC):
    """One linear contrast of one model's coefficients."""

    nobs: int
    cost: float
    """Rough work of one `solve` with its scores, in array entries. Budgets are set from it."""
    steps = 1
    """About how many least-squares solves one `solve` takes."""
    releases_all = False
    """Whether `release` leaves its solutions with no array as long as the data."""
    plain_errors = False
    """Whether the variance is least squares' classical one, or a sandwich of the rows' own scores.

    Without this, no proof about least squares may use more than the estimate.
    """
    clusterings: tuple[Grouping, ...] = ()
    """The one or two groupings that its errors are clustered on."""
    inference: Inference | None = None
    """Set if its solutions override `pvalue` with another test than the t statistic's."""
    budget = RefitBudget()
    """How many times `solve` may be called."""

    @abstractmethod
    def solve(self, dropped: Ints = NO_ROWS) -> BaseSolution:
        """Fit from the data without the rows at these positions.

        Raises `NotEstimableError` if the kept rows are shown not to identify the estimand. Any
        other `DegenerateFitError` is a failure, which shows nothing about the set.
        """

    def stages(self) -> Sequence["Estimand"]:
        """Simpler estimands, such as a first stage, whose change of sign may overturn this one."""
        return ()

    def crossings(self, null: float) -> Sequence[tuple["Estimand", float]] | None:
        """Simpler estimands with their nulls, one of which must be crossed if this one is.

        Each must be identified wherever this estimand is: the sign's proofs are taken from them.
        """
        return None

    @cached_property
    def full(self) -> BaseSolution:
        """The solution on all rows."""
        return self.solve()

    @cached_property
    def outliers(self) -> Sequence[Ints]:
        """Sets of rows that stand far apart in some variable, for the search to drop together."""
        return ()

    @cached_property
    def high_leverage(self) -> Ints:
        """Rows whose leverage is so high that their scores may hide their effect."""
        leverage = self.full.leverage(np.arange(self.nobs))
        rows = np.flatnonzero(leverage > 0.05)
        return rows[largest(leverage[rows], 256)]


class Model(ABC):
    """A fitted specification, as arrays that belong to it alone."""

    nobs: int
    n_params: int
    weights: Floats | None = None

    @cached_property
    def weightless(self) -> Ints:
        """The rows of weight zero. They are no observations, and count in no share or limit."""
        return NO_ROWS if self.weights is None else np.flatnonzero(self.weights == 0)

    @abstractmethod
    def estimand(self, contrast: Floats) -> Estimand:
        """The estimand `contrast @ coefficients`."""

    def without(self, dropped: Ints) -> "Subsample":
        return Subsample(self, dropped)

    def covering(self, used: Bools) -> tuple["Model", Ints]:
        """The model that solves contrasts of the `used` coefficients, and which ones it has."""
        return self, np.arange(self.n_params)

    def identified(self) -> Bools:
        """The coefficients that are estimable, and cheap to compare with the reported ones."""
        return np.ones(self.n_params, dtype=bool)

    def fill_value(self) -> float | None:
        """A value such as 1e20 that dwarfs the rest of its column, for errors to name."""
        return None


class Subsample(HoldsRowArrays):
    """A model without some rows. Its methods raise as `Estimand.solve` does.

    This one fits each contrast afresh. A model's own subclass holds the costly step of the refit,
    so that all the contrasts share it.
    """

    def __init__(self, model: Model, dropped: Ints) -> None:
        self.model, self.dropped = model, dropped

    def solve(self, contrast: Floats) -> BaseSolution:
        return self.model.estimand(contrast).solve(self.dropped)

    def estimates(self, contrasts: Floats) -> Floats:
        """Several contrasts' estimates, without their variances."""
        return np.array([self.solve(contrast).estimate for contrast in contrasts])


def kept_mask(nobs: int, dropped: Ints) -> Bools:
    keep = np.ones(nobs, dtype=bool)
    keep[dropped] = False
    return keep
