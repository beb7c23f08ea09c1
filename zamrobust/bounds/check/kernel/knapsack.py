"""The knapsack bound: the most that items of a limited total cost can be worth.

Take the items in order of value over cost, and a fraction of the last. Where each costs 1, that is
the sum of the largest values. Where only one item of a line may be taken, the items are first
replaced by the steps of the line's least concave majorant.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from zamrobust.arrays import Floats, Ints, largest, ratio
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
    items: list[Floats] = [np.zeros(0)]
    for table in rising:
        steps = np.diff(table)
        uneven = np.flatnonzero((steps[:, 1:] > steps[:, :-1]).any(axis=1))
        rises, lines = steps[uneven].ravel(), np.repeat(uneven, steps.shape[1])
        evened, lift = _concave_steps(lines, np.ones(len(lines)), rises)
        steps[uneven] = evened.reshape(len(uneven), steps.shape[1])
        start += float(table[:, 0].sum()) + lift
        size += float(np.abs(table[:, [0, -1]]).sum())
        items.append(steps.ravel())
    values = np.concatenate(items)
    return start + best_totals(values, most) + rounding(len(values)) * size


def best_choices(
    values: Floats, costs: Floats, budgets: Floats, lines: Ints | None = None, floor: float = 0.0
) -> Floats:
    """For each budget, a bound on the total value of at most one item from each line.

    Without `lines`, each item is a line by itself. The bound also covers any further items whose
    value is at most `floor` times their cost.
    """
    require(np.isfinite(values.sum() + costs.sum()))
    most, lift = budgets.max(), 0.0
    floor = max(floor, _marginal_ratio(values, costs, lines, most))
    live = np.flatnonzero(values > floor * costs)
    values, costs = values[live], costs[live]
    require((costs > 0).all())
    if lines is not None:
        lines, costs, rises = _rising_steps(lines[live], costs, values)
        values, lift = _concave_steps(lines, costs, rises)
    # One item that fills the largest budget stands in for all those at the floor or below.
    values, costs = np.append(values, floor * most), np.append(costs, most)
    together = Partition(len(costs), np.zeros(len(costs), dtype=np.intp))
    return np.asarray(Knapsack(together, costs, values).best(1, budgets[None])[0] + lift)


def _marginal_ratio(values: Floats, costs: Floats, lines: Ints | None, budget: float) -> float:
    """A floor that loses nothing: the lines' steepest items fill the budget at this ratio."""
    ratios = ratio(values, costs)
    if lines is not None:
        by_line = Partition(len(lines), lines)
        steepest = by_line.maxima(ratios)
        heads = np.flatnonzero(ratios == steepest[lines])
        ratios, costs = steepest, Partition(len(heads), lines[heads]).pick(costs[heads])
    order = largest(ratios, int(budget / costs.min(where=costs > 0, initial=budget)) + 1)
    filled = order[costs[order].cumsum() >= budget]
    return float(ratios[filled].max(initial=0))


def _rising_steps(lines: Ints, costs: Floats, values: Floats) -> tuple[Ints, Floats, Floats]:
    """Line by line, the cost and value that each item adds to the best of the cheaper ones."""
    order = np.lexsort((-values, costs, lines))
    # Complex numbers compare by their real parts first, so the maximum restarts with each line.
    best = np.maximum.accumulate(lines[order] + 1j * values[order])
    order = order[np.diff(best, prepend=-1) != 0]
    lines, costs, values = lines[order], costs[order], values[order]
    follows = np.diff(lines, prepend=-1) == 0
    return lines, costs - follows * np.roll(costs, 1), values - follows * np.roll(values, 1)


def _concave_steps(lines: Ints, runs: Floats, rises: Floats) -> tuple[Floats, float]:
    """The rises of each line's least concave majorant over the same runs. `lines` does not fall.

    The number is how far the results must be lifted in all to lie above the lines. It is zero but
    for rounding, and makes a bound hold whatever the isotonic regression returns.
    """
    if not len(lines):
        return rises, 0.0
    heads = np.diff(lines, prepend=-1) > 0
    starts, ranks = np.flatnonzero(heads), np.cumsum(heads) - 1
    steepest = np.add.reduceat(rises, starts) / runs[starts]
    # With the majorants' slopes scaled to [0, 1] and set ever lower, the lines never mix.
    apart = rises / runs / steepest[ranks] - 2 * ranks
    edges = isotonic_regression(apart, weights=runs, increasing=False).blocks
    slopes = np.add.reduceat(rises, edges[:-1]) / np.add.reduceat(runs, edges[:-1])
    evened = np.repeat(slopes, np.diff(edges)) * runs
    excess = running_sums(rises - evened)
    lifts = np.maximum.reduceat(excess[1:], starts) - excess[starts]
    return evened, float(lifts.clip(0).sum())


class Knapsack:
    """Items with positive costs, and one knapsack for each of the `parts`."""

    def __init__(self, parts: Partition, costs: Floats, values: Floats) -> None:
        require((costs > 0).all())
        ratios = values / costs
        order = parts.descending(ratios) if parts.count > 1 else np.argsort(-ratios)
        self._sizes, self._values, self._own_costs = parts.sizes, values[order], costs[order]
        self._costs = running_sums(self._own_costs)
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

    def corners(self, budget: float) -> tuple[Floats, Floats, Ints]:
        """The worth, cost and part of both sides' corners, up to the first past the `budget`."""
        parts = np.repeat(np.arange(len(self._sizes)), self._sizes)
        worth, places = running_sums(self._values), np.arange(len(parts))
        low = np.where(self._values > 0, self._starts[parts], places)
        high = np.where(self._values > 0, places + 1, self._ends[parts])
        costs = self._costs[high] - self._costs[low] - self._cost_error
        near = costs - self._own_costs <= budget
        totals = np.abs(worth[high] - worth[low]) + self._value_error
        return totals[near], np.maximum(costs, self._own_costs)[near], parts[near]
