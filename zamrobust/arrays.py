"""Array types and the few primitives that every layer shares."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

NO_ROWS: Ints = np.empty(0, dtype=np.intp)

BLOCK_ENTRIES = 2**16
"""Half a megabyte of floats, which a core's cache holds together with a few temporaries."""


class RowSource(Protocol):
    """A matrix whose rows may be made only when they are asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | Ints, /) -> Floats: ...


def row_blocks(matrix: RowSource) -> Iterator[slice]:
    """Slices of rows that fit in cache, so that no temporary is as large as the design."""
    return row_slices(*matrix.shape)


def row_slices(rows: int, columns: int) -> Iterator[slice]:
    """The same for work on so many columns, where they are in no one matrix."""
    step = max(BLOCK_ENTRIES // max(columns, 1), 8 * columns)
    return (slice(start, start + step) for start in range(0, rows, step))


def stack_columns(*parts: Floats) -> Floats:
    """A column-major copy of the parts side by side, in float64."""
    matrices = [part.reshape(len(part), -1) for part in parts if part.size]
    data = np.empty((len(parts[-1]), sum(part.shape[1] for part in matrices)), order="F")
    for rows in row_blocks(data):
        np.concatenate([part[rows] for part in matrices], axis=1, out=data[rows])
    return data


def weigh(values: Floats, weights: Floats | None) -> Floats:
    return values if weights is None else weights * values


def ratio(top: Floats | float, bottom: Floats) -> Floats:
    """top / bottom, and zero where `bottom` is not positive."""
    return np.divide(top, bottom, out=np.zeros(np.shape(bottom)), where=bottom > 0)


def zeroed(values: Floats, rows: Ints) -> Floats:
    """The values, with zeros at these positions of the last axis. The input is not changed."""
    if len(rows):
        values = values.copy()
        values[..., rows] = 0
    return values


def largest(values: Floats, count: int) -> Ints:
    """Positions of the `count` largest values, largest first."""
    if count <= 0:
        return NO_ROWS
    if count >= len(values):
        return np.argsort(-values, kind="stable")
    # Discrete data have many ties, on which `argpartition` is several times slower than this.
    least = np.partition(values, -count)[-count]
    top = np.flatnonzero(~(values <= least))
    tied = np.flatnonzero(values == least)[: count - len(top)]
    return np.append(top[np.argsort(-values[top], kind="stable")], tied)[:count]
