"""Weighted columns net of their cells' means, made a block at a time and never held whole."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from zamrobust.arrays import Floats, Ints, RowSource, row_blocks
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.models.algebra.qr import row_squares

Column = NDArray[np.number | np.bool_]

# A basis is held, and not made again at each use, if it has few entries or few of the columns.
_SMALL, _NARROW = 2**19, 3


class Within:
    """The `columns` times the root weights, and then the `targets`, which are weighted already."""

    def __init__(
        self, columns: Sequence[Column], root_weights: Floats, targets: Floats, cells: Cells
    ) -> None:
        self._columns, self._root_weights = columns, root_weights
        self._targets, self._cells = list(targets.T), cells
        self.shape = len(targets), len(columns) + targets.shape[1]
        self.norms = np.empty(self.shape[1])
        """The columns' lengths before the means are removed."""
        self.vanishing = np.zeros(self.shape[1], dtype=bool)
        """Which columns are all zero."""
        self._means = np.zeros((self.shape[1], cells.count))
        for at, raw in enumerate([*columns, *self._targets]):
            column = np.asarray(raw * root_weights if at < len(columns) else raw, dtype=float)
            self.norms[at] = np.linalg.norm(column)
            self.vanishing[at] = not (self.norms[at] or column.any())
            if not cells.empty:
                self._means[at] = cells.sums(cells.loading * column)
                # The second pass removes the rounding error of the first one's long sums.
                rest = column - cells.loading * self._means[at][cells.codes]
                self._means[at] += cells.sums(cells.loading * rest)

    def __getitem__(self, rows: slice | Ints) -> Floats:
        cells, roots = self._cells, self._root_weights[rows]
        block = np.empty((self.shape[1], len(roots)))
        for line, column in zip(block, self._columns, strict=False):
            np.multiply(column[rows], roots, out=line)
        for line, target in zip(block[len(self._columns) :], self._targets, strict=True):
            line[:] = target[rows]
        if not cells.empty:
            means = self._means.take(cells.codes[rows], axis=1)
            block -= np.multiply(means, cells.loading[rows], out=means)
        return block.T

    def without_targets(self) -> "Within":
        other, width = copy(self), len(self._columns)
        vars(other).update(_targets=[], _means=self._means[:width], shape=(self.shape[0], width))
        return other


class Span:
    """The columns `source @ transform`, such as Q: an orthonormal basis within cells."""

    def __init__(
        self, source: RowSource, transform: Floats, leverage: Floats | None = None
    ) -> None:
        self._source, self.transform = source, transform
        self.shape = source.shape[0], transform.shape[1]
        if leverage is not None:
            self.leverage = leverage

    @cached_property
    def leverage(self) -> Floats:
        """The rows' squared lengths."""
        return np.concatenate([row_squares(self[rows]) for rows in row_blocks(self)])

    @cached_property
    def basis(self) -> Floats:
        """As large as the design, so only the proofs that need it form it."""
        basis = np.empty(self.shape)
        for rows in row_blocks(self._source):
            np.matmul(self._source[rows], self.transform, out=basis[rows])
        return basis

    @property
    def _held(self) -> bool:
        rows, width = self.shape
        cheap = rows * width <= _SMALL or _NARROW * width <= self._source.shape[1]
        return cheap or "basis" in vars(self)

    def __getitem__(self, rows: slice | Ints) -> Floats:
        if not self._held:
            return self._source[rows] @ self.transform
        return self.basis[rows] if isinstance(rows, slice) else self.basis.take(rows, axis=0)

    def turned(self, axes: Floats) -> "Span":
        """Some combinations of the columns."""
        return Span(self.basis, axes) if self._held else Span(self._source, self.transform @ axes)
