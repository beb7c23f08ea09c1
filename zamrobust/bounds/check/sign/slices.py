"""The slice theorem: fix one slope at each point of a grid, and prove the claim between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.sign.covariance import Relaxation


@dataclass(frozen=True)
class Slice:
    """The claim that with the slope at `position`, the whole claim holds with `clearance` spare."""

    slices: "Slices"
    position: float  # u
    clearance: float

    def relaxation(self) -> Relaxation:
        whole, rest = self.slices.whole, self.slices.rest
        margin = whole.margin + self.clearance + rest.rounding * self.position**2
        plus = whole.plus - self.position * self.slices.column
        return Relaxation(rest, plus, whole.costs, margin, self)


class Slices:
    """The `whole` claim, with one `direction` of the basis taken out of the controls."""

    def __init__(self, whole: Relaxation, direction: Floats) -> None:
        self.whole, geometry = whole, whole.geometry
        require(direction.shape == geometry.span.shape[1:] and np.linalg.norm(direction) > 0)
        require(np.isfinite(direction).all())
        turn = np.linalg.qr(direction[:, None], mode="complete")[0]
        self.column = geometry.span.turned(turn[:, :1]).basis[:, 0]  # q̂
        span, slopes = geometry.span.turned(turn[:, 1:]), geometry.slopes @ turn[:, 1:]
        self.rest = replace(geometry, span=span, slopes=slopes, refines=None)

    def ceiling(self, count: int) -> float:
        """No deletion of up to `count` units leaves this much spare at position 0."""
        whole, geometry = self.whole, self.whole.geometry
        error = 2 * geometry.rounding * (whole.plus @ whole.plus + np.abs(whole.costs).sum())
        rise = best_totals(-geometry.units.sums(whole.influence), count)[-1]
        return float(whole.total + rise + error)

    def check(self, proofs: Sequence[Proved]) -> Proved | None:
        """Whether proofs of some slices' relaxations make a grid that is fine and wide enough."""
        grid = []
        for proved in proofs:
            point = getattr(proved.claim, "source", None)
            require(isinstance(point, Slice) and point.slices is self)
            grid.append((point.position, point.clearance))  # type: ignore[union-attr]
        require(grid)
        positions, clearances = np.array(sorted(grid)).T
        count = min(proved.count for proved in proofs)
        sags = (1 + self.rest.rounding) * np.diff(positions) ** 2 / 4
        holds = (
            positions[0] < 0 < positions[-1]
            and (np.minimum(clearances[:-1], clearances[1:]) >= sags).all()
            and (clearances[[0, -1]] >= self.ceiling(count)).all()
        )
        return Proved(self.whole, count) if holds else None
