"""Several audits as one estimand, with one target: that every one of theirs is met.

The estimand's rows are the units of all the fits, be they rows or groups.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints, largest
from zamrobust.errors import DegenerateFitError
from zamrobust.models.base import BaseSolution, Estimand, RowEffects, ScoreMix
from zamrobust.question.question import Question
from zamrobust.question.targets import CrossNull, Target

EVERY_TARGET = CrossNull("every target", -1)
"""The largest margin falls below zero. The margins already include each audit's tolerance."""


class Member:
    """One audit of the table.

    `ids` numbers its units among the `count` units of all the fits. About `size` of them are needed
    to meet its target.
    """

    def __init__(
        self, question: Question, target: Target, ids: Ints, count: int, size: int
    ) -> None:
        self.question, self.estimand, self.units = question, question.estimand, question.units
        self.target, self.ids = target, ids
        self.places = np.full(count, -1)
        """Each unit's id in this audit; −1 for those outside its sample."""
        self.places[ids] = np.arange(len(ids))
        full = self.estimand.full.per_row()
        scores = self.units.leading(full, target.score_mix(full), size)[1]
        self.scale = max(target.margin(full) / size, float(np.mean(scores)), 1e-6 * full.se)
        """The fall in the margin from one influential unit. It makes audits comparable."""

    def own(self, chosen: Ints) -> Ints:
        places = self.places[chosen]
        return places[places >= 0]

    def solve(self, chosen: Ints) -> BaseSolution:
        own = self.own(chosen)
        return self.estimand.solve(self.units.rows(own)) if len(own) else self.estimand.full

    def scores(self, solution: BaseSolution, mix: ScoreMix) -> Floats:
        """The mixed scores of the units in this audit's sample."""
        return self.units.sums(solution.per_row().mixed_scores(mix))


class CommonSolution(BaseSolution):
    """Every audit without some units. Its estimate is the largest margin, each over its `scale`."""

    variance = 1.0

    def __init__(self, estimand: "CommonEstimand", dropped: Ints) -> None:
        self.members, self.dropped = estimand.members, dropped
        fits = [member.solve(dropped) for member in self.members]
        self.parts = list(zip(self.members, fits, estimand.targets(fits), strict=True))
        self.margins = np.array(
            [(goal.margin(fit) + goal.tolerance(fit)) / it.scale for it, fit, goal in self.parts]
        )
        if not np.isfinite(self.margins).all():
            raise DegenerateFitError("One of the fits has no standard error.")
        self.estimate = float(self.margins.max())
        weights = np.exp(self.margins - self.estimate)
        self.weights = weights / weights.sum()
        """The audits that are furthest from their targets count most in a ranking."""

    def scores(self, weights: Floats, share: float = 0.0, sign: float = 1.0) -> Floats:
        """Every unit's scores for a weighted sum of the margins, plus some of its shares."""
        total = np.zeros(len(self.members[0].places))
        for (member, fit, target), weight in zip(self.parts, weights, strict=True):
            if weight > 1e-6:
                by_estimate, by_variance, _ = target.score_mix(fit)
                factor = sign * weight / member.scale
                mix = ScoreMix(factor * by_estimate, factor * by_variance, weight * share)
                total[member.ids] += member.scores(fit, mix)
        return total

    def leading(self, mix: ScoreMix, count: int) -> tuple[Ints, Floats]:
        values = self.scores(self.weights, mix.share, mix.estimate)
        values[self.dropped] = -np.inf
        units = largest(values, min(count, len(values) - len(self.dropped)))
        return units, values[units]

    def falls(self, units: Ints) -> tuple[Floats, Floats]:
        """How far each margin is lower without each unit than with it, and the units' shares."""
        falls, shares = np.zeros((2, len(self.parts), len(units)))
        sides = np.where(np.isin(units, self.dropped), -1.0, 1.0)
        for at, (member, fit, target) in enumerate(self.parts):
            inside = member.places[units] >= 0
            effects = member.units.effects(fit, member.own(units), target.needs_se)
            gains = target.gains(fit, effects, effects.factors(sides[inside]))
            falls[at, inside] = sides[inside] * gains / member.scale
            shares[at, inside] = effects.share
        return falls, shares

    def effects(self, rows: Ints, with_variance: bool) -> RowEffects:
        (falls, shares), zeros = self.falls(rows), np.zeros(len(rows))
        return RowEffects(self.weights @ falls, zeros, self.weights @ shares, zeros)

    def release(self) -> None:
        for _, fit, _ in self.parts:
            fit.release()


class CommonEstimand(Estimand):
    full: CommonSolution

    def __init__(self, members: Sequence[Member]) -> None:
        self.members, self.nobs = members, len(members[0].places)
        self.cost = sum(member.estimand.cost for member in members)

    def solve(self, dropped: Ints = NO_ROWS) -> CommonSolution:
        return CommonSolution(self, dropped)

    def targets(self, fits: Sequence[BaseSolution]) -> list[Target]:
        """What each member must meet, given their refits."""
        return [member.target for member in self.members]

    @cached_property
    def outliers(self) -> list[Ints]:
        return [
            it.ids[it.units.holding(rows)] for it in self.members for rows in it.estimand.outliers
        ]

    @cached_property
    def high_leverage(self) -> Ints:
        rows = [it.ids[it.units.holding(it.estimand.high_leverage)] for it in self.members]
        return np.unique(np.concatenate(rows))
