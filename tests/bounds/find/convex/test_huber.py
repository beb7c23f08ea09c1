"""Huber's general bound against planted sets, in samples large enough for it to say something."""

import os

import numpy as np
import pytest
import statsmodels.api as sm
from support.convex import Regression

from zamrobust.bounds.find.convex.huber_knots import GeneralHuber

SEEDS = range(80 if os.environ.get("ZAMROBUST_FULL_SWEEP") else 4)
ROWS, QUARTILE, CRITICAL = 1200, 0.6744897501960817, 1.959964


def sample(seed):
    """Every other sample has groups, and every other pair a rare dummy in the last column."""
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, 1 + seed % 3))])
    if seed % 5 == 1:
        design[:, 1] = design[:, 1] > 0.5
    if seed % 7 > 3:
        design[:, -1] = np.exp(design[:, -1] / 2)
    rare = np.arange(ROWS) % 97 == 0 if seed % 4 > 1 else np.zeros(ROWS, dtype=bool)
    if rare.any():
        design = np.column_stack([design, rare])
    noise = rng.standard_t(3, ROWS) if seed % 3 else rng.exponential(size=ROWS) * 2
    return design, design[:, 1] + noise, np.arange(ROWS) // (1 + 2 * (seed % 2))


def without_largest(values, units, count):
    return ~np.isin(units, np.argsort(-np.bincount(units, values))[:count])


def refit(design, outcome, kept, tuning):
    used = design[kept].any(axis=0)
    model = sm.RLM(outcome[kept], design[kept][:, used], sm.robust.norms.HuberT(tuning))
    return model.fit(conv="coefs", tol=1e-11, maxiter=500), used


def bound(design, outcome, units, tuning, name, null, most):
    contrast, ones = np.eye(design.shape[1])[1], np.ones(ROWS)
    options = (units, units, "nonrobust", False, False, tuning)
    regression = Regression("huber", design, outcome, contrast, 0 * ones, ones, *options)
    return regression.bound(regression.fitted(), name, null, most, True, GeneralHuber)


@pytest.mark.parametrize("end", [0, -1])
def test_no_bound_passes_a_planted_set_that_only_just_crosses(end):
    shares = []
    for seed in SEEDS:
        design, outcome, units = sample(seed)
        size, tuning, side = (
            (20, 30, 45)[seed % 3],
            (1.345, 1, 2)[seed // 2 % 3],
            (-1) ** (seed // 3),
        )
        kept = units >= 0
        for _ in range(3):
            fit, used = refit(design, outcome, kept, tuning)
            columns, cutoff = design[:, used], tuning * fit.scale
            residuals = outcome - columns @ fit.params
            inliers = columns[kept & (np.abs(residuals) < cutoff)]
            effects = residuals.clip(-cutoff, cutoff) * (
                columns @ np.linalg.pinv(inliers.T @ inliers)[1]
            )
            kept = without_largest(-side * effects, units, size)
        fit, _ = refit(design, outcome, kept, tuning)
        null = fit.params[1] - side * (end * CRITICAL + 1e-7) * fit.bse[1]
        name = "significance" if end else "sign"
        shares.append(bound(design, outcome, units, tuning, name, null, 2 * size) / size)
    assert 0.15 < np.median(shares) <= max(shares) <= 1


def test_no_bound_passes_a_set_that_collapses_the_scale():
    rng, exact = np.random.default_rng(0), np.arange(ROWS) < ROWS // 2 - 10
    design = np.column_stack([np.ones(ROWS), rng.normal(size=ROWS)])
    outcome = np.where(exact, 0, 0.3 * design[:, 1] + rng.normal(size=ROWS))
    units = np.arange(ROWS)
    size = next(
        size
        for size in range(10, 400, 10)
        if refit(design, outcome, units < ROWS - size, 1)[0].params[1] < 1e-4
    )
    assert refit(design, outcome, units >= 0, 1)[0].params[1] > 1e-3
    assert bound(design, outcome, units, 1, "sign", 1e-4, 400) <= size
