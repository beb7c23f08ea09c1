"""A partial covariance, and its relaxation to a difference of two sums of squares."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.check.sign.span import Span
from zamrobust.models.algebra.qr import column_norms
from zamrobust.models.groups.partition import Partition


@dataclass(frozen=True, eq=False)
class Geometry:
    """The controls as cells and an orthonormal basis within them, with a and r partialled out."""

    controls: Controls
    units: Partition
    """What is deleted and counted: rows, or whole groups."""
    cells: Cells
    residuals: Floats
    span: Span
    rounding: float
    slopes: Floats
    refines: "Geometry | None" = None
    """The model's own geometry, if this one has finer cells."""

    @classmethod
    def of(
        cls, controls: Controls, units: Partition, columns: Floats, subtracted: Floats
    ) -> tuple["Geometry", Floats]:
        """With the residuals of some weighted columns at unit length, and their lengths before."""
        residuals, *rest = controls.partial_out(controls.cells, columns, subtracted)
        lengths = column_norms(residuals)
        residuals /= lengths
        return cls(controls, units, controls.cells, residuals, *rest), lengths  # type: ignore[arg-type]

    @property
    def basis(self) -> Floats:
        return self.span.basis

    @property
    def leverage(self) -> Floats:
        return self.span.leverage

    def refined(self, codes: Ints) -> "Geometry":
        """The model's own geometry, with an intercept for each of these cells."""
        require(self.cells is self.controls.cells and self.refines is None)
        cells = self.controls.refined(codes)
        if cells is self.cells:
            return self
        residuals, span, error, slopes = self.controls.partial_out(
            cells, self.residuals, np.zeros(self.residuals.shape[1])
        )
        error += self.rounding
        return Geometry(self.controls, self.units, cells, residuals, span, error, slopes, self)

    def copy(self) -> "Geometry":
        """A basis that is formed from the copy of a refined geometry goes when the copy does."""
        return replace(self, span=copy(self.span)) if self.refines else self

    def has_basis_of(self, other: "Geometry") -> bool:
        return self.span.transform is other.span.transform


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The claim that p's residual squares exceed the kept rows' costs by more than a margin.

    `plus` is orthogonal to the geometry's cells and basis. The costs may be any numbers. The
    margin includes the rounding of both.
    """

    geometry: Geometry
    plus: Floats  # p
    costs: Floats
    margin: float
    source: object = None

    @cached_property
    def influence(self) -> Floats:
        return self.plus**2 - self.costs  # c

    @cached_property
    def total(self) -> float:
        return float(self.influence.sum() - self.margin)  # C


@dataclass(frozen=True, eq=False)
class PartialCovariance:
    """The claim that the two columns of (a, r)·`mixture` keep a covariance above `reserve`.

    a and r are the residuals in `exact`. They had these `lengths` before they were scaled.
    """

    exact: Geometry
    lengths: Floats
    mixture: Floats = field(default_factory=lambda: np.eye(2))
    reserve: float = 0.0
    source: object = None

    @property
    def controls(self) -> Controls:
        return self.exact.controls

    @property
    def products(self) -> Floats:
        """Each row's first-order influence on the covariance."""
        first, second = self.mixture.T @ self.exact.residuals.T
        return np.asarray(first * second)

    def mixed(self, mixture: Floats, reserve: float) -> "PartialCovariance":
        """The claim for another mixture of a and r, which needs no factorisation of its own."""
        lengths = column_norms(self.exact.residuals @ mixture)
        require((lengths > 0).all())
        return PartialCovariance(
            self.exact, self.lengths, mixture / lengths, reserve / float(lengths.prod())
        )

    def relax(self, geometry: Geometry, balance: float) -> Relaxation:
        """The polarisation lemma at t = `balance`."""
        require(self.exact in (geometry, geometry.refines) and 0 < balance < np.inf)
        halves = self.mixture @ [[balance / 2, balance / 2], [0.5 / balance, -0.5 / balance]]
        plus, minus = geometry.residuals @ halves[:, 0], self.exact.residuals @ halves[:, 1]
        error = 2 * geometry.rounding * float(np.sum(np.abs(halves).sum(axis=0) ** 2))
        return Relaxation(geometry, plus, np.square(minus, out=minus), self.reserve + error, self)
