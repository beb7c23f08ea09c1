"""The direct theorem for a likelihood, which expands the refit's own equations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.convex.half_widths import likelihood_threshold
from zamrobust.bounds.check.convex.likelihood_problem import Ball, LikelihoodProblem
from zamrobust.bounds.check.convex.rates import ceilings, rates
from zamrobust.bounds.check.convex.score_terms import TRUSTED
from zamrobust.bounds.check.convex.shift_frames import ShiftFrame, in_blocks
from zamrobust.bounds.check.convex.thresholds import Holds, TargetMissed
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.kernel.rounding import MARGIN


class Expansion:
    """The expansion lemma in a ball: ψ(s) = ψ − ws − Ts², with T between the two `bends`.

    No score changes by more than its drift, or by less than its mean w times the shift. Rows in
    cells count only through the cells' masses.
    If `radius` is below the ball's, it bounds |δ| after `count` deletions.
    """

    def __init__(self, ball: Ball, count: int) -> None:
        self.ball, self.count, frame, anchor = ball, count, ball.frame, ball.anchor
        self._design, self._masses = anchor.problem.design, anchor.problem.loss.masses(frame)
        require(frame.free and np.isfinite(self._masses).all())
        self.score, self.weights = anchor.score, anchor.information
        if len(self._masses):
            self.score, self.weights = self.score * ~frame.in_cell, self.weights * ~frame.in_cell
        *self.bends, self.drifts, self.means, errors = in_blocks(self._limits, len(self.score))
        self._total, self._error = self.score @ frame.rows, float(errors.sum())
        """Σ ψ·z, and the most that rounding adds to it at any shift."""
        pulls = self._design.unit_lengths(frame, self.score)
        pulls += self._design.units.sums(self.drifts * frame.lengths)
        pull = np.linalg.norm(self._total) + self._error + best_totals(pulls, count)[-1]
        pull += self._in_cells(frame.lengths, frame.error)
        curvature = frame.least_form(self.means)
        self.radius = float(pull / curvature) if curvature > 0 else np.inf

    def _limits(self, rows: slice) -> tuple[Floats, ...]:
        """The least and most T, the most that ψ changes, the least mean w, and the rounding."""
        ball, frame = self.ball, self.ball.frame
        loss, index = ball.anchor.problem.loss.take(rows), ball.anchor.index[rows]
        score, weights = np.abs(self.score[rows]), self.weights[rows]
        reach = ball.reach[rows] * ~frame.in_cell[rows]
        least, most = rates(loss.family, loss.outcome, index - reach, index + reach)
        rate, ceiling = np.maximum(-least, most), ceilings(loss.family)
        span, raised = rate * reach, weights + MARGIN * score
        growth = np.exp(span)
        growth[span >= TRUSTED] = np.inf
        # The bounds on w·E(g·s), which times the rate g bounds T.
        slow, fast = weights * (0.5 - span / 6).clip(0), raised * (2 + growth) / 6
        steepest = ceiling.slope * loss.weights / 2
        drifts = np.minimum(raised * growth, ceiling.information * loss.weights) * reach
        sizes, bent = score + drifts, np.minimum(rate * fast, steepest) * reach
        error = ball.error[rows] * (weights + 2 * bent)
        error += 4 * frame.rounding * (sizes + bent * reach)
        return (
            np.maximum(np.minimum(least * slow, least * fast), -steepest),
            np.minimum(np.maximum(most * slow, most * fast), steepest),
            drifts,
            weights * (1 - span / 2).clip(0),
            error * frame.lengths[rows] + sizes * frame.error[rows],
        )

    def _in_cells(self, sizes: Floats, error: Floats) -> float:
        """The most that Σ size·|ψ| can be over the cells' rows, each size within its error."""
        return float(2 * self._masses @ self.ball.frame.cell_maxima(sizes + error))

    def confined(self) -> Holds[Ball]:
        require(self.radius < self.ball.radius)
        return Holds(replace(self.ball, radius=self.radius), self.count + 1)

    def furthest(self, side: int, most: int) -> Floats:
        """For each count up to `most`, the most that side·estimate is within the `radius`."""
        frame, radius = self.ball.frame, self.radius
        direction, miss = frame.influence(self.weights, side)
        pulls, length = frame.rows @ direction, np.linalg.norm(direction)
        bends = -np.minimum(pulls * self.bends[0], pulls * self.bends[1])
        move = self._total @ direction + length * self._error + radius * miss
        move += radius**2 * frame.most_form(bends)
        move += self._in_cells(np.abs(pulls), 2 * length * frame.error)
        gains = self._design.units.sums(np.abs(pulls) * self.drifts - pulls * self.score)
        return np.asarray(side * self.ball.anchor.estimate + move + best_totals(gains, most))


def check_by_expansion(
    claim: TargetMissed[LikelihoodProblem],
    expansion: Expansion,
    controls: ShiftFrame,
    most: int,
    loosenesses: Sequence[float],
) -> tuple[Proved, int]:
    """What is proved, and the count up to `most` that would be if the radius held for it."""
    threshold = likelihood_threshold(claim, expansion.confined(), controls, most, loosenesses)
    return threshold.beyond(expansion.furthest(claim.target.direction, most))
