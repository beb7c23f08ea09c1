"""The piece, ray and sphere lemmas for whole groups, against every union of groups."""

from dataclasses import replace

import numpy as np
import pytest
from support.sign_lemmas import (
    COUNT,
    ROWS,
    TINY,
    Bracket,
    deletions,
    intercept_gains,
    relaxation_of,
    scatter_of,
)

from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.bounds.check.sign.coordinates import whitening_axes
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.groups import GroupBounds, GroupForms, GroupSphere, rays_by_traces
from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression
from zamrobust.bounds.check.sign.shells import Shell

GROUPS = np.arange(ROWS) % 10
SEEDS = range(16)
RANKS = np.array([0, 2, 5, 99])


def unions(most=COUNT):
    chosen, sizes = deletions(10, most)
    return chosen, chosen[:, GROUPS], sizes


def bounds_of(seed):
    """The bounds, and the bracket that the forms give each union, in the same coordinates."""
    relaxation = relaxation_of(seed, GROUPS)
    scatter = scatter_of(seed, relaxation.geometry.span.shape[1])
    forms, axes = GroupForms(relaxation, COUNT), whitening_axes(scatter)
    sums = np.tensordot(unions()[0], forms.forms, 1)
    kept = axes.T @ (np.eye(len(axes)) - sums[:, 1:, 1:]) @ axes
    slack = relaxation.total - sums[:, 0, 0]
    return GroupBounds(forms, scatter, RANKS), Bracket(
        slack, 0 * slack, sums[:, 0, 1:] @ axes, kept
    )


def aligned():
    """One cell of six pairs. Half have p = s = 1 and the others −1, so each bound is attained."""
    column, x, groups = np.repeat([1.0, -1], 6), np.tile([1.0, -1], 6), np.arange(12) // 2
    model = WeightedRegression(x, x, [column], factors=[0 * groups], groups=groups)
    return Relaxation(PairClaim(model, 0.0).covariance().exact, column, np.full(12, 0.25), 0.0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("most", [1, 3])
def test_the_forms_cover_every_union_at_every_shift(seed, most):
    relaxation, (chosen, deleted, _) = relaxation_of(seed, GROUPS), unions(most)
    columns = np.column_stack([relaxation.plus, -relaxation.geometry.basis])
    truth = np.einsum("sn,ni,nj->sij", deleted, columns, columns)
    truth += intercept_gains(relaxation.geometry.cells, columns, deleted)
    truth[:, 0, 0] -= deleted @ relaxation.costs
    gaps = np.tensordot(chosen, GroupForms(relaxation, most).forms, 1) - truth
    assert np.linalg.eigvalsh(gaps).min() > -TINY
    assert seed % 4 or np.abs(gaps).max() < TINY


@pytest.mark.parametrize(("most", "gain"), [(1, 2 / 5), (2, 2), (3, 6)])
def test_the_piece_lemma_is_attained_where_the_pieces_agree(most, gain):
    forms = GroupForms(aligned(), most).forms
    assert 0 <= forms[:most, 0, 0].sum() - 1.5 * most - gain + TINY < 1e-7
    assert most == 3 or forms[:most, 0, 0].sum() - 1.5 * most > gain + 1e-10


@pytest.mark.parametrize("seed", SEEDS)
def test_the_ray_bounds_cover_every_union(seed):
    (bounds, truth), (_, deleted, sizes) = bounds_of(seed), unions()
    truth.assert_bounded_by(bounds.rays, sizes)
    relaxation = bounds.rays.relaxation
    truth = Bracket.of(relaxation, relaxation.geometry.basis, deleted)
    truth.assert_bounded_by(rays_by_traces(relaxation, COUNT), sizes)


def test_the_ray_bounds_are_attained_where_all_terms_align():
    relaxation = aligned()
    whitened = GroupBounds(GroupForms(relaxation, 3), np.eye(1), RANKS)
    for rays in (rays_by_traces(relaxation, 3), whitened.rays):
        assert (rays.slack[3], rays.gradient[3]) == pytest.approx((-1.5, 12**0.5))
        assert -1e-8 < rays.eigenvalue[3] < -1e-10


@pytest.mark.parametrize("seed", SEEDS)
def test_any_multipliers_and_frame_give_a_bound_on_every_union(seed):
    (bounds, truth), rng = bounds_of(seed), np.random.default_rng(seed)
    width = len(bounds.gram) + 1
    for shell in (Shell(0.02, 0.04), Shell(0.2, 0.5), Shell(3, 3)):
        offsets, moved = bounds.gains(shell)
        highest = np.sort(offsets + moved).clip(0)
        for multiplier in (0, highest[-4] / 2, highest[-2], 0.99 * highest[-1], highest[-1]):
            lifts = rng.normal(size=10) * multiplier * rng.choice([0, 1])
            frame = np.eye(width) + rng.normal(size=(width, width)) * rng.choice([0, 0.3])
            bound = GroupSphere(bounds, shell, multiplier, lifts, frame).bound()
            assert truth.excess_over(bound, unions()[2]) <= TINY


@pytest.mark.parametrize("lift", [-0.3, 0, 0.3])
def test_a_sphere_bound_has_every_term_of_the_lemma(lift):
    (bounds, _), frame = bounds_of(5), np.array([[1, 0, 0], [0.3, 0.5, 0], [-0.2, 0.1, 0.7]])
    bound = GroupSphere(bounds, Shell(1, 3), 0.05, np.full(10, lift), frame).bound()
    scale, total = np.array([1, 1.5, 1.5]), np.zeros((3, 3))
    for form in bounds.forms:
        form = form * np.outer(scale, scale) + lift * np.diag([1, -1, -1])
        form[0, 0] -= 0.25 * (form[0, 0] - lift) + 0.05
        values, vectors = np.linalg.eigh(frame.T @ form @ frame)
        root = np.linalg.solve(frame.T, vectors * np.sqrt(values.clip(0)))
        total += root @ root.T
    matrix, vector, constant = bound.quadratic
    assert matrix == pytest.approx(total[1:, 1:] - 2.25 * bounds.gram)
    assert vector == pytest.approx(total[0, 1:])
    assert constant == pytest.approx(total[0, 0] - 0.75 * bounds.rays.relaxation.total)
    assert bound.totals == pytest.approx(0.05 * np.arange(COUNT + 1))


def test_lifts_and_frames_pay_for_their_rounding(monkeypatch):
    relaxation, shell, frame = relaxation_of(1, GROUPS), Shell(2, 2), np.diag([0.1, 3])
    relaxation = replace(relaxation, costs=relaxation.costs + 0.1)
    bounds = GroupBounds(GroupForms(relaxation, COUNT), np.eye(1), RANKS)
    sphere = GroupSphere(bounds, shell, 0.02, np.full(10, -0.3), frame)
    offsets, moved = bounds.gains(shell)
    assert offsets[sphere.active].min() < 0
    size = (np.abs(offsets) + moved + 0.32)[sphere.active].sum()
    fine = sphere.bound().quadratic.constant
    monkeypatch.setattr("zamrobust.bounds.check.sign.groups.rounding", lambda terms: terms)
    error = sphere.bound().quadratic.constant - fine
    assert error == pytest.approx(4 * 9.01 * (100 + 1 / 9) * size)


def test_the_lost_share_of_a_cell_allows_for_rounding(monkeypatch):
    relaxation = aligned()
    monkeypatch.setattr("zamrobust.bounds.check.kernel.rounding.EPSILON", 1e-7)
    lost = 1 / 3 + MARGIN + rounding(12)
    assert GroupForms(relaxation, 2).forms[0, 0, 0] == pytest.approx(1.5 + 2 * lost / (1 - lost))


@pytest.mark.parametrize(
    ("multiplier", "lifts", "frame"),
    [
        (-0.1, np.zeros(10), np.eye(2)),
        (np.nan, np.zeros(10), np.eye(2)),
        (np.inf, np.zeros(10), np.eye(2)),
        (0, np.zeros(1), np.eye(2)),
        (0, np.full(10, np.nan), np.eye(2)),
        (0, np.zeros(10), np.eye(2)[:, :1]),
        (0, np.zeros(10), np.diag([1, np.nan])),
    ],
)
def test_invalid_parameters_prove_nothing(multiplier, lifts, frame):
    with pytest.raises(UnprovableError):
        GroupSphere(bounds_of(0)[0], Shell(1, 1), multiplier, lifts, frame)
