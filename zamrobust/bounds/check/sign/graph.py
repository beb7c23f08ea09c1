"""Two crossed factors as a graph: the levels are its vertices, and each row joins two of them."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.knapsack import Knapsack, best_totals, table_totals, top_sums
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.models.algebra.qr import column_norms
from zamrobust.models.groups.partition import Partition

# No smaller eigenvalue is divided by, so that rounding errors stay small.
LEAST_EIGENVALUE = 0.01
# The layer lemma is evaluated at so many volumes V₁, and twice as many V₂ for each.
_VOLUMES = 24


class Graph:
    """`second` is the factor with fewer levels. Only its levels make a dense matrix."""

    def __init__(self, first: Ints, second: Ints, root_weights: Floats) -> None:
        self.root_weights, rows = root_weights, np.arange(len(first))
        self.sides = [Cells(codes + 1, root_weights) for codes in (first, second)]
        self._first, self._second = (
            sparse.csr_array((side.loading, (rows, side.codes - 1))) for side in self.sides
        )
        self._cosines = self._first.T @ self._second
        links = self._cosines.T @ self._cosines
        parts, labels = connected_components(links, directed=False)
        part = labels[self.sides[1].codes - 1]
        self.main = part == np.bincount(part).argmax()
        """The rows of the largest connected part."""
        # Each part has one squared cosine of 1, since its two factors share a constant.
        values, vectors = np.linalg.eigh(links.toarray())
        self._values, self._vectors = values[:-parts], vectors[:, :-parts]
        error = rounding() * (len(values) + len(rows))
        self.gap = float(1 - np.sqrt(self._values.max(initial=0) + error))  # γ
        require(self.gap > LEAST_EIGENVALUE)

    def residuals(self, columns: Floats) -> tuple[Floats, Floats]:
        """Weighted columns net of both factors, and how far each is from the exact residual."""
        net = columns
        for _ in range(2):
            net = net - self._first @ (self._first.T @ net)
            sums = self._vectors.T @ (self._second.T @ net)
            effects = self._vectors @ (sums / (1 - self._values[:, None]))
            net = net - self._second @ effects + self._first @ (self._cosines @ effects)
        left = np.hypot(column_norms(self._first.T @ net), column_norms(self._second.T @ net))
        return net, (left + rounding() * column_norms(columns)) / self.gap


class Layers:
    """The layer lemma, for any residual v on the main part with −`below` ≤ v ≤ `above`."""

    def __init__(self, graph: Graph, above: Floats, below: Floats, most: int) -> None:
        self._gap, weights = graph.gap, graph.root_weights**2 * graph.main
        self.volume, self.weight = 2 * weights.sum(), best_totals(weights, most)  # V and w̄
        self.flow = best_totals(np.maximum(above, below) * graph.root_weights, most)  # Φ
        self.imbalance = np.zeros(most + 1)  # D²
        volumes, squares = [], []
        for side in graph.sides:
            lines = (side.lines(side.loading * ends, 0) for ends in (above, below))
            tables = [
                np.maximum(top_sums(up, most), top_sums(down, most)) ** 2
                for up, down in zip(*lines, strict=True)
            ]
            self.imbalance += table_totals(tables, most)
            volumes.append(side.sums(weights))
            squares.append(np.maximum(side.sums(above**2), side.sums(below**2)))  # Ω
        volume, square = np.concatenate(volumes), np.concatenate(squares)
        vertices = np.flatnonzero(volume > 0)
        together = Partition(len(vertices), np.zeros_like(vertices))
        self._vertices = Knapsack(together, volume[vertices], square[vertices])

    def terms(self, count: int, outer: Floats, inner: Floats) -> tuple[Floats, Floats, Floats]:
        """The most that each layer gains, at V₁ = `outer` and V₂ = `inner`."""

        def layer(volume: Floats, eigenvalue: Floats) -> Floats:
            squares = np.minimum(self.imbalance[count], 4 * self.flow[count] ** 2 / volume)
            usable = eigenvalue >= LEAST_EIGENVALUE
            return np.where(usable, squares / np.maximum(eigenvalue, LEAST_EIGENVALUE), np.inf)

        weight = self.weight[count]
        return (
            layer(outer, self._gap - 4 * weight / outer),
            layer(inner, self._gap * (1 - outer / self.volume) - weight / inner),
            self._vertices.best(1, inner.reshape(1, -1)).reshape(inner.shape),
        )

    def gain(self, count: int) -> float:
        """Γ: the most of v's kept squares that the effects explain after `count` deletions."""
        outer = np.geomspace(self.weight[count], self.volume, _VOLUMES)[:, None]
        inner = outer * np.geomspace(self.weight[count] / self.volume, 1, 2 * _VOLUMES)
        middle, tails, rest = self.terms(count, outer, inner)
        return float((middle + tails + rest).min())
