"""Theorem 2: cover every possible length of the shift δ with shells, and clear each shell.

The work always goes to the shell that holds the count down, so it can stop at any time.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.sign.shells import Certificate, ShellTuning, Spheres

_WIDEST = 2.5  # the ratio of a shell's radii
_NARROWEST_STEP = 0.03
_MOST_SHELLS = 40
_MOST_ROUNDS = 18


@dataclass
class _Shell:
    low: float
    high: float
    cleared: float
    """No set of fewer units than this, which need not be whole, has its best δ in the shell."""
    tuning: ShellTuning | None = None
    average: Certificate | None = None
    rounds: int = 0
    hope: float = math.inf
    """An estimate of what more rounds could clear."""

    @property
    def step(self) -> float:
        """η: the sphere of radius low·(1 + η) is this near, relatively, to every length inside."""
        return (self.high - self.low) / (self.high + self.low)


class Sweep:
    """`guess` is a count near the answer, and `precision` below is a share of the answer."""

    def __init__(self, spheres: Spheres, guess: int, work: Work) -> None:
        self._spheres, self._guess, self._work = spheres, guess, work
        usable = (spheres.slack > 0) & (spheres.stiffness > 0) & np.isfinite(spheres.gradient)
        self.most = int(np.logical_and.accumulate(usable[1:]).sum())
        """Lemma 6 gives no range of lengths past this count."""
        counts = np.s_[1 : self.most + 1]
        with np.errstate(divide="ignore"):
            self._low = np.minimum.accumulate(spheres.slack[counts] / spheres.gradient[counts])
        self._high = np.maximum.accumulate(spheres.gradient[counts] / spheres.stiffness[counts])
        while self.most and self._high[-1] > self._low[-1] * _WIDEST**_MOST_SHELLS:
            self.most, self._low, self._high = self.most - 1, self._low[:-1], self._high[:-1]
        self._shells: list[_Shell] = []
        if self.most and self._low[-1] <= self._high[-1]:
            number = 1 + int(math.log(self._high[-1] / self._low[-1], _WIDEST))
            ends = np.geomspace(self._low[-1], self._high[-1], number + 1)
            self._shells = [self._shell(low, high, 0.0) for low, high in pairwise(ends)]

    @property
    def cleared(self) -> float:
        """The shells cover the lengths of no count past `most`, whatever they clear."""
        return min([self.most + 1.0, *(shell.cleared for shell in self._shells)])

    @property
    def proved(self) -> int:
        """No deletion of this many units or fewer breaks the claim."""
        return max(math.ceil(self.cleared) - 1, 0)

    def strain(self, count: int) -> float:
        """b̄²/κ, the coarse bound on the shift's gain, for a count up to `most`."""
        return float(self._spheres.gradient[count] ** 2 / self._spheres.stiffness[count])

    def run(self, precision: float, rival: float = 0.0, enough: float = math.inf) -> int:
        """Raise the count until it is `enough`, gains little, or is unlikely to pass `rival`."""
        while (
            self.proved < min(self.most, enough) and self._work.left > 0 and rival < self.most + 1
        ):
            shell = min(self._shells, key=lambda shell: shell.cleared)
            by_rounds = max(shell.hope - shell.cleared, 0) if shell.rounds < _MOST_ROUNDS else 0
            if shell.rounds == 1 and shell.cleared < rival:
                by_rounds = math.inf  # one round is too little to give up on
            by_splitting = self._splitting_gain(shell)
            worthwhile = max(shell.cleared * (1 + precision), math.ceil(shell.cleared), rival)
            if shell.cleared + by_rounds + by_splitting < worthwhile:
                break
            if by_rounds >= by_splitting:
                self._play(shell, rival)
            else:
                self._split(shell)
        return self.proved

    def _shell(self, low: float, high: float, cleared: float) -> _Shell:
        """It starts from the counts whose range of lengths misses it."""
        missed = (self._high < np.maximum(low, self._low)) | (self._low > high)
        return _Shell(low, high, max(cleared, 1.0 + np.count_nonzero(missed)))

    def _splitting_gain(self, shell: _Shell) -> float:
        """About how many units the discount costs this shell."""
        if shell.average is None or shell.step < _NARROWEST_STEP:
            return 0.0
        slack, count = self._spheres.slack, min(int(max(shell.cleared, shell.hope)), self.most)
        toll = max(shell.average.toll, (slack[0] - slack[count]) / (4 * count), 1e-300)
        return float(1.5 * shell.step**2 * slack[count] / toll)

    def _split(self, shell: _Shell) -> None:
        assert shell.tuning is not None
        middle = math.sqrt(shell.low * shell.high)
        self._shells.remove(shell)
        for low, high in ((shell.low, middle), (middle, shell.high)):
            half = self._shell(low, high, shell.cleared)
            half.tuning = replace(shell.tuning)
            self._shells.append(half)

    def _start(self, shell: _Shell) -> ShellTuning:
        """The tuning of the nearest shell that has one."""
        tuned = [(other.low, other.tuning) for other in self._shells if other.tuning is not None]
        if tuned:
            return replace(min(tuned, key=lambda pair: abs(math.log(pair[0] / shell.low)))[1])
        spread = np.linalg.inv(self._spheres.gram)
        count = max(min(self._guess, self.most), 1)
        return ShellTuning(np.zeros(len(spread)), spread / np.trace(spread), count)

    def _play(self, shell: _Shell, rival: float) -> None:
        """Fit a certificate to the tuning, and move the tuning towards its worst case."""
        tuning = shell.tuning = shell.tuning or self._start(shell)
        latest = self._spheres.certificate(shell.low * (1 + shell.step), 1 - shell.step**2, tuning)
        average = shell.average = latest.blend(shell.average) if shell.average else latest
        shell.rounds += 1
        if not all(np.isfinite(part).all() for part in (*average.quadratic, average.toll)):
            shell.rounds, shell.average = _MOST_ROUNDS, None
            return
        tries = (latest, average) if shell.rounds > 1 else (latest,)
        peaks = [each.quadratic.maximise(0)[0] for each in tries]
        shell.cleared = max(shell.cleared, *map(Certificate.count_at, tries, peaks))
        expected = latest.quadratic.expectation(tuning.centre, tuning.spread)
        hope = latest.count_at(expected)
        # A certificate that was fitted to the wrong count understates what the right one can do.
        shell.hope = hope + abs(hope - tuning.count) / (1 + shell.rounds)
        at_count = [
            peak + tuning.count * each.toll for each, peak in zip(tries, peaks, strict=True)
        ]
        gap = min(at_count) - expected - tuning.count * latest.toll
        softness = max(0.5, 1.2 / shell.rounds) * gap / len(tuning.centre)
        tuning.approach(*average.quadratic.maximise(softness)[1:], step=2 / (shell.rounds + 4))
        aim = max((shell.cleared + hope) / 2, shell.cleared, 0.75 * tuning.count, rival)
        tuning.count = int(np.clip(round(aim), 1, self.most))
