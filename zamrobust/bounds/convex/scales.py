"""The cutoffs that a Huber refit can have, and its standard error (Lemmas 11 and 12)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.convex.deletions import Deletions
from zamrobust.bounds.convex.duals import Duals
from zamrobust.bounds.convex.frame import Rounded, ShiftFrame, SplitDesign
from zamrobust.bounds.convex.goals import UNKNOWN, Range
from zamrobust.bounds.convex.information import Information, Weights
from zamrobust.bounds.convex.knots import Knot, huber_loss, scores_of, widths_at

# The solver's cutoff is far closer than this to the multiple of the median, in relative terms.
SCALE_TOLERANCE = 1e-6
# A residual of more cutoffs than this is treated as if it were no larger.
_FURTHEST = 1e3
# The outermost knots may use up these shares of what it costs to reach a zero or infinite scale.
_LOW_SHARE, _HIGH_SHARE = 0.24, 0.7
# Wider scores may raise the first share to this. No width is raised past so many cutoffs.
_WIDENED_SHARE, _WIDEST = 0.8, 2.0
_WIDENINGS, _MARGIN, _STEEPNESS = 3, 1.3, 1.35
_LADDER = 1.05 ** np.arange(2, 70)


class Widening(NamedTuple):
    """Floors for `widths_at`, and lengths to start `Duals` from. They affect only tightness."""

    floors: Floats
    lengths: Floats


class Spread(NamedTuple):
    """Ranges for a refit's sum of squared clipped residuals, and for its number of inliers."""

    squares: Range
    inliers: Range


class Stretch(NamedTuple):
    """A range of cutoffs, with the knot whose scores serve it."""

    duals: Duals
    knot: Knot
    cutoffs: Range

    def spread(self, lost: int) -> Spread:
        """Lemma 12, for refits that lose up to so many rows."""
        duals, knot, (low, high) = self
        distance = np.sqrt(2 * high * np.maximum(duals.gap(knot, low), duals.gap(knot, high)))
        sizes = np.sort(np.abs(knot.residuals[~duals.in_cell]))
        shortest = np.linalg.norm(sizes[: max(len(sizes) - lost, 0)].clip(max=low)) - distance
        longest = np.linalg.norm(sizes.clip(max=high)) + distance
        outliers = np.searchsorted(
            np.cumsum((low - sizes[::-1]).clip(0) ** 2), distance**2, "right"
        )
        return Spread(
            Range(max(shortest, 0) ** 2, longest**2 + duals.in_cell.sum() * high**2),
            Range(len(sizes) - int(outliers) - lost, np.inf),
        )


class Scales:
    """For a full-sample fit and its estimate. A cutoff is `multiple` times a median."""

    def __init__(self, residuals: Rounded, estimate: float, multiple: float) -> None:
        self.residuals, self.estimate, self.multiple = residuals, estimate, multiple
        self._sizes = np.abs(residuals.values)
        self.cutoff = multiple * float(np.median(self._sizes))

    def _half(self, lost: float, in_cell: Bools) -> int:
        return max(int((len(in_cell) - lost) / 2 - in_cell.sum()), 1)

    def _affordable(
        self, lost: float, in_cell: Bools, share: float
    ) -> Callable[[float, Floats], bool]:
        """Whether scores of given widths use less than this share of the cost of a zero scale."""
        sizes, half = self._sizes[~in_cell], self._half(lost, in_cell)
        cost = share * (1 - 1 / self.multiple) * np.sort(sizes)[:half].sum()

        def affordable(cutoff: float, floors: Floats) -> bool:
            scores = scores_of(sizes, cutoff, widths_at(cutoff, floors[~in_cell]))
            return bool(sizes @ (1 - scores) + in_cell.sum() * cutoff / 4 < cost)

        return affordable

    def span(self, lost: float, in_cell: Bools) -> Range:
        """Cutoffs whose scores should rule out all those beyond. This affects only tightness."""
        sizes, affordable = self._sizes, self._affordable(lost, in_cell, _LOW_SHARE)
        room = _HIGH_SHARE * self._half(lost, in_cell) / self.multiple**2 - in_cell.sum()
        low, high = self.cutoff, self.cutoff
        for low in self.cutoff / _LADDER:
            if affordable(low, 0 * sizes):
                break
        for high in self.cutoff * _LADDER:
            if np.sum((sizes / high).clip(max=1) ** 2) < room:
                break
        return Range(low / 1.05, high)

    def widening(self, low: float, frame: ShiftFrame, deletions: Deletions, count: int) -> Widening:
        """Rows of high leverage get more slack, so that they can make up for deleted peers."""
        in_cell = frame.cells.codes > 0
        affordable = self._affordable(deletions.rows(count), in_cell, _WIDENED_SHARE)
        floors, lengths, level = np.zeros(len(in_cell)), frame.lengths, low
        for _ in range(_WIDENINGS):
            knot = Knot(low, widths_at(low, floors), self.residuals.values, 0.0)
            duals = Duals([knot], frame, deletions, lengths)
            lengths, level = duals.lengths, min(_MARGIN * level * duals.load(count), self.cutoff)
            shape = (lengths / np.median(lengths)) ** _STEEPNESS
            for _ in _LADDER:
                floors = np.fmin(level * shape, _WIDEST * self.cutoff) * ~in_cell
                if affordable(low, floors):
                    break
                level /= 1.05
        return Widening(floors, lengths)

    def _rules_out(self, stretch: Stretch, cutoff: float, side: int, lost: int) -> bool:
        """Whether half of the scores cannot be as small (side −1) or large as the median asks."""
        duals, knot, _ = stretch
        level = (1 - side * SCALE_TOLERANCE) / self.multiple
        sizes, scale = np.minimum(np.abs(knot.residuals), _FURTHEST * knot.cutoff), cutoff
        if np.isinf(cutoff):
            sizes, scale = 0 * sizes, 1.0
        costs = huber_loss(sizes, scale) - level * (sizes - scale * level / 2)
        costs[duals.in_cell | (side * (sizes - scale * level) >= 0)] = 0
        half = (len(costs) - lost + 1) // 2
        return bool(np.partition(costs, half - 1)[:half].sum() > duals.gap(knot, cutoff))

    def possible(self, stretches: Sequence[Stretch], lost: int) -> list[Stretch]:
        """Those that may hold a refit's cutoff. Empty, unless all cutoffs beyond are ruled out."""
        first, last = stretches[0], stretches[-1]
        outside = [(first, 0.0, -1), (first, first.cutoffs.low, -1)]
        outside += [(last, np.inf, 1), (last, last.cutoffs.high, 1)]
        if lost >= len(self._sizes) or not all(self._rules_out(*test, lost) for test in outside):
            return []
        return [
            each
            for each in stretches
            if not all(
                self._rules_out(each, end, -1 if each.knot.cutoff < self.cutoff else 1, lost)
                for end in each.cutoffs
            )
        ]

    def standard_error(
        self,
        spreads: Sequence[Spread],
        design: SplitDesign,
        controls: ShiftFrame,
        deletions: Deletions,
        count: int,
    ) -> Range:
        """Bounds on Huber's H1 standard error, if one of the spreads holds the refit's."""
        in_cell, rows, rank = controls.cells.codes > 0, len(self._sizes), design.whole.rows.shape[1]
        left, (values, error) = rows - deletions.lost(count)[-1], design.regressor
        try:
            weights = Weights.fixed(1.0 - in_cell)
            least = Information(
                weights, design.regressor, controls, controls, 0, deletions, count
            ).low
        except UnprovableError:
            least = 0.0
        if left <= rank:
            return UNKNOWN
        lows, highs = [], []
        for squares, inliers in spreads:
            lows.append(np.sqrt(max(squares.low, 0) / rows) / min(inliers.high / left, 1))
            share = max(inliers.low / left, 0.5)
            correction = 1 + rank / left * (1 - share) / share
            highs.append(correction / share * np.sqrt(squares.high / (left - rank)))
        most = np.linalg.norm(np.abs(values) + error)
        return Range(np.min(lows) / most, np.max(highs) / np.sqrt(least) if least > 0 else np.inf)
