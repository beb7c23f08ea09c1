"""The eigenvalue, crowding, ray and sphere lemmas for rows, against every subset."""

import numpy as np
import pytest
from support.sign_lemmas import (
    COUNT,
    ROWS,
    TINY,
    Bracket,
    deletions,
    relaxation_of,
    scatter_of,
    spare,
    top,
)

from zamrobust.arrays import NO_ROWS
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.bounds.check.sign import span
from zamrobust.bounds.check.sign.coordinates import Coordinates, KeptSquares
from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression
from zamrobust.bounds.check.sign.rows import RowBounds, RowSphere
from zamrobust.bounds.check.sign.shells import Shell

DELETED, SIZES = deletions()
SEEDS = range(16)


def kept_of(relaxation, seed, crowded=False):
    geometry = relaxation.geometry
    coordinates = Coordinates(geometry, scatter_of(seed, geometry.span.shape[1]))
    curvatures = np.random.default_rng(seed).uniform(0, 0.6, ROWS) if crowded else None
    sizes = np.sort(coordinates.squares + coordinates.coupling)
    return KeptSquares(coordinates, sizes[[0, -6, -3]] * (0.3 if crowded else 1), curvatures)


@pytest.mark.parametrize("seed", SEEDS[:8])
def test_the_shift_lemma_is_an_identity(seed):
    relaxation = relaxation_of(seed)
    deleted = deletions(ROWS, 2)[0]
    truth = Bracket.of(relaxation, relaxation.geometry.basis, deleted)
    moved = np.einsum("si,sij,sj->s", truth.gradient, np.linalg.inv(truth.kept), truth.gradient)
    assert truth.first_order - truth.intercepts - moved == pytest.approx(spare(relaxation, deleted))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_ray_bounds_cover_every_subset(seed, monkeypatch):
    # Large problems make their rows on demand.
    monkeypatch.setattr(span, "_SMALL", seed % 3 * 1000)
    relaxation = relaxation_of(seed)
    for kept in (
        KeptSquares(Coordinates(relaxation.geometry, by_traces=True)),
        KeptSquares(Coordinates(relaxation.geometry)),
        kept_of(relaxation, seed),
        kept_of(relaxation, seed, crowded=True),
    ):
        rows = kept.coordinates.rows[:]
        margin = 1 - relaxation.geometry.rounding
        assert kept.coordinates.gram == pytest.approx(margin * rows.T @ rows, rel=1e-12, abs=1e-13)
        truth = Bracket.of(relaxation, rows, DELETED)
        for extras in (False, True):
            bounds = RowBounds(relaxation, kept, COUNT, joint=extras, spectral=extras)
            truth.assert_bounded_by(bounds.rays, SIZES)


def aligned(rows=12):
    """In one cell, half the rows have p = s = 1 and the others −1, so every bound is attained."""
    column = np.repeat([1.0, -1], rows // 2)
    x = np.tile([1.0, -1], rows // 2)
    model = WeightedRegression(x, x, [column], factors=[np.zeros(rows, dtype=int)])
    covariance = PairClaim(model, 0.0).covariance()
    whole = covariance.relax(covariance.exact, 1.0)
    return type(whole)(whole.geometry, column, np.zeros(rows), 0.0)


@pytest.mark.parametrize("multipliers", [[], [0.05], [1 / 6]])
@pytest.mark.parametrize("spectral", [False, True])
def test_the_ray_bounds_are_attained_where_all_terms_align(multipliers, spectral):
    relaxation = aligned()
    kept = KeptSquares(Coordinates(relaxation.geometry), multipliers)
    rays = RowBounds(relaxation, kept, 6, spectral=spectral).rays
    assert (rays.slack[6], rays.gradient[6]) == pytest.approx((0, 12**0.5), abs=1e-6)
    assert rays.eigenvalue[6] == pytest.approx(-0.7 * (multipliers == [0.05]), abs=1e-6)


def test_the_spectral_gradient_is_the_root_of_k_times_an_eigenvalue():
    rng = np.random.default_rng(0)
    model = WeightedRegression(*rng.normal(size=(2, 200)), list(rng.normal(size=(12, 200))))
    covariance = PairClaim(model, 0.0).covariance()
    relaxation = covariance.relax(covariance.exact, 1.0)
    kept = KeptSquares(Coordinates(covariance.exact))
    widest = np.linalg.norm(relaxation.plus[:, None] * covariance.exact.basis, 2) ** 2
    found = RowBounds(relaxation, kept, 60, spectral=True).rays.gradient[60]
    assert MARGIN < found**2 / (60 * widest) - 1 < 1e-8
    plain = top(np.abs(relaxation.plus) * covariance.exact.leverage**0.5, 60)
    assert RowBounds(relaxation, kept, 60).rays.gradient[60] == pytest.approx(plain)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_no_rows_crowd_a_direction_more_than_is_allowed_for(seed, monkeypatch):
    monkeypatch.setattr("zamrobust.bounds.check.sign.coordinates._BLOCK", 7)
    rng = np.random.default_rng(seed)
    columns = rng.standard_t(3 + seed, size=(6, 24))
    columns[:, : seed % 4], columns[:, 9] = columns[:, -1:], 0
    model = WeightedRegression(*rng.normal(size=(2, 24)), list(columns))
    coordinates = Coordinates(PairClaim(model, 0.0).covariance().exact)
    rows, squares = coordinates.rows[:], coordinates.squares
    units = rows[squares > 0] / np.sqrt(squares[squares > 0])[:, None]
    centred = (units[:, :, None] * units[:, None] - np.eye(6) / 6).reshape(-1, 36)
    moment = np.linalg.norm(centred, 2) ** 2 * 5 / 6
    error = coordinates.fourth_moment() - moment
    assert 1 < error / ((MARGIN + rounding(20)) * (centred**2).sum() * 5 / 6) < 1.001

    level = np.median(squares)
    kept = KeptSquares(coordinates, curvatures=1 - level / np.maximum(squares, level))
    deleted = deletions(24, COUNT)[0]
    taken = np.einsum("sn,ni,nj->sij", deleted * (1 - kept.curvatures), rows, rows, optimize=True)
    truth = np.linalg.eigvalsh(taken).max()
    assert truth <= kept.crowding(COUNT)[COUNT] < 1.7 * truth
    assert kept.crowding(COUNT)[COUNT] == pytest.approx(level * (3 / 6 + np.sqrt(3 * moment)), 1e-6)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("crowded", [False, True])
def test_any_parabolas_give_a_bound_on_every_subset(seed, crowded):
    relaxation, rng = relaxation_of(seed), np.random.default_rng(seed)
    bounds = RowBounds(relaxation, kept_of(relaxation, seed, crowded), COUNT)
    truth = Bracket.of(relaxation, bounds.kept.coordinates.rows[:], DELETED)
    for shell in (Shell(0.02, 0.04), Shell(0.2, 0.5), Shell(3, 3)):
        sphere, rows = RowSphere(bounds, shell), np.flatnonzero(rng.random(ROWS) < 0.7)
        plain = sphere.bound(NO_ROWS, np.zeros(0), np.zeros(0), COUNT)
        # A share of its own gain is about the parabola that a row is given in tuning.
        shares = rng.uniform(0, 1, len(rows)) * rng.choice([0.2, 1])
        fitted = sphere.bound(rows, -2 * shares * relaxation.plus[rows], shares, COUNT)
        wild = sphere.bound(rows, *rng.normal(size=(2, len(rows))), COUNT)
        for bound in (plain, fitted, wild, fitted.blend(plain, 0.4)):
            assert truth.excess_over(bound, SIZES) <= TINY


@pytest.mark.parametrize("seed", [0, 4, 8, 12])
def test_a_sphere_bound_has_every_term_of_the_lemma(seed):
    relaxation, rng = relaxation_of(seed), np.random.default_rng(seed)
    kept, rows = kept_of(relaxation, seed, crowded=True), np.arange(0, ROWS, 2)
    slopes, curvatures = np.zeros((2, ROWS))
    slopes[rows], curvatures[rows] = rng.normal(size=(2, len(rows))) / 3
    sphere = RowSphere(RowBounds(relaxation, kept, COUNT), Shell(1, 3))
    bound = sphere.bound(rows, slopes[rows], curvatures[rows], COUNT)

    z, radius, discount = kept.coordinates.rows[:], 1.5, 0.75
    s = np.linspace(-radius, radius, 2001)[:, None] * np.linalg.norm(z, axis=1)
    parabolas = curvatures * s**2 + slopes * s
    lifts = -parabolas.min(axis=0)
    gains = discount * relaxation.influence - 2 * relaxation.plus * s + kept.curvatures * s**2
    excesses = (gains - parabolas).max(axis=0) - lifts
    totals = [top(excesses, count) for count in range(COUNT + 1)] + radius**2 * kept.crowding(COUNT)
    assert bound.totals == pytest.approx(totals, abs=1e-5)
    matrix, vector, constant = bound.quadratic
    assert matrix == pytest.approx(radius**2 * (z.T * (curvatures - 1)) @ z, abs=1e-6)
    assert vector == pytest.approx(radius * slopes @ z / 2)
    assert constant == pytest.approx(lifts.sum() - discount * relaxation.total, abs=1e-5)


def test_the_intercepts_move_with_the_shift_on_a_sphere():
    relaxation = aligned()
    bounds = RowBounds(relaxation, KeptSquares(Coordinates(relaxation.geometry)), 6)
    bound = RowSphere(bounds, Shell(3, 3)).bound(NO_ROWS, np.zeros(0), np.zeros(0), 6)
    deleted, sizes = deletions(12, 6)
    truth = Bracket.of(relaxation, relaxation.geometry.basis, deleted)
    assert truth.excess_over(bound, sizes) <= TINY
    assert bound.totals[6] == pytest.approx((12**0.5 + 3) ** 2)


def test_parabolas_pay_for_their_rounding(monkeypatch):
    relaxation = relaxation_of(0)
    sphere = RowSphere(RowBounds(relaxation, kept_of(relaxation, 0), 1), Shell(1, 1))
    monkeypatch.setattr("zamrobust.bounds.check.kernel.rounding.EPSILON", 1e-7)
    bound = sphere.bound(np.arange(ROWS), np.zeros(ROWS), np.full(ROWS, 3.0), 1)
    reach = sphere.gains(slice(None))[1]
    size = np.abs(relaxation.influence) + 2 * np.abs(relaxation.plus) * reach + 4 * reach**2
    error = bound.quadratic.constant + relaxation.total
    assert error == pytest.approx(rounding(ROWS + 1) * size.sum())


@pytest.mark.parametrize(
    ("rows", "slopes"),
    [
        ([3, 3], [0, 0]),
        ([4, 3], [0, 0]),
        ([-1, 3], [0, 0]),
        ([3, ROWS], [0, 0]),
        ([3, 4], [0]),
        ([3.0, 4.0], [0, 0]),
        ([[3, 4]], [[0, 0]]),
    ],
)
def test_parabolas_must_be_for_distinct_rows(rows, slopes):
    relaxation = relaxation_of(0)
    sphere = RowSphere(RowBounds(relaxation, kept_of(relaxation, 0), 1), Shell(1, 1))
    with pytest.raises(UnprovableError):
        sphere.bound(np.array(rows), np.array(slopes, dtype=float), np.zeros(np.shape(rows)), 1)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_parabola_that_is_not_finite_clears_nothing(value):
    relaxation = relaxation_of(0)
    sphere = RowSphere(RowBounds(relaxation, kept_of(relaxation, 0), 1), Shell(1, 1))
    assert sphere.bound(np.array([2]), np.zeros(1), np.zeros(1), 1).clears(1)
    with np.errstate(all="ignore"):
        for shape in ([[value], [0.0]], [[0.0], [value]]):
            assert not sphere.bound(np.array([2]), *np.array(shape), 1).clears(1)


def test_coordinates_must_be_valid_and_for_the_same_basis():
    relaxation = relaxation_of(4)
    geometry, grouped = relaxation.geometry, relaxation_of(4, np.arange(ROWS) // 2)
    coordinates = Coordinates(geometry)
    for invalid in (
        lambda: Coordinates(geometry, np.diag([1.0, 0])),
        lambda: Coordinates(geometry, np.diag([1.0, np.inf])),
        lambda: Coordinates(geometry, np.eye(3)),
        lambda: KeptSquares(coordinates, [-0.1]),
        lambda: KeptSquares(coordinates, [np.nan]),
        lambda: KeptSquares(coordinates, [], np.full(ROWS, -0.1)),
        lambda: KeptSquares(coordinates, [], np.ones(1)),
        lambda: RowBounds(relaxation_of(4), KeptSquares(coordinates), 1),
        lambda: RowBounds(grouped, KeptSquares(Coordinates(grouped.geometry)), 1),
    ):
        with pytest.raises(UnprovableError):
            invalid()
