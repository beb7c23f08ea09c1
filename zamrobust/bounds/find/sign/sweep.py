"""Covers every possible length of the shift δ with shells, and tunes a sphere bound for each.

The work always goes to the shell that holds the count down, so it can stop at any time.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.kernel.proved import Proved
from zamrobust.bounds.check.sign.shells import RayBounds, Shell, SphereBound
from zamrobust.bounds.find.worst_shifts import WorstShifts

_WIDEST = 2.5  # the ratio of a shell's radii
_NARROWEST = 0.03  # the least η that is worth halving
_MOST_SHELLS = 40
_MOST_ROUNDS = 18
_NEWEST = 0.4  # its weight in the running average of a shell's bounds


@dataclass
class Tuning:
    """What the next sphere bound of a shell is fitted to."""

    shifts: WorstShifts
    count: int
    multiplier: float = 0.0
    depths: Floats | None = None
    """For whole groups, these set each one's lift."""


class Tuner(Protocol):
    rays: RayBounds
    gram: Floats

    def fit(self, shell: Shell, tuning: Tuning) -> SphereBound:
        """A bound on the shell's sphere that suits the tuning, whose multiplier it updates."""


@dataclass
class _Progress:
    shell: Shell
    cleared: float
    """No set of fewer units than this, which need not be whole, has its worst δ in the shell."""
    tuning: Tuning | None = None
    average: SphereBound | None = None
    rounds: int = 0
    hope: float = math.inf
    """An estimate of what more rounds could clear."""


def _count_at(bound: SphereBound, value: float, most: int) -> float:
    """The k, not rounded, below which this value of the quadratic leaves J negative.

    Up to `most` + 1, the bound's totals are extended along their last step.
    """
    totals, last = bound.totals, len(bound.totals) - 1
    beyond = totals[last] + (most + 1 - last) * (totals[last] - totals[last - 1])
    counts = np.append(np.arange(last + 1), most + 1)
    return float(np.interp(-value, np.append(totals, beyond), counts))


class Sweep:
    """`guess` is a count near the answer, and `precision` below is a share of the answer."""

    def __init__(self, tuner: Tuner, guess: int, work: Work) -> None:
        self._tuner, self._guess, self._work = tuner, guess, work
        low, high = (ends[1:] for ends in tuner.rays.lengths)
        low, high = np.minimum.accumulate(low), np.maximum.accumulate(high)
        self.most = int(np.count_nonzero(high / _WIDEST**_MOST_SHELLS <= low))
        """Past this count, the range of lengths is unknown or too wide."""
        self._low, self._high = low[: self.most], high[: self.most]
        self._bounds: list[SphereBound] = []
        self._shells: list[_Progress] = []
        if self.most and self._low[-1] <= self._high[-1]:
            number = 1 + int(math.log(self._high[-1] / self._low[-1], _WIDEST))
            ends = np.geomspace(self._low[-1], self._high[-1], number + 1)
            self._shells = [self._open(Shell(*pair), 0.0) for pair in pairwise(ends)]

    @property
    def cleared(self) -> float:
        return min([self.most + 1.0, *(each.cleared for each in self._shells)])

    @property
    def count(self) -> int:
        """The count that `proof` is expected to reach."""
        return max(math.ceil(self.cleared) - 1, 0)

    def proof(self) -> Proved | None:
        return self._tuner.rays.check(self.count, self._bounds)

    def run(self, precision: float, rival: float = 0.0, enough: float = math.inf) -> int:
        """Raise the count until it is `enough`, gains little, or is unlikely to pass `rival`."""
        while self.count < min(self.most, enough) and self._work.left > 0 and rival < self.most + 1:
            worst = min(self._shells, key=lambda each: each.cleared)
            by_rounds = max(worst.hope - worst.cleared, 0) if worst.rounds < _MOST_ROUNDS else 0
            if worst.rounds == 1 and worst.cleared < rival:
                by_rounds = math.inf  # one round is too little to give up on
            by_splitting = self._splitting_gain(worst)
            worthwhile = max(worst.cleared * (1 + precision), math.ceil(worst.cleared), rival)
            if worst.cleared + by_rounds + by_splitting < worthwhile:
                break
            if by_rounds >= by_splitting:
                self._tune(worst, rival)
            else:
                self._split(worst)
        return self.count

    def _open(self, shell: Shell, cleared: float) -> _Progress:
        """A shell starts from the counts whose range of lengths misses it."""
        missed = (self._high < np.maximum(shell.low, self._low)) | (self._low > shell.high)
        return _Progress(shell, max(cleared, 1.0 + np.count_nonzero(missed)))

    def _splitting_gain(self, each: _Progress) -> float:
        """About how many units the discount costs this shell."""
        if each.average is None or each.shell.spread < _NARROWEST:
            return 0.0
        slack, count = self._tuner.rays.slack, min(int(max(each.cleared, each.hope)), self.most)
        per_unit = np.diff(each.average.totals[: count + 1])[-1]
        per_unit = max(per_unit, (slack[0] - slack[count]) / (4 * count), np.finfo(float).tiny)
        return 1.5 * each.shell.spread**2 * float(slack[count]) / float(per_unit)

    def _split(self, each: _Progress) -> None:
        low, high = each.shell.low, each.shell.high
        self._shells.remove(each)
        for ends in pairwise([low, math.sqrt(low * high), high]):
            self._shells.append(self._open(Shell(*ends), each.cleared))
            self._shells[-1].tuning = each.tuning and replace(each.tuning)

    def _first_tuning(self, shell: Shell) -> Tuning:
        """That of the nearest shell that has one."""
        tuned = [(each.shell.low, each.tuning) for each in self._shells if each.tuning is not None]
        if tuned:
            return replace(min(tuned, key=lambda pair: abs(math.log(pair[0] / shell.low)))[1])
        spread = np.linalg.inv(self._tuner.gram)
        shifts = WorstShifts(np.zeros(len(spread)), spread / np.trace(spread))
        return Tuning(shifts, max(min(self._guess, self.most), 1))

    def _tune(self, each: _Progress, rival: float) -> None:
        """Fit a bound to the tuning, and move the tuning towards that bound's worst case."""
        tuning = each.tuning = each.tuning or self._first_tuning(each.shell)
        latest = self._tuner.fit(each.shell, tuning)
        average = each.average = latest.blend(each.average, _NEWEST) if each.average else latest
        each.rounds += 1
        if not np.isfinite(latest.maximum + average.maximum + average.totals[-1]):
            each.rounds, each.average = _MOST_ROUNDS, None
            return
        for bound in {latest: None, average: None}:
            if (cleared := _count_at(bound, bound.maximum, len(bound.totals) - 1)) > each.cleared:
                each.cleared = cleared
                self._bounds.append(bound)
        expected = tuning.shifts.expectation(latest.quadratic)
        hope = _count_at(latest, expected, max(self.most, len(latest.totals) - 1))
        # A bound that was fitted to the wrong count understates what the right one can do.
        each.hope = hope + abs(hope - tuning.count) / (1 + each.rounds)
        at = min(tuning.count, len(average.totals) - 1)
        least = min(bound.maximum + bound.totals[at] for bound in (latest, average))
        gap = least - expected - latest.totals[at]
        softness = max(0.5, 1.2 / each.rounds) * gap / len(self._tuner.gram)
        worst = WorstShifts.of(average.quadratic, softness)
        tuning.shifts = tuning.shifts.towards(worst, 2 / (each.rounds + 4))
        aim = max((each.cleared + hope) / 2, each.cleared, 0.75 * tuning.count, rival)
        tuning.count = int(np.clip(round(aim), 1, self.most))
