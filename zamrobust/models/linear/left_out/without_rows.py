"""The fit without each of some rows, by updates of rank one or two.

The price of all n rows is that of one fit. The last axis of every array runs over the rows.
"""

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.models.linear.left_out.coordinates import Coordinates, dot


def level_shares(coordinates: Coordinates, rows: slice | Ints) -> Floats:
    """The rows' leverage in the absorbed factor. A level's only row is all zeros already."""
    shares = coordinates.level_leverage[rows]
    return np.where(coordinates.alone[rows], 0, shares)


class WithoutRows:
    """In least squares, the coefficients move by −x·e / (1 − h)."""

    def __init__(self, coordinates: Coordinates, rows: slice | Ints) -> None:
        columns = coordinates.at(rows)
        self.regressors, self.residual = columns[:-1], columns[-1]
        self.leverage = dot(self.regressors, self.regressors) + level_shares(coordinates, rows)
        self.growth = 1 / np.maximum(1 - self.leverage, 0)
        """How much the update magnifies rounding; infinite where it is singular."""

    def moves(self, directions: Floats) -> Floats:
        """A line for each of the directions: its change without each row."""
        return np.asarray(directions @ self.regressors * (-self.growth * self.residual))


class WithoutInstrumentedRows:
    """X′PX loses xx′ and gains vv′/(1 − h), where v is the row's first-stage residual."""

    def __init__(self, coordinates: Coordinates, rows: slice | Ints) -> None:
        self.level_share = level_shares(coordinates, rows)
        self.stretch = 1 / (1 - self.level_share)
        """Taking the absorbed effects anew stretches a row's squares by this."""
        columns = coordinates.at(rows) * np.sqrt(self.stretch)
        self.instruments, equation = columns[coordinates.instruments], columns[coordinates.equation]
        self.regressors, self.residual = equation[:-1], equation[-1]
        stage = coordinates.whole[coordinates.instruments, coordinates.equation]
        unfitted = equation - stage.T @ self.instruments
        self.unfitted = unfitted[:-1]
        self.room = room = np.maximum(1 - dot(self.instruments, self.instruments), 0)
        x, v = self.regressors, self.unfitted
        self._products = xx, xv, vv = dot(x, x), dot(x, v), dot(v, v)
        self._determinant = determinant = (1 - xx) * (vv + room) + xv**2
        self.growth = self.stretch * (1 + xx + vv) ** 2 / (room * np.maximum(determinant, 0))
        self.change = self.solve(v * (unfitted[-1] / room) - x * self.residual)

    def solve(self, vectors: Floats) -> Floats:
        """Each row's own column of `vectors`, times the inverse of X′PX without that row."""
        x, v, (xx, xv, vv) = self.regressors, self.unfitted, self._products
        along_x, along_v = dot(x, vectors), dot(v, vectors)
        by_x = ((vv + self.room) * along_x - xv * along_v) / self._determinant
        by_v = ((xx - 1) * along_v - xv * along_x) / self._determinant
        return np.asarray(vectors + x * by_x + v * by_v)

    def moves(self, directions: Floats) -> Floats:
        return np.asarray(directions @ self.change)
