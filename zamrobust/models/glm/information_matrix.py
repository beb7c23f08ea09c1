"""A likelihood's information matrix, with any absorbed effects eliminated from it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints, ratio
from zamrobust.errors import NotConvergedError
from zamrobust.models.algebra.qr import squared_lengths, weighted_gram
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.groups.grouping import Grouping

# An eigenvalue below this share of the largest is rounding, so the likelihood is flat that way.
_FLATTEST = 1e-13
# Each Newton step corrects the last one's error, so four digits of it are enough.
_ROUGH = 1e-4


class InformationMatrix:
    """H = Σ curvature × xx′, where a row's x holds its `axes` and its levels' dummies.

    `self.axes` is what the effects leave of the axes, and `matrix` is their block of H. An
    `earlier` matrix, of the same rows, lends its work on the effects.
    """

    def __init__(
        self,
        axes: Floats,
        factors: Sequence[Grouping],
        curvatures: Floats,
        earlier: "InformationMatrix | None" = None,
    ) -> None:
        self._curvatures, self.absorber, self._size = curvatures, None, 0.0
        if factors and np.isfinite(curvatures.sum()):
            like = earlier.absorber if earlier else None
            self.absorber = Absorber(factors, curvatures, like=like)
            self._size = float((curvatures @ np.square(axes)).max())
            axes = self.absorber.residualize(axes)
        self.axes, self.matrix = axes, weighted_gram(axes, curvatures)
        if not np.isfinite(self.matrix).all():
            raise NotConvergedError("The fit has diverged: some fitted means are impossible.")
        self._values, self._vectors = np.linalg.eigh(self.matrix)

    @property
    def weakest(self) -> float:
        """The least eigenvalue of `matrix`, or zero if that is only rounding."""
        least = float(self._values[0])
        return least if least > _FLATTEST * max(self._values[-1], self._size) else 0.0

    @property
    def is_costly(self) -> bool:
        """Whether computing it takes several times as long as solving with it."""
        return self.absorber is not None or len(self.matrix) > 12

    @property
    def step_error(self) -> float:
        """The share by which a Newton step should be left inexact, since that saves work."""
        return _ROUGH if self.absorber and self.absorber.guided else 0.0

    def inverse(self, moment: Floats) -> Floats:
        """The axes' block of H⁻¹, times `moment`."""
        return np.asarray(self._vectors @ (moment @ self._vectors / self._values))

    def solve(self, loads: Floats, precision: float = 0.0) -> tuple[Floats, Floats]:
        """H⁻¹ Σ load × x: its coordinates along the axes, and its product with each row's x."""
        coordinates = self.inverse(loads @ self.axes)
        values = self.axes @ coordinates
        if self.absorber:
            working = ratio(loads, self._curvatures)[:, None]
            values += self.absorber.effects(working, precision).fitted()[:, 0]
        return coordinates, values

    @cached_property
    def _whitening(self) -> Floats:
        return np.asarray(self._vectors / np.sqrt(self._values))

    def leverage(self, rows: Ints, curvatures: Floats) -> Floats:
        """The hat values of these rows, if they had these curvatures."""
        hats = squared_lengths(self.axes[rows], self._whitening) * curvatures
        return hats + self.absorber.leverage(rows, curvatures) if self.absorber else hats
