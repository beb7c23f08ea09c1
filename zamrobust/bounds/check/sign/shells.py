"""What the fine bounds share: quadratics on a sphere of shifts δ, and a claim's contract."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats

_NEWEST = 0.4  # its weight in the running average of certificates


class Quadratic(NamedTuple):
    """δ′·matrix·δ + 2·vector′δ + constant, for δ on the unit sphere."""

    matrix: Floats
    vector: Floats
    constant: float

    def blend(self, other: "Quadratic", weight: float = 0.5) -> "Quadratic":
        return Quadratic(
            weight * self.matrix + (1 - weight) * other.matrix,
            weight * self.vector + (1 - weight) * other.vector,
            weight * self.constant + (1 - weight) * other.constant,
        )

    def expectation(self, centre: Floats, spread: Floats) -> float:
        at_centre = centre @ (self.matrix @ centre + 2 * self.vector)
        return float(self.constant + at_centre + np.sum(self.matrix * spread))

    def maximise(self, softness: float) -> tuple[float, Floats, Floats]:
        """A bound on the maximum, and the mean and covariance of a δ that nearly attains it."""
        values, vectors = np.linalg.eigh(self.matrix)
        linear, gaps = vectors.T @ self.vector, values[-1] - values
        softness = max(softness, 1e-12 * (1 + np.abs(values).max()))
        # Any excess over the top eigenvalue gives a bound. This one puts δ on the sphere.
        trials = np.geomspace(np.linalg.norm(linear) + len(linear) * softness, softness / 2, 200)
        inverses = 1 / (trials[:, None] + gaps)
        lengths = inverses**2 @ linear**2 + softness * inverses.sum(axis=1)
        excess = np.exp(np.interp(0, np.log(lengths), np.log(trials)))
        inverse = 1 / (excess + gaps)
        bound = self.constant + values[-1] + excess + linear**2 @ inverse
        return (
            float(bound),
            vectors @ (linear * inverse),
            (vectors * softness * inverse) @ vectors.T,
        )


class Certificate(NamedTuple):
    """On one sphere, J(S, δ) ≤ quadratic(δ) + k·toll whenever |S| ≤ k ≤ `most`."""

    quadratic: Quadratic
    toll: float
    most: int

    def blend(self, other: "Certificate") -> "Certificate":
        return Certificate(
            self.quadratic.blend(other.quadratic, _NEWEST),
            _NEWEST * self.toll + (1 - _NEWEST) * other.toll,
            min(self.most, other.most),
        )

    def count_at(self, value: float) -> float:
        """The k, not rounded, below which this value of the quadratic leaves J negative."""
        if not value < 0:
            return 0.0
        beyond = self.most + 1.0
        return beyond if self.toll * beyond <= -value else -value / self.toll


@dataclass
class ShellTuning:
    """What a certificate is fitted to. It has no bearing on validity."""

    centre: Floats
    spread: Floats
    """The mean and covariance of the worst directions δ."""
    count: int
    toll: float = 0.0
    depths: Floats | None = None
    """For whole groups, these set the multipliers."""

    def approach(self, centre: Floats, spread: Floats, step: float) -> None:
        move = centre - self.centre
        self.centre = self.centre + step * move
        self.spread = step * spread + (1 - step) * (self.spread + step * np.outer(move, move))


class Spheres(ABC):
    """A relaxation, ready for Theorem 2. The arrays hold one bound for each count from 0."""

    gram: Floats  # G
    slack: Floats  # Δ
    gradient: Floats  # b̄
    stiffness: Floats  # κ

    @abstractmethod
    def certificate(self, radius: float, discount: float, tuning: ShellTuning) -> Certificate:
        """A bound on J over this sphere, where `discount` is 1 − η². Updates the tuning's toll."""


def next_toll(tried: list[tuple[float, float]], count: int) -> float:
    """The toll at which about `count` units pay, given how many did at the tolls `tried`."""
    over = max((pair for pair in tried if pair[1] > count), default=None)
    under = min((pair for pair in tried if pair[1] <= count), default=None)
    if over and under:
        share = np.clip((over[1] - count) / (over[1] - under[1]), 0.15, 0.85)
        return float(over[0] + share * (under[0] - over[0]))
    toll, used = tried[-1]
    return float(toll * np.clip(used / count, 0.3, 3) ** (len(tried) / 2))
