"""Each inequality of the kernel against brute force, and that it is tight where it should be."""

import ast
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

import zamrobust
from zamrobust.bounds.check.kernel import eigenvalues, knapsack, sphere
from zamrobust.bounds.check.kernel.proved import Proved, UnprovableError
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.bounds.find.best_bound import BestBound, Effort, Outcome
from zamrobust.models.groups.partition import Partition

seeds = pytest.mark.parametrize("seed", range(12))


def subsets(items, most):
    return [list(each) for size in range(most + 1) for each in combinations(range(items), size)]


def just_above(bound, truth, gap=1e-7):
    assert np.all(bound >= truth)
    assert np.all(bound <= truth + gap)


def test_rounding_covers_a_long_running_sum():
    count = 100_000
    error = abs(np.cumsum(np.full(count, 0.1))[-1] - count * 0.1)
    assert rounding() * count * 0.1 < error < rounding(count) * count * 0.1
    assert 1e-14 < rounding() < rounding(count) < MARGIN


@seeds
@pytest.mark.parametrize("most", [0, 1, 3, 12])
def test_best_totals_are_the_best_subsets(seed, most):
    values = np.random.default_rng(seed).normal(size=9)
    truth = [max(values[each].sum() for each in subsets(9, k)) for k in range(most + 1)]
    assert knapsack.best_totals(values, most) == pytest.approx(truth)


@seeds
def test_table_totals_cover_every_choice_and_equal_the_relaxation(seed):
    rng = np.random.default_rng(seed)
    tables = [rng.normal(size=(2, 4)).cumsum(axis=1) * 10, rng.normal(size=(3, 3))]
    lines = [line for table in tables for line in table]
    bounds = knapsack.table_totals(tables, 7)
    for choice in product(*(range(len(line)) for line in lines)):
        total = sum(line[at] for line, at in zip(lines, choice, strict=True))
        assert (total <= bounds[sum(choice) :]).all()
    costs = np.concatenate([np.arange(len(line)) for line in lines])
    owners = np.repeat(np.arange(5), [len(line) for line in lines]) == np.arange(5)[:, None]
    for k in (3, 7):
        relaxed = linprog(-np.concatenate(lines), [costs], [k], 1.0 * owners, np.ones(5))
        just_above(bounds[k], -relaxed.fun)


def test_top_sums_go_line_by_line():
    assert knapsack.top_sums(np.array([[1.0, 3], [2, -1]]), 2).tolist() == [[0, 3, 4], [0, 2, 1]]


def test_tables_with_impossible_or_unknown_entries():
    assert knapsack.table_totals([np.array([[1, 3, -np.inf]])], 3) == pytest.approx([1, 3, 3, 3])
    for unknown in (np.inf, np.nan):
        tables = [np.array([[0, 1.0]]), np.array([[0, unknown]])]
        assert list(knapsack.table_totals(tables, 2)) == [np.inf] * 3


@seeds
def test_knapsacks_equal_the_relaxation_in_each_part(seed):
    rng = np.random.default_rng(seed)
    parts = 1 + seed % 3
    codes = rng.permutation([0] * 5 + [1] * 7 + [2]) % parts
    costs, values, budgets = rng.random(13) + 0.1, rng.normal(size=13), 4 * rng.random((parts, 2))
    sack = knapsack.Knapsack(Partition(13, codes), costs, values)
    for side, part, at in product((1, -1), range(parts), range(2)):
        own = codes == part
        relaxed = linprog(-side * values[own], [costs[own]], [budgets[part, at]], bounds=(0, 1))
        just_above(sack.best(side, budgets)[part, at], -relaxed.fun)
    truth = []
    for part, side in product(range(parts), (1, -1)):
        own = np.flatnonzero((codes == part) & (side * values > 0))
        own = own[np.argsort(-side * values[own] / costs[own])]
        spent = costs[own].cumsum()
        corners = zip(side * values[own].cumsum(), spent, codes[own], strict=True)
        truth += list(corners)[: np.count_nonzero(spent <= 1.2) + 1]
    found, truth = np.array(sorted(zip(*sack.corners(1.2), strict=True))), np.array(sorted(truth))
    just_above(found[:, 0], truth[:, 0])
    just_above(truth[:, 1:], found[:, 1:])


def test_bad_certificates_are_refused():
    ones = np.ones(2)
    with pytest.raises(UnprovableError):
        knapsack.Knapsack(Partition(2), np.array([1, 0.0]), ones)
    for bad in (-1.0, np.nan):
        with pytest.raises(UnprovableError):
            eigenvalues.chords(ones, bad)
        with pytest.raises(UnprovableError):
            eigenvalues.excess_by_spectra(ones[None], np.eye(2)[None], bad)
        with pytest.raises(UnprovableError):
            knapsack.Knapsack(Partition(2), np.array([1, bad]), ones)
    assert eigenvalues.least_eigenvalue(np.diag([1, np.nan])) == -np.inf
    assert sphere.Quadratic(np.eye(2), ones, np.nan).maximum() == np.inf


@seeds
def test_extreme_eigenvalues(seed):
    rows = np.random.default_rng(seed).normal(size=(6, 3))
    values = np.linalg.eigvalsh(gram := rows.T @ rows)
    assert values[-1] < eigenvalues.largest_eigenvalue(gram) < values[-1] + 1e-9
    assert values[0] > eigenvalues.least_eigenvalue(gram) > values[0] - 1e-9
    just_above(eigenvalues.root_of_largest(gram), np.linalg.norm(rows, 2))
    assert eigenvalues.root_of_largest(np.zeros((0, 0))) == 0


@pytest.mark.parametrize("count", [20, 1200])
def test_largest_eigenvalue_of_each_part(count):
    rng = np.random.default_rng(0)
    parts = Partition.by_label(4 * count, rng.integers(count, size=4 * count))
    rows = rng.normal(size=(4 * count, 3))
    truth = np.array([np.linalg.norm(rows[parts.codes == at], 2) ** 2 for at in range(parts.count)])
    just_above(eigenvalues.largest_by_part(parts, rows), truth, 0.02 * truth)


@seeds
@pytest.mark.parametrize("multiplier", [0, 0.6, 3, 50])
def test_no_set_holds_more_than_the_excess_allows(seed, multiplier):
    rng = np.random.default_rng(seed)
    units = Partition(12, np.arange(12) % 6)
    rows, weights, extras = rng.normal(size=(12, 2)), rng.random(12), rng.random(6)
    weighted = rows * np.sqrt(weights)[:, None]
    held = units.grams(weighted) + extras[:, None, None] * np.eye(2)
    sizes = eigenvalues.largest_by_part(units, weighted)
    by_chords = eigenvalues.excess_by_chords(
        rows, units, sizes, multiplier, weights=weights, extras=extras
    )
    by_spectra = eigenvalues.excess_by_spectra(*np.linalg.eigh(held), multiplier)
    assert np.linalg.eigvalsh(by_chords - by_spectra)[0] > -1e-9
    for each in subsets(6, 6):
        spare = by_spectra + len(each) * multiplier * np.eye(2) - held[each].sum(axis=0)
        assert np.linalg.eigvalsh(spare)[0] >= 0
    if multiplier in (0, 50):
        assert by_chords == pytest.approx(held.sum(axis=0) * (not multiplier), abs=1e-7)


@seeds
def test_majorants_touch_zero_and_the_gain(seed):
    rng = np.random.default_rng(seed)
    gain, reach = sphere.Parabola(*rng.normal(size=(3, 30))), 2 * rng.random(30)
    above, excess = sphere.majorise(gain, *rng.normal(size=(2, 30)), reach)
    s = np.linspace(-1, 1, 2001)[:, None] * reach
    gained, lifted = (
        each.constant + s * (each.slope + s * each.curvature) for each in (gain, above)
    )
    just_above(lifted.min(axis=0), -1e-12, 1e-4)
    just_above((lifted + excess - gained).min(axis=0), -1e-12, 1e-4)
    terms = np.abs(gain.constant) + np.abs(gain.slope * s) + np.abs(gain.curvature * s**2)
    assert gain.size(reach) == pytest.approx(terms.max(axis=0))


@seeds
@pytest.mark.parametrize(("scale", "slant"), [(1, 1), (1e-20, 1), (1e20, 1), (1, 0)])
def test_sphere_bound_is_the_maximum(seed, scale, slant):
    rng = np.random.default_rng(seed)
    axes = rng.normal(size=(5, 2))
    terms = sphere.Parabola(*(scale * rng.normal(size=(3, 5)) * [[1], [slant], [1]]))
    angles = np.linspace(0, 2 * np.pi, 3000)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])

    def highest(radii):
        s = 1.5 * np.multiply.outer(radii, circle @ axes.T)
        return (terms.constant + s * (terms.slope + s * terms.curvature)).sum(axis=-1).max() / scale

    quadratic = sphere.Quadratic.sum_of(terms, axes, 1.5)
    just_above(quadratic.maximum() / scale, highest(np.ones(1)), 1e-2)
    just_above(quadratic.over_ball().maximum() / scale, highest(np.linspace(0, 1, 60)), 1e-2)
    zero = quadratic.plus(quadratic, -1)
    assert zero.maximum() == 0
    assert quadratic.blend(zero, 0.25).maximum() == pytest.approx(quadratic.maximum() / 4)


def test_quadratics_add_up_and_keep_the_sign_of_their_slopes():
    one = sphere.Quadratic.sum_of(sphere.Parabola(*np.array([[1.0], [2], [3]])), np.eye(1), 2)
    other = sphere.Quadratic(np.ones((1, 1)), np.ones(1), 5.0)
    assert [np.sum(part) for part in one.plus(other)] == [13, 3, 6]
    assert [np.sum(part) for part in one.blend(other, 0.25)] == [3.75, 1.25, 4]


def test_defaults_add_no_weight_and_no_multiplier():
    rows = np.array([[1.0, 2], [3, -1]])
    whole = eigenvalues.excess_by_chords(rows, Partition(2), (rows**2).sum(axis=1), 0)
    assert whole == pytest.approx(rows.T @ rows)
    assert eigenvalues.excess_by_spectra(*np.linalg.eigh(whole[None])) == pytest.approx(whole)
    assert np.ravel(eigenvalues.chords(np.array([4.0]), 1)) == pytest.approx([0.75, 0])


def test_each_bound_allows_for_the_rounding_of_all_its_terms(monkeypatch):
    """Arithmetic is made coarse, so that the allowances can be read off."""
    monkeypatch.setattr("zamrobust.bounds.check.kernel.rounding.EPSILON", 1e-7)

    def allows(bound, exact, terms, size):
        assert np.all(bound - exact >= 0.999 * rounding(terms) * size)

    allows(knapsack.table_totals([np.array([[-30.0, -4, 9, 20]])], 3)[-1], 20, 3, 50)
    sack = knapsack.Knapsack(
        Partition(3, np.zeros(3, int)), np.full(3, 2.0), np.array([8, 6, -4.0])
    )
    allows(sack.best(1, np.array([[1.0]])), 4, 3, 18 + 4 * 6)
    allows(4, sack.corners(2)[1][1], 3, 6)
    quadratic = sphere.Quadratic(np.diag([-40.0, 3]), np.array([0, 5.0]), -20.0)
    allows(quadratic.maximum(), 3 + 10 - 20, 2, 40 + (40 + 10 + 20))
    ones = np.ones((50, 1))
    excess = eigenvalues.excess_by_chords(ones, Partition(50), ones[:, 0], 0, extras=2.0)
    allows(excess, 150, 50, 150)
    allows(eigenvalues.excess_by_spectra(np.array([[-9.0, 2]]), np.eye(2)[None])[1, 1], 2, 2, 11)


def finder(claim, reach, hope=None):
    return lambda count: Outcome(Proved(claim, count) if count <= reach else None, hope)


@pytest.mark.parametrize("reach", [0, 1, 57, 100, 500])
def test_the_loop_finds_the_largest_count_that_holds(reach):
    best = BestBound(claim := object(), most=100)
    assert best.raise_by(finder(claim, reach)) == min(reach, 100)


def test_a_weak_finder_shuts_out_no_other_and_hopes_prove_nothing():
    best = BestBound(claim := object(), most=100)
    assert best.raise_by(finder(claim, 0, hope=90), effort=Effort(attempts=3)) == 0
    assert [best.raise_by(finder(claim, reach)) for reach in (10, 70, 20)] == [10, 70, 70]
    with pytest.raises(AssertionError, match="another claim"):
        best.raise_by(finder(object(), 100))


@pytest.mark.parametrize("fact", ["Proved", "GramBound", "Inequality", "InBranch"])
def test_only_checkers_make_the_facts_that_checkers_trust(fact):
    package = Path(zamrobust.__file__).parent
    makers = {
        path.relative_to(package).parts[:2]
        for path in package.rglob("*.py")
        if f"{fact}(" in (text := path.read_text(encoding="utf-8"))
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(fact)
    }
    assert makers <= {("bounds", "check")}
