"""The states lemma: what the cells' intercepts can take from Σφ, however far they move."""

from collections.abc import Iterator

import numpy as np

from zamrobust.arrays import BLOCK_ENTRIES, Floats, Ints
from zamrobust.bounds.check.convex.likelihood_problem import Ball
from zamrobust.bounds.check.convex.score_terms import ScoreTerms
from zamrobust.bounds.check.convex.shift_frames import require_finite
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.sphere import Parabola
from zamrobust.models.partition import Partition


class CellTerms:
    """The terms of the rows in cells, and their `central` parabolas, which the quadratic counts.

    A piece is the part of one unit that lies in one cell. `edges` hold, on each line, one distance
    of the intercept from zero for each cell.
    """

    def __init__(self, ball: Ball, terms: ScoreTerms, central: Parabola) -> None:
        frame, units = ball.frame, ball.anchor.problem.design.units
        rows = np.flatnonzero(frame.in_cell)
        self.terms, self.central = terms.take(rows), Parabola(*(part[rows] for part in central))
        self.axes, self.blur = ball.radius * frame.rows[rows], ball.error[rows]
        self.reach, self.rounding = ball.radius * frame.lengths[rows], frame.rounding
        self.cells = Partition.by_label(len(rows), frame.cells.codes[rows])
        self.pieces = self.cells.pieces(Partition.by_label(len(rows), units.codes[rows]))
        self.units = self.pieces.pick(units.codes[rows])
        self.shares = self.pieces.sizes / units.sizes[self.units]
        self.outside = units.sums(1.0 - frame.in_cell) / units.sizes
        """The share of each unit's rows that are in no cell. `shares` are those of the pieces."""

    def _batches(self, lines: int) -> Iterator[tuple[slice, Ints]]:
        """Some lines of one entry a row, and the entries' rows. Short lines share NumPy calls."""
        rows = len(self.reach)
        for start in range(0, lines, step := max(BLOCK_ENTRIES // 8 // rows, 1)):
            yield slice(start, start + step), np.tile(np.arange(rows), min(step, lines - start))

    def floors(self, edges: Floats, side: int) -> Iterator[Floats]:
        """For each line of edges, lower bounds on φ for any intercept past them."""
        for lines, rows in self._batches(len(edges)):
            shifts = edges[lines, self.cells.codes] - self.reach - self.blur
            yield from self.terms.take(rows).beyond(shifts.ravel(), side).reshape(shifts.shape)

    def _curves(self, edges: Floats, side: int) -> Iterator[tuple[Floats, Parabola]]:
        """The half-width of each interval between the edges, and parabolas about its centre."""
        for lines, rows in self._batches(len(edges) - 1):
            near, far = (each[lines, self.cells.codes] for each in (edges[:-1], edges[1:]))
            half = (far - near) / 2
            centres, reaches = side * (near + half), self.reach + half
            curves = self.terms.take(rows).below(centres.ravel(), reaches.ravel(), self.blur[rows])
            parts = (part.reshape(half.shape) for part in curves)
            yield from zip(half, map(Parabola, *parts), strict=True)

    def parabolas(self, edges: Floats, side: int, enough: float) -> Iterator[Parabola]:
        """For any intercept on this side, some mixture of these lies below every row's φ.

        On each interval a row takes its parabola or its floor: whichever is higher, if no value
        counts for more than `enough`, past which deleting the row is better than keeping it.
        """
        require_finite(edges, len(edges), self.cells.count)
        edges = np.insert(edges, 0, 0, axis=0)
        require((np.diff(edges, axis=0) >= 0).all())
        reach, central, floors = self.reach, self.central, self.floors(edges, side)
        for half, curve in self._curves(edges, side):
            floor, steepest = next(floors), curve.slope + 2 * side * half * curve.curvature
            worth = np.minimum(curve.constant, enough - reach * np.abs(steepest - central.slope))
            flat = ~(worth > np.minimum(floor, enough - reach * np.abs(central.slope)))
            constant = np.where(flat, floor, curve.constant)
            slope, curvature = (np.where(flat, 0, part) for part in curve[1:])
            # The three Bernstein coefficients of a quadratic in the intercept.
            yield Parabola(constant - curvature * half**2, slope, curvature)
            for end in (-half, half):
                value = constant + end * (slope + curvature * end)
                yield Parabola(value, slope + 2 * curvature * end, curvature)
        yield Parabola(next(floors), 0 * reach, 0 * reach)


class CellStates:
    """For each state, a cost B for each cell, and a bonus for each of its pieces that is deleted.

    Any rising edges for positive and for negative intercepts will do, and any number `enough`.
    """

    def __init__(self, terms: CellTerms, edges: tuple[Floats, Floats], enough: float) -> None:
        self.terms, reach, cells = terms, terms.reach, terms.cells
        costs, bonuses = [], []
        for side, lines in zip((1, -1), edges, strict=True):
            for state in terms.parabolas(lines, side, enough):
                change = Parabola(*map(np.subtract, state, terms.central))
                error = terms.rounding * change.size(reach)
                least = change.constant + change.curvature.clip(max=0) * reach**2 - error
                costs.append(cells.sums(least) - cells.lengths(change.slope, terms.axes))
                bonuses.append(terms.pieces.sums(change.highest(reach) + error))
        self._costs, self._bonuses = np.column_stack(costs), np.column_stack(bonuses)
        self._owners = terms.pieces.within(cells)

    def gain(self, surplus: Floats) -> tuple[float, float]:
        """The most that any deletion gains, if each unit gains its `surplus` besides the bonuses.

        Also about how many units the cells take for that.
        """
        terms = self.terms
        worth = (self._bonuses + (terms.shares * surplus[terms.units])[:, None]).clip(0)
        totals = self._owners.sums(worth) - self._costs
        chosen = worth[np.arange(len(worth)), self._owners.spread(totals.argmax(axis=1))]
        gain = terms.outside @ surplus.clip(0) + totals.max(axis=1).sum()
        return float(gain), float(terms.shares @ (chosen > 0))
