"""The contract for choosing which sizes enumeration tries, and which of their sets it refits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.models.base import BaseSolution
from zamrobust.question.targets import Target


def subsets(count: int, size: int, batch: int) -> Iterator[Ints]:
    """Every subset of range(count) of this size, as the columns of arrays of `batch` columns."""
    # Subset number r is the one with r = C(a₁, 1) + C(a₂, 2) + …, where a₁ < a₂ < ….
    binomials = [np.arange(count, dtype=float)]
    for _ in range(size - 1):
        binomials.append(np.cumsum(binomials[-1]) - binomials[-1])
    total = math.comb(count, size)
    for start in range(0, total, batch):
        ranks = np.arange(start, min(start + batch, total), dtype=float)
        sets = np.empty((size, len(ranks)), dtype=np.intp)
        for place in range(size - 1, 0, -1):
            sets[place] = np.searchsorted(binomials[place], ranks, side="right") - 1
            ranks -= binomials[place][sets[place]]
        sets[0] = ranks
        yield sets


class OutOfWork(Exception):
    """The budget ended in the middle of a size, which is therefore not cleared."""


class Candidates(ABC):
    @abstractmethod
    def gains_from_certify(self, target: Target, size: int) -> bool:
        """Whether the larger allowance might cover this size."""

    @abstractmethod
    def sizes(self, target: Target, known: int, most: int) -> Iterator[int]:
        """From `known` up, for as long as what is left after each pays for the next."""

    @abstractmethod
    def doubtful(self, target: Target, size: int) -> Iterator[Ints]:
        """Every set of this size that is not shown to miss the target. May raise `OutOfWork`."""

    def charge_refit(self, target: Target) -> None:  # noqa: B027
        """Called for each set that is refitted."""

    def is_conclusive(self, solution: BaseSolution, target: Target) -> bool:
        """Whether a refit that misses the target shows that its set does."""
        return target.missed(solution)
