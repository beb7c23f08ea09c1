"""The set around which a proof expands: the fit without it, and the cost of differing from it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from zamrobust.arrays import NO_ROWS, Bools, Floats, largest, row_blocks
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.significance.parts import Parts
from zamrobust.bounds.significance.settled import NOTHING_SETTLED, Settled
from zamrobust.bounds.significance.statistic import CellKinds

_ROUNDS = 2
_SINGULAR = 1e-6
_WEAK = 1e-3


class Centring:
    """Removes the kept rows' mean from each chosen cell, or all rows' mean if it keeps none."""

    def __init__(self, cells: Cells, kept: Floats, chosen: Bools) -> None:
        self._rows = rows = np.flatnonzero(chosen[cells.codes]) if chosen.any() else NO_ROWS
        self._cells = parts = Parts(len(rows), (np.cumsum(chosen) - 1)[cells.codes[rows]])
        self._loading, kept = cells.loading[rows], kept[rows]
        weights = parts.spread(parts.sums(kept * self._loading**2))
        self._weights = self._loading * np.where(
            weights < _SINGULAR, 1, kept / weights.clip(_SINGULAR)
        )

    def vector(self, values: Floats) -> Floats:
        """In place."""
        if len(self._rows):
            means = self._cells.sums(self._weights * values[self._rows])
            values[self._rows] -= self._loading * self._cells.spread(means)
        return values

    def matrix(self, matrix: Floats) -> Floats:
        """In place."""
        rows, cells = self._rows, self._cells
        if len(rows):
            means = csr_array((self._weights, (cells.codes, rows)), (cells.count, len(matrix)))
            means = means @ matrix
            for block in row_blocks(np.broadcast_to(0.0, (len(rows), matrix.shape[1]))):
                matrix[rows[block]] -= self._loading[block, None] * means[cells.codes[block]]
        return matrix


class Anchor:
    """The residuals of a, x and r on every row, from the fit without the units `inside`.

    Each differs from its original by a combination of the controls, which no refit notices. So
    nothing in a proof rests on this fit being exact.
    """

    def __init__(self, kinds: CellKinds, inside: Bools) -> None:
        statistic = self.statistic = kinds.statistic
        self.inside, self.kept = inside, 1.0 - statistic.units.spread(inside)
        self._gone = np.flatnonzero(statistic.units.spread(inside))
        # The other own cells keep every row, so what is centred in them stays so.
        touched = np.bincount(kinds.cells.codes[self._gone], minlength=len(kinds.own)) > 0
        self.centring = Centring(kinds.cells, self.kept, kinds.own & touched)
        """For the columns of the basis within the cells."""
        vectors = [statistic.outcome, statistic.instrument]
        if statistic.regressor is not statistic.instrument:
            vectors.append(statistic.regressor)
        if len(self._gone):
            own = Centring(kinds.cells, self.kept, kinds.own & (touched | ~kinds.levels))
            vectors = [own.vector(vector) for vector in self._residuals(vectors)]
        self.outcome, self.instrument, self.regressor = vectors[0], vectors[1], vectors[-1]
        denominator = self.dot(self.instrument, self.regressor)
        if not denominator > _SINGULAR:
            raise UnprovableError
        self.estimate = self.dot(self.instrument, self.outcome) / denominator
        self.residual = self.outcome - self.estimate * self.regressor

    @cached_property
    def _weights(self) -> Floats:
        """The weight that each absorbed level keeps, or all of it if it keeps none."""
        cells, gone = self.statistic.controls.cells, self._gone
        left = 1 - np.bincount(cells.codes[gone], cells.loading[gone] ** 2, len(cells.sizes))
        return np.where(left < _SINGULAR, 1, left)

    def _residuals(self, vectors: list[Floats]) -> list[Floats]:
        """The vectors are orthogonal to the controls, so the rows that go give the slopes."""
        cells, span = self.statistic.controls.cells, self.statistic.reduced_form.exact.span
        gone, codes = self._gone, cells.codes[self._gone]
        loading, width = cells.loading[gone], span.shape[1]
        shares = loading / self._weights[codes]
        rows = np.column_stack([span[gone], *(vector[gone] for vector in vectors)])
        levels = Parts.of(len(gone), codes)
        lost = rows[:, :width].T @ rows
        if not cells.empty:
            lost += levels.products(loading, rows[:, :width]).T @ levels.products(shares, rows)
        values, axes = np.linalg.eigh(np.eye(width) - lost[:, :width])
        # Solving along a weak direction would magnify the rounding in the basis.
        slopes = (axes / np.where(values > _WEAK, values, np.inf)) @ axes.T @ lost[:, width:]
        touched = np.bincount(codes, minlength=len(cells.sizes)) > 0
        touched[0] = False
        centring, fitted = Centring(cells, self.kept, touched), span.turned(slopes).basis
        return [centring.vector(vector + fitted[:, at]) for at, vector in enumerate(vectors)]

    def dot(self, first: Floats, second: Floats) -> float:
        """The inner product over the kept rows."""
        return float((self.kept * first) @ second)

    def harm(self, influence: Floats) -> Floats:
        """Roughly what each unit's absence takes away, given the rows' first-order influence."""
        statistic, gone = self.statistic, self._gone
        leverage = statistic.reduced_form.exact.span.leverage
        if statistic.units.groups is None and not statistic.controls.cells.empty:
            cells = statistic.controls.cells
            leverage = leverage + cells.loading**2 / self._weights[cells.codes]
        room = np.maximum(1 - leverage, 0.1)
        room[gone] = 1 + leverage[gone]
        return statistic.units.sums(influence / room)


def choose_anchor(
    kinds: CellKinds,
    count: int,
    influence: Callable[[Anchor], Floats],
    height: float,
    least_cost: float,
    settled: Settled = NOTHING_SETTLED,
) -> tuple[Anchor, Floats]:
    """An anchor, and each unit's cost. Any set and any positive costs give a valid proof.

    The anchor holds the units that do `height` times the harm of the last of the worst `count`.
    A unit costs about its distance from that threshold, and at least `least_cost` times it.
    """
    units = kinds.statistic.units
    dropped = np.zeros(units.count, dtype=bool)
    dropped[settled.dropped] = True
    anchor = Anchor(kinds, dropped)
    latest = influence(anchor)
    harm = settled.blanked(anchor.harm(latest))
    for _ in range(_ROUNDS):
        worst = largest(harm, count)
        threshold = height * max(harm[worst[-1]], 0.1 * np.abs(harm).mean())
        inside = dropped.copy()
        inside[worst] |= harm[worst] > threshold
        if np.array_equal(inside, anchor.inside):
            break
        anchor = Anchor(kinds, inside)
        latest = influence(anchor)
        harm = (harm + settled.blanked(anchor.harm(latest))) / 2
    if not threshold > 0:
        raise UnprovableError
    return anchor, threshold * np.sqrt((units.sums(latest) / threshold - 1) ** 2 + least_cost**2)
