"""With several instruments, chooses how much of the covariance to set aside for them."""

import numpy as np

from zamrobust.bounds.budget import FINE_ROUNDS, Budget, Work
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.covariance import PartialCovariance
from zamrobust.bounds.check.sign.instruments import Explained, InstrumentLemma, weighted_columns
from zamrobust.bounds.check.sign.regression import SignClaim
from zamrobust.bounds.find.best_bound import BestBound
from zamrobust.bounds.find.sign.cell_choice import absorbs
from zamrobust.bounds.find.sign.schedule import first_order_count, prove_covariance
from zamrobust.bounds.find.sign.workspace import Workspace

_TRIES, _CERTIFIED_TRIES = 2, 6
# The least and the most of the covariance that is worth setting aside.
_SHARES = (0.01, 0.8)
# Shares within this ratio of each other give about the same counts.
_NARROW = 1.1
# An instrument with less of its length left by the controls has no part in the first stage.
_SPANNED = 1e-9


def _at_full_sample(claim: SignClaim, absorb: bool) -> InstrumentLemma:
    """The lemma at the full sample's first stage and estimate."""
    (columns, sizes), controls = weighted_columns(claim), claim.regression.controls(absorb)
    net = controls.partial_out(controls.cells, columns, 0 * sizes, nonzero=False).residuals
    scale = np.where(sizes[:-2] > 0, sizes[:-2], 1)
    left, singular, right = np.linalg.svd(net[:, :-2] / scale, full_matrices=False)
    kept = singular > _SPANNED
    first_stage = right[kept].T @ (left[:, kept].T @ net[:, -2] / singular[kept]) / scale
    fitted = net[:, :-2] @ first_stage
    unfitted = np.linalg.norm(net[:, -2] - fitted)
    require(fitted @ fitted > 0 and unfitted > 0)
    slope = fitted @ net[:, -1] / (fitted @ fitted)
    balance = np.sqrt(np.linalg.norm(net[:, -1] - slope * fitted) / unfitted)
    return InstrumentLemma(claim, first_stage, slope, float(balance), absorb)


def _likely_explained(claim: Explained, rows: int) -> float:
    """About the least that the instruments can be proved to explain after deleting so many rows."""
    column = claim.exact.residuals[:, 0]
    aligned = top_sums(np.abs(column) * np.sqrt(claim.exact.leverage), rows)[-1] ** 2
    moved = min(aligned, 3 * rows / len(column))
    return float(
        (np.sqrt(moved) + np.sqrt(max(claim.costs.sum() - 1, 0))) ** 2 * claim.lengths[0] ** 2
    )


def prove_overidentified(
    workspace: Workspace, claim: SignClaim, best: BestBound, budget: Budget
) -> None:
    """Move the reserve until the counts for the lemma's two claims agree."""
    model, units = claim.regression, claim.regression.units
    lemma = _at_full_sample(claim, absorbs(model.factors, units.items, budget.certify))
    main, explained = lemma.split(0.0).parts
    total, most = main.products.sum() * main.lengths.prod(), first_order_count(main, best.most)
    tries = _CERTIFIED_TRIES if budget.certify else _TRIES

    def bound(part: PartialCovariance, most: int) -> BestBound:
        found, work = BestBound(part, most), Work(budget.of(FINE_ROUNDS) / tries, budget.tick)
        prove_covariance(workspace, part, found, budget, work)
        return found

    if not most:
        return
    share = _likely_explained(explained, max(most * (units.items // units.count) // 2, 1)) / total
    low, high = _SHARES
    for _ in range(tries):
        share = float(np.clip(share, low, high))
        split = lemma.split(share * total)
        first = bound(split.parts[0], most)
        second = bound(split.parts[1], min(first.count + 1 + first.count // 2, best.most))
        if first.proved and second.proved:
            best.keep(split.check([first.proved, second.proved]))
        close = abs(first.count - second.count) <= (0.02 if budget.certify else 0.2) * first.count
        low, high = (share, high) if second.count < first.count else (low, share)
        if close or best.count >= most or high < _NARROW * low:
            break
        share *= (first.count + 0.5) / (second.count + 0.5)
        share = share if low < share < high else np.sqrt(low * high)
