"""The search for one target: descents from several starts, within a budget of refits.

Budgets count work and never time, and every choice goes by rank and never by position. So the
answer is the same on every run, in any units and in any row order.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import DegenerateFitError, InputError
from zamrobust.models.base import Estimand, ScoreMix
from zamrobust.question.targets import CrossNull, IntervalTarget, Target, named_target
from zamrobust.search.beam import beam_refits, beam_search
from zamrobust.search.local import LARGE_SET, Climber, Style
from zamrobust.search.refits import Refits, Trial

_WORK = 8e6
"""The work that restarts may spend on one target, in the units of `Estimand.cost`."""
_STEP_OVERHEAD = 5e4
"""The work of a refit and a ranking on the smallest data."""
_LEAST_ALLOWANCE = 10
_PATIENCE = 4
"""How many perturbations in a row may fail."""
_EXTRA_WORK = 5
"""How much more work is allowed where descents end in different places."""
_BEAM_WORK = 8
"""How much more work a beam search may take."""
_FAR = 1.5
"""The approximation is far out if its set is this many times the best size."""
_WIDE_MISS = 0.25
"""In standard errors: far more than one ordinary unit of a large sample makes up."""
_MOST_STEPS = 300
_MOST_OUTLIER_SETS = 6
_NOTABLE = 0.1
"""A few units change the problem if they move the margin by this share of it."""
_OPTIMISM = 2
"""A stage's set may be this many times the best size, since a descent can shrink it."""


class _Miss(NamedTuple):
    chosen: Ints
    margin: float


class Search:
    """Leaves its best set in `refits.best`, and stops at the proven lower bound `floor`."""

    def __init__(self, refits: Refits, target: Target, floor: int) -> None:
        self.refits, self.target, self.floor = refits, target, floor
        self._climber = Climber(refits, target)
        self._allowance = _WORK / (refits.estimand.cost + _STEP_OVERHEAD)
        # The scores of a group say less about it than those of a row, so more are refitted.
        least, most = (1, 3) if refits.units.grouping is None else (3, 12)
        self._width = int(np.clip(self._allowance * most**0.5 / 40, least, most))
        self._nearest: _Miss | None = None
        """The closest miss among sets one smaller than the best."""
        self._effort = 1
        self._settled_by_parts = False
        self._approximate_size = 0
        self._stage_goal = refits.limit
        """On large data, a stage is followed only if its set beats the last stage's."""

    @property
    def _goal(self) -> int:
        return self.refits.goal(self.target)

    @property
    def _can_improve(self) -> bool:
        return self._goal >= self.floor

    @property
    def _is_lost(self) -> bool:
        """Whether there is no set, or only one that was met by the way.

        A descent that has trimmed the best set ends in a narrow miss with one unit fewer.
        """
        wide = _WIDE_MISS * self.refits.start.solution.se
        missed_widely = self._nearest is not None and self._nearest.margin > wide
        return missed_widely or self.target not in self.refits.best

    def _descend(self, start: Trial | None, style: Style, banned: Ints = NO_ROWS) -> None:
        if start is None:
            return
        end = self._climber.descend(start, style, self.floor, _MOST_STEPS, banned)
        if len(end.chosen) != self._goal:
            return
        miss = _Miss(end.chosen, self._climber.margin(end))
        nearest = self._nearest = self._nearest or miss
        if abs(miss.margin - nearest.margin) > 0.02 * end.solution.se:
            self._effort = _EXTRA_WORK
        closer = miss.margin < nearest.margin - self.target.tolerance(end.solution)
        if closer or len(nearest.chosen) > self._goal:
            self._nearest = miss

    def _leading(self, mix: ScoreMix, count: int) -> tuple[Ints, Floats]:
        full = self.refits.start.solution
        self.refits.turn_to(full)
        return self.refits.units.leading(full, mix, count)

    def _precision_seeds(self) -> Iterator[Ints]:
        """Units with a far larger share of the estimate's precision than all others."""
        units, shares = self._leading(ScoreMix(0, 0, 1), self._goal + 1)
        steps = shares[:-1] / np.maximum(shares[1:], 1e-300)
        for last in np.argsort(-steps, kind="stable")[:3]:
            if steps[last] > 1.5 and shares[: last + 1].sum() > 0.2:
                yield units[: last + 1]

    def _outlier_seeds(self) -> Iterator[Ints]:
        """The outliers of all variables together, then those of each."""
        holders = map(self.refits.units.holding, self.refits.estimand.outliers)
        sets = [units for units in holders if len(units) <= self._goal]
        if len(sets) > 1:
            sets.insert(0, np.unique(np.concatenate(sets[:_MOST_OUTLIER_SETS])))
        distinct = list({frozenset(units): units for units in sets}.values())
        yield from distinct[: _MOST_OUTLIER_SETS + 1]

    def _crossings(self) -> list[tuple[Estimand, float]]:
        """The parts of a quantity such as a ratio, each with its null, the nearest to it first."""
        if not isinstance(target := self.target, IntervalTarget):
            return []
        sign = CrossNull("sign", target.direction, target.level, target.null)
        parts = [(it, own.null) for it, own in sign.cover(self.refits.estimand)]
        # With a single crossing, the estimand's own scores rank the rows in the same way.
        return parts if len(parts) > 1 else []

    def _descend_from_stage(self, stage: Estimand, null: float, thrifty: bool = False) -> None:
        limit = min(self._goal, self._stage_goal) if thrifty else _OPTIMISM * self._goal
        chosen = self._stage_set(stage, null, limit) if self._can_improve and limit else None
        if chosen is None:
            return
        self._stage_goal = len(chosen) - 1
        before = self._goal, self._nearest, self._effort
        start = self.refits.attempt(chosen)
        # A part's change of sign has been polished already.
        if self.target.needs_se or not thrifty or self._goal == before[0]:
            self._descend(start, Style(0.5, width=self._width))
        # A miss on the far side of a stage's zero would lead the restarts astray.
        if self._goal == before[0]:
            _, self._nearest, self._effort = before

    def _detour_seeds(self, slack: float) -> Iterator[Ints]:
        """The approximation's sets for the target's detours, if `slack` times the goal will do."""
        units = self.refits.units
        for target, solution in self.target.detours():
            if not self._can_improve:
                return
            chosen, gains = units.leading(solution, target.score_mix(solution), self._goal)
            reached = np.cumsum(gains[gains > 0]) / target.margin(solution)
            if len(reached) and slack * reached[-1] > 1:
                yield chosen[: min(int(np.searchsorted(reached, 1)) + 1, len(reached))]

    def _stage_set(self, stage: Estimand, null: float, limit: int) -> Ints | None:
        """The smallest set found that meets the same target in a stage of the estimate."""
        if not isinstance(self.target, IntervalTarget):
            return None
        try:
            target = named_target(self.target.name, stage.full, self.target.level, null)
        except (DegenerateFitError, InputError):
            return None
        limit = min(limit, self.refits.units.n_observed - 1)
        refits = Refits(stage, self.refits.units, [target], limit, lambda: None)
        if not Climber(refits, target).within_reach(refits.start, _OPTIMISM * limit):
            return None
        search = Search(refits, target, 1)
        search.begin(refits.start)
        # A change of sign carries over unit for unit, so only that set is worth polishing.
        if not target.needs_se and refits.goal(target) <= 1.2 * self._goal:
            search.restart()
        return refits.best.get(target)

    def _variance_is_concentrated(self) -> bool:
        """Whether one unit holds so much of the variance that the linear approximation fails."""
        variance = self.refits.start.solution.variance
        return bool(
            self.target.needs_se and self._leading(ScoreMix(0, 1), 1)[1][0] > 0.1 * variance
        )

    def _variance_seeds(self) -> Iterator[Ints]:
        """Ever larger sets of the units with most effect on the variance or the precision."""
        side = float(np.sign(self.target.score_mix(self.refits.start.solution).variance)) or 1
        for mix, sizes in (
            (ScoreMix(0, side), (1, 2, 4, 8, 16)),
            (ScoreMix(0, 0, 1), (1, 4, 16)),
            (ScoreMix(0, -side), (1, 4, 16)),
        ):
            units = self._leading(mix, sizes[-1])[0]
            yield from (units[:size] for size in sizes if size <= self._goal)

    def _few_units_matter(self) -> bool:
        """Whether the variance is concentrated, in units that change the problem when they go."""
        margin, se = self._climber.margin(self.refits.start), self.refits.start.solution.se
        return self._variance_is_concentrated() and any(
            trial is None
            or abs(self._climber.margin(trial) - margin) > _NOTABLE * margin
            or trial.solution.se > (1 + 2 * _NOTABLE) * se
            for trial in map(self.refits.attempt, self._variance_seeds())
        )

    def _perturb(self, around: _Miss, rng: np.random.Generator) -> Iterator[tuple[Ints, Ints]]:
        """Sets near a miss, each with the units that its descent may not drop again."""
        size, trial = len(around.chosen), self.refits.attempt(around.chosen)
        assert trial is not None
        moves = self._climber.moves(trial, 8 + size)
        while True:
            count = int(rng.integers(1, max(size // 3, min(size, 4)) + 1))
            if rng.integers(2) and len(moves.drops):
                forced = rng.permutation(moves.drops)[:count]
                yield np.append(moves.returns[count:], forced), NO_ROWS
            else:
                order = rng.permutation(moves.returns)
                yield order[count:], order[:count]

    def _first_start(self, approximation: Trial) -> tuple[Trial, Style]:
        refits, start = self.refits, self.refits.start
        # With few clusters, the rows that change the sign can also shrink the standard error.
        for chosen in (refits.best[it] for it in self.target.implied if it in refits.best):
            if self._climber.crowds(chosen) and (flipped := refits.attempt(chosen)):
                return flipped, Style(0.5, width=self._width)
        # In a likelihood each strong drop strengthens the next, so the weak are seldom needed.
        if refits.estimand.steps > 1 and self._climber.needs_weak_drops(start):
            return start, Style(0.5, width=self._width, least_gain=0.6)
        return self._climber.settle(approximation), Style(width=self._width)

    def begin(self, approximation: Trial) -> None:
        """Descend from the approximation's set, masked outliers, the detours and the stages."""
        self._approximate_size = len(approximation.chosen)
        crossings, flips = self._crossings(), self.target.implied or not self.target.needs_se
        # On large data, a flip is sought in the parts first. Their scores are the better guide.
        thrifty = bool(crossings and flips) and self._allowance < _LEAST_ALLOWANCE
        goal = self._goal
        for stage, null in crossings if thrifty else ():
            self._descend_from_stage(stage, null, thrifty)
        self._settled_by_parts = thrifty and self._goal < goal
        if self._can_improve and not self._settled_by_parts:
            self._descend(*self._first_start(approximation))
        for seed in self._precision_seeds() if self._can_improve else ():
            self._descend(self.refits.attempt(seed), Style(0.5, 1.0))
        for seed in self._outlier_seeds() if self._can_improve else ():
            start = self.refits.attempt(seed) if self._can_improve else None
            if start and self._climber.within_reach(start, self._goal - len(seed)):
                self._descend(start, Style(0.7))
        for seed in self._detour_seeds(1):
            self._descend(self.refits.attempt(seed), Style(0.7, width=self._width))
        for stage in self.refits.estimand.stages():
            self._descend_from_stage(stage, 0.0)
        for stage, null in () if thrifty else crossings:
            self._descend_from_stage(stage, null, self._allowance < 1)

    def restart(self, starts: Sequence[Ints] = ()) -> None:
        """Descend from these starts and others, until the budget or the patience runs out."""
        refits, allowance = self.refits, self._allowance
        goal = self._goal
        worthwhile = allowance >= 2 and not self._settled_by_parts
        if self._can_improve and (worthwhile or self._is_lost):
            step = 0.3 if allowance >= 20 else 0.7
            self._descend(refits.start, Style(step, 1.0, self._width))
        agreed = self.target in refits.best and self._goal == goal and self._effort == 1
        # Where the approximation is far out, the units interact and there are many local minima.
        rugged = allowance >= _LEAST_ALLOWANCE and not 0 < self._approximate_size <= _FAR * goal
        settled = agreed and goal >= 2 * LARGE_SET and not (starts or rugged)
        if self._can_improve and settled and not self._few_units_matter():
            # Then no other start leads a descent away from a large set that two have reached.
            allowance = 0
        elif self._can_improve and allowance < _LEAST_ALLOWANCE:
            # On large data, the other starts are worth their refits only with outliers.
            allowance = (
                4 * _LEAST_ALLOWANCE / refits.estimand.steps * self._variance_is_concentrated()
            )
        first_refit = refits.count

        def may_continue() -> bool:
            budget = self._effort * min(allowance, 40 + 10 * self._goal)
            return self._can_improve and refits.count - first_refit < budget

        seeds = chain(starts, self._variance_seeds(), self._detour_seeds(np.inf))
        for seed in seeds if may_continue() else ():
            self._descend(refits.attempt(seed), Style(0.7))
            if not may_continue():
                break
        rng, around = np.random.default_rng(0), None
        while self._nearest is not around and self._nearest is not None and may_continue():
            around = self._nearest
            for failures, (start, banned) in enumerate(self._perturb(around, rng), start=1):
                self._descend(refits.attempt(start), Style(0.5, float(rng.integers(2))), banned)
                patient = failures < _PATIENCE * self._effort**1.5
                if self._nearest is not around or not (patient and may_continue()):
                    break
        affordable = beam_refits(refits, self.target) <= _BEAM_WORK * self._allowance
        if affordable and refits.estimand.steps > 1 and self._goal > 1 and self._can_improve:
            beam_search(refits, self.target)
