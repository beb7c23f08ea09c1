"""Quadratics that lie above max(0, offset + slope·s + s²) for |s| ≤ reach, row by row."""

from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats


class Parabolas(NamedTuple):
    """curvature·s² + slope·s, each to be lifted by a constant."""

    curvature: Floats
    slope: Floats
    chance: Floats  # of the hinge being positive, under the worst distribution of s


def fit_parabolas(
    offset: Floats, slope: Floats, reach: Floats, mean: Floats, variance: Floats
) -> Parabolas:
    """The shapes whose expectation is about least when s has this mean and variance.

    Only tightness rests on this choice: the caller lifts any shape until it is valid.
    """
    # Mirror s so that the hinge rises to the right.
    side = np.where(slope < 0, -1.0, 1.0)
    half, mean = np.abs(slope) / 2, mean * side
    right = offset + reach * (reach + 2 * half)
    left = offset + reach * (reach - 2 * half)
    depth = half**2 - offset

    with np.errstate(all="ignore"):
        # A parabola rests on zero at `foot` and touches the hinge at `touch`...
        centre = mean + half
        moment = variance + centre**2 + depth
        ratio = 2 * centre / (moment + np.sqrt(np.abs(moment**2 - 4 * centre**2 * depth)))
        foot, touch = ratio * depth - half, 1 / ratio - half
        inner = np.abs(touch) < reach
        # ...or at the right end, or at both ends.
        high, low = np.sqrt(np.maximum(right, 0)), np.sqrt(np.maximum(left, 0))
        one_end, both_ends = mean - variance / (reach - mean), reach * (low - high) / (low + high)
        foot = np.where(inner, foot, np.maximum(one_end, both_ends))
        touch = np.where(inner, touch, reach)
        curvature = (offset + touch * (touch + 2 * half)) / (touch - foot) ** 2
        linear = -2 * curvature * foot
        square = variance + (mean - foot) ** 2
        chance = np.where(
            inner | (one_end >= both_ends),
            square / (touch - foot) ** 2,
            (square + 2 * foot * (mean - foot)) / (reach**2 - foot**2),
        )
        # A hinge that is nearly always positive is followed, and bent up to zero at the left end.
        follow = (inner & (foot < -reach)) | (depth <= 0) | ((left >= 0) & (half >= reach))
        span = reach + mean + variance / (reach + mean)
        bend = np.maximum(-left, 0) / span**2
        curvature = np.where(follow, 1 + bend, curvature)
        linear = np.where(follow, 2 * half - 2 * bend * (span - reach), linear)
        missed = (left < 0) * variance / (variance + (reach + mean) ** 2)
        chance = np.where(follow, 1 - missed, chance)
        usable = np.isfinite(curvature + linear + chance) & (curvature >= 0)
    return Parabolas(
        np.where(usable, curvature, 0),
        np.where(usable, linear * side, 0),
        np.where(usable, chance.clip(0, 1), 1),
    )


def peak(curvature: Floats, slope: Floats, reach: Floats) -> Floats:
    """The maximum of curvature·s² + slope·s over |s| ≤ reach."""
    slope = np.abs(slope)
    inside = slope < -2 * curvature * reach
    where = np.divide(slope, -2 * curvature, out=reach.copy(), where=inside)
    return where * (slope + curvature * where)
