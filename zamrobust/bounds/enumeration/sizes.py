"""Try every set of one size after another, for as long as the budget allows."""

from collections.abc import Sequence

from zamrobust.arrays import Ints
from zamrobust.bounds.budget import Budget
from zamrobust.bounds.enumeration.candidates import Candidates, OutOfWork
from zamrobust.bounds.enumeration.counted_sets import CountedSets
from zamrobust.bounds.enumeration.screened_sets import ScreenedSets
from zamrobust.bounds.proof import Proof, ProofMethod, Stage
from zamrobust.errors import DegenerateFitError, NotEstimableError
from zamrobust.models.base import Estimand
from zamrobust.models.function.call_budget import CallBudget
from zamrobust.question.targets import Target
from zamrobust.question.units import Units


class Enumeration(ProofMethod[Target]):
    """For any model. A size is cleared only if each of its sets is shown to miss the target."""

    stage = Stage.EXHAUSTIVE

    def __init__(
        self,
        estimand: Estimand,
        units: Units,
        limit: int,
        budget: Budget,
        targets: Sequence[Target] = (),
    ) -> None:
        super().__init__(estimand, units, limit, budget, targets)
        self._candidates: Candidates = (
            CountedSets(estimand.budget, units, budget.certify)
            if isinstance(estimand.budget, CallBudget)
            else ScreenedSets(estimand, units, budget)
        )
        self._verdicts: dict[tuple[Target, tuple[int, ...]], bool | None] = {}

    def applies(self, target: Target) -> bool:
        return True

    def gains_from_certify(self, target: Target, known: int) -> bool:
        return self._candidates.gains_from_certify(target, known)

    def prove(self, target: Target, known: int, most: int) -> Proof:
        bound, witness = known, None
        for size in self._candidates.sizes(target, known, most):
            cleared, witness = self._try_size(target, size)
            if not cleared:
                break
            bound = size + 1
        if bound == known and witness is None:
            return Proof()
        largest = bound - (witness is None)
        return Proof(bound, "leave-one-out" if largest == 1 else "enumeration", witness)

    def _try_size(self, target: Target, size: int) -> tuple[bool, Ints | None]:
        """Whether every set of this size is cleared, and a set that meets the target."""
        cleared = True
        try:
            for units in self._candidates.doubtful(target, size):
                verdict = self._meets(units, target)
                if verdict:
                    return False, units.copy()
                cleared &= verdict is not None
        except OutOfWork:
            return False, None
        return cleared, None

    def _meets(self, units: Ints, target: Target) -> bool | None:
        """None if the refit shows nothing. It also answers the targets that cost nothing more."""
        key = tuple(units.tolist())
        if (target, key) not in self._verdicts:
            self._candidates.charge_refit(target)
            related = {target, *(it for it in self.targets if not it.multiplications)}
            try:
                solution = self.estimand.solve(self.units.rows(units))
            except DegenerateFitError as error:
                verdict = False if isinstance(error, NotEstimableError) else None
                self._verdicts |= {(each, key): verdict for each in related}
            else:
                for each in related:
                    conclusive = self._candidates.is_conclusive(solution, each)
                    self._verdicts[each, key] = each.met(solution) or (
                        False if conclusive else None
                    )
        return self._verdicts[target, key]
