"""A partition of items into numbered parts, and sums, products and layouts part by part."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from zamrobust.arrays import BLOCK_ENTRIES, Bools, Floats, Ints, RowSource
from zamrobust.models.algebra.qr import row_squares


class Partition:
    """Items, usually rows, coded 0 to `count` − 1. Without `groups`, each is a part by itself."""

    def __init__(self, items: int, groups: Ints | None = None) -> None:
        self.items, self.groups = items, groups

    @staticmethod
    def by_label(items: int, labels: Ints | None) -> "Partition":
        """One part for each label that is used. Labels are small and not negative."""
        if labels is None:
            return Partition(items)
        used = np.bincount(labels) > 0
        return Partition(items, None if used.sum() == items else (np.cumsum(used) - 1)[labels])

    @property
    def codes(self) -> Ints:
        return np.arange(self.items) if self.groups is None else self.groups

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @cached_property
    def count(self) -> int:
        return self.items if self.groups is None else len(self.sizes)

    @cached_property
    def _order(self) -> Ints:
        # NumPy sorts narrow integers by radix, in linear time.
        return np.argsort(self.codes.astype(np.min_scalar_type(self.count)), kind="stable")

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def members(self) -> list[Ints]:
        """The items of each part."""
        return np.split(self._order, self._starts[1:])

    def rows_of(self, parts: Ints) -> Ints:
        """The items of these parts: in their own order, unless each is a part by itself."""
        if self.groups is None:
            return parts
        chosen = np.zeros(self.count, dtype=bool)
        chosen[parts] = True
        return np.flatnonzero(chosen[self.codes])

    def select(self, parts: Ints) -> tuple[Ints, "Partition"]:
        """The items of these parts, and their partition with the parts in this order."""
        sizes = self.sizes[parts]
        codes = np.repeat(np.arange(len(parts)), sizes)
        offsets = self._starts[parts] - (np.cumsum(sizes) - sizes)
        return self._order[np.arange(len(codes)) + offsets[codes]], Partition(len(codes), codes)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each item, the value of its part."""
        return values if self.groups is None else values[self.groups]

    def pick(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each part, the value of one of its items."""
        if self.groups is None:
            return values
        chosen = np.zeros(self.count, dtype=values.dtype)
        chosen[self.groups] = values
        return chosen

    def sums(self, values: Floats) -> Floats:
        """Each part's total of the items' values, or of their rows of a matrix."""
        if self.groups is None:
            return values
        if values.ndim > 1:
            return self.products(np.ones(self.items), values)
        return np.asarray(np.bincount(self.groups, values), dtype=float)

    def maxima(self, values: Floats) -> Floats:
        largest = np.full(self.count, -np.inf)
        np.maximum.at(largest, self.codes, values)
        return largest

    def products(self, values: Floats, matrix: Floats) -> Floats:
        """For each part, the sum of its rows of `matrix`, each times its value."""
        if self.groups is None:
            return values[:, None] * matrix
        columns = (values, self.groups, np.arange(self.items + 1))
        return np.asarray(sparse.csc_array(columns, shape=(self.count, self.items)) @ matrix)

    def lengths(self, values: Floats, matrix: Floats) -> Floats:
        """The lengths of the `products`."""
        if self.groups is None:
            return np.abs(values) * np.sqrt(row_squares(matrix))
        return np.sqrt(row_squares(self.products(values, matrix)))

    @property
    def stacked_parts(self) -> Ints:
        """The parts that have a line in `stacks`."""
        return np.flatnonzero(self.sizes)

    @cached_property
    def stacks(self) -> list[tuple[Ints, Ints]]:
        """Parts of about one size, each with a line of its items that is padded with −1."""
        parts = self.stacked_parts
        if not len(parts):
            return []
        bands = np.ceil(np.log2(self.sizes[parts]))
        stacks: list[tuple[Ints, Ints]] = []
        for band in np.unique(bands):
            chosen = parts[bands == band]
            places = np.arange(self.sizes[chosen].max())
            items = self._order.take(self._starts[chosen, None] + places, mode="clip")
            stacks.append((chosen, np.where(places < self.sizes[chosen, None], items, -1)))
        return stacks

    def lines(self, values: Floats, padding: float) -> Iterator[Floats]:
        """The items' values, laid out as in `stacks`."""
        return (np.where(items < 0, padding, values[items]) for _, items in self.stacks)

    def blocks(self, matrix: RowSource) -> Iterator[tuple[Ints, Floats]]:
        """Some parts at a time, and their rows of `matrix`, padded with zeros."""
        width = matrix.shape[1]
        for parts, members in self.stacks if width else ():
            step = max(BLOCK_ENTRIES // (members.shape[1] * width), 1)
            for start in range(0, len(members), step):
                items = members[start : start + step]
                blocks = matrix[items.ravel()].reshape(*items.shape, width)
                blocks[items < 0] = 0
                yield parts[start : start + step], blocks

    def grams(self, matrix: RowSource) -> Floats:
        """For each part, the cross-products of its rows of `matrix`."""
        grams = np.zeros((self.count, matrix.shape[1], matrix.shape[1]))
        for parts, blocks in self.blocks(matrix):
            grams[parts] = blocks.transpose(0, 2, 1) @ blocks
        return grams

    def descending(self, keys: Floats) -> Ints:
        """The items part by part, and within each part by falling key."""
        order, starts = np.empty(self.items, dtype=np.intp), self._starts
        for (parts, members), line in zip(self.stacks, self.lines(-keys, np.nan), strict=True):
            ranked, real = np.take_along_axis(members, np.argsort(line), axis=1), members >= 0
            order[(starts[parts, None] + np.arange(line.shape[1]))[real]] = ranked[ranked >= 0]
        return order

    def straddles(self, other: "Partition") -> Bools:
        """Which parts have items in more than one part of `other`."""
        if self.groups is None:
            return np.zeros(self.items, dtype=bool)
        if other.groups is None:
            return self.sizes > 1
        return np.bincount(self.groups, self.spread(self.pick(other.groups)) != other.groups) > 0

    def pieces(self, other: "Partition") -> "Partition":
        """The pieces into which the two cut each other."""
        if self.groups is None or other.groups is None:
            return self if self.groups is None else other
        if not self.straddles(other).any() and self.sizes.all():
            return self
        pairs = self.groups * other.count + other.groups
        return Partition.by_label(self.items, np.unique(pairs, return_inverse=True)[1])

    def within(self, outer: "Partition") -> "Partition":
        """These parts as items, grouped by the part of `outer` in which each lies."""
        if self.groups is None:
            return outer
        return Partition(self.count, self.pick(outer.codes))
