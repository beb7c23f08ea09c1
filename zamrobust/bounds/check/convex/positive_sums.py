"""The positive sum lemma: how many deletions leave Σφ positive, for every δ on a sphere or ball."""

import numpy as np

from zamrobust.arrays import Floats, ratio
from zamrobust.bounds.check.convex.cell_states import CellStates, CellTerms
from zamrobust.bounds.check.convex.likelihood_problem import Ball
from zamrobust.bounds.check.convex.score_terms import ScoreTerms
from zamrobust.bounds.check.convex.shift_frames import Rounded, in_blocks, require_finite
from zamrobust.bounds.check.convex.thresholds import Holds
from zamrobust.bounds.check.kernel.eigenvalues import largest_by_part
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.sphere import Parabola, Quadratic, majorise
from zamrobust.models.algebra.qr import row_squares


class PositiveSum:
    """The statement that Σ (a − μs)·ψ(s) > 0 over the kept rows, where μ is the `balance`.

    With a `direction` in `design.plain.whole`, a is the shift along it, and δ is anywhere in the
    ball. Without one, a is zero and δ is on the ball's surface. Rows in cells may be given any
    parabola: with `flat_cells`, theirs have no curvature.
    """

    def __init__(
        self,
        ball: Ball,
        direction: Floats | None = None,
        balance: float = 1.0,
        flat_cells: bool = False,
    ) -> None:
        require(0 < balance < np.inf)
        self.ball, self.direction = ball, direction
        anchor, frame, radius = ball.anchor, ball.frame, ball.radius
        design, reach, zero = anchor.problem.design, radius * frame.lengths, 0 * anchor.error
        a = Rounded(zero, zero) if direction is None else design.plain.whole.at(direction)
        error = a.error + balance * anchor.error
        terms = ScoreTerms(anchor.problem.loss, anchor.index, a.values, error, balance)
        below = Parabola(
            *in_blocks(lambda at: terms.take(at).below(0.0, reach[at], ball.error[at]), len(reach))
        )
        if flat_cells:
            below.curvature[frame.in_cell] = 0
        self.size = float(below.size(reach).sum())
        require(self.size < np.inf)
        self.total = Quadratic.sum_of(below, frame.rows, radius)
        """The sum of all rows' parabolas, in δ / radius."""
        self.cells = None if frame.cells.empty else CellTerms(ball, terms, below)
        self.gain, self.axes, self.reach = below, frame.rows, reach
        """Deleting a unit gains at most a parabola in its axis′δ, which is within its reach."""
        if (units := design.units).groups is not None:
            pulls = units.products(below.slope, frame.rows)
            lengths = np.sqrt(row_squares(pulls))
            bends = largest_by_part(units, frame.rows * np.sqrt(below.curvature.clip(0))[:, None])
            constants = units.sums(below.constant) + radius**2 * bends
            self.gain = Parabola(constants, lengths, 0 * lengths)
            self.axes, self.reach = pulls * ratio(1, lengths)[:, None], np.full(units.count, radius)


class Majorant:
    """A `quadratic` in δ / radius and a value for each deleted unit, which together exceed −Σφ.

    Any `slope` and `curvature` for each unit give one.
    """

    def __init__(self, statement: PositiveSum, slope: Floats, curvature: Floats) -> None:
        self.statement, gain, ball = statement, statement.gain, statement.ball
        for part in (slope, curvature):
            require_finite(part, len(statement.reach))
        shaped = np.flatnonzero((slope != 0) | (curvature != 0))
        reach, self.values = statement.reach[shaped], gain.highest(statement.reach)
        chosen = Parabola(*(part[shaped] for part in gain))
        shapes, self.values[shaped] = majorise(chosen, slope[shaped], curvature[shaped], reach)
        added = Quadratic.sum_of(shapes, statement.axes[shaped], ball.radius)
        self.quadratic = added.plus(statement.total, -1)
        if statement.direction is not None or not ball.frame.width:
            self.quadratic = self.quadratic.over_ball()
        error = 4 * ball.frame.rounding * (statement.size + shapes.size(reach).sum())
        self.highest = self.quadratic.maximum() + float(error)
        require(self.highest < np.inf and np.isfinite(self.values).all())

    def holds(self, most: int) -> Holds[PositiveSum]:
        """Without cells. The limit is where the largest values use up the slack, or past `most`."""
        require(self.statement.cells is None)
        totals = best_totals(self.values, most + 1) + self.highest
        first = int(np.searchsorted(totals, 0))
        if not 0 < first < len(totals):
            return Holds(self.statement, max(first - 1, 0))
        return Holds(self.statement, first - totals[first] / (totals[first] - totals[first - 1]))

    def holds_with(self, states: CellStates, multiplier: float) -> Holds[PositiveSum]:
        """With cells, for any Lagrange multiplier on the number of deletions."""
        require(states.terms is self.statement.cells and 0 < multiplier < np.inf)
        limit = -(self.highest + states.gain(self.values - multiplier)) / multiplier
        return Holds(self.statement, limit if limit > 0 else 0.0)
