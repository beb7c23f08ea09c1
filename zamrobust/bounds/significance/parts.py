"""Partitions of the rows into units, clusters or cells, and the pieces that two of them cut."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.bounds.check.kernel.eigenvalues import largest_by_part
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.models.qr import row_squares

# Past this many entries in the parts' Gram matrices, their traces stand in for their eigenvalues.
_MOST_DECOMPOSED = 1_000_000


@dataclass(frozen=True, eq=False)
class Parts:
    """Items coded 0 to `count` − 1. Without `groups`, each item is a part by itself."""

    items: int
    groups: Ints | None = None

    @classmethod
    def of(cls, items: int, labels: Ints | None) -> "Parts":
        """One part for each label that is used."""
        if labels is None:
            return cls(items)
        used = np.bincount(labels) > 0
        return cls(items) if used.sum() == items else cls(items, (np.cumsum(used) - 1)[labels])

    @property
    def codes(self) -> Ints:
        return np.arange(self.items) if self.groups is None else self.groups

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @property
    def count(self) -> int:
        return self.items if self.groups is None else len(self.sizes)

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self.codes + 1, np.ones(self.items))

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
        if self.groups is None:
            return values
        return np.asarray(np.bincount(self.groups, values), dtype=float)

    def maxima(self, values: Floats) -> Floats:
        """Of values that are not negative."""
        largest = np.zeros(self.count)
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

    def decomposes(self, width: int) -> bool:
        """Whether `spectral_squares` does better than the trace."""
        return self.groups is not None and self.count * width**2 <= _MOST_DECOMPOSED

    def spectral_squares(self, matrix: Floats) -> Floats:
        """For each part, a bound on the largest squared singular value of its rows of `matrix`."""
        if not self.decomposes(matrix.shape[1]):
            return self.sums(row_squares(matrix))
        squares = np.zeros(self.count)
        squares[self.sizes > 0] = largest_by_part(self._cells, matrix)[1:]
        return squares

    @cached_property
    def _layout(self) -> list[tuple[Ints, Ints, Ints]]:
        """For each array of members: its entries that are items, and their places part by part."""
        starts = np.cumsum(self.sizes) - self.sizes
        layout: list[tuple[Ints, Ints, Ints]] = []
        for _, members in self._cells.stacks:
            places = starts[self.codes[members[:, :1]]] + np.arange(members.shape[1])
            entries = np.flatnonzero(members >= 0)
            layout.append((members, entries, places.take(entries)))
        return layout

    def descending(self, keys: Floats) -> Ints:
        """The items part by part, and within each part by falling key."""
        order = np.empty(self.items, dtype=np.intp)
        lines = self._cells.lines(-keys, np.inf)
        for (members, entries, places), line in zip(self._layout, lines, strict=True):
            ranks = np.argsort(line)
            ranks += np.arange(0, line.size, line.shape[1])[:, None]
            order[places] = members.take(ranks.take(entries))
        return order

    def straddles(self, other: "Parts") -> Bools:
        """Which parts have items in more than one part of `other`."""
        if self.groups is None:
            return np.zeros(self.items, dtype=bool)
        if other.groups is None:
            return self.sizes > 1
        return np.bincount(self.groups, self.spread(self.pick(other.groups)) != other.groups) > 0

    def crossed(self, other: "Parts") -> "Parts":
        """The pieces into which the two cut each other."""
        if self.groups is None or other.groups is None:
            return self if self.groups is None else other
        if not self.straddles(other).any() and self.sizes.all():
            return self
        pairs = self.groups * other.count + other.groups
        return Parts.of(self.items, np.unique(pairs, return_inverse=True)[1])

    def within(self, outer: "Parts") -> "Parts":
        """These parts as items, grouped by the part of `outer` in which each lies."""
        if self.groups is None:
            return outer
        return Parts(self.count, self.pick(outer.codes))
