"""The knapsack bound with one item from each line, against every choice or linear programming."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linprog

from zamrobust.bounds.check.kernel import knapsack
from zamrobust.bounds.check.kernel.knapsack import best_choices, table_totals
from zamrobust.bounds.check.kernel.proved import UnprovableError

SUBSETS = (np.arange(2**10)[:, None] >> np.arange(10) & 1).astype(bool)
BUDGETS = np.linspace(0.1, 10, 40)


def ten_items(seed):
    """Values, costs and lines, and the best choice at each budget. Odd seeds have tied costs."""
    rng = np.random.default_rng(seed)
    costs = rng.integers(1, 5, size=10) * 0.7 if seed % 2 else 3 * rng.lognormal(size=10)
    values = costs ** (seed % 3) * rng.uniform(-0.5, 1, size=10)
    lines = rng.integers(1 + seed % 5, size=10)
    choices = SUBSETS[(1 * SUBSETS @ (lines[:, None] == np.arange(5))).max(axis=1) <= 1]
    return values, costs, lines, ((choices @ costs <= BUDGETS[:, None]) * (choices @ values)).max(1)


def relaxed(values, costs, lines, budget):
    limits = np.vstack([costs, lines == np.unique(lines)[:, None]])
    return -linprog(-values, limits, np.append(budget, np.ones(len(limits) - 1))).fun


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_covers_every_choice_and_equals_the_relaxation(seed):
    values, costs, lines, best = ten_items(seed)
    bound = best_choices(values, costs, BUDGETS, lines)
    assert (best <= bound).all()
    for at in (5, -1):
        assert bound[at] == pytest.approx(relaxed(values, costs, lines, BUDGETS[at]), abs=1e-9)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("scale", [0.01, 100])
def test_discarding_most_of_many_items_loses_nothing(width, scale):
    rng, units = np.random.default_rng(width), 200
    costs = scale * rng.uniform(3, 6, (units, width)).cumsum(axis=1).ravel()
    values = rng.normal(size=(units, width)).cumsum(axis=1).ravel() ** 2
    lines, budgets = np.repeat(np.arange(units), width), scale * np.array([7.0, 60])
    bound = best_choices(values, costs, budgets, lines if width > 1 else None)
    assert bound == pytest.approx([relaxed(values, costs, lines, it) for it in budgets])
    floor = knapsack._marginal_ratio(values, costs, lines if width > 1 else None, budgets[-1])
    assert 0 < len(np.unique(lines[values > floor * costs])) <= 20


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_holds_whatever_the_isotonic_regression_returns(seed, monkeypatch):
    def pooled_at_random(slopes, **_):
        inner = np.flatnonzero(np.random.default_rng(seed).random(len(slopes) - 1) < 0.2) + 1
        return SimpleNamespace(blocks=np.array([0, *inner, len(slopes)]))

    monkeypatch.setattr(knapsack, "isotonic_regression", pooled_at_random)
    values, costs, lines, best = ten_items(seed)
    assert (best <= best_choices(values, costs, BUDGETS, lines)).all()
    table = np.random.default_rng(seed).exponential(size=(2, 5)).cumsum(axis=1)
    spent = np.add.outer(range(5), range(5))
    assert (np.add.outer(*table) <= table_totals([table], 8)[spent]).all()


def test_the_floor_stands_in_for_items_that_were_left_out():
    budgets, one = np.array([1.0, 2, 4]), np.ones(1)
    assert best_choices(8 * one, 4 * one, budgets) == pytest.approx([2, 4, 8])
    assert best_choices(8 * one, 4 * one, budgets, floor=3) == pytest.approx([3, 6, 12])
    assert best_choices(8 * one, 2 * one, budgets, floor=3) == pytest.approx([4, 8, 14])


@pytest.mark.parametrize("lines", [None, np.zeros(1, dtype=int)])
@pytest.mark.parametrize(
    ("value", "cost"), [(np.nan, 1), (1, np.nan), (np.inf, 1), (1, np.inf), (1, 0), (1, -1)]
)
def test_an_item_that_is_free_or_not_finite_proves_nothing(value, cost, lines):
    with pytest.raises(UnprovableError):
        best_choices(np.array([value], float), np.array([cost], float), np.ones(1), lines)
