"""The coarse bound (Theorem 1): each term of the change is bounded by itself."""

import numpy as np

from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.intercepts import allocate, top_sums
from zamrobust.bounds.find.sign.whitening import Metric, gram_of


def survives(slack: float, gradient: float, stiffness: float) -> bool:
    """Whether 2·gradient·R − stiffness·R² stays below the slack for every R."""
    return bool(stiffness > 0 and gradient**2 < slack * stiffness)


class CoarseProof:
    """With a `metric`, it is the spectral bound, which takes one more pass over the design."""

    def __init__(self, relaxation: Relaxation, metric: Metric | None = None) -> None:
        geometry, intercepts = relaxation.geometry, relaxation.intercepts
        cells, plus, most = geometry.cells, relaxation.plus, relaxation.most
        squares = metric.squares if metric else geometry.leverage
        coupling = metric.coupling if metric else cells.coupling(cells.sums(squares))
        self._total = relaxation.total
        self._linear_slack = relaxation.total - top_sums(relaxation.influence, most)
        self._coupling = top_sums(coupling, most)
        self._gradient = top_sums(np.abs(plus) * np.sqrt(squares), most)
        if metric:
            self._stiffness = metric.stiffness(most)
            widest = np.linalg.eigvalsh(gram_of(metric.rows, plus**2)).max(initial=0.0)  # Λ
            spectral = np.sqrt(widest * (1 + geometry.rounding) * np.arange(most + 1))
            np.minimum(self._gradient, spectral, out=self._gradient)
        else:
            self._stiffness = 1 - geometry.rounding - top_sums(squares + coupling, most)
        self._gains = intercepts.gains(most)
        self._totals = intercepts.totals(relaxation.influence, most, joint=False)

    def holds(self, count: int) -> bool:
        """Whether it is proved that no `count` deletions or fewer flip the sign."""
        gradient, stiffness = self._gradient[count], self._stiffness[count]
        if not survives(self._linear_slack[count], gradient, stiffness):
            return False
        if self._coupling[count] > 0:
            gradient += np.sqrt(self._coupling[count] * allocate(self._gains, count))
        return survives(self._total - allocate(self._totals, count), gradient, stiffness)
