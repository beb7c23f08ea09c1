"""The derivative of a design's column in one variable, row by row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats
from zamrobust.errors import UnsupportedModelError

# In a central difference, this relative step balances rounding against curvature.
_STEP = 1e-5


class Column(NamedTuple):
    """A column of the design, or the offset, as a function of one variable's values."""

    name: str
    at: Callable[[pd.Series], Floats]
    is_plain: bool = False
    """Whether the variable enters untransformed: as a number, or as a factor."""


def require_row_wise(column: Column, values: pd.Series) -> None:
    """Refuse a column such as x − mean(x), in which a row's value depends on the other rows."""
    moved = np.random.default_rng(0).random(len(values)) < 0.5
    rows = np.where(moved, np.argmax(values.to_numpy() != values.iloc[0]), np.arange(len(values)))
    changed = values.iloc[rows].set_axis(values.index)
    if not np.allclose(column.at(values)[~moved], column.at(changed)[~moved], rtol=1e-9, atol=0):
        raise UnsupportedModelError(
            f"In {column.name}, a row's value depends on the other rows. Write numbers in place of "
            "means and the like, or use center() or scale()."
        )


def _line_slopes(function: Callable[[Floats], Floats], x: Floats) -> Floats | None:
    """The exact slopes, if the function is a straight line in every row."""
    low, high = x.min(), x.max()
    first, last = (function(np.full(len(x), end)) for end in (low, high))
    slopes, rounding = (last - first) / (high - low), 1e-12 * (np.abs(first) + np.abs(last))
    between = np.random.default_rng(0).uniform(low, high, len(x))
    for at in (x, between):
        if not (np.abs(first + slopes * (at - low) - function(at)) <= rounding).all():
            return None
    return np.asarray(slopes) if np.isfinite(slopes).all() else None


def _parabola_slopes(function: Callable[[Floats], Floats], x: Floats, size: float) -> Floats:
    """Slopes from three nearby points, all in the range of x: a spline is undefined outside it."""
    low, high, spread = x.min(), x.max(), float(x.std())
    steps = size * np.clip(np.abs(x), 0 if low > 0 else 0.1 * min(spread, 1), spread)
    centres = np.clip(x, low + steps, high - steps)
    below, at, above = (function(np.clip(centres + k * steps, low, high)) for k in (-1, 0, 1))
    bend = (above - 2 * at + below) / steps**2
    return np.asarray((above - below) / (2 * steps) + (x - centres) * bend)


def _smooth_slopes(function: Callable[[Floats], Floats], x: Floats) -> Floats | None:
    """The numerical slopes; None if they depend on the size of the step, as at a jump."""
    fine, coarse = (_parabola_slopes(function, x, size * _STEP) for size in (1, 4))
    return fine if np.abs(fine - coarse).mean() <= 1e-4 * np.abs(fine).mean() else None


@np.errstate(all="ignore")
def column_slopes(column: Column, values: pd.Series) -> Floats:
    x = values.to_numpy(float)

    def function(at: Floats) -> Floats:
        return column.at(pd.Series(at, values.index, name=values.name))

    if column.is_plain:
        return function(np.ones(len(x)))
    if (exact := _line_slopes(function, x)) is not None:
        return exact
    slopes = _smooth_slopes(function, x)
    if slopes is not None and not slopes.any():
        # One piece of a spline may be flat at all the rows of a group. A step is flat anywhere.
        elsewhere = _smooth_slopes(function, np.random.default_rng(0).permutation(x))
        slopes = slopes if elsewhere is not None and elsewhere.any() else None
    if slopes is None:
        raise UnsupportedModelError(
            f"{column.name} has no derivative in {values.name} at some rows, or moves only in "
            "steps. Ask for a discrete change, with change=(before, after)."
        )
    return slopes
