"""The one loop of the analytic proofs: propose a count, have it checked, and keep the best."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zamrobust.bounds.check.kernel.proved import Proved, UnprovableError

FAILURES = (UnprovableError, np.linalg.LinAlgError, FloatingPointError)
"""An attempt that ends in one of these has proved nothing, and others may follow."""

# A failed attempt is a near miss if it proves this share of its count.
_NEAR_MISS = 0.7


class Outcome(NamedTuple):
    """What came of one attempt at a count."""

    proved: Proved | None = None
    """The checker's answer, which may be for fewer or more units than were tried."""
    hope: float | None = None
    """The count that the finder would try next. Without one, the loop bisects."""


class Effort(NamedTuple):
    """When the loop gives up on one finder."""

    precision: float = 0.005
    """Gains below this share of the bound are not worth an attempt."""
    attempts: int = 64
    retries: int = 0
    """Near misses that do not rule their count out, for finders that learn from each attempt."""
    affordable: Callable[[], bool] = lambda: True
    boldness: float = 1.0
    """The most of the way to a count that has failed which the next attempt may go."""


class BestBound:
    """The most deletions, up to `most`, that a checker has shown not to break one `claim`.

    `known` deletions are ruled out already, by another proof. Every finder starts from the best
    count so far, and none inherits another's failures.
    """

    def __init__(self, claim: object, most: int, known: int = 0) -> None:
        self.claim, self.most, self._count = claim, most, known
        self.proved: Proved | None = None
        """The checker's answer that last raised the count."""

    @property
    def count(self) -> int:
        return self._count

    @property
    def open(self) -> bool:
        """Whether there is anything left to prove."""
        return self._count < self.most

    def keep(self, proved: Proved | None) -> None:
        """The only way to raise the count. A proof of any other claim is a fault in the finder."""
        if proved is not None:
            if proved.claim is not self.claim:
                raise AssertionError("A finder offered the proof of another claim.")
            if min(proved.count, self.most) > self._count:
                self._count, self.proved = min(proved.count, self.most), proved

    def raise_by(
        self,
        attempt: Callable[[int], Outcome],
        start: float | None = None,
        effort: Effort | None = None,
    ) -> int:
        """Try counts with one finder, from `start` on, until little is left to gain."""
        effort = effort or Effort()
        failed, hope, retries = self.most + 1, start, effort.retries
        for _ in range(effort.attempts):
            least = min(self._count + max(int(effort.precision * self._count), 1), self.most)
            if not (self.open and least < failed and effort.affordable()):
                break
            if hope is None or math.isnan(hope):
                hope = (self._count + failed) / 2
            if failed <= self.most:
                hope = min(hope, self._count + effort.boldness * (failed - self._count))
            count = int(min(max(hope, least), failed - 1))
            try:
                proved, hope = attempt(count)
            except FAILURES:
                proved, hope = None, None
            self.keep(proved)
            reached = proved.count if proved else 0
            if retries and _NEAR_MISS * count < reached < count:
                retries -= 1
            elif reached < count:
                failed = count
            if hope is not None and self._count > 0 and hope <= self._count:
                break
        return self._count
