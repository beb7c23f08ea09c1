"""The knapsack bound at many budgets at once, with at most one item from each line.

For any multiplier ν ≥ 0, a choice that costs at most T is worth at most ν·T, plus each line's
largest surplus value − ν·cost among the items that T can buy.
"""

import numpy as np

from zamrobust.arrays import Floats, Ints, largest, ratio
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN

# The bound is the least over these steps from the lowest multiplier to the highest.
_STEPS = np.linspace(0, 1, 12)
# Of fewer items than this, none is worth discarding.
FEW_ITEMS = 128
# The items that are not discarded can use up the highest budget this many times.
_SPARE_BUDGETS = 4
_BATCH = 2**15


class GradedKnapsack:
    """`budgets` rise. No unit of which the items are made costs less than `cheapest`."""

    def __init__(self, budgets: Floats, cheapest: float) -> None:
        self._budgets, self._cheapest = budgets, cheapest

    def best(
        self,
        values: Floats,
        costs: Floats,
        lines: Ints | None = None,
        needs: Floats | None = None,
        floor: float = 0.0,
    ) -> Floats:
        """For each budget, a bound on the total value. No multiplier is below the `floor`.

        Without `lines`, each item is a line by itself. An item is on offer once the budget reaches
        what it `needs`, which is its cost by default.
        """
        require(np.isfinite(values.sum() + costs.sum()))
        budgets, size = self._budgets, len(self._budgets)
        least = max(self._least_multiplier(values, costs, lines), floor)
        # No other item has a surplus at that multiplier, or at a higher one.
        live = np.flatnonzero(values > least * costs)
        places = budgets.searchsorted((costs if needs is None else needs)[live] * (1 - MARGIN))
        order = np.flatnonzero(places < size)
        if lines is not None:
            order = order[np.argsort((lines[live] * size + places)[order], kind="stable")]
        live, places = live[order], places[order]
        values, costs = values[live], costs[live]
        multipliers = self._multipliers(values, costs, least)
        bound: Floats = np.full(size, np.inf)
        while len(multipliers):
            # Few items meet all the multipliers at once. Many thin out as the multiplier rises.
            step = _BATCH // (len(live) + 1) + 1
            batch, multipliers = multipliers[:step, None], multipliers[step:]
            surplus = (values - batch * costs).ravel()
            gaining = np.flatnonzero(surplus > 0)
            turn = gaining // max(len(live), 1)
            at, surplus = gaining - turn * len(live), surplus[gaining]
            if lines is not None:
                surplus = _records(surplus, turn * (lines[live[-1:]] + 1) + lines[live[at]])
            sums = np.bincount(turn * size + places[at], surplus, len(batch) * size)
            sums = sums.reshape(-1, size).cumsum(axis=1) + batch * budgets
            np.minimum(bound, sums.min(axis=0), out=bound)
            if len(multipliers):
                at = at[turn == len(batch) - 1]
                live, places, values, costs = live[at], places[at], values[at], costs[at]
        return bound * (1 + MARGIN)

    def _multipliers(self, values: Floats, costs: Floats, least: float) -> Floats:
        """Rising, from the `least` to the one at which no item has a surplus."""
        steepest = ratio(values, costs).max(initial=0.0)
        if not steepest > least:
            return np.array([least])
        flattest = max(min(values.max() / self._budgets[-1], steepest) / 4, least)
        return np.append(least, flattest * (steepest / flattest) ** _STEPS)

    def _least_multiplier(self, values: Floats, costs: Floats, lines: Ints | None) -> float:
        """The smallest multiplier worth trying. Any that is not negative gives a valid bound."""
        budget = self._budgets[-1]
        enough = max(int(budget / self._cheapest), FEW_ITEMS)
        if len(values) <= (enough if lines is None else 16 * FEW_ITEMS):
            return 0.0
        ratios = values / np.maximum(costs, MARGIN * self._cheapest)
        if lines is None:
            ratios.partition(-enough)
            return max(float(ratios[-enough]), 0.0)
        best, spent = np.zeros((2, lines.max() + 1))
        np.maximum.at(best, lines, ratios)
        heads = np.flatnonzero(ratios == best[lines])
        spent[lines[heads]] = costs[heads].clip(max=budget / _SPARE_BUDGETS)
        order = largest(best, _SPARE_BUDGETS * enough)
        last = np.searchsorted(spent[order].cumsum(), _SPARE_BUDGETS * budget)
        return float(best[order[last]]) if last < len(order) else 0.0


def _records(values: Floats, lines: Ints) -> Floats:
    """By how much each positive value beats the earlier ones of its line. `lines` does not fall."""
    # Complex numbers compare by their real parts first, so the maximum restarts with each line.
    best = np.maximum.accumulate(lines + 1j * values).imag
    records = best.copy()
    records[1:] -= best[:-1] * (lines[1:] == lines[:-1])
    return records
