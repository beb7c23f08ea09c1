"""The length of the clusters' scores, bounded over every deletion and shift (Lemma 8)."""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import Floats, Ints, ratio
from zamrobust.bounds.check.kernel.knapsack import table_totals, top_sums
from zamrobust.bounds.convex.deletions import Deletions, totals_by
from zamrobust.bounds.convex.frame import ShiftFrame
from zamrobust.bounds.convex.goals import Range
from zamrobust.bounds.convex.information import top_eigenvalue, widest
from zamrobust.models.partition import Partition


class Meat:
    """A row's score is within bend·|z′v| + `rest` of `scores` + Σ factor·z′v, for |v| ≤ 1.

    The sum is over the factors and frames in `linear`. They and `bent` each have their own v.
    """

    def __init__(
        self,
        scores: Floats,
        linear: Sequence[tuple[Floats, ShiftFrame]],
        bent: tuple[Floats, ShiftFrame],
        rest: Floats,
        clusters: Ints | None,
        deletions: Deletions,
    ) -> None:
        self._scores, self._clusters, self._deletions = scores, clusters, deletions
        self._doubt = rest + sum(
            np.abs(factor) * frame.lengths for factor, frame in (*linear, bent)
        )
        self._totals = totals_by(clusters, scores)
        moves = [totals_by(clusters, factor[:, None] * frame.rows) for factor, frame in linear]
        self._along = sum(float(np.linalg.norm(self._totals @ move)) for move in moves)
        self._moved = sum(widest(move) for move in moves)
        # Cauchy-Schwarz within each cluster turns the bends into one quadratic form.
        bend, frame = bent
        sizes = totals_by(clusters, bend * frame.lengths)
        shares = ratio(bend, frame.lengths)
        form = top_eigenvalue(frame.rows, shares * (sizes if clusters is None else sizes[clusters]))
        self._rest = float(np.sqrt(form) + np.linalg.norm(totals_by(clusters, rest)))

    def lengths(self, count: int) -> Range:
        codes, clusters = self._deletions.codes, self._clusters
        if clusters is None:
            return self._without_whole_clusters(np.abs(self._scores) + self._doubt, codes, count)
        keys, pieces = np.unique(clusters * self._deletions.count + codes, return_inverse=True)
        owners, units = np.divmod(keys, self._deletions.count)
        scores, doubt = totals_by(pieces, self._scores), totals_by(pieces, self._doubt)
        if len(keys) == len(self._totals):
            return self._without_whole_clusters(np.abs(scores) + doubt, units, count)
        most = int(top_sums(np.bincount(units) * 1.0, count)[-1])
        return self._without_pieces(owners, scores, doubt, most)

    def _without_whole_clusters(self, sizes: Floats, units: Ints, count: int) -> Range:
        """A deletion only takes terms out of the sum of squares."""
        squares = float(self._totals @ self._totals)
        high = np.sqrt(squares + 2 * self._along + self._moved**2) + self._rest
        whole = max(np.sqrt(max(squares - 2 * self._along, 0)) - self._rest, 0)
        lost = top_sums(totals_by(units, sizes**2), count)[-1]
        return Range(np.sqrt(max(whole**2 - lost, 0)), high)

    def _without_pieces(self, owners: Ints, scores: Floats, doubt: Floats, most: int) -> Range:
        """Up to `most` pieces go, each of which is part of one cluster."""
        cells = Partition(len(owners), owners)
        sides = np.where(self._totals[owners] < 0, -1, 1)
        layout = [
            cells.lines(values, 0) for values in (doubt + sides * scores, doubt - sides * scores)
        ]
        highs, lows = [], []
        for (_, members), inward, outward in zip(cells.stacks, *layout, strict=True):
            size = np.abs(self._totals[owners[members[:, :1]]])
            fall, rise = (top_sums(line.clip(0), most) for line in (inward, outward))
            highs.append(np.maximum(size + rise, fall - size) ** 2)
            lows.append(-((size - fall).clip(0) ** 2))
        slip = self._moved + self._rest
        low = np.sqrt(max(-table_totals(lows, most)[-1], 0))
        return Range(low - slip, np.sqrt(table_totals(highs, most)[-1]) + slip)
