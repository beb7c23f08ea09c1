"""The lemmas on a likelihood's standard error, against every small set and a grid of shifts."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support.brute_force import kept_masks, one_hot
from support.convex import KINDS, random_regression
from support.convex_lemmas import (
    ball_points,
    blurred,
    claim_of,
    directions,
    problem_of,
    roots,
    with_cells,
    worst_masks,
)

from zamrobust.bounds.check.convex.half_widths import NearbyFits, likelihood_threshold
from zamrobust.bounds.check.convex.kept_information import Information, Weights
from zamrobust.bounds.check.convex.likelihood_problem import Anchor, Ball, LikelihoodProblem
from zamrobust.bounds.check.convex.meat import Meat
from zamrobust.bounds.check.convex.shift_frames import Frames, Rounded
from zamrobust.bounds.check.convex.thresholds import Holds
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.models.glm.likelihood_model import Classical
from zamrobust.models.groups.partition import Partition


def net_of(controls, a, weights):
    """The weighted residuals of a on the controls, for each line of weights."""
    gram = (controls.T * weights[..., None, :]) @ controls + 1e-12 * np.eye(controls.shape[1])
    return a - np.linalg.solve(gram, ((weights * a) @ controls)[..., None])[..., 0] @ controls.T


@pytest.mark.parametrize("term", ["base", "slope", "drift", "error", "lost", "a", "y"])
@pytest.mark.parametrize(("controls", "group"), [(1, 1), (2, 2)])
def test_information_holds_when_one_term_matters(term, controls, group):
    problem, frames = problem_of("gaussian", 24, controls, group)
    design, rng, y = problem.design, np.random.default_rng(0), frames.controls.rows
    a, z, zero = design.regressor.values, frames.whole.rows, np.zeros(24)
    base = design.weights * np.exp((term == "base") * 0.5 * np.sign(a))
    slope = (term == "slope") * 0.3 * base * np.sign(a) * (1 + np.sign(a)) / 2
    drift, error = (term == "drift") * 0.3 * base, (term == "error") * 0.15 * base
    reach = (np.abs(slope) + drift) * 1.5 * frames.whole.lengths + error
    weights = Weights(base, slope, drift, error, base - reach, base + reach)
    if term == "a":
        design.regressor = Rounded(a - 0.1 * np.sign(a) * rng.choice([-1, 1]), zero + 0.1)
    given = blurred(frames.controls, 0.1 * (term == "y"), rng)
    count = 2 * (term == "lost") // group
    bounds = Information(design, Frames(given, frames.whole), weights, 1.5, count)
    moves, keep = 1.5 * directions(controls + 1) @ z.T, kept_masks(24 // group, count)
    signs = [side * it for side in (-1, 1) for it in (1, np.sign(a * y[:, 0]))]
    true = np.concatenate(
        [base + slope * moves + it * (drift * abs(moves) + error) for it in signs]
    )
    true = true[:, None] * keep[:, design.units.codes]
    information = (true * net_of(y, a, true) ** 2).sum(axis=-1)
    assert 0.3 * information.min() < bounds.low <= information.min()
    assert (true @ a**2).max() <= bounds.high
    turned = y @ np.linalg.lstsq(given.rows, bounds.controls.rows, rcond=None)[0]
    assert np.linalg.eigvalsh((turned.T * true[..., None, :]) @ turned).min() >= 1
    assert np.linalg.norm((true * a) @ turned, axis=-1).max() <= bounds.gradient


def test_information_needs_the_controls_of_its_own_design_and_cells():
    (problem, frames), (_, other) = (problem_of("poisson", 12, 2, 1, 5) for _ in range(2))
    weights = Weights.fixed(problem.design.weights * ~frames.whole.in_cell)
    assert Information(problem.design, frames, weights, 0, 0).low > 0
    wrong = [Frames(frames.whole, frames.whole), other]
    for each in (*wrong, Frames(problem.design.plain.controls, frames.whole)):
        with pytest.raises(UnprovableError):
            Information(problem.design, each, weights, 0, 1)
    with pytest.raises(UnprovableError):
        _ = Information(problem.design, frames, weights, 0, 6).low


@pytest.mark.parametrize("sizes", [*np.eye(5)[:, :4], np.full(4, 0.3), 6 * np.eye(4)[0]], ids=str)
@pytest.mark.parametrize(("cluster", "group"), [(1, 1), (2, 4), (4, 1), (4, 3)])
@pytest.mark.parametrize("count", [0, 2])
def test_the_meat_holds_when_one_term_matters(sizes, cluster, group, count):
    rng, frame = np.random.default_rng(cluster), problem_of("gaussian", 12)[1].controls
    frame = replace(frame, rows=rng.normal(size=(12, 1)))
    clusters, units = (Partition.by_label(12, np.arange(12) // it) for it in (cluster, group))
    scores, z = rng.normal(size=12), frame.rows[:, 0]
    first, second, bend, rest = 0.3 * sizes[:, None] * rng.uniform(0.5, 1, (4, 12))
    first, second = first * np.sign(z) * np.sign(scores), second * np.sign(z)
    meat = Meat(scores, [(first, frame), (second, frame)], (bend, frame), rest, clusters)
    low, high = meat.lengths(units, count)
    keep, member = kept_masks(units.count, count)[:, units.codes], one_hot(clusters.codes)
    lengths = []
    for one, two, side in product(np.linspace(-1, 1, 9), (-1, 1), (-1, 1)):
        totals = (keep * (scores + (one * first + two * second) * z)) @ member
        room = (keep * (bend * np.abs(z) + rest)) @ member
        lengths.append(np.linalg.norm((np.abs(totals) + side * room).clip(0), axis=1))
    assert low - 1e-9 <= np.min(lengths) <= np.max(lengths) <= high + 1e-9
    if not sizes.any():
        assert low > 0.5 * np.min(lengths) - 1e-9
        assert high < 1.1 * np.max(lengths)


def slopes_about(problem, index):
    return lambda shifts: problem.loss.slopes(index + shifts)


def fits_in(ball, frames, count):
    """Masks, and the exact indices on a grid of δ, with each cell's own equation solved."""
    problem, frame = ball.anchor.problem, frames.whole
    a, score = problem.design.regressor.values, ball.anchor.score
    values = [np.abs(a * score), a**2, a * score, -a * score, score**2, a, -a, score, -score]
    values += [frame.in_cell * it for it in (score, -score)]
    keep = worst_masks(problem.design.units, values, count)
    keep = np.unique(np.vstack([keep, 0 * a + 1]), axis=0)
    index = problem.design.point(ball.anchor.shift)[0].values
    index = index + ball.radius * ball_points(frame.width) @ frame.rows.T
    keep, index = np.repeat(keep, len(index), axis=0), np.tile(index, (len(keep), 1))
    cells = with_cells(frame)[:, frame.width :]
    return keep, index + roots(slopes_about(problem, index), cells, keep) @ cells.T


def ball_about_the_fit(problem, frames, radius, error=0):
    anchor = Anchor(problem, 0 * problem.design.along_regressor())
    anchor.index = anchor.index + error * np.sign(anchor.score * problem.design.regressor.values)
    anchor.error, (anchor.score, _) = anchor.error + error, problem.loss.slopes(anchor.index)
    return Ball(anchor, frames.whole, radius)


@pytest.mark.parametrize("kind", ["logit", "poisson", "gaussian"])
@pytest.mark.parametrize(
    ("errors", "cluster", "group"), [("HC0", 1, 1), ("cluster", 3, 1), ("cluster", 3, 3)]
)
@pytest.mark.parametrize(
    ("controls", "cell", "radius", "count", "error"),
    [(0, 0, 0.8, 0, 0), (1, 0, 0.5, 0, 0), (1, 0, 0, 2, 0), (0, 0, 0, 0, 0.1), (0, 9, 0.05, 1, 0)],
)
def test_sandwiches_hold(kind, errors, cluster, group, controls, cell, radius, count, error):
    problem, frames = problem_of(kind, 60, controls, group, cell, errors, cluster)
    ball = ball_about_the_fit(problem, frames, radius, error)
    refits = NearbyFits(ball, frames.controls, count)
    if cell and kind == "gaussian":
        with pytest.raises(UnprovableError):
            refits.sandwich()
        return
    keep, index = fits_in(ball, frames, count)
    score, weights = (keep * it for it in problem.loss.slopes(index))
    net = net_of(with_cells(frames.controls), problem.design.regressor.values, weights)
    meat = np.linalg.norm((net * score) @ one_hot(problem.clusters.codes), axis=1)
    true = meat / (weights * net**2).sum(axis=1)
    low, high = refits.sandwich()
    assert low <= true.min() <= true.max() <= high < (9 if cell else 4) * true.max()
    assert ((weights * net**2) @ frames.whole.in_cell).max() <= refits.cell_information()
    bounds, change = refits.weights(observed=True)
    information = Information(problem.design, frames, bounds, radius, count)
    low, high = refits.meat(bounds.base, change, information)
    assert low <= meat.min() <= meat.max() <= high


@pytest.mark.parametrize(
    ("kind", "dispersion"),
    [("probit", 1.0), ("logit", 2.0), ("poisson", "pearson"), ("gamma", "deviance")],
)
@pytest.mark.parametrize(("cell", "radius", "count"), [(0, 1, 0), (0, 0, 3), (20, 0.1, 1)])
@pytest.mark.parametrize("observed", [True, False])
def test_classical_errors_hold(kind, dispersion, cell, radius, count, observed, monkeypatch):
    problem, frames = problem_of(kind, 60, 1, 1, cell)
    monkeypatch.setattr(problem.estimand.model, "classical", Classical(observed, dispersion))
    ball, loss = ball_about_the_fit(problem, frames, radius), problem.loss
    keep, index = fits_in(ball, frames, count)
    terms, keep = loss.family.terms(loss.outcome, index), keep * loss.weights
    weights = keep * (terms.observed if observed else terms.expected)
    net = net_of(with_cells(frames.controls), problem.design.regressor.values, weights)
    misfits = {"pearson": terms.score**2 / terms.expected}
    misfits["deviance"] = loss.family.deviance(loss.outcome, index)
    scale = (keep * misfits[dispersion]).sum(axis=1) if dispersion in misfits else dispersion
    true = np.sqrt(scale / (weights * net**2).sum(axis=1))
    if dispersion == "deviance":
        # A refit's deviance is at most the anchor's.
        true = true[scale <= loss.weights @ loss.family.deviance(loss.outcome, ball.anchor.index)]
    for looseness in (1.0, 0.0):
        low, high = NearbyFits(ball, frames.controls, count).classical([looseness])
        assert low <= true.min(initial=np.inf)
        assert true.max(initial=0) <= high
        assert cell or 0 < low < high < 3 * low


@pytest.mark.parametrize(("errors", "cluster"), [("nonrobust", 1), ("cluster", 1), ("cluster", 3)])
@pytest.mark.parametrize(("group", "cell"), [(1, 0), (3, 0), (1, 6)])
def test_critical_values_hold_every_correction(errors, cluster, group, cell):
    problem, frames = problem_of("gamma", 24, 1, group, cell, errors, cluster)
    target, model = claim_of(problem, "significance", 9).target, problem.estimand.model
    low, high = problem.critical_values(target, 3, frames.whole.in_cell)
    rank, true = model.n_params, []
    for lost, left in product((0, cell), (0, 3 * group)):
        dropped = np.r_[:lost, 24 - left : 24]
        factors, dof = model.covariance.adjust(24 - len(dropped), rank - bool(lost), dropped)
        true.append(target.critical(dof) * factors[0] ** 0.5)
    assert low <= min(true) <= max(true) <= high
    assert cell or (low, high) == pytest.approx((min(true), max(true)))


def test_the_threshold_holds_every_refit():
    finite = 0
    for seed, kind in enumerate(2 * KINDS[:9]):
        regression = random_regression(500 + seed, 120, 40 if seed % 2 else None, kind)
        if not (estimand := regression.fitted()):
            continue
        problem, full = LikelihoodProblem(estimand, regression.dropping()), estimand.full
        frames, units = problem.design.plain, problem.design.units
        ball = ball_about_the_fit(problem, frames, 0)
        keep = kept_masks(units.count, 1)[:, units.codes]
        shifts = roots(slopes_about(problem, ball.anchor.index), frames.whole.rows, keep)
        inside = Holds(replace(ball, radius=np.linalg.norm(shifts, axis=1).max()), 2)
        widths = regression.refit(kept_masks(regression.units.max() + 1, 1))[1]
        for gap, end in ((20, -np.nanmax(widths)), (-0.5, np.nanmin(widths))):
            claim = claim_of(problem, "significance", full.estimate + gap * full.se)
            threshold = likelihood_threshold(claim, inside, frames.controls, 9, [1.0])
            assert threshold.count == 1
            assert threshold.value <= claim.target.null + end, seed
            finite += threshold.value > claim.target.null + end - 0.5 * abs(end)
    assert finite >= 8
    for wrong in (
        replace(ball, frame=frames.controls),
        ball_about_the_fit(*problem_of("logit", 60), 0),
    ):
        with pytest.raises(UnprovableError):
            likelihood_threshold(
                claim_of(problem, "sign", 9), Holds(wrong, 2), frames.controls, 9, [1]
            )
