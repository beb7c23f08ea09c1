"""A cell whose rows carry unequal weights, so that no one order ranks them."""

from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.experiments.sorted_cell import Choice, Curve


class HighestMean:
    """Upper bounds on the weighted mean after each count of drops, which tighten on request.

    For a count a, φ(μ) = max Σ w(y − μ) over the rows kept is a top-a sum. It falls with μ and is
    convex, and its root is the highest mean. So the root of a chord of φ is an upper bound.
    """

    def __init__(self, outcome: Floats, weights: Floats, cap: int) -> None:
        self._outcome = outcome
        self._weights = weights
        self._cap = cap
        self._top = float(outcome.max())
        self._knots: dict[float, Floats] = {}
        self._add_knot(self._top)
        self._add_knot(float(np.average(outcome, weights=weights)))

    def bounds(self, cap: int) -> Floats:
        knots = np.array(sorted(self._knots))
        table = np.array([self._knots[knot][: cap + 1] for knot in knots])
        past = table <= 0
        right = past.argmax(axis=0)
        left = np.maximum(right - 1, 0)
        counts = np.arange(table.shape[1])
        above, below = table[left, counts], table[right, counts]
        share = np.divide(above, above - below, out=np.zeros(len(counts)), where=right > 0)
        roots = knots[left] + share * (knots[right] - knots[left])
        return np.where(past.any(axis=0), roots, self._top) + rounding() * np.abs(knots).max()

    def tighten(self, count: int) -> Ints:
        """Take a Newton step to the highest mean after `count` drops, and give the rows to drop."""
        rows = self._lowest(float(self.bounds(count)[count]), count)
        mean = np.average(np.delete(self._outcome, rows), weights=np.delete(self._weights, rows))
        self._add_knot(float(mean))
        return self._lowest(float(mean), count)

    def _lowest(self, mean: float, count: int) -> Ints:
        return largest(self._weights * (mean - self._outcome), count)

    def _add_knot(self, mean: float) -> None:
        if mean not in self._knots:
            terms = self._weights * (mean - self._outcome)
            self._knots[mean] = -_without_largest(terms, self._cap)


class WeightedCell:
    """Exact in the mean. The variance terms are bounded apart from it, each at its own extreme."""

    def __init__(
        self, outcome: Floats, weights: Floats, coefficient: float, covariance: str, limit: int
    ) -> None:
        self.size = len(outcome)
        self._outcome = outcome
        self._weights = weights
        self._coefficient = coefficient
        self._classical = covariance == "classical"
        self._cap = min(limit, self.size - 1)
        self._highest = HighestMean(outcome, weights, self._cap)

    def curve(self, cap: int, reward: float, width: int) -> Curve:
        highest = self._highest.bounds(cap)
        counts = np.arange(len(highest))
        spread: Floats = np.zeros(len(counts))
        scale = spread
        if reward:
            spread, scale = self._ceilings(highest) if reward > 0 else self._floors(highest)
        value = self._coefficient * highest + reward * spread
        return Curve(value, spread, scale, counts, len(counts))

    def choose(self, count: int, low: int, reward: float) -> Choice:
        rows = self._highest.tighten(count)
        outcome, weights = np.delete(self._outcome, rows), np.delete(self._weights, rows)
        total = weights.sum()
        mean = weights @ outcome / total
        squares = (weights if self._classical else weights**2) @ (outcome - mean) ** 2
        spread, scale = self._variance_terms(np.array([squares]), np.array([total]))
        return Choice(self._coefficient * mean, spread[0], scale[0], lambda: rows, self.size)

    def extremes(self, cap: int) -> tuple[float, float]:
        spread, scale = self._ceilings(self._highest.bounds(cap))
        return float(spread.max()), float(scale[0]) * (1 - 1e-6)

    def _variance_terms(self, squares: Floats, total: Floats) -> tuple[Floats, Floats]:
        if self._classical:
            return squares, self._coefficient**2 / total
        return (self._coefficient / total) ** 2 * squares, np.ones(len(total))

    def _ceilings(self, highest: Floats) -> tuple[Floats, Floats]:
        norm = np.full(len(highest), np.sqrt(self._squares.sum()))
        if not self._classical:
            norm += self._drift(highest)
        return self._variance_terms(norm**2 * (1 + 1e-6), self._least_weight[: len(highest)])

    def _floors(self, highest: Floats) -> tuple[Floats, Floats]:
        least, drift = self._least_squares[: len(highest)], self._drift(highest)
        squares = least - drift**2 if self._classical else np.maximum(least**0.5 - drift, 0) ** 2
        return self._variance_terms(np.maximum(squares, 0), self._most_weight[: len(highest)])

    def _drift(self, highest: Floats) -> Floats:
        """How far the kept rows' weighted residuals can move, in norm, as their mean moves."""
        shift = np.maximum(highest, self._negated.bounds(len(highest) - 1))
        return np.maximum(shift, 0) * np.sqrt(self._multipliers.sum()) * (1 + 1e-6)

    @cached_property
    def _negated(self) -> HighestMean:
        return HighestMean(-self._outcome, self._weights, self._cap)

    @cached_property
    def _multipliers(self) -> Floats:
        return self._weights if self._classical else self._weights**2

    @cached_property
    def _squares(self) -> Floats:
        return self._multipliers * self._outcome**2

    @cached_property
    def _least_squares(self) -> Floats:
        return np.maximum(_without_largest(self._squares, self._cap), 0)

    @cached_property
    def _least_weight(self) -> Floats:
        return np.maximum(_without_largest(self._weights, self._cap), self._weights.min())

    @cached_property
    def _most_weight(self) -> Floats:
        return -_without_largest(-self._weights, self._cap)


def _without_largest(terms: Floats, cap: int) -> Floats:
    """The sum of the terms without the largest 0, 1, …, `cap`, rounded down."""
    keep = len(terms) - cap
    parted = np.partition(terms, keep - 1)
    sums = np.cumsum(np.concatenate([[parted[:keep].sum()], np.sort(parted[keep:])]))
    return sums[::-1] - rounding(len(terms)) * np.abs(terms).sum()
