"""Bounds as functions of T, a set's distance from the anchor (Lemmas 2 and 3).

A bound is an array with an entry for each point of a grid. Entry j holds for every set with
T ≤ `grid[j]`.
"""

import math
from functools import cached_property

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints, largest, ratio
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.significance.frame import spectral_root
from zamrobust.bounds.significance.knapsack import Knapsack
from zamrobust.bounds.significance.parts import Parts
from zamrobust.bounds.significance.settled import NOTHING_SETTLED, Settled
from zamrobust.models.qr import weighted_gram

_GRID = np.linspace(0, 1, 129)[1:] ** 2
_PRICES = np.linspace(0, 1, 12)
_FEWEST_OFFERS = 128
_SPARE_BUDGETS = 4
_BATCH = 2**15
_OUT_OF_REACH = 8
_AIMS = (45, 75, 110)
_RATES = np.array([-0.5, 0, 0.2, 0.4, 0.6, 0.8, 1, 1.3, 3])


def _records(values: Floats, lines: Ints) -> Floats:
    """By how much each positive value beats the earlier ones of its line. `lines` does not fall."""
    # Complex numbers compare by their real parts first, so the maximum restarts with each line.
    best = np.maximum.accumulate(lines + 1j * values).imag
    records = best.copy()
    records[1:] -= best[:-1] * (lines[1:] == lines[:-1])
    return records


def _gram_of(vectors: Floats, chosen: Ints, weights: Floats) -> Floats:
    """The weighted Gram matrix of the chosen vectors, which are copied a batch at a time."""
    gram = np.zeros((vectors.shape[1],) * 2)
    for start in range(0, len(chosen), _BATCH):
        batch = slice(start, start + _BATCH)
        gram += weighted_gram(vectors.take(chosen[batch], axis=0), weights[batch])
    return gram


class Distance:
    """T is the sum of the `costs` of the units that change: those in just one of the two sets.

    The anchor must agree with what is `settled`. Those units never change, and are not counted.
    """

    def __init__(
        self,
        units: Parts,
        inside: Bools,
        costs: Floats,
        count: int,
        settled: Settled = NOTHING_SETTLED,
    ) -> None:
        self.units, self.inside, self.count, self.settled = units, inside, count, settled
        self._anchored = np.flatnonzero(inside)
        self.steps = self._outward(settled.blanked(costs))
        """What dropping each unit adds to T."""
        self.of_nothing = -float(self.steps[self._anchored].sum())
        self.grid = _GRID * (self.of_nothing + top_sums(self.steps, count).max()) * (1 + 1e-9)
        self.costs = settled.blanked(costs, _OUT_OF_REACH * self.grid[-1])
        self.below = np.append(0, self.grid[:-1])
        self._cheapest = float(self.costs.min())

    def _outward(self, values: Floats) -> Floats:
        """What dropping each unit adds to the sum of the values of the units that change."""
        values = values.copy()
        values[self._anchored] *= -1
        return values

    @cached_property
    def signs(self) -> Floats:
        """How each row enters a sum over the kept rows when its unit changes."""
        return self.units.spread(np.where(self.inside, 1.0, -1.0))

    def _least_price(self, values: Floats, costs: Floats, lines: Ints | None) -> float:
        """A price at which more is on offer than any T can buy, so that a lower one gains little.

        It is zero if the offers are few. Any price gives a valid bound.
        """
        enough = max(int(self.grid[-1] / self._cheapest), _FEWEST_OFFERS)
        if lines is None and len(values) > enough:
            ratios = values / np.maximum(costs, 1e-9 * self._cheapest)
            ratios.partition(-enough)
            return max(float(ratios[-enough]), 0.0)
        if lines is None or len(values) <= 16 * _FEWEST_OFFERS:
            return 0.0
        ratios = values / np.maximum(costs, 1e-9 * self._cheapest)
        best, spent = np.zeros((2, lines.max() + 1))
        np.maximum.at(best, lines, ratios)
        heads = np.flatnonzero(ratios == best[lines])
        spent[lines[heads]] = costs[heads].clip(max=self.grid[-1] / _SPARE_BUDGETS)
        order = largest(best, _SPARE_BUDGETS * enough)
        last = np.searchsorted(spent[order].cumsum(), _SPARE_BUDGETS * self.grid[-1])
        return float(best[order[last]]) if last < len(order) else 0.0

    def shared_out(
        self,
        values: Floats,
        costs: Floats,
        lines: Ints | None = None,
        needs: Floats | None = None,
        floor: float = 0.0,
    ) -> Floats:
        """A bound on a sum of at most one value from each line, whose costs total at most T.

        Without `lines`, each value is a line by itself. A value is on offer once T reaches what it
        `needs`, which is its cost by default. No price is below the `floor`.
        """
        size, least = len(self.grid), max(self._least_price(values, costs, lines), floor)
        # No other value has a surplus at that price, or at a higher one.
        live = np.flatnonzero(values > least * costs)
        places = self.grid.searchsorted((costs if needs is None else needs)[live] * (1 - 1e-9))
        order = np.flatnonzero(places < size)
        if lines is not None:
            order = order[np.argsort((lines[live] * size + places)[order], kind="stable")]
        live, places = live[order], places[order]
        values, costs = values[live], costs[live]
        prices = np.array([least])
        steepest = ratio(values, costs).max(initial=0.0)
        if steepest > least:
            flattest = max(min(values.max() / self.grid[-1], steepest) / 4, least)
            prices = np.append(least, flattest * (steepest / flattest) ** _PRICES)
        bound = np.full(size, np.inf)
        while len(prices):
            # Few values meet all the prices at once. Many thin out as the price rises.
            step = _BATCH // (len(live) + 1) + 1
            batch, prices = prices[:step, None], prices[step:]
            surplus = (values - batch * costs).ravel()
            gaining = np.flatnonzero(surplus > 0)
            turn = gaining // max(len(live), 1)
            at, surplus = gaining - turn * len(live), surplus[gaining]
            if lines is not None:
                surplus = _records(surplus, turn * (lines[live[-1:]] + 1) + lines[live[at]])
            sums = np.bincount(turn * size + places[at], surplus, len(batch) * size)
            sums = sums.reshape(-1, size).cumsum(axis=1) + batch * self.grid
            np.minimum(bound, sums.min(axis=0), out=bound)
            if len(prices):
                at = at[turn == len(batch) - 1]
                live, places, values, costs = live[at], places[at], values[at], costs[at]
        return bound

    def total(self, values: Floats) -> Floats:
        """A bound on the sum of the values of the units that change."""
        values = self.settled.blanked(values)
        by_count = values[self._anchored].sum() + top_sums(self._outward(values), self.count).max()
        return np.minimum(self.shared_out(values, self.costs), by_count)

    def most(self, values: Floats) -> Floats:
        """A bound on the sum of the kept rows' values."""
        changes = self._outward(-self.units.sums(values))
        return np.asarray(changes[self._anchored].sum() - changes.sum() + self.total(changes))

    def furthest(self, values: Floats) -> Floats:
        """A bound on the absolute value of that sum."""
        return np.maximum(self.most(values), self.most(-values))

    def longest(self, vectors: Floats, lengths: Floats, factors: Floats) -> Floats:
        """A bound on the length of Σ ±factor·vector over the units that change (Lemma 3).

        `lengths` are those of the products.
        """
        lengths = self.settled.blanked(lengths)
        bound = self.total(lengths)
        if not bound[-1] > 0:
            return bound
        fee = 4 * self.grid[-1] / self.count
        charged = self.costs + fee
        charged[self._anchored] = self.costs[self._anchored]
        for costs, grid, aims in [
            (self.costs, self.grid, _AIMS),
            (charged, self.grid + fee * self.count, _AIMS[-1:]),
        ]:
            ratios = lengths / costs
            spread = 2 * (lengths @ ratios) / max(vectors.shape[1], 1)
            for at in aims:
                price = min(bound[at], math.sqrt(grid[at] * spread)) / (2 * grid[at])
                active = np.flatnonzero(ratios > price)
                reach, tolls = lengths[active], price * costs[active]
                touch = np.maximum(2 * tolls, reach / 2)
                curvature = np.where(reach <= touch, (reach - tolls) / reach**2, 0.5 / touch)
                gram = _gram_of(vectors, active, curvature * factors[active] ** 2)
                surplus = (touch / 2 - tolls).sum() + spectral_root(gram) ** 2
                np.minimum(bound, surplus + price * grid, out=bound)
        return bound

    def squared_sums(self, parts: Parts, costs: Floats, highs: Floats, lows: Floats) -> Floats:
        """A bound on the sum over parts of the squared sum of the pieces that change.

        Each piece adds something between its `lows` ≤ 0 and its `highs` ≥ 0.
        """
        # By Cauchy and Schwarz, one side of a part has no surplus at a price above its cap.
        caps = np.array([parts.sums(ends**2 / costs) for ends in (highs, lows)])
        enough = max(int(32 * self.grid[-1] * parts.count / costs.sum()), _FEWEST_OFFERS)
        many = len(costs) > _BATCH and caps.size > enough
        floor = float(np.partition(caps.ravel(), -enough)[-enough]) if many else 0.0
        rising, falling = (
            np.flatnonzero(parts.spread(cap > floor) & (ends != 0))
            for cap, ends in zip(caps, (highs, lows), strict=True)
        )
        used, ends = np.append(rising, falling), np.append(highs[rising], lows[falling])
        if not len(used):
            return floor * self.grid
        knapsack = Knapsack(Parts(len(used), parts.codes[used]), costs[used], ends)
        worth, costs, lines, before = knapsack.corners()
        return self.shared_out(worth**2, costs, lines, before, floor)

    def split(self, owners: Ints) -> Floats:
        """The costs of pieces of units: each unit's is shared equally among its pieces."""
        return np.asarray(self.costs[owners] / np.bincount(owners)[owners])


class KeptSum:
    """Lower bounds on a sum over the kept rows. Entry j is for `below[j]` ≤ T ≤ `grid[j]`."""

    def __init__(self, distance: Distance, values: Floats) -> None:
        sums, self.rates = distance.units.sums(values), _RATES[:, None]
        start = sums.sum() - sums[distance.settled.dropped].sum()
        sums = distance.settled.blanked(sums)
        falls = [top_sums(sums + rate * distance.steps, distance.count) for rate in _RATES]
        self._starts = (
            start - self.rates * distance.of_nothing - np.maximum.accumulate(falls, axis=1)
        )
        self.charges = self.rates * np.where(self.rates < 0, distance.grid, distance.below)
        """For each rate θ, the least θ·T in each interval."""

    def lines(self, count: int) -> Floats:
        """For each rate θ, the least value of the sum less θ·T, for up to `count` units."""
        return np.asarray(self._starts[:, count])

    def least(self, count: int) -> Floats:
        return np.asarray((self.lines(count)[:, None] + self.charges).max(axis=0))
