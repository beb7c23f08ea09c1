"""The states lemma: what the cells' intercepts can take from Σφ, however far they move."""

from collections.abc import Iterator

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.convex.likelihood_problem import Ball
from zamrobust.bounds.check.convex.score_terms import ScoreTerms
from zamrobust.bounds.check.convex.shift_frames import BLOCK_ROWS, require_finite
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.sphere import Parabola, peak
from zamrobust.models.groups.partition import Partition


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
        rows = np.arange(len(self.reach))
        step = max(BLOCK_ROWS // len(rows), 1)
        for start in range(0, lines, step):
            yield slice(start, start + step), np.tile(rows, min(step, lines - start))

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

    def parabolas(self, edges: Floats, side: int) -> Iterator[Parabola]:
        """For any intercept on this side, some mixture of these lies below every row's φ.

        On each interval a row takes its parabola or its floor, whichever is higher.
        """
        require_finite(edges, len(edges), self.cells.count)
        edges = np.insert(edges, 0, 0, axis=0)
        require((np.diff(edges, axis=0) >= 0).all())
        floors = self.floors(edges, side)
        for half, curve in self._curves(edges, side):
            floor = next(floors)
            flat = ~(curve.constant > floor)
            constant = np.where(flat, floor, curve.constant)
            slope, curvature = (np.where(flat, 0, part) for part in curve[1:])
            # The three Bernstein coefficients of a quadratic in the intercept.
            yield Parabola(constant - curvature * half**2, slope, curvature)
            for end in (-half, half):
                value = constant + end * (slope + curvature * end)
                yield Parabola(value, slope + 2 * curvature * end, curvature)
        yield Parabola(next(floors), 0 * self.reach, 0 * self.reach)


class CellStates:
    """For each state, a cost B for each cell, and a bonus for each of its pieces that is deleted.

    Any rising edges for positive and for negative intercepts will do. Each state has two forms:
    its own parabolas, and the central ones moved to lie below those. A cell takes the better.
    """

    def __init__(self, terms: CellTerms, edges: tuple[Floats, Floats]) -> None:
        self.terms, reach, cells, pieces = terms, terms.reach, terms.cells, terms.pieces
        costs, bonuses = [], []
        for side, lines in zip((1, -1), edges, strict=True):
            for state in terms.parabolas(lines, side):
                change = Parabola(*map(np.subtract, state, terms.central))
                error = terms.rounding * change.size(reach)
                least = change.constant + change.curvature.clip(max=0) * reach**2 - error
                moved = change.constant - peak(-change.curvature, change.slope, reach) - error
                pull = cells.lengths(change.slope, terms.axes)
                costs += [cells.sums(least) - pull, cells.sums(moved)]
                bonuses += [pieces.sums(change.highest(reach) + error), pieces.sums(moved)]
        self._costs, self._bonuses = np.column_stack(costs), np.column_stack(bonuses)
        self._owners = pieces.within(cells)

    def gain(self, surplus: Floats) -> float:
        """The most that any deletion gains, if each unit gains its `surplus` and the bonuses."""
        terms = self.terms
        worth = self._bonuses + (terms.shares * surplus[terms.units])[:, None]
        forms = self._owners.sums(np.maximum(worth, 0, out=worth)) - self._costs
        gains = np.minimum(forms[:, ::2], forms[:, 1::2]).max(axis=1)
        return float(terms.outside @ surplus.clip(0) + gains.sum())
