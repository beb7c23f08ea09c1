"""A partition of the rows: clusters, absorbed levels or units to drop."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.errors import InputError

_BLOCK_ENTRIES = 2**17
"""A block of this size stays in the cache."""


def is_constant_within(values: Floats | Ints, codes: Ints) -> bool:
    """Whether all rows with the same code have the same value."""
    example = np.zeros(codes.max(initial=0) + 1, dtype=values.dtype)
    example[codes] = values
    return bool((example[codes] == values).all())


class Grouping:
    """Rows coded 0 to `count` − 1, with every code in use."""

    def __init__(self, values: Any, name: str = "groups") -> None:
        codes, labels = pd.factorize(pd.Series(values, copy=False))
        if len(codes) and codes.min() < 0:
            raise InputError(
                f"{name} is missing for {np.sum(codes < 0):,} rows of the estimation sample. "
                "Fill those values in, or leave the rows out before fitting."
            )
        self.name = name
        self.codes: Ints = codes.astype(np.intp, copy=False)
        self.labels: pd.Index = labels
        self.count = len(labels)

    @classmethod
    def of_codes(cls, codes: Ints) -> "Grouping":
        """Keeps these codes as they are. Each from 0 to the largest must be in use."""
        grouping = cls(np.arange(codes.max(initial=-1) + 1))
        grouping.codes = codes
        return grouping

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=self.count)

    @cached_property
    def position_sums(self) -> Ints:
        return self.sums(np.arange(len(self.codes), dtype=float)).astype(np.intp)

    @cached_property
    def _order(self) -> Ints:
        # NumPy sorts narrow integers by radix, in linear time.
        return np.argsort(self.codes.astype(np.min_scalar_type(self.count)), kind="stable")

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def members(self) -> list[Ints]:
        """The rows of each group."""
        return np.split(self._order, self._starts[1:])

    def rows_of(self, groups: Ints) -> Ints:
        """The rows of these groups, in the sample's order."""
        chosen = np.zeros(self.count, dtype=bool)
        chosen[groups] = True
        return np.flatnonzero(chosen[self.codes])

    def select(self, groups: Ints) -> tuple[Ints, "Grouping"]:
        """The rows of these groups, and their grouping with the codes in this order."""
        sizes = self.sizes[groups]
        codes = np.repeat(np.arange(len(groups)), sizes)
        offsets = self._starts[groups] - (np.cumsum(sizes) - sizes)
        return self._order[np.arange(len(codes)) + offsets[codes]], Grouping.of_codes(codes)

    @cached_property
    def stacks(self) -> list[tuple[Ints, Ints]]:
        """Groups of about one size, each with a line of its rows that is padded with −1."""
        bands = np.floor(2 * np.log2(self.sizes))
        stacks: list[tuple[Ints, Ints]] = []
        for band in np.unique(bands):
            groups = np.flatnonzero(bands == band)
            places = np.arange(self.sizes[groups].max())
            rows = self._order.take(self._starts[groups, None] + places, mode="clip")
            stacks.append((groups, np.where(places < self.sizes[groups, None], rows, -1)))
        return stacks

    def sums(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.codes, values, minlength=self.count), dtype=float)

    @cached_property
    def adder(self) -> csr_array:
        """`adder @ matrix` has each group's sum of the matrix's rows."""
        rows = len(self.codes)
        return csr_array((np.ones(rows), self._order, np.append(self._starts, rows)))

    def blocks(self, matrix: Floats) -> Iterator[tuple[Ints, Floats]]:
        """A few groups at a time, with each one's rows of the matrix, padded with zeros."""
        for groups, rows in self.stacks:
            step = max(_BLOCK_ENTRIES // max(rows.shape[1] * matrix.shape[1], 1), 1)
            for start in range(0, len(groups), step):
                part = rows[start : start + step]
                blocks = matrix[part]
                blocks[part < 0] = 0
                yield groups[start : start + step], blocks

    def grams(self, matrix: Floats) -> Floats:
        """For each group, the cross-products of its rows of the matrix."""
        grams = np.empty((self.count, matrix.shape[1], matrix.shape[1]))
        for groups, blocks in self.blocks(matrix):
            grams[groups] = blocks.transpose(0, 2, 1) @ blocks
        return grams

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
