"""Cells: disjoint groups of rows with an intercept each, which a deletion may empty."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from zamrobust.arrays import Floats, Ints

_CHUNK = 2**16
_MANY_CELLS = 1000
_SQUARINGS = 5


class RowSource(Protocol):
    """A matrix whose rows may be made only when they are asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | Ints, /) -> Floats: ...


def _top_eigenvalues(grams: Floats) -> Floats:
    """Upper bounds, from the trace of a high power. They cost far less than the eigenvalues."""
    traces = np.maximum(np.trace(grams, axis1=1, axis2=2), np.finfo(float).tiny)
    with np.errstate(under="ignore"):
        powers = grams / traces[:, None, None]
        for _ in range(_SQUARINGS):
            powers = powers @ powers
        squares = np.einsum("gij,gij->g", powers, powers)
        return np.asarray(traces * squares ** (0.5 ** (_SQUARINGS + 1)) * (1 + 1e-9))


@dataclass(frozen=True)
class Cells:
    """Code 0 marks the rows that are in no cell."""

    codes: Ints
    loading: Floats  # e: the weighted indicator of the row's cell, scaled to unit length

    @classmethod
    def of(cls, codes: Ints, root_weights: Floats) -> "Cells":
        if not codes.any():
            return cls(np.broadcast_to(np.intp(0), len(codes)), np.broadcast_to(0.0, len(codes)))
        used = np.bincount(codes) > 0
        used[0] = True
        codes = (np.cumsum(used) - 1)[codes]
        lengths = np.sqrt(np.bincount(codes, root_weights**2))
        lengths[0] = np.inf
        return cls(codes, root_weights / lengths[codes])

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @property
    def empty(self) -> bool:
        """Whether no row is in a cell."""
        return len(self.sizes) <= 1

    @cached_property
    def members(self) -> list[Ints]:
        """One line of row numbers for each cell, padded with -1, in arrays of similar sizes."""
        if self.empty:
            return []
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self.sizes))), kind="stable")
        starts = np.cumsum(self.sizes) - self.sizes
        classes = np.ceil(np.log2(self.sizes[1:]))
        arrays = []
        for size_class in np.unique(classes):
            chosen = 1 + np.flatnonzero(classes == size_class)[:, None]
            places = np.arange(self.sizes[chosen].max())
            rows = order.take(starts[chosen] + places, mode="clip")
            arrays.append(np.where(places < self.sizes[chosen], rows, -1))
        return arrays

    def sums(self, values: Floats) -> Floats:
        if self.empty:
            return np.array([values.sum()], dtype=float)
        return np.asarray(np.bincount(self.codes, values), dtype=float)

    def lines(self, values: Floats, padding: float) -> Iterator[Floats]:
        """Values of the rows, laid out as `members`."""
        return (np.where(rows < 0, padding, values[rows]) for rows in self.members)

    def coupling(self, squares: Floats) -> Floats:
        """β: for each row, its share of its cell's weight times the cell's entry of `squares`."""
        return self.loading if self.empty else self.loading**2 * squares[self.codes]

    def _blocks(self, matrix: RowSource) -> Iterator[tuple[Ints, Floats]]:
        """Some cells' codes and their rows of `matrix`, padded with zeros."""
        width = matrix.shape[1]
        for members in self.members if width else ():
            step = max(_CHUNK // (members.shape[1] * width), 1)
            for start in range(0, len(members), step):
                rows = members[start : start + step]
                blocks = matrix[rows.ravel()].reshape(*rows.shape, width)
                blocks[rows < 0] = 0
                yield self.codes[rows[:, 0]], blocks

    def grams(self, matrix: Floats) -> Floats:
        """For each cell, the cross-products of its rows of `matrix`."""
        grams = np.zeros((len(self.sizes), matrix.shape[1], matrix.shape[1]))
        for codes, blocks in self._blocks(matrix):
            grams[codes] = blocks.transpose(0, 2, 1) @ blocks
        return grams

    def spectral_squares(self, matrix: RowSource) -> Floats:
        """For each cell, at least the largest squared singular value of its rows of `matrix`."""
        squares = np.zeros(len(self.sizes))
        for codes, blocks in self._blocks(matrix):
            turned = blocks.transpose(0, 2, 1)
            grams = turned @ blocks if matrix.shape[1] < blocks.shape[1] else blocks @ turned
            if len(squares) > _MANY_CELLS and grams.shape[1] > 2:
                squares[codes] = _top_eigenvalues(grams)
            else:
                squares[codes] = np.linalg.eigvalsh(grams)[:, -1].clip(0)
        return squares


def units_of(groups: Ints) -> Cells:
    """An unweighted cell for each group. Every row is in one."""
    return Cells.of(groups + 1, np.ones(len(groups)))
