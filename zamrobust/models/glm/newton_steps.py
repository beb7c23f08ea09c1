"""Newton's method for a concave likelihood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.models.glm.families import Family, Terms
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
_STALE, _CURRENT = 0.02, 1e-8
# Over a shorter step the curvature changes by less than a factor of two.
_SHORT = 0.5


@dataclass(frozen=True, eq=False)
class Point:
    coordinates: Floats
    index: Floats
    terms: Terms


class Step(NamedTuple):
    point: Point
    information: InformationMatrix
    change: Floats
    """The move in the index that Newton's method proposes there."""
    length: float
    """The largest move of a kept row, in the family's strides. Zero at the maximum alone."""


class Newton:
    """The likelihood of the rows that have weight.

    Under separation it levels off while the index keeps moving, so convergence is judged by the
    index.
    """

    def __init__(
        self,
        family: Family,
        outcome: Floats,
        factors: Sequence[Grouping],
        weights: Floats,
        axes: Floats,
    ) -> None:
        self._family, self._outcome, self._factors, self._axes = family, outcome, factors, axes
        self._weights, self._ignored = weights, np.flatnonzero(weights == 0)

    def _weighted(self, values: Floats) -> Floats:
        values = self._weights * values
        values[self._ignored] = 0
        return values

    def _length(self, change: Floats, index: Floats) -> float:
        strides = change / self._family.stride(index)
        strides[self._ignored] = 0
        return float(max(strides.max(), -strides.min()))

    def point(self, coordinates: Floats, index: Floats) -> Point:
        return Point(coordinates, index, self._family.terms(self._outcome, index))

    def information(self, at: Point, like: InformationMatrix | None = None) -> InformationMatrix:
        return InformationMatrix(self._axes, self._factors, self._weighted(at.terms.observed), like)

    def warm_start(self, point: Point, borrowed: InformationMatrix) -> tuple[Point, bool]:
        """Steps from the maximum on more rows with its own information, and whether they arrived.

        Those rows only add curvature, so a short step cannot overshoot. Few rows add little, and
        then each step gains about three digits with no new factorisation.
        """
        previous = None
        while True:
            step, change = borrowed.solve(self._weighted(point.terms.score), borrowed.step_error)
            length = self._length(change, point.index)
            if length < _SHORT:
                point = self.point(point.coordinates + step, point.index + change)
            rate = length / previous if previous else length
            if not rate < _STALE:
                return point, False
            if (length * rate if previous else length) <= _CURRENT:
                return point, True
            previous = length

    def steps(self, point: Point, information: InformationMatrix) -> Iterator[Step]:
        """The steps to the maximum. They end early if the likelihood is flat, or no step gains."""
        scores, settled, drift = self._weighted(point.terms.score), False, 0.0
        for _ in range(_MOST_STEPS):
            if drift > (_CURRENT if settled else _STALE * information.is_costly):
                information, drift = self.information(point, information), 0.0
            if not information.weakest:
                return
            if settled:
                yield Step(point, information, scores[:0], 0.0)
                return
            error = information.step_error
            step, change = information.solve(scores, error)
            gain, length = scores @ change, self._length(change, point.index)
            if length:
                yield Step(point, information, change, length)
            settled = length * (length + drift + error) <= _TOLERANCE
            for _ in range(_MOST_HALVINGS):
                moved = self.point(point.coordinates + step, point.index + change)
                if settled:
                    break
                scores = self._weighted(moved.terms.score)
                # Going past the peak is safe only where the curvature has hardly changed.
                if scores @ change >= (-0.5 * gain if length < _SHORT else 0):
                    break
                step, change, length, gain = step / 2, change / 2, length / 2, gain / 2
            else:
                return
            point, drift = moved, drift + length
