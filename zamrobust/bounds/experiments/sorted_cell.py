"""One cell of a saturated design, such as an arm of an experiment, and the most it can give.

A cell adds `coefficient` × its mean to the estimate, and two terms to the squared standard error,
which is a multiple of (Σ spread) × (Σ scale) over the cells. Outcomes are centred, and signed so
that the coefficient is not negative and a higher mean is closer to the target.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.bounds.check.kernel.rounding import rounding


@dataclass(frozen=True)
class Curve:
    """For each count of drops, an upper bound on estimate + reward × spread, and its terms."""

    value: Floats
    spread: Floats
    scale: Floats
    # How many rows the best set takes from the low end.
    low: Ints
    cost: int


@dataclass(frozen=True)
class Choice:
    """A cell's terms after one set of drops. The set is listed only on demand."""

    estimate: float
    spread: float
    scale: float
    rows: Callable[[], Ints]
    cost: int = 0


class SortedCell:
    """A cell of equally weighted rows, in which the best sets are runs of the sorted outcomes."""

    def __init__(self, outcome: Floats, ordered: Floats, coefficient: float, covariance: str):
        self.size = len(outcome)
        self._outcome = outcome
        self._ordered = ordered
        self._coefficient = coefficient
        self._covariance = covariance
        self._sums = _running(ordered)
        self._rounding = rounding(self.size)
        self._sum_error = self._rounding * np.abs(ordered).sum()

    @cached_property
    def _squares(self) -> Floats:
        return _running(self._ordered**2)

    def curve(self, cap: int, reward: float, width: int) -> Curve:
        """The curve up to `cap` drops, from a table of at most about `width` entries."""
        # A lone row has leverage one, which leaves HC2 and HC3 undefined. The sign needs neither.
        fewest = 2 if reward and self._covariance in ("HC2", "HC3") else 1
        counts: Ints = np.arange(min(cap, max(self.size - fewest, 0)) + 1)
        kept = self.size - counts
        factor, scale = self._factors(kept)
        slope = reward * factor
        if not slope.any():
            low, cost = counts if reward <= 0 else 0 * counts, len(counts)
            value = self._coefficient * (self._sums[-1] - self._sums[counts]) / kept
            squares: Floats = np.zeros(len(counts))
        elif reward < 0:
            value, squares, low, cost = self._keep_run(counts, -slope, width)
        else:
            value, squares, low, cost = self._drop_run(counts, slope)
        value += self._coefficient * self._sum_error / kept
        if reward:
            value += np.abs(slope) * self._rounding * self._squares[-1] * 4 * self.size / kept
        return Curve(value, factor * np.maximum(squares, 0), scale, low, cost)

    def choose(self, count: int, low: int, reward: float) -> Choice:
        """The set of `count` drops that comes closest to the curve."""
        runs = (
            [(low, low + count)] if reward > 0 else [(0, low), (self.size - count + low, self.size)]
        )
        kept = self.size - count
        total = self._sums[-1] - sum(self._sums[b] - self._sums[a] for a, b in runs)
        squares = 0.0
        if reward:
            squares = self._squares[-1] - sum(self._squares[b] - self._squares[a] for a, b in runs)
            squares = max(squares - total**2 / kept, 0.0)
        factor, scale = self._factors(np.array([kept]))
        return Choice(
            self._coefficient * total / kept,
            factor[0] * squares,
            scale[0],
            lambda: np.concatenate([self._ranked(*run) for run in runs]),
        )

    def extremes(self, cap: int) -> tuple[float, float]:
        """The highest spread and the lowest scale that up to `cap` drops can leave."""
        factor, scale = self._factors(np.array([max(self.size - cap, 1), self.size]))
        return factor[0] * self._squares[-1], scale[1]

    def _factors(self, kept: Ints) -> tuple[Floats, Floats]:
        """The spread of one unit of the sum of squares, and the scale."""
        rows = kept.astype(float)
        if self._covariance == "classical":
            return np.ones(len(rows)), self._coefficient**2 / rows
        others = np.maximum(rows - 1, 1)
        divisor = {"HC0": rows * rows, "HC2": rows * others, "HC3": others * others}
        return self._coefficient**2 / divisor[self._covariance], np.ones(len(rows))

    def _keep_run(
        self, counts: Ints, penalty: Floats, width: int
    ) -> tuple[Floats, Floats, Ints, int]:
        """Maximise the mean less a penalty on the sum of squares: the rows kept form a run."""
        kept = self.size - counts
        # The run holds the rows nearest to a centre above its mean, so only rows further above
        # that centre than the lowest kept row is below it can go from the high end.
        centre = self._sums[kept] / kept + 0.49 * self._coefficient / (penalty * kept)
        floor = (2 * centre - self._ordered[counts]).min() - 2 * self._sum_error
        most = min(self.size - int(np.searchsorted(self._ordered, floor)), int(counts[-1]))

        # Past the width, neighbouring numbers of high drops share a line of the table: the mean
        # of the first, and the sum of squares of the rows that all of them keep.
        lines = max(width // len(counts), 2)
        edges = np.arange(most + 2)
        if most >= lines:
            edges = np.unique(np.geomspace(1, most + 2, lines + 1).round().astype(np.intp)) - 1
        start = counts - np.minimum(edges[:-1, None], counts)
        total = self._sums[start + kept] - self._sums[start]
        value = self._coefficient * total / kept
        stop = start + kept
        if most >= lines:
            stop = np.maximum(self.size - np.minimum(edges[1:, None] - 1, counts), start + 1)
            total = self._sums[stop] - self._sums[start]
            # A shorter run is divided by less, which magnifies rounding.
            value += penalty * self._rounding * self._squares[-1] * 4 * self.size / (stop - start)
        squares = self._squares[stop] - self._squares[start] - total**2 / (stop - start)
        value -= penalty * squares
        best = value.argmax(axis=0), counts
        return value[best], squares[best], start[best], value.size

    def _drop_run(self, counts: Ints, reward: Floats) -> tuple[Floats, Floats, Ints, int]:
        """Bound the mean plus a reward on the sum of squares.

        Squares about any fixed point overstate the sum of squares, and make the objective a sum
        over rows of a parabola. The rows nearest to its vertex, a run, are the best to drop.
        """
        kept = self.size - counts
        pivot = (self._sums[-1] - self._sums[counts]) / kept
        value = np.full(len(counts), np.inf)
        for _ in range(2):
            vertex = pivot - self._coefficient / (2 * reward * kept)
            start = self._nearest_run(vertex, counts)
            total = self._sums[-1] - self._sums[start + counts] + self._sums[start]
            squares = self._squares[-1] - self._squares[start + counts] + self._squares[start]
            mean = total / kept
            squares -= total * mean
            about_pivot = squares + kept * (mean - pivot) ** 2
            value = np.minimum(value, self._coefficient * mean + reward * about_pivot)
            if not start.any():
                break
            pivot = mean
        return value, squares, start, 8 * len(counts)

    def _nearest_run(self, point: Floats, counts: Ints) -> Ints:
        """Where the run of the `counts` outcomes nearest to `point` starts, by bisection."""
        below = np.searchsorted(self._ordered, point)
        low, high = np.maximum(below - counts, 0), np.minimum(below, self.size - counts)
        while (open_ := np.flatnonzero(low < high)).size:
            middle = (low[open_] + high[open_]) // 2
            ends = self._ordered[middle] + self._ordered[middle + counts[open_]]
            later = ends < 2 * point[open_]
            low[open_[later]] = middle[later] + 1
            high[open_[~later]] = middle[~later]
        return low

    def _ranked(self, start: int, stop: int) -> Ints:
        """Positions of the rows with these ranks; ties rank by position."""
        if start == stop:
            return NO_ROWS
        lowest, highest = self._ordered[start], self._ordered[stop - 1]
        rows = np.flatnonzero((self._outcome >= lowest) & (self._outcome <= highest))
        skip = start - int(np.searchsorted(self._ordered, lowest))
        return rows[np.argsort(self._outcome[rows], kind="stable")][skip : skip + stop - start]


def _running(values: Floats) -> Floats:
    sums = np.zeros(len(values) + 1)
    np.cumsum(values, out=sums[1:])
    return sums
