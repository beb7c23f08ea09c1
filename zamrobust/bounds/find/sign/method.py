"""The bound on a regression's sign as a proof method, and which proofs it tries."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from zamrobust.bounds.budget import CROSSED, Budget
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.controls import level_count
from zamrobust.bounds.check.sign.crossed import CrossedBounds, CrossedDesign, CrossedResiduals
from zamrobust.bounds.check.sign.regression import PairClaim, SignClaim, WeightedRegression
from zamrobust.bounds.find.best_bound import FAILURES, BestBound, Outcome
from zamrobust.bounds.find.sign.instruments import prove_overidentified
from zamrobust.bounds.find.sign.schedule import prove_covariance
from zamrobust.bounds.find.sign.workspace import Workspace
from zamrobust.bounds.proof import Proof, ProofMethod
from zamrobust.question.targets import CrossNull, Target

# With more controls, the crossed theorem's ℓ passes 1 after very few deletions.
_MOST_CROSSED_CONTROLS = 60


class RegressionSign(ProofMethod[CrossNull]):
    """The sign of any OLS contrast, or of the one endogenous regressor in 2SLS."""

    def applies(self, target: Target) -> bool:
        return (
            self.linear is not None
            and isinstance(target, CrossNull)
            and WeightedRegression.applies(self.linear, several=True)
        )

    def prove(self, target: CrossNull, known: int, most: int) -> Proof:
        # Leave-one-out decides a single unit.
        if most < 2:
            return Proof()
        count = sign_count(self.shared(Workspace.of), target.null, most, self.budget)
        return Proof(1 + count, "regression bound")


def sign_count(workspace: Workspace, null: float, most: int, budget: Budget) -> int:
    """A number of deletions, up to `most`, that cannot take the coefficient across the null."""
    claim = SignClaim(workspace.regression, null)
    best = BestBound(claim, min(most, len(claim.regression.outcome) - 1))
    if len(claim.regression.instruments) > 1:
        for spending in _budgets(claim.regression, best, budget):
            with suppress(*FAILURES):
                prove_overidentified(workspace, claim, best, spending)
        return best.count
    ratio, proofs, most = claim.as_ratio(), [], best.most
    for pair in ratio.parts:
        part = BestBound(pair, most)
        _prove_pair(workspace, pair, part, budget)
        if part.proved is None:
            return 0
        proofs.append(part.proved)
        most = part.count
    best.keep(ratio.check(proofs))
    return best.count


def _budgets(regression: WeightedRegression, best: BestBound, budget: Budget) -> Iterator[Budget]:
    """Only `certify` lets absorbed effects become many columns, which is not always better."""
    if best.open and budget.certify and regression.factors:
        yield Budget(False, budget.tick)
    if best.open:
        yield budget


def _prove_pair(workspace: Workspace, pair: PairClaim, best: BestBound, budget: Budget) -> None:
    with suppress(*FAILURES):
        design = CrossedDesign(pair.regression)
        sizes = np.bincount(design.factors[1])
        # The other bounds make this factor's levels into columns, and stop short of their size.
        level = np.median(sizes[sizes > 0])
        if best.open and (budget.certify or level <= 2 * best.most):
            prove_crossed(design, pair, best, budget)
        if best.count >= level:
            return
    for spending in _budgets(pair.regression, best, budget):
        with suppress(*FAILURES):
            covariance = workspace.covariance(pair.null, spending.certify)
            prove_covariance(workspace, covariance, best, spending)


def prove_crossed(design: CrossedDesign, pair: PairClaim, best: BestBound, budget: Budget) -> None:
    first, second, *rest = design.factors
    width, levels = sum(design.varying()) + sum(map(level_count, rest)), level_count(second)
    links = np.sum(np.minimum(np.bincount(first), levels) ** 2)
    cost = 4 * levels**3 + 20 * links + 10 * len(first) * (width + 2) * (width + 40)
    require(width <= _MOST_CROSSED_CONTROLS and cost <= budget.of(CROSSED))
    crossed = CrossedResiduals(pair)
    budget.tick()
    of_a, of_r = top_sums(np.abs(crossed.residuals.T), best.most // 4 + 1)[:, -1]
    bounds = CrossedBounds(crossed, float(np.clip((of_r / of_a) ** 0.25, 0.3, 3)), best.most)
    best.raise_by(lambda count: Outcome(bounds.check(count)))
