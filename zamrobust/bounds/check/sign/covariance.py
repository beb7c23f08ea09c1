"""A partial covariance, and its relaxations to a difference of two sums of squares."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.controls import Controls, Partialled
from zamrobust.bounds.check.sign.intercepts import Intercepts, top_sums
from zamrobust.bounds.check.sign.span import Span
from zamrobust.models.qr import column_norms

_LEAST_SPARE = 4
_WIDEST_BALANCE = 10.0
_KEPT_SPLITS = 3


def first_order_count(products: Floats, most: int) -> int:
    """The most terms, up to `most`, whose removal leaves the sum positive: every proof's cap."""
    return int(np.logical_and.accumulate(top_sums(products, most)[1:] < products.sum()).sum())


class PartialCovariance:
    """The residuals a and r of two weighted columns, with unit lengths and a′r ≥ 0."""

    reserve = 0.0
    """The claim is that F(S) exceeds this."""
    has_balance = True

    def __init__(self, controls: Controls, pair: Floats, subtracted: Floats, most: int) -> None:
        self.controls = controls
        self.exact = controls.partial_out(controls.cells, pair, subtracted)
        self._normalise(most)
        leverage = self.exact.span.leverage
        self.outliers = np.flatnonzero(leverage > max(0.1, 10 * leverage.mean()))
        # Copies and mixtures share the original pair's factorisations under finer cells.
        self._original, self._mixture = self.exact, np.eye(2)
        self._splits: list[tuple[Cells, Partialled]] = []

    def _normalise(self, most: int) -> Floats:
        """Scale the residuals, and return the factors."""
        residuals = self.exact.residuals
        self.lengths = column_norms(residuals)
        factors = np.array([1, -1 if residuals[:, 0] @ residuals[:, 1] < 0 else 1]) / self.lengths
        residuals *= factors
        self._correlation = float(residuals[:, 0] @ residuals[:, 1])
        self.most = first_order_count(self.products, most)
        return np.asarray(factors)

    @property
    def products(self) -> Floats:
        return self.exact.residuals[:, 0] * self.exact.residuals[:, 1]

    def up_to(self, most: int) -> "PartialCovariance":
        """The same covariance, for another limit on the deletions."""
        other = copy(self)
        other.most = first_order_count(self.products, most)
        return other

    def mixed(self, mixture: Floats, most: int) -> "PartialCovariance":
        """That of the two columns of (a, r)·`mixture`, which need no factorisation of their own."""
        other = copy(self)
        other._mix(mixture, most)  # noqa: SLF001
        return other

    def _mix(self, mixture: Floats, most: int) -> None:
        self.exact = self.exact._replace(residuals=(mixture.T @ self.exact.residuals.T).T)
        self._mixture = self._mixture @ mixture * self._normalise(most)
        self.exact = self.exact._replace(rounding=self._magnified(self._original.rounding))

    def _magnified(self, rounding: float) -> float:
        """The error of the mixtures, given that of the original pair."""
        return rounding * float(np.abs(self._mixture).sum(axis=0).max(initial=1.0))

    def cells(self, largest: float, sacrifice: float, groups: Ints | None = None) -> Cells:
        """Cells for the dummies in at most `largest` units, for about a share of the covariance."""
        controls, among = self.controls, None
        if groups is not None:
            among = [
                rows for rows in controls.dummies.sets if len(np.unique(groups[rows])) <= largest
            ]
            largest = len(groups)
        codes = controls.dummies.refine(
            controls.cells.codes,
            self.outliers,
            largest=largest,
            spare=self.spare(sacrifice),
            among=among,
        )
        return controls.refined(codes)

    def spare(self, sacrifice: float) -> float:
        """How many intercepts that the model lacks cost about this share of the covariance."""
        return _LEAST_SPARE + sacrifice * self._correlation * len(self.exact.residuals)

    def geometry(self, cells: Cells) -> "Geometry":
        if cells is self.controls.cells or np.array_equal(cells.codes, self.controls.cells.codes):
            return Geometry(self, self.controls.cells, *self.exact)
        cells, (residuals, span, rounding, slopes) = self._split(cells)
        residuals = (self._mixture.T @ residuals.T).T
        rounding = self._magnified(self._original.rounding + rounding)
        # A basis that is formed from the copy goes when the geometry does.
        return Geometry(self, cells, residuals, copy(span), rounding, slopes)

    def _split(self, cells: Cells) -> tuple[Cells, Partialled]:
        for known in self._splits:
            if np.array_equal(known[0].codes, cells.codes):
                return known
        del self._splits[: 1 - _KEPT_SPLITS]
        partialled = self.controls.partial_out(cells, self._original.residuals, np.zeros(2))
        self._splits.append((cells, partialled))
        return self._splits[-1]

    def relax(self, geometry: "Geometry", balance: float) -> "Relaxation":
        """Lemma 1 at t = `balance`."""
        plus = geometry.residuals @ [balance / 2, 0.5 / balance]
        minus = self.exact.residuals @ [balance / 2, -0.5 / balance]
        margin = self.reserve + geometry.rounding * (balance**2 + balance**-2)
        return Relaxation(geometry, plus, np.square(minus, out=minus), margin, self.most)


@dataclass(frozen=True, eq=False)
class Geometry:
    """The controls as cells and an orthonormal basis within them, with a and r partialled out."""

    covariance: PartialCovariance
    cells: Cells
    residuals: Floats
    span: Span
    rounding: float
    slopes: Floats

    @property
    def basis(self) -> Floats:
        return self.span.basis

    @property
    def leverage(self) -> Floats:
        return self.span.leverage

    def natural_balance(self, groups: Ints | None = None) -> float:
        """The t at which a and r can move the controls' slopes about equally far."""
        if groups is None:
            lengths = np.sqrt(self.leverage + self.cells.loading**2)
            moves = (np.abs(column * lengths) for column in self.residuals.T)
        else:
            axes = [self.cells.loading, *self.basis.T]
            moves = (
                np.sqrt(sum(np.bincount(groups, column * axis) ** 2 for axis in axes))
                for column in self.residuals.T
            )
        first, second = (top_sums(move, self.covariance.most // 2 + 1)[-1] for move in moves)
        balance = np.sqrt(second / first) if first > 0 else 1.0
        return float(np.clip(balance, 1 / _WIDEST_BALANCE, _WIDEST_BALANCE))

    def relax(self, balance: float) -> "Relaxation":
        return self.covariance.relax(self, balance)


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The claim that p's residual squares exceed the kept rows' costs by more than a margin.

    `plus` is orthogonal to the geometry's cells and basis. The costs, which are m² in Lemma 1, may
    be any numbers. No more than `most` rows are deleted, unless the units are groups.
    """

    geometry: Geometry
    plus: Floats
    costs: Floats
    margin: float
    most: int

    @cached_property
    def influence(self) -> Floats:
        return self.plus**2 - self.costs  # c

    @cached_property
    def total(self) -> float:
        return float(self.influence.sum() - self.margin)  # C

    @cached_property
    def intercepts(self) -> Intercepts:
        return Intercepts(self.geometry.cells, self.plus, self.influence, self.most)
