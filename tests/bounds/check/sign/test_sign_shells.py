"""The range lemma, the cover by shells, the grid of slices, and how claims follow from others."""

from dataclasses import replace

import numpy as np
import pytest
from support.sign_lemmas import ROWS, TINY, Bracket, deletions, relaxation_of, spare

from zamrobust.bounds.check.kernel.proved import Proved, UnprovableError
from zamrobust.bounds.check.kernel.sphere import Quadratic
from zamrobust.bounds.check.sign.claims import Conjunction, conclusion
from zamrobust.bounds.check.sign.coordinates import Coordinates, KeptSquares
from zamrobust.bounds.check.sign.rows import RowBounds
from zamrobust.bounds.check.sign.shells import RayBounds, Shell, SphereBound
from zamrobust.bounds.check.sign.slices import Slice, Slices


def rays_of(slack=2.0, gradient=2.0, eigenvalue=0.25):
    """By default, lengths from 1 to 8 are to be ruled out for a count of 1."""
    return RayBounds("claim", *np.array([[1, slack], [0, gradient], [1, eigenvalue]]))


def sphere_of(rays, low, high, maximum=-1.0, totals=(0, 0.5)):
    quadratic = Quadratic(np.zeros((1, 1)), np.zeros(1), maximum)
    return SphereBound(rays, Shell(low, high), quadratic, np.array(totals))


@pytest.mark.parametrize("seed", [0, 2, 4, 6])
def test_the_worst_shift_of_a_breaking_set_is_in_range(seed):
    whole, (deleted, _) = relaxation_of(seed), deletions(ROWS, 1)
    relaxation = replace(whole, margin=whole.margin + spare(whole, deleted).min() + TINY)
    rays = RowBounds(relaxation, KeptSquares(Coordinates(whole.geometry)), 1).rays
    truth = Bracket.of(relaxation, whole.geometry.basis, deleted[spare(relaxation, deleted) <= 0])
    length = np.linalg.norm(np.linalg.solve(truth.kept[0], truth.gradient[0]))
    assert rays.lengths[0][1] <= length <= rays.lengths[1][1] < np.inf


def test_a_shells_sphere_keeps_the_discounted_gain_of_both_ends():
    shell = Shell(2, 5)
    for best in (2, 5):
        assert 1 - (1 - shell.radius / best) ** 2 == pytest.approx(shell.discount)


@pytest.mark.parametrize(
    ("shells", "covered"),
    [
        ([(1, 8)], True),
        ([(3, 9), (0.5, 3), (1, 2)], True),
        ([], False),
        ([(1.01, 8)], False),
        ([(1, 7.99)], False),
        ([(1, 3), (3.01, 8)], False),
    ],
)
def test_shells_must_cover_the_range(shells, covered):
    rays = rays_of()
    proved = rays.check(1, [sphere_of(rays, *ends) for ends in shells])
    assert (proved.claim, proved.count) == ("claim", 1) if covered else proved is None


@pytest.mark.parametrize(
    "bound", [{"maximum": -0.5}, {"maximum": np.nan}, {"totals": [0]}, {"totals": [0, np.nan]}]
)
def test_a_sphere_that_does_not_clear_the_count_covers_nothing(bound):
    rays = rays_of()
    assert rays.check(1, [sphere_of(rays, 1, 8, **bound)]) is None


@pytest.mark.parametrize(
    "terms", [(0, 0, 1), (-1, 0, -1), (1, 1, 0), (1, 1, -1), (1, np.nan, 1), (np.nan, 1, 1)]
)
def test_no_shell_helps_without_slack_or_a_positive_eigenvalue(terms):
    rays = rays_of(*terms)
    assert rays.check(1, [sphere_of(rays, 1e-300, 1e300)]) is None


def test_an_empty_range_needs_no_shell():
    assert rays_of(2, 0.99, 0.5).check(1)
    assert not rays_of(2, 1.01, 0.5).check(1)


def test_a_blend_is_an_average_as_far_as_both_reach():
    rays = rays_of()
    blend = sphere_of(rays, 1, 8, -4, [4, 8, 9]).blend(sphere_of(rays, 1, 8, -8, [8, 16]), 0.25)
    assert (blend.maximum, *blend.totals) == pytest.approx((-7, 7, 14))


def test_steps_that_do_not_belong_together_are_refused():
    rays, other = rays_of(), rays_of()
    sphere = sphere_of(rays, 1, 8)
    for invalid in (
        lambda: rays.check(2),
        lambda: rays.check(-1),
        lambda: other.check(1, [sphere]),
        lambda: sphere.blend(sphere_of(other, 1, 8), 0.5),
        lambda: sphere.blend(sphere_of(rays, 1, 7), 0.5),
        *(lambda w=weight: sphere.blend(sphere, w) for weight in (-0.1, 1.1, np.nan)),
        *(lambda e=ends: Shell(*e) for ends in [(0, 1), (2, 1), (1, np.inf), (np.nan, 1)]),
    ):
        with pytest.raises(UnprovableError):
            invalid()


def test_a_proof_carries_over_only_to_the_claims_that_it_implies():
    relaxation = relaxation_of(0)
    pair, proved = relaxation.source.source, Proved(relaxation, 3)
    assert (conclusion(proved, pair).claim, conclusion(proved, pair).count) == (pair, 3)
    both = Conjunction([pair, "other"], "whole")
    whole = both.check([proved, Proved("other", 2)])
    assert (whole.claim, whole.count) == ("whole", 2)
    for invalid in (
        lambda: conclusion(proved, replace(pair, null=1.0)),
        lambda: conclusion(proved, relaxation_of(0).source.source),
        lambda: conclusion(Proved(pair, 3), relaxation),
        lambda: conclusion(Proved(relaxation.source.mixed(np.eye(2), -1.0), 3), pair),
        lambda: both.check([proved]),
        lambda: both.check([proved, proved]),
    ):
        with pytest.raises(UnprovableError):
            invalid()


@pytest.mark.parametrize("seed", [1, 4, 6, 15])
def test_slices_sag_little_between_positions_and_start_below_the_ceiling(seed):
    whole, (deleted, _) = replace(relaxation_of(seed), margin=0.3 - seed / 20), deletions(ROWS, 2)
    slices = Slices(whole, np.arange(1.0, 1 + whole.geometry.span.shape[1]))
    left, middle, right = (spare(Slice(slices, u, 0).relaxation(), deleted) for u in (-1, 0, 1))
    curvature, slope = (left + right) / 2 - middle, (right - left) / 2
    assert middle - slope**2 / curvature / 4 == pytest.approx(spare(whole, deleted), abs=1e-7)
    assert 1 - 1e-7 < curvature.max() < 1 - 1e-10
    whole = replace(whole, costs=np.linspace(-1, 2, ROWS))
    error = Slices(whole, np.ones(whole.geometry.span.shape[1])).ceiling(2)
    error -= (whole.total - deleted @ whole.influence).max()
    size = whole.plus @ whole.plus + np.abs(whole.costs).sum()
    assert error == pytest.approx(2 * whole.geometry.rounding * size, rel=1e-3)
    assert middle.max() < slices.ceiling(2)
    assert spare(Slice(slices, 0, 0.2).relaxation(), deleted) == pytest.approx(middle - 0.2)
    with pytest.raises(UnprovableError):
        whole.source.relax(slices.rest, 1.0)


@pytest.mark.parametrize(
    ("grid", "holds"),
    [
        ({-1: 9, 0: 1.01, 2: 9}, True),
        ({-1: 9, 0: 1.0, 2: 9}, False),
        ({-2: 9, 0: 1.0, 1: 9}, False),
        ({-1: 9, 0: np.nan, 2: 9}, False),
        ({-1: 9, 0: 2.2, 3: 9}, False),
        ({0.5: 9, 2: 9}, False),
        ({-0.5: 9, 0: 9, 0.5: 0.3}, False),
        ({-2: 9, -1: 9}, False),
        ({-0.5: 0.3, 0.5: 9}, False),
        ({-0.5: 9, 0.5: 0.3}, False),
    ],
)
def test_a_grid_must_be_fine_and_wide_enough(grid, holds):
    slices = Slices(relaxation_of(0), np.ones(1))
    points = reversed(grid.items())
    proofs = [Proved(Slice(slices, *point).relaxation(), 2 + at) for at, point in enumerate(points)]
    proved = slices.check(proofs)
    assert (proved.claim, proved.count) == (slices.whole, 2) if holds else proved is None


def test_slices_refuse_other_proofs_and_invalid_directions():
    whole = relaxation_of(0)
    slices, other = Slices(whole, np.ones(1)), Slices(whole, np.ones(1))
    for invalid in (
        lambda: slices.check([]),
        lambda: slices.check([Proved(whole, 1)]),
        lambda: slices.check([Proved(Slice(other, u, 9).relaxation(), 1) for u in (-1, 1)]),
        *(lambda d=d: Slices(whole, np.array(d)) for d in ([0.0], [np.nan], [np.inf], [1.0, 1])),
    ):
        with pytest.raises(UnprovableError):
            invalid()
