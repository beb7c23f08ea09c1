"""The knapsack bound at many budgets, against every choice or dynamic programming."""

import numpy as np
import pytest

from zamrobust.bounds.check.kernel.graded_knapsack import GradedKnapsack
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.kernel.rounding import MARGIN

SUBSETS = (np.arange(2**10)[:, None] >> np.arange(10) & 1).astype(bool)


@pytest.mark.parametrize("seed", range(20))
def test_one_value_from_each_line_against_every_choice(seed):
    rng, budgets = np.random.default_rng(seed), np.linspace(0.1, 10, 40)
    costs, lines = 3 * rng.lognormal(size=10), rng.integers(1 + seed % 4, size=10)
    values = costs**2 * rng.uniform(-0.5, 1, size=10)
    choices = SUBSETS[(1 * SUBSETS @ (lines[:, None] == np.arange(4))).max(axis=1) <= 1]
    best = ((choices @ costs <= budgets[:, None]) * (choices @ values)).max(axis=1)
    bound = GradedKnapsack(budgets, costs.min()).best(values, costs, lines)
    assert (best * (1 + MARGIN / 2) <= bound).all()
    assert seed % 4 or bound == pytest.approx(best)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("seed", range(3))
def test_many_offers_against_dynamic_programming(seed, width):
    """So many that most are discarded unseen. Whole costs make the best choice computable."""
    rng, units = np.random.default_rng(seed), 3000
    costs = rng.integers(3, 6, (units, width)).cumsum(axis=1)
    values = rng.normal(size=(units, width)).cumsum(axis=1) ** 2
    best = np.zeros(61)
    # No more than 20 items are bought, so the best 200 lines do about as well as all.
    ranked = np.argsort(-(values / costs).max(axis=1))[:200]
    for line_costs, line_values in zip(costs[ranked], values[ranked], strict=True):
        before = best.copy()
        for cost, value in zip(line_costs, line_values, strict=True):
            best[cost:] = np.maximum(best[cost:], before[:-cost] + value)
    lines = np.repeat(np.arange(units), width) if width > 1 else None
    bound = GradedKnapsack(np.arange(1.0, 61), 3).best(values.ravel(), 1.0 * costs.ravel(), lines)
    assert (best[1:] <= bound).all()
    assert bound[-1] <= 1.1 * best[-1]


def test_an_item_is_on_offer_from_what_it_needs_and_no_multiplier_is_below_the_floor():
    knapsack, one = GradedKnapsack(np.array([1.0, 2, 4]), 1), np.ones(1)
    assert knapsack.best(8 * one, 4 * one) == pytest.approx([0, 0, 8])
    assert knapsack.best(8 * one, 4 * one, needs=2 * one + MARGIN) == pytest.approx([0, 4, 8])
    assert knapsack.best(8 * one, 4 * one, floor=3) == pytest.approx([3, 6, 12])


@pytest.mark.parametrize(("value", "cost"), [(np.nan, 1), (1, np.nan), (np.inf, 1)])
def test_an_item_that_is_not_finite_proves_nothing(value, cost):
    with pytest.raises(UnprovableError):
        GradedKnapsack(np.ones(1), 1).best(np.array([value]), np.array([cost]))
