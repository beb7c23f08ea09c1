"""The shell theorem: bound the length of the worst shift δ, and rule out each length in range."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.kernel.sphere import Quadratic
from zamrobust.bounds.check.sign.covariance import Relaxation


@dataclass(frozen=True)
class Shell:
    """An interval of lengths of δ."""

    low: float
    high: float

    def __post_init__(self) -> None:
        require(0 < self.low <= self.high < np.inf)

    @property
    def spread(self) -> float:
        """η: the shell's sphere is this near, relatively, to every length inside."""
        return (self.high - self.low) / (self.high + self.low)

    @property
    def radius(self) -> float:
        return self.low * (1 + self.spread)

    @property
    def discount(self) -> float:
        return 1 - self.spread**2


@dataclass(frozen=True, eq=False)
class RayBounds:
    """For each count from 0, bounds on any set of that many units or fewer, along any ray of δ."""

    relaxation: Relaxation
    slack: Floats  # Δ, from below
    gradient: Floats  # b, from above
    eigenvalue: Floats  # κ, from below

    @cached_property
    def lengths(self) -> tuple[Floats, Floats]:
        """The range lemma: the ends between which the worst δ of a set that breaks the claim lies.

        They are 0 and ∞ at the counts for which the lemma's assumptions fail.
        """
        usable = (self.slack > 0) & (self.eigenvalue > 0) & np.isfinite(self.gradient)
        with np.errstate(all="ignore"):
            low, high = self.slack / self.gradient, self.gradient / self.eigenvalue
        return np.where(usable, low, 0), np.where(usable, high, np.inf)

    def check(self, count: int, spheres: Iterable["SphereBound"] = ()) -> Proved | None:
        """Whether the spheres that clear `count` cover its range. An empty range needs none."""
        require(0 <= count < len(self.slack))
        reached, high = (ends[count] for ends in self.lengths)
        for sphere in sorted(spheres, key=lambda sphere: sphere.shell.low):
            require(sphere.rays is self)
            if sphere.shell.low <= reached and sphere.clears(count):
                reached = max(reached, sphere.shell.high)
        return Proved(self.relaxation, count) if reached >= high else None


@dataclass(frozen=True, eq=False)
class SphereBound:
    """On the shell's sphere, J(S, δ) ≤ quadratic(δ / R) + totals[k] whenever |S| ≤ k."""

    rays: RayBounds
    shell: Shell
    quadratic: Quadratic
    totals: Floats

    @cached_property
    def maximum(self) -> float:
        return self.quadratic.maximum()

    def clears(self, count: int) -> bool:
        return count < len(self.totals) and bool(self.maximum + self.totals[count] < 0)

    def blend(self, other: "SphereBound", weight: float) -> "SphereBound":
        """An average of two bounds on the same sphere is another. This one has the `weight`."""
        require(other.rays is self.rays and other.shell == self.shell and 0 <= weight <= 1)
        shared = min(len(self.totals), len(other.totals))
        totals = weight * self.totals[:shared] + (1 - weight) * other.totals[:shared]
        quadratic = self.quadratic.blend(other.quadratic, weight)
        return SphereBound(self.rays, self.shell, quadratic, totals)
