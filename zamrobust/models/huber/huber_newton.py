"""Newton's method for Huber's loss, with the cutoff tied to the median absolute residual."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from zamrobust.arrays import Floats
from zamrobust.errors import NotConvergedError
from zamrobust.models.algebra.qr import weighted_gram

QUARTILE = float(ndtri(0.75))
# Newton's steps converge within dozens or cycle. Reweighting always gains, but only linearly.
_NEWTON_STEPS, _REWEIGHTED_STEPS, _MOST_STEPS = 60, 300, 2000
# A cutoff below this share of the mean least-squares residual counts as zero.
_ZERO_SCALE = 1e-10


def _descend(
    axes: Floats,
    residuals: Floats,
    weights: Floats,
    cutoff_at: Callable[[Floats], float],
    steps: int,
    reweighted: bool = False,
) -> tuple[Floats, Floats]:
    """The move along `axes` that zeroes the gradient, and the residuals after it.

    The steps are Newton's, or those of iteratively reweighted least squares.
    """
    move: Floats = np.zeros(len(axes))
    inverse: Floats = np.eye(len(axes))
    keep = weights > 0
    # A trace of the outliers' weight keeps directions without inliers solvable.
    refresh, last_length, trace = True, np.inf, 1.0 if reweighted else 0.02
    for _ in range(steps):
        cutoff = cutoff_at(residuals)
        gradient = axes @ (weights * np.clip(residuals, -cutoff, cutoff))
        length = float(np.linalg.norm(gradient))
        if length <= 1e-10 * cutoff:
            return move, residuals
        if refresh or reweighted:
            sizes = np.abs(residuals)
            shares = np.where(sizes <= cutoff, 1, trace * cutoff / np.maximum(sizes, cutoff))
            gram = weighted_gram(axes.T, weights * shares)
            inverse = np.linalg.inv(gram + 1e-15 * np.eye(len(axes)))
        step = inverse @ gradient
        change = keep * (step @ axes)
        # Halve a step that overshoots the minimum along its line by much.
        while weights * np.clip(residuals - change, -cutoff, cutoff) @ change < -0.5 * (
            gradient @ step
        ):
            step, change = step / 2, change / 2
        move, residuals = move + step, residuals - change
        refresh, last_length = length > 0.5 * last_length, length
    raise NotConvergedError(f"The Huber fit did not converge in {steps} steps.")


def _median(values: Floats, weights: Floats | None) -> float:
    """That of the values repeated by their weights. It may reorder `values`."""
    if weights is None:
        # NumPy selects one rank several times faster than the two that `np.median` asks for.
        middle = len(values) // 2
        values.partition(middle)
        lower = values[middle] if len(values) % 2 else values[:middle].max()
        return float((lower + values[middle]) / 2)
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    # Where the weights split in half exactly, the two middle values are averaged.
    middle = np.searchsorted(below, below[-1] * np.array([0.5 - 1e-11, 0.5 + 1e-11]))
    return float(values[order[middle]].mean())


def minimize(
    axes: Floats, residuals: Floats, weights: Floats, tuning: float
) -> tuple[Floats, float, bool]:
    """The move from least squares to Huber's solution, its cutoff, and whether the scale is zero.

    `axes` are orthonormal under the `weights`, which are zero for dropped rows. Every test is
    relative to the scale, so units do not matter.
    """
    keep = weights > 0
    unequal = weights[keep] if np.ptp(weights[keep]) else None
    floor = _ZERO_SCALE * np.abs(residuals[keep]).mean()

    def cutoff_at(residuals: Floats) -> float:
        median = _median(np.abs(residuals[keep]), unequal)
        return float(max(tuning * median / QUARTILE, floor))

    # Newton's steps are fast, but may cycle as the cutoff moves. Reweighting is what RLM does.
    for steps, reweighted in ((_NEWTON_STEPS, False), (_REWEIGHTED_STEPS, True)):
        with suppress(NotConvergedError):
            move, last = _descend(axes, residuals, weights, cutoff_at, steps, reweighted)
            return move, cutoff_at(last), cutoff_at(last) <= floor

    # For a fixed cutoff the loss is convex, and the cutoff that it implies is continuous.
    # So a cutoff that implies itself can be bracketed.
    move, cutoff = np.zeros(len(axes)), cutoff_at(residuals)

    def excess(cutoff: float) -> float:
        nonlocal move, residuals
        step, residuals = _descend(axes, residuals, weights, lambda _: cutoff, _MOST_STEPS)
        move = move + step
        return cutoff_at(residuals) / cutoff - 1

    gap = excess(cutoff)
    while abs(gap) > 1e-9:
        ratio = max(1 + gap, 1.1) if gap > 0 else min(1 + gap, 0.9)
        before, gap_before, cutoff = cutoff, gap, max(cutoff * ratio, floor)
        gap = excess(cutoff)
        if abs(gap) > 1e-9 and gap * gap_before < 0:
            cutoff = brentq(excess, before, cutoff, xtol=1e-12 * cutoff, disp=False)
            excess(cutoff)
            break
    return move, cutoff, cutoff <= 1.01 * floor
