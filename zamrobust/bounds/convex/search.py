"""Chooses radii, multipliers, cells and counts to try. Every trial is a proof by itself."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.convex.deletions import Deletions
from zamrobust.bounds.convex.frame import ShiftFrame, SplitDesign

# A dummy becomes a cell if a share of the count, the first number, can move its intercept by a
# stride. A row gets a cell to itself if its leverage among the rest exceeds the second.
_RULES = ((0.25, 1.0), (1.0, 1.0), (0.0, np.inf), (2.5, 0.15))
_SPARE = 1.0
_LEAST_SPARE = 4
_PRECISION = 0.01
_PATIENCE = 3
# The quick proof stops at this share of the smallest count that it knows to be out of reach.
_ENOUGH = 0.65
# It also stops at a trial that proves this share of its count.
_NEAR = 0.85


class Outcome(NamedTuple):
    """Deletions of fewer than `limit` units are ruled out. `hope` is a guess at the best limit."""

    limit: float
    hope: float


def below(limit: float, count: int) -> int:
    """The largest whole number that is less than `limit`, and no more than `count`."""
    return math.ceil(min(limit, count + 1)) - 1


def climb(trial: Callable[[int], Outcome], count: float, proved: int, deletions: Deletions) -> int:
    """Raise `proved`, the largest number of deletions that is ruled out, starting at `count`."""
    failed, patience = deletions.most + 1, _PATIENCE * deletions.effort.thorough
    for _ in range(deletions.effort.trials):
        if failed - proved <= max(1, _PRECISION * proved) or (proved and deletions.work.left <= 0):
            break
        tried = int(np.clip(count, proved + 1, failed - 1))
        limit, hope = trial(tried)
        proved = max(proved, below(limit, deletions.most))
        if patience and 0.7 * tried < limit <= tried:
            # Each trial tunes the next, so a near miss may yet succeed.
            patience -= 1
        elif limit <= tried:
            failed = tried
            if limit > _NEAR * tried and not deletions.effort.thorough:
                break
        elif (hope < 1.15 * limit or proved > _ENOUGH * failed) and not deletions.effort.thorough:
            break
        count = max(0.45 * tried + 0.55 * min(hope, 2.5 * tried), 1.02 * proved * (limit > tried))
        if limit <= tried and hope < 1.1 * limit and limit > 0.6 * tried:
            count = 1.1 * limit
        count = max(count, (2 * proved + failed) / 3 if limit <= proved else 0)
        count = min(count, (proved + 2 * failed) / 3 if failed <= deletions.most else failed)
    return proved


def geometries(
    design: SplitDesign,
    deletions: Deletions,
    score: Floats,
    stride: float,
    count: float,
    exact: bool,
) -> Iterator[tuple[ShiftFrame, ShiftFrame]]:
    """Distinct choices of cells for about `count` deletions, as in `SplitDesign.frames`."""
    plain, units, weights = design.plain, deletions.codes, design.weights

    def is_fragile(rows: Ints, count: float) -> bool:
        """Whether so many deletions can move these rows' intercept by a stride."""
        tops = []
        for values in (score[rows], -score[rows], weights[rows]):
            sums = values if deletions.groups is None else np.bincount(units[rows], values)
            tops.append(top_sums(sums.clip(0), math.ceil(count))[-1])
        left = weights[rows].sum() - tops[2]
        one_sided = min(tops[:2]) <= 0.05 * max(tops[:2])
        return bool(one_sided or not left > max(0.1 * tops[2], max(tops[:2]) / stride))

    rows = deletions.rows(count)
    spare = _LEAST_SPARE + _SPARE * rows
    leverage = weights * plain.whitened(weights, rows).lengths ** 2
    tried: list[Ints] = []
    for share, highest in _RULES:
        chosen = [
            each for each in design.controls.dummies if share and is_fragile(each, share * count)
        ]
        free = leverage.copy()
        for members in chosen:
            free[members] = 0
        outliers = largest(free, int(spare))
        outliers = outliers[free[outliers] > max(highest, 3 * np.median(leverage))]
        codes = design.cells(chosen, outliers, 0 if exact or np.isinf(highest) else 2 * spare)
        if not any(np.array_equal(codes, old) for old in tried):
            tried.append(codes)
            if frames := design.frames(codes):
                yield frames
