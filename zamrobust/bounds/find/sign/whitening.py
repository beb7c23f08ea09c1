"""Chooses coordinates for the shift δ of the slopes, in which no row has much leverage."""

import numpy as np

from zamrobust.arrays import Floats, Ints, RowSource
from zamrobust.bounds.check.kernel.eigenvalues import chords, least_eigenvalue
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.sign.coordinates import Coordinates, KeptSquares, whitening_axes
from zamrobust.bounds.check.sign.covariance import Geometry
from zamrobust.bounds.find.worst_shifts import quadratic_forms
from zamrobust.models.algebra.qr import weighted_gram

# A unit is discounted once k like it would hold this share of a direction.
_DOMINANT = 1 / 1.35
_PASSES = 6
_RIDGE = 1e-6
# Tuning looks at about 1.5 times so many rows of a long sample.
_SAMPLE = 10_000
# If k rows hold less of the leverage than this, better coordinates would hardly help.
_SLIGHT = 0.12
# The best multiplier in the eigenvalue bound is exceeded by about count × width rows.
_MULTIPLIER_RANKS = np.array([0.05, 0.2, 0.5, 0.8, 1.2, 2])
# The crowding lemma takes over the squares of rows up to this quantile of the leverage, but for
# a share that keeps their parabolas curved.
_CROWDED_QUANTILE, _LEAST_CURVATURE = 0.7, 0.02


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


def robust_scatter(span: RowSource, leverage: Floats, count: int) -> Floats:
    """The rows' scatter. A direction that `count` of them dominate is measured by the others."""
    rows, weights = thinned(leverage)
    basis, squares, ridge = span[rows], leverage[rows], _RIDGE * np.eye(span.shape[1])
    for step in range(_PASSES):
        scatter = weighted_gram(basis, weights / np.maximum(1, count * squares / _DOMINANT)) + ridge
        if step + 1 < _PASSES:
            squares = quadratic_forms(basis, np.linalg.inv(scatter))
    return scatter


def robust_axes(span: RowSource, leverage: Floats, count: int) -> Floats:
    return whitening_axes(robust_scatter(span, leverage, count))


def group_scatter(grams: Floats, count: int) -> Floats:
    """As `robust_scatter`, from a matrix for each group."""
    identity = np.eye(grams.shape[1])
    axes: Floats = identity
    for _ in range(_PASSES):
        sizes = np.linalg.norm(axes.T @ grams @ axes, axis=(1, 2))
        weights = 1 / np.maximum(1, count * sizes / _DOMINANT)
        scatter = np.tensordot(weights, grams, 1) + _RIDGE * identity
        axes = whitening_axes(scatter)
    return np.asarray(scatter)


def kept_squares(geometry: Geometry, count: int, crowded: bool = False) -> KeptSquares:
    """Coordinates and multipliers that suit `count` deletions, with the crowding lemma or not."""
    cells, leverage = geometry.cells, geometry.leverage
    lost = top_sums(leverage + cells.coupling(cells.sums(leverage)), count)[-1]
    if lost < _SLIGHT and not crowded:
        return KeptSquares(Coordinates(geometry))
    coordinates = Coordinates(geometry, robust_scatter(geometry.span, leverage, count))
    squares, curvatures = coordinates.squares, None
    if crowded:
        level = np.quantile(squares, _CROWDED_QUANTILE)
        shares = np.divide(level, squares, out=np.ones_like(squares), where=squares > level)
        curvatures = np.maximum(1 - shares, _LEAST_CURVATURE)
    return KeptSquares(coordinates, _multipliers(coordinates, curvatures, count), curvatures)


def _multipliers(coordinates: Coordinates, curvatures: Floats | None, count: int) -> list[float]:
    """Several for the eigenvalue bound or, if the sample is long, the best on a part of it."""
    rows, weights = thinned(coordinates.squares + coordinates.coupling)
    shares = 1.0 if curvatures is None else curvatures[rows]
    sizes, coupling = shares * coordinates.squares[rows], coordinates.coupling[rows]
    order = np.argsort(-sizes - coupling)
    ranks = np.searchsorted(
        weights[order].cumsum(), _MULTIPLIER_RANKS * count * len(coordinates.gram)
    )
    multipliers: list[float] = np.unique(
        (sizes + coupling)[order.take(ranks, mode="clip")]
    ).tolist()
    if isinstance(rows, slice):
        return multipliers
    sample = coordinates.rows[rows]

    def estimate(multiplier: float) -> float:
        slopes, levels = chords(sizes, multiplier, coupling)
        kept = coordinates.gram - weighted_gram(sample, weights * shares * slopes)
        return float(least_eigenvalue(kept) - weights @ levels - count * multiplier)

    return [max(multipliers, key=estimate)]
