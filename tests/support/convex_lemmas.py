"""Small problems for the convex checkers, and the true values that their lemmas bound."""

from dataclasses import replace
from functools import cache

import numpy as np
from support.convex import BINARY, Regression, mean_and_slope

from zamrobust.bounds.check.convex.huber_problem import HuberProblem
from zamrobust.bounds.check.convex.likelihood_problem import LikelihoodProblem
from zamrobust.bounds.check.convex.thresholds import TargetMissed
from zamrobust.question.targets import named_target


@cache
def small(kind, rows, controls=1, group=1, cell=0, errors="nonrobust", cluster=1, seed=0):
    """A regression and its estimand. The first `cell` rows have a dummy, and x is column 0.

    The controls are a constant and then normal. Units and clusters are runs of so many rows.
    """
    rng, index = np.random.default_rng(seed), np.arange(rows)
    columns = [rng.normal(size=rows), np.ones(rows), *rng.normal(size=(2, rows))][: 1 + controls]
    design = np.column_stack(columns + [1.0 * (index < cell)] * bool(cell))
    mean = mean_and_slope("gaussian" if kind == "huber" else kind, 0.4 * design[:, 0])[0]
    weights = np.ones(rows) if kind == "huber" else rng.uniform(0.5, 1.5, rows)
    if kind in BINARY:
        outcome = 1.0 * rng.binomial(1, mean)
    elif kind in ("gaussian", "huber"):
        outcome = mean + rng.standard_t(4, rows)
    else:
        outcome = rng.poisson(3 * mean) + 0.5 * (kind == "gamma")
    if cell and kind not in ("huber", "gaussian", "gamma"):
        outcome[:4] = 0, 1, 1, 0
    arrays = (design, outcome, np.eye(design.shape[1])[0], np.zeros(rows), weights)
    options = (index // group, index // cluster, errors, True, bool(seed % 2))
    regression = Regression(kind, *arrays, *options)
    return regression, regression.fitted()


def problem_of(kind, rows, controls=1, group=1, cell=0, *others, **options):
    """The checkers' problem for a `small` regression, and its frames with the dummy as a cell."""
    regression, estimand = small(kind, rows, controls, group, cell, *others, **options)
    problem = (HuberProblem if kind == "huber" else LikelihoodProblem)(
        estimand, regression.dropping()
    )
    return problem, problem.design.frames(1 * (np.arange(rows) < cell))


def claim_of(problem, name, null):
    return TargetMissed(problem, named_target(name, problem.estimand.full, 0.95, null))


def directions(width, count=24):
    """Unit vectors that are spread over the sphere."""
    if width <= 1:
        return np.array([[1.0], [-1.0]])[:, :width]
    if width == 2:
        angles = np.arange(count) * 2 * np.pi / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
    points = np.random.default_rng(0).normal(size=(3 * count, width))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def ball_points(width):
    return np.concatenate([directions(width) * share for share in (1, 0.5, 0.01)])


def blurred(frame, size, rng):
    """The frame as if rounding had moved each z by `size` times a typical length."""
    moves = rng.normal(size=frame.rows.shape)
    error = size * frame.lengths.mean()
    moves *= error / np.linalg.norm(moves, axis=1, keepdims=True).clip(1e-300)
    return replace(frame, rows=frame.rows + moves, error=frame.error + error)


def with_cells(frame):
    """The columns of a frame, and an indicator for each cell."""
    return np.column_stack([frame.rows, frame.cells.codes[:, None] == range(1, frame.cells.count)])


def roots(slopes, columns, keep, steps=25):
    """For each line of `keep`, the coefficients at which Σ ψ·column is zero on the kept rows."""
    shifts = np.zeros((len(keep), columns.shape[1]))
    for _ in range(steps):
        score, weights = (keep * part for part in slopes(shifts @ columns.T))
        gram = (columns.T * weights[:, None]) @ columns + 1e-12 * np.eye(columns.shape[1])
        step = np.linalg.solve(gram, (score @ columns)[..., None])[..., 0]
        shifts += step / np.maximum(np.abs(step @ columns.T).max(axis=1, keepdims=True), 1)
        if np.abs(step).max(initial=0) < 1e-9:
            break
    return shifts


def huber_slopes(residuals, cutoff):
    """For `roots`, in units of the cutoff. Outliers keep some weight, so that steps are short."""

    def slopes(shifts):
        left = residuals / cutoff - shifts
        return left.clip(-1, 1), np.where(np.abs(left) < 1, 1, 0.3 / np.abs(left).clip(1))

    return slopes


def worst_masks(units, values, count):
    """For each line of the rows' values, the rows outside the `count` units with the largest."""
    masks = np.ones((len(values), units.count))
    for mask, line in zip(masks, values, strict=True):
        mask[np.argsort(-units.sums(line))[:count]] = 0
    return masks[:, units.codes]


def close_below(truth, bound, share):
    """The bound holds, and the truth reaches this share of it."""
    assert np.all(truth <= bound)
    assert np.max(truth / bound) >= share
