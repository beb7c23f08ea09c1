"""The units' scores: measured once for all, and again for the leaders as units go.

A unit's scores are the estimate and the variance with it, less those without it. They only guide
the search, so a failed refit's are zero.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from operator import itemgetter

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints, largest
from zamrobust.errors import InputError
from zamrobust.models.function.call_budget import CallBudget
from zamrobust.models.function.subsets import RandomSubsets
from zamrobust.models.groups.grouping import Grouping

# Calls spent on random subsets: for the first ranking, and for a new one far from it.
_MOST_SUBSETS = 2_000
_SURVEY_SUBSETS = 100
_FAR = 60
"""Past a change of so many units, and a quarter of the set, leaders are too few to steer by."""
# Each measurement is a call, so only the top of a ranking is measured again, a few times over.
_LEADERS = 12
_ROUNDS = 3
_RESERVE = 40
"""Ranking again takes a share of what is left, so that sets can still be tried."""
_DRIFT = 0.1
"""A measurement is stale once the set has changed by this share of its size."""


class Ranking:
    """`columns()` gives numbers that describe each row, and `given` any scores of the user's."""

    def __init__(
        self,
        budget: CallBudget,
        units: Grouping,
        columns: Callable[[], Floats],
        given: Floats | None,
    ) -> None:
        self._budget, self.units, self._given = budget, units, given
        self._describe = columns
        self._surveys: dict[frozenset[int], Floats] = {}
        self._measured: dict[frozenset[int], dict[int, Floats]] = {}

    def _rows(self, chosen: Ints) -> Ints:
        return np.flatnonzero(np.isin(self.units.codes, chosen, kind="table"))

    def _falls(self, chosen: Ints, others: Iterable[Ints], total: int, job: str) -> Floats:
        """How much lower the estimate and the variance are without each other set."""
        here = self._budget.answer(self._rows(chosen))
        there = self._budget.answers(map(self._rows, others), total, job)
        return np.array(here[:2])[:, None] - np.reshape([one[:2] for one in there], (-1, 2)).T

    def _measure(self, chosen: Ints, units: Ints) -> Floats:
        toggled = (np.setxor1d(chosen, [unit]) for unit in units)
        falls = self._falls(chosen, toggled, len(units), "Leaving each out")
        return np.nan_to_num(falls * np.where(np.isin(units, chosen), -1, 1))

    @cached_property
    def _columns(self) -> Floats:
        return self._describe()

    def _survey(self, chosen: Ints, draws: int, prior: Floats) -> Floats:
        """Every unit's scores without the `chosen` ones, from random subsets of the rest."""
        kept = np.delete(np.arange(self.units.count), chosen)
        subsets = RandomSubsets(self.units.codes, self._columns, kept, draws)
        sets = (np.append(chosen, more) for more in subsets.dropped)
        return subsets.scores(self._falls(chosen, sets, draws, "Dropping random subsets"), prior)

    def _from_given(self, given: Floats) -> Floats:
        """The variance is taken for a sandwich, whose bread every unit shares alike."""
        estimate, variance = self.units.sums(given), self._budget.answer(NO_ROWS).variance
        meat = np.square(estimate) / max(estimate @ estimate, 1e-300)
        return np.array([estimate, variance * (meat - 2 / len(meat))])

    def _first_measure(self, units: Ints) -> Floats:
        """Refuses a function that fits some other frame: it would pass for perfectly robust."""
        falls, budget = self._measure(NO_ROWS, units), self._budget
        if self.units.count > 1 and not falls.any():
            alone = budget.answer(self._rows(np.delete(np.arange(self.units.count), units[0])))
            if alone == budget.answer(NO_ROWS):
                raise InputError(
                    "The function's answer is the same whichever rows it is given. It must take "
                    "its data from its argument, and not from a frame or a fit made outside it."
                )
        return falls

    @cached_property
    def at_full(self) -> Floats:
        """The scores of the estimate and of the variance, by unit, in the full sample."""
        budget, count = self._budget, self.units.count
        quarter, leading = budget.left // 4, budget.left // 8
        if self._given is not None:
            budget.ranking, scores = "scores", self._from_given(self._given)
            leading = min(leading, 10 * _LEADERS)
        elif count <= budget.left // 2:
            budget.ranking = "leave-one-out"
            return self._first_measure(np.arange(count))
        else:
            budget.ranking, draws = "random subsets", int(np.clip(quarter, 1, _MOST_SUBSETS))
            scores = self._survey(NO_ROWS, draws, np.zeros((2, count)))
        leaders = largest(np.abs(scores[0]), min(max(leading, 1), count))
        scores[:, leaders] = self._first_measure(leaders)
        return scores

    def _nearest_survey(self, here: frozenset[int]) -> tuple[int, Floats]:
        surveys = {frozenset(): self.at_full, **self._surveys}
        return min(((len(here ^ there), it) for there, it in surveys.items()), key=itemgetter(0))

    def _recall(self, here: frozenset[int]) -> tuple[Floats, Floats]:
        """Each unit's scores from the nearest set where they were measured, and its distance."""
        far, base = self._nearest_survey(here)
        scores, distances = base.copy(), np.full(self.units.count, float(len(here)))
        for there, measured in self._measured.items():
            distance = len(here ^ there)
            for unit, values in measured.items() if distance < far or not distance else ():
                if distance < distances[unit]:
                    scores[:, unit], distances[unit] = values, distance
        # Scores grow as units go. Unless the others' grow too, they would never become leaders.
        known = distances < len(here)
        sizes = np.square(base[:, known]).sum(axis=1)
        if sizes.all():
            growth = ((scores * base)[:, known].sum(axis=1) / sizes).clip(0.5, 4)
            scores[:, ~known] *= growth[:, None]
        return scores, distances

    def at(self, chosen: Ints, mix: Floats) -> Floats:
        """The scores without the `chosen` units. `mix` weighs the two, to find the leaders."""
        if not len(chosen):
            return self.at_full
        here, budget = frozenset(chosen.tolist()), self._budget
        active, (far, prior) = budget.searching and mix.any(), self._nearest_survey(here)
        if active and far > max(_FAR, len(here) / 4) and budget.left > 2 * _SURVEY_SUBSETS:
            self._surveys[here] = self._survey(chosen, _SURVEY_SUBSETS, prior)
        scores, distances = self._recall(here)
        for _ in range(_ROUNDS if active else 0):
            values = mix @ scores
            count = min(_LEADERS, 2 * budget.left // _RESERVE, self.units.count)
            weakest = chosen[np.argsort(values[chosen], kind="stable")[: count // 2]]
            values[chosen] = -np.inf
            leaders = np.union1d(np.argsort(-values, kind="stable")[:count], weakest)
            stale = leaders[distances[leaders] > _DRIFT * len(here)]
            if not len(stale):
                break
            measured = zip(stale.tolist(), self._measure(chosen, stale).T, strict=True)
            self._measured.setdefault(here, {}).update(measured)
            scores, distances = self._recall(here)
        return scores
