"""Coordinates for the shift of each row's index: s = z′δ, plus an intercept for each cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import BLOCK_ENTRIES, Bools, Floats, Ints
from zamrobust.bounds.check.kernel.eigenvalues import largest_eigenvalue, least_eigenvalue
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import EPSILON, MARGIN, rounding
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.check.sign.regression import split_contrast
from zamrobust.models.algebra.qr import row_squares, weighted_gram
from zamrobust.models.groups.partition import Partition

# No row weighs less in the factorisation than this share of the mean.
LIGHTEST = 1e-8
# Past this relative error of z, products of two errors could no longer be neglected.
_MOST_ERROR = 1e-3
BLOCK_ROWS = BLOCK_ENTRIES // 8
"""A row's formulas make about eight temporaries."""


def in_blocks(compute: Callable[[slice], Sequence[Floats]], rows: int) -> Sequence[Floats]:
    """Arrays with an entry for each row, made a block at a time so that temporaries stay small."""
    if rows <= 2 * BLOCK_ROWS:
        return compute(slice(None))
    wholes: list[Floats] = []
    for start in range(0, rows, BLOCK_ROWS):
        parts = compute(block := slice(start, start + BLOCK_ROWS))
        wholes = wholes or [np.empty(rows) for _ in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[block] = part
    return wholes


def require_finite(values: Floats, *shape: int) -> None:
    require(values.shape == shape and np.isfinite(values).all())


class Rounded(NamedTuple):
    """Values that are each within `error` of a vector with some exact property."""

    values: Floats
    error: Floats

    def plus(self, other: "Rounded", sign: int = 1) -> "Rounded":
        values = self.values + sign * other.values
        return Rounded(values, self.error + other.error + EPSILON * np.abs(values))


@dataclass(frozen=True, eq=False)
class ShiftFrame:
    """The z, each within `error` of exact in length, and the cells. Code 0 is in no cell."""

    rows: Floats
    """Stored by column, which makes sums over the rows several times faster."""
    error: Floats
    cells: Cells
    exact: bool
    """Whether the cells' intercepts add nothing to the model."""
    coefficient: Floats
    """A shift δ moves the audited coefficient by its product with this."""
    source: object
    """Shared by all the frames of one design."""

    @cached_property
    def lengths(self) -> Floats:
        return np.sqrt(row_squares(self.rows))

    @cached_property
    def in_cell(self) -> Bools:
        return self.cells.codes > 0

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @property
    def free(self) -> bool:
        """Whether every column moves, or else only the controls."""
        return bool(self.coefficient.any())

    @property
    def rounding(self) -> float:
        """The relative error of a formula for each row, summed over the rows and columns."""
        return MARGIN + rounding(self.rows.size)

    def at(self, shift: Floats) -> Rounded:
        """z′δ."""
        require_finite(shift, self.width)
        error = self.error + rounding(self.width) * self.lengths
        return Rounded(self.rows @ shift, error * np.linalg.norm(shift))

    def reach(self, radius: float) -> Floats:
        """The most that a row's exact z′δ can be, for |δ| ≤ radius."""
        return radius * (self.lengths + self.error)

    def cell_maxima(self, values: Floats) -> Floats:
        return np.zeros(0) if self.cells.empty else self.cells.maxima(values)[1:]

    def most_form(self, weights: Floats) -> float:
        """Λ: an upper bound on Σ weight·(z′δ)² for |δ| ≤ 1."""
        if not weights.any():
            return 0.0
        largest = max(largest_eigenvalue(weighted_gram(self.rows, weights)), 0)
        return float(largest + self.rounding * np.abs(weights) @ self.lengths**2)

    def least_form(self, weights: Floats) -> float:
        """A lower bound on Σ weight·(z′δ)² for |δ| = 1. No weight is negative."""
        gram = weighted_gram(self.rows, weights)
        return float(least_eigenvalue(gram) - self.rounding * np.trace(gram))

    def influence(self, weights: Floats, side: int) -> tuple[Floats, float]:
        """A q for which Σ weight·zz′q is near side·`coefficient`, and the most that it misses."""
        gram, wanted = weighted_gram(self.rows, weights), side * self.coefficient
        solution = np.linalg.solve(gram, wanted)
        error = 4 * self.rounding * np.trace(gram) * np.linalg.norm(solution)
        return solution, float(np.linalg.norm(gram @ solution - wanted) + error)

    def turned(self, axes: Floats) -> "ShiftFrame":
        """The same shifts in other coordinates. Any invertible `axes` will do."""
        require_finite(axes, self.width, self.width)
        stretches = np.linalg.svd(axes, compute_uv=False)
        stretch = stretches.max(initial=0.0)
        require((stretches > rounding(axes.size) * stretch).all())
        error = (self.error + rounding(axes.size) * self.lengths) * stretch
        rows = (axes.T @ self.rows.T).T
        return replace(self, rows=rows, error=error, coefficient=self.coefficient @ axes)


class Frames(NamedTuple):
    """The frames for the controls and for every column, with the same cells."""

    controls: ShiftFrame
    whole: ShiftFrame


class Effects(NamedTuple):
    """Absorbed factors, and about the sum of each row's effects.

    With `as_cells`, the largest factor's levels are cells. All others become dummy columns.
    """

    factors: Sequence[Ints]
    sums: Floats
    as_cells: bool


class ShiftDesign:
    """The regressor x whose coefficient is the contrast, the controls Z, and the units.

    `regressor` is x − Zγ for some γ, and `index` is that of a point of the model, whose coefficient
    is `estimate`. That point and the `weights` should be near the fit's, but need not be.
    """

    def __init__(
        self,
        regressors: Floats,
        contrast: Floats,
        coefficients: Floats,
        weights: Floats,
        units: Partition,
        offset: Floats | float = 0.0,
        effects: Effects | None = None,
    ) -> None:
        self.units, self.estimate, self._source = units, float(contrast @ coefficients), object()
        self._x, others, shares = split_contrast(regressors, contrast)
        self.weights = np.maximum(weights, LIGHTEST * weights.mean())
        self._roots = roots = np.sqrt(self.weights)
        subtracted = np.abs(shares) * np.linalg.norm(self._x * roots)
        factors, sums, absorb = effects or Effects((), roots, False)
        self.controls = Controls(others, subtracted, roots, factors, absorb=absorb, source=self._x)
        self.plain = self._frames_of(self.controls.cells)
        """The frames whose only cells are absorbed effects."""
        self.regressor = self.plain.whole.at(self.along_regressor())
        sizes = np.abs(offset) + np.abs(contrast) @ np.abs(coefficients) * np.abs(self._x)
        for column, coefficient in zip(regressors.T, coefficients, strict=True):
            sizes += np.abs(column * coefficient)
        error = (len(contrast) + 2) * EPSILON * sizes
        self.index = Rounded(offset + regressors @ coefficients, error)
        if factors:
            frame, cells = self.plain.controls, self.controls.cells
            means = cells.spread(cells.sums(self.weights * sums) / cells.sums(self.weights))
            rest = frame.at(self.weights * (sums - means) @ frame.rows)
            self.index = self.index.plus(Rounded(means, 0 * means)).plus(rest)

    def _frames_of(self, cells: Cells) -> Frames:
        roots = self._roots
        partialled = self.controls.partial_out(cells, (self._x * roots)[:, None], np.zeros(1))
        require(partialled.rounding <= _MOST_ERROR)
        error, width = partialled.rounding / roots, partialled.span.shape[1]
        length = np.linalg.norm(partialled.residuals)
        rows = np.empty((len(roots), width + 1), order="F")
        np.divide(partialled.span.basis, roots[:, None], out=rows[:, :-1])
        rows[:, -1] = partialled.residuals[:, 0] / roots / length
        coefficient = np.append(np.zeros(width), 1 / length)
        exact = cells is self.controls.cells or (
            width + cells.count == self.plain.controls.width + self.controls.cells.count
        )
        return Frames(
            ShiftFrame(rows[:, :-1], error, cells, exact, coefficient[:-1], self._source),
            ShiftFrame(rows, 2 * error, cells, exact, coefficient, self._source),
        )

    def frames(self, codes: Ints) -> Frames:
        """With any cells that split those of the absorbed effects. Code 0 is in no cell."""
        cells = self.controls.refined(codes)
        return self.plain if cells is self.controls.cells else self._frames_of(cells)

    def owns(self, frame: ShiftFrame) -> bool:
        return frame.source is self._source

    def along_regressor(self) -> Floats:
        """The shift in `plain.whole` that raises the coefficient by 1. It is the last axis."""
        return np.append(np.zeros(self.plain.controls.width), 1 / self.plain.whole.coefficient[-1])

    def point(self, shift: Floats) -> tuple[Rounded, float]:
        """The index and the coefficient of the point at this shift in `plain.whole`."""
        frame = self.plain.whole
        return self.index.plus(frame.at(shift)), self.estimate + float(frame.coefficient @ shift)

    def top(self, values: Floats, count: int) -> float:
        """The most that the values of the rows in `count` units or fewer add up to."""
        return float(best_totals(self.units.sums(values), count)[-1])

    def rows_lost(self, most: int) -> Floats:
        """For each count up to `most`, the most rows in so many units."""
        if self.units.groups is None:
            return np.arange(most + 1.0)
        return best_totals(1.0 * self.units.sizes, most)

    def unit_lengths(self, frame: ShiftFrame, values: Floats) -> Floats:
        """The length of each unit's Σ value·z."""
        if self.units.groups is None:
            return np.abs(values) * frame.lengths
        return self.units.lengths(values, frame.rows)
