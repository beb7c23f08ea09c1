"""Ranks the next moves: which units to drop, and which to put back.

A row with scores ψ and leverage h changes the estimate by −f·ψ, where f = 1/(1 − h) for a drop
and −1/(1 + h) for a return. For OLS this is exact, as is the change in a classical variance.
"""

from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.question.targets import Target
from zamrobust.search.refits import Refits, Trial

_SPARE_CANDIDATES = 48
"""Scores leave out leverage, so more units are ranked exactly than were asked for."""
_LONG_SORT = 2_000
"""For fewer values, the check for ties costs more than the faster sort saves."""
_MANY_TWINS = 0.25
"""Twins are the last two rows of a level: dropping either takes the effect of both. Past this share
of the best drops, as in matched pairs, one of each is ranked. Refits soon correct for fewer."""


class Moves(NamedTuple):
    drops: Ints
    gains: Floats
    """How much each drop would lower the margin, largest first."""
    returns: Ints
    costs: Floats
    """How much each return would raise it, smallest first."""

    def apply(self, n_drops: int, n_returns: int) -> Ints:
        return np.concatenate([self.returns[n_returns:], self.drops[:n_drops]])

    def without(self, banned: Ints) -> "Moves":
        if not len(banned):
            return self
        allowed = ~np.isin(self.drops, banned, assume_unique=True)
        return self._replace(drops=self.drops[allowed], gains=self.gains[allowed])


def ascending(values: Floats) -> Ints:
    """The stable order. Without ties, a sort that is several times faster gives the same."""
    if len(values) > _LONG_SORT:
        order = np.argsort(values)
        if (values[order[:-1]] < values[order[1:]]).all():
            return order
    return np.argsort(values, kind="stable")


def rank_moves(
    refits: Refits, target: Target, trial: Trial, count: int, precision_weight: float = 0.0
) -> Moves:
    """At least the `count` best drops, and every return.

    `precision_weight` credits a unit for the precision that leaves with it, which makes later drops
    count for more. At 1 it ranks by residuals under the null, and so sees rows that hold the
    estimate in place while fitting it perfectly.
    """
    chosen, solution = trial
    units, margin = refits.units, target.margin(solution)
    mix = target.score_mix(solution)._replace(share=precision_weight * max(margin, 0))
    count += count // 4 + _SPARE_CANDIDATES
    drops, paired = units.leading(solution, mix, count, chosen)[0], False
    if units.grouping is None and solution.twins(drops).sum() > _MANY_TWINS * len(drops):
        drops, paired = units.leading(solution, mix, 2 * count, chosen)[0], True
    if units.grouping is None and len(high := units.among(refits.estimand.high_leverage)):
        listed = np.isin(high, np.append(drops, chosen), assume_unique=True)
        drops = np.append(drops, high[~listed])
    if paired:
        drops = drops[~solution.twins(drops)]
    effects = units.effects(solution, np.append(drops, chosen), bool(mix.variance))

    factors = effects.factors(np.repeat([1.0, -1.0], [len(drops), len(chosen)]))
    gains = target.gains(solution, effects, factors)
    if mix.share:
        lost = factors * effects.share
        gains += precision_weight * lost / np.maximum(1 + lost, 0.1) * (margin - gains)

    gains, costs = gains[: len(drops)], -gains[len(drops) :]
    if paired:
        # What these would cost shows only once their twin is back, so they wait.
        costs[solution.twins(chosen)] = max(gains.max(initial=0), costs.max(initial=0))
    best, cheapest = ascending(-gains), ascending(costs)
    return Moves(drops[best], gains[best], chosen[cheapest], costs[cheapest])
