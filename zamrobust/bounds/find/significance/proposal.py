"""Tunes one expansion, link by link, and has each link checked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.kernel.proved import Proved
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.bounds.check.significance.classical_errors import ClassicalErrors
from zamrobust.bounds.check.significance.conditions import (
    WIDEST_BALANCE,
    CoarseBound,
    Condition,
    FineBound,
    StandardErrors,
    check_conditions,
)
from zamrobust.bounds.check.significance.distance import RATES
from zamrobust.bounds.check.significance.expansion import Expansion
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.check.significance.leverage_inflation import Leverages
from zamrobust.bounds.check.significance.sandwich_errors import SandwichErrors, SandwichTuning
from zamrobust.bounds.check.significance.shifts import RefitShifts, Shift
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.significance.anchor_choice import choose_anchor, length_ratio
from zamrobust.bounds.find.significance.ceilings import CeilingSearch
from zamrobust.bounds.find.significance.cell_rules import CellRule
from zamrobust.bounds.find.significance.gram_metric import best_gram_bound

# The points of the grid at which the shifts may be taken as given. Each costs a pass over the rows.
_POINTS = range(127, 30, -6)
# By default, a point is used only if the shifts are this much smaller than at the last one...
_POINT_GAIN = 0.1
# ...and from so many rows on, at most two are.
_MANY_ROWS = 50_000
# Values of ψ, the likeliest first. By default two are tried.
_TANGENTS = (0.8, 0.45, 1.0, 0.6, 0.33, 0.22, 0.14)
# If σ can grow by less than this factor, one tangent is nearly tight at every distance.
_STEADY = 1.15
# ω covers the leverages of this share of the rows at this point of the grid, up to this leverage.
_COVERED_SHARE, _TYPICAL_POINT, _MOST_COMMON_LEVERAGE = 0.85, 95, 0.6
# The fine bound is expected to lose this share of what the coarse one does to the controls.
_FINE_SHARE = 0.1


class Tuning(NamedTuple):
    cells: CellRule
    height: float
    """Of the anchor's threshold."""
    least_cost: float


TUNINGS = (
    Tuning(CellRule(3.0, 10), 2.5, 0.4),
    Tuning(CellRule(2.0, 10), 1.7, 0.2),
    Tuning(CellRule(2.0, 10), 1.3, 0.3),
    Tuning(CellRule(2.0, 10), 1000.0, 0.4),
    Tuning(CellRule(2.0, 0, cluster_level=True), 2.0, 0.4),
    Tuning(CellRule(1.0, 10, leverage=0.2), 2.0, 0.4),
)
"""The first is best for most regressions. Each of the others is for some."""


class Proposal:
    """Conditions for one branch, added until they cover every distance or run out."""

    def __init__(
        self,
        inequality: Inequality,
        cells: Sequence[CellKinds],
        branch: Branch,
        tuning: Tuning,
        *,
        thorough: bool,
        ceilings: CeilingSearch | None = None,
    ) -> None:
        grams = [best_gram_bound(kinds, branch) for kinds in cells]
        anchor, costs, self.shares = choose_anchor(
            cells[0], inequality, branch, tuning.height, tuning.least_cost
        )
        expansion, *wide = (Expansion(gram, anchor.inside, costs) for gram in grams)

        def shift(vector: Floats) -> Shift:
            plain = Shift(expansion, vector)
            return ceilings.confine(plain) if ceilings else plain

        a = shift(anchor.instrument)
        x = a if anchor.regressor is anchor.instrument else shift(anchor.regressor)
        refit = RefitShifts(anchor, a, x, shift(anchor.residual))
        self.bounds: list[CoarseBound] = []
        self._free = branch.free
        for condition in conditions(inequality, refit, wide[0] if wide else None, thorough):
            self.bounds.append(CoarseBound(condition, balance_of(condition)))
            if not self._doubtful().any():
                break

    def _doubtful(self) -> Bools:
        """The intervals in which no condition is known to hold for the full count."""
        return np.asarray(np.max([bound.counts for bound in self.bounds], axis=0) < self._free)

    def slack(self) -> float:
        """By how much the best condition holds in the worst interval."""
        slacks = [it.kept.least() - it.explained - it.condition.need for it in self.bounds]
        return float(np.max(slacks, axis=0).min())

    def check(self, fine: FineSearch | None = None) -> Proved | None:
        doubtful = self._doubtful()
        return check_conditions(
            self.bounds, self._finely(fine, doubtful) if fine and doubtful.any() else []
        )

    def _finely(
        self, fine: FineSearch, doubtful: Bools, splits: int = 2
    ) -> list[tuple[FineBound, Proved]]:
        """Fine bounds for all the doubtful intervals, at once or half by half; or else none."""
        lines = [(*_best_line(bound, doubtful), bound) for bound in self.bounds]
        slack, rate, coarse = max(lines, key=lambda line: line[0])
        if slack > 0:
            bound = FineBound(coarse.condition, coarse.balance, doubtful, rate)
            if proof := fine.prove(bound.relaxation, self._free):
                return [(bound, proof)]
        near = doubtful & (doubtful.cumsum() <= doubtful.sum() // 2)
        if not (splits and near.any()):
            return []
        far = self._finely(fine, doubtful & ~near, splits - 1)
        rest = far and self._finely(fine, near, splits - 1)
        return rest and far + rest


def _best_line(bound: CoarseBound, doubtful: Bools) -> tuple[float, float]:
    """The expected slack and the rate θ of the best line above μ in the doubtful intervals."""
    kept = bound.kept
    margins = (bound.condition.need - kept.charges)[:, doubtful].max(axis=1)
    expected = kept.least() - _FINE_SHARE * bound.explained
    slacks = (expected - kept.charges).min(axis=1) - margins
    return float(slacks.max()), float(RATES[slacks.argmax()])


def conditions(
    inequality: Inequality, refit: RefitShifts, wide: Expansion | None, thorough: bool
) -> Iterator[Condition]:
    """The most promising first."""
    errors: StandardErrors
    tangents: Sequence[float]
    if inequality.test.classical:
        errors, tangents = ClassicalErrors(inequality, refit, wide), [length_ratio(refit.anchor)]
    else:
        inflation = _common_inflation(refit, inequality)
        tuning = SandwichTuning(_points(refit, thorough), thorough, inflation)
        errors = SandwichErrors(inequality, refit, wide, tuning)
        tangents = _tangents(errors)[: None if thorough else 2]
    return (Condition(errors, tangent) for tangent in tangents)


def _tangents(errors: SandwichErrors) -> Sequence[float]:
    if not errors.losing:
        return (1.0, 0.0) if len(errors.width.weights) == 1 else (0.0,)
    stretch = float(np.sqrt(1 + errors.moved[-1] / errors.length**2))
    return (1 / stretch,) if stretch < _STEADY else _TANGENTS


def _points(refit: RefitShifts, thorough: bool) -> Sequence[int]:
    if thorough:
        return _POINTS
    # Roughly what the shifts add to a typical row's score, as a share of it.
    rows, width = refit.expansion.rows.shape
    shares = (refit.instrument.radius + refit.radius) * np.sqrt(width) + refit.move
    points = [_POINTS[0]]
    for at in _POINTS[4:9:4] if rows < _MANY_ROWS else _POINTS[6:7]:
        if shares[points[-1]] - shares[at] > _POINT_GAIN:
            points.append(at)
    return points


def _common_inflation(refit: RefitShifts, inequality: Inequality) -> float:
    """ω. Only an upper bound on HC2 or HC3 needs it."""
    power = inequality.test.leverage_power
    if not power or inequality.width(refit.expansion.distance.branch.count).multiplier > 0:
        return 1.0
    leverages = Leverages(refit)
    room = np.quantile(leverages.of_rows(_TYPICAL_POINT)[leverages.scored], 1 - _COVERED_SHARE)
    return float(max(room, 1 - _MOST_COMMON_LEVERAGE) ** (-power / 2))


def balance_of(condition: Condition) -> float:
    """The η at which the condition's two vectors move the controls about equally far."""
    expansion, distance = condition.expansion, condition.expansion.distance
    weights = expansion.lengths**2 + expansion.kinds.cells.loading**2
    weights /= distance.units.spread(distance.costs)
    first, second = weights @ condition.first.vector**2, weights @ condition.second**2
    balance = (second / first) ** 0.25 if first > 0 else 1.0
    return float(np.clip(balance, 1 / WIDEST_BALANCE, WIDEST_BALANCE))
