"""Lemma 8: with many controls, k rows cannot all lie close to one direction."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigvalsh

from zamrobust.arrays import Floats, Ints, ratio
from zamrobust.bounds.check.sign.cells import RowSource

_LEAST_CURVATURE = 0.02
_BLOCK = 1024  # rows
_MARGIN = 1 + 1e-6


def crowding_cost(rows: int, width: int) -> float:
    """Multiplications. The matrix of fourth moments has width·(width + 1)/2 lines."""
    pairs = width * (width + 1) / 2
    return pairs**2 * (rows / 2 + 2 * pairs)


def _fourth_moment(rows: RowSource, squares: Floats, tick: Callable[[], object]) -> float:
    """K: for every unit δ, the squares of cos²(z_i, δ) − 1/d add up to no more than this."""
    width = rows.shape[1]
    first, second = np.triu_indices(width)
    starts, gram = np.flatnonzero(first == second), np.zeros((len(first),) * 2)
    for start in range(0, len(squares), _BLOCK):
        block = slice(start, start + _BLOCK)
        units = np.multiply(rows[block].T, ratio(1, np.sqrt(squares[block])), order="C")
        products = np.empty((len(first), units.shape[1]))
        for at, line in enumerate(starts):
            np.multiply(units[at:], units[at], out=products[line : line + width - at])
        products[starts] -= (squares[block] > 0) / width
        gram += products @ products.T
        tick()
    scale = np.where(first == second, 1, np.sqrt(2))
    gram *= scale[:, None]
    gram *= scale
    top = eigvalsh(gram, subset_by_index=[len(gram) - 1] * 2, overwrite_a=True)[0]
    return float(_MARGIN * max(top, 0) * (1 - 1 / width))


class Crowding:
    """Over any k rows, Σ s² ≤ Σ curvature·s² + bound(k)·|δ|². Unless `used`, it says nothing."""

    def __init__(
        self,
        rows: RowSource,
        squares: Floats,
        *,
        used: bool,
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        self.curvature: Floats = np.broadcast_to(1.0, len(squares))
        self._multiplier, self._moment, self._width = 0.0, 0.0, max(rows.shape[1], 1)
        if used and rows.shape[1] > 1:
            self._multiplier = float(np.quantile(squares, 0.7))  # ν
            self._moment = _fourth_moment(rows, squares, tick)
            shares = self._multiplier / np.maximum(squares, np.finfo(float).tiny ** 0.5)
            self.curvature = np.maximum(1 - shares, _LEAST_CURVATURE)

    def bound(self, counts: Ints) -> Floats:
        return np.asarray(
            self._multiplier * (counts / self._width + np.sqrt(counts * self._moment))
        )

    def tangent(self, count: int) -> Floats:
        """The base and slope of a line in k that lies above `bound`, and touches it at `count`."""
        half = np.sqrt(count * self._moment) / 2
        return self._multiplier * np.array([half, 1 / self._width + half / count])
