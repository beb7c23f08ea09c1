"""The meat lemma: bounds on the length of the clusters' scores, after any deletion and shift."""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import Floats, ratio
from zamrobust.bounds.check.convex.shift_frames import ShiftFrame
from zamrobust.bounds.check.convex.thresholds import Range
from zamrobust.bounds.check.kernel.eigenvalues import root_of_largest
from zamrobust.bounds.check.kernel.knapsack import best_totals, table_totals, top_sums
from zamrobust.models.groups.partition import Partition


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
        clusters: Partition,
    ) -> None:
        self._scores, self._clusters, self._totals = scores, clusters, clusters.sums(scores)
        self._moves = rest + sum(np.abs(by) * frame.lengths for by, frame in (*linear, bent))
        moves = [clusters.products(factor, frame.rows) for factor, frame in linear]
        self._along = sum(float(np.linalg.norm(self._totals @ move)) for move in moves)
        self._moved = sum(root_of_largest(move.T @ move) for move in moves)
        # Cauchy-Schwarz within each cluster turns the bends into one quadratic form.
        bend, frame = bent
        sizes = clusters.spread(clusters.sums(bend * frame.lengths))
        form = frame.most_form(ratio(bend, frame.lengths) * sizes)
        self._rest = float(np.sqrt(form) + np.linalg.norm(clusters.sums(rest)))

    def lengths(self, units: Partition, count: int) -> Range:
        pieces = self._clusters.pieces(units)
        scores, moves = pieces.sums(self._scores), pieces.sums(self._moves)
        holders = pieces.within(units)
        if pieces.count == self._clusters.count:
            return self._without_clusters(holders.sums((np.abs(scores) + moves) ** 2), count)
        most = int(best_totals(1.0 * holders.sizes, count)[-1])
        return self._without_pieces(pieces.within(self._clusters), scores, moves, most)

    def _without_clusters(self, unit_squares: Floats, count: int) -> Range:
        """A deletion of whole clusters only takes terms out of the sum of squares."""
        squares = float(self._totals @ self._totals)
        high = np.sqrt(squares + 2 * self._along + self._moved**2) + self._rest
        whole = max(np.sqrt(max(squares - 2 * self._along, 0)) - self._rest, 0)
        return Range(np.sqrt(max(whole**2 - best_totals(unit_squares, count)[-1], 0)), high)

    def _without_pieces(self, owners: Partition, scores: Floats, moves: Floats, most: int) -> Range:
        """Up to `most` pieces go, each of which is part of one cluster."""
        signed = owners.spread(np.where(self._totals < 0, -1, 1)) * scores
        layout = [owners.lines(values, 0) for values in (moves + signed, moves - signed)]
        highs, lows = [], []
        for (clusters, _), inward, outward in zip(owners.stacks, *layout, strict=True):
            size = np.abs(self._totals[clusters, None])
            fall, rise = (top_sums(line.clip(0), most) for line in (inward, outward))
            highs.append(np.maximum(size + rise, fall - size) ** 2)
            lows.append(-((size - fall).clip(0) ** 2))
        low, high = -table_totals(lows, most)[-1], table_totals(highs, most)[-1]
        moved = self._moved + self._rest
        return Range(np.sqrt(max(low, 0)) - moved, np.sqrt(high) + moved)
