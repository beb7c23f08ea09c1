"""Terms that no real set makes tight, against the formulas of docs/proofs-convex.md, written anew.

The other files show that the lemmas hold. These show that the checkers lose none of their terms.
"""

from dataclasses import replace

import numpy as np
import pytest
from support.convex_lemmas import claim_of, problem_of

from zamrobust.bounds.check.convex.cell_states import CellStates
from zamrobust.bounds.check.convex.half_widths import NearbyFits
from zamrobust.bounds.check.convex.huber_direct import Segment, SegmentFits
from zamrobust.bounds.check.convex.huber_duals import Corrected, Duals, Feasible, Knot
from zamrobust.bounds.check.convex.huber_general import Stretch, refit_scales
from zamrobust.bounds.check.convex.huber_problem import HuberProblem, Spread, huber_loss
from zamrobust.bounds.check.convex.kept_information import Information
from zamrobust.bounds.check.convex.likelihood_direct import Expansion
from zamrobust.bounds.check.convex.likelihood_problem import Anchor, Ball, LikelihoodProblem
from zamrobust.bounds.check.convex.meat import Meat
from zamrobust.bounds.check.convex.positive_sums import Majorant, PositiveSum
from zamrobust.bounds.check.convex.rates import rates
from zamrobust.bounds.check.convex.score_terms import ScoreTerms
from zamrobust.bounds.check.convex.shift_frames import Frames, Rounded
from zamrobust.bounds.check.convex.thresholds import Holds, Range
from zamrobust.models.glm.families import PowerVariance
from zamrobust.models.groups.partition import Partition

ROWS = 200
norm = np.linalg.norm
groups = pytest.mark.parametrize("group", [1, 4])


def same(value):
    return pytest.approx(value, rel=1e-4, abs=1e-6)


def by_unit(values, group):
    return values.reshape(-1, group, *values.shape[1:]).sum(axis=1)


def top(values, count):
    return np.sort(values.clip(0))[::-1][:count].sum()


def largest_form(z, weights):
    return max(np.linalg.eigvalsh(z.T * weights @ z)[-1], 0)


def longest(z, sizes):
    return min(sizes @ norm(z, axis=1), np.sqrt(largest_form(z, sizes) * sizes.sum()))


def with_error(frame, error):
    return replace(frame, error=frame.error + error)


def huber_segment(group, shares, offs):
    """A segment with a cell, errors in z and in the residuals, its ends' v, and their error."""
    problem, frames = problem_of("huber", ROWS, 1, group, 4)
    frame, residuals = with_error(frames.whole, 1e-4), problem.residuals.values
    problem.residuals = Rounded(residuals, 0 * residuals + 2e-3)
    ends = [(share, np.array([off, -off])) for share, off in zip(shares, offs, strict=True)]
    v = np.array([(residuals - frame.rows @ shift) / c * ~frame.in_cell for c, shift in ends])
    blur = max((2e-3 + 1e-4 * norm(shift)) / c for c, shift in ends)
    return Segment(problem, frame, *ends), v, blur


@groups
def test_the_lemmas_on_a_segment(group):
    segment, v, blur = huber_segment(group, (1.1, 1.7), (0.9, -0.6))
    z, cell, trial = segment.frame.rows, segment.frame.in_cell, 3.0
    lengths, high, low = norm(z, axis=1), abs(v).max(0), abs(v).min(0) * (v[0] * v[1] > 0)
    sags = [
        (np.prod(v - at, 0) < 0) * abs(np.prod(v - at, 0) / 2 / np.ptp(v, axis=0).clip(1e-9))
        for at in (1, -1)
    ]
    sag, sums = sum(sags) + cell, (v.clip(-1, 1) + sags[0] - sags[1]) @ z

    def within(radius):
        error = blur + 1e-4 * radius
        reach = radius * lengths + error
        return (
            error,
            reach,
            (v.min(0) - reach).clip(-1, 1) * ~cell,
            (v.max(0) + reach).clip(-1, 1) * ~cell,
        )

    error, reach, least, most = within(trial)
    pulls = by_unit(np.maximum(most, -least) * lengths, group)
    if group > 1:
        centres = norm(by_unit((least + most)[:, None] / 2 * z, group), axis=1)
        pulls = np.minimum(pulls, centres + by_unit((most - least) / 2 * lengths, group))
    total = norm(sums, axis=1).max() + longest(z, sag) + top(pulls, 20) + error * lengths.sum()
    weights = np.minimum(1, (1 - high).clip(0) / reach) * ~cell
    radius = (total + 1e-4 * ROWS) / np.linalg.eigvalsh(z.T * weights @ z)[0]
    fits = SegmentFits(segment, trial, 20)
    assert fits.radius == same(radius)

    fits.radius = radius = 1.5
    (error, reach, least, most), inlier = within(radius), low + high < 2
    bends = (1 - np.where(inlier, 1 - high, low - 1).clip(0) / reach).clip(0) / 2 * ~cell
    weights = np.where(inlier, 1 - bends, bends) * ~cell
    for side in (1, -1):
        direction = np.linalg.solve(z.T * weights @ z, side * segment.frame.coefficient)
        pull = z @ direction
        move = (
            (sums @ direction).max() + abs(pull) @ (sag + 2 * error) + norm(direction) * 1e-4 * ROWS
        )
        move += radius * longest(z, abs(pull) * bends)
        move += top(by_unit(np.maximum(-pull * least, -pull * most), group), 3)
        start = max(side * it for it in segment.estimates)
        assert fits.furthest(side, 3)[-1] == same(start + 1.7 * move)

    sizes = v * [[1.1], [1.7]]
    shortest = (abs(sizes).min(0) * (sizes[0] * sizes[1] > 0) - 1.7 * reach).clip(0, 1.1)
    widest = np.where(cell, 1.7, (abs(sizes).max(0) + 1.7 * reach).clip(max=1.7))
    squares, inliers = fits.spread(5)
    assert squares == same((shortest @ shortest - 5 * 1.1**2, widest @ widest))
    assert inliers == (np.sum((high + reach < 1) & ~cell) - 5, np.sum(low - reach <= 1))


@pytest.mark.parametrize(("shares", "side"), [((0.3, 0.4), -1), ((3.0, 4.0), 1), ((9.0, 9.0), 1)])
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_the_crossing_radius(shares, side, share):
    segment, v, blur = huber_segment(1, shares, (0.1, 0))
    z, level = segment.frame.rows, 1 / segment.problem.multiple
    distances = level - abs(v).max(0) if side > 0 else abs(v).min(0) * (v[0] * v[1] > 0) - level
    distances = (distances - blur) * ~segment.frame.in_cell
    z, distances = z[distances > 0], distances[distances > 0]
    crossing = int(share * (spare := len(z) - ROWS / 2))
    weights = (distances >= np.sort(distances)[crossing // 2]) / distances**2
    moment = np.sqrt(largest_form(z, weights)) + 1e-4 * np.sqrt(weights.sum())
    radius = np.sqrt(crossing / 2) / moment
    assert segment.crossing_radius(side, share) == same((radius, spare - crossing))


@pytest.mark.parametrize("radius", [0.02, 2.0, 30.0])
def test_the_low_cutoff_lemma(radius, monkeypatch):
    segment, (v, _), blur = huber_segment(4, (0.4, 0.4), (0.3, 0.3))
    z, cell, fits = segment.frame.rows, segment.frame.in_cell, SegmentFits(segment, 1, 3)
    fits.radius, fits.confined, error = radius, True, blur + 1e-4 * radius
    reach = radius * norm(z, axis=1) + error
    bends = (1 - abs(abs(v) - 1) / reach).clip(0) / 2
    slopes = v * np.where(abs(v) < 1, 1 - bends, bends)
    linear = radius * (norm(slopes @ z) + longest(z, abs(v) * bends))
    linear += abs(v) @ (1 - abs(v)).clip(0) + error * (abs(slopes) + abs(v) * bends).sum()
    assert fits.gap_at_zero() == same(linear + np.sum(0.25 + 2 * reach[cell]) + 3 * error * ROWS)
    cost = (1 - 1 / segment.problem.multiple) * np.sort(abs(v))[: (ROWS - 12) // 2].sum()
    for factor, limit in ((1 - 1e-5, 4), (1 - 1e-7, 0)):
        monkeypatch.setattr(fits, "gap_at_zero", lambda factor=factor: factor * cost)
        assert fits.excludes_lower().limit == limit


def huber_duals(group):
    problem, frames = problem_of("huber", 600, 1, group, 4)
    knots = [Knot(problem, c, np.full(600, c), np.full(3, c / 9)) for c in (1.3, 1.6)]
    duals = Duals(knots, with_error(frames.whole, 1e-6), 0.05 + frames.whole.lengths)
    z, totals = duals.frame.rows, []
    for knot in knots:
        ranks = np.argsort(np.argsort(knot.residuals[:4]))
        own = np.array([np.where(ranks >= at, 1, -1) for at in range(5)]) - knot.scores[:4]
        totals.append((knot.scores @ z, own @ z[:4]))
    return duals, totals


@groups
def test_the_feasible_scores_in_a_ball(group):
    duals, totals = huber_duals(group)
    frame, cell, weights = duals.frame, duals.frame.in_cell, duals.weights
    z, lengths, scores = frame.rows, frame.reach(1), [it.scores * ~cell for it in duals.knots]
    assert (frame.error > duals.turned.error).all()
    slack = (1 - np.abs(scores).max(0)) * ~cell
    assert weights * duals.room == same(slack)
    assert duals.radius == same(np.min((duals.room / lengths)[slack > 0]))
    assert Duals(duals.knots, frame, 99 * duals.room).radius < 99 * duals.radius
    total = max(norm(whole) + norm(own, axis=1).max() for whole, own in totals)
    for radius in (0.1, 9.0):
        moves = by_unit(np.minimum(weights * radius * lengths, slack) * lengths, group)
        if group > 1:
            blocks = zip(z.reshape(-1, group, 2), weights.reshape(-1, group), strict=True)
            moves = np.minimum(moves, [2 * radius * largest_form(*it) for it in blocks])
        pulls = np.max([norm(by_unit(it[:, None] * z, group), axis=1) for it in scores], axis=0)
        found = duals.pulls(frame, 2, radius)
        assert found[0] == same(total + 2 * frame.error.sum())
        assert found[1] == pytest.approx(pulls + moves + by_unit(cell * lengths, group), 1e-3, 1e-6)
    total, pulls = duals.pulls(frame, 1, duals.radius)
    assert duals.in_ball(50).limit == sum(total + top(pulls, k) < duals.radius for k in range(51))


def test_the_feasible_scores_by_pairs():
    duals, totals = huber_duals(1)
    frame, used = duals.frame, duals.weights > 0
    z, products = frame.rows, np.sort(abs(frame.rows @ frame.rows.T))
    needs = np.max([abs(z @ whole) + abs(own @ z.T).max(0) for whole, own in totals], axis=0)
    needs += products[:, -3:].sum(axis=1) + 2 * frame.error.sum() * frame.reach(1)
    needs += 2 * frame.error * frame.lengths.sum()
    holds, found = duals.by_pairs(3)
    assert found[used] == same(needs[used])
    limits = 3 + (duals.room - needs) / products[:, -3]
    assert holds.limit == pytest.approx(limits[used].min(), abs=1e-3)


def test_the_gap_and_the_clipped_residuals():
    duals, _ = huber_duals(1)
    scores, knot, cell = Corrected(duals.in_ball(9), 2), duals.knots[0], duals.frame.in_cell
    frame, values = duals.frame, np.random.default_rng(0).normal(size=600)
    slopes, moves = duals.weights * values, np.minimum(frame.reach(scores.radius), duals.room)
    linear = scores.radius * (norm(slopes @ frame.rows) + abs(slopes) @ frame.error)
    assert scores.most(0 * values, values) == same(linear + top(abs(slopes) * moves, 2))
    for c in (0.5, 2.0):
        r = knot.residuals
        terms = np.where(abs(r) < c, r**2 / 2 / c, abs(r) - c / 2) - knot.scores * (
            r - c * knot.scores / 2
        )
        terms[cell] = (c - 1.3) ** 2 / (2 * max(c, 2.6 - c))
        gap = scores.most(terms, r - c * knot.scores) + c * scores.change**2 / 2
        assert scores.gap(knot, c) == pytest.approx(gap, rel=1e-3)
    distance = np.sqrt(2 * 1.5 * max(scores.gap(knot, 1.2), scores.gap(knot, 1.5)))
    sizes = np.sort(abs(knot.residuals[~cell]))
    squares, inliers = Stretch(scores, knot, Range(1.2, 1.5)).spread(7)
    assert squares.low == same((norm(sizes[:-7].clip(max=1.2)) - distance) ** 2)
    assert squares.high == same((norm(sizes.clip(max=1.5)) + distance) ** 2 + 4 * 1.5**2)
    outliers = np.sum(np.cumsum((1.2 - sizes[::-1]).clip(0) ** 2) <= distance**2)
    assert inliers.low == 596 - outliers - 7


def test_the_h1_range_takes_the_worst_of_the_spreads():
    problem, frames = problem_of("huber", 40, 1, 4)
    spreads = [Spread(Range(it, 2 * it), Range(20, 28)) for it in (10, 30)]
    each = [problem.standard_error([it], frames.controls, 2) for it in spreads]
    assert problem.standard_error(spreads, frames.controls, 2) == (each[0].low, each[1].high)
    assert each[0].low == same(np.sqrt(10 / 40) / (28 / 32) / norm(problem.design.regressor.values))
    assert list(problem.design.rows_lost(2)) == [0, 4, 8]
    assert problem.standard_error(spreads, frames.controls, 9).high == np.inf


def likelihood_ball(kind, group, errors="HC0"):
    problem, frames = problem_of(kind, 60, 2, group, 8, errors, 2)
    anchor = Anchor(problem, np.full(4, 0.1))
    anchor.error = anchor.error + 1e-3
    return Ball(anchor, with_error(frames.whole, 1e-3), 0.7), with_error(frames.controls, 2e-3)


@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("first", [0.1, 1.0])
def test_the_states_and_the_groups(group, first):
    ball, _ = likelihood_ball("poisson", group)
    statement, edges = (
        PositiveSum(ball, np.array([0, 0, 0, 9.0]), 0.5),
        np.array([[first], [1.5], [3]]),
    )
    cells, z, grid = statement.cells, 0.7 * ball.frame.rows[:8], np.linspace(-1, 1, 201)[:, None]
    units, reach = np.arange(8) // group, norm(z, axis=1)
    shares = np.bincount(units, minlength=60 // group) / group
    for level in (-50, -1, 0.5):
        surplus, gains = level + np.linspace(0, 0.3, 60 // group), []
        for state in (it for side in (1, -1) for it in cells.parabolas(edges, side)):
            constant, slope, curvature = np.subtract(state, cells.central)
            values = constant + grid * reach * (slope + curvature * grid * reach)
            own = constant.sum() + curvature.clip(max=0) @ reach**2 - norm(slope @ z)
            forms = [(own, values.max(0)), (values.min(0).sum(), values.min(0))]
            worths = [np.bincount(units, it, len(shares)) + shares * surplus for _, it in forms]
            gains.append(
                min(it.clip(0).sum() - form[0] for it, form in zip(worths, forms, strict=True))
            )
        found = CellStates(cells, (edges, edges)).gain(surplus)
        assert found == pytest.approx(max(gains) + (1 - shares) @ surplus.clip(0), abs=1e-3)
    if group > 1:
        central, (constant, slope, _) = [it[:3] for it in cells.central], statement.gain
        assert constant[0] == same(central[0].sum() + largest_form(z[:3], central[2].clip(0)))
        assert 0.7 * slope[0] == same(norm(central[1] @ z[:3]))
    lone = Majorant(statement, np.eye(60 // group)[0], np.eye(60 // group)[1])
    assert np.count_nonzero(lone.values != statement.gain.highest(statement.reach)) == 2


@pytest.mark.parametrize("kind", ["logit", "poisson"])
@pytest.mark.parametrize("errors", ["HC0", "cluster"])
def test_the_masses_in_the_standard_error_and_the_direct_theorem(kind, errors):
    ball, controls = likelihood_ball(kind, 1, errors)
    problem, frame, cell = ball.anchor.problem, ball.frame, ball.frame.in_cell
    problem.rows = problem.rows._replace(frequencies=np.full(60, 4.0))
    a, loss = problem.design.regressor.values, problem.loss
    problem.design.regressor = Rounded(a, 0 * a + 0.01)
    sums = [loss.weights[cell] @ it[cell] for it in (loss.outcome, 1 - loss.outcome)]
    mass, spread = min(sums) if kind == "logit" else sums[0], np.ptp(a[cell]) + 0.02
    refits, ceiling = (
        NearbyFits(ball, controls, 1),
        loss.weights @ (cell * (abs(a) + 0.01) ** 2) / 4,
    )
    added = min(mass * spread**2 / 4, ceiling if kind == "logit" else np.inf)
    assert refits.cell_information() == same(added)

    weights, change = refits.weights(observed=True)
    information = Information(problem.design, Frames(controls, frame), weights, 0.7, 1)
    y, load = information.controls, 1.0 if errors == "cluster" else 0.5
    turn = information.gradient + mass * spread * y.reach(1)[cell].max() / 2
    residual = load * (spread + 2 * turn * y.reach(1)[cell].max())
    single = min(mass, loss.weights.max()) if kind == "logit" else mass
    stray = residual * (2 * mass if errors == "cluster" else np.sqrt(2 * mass * single))
    score, base, change = (load * ~cell * it for it in (ball.anchor.score, weights.base, change))
    error = 0.01 + turn * y.error
    bend = abs(a) * change + (error + turn * y.lengths) * (base + change)
    rest = error * abs(score) + (bend + abs(a) * base) * ball.error
    linear = [(turn * score, y), (0.7 * a * base, frame)]
    meat = Meat(a * score, linear, (0.7 * bend, frame), rest, problem.clusters)
    low, high = meat.lengths(Partition(60), 1)
    assert refits.sandwich() == same(
        ((low - stray) / (information.high + added), (high + stray) / information.low)
    )

    fit, z = Expansion(ball, 1), frame.rows
    score, base = ball.anchor.score * ~cell, ball.anchor.information * ~cell
    bent = np.abs(fit.bends).max(0) * ball.reach
    error = ball.error * (base + 2 * bent) @ frame.lengths + 1e-3 * (abs(score) + fit.drifts).sum()
    pull = norm(score @ z) + error + top((abs(score) + fit.drifts) * frame.lengths, 1)
    pull += 2 * mass * frame.reach(1)[cell].max()
    assert fit.radius == same(pull / np.linalg.eigvalsh(z.T * fit.means @ z)[0])
    for side in (1, -1):
        direction = np.linalg.solve(z.T * base @ z, side * frame.coefficient)
        pull, length = z @ direction, norm(direction)
        move = pull @ score + length * error + top(abs(pull) * fit.drifts - pull * score, 1)
        move += fit.radius**2 * largest_form(z, (-pull * fit.bends).max(0))
        move += 2 * mass * (abs(pull)[cell].max() + 2e-3 * length)
        assert fit.furthest(side, 1)[-1] == same(side * ball.anchor.estimate + move)


def test_models_outside_the_assumptions_are_not_covered(monkeypatch):
    logit, huber = problem_of("logit", 60)[0], problem_of("huber", 40)[0]
    covariance, two = logit.estimand.model.covariance, (Partition(60), Partition(60))
    unusual = [
        {"lag_weights": np.ones(2)},
        {"leverage_power": 1},
        {"jackknife": True},
        {"clusters": two},
    ]
    changes = [(logit, "covariance", replace(covariance, **it), True) for it in unusual]
    changes += [(logit, "factors", two, True), (logit, "family", PowerVariance(3, False), False)]
    changes += [(huber, "cov", "H2", True), (huber, "tuning", 0.6, False)]
    for problem, name, value, sign in changes:
        targets = [claim_of(problem, it, 9).target for it in ("sign", "significance")]
        with monkeypatch.context() as patch:
            patch.setattr(problem.estimand.model, name, value)
            assert [problem.covers(problem.estimand, it) for it in targets] == [sign, False]
    assert not HuberProblem.covers(logit.estimand, targets[0])
    assert not LikelihoodProblem.covers(huber.estimand, targets[0])
    monkeypatch.setattr(huber.estimand.full, "dof", 30)
    assert not HuberProblem.covers(huber.estimand, targets[1])
    monkeypatch.setattr(type(huber.estimand.model), "classical", False)
    assert not HuberProblem.covers(huber.estimand, targets[0])


@pytest.mark.parametrize("kind", ["probit", "cloglog", "poisson"])
def test_the_weight_and_information_lemmas(kind):
    problem, frames = problem_of(kind, 200, 2)
    design, frame, controls = problem.design, frames.whole, with_error(frames.controls, 1e-3)
    a, anchor, loss = design.regressor.values, Anchor(problem, np.full(3, 0.1)), problem.loss
    design.regressor, anchor.error = Rounded(a, 0 * a + 0.01), anchor.error + 1e-3
    ball = Ball(anchor, frame, 0.7)
    weights, _ = NearbyFits(ball, controls, 2).weights(observed=True)
    base, slope, drift, error, _, high = weights
    extremes = np.array(
        rates(loss.family, loss.outcome, anchor.index - ball.reach, anchor.index + ball.reach)
    )
    span = abs(extremes).max(0) * ball.reach
    tangent = abs(base * extremes - slope).max(0) + base * (np.expm1(span) - span) / ball.reach
    assert drift[slope != 0] == same(tangent[slope != 0])

    bounds = Information(design, Frames(controls, frame), weights, 0.7, 2)
    y, z, scale = bounds.controls, frame.rows, high + abs(slope) * 0.7 * frame.lengths
    change = norm(slope * a**2 @ z) + np.sqrt(drift @ a**2 * largest_form(z, drift * a**2))
    change = 0.7 * change + error @ a**2 + scale @ ((abs(a) + 0.01) ** 2 - a**2)
    curved = np.sqrt(largest_form(z, drift * abs(a)) * largest_form(y.rows, drift * abs(a)))
    sizes = abs(a) * y.lengths
    turn = norm(base * a @ y.rows) + 0.7 * (norm(y.rows.T * (slope * a) @ z, 2) + curved)
    turn += error @ sizes + scale @ ((abs(a) + 0.01) * y.reach(1) - sizes) + top(high * sizes, 2)
    assert (bounds.high, bounds.gradient) == same((base @ a**2 + change, turn))
    assert bounds.low == same(base @ a**2 - change - top(high * a**2, 2) - turn**2)
    assert Information(design, Frames(controls, frame), weights, 99, 2).low == 0


@pytest.mark.parametrize("cell", [0, 8])
def test_the_dispersion_lies_between_each_rows_extremes(cell):
    problem, frames = problem_of("gamma", 60, 1, 1, cell)
    ball, loss = Ball(Anchor(problem, np.zeros(2 + bool(cell))), frames.whole, 1.5), problem.loss
    means = np.exp(ball.anchor.index + np.linspace(-1, 1, 2001)[:, None] * ball.reach)
    misfits = loss.weights * (loss.outcome / means - 1) ** 2
    least = misfits.min(0) * ~frames.whole.in_cell
    most = np.inf if cell else misfits.max(0).sum()
    found = NearbyFits(ball, frames.controls, 2).dispersion()
    assert found == same((least.sum() - top(least, 2), most))


def test_the_meat_lemma_for_clusters_that_lose_rows():
    rng, frame = np.random.default_rng(0), problem_of("gaussian", 12)[1].whole
    scores, (factor, bend, rest) = 3 + rng.normal(size=12), rng.uniform(0.1, 0.3, (3, 12))
    meat = Meat(scores, [(factor, frame)], (bend, frame), rest, Partition(12, np.arange(12) // 4))
    z, lengths, totals = frame.rows, frame.lengths, by_unit(scores, 4)
    form = largest_form(z, bend / lengths * by_unit(bend * lengths, 4).repeat(4))
    moved = norm(by_unit(factor[:, None] * z, 4), 2) + np.sqrt(form) + norm(by_unit(rest, 4))
    falls = (scores + rest + (factor + bend) * lengths).reshape(3, 4).max(axis=1)
    low = min(norm(totals - it) for it in np.diag(falls))
    assert meat.lengths(Partition(12), 1) == same((low - moved, norm(totals) + moved))


def test_the_tail_lemma():
    loss, rng = problem_of("poisson", 60)[0].loss, np.random.default_rng(0)
    index, a, edge = rng.normal(size=(3, 60))
    turn = np.maximum(edge, (a + 0.1) / 0.5)
    score, first = (loss.slopes(index + it)[0] for it in (turn, edge))
    deviance = loss.weights * loss.family.deviance(loss.outcome, index + turn)
    floor = (a - 0.5 * turn) * score - 0.5 * deviance / 2 * (score >= 0)
    before = np.minimum(floor, (a - 0.5 * edge).clip(0) * score.clip(max=0))
    floor = np.where(turn > edge, before, floor) - 0.2 * np.abs([score, first]).max(0)
    assert ScoreTerms(loss, index, a, 0 * a + 0.1, 0.5).beyond(edge, 1) == same(floor)


def test_errors_in_the_regressor_count_against_the_slope_lemma():
    duals, _ = huber_duals(1)
    scores, knot, design = Corrected(duals.in_ball(9), 2), duals.knots[0], duals.problem.design
    stretch, a = Stretch(scores, knot, Range(1.2, 1.5)), design.regressor.values
    exact, design.regressor = stretch.least_fall(1.2, -2), Rounded(a, 0 * a + 1e-3)
    assert stretch.least_fall(1.2, -2) == same(exact - 1.2)
    scores.least = lambda *_: 9.6
    assert stretch.balancing_cost(1) == same(81 / 2 / norm(abs(a) + 1e-3) ** 2)


def test_clusters_that_can_be_separated_may_all_go():
    problem, frames = problem_of("gamma", 24, 1, 1, 6, "cluster", 3)
    target = claim_of(problem, "significance", 9).target
    high = problem.critical_values(target, 3, frames.whole.in_cell).high
    factors, dof = problem.estimand.model.covariance.adjust(15, 3, np.arange(9))
    assert high == same(target.critical(dof) * factors[0] ** 0.5)


@pytest.mark.parametrize("step", [-2.0, 2.0])
def test_the_fall_and_the_inequality_of_the_slope_lemma(step):
    duals, _ = huber_duals(1)
    scores, knot, cell = Corrected(duals.in_ball(9), 2), duals.knots[0], duals.frame.in_cell
    stretch, moves = (
        Stretch(scores, knot, Range(2, 3)),
        step * duals.problem.design.regressor.values,
    )
    after = knot.residuals - moves
    falls = np.where(cell, abs(moves), huber_loss(knot.residuals, 2) - huber_loss(after, 2))
    ranks = np.argsort(np.argsort(after[:4]))
    split = min(np.where(ranks >= at, 1, -1) @ moves[:4] for at in range(5))
    assert stretch.least_fall(2, step) == same(falls[4:].sum() + split - top(falls, 2))

    class Known(Stretch):
        def least_fall(self, cutoff, step):
            return scores.gap(knot, cutoff) - 5.0

        def balancing_cost(self, side):
            return 2.5 + step / 100

    duals.free = False
    assert Known(scores, knot, Range(2, 3)).stays_on(1, [1]) == (step > 0)


@pytest.mark.parametrize(("lost", "half"), [(4, 298), (5, 298), (600, 0)])
def test_half_of_the_rows_that_are_left_pay_the_median_cost(lost, half):
    duals, _ = huber_duals(1)
    stretch = Stretch(Corrected(duals.in_ball(9), 2), duals.knots[0], Range(1, 2))
    cost = max(half - 4, 0) / duals.problem.multiple**2 / 2
    assert stretch.median_cost(np.inf, 1, lost) == same(cost)


def test_the_scales_allow_for_the_rows_of_every_deleted_unit():
    duals, _ = huber_duals(4)
    scores, asked = Corrected(Holds(Feasible(duals, 1.0), 9), 3), set()

    class Excluding(Stretch):
        def excludes(self, cutoffs, side, lost):
            asked.add(lost)
            return cutoffs != self.cutoffs

    claim = claim_of(duals.problem, "sign", 9)
    refit_scales(claim, [Excluding(scores, duals.knots[0], Range(1, 2))], duals.frame)
    assert asked == {12}


def test_no_radius_holds_without_curvature():
    segment = huber_segment(1, (1e-6, 1e-6), (0, 0))[0]
    assert not SegmentFits(segment, 1e9, 1).confined
    ball = likelihood_ball("logit", 1)[0]
    assert Expansion(replace(ball, radius=1e4), 1).radius == np.inf


def test_lower_bounds_stop_at_zero():
    frame, ones = problem_of("gaussian", 12)[1].whole, np.full(12, 0.01)
    for rest in (0 * ones, 9 * ones):
        meat = Meat(ones, [(99 * ones, frame)], (0 * ones, frame), rest, Partition(12))
        assert meat.lengths(Partition(12), 0).low < 1e-9
    problem, frames = problem_of("gamma", 60)
    ball = Ball(Anchor(problem, np.zeros(2)), frames.whole, 200.0)
    assert NearbyFits(ball, frames.controls, 1).dispersion().low < 0.1
