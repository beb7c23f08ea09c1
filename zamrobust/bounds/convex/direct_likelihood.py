"""The direct bound for a likelihood, which expands the refit's own equations (Theorem 5)."""

from collections.abc import Callable, Sequence

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.convex.anchor import index_blur
from zamrobust.bounds.convex.deletions import Deletions, unit_lengths
from zamrobust.bounds.convex.errors import NearbyFits
from zamrobust.bounds.convex.families import ceilings, rates
from zamrobust.bounds.convex.frame import ShiftFrame
from zamrobust.bounds.convex.goals import UNKNOWN, ConvexGoal, ConvexProblem
from zamrobust.bounds.convex.information import least_eigenvalue, solved_within, top_eigenvalue
from zamrobust.bounds.convex.likelihood import LikelihoodProblem
from zamrobust.bounds.convex.search import Outcome
from zamrobust.bounds.convex.smooth import TRUSTED
from zamrobust.bounds.convex.terms import in_blocks, precision
from zamrobust.models.qr import weighted_gram

# The count to try first: a share of the first-order count, if it would shift a typical row by no
# more than so many strides. Both are for the sign, for classical errors and for a sandwich.
_FIRST_SHARES, _FIRST_SHIFTS = (1.0, 0.9, 0.9), (0.35, 0.3, 0.22)
_RADIUS_TRIES, _RADIUS_MARGIN, _HOPELESS = 3, 1.15, 1.25


class ScoreLines:
    """Lemma 14: each row's score as a line in its shift from the full fit, for |δ| ≤ `radius`.

    The frame's cells must be exact. Their rows count only through the cells' masses.
    """

    def __init__(
        self, problem: LikelihoodProblem, frame: ShiftFrame, deletions: Deletions, radius: float
    ) -> None:
        self._loss, self.index = problem.loss, problem.design.index
        self.frame, self.deletions, self.radius = frame, deletions, radius
        self.blur, self._masses = index_blur(self.index), problem.loss.masses(frame.cells)
        self.score, self._weights = problem.score, problem.information
        if len(self._masses):
            outside = frame.cells.codes == 0
            self.score, self._weights = self.score * outside, self._weights * outside
        *self._bends, self._drifts, means, doubt = in_blocks(self._limits, len(self.score))
        self._rounding = float(doubt.sum())
        """The most that rounding adds to a sum of scores times z."""
        self._total = self.score @ frame.rows
        self._stiffness = least_eigenvalue(frame.rows, means)

    def _limits(self, rows: slice) -> tuple[Floats, ...]:
        """The least and most T, the most that ψ changes, the least mean w, and the rounding."""
        frame, loss, index = self.frame, self._loss.take(rows), self.index.values[rows]
        score, weights = np.abs(self.score[rows]), self._weights[rows]
        lengths, error = frame.lengths[rows], frame.error[rows]
        blur = self.blur[rows] + self.radius * error
        reach = (self.radius * lengths + blur) * (frame.cells.codes[rows] == 0)
        least, most = rates(loss.family, loss.outcome, index - reach, index + reach)
        rate, top = np.maximum(-least, most), ceilings(loss.family)
        span, raised = rate * reach, weights + precision(0) * score
        growth = np.exp(span)
        growth[span >= TRUSTED] = np.inf
        # The bounds on w·E(g·s), which times the rate g bounds T.
        slow, fast = weights * (0.5 - span / 6).clip(0), raised * (2 + growth) / 6
        steepest = top.slope * loss.weights / 2
        drifts = np.minimum(raised * growth, top.information * loss.weights) * reach
        sizes, bent = score + drifts, np.minimum(rate * fast, steepest) * reach
        doubt = blur * (weights + 2 * bent) + 4 * precision(frame.rows.size) * (
            sizes + bent * reach
        )
        return (
            np.maximum(np.minimum(least * slow, least * fast), -steepest),
            np.minimum(np.maximum(most * slow, most * fast), steepest),
            drifts,
            weights * (1 - span / 2).clip(0),
            doubt * lengths + sizes * error,
        )

    def _in_cells(self, sizes: Floats, error: Floats) -> float:
        """The most that Σ size·|ψ| can be over the cells' rows, each size within its error."""
        if not len(self._masses):
            return 0.0
        return float(2 * self._masses @ self.frame.highest_in_cells(sizes + error))

    def needed_radius(self, count: int) -> float:
        """A bound on |δ| after `count` deletions, which holds if it is below the radius."""
        frame, deletions = self.frame, self.deletions
        pulls = unit_lengths(frame, deletions, self.score)
        pulls += deletions.sums(self._drifts * frame.lengths)
        stray = np.linalg.norm(self._total) + self._in_cells(frame.lengths, frame.error)
        pull = stray + self._rounding + top_sums(pulls, count)[-1]
        return float(pull / self._stiffness) if self._stiffness > 0 else np.inf

    def furthest(self, side: int, most: int) -> Floats:
        """For each count up to `most`, the most that side·estimate rises within the radius."""
        frame, radius = self.frame, self.radius
        gram = weighted_gram(frame.rows, self._weights)
        direction, miss = solved_within(gram, side * frame.coefficient, frame.rows.size)
        pulls, length = frame.rows @ direction, np.linalg.norm(direction)
        sizes = np.abs(pulls)
        stray = self._total @ direction + length * self._rounding + radius * miss
        bends = -np.minimum(pulls * self._bends[0], pulls * self._bends[1])
        stray += radius**2 * top_eigenvalue(frame.rows, bends)
        stray += self._in_cells(sizes, 2 * length * frame.error)
        gains = self.deletions.sums(sizes * self._drifts - pulls * self.score).clip(0)
        return np.asarray(stray + top_sums(gains, most))


class DirectLikelihoodProblem(ConvexProblem):
    """Much quicker than the `general` proof, and as tight while no index moves far."""

    def __init__(self, general: LikelihoodProblem) -> None:
        self._general = general
        self.design, self.score, self.stride = general.design, general.score, general.stride

    def needs_exact_cells(self, goal: ConvexGoal) -> bool:
        return True

    def first_count(self, goal: ConvexGoal, deletions: Deletions, linear: int) -> float:
        design, kind = self.design, bool(goal.end) + self._general.needs_exact_cells(goal)
        pulls = top_sums(unit_lengths(design.whole, deletions, self.score), deletions.most)
        typical = np.sqrt(design.whole.rows.shape[1] / design.weights.sum())
        capacity = np.searchsorted(pulls, _FIRST_SHIFTS[kind] * self.stride / typical)
        return min(_FIRST_SHARES[kind] * linear, float(capacity))

    def _confined(self, frame: ShiftFrame, deletions: Deletions, count: int) -> ScoreLines | None:
        """An expansion whose radius holds every refit."""
        left = 1 - deletions.top(self.design.weights * frame.lengths**2, count)
        pull = top_sums(unit_lengths(frame, deletions, self.score), count + 1)[-1]
        radius = pull / left if left > 0 else np.inf
        for _ in range(_RADIUS_TRIES):
            if not np.isfinite(radius):
                break
            deletions.work.spend(deletions.pass_cost)
            fit = ScoreLines(self._general, frame, deletions, _RADIUS_MARGIN * radius)
            if (radius := fit.needed_radius(count)) < fit.radius:
                fit.radius = radius
                return fit
            if radius > _HOPELESS * fit.radius:
                break
            radius *= radius / fit.radius
        return None

    def trial(
        self, goal: ConvexGoal, frames: Sequence[ShiftFrame], deletions: Deletions, count: float
    ) -> Callable[[int], Outcome]:
        general, design, (controls, frame) = self._general, self.design, frames
        if not (frame.exact and np.isfinite(general.loss.masses(frame.cells)).all()):
            raise UnprovableError

        # Past the first count, the radius soon grows without limit.
        ceiling = 1.1 * count

        def attempt(count: int) -> Outcome:
            if not (fit := self._confined(frame, deletions, count)):
                return Outcome(0, 0)
            half_width = UNKNOWN
            if goal.end:
                deletions.work.spend(4 * deletions.pass_cost)
                refits = NearbyFits(general.loss, fit, design.regressor, controls, count)
                half_width = refits.half_width(general.errors)
            distance = goal.direction * (goal.threshold(half_width) - design.estimate)
            limit = int(np.sum(fit.furthest(goal.direction, deletions.most) < distance))
            return Outcome(min(limit, count + 1), min(limit, ceiling))

        return attempt
