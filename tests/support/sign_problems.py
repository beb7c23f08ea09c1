"""Small regressions whose least sign-flipping set is known from a refit of every subset."""

from typing import NamedTuple

import numpy as np
from support.brute_force import kept_masks, one_hot

from zamrobust.bounds.budget import Budget
from zamrobust.bounds.check.sign.regression import WeightedRegression, split_contrast
from zamrobust.bounds.find.sign.method import sign_count
from zamrobust.bounds.find.sign.workspace import Workspace

KINDS = "plain leverage ties dummies collinear factor two_way contrast iv groups".split()  # noqa: SIM905
DEEPEST = 4


class Problem(NamedTuple):
    design: np.ndarray
    contrast: np.ndarray
    outcome: np.ndarray
    instruments: np.ndarray | None
    null: float
    options: dict
    minimum: int
    """Or one past the deepest size tried."""


def refit_all(controls, regressor, instruments, outcome, weights):
    """The 2SLS coefficient for each line of `weights`, by Gram-Schmidt. NaN if not estimable."""
    columns = np.column_stack([controls, instruments, regressor, outcome])
    work = columns.T[:, None, :] * np.sqrt(weights)
    before = np.linalg.norm(work, axis=2)
    above = below = 0
    for j in range(len(work) - 2):
        length = np.linalg.norm(work[j], axis=1)
        unit = work[j] / np.where(length > 1e-10 * before[j], length, np.inf)[:, None]
        parts = np.einsum("csn,sn->cs", work[j + 1 :], unit)
        work[j + 1 :] -= parts[..., None] * unit
        if j >= controls.shape[1]:
            above, below = above + parts[-2] * parts[-1], below + parts[-2] ** 2
    return above / np.where(below > 1e-22 * before[-2] ** 2, below, np.nan)


def just_crossing(rng, estimates, sizes, deepest):
    """The sharpest null: the best set of some size only just crosses it."""
    reachable = estimates[sizes <= rng.integers(2, deepest + 1)]
    extreme = rng.choice([np.nanmin(reachable), np.nanmax(reachable)])
    return extreme + 1e-5 * (estimates[0] - extreme)


def least_flipping(estimates, sizes, null):
    flipped = (estimates - null) * (estimates[0] - null) < 0
    return int(sizes[flipped].min(initial=sizes.max() + 1))


def draw(kind, seed, *, grouped=False, instruments=0, sharp=True, deepest=DEEPEST):
    rng = np.random.default_rng([KINDS.index(kind), seed])
    grouped, instruments = grouped or kind == "groups", instruments or int(kind == "iv")
    n = int(rng.integers(12, 17)) * (3 if grouped else 1)
    x = rng.normal(size=n) if rng.random() < 0.5 else rng.permutation(n) % 2 * 1.0
    controls = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])[:, : rng.integers(4)]
    noise = rng.standard_t(rng.choice([2, 30]), size=n)
    factors, groups = [], None
    if kind == "leverage":
        spike = rng.normal(size=n) * np.where(np.arange(n) < 2, 1, 10 ** rng.uniform(-4, -0.3))
        sparse = rng.normal(size=n) * (rng.random(n) < 0.2)
        controls = np.column_stack([controls[:, :1], spike, sparse][: rng.integers(2, 4)])
    elif kind == "ties":
        x, controls, noise = np.round(x), np.round(controls), np.sign(noise)
    elif kind == "dummies":
        levels = one_hot(rng.choice(4, size=n, p=[0.1, 0.15, 0.25, 0.5]))
        rare = rng.random(n) < 0.15
        controls = np.column_stack([controls[:, :2], levels[:, rng.integers(2) :], rare])
    elif kind == "collinear":
        base = rng.normal(size=n)
        twin = 3 * base + rng.normal(size=n) * rng.choice([0, 1e-6, 1e-4, 1e-2])
        controls = np.column_stack([controls[:, :1], base, twin])
        x = x + base * 10 ** rng.uniform(-1, 2)
    elif kind in ("factor", "two_way") or (kind in ("iv", "groups") and seed % 2):
        factors = [rng.choice(4, size=n, p=[0.1, 0.2, 0.3, 0.4])]
        factors += [rng.permutation(n) % 2] * (kind == "two_way")
        controls = controls[:, :2]
    if grouped:
        groups = rng.permutation(n) % (n // 3)
        factors = [groups] if kind == "groups" and seed % 4 == 3 else factors
    weights = np.ones(n)
    if rng.random() < 0.4:
        weights = rng.lognormal(sigma=rng.choice([0.3, 1.5]), size=n) * (rng.random(n) > 0.05)
    excluded = x[:, None]
    if instruments:
        more = rng.normal(size=(n, instruments - 1))
        more = more > 0.8 if rng.random() < 0.3 else more
        excluded = np.column_stack([x, more, *[2 * x] * (instruments > 2 and seed % 5 == 0)])
        x = x + more @ rng.normal(size=instruments - 1) * rng.choice([0, 0.5])
        x = x + rng.uniform(0.02, 0.4) * (noise + rng.normal(size=n))
        noise = noise + more.sum(axis=1) * rng.choice([0, 0, 2])
    y = x + noise * rng.choice([0.05, 0.2, 0.5]) + controls @ rng.normal(size=controls.shape[1])

    masks = kept_masks(n // 3 if grouped else n, deepest)
    sizes = (1 - masks).sum(axis=1)
    kept = weights * (masks[:, groups] if grouped else masks)
    dummies = np.column_stack([controls, *map(one_hot, factors)])
    estimates = refit_all(dummies, x, excluded, y, kept)
    null = 0.0
    if sharp and np.isfinite(estimates[0]):
        null = just_crossing(rng, estimates, sizes, deepest)

    design = np.column_stack([x, controls])
    contrast = np.eye(design.shape[1])[0]
    if kind == "contrast" and not instruments:
        mixing = rng.normal(size=(len(contrast),) * 2)
        mixing = np.column_stack([mixing, 0.3 * mixing[:, -1]])[:, : len(contrast) + seed % 2]
        design, contrast = design @ mixing, mixing[0]
    options = {"weights": weights, "factors": factors, "groups": groups}
    minimum = least_flipping(estimates, sizes, null)
    return Problem(design, contrast, y, excluded if instruments else None, null, options, minimum)


def draw_crossed(seed):
    """Two crossed factors with few levels, some of them tiny, and a few rows that matter."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(44, 60))
    shares = rng.dirichlet(np.full(int(rng.integers(3, 6)), rng.choice([2, 50])))
    factors = [rng.choice(len(shares), size=n, p=shares), rng.permutation(n) % rng.integers(2, 4)]
    if seed % 7 == 0:
        factors[0][-2:], factors[1][-2:] = 6, 6  # a part of the graph by itself
    x = rng.choice([-1.0, 1.0], size=n)
    controls = rng.uniform(size=(n, int(seed % 4 == 0)))
    weights = rng.lognormal(sigma=rng.choice([0, 0.3]), size=n)
    y = x + 0.1 * rng.normal(size=n) + controls.sum(axis=1) + np.sin(factors[0]) + factors[1]
    y[:2] += x[:2] * rng.choice([0, 5, 20])
    masks = kept_masks(n, 2)
    sizes, dummies = (1 - masks).sum(axis=1), np.column_stack([controls, *map(one_hot, factors)])
    estimates = refit_all(dummies, x, x[:, None], y, weights * masks)
    null = just_crossing(rng, estimates, sizes, 2)
    design = np.column_stack([x, controls])
    options = {"weights": weights, "factors": factors, "groups": None}
    minimum = least_flipping(estimates, sizes, null)
    return Problem(design, np.eye(design.shape[1])[0], y, None, null, options, minimum)


def sign_bound(design, outcome, contrast, *, null=0.0, limit, thorough=True, **options):
    """The bound for a contrast of a raw design. The options are weights, factors and groups."""
    columns = split_contrast(np.asarray(design, dtype=float), np.asarray(contrast, dtype=float))
    workspace = Workspace(WeightedRegression(outcome, *columns, **options))
    return 1 + sign_count(workspace, null, limit - 1, Budget(thorough))


def iv_sign_bound(exog, endog, instruments, outcome, *, null=0.0, limit, thorough=True, **options):
    """The same in 2SLS. `exog` gives the other regressors column by column."""
    instruments = list(np.reshape(instruments, (len(endog), -1)).T)
    regression = WeightedRegression(outcome, endog, list(exog), instruments=instruments, **options)
    return 1 + sign_count(Workspace(regression), null, limit - 1, Budget(thorough))
