"""Tunes the sphere bound: parabolas that answer a distribution of the shift δ, and the reverse."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, row_blocks
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.check.kernel.sphere import Quadratic, excess_multiplier


def quadratic_forms(rows: Floats, matrix: Floats) -> Floats:
    """z′·matrix·z for each row z."""
    forms = np.empty(len(rows))
    for block in row_blocks(rows):
        forms[block] = np.einsum("ij,ij->i", rows[block] @ matrix, rows[block])
    return forms


@dataclass(frozen=True)
class WorstShifts:
    """The mean and covariance of the directions δ against which a certificate is tuned."""

    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, quadratic: Quadratic, softness: float) -> "WorstShifts":
        """Directions near the quadratic's maximum. They fall short by about `softness` an axis."""
        values, vectors = np.linalg.eigh(quadratic.matrix)
        linear, gaps = vectors.T @ quadratic.vector, values[-1] - values
        softness = max(softness, rounding(len(values)) * (1 + np.abs(values).max()))
        inverse = 1 / (excess_multiplier(gaps, linear, softness) + gaps)
        return cls(vectors @ (linear * inverse), (vectors * softness * inverse) @ vectors.T)

    def towards(self, other: "WorstShifts", step: float) -> "WorstShifts":
        """The mixture that gives the other one the weight `step`."""
        move = other.centre - self.centre
        spread = step * other.spread + (1 - step) * (self.spread + step * np.outer(move, move))
        return WorstShifts(self.centre + step * move, spread)

    def moments(self, rows: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of z′δ for each row z, which may lack the last axes."""
        width = rows.shape[1]
        return rows @ self.centre[:width], quadratic_forms(rows, self.spread[:width, :width])

    def expectation(self, quadratic: Quadratic) -> float:
        at_centre = self.centre @ (quadratic.matrix @ self.centre + 2 * quadratic.vector)
        return float(quadratic.constant + at_centre + np.sum(quadratic.matrix * self.spread))


def next_multiplier(tried: list[tuple[float, float]], count: float) -> float:
    """The Lagrange multiplier that selects about `count` units, given how many others selected."""
    over = max((pair for pair in tried if pair[1] > count), default=None)
    under = min((pair for pair in tried if pair[1] <= count), default=None)
    if over and under:
        share = np.clip((over[1] - count) / (over[1] - under[1]), 0.15, 0.85)
        return float(over[0] + share * (under[0] - over[0]))
    multiplier, selected = tried[-1]
    return float(multiplier * np.clip(selected / count, 0.3, 3) ** (len(tried) / 2))


class Shapes(NamedTuple):
    """curvature·s² + slope·s, each to be lifted by a constant."""

    curvature: Floats
    slope: Floats
    chance: Floats  # of the hinge being positive, under the worst distribution of s


def fit_parabolas(
    offset: Floats, slope: Floats, reach: Floats, mean: Floats, variance: Floats
) -> Shapes:
    """The shapes whose expectation is about least when s has this mean and variance.

    They are to lie above max(0, offset + slope·s + s²) for |s| ≤ reach. `majorise` lifts any shape
    until it does, so only tightness rests on this choice.
    """
    # Mirror s so that the hinge rises to the right.
    side = np.where(slope < 0, -1.0, 1.0)
    half, mean = np.abs(slope) / 2, mean * side
    right = offset + reach * (reach + 2 * half)
    left = offset + reach * (reach - 2 * half)
    depth = half**2 - offset

    with np.errstate(all="ignore"):
        # A parabola rests on zero at `foot` and touches the hinge at `touch`...
        centre = mean + half
        moment = variance + centre**2 + depth
        ratio = 2 * centre / (moment + np.sqrt(np.abs(moment**2 - 4 * centre**2 * depth)))
        foot, touch = ratio * depth - half, 1 / ratio - half
        inner = np.abs(touch) < reach
        # ...or at the right end, or at both ends.
        high, low = np.sqrt(np.maximum(right, 0)), np.sqrt(np.maximum(left, 0))
        one_end, both_ends = mean - variance / (reach - mean), reach * (low - high) / (low + high)
        foot = np.where(inner, foot, np.maximum(one_end, both_ends))
        touch = np.where(inner, touch, reach)
        curvature = (offset + touch * (touch + 2 * half)) / (touch - foot) ** 2
        linear = -2 * curvature * foot
        square = variance + (mean - foot) ** 2
        chance = np.where(
            inner | (one_end >= both_ends),
            square / (touch - foot) ** 2,
            (square + 2 * foot * (mean - foot)) / (reach**2 - foot**2),
        )
        # A hinge that is nearly always positive is followed, and bent up to zero at the left end.
        follow = (inner & (foot < -reach)) | (depth <= 0) | ((left >= 0) & (half >= reach))
        span = reach + mean + variance / (reach + mean)
        bend = np.maximum(-left, 0) / span**2
        curvature = np.where(follow, 1 + bend, curvature)
        linear = np.where(follow, 2 * half - 2 * bend * (span - reach), linear)
        missed = (left < 0) * variance / (variance + (reach + mean) ** 2)
        chance = np.where(follow, 1 - missed, chance)
        usable = np.isfinite(curvature + linear + chance) & (curvature >= 0)
    return Shapes(
        np.where(usable, curvature, 0),
        np.where(usable, linear * side, 0),
        np.where(usable, chance.clip(0, 1), 1),
    )
