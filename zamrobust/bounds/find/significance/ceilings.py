"""Looks for low ceilings on a shift, which the confinement lemma then applies."""

import math
from collections.abc import Callable

from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.significance.confinement import Ceiling, confined
from zamrobust.bounds.check.significance.shifts import Shift
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.sign.workspace import Workspace

# Each line's height is bisected this many times, down to this share of the bound before.
_TRIALS, _LEAST_SHARE = 4, 0.08
# A line that nearly holds could use up every round of the fine bound, so each trial gets few.
_ROUNDS_A_TRIAL = 12.0
# Where on the grid each line is meant to be tight, and its value at T = 0 as a share of that.
_LINES = ((127, 1.0), (60, 0.25))


class CeilingSearch:
    """`rounds` counts the rounds of the fine bound that it has used."""

    def __init__(self, workspace: Workspace, tick: Callable[[], object]) -> None:
        self._trial = Work(_ROUNDS_A_TRIAL, tick)
        self._fine, self.rounds = FineSearch(workspace, self._trial), 0.0

    def affords(self, rows: int, width: int) -> bool:
        self._trial.left = _ROUNDS_A_TRIAL
        return self._fine.affords(rows, width)

    def confine(self, shift: Shift) -> Shift:
        distance, proofs, lowered = shift.expansion.distance, [], shift
        for at, level in _LINES:
            high = float(lowered.whole[at] ** 2)
            low, best = _LEAST_SHARE * high, []
            for _ in range(_TRIALS):
                height = math.sqrt(low * high)
                ceiling = Ceiling(shift, level * height, (1 - level) * height / distance.grid[at])
                self._trial.left = _ROUNDS_A_TRIAL
                proof = self._fine.prove(ceiling.relaxation, distance.count)
                self.rounds += _ROUNDS_A_TRIAL - self._trial.left
                if proof:
                    high, best = height, [(ceiling, proof)]
                else:
                    low = height
            proofs += best
            lowered = confined(shift, proofs)
        return lowered
