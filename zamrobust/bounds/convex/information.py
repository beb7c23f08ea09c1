"""The information about the coefficient, bounded over every deletion and shift (Lemma 7)."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats, largest, row_blocks
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.convex.deletions import Deletions
from zamrobust.bounds.convex.frame import Rounded, ShiftFrame
from zamrobust.bounds.convex.terms import precision
from zamrobust.models.qr import weighted_gram

_TOLL_RANKS = (0.1, 0.5)
# No toll is tried if whole traces take no more than this share of the curvature.
_SLIGHT = 0.2


class Weights(NamedTuple):
    """Each row's information is within drift·|u| + slack of base + slope·u, where u = z′δ.

    It also lies between `low` and `high`.
    """

    base: Floats
    slope: Floats
    drift: Floats
    slack: Floats
    low: Floats
    high: Floats

    @classmethod
    def fixed(cls, values: Floats) -> "Weights":
        zero = np.zeros(len(values))
        return cls(values, zero, zero, zero, values, values)

    def replaced(self, rows: Bools, other: "Weights") -> "Weights":
        if not rows.any():
            return self
        return Weights(*(np.where(rows, new, old) for old, new in zip(self, other, strict=True)))


def widest(matrix: Floats) -> float:
    """The largest singular value."""
    if not np.isfinite(matrix).all():
        return np.inf
    return float(np.sqrt(np.linalg.eigvalsh(matrix.T @ matrix).max(initial=0)))


def top_eigenvalue(rows: Floats, weights: Floats) -> float:
    return widest(weighted_gram(rows, weights)) if weights.any() else 0.0


def least_eigenvalue(rows: Floats, weights: Floats) -> float:
    """A lower bound on that of Σ w z z′, for weights that are not negative."""
    gram = weighted_gram(rows, weights)
    return float(np.linalg.eigvalsh(gram)[0] - precision(rows.size) * np.trace(gram))


def solved_within(gram: Floats, vector: Floats, terms: int) -> tuple[Floats, float]:
    """A solution, and the most that it misses the vector by if the sums of `terms` were exact."""
    solution = np.linalg.solve(gram, vector)
    slip = 4 * precision(terms) * np.trace(gram) * np.linalg.norm(solution)
    return solution, float(np.linalg.norm(gram @ solution - vector) + slip)


class Information:
    """Bounds on Q(v) = Σ w·(a − y′v)² over the kept rows, and on its minimum I.

    `controls` holds the y, and `shifts` the z, whose δ is no longer than `radius`. All but
    `high` raise `UnprovableError` if the deletions might leave Q flat.
    """

    def __init__(
        self,
        weights: Weights,
        regressor: Rounded,
        controls: ShiftFrame,
        shifts: ShiftFrame,
        radius: float,
        deletions: Deletions,
        count: int,
    ) -> None:
        self._weights, self._regressor, self._given = weights, regressor, controls
        self._shifts, self._radius, self._deletions, self._count = shifts, radius, deletions, count
        base, slope, drift, slack, _, _ = weights
        z, squares = shifts.rows, regressor.values**2
        linear = float(np.linalg.norm(slope * squares @ z))
        curved = np.sqrt(drift @ squares * top_eigenvalue(z, drift * squares))
        scale, a_high = self._raised()
        self._change = radius * (linear + curved) + slack @ squares + scale @ (a_high**2 - squares)
        self.high = float(base @ squares + self._change)
        """I ≤ Q(0) ≤ this."""

    def _raised(self) -> tuple[Floats, Floats]:
        """Bounds on the weights and on |a|. Raising each factor covers every product's error."""
        weights, (a, error), shifts = self._weights, self._regressor, self._shifts
        scale = weights.high + np.abs(weights.slope) * self._radius * shifts.lengths
        return scale, np.abs(a) * (1 + precision(shifts.rows.size)) + error

    @cached_property
    def controls(self) -> ShiftFrame:
        """The y, in coordinates in which Q's curvature is at least 1."""
        return _stiffened(self._given, self._weights.low, self._deletions, self._count)

    @cached_property
    def pull(self) -> float:
        """Half the length of Q's gradient at zero is at most this."""
        base, slope, drift, slack, _, high = self._weights
        a, controls, z = self._regressor.values, self.controls, self._shifts.rows
        y, sizes, (scale, a_high) = controls.rows, np.abs(a) * controls.lengths, self._raised()
        y_high = controls.lengths * (1 + precision(z.size)) + controls.error
        blocks = row_blocks(z)
        linear = widest(np.asarray(sum(y[at].T * (slope[at] * a[at]) @ z[at] for at in blocks)))
        curved = np.sqrt(
            top_eigenvalue(z, drift * np.abs(a)) * top_eigenvalue(y, drift * np.abs(a))
        )
        return float(
            np.linalg.norm(base * a @ y)
            + self._radius * (linear + curved)
            + slack @ sizes
            + scale @ (a_high * y_high - sizes)
            + self._deletions.top(high * sizes, self._count)
        )

    @cached_property
    def low(self) -> float:
        weights, squares = self._weights, self._regressor.values**2
        lost = self._deletions.top(weights.high * squares, self._count)
        start = weights.base @ squares - self._change - lost
        return float(start - self.pull**2) if start > self.pull**2 else 0.0


def _stiffened(frame: ShiftFrame, weights: Floats, deletions: Deletions, count: int) -> ShiftFrame:
    """Coordinates in which Σ w·(y′v)² over the kept rows is at least |v|²."""
    width, squares = frame.rows.shape[1], weights * frame.lengths**2
    if not width:
        return frame
    traces, whole = deletions.sums(squares), weighted_gram(frame.rows, weights)
    rounding = (
        weights @ ((frame.lengths * (1 + precision(frame.rows.size)) + frame.error) ** 2)
        - squares.sum()
    )
    lost = deletions.top(squares, count) + rounding
    options = [whole - lost * np.eye(width)]
    for rank in _TOLL_RANKS if lost > _SLIGHT * np.linalg.eigvalsh(whole)[0] else ():
        # A unit's excess over the toll is convex, so it lies below its chord.
        toll = max(traces[largest(traces, 1 + int(rank * count * width))[-1]], 1e-300)
        chords = (1 - toll / np.maximum(traces, toll))[deletions.codes]
        kept = whole - weighted_gram(frame.rows, weights * chords)
        options.append(kept - (count * toll + rounding) * np.eye(width))
    spectra = [np.linalg.eigh(option) for option in options]
    usable = [pair for pair in spectra if pair[0][0] > 0]
    if not usable:
        raise UnprovableError
    values, vectors = min(usable, key=lambda pair: np.sum(1 / pair[0]))
    return frame.turned(vectors / np.sqrt(values))
