"""The sphere bound: a parabola for each unit turns a worst case over sets into one quadratic.

Deleting a unit adds its gain g(s), where s = z′δ. If q ≥ 0 and g ≤ q + excess wherever s can lie,
any set gains at most Σ q over all units, a quadratic in δ, plus the excesses of its own units.
"""

from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, RowSource, row_blocks
from zamrobust.bounds.check.kernel.eigenvalues import spectrum_error
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.models.algebra.qr import weighted_gram

# Enough to find the multiplier to a few digits, and the bound to twice as many.
_TRIAL_STEPS = np.linspace(0, 1, 200)


def peak(curvature: Floats, slope: Floats, reach: Floats) -> Floats:
    """The maximum of curvature·s² + slope·s over |s| ≤ reach."""
    slope = np.abs(slope)
    inside = slope < -2 * curvature * reach
    where = np.divide(slope, -2 * curvature, out=reach.copy(), where=inside)
    return where * (slope + curvature * where)


class Parabola(NamedTuple):
    """constant + slope·s + curvature·s², unit by unit."""

    constant: Floats
    slope: Floats
    curvature: Floats

    def highest(self, reach: Floats) -> Floats:
        """The maximum over |s| ≤ reach."""
        return self.constant + peak(self.curvature, self.slope, reach)

    def size(self, reach: Floats) -> Floats:
        """The sum of its terms' absolute values, to which rounding errors are proportional."""
        return np.abs(self.constant) + reach * (np.abs(self.slope) + reach * np.abs(self.curvature))


def majorise(
    gain: Parabola, slope: Floats, curvature: Floats, reach: Floats
) -> tuple[Parabola, Floats]:
    """q, of any given slope and curvature, and the excess: 0 ≤ q and gain ≤ q + excess."""
    lift = peak(-curvature, -slope, reach)
    rest = Parabola(gain.constant - lift, gain.slope - slope, gain.curvature - curvature)
    return Parabola(lift, slope, curvature), rest.highest(reach)


class Quadratic(NamedTuple):
    """δ′·matrix·δ + 2·vector′δ + constant, for δ on the unit sphere."""

    matrix: Floats
    vector: Floats
    constant: float

    @classmethod
    def sum_of(cls, parabolas: Parabola, axes: RowSource, radius: float) -> "Quadratic":
        """The sum of the parabolas at s = radius·z′δ, where the z are the rows of `axes`."""
        vector = np.zeros(axes.shape[1])
        for rows in row_blocks(axes):
            vector += parabolas.slope[rows] @ axes[rows]
        matrix = weighted_gram(axes, parabolas.curvature)
        return cls(radius**2 * matrix, radius * vector / 2, float(parabolas.constant.sum()))

    def plus(self, other: "Quadratic", times: float = 1.0) -> "Quadratic":
        return Quadratic(
            self.matrix + times * other.matrix,
            self.vector + times * other.vector,
            self.constant + times * other.constant,
        )

    def blend(self, other: "Quadratic", weight: float) -> "Quadratic":
        """The average that gives this one the `weight`."""
        scaled = Quadratic(weight * self.matrix, weight * self.vector, weight * self.constant)
        return scaled.plus(other, 1 - weight)

    def over_ball(self) -> "Quadratic":
        """The same values for |δ| ≤ 1: a ball is the shadow of a sphere with one more axis."""
        return Quadratic(np.pad(self.matrix, (0, 1)), np.append(self.vector, 0), self.constant)

    def maximum(self) -> float:
        """An upper bound, which is the maximum but for rounding. It is ∞ if a term is not finite.

        For any ξ above the largest eigenvalue, ξ + v′(ξI − M)⁻¹v + constant is one.
        """
        if not all(np.isfinite(part).all() for part in self):
            return np.inf
        values, vectors = np.linalg.eigh(self.matrix)
        linear, gaps = vectors.T @ self.vector, values[-1] - values
        length = float(np.linalg.norm(linear))
        size = abs(self.constant) + np.abs(values).max() + 2 * length
        if not size:
            return 0.0
        excess = excess_multiplier(gaps / size, linear / size, rounding()) * size
        bound = self.constant + values[-1] + excess + linear @ (linear / (excess + gaps))
        return float(bound + spectrum_error(self.matrix) + rounding(len(values)) * size)


def excess_multiplier(gaps: Floats, linear: Floats, softness: float) -> float:
    """ξ less the largest eigenvalue, such that the worst δ has length 1. It is positive.

    With more `softness`, δ is random, with covariance softness·(ξI − M)⁻¹.
    """
    highest = np.linalg.norm(linear) + len(linear) * softness
    trials = highest * (softness / 2 / highest) ** _TRIAL_STEPS
    inverses = 1 / (trials[:, None] + gaps)
    squares = inverses**2 @ linear**2 + softness * inverses.sum(axis=1)
    return float(np.exp(np.interp(0, np.log(squares), np.log(trials))))
