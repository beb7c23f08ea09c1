"""On larger problems, no bound passes a set that was planted to flip the sign, and only just."""

import os

import numpy as np
import pytest
from support.brute_force import one_hot
from support.sign_problems import iv_sign_bound, refit_all, sign_bound

SHAPES = ("rows", "hidden dummy", "many controls", "panel", "groups", "instruments", "crossed")
SEEDS = range(20 if os.environ.get("ZAMROBUST_FULL_SWEEP") else 1)


def planted(shape, seed):
    """The planted units are ordinary one by one. Together they also move a control's slope."""
    rng = np.random.default_rng([SHAPES.index(shape), seed])
    n, size = 900, int(rng.integers(8, 25))
    controls = rng.normal(size=(n, 30 if shape == "many controls" else 3))
    controls[:, 0] = 1
    groups = np.arange(n) // 5 if shape == "groups" else None
    chosen = np.arange(n) < size * (5 if shape == "groups" else 1)
    factors = []
    if shape == "hidden dummy":
        controls[:, 1] = rng.random(n) < 0.5
        controls[:, 2] = np.logical_xor(controls[:, 1], np.arange(n) < size + 6)
    elif shape == "crossed":
        controls = controls[:, :1]
        factors = [np.arange(n) % 45, rng.integers(40, size=n)]
    else:
        controls[chosen, 1] += rng.uniform(0, 4)
        factors = [np.arange(n) % 100] if shape == "panel" else []
    instruments = rng.normal(size=(n, 3 if shape == "instruments" else 1))
    instruments[chosen] = np.abs(instruments[chosen]) + 1.5
    noise = rng.normal(size=n)
    noise[chosen] = np.abs(noise[chosen]) + 2
    x = instruments.sum(axis=1) + (noise + rng.normal(size=n)) * (shape == "instruments")
    dummies = np.column_stack([controls, *map(one_hot, factors)])
    before, after = refit_all(dummies, x, instruments, noise, np.array([np.ones(n), 1 - chosen]))
    options = {"null": after + 1e-6 * (before - after), "factors": factors, "groups": groups}
    options["limit"] = size + 5
    if shape == "instruments":
        return size, lambda **more: iv_sign_bound(
            controls.T, x, instruments, noise, **options, **more
        )
    design = np.column_stack([x, controls])
    contrast = np.eye(design.shape[1])[0]
    return size, lambda **more: sign_bound(design, noise, contrast, **options, **more)


@pytest.mark.parametrize("shape", SHAPES)
def test_no_bound_passes_a_planted_set(shape):
    shares = []
    for seed in SEEDS:
        size, bound = planted(shape, seed)
        shares.append([bound(thorough=thorough) / size for thorough in (False, True)])
    print(shape, np.median(shares, axis=0), np.max(shares))
    assert np.max(shares) <= 1
    assert np.median(shares) > 0.2
