"""The sets from which descents start, each meant for one way in which the scores mislead.

`Starts.first` lists those that every search tries, and `Starts.further` those that a budget of
refits pays for. Both are lazy, so a start costs nothing once the search has met its lower bound.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.models.base import ScoreMix
from zamrobust.search.descent import LARGE_SET, Climber, Style
from zamrobust.search.refits import Trial

_MOST_OUTLIER_SETS = 6
"""Each takes a refit, and a wide design can have outliers in every column."""
_NOTABLE = 0.1
"""A few units change the problem if they move the margin by this share of it."""


class Start(NamedTuple):
    trial: Trial | None
    """None if the set could not be fitted, or is not worth a descent."""
    style: Style
    banned: Ints = NO_ROWS
    """Units that the descent may not add when it grows the set."""


class Starts:
    """For the climber's target. `width` is that of the descents that compare steps by refits."""

    def __init__(self, climber: Climber, width: int) -> None:
        self._climber, self._width = climber, width
        self._refits, self._target = climber.refits, climber.target

    def first(self) -> Iterator[Start]:
        """Beside the approximation: units that mask others, and other routes to the target."""
        yield from self._refitted(self._precision_holders(), Style(0.5, 1.0))
        yield from self._without_outliers()
        yield from self._refitted(self._detours(1), Style(0.7, width=self._width))

    def further(self, known: Sequence[Ints]) -> Iterator[Start]:
        """The caller's `known` sets, units that weigh on the variance, and the longer detours."""
        for sets in (known, self._variance_holders(), self._detours(np.inf)):
            yield from self._refitted(sets, Style(0.7))

    def nearest(self, approximation: Trial) -> Start:
        """The best first guess, which is usually the approximation's set."""
        refits, careful = self._refits, Style(0.5, width=self._width)
        # A large set for the sign is most of one for "both", and has been polished already.
        for chosen in (refits.best[it] for it in self._target.implied if it in refits.best):
            if len(chosen) >= LARGE_SET and (flipped := refits.attempt(chosen)):
                return Start(flipped, careful)
        # In a likelihood each strong drop strengthens the next, so the weak are seldom needed.
        if refits.estimand.steps > 1 and self._climber.needs_weak_drops(refits.start):
            return Start(refits.start, careful._replace(least_gain=0.6))
        return Start(self._climber.settle(approximation), Style(width=self._width))

    def around(self, chosen: Ints, rng: np.random.Generator) -> Iterator[Start]:
        """Endless perturbations of a set: some members are put back, or replaced by others."""
        size, trial = len(chosen), self._refits.attempt(chosen)
        assert trial is not None
        moves = self._climber.moves(trial, 8 + size)
        while True:
            count = int(rng.integers(1, max(size // 3, min(size, 4)) + 1))
            if rng.integers(2) and len(moves.drops):
                forced = rng.permutation(moves.drops)[:count]
                kept, banned = np.append(moves.returns[count:], forced), NO_ROWS
            else:
                order = rng.permutation(moves.returns)
                kept, banned = order[count:], order[:count]
            yield Start(self._refits.attempt(kept), Style(0.5, float(rng.integers(2))), banned)

    def variance_is_concentrated(self) -> bool:
        """Whether one unit holds so much of the variance that the linear approximation fails."""
        variance = self._refits.start.solution.variance
        return bool(
            self._target.needs_se and self._leading(ScoreMix(0, 1), 1)[1][0] > 0.1 * variance
        )

    def few_units_matter(self) -> bool:
        """Whether the variance is concentrated, in units that change the problem when they go."""
        margin, se = self._climber.margin(self._refits.start), self._refits.start.solution.se
        return self.variance_is_concentrated() and any(
            trial is None
            or abs(self._climber.margin(trial) - margin) > _NOTABLE * margin
            or trial.solution.se > (1 + 2 * _NOTABLE) * se
            for trial in map(self._refits.attempt, self._variance_holders())
        )

    @property
    def _goal(self) -> int:
        return self._refits.goal(self._target)

    def _refitted(self, sets: Iterable[Ints], style: Style) -> Iterator[Start]:
        return (Start(self._refits.attempt(chosen), style) for chosen in sets)

    def _leading(self, mix: ScoreMix, count: int) -> tuple[Ints, Floats]:
        full = self._refits.start.solution
        self._refits.turn_to(full)
        return self._refits.units.leading(full, mix, count)

    def _precision_holders(self) -> Iterator[Ints]:
        """Units with a far larger share of the estimate's precision than all others."""
        units, shares = self._leading(ScoreMix(0, 0, 1), self._goal + 1)
        steps = shares[:-1] / np.maximum(shares[1:], 1e-300)
        for last in np.argsort(-steps, kind="stable")[:3]:
            if steps[last] > 1.5 and shares[: last + 1].sum() > 0.2:
                yield units[: last + 1]

    def _without_outliers(self) -> Iterator[Start]:
        """The outliers of all variables together, then those of each: often missing-value codes."""
        holders = map(self._refits.units.holding, self._refits.estimand.outliers)
        sets = [units for units in holders if len(units) <= self._goal]
        if len(sets) > 1:
            sets.insert(0, np.unique(np.concatenate(sets[:_MOST_OUTLIER_SETS])))
        distinct = list({frozenset(units): units for units in sets}.values())
        for chosen in distinct[: _MOST_OUTLIER_SETS + 1]:
            trial = self._refits.attempt(chosen)
            promising = trial and self._climber.within_reach(trial, self._goal - len(chosen))
            yield Start(trial if promising else None, Style(0.7))

    def _detours(self, slack: float) -> Iterator[Ints]:
        """The approximation's set for each of the target's detours.

        A detour is skipped if the allowed drops are predicted to cover under 1/`slack` of the way.
        """
        units = self._refits.units
        for target, solution in self._target.detours():
            chosen, gains = units.leading(solution, target.score_mix(solution), self._goal)
            reached = np.cumsum(gains[gains > 0]) / target.margin(solution)
            if len(reached) and slack * reached[-1] > 1:
                yield chosen[: min(int(np.searchsorted(reached, 1)) + 1, len(reached))]

    def _variance_holders(self) -> Iterator[Ints]:
        """Ever larger sets of the units with most effect on the variance or the precision."""
        side = float(np.sign(self._target.score_mix(self._refits.start.solution).variance)) or 1
        for mix, sizes in (
            (ScoreMix(0, side), (1, 2, 4, 8, 16)),
            (ScoreMix(0, 0, 1), (1, 4, 16)),
            (ScoreMix(0, -side), (1, 4, 16)),
        ):
            units = self._leading(mix, sizes[-1])[0]
            yield from (units[:size] for size in sizes if size <= self._goal)
