"""The knapsack bound: the most that items of a limited total cost can be worth.

Take the items in order of value over cost, and a fraction of the last. Where each costs 1, that is
the sum of the largest values.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.models.groups.partition import Partition


def running_sums(values: Floats) -> Floats:
    """Along the last axis, the sums of the first 0, 1, 2, ... values."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    return sums


def top_sums(values: Floats, most: int) -> Floats:
    """Along the last axis, the sum of the j largest values, for j from 0 to `most` or the length.

    The caller allows for the rounding of these sums.
    """
    length = values.shape[-1]
    if length > 4 * most > 0:
        values = np.partition(values, length - most)[..., -most:]
    return running_sums(np.sort(values)[..., ::-1][..., :most])


def best_totals(values: Floats, most: int) -> Floats:
    """For each j from 0 to `most`, the most that j values or fewer add up to."""
    totals = np.maximum.accumulate(top_sums(values, most))
    return np.append(totals, np.full(most + 1 - len(totals), totals[-1]))


def table_totals(tables: list[Floats], most: int) -> Floats:
    """For each k up to `most`, a bound on a sum of one entry from each line of the tables.

    Column j of a line costs j, and the costs add up to k or less. The bounds are concave in k.
    """
    rising = [np.maximum.accumulate(table[:, : most + 1], axis=1) for table in tables]
    if not all(np.isfinite(table).all() for table in rising):
        return np.full(most + 1, np.inf)
    start, size = 0.0, 0.0
    steps: list[Floats] = [np.zeros(0)]
    for table in rising:
        slopes = _concave_slopes(np.diff(table))
        # Each line starts high enough to lie above its table, whatever the slopes are.
        start += float((table - running_sums(slopes)).max(axis=1).sum())
        size += float(np.abs(table[:, [0, -1]]).sum())
        steps.append(slopes.ravel())
    items = np.concatenate(steps)
    return start + best_totals(items, most) + rounding(len(items)) * size


def _concave_slopes(steps: Floats) -> Floats:
    """For each line of steps that are not negative, the slopes of its least concave majorant."""
    uneven = np.flatnonzero((steps[:, 1:] > steps[:, :-1]).any(axis=1))
    if not len(uneven):
        return steps
    lines = steps[uneven]
    # Scaled to [0, 1] and set ever lower, all lines are pooled in one call and never mix.
    apart = lines / lines.max(axis=1, keepdims=True) - 2 * np.arange(len(lines))[:, None]
    edges = isotonic_regression(apart.ravel(), increasing=False).blocks
    widths, slopes = np.diff(edges), steps.copy()
    means = np.add.reduceat(lines.ravel(), edges[:-1]) / widths
    slopes[uneven] = np.repeat(means, widths).reshape(lines.shape)
    return slopes


def line_above(totals: Floats, multiplier: float) -> float:
    """The least intercept for which intercept + multiplier·k lies above `totals` at every k."""
    return float((totals - multiplier * np.arange(len(totals))).max())


class Knapsack:
    """Items with positive costs, and one knapsack for each of the `parts`."""

    def __init__(self, parts: Partition, costs: Floats, values: Floats) -> None:
        require((costs > 0).all())
        order = parts.descending(values / costs)
        self._sizes, self._values = parts.sizes, values[order]
        self._costs = running_sums(costs[order])
        self._ends = np.cumsum(parts.sizes)
        self._starts = self._ends - parts.sizes
        self._cost_error = rounding(len(costs)) * self._costs[-1]
        self._value_error = rounding(len(costs)) * np.abs(values).sum()

    def best(self, side: int, budgets: Floats) -> Floats:
        """Bounds on Σ side·value, where `side` is ±1. Each part has a line of `budgets`."""
        worth = running_sums(np.maximum(side * self._values, 0))
        first, last = (ends[:, None] for ends in (self._starts, self._ends)[::side])
        reached = side * budgets + (self._costs[first] + side * self._cost_error)
        (np.minimum if side > 0 else np.maximum)(reached, self._costs[last], out=reached)
        gained = np.abs(np.interp(reached, self._costs, worth) - worth[first])
        return np.asarray(gained + self._value_error)

    def corners(self) -> tuple[Floats, Floats, Ints, Floats]:
        """For each corner of the two sides' bounds: its worth, cost, part and previous cost."""
        parts = np.repeat(np.arange(len(self._sizes)), self._sizes)
        worth, places = running_sums(self._values), np.arange(len(parts))
        low = np.where(self._values > 0, self._starts[parts], places)
        high = np.where(self._values > 0, places + 1, self._ends[parts])
        costs = (self._costs[high] - self._costs[low] - self._cost_error).clip(0)
        before = (costs - np.diff(self._costs) - self._cost_error).clip(0)
        return np.abs(worth[high] - worth[low]) + self._value_error, costs, parts, before
