"""The lemmas of Huber's general theorem, against corrected scores that are solved for."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import brentq
from support.convex_lemmas import (
    blurred,
    claim_of,
    directions,
    huber_slopes,
    problem_of,
    roots,
    with_cells,
    worst_masks,
)

from zamrobust.bounds.check.convex.huber_duals import Corrected, Duals, Feasible, Knot
from zamrobust.bounds.check.convex.huber_general import (
    RefitScales,
    Stretch,
    check_by_duality,
    refit_scales,
)
from zamrobust.bounds.check.convex.huber_problem import Spread, huber_threshold
from zamrobust.bounds.check.convex.thresholds import UNKNOWN, Holds, Range
from zamrobust.bounds.check.kernel.proved import UnprovableError

ROWS = 300
# Controls, rows in a unit, rows in a cell, the anchor's distance from the fit, and pairs or a ball.
cases = pytest.mark.parametrize(
    ("controls", "group", "cell", "off", "pairs"),
    [
        (0, 1, 0, 0, False),
        (0, 1, 0, 1.5, False),
        (0, 1, 0, 1.5, True),
        (2, 1, 0, 0, True),
        (1, 3, 0, 0, False),
        (0, 1, 12, 0, False),
        (0, 1, 12, 0, True),
        (0, 2, 12, 0, False),
    ],
)


def loss(residuals, cutoff):
    sizes = np.abs(residuals)
    return np.where(sizes < cutoff, sizes**2 / (2 * max(cutoff, 1e-300)), sizes - cutoff / 2)


def knot_at(problem, shift, share=1.0, widen=0.0):
    cutoff = share * problem.estimand.model.whole.cutoff
    widths = cutoff * (1 + widen * (np.abs(problem.design.regressor.values) > 1.5))
    return Knot(problem, cutoff, widths, shift + 0 * problem.design.along_regressor())


def shaped(knots, frame):
    return Duals(knots, frame, Duals(knots, frame, frame.lengths + 0.01).turned.lengths + 0.01)


def corrected(duals, knot, kept):
    """The kept rows' residuals and corrected scores, and δ."""
    residuals, scores, cell = knot.residuals.copy(), knot.scores.copy(), duals.frame.in_cell & kept
    if cell.any():
        own = residuals[cell]
        residuals[cell] -= brentq(lambda at: ((own - at) / knot.cutoff).clip(-1, 1).sum(), -99, 99)
        scores[cell] = (residuals[cell] / knot.cutoff).clip(-1, 1)
    rows, weights, scores = duals.frame.rows[kept], duals.weights[kept], scores[kept]
    shift = np.linalg.solve(rows.T * weights @ rows, scores @ rows)
    return residuals[kept], scores - weights * (rows @ shift), shift


def hard_masks(problem, frame, knot, count, others=()):
    values = [*(knot.scores * (directions(frame.width, 8) @ frame.rows.T)), *others]
    values += [frame.in_cell * side * knot.scores for side in (1, -1)]
    return worst_masks(problem.design.units, values, count) > 0


@cases
def test_corrected_scores_stay_feasible_and_within_their_bounds(controls, group, cell, off, pairs):
    problem, frames = problem_of("huber", ROWS, controls, group, cell)
    knot, a = knot_at(problem, off, widen=0.3), problem.design.regressor.values
    duals = shaped([knot], frames.whole)
    feasible = duals.by_pairs(5)[0] if pairs else duals.in_ball(99)
    if pairs:
        assert duals.by_pairs(feasible.count(99))[0].count(99) >= feasible.count(99)
        assert duals.by_pairs(60)[0].limit <= duals.by_pairs(feasible.count(99) + 1)[0].limit + 1
        feasible = max(feasible, duals.by_pairs(feasible.count(99) + 4)[0], key=lambda it: it.limit)
    # At the most that can be proved, the worst sets use up much of the slack.
    largest, strain = Corrected(feasible, 99), 0.0
    assert largest.count > 1
    for bounds in (largest, Corrected(feasible, 0), Corrected(feasible, 2)):
        stretch = Stretch(bounds, knot, Range(knot.cutoff, knot.cutoff))
        others = [side * it for side in (1, -1) for it in (a * knot.scores, np.abs(knot.scores))]
        for kept in hard_masks(problem, duals.frame, knot, bounds.count, others):
            residuals, moved, shift = corrected(duals, knot, kept)
            outside = ~duals.frame.in_cell[kept]
            assert np.abs(moved @ problem.estimand.model.regressors[kept]).max() < 1e-7
            assert np.abs(moved).max() <= 1
            assert np.linalg.norm(shift) <= bounds.radius
            assert np.linalg.norm((moved - knot.scores[kept])[outside]) <= bounds.change
            used = duals.weights > 0
            strain = max(strain, np.max((np.abs(duals.frame.rows @ shift) / duals.room)[used]))
            for cutoff in knot.cutoff * np.array([0, 0.5, 1, 1.2, 4]):
                value = moved @ (residuals - cutoff * moved / 2)
                assert loss(residuals, cutoff).sum() - value <= bounds.gap(knot, cutoff)
                for step in (-0.3, 0.3):
                    fall = loss(residuals, cutoff) - loss(residuals - step * a[kept], cutoff)
                    assert stretch.least_fall(cutoff, step) <= fall.sum()
            assert moved @ moved / 2 <= bounds.gap(knot, np.inf)
            for values in (a, -a, knot.scores, duals.frame.in_cell * a):
                assert bounds.least(knot, values) <= values[kept] @ moved
    assert 0.4 < strain <= 1


@pytest.mark.parametrize("error", [0, 0.03])
def test_held_scores_pay_for_balancing_the_regressor(error):
    problem, frames = problem_of("huber", ROWS, 1)
    knot, a = knot_at(problem, np.array([0, -6.0])), problem.design.regressor.values
    exact = shaped([knot], frames.controls)
    duals = Duals([knot], blurred(frames.controls, error, np.random.default_rng(0)), exact.room)
    stretch = Stretch(Corrected(duals.in_ball(99), 3), knot, Range(knot.cutoff, knot.cutoff))
    masks = hard_masks(problem, exact.frame, knot, 3, [a * knot.scores])
    least = min(a[kept] @ corrected(exact, knot, kept)[1] for kept in masks)
    assert 0.5 < stretch.balancing_cost(1) / (least**2 / (2 * a @ a)) <= 1
    assert stretch.balancing_cost(-1) == 0


@pytest.mark.parametrize(("group", "cell"), [(1, 0), (3, 0), (1, 12)])
def test_the_slope_lemma_holds_only_on_the_side_of_every_fit(group, cell):
    problem, frames = problem_of("huber", ROWS, 1, group, cell)
    fit, whole = knot_at(problem, 0), frames.whole
    keep = hard_masks(problem, whole, fit, 3)
    ends, held = Range(0.97 * fit.cutoff, 1.03 * fit.cutoff), []
    shifts = [roots(huber_slopes(fit.residuals, it), with_cells(whole), keep) * it for it in ends]
    estimates = fit.estimate + np.concatenate(shifts)[:, : whole.width] @ whole.coefficient
    for side, share in [(side, share) for side in (1, -1) for share in (-3, 0.3, 0.99, 2.5)]:
        moved = share * -side * np.max(-side * (estimates - fit.estimate))
        knot = knot_at(problem, moved * problem.design.along_regressor())
        scores = Corrected(shaped([knot], frames.controls).in_ball(99), 3)
        held.append(
            Stretch(scores, knot, ends).stays_on(side, abs(moved) * np.array([1, 0.5, 0.1]))
        )
    assert held == 2 * [False, False, False, True]


@pytest.mark.parametrize(("cell", "share"), [(0, 0.6), (0, 1.0), (0, 1.6), (12, 1.0)])
def test_the_median_cost_and_the_spread_hold(cell, share):
    problem, frames = problem_of("huber", ROWS, 1, 1, cell)
    knot, in_cell = knot_at(problem, 1.0 * (share == 1), share), frames.whole.in_cell
    scores = Corrected(shaped([knot], frames.whole).in_ball(99), 4)
    stretch = Stretch(scores, knot, Range(0.98 * knot.cutoff, 1.02 * knot.cutoff))
    sizes, level = np.abs(knot.residuals), 1 / problem.multiple
    for side, grid in ((-1, np.linspace(0, level, 200)), (1, np.linspace(level, 1, 200))):
        for cutoff in (0, 0.5, 2, np.inf):
            scale, each = (1, 0 * sizes) if np.isinf(cutoff) else (cutoff, sizes)
            values = (grid[:, None] * each - scale * grid[:, None] ** 2 / 2).max(axis=0)
            costs = np.sort((loss(each, scale) - values) * ~in_cell)
            assert stretch.median_cost(cutoff, side, 5) == pytest.approx(
                costs[:148].sum(), 1e-3, 1e-3
            )
    squares, inliers = stretch.spread(4)
    keep = hard_masks(problem, frames.whole, knot, 4, [sizes, -sizes, 0 * sizes])
    columns = with_cells(frames.whole)
    for cutoff in stretch.cutoffs:
        shifts = roots(huber_slopes(knot.residuals, cutoff), columns, keep)
        left = knot.residuals - cutoff * shifts @ columns.T
        true = (keep * left.clip(-cutoff, cutoff) ** 2).sum(axis=1)
        assert 0.5 * true.min() < squares.low <= true.min() <= true.max() <= squares.high
        assert inliers.low <= (keep & (np.abs(left) <= cutoff)).sum(axis=1).min()


@pytest.mark.parametrize(("controls", "cell"), [(0, 0), (2, 0), (1, 5)])
def test_the_h1_lemma_holds_every_refit(controls, cell):
    problem, frames = problem_of("huber", 40, controls, 1, cell)
    estimand = problem.estimand
    a, sizes = problem.design.regressor.values, np.abs(problem.residuals.values)
    for count in (0, 2):
        for dropped in (np.argsort(-it)[:count] for it in (a**2, -(a**2), sizes, -sizes)):
            fit, se = (solution := estimand.solve(dropped)).fit, solution.se
            squares, inliers = np.sum(fit.clipped[fit.keep] ** 2), np.sum(fit.inliers[fit.keep])
            for share in (Range(inliers, inliers), UNKNOWN):
                spread = Spread(Range(squares, squares), share)
                low, high = problem.standard_error([spread], frames.controls, count)
                assert 0.5 * se < low <= se <= high * (1 + 1e-9)
            claim = claim_of(problem, "significance", 9)
            spread = spread._replace(inliers=Range(inliers, inliers))
            exact = [lambda _, it=spread: it]
            width = 9 - huber_threshold(claim, exact, frames.controls, count).value
            assert 1 <= width / (1.959964 * se) < (1.5 if count or cell else 1.0001)


def stretches_of(problem, frame, shift, edges, count=2):
    stretches = []
    for low, high in pairwise(edges):
        knot, cutoff = (
            knot_at(problem, shift, np.sqrt(low * high)),
            problem.estimand.full.fit.cutoff,
        )
        scores = Corrected(shaped([knot], frame).in_ball(99), count)
        stretches.append(Stretch(scores, knot, Range(low * cutoff, high * cutoff)))
    return stretches


def test_the_theorem_takes_only_stretches_that_cover_every_cutoff():
    (problem, frames), (other, others) = (problem_of("huber", ROWS, 1) for _ in range(2))
    edges, estimate = np.geomspace(0.15, 3, 31), problem.design.estimate
    claim, free = (
        claim_of(problem, "sign", estimate - 0.4),
        stretches_of(problem, frames.whole, 0, edges),
    )
    free[3:4] = stretches_of(problem, frames.whole, 0, edges[3:5], 1)
    scales = refit_scales(claim, free, frames.controls)
    cutoff, sizes = problem.estimand.full.fit.cutoff, np.abs(problem.residuals.values)
    for dropped in (sizes.argmin(), sizes.argmax()):
        refit = problem.estimand.solve(np.array([dropped])).fit.cutoff
        assert 0.6 * cutoff < scales.cutoffs.low < refit < scales.cutoffs.high < 1.6 * cutoff
    assert scales.threshold.count == 1

    def held(moved=-0.39, frame=frames.controls, problem=problem, count=2):
        return stretches_of(
            problem, frame, moved * problem.design.along_regressor(), edges[13:25], count
        )

    assert check_by_duality(scales, held(), [0.3]).count == 1
    wide = RefitScales(claim.threshold(lambda: UNKNOWN, 9), scales.cutoffs)
    assert check_by_duality(wide, held(count=3)[:5] + held()[5:], [0.3]).count == 2
    knot, scores, duals = free[0].knot, free[0].scores, free[0].scores.duals
    grouped, groups = problem_of("huber", ROWS, 1, 3)
    inexact = problem.design.frames(1 * (np.arange(ROWS) < 9)).whole
    wrong = [
        free[:9] + free[10:],
        free[18:],
        free[:19],
        stretches_of(other, others.whole, 0, edges),
    ]
    wrong.append(stretches_of(problem, frames.controls, 0, edges))
    short = [
        held()[:5] + held()[6:],
        held(-0.41),
        held(-0.01),
        held(frame=others.controls, problem=other),
    ]
    faults = [
        *(lambda it=it: refit_scales(claim, it, frames.controls) for it in wrong),
        *(lambda it=it: check_by_duality(scales, it, [0.3]) for it in short),
        lambda: check_by_duality(scales, held(), [-0.3, 0.3]),
        lambda: free[19].stays_on(1, [0.3]),
        *(lambda it=it: Stretch(scores, knot, Range(*it)) for it in ((0, 1), (2, 1), (1, np.inf))),
        lambda: Stretch(scores, free[1].knot, Range(1, 2)),
        *(lambda it=it: Knot(problem, it, knot.widths, knot.shift) for it in (0, 99, np.nan)),
        *(lambda it=it: Duals([knot], it, duals.room) for it in (inexact, others.whole)),
        lambda: Duals([knot, knot_at(other, 0)], frames.whole, duals.room),
        lambda: Duals([knot], frames.whole, np.nan * duals.room),
        lambda: Duals([knot], blurred(frames.whole, 1, np.random.default_rng(0)), duals.room).frame,
        lambda: Corrected(Holds(Feasible(duals, 1), 0), 3),
        lambda: duals.by_pairs(0),
        lambda: shaped([knot_at(grouped, 0)], groups.whole).by_pairs(1),
    ]
    for fault in faults:
        with pytest.raises(UnprovableError):
            fault()
