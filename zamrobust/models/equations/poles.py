"""Finds a pole in a function that is known only by its values."""

from collections.abc import Callable

import numpy as np

from zamrobust.arrays import Floats

# These end within 1e-13 of the move from a pole, where the value far exceeds those at the ends.
_HALVINGS = 45
_BLOW_UP = 1e3


@np.errstate(all="ignore")
def crosses_pole(function: Callable[[Floats], float], origin: Floats, move: Floats) -> bool:
    """Whether the function passes through infinity on a straight move from the origin.

    Bisection closes in on where it passes the value halfway between. That is a root or a pole.
    """
    start, end = function(origin), function(origin + move)
    middle, low, high = (start + end) / 2, 0.0, 1.0
    for _ in range(_HALVINGS):
        at = (low + high) / 2
        gap = function(origin + at * move) - middle
        if not np.isfinite(gap):
            return bool(np.isinf(gap))
        low, high = (at, high) if (gap > 0) == (start > middle) else (low, at)
    return bool(abs(gap) > _BLOW_UP * max(abs(start), abs(end)))
