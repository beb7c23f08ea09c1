"""The information lemma: bounds on the information about the coefficient, after any deletion."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats, row_blocks
from zamrobust.bounds.check.convex.shift_frames import Frames, ShiftDesign, ShiftFrame
from zamrobust.bounds.check.kernel.eigenvalues import root_of_largest, spectrum_error
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.models.algebra.qr import weighted_gram


class Weights(NamedTuple):
    """Each row's information is within drift·|u| + error of base + slope·u, where u = z′δ.

    It also lies between `low` and `high`.
    """

    base: Floats
    slope: Floats
    drift: Floats
    error: Floats
    low: Floats
    high: Floats

    @classmethod
    def fixed(cls, values: Floats) -> "Weights":
        zero = np.zeros(len(values))
        return cls(values, zero, zero, zero, values, values)

    def least_in(self, rows: Bools) -> "Weights":
        """With the constant weight `low` in these rows, which can only lower the information."""
        if not rows.any():
            return self
        pairs = zip(Weights.fixed(self.low), self, strict=True)
        return Weights(*(np.where(rows, new, old) for new, old in pairs))


class Information:
    """Bounds on the least Q(v) = Σ w·(a − y′v)² over the kept rows, which is I.

    The y are the `frames`' controls. The weights depend on a δ in their whole frame, which is no
    longer than `radius`. Only `high` can be had if the deletions might leave Q flat.
    """

    def __init__(
        self, design: ShiftDesign, frames: Frames, weights: Weights, radius: float, count: int
    ) -> None:
        given, shifts = frames
        require(design.owns(given) and not given.free and given.cells is shifts.cells)
        self._design, self._frames, self._weights = design, frames, weights
        self._radius, self._count = radius, count
        (a, error), (base, slope, drift, *_) = design.regressor, weights
        self._squares = squares = a**2
        # Raising each factor of a product by its error covers the error of the product.
        self._a_high = np.abs(a) * (1 + shifts.rounding) + error
        self._scale = weights.high + np.abs(slope) * radius * shifts.lengths
        linear = np.linalg.norm(slope * squares @ shifts.rows)
        curved = np.sqrt(drift @ squares * shifts.most_form(drift * squares))
        errors = weights.error @ squares + self._scale @ (self._a_high**2 - squares)
        self._change = radius * (linear + curved) + errors
        self.high = float(base @ squares + self._change)

    @cached_property
    def controls(self) -> ShiftFrame:
        """The y, in coordinates in which Σ w·(y′v)² over the kept rows is at least |v|²."""
        frame, weights = self._frames.controls, self._weights.low
        squares, gram = frame.lengths**2, weighted_gram(frame.rows, weights)
        error = weights @ (frame.reach(1 + frame.rounding) ** 2 - squares) + spectrum_error(gram)
        values, vectors = np.linalg.eigh(gram)
        values -= self._design.top(weights * squares, self._count) + error
        require((values > 0).all())
        return frame.turned(vectors / np.sqrt(values))

    @cached_property
    def gradient(self) -> float:
        """V: at least half the length of Q's gradient at zero."""
        (base, slope, drift, error, _, high), a = self._weights, self._design.regressor.values
        controls, shifts = self.controls, self._frames.whole
        y, z, sizes = controls.rows, shifts.rows, np.abs(a) * controls.lengths
        cross = np.asarray(sum(y[at].T * (slope[at] * a[at]) @ z[at] for at in row_blocks(z)))
        loads = drift * np.abs(a)
        curved = np.sqrt(shifts.most_form(loads) * controls.most_form(loads))
        return float(
            np.linalg.norm(base * a @ y)
            + self._radius * (root_of_largest(cross.T @ cross) + curved)
            + error @ sizes
            + self._scale @ (self._a_high * controls.reach(1 + shifts.rounding) - sizes)
            + self._design.top(high * sizes, self._count)
        )

    @cached_property
    def low(self) -> float:
        lost = self._design.top(self._weights.high * self._squares, self._count)
        least = self._weights.base @ self._squares - self._change - lost - self.gradient**2
        return float(least) if least > 0 else 0.0
