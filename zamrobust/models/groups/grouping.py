"""Rows grouped by a column: clusters, absorbed levels or units to drop."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.errors import InputError
from zamrobust.models.groups.partition import Partition


def is_constant_within(values: Floats | Ints, codes: Ints) -> bool:
    """Whether all rows with the same code have the same value."""
    example = np.zeros(codes.max(initial=0) + 1, dtype=values.dtype)
    example[codes] = values
    return bool((example[codes] == values).all())


class Grouping(Partition):
    """A partition of the rows by a column's values. Each group has a label, and a row."""

    def __init__(self, values: Any, name: str = "groups") -> None:
        codes, labels = pd.factorize(pd.Series(values, copy=False))
        if len(codes) and codes.min() < 0:
            raise InputError(
                f"{name} is missing for {np.sum(codes < 0):,} rows of the estimation sample. "
                "Fill those values in, or leave the rows out before fitting."
            )
        super().__init__(len(codes), codes.astype(np.intp, copy=False))
        self.name = name
        self.labels: pd.Index = labels
        self.count = len(labels)

    @cached_property
    def position_sums(self) -> Ints:
        return self.sums(np.arange(len(self.codes), dtype=float)).astype(np.intp)

    def sizes_without(self, dropped: Ints) -> Ints:
        return self.sizes - np.bincount(self.codes[dropped], minlength=self.count)

    def remaining(self, dropped: Ints) -> int:
        """How many groups still have a row."""
        return int(np.count_nonzero(self.sizes_without(dropped)))

    def nested_in(self, outer: "Grouping") -> bool:
        """Whether each group lies within one group of `outer`."""
        return is_constant_within(outer.codes, self.codes)

    def same_as(self, other: "Grouping") -> bool:
        """Whether both put the same rows together, whatever their labels."""
        return self.count == other.count and self.nested_in(other)

    def crossed(self, other: "Grouping") -> "Grouping":
        return Grouping(self.codes * other.count + other.codes)

    def cross_sums(self, other: "Grouping", values: Floats) -> Floats:
        """The values' totals, with a line for each group and a column for each of `other`'s."""
        cells = self.codes * other.count + other.codes
        totals = np.bincount(cells, values, self.count * other.count)
        return np.asarray(totals, dtype=float).reshape(self.count, -1)

    def take(self, rows: Any) -> "Grouping":
        """The grouping of some rows, given as positions or a mask."""
        return Grouping(self.labels.take(self.codes[rows]), self.name)


def twins(factors: Sequence[Grouping], dropped: Ints, rows: Ints) -> Bools:
    """Marks those of `rows` that follow another of them in a level with two rows left, or none."""
    marked = np.zeros(len(rows), dtype=bool)
    for factor in factors:
        levels = factor.codes[rows]
        left = factor.sizes_without(dropped)[levels]
        if len(small := np.flatnonzero((left == 2) | (left == 0))) > 1:
            firsts = np.unique(levels[small], return_index=True)[1]
            marked[np.delete(small, firsts)] = True
    return marked
