"""The host's small-sample factors and critical values, for many sets of units at once."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import DegenerateFitError
from zamrobust.models.covariance import Loss
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.question.units import Units

Critical = Callable[[float], float]

# In array entries: the overhead of correcting one set by itself, and the most for one batch.
_SINGLE_OVERHEAD = 30_000
_MOST_SINGLE_WORK = 50_000_000


class Emptied:
    """Counts the groups that sets of units leave without a row, not counting `ignored` ones."""

    def __init__(self, grouping: Grouping, units: Units, ignored: Ints = NO_ROWS) -> None:
        self._count = units.count
        self._groups: Ints = np.delete(grouping.codes, ignored)
        self._units: Ints = np.delete(units.codes, ignored)
        if units.grouping is not None:
            pairs = np.unique(self._groups * units.count + self._units)
            self._groups, self._units = np.divmod(pairs, units.count)
        self._spans = np.bincount(self._groups)
        alone = self._spans[self._groups] == 1
        self._within = np.bincount(self._units[alone], minlength=units.count)
        self._members: dict[int, tuple[Ints, Ints]] = {}

    def by(self, sets: Ints) -> Ints:
        """One count for each column of `sets`."""
        emptied = self._within[sets].sum(axis=0)
        if len(sets) > 1:
            members, spans = self._spanning(len(sets))
            if len(spans):
                emptied += (members[sets].sum(axis=0, dtype=np.int8) == spans).sum(axis=1)
        return np.asarray(emptied)

    def _spanning(self, size: int) -> tuple[Ints, Ints]:
        """Which units are in each group that spans 2 to `size` of them, and those spans."""
        if size not in self._members:
            small = (self._spans > 1) & (self._spans <= size)
            pairs = small[self._groups]
            members = np.zeros((self._count, small.sum()), dtype=np.int8)
            members[self._units[pairs], np.cumsum(small)[self._groups[pairs]] - 1] = 1
            self._members[size] = members, self._spans[small]
        return self._members[size]


class Corrections:
    """For sets that lower the design's rank only by emptying levels of `absorbed`."""

    def __init__(self, model: LinearModel, units: Units, absorbed: Grouping | None) -> None:
        self._model, self._units = model, units
        # A level adds to the rank only while it has a row with some weight.
        self._lost = Emptied(absorbed, units, model.weightless) if absorbed else None
        counted = (*model.factors, *model.covariance.convention.counted_factors)
        others = [factor for factor in counted if factor is not absorbed or len(model.weightless)]
        self._groupings = [Emptied(group, units) for group in (*model.covariance.terms, *others)]
        self._irregular = cache(partial(model.covariance.convention.irregular, units.codes))
        groups = sum(group.count for group in (*model.covariance.terms, *counted))
        self._single_cost = _SINGLE_OVERHEAD + 5 * groups + (model.nobs if units.grouping else 0)
        self.work = 0.0
        """Array entries spent on sets that had to be corrected one by one."""

    def of(self, sets: Ints, critical: Critical) -> Floats:
        """For each column of `sets`, the critical value and then the factors; NaN if unknown."""
        counts, batch = self._counts(sets), sets.shape[1]
        irregular = self._irregular_sets(sets)
        if not len(irregular):
            return self._by_counts(counts, sets, critical)
        table = np.full((1 + max(len(self._model.covariance.terms), 1), batch), np.nan)
        regular = np.delete(np.arange(batch), irregular)
        if len(regular):
            table[:, regular] = self._by_counts(counts[:, regular], sets[:, regular], critical)
        for at in irregular[: _MOST_SINGLE_WORK // self._single_cost]:
            table[:, at] = self._adjust(counts[:, at].tolist(), sets[:, at], critical)
            self.work += self._single_cost
        return table

    def extremes(self, sets: Ints, critical: Critical) -> list[Floats] | None:
        """The least and the greatest line of `of`, if that would correct some sets one by one."""
        model, terms = self._model, self._model.covariance.terms
        if len(terms) > 1 or not len(self._irregular_sets(sets)):
            return None
        rows, rank, *emptied = self._counts(sets).max(axis=1).tolist()
        loss = Loss(rows=rows, rank=rank, clusters=tuple(emptied[: len(terms)]))
        ends = model.covariance.extremes(model.nobs, model.whole.rank, model.whole.absorbed, loss)
        return None if ends is None else [np.array([critical(dof), *by]) for by, dof in ends]

    def _counts(self, sets: Ints) -> Ints:
        """What each set removes: rows, rank, then the groups of each grouping."""
        grouping, batch = self._units.grouping, sets.shape[1]
        return np.array(
            [
                np.full(batch, len(sets)) if grouping is None else grouping.sizes[sets].sum(axis=0),
                self._lost.by(sets) if self._lost else np.zeros(batch, dtype=np.intp),
                *(groups.by(sets) for groups in self._groupings),
            ]
        )

    def _irregular_sets(self, sets: Ints) -> Ints:
        """The sets whose corrections may depend on more than counts, as with new singletons."""
        return np.flatnonzero(self._irregular(len(sets))[sets].any(axis=0))

    def _by_counts(self, counts: Ints, sets: Ints, critical: Critical) -> Floats:
        first = np.zeros(1, dtype=np.intp)
        kinds = np.zeros(sets.shape[1], dtype=np.intp)
        for line in counts:
            if line.min() < line.max():
                keys = kinds * (line.max() + 1) + line
                _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
        lines = [self._adjust(counts[:, at].tolist(), sets[:, at], critical) for at in first]
        return np.array(lines).T[:, kinds]

    def _adjust(self, counts: list[int], example: Ints, critical: Critical) -> list[float]:
        model, (rows, lost, *_) = self._model, counts
        absorber = model.whole.absorber
        try:
            factors, dof = model.covariance.adjust(
                model.nobs - rows,
                model.whole.rank - lost,
                self._units.rows(example),
                absorber.rank - lost if absorber else 0,
            )
        except DegenerateFitError:
            return [np.nan] * (1 + max(len(model.covariance.terms), 1))
        return [critical(dof), *factors]
