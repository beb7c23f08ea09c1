"""The feasible scores lemma: Huber's scores, corrected after any deletion, and their gap."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import BLOCK_ENTRIES, Floats, Ints, ratio
from zamrobust.bounds.check.convex.huber_problem import HuberProblem, huber_loss
from zamrobust.bounds.check.convex.shift_frames import ShiftFrame, require_finite
from zamrobust.bounds.check.convex.thresholds import Holds
from zamrobust.bounds.check.kernel.eigenvalues import largest_by_part, root_of_largest
from zamrobust.bounds.check.kernel.knapsack import best_totals, running_sums
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN
from zamrobust.models.algebra.qr import row_squares, weighted_gram

_SINGLE = np.finfo(np.float32)
# Each bound on |δ| gives a shorter one. The third is close to the limit.
_SHRINKINGS = 3


def _splits(values: Floats, residuals: Floats) -> Floats:
    """Each Σ ±value whose signs rise with the residuals. Scores give a mixture of these sums."""
    sums = running_sums(values[np.argsort(residuals)].T).T
    return np.asarray(sums[-1] - 2 * sums)


def _blocks(rows: Ints, partners: int) -> list[Ints]:
    return np.array_split(rows, min(1 + len(rows) * partners // (4 * BLOCK_ENTRIES), len(rows)))


class Knot:
    """A cutoff, the point at a `shift` in `design.plain.whole`, and scores u in [−1, 1].

    They are Huber's scores, moved out so that each reaches ±1 only at its row's width.
    """

    def __init__(self, problem: HuberProblem, cutoff: float, widths: Floats, shift: Floats) -> None:
        require_finite(widths, len(problem.residuals.values))
        require(cutoff > 0 and (widths >= cutoff).all())
        self.problem, self.cutoff, self.widths, self.shift = problem, cutoff, widths, shift
        (self.residuals, error), self.estimate = problem.point(problem.design.plain.whole, shift)
        self.error, self.scores = float(error.sum()), scores_of(self.residuals, cutoff, widths)


def scores_of(residuals: Floats, cutoff: float, widths: Floats) -> Floats:
    return np.sign(residuals) * (1 + (np.abs(residuals) - widths) / cutoff).clip(0, 1)


class Duals:
    """The scores u − W·z′δ at each of some knots. They stay in [−1, 1] while |z′δ| ≤ `room`.

    Any room will do: it sets the weights W. In `frame`, Σ W·zz′ is the identity. Rows in cells
    take the scores of the cell's own intercept.
    """

    def __init__(self, knots: Sequence[Knot], given: ShiftFrame, room: Floats) -> None:
        self.knots, self.room, self.problem = tuple(knots), room, knots[0].problem
        require(all(knot.problem is self.problem for knot in knots))
        require(self.problem.design.owns(given) and given.exact)
        require_finite(room, len(given.rows))
        self.free, outside = given.free, ~given.in_cell
        self.cells = [np.flatnonzero(given.cells.codes == at) for at in range(1, given.cells.count)]
        self._sizes = np.max([np.abs(knot.scores) for knot in knots], axis=0) * outside
        self._slack = (1 - MARGIN - self._sizes).clip(0) * outside
        self.weights = weights = ratio(self._slack, room)
        values, vectors = np.linalg.eigh(weighted_gram(given.rows, weights))
        self.turned = given.turned(vectors / np.sqrt(values.clip(MARGIN * values.max(initial=0))))

    @cached_property
    def frame(self) -> ShiftFrame:
        """`turned`, with errors that cover the rest of the change to exact coordinates."""
        frame, highs = self.turned, self.turned.reach(1 + self.turned.rounding)
        off = weighted_gram(frame.rows, self.weights) - np.eye(frame.width)
        miss = root_of_largest(off @ off) + self.weights @ (highs**2 - frame.lengths**2)
        require(miss < 0.5)
        return replace(frame, error=frame.error + miss * highs)

    @cached_property
    def radius(self) -> float:
        """Within it, every row has room."""
        used = self.weights > 0
        return float(np.min(self.room[used] / self.frame.reach(1)[used], initial=_SINGLE.max))

    def _totals(self, frame: ShiftFrame, knot: Knot) -> list[Floats]:
        """Σ u·z over all rows is the sum of one mixture of each of these sets of points."""
        scores, rows = knot.scores, frame.rows
        own = [_splits(rows[at], knot.residuals[at]) - scores[at] @ rows[at] for at in self.cells]
        return [(scores @ rows)[None], *own]

    def pulls(self, frame: ShiftFrame, stretch: float, radius: float) -> tuple[float, Floats]:
        """The longest Σ u·z over all rows, and each unit's longest Σ ũ·z if |δ| ≤ radius.

        The z are those of `frame`, which stretches no vector of our own by more than `stretch`.
        """
        own, lengths, units = self.frame, frame.reach(1), self.problem.design.units
        total = _sum_error(frame) + max(
            sum(np.sqrt(row_squares(points).max()) for points in self._totals(frame, knot))
            for knot in self.knots
        )
        moves = np.minimum(self.weights * own.reach(radius), self._slack)
        if units.groups is None:
            return total, (self._sizes + moves + own.in_cell) * lengths
        sums = [units.lengths(knot.scores * ~own.in_cell, frame.rows) for knot in self.knots]
        bends = largest_by_part(units, own.rows * np.sqrt(self.weights)[:, None])
        bends += units.sums(self.weights * (own.reach(1 + own.rounding) ** 2 - own.lengths**2))
        bends = np.minimum(stretch * radius * bends, units.sums(moves * lengths))
        return total, np.max(sums, axis=0) + bends + units.sums(own.in_cell * lengths)

    def in_ball(self, most: int) -> Holds["Feasible"]:
        """The condition on a ball."""
        total, pulls = self.pulls(self.frame, 1, self.radius)
        limit = np.count_nonzero(total + best_totals(pulls, most) < self.radius)
        return Holds(Feasible(self, self.radius), int(limit))

    def by_pairs(self, count: int) -> tuple[Holds["Feasible"], Floats]:
        """The condition on pairs of rows, and the room that each row needs for `count` of them."""
        frame, used = self.frame, np.flatnonzero(self.weights > 0)
        require(self.problem.design.units.groups is None)
        require(0 < count <= len(self.room) and len(used))
        columns, needs, last = frame.rows.T.astype(np.float32), self.room.copy(), 0 * self.room
        for block in _blocks(used, len(needs)):
            products = columns.T[block] @ columns
            # Floats without a sign are ordered as their bits are, and integers sort faster.
            np.abs(products, out=products).view(np.int32).partition(-count, axis=1)
            needs[block] = products[:, -count:].sum(axis=1, dtype=float)
            last[block] = products[:, -count]
        totals = [self._totals(frame, knot) for knot in self.knots]
        for block in _blocks(used, max(len(points) for points in totals[0])):
            rows = frame.rows[block].T
            moves = [sum(np.abs(each @ rows).max(axis=0) for each in sets) for sets in totals]
            needs[block] += np.max(moves, axis=0)
        # Single precision errs by less than this in each of a row's products.
        single = _SINGLE.eps * frame.lengths * frame.lengths.max() + _SINGLE.tiny
        single *= frame.width + 4
        needs += count * single + frame.reach(_sum_error(frame))
        needs += 2 * frame.error * frame.lengths.sum()
        # No other row adds more than the last that was counted, and none of those adds less.
        spare = self.room - needs
        spare /= (last + np.sign(spare) * single).clip(np.finfo(float).tiny)
        # No deleted score exceeds 1, so no radius is needed.
        return Holds(Feasible(self, float(_SINGLE.max)), float(count + spare[used].min())), needs


def _sum_error(frame: ShiftFrame) -> float:
    """The most that rounding adds to a sum of ±z over all rows, less one over some."""
    return float(2 * frame.error.sum() + 8 * frame.rounding * frame.lengths.sum())


class Feasible(NamedTuple):
    """The statement that some δ within the radius and every row's room balances the kept rows."""

    duals: Duals
    radius: float


class Corrected:
    """Bounds on the corrected scores ũ, for any deletion of up to `count` ≤ `most` units."""

    def __init__(self, feasible: Holds[Feasible], most: int) -> None:
        (self.duals, radius), self.count = feasible.statement, feasible.count(most)
        frame, weights = self.duals.frame, self.duals.weights
        for _ in range(_SHRINKINGS):
            radius = min(radius, self._longest(frame, 1, radius))
        self.radius, self.change = radius, 0.0
        """Bounds on |δ|, and on the length of ũ − u."""
        if frame.width:
            values, vectors = np.linalg.eigh(weighted_gram(frame.rows, weights**2))
            roots = np.sqrt(values.clip(0) + frame.rounding * values.sum())
            stretch = (1 + frame.rounding) * roots[-1]
            longest = self._longest(frame.turned(vectors * roots), stretch, radius)
            error = radius * float(np.linalg.norm(weights * frame.error))
            self.change = min(longest, radius * stretch) + error

    def _longest(self, frame: ShiftFrame, stretch: float, radius: float) -> float:
        total, pulls = self.duals.pulls(frame, stretch, radius)
        return float(total + best_totals(pulls, self.count)[-1])

    def most(self, terms: Floats, values: Floats) -> float:
        """The most that Σ (term + value·W·z′δ) can be over the kept rows."""
        duals, frame, slopes = self.duals, self.duals.frame, self.duals.weights * values
        reach, sizes = frame.reach(self.radius), np.abs(slopes)
        total = self.radius * (np.linalg.norm(slopes @ frame.rows) + sizes @ frame.error)
        total += duals.problem.design.top(sizes * np.minimum(reach, duals.room) - terms, self.count)
        error = 4 * frame.rounding * (np.abs(terms).sum() + sizes @ reach)
        return float(terms.sum() + total + error)

    def least(self, knot: Knot, values: Floats) -> float:
        """The least Σ value·ũ over the kept rows."""
        terms = np.where(self.duals.frame.in_cell, np.abs(values), values * knot.scores)
        return self.in_cells(values, knot.residuals) - self.most(-terms, values)

    def in_cells(self, values: Floats, residuals: Floats) -> float:
        """The least Σ (value·score − |value|) in cells, if scores rise with these residuals."""
        frame = self.duals.frame
        least = sum(_splits(values[rows], residuals[rows]).min() for rows in self.duals.cells)
        return float(least - (1 + frame.rounding) * np.abs(values[frame.in_cell]).sum())

    def gap(self, knot: Knot, cutoff: float) -> float:
        """Γ: the most by which the scores' value falls short of the loss at the knot's point.

        At an infinite cutoff, both are divided by the cutoff.
        """
        frame, scores, own, error = self.duals.frame, knot.scores, knot.cutoff, knot.error
        edges = np.maximum(knot.widths, cutoff)
        residuals = knot.residuals.clip(-edges, edges)
        if np.isinf(cutoff):
            residuals, edges, own, cutoff, error = 0 * scores, np.ones(len(edges)), 0.0, 1.0, 0.0
        shortfalls = huber_loss(residuals, cutoff) - scores * (residuals - cutoff * scores / 2)
        shortfalls[frame.in_cell] = (own - cutoff) ** 2 / (2 * max(2 * own - cutoff, cutoff))
        linear = self.most(shortfalls, residuals - cutoff * scores)
        error = 4 * (error + frame.rounding * edges.sum())
        return float(linear + cutoff * self.change**2 / 2 + error)
