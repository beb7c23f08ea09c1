"""Chooses which proofs to try, and finds the largest count at which one holds.

Every attempt is a proof by itself, so these choices cannot make a bound wrong.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.budget import ANCHORED_FINE_ROUNDS, EXPANSIONS, Budget, Work
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.significance.claims import Claim
from zamrobust.bounds.significance.confinement import Confinement
from zamrobust.bounds.significance.correlation import correlation_count
from zamrobust.bounds.significance.inequality import Inequality, Tuning
from zamrobust.bounds.significance.shifts import RefitShifts
from zamrobust.bounds.significance.statistic import CellRule, TStatistic

FAILURES = (UnprovableError, np.linalg.LinAlgError, FloatingPointError)


TUNINGS = (
    Tuning(CellRule(3.0, 10), 2.5, 0.4),
    Tuning(CellRule(2.0, 10), 1.7, 0.2),
    Tuning(CellRule(2.0, 10), 1.3, 0.3),
    Tuning(CellRule(2.0, 10), 1000.0, 0.4),
    Tuning(CellRule(2.0, 0, cluster_level=True), 2.0, 0.4),
    Tuning(CellRule(1.0, 10, leverage=0.2), 2.0, 0.4),
)
_TYPICAL_ENTRIES = 5e5
_SPARSE, _DENSE = 0.02, 0.2
# After a failure, an attempt may overdraw the allowance if it promises this multiple of the bound.
_WORTH_A_RETRY = 1.3
_FINE_STEP, _WARY_STEP = 1.1, 1.4
_ROUNDS_AN_EXPANSION = 100


@dataclass(frozen=True)
class Attempt:
    """What an attempt says about the counts near its own."""

    count: int
    slack: float
    first_order: Floats
    """Roughly the slack of each count from 0 up, if the refits changed nothing else."""

    @property
    def loss(self) -> float:
        """What the higher-order terms take."""
        return max(
            self.first_order[self.count] - self.slack, 1e-6 * abs(self.first_order[0]), 1e-30
        )

    def root(self, earlier: "Attempt | None") -> int:
        """The count at which the slack vanishes, if the loss grows as a power of the count."""
        # The further a count is out of reach, the more steeply the loss has risen.
        excess = self.loss / max(self.first_order[0] / 2, 1e-30)
        power = 1.4 + 0.35 * np.log(max(excess, 1))
        if earlier is not None and earlier.count != self.count:
            power = np.log(self.loss / earlier.loss) / np.log(self.count / earlier.count)
        shares = np.arange(len(self.first_order)) / self.count
        slacks = self.first_order - self.loss * shares ** np.clip(power, 1, 6)
        return int(np.logical_and.accumulate(slacks[1:] + slacks[:-1] > 0).sum())


def largest_count(holds: Callable[[int], bool], proved: int, most: int) -> int:
    """The largest count up to `most` at which bisection finds a proof, or else `proved`."""
    failed = most + 1
    while failed - proved > max(1, 0.005 * proved):
        count = (proved + failed) // 2
        proved, failed = (count, failed) if holds(count) else (proved, count)
    return most if proved < most < failed and holds(most) else proved


def significance_count(
    statistic: TStatistic, inequality: Inequality, proved: int, most: int, budget: Budget
) -> int:
    """Raise a number of dropped units, up to `most`, that cannot break the inequality."""
    most = min(most, statistic.units.count - 1)
    # The corrections are unknown for sets that could leave too few rows or clusters.
    most = largest_count(lambda count: np.isfinite(inequality.multiplier(count)), 0, most)
    search = CountSearch(statistic, inequality, proved, most, budget)
    if inequality.classical and statistic.regressor is statistic.instrument and proved < most:
        with suppress(*FAILURES):
            side, multiplier = inequality.side, inequality.multiplier(most)
            search.proved = correlation_count(statistic, side, multiplier, proved, most, budget)
    return search.run()


class CountSearch:
    """Raises `proved`, a number of dropped units that cannot break the inequality."""

    def __init__(
        self, statistic: TStatistic, inequality: Inequality, proved: int, most: int, budget: Budget
    ) -> None:
        self._statistic, self._inequality, self._certify = statistic, inequality, budget.certify
        self.proved, self._most = proved, most
        self._work = budget.start(EXPANSIONS)
        self._fine = FineSearch(statistic.workspace, budget.start(ANCHORED_FINE_ROUNDS))
        rows, width = statistic.shape
        self._size = statistic.entries / _TYPICAL_ENTRIES
        self._charge = max(np.sqrt(self._size), 1.0)
        # Only an upper bound on a sandwich gains enough from Lemma 12 to pay for it.
        self._confined = (
            self._certify
            and not inequality.classical
            and inequality.multiplier(1) < 0
            and Confinement.affordable(statistic.workspace, rows, width)
        )
        self._units_a_control = statistic.units.count / (width + 1)

    def run(self) -> int:
        # Few proofs pass half of the true count, unless the controls can hardly move.
        start = max(self._most / 2, min(self._most, _SPARSE * self._units_a_control))
        start = int(min(start, _DENSE * self._units_a_control))
        if not self._promises(start):
            return self.proved
        first, *others = self._tunings()
        leap = int((1.35 if self._confined else 1.1) * self.proved) + 1
        self._climb(first, leap if self.proved and self._certify else max(leap, start))
        counts = [self.proved]
        for tuning in others if self._certify or not self.proved else ():
            self._climb(tuning, 0, patient=False)
            counts.append(self.proved)
            # Confined attempts are too costly to go on after two tunings that gained nothing.
            if self._confined and self.proved and counts.count(self.proved) > 2:
                break
        return self.proved

    def _promises(self, start: int) -> bool:
        """Whether an attempt is worth its cost, beside the bound that another proof gave."""
        large = self._charge > self._work.left / 2
        if large and (self._inequality.classical or not self._certify):
            return start >= 2 * self.proved
        if self._certify:
            return True
        return self._statistic.units.groups is not None or (
            self.proved <= _DENSE * self._units_a_control
        )

    def _tunings(self) -> list[Tuning]:
        """Confined attempts cost more, so cells for cluster-level dummies are tried early."""
        tunings, statistic = list(TUNINGS), self._statistic
        if self._confined:
            splits_clusters = statistic.clusters.straddles(statistic.units).any()
            at = next(at for at, tuning in enumerate(tunings) if tuning.cells.cluster_level)
            tunings.insert(0 if splits_clusters else 1, tunings.pop(at))
        return tunings

    def _affordable(self, urgent: bool) -> bool:
        """A large sample gets fewer attempts, but at least two if they are `urgent`."""
        return self._work.left > self._charge * (-1.5 if urgent else 0.75)

    def _climb(self, tuning: Tuning, count: int, patient: bool = True) -> None:
        """Close in on the count at which the slack vanishes, from the outcome of each attempt."""
        precision, ceiling = 0.02 if self._certify else 0.04, self._most + 1
        earlier, outcomes, urgent = None, 0, patient
        while (
            self._affordable(urgent and count > _WORTH_A_RETRY * self.proved)
            and ceiling > max(1, 2 * precision * self.proved) + self.proved
        ):
            count = min(max(count, int((1 + precision) * self.proved) + 1), ceiling - 1)
            self._work.spend(self._charge / 3)
            outcome = None
            with suppress(*FAILURES), np.errstate(all="raise", under="ignore"):
                outcome = self._attempt(tuning, count)
                outcomes += 1
            held = self.proved >= count
            if not (held or patient or outcomes > 1):
                return
            ceiling = ceiling if held else count
            gap, urgent = ceiling - self.proved, patient and ceiling <= self._most
            guess = min(self.proved + gap / 2, 1.15 * count) if held else self.proved + gap / 3
            if outcome is not None and np.isfinite(outcome.slack):
                if held == (outcome.slack > 0):
                    # The fine bound reaches further than the slack says.
                    least = min(guess, _FINE_STEP * count) if self._certify else 0
                    guess = max(outcome.root(earlier), least)
                    # A failure further up warns that the loss may steepen.
                    guess = min(guess, _WARY_STEP * count + 1) if ceiling <= self._most else guess
                earlier = outcome
            if not self._certify and self.proved and guess <= (1 + precision) * self.proved:
                return
            count = int(guess)

    def _attempt(self, tuning: Tuning, count: int) -> Attempt:
        """Try to prove `count`."""
        if not np.isfinite(self._inequality.multiplier(count)):
            raise UnprovableError
        kinds = self._statistic.cell_kinds(tuning.cells, count)
        expansion = self._inequality.expand(kinds, count, tuning, thorough=self._certify)
        rounds = Work(0, self._work.tick)
        refit = RefitShifts(expansion, rounds if self._confined else None)
        confining = -rounds.left * min(self._size, 1) / _ROUNDS_AN_EXPANSION
        self._work.spend(2 * self._charge / 3 + confining)
        claims: list[Claim] = []

        def slack(units: int) -> Floats:
            return np.asarray(np.max([claim.slack(units) for claim in claims], axis=0))

        for claim in islice(self._inequality.claims(refit, count), None if self._certify else 2):
            claims.append(claim)
            if (slack(count) > 0).all():
                break
        proved = largest_count(lambda units: bool((slack(units) > 0).all()), self.proved, count)
        if proved < count and self._certify:
            proved = count if self._finely(claims, ~(slack(count) > 0)) else proved
        self.proved = proved
        shares = self._statistic.units.sums(self._inequality.influence(expansion.anchor, count))
        return Attempt(
            count, float(slack(count).min()), shares.sum() - top_sums(shares, self._most)
        )

    def _finely(self, claims: list[Claim], doubtful: Bools, splits: int = 2) -> bool:
        """Whether the fine bound settles the doubtful distances, at once or half by half."""
        best = max(claims, key=lambda claim: claim.line(doubtful))
        if best.holds_finely(doubtful, self._fine):
            return True
        near = doubtful & (doubtful.cumsum() <= doubtful.sum() // 2)
        halves = (doubtful & ~near, near) if splits and near.any() else ()
        return bool(halves) and all(self._finely(claims, half, splits - 1) for half in halves)
