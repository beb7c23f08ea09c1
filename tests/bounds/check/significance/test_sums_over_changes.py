"""The bounds on sums at each distance, against every subset or dynamic programming."""

import numpy as np
import pytest

from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.check.significance import distance as distances
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.bounds.check.significance.distance import RATES, Distance, KeptSum
from zamrobust.models.groups.partition import Partition

SUBSETS = (np.arange(2**10)[:, None] >> np.arange(10) & 1).astype(bool)
seeds = pytest.mark.parametrize("seed", range(12))


def ten_units(seed):
    """A distance, every set of its branch, which units each changes, and its place on the grid."""
    rng, count = np.random.default_rng(seed), 1 + seed % 5
    inside, costs = rng.permutation(10) < seed % 4, rng.lognormal(size=10)
    settled = rng.permutation(10)[: (0, 4, 9)[seed % 3]]
    dropped = settled[inside[settled]]
    branch = Branch(count + len(dropped), settled, dropped)
    distance = Distance(Partition(10), inside, costs, branch)
    agree = (inside == SUBSETS)[:, settled].all(axis=1)
    sets = SUBSETS[agree & (SUBSETS.sum(axis=1) <= branch.count)]
    spent = (sets != inside) @ costs
    assert spent.max() == pytest.approx(distance.grid[-1])
    return rng, distance, sets, sets != inside, np.searchsorted(distance.grid, spent)


@seeds
def test_sums_over_the_kept_rows_are_exact_at_the_furthest_distance(seed):
    rng, distance, sets, _, at = ten_units(seed)
    values = rng.standard_t(2, 10)
    sums = ~sets @ values
    for true, bound in [
        (sums, distance.most(values)),
        (-sums, -distance.least(values)),
        (np.abs(sums), distance.furthest(values)),
        (np.abs(sums), distance.furthest(-values)),
    ]:
        assert (true <= bound[at] + 1e-12).all()
        assert true.max() == pytest.approx(bound[-1])


@seeds
def test_kept_sums_at_each_rate_and_count(seed, monkeypatch):
    monkeypatch.setattr("zamrobust.bounds.check.kernel.rounding.EPSILON", 1e-9)
    rng, distance, sets, changed, at = ten_units(seed)
    values, spent = rng.standard_t(2, 10), changed @ distance.costs
    kept, free = KeptSum(distance, values), sets.sum(axis=1) - len(distance.branch.dropped)
    for count in range(distance.count + 1):
        least = (~sets @ values - RATES[:, None] * spent)[:, free <= count].min(axis=1)
        margin = 2 * rounding(10) * np.abs(RATES) * distance.grid[-1]
        assert kept.lines[:, count] == pytest.approx(least - margin, abs=1e-10)
    assert (kept.charges[:, at] <= RATES[:, None] * spent + 1e-12).all()
    assert (kept.least() >= kept.lines[:, -1:] + kept.charges).all()
    assert (kept.least()[at] <= ~sets @ values + 1e-12).all()
    levels = kept.least() + rng.exponential(size=128) - 0.3
    above = (kept.lines[:, :, None] + kept.charges[:, None] > levels).any(axis=0)
    assert (kept.counts_above(levels) == above.sum(axis=0) - 1).all()
    assert (kept.counts_above(kept.least() - 1e-9) == distance.count).all()
    with pytest.raises(UnprovableError):
        kept.counts_above(np.full(128, np.nan))
    with pytest.raises(UnprovableError):
        KeptSum(distance, np.nan * values).counts_above(levels)


@seeds
@pytest.mark.parametrize("width", [1, 3])
def test_sums_of_vectors_against_every_subset(seed, width):
    rng, distance, _, changed, at = ten_units(seed)
    vectors, factors = rng.standard_t(2 + seed, (10, width)), 5 * rng.normal(size=10)
    products = factors[:, None] * vectors
    bound = distance.vector_sum(vectors, np.linalg.norm(products, axis=1), factors)
    for signs in (np.sign(products[:, 0]), rng.choice([-1, 1], 10)):
        assert (np.linalg.norm(changed * signs @ products, axis=1) <= bound[at] + 1e-12).all()


@pytest.mark.parametrize("scale", [0.1, 10])
@pytest.mark.parametrize("spread", [0, 0.5, 1.5])
@pytest.mark.parametrize(("count", "width"), [(6, 2), (40, 3), (40, 12), (100, 30)])
def test_sums_of_many_vectors_against_locally_worst_sets(count, width, spread, scale):
    """Here the directions matter, so the bound is below the sum of the lengths."""
    rng, units = np.random.default_rng(count), 300
    vectors, factors = rng.normal(size=(units, width)), scale * rng.lognormal(0, spread, units)
    products = factors[:, None] * vectors
    lengths = np.linalg.norm(products, axis=1)
    distance = Distance(Partition(units), lengths < 0, np.full(units, 2.0), Branch(count))
    bound = distance.vector_sum(vectors, lengths, factors)
    for size in (1, count // 6, count // 3, 3 * count // 4, count):
        direction = products[lengths.argmax()]
        for _ in range(6):
            along = products @ direction
            worst = np.argsort(-np.abs(along))[:size]
            direction = np.sign(along[worst]) @ products[worst]
        assert np.linalg.norm(direction) <= bound[np.searchsorted(distance.grid, 2 * size)] + 1e-12
    assert np.linalg.norm(direction) > 0.55 * bound[-1]


@seeds
def test_squared_sums_against_every_subset(seed):
    rng, distance, _, changed, at = ten_units(seed)
    owners = np.repeat(np.arange(10), 1 + np.arange(10) % 3)
    parts = Partition.by_label(len(owners), rng.integers(1 + seed % 4, size=len(owners)))
    highs, lows = rng.normal(size=(2, len(owners))).clip(0) * [[1], [-1]]
    costs = distance.split(owners)
    assert np.bincount(owners, costs) == pytest.approx(distance.costs)
    sums = [parts.sums((changed[:, owners] * ends).T) ** 2 for ends in (highs, lows)]
    bound = distance.squared_sums(parts, costs, highs, lows)
    assert (np.maximum(*sums).sum(axis=0) <= bound[at] + 1e-12).all()
    assert not distance.squared_sums(parts, costs, 0 * highs, 0 * lows).any()
    with pytest.raises(UnprovableError):
        distance.squared_sums(parts, costs, np.nan * highs, lows)


def test_squared_sums_reach_the_last_piece_that_a_set_can_afford():
    """200 of 300 equal pieces in one part: the last few lie beyond all other points of the grid."""
    ones, whole = np.ones(300), Partition(300, np.zeros(300, dtype=np.intp))
    distance = Distance(Partition(300), ones < 0, ones, Branch(200))
    assert 200**2 <= distance.squared_sums(whole, ones, ones, 0 * ones)[-1] <= 202**2


@pytest.mark.parametrize("seed", range(5))
def test_squared_sums_against_sorting_when_most_parts_are_screened_out(seed, monkeypatch):
    """With equal costs, the best j pieces of a part are its j highest or its j lowest."""
    monkeypatch.setattr(distances, "_MANY_PIECES", 100)
    rng, parts, size, count = np.random.default_rng(seed), 400, 5, 3
    values = rng.standard_t(3 + 5 * seed, (parts, size)) if seed else np.full((parts, size), 3.0)
    best = np.zeros(count + 1)
    for line in np.sort(values):
        before = best.copy()
        for j in range(1, count + 1):
            worth = max(line[:j].sum() ** 2, line[-j:].sum() ** 2)
            best[j:] = np.maximum(best[j:], before[:-j] + worth)
    values, costs = values.ravel(), np.full(values.size, 2.0)
    distance = Distance(Partition(len(costs)), costs < 0, costs, Branch(count))
    homes = Partition(len(costs), np.repeat(np.arange(parts), size))
    bound = distance.squared_sums(homes, costs, values.clip(0), values.clip(max=0))
    assert (best[(distance.grid // 2).astype(int)] <= bound).all()
    assert bound[-1] <= 2 * best[-1]


@pytest.mark.parametrize(
    ("inside", "costs"),
    [
        ([False, False, True], [1, 1, 1]),
        ([True, True, False], [1, 1, 1]),
        ([1, 0, 0], [1, 1, 1]),
        ([True, False], [1, 1]),
        ([True, False, False], [1, 1]),
        *(([True, False, False], [1, 1, cost]) for cost in (0, -1, np.nan, np.inf, 1e-200, 1e200)),
    ],
)
def test_a_bad_anchor_or_bad_costs_prove_nothing(inside, costs):
    branch = Branch(2, np.array([0, 1]), np.array([0]))
    with pytest.raises(UnprovableError):
        Distance(Partition(3), np.array(inside), np.array(costs, dtype=float), branch)
