"""Plans many swaps at once among rows that interact, as those in one absorbed level do.

Dropping one of them changes the others' gains, so swaps that are ranked singly undo each other.
The plan is a pass of Kernighan and Lin's heuristic on the gains and their pairwise terms.
"""

from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.models.base import SharedLeverage
from zamrobust.question.targets import Target
from zamrobust.search.ranked_moves import Moves
from zamrobust.search.refits import Refits, Trial

_MOST_CANDIDATES = 4_000
"""On each side. The plan loops in Python, and further rows are seldom worth swapping."""
_PATIENCE = 6
"""How many swaps in a row may lose, in the hope that they open the way to a better one."""


class Exchange(NamedTuple):
    chosen: Ints
    profit: float
    """The predicted fall in the margin."""


def _joint_gains(
    refits: Refits, target: Target, trial: Trial, rows: Ints, sides: Floats, pairs: SharedLeverage
) -> Floats:
    """For each pair, what moving both rows adds to the gains of the single moves."""
    solution, (first, second, hats) = trial.solution.per_row(), pairs
    effects, mix = solution.effects(rows, with_variance=False), target.score_mix(solution)
    factors = effects.factors(sides)
    pulls, residuals = solution.pulls[rows], solution.residuals[rows]
    links, singles = factors[first] * factors[second] * hats, factors * effects.estimate
    crossed = links * (pulls[first] * residuals[second] + pulls[second] * residuals[first])
    # This is Woodbury's identity for two rows, which fails if they are all that a level has.
    echo = links * hats
    echo[echo > 0.5] = 0
    gains = mix.estimate * (crossed + echo * (singles[first] + singles[second])) / (1 - echo)
    for clusters in refits.estimand.clusterings if mix.variance else ():
        # The variance is quadratic in each cluster's sum of scores.
        codes = clusters.codes[rows]
        products = singles[first] * singles[second] * (codes[first] == codes[second])
        gains -= 2 * mix.variance * solution.curvature * products
    return np.asarray(gains)


def exchange(refits: Refits, target: Target, trial: Trial, moves: Moves) -> Exchange | None:
    """The best set of the same size that is found; None if the rows do not interact."""
    count = min(len(moves.drops), _MOST_CANDIDATES)
    rows = np.append(moves.drops[:count], moves.returns[:_MOST_CANDIDATES])
    pairs = trial.solution.shared_leverage(rows)
    if pairs is None or not len(pairs.hats):
        return None
    sides = np.where(np.arange(len(rows)) < count, 1.0, -1.0)
    terms, mates = _joint_gains(refits, target, trial, rows, sides, pairs), pairs.second
    starts = np.searchsorted(pairs.first, np.arange(len(rows) + 1)).tolist()
    gains = np.append(moves.gains[:count], -moves.costs[:_MOST_CANDIDATES])

    moved, total, best, kept = list[int](), 0.0, 0.0, 0
    for _ in range(min(count, len(rows) - count)):
        for offset, side in ((0, gains[:count]), (count, gains[count:])):
            row = offset + int(side.argmax())
            total, gains[row] = total + gains[row], -np.inf
            span = slice(starts[row], starts[row + 1])
            gains[mates[span]] += terms[span]
            moved.append(row)
        if total > best:
            best, kept = total, len(moved)
        elif len(moved) - kept > 2 * _PATIENCE:
            break
    return Exchange(np.setxor1d(trial.chosen, rows[moved[:kept]], assume_unique=True), best)
