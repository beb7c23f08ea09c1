"""The fewest drops that move a stratified experiment's estimate past the null.

With one effect for each stratum, estimate − null has the sign of Σₛ (n₀S₁ − n₁S₀)/(n₀ + n₁), where
S₁ and S₀ sum y − null·treated over the two arms of stratum s. Each term depends on one stratum.
"""

from dataclasses import dataclass

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.bounds.budget import CALL_COST, STRATA, Budget
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.experiments.allocation import cheapest
from zamrobust.bounds.experiments.designs import design_columns, loading_rounding, patterns
from zamrobust.bounds.proof import Proof, ProofMethod, Stage
from zamrobust.question.targets import CrossNull, IntervalTarget, Target

_STRATUM_COST = 10 * CALL_COST
"""Each stratum takes about ten calls of NumPy, however small it is."""
_LARGEST_TABLE = 8_000_000
"""64 MB for one stratum's table."""


@dataclass(frozen=True)
class _Stratum:
    """Rows of each arm in the order in which they go, and the arm's sum after each drop."""

    up: Ints
    down: Ints
    up_sums: Floats
    down_sums: Floats

    def table_size(self, cap: int) -> int:
        up, down = min(len(self.up), cap) + 1, min(len(self.down), cap) + 1
        return up * (up + down)

    def curve(self, cap: int) -> tuple[Floats, Ints]:
        """The highest term for each count of drops, and how many of them are from `up`."""
        up_sums, down_sums = self.up_sums[: cap + 1], self.down_sums[: cap + 1]
        lines, width = len(up_sums), len(up_sums) + len(down_sums)
        table = np.full((lines, width), -np.inf)
        table[:, : len(down_sums)] = np.outer(up_sums, len(self.down) - np.arange(len(down_sums)))
        table[:, : len(down_sums)] -= np.outer(len(self.up) - np.arange(lines), down_sums)
        # Reading the lines one entry short shifts each by its number: columns become totals.
        totals = table.ravel()[:-lines].reshape(lines, width - 1)[:, : cap + 1]
        kept = len(self.up) + len(self.down) - np.arange(totals.shape[1])
        return totals.max(axis=0) / np.maximum(kept, 1), totals.argmax(axis=0)


class StratifiedSign(ProofMethod[IntervalTarget]):
    """The sign of a two-valued regressor whose only controls are the effects of strata."""

    stage = Stage.CLOSED_FORM

    def applies(self, target: Target) -> bool:
        if self.linear is None or self.units.grouping or not isinstance(target, CrossNull):
            return False
        model = self.linear.model
        most_strata = (self.budget.of(STRATA) - 100 * model.nobs) / _STRATUM_COST
        return (
            not len(model.endogenous)
            and (model.weights is None or model.weights.min() == model.weights.max())
            and np.count_nonzero(self.linear.contrast) == 1
            and 1 < model.whole.rank - 1 <= most_strata
        )

    def prove(self, target: IntervalTarget, known: int, most: int) -> Proof:
        assert self.linear is not None
        model, contrast = self.linear.model, self.linear.contrast
        columns = design_columns(model)
        treatment = columns.pop(np.flatnonzero(contrast)[0])
        strata = patterns(columns, model.whole.rank - 1)
        if strata is None or patterns([treatment], 2) is None:
            return Proof()
        treated, step = treatment == treatment.max(), np.ptp(treatment)
        slack = loading_rounding(self.linear) * np.abs(model.outcome).max()
        direction = target.direction
        outcome = model.outcome * (direction * contrast.sum() / step)
        outcome -= (direction * target.null - slack) * treated
        return stratified_sign(outcome, treated, strata, limit=most, budget=self.budget)


def stratified_sign(
    outcome: Floats, treated: Bools, strata: Ints, *, limit: int, budget: Budget
) -> Proof:
    """The fewest drops after which the effect of `treated`, within strata, is positive."""
    work = budget.start(STRATA)
    sizes = np.bincount(strata)
    overhead = _STRATUM_COST * len(sizes)
    outcome = outcome - (np.bincount(strata, outcome) / np.maximum(sizes, 1))[strata]
    roundoff = rounding(2 * sizes.max()) * np.abs(outcome).sum()
    order = np.lexsort((np.where(treated, outcome, -outcome), strata))
    blocks = []
    for rows in np.split(order, np.cumsum(sizes)[:-1]):
        up, down = rows[treated[rows]], rows[~treated[rows]]
        if len(up) and len(down):
            blocks.append(_Stratum(up, down, _tail_sums(outcome[up]), _tail_sums(outcome[down])))

    proof, cap = Proof(), min(64, limit)
    while blocks and proof.lower_bound <= cap:
        tables = [block.table_size(cap) for block in blocks]
        if overhead + sum(tables) > work.left or max(tables) > _LARGEST_TABLE:
            break
        work.spend(sum(tables))
        curves, ups = zip(*(block.curve(cap) for block in blocks), strict=True)
        allocation = cheapest(curves, -roundoff, cap, int(work.left))
        witness = None
        if allocation.counts is not None:
            parts = [
                part
                for block, up, count in zip(blocks, ups, allocation.counts, strict=True)
                for part in (block.up[: up[count]], block.down[: count - up[count]])
            ]
            witness = np.sort(np.concatenate(parts))
        proof = Proof(max(allocation.fewest, proof.lower_bound), "sorting within strata", witness)
        cap = min(2 * cap, limit) if allocation.fewest > cap else 0
    return proof


def _tail_sums(values: Floats) -> Floats:
    return np.append(np.cumsum(values[::-1])[::-1], 0.0)
