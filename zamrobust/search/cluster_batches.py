"""Spreads a large batch of moves over the clusters of a clustered standard error."""

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.question.targets import Target
from zamrobust.search.ranked_moves import Moves, ascending
from zamrobust.search.refits import Trial


def _sums_before(values: Floats, codes: Ints) -> Floats:
    """For each value, the sum of the earlier ones that have its code."""
    # Narrow codes are sorted in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")
    totals, sums = np.bincount(codes, values), np.empty_like(values)
    sums[order] = np.cumsum(values[order])
    return sums - values - (np.cumsum(totals) - totals)[codes]


def across_clusters(target: Target, trial: Trial, moves: Moves) -> Moves:
    """The moves ranked for a large batch, if the target needs a small clustered standard error.

    The variance is quadratic in each cluster's sum of scores. Ranked singly, the moves crowd into
    a few clusters and overshoot, so each is charged for those before it in its cluster.
    """
    solution = trial.solution
    price = 2 * target.score_mix(solution).variance * solution.curvature
    clusters = solution.clusters
    if price <= 0 or clusters is None:
        return moves
    shares = clusters.sums(solution.per_row().shares)

    def charged(rows: Ints, losses: Floats) -> tuple[Ints, Floats]:
        scores, codes = solution.per_row().estimate_scores[rows], clusters.codes[rows]
        losses = losses + price * np.maximum(scores * _sums_before(scores, codes), 0)
        order = ascending(losses)
        # The refit's residuals take back whatever all clusters lose in proportion.
        scores, own = scores[order], shares[codes[order]]
        total, along = np.cumsum(scores) - scores, np.cumsum(own * scores) - own * scores
        relief = scores * (along + total * (own - shares @ shares))
        return rows[order], losses[order] - price * relief

    drops, losses = charged(moves.drops, -moves.gains)
    return Moves(drops, -losses, *charged(moves.returns, moves.costs))
