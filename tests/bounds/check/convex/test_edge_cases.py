"""Small scales, saturated scores and odd certificates, where a slip in a checker would show."""

from dataclasses import replace

import numpy as np
import pytest
from support.convex_lemmas import claim_of, problem_of

from zamrobust.bounds.check.convex import huber_direct, huber_general
from zamrobust.bounds.check.convex.huber_direct import Segment, SegmentFits
from zamrobust.bounds.check.convex.huber_duals import Corrected, Duals, Feasible, Knot
from zamrobust.bounds.check.convex.huber_general import Stretch
from zamrobust.bounds.check.convex.huber_problem import Spread, lower_half
from zamrobust.bounds.check.convex.likelihood_problem import Anchor, Ball
from zamrobust.bounds.check.convex.meat import Meat
from zamrobust.bounds.check.convex.positive_sums import PositiveSum
from zamrobust.bounds.check.convex.shift_frames import ShiftDesign
from zamrobust.bounds.check.convex.thresholds import Holds, Range
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.models.covariance import Covariance
from zamrobust.models.groups.partition import Partition

ROWS = 200


def stretch_at(cutoff, width):
    problem, frames = problem_of("huber", ROWS)
    knot = Knot(problem, cutoff, np.full(ROWS, width), np.zeros(2))
    duals = Duals([knot], frames.whole, np.ones(ROWS))
    return Stretch(Corrected(Holds(Feasible(duals, 1.0), 2), 1), knot, Range(cutoff, cutoff))


def segment_at(cutoff, last_shift=0.0):
    problem, frames = problem_of("huber", ROWS)
    return Segment(problem, frames.whole, (cutoff, np.zeros(2)), (cutoff, np.full(2, last_shift)))


@pytest.mark.parametrize(("lost", "total"), [(0, 6), (1, 6), (2, 3), (5, 1), (6, 0), (9, 0)])
def test_half_of_the_kept_rows_is_rounded_up(lost, total):
    assert lower_half(np.array([6.0, 1, 5, 3, 2, 4]), lost) == total


@pytest.mark.parametrize(("own", "cutoff"), [(1e-6, 1.0), (1.0, 1.0), (1e4, 1e4)])
@pytest.mark.parametrize("tolerance", [0, 0.1])
def test_the_median_cost_holds_far_from_the_knots_cutoff(own, cutoff, tolerance, monkeypatch):
    monkeypatch.setattr(huber_general, "SOLVER_TOLERANCE", tolerance)
    stretch = stretch_at(own, max(own, 1.0))
    sizes, level = np.abs(stretch.knot.residuals), (1 - tolerance) / stretch.knot.problem.multiple
    # A score of at least `level` costs this much in a row whose own score is smaller.
    costs = (cutoff * level - sizes).clip(0) ** 2 / (2 * cutoff)
    true = np.sort(costs)[: ROWS // 2].sum()
    assert stretch.median_cost(cutoff, 1, 0) == pytest.approx(true, rel=1e-9, abs=1e-9)


def test_no_lower_bound_on_the_clipped_residuals_is_assumed():
    assert stretch_at(1e-3, 1.0).spread(1).squares.low <= ROWS * 1e-6
    assert stretch_at(1.0, 1.0).spread(ROWS).squares.low == 0
    problem, frames = problem_of("huber", 40)
    spreads = [Spread(Range(-1, 9), Range(20, 28))]
    assert problem.standard_error(spreads, frames.controls, 1).low == 0


def test_no_standard_error_is_bounded_if_the_controls_can_be_lost():
    problem, frames = problem_of("huber", 40, 3)
    spreads = [Spread(Range(1, 9), Range(20, 28))]
    assert problem.standard_error(spreads, frames.controls, 25).high == np.inf


def test_scores_saturate_at_one():
    segment = segment_at(0.1)
    middle, half = segment.scores(np.zeros(ROWS))
    assert middle == pytest.approx(segment.values[0].clip(-1, 1))
    assert not half.any()


def test_the_low_cutoff_lemma_needs_one_anchor():
    fits = SegmentFits(segment_at(1.0, 0.01), 2.0, 0)
    assert fits.confined
    with pytest.raises(UnprovableError):
        fits.excludes_lower()


def test_segments_allow_for_the_solvers_tolerance(monkeypatch):
    segment = segment_at(3.0)
    fits, sizes = SegmentFits(segment, 1.0, 1), np.abs(segment.values[0])
    monkeypatch.setattr(huber_direct, "SOLVER_TOLERANCE", 0.1)
    spare = np.sum(sizes < 1 / segment.problem.multiple - 0.1) - ROWS / 2
    assert segment.crossing_radius(1, 0)[1] == spare > 0
    reach = fits.radius * segment.frame.lengths + 0.1
    assert fits.spread(0).inliers == (np.sum(sizes + reach < 1), np.sum(sizes - reach <= 1))


def test_scores_need_room_in_every_direction():
    problem, frames = problem_of("huber", ROWS)
    knot = Knot(problem, 99.0, np.full(ROWS, 99.0), np.zeros(2))
    with pytest.raises(UnprovableError):
        _ = Duals([knot], frames.whole, np.eye(ROWS)[0]).frame
    duals = Duals([knot], frames.whole, np.ones(ROWS))
    duals.turned = replace(duals.turned, rows=0.5 * duals.turned.rows)
    with pytest.raises(UnprovableError):
        _ = duals.frame


@pytest.mark.parametrize("side", [1, -1])
def test_the_state_for_a_tail_is_its_floor_at_every_shift(side):
    problem, frames = problem_of("poisson", 12, 2, 1, 5)
    cells = PositiveSum(Ball(Anchor(problem, np.zeros(4)), frames.controls, 0.5)).cells
    edges = np.array([[2.0]])
    *_, tail = cells.parabolas(edges, side)
    assert tail.constant == pytest.approx(next(cells.floors(edges, side)))
    assert not np.any(tail[1:])


def test_a_cluster_with_a_small_total_can_lose_it():
    frame, zeros = problem_of("gaussian", 12)[1].whole, np.zeros(12)
    scores, cluster = np.append(0.5, np.full(11, 0.01)), Partition(12, np.zeros(12, dtype=int))
    meat = Meat(scores, [(zeros, frame)], (zeros, frame), zeros, cluster)
    assert meat.lengths(Partition(12), 1) == pytest.approx((0.11, 0.61))


@pytest.mark.parametrize("cell", [6, 18])
def test_the_corrections_allow_for_separated_clusters_beside_deleted_ones(cell, monkeypatch):
    problem, frames = problem_of("gamma", 24, 1, 1, cell, "cluster", 1)
    asked = []
    monkeypatch.setattr(Covariance, "extremes", lambda _, *counts: asked.append(counts))
    problem.critical_values(claim_of(problem, "significance", 9).target, 3, frames.whole.in_cell)
    assert asked == [(24, 3, 0, (cell + 3, 3, (cell + 3,)))]


def test_the_error_of_a_row_is_relative_to_its_weight_and_must_be_small():
    rng, weights = np.random.default_rng(0), np.repeat([1.0, 1e-4], 10)
    regressors = rng.normal(size=(20, 2))
    fit = (np.eye(2)[0], np.zeros(2), weights, Partition(20))
    error = ShiftDesign(regressors, *fit).plain.whole.error
    assert error[-1] == pytest.approx(100 * error[0], abs=0, rel=1e-9)
    regressors[:, 0] = regressors[:, 1] + 1e-12 * regressors[:, 0]
    with pytest.raises(UnprovableError):
        ShiftDesign(regressors, *fit)
