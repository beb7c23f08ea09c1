"""What the cells' intercepts can take from a claim, however far they move (Lemma 1)."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.sphere import peak
from zamrobust.bounds.convex.frame import ShiftFrame
from zamrobust.bounds.convex.terms import (
    INTERVALS,
    STATES,
    Parabola,
    RowTerms,
    precision,
)
from zamrobust.models.qr import row_squares

# The first interval ends at this share of the shift at which a cell's curvature is worth a toll.
_FIRST_STEP = 0.3
_LAST_STEPS = np.array([1.0, 0.5, 0.3, 0.18, 0.1, 0.05])
_BATCH = 8192


def widened(terms: RowTerms, centre: Floats | float, reach: Floats, blur: Floats) -> Parabola:
    """Parabolas that stay below φ when each shift is off by up to `blur`."""
    constant, slope, curvature = terms.below(centre, reach + blur)
    slip = blur * (np.abs(slope) + np.abs(curvature) * (2 * reach + blur))
    return Parabola(constant - slip, slope, curvature)


class States:
    """For each state of each cell, a cost B, and a bonus E for each of its pieces that is deleted.

    A piece is the part of one unit that lies in one cell. `central` holds the parabolas of the
    quadratic in δ. The `toll` is a typical one for a row, and affects only tightness.
    """

    def __init__(
        self,
        frame: ShiftFrame,
        units: Ints,
        terms: RowTerms,
        central: Parabola,
        radius: float,
        blur: Floats,
        toll: float,
    ) -> None:
        codes = frame.cells.codes
        inside = np.flatnonzero(codes)
        self._rows = rows = inside[np.lexsort((units[inside], codes[inside]))]
        self._terms, self._toll, self._blur = terms.take(rows), toll, blur[rows]
        self._reach = reach = radius * frame.lengths[rows]
        self._central = central = Parabola(*(part[rows] for part in central))
        new_cell = np.diff(codes[rows], prepend=0) > 0
        cells = np.flatnonzero(new_cell)
        pieces = np.flatnonzero(new_cell | (np.diff(units[rows], prepend=-1) != 0))
        self._first_pieces = np.searchsorted(pieces, cells)
        self._units, sizes = units[rows[pieces]], np.bincount(units)
        self._shares = np.diff(pieces, append=len(rows)) / sizes[self._units]
        self.outside = np.bincount(units, codes == 0) / sizes
        """The share of each unit's rows that are in no cell."""

        self._cells, self._cell_of = cells, np.cumsum(new_cell) - 1
        axes, bounds = frame.rows[rows], np.append(cells, len(rows))
        sums = sparse.csr_array((np.ones(len(rows)), np.arange(len(rows)), bounds))
        self._costs = np.empty((STATES, len(cells)))
        self._bonuses = np.empty((STATES, len(pieces)))
        for state, parabola in enumerate(self._parabolas()):
            change = Parabola(*(new - old for new, old in zip(parabola, central, strict=True)))
            rounding = precision(len(rows)) * change.size(reach)
            least = change.constant + change.curvature.clip(max=0) * reach**2 - rounding
            sums.data = change.slope
            pull = radius * np.sqrt(row_squares(sums @ axes))
            self._costs[state] = np.add.reduceat(least, cells) - pull
            most = change.constant + peak(change.curvature, change.slope, reach) + rounding
            self._bonuses[state] = np.add.reduceat(most, pieces)

    def _batches(self, lines: int) -> Iterator[tuple[slice, Ints]]:
        """Some lines of one entry a row, and the entries' rows. Short lines share NumPy calls."""
        rows = len(self._rows)
        for start in range(0, lines, step := max(_BATCH // rows, 1)):
            yield slice(start, start + step), np.tile(np.arange(rows), min(step, lines - start))

    def _floors(self, edges: Floats, side: int) -> Iterator[Floats]:
        """For each line of edges, lower bounds on φ for any intercept past them."""
        for lines, rows in self._batches(len(edges)):
            shifts = edges[lines, self._cell_of] - self._reach - self._blur
            yield from self._terms.take(rows).beyond(shifts.ravel(), side).reshape(shifts.shape)

    def _curves(self, edges: Floats, side: int) -> Iterator[tuple[Floats, Parabola]]:
        """The half-width of each interval between the edges, and parabolas about its centre."""
        for lines, rows in self._batches(len(edges) - 1):
            near, far = (each[lines, self._cell_of] for each in (edges[:-1], edges[1:]))
            half, terms = (far - near) / 2, self._terms.take(rows)
            centres, reaches = side * (near + half), self._reach + half
            curved = widened(terms, centres.ravel(), reaches.ravel(), self._blur[rows])
            parts = (part.reshape(half.shape) for part in curved)
            yield from zip(half, map(Parabola, *parts), strict=True)

    def _edges(self, side: int) -> Floats:
        """The ends of each cell's intervals. They stop where a constant bound does as well."""
        cells, reach, toll = self._cells, self._reach, self._toll
        extents = np.maximum.reduceat(self._terms.extent() + reach, cells)
        central = self._central.constant + self._central.curvature.clip(0) * reach**2
        floors = self._floors(_LAST_STEPS[:, None] * extents, side)
        gains = np.array(
            [np.add.reduceat(central - floor.clip(max=toll / 2), cells) for floor in floors]
        )
        enough = gains <= np.fmin.reduce(gains).clip(0) + toll / 10
        last = extents * np.where(enough, _LAST_STEPS[:, None], 1).min(axis=0)
        stiffness = np.add.reduceat(
            self._terms.below(0.0, reach + self._blur).curvature.clip(0), cells
        )
        first = np.fmin(_FIRST_STEP * np.sqrt(toll / stiffness), last / INTERVALS)
        return np.asarray(first * (last / first) ** np.linspace(0, 1, INTERVALS)[:, None])

    def _parabolas(self) -> Iterator[Parabola]:
        """Parabolas in z′δ. For any intercept, some mixture of them lies below every row's φ."""
        reach, central, zero = self._reach, self._central, np.zeros(len(self._reach))
        for side in (1, -1):
            edges = np.insert(self._edges(side), 0, 0, axis=0)
            floors = self._floors(edges, side)
            for half, curved in self._curves(edges, side):
                # A steep parabola loses more than a constant, if its row is worth deleting.
                floor, steepest = next(floors), curved.slope + 2 * side * half * curved.curvature
                worth = np.minimum(
                    curved.constant, self._toll - reach * np.abs(steepest - central.slope)
                )
                flat = ~(worth > np.minimum(floor, self._toll - reach * np.abs(central.slope)))
                constant = np.where(flat, floor, curved.constant)
                slope, curvature = (np.where(flat, 0, part) for part in curved[1:])
                # The three Bernstein coefficients of a quadratic in the intercept.
                yield Parabola(constant - curvature * half**2, slope, curvature)
                for end in (-half, half):
                    value = constant + end * (slope + curvature * end)
                    yield Parabola(value, slope + 2 * curvature * end, curvature)
            yield Parabola(next(floors), zero, zero)

    def gain(self, surplus: Floats) -> tuple[float, float]:
        """The most that the cells can gain, if deleting each unit gains `surplus` besides.

        Also about how many units that takes.
        """
        worth = (self._bonuses + self._shares * surplus[self._units]).clip(0)
        totals = np.add.reduceat(worth, self._first_pieces, axis=1) - self._costs
        chosen = totals.argmax(axis=0).repeat(np.diff(self._first_pieces, append=worth.shape[1]))
        used = self._shares @ (worth[chosen, np.arange(len(chosen))] > 0)
        return float(totals.max(axis=0).sum()), float(used)
