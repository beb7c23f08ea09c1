"""Coordinates for the shift δ of the controls' slopes, in which no row has much leverage."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from zamrobust.arrays import Floats, Ints, ratio, row_blocks
from zamrobust.bounds.check.sign.cells import RowSource
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.check.sign.covariance import Geometry
from zamrobust.bounds.check.sign.crowding import Crowding
from zamrobust.bounds.check.sign.intercepts import top_sums
from zamrobust.bounds.check.sign.span import blocks
from zamrobust.models.qr import weighted_gram

TRIMMING = 1.35
PASSES = 6
RIDGE = 1e-6
# The best toll in Lemma 5 is exceeded by about count × width rows.
_TOLL_RANKS = np.array([0.05, 0.2, 0.5, 0.8, 1.2, 2])
_SAMPLE = 10_000
_FAR, _CARRIED = 1.5, 0.8
_SLIGHT = 0.12  # a loss of stiffness that better coordinates would hardly lessen
_NEAR = 1.15  # the ratio of two counts that the same coordinates suit
_KEPT_METRICS = 2


def quadratic_forms(rows: Floats, matrix: Floats) -> Floats:
    forms = np.empty(len(rows))
    for block in row_blocks(rows):
        forms[block] = np.einsum("ij,ij->i", rows[block] @ matrix, rows[block])
    return forms


def gram_of(rows: RowSource, weights: Floats) -> Floats:
    """Σ weight·z·z′, for weights that are not negative."""
    total = np.zeros((rows.shape[1],) * 2)
    for at, block in blocks(rows):
        scaled = block * np.sqrt(weights[at])[:, None]
        total += scaled.T @ scaled
    return total


def thinned(sizes: Floats) -> tuple[Ints | slice, Floats]:
    """Rows and weights that stand in for all rows in tuning: the largest, and some of the rest."""
    if len(sizes) <= 3 * _SAMPLE:
        return slice(None), np.ones(len(sizes))
    stride = len(sizes) // _SAMPLE
    spaced = sizes[::stride]
    rank = _SAMPLE // 2 // stride + 1
    cut = np.partition(spaced, -rank)[-rank]
    chosen = sizes > cut
    chosen[::stride] = True
    rows = np.flatnonzero(chosen)
    return rows, np.where(sizes[rows] > cut, 1.0, stride)


def robust_axes(span: RowSource, leverage: Floats, count: int) -> Floats:
    """A change of coordinates that whitens the rows, with the `count` most extreme discounted."""
    rows, weights = thinned(leverage)
    basis, squares, ridge = span[rows], leverage[rows], RIDGE * np.eye(span.shape[1])
    for step in range(PASSES):
        scatter = weighted_gram(basis, weights / np.maximum(1, TRIMMING * count * squares)) + ridge
        if step + 1 < PASSES:
            squares = quadratic_forms(basis, np.linalg.inv(scatter))
    values, vectors = np.linalg.eigh(scatter)
    return np.asarray(vectors / np.sqrt(values))


class Metric:
    """The basis whitened by a robust scatter matrix, suited to `count` deletions.

    A direction that a few rows dominate is then measured by the rows that would remain. Any
    coordinates give a valid proof. With `crowded`, Lemma 8 takes over part of each row's square.
    """

    def __init__(
        self,
        geometry: Geometry,
        count: int,
        *,
        crowded: bool = False,
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        span, cells, leverage = geometry.span, geometry.cells, geometry.leverage
        # Twice the margin lets other mixtures of the same two columns use these coordinates.
        self._made_for = span.transform, count, crowded, 2 * geometry.rounding
        lost = top_sums(leverage + cells.coupling(cells.sums(leverage)), count)[-1]
        self._slight = lost < _SLIGHT and not crowded
        change = np.eye(span.shape[1]) if self._slight else robust_axes(span, leverage, count)
        self.rows = span if self._slight else span.turned(change)  # z
        self.gram = (1 - 2 * geometry.rounding) * change.T @ change  # G
        self.squares = self.rows.leverage  # h
        self.cell_squares = cells.spectral_squares(self.rows)  # τ
        self.coupling = cells.coupling(self.cell_squares)  # β
        self.crowding = Crowding(self.rows, self.squares, used=crowded, tick=tick)
        self._lines = [] if self._slight else self._stiffness_lines(count)

    def suits(self, geometry: Geometry, count: int, crowded: bool) -> bool:
        transform, own_count, own_crowded, rounding = self._made_for
        return (
            transform is geometry.span.transform
            and geometry.rounding <= rounding
            and crowded == own_crowded
            and max(count, own_count) <= _NEAR * min(count, own_count)
        )

    def stiffness(self, most: int) -> Floats:
        """κ for each count: the kept rows' within-cell squares of z′δ sum to at least κ|δ|²."""
        if self._slight:
            least = np.linalg.eigvalsh(self.gram).min(initial=np.inf)
            return np.asarray(least - top_sums(self.squares + self.coupling, most))
        counts = np.arange(most + 1)
        lines = [kept - counts * toll for kept, toll in self._lines]
        return np.asarray(np.max(lines, axis=0) - self.crowding.bound(counts))

    def _stiffness_lines(self, count: int) -> list[tuple[float, float]]:
        rows, weights = thinned(self.squares + self.coupling)
        sample = self.rows[rows]
        sizes = self.crowding.curvature[rows] * self.squares[rows] + self.coupling[rows]
        order = np.argsort(-sizes)
        ranks = np.searchsorted(weights[order].cumsum(), _TOLL_RANKS * count * len(self.gram))
        tolls = np.unique(sizes[order.take(ranks, mode="clip")]).tolist()
        lines = [(self._kept(toll, sample, rows, weights), toll) for toll in tolls]
        if isinstance(rows, slice):
            return lines
        toll = max(lines, key=lambda line: line[0] - count * line[1])[1]
        return [(self._kept(toll, self.rows, slice(None), 1.0), toll)]

    def _kept(
        self, toll: float, rows: RowSource, at: Ints | slice, weights: Floats | float
    ) -> float:
        """Lemma 5's bound for a count of zero."""
        squares, excess = self.squares[at], self.coupling[at] - toll
        least = excess.clip(0)
        rise = (self.crowding.curvature[at] * squares + excess).clip(0) - least
        kept = self.gram - gram_of(rows, weights * ratio(rise, squares))
        return float(np.linalg.eigvalsh(kept).min(initial=np.inf) - np.sum(weights * least))


_RECENT: WeakKeyDictionary[Controls, list[Metric]] = WeakKeyDictionary()


def metric_for(
    geometry: Geometry, count: int, crowded: bool = False, tick: Callable[[], object] = lambda: None
) -> Metric:
    """Coordinates depend on the controls alone, so an audit's targets can share them."""
    recent = _RECENT.setdefault(geometry.covariance.controls, [])
    for metric in recent:
        if metric.suits(geometry, count, crowded):
            return metric
    del recent[: 1 - _KEPT_METRICS]
    recent.append(Metric(geometry, count, crowded=crowded, tick=tick))
    return recent[-1]


def hidden_dummies(geometry: Geometry, count: int) -> list[Ints]:
    """The few rows that carry the direction which `count` deletions weaken most, by their sign.

    Two dummies that differ in few rows make such a direction, as rare as a small dummy.
    """
    span = geometry.span
    if not span.shape[1]:
        return []
    weakest = span.turned(robust_axes(span, geometry.leverage, count)[:, :1])
    values = weakest.basis[:, 0] / geometry.covariance.controls.root_weights
    far = np.abs(values) > _FAR * np.sqrt(np.mean(values**2))
    if values[far] @ values[far] < _CARRIED * (values @ values):
        return []
    return [rows for side in (1, -1) if len(rows := np.flatnonzero(far & (side * values > 0)))]
