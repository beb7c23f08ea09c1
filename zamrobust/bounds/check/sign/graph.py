"""Two crossed factors as a graph: the levels are its vertices, and each row joins two of them."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.controls import ROUNDING, UnprovableError
from zamrobust.bounds.check.sign.intercepts import allocate_each, top_sums
from zamrobust.models.qr import column_norms

_LEAST_STIFFNESS = 0.01
_GRID = 24


class Graph:
    """`second` is the factor with fewer levels. Only its levels make a dense matrix."""

    def __init__(self, first: Ints, second: Ints, root_weights: Floats) -> None:
        self.roots, rows = root_weights, np.arange(len(first))
        self.sides = [Cells.of(codes + 1, root_weights) for codes in (first, second)]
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
        blur = ROUNDING * (len(values) + len(rows))
        self.gap = float(1 - np.sqrt(self._values.max(initial=0) + blur))  # γ
        if not self.gap > _LEAST_STIFFNESS:
            raise UnprovableError

    def residuals(self, columns: Floats) -> tuple[Floats, Floats]:
        """Weighted columns net of both factors, and how far each is from the exact residual."""
        net = columns
        for _ in range(2):
            net = net - self._first @ (self._first.T @ net)
            sums = self._vectors.T @ (self._second.T @ net)
            effects = self._vectors @ (sums / (1 - self._values[:, None]))
            net = net - self._second @ effects + self._first @ (self._cosines @ effects)
        left = np.hypot(column_norms(self._first.T @ net), column_norms(self._second.T @ net))
        return net, (left + ROUNDING * column_norms(columns)) / self.gap


class Rerouting:
    """Lemma 11, for any residual v on the main part with −`below` ≤ v ≤ `above`."""

    def __init__(self, graph: Graph, above: Floats, below: Floats, most: int) -> None:
        self._gap, weights = graph.gap, graph.roots**2 * graph.main
        self._volume, self._weight = 2 * weights.sum(), top_sums(weights, most)
        self._flow = top_sums(np.maximum(above, below) * graph.roots, most)  # P
        self._imbalance = np.zeros(most + 1)  # D²
        volumes, costs = [], []
        for side in graph.sides:
            lines = (side.lines(side.loading * ends, 0) for ends in (above, below))
            tables = [
                np.maximum(top_sums(up, most), top_sums(down, most)) ** 2
                for up, down in zip(*lines, strict=True)
            ]
            self._imbalance += allocate_each(tables, most)
            volumes.append(side.sums(weights))
            costs.append(np.maximum(side.sums(above**2), side.sums(below**2)))
        volume, cost = np.concatenate(volumes), np.concatenate(costs)
        volume, cost = volume[volume > 0], cost[volume > 0]
        order = np.argsort(-cost / volume)
        self._knapsack = np.append(0, volume[order].cumsum()), np.append(0, cost[order].cumsum())

    def gain(self, count: int) -> float:
        """The most of v's kept squares that the effects can explain after `count` deletions."""
        weight = self._weight[count]
        outer = np.geomspace(weight, self._volume, _GRID)[:, None]  # V₁
        inner = outer * np.geomspace(min(weight / self._volume, 1), 1, 2 * _GRID)  # V₂

        def layer(volume: Floats, stiffness: Floats) -> Floats:
            force = np.minimum(self._imbalance[count], 4 * self._flow[count] ** 2 / volume)
            usable = stiffness >= _LEAST_STIFFNESS
            return np.where(usable, force / np.maximum(stiffness, _LEAST_STIFFNESS), np.inf)

        middle = layer(outer, self._gap - 4 * weight / outer)
        tails = layer(inner, self._gap * (1 - outer / self._volume) - weight / inner)
        return float((middle + tails + np.interp(inner, *self._knapsack)).min())
