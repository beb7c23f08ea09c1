"""Chooses cells, coordinates and anchors. Any choice gives a valid proof."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.bounds.budget import MOST_STORED
from zamrobust.bounds.check.convex.shift_frames import LIGHTEST, Frames, ShiftDesign, ShiftFrame
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.find.best_bound import FAILURES
from zamrobust.bounds.find.sign.cell_choice import refine
from zamrobust.bounds.find.sign.whitening import robust_axes
from zamrobust.models.algebra.qr import row_squares, weighted_gram

INTERVALS = 7
"""A cell's intercept is followed through this many intervals on each side of zero."""
STATES = 2 * (3 * INTERVALS + 1)

# A dummy becomes a cell if a share of the count, the first number, can move its intercept by a
# stride. A row gets a cell to itself if its leverage among the rest exceeds the second.
_RULES = ((0.25, 1.0), (1.0, 1.0), (0.0, np.inf), (2.5, 0.15))
# Cells may add this many intercepts to the model, and one for each deleted row.
_LEAST_SPARE = 4
_MOST_HALVINGS = 30


class FrameChoice:
    """For a design and the full sample's scores. Over a `stride`, a row's weight changes much."""

    def __init__(self, design: ShiftDesign, score: Floats, stride: float) -> None:
        self.design, self.score, self.stride = design, score, stride
        self._last: Frames | None = None
        self._last_codes: Ints | None = None

    def rows_in(self, count: float) -> float:
        """The rows in so many units of average size."""
        return count * self.design.units.items / self.design.units.count

    def pull(self, frame: ShiftFrame, values: Floats, count: float) -> float:
        """About what a proof can show of the longest Σ value·z over `count` units."""
        lengths, width = self.design.unit_lengths(frame, values), max(frame.width / 2, 1)
        return float(best_totals(lengths, math.ceil(count * width))[-1] / width)

    def whitened(self, frame: ShiftFrame, count: float) -> ShiftFrame:
        """Coordinates in which no direction rests on rows that `count` deletions could remove."""
        weights, rows = self.design.weights, self.rows_in(count)
        if not frame.width or rows * np.max(weights * frame.lengths**2) < 1:
            return frame
        basis = frame.rows * np.sqrt(weights)[:, None]
        axes = robust_axes(basis, row_squares(basis), int(rows))
        return frame.turned(axes / np.linalg.svd(axes, compute_uv=False)[-1])

    def _is_fragile(self, rows: Ints, count: float) -> bool:
        """Whether so many deletions can move these rows' intercept by a stride."""
        groups, weights, tops = self.design.units.groups, self.design.weights[rows], []
        for values in (self.score[rows], -self.score[rows], weights):
            sums = values if groups is None else 1.0 * np.bincount(groups[rows], values)
            tops.append(best_totals(sums, math.ceil(count))[-1])
        left, one_sided = weights.sum() - tops[2], min(tops[:2]) <= 0.05 * max(tops[:2])
        return bool(one_sided or not left > max(0.1 * tops[2], max(tops[:2]) / self.stride))

    def frames(self, count: float, exact: bool) -> Iterator[Frames]:
        """Distinct choices of cells for about `count` deletions, the most promising first."""
        design, dummies = self.design, self.design.controls.dummies
        spare = _LEAST_SPARE + self.rows_in(count)
        leverage = design.weights * self.whitened(design.plain.controls, count).lengths ** 2
        tried: list[Ints] = []
        for share, highest in _RULES:
            chosen = [it for it in dummies if share and self._is_fragile(it, share * count)]
            free = leverage.copy()
            for members in chosen:
                free[members] = 0
            outliers = largest(free, int(spare))
            outliers = outliers[free[outliers] > max(highest, 3 * np.median(leverage))]
            added = 0 if exact or np.isinf(highest) else 2 * spare
            widest = max([added, *map(len, chosen)])
            codes = refine(design.controls, outliers, largest=widest, spare=added, among=chosen)
            if any(np.array_equal(codes, old) for old in tried):
                continue
            tried.append(codes)
            if 2 * STATES * np.count_nonzero(codes) <= MOST_STORED:
                # An audit's targets mostly ask for the same cells.
                if self._last_codes is None or not np.array_equal(codes, self._last_codes):
                    self._last, self._last_codes = None, codes
                    with suppress(*FAILURES):
                        self._last = design.frames(codes)
                if self._last:
                    yield self._last


def solved(rows: Floats, weights: Floats, values: Floats) -> Floats:
    """The δ for which Σ w·zz′δ = Σ value·z."""
    gram = weighted_gram(rows, weights) + LIGHTEST * np.eye(rows.shape[1])
    return np.asarray(np.linalg.solve(gram, values @ rows))


def settled(
    slopes: Callable[[Floats], tuple[Floats, Floats]],
    frame: ShiftFrame,
    shift: Floats,
    free: bool,
    steps: int,
) -> Floats:
    """Damped Newton steps from a shift, whose last coordinate moves only if it is `free`.

    `slopes` gives ψ and w for each row's own shift.
    """
    rows, shift = frame.rows if free else frame.rows[:, :-1], shift.copy()
    score, weights = slopes(moved := frame.rows @ shift)
    for _ in range(steps):
        change = rows @ (step := solved(rows, weights, score))
        if not (gain := score @ change) > 0.01 * (score @ score) / weights.sum():
            break
        for halvings in range(_MOST_HALVINGS):
            score, weights = slopes(moved + 0.5**halvings * change)
            if score @ change >= -0.5 * gain:
                break
        shift[: len(step)] += 0.5**halvings * step
        moved += 0.5**halvings * change
    return shift
