"""The convex bounds, called directly, against refits that share no code with them.

ZAMROBUST_FULL_SWEEP=1 runs 2,600 small problems and 52 large ones; add -s to see the tallies.
"""

import os
from collections import Counter

import numpy as np
import pytest
from support.brute_force import kept_masks
from support.convex import KINDS, random_regression, tight_null

SWEEP = bool(os.environ.get("ZAMROBUST_FULL_SWEEP"))
NAMES = {"sign": "sign", "lose": "significance", "gain": "significance", "both": "both"}
# Rows, groups, and the size up to which every set is refitted.
SHAPES = [(40, None, 2), (50, None, 2), (120, 24, 2), (20, None, 3), (240, 16, 2), (150, None, 1)]
# Huber's bound needs more rows for each one dropped.
HUBER_SHAPES = [(90, 30, 2), (300, 16, 2), (50, None, 2), (150, None, 1)]


def check(regression, estimand, refits, size, side, certify, tally):
    """No bound may pass `size`, if a refit without so many units only just meets the target."""
    estimates, half_widths = refits
    assert estimates[0] == pytest.approx(estimand.full.estimate, abs=1e-5 * half_widths[0])
    assert half_widths[0] == pytest.approx(
        estimand.full.critical(0.95) * estimand.full.se, rel=1e-3
    )
    for name, target in NAMES.items():
        null = tight_null(name, side, estimates, half_widths)
        if null is not None:
            bound = regression.bound(estimand, target, null, size, certify)
            assert bound <= size, (name, bound, size)
            model = "huber" if regression.kind == "huber" else "likelihood"
            for outcome, happened in (
                ("tried", 1),
                ("above 1", bound > 1),
                ("half", 2 * bound > size > 1),
                ("exact", bound == size > 1),
            ):
                tally[model, name, outcome] += int(happened)


def report(tally):
    for key in sorted(tally):
        print(*key, tally[key])


def test_no_bound_passes_the_best_small_set():
    tally = Counter()
    for seed in range(2600 if SWEEP else 26):
        shapes = HUBER_SHAPES if KINDS[seed % len(KINDS)] == "huber" else SHAPES
        rows, groups, size = shapes[seed % len(shapes)]
        regression = random_regression(seed, rows, groups)
        if estimand := regression.fitted():
            refits = regression.refit(kept_masks(groups or rows, size))
            try:
                check(regression, estimand, refits, size, 1 - 2 * (seed % 2), seed % 7 == 0, tally)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}") from error
            tally["problems", "", ""] += 1
    report(tally)
    assert tally["likelihood", "sign", "exact"] >= 5
    assert tally["likelihood", "lose", "above 1"] >= 1


def planted(regression, side, size, end):
    """A set chosen greedily in three stages, from refits without each of the leading units."""
    count = regression.units.max() + 1
    kept = np.ones(count)
    for stage in np.array_split(np.arange(size), 3):
        masks = np.tile(kept, (count, 1))
        masks[np.arange(count), np.arange(count)] = 0
        estimates, half_widths = regression.refit(masks)
        reached = np.nan_to_num(side * estimates - end * half_widths, nan=-np.inf)
        kept[np.argsort(np.where(kept > 0, -reached, np.inf))[: len(stage)]] = 0
    return kept


def test_no_bound_passes_a_planted_set():
    tally = Counter()
    for seed in range(52 if SWEEP else 4):
        rows, groups = [(300, None), (1500, 100), (200, None)][seed % 3]
        regression = random_regression(10_000 + seed, rows, groups)
        if estimand := regression.fitted():
            side, size = 1 - 2 * (seed % 2), [6, 12, 20, 9, 4][seed % 5]
            masks = [planted(regression, side, size, end) for end in (0, (-1) ** (seed // 2))]
            refits = regression.refit(np.array([np.ones(groups or rows), *masks]))
            try:
                check(regression, estimand, refits, size, side, True, tally)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}") from error
            tally["problems", "", ""] += 1
    report(tally)
    assert tally["likelihood", "sign", "half"] >= 1
