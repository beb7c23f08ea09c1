"""Huber's scores, kept feasible after any deletion, and how good they are (Lemma 10)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.eigenvalues import largest_by_part
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.convex.deletions import Deletions
from zamrobust.bounds.convex.frame import ShiftFrame
from zamrobust.bounds.convex.information import widest
from zamrobust.bounds.convex.knots import Knot, huber_loss, splits
from zamrobust.bounds.convex.search import below
from zamrobust.bounds.convex.terms import precision
from zamrobust.models.qr import row_squares, weighted_gram

_SHAPINGS, _SHRINKINGS, _RIDGE = 3, 3, 1e-9
# Pairs of rows: the most that a quick and a thorough proof compare, those in a round, and at once.
_MOST_PAIRS, _ROUND, _BLOCK = (2e6, 2e8), 1e7, 2**18
_SINGLE = np.finfo(np.float32)


def _blocks(rows: Ints, partners: int) -> list[Ints]:
    return np.array_split(rows, min(1 + len(rows) * partners // _BLOCK, len(rows)))


class Duals:
    """The scores u − W·z′δ at each of some knots, for one set of weights W.

    The frame's cells must be exact. Their rows take the scores of the cell's own intercept.
    `lengths` is a guess at those of the z where Σ W z z′ is the identity. Any is valid.
    """

    def __init__(
        self, knots: Sequence[Knot], frame: ShiftFrame, deletions: Deletions, lengths: Floats
    ) -> None:
        self._knots, self._deletions, self._given = knots, deletions, frame
        codes, self.in_cell = frame.cells.codes, frame.cells.codes > 0
        self._cells = [np.flatnonzero(codes == code) for code in range(1, len(frame.cells.sizes))]
        self._sizes = np.max([np.abs(knot.scores) for knot in knots], axis=0) * ~self.in_cell
        self._slack = (1 - precision(0) - self._sizes).clip(0) * ~self.in_cell
        self.count, self.lengths = 0, lengths
        self.angles: Floats | None = None
        """What pairs last showed each row to need, over its length."""
        for _ in range(_SHAPINGS):
            self._weigh(self.lengths)
            self.lengths = self.frame.reach(1)

    def _weigh(self, room: Floats) -> None:
        """Sets W so that |z′δ| may be as large as `room`, and makes Σ W z z′ the identity."""
        self._room, given = room, self._given
        self._weights = weights = np.divide(self._slack, room, out=0 * self._slack, where=room > 0)
        values, vectors = np.linalg.eigh(weighted_gram(given.rows, weights))
        frame = given.turned(vectors / np.sqrt(values.clip(_RIDGE * values.max(initial=0))))
        highs = frame.reach(1 + precision(frame.rows.size))
        miss = widest(weighted_gram(frame.rows, weights) - np.eye(len(values)))
        miss += weights @ (highs**2 - frame.lengths**2)
        # The exact change of coordinates moves each z by less than this share of its length.
        self._whitened = miss < 0.5
        self.frame = replace(frame, error=frame.error + miss * highs)

    def _strays(self, frame: ShiftFrame, knot: Knot) -> list[Floats]:
        """Σ u·z over all rows is the sum of one mixture of each of these sets of points."""
        scores, rows = knot.scores, frame.rows
        own = [splits(rows[at], knot.residuals[at]) - scores[at] @ rows[at] for at in self._cells]
        return [(scores @ rows)[None], *own]

    @staticmethod
    def _blur(frame: ShiftFrame) -> float:
        """The most that rounding adds to a sum of z over all rows, less one over some."""
        return float(2 * frame.error.sum() + 8 * precision(frame.rows.size) * frame.lengths.sum())

    def _pulls(self, frame: ShiftFrame, stretch: float, radius: float) -> tuple[float, Floats]:
        """The longest Σ u·z over all rows, and each unit's longest Σ ũ·z if |δ| ≤ radius.

        The z are those of `frame`, which stretches no vector of our own by more than `stretch`.
        """
        deletions, lengths = self._deletions, frame.reach(1)
        stray = self._blur(frame) + max(
            sum(np.sqrt(row_squares(points).max()) for points in self._strays(frame, knot))
            for knot in self._knots
        )
        moves = np.minimum(self._weights * self.frame.reach(radius), self._slack)
        if deletions.groups is None:
            return stray, (self._sizes + moves + self.in_cell) * lengths
        sums = (
            deletions.sums((knot.scores * ~self.in_cell)[:, None] * frame.rows)
            for knot in self._knots
        )
        pulls = np.sqrt(np.max([row_squares(each) for each in sums], axis=0))
        bends = largest_by_part(deletions.groups, self.frame.rows * np.sqrt(self._weights)[:, None])
        highs = self.frame.reach(1 + precision(frame.rows.size))
        bends = bends[1:] + deletions.sums(self._weights * (highs**2 - self.frame.lengths**2))
        bends = np.minimum(stretch * radius * bends, deletions.sums(moves * lengths))
        return stray, pulls + bends + deletions.sums(self.in_cell * lengths)

    def _ball(self) -> float:
        """The radius within which every score stays in [−1, 1]."""
        used = self._weights > 0
        return float(np.min(self._room[used] / self.frame.reach(1)[used], initial=np.inf))

    def load(self, count: int) -> float:
        """The share of the ball that so many deletions can need, if the scores are balanced."""
        radius = self._ball()
        return float(top_sums(self._pulls(self.frame, 1, radius)[1], count)[-1]) / radius

    def _limit_in_ball(self) -> float:
        radius = self._ball()
        stray, pulls = self._pulls(self.frame, 1, radius)
        totals = stray + top_sums(pulls, self._deletions.most + 1)
        return float(np.searchsorted(totals, radius))

    def _limit_by_pairs(self, count: int) -> tuple[float, Floats]:
        """The count below which single rows keep every z′δ in its room, and what `count` need."""
        frame, used = self.frame, np.flatnonzero(self._weights > 0)
        columns, needs, tolls = frame.rows.T.astype(np.float32), self._room.copy(), 0 * self._room
        for block in _blocks(used, len(needs)):
            products = columns.T[block] @ columns
            # Floats without a sign are ordered as their bits are, and integers sort faster.
            np.abs(products, out=products).view(np.int32).partition(-count, axis=1)
            needs[block] = products[:, -count:].sum(axis=1, dtype=float)
            tolls[block] = products[:, -count]
        strays = [self._strays(frame, knot) for knot in self._knots]
        for block in _blocks(used, max(len(points) for points in strays[0])):
            rows = frame.rows[block].T
            stray = [sum(np.abs(each @ rows).max(axis=0) for each in sets) for sets in strays]
            needs[block] += np.max(stray, axis=0)
        # Single precision errs by less than this in each of a row's products.
        slip = (len(columns) + 4) * (
            _SINGLE.eps * frame.lengths * frame.lengths.max() + _SINGLE.tiny
        )
        blur = self._blur(frame)
        needs += count * slip + frame.lengths * blur
        needs += frame.error * (2 * frame.lengths.sum() + blur)
        # No other row adds more than the last that was counted, and none of those adds less.
        spare = self._room - needs
        spare /= (tolls + np.sign(spare) * slip).clip(np.finfo(float).tiny)
        return float(count + spare[used].min()), needs

    def confine(self, count: int, before: "Duals | None" = None) -> float:
        """The count below which some δ makes the scores feasible. `before` only steers."""
        deletions, effort, width = self._deletions, self._deletions.effort, self.frame.rows.shape[1]
        deletions.work.spend((1 + len(self._knots) / 2) * deletions.pass_cost)
        if not width:
            self.count, self._radius, self._squares = count, 0.0, 0.0
            return np.inf
        if not self._whitened:
            return 0.0
        limit, room, radius = self._limit_in_ball(), self._room, self._ball()
        pairs = np.count_nonzero(self._weights) * len(room)
        by_pairs = deletions.groups is None and pairs <= _MOST_PAIRS[effort.thorough]
        if by_pairs and limit <= count and before and before.angles is not None:
            self._weigh(before.angles * self.lengths)
        for _ in range(effort.tries * by_pairs):
            if limit > count or not self._whitened or deletions.work.left <= 0:
                break
            deletions.work.spend(1 + pairs / _ROUND)
            other, needs = self._limit_by_pairs(count)
            self.angles = needs / self.frame.reach(1)
            if other > limit:
                # No deleted score exceeds 1, whatever the radius.
                limit, room, radius = other, self._room, np.finfo(float).max ** 0.5
            if limit <= count:
                self._weigh(needs)
        if room is not self._room:
            self._weigh(room)
        self.count = max(below(limit, count), 0)
        for _ in range(_SHRINKINGS):
            radius = min(radius, self._longest(self.frame, 1, radius))
        self._radius, self._squares = radius, self._longest_change(radius) ** 2
        return limit

    def _longest(self, frame: ShiftFrame, stretch: float, radius: float) -> float:
        stray, pulls = self._pulls(frame, stretch, radius)
        return float(stray + top_sums(pulls, max(self.count, 1))[-1])

    def _longest_change(self, radius: float) -> float:
        """The most √Σ (W·z′δ)²."""
        frame, share = self.frame, precision(self.frame.rows.size)
        values, vectors = np.linalg.eigh(weighted_gram(frame.rows, self._weights**2))
        roots = np.sqrt(values.clip(0) + share * values.sum())
        longest = self._longest(frame.turned(vectors * roots), (1 + share) * roots[-1], radius)
        return min(longest, radius * roots[-1]) + radius * float(
            np.linalg.norm(self._weights * frame.error)
        )

    def most(self, terms: Floats, values: Floats) -> float:
        """The most that Σ (term + value·W·z′δ) can be over the kept rows."""
        frame, slopes = self.frame, self._weights * values
        reach, sizes = frame.reach(self._radius), np.abs(slopes)
        total = self._radius * (np.linalg.norm(slopes @ frame.rows) + sizes @ frame.error)
        total += self._deletions.top(sizes * np.minimum(reach, self._room) - terms, self.count)
        rounding = 4 * precision(frame.rows.size) * (np.abs(terms).sum() + sizes @ reach)
        return float(terms.sum() + total + rounding)

    def least(self, knot: Knot, values: Floats) -> float:
        """The least Σ value·ũ over the kept rows."""
        terms = np.where(self.in_cell, np.abs(values), values * knot.scores)
        return self.in_cells(values, knot.residuals) - self.most(-terms, values)

    def in_cells(self, values: Floats, residuals: Floats) -> float:
        """The least Σ (value·score − |value|) in cells, if scores rise with these residuals."""
        least = sum(splits(values[rows], residuals[rows]).min() for rows in self._cells)
        return float(least - (1 + precision(len(values))) * np.abs(values[self.in_cell]).sum())

    def gap(self, knot: Knot, cutoff: float) -> float:
        """Γ: the most by which the scores' value falls short of the loss at the knot's point.

        At an infinite cutoff, both are divided by the cutoff.
        """
        scores, own, error = knot.scores, knot.cutoff, knot.error
        edges = np.maximum(knot.widths, cutoff if np.isfinite(cutoff) else 0)
        residuals = knot.residuals.clip(-edges, edges)
        if np.isinf(cutoff):
            residuals, edges, own, cutoff, error = 0 * scores, 0 * edges + 1, 0.0, 1.0, 0.0
        shortfalls = huber_loss(residuals, cutoff) - scores * (residuals - cutoff * scores / 2)
        shortfalls[self.in_cell] = (own - cutoff) ** 2 / (2 * max(2 * own - cutoff, cutoff))
        rounding = 4 * error + 4 * precision(self.frame.rows.size) * edges.sum()
        linear = self.most(shortfalls, residuals - cutoff * scores)
        return float(linear + cutoff * self._squares / 2 + rounding)
