"""The units that may be deleted, and the effort that a proof may spend."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.convex.frame import ShiftFrame

# Up to the first number of rows, a proof takes too little time to notice.
_FEW_ROWS, _DEAREST_PASS = 15_000, 6.0


def totals_by(codes: Ints | None, values: Floats) -> Floats:
    """Sums of the entries, or of a matrix's rows, with each code. Without codes, the values."""
    if codes is None:
        return values
    if values.ndim == 1:
        return np.asarray(np.bincount(codes, values), dtype=float)
    columns = np.array([np.bincount(codes, column) for column in values.T], dtype=float)
    return columns.reshape(-1, codes.max() + 1).T


class Thoroughness(NamedTuple):
    """How many rounds tune a claim, how many radii a count gets, and how many counts are tried."""

    rounds: int
    tries: int
    trials: int
    thorough: bool


QUICK, THOROUGH = Thoroughness(2, 3, 3, False), Thoroughness(4, 4, 10, True)


@dataclass(frozen=True, eq=False)
class Deletions:
    """The units that may be deleted, the most to prove, and the effort to spend on it."""

    codes: Ints
    """Each row's unit, with every code in use."""
    most: int
    effort: Thoroughness
    work: Work

    @cached_property
    def count(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def groups(self) -> Cells | None:
        single = np.array_equal(self.codes, np.arange(len(self.codes)))
        return None if single else Cells(self.codes + 1, np.ones(len(self.codes)))

    @property
    def pass_cost(self) -> float:
        """The rounds that a quick proof pays for a few passes over the rows."""
        if self.effort.thorough:
            return 1.0
        return min(max(len(self.codes) / _FEW_ROWS, 1), _DEAREST_PASS)

    def lost(self, most: int) -> Floats:
        """For each count up to `most`, the most rows in so many units."""
        if self.groups is None:
            return np.arange(most + 1.0)
        return top_sums(self.groups.sizes * 1.0, most)

    def sums(self, values: Floats) -> Floats:
        """The totals of each unit's entries, or of its rows of a matrix."""
        return totals_by(None if self.groups is None else self.codes, values)

    def rows(self, count: float) -> float:
        """The rows in so many units of average size."""
        return count * len(self.codes) / self.count

    def top(self, values: Floats, count: float) -> float:
        """The most that the values of `count` units or fewer add up to."""
        return float(top_sums(self.sums(values).clip(0), int(np.ceil(count)))[-1])


def unit_lengths(frame: ShiftFrame, deletions: Deletions, values: Floats) -> Floats:
    """The length of each unit's Σ value·z."""
    if deletions.groups is None:
        return np.abs(values) * frame.lengths
    squares = np.zeros(deletions.count)
    for column in frame.rows.T:
        squares += deletions.sums(values * column) ** 2
    return np.sqrt(squares)


def pull(frame: ShiftFrame, deletions: Deletions, values: Floats, count: float) -> float:
    """About what the proof can show of the longest Σ value·z over `count` units."""
    lengths = unit_lengths(frame, deletions, values)
    width = max(frame.rows.shape[1] / 2, 1)
    return float(top_sums(lengths, math.ceil(count * width))[-1] / width)
