"""Every refit of a search passes through here, so that each can serve every target."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.errors import DegenerateFitError, NotEstimableError
from zamrobust.models.base import BaseSolution, Estimand
from zamrobust.question.targets import Target
from zamrobust.question.units import Units
from zamrobust.search.memory import Memory

_MANY_ROWS = 50_000
"""With fewer, per-row arrays are small, and keeping them saves computing them again."""
_REMEMBERED_ENTRIES = 4e6
"""32 MB of refits."""


def _entries(estimand: Estimand, solution: BaseSolution | None) -> float:
    """About the size of a solution that is no longer in use."""
    if solution is None:
        return 0
    if estimand.releases_all and estimand.nobs > _MANY_ROWS:
        return 2 * len(solution.dropped) + estimand.cost / 50
    return estimand.cost


class Trial(NamedTuple):
    """A set of units, and the fit without them."""

    chosen: Ints
    solution: BaseSolution


class Refits:
    """Refits from the data, keeping the smallest set that has met each target."""

    def __init__(
        self,
        estimand: Estimand,
        units: Units,
        targets: Sequence[Target],
        limit: int,
        on_refit: Callable[[], object],
    ) -> None:
        self.estimand, self.units, self.limit = estimand, units, limit
        self.start = Trial(NO_ROWS, estimand.full)
        self.best: dict[Target, Ints] = {}
        self._latest: Trial | None = None
        """The last set that improved on the best for the `pursued` target."""
        self.unidentified: Ints | None = None
        """The smallest set seen to leave the estimand unidentified."""
        self.pursued = targets[0] if targets else None
        self.count = 0
        """The attempts made, repeats included."""
        self._targets, self._on_refit = targets, on_refit
        self._in_use: BaseSolution | None = estimand.full
        self._solved = Memory(estimand, _REMEMBERED_ENTRIES, partial(_entries, estimand))

    def attempt(self, chosen: Ints) -> Trial | None:
        """The fit without these units; None if it lacks what the `pursued` target needs."""
        chosen = self.units.among(chosen)
        if not len(chosen):
            return self.start
        self.count += 1
        self._on_refit()
        chosen = np.sort(chosen)
        self.turn_to(None)
        solution = self._solved.recall(chosen.tobytes(), lambda: self._solve(chosen))
        if solution is None:
            return None
        for target in self._targets:
            if len(chosen) <= self.goal(target) and target.met(solution):
                self.best[target] = chosen
                if target is self.pursued:
                    self._latest = Trial(chosen, solution)
        self.turn_to(solution)
        if self.pursued and self.pursued.needs_se and not solution.has_se:
            return None
        return Trial(chosen, solution)

    def _solve(self, chosen: Ints) -> BaseSolution | None:
        try:
            return self.estimand.solve(self.units.rows(chosen))
        except NotEstimableError:
            if self.unidentified is None or len(chosen) < len(self.unidentified):
                self.unidentified = chosen
        except DegenerateFitError:
            pass
        return None

    def turn_to(self, solution: BaseSolution | None) -> None:
        """On large data, only the solution in use keeps its per-row arrays."""
        if self._in_use and self._in_use is not solution and self.estimand.nobs > _MANY_ROWS:
            self._in_use.release()
        self._in_use = solution

    def confirm(self, target: Target, witness: Ints | None) -> None:
        """Refit a set that a proof has suggested, if it would be an improvement."""
        if witness is not None and len(witness) <= self.goal(target):
            self.attempt(witness)

    def take_best_fit(self, target: Target) -> BaseSolution:
        """The fit without the target's best set, which is then let go."""
        chosen, latest, self._latest = self.best[target], self._latest, None
        if latest and latest.chosen is chosen:
            self.turn_to(latest.solution)
            return latest.solution
        return self.estimand.solve(self.units.rows(chosen))

    def goal(self, target: Target) -> int:
        """The size of the largest set that would improve on the best so far."""
        return len(self.best[target]) - 1 if target in self.best else self.limit
