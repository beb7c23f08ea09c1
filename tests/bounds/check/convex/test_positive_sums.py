"""The positive sum lemma, the states lemma and the general theorem, against every small set."""

import numpy as np
import pytest
from support.brute_force import kept_masks
from support.convex_lemmas import ball_points, blurred, claim_of, directions, problem_of

from zamrobust.bounds.check.convex.cell_states import CellStates
from zamrobust.bounds.check.convex.likelihood_general import (
    check_by_slope,
    confined,
    confined_without_columns,
)
from zamrobust.bounds.check.convex.likelihood_problem import Anchor, Ball
from zamrobust.bounds.check.convex.positive_sums import Majorant, PositiveSum
from zamrobust.bounds.check.convex.thresholds import UNKNOWN, Holds
from zamrobust.bounds.check.kernel.proved import UnprovableError

EDGES = np.array([[0.2], [0.7], [2.0]])
INTERCEPTS = np.concatenate([np.linspace(-2.5, 2.5, 51), [-9, -4, 4, 9]])


class Sum:
    """A statement, made from blurred data if there is an `error`, and its exact terms."""

    def __init__(self, kind, rows, controls, group, cell, radius, slope=True, error=0, **options):
        rng = np.random.default_rng(rows + controls)
        self.problem, frames = problem_of(kind, rows, controls, group, cell)
        self.frame, whole = frames.controls, self.problem.design.plain.whole
        anchor = Anchor(self.problem, np.append(np.full(whole.width - 1, 0.2), -1.5))
        self.index, self.radius = anchor.index, radius
        anchor.index = anchor.index + error * rng.choice([-1, 1], rows)
        anchor.error = anchor.error + error
        direction = np.append(np.full(whole.width - 1, 0.1), 1) if slope else None
        self.a = whole.rows @ direction if slope else 0
        self.ball = Ball(anchor, blurred(self.frame, error, rng), radius)
        self.statement = PositiveSum(self.ball, direction, 0.5, **options)
        self.points = (ball_points if slope else directions)(self.frame.width)
        self.masks = kept_masks(self.problem.design.units.count, 2)
        self.keep = self.masks[:, self.problem.design.units.codes]

    def terms(self, intercept=0.0):
        """φ, on one line for each δ."""
        shifts = self.radius * self.points @ self.frame.rows.T + intercept * self.frame.in_cell
        return (self.a - 0.5 * shifts) * self.problem.loss.slopes(self.index + shifts)[0]

    def plain(self):
        return Majorant(self.statement, *np.zeros((2, len(self.statement.reach))))


@pytest.mark.parametrize("kind", ["gaussian", "logit", "poisson"])
@pytest.mark.parametrize(("controls", "group"), [(1, 1), (2, 1), (1, 2), (2, 3)])
@pytest.mark.parametrize(("slope", "error"), [(True, 0), (False, 0), (True, 0.1), (False, 0.1)])
def test_a_majorant_exceeds_what_any_set_takes(kind, controls, group, slope, error):
    case = Sum(kind, 12, controls, group, 0, 1.5, slope, error)
    rng, lost = np.random.default_rng(0), -case.terms() @ case.keep.T
    shapes = rng.normal(0, 0.3, (2, len(case.statement.reach)))
    for majorant in (Majorant(case.statement, *shapes), case.plain()):
        matrix, vector, constant = majorant.quadratic
        points = np.pad(case.points, ((0, 0), (0, len(vector) - controls)))
        quadratic = ((points @ matrix + 2 * vector) * points).sum(axis=1) + constant
        gaps = quadratic[:, None] + (1 - case.masks) @ majorant.values - lost
        assert gaps.min() > -1e-8
        assert quadratic.max() <= majorant.highest < quadratic.max() + 0.1
    if kind == "gaussian" and not error:
        assert gaps[:, 0].max() < 1e-6


@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_the_limit_is_where_the_largest_values_use_up_the_slack(kind):
    case = Sum(kind, 14, 1, 1, 0, 3.0, slope=False)
    majorant = case.plain()
    totals = majorant.highest + np.append(0, np.sort(majorant.values)[::-1].cumsum())
    holds = majorant.holds(9)
    assert holds.count(9) == np.count_nonzero(totals < 0) - 1 >= 2
    assert np.interp(holds.limit, range(15), totals) == pytest.approx(0, abs=1e-9)
    assert majorant.holds(1).limit == 2
    assert Sum(kind, 14, 1, 1, 0, 0.01, slope=False).plain().holds(9).limit == 0


@pytest.mark.parametrize("kind", ["gaussian", "logit", "poisson"])
@pytest.mark.parametrize(
    ("group", "radius", "error"), [(1, 0.05, 0), (1, 2, 0), (3, 1, 0), (1, 0.3, 0.2)]
)
@pytest.mark.parametrize("flat", [False, True])
def test_states_hold_every_intercept(kind, group, radius, error, flat):
    case = Sum(kind, 12, 2, group, 5, radius, error=error, flat_cells=flat)
    cells, in_cell = case.statement.cells, case.frame.in_cell
    states = CellStates(cells, (EDGES, 1.2 * EDGES))
    moves = (radius * case.points @ case.ball.frame.rows.T)[:, in_cell]
    central = cells.central.constant + moves * (
        cells.central.slope + cells.central.curvature * moves
    )
    taken = np.array([central - case.terms(it)[:, in_cell] for it in INTERCEPTS])
    masks = kept_masks(12 // group, 3)
    taken = (taken @ masks[:, case.problem.design.units.codes[in_cell]].T).max(axis=(0, 1))
    for surplus in np.random.default_rng(0).normal([[-9], [-0.3], [0]], 0.2, (3, 12 // group)):
        assert (taken + (1 - masks) @ surplus).max() <= states.gain(surplus)
    # Each state by itself: at its own intercept, no row's parabola is above its term.
    for side in (1, -1):
        lines = list(cells.parabolas(EDGES, side))
        for at, (near, far) in enumerate(zip([0, *EDGES[:-1, 0]], EDGES[:, 0], strict=True)):
            middle, low, high = (
                it.constant + moves * (it.slope + it.curvature * moves)
                for it in lines[3 * at :][:3]
            )
            for share in np.linspace(0, 1, 7):
                mixed = 2 * share * (1 - share) * middle + (1 - share) ** 2 * low + share**2 * high
                intercept = side * (near + far) / 2 + (share - 0.5) * (far - near)
                assert (mixed <= case.terms(intercept)[:, in_cell]).all()


@pytest.mark.parametrize("group", [1, 2])
def test_the_limit_with_cells_is_the_lagrangian_bound(group):
    case = Sum("poisson", 40, 1, group, 5, 4.0, slope=False)
    majorant, states = case.plain(), CellStates(case.statement.cells, (EDGES, EDGES))
    holds = majorant.holds_with(states, 0.8)
    gain = states.gain(majorant.values - 0.8)
    assert majorant.highest + gain + 0.8 * holds.limit == pytest.approx(0, abs=1e-9)
    terms = np.concatenate([case.terms(it) for it in INTERCEPTS])
    totals = np.sort(case.problem.design.units.sums(terms.T), axis=0)
    assert holds.count(99) > 0 < totals[: -holds.count(99)].sum(axis=0).min()


def test_certificates_that_are_none_prove_nothing():
    case, other = Sum("poisson", 12, 2, 1, 5, 1.0), Sum("poisson", 12, 2, 1, 0, 1.0)
    anchor, cells, zeros = case.ball.anchor, case.statement.cells, np.zeros(12)
    states = CellStates(cells, (EDGES, EDGES))
    faults = [
        *(lambda it=it: Ball(anchor, case.frame, it) for it in (-1, np.nan, np.inf)),
        *(lambda it=it: PositiveSum(case.ball, None, it) for it in (-1, 0, np.nan)),
        *(lambda it=it: Majorant(case.statement, it, zeros) for it in (zeros[1:], zeros + np.nan)),
        *(lambda it=it: CellStates(cells, (EDGES, it)) for it in (-EDGES, EDGES[::-1], EDGES.T)),
        *(lambda it=it: case.plain().holds_with(states, it) for it in (-1, 0, np.nan)),
        lambda: Ball(anchor, other.frame, 1),
        lambda: Anchor(case.problem, np.zeros(2)),
        lambda: PositiveSum(Ball(anchor, case.frame, 1e9), np.full(4, 1e3)),
        lambda: case.plain().holds(3),
        lambda: other.plain().holds_with(states, 1),
        lambda: confined(Holds(case.statement, 5)),
        lambda: confined_without_columns(case.ball),
    ]
    for fault in faults:
        with pytest.raises(UnprovableError):
            fault()


def test_the_theorem_takes_only_lemmas_that_fit_together():
    case, other = Sum("poisson", 12, 2, 1, 0, 1.0), Sum("poisson", 12, 2, 1, 0, 1.0)
    ball, estimate = case.ball, case.ball.anchor.estimate

    def check(ball=ball, inside=ball, way=1.0, null=estimate - 0.01, limits=(9, 9, 9)):
        threshold = claim_of(case.problem, "sign", null).threshold(lambda: UNKNOWN, limits[0])
        slope = PositiveSum(ball, way and np.array([0, 0, way]))
        return check_by_slope(threshold, Holds(inside, limits[1]), Holds(slope, limits[2])).count

    assert [check(limits=it) for it in [(3, 9, 9), (9, 4, 9), (9, 9, 4.5)]] == [3, 3, 4]
    free = Ball(ball.anchor, case.problem.design.plain.whole, 1.0)
    faults = [{"way": it} for it in (-1.0, -0.1, None)] + [{"null": estimate + 0.01}]
    faults += [{"null": estimate}]
    faults += [{"inside": Ball(ball.anchor, case.frame, 2.0)}, {"limits": (9, np.nan, 9)}]
    for fault in faults + [{"ball": it, "inside": it} for it in (free, other.ball)]:
        with pytest.raises(UnprovableError):
            check(**fault)
