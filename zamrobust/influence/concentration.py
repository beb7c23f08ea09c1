"""Who carries an estimate: each unit's share of its jackknife variance, and of its precision.

With d the change in the estimate without a unit, the first share is d² / Σd². The second is the
unit's partial leverage, which depends on the design alone. They describe, and test nothing.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.errors import DegenerateFitError, NotEstimableError, UnsupportedModelError
from zamrobust.hosts.cluster_names import named_as_in
from zamrobust.influence.group_leverage import effective_clusters, partial_leverage
from zamrobust.models.base import Changes, Estimand, Solution
from zamrobust.models.derived.wald import WaldEstimand
from zamrobust.models.groups.grouping import Grouping
from zamrobust.question.question import Question
from zamrobust.question.units import Units

FEW_UNITS = 4
"""Fewer effective units than this are flagged. Clean data seldom are: see the manual's rates."""
_MOST_LEADERS, _LEAST_LEADING_SHARE = 3, 0.1
"""A report's sentence can name only a few units, and only those that matter."""
# A score approximates a large group badly, so few groups are refitted if the work is small.
_MOST_REFITTED_GROUPS, _MOST_REFIT_WORK = 15, 1e8


def _few(effective: float) -> bool:
    # Four equal groups are four, whichever way their shares round.
    return effective < FEW_UNITS - 1e-9


@dataclass(frozen=True, kw_only=True)
class Concentration:
    """How an estimate is spread over the rows, or over one kind of group."""

    name: str
    units: int
    largest: Hashable
    """The label of the unit that moves the estimate most."""
    largest_share: float
    """Its share of the jackknife variance."""
    effective: float
    """One over the sum of those shares squared."""
    by_design: float
    """One over the sum of the squared partial leverages; NaN if the model has none."""
    flagged: bool
    """Whether either number is below `FEW_UNITS`. False is no all-clear."""
    leaders: tuple[tuple[Hashable, float], ...]
    """The labels and shares of the largest unit, and of up to two more that hold a tenth."""
    clustered: bool
    """Whether the fit's errors are clustered on these groups."""
    exact: bool
    """Whether the changes are those of refits. Otherwise each is a score over 1 − h."""
    without_largest: float | None
    """If flagged, the estimate or test statistic from a refit without the largest, if any."""
    essential: bool
    """Whether that refit shows the estimate to be unidentified."""

    @property
    def few_clusters(self) -> bool:
        """Whether so few clusters identify the estimate that clustered errors are unreliable."""
        return self.clustered and _few(self.by_design)


def _estimate_without(estimand: Estimand, units: Units, unit: int) -> float:
    """It is infinite if unidentified, and NaN if the refit fails."""
    try:
        return estimand.solve(units.rows(np.array([unit]))).estimate
    except DegenerateFitError as error:
        return np.inf if isinstance(error, NotEstimableError) else np.nan


class _Spread:
    """One kind of unit. The shares are the `carrier`'s, and the last refit is the `estimand`'s."""

    def __init__(self, estimand: Estimand, carrier: Estimand, units: Units) -> None:
        self._estimand, self._carrier, self._units = estimand, carrier, units
        self._without = cache(_estimate_without)

    @cached_property
    def _leverage(self) -> Floats:
        return self._units.sums(partial_leverage(self._carrier))

    def _change_without(self, unit: int) -> float:
        return self._without(self._carrier, self._units, unit) - self._carrier.full.estimate

    def _refit_each(self) -> Floats:
        return np.array([self._change_without(unit) for unit in range(self._units.count)])

    def _from_scores(self) -> Changes:
        full, groups = self._carrier.full.per_row(), self._units.grouping
        changes, exact = full.changes_without(groups)
        count = self._units.count
        is_cheap = count <= _MOST_REFITTED_GROUPS and count * self._carrier.cost <= _MOST_REFIT_WORK
        if groups and is_cheap and not exact:
            refitted = self._refit_each()
            failed = np.isnan(refitted)
            return Changes(np.where(failed, np.nan_to_num(changes), refitted), not failed.any())
        # A score cannot show that the estimate is lost without a unit, as with one treated state.
        doubtful = np.isnan(changes) if exact else np.isnan(changes) | (self._leverage > 0.5)
        if not doubtful.any():
            return Changes(changes, exact)
        suspect = int(np.argmax(np.where(doubtful, self._leverage, -1)))
        if not np.isnan(change := self._change_without(suspect)):
            changes[suspect] = change
        if (unknown := np.isnan(changes)).any():
            changes[unknown] = np.nan_to_num(full.one_step_changes(groups)[unknown])
        return Changes(changes, exact and not unknown.any())

    def _from_calls_made(self) -> Changes:
        """The user's function is never called for this."""
        units = self._units
        if self._carrier.budget.has_made(map(units.rows, np.arange(units.count)[:, None])):
            changes = self._refit_each()
            if not np.isnan(changes).any():
                return Changes(changes, exact=True)
        raise UnsupportedModelError(
            "The concentration needs the function's estimate without each unit in turn. Either "
            "the audit did not make all those calls (raise max_refits), or some of them failed."
        )

    def describe(
        self, name: str, labels: Callable[[Ints], pd.Index], clustered: bool
    ) -> Concentration:
        changes, exact = (
            self._from_calls_made() if self._carrier.budget.limited else self._from_scores()
        )
        shares = _shares_of_squares(changes)
        top = largest(shares, _MOST_LEADERS)
        top = top[: max(np.count_nonzero(shares[top] >= _LEAST_LEADING_SHARE), 1)]
        leaders = tuple(zip(labels(top).tolist(), shares[top].tolist(), strict=True))
        effective, by_design = effective_clusters(shares), effective_clusters(self._leverage)
        flagged = _few(effective) or _few(by_design)
        without = self._without(self._estimand, self._units, int(top[0])) if flagged else np.nan
        return Concentration(
            name=name,
            units=self._units.n_observed,
            largest=leaders[0][0],
            largest_share=leaders[0][1],
            effective=effective,
            by_design=by_design,
            flagged=flagged,
            leaders=leaders,
            clustered=clustered,
            exact=exact,
            without_largest=float(without) if np.isfinite(without) else None,
            essential=bool(np.isinf(without)),
        )


def _shares_of_squares(changes: Floats) -> Floats:
    """An infinite change takes all. If no unit changes anything, they share alike."""
    sizes = np.abs(changes)
    most = sizes.max()
    squares = np.square(sizes / most) if 0 < most < np.inf else 1.0 * (sizes == most)
    return np.asarray(squares / squares.sum())


def concentrations(question: Question) -> dict[str, Concentration]:
    """For `"rows"`, the audit's unit, and each of the fit's clusterings.

    Raises `UnsupportedModelError` where that would take a call of the user's function, or every
    row of a Dask frame.
    """
    estimand, unit = question.estimand, question.units.grouping
    carrier = estimand
    if isinstance(estimand, WaldEstimand):
        # A test rests on the combination of its restrictions that has the largest t statistic.
        carrier = estimand.contrasts.estimand(estimand.full.weights)
    if not isinstance(carrier.full, Solution):
        raise UnsupportedModelError(
            "The concentration is not computed on a Dask frame, as it needs every row's score. If "
            "the data fit in memory, fit df.compute() instead."
        )
    # A function's rows are left out one by one only if they are the audit's units.
    kinds: list[Grouping | None] = [] if estimand.budget.limited and unit else [None]
    kinds += [unit] if unit else []
    kinds += [
        named_as_in(question.sample, clusters)
        for clusters in estimand.clusterings
        if not (unit and unit.same_as(clusters))
    ]
    found: dict[str, Concentration] = {}
    for groups in kinds:
        name = groups.name if groups else "rows"
        name = f"{name} ({len(found) + 1})" if name in found else name
        labels = (groups or question.sample).labels
        clustered = groups is not None and any(map(groups.same_as, estimand.clusterings))
        spread = _Spread(estimand, carrier, Units(estimand.nobs, groups, question.units.weightless))
        found[name] = spread.describe(name, labels.take, clustered)
    return found
