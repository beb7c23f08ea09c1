"""Chooses the counts and the tunings at which to try an expansion around an anchor."""

from dataclasses import dataclass

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.budget import ANCHORED_FINE_ROUNDS, EXPANSIONS, Budget
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import Proved
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.find.best_bound import FAILURES, BestBound, Effort, Outcome
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.significance.ceilings import CeilingSearch
from zamrobust.bounds.find.significance.cell_rules import Prepared
from zamrobust.bounds.find.significance.proposal import TUNINGS, Proposal, Tuning

# An expansion of so many entries counts as one. A larger one counts as the root of its multiple.
_TYPICAL_ENTRIES = 5e5
# As shares of the units for each control: the slopes hardly move below the first, and few proofs
# pass the second.
_SPARSE, _DENSE = 0.02, 0.2
# After a failure, an attempt may overdraw the allowance if it promises this multiple of the bound.
_WORTH_A_RETRY = 1.3
# The least step up if the fine bound helps.
_FINE_STEP = 1.1
# A gap of this share of the count is too wide to cross by small steps.
_WIDE_GAP = 0.4
# Another tuning is worth its attempts only if it proves this multiple of the bound.
_RIVAL_STEP = 1.06
# So many rounds of the fine bound cost about as much as an expansion.
_ROUNDS_AN_EXPANSION = 100


@dataclass(frozen=True)
class Forecast:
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

    def root(self, earlier: "Forecast | None") -> int:
        """The count at which the slack vanishes, given how the loss grows with the count."""
        # The further a count is out of reach, the more steeply the loss has risen.
        excess = self.loss / max(self.first_order[0] / 2, 1e-30)
        power = 1.4 + 0.35 * np.log(max(excess, 1))
        if earlier is not None and earlier.count != self.count:
            power = np.log(self.loss / earlier.loss) / np.log(self.count / earlier.count)
        shares, power = np.arange(len(self.first_order)) / self.count, np.clip(power, 1, 6)
        growth = shares**power
        if earlier is not None and earlier.count < self.count and self.slack > 0:
            # Beyond two counts that held, the loss steepens, and is taken to be exponential.
            step = 1 - earlier.count / self.count
            growth = np.exp(np.minimum(-np.log1p(-step) * power * (shares - 1) / step, 20))
        slacks = self.first_order - self.loss * growth
        return int(np.logical_and.accumulate(slacks[1:] + slacks[:-1] > 0).sum())


class AnchoredSearch:
    """Raises `best`, whose claim is the inequality, on one allowance of expansions."""

    def __init__(
        self, prepared: Prepared, inequality: Inequality, best: BestBound, budget: Budget
    ) -> None:
        self._prepared, self._inequality = prepared, inequality
        self.best, self.certify, self._work = best, budget.certify, budget.start(EXPANSIONS)
        self._fine = FineSearch(prepared.workspace, budget.start(ANCHORED_FINE_ROUNDS))
        self._size = prepared.entries / _TYPICAL_ENTRIES
        self._charge = max(np.sqrt(self._size), 1.0)
        self._units = prepared.statistic.units
        self._units_a_control = self._units.count / (prepared.width + 1)
        # Only an upper bound on a sandwich gains enough from confinement to pay for it.
        upper = (
            self.certify and not inequality.test.classical and inequality.width(1).multiplier < 0
        )
        ceilings = CeilingSearch(prepared.workspace, budget.tick)
        self._ceilings = (
            ceilings if upper and ceilings.affords(prepared.rows, prepared.width) else None
        )

    def run(self) -> None:
        best = self.best
        # Few proofs pass half of the true count, unless the controls can hardly move.
        start = max(best.most / 2, min(best.most, _SPARSE * self._units_a_control))
        start = int(min(start, _DENSE * self._units_a_control))
        if not self._promises(start):
            return
        first, *others = self._tunings()
        leap = int((1.35 if self._ceilings else 1.1) * best.count) + 1
        Aim(self, first, patient=True).run(
            leap if best.count and self.certify else max(leap, start)
        )
        counts = [best.count]
        for tuning in others if self.certify or not best.count else ():
            Aim(self, tuning, patient=False).run(int(_RIVAL_STEP * best.count) + 1)
            counts.append(best.count)
            # Confined attempts are too costly to go on after two tunings that gained nothing.
            if self._ceilings and best.count and counts.count(best.count) > 2:
                break

    def _promises(self, start: int) -> bool:
        """Whether an attempt is worth its cost, beside the bound that another proof gave."""
        large = self._charge > self._work.left / 2
        if large and (self._inequality.test.classical or not self.certify):
            return start >= 2 * self.best.count
        if self.certify or self._units.groups is not None:
            return True
        return self.best.count <= _DENSE * self._units_a_control

    def _tunings(self) -> list[Tuning]:
        """Confined attempts cost more, so cells for cluster-level dummies are tried early."""
        tunings = list(TUNINGS)
        if self._ceilings:
            splits_clusters = self._inequality.test.clusterings[0].straddles(self._units).any()
            at = next(at for at, tuning in enumerate(tunings) if tuning.cells.cluster_level)
            tunings.insert(0 if splits_clusters else 1, tunings.pop(at))
        return tunings

    def affordable(self, urgent: bool) -> bool:
        """A large sample gets fewer attempts, but at least two if they are `urgent`."""
        return bool(self._work.left > self._charge * (-1.5 if urgent else 0.75))

    def attempt(self, tuning: Tuning, count: int) -> tuple[Proved | None, Forecast]:
        # An attempt that fails early has cost about a third.
        self._work.spend(self._charge / 3)
        cells, ceilings = self._prepared.cells(tuning.cells, count), self._ceilings
        before = ceilings.rounds if ceilings else 0
        proposal = Proposal(
            self._inequality, cells, Branch(count), tuning, thorough=self.certify, ceilings=ceilings
        )
        rounds = ceilings.rounds - before if ceilings else 0
        self._work.spend(2 * self._charge / 3 + rounds * min(self._size, 1) / _ROUNDS_AN_EXPANSION)
        first_order = proposal.shares.sum() - top_sums(proposal.shares, self.best.most)
        forecast = Forecast(count, proposal.slack(), first_order)
        return proposal.check(self._fine if self.certify else None), forecast


class Aim:
    """Says which count to try next with one tuning. Unless `patient`, a first failure ends it."""

    def __init__(self, search: AnchoredSearch, tuning: Tuning, patient: bool) -> None:
        self._search, self._tuning, self._patient = search, tuning, patient
        self._best, self._precision = search.best, 0.02 if search.certify else 0.04
        self._failed, self._urgent = search.best.most + 1, False
        self._forecasts: list[Forecast] = []

    def run(self, start: int) -> None:
        self._urgent = self._patient and start > _WORTH_A_RETRY * self._best.count
        self._best.raise_by(self._attempt, start, Effort(self._precision, affordable=self._goes_on))

    def _goes_on(self) -> bool:
        gap = self._failed - self._best.count
        return gap > 2 * self._precision * self._best.count and self._search.affordable(
            self._urgent
        )

    def _attempt(self, count: int) -> Outcome:
        try:
            with np.errstate(all="raise", under="ignore"):
                proof, forecast = self._search.attempt(self._tuning, count)
        except FAILURES:
            proof, forecast = None, None
        proved = max(self._best.count, proof.count if proof else 0)
        if proved < count:
            self._failed = count
        hope = self._next_count(count, proved, forecast)
        self._forecasts += [forecast] if forecast else []
        self._urgent = (
            self._patient and self._failed <= self._best.most and hope > _WORTH_A_RETRY * proved
        )
        if proved < count and not self._patient and len(self._forecasts) < 2:
            return Outcome(proof, 0)
        if self._search.certify:
            return Outcome(proof, max(hope, proved + 1))
        return Outcome(proof, hope if hope > (1 + self._precision) * proved else 0)

    def _next_count(self, count: int, proved: int, forecast: Forecast | None) -> float:
        held, gap = proved >= count, self._failed - proved
        guess = min(proved + gap / 2, 1.15 * count) if held else proved + gap / 3
        if forecast is None or held != (forecast.slack > 0):
            return guess
        # The fine bound reaches further than the slack says.
        least = min(guess, _FINE_STEP * count) if self._search.certify else 0
        # So do more tangents, where a far higher count has failed and the first one sufficed here.
        if held and self._failed <= self._best.most and gap > _WIDE_GAP * count:
            least = guess
        return max(forecast.root(self._forecasts[-1] if self._forecasts else None), least)
