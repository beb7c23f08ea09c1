"""The contract of a derived quantity: a smooth function φ(β, w) of contrasts and row weights."""

from abc import ABC, abstractmethod

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.models.contrasts import Contrasts, JointFit
from zamrobust.models.row_arrays import HoldsRowArrays

Crossings = list[tuple[Floats, float]]
"""Pairs of weights and a value. φ can cross the null only if some `weights @ contrasts` crosses
its value, so the least of their lower bounds holds for φ."""


class Tangent(HoldsRowArrays):
    """The linear approximation to φ at one refit: `offset + gradient @ estimates`."""

    offset: float = 0.0
    gradient: Floats
    denominators: tuple[float, ...] = ()
    """Their values in this refit. If one changes sign, φ has passed through a pole."""
    fit: JointFit | None = None
    """The refit whose covariance applies, if it is not the one that was given."""

    def bend(self, direction: Floats) -> Floats:
        """The Hessian in β, times the direction."""
        return np.zeros(len(direction))

    def value_scores(self) -> Floats | float:
        """The derivative of φ in each row's weight, with β held fixed."""
        return 0.0

    def gradient_scores(self, direction: Floats) -> Floats | float:
        """The derivative of `gradient @ direction` in each row's weight, with β held fixed."""
        return 0.0


class CurvedTangent(Tangent):
    """From φ's value, gradient and Hessian at the estimates, where no row's weight enters it."""

    def __init__(self, estimates: Floats, value: float, gradient: Floats, hessian: Floats) -> None:
        self.offset = float(value - gradient @ estimates)
        self.gradient, self._hessian = gradient, hessian

    def bend(self, direction: Floats) -> Floats:
        return np.asarray(self._hessian @ direction)


class Functional(ABC):
    """The function φ. It must pickle, since audits travel between processes."""

    contrasts: Contrasts
    row_cost: float = 0.0
    """The work of a tangent and its scores, in array entries for each row."""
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
        """The contrasts that decide on which side of the null φ lies; None if unknown."""
        return None
