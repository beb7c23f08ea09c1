"""The contract of a derived quantity: a smooth function φ(β, w) of contrasts and row weights."""

from abc import ABC, abstractmethod

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.models.contrasts import Contrasts, JointFit
from zamrobust.models.row_arrays import HoldsRowArrays

Crossings = list[tuple[Floats, float]]
"""Weighted sums of the contrasts, each with a value, of which at least one must be crossed."""


class Tangent(HoldsRowArrays):
    """φ at one refit, where it equals `offset + gradient @ estimates`."""

    offset: float = 0.0
    gradient: Floats
    denominators: tuple[float, ...] = ()

    def bend(self, direction: Floats) -> Floats:
        """The Hessian in β, times the direction."""
        return np.zeros(len(direction))

    def value_scores(self) -> Floats | float:
        """The derivative of φ in each row's weight, with β held fixed."""
        return 0.0

    def gradient_scores(self, direction: Floats) -> Floats | float:
        """The same for `gradient @ direction`."""
        return 0.0


class Functional(ABC):
    """It must pickle."""

    contrasts: Contrasts
    row_cost: float = 0.0
    """Array entries for each row that a tangent and its scores take."""
    shift: float | None = None
    """If φ is the only contrast plus a constant, that constant."""
    has_limit: bool = True
    """Whether φ may stay finite where separation makes a contrast infinite."""

    @abstractmethod
    def tangent(self, fit: JointFit) -> Tangent:
        """Raises `NotEstimableError` where φ is shown not to exist."""

    def reach(self) -> tuple[float, float]:
        """Limits that φ never passes, whatever the coefficients."""
        return -np.inf, np.inf

    def crossings(self, null: float) -> Crossings | None:
        """What it takes for φ to cross the null, if that is known."""
        return None
