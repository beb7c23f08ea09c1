"""The bound on a regression's significance as a proof method, and which proofs it tries."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial

from zamrobust.bounds.budget import EXPANDED_DUMMY_COLUMNS, Budget
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.check.significance.t_statistic import TTest
from zamrobust.bounds.find.best_bound import FAILURES, BestBound
from zamrobust.bounds.find.sign.cell_choice import absorbs
from zamrobust.bounds.find.sign.workspace import Workspace
from zamrobust.bounds.find.significance.anchored_search import AnchoredSearch
from zamrobust.bounds.find.significance.branching import prove_by_branching
from zamrobust.bounds.find.significance.cell_rules import Prepared
from zamrobust.bounds.find.significance.correlation_search import prove_correlation
from zamrobust.bounds.proof import Proof, ProofMethod
from zamrobust.question.targets import IntervalTarget, Target


class RegressionSignificance(ProofMethod[IntervalTarget]):
    """Losing or gaining significance, with classical, HC or clustered errors."""

    def applies(self, target: Target) -> bool:
        return self.linear is not None and Inequality.applies(self.linear, target)

    def prove(self, target: IntervalTarget, known: int, most: int) -> Proof:
        # Leave-one-out decides a single row.
        if self.linear is None or most < 2 - (self.units.grouping is not None):
            return Proof()
        try:
            test = self._test(target.null)
            inequality = Inequality.of(test, self.linear, self.units, target)
        except FAILURES:
            return Proof()
        best = BestBound(inequality, _most_corrected(inequality, most), known - 1)
        # The default proof goes first, so that `certify` never proves less.
        for certify in sorted({False, self.budget.certify}):
            with suppress(*FAILURES):
                budget = replace(self.budget, certify=certify)
                if best.open:
                    ample = certify and bool(test.regression.factors)
                    _try_proofs(self._prepared(test, ample=ample), inequality, best, budget)
        return Proof(best.count + 1, "significance bound") if best.count >= known else Proof()

    @cached_property
    def _test(self) -> Callable[[float], TTest]:
        """One for each null, which all the targets share."""
        assert self.linear
        regression = self.shared(Workspace.of).regression
        # This refuses factors that would need too many dummy columns, before any are made.
        most = self.budget.of(EXPANDED_DUMMY_COLUMNS)
        absorbs(regression.factors, len(regression.outcome), self.budget.certify, most)
        return cache(partial(TTest.of, regression, errors=self.linear.model.covariance))

    @cached_property
    def _prepared(self) -> Callable[..., Prepared]:
        return cache(partial(Prepared, workspace=self.shared(Workspace.of)))


def _most_corrected(inequality: Inequality, most: int) -> int:
    """The corrections are unknown for sets that could leave too few rows or clusters."""

    def unknown(count: int) -> bool:
        try:
            inequality.width(count)
        except UnprovableError:
            return True
        return False

    most = min(most, inequality.test.regression.units.count - 1)
    return bisect_left(range(1, most), True, key=unknown) if most and unknown(most) else most


def _try_proofs(
    prepared: Prepared, inequality: Inequality, best: BestBound, budget: Budget
) -> None:
    if inequality.test.classical and not inequality.test.regression.is_iv:
        with suppress(*FAILURES):
            prove_correlation(prepared, inequality, best, budget)
    AnchoredSearch(prepared, inequality, best, budget).run()
    prove_by_branching(prepared, inequality, best, budget)
