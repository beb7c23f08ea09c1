"""Coordinates for the shift δ of the controls' slopes, and what k rows can remove from them."""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import Floats, ratio
from zamrobust.bounds.check.kernel.eigenvalues import (
    excess_by_chords,
    largest_by_part,
    largest_eigenvalue,
    least_eigenvalue,
)
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.bounds.check.sign.covariance import Geometry
from zamrobust.models.groups.partition import Partition

# Rows whose d²/2 products are held at once.
_BLOCK = 1024


def whitening_axes(scatter: Floats) -> Floats:
    """Axes in which the scatter is the identity. Being orthogonal, they magnify no error in s."""
    require(np.isfinite(scatter).all())
    values, vectors = np.linalg.eigh(scatter)
    require((values > 0).all())
    return np.asarray(vectors / np.sqrt(values))


def whitened(geometry: Geometry, scatter: Floats | None) -> tuple[Floats, Floats]:
    """The axes for any `scatter` matrix, by default the identity, and G in those axes."""
    width = geometry.span.shape[1]
    require(scatter is None or scatter.shape == (width, width))
    axes = np.eye(width) if scatter is None else whitening_axes(scatter)
    return axes, (1 - geometry.rounding) * axes.T @ axes


class Coordinates:
    """The basis whitened by a `scatter` matrix. `by_traces` saves a pass, for a larger τ."""

    def __init__(
        self, geometry: Geometry, scatter: Floats | None = None, *, by_traces: bool = False
    ) -> None:
        self.geometry, span, cells = geometry, geometry.span, geometry.cells
        axes, self.gram = whitened(geometry, scatter)  # G
        self.rows = span if scatter is None else span.turned(axes)  # z
        self.squares = self.rows.leverage  # h
        self.cell_squares = (  # τ
            cells.sums(self.squares) if by_traces else largest_by_part(cells, self.rows)
        )
        self.coupling = cells.coupling(self.cell_squares)  # β

    def fourth_moment(self) -> float:
        """K: for every unit δ, the squares of cos²(z_i, δ) − 1/d add up to no more than this."""
        width = len(self.gram)
        first, second = np.triu_indices(width)
        starts, gram = np.flatnonzero(first == second), np.zeros((len(first),) * 2)
        for start in range(0, len(self.squares), _BLOCK):
            block = slice(start, start + _BLOCK)
            squares = self.squares[block]
            units = np.multiply(self.rows[block].T, ratio(1, np.sqrt(squares)), order="C")
            products = np.empty((len(first), len(squares)))
            for at, line in enumerate(starts):
                np.multiply(units[at:], units[at], out=products[line : line + width - at])
            products[starts] -= (squares > 0) / width
            gram += products @ products.T
        scale = np.where(first == second, 1, np.sqrt(2))
        gram *= scale[:, None]
        gram *= scale
        error = (MARGIN + rounding(len(self.squares))) * np.trace(gram)
        return float((largest_eigenvalue(gram) + error) * (1 - 1 / width))


class KeptSquares:
    """The eigenvalue lemma: what the kept rows retain of Σ s², at some `multipliers`.

    With `curvatures`, the crowding lemma bounds all but that share of each deleted row's s².
    """

    def __init__(
        self,
        coordinates: Coordinates,
        multipliers: Sequence[float] = (),
        curvatures: Floats | None = None,
    ) -> None:
        self.coordinates, squares = coordinates, coordinates.squares
        self.curvatures: Floats = np.broadcast_to(1.0, len(squares))  # ω
        self._crowded, self._moment = 0.0, 0.0  # ν and K
        if curvatures is not None and len(coordinates.gram):
            require(curvatures.shape == squares.shape and (curvatures >= 0).all())
            self.curvatures = curvatures.copy()
            self._crowded = float(((1 - curvatures) * squares).max(initial=0.0))
            self._moment = coordinates.fourth_moment()
        self._lines = [(self._retained(multiplier), multiplier) for multiplier in multipliers]

    def _retained(self, multiplier: float) -> float:
        coordinates = self.coordinates
        excess = excess_by_chords(
            coordinates.rows,
            Partition(len(self.curvatures)),
            self.curvatures * coordinates.squares,
            multiplier,
            weights=self.curvatures,
            extras=coordinates.coupling,
        )
        return least_eigenvalue(coordinates.gram - excess)

    def crowding(self, most: int) -> Floats:
        """For each count, the most that Σ (1 − ω)·s² reaches over so many rows, if |δ| = 1."""
        counts, width = np.arange(most + 1), max(len(self.coordinates.gram), 1)
        return np.asarray(self._crowded * (counts / width + np.sqrt(counts * self._moment)))

    def least_eigenvalues(self, most: int) -> Floats:
        """κ for each count: the kept rows' within-cell squares of z′δ sum to at least κ|δ|²."""
        coordinates = self.coordinates
        if not self._lines:
            lost = best_totals(coordinates.squares + coordinates.coupling, most)
            return least_eigenvalue(coordinates.gram) - lost
        lines = [kept - multiplier * np.arange(most + 1) for kept, multiplier in self._lines]
        return np.asarray(np.max(lines, axis=0) - self.crowding(most))
