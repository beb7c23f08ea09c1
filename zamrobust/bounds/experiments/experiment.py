"""The fewest drops that overturn a contrast of cell means. The proofs are in docs/proofs.md.

This covers two-arm and multi-arm experiments and the 2×2 difference-in-differences. The squared
standard error is a multiple of U·W, where U and W are sums over cells. Replacing √(UW) by a
linear function of U and W leaves a sum of one curve for each cell.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import CALL_COST, SORTING, SORTING_TABLE, Budget
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.experiments.allocation import cheapest
from zamrobust.bounds.experiments.sorted_cell import Choice, SortedCell
from zamrobust.bounds.experiments.weighted_cell import WeightedCell
from zamrobust.bounds.proof import Proof

Cell = SortedCell | WeightedCell

_MAX_ROUNDS_TO_LOSE = 30
"""Every round gives a valid bound, so this only ends an iteration that does not settle."""
_STRETCH = 1.125
"""Tables reach only this factor past the current bound, as their cost grows with their length."""


@dataclass(frozen=True)
class Goal:
    """direction × (estimate − null) + side × multiplier(k) × se > 0 after k drops.

    `side` is 0 for the sign, −1 to gain significance and +1 to lose it. The multiplier joins the
    critical value and the small-sample factor, which se leaves out (so a classical se² is the sum
    of squares times Σ c²/n). It must not fall as k grows.
    """

    direction: int
    null: float
    side: int = 0
    multiplier: Callable[[int], float] = lambda _: 0.0


class Experiment:
    """The estimate Σⱼ coefficients[j] × (mean outcome of the rows with code j).

    `covariance` is "classical", "HC0", "HC2" or "HC3"; the last two need equal weights. The
    sign needs none. Weights must be positive. No set may empty a cell.
    """

    def __init__(
        self,
        outcome: Floats,
        codes: Ints,
        coefficients: Floats,
        weights: Floats | None,
        covariance: str | None,
        limit: int,
        budget: Budget,
    ) -> None:
        self._members = [np.flatnonzero(codes == code) for code in range(len(coefficients))]
        self._coefficients = coefficients
        self._limit = limit
        self._covariance = covariance or "classical"
        self._budget = budget
        self._weights = None if weights is None else [weights[rows] for rows in self._members]
        self._outcomes = [outcome[rows].astype(float) for rows in self._members]
        self._centres = np.array(
            [
                np.average(values, weights=self._weights[cell] if self._weights else None)
                for cell, values in enumerate(self._outcomes)
            ]
        )
        for values, centre in zip(self._outcomes, self._centres, strict=True):
            values -= centre
        self._ordered = [np.sort(values) for values in self._outcomes] if weights is None else []
        self._cells: dict[int, list[Cell]] = {}
        self._crossings: dict[Goal, Proof] = {}

    def prove(self, goal: Goal, limit: int | None = None) -> Proof:
        """A lower bound, of at most one past the limit, and the smallest set seen on the way."""
        limit = self._limit if limit is None else min(limit, self._limit)
        # Crossing the null is needed to gain significance, and is enough to lose it.
        crossing = Goal(goal.direction, goal.null)
        if crossing not in self._crossings:
            self._crossings[crossing] = self._solve(crossing, self._limit, 1)
        if not goal.side:
            return self._crossings[crossing]
        if self._covariance != "classical":
            # Each cell gives a scale of one, so W is the number of cells.
            multiplier, root = goal.multiplier, math.sqrt(len(self._members))
            goal = replace(goal, multiplier=lambda drops: multiplier(drops) / root)
        return self._solve(goal, limit, self._crossings[crossing].lower_bound)

    def _solve(self, goal: Goal, limit: int, start: int) -> Proof:
        if goal.direction not in self._cells:
            self._cells[goal.direction] = [
                self._cell(cell, goal.direction) for cell in range(len(self._members))
            ]
        shares = self._coefficients * self._centres
        roundoff = rounding(2 * len(shares)) * (np.abs(shares).sum() + abs(goal.null))
        needed = goal.direction * (goal.null - shares.sum()) - roundoff
        search = _Relaxations(self._cells[goal.direction], goal, needed, limit, self._budget)
        bound, witness = search.lose(start) if goal.side > 0 else search.gain(start), None
        if search.best is not None:
            pairs = zip(self._members, search.best, strict=True)
            witness = np.sort(np.concatenate([rows[choice.rows()] for rows, choice in pairs]))
        return Proof(bound, "sorting within cells", witness)

    def _cell(self, cell: int, direction: int) -> Cell:
        coefficient = float(direction * self._coefficients[cell])
        flip = coefficient < 0
        outcome = -self._outcomes[cell] if flip else self._outcomes[cell]
        if self._weights:
            weights = self._weights[cell]
            return WeightedCell(outcome, weights, abs(coefficient), self._covariance, self._limit)
        ordered = -self._ordered[cell][::-1] if flip else self._ordered[cell]
        return SortedCell(outcome, ordered, abs(coefficient), self._covariance)


@dataclass(frozen=True)
class _Relaxed:
    """The answer to one linear relaxation, with √(U/W) and the objective at its solution."""

    fewest: int
    ratio: float | None = None
    value: float = 0.0


class _Relaxations:
    """Solves relaxations for one goal, and keeps the smallest of their sets that meets it."""

    def __init__(
        self, cells: Sequence[Cell], goal: Goal, needed: float, limit: int, budget: Budget
    ) -> None:
        self.best: list[Choice] | None = None
        self._cells = cells
        self._goal = goal
        self._needed = needed
        # Only sets of up to this size are still of interest.
        self._open = min(limit, sum(cell.size - 1 for cell in cells))
        self._work = budget.start(SORTING)
        self._width = int(budget.of(SORTING_TABLE))
        self._stretch = _STRETCH

    def gain(self, start: int) -> int:
        """Branch on r = √(U/W). For r₀ ≤ r ≤ r₁, √(UW) ≥ (U + r₀r₁W)/(r₀ + r₁)."""
        ceiling = 1.0
        if self._goal.side:
            ceiling = self._highest_ratio(self._open) * (1 + 1e-6) or 1.0
        heap = [(start, 0.0, ceiling)]
        seen = set()
        while heap[0][0] <= self._open and self._work.left > 0:
            bound, low, high = heapq.heappop(heap)
            reward = -self._goal.multiplier(bound) / (low + high) if self._goal.side else 0.0
            relaxed = self._relax(self._reach(bound), reward, reward * low * high)
            bound = max(bound, relaxed.fewest)
            cuts = [low, high]
            if relaxed.ratio and low * (1 + 1e-9) < relaxed.ratio < high * (1 - 1e-9):
                cuts.insert(1, relaxed.ratio)
            for interval in pairwise(cuts):
                heapq.heappush(heap, (bound, *interval))
            if (state := (bound, low, high, reward, relaxed)) in seen:
                break
            seen.add(state)
        return min(heap[0][0], self._open + 1)

    def lose(self, guess: int) -> int:
        """For every r, √(UW) ≤ (U/r + rW)/2. Move r and the multiplier to the last solution."""
        bound, guess = 1, min(guess, self._open)
        ratio = self._highest_ratio(0) or 1.0
        seen = set()
        for _ in range(_MAX_ROUNDS_TO_LOSE):
            if bound > self._open or self._work.left <= 0:
                break
            half = self._goal.multiplier(guess) / 2
            relaxed = self._relax(self._reach(guess), half / ratio, half * ratio)
            # The multiplier is high enough only for sets of up to `guess` drops.
            bound = max(bound, min(relaxed.fewest, guess + 1))
            if (guess, relaxed) in seen:
                break
            seen.add((guess, relaxed))
            guess = min(max(relaxed.fewest, bound), self._open)
            ratio = relaxed.ratio or ratio
        return min(bound, self._open + 1)

    def _reach(self, size: int) -> int:
        """Curves grow with the bound, so that a fragile result never pays for a long one."""
        return min(int(self._stretch * size) + 48, self._open)

    def _highest_ratio(self, cap: int) -> float:
        spread, scale = np.sum([cell.extremes(cap) for cell in self._cells], axis=0)
        return math.sqrt(spread / scale)

    def _relax(self, cap: int, reward: float, scale_reward: float) -> _Relaxed:
        """The fewest drops with estimate + reward × U + scale_reward × W past the null."""
        curves = [cell.curve(cap, reward, self._width) for cell in self._cells]
        values = [curve.value + scale_reward * curve.scale for curve in curves]
        self._work.spend(sum(curve.cost + 10 * CALL_COST for curve in curves))
        allocation = cheapest(values, self._needed, cap, 20 * self._width)
        self._stretch = min(2 * self._stretch, 4) if allocation.counts is None else _STRETCH
        if allocation.counts is None:
            return _Relaxed(allocation.fewest)

        picks = list(zip(self._cells, curves, allocation.counts.tolist(), strict=True))
        choices = [
            cell.choose(count, int(curve.low[count]), reward) for cell, curve, count in picks
        ]
        self._work.spend(sum(choice.cost for choice in choices))
        self._consider(choices, int(allocation.counts.sum()))
        spread = sum(curve.spread[count] for _, curve, count in picks)
        scale = sum(curve.scale[count] for _, curve, count in picks)
        value = sum(curve.value[count] for _, curve, count in picks)
        ratio = math.sqrt(spread / scale) if spread > 0 else None
        return _Relaxed(allocation.fewest, ratio, float(np.float32(value / (self._needed or 1))))

    def _consider(self, choices: list[Choice], size: int) -> None:
        excess = sum(choice.estimate for choice in choices) - self._needed
        if self._goal.side:
            variance = sum(c.spread for c in choices) * sum(c.scale for c in choices)
            excess += self._goal.side * self._goal.multiplier(size) * math.sqrt(variance)
        if excess > 0 and 0 < size <= self._open:
            self.best, self._open = choices, size - 1
