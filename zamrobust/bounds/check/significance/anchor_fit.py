"""The fit without the anchor, which is the set around which a proof expands."""

import numpy as np
from scipy.sparse import csr_array

from zamrobust.arrays import NO_ROWS, Bools, Floats, row_slices
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.models.groups.partition import Partition

# Dividing by a smaller share of a cell's weight, or of D, would magnify the rounding too much.
_LEAST_SHARE = 1e-6
# The same for a direction of the slopes.
_LEAST_EIGENVALUE = 1e-3


class Centring:
    """Removes the kept rows' mean from each chosen cell, or all rows' mean if it keeps none."""

    def __init__(self, cells: Cells, kept: Floats, chosen: Bools) -> None:
        self._rows = rows = np.flatnonzero(cells.spread(chosen)) if chosen.any() else NO_ROWS
        self._cells = parts = Partition(len(rows), (np.cumsum(chosen) - 1)[cells.codes[rows]])
        self._loading, kept = cells.loading[rows], kept[rows]
        weights = parts.spread(parts.sums(kept * self._loading**2))
        self._weights = self._loading * np.where(
            weights < _LEAST_SHARE, 1, kept / weights.clip(_LEAST_SHARE)
        )

    def vector(self, values: Floats) -> Floats:
        """In place."""
        if len(self._rows):
            means = self._cells.sums(self._weights * values[self._rows])
            values[self._rows] -= self._loading * self._cells.spread(means)
        return values

    def matrix(self, matrix: Floats) -> Floats:
        """In place."""
        rows, cells = self._rows, self._cells
        if len(rows):
            means = csr_array((self._weights, (cells.codes, rows)), (cells.count, len(matrix)))
            means = means @ matrix
            for block in row_slices(len(rows), matrix.shape[1]):
                matrix[rows[block]] -= self._loading[block, None] * means[cells.codes[block]]
        return matrix


def touched_cells(cells: Cells, kept: Floats) -> Bools:
    """The cells that lose a row."""
    touched = np.bincount(cells.codes[kept == 0], minlength=cells.count) > 0
    touched[0] = False
    return touched


class AnchorFit:
    """The residuals of a, x and r on every row, from the fit without the units `inside`.

    Each differs from its original by a combination of the controls, which no refit notices. So
    nothing in a proof rests on this fit being exact.
    """

    def __init__(self, kinds: CellKinds, inside: Bools) -> None:
        statistic = kinds.statistic
        require(kinds.model is statistic.geometry)
        require(inside.dtype == bool and inside.shape == (kinds.units.count,))
        self.kinds, self.inside, self.kept = kinds, inside, 1.0 - kinds.units.spread(inside)
        self.gone = np.flatnonzero(kinds.units.spread(inside))
        levels = kinds.model.cells
        lost = np.bincount(levels.codes[self.gone], levels.loading[self.gone] ** 2, levels.count)
        self.level_weights = np.where(1 - lost < _LEAST_SHARE, 1, 1 - lost)
        """The weight that each absorbed level keeps, or all of it if it keeps none."""
        vectors = [statistic.outcome, statistic.instrument]
        if statistic.regressor is not statistic.instrument:
            vectors.append(statistic.regressor)
        if len(self.gone):
            # A level that keeps every row stays centred.
            moved = touched_cells(kinds.cells, self.kept) | ~kinds.levels
            centring = Centring(kinds.cells, self.kept, kinds.own & moved)
            vectors = [centring.vector(vector) for vector in self._residuals(vectors)]
        self.outcome, self.instrument, self.regressor = vectors[0], vectors[1], vectors[-1]
        denominator = self.dot(self.instrument, self.regressor)
        require(denominator > _LEAST_SHARE)
        self.estimate = self.dot(self.instrument, self.outcome) / denominator
        """B*."""
        self.residual = self.outcome - self.estimate * self.regressor

    def _residuals(self, vectors: list[Floats]) -> list[Floats]:
        """The vectors are orthogonal to the controls, so the rows that go give the slopes."""
        cells, span, gone = self.kinds.model.cells, self.kinds.model.span, self.gone
        codes, loading, width = cells.codes[gone], cells.loading[gone], span.shape[1]
        rows = np.column_stack([span[gone], *(vector[gone] for vector in vectors)])
        lost = rows[:, :width].T @ rows
        if not cells.empty:
            levels = Partition.by_label(len(gone), codes)
            shares = loading / self.level_weights[codes]
            lost += levels.products(loading, rows[:, :width]).T @ levels.products(shares, rows)
        values, axes = np.linalg.eigh(np.eye(width) - lost[:, :width])
        values = np.where(values > _LEAST_EIGENVALUE, values, np.inf)
        fitted = span.turned((axes / values) @ axes.T @ lost[:, width:]).basis
        centring = Centring(cells, self.kept, touched_cells(cells, self.kept))
        return [centring.vector(vector + fitted[:, at]) for at, vector in enumerate(vectors)]

    def dot(self, first: Floats, second: Floats) -> float:
        """The inner product over the kept rows."""
        return float((self.kept * first) @ second)
