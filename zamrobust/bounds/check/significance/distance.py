"""Bounds on sums as functions of T, a set's distance from the anchor.

A bound is an array with an entry for each point of a grid. Entry j holds for every set with
T ≤ `grid[j]`.
"""

import math

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints, row_slices
from zamrobust.bounds.check.kernel.eigenvalues import root_of_largest
from zamrobust.bounds.check.kernel.knapsack import Knapsack, best_choices, best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.models.algebra.qr import weighted_gram
from zamrobust.models.groups.partition import Partition

# As shares of the furthest distance. A shift grows as the root of T, so the points are squares.
_GRID = np.linspace(0, 1, 129)[1:] ** 2
# The bound on a sum of vectors is the least of three, which are tightest at these points.
_TIGHT_POINTS = (45, 75, 110)
# The bound on a kept sum is the greatest over these values of θ.
RATES = np.array([-0.5, 0, 0.2, 0.4, 0.6, 0.8, 1, 1.3, 3])
# What a settled unit costs, as a multiple of the furthest distance.
_OUT_OF_REACH = 8
# No sum or ratio of costs between these can overflow.
_COST_RANGE = (1e-100, 1e100)
# Among more pieces than this, those that cannot matter are screened out before sorting.
_MANY_PIECES = 2**15
# At least this many sides of parts pass that screen.
_FEW_SIDES = 128


class Distance:
    """T sums the `costs` of the units that change: those in just one of the set and the anchor.

    The anchor holds the units `inside`. Settled units never change, and are not counted.
    """

    def __init__(self, units: Partition, inside: Bools, costs: Floats, branch: Branch) -> None:
        require(inside.dtype == bool and inside.shape == costs.shape == (units.count,))
        require(_COST_RANGE[0] < costs.min() and costs.max() < _COST_RANGE[1])
        require((inside[branch.settled] == np.isin(branch.settled, branch.dropped)).all())
        self.units, self.inside, self.branch, self.count = units, inside, branch, branch.free
        self._anchored = np.flatnonzero(inside)
        self.steps = self._outward(branch.blanked(costs))
        """What dropping each unit adds to T."""
        self.of_nothing = -float(self.steps[self._anchored].sum())
        """The distance of the set that holds no free unit."""
        furthest = self.of_nothing + best_totals(self.steps, self.count)[-1]
        self.grid = _GRID * furthest * (1 + MARGIN)
        self.costs = branch.blanked(costs, _OUT_OF_REACH * furthest)

    def _outward(self, values: Floats) -> Floats:
        """What dropping each unit adds to the sum of the values of the units that change."""
        values = values.copy()
        values[self._anchored] *= -1
        return values

    def split(self, owners: Ints) -> Floats:
        """The costs of pieces of units: each unit's is shared equally among its pieces."""
        return np.asarray(self.costs[owners] / np.bincount(owners)[owners])

    def changed_sum(self, values: Floats) -> Floats:
        """An upper bound on the sum of the values of the units that change."""
        values = self.branch.blanked(values)
        by_count = values[self._anchored].sum() + best_totals(self._outward(values), self.count)[-1]
        return np.minimum(best_choices(values, self.costs, self.grid), by_count)

    def most(self, values: Floats) -> Floats:
        """An upper bound on the sum of the kept rows' values."""
        sums = self.units.sums(values)
        start = sums.sum() - sums[self._anchored].sum()
        return np.asarray(start + self.changed_sum(self._outward(-sums)))

    def least(self, values: Floats) -> Floats:
        """A lower bound on that sum."""
        return -self.most(-values)

    def furthest(self, values: Floats) -> Floats:
        """An upper bound on its absolute value."""
        return np.maximum(self.most(values), self.most(-values))

    def vector_sum(self, vectors: Floats, lengths: Floats, factors: Floats) -> Floats:
        """A bound on the length of Σ ±factor·vector over the units that change.

        `lengths` are those of the products.
        """
        lengths, grid = self.branch.blanked(lengths), self.grid
        bound, ratios = self.changed_sum(lengths), lengths / self.costs
        # In each direction, about this much of Σ length²/cost is to be expected.
        typical = 2 * (lengths @ ratios) / max(vectors.shape[1], 1)
        for at in _TIGHT_POINTS if bound[-1] > 0 else ():
            multiplier = min(max(bound[at], 0), math.sqrt(grid[at] * typical)) / (2 * grid[at])
            active = np.flatnonzero(ratios > multiplier)
            reach, charges = lengths[active], multiplier * self.costs[active]
            touch = np.maximum(2 * charges, reach / 2)
            curvature = np.where(reach <= touch, (reach - charges) / reach**2, 0.5 / touch)
            weights, gram = curvature * factors[active] ** 2, np.zeros((vectors.shape[1],) * 2)
            for block in row_slices(len(active), len(gram)):
                gram += weighted_gram(vectors.take(active[block], axis=0), weights[block])
            surplus = (touch / 2 - charges).sum() + root_of_largest(gram) ** 2
            np.minimum(bound, surplus + multiplier * grid, out=bound)
        return bound

    def squared_sums(self, parts: Partition, costs: Floats, highs: Floats, lows: Floats) -> Floats:
        """A bound on the sum over parts of the squared sum of the pieces that change.

        Each piece adds something between its `lows` ≤ 0 and its `highs` ≥ 0.
        """
        # By Cauchy and Schwarz, one side of a part has no surplus at a multiplier above its cap.
        caps = np.array([parts.sums(ends**2 / costs) for ends in (highs, lows)])
        require(np.isfinite(caps).all())
        enough = max(int(32 * self.grid[-1] * parts.count / costs.sum()), _FEW_SIDES)
        many = len(costs) > _MANY_PIECES and caps.size > enough
        floor = float(np.partition(caps.ravel(), -enough)[-enough]) if many else 0.0
        rising, falling = (
            np.flatnonzero(parts.spread(cap > floor) & (ends != 0))
            for cap, ends in zip(caps, (highs, lows), strict=True)
        )
        used, ends = np.append(rising, falling), np.append(highs[rising], lows[falling])
        if not len(used):
            return floor * self.grid
        knapsack = Knapsack(Partition(len(used), parts.codes[used]), costs[used], ends)
        worth, costs, lines = knapsack.corners(self.grid[-1])
        return best_choices(worth**2, costs, self.grid, lines, floor)

    def least_of_rate(self, rate: Floats | float) -> Floats:
        """The least value of rate·T between each point of the grid and the one before."""
        return np.asarray(
            rate * np.where(np.less(rate, 0), self.grid, np.append(0, self.grid[:-1]))
        )


class KeptSum:
    """Lower bounds on a sum over the kept rows, for each interval of the grid and each count."""

    def __init__(self, distance: Distance, values: Floats) -> None:
        sums, rates = distance.units.sums(values), RATES[:, None]
        start = sums.sum() - sums[distance.branch.dropped].sum()
        sums = distance.branch.blanked(sums)
        falls = [best_totals(sums + rate * distance.steps, distance.count) for rate in RATES]
        error = 2 * rounding(len(sums)) * np.abs(rates) * distance.grid[-1]
        self.lines = start - rates * distance.of_nothing - np.array(falls) - error
        """For each rate θ and each count, the least value of the sum less θ·T."""
        self.charges = distance.least_of_rate(rates)
        """For each rate and each interval, the least θ·T."""

    def least(self) -> Floats:
        """For the full count."""
        return np.asarray((self.lines[:, -1:] + self.charges).max(axis=0))

    def counts_above(self, levels: Floats) -> Ints:
        """For each interval, the most units that leave the sum above its level; −1 if none do."""
        require(np.isfinite(self.lines).all() and np.isfinite(levels).all())
        pairs = zip(self.lines, self.charges, strict=True)
        above = [np.searchsorted(-line, charge - levels) for line, charge in pairs]
        return np.asarray(np.max(above, axis=0) - 1)
