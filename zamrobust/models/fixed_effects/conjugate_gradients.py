"""Preconditioned conjugate gradients, on several columns at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats, ratio


class Iterate(NamedTuple):
    solution: Floats
    left: Floats
    """The residual."""
    sizes: Floats
    """Each column's squared residual, in the preconditioner's metric."""
    step: int


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    sums: Floats,
    unsolved: Callable[[Iterate], Bools],
    most_steps: int,
) -> Iterate | None:
    """Solves `times(solution) = sums`. None if any column is still `unsolved` at the end."""
    solution, direction, left = np.zeros_like(sums), np.zeros_like(sums), sums.copy()
    before: Floats = np.zeros(sums.shape[1])
    active = np.ones(sums.shape[1], dtype=bool)
    for step in range(most_steps + 1):
        guess = precondition(left)
        now = Iterate(solution, left, np.einsum("ij,ij->j", left, guess), step)
        active &= unsolved(now)
        if not active.any():
            return now
        sizes = now.sizes * active
        direction, before = guess + ratio(sizes, before) * direction, sizes
        image = times(direction)
        length = ratio(sizes, np.einsum("ij,ij->j", direction, image))
        solution += length * direction
        left -= length * image
    return None
