"""The layer lemma and the crossed theorem, against small subsets and locally worst larger ones."""

import os

import numpy as np
import pytest
from support.brute_force import one_hot
from support.sign_lemmas import deletions, kept_products, top

from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.check.sign.crossed import CrossedBounds, CrossedDesign, CrossedResiduals
from zamrobust.bounds.check.sign.graph import Graph, Layers
from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression


def layers_of(graph, residual, most):
    return Layers(graph, residual.clip(0), (-residual).clip(0), most)


def dummies_of(factors, roots):
    return np.hstack([one_hot(codes) for codes in factors]) * roots[:, None]


def crossed(seed, rows=120):
    """Two factors, a nested one and a third one, with controls or not, and perhaps an island."""
    rng, index = np.random.default_rng(seed), np.arange(rows)
    first, second = index % 5, rng.permutation(rows) % 4
    if seed % 2:
        first[-3:], second[-3:] = 5, 4
    factors = [second, first, first // 2, *[rng.permutation(rows) % 2] * (seed % 3 == 2)]
    controls = [1.0 * first**2, *rng.choice([-1.0, 1], size=(int(seed % 3 > 0), rows))]
    x = rng.choice([-1.0, 1], size=rows)
    y = (-1) ** seed * x + rng.normal(size=rows) / 3 + controls[-1]
    weights = rng.uniform(0.8, 1.2, size=rows)
    model = WeightedRegression(y, x, controls, weights=weights, factors=factors)
    roots = model.root_weights
    return PairClaim(model, 0.1), np.c_[dummies_of(factors, roots), (controls * roots).T]


@pytest.mark.parametrize("seed", range(6))
def test_the_layers_cover_deletions_that_cut_the_graph(seed):
    """An adversary alternates between the effects and the rows, from the rows of a few levels."""
    rng = np.random.default_rng(seed)
    first, second = rng.integers(0, 30, size=(2, 400))
    roots = rng.lognormal(sigma=0.2 * (seed % 2), size=400)
    graph, dummies = Graph(first, second, roots), dummies_of([first, second], roots)
    normalised = dummies / np.linalg.norm(dummies, axis=0)
    assert 1e-12 < np.linalg.eigvalsh(normalised.T @ normalised)[1] - graph.gap < 1e-9
    raw = rng.standard_t(2 + seed, size=400) * (1 + 9 * (first == 0) * (seed % 3 == 0))
    residual = graph.residuals(raw[:, None])[0][:, 0]
    assert residual == pytest.approx(raw - dummies @ np.linalg.lstsq(dummies, raw, rcond=None)[0])
    layers = layers_of(graph, residual, 12)
    for count in (1, 4, 12):
        worth = np.abs(residual) + 99 * (first == seed // 3) * (residual > 0)
        for _ in range(3):
            kept = np.argsort(worth)[:-count]
            fitted = dummies @ np.linalg.lstsq(dummies[kept], residual[kept], rcond=None)[0]
            assert fitted[kept] @ fitted[kept] <= layers.gain(count) < np.inf
            worth = (residual - fitted) ** 2 - residual**2


@pytest.mark.parametrize("seed", range(2000 if os.environ.get("ZAMROBUST_FULL_SWEEP") else 6))
def test_the_layers_cover_every_pair_of_rows(seed):
    rng = np.random.default_rng(seed)
    first = rng.permutation(np.append(np.arange(32) % 4, [4, 4, 5, 5]))
    second, roots = np.arange(36) % 3, rng.lognormal(sigma=0.1 * (seed % 2), size=36)
    graph, (deleted, sizes) = Graph(first, second, roots), deletions(36, 2)
    residual = graph.residuals(rng.standard_t(1 + seed % 5, size=(36, 1)))[0]
    left = kept_products(dummies_of([first, second], roots), residual, deleted)[:, 0, 0]
    gains, layers = (1 - deleted) @ residual[:, 0] ** 2 - left, layers_of(graph, residual[:, 0], 2)
    assert gains[sizes == 1].max() <= layers.gain(1) < np.inf
    assert gains.max() <= layers.gain(2)


@pytest.mark.parametrize("seed", range(4))
def test_the_layer_lemma_has_every_term(seed):
    """No design attains all three layers at once, so each is compared with its definition."""
    rng = np.random.default_rng(seed)
    factors, roots = (
        [np.arange(40) % 5, rng.permutation(40) % 3],
        rng.uniform(1.5, 2, size=40) / (1 + 9 * (seed > 1)),
    )
    graph, dummies = Graph(*factors, roots), dummies_of(factors, roots)
    v = (-1) ** seed * graph.residuals(rng.exponential(size=(40, 1)))[0][:, 0]
    layers, volumes, (deleted, _) = (
        layers_of(graph, v, 2),
        (dummies**2).sum(axis=0),
        deletions(40, 2),
    )
    imbalances = (deleted * v @ dummies) ** 2 / volumes
    imbalance = sum(part.sum(axis=1).max() for part in np.split(imbalances, [5], axis=1))
    assert imbalance <= layers.imbalance[2] < 1.3 * imbalance
    weight, flow, whole = top(roots**2, 2), top(roots * np.abs(v), 2), volumes.sum()
    squares = np.maximum(*((side * v).clip(0) ** 2 @ (dummies > 0) for side in (1, -1)))
    order = np.argsort(-squares / volumes)
    knapsack = np.append(0, volumes[order].cumsum()), np.append(0, squares[order].cumsum())

    def terms(outer, inner):
        first, second = graph.gap - 4 * weight / outer, graph.gap * (1 - outer / whole)
        layer = [
            np.where(k > 0.01, np.minimum(layers.imbalance[2], 4 * flow**2 / volume) / k, np.inf)
            for volume, k in ((outer, first), (inner, second - weight / inner))
        ]
        return *layer, np.interp(inner, *knapsack)

    outer = np.linspace(0.01, 1, 200)[:, None] * whole
    inner = outer * np.linspace(0.01, 1, 100)
    for found, expected in zip(layers.terms(2, outer, inner), terms(outer, inner), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert 0.995 < layers.gain(2) / sum(terms(outer, inner)).min() < 1.1


@pytest.mark.parametrize("seed", range(6))
def test_the_crossed_theorems_terms_cover_the_worst_rows(seed):
    claim, controls = crossed(seed)
    found, (deleted, _) = CrossedResiduals(claim), deletions(120, 1)
    truth = kept_products(controls, claim.columns()[0], deleted)
    truth = truth[:, 0, 1] * np.sign(truth[0, 0, 1]) / np.sqrt(truth[0].diagonal().prod())
    assert kept_products(controls, found.residuals, deleted)[:, 0, 1] == pytest.approx(truth)
    assert controls.T @ found.residuals == pytest.approx(0, abs=1e-10)

    bounds, wider = CrossedBounds(found, 1.3, 2), np.c_[controls, np.eye(120)[:, ~found.graph.main]]
    plus, minus = (found.residuals @ [0.65, side / 2.6] for side in (1, -1))
    plus -= wider @ np.linalg.lstsq(wider, plus, rcond=None)[0]
    assert bounds.plus == pytest.approx(plus)
    influence = plus**2 - minus**2
    margin = influence.sum() - top(influence, 2) - bounds.slack[2]
    assert margin == pytest.approx(101_000 * found.rounding * (1.3**2 + 1.3**-2), rel=1e-4)
    left = kept_products(wider, plus[:, None], deleted)[:, 0, 0]
    assert ((1 - deleted) @ plus**2 - left).max() <= bounds.explained(1)
    assert bounds.slack[1] - bounds.explained(1) <= truth.min()

    gain, lengths = layers_of(found.graph, plus, 2).gain(2), np.linalg.norm(found.basis, axis=1)
    leverage = top(lengths**2, 2) + Layers(found.graph, lengths, lengths, 2).gain(2)
    assert bounds.leverage(2) == pytest.approx(leverage)
    lost = (top(plus**2, 2) + gain) / (1 - leverage)
    assert bounds.explained(2) == pytest.approx(lost - top(plus**2, 2))


def test_a_count_is_proved_only_while_slack_is_left():
    claim, _ = crossed(1)
    bounds = CrossedBounds(CrossedResiduals(claim), 1.0, 20)
    proofs = [bounds.check(count) for count in range(1, 21)]
    assert proofs[0] and not proofs[-1]
    for count, proved in enumerate(proofs, 1):
        assert bool(proved) == (bounds.explained(count) < bounds.slack[count])
        assert bounds.leverage(count) <= 0.9 or bounds.explained(count) == np.inf
        assert not proved or (proved.claim, proved.count) == (claim, count)


def test_the_rounding_covers_what_cancels():
    model = crossed(1)[0].regression
    x, y, (level, control) = model.regressor, model.outcome, model.others

    def error(outcome=y, others=(control,), shares=None, null=0.0):
        other = WeightedRegression(outcome, x, others, shares, factors=model.factors)
        return CrossedResiduals(PairClaim(other, null)).rounding

    assert 1e-14 < error() < 1e-12
    for hard in (
        error(y + 1e5 * level),
        error(y + 1e5 * control),
        error(y + 1e5 * x, null=1e5),
        error(others=[control + 1e4 * level]),
        error(others=[control, control + 1e-5 * y**2]),
        error(shares=np.array([1e5])),
    ):
        assert hard > 1e-9


def test_designs_outside_the_theorem_are_refused():
    claim, rows = crossed(1)[0], np.arange(120)
    model, found = claim.regression, CrossedResiduals(claim)

    def residuals(others=(), outcome=model.outcome, **options):
        options = {"factors": model.factors} | options
        other = WeightedRegression(outcome, model.regressor, others, **options)
        return CrossedResiduals(PairClaim(other, 0.0))

    for invalid in (
        lambda: residuals(groups=rows // 2),
        lambda: CrossedDesign(WeightedRegression(rows, rows, [], factors=[rows // 2, rows // 4])),
        lambda: residuals(factors=[rows // 4, (rows + 2) // 4]),  # A chain has almost no gap.
        lambda: residuals([model.others[1], model.others[1] + 1e-8 * rows**0.5]),
        lambda: residuals([1e-150 * model.others[1]]),
        lambda: residuals(outcome=np.nan * model.outcome),
        *(lambda t=t: CrossedBounds(found, t, 2) for t in (0, np.inf, np.nan)),
        *(lambda k=k: CrossedBounds(found, 1.0, 2).check(k) for k in (-1, 0, 3)),
    ):
        with pytest.raises(UnprovableError):
            invalid()


def test_an_inexact_solve_is_charged_to_the_residuals_error():
    claim, _ = crossed(0)
    graph = CrossedResiduals(claim).graph
    column = claim.columns()[0][:, 1:] + 9.0 * graph.sides[1].codes[:, None]
    exact = graph.residuals(column)[0]
    graph._values = graph._values - 0.3
    net, error = graph.residuals(column)
    dummies = dummies_of([side.codes for side in graph.sides], graph.root_weights)
    left = np.linalg.norm(net.T @ dummies / np.linalg.norm(dummies, axis=0))
    assert 0.01 < np.linalg.norm(net - exact) <= error == pytest.approx(left / graph.gap)


def test_the_residuals_error_has_every_term(monkeypatch):
    model = crossed(4)[0].regression
    x, y, control = model.regressor, model.outcome, 3 * model.others[1]
    other = WeightedRegression(y, x, [control], np.array([5.0]), factors=model.factors)
    monkeypatch.setattr("zamrobust.bounds.check.kernel.rounding.EPSILON", 1e-9)
    claim = PairClaim(other, 2.0)
    found, (pair, subtracted) = CrossedResiduals(claim), claim.columns()
    net, errors = found.graph.residuals(control[:, None] / np.linalg.norm(control))
    basis = (errors[0] + rounding() * 5 / 3) / np.linalg.norm(net)
    net, errors = found.graph.residuals(pair)
    before = np.linalg.norm(net, axis=0)
    after = np.linalg.norm(net - found.basis @ (found.basis.T @ net), axis=0)
    errors += basis * before + rounding() * (subtracted + before)
    assert found.rounding == pytest.approx((errors / after).max() + basis, rel=1e-4)
