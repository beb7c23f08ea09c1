"""Newton's method for a concave likelihood."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.models.glm.families import Terms
from zamrobust.models.glm.information_matrix import InformationMatrix
from zamrobust.models.groups.grouping import Grouping

# Even a start that is far out, where a step gains only a factor of e, needs fewer.
_MOST_STEPS = 100
# After this many, the step is below the rounding of the index.
_MOST_HALVINGS = 60
# The error left in the index, which is about the last step's length times the information's error.
_TOLERANCE = 1e-12
# A costly information matrix serves until the index has moved this far: each step then still gains
# about two digits. The one at the maximum must be up to date.
_STALE, _CURRENT = 0.02, 1e-10


@dataclass(frozen=True, eq=False)
class Point:
    coordinates: Floats
    index: Floats
    terms: Terms


class Step(NamedTuple):
    point: Point
    information: InformationMatrix
    change: Floats | None
    """The move in the index that Newton's method proposes there; None at the maximum."""


def newton_steps(
    axes: Floats,
    factors: Sequence[Grouping],
    weights: Floats,
    start: Point,
    terms_at: Callable[[Floats], Terms],
    stride: Callable[[Floats], Floats | float],
) -> Iterator[Step]:
    """The steps to the maximum. They end early if the likelihood is flat, or no step gains.

    Under separation the likelihood levels off while the index keeps moving, so convergence is
    judged by the index. Rows of zero weight are ignored.
    """
    coordinates, index, terms = start.coordinates, start.index, start.terms
    ignored, settled, drift, allowed = np.flatnonzero(weights == 0), False, 0.0, 0.0
    information = None

    def weighted(values: Floats) -> Floats:
        values = weights * values
        values[ignored] = 0
        return values

    scores = weighted(terms.score)
    for _ in range(_MOST_STEPS):
        if information is None or drift > (_CURRENT if settled else allowed):
            information = InformationMatrix(axes, factors, weighted(terms.observed), information)
            drift = 0.0
            if information.is_flat:
                return
            allowed = _STALE * information.is_costly
        point = Point(coordinates, index, terms)
        if settled:
            yield Step(point, information, None)
            return
        error = information.step_error
        step, change = information.solve(scores, error)
        gain = scores @ change
        yield Step(point, information, change)
        strides = np.abs(change)
        strides /= stride(index)
        strides[ignored] = 0
        length = strides.max()
        settled = length * (length + drift + error) <= _TOLERANCE
        for _ in range(_MOST_HALVINGS):
            moved = index + change
            terms = terms_at(moved)
            scores = weighted(terms.score)
            slope = scores @ change
            # Going past the peak is safe only where the curvature has hardly changed.
            if settled or slope >= (-0.5 * gain if length < 0.5 else 0):
                break
            step, change, length, gain = step / 2, change / 2, length / 2, gain / 2
        else:
            return
        coordinates, index, drift = coordinates + step, moved, drift + length
