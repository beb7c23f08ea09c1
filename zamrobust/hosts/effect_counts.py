"""What is counted beside absorbed effects after a drop: rows, levels, clusters and nesting.

The singletons that a drop creates may be removed too. Such rows are fitted exactly, so they
change no estimate or residual, only these counts.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.errors import DegenerateFitError
from zamrobust.models.covariance import Adjustment, Convention, Counts, Covariance, Loss
from zamrobust.models.groups.grouping import Grouping


class Nesting:
    """Whether every level of a factor lies within one cluster."""

    def __init__(self, factor: Grouping, cluster: Grouping) -> None:
        self._factor, self._cluster = factor, cluster
        self._from_the_start = factor.nested_in(cluster)

    @cached_property
    def _pairs(self) -> Grouping:
        return self._factor.crossed(self._cluster)

    @cached_property
    def _rows_away(self) -> int:
        """The fewest rows whose removal would nest the factor in the clusters."""
        pairs, largest = self._pairs, np.zeros(self._factor.count, dtype=np.intp)
        np.maximum.at(largest, np.asarray(pairs.labels) // self._cluster.count, pairs.sizes)
        return len(pairs.codes) - int(largest.sum())

    def may_change(self, n_dropped: int) -> bool:
        # Nesting needs at least as many levels as clusters, which settles most cases for free.
        if self._from_the_start or self._cluster.count - n_dropped > self._factor.count:
            return False
        return self._rows_away <= n_dropped

    def holds(self, dropped: Ints) -> bool:
        if not self.may_change(len(dropped)):
            return self._from_the_start
        return self._pairs.remaining(dropped) == self._factor.remaining(dropped)


class Sizes(NamedTuple):
    nobs: int
    slopes: int
    """The regressors' rank beyond the effects."""
    absorbed: int
    """The effects' rank."""
    levels: list[int]
    nested: list[list[bool]]
    """For each factor, whether it is nested in each clustering."""
    clusters: tuple[int, ...]

    def effects_beside(self, uncounted: Sequence[bool] = ()) -> int:
        """The parameters that the effects count for.

        That is their levels, less one for each factor after the first. A factor that is marked
        in `uncounted` is taken to have one level.
        """
        skipped = sum(n - 1 for n, skip in zip(self.levels, uncounted, strict=False) if skip)
        return sum(self.levels) - max(len(self.levels) - 1, 0) - skipped


def singletons(factors: Sequence[Grouping], dropped: Ints) -> Ints:
    """The kept rows that are alone in a level, or become so as such rows are removed in turn."""
    sizes = [factor.sizes_without(dropped) for factor in factors]
    if not any((left == 1).any() for left in sizes):
        return NO_ROWS
    # Once a level has one row left, the sum of its rows' positions is that row's.
    sums = [factor.position_sums.copy() for factor in factors]
    for factor, total in zip(factors, sums, strict=True):
        np.subtract.at(total, factor.codes[dropped], dropped)
    found, alone = [], [total[left == 1] for left, total in zip(sizes, sums, strict=True)]
    while len(rows := np.unique(np.concatenate(alone))):
        found.append(rows)
        alone = []
        for factor, left, total in zip(factors, sizes, sums, strict=True):
            levels = factor.codes[rows]
            np.subtract.at(left, levels, 1)
            np.subtract.at(total, levels, rows)
            alone.append(total[levels[left[levels] == 1]])
    return np.concatenate(found)


class EffectCounts(Convention):
    """A base for conventions that count the levels of fixed effects."""

    def __init__(
        self,
        factors: tuple[Grouping, ...],
        clusters: tuple[Grouping, ...],
        drops_singletons: bool,
        weights: Floats | None = None,
    ) -> None:
        self._factors, self._clusters, self._drops_singletons = factors, clusters, drops_singletons
        self._nestings = [[Nesting(factor, cluster) for cluster in clusters] for factor in factors]
        self._weightless = NO_ROWS if weights is None else np.flatnonzero(weights == 0)
        self.monotone = not factors

    @abstractmethod
    def corrections(self, sizes: Sizes) -> Adjustment:
        """The corrections. They must grow with fewer rows or clusters, or more parameters."""

    @cached_property
    def _terms(self) -> tuple[Grouping, ...]:
        return Covariance(self, clusters=self._clusters).terms

    def singletons(self, dropped: Ints) -> Ints:
        leaves = self._drops_singletons and len(dropped)
        return singletons(self._factors, dropped) if leaves else NO_ROWS

    def _sizes(self, counts: Counts) -> Sizes:
        gone, clusters, absorbed = counts.dropped, counts.clusters, counts.absorbed
        alone = self.singletons(gone)
        if len(alone):
            gone = np.concatenate([gone, alone])
            absorbed -= int(np.isin(alone, self._weightless, invert=True).sum())
            clusters = tuple(term.remaining(gone) for term in self._terms)
            if min(clusters, default=2) < 2:
                raise DegenerateFitError("One cluster is left once singletons are removed.")
        levels = [factor.remaining(gone) for factor in self._factors]
        nested = [[nesting.holds(gone) for nesting in row] for row in self._nestings]
        slopes = counts.rank - counts.absorbed
        return Sizes(counts.nobs - len(alone), slopes, absorbed, levels, nested, clusters)

    def adjust(self, counts: Counts) -> Adjustment:
        return self.corrections(self._sizes(counts))

    @cached_property
    def _rows_to_empty(self) -> list[Ints]:
        """For each factor, the rows that it takes to empty its smallest one, two, ... levels."""
        return [np.cumsum(np.sort(it.sizes) - self._drops_singletons) for it in self._factors]

    def _most_emptied(self, rows: int) -> list[int]:
        """The most levels that each factor can lose with this many rows and their singletons."""
        emptied = [0] * len(self._factors)
        while True:
            gone = [rows + self._drops_singletons * (sum(emptied) - own) for own in emptied]
            pairs = zip(self._rows_to_empty, gone, strict=True)
            before, emptied = emptied, [int(np.searchsorted(*it, side="right")) for it in pairs]
            if emptied == before:
                return emptied

    def extremes(self, full: Counts, loss: Loss) -> tuple[Adjustment, Adjustment] | None:
        whole, emptied = self._sizes(full), self._most_emptied(loss.rows)
        alone = self._drops_singletons * sum(emptied)
        gone = loss.rows + alone
        if alone:
            lost = (np.count_nonzero(np.cumsum(np.sort(it.sizes)) <= gone) for it in self._terms)
            loss = loss._replace(clusters=tuple(map(int, lost)))
        clusters = loss.clusters_left(full)
        if min(clusters, default=2) < 2:
            return None
        least = whole._replace(
            slopes=max(whole.slopes - loss.rank, 1),
            absorbed=max(whole.absorbed - loss.rank - alone, 0),
            levels=[max(n - most, 1) for n, most in zip(whole.levels, emptied, strict=True)],
            nested=[[it.holds(NO_ROWS) or it.may_change(gone) for it in r] for r in self._nestings],
        )
        most = whole._replace(nobs=whole.nobs - gone, clusters=clusters)
        try:
            return self.corrections(least), self.corrections(most)
        except DegenerateFitError:
            return None

    def irregular(self, unit_codes: Ints, size: int) -> Bools:
        """The units that, in a set of `size` units, may create singletons or change nesting."""
        unit_sizes = np.bincount(unit_codes)
        most_rows = int(np.sort(unit_sizes)[::-1][:size].sum())
        if any(each.may_change(most_rows) for row in self._nestings for each in row):
            return np.ones(len(unit_sizes), dtype=bool)
        irregular = np.zeros(len(unit_sizes), dtype=bool)
        for factor in self._factors if self._drops_singletons else ():
            # To leave one row of a level, a set must hold every other unit that is in it.
            small = factor.sizes[factor.codes] <= most_rows + 1
            pairs = np.unique(factor.codes[small] * len(unit_sizes) + unit_codes[small])
            levels, units = np.divmod(pairs, len(unit_sizes))
            spans = np.bincount(levels)[levels]
            irregular[units[(spans > 1) & (spans <= size + 1)]] = True
        return irregular


def require_room(dof: float) -> float:
    if dof <= 0:
        raise DegenerateFitError("The effects leave no residual degrees of freedom.")
    return dof
