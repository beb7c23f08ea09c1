"""The coarse bound when whole groups of rows are deleted (Theorem 4)."""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.coarse import survives
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.intercepts import top_sums


class CoarseGroupProof:
    def __init__(self, relaxation: Relaxation, units: Cells, most: int) -> None:
        geometry, plus = relaxation.geometry, relaxation.plus
        cells, leverage = geometry.cells, units.sums(geometry.leverage)
        # A cell inside one group is kept or deleted whole, so its intercept does not move.
        owner = np.zeros(len(cells.sizes), dtype=np.intp)
        owner[cells.codes] = units.codes
        shared = np.bincount(cells.codes, owner[cells.codes] != units.codes) > 0

        def intercept_gain(squares: Floats) -> Floats:
            totals = shared * cells.sums(squares)
            return units.sums(cells.loading**2 * totals[cells.codes])

        gain, coupling = intercept_gain(plus**2), intercept_gain(geometry.leverage)
        gradient = sum((units.sums(plus * column) ** 2 for column in geometry.basis.T), 0 * gain)
        falls = top_sums((units.sums(relaxation.influence) + gain).clip(0), most)
        self._slack = relaxation.total - falls
        self._stiffness = 1 - geometry.rounding - top_sums(leverage + coupling, most)
        self._gradient = top_sums(np.sqrt(gradient), most) + np.sqrt(
            top_sums(gain, most) * top_sums(coupling, most)
        )

    def holds(self, count: int) -> bool:
        return survives(self._slack[count], self._gradient[count], self._stiffness[count])
