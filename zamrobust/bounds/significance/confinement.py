"""The fine regression bound, applied around an anchor (Theorem 1 and Lemma 12)."""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.sign.workspace import Workspace
from zamrobust.bounds.significance.distance import Distance
from zamrobust.bounds.significance.statistic import CellKinds

_TRIALS = 4
_LEAST_SHARE = 0.08
_ROUNDS_A_TRIAL = 12.0
# Where on the grid each line is meant to be tight, and its value at T = 0 as a share of that.
_LINES = ((127, 1.0), (60, 0.25))


def relaxation(
    kinds: CellKinds, distance: Distance, vector: Floats, costs: Floats, rate: float, margin: float
) -> Relaxation:
    """That the vector's residual squares exceed the kept rows' costs by over rate·T + margin."""
    cells, basis = kinds.cells, kinds.geometry.basis
    plus = vector - cells.loading * cells.sums(cells.loading * vector)[cells.codes]
    plus -= basis @ (plus @ basis)
    steps = distance.units.spread(distance.steps / distance.units.sizes)
    costs = costs - rate * steps
    margin += rate * (distance.of_nothing + steps.sum())
    margin += kinds.rounding * (plus @ plus + np.abs(costs).sum())
    return Relaxation(kinds.geometry, plus, costs, margin)


class Confinement:
    """Lowers a bound on the length of a vector's projection, by lines in T above its square."""

    def __init__(self, kinds: CellKinds, distance: Distance, rounds: Work) -> None:
        self._kinds, self._distance, self._rounds = kinds, distance, rounds
        # A line that nearly holds could use up every round, so each trial gets only a few.
        self._trial = Work(0, rounds.tick)
        self._fine = FineSearch(kinds.statistic.workspace, self._trial)

    @staticmethod
    def affordable(workspace: Workspace, rows: int, width: int) -> bool:
        return FineSearch(workspace, Work(_ROUNDS_A_TRIAL, lambda: None)).affords(rows, width)

    def __call__(self, vector: Floats, length: Floats) -> Floats:
        squares, grid = length**2, self._distance.grid
        for at, level in _LINES:
            low, high = _LEAST_SHARE * squares[at], squares[at]
            for _ in range(_TRIALS):
                height = np.sqrt(low * high)
                start, rate = level * height, (1 - level) * height / grid[at]
                if self._holds(vector, start, rate):
                    high, squares = height, np.minimum(squares, start + rate * grid)
                else:
                    low = height
        return np.sqrt(squares)

    def _holds(self, vector: Floats, start: float, rate: float) -> bool:
        """Whether the projection's square stays below start + rate·T."""
        claim = relaxation(self._kinds, self._distance, vector, vector**2, -rate, -start)
        self._trial.left = _ROUNDS_A_TRIAL
        held = self._fine.prove(claim, self._distance.count) is not None
        self._rounds.spend(_ROUNDS_A_TRIAL - self._trial.left)
        return held
