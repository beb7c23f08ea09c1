"""The search for one target: which starts are tried, within a budget of refits.

Budgets count work and never time, and every choice goes by rank and never by position. So the
answer is the same on every run, in any units and in any row order.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.errors import DegenerateFitError, InputError
from zamrobust.models.base import Estimand
from zamrobust.question.targets import CrossNull, IntervalTarget, Target, named_target
from zamrobust.search.beam import beam_refits, beam_search
from zamrobust.search.descent import LARGE_SET, Climber, Style
from zamrobust.search.refits import Refits, Trial
from zamrobust.search.starts import Start, Starts

_WORK = 8e6
"""The work that restarts may spend on one target, in the units of `Estimand.cost`."""
_STEP_OVERHEAD = 5e4
"""The work of a refit and a ranking on the smallest data."""
_PRODUCT_SPEED = 200
"""The multiplications that a matrix product makes for one unit of that work."""
_LEAST_ALLOWANCE = 10
"""About the refits of one descent. Data on which the budget buys fewer count as large."""
_PATIENCE = 4
"""How many perturbations in a row may fail."""
_EXTRA_WORK = 5
"""How much more work is allowed where descents end in different places."""
_SAME_PLACE = 0.02
"""In standard errors: descents whose margins differ by less have ended in the same place."""
_BEAM_WORK = 8
"""How much more work a beam search may take."""
_FAR = 1.5
"""The approximation is far out if its set is this many times the best size."""
_WIDE_MISS = 0.25
"""In standard errors: far more than one ordinary unit of a large sample makes up."""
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
        step = refits.estimand.cost + target.multiplications / _PRODUCT_SPEED + _STEP_OVERHEAD
        self._allowance = _WORK / step
        # The scores of a group say less about it than those of a row, so more are refitted.
        least, most = (1, 3) if refits.units.grouping is None else (3, 12)
        self._width = int(np.clip(self._allowance * most**0.5 / 40, least, most))
        self._starts = Starts(self._climber, self._width)
        self._nearest: _Miss | None = None
        """The closest miss among sets one smaller than the best."""
        self._effort = 1
        self._settled_by_parts = False
        self._approximate_size = 0
        self._stage_goal = refits.limit
        """On large data, a stage is followed only if its set beats the last stage's."""

    def begin(self, approximation: Trial) -> None:
        """Descend from the approximation's set, the other first starts, and the stages."""
        self._approximate_size = len(approximation.chosen)
        parts, flips = self._parts(), self.target.implied or not self.target.needs_se
        # On large data, a flip is sought in the parts first. Their scores are the better guide.
        thrifty = bool(parts and flips) and self._allowance < _LEAST_ALLOWANCE
        goal = self._goal
        for stage, null in parts if thrifty else ():
            self._descend_from_stage(stage, null, thrifty)
        self._settled_by_parts = thrifty and self._goal < goal
        if self._can_improve and not self._settled_by_parts:
            self._descend(self._starts.nearest(approximation))
        self._descend_from_each(self._starts.first(), lambda: self._can_improve)
        for stage in self.refits.estimand.stages():
            self._descend_from_stage(stage, 0.0)
        for stage, null in () if thrifty else parts:
            self._descend_from_stage(stage, null, self._allowance < 1)

    def restart(self, known: Sequence[Ints] = ()) -> None:
        """Descend from no rows, the `known` sets, the further starts, and near the best miss."""
        refits, goal = self.refits, self._goal
        worthwhile = self._allowance >= 2 and not self._settled_by_parts
        if self._can_improve and (worthwhile or self._is_lost):
            step = 0.3 if self._allowance >= 2 * _LEAST_ALLOWANCE else 0.7
            self._descend(Start(refits.start, Style(step, 1.0, self._width)))
        if not self._can_improve:
            return
        allowance = self._restart_allowance(goal, bool(known))
        first_refit = refits.count

        def may_continue() -> bool:
            # A small set has few neighbours, so it needs less than the whole allowance.
            budget = self._effort * min(allowance, 40 + 10 * self._goal)
            return self._can_improve and refits.count - first_refit < budget

        self._descend_from_each(self._starts.further(known), may_continue)
        self._descend_from_each(self._perturbations(), may_continue)
        affordable = beam_refits(refits, self.target) <= _BEAM_WORK * self._allowance
        if affordable and refits.estimand.steps > 1 and self._goal > 1 and self._can_improve:
            beam_search(refits, self.target)

    @property
    def _goal(self) -> int:
        return self.refits.goal(self.target)

    @property
    def _can_improve(self) -> bool:
        return self._goal >= self.floor

    @property
    def _is_lost(self) -> bool:
        """Whether there is no set, or only one that another target's search happened on.

        A descent that has trimmed the best set ends in a narrow miss with one unit fewer.
        """
        wide = _WIDE_MISS * self.refits.start.solution.se
        missed_widely = self._nearest is not None and self._nearest.margin > wide
        return missed_widely or self.target not in self.refits.best

    def _restart_allowance(self, first_goal: int, has_known: bool) -> float:
        """The refits for further starts. `first_goal` is the goal that `begin` left."""
        agreed = self.target in self.refits.best and self._goal == first_goal and self._effort == 1
        large_data = self._allowance < _LEAST_ALLOWANCE
        # Where the approximation is far out, the units interact and there are many local minima.
        rugged = not large_data and not 0 < self._approximate_size <= _FAR * first_goal
        settled = agreed and first_goal >= LARGE_SET and not (has_known or rugged)
        if settled and not self._starts.few_units_matter():
            # Then no other start leads a descent away from a large set that two have reached.
            return 0
        if not large_data:
            return self._allowance
        # On large data, the other starts are worth their refits only with outliers.
        few_descents = 4 * _LEAST_ALLOWANCE / self.refits.estimand.steps
        return few_descents if self._starts.variance_is_concentrated() else 0

    def _descend(self, start: Start) -> None:
        """One descent. If it ends one short of the best set, its miss may guide the restarts."""
        if start.trial is None:
            return
        visited = self._nearest.chosen if self._nearest else NO_ROWS
        end = self._climber.descend(start.trial, start.style, self.floor, start.banned, visited)
        if len(end.chosen) != self._goal:
            return
        miss = _Miss(end.chosen, self._climber.margin(end))
        nearest = self._nearest = self._nearest or miss
        if abs(miss.margin - nearest.margin) > _SAME_PLACE * end.solution.se:
            self._effort = _EXTRA_WORK
        closer = miss.margin < nearest.margin - self.target.tolerance(end.solution)
        if closer or len(nearest.chosen) > self._goal:
            self._nearest = miss

    def _descend_from_each(self, starts: Iterator[Start], may_continue: Callable[[], bool]) -> None:
        while may_continue() and (start := next(starts, None)):
            self._descend(start)

    def _perturbations(self) -> Iterator[Start]:
        """Starts around the nearest miss, until too many in a row have come no nearer."""
        rng, centre = np.random.default_rng(0), None
        while self._nearest is not None and self._nearest is not centre:
            centre = self._nearest
            for tries, start in enumerate(self._starts.around(centre.chosen, rng), start=1):
                yield start
                if self._nearest is not centre or tries >= _PATIENCE * self._effort**1.5:
                    break

    def _parts(self) -> list[tuple[Estimand, float]]:
        """The parts of a quantity such as a ratio, each with its null, the nearest to it first."""
        if not isinstance(target := self.target, IntervalTarget):
            return []
        sign = CrossNull("sign", target.direction, target.level, target.null)
        parts = [(it, own.null) for it, own in sign.cover(self.refits.estimand)]
        # With a single part, the estimand's own scores rank the rows in the same way.
        return parts if len(parts) > 1 else []

    def _descend_from_stage(self, stage: Estimand, null: float, thrifty: bool = False) -> None:
        """Start from the set that meets the same target in a first stage, or in a ratio's part."""
        limit = min(self._goal, self._stage_goal) if thrifty else _OPTIMISM * self._goal
        chosen = self._stage_set(stage, null, limit) if self._can_improve and limit else None
        if chosen is None:
            return
        self._stage_goal = len(chosen) - 1
        goal, guidance = self._goal, (self._nearest, self._effort)
        trial = self.refits.attempt(chosen)
        # A part's change of sign has been polished already.
        if self.target.needs_se or not thrifty or self._goal == goal:
            self._descend(Start(trial, Style(0.5, width=self._width)))
        # A miss on the far side of a stage's zero would lead the restarts astray.
        if self._goal == goal:
            self._nearest, self._effort = guidance

    def _stage_set(self, stage: Estimand, null: float, limit: int) -> Ints | None:
        if not isinstance(self.target, IntervalTarget):
            return None
        name = self.target.name if self.target.needs_se else "sign"
        try:
            target = named_target(name, stage.full, self.target.level, null)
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
