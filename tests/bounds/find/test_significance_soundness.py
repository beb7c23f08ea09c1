"""No bound on significance reaches a set that meets the target, however narrowly.

With ZAMROBUST_FULL_SWEEP=1, each proof meets 2,000 problems. `pytest -s` prints the tallies.
"""

import numpy as np
import pytest
from support.significance_sweep import FULL, anchored, branched, correlation, count_and_minimum

SEEDS = {
    anchored: list(range(0, 10**5, 1 if FULL else 17)),
    branched: list(range(0, 10**5, 1 if FULL else 13)),
    # Least squares with classical errors.
    correlation: [seed for seed in range(10**5) if seed % 63 < 6],
}


def sweep(proof, problems, *size):
    """The counts that the proof clears, and the sizes of the smallest sets."""
    results = []
    for seed in SEEDS[proof]:
        if result := count_and_minimum(proof, seed, *size):
            results.append(result)
            assert result[1] < result[2], seed
        if len(results) == problems:
            break
    kinds, counts, minima = map(np.array, zip(*results, strict=True))
    assert set(kinds) == {"lose", "both", "gain"} or problems < 20
    print(len(counts), "problems,", sum(counts > 0), "above 1,", sum(counts + 1 == minima), "exact")
    return counts, minima


@pytest.mark.parametrize("proof", SEEDS)
def test_bounds_stay_below_the_brute_force_minimum(proof):
    counts, minima = sweep(proof, 2000 if FULL else 24)
    assert np.mean(counts > 0) > 0.4
    assert np.mean(counts + 1 == minima) > 0.2


@pytest.mark.parametrize("proof", SEEDS)
@pytest.mark.parametrize(("units", "count"), [(300, 8), (1000, 25)] if FULL else [(300, 8)])
def test_bounds_stay_below_planted_sets(proof, units, count):
    counts, minima = sweep(proof, 144 if FULL else 8, units, count)
    assert np.median((counts + 1) / minima) >= 0.4
