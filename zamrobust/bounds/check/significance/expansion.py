"""The controls as seen from one anchor: whitened rows, the distance and the cell tables."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.kernel.eigenvalues import least_eigenvalue, root_of_largest
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.significance.anchor_fit import Centring, touched_cells
from zamrobust.bounds.check.significance.cell_tables import CellTables
from zamrobust.bounds.check.significance.distance import Distance
from zamrobust.bounds.check.significance.gram_bound import GramBound
from zamrobust.models.algebra.qr import row_squares, weighted_gram

# The margins for rounding are of first order in ε, so it must be small.
_MOST_ERROR = 1e-3


class Expansion:
    """What the shifts of all vectors have in common. The anchor holds the units `inside`."""

    def __init__(self, gram: GramBound, inside: Bools, costs: Floats) -> None:
        self.kinds = kinds = gram.kinds
        self.distance = Distance(kinds.units, inside, costs, gram.branch)
        self.kept = 1.0 - kinds.units.spread(inside)
        least = min(least_eigenvalue(gram.matrix), 1.0)
        require(4 * kinds.rounding < _MOST_ERROR * least)
        self.error = 4 * kinds.rounding / least
        """ε."""
        values, vectors = np.linalg.eigh(gram.matrix)
        whitening = (vectors / np.sqrt(values)) @ vectors.T
        # An own cell that keeps every row is centred already.
        centring = Centring(
            kinds.cells, self.kept, kinds.own & touched_cells(kinds.cells, self.kept)
        )
        self.rows = centring.matrix(kinds.span.turned(whitening).basis)
        """z."""
        self.lengths = np.sqrt(row_squares(self.rows))
        self.half_loss = (np.eye(len(values)) - gram.matrix) / 2
        """H: the inverse of any set's Gram matrix of z lies between I − 2H and I."""
        self.leak = root_of_largest(whitening @ kinds.leak @ whitening)
        """‖M‖."""
        self.zero = 0 * self.distance.grid
        self.tables: CellTables | None = None
        if kinds.moving.any():
            self.tables = CellTables(kinds, self.distance, self.kept, self.error)
            self.slope_means = self.tables.slope_means(self.rows)

    def coupling(self, chosen: Bools) -> Floats:
        """‖ζ‖ over the chosen cells."""
        if self.tables is None:
            return self.zero
        return np.sqrt(self.tables.total(self.slope_means**2, chosen))

    @cached_property
    def loose_coupling(self) -> Floats:
        return self.coupling(self.kinds.loose)

    @cached_property
    def spanning_coupling(self) -> Floats:
        return self.coupling(self.kinds.spanning)

    @cached_property
    def moving_coupling(self) -> Floats:
        return self.coupling(self.kinds.moving)

    def weighted_length(self, weights: Floats) -> float:
        """The most that the root of Σ weight·(z′δ)² can be, if |δ| = 1."""
        return root_of_largest(weighted_gram(self.rows, weights))

    def largest_root(self, weights: Floats, chosen: Bools) -> float:
        """The root of the largest weight on the rows of the chosen cells."""
        return float(np.sqrt(weights[self.kinds.cells.spread(chosen)].max(initial=0)))

    def least_over(self, points: Sequence[int], bound_given: Callable[[int], Floats]) -> Floats:
        """The least of bounds that each assume the shifts at one point of the grid, up to it."""
        bound = np.full(len(self.zero), np.inf)
        require(len(bound) - 1 in points and min(points) >= 0 and max(points) < len(bound))
        for at in points:
            bound[: at + 1] = np.minimum(bound, bound_given(at))[: at + 1]
        return bound
