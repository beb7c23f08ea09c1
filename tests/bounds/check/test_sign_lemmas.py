"""The steps of the regression proofs, each against every subset of a small sample."""

import os
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.brute_force import kept_masks, one_hot

from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.sign import intercepts, span
from zamrobust.bounds.check.sign.cells import Cells, units_of
from zamrobust.bounds.check.sign.coarse import CoarseProof
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.check.sign.covariance import PartialCovariance
from zamrobust.bounds.check.sign.crowding import Crowding
from zamrobust.bounds.check.sign.graph import Graph, Rerouting
from zamrobust.bounds.check.sign.groups import group_forms
from zamrobust.bounds.check.sign.intercepts import Intercepts, allocate, allocate_each
from zamrobust.bounds.check.sign.rows import RowSpheres
from zamrobust.bounds.check.sign.shells import ShellTuning
from zamrobust.bounds.find.sign.fine import FineProof
from zamrobust.bounds.find.sign.parabolas import peak
from zamrobust.bounds.find.sign.slicing import SlicedProof
from zamrobust.bounds.find.sign.whitening import Metric

ROWS, COUNT = 20, 3
DELETED = 1 - kept_masks(ROWS, COUNT)
SIZES = DELETED.sum(axis=1).astype(int)
SEEDS = range(12)


def relaxation_of(seed):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.repeat(np.arange(4), [2, 3, 6, 9]))
    width = 1 + seed % 2
    root_weights = rng.lognormal(sigma=0.3 * (seed % 3), size=ROWS)
    controls = Controls(
        rng.uniform(size=(ROWS, width)).T, np.zeros(width), root_weights, [codes], ample=False
    )
    x = rng.choice([-1.0, 1.0], size=ROWS)
    pair = np.column_stack([x, x + rng.normal(size=ROWS)])
    covariance = PartialCovariance(controls, pair, np.zeros(2), COUNT)
    covariance.most = COUNT
    return covariance.geometry(controls.cells).relax(rng.uniform(0.7, 1.4))


def work():
    return Work(40, lambda: None)


def intercept_gain(cells, vector, deleted=DELETED):
    """B(v) for every subset: the kept rows' squares that the cells' means explain."""
    loadings = one_hot(cells.codes) * cells.loading[:, None]
    weights = (1 - deleted) @ loadings**2
    return (((1 - deleted) * vector @ loadings) ** 2 / np.where(weights, weights, 1)).sum(axis=1)


def directions(width):
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) if width == 2 else [[1.0], [-1.0]]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(-5, 5), st.floats(-5, 5), st.floats(0, 3))
def test_peak_is_the_maximum_of_a_parabola(curvature, slope, reach):
    grid = np.linspace(-reach, reach, 2001)
    found = peak(*np.array([[curvature], [slope], [reach]]))[0]
    assert found == pytest.approx((curvature * grid**2 + slope * grid).max(), abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("joint", [False, True])
def test_cell_tables_cover_every_subset(seed, joint):
    relaxation = relaxation_of(seed)
    cells, plus = relaxation.geometry.cells, relaxation.plus
    # A shift against p makes the triangle inequality tight.
    shift = -plus * (seed % 3) / 2
    drift = np.sqrt(cells.sums(shift**2))
    values = relaxation.influence
    truth = (DELETED @ values + intercept_gain(cells, plus - shift)).max()
    bound = allocate(
        Intercepts(cells, plus, values, COUNT).totals(values, COUNT, drift, joint=joint), COUNT
    )
    assert truth - 1e-12 <= bound < 2 * truth
    tables = Intercepts(cells, plus, values, COUNT).totals(values, COUNT, drift, joint=joint)
    gains = DELETED @ values + intercept_gain(cells, plus - shift)
    assert (gains <= allocate_each(tables, COUNT)[SIZES] + 1e-12).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_cells_without_a_table_cover_every_subset(seed, monkeypatch):
    monkeypatch.setattr(intercepts, "_TABLED", 0)
    relaxation = relaxation_of(seed)
    cells, plus, values = relaxation.geometry.cells, relaxation.plus, relaxation.influence
    shift = -plus * (seed % 3) / 2
    tables = Intercepts(cells, plus, values, COUNT)
    totals = tables.totals(values, COUNT, np.sqrt(cells.sums(shift**2)), joint=True)
    assert sum(map(len, totals)) <= 3
    truth = DELETED @ values + intercept_gain(cells, plus - shift)
    assert (truth <= allocate_each(totals, COUNT)[SIZES] + 1e-12).all()
    gains = allocate_each(tables.gains(COUNT), COUNT)
    assert (intercept_gain(cells, plus) <= gains[SIZES] + 1e-12).all()


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_many_cells_get_a_close_bound_on_their_singular_values(scale):
    blocks = scale * np.random.default_rng(0).normal(size=(1200, 5, 4))
    blocks[0], blocks[1] = 0, scale * np.eye(5, 4)
    bounds = units_of(np.arange(6000) // 5).spectral_squares(blocks.reshape(-1, 4))[1:]
    truth = np.linalg.norm(blocks, 2, axis=(1, 2)) ** 2
    assert (truth <= bounds).all()
    assert (bounds <= 1.03 * truth).all()


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_mixture_has_the_residuals_of_the_mixed_columns(seed):
    rng = np.random.default_rng(seed)
    controls = Controls(rng.normal(size=(2, ROWS)), np.zeros(2), np.ones(ROWS), [], ample=False)
    plain = PartialCovariance(controls, rng.normal(size=(ROWS, 2)), np.zeros(2), COUNT)
    mixture, cells = rng.normal(size=(2, 2)), Cells.of(np.arange(ROWS) % 3, np.ones(ROWS))
    direct = PartialCovariance(controls, plain.exact.residuals @ mixture, np.zeros(2), COUNT)
    for each in (controls.cells, cells):
        unmixed, mixed = plain.geometry(each), plain.mixed(mixture, COUNT).geometry(each)
        assert mixed.residuals == pytest.approx(direct.geometry(each).residuals)
        assert mixed.rounding >= unmixed.rounding


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("crowded", [False, True])
def test_stiffness_and_certificates_cover_every_subset(seed, crowded, monkeypatch):
    # Large problems make their rows on demand, and those of slight leverage are not whitened.
    monkeypatch.setattr(span, "_SMALL", seed % 4 // 2 * 1000)
    monkeypatch.setattr("zamrobust.bounds.find.sign.whitening._SLIGHT", seed // 8 * 1000)
    relaxation = relaxation_of(seed)
    cells, plus = relaxation.geometry.cells, relaxation.plus
    metric = Metric(relaxation.geometry, COUNT, crowded=crowded)
    width = len(metric.gram)
    units = np.array(directions(width))
    for s in units @ metric.rows[:].T:
        kept = (1 - DELETED) @ s**2 - intercept_gain(cells, s)
        assert (metric.stiffness(COUNT)[SIZES] <= kept + 1e-12).all()
    spheres = RowSpheres(relaxation, metric, COUNT, work())
    for radius, discount in product((0.03, 0.3, 3), (0.8, 1)):
        tuning = ShellTuning(np.zeros(width), np.eye(width) / width, 2)
        quadratic, toll, most = spheres.certificate(radius, discount, tuning)
        assert most == COUNT
        for unit, s in zip(units, radius * units @ metric.rows[:].T, strict=True):
            truth = discount * (DELETED @ relaxation.influence - relaxation.total)
            truth += DELETED @ (s**2 - 2 * plus * s) + intercept_gain(cells, plus - s) - s @ s
            assert (truth <= quadratic.expectation(unit, 0) + toll * SIZES + 1e-12).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_rows_crowd_a_direction_more_than_is_allowed_for(seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_t(3 + seed, size=(30, 8))
    rows[: seed % 4] = rows[-1]
    crowding = Crowding(rows, (rows**2).sum(axis=1), used=True)
    sets = np.array(list(combinations(range(30), COUNT)))
    blocks = (rows * np.sqrt(1 - crowding.curvature)[:, None])[sets]
    truth = (np.linalg.norm(blocks, 2, axis=(1, 2)) ** 2).max()
    assert truth <= crowding.bound(np.array(COUNT)) < 1.7 * truth
    assert crowding.bound(np.array(COUNT)) <= crowding.tangent(1 + seed) @ [1, COUNT] + 1e-9


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("most", [1, 3])
def test_the_forms_of_groups_cover_every_union(seed, most):
    relaxation = relaxation_of(seed)
    geometry, groups = relaxation.geometry, np.arange(ROWS) % 10
    chosen = 1 - kept_masks(10, most)
    forms = group_forms(relaxation, units_of(groups), most)
    for shift in np.random.default_rng(seed).normal(size=(9, geometry.basis.shape[1])):
        rest, point = relaxation.plus - geometry.basis @ shift, np.append(1, shift)
        truth = chosen[:, groups] @ (rest**2 - relaxation.costs)
        truth += intercept_gain(geometry.cells, rest, chosen[:, groups])
        assert (truth <= chosen @ (forms @ point @ point) + 1e-12).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_claim_that_just_fails_is_not_proved(seed):
    whole = relaxation_of(seed)
    geometry, kept = whole.geometry, 1 - DELETED
    columns = np.hstack([geometry.basis, one_hot(geometry.cells.codes)])
    columns[:, geometry.basis.shape[1] :] *= geometry.cells.loading[:, None]
    grams = np.einsum("sn,ni,nj->sij", kept, columns, columns)
    sums = kept * whole.plus @ columns
    explained = np.einsum("si,sij,sj->s", sums, np.linalg.pinv(grams, hermitian=True), sums)
    least = (kept @ whole.influence - explained).min()
    claim = replace(whole, margin=least + 1e-9)
    for groups in (None, np.arange(ROWS)):
        assert not FineProof(work(), groups).holds(claim, COUNT)
    assert SlicedProof(claim, FineProof(work()), COUNT).count(0, COUNT) < COUNT
    assert not CoarseProof(claim, Metric(geometry, COUNT)).holds(COUNT)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_slices_reach_far_enough_under_a_negative_margin(seed):
    """The claim for several instruments: the controls explain little of the kept squares."""
    rng = np.random.default_rng(seed)
    columns, column = rng.normal(size=(1 + seed % 2, ROWS)), rng.normal(size=ROWS)
    controls = Controls(columns, np.zeros(len(columns)), np.ones(ROWS), [], ample=False)
    covariance = PartialCovariance(controls, np.column_stack([column] * 2), np.zeros(2), COUNT)
    whole = covariance.geometry(controls.cells).relax(1.0)
    explained = max(
        np.sum((np.linalg.qr(columns.T[kept])[0].T @ whole.plus[kept]) ** 2)
        for kept in DELETED == 0
    )

    def count(share):
        claim = replace(whole, costs=whole.plus**2, margin=-share * explained)
        return SlicedProof(claim, FineProof(Work(400, lambda: None)), COUNT).count(0, COUNT)

    assert count(0.99) < COUNT
    assert count(4) == COUNT


@pytest.mark.parametrize("seed", SEEDS)
def test_rerouting_covers_deletions_that_cut_the_graph(seed):
    """An adversary alternates between the effects and the rows, from the rows of a few levels."""
    rng = np.random.default_rng(seed)
    first, second = rng.integers(0, 60, size=(2, 700))
    roots = rng.lognormal(sigma=0.2 * (seed % 2), size=700)
    graph, dummies = Graph(first, second, roots), np.hstack([one_hot(first), one_hot(second)])
    dummies *= roots[:, None]
    normalised = dummies / np.linalg.norm(dummies, axis=0)
    assert graph.gap == pytest.approx(np.linalg.eigvalsh(normalised.T @ normalised)[1])
    raw = rng.standard_t(2 + seed, size=700) * (1 + 9 * (first == 0) * (seed % 3 == 0))
    residual = graph.residuals(raw[:, None])[0][:, 0]
    assert residual == pytest.approx(raw - dummies @ np.linalg.lstsq(dummies, raw, rcond=None)[0])
    rerouting = Rerouting(graph, residual.clip(0), (-residual).clip(0), 12)
    for count in (1, 4, 12):
        worth = np.abs(residual) + 99 * (first == seed // 3) * (residual > 0)
        for _ in range(3):
            kept = np.argsort(worth)[:-count]
            fitted = dummies @ np.linalg.lstsq(dummies[kept], residual[kept], rcond=None)[0]
            assert fitted[kept] @ fitted[kept] <= rerouting.gain(count) < np.inf
            worth = (residual - fitted) ** 2 - residual**2


@pytest.mark.parametrize("seed", range(2000 if os.environ.get("ZAMROBUST_FULL_SWEEP") else 12))
def test_rerouting_covers_every_pair_of_rows(seed):
    rng = np.random.default_rng(seed)
    first = rng.permutation(np.append(np.arange(32) % 4, [4, 4, 5, 5]))
    second, roots = np.arange(36) % 3, rng.lognormal(sigma=0.1 * (seed % 2), size=36)
    graph = Graph(first, second, roots)
    residual = graph.residuals(rng.standard_t(1 + seed % 5, size=(36, 1)))[0][:, 0]
    kept = kept_masks(36, 2)
    dummies = kept[:, :, None] * np.hstack([one_hot(first), one_hot(second)]) * roots[:, None]
    sums = residual @ dummies
    inverses = np.linalg.pinv(dummies.transpose(0, 2, 1) @ dummies, 1e-10, hermitian=True)
    gains = np.einsum("si,sij,sj->s", sums, inverses, sums)
    rerouting = Rerouting(graph, residual.clip(0), (-residual).clip(0), 2)
    assert gains[:37].max() <= rerouting.gain(1) < np.inf
    assert gains.max() <= rerouting.gain(2)
