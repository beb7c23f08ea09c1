"""Tunes the certificate of a positive sum: the units' parabolas, and the cells' intervals.

The parabolas answer a distribution of the shift δ, and the distribution answers the parabolas.
"""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.convex.cell_states import CellStates, CellTerms
from zamrobust.bounds.check.convex.likelihood_problem import Ball, LikelihoodProblem
from zamrobust.bounds.check.convex.positive_sums import Majorant, PositiveSum
from zamrobust.bounds.check.convex.thresholds import Holds
from zamrobust.bounds.check.kernel.sphere import Quadratic
from zamrobust.bounds.find.convex.finder import Search
from zamrobust.bounds.find.convex.frame_choice import INTERVALS, STATES
from zamrobust.bounds.find.worst_shifts import WorstShifts, fit_parabolas
from zamrobust.models.glm.families import PowerVariance

_DAMPING = 0.5
# With a smaller share of the rows in cells, their states could not keep their curvature.
_FEW_IN_CELLS = 0.35
# Past this many entries, a thorough round counts as more than one.
_TYPICAL_SIZE = 1e7
_MULTIPLIER_TRIES, _MULTIPLIER_STEPS = 3, (1.4, 1 / 1.4, 1.12, 1 / 1.12)
# The first interval ends at this share of the shift at which a cell's curvature pays for a row.
_FIRST_EDGE = 0.3
# The last ends at one of these shares of the shift that saturates every row's fit.
_LAST_EDGES, _SATURATED = np.array([1.0, 0.5, 0.3, 0.18, 0.1, 0.05]), 5.0
GAUSSIAN = PowerVariance(0, log_link=False)


def _edges(cells: CellTerms, side: int, multiplier: float) -> Floats:
    """The ends of each cell's intervals. They stop where a constant bound does as well."""
    terms, reach, sums = cells.terms, cells.reach, cells.cells.sums
    far: Floats | float = _SATURATED
    if terms.loss.family == GAUSSIAN:
        far = 2 * np.abs(terms.loss.outcome - terms.index)
    turns = (np.abs(terms.regressor) + terms.error) / terms.balance
    extents = cells.cells.maxima(turns + far + reach)
    central = cells.central.constant + cells.central.curvature.clip(0) * reach**2
    floors = cells.floors(_LAST_EDGES[:, None] * extents, side)
    gains = np.array([sums(central - floor.clip(max=multiplier / 2)) for floor in floors])
    enough = gains <= np.fmin.reduce(gains).clip(0) + multiplier / 10
    last = extents * np.where(enough, _LAST_EDGES[:, None], 1).min(axis=0)
    curvature = sums(terms.below(0.0, reach, cells.blur).curvature.clip(0))
    first = np.fmin(_FIRST_EDGE * np.sqrt(multiplier / curvature), last / INTERVALS)
    return np.asarray(first * (last / first) ** np.linspace(0, 1, INTERVALS)[:, None])


class TunedSum:
    """`holds` is the best answer found for about `guess` deletions, and `quadratic` is its own."""

    def __init__(
        self,
        search: Search[LikelihoodProblem],
        ball: Ball,
        guess: float,
        direction: Floats | None = None,
        balance: float = 1.0,
    ) -> None:
        (rows, width), in_cells = ball.frame.rows.shape, ball.frame.in_cell.mean()
        tuning = search.tuning
        passes = 1 + tuning.rounds + (in_cells and 3 + STATES / 2 * in_cells)
        size = rows * (400 + width**2) / _TYPICAL_SIZE if tuning.thorough else 1
        search.spend(passes * max(size, 1) ** (1 / 3))
        self.statement = PositiveSum(ball, direction, balance, in_cells < _FEW_IN_CELLS)
        self._most, self._worth = search.most, self.statement.gain.highest(self.statement.reach)
        self.holds = Holds.never(self.statement)
        self.quadratic: Quadratic | None = None
        self._states: CellStates | None = None
        self._least = 0.0
        """The smallest multiplier that the cells' intervals suit."""
        self._tune(float(np.clip(guess, 1, min(self._most + 1, len(self._worth)))), tuning.rounds)

    def _marginal(self, guess: float) -> float:
        """A multiplier a little below the worth of the last of `guess` units."""
        marginal = float(np.partition(self._worth, -int(guess))[-int(guess)])
        return max(0.7 * marginal, 1e-9 * self.statement.size / len(self._worth))

    def _tune(self, guess: float, rounds: int) -> None:
        statement, multiplier = self.statement, self._marginal(guess)
        if statement.cells:
            for_row = multiplier * len(self._worth) / len(statement.ball.reach)
            edges = _edges(statement.cells, 1, for_row), _edges(statement.cells, -1, for_row)
            self._states, self._least = CellStates(statement.cells, edges), multiplier / 2
        width = statement.ball.frame.width
        width += statement.direction is not None or not width
        shifts = WorstShifts(np.zeros(width), np.eye(width) / width)
        shapes = np.zeros((2, len(self._worth)))
        for played in range(rounds):
            if played == 1 and self.holds.limit < 0.3 * guess:
                # The first parabolas were for far too many deletions. Try none at all.
                self._check(Majorant(statement, *(shapes := 0 * shapes)), self._worth.max() / 2)
                guess = min(max(1.3 * self.holds.limit, 0.2 * guess, 1), len(self._worth))
                multiplier = max(multiplier, self._marginal(guess))
            multiplier, answer = self._answer(shifts, max(multiplier, self._least), guess)
            shapes = shapes + (_DAMPING if shapes[1].any() else 1.0) * (answer - shapes)
            if self._check(majorant := Majorant(statement, *shapes), multiplier):
                self.quadratic = majorant.quadratic
            if self.holds.limit > self._most or played + 1 == rounds:
                break
            guess = min(max(self.holds.limit, 0.7 * guess, 1), self._most + 1, len(self._worth))
            gap = majorant.highest - shifts.expectation(majorant.quadratic)
            shifts = shifts.towards(WorstShifts.of(majorant.quadratic, gap / width), _DAMPING)

    def _answer(self, shifts: WorstShifts, multiplier: float, guess: float) -> tuple[float, Floats]:
        """A multiplier that selects about `guess` units, and the slopes and curvatures for it."""
        statement, radius = self.statement, self.statement.ball.radius
        for attempt in range(_MULTIPLIER_TRIES):
            active = np.flatnonzero((self._worth > multiplier) & (statement.reach > 0))
            shapes = np.zeros((2, len(self._worth)))
            if not len(active):
                multiplier /= 2
                continue
            constant, slope, curvature = (part[active] for part in statement.gain)
            reach = statement.reach[active]
            mean, variance = shifts.moments(statement.axes[active])
            scale = np.maximum(curvature, 0.01 * (np.abs(slope) + multiplier / reach) / reach)
            hinge = ((constant - multiplier) / scale, slope / scale, reach)
            fitted = fit_parabolas(*hinge, radius * mean, radius**2 * variance)
            shapes[:, active] = scale * fitted.slope, scale * fitted.curvature
            ratio = (fitted.chance.sum() + 0.01) / guess
            if abs(ratio - 1) < 0.1 or (ratio < 1 and multiplier <= self._least):
                break
            multiplier *= np.clip(ratio, 0.2, 5) ** (0.4 - 0.1 * attempt)
            multiplier = max(multiplier, self._least)
        return multiplier, shapes

    def _check(self, majorant: Majorant, multiplier: float) -> bool:
        """Whether the majorant is the best so far, with the best multiplier near this one."""
        if self._states is None:
            holds = majorant.holds(self._most)
        else:
            holds = majorant.holds_with(self._states, multiplier)
            for factor in _MULTIPLIER_STEPS:
                while holds.limit <= self._most:
                    other = majorant.holds_with(self._states, multiplier * factor)
                    if not other.limit > max(holds.limit * 1.001, holds.limit + 0.01):
                        break
                    holds, multiplier = other, multiplier * factor
        if better := holds.limit >= self.holds.limit:
            self.holds = holds
        return bool(better)
