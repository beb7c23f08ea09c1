"""One fit's columns made orthonormal, and the fit of any subset from its Gram matrix in them.

Such a Gram matrix is well conditioned unless the subset loses most of some direction. The last
axis of every array runs over the rows or the subsets.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from scipy.linalg import block_diag

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, ratio
from zamrobust.models.algebra.qr import weighted_gram
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.factorised_regression import Reduced, Regression
from zamrobust.models.linear.left_out.inverses import Inverses

# A batch of small matrices is inverted a column at a time, so it must be long to repay the calls.
ENTRIES_AT_ONCE = 2**18
_LEAST_SPANNED = 1e-10
"""Below this share of its squares, a combination of dummies is redundant."""

Kind = TypeVar("Kind", bound=Inverses)


@dataclass(frozen=True)
class SubsetFits(Generic[Kind]):
    change: Floats
    """The change in the coefficients, in the orthonormal coordinates."""
    stage: Floats | None
    """For IV, the regressors' slopes on the instruments."""
    inverses: list[Kind]
    """Of the instruments' Gram matrices, and for IV then of the fitted regressors'."""


class Coordinates:
    """Orthonormal instruments, for IV regressors with orthonormal fitted values, and the residual.

    In OLS the instruments are the regressors. They come from `reduced`, by default the full
    sample's. The `crossed` factors become exogenous columns. The other effects stay as they were
    fitted, which is exact for subsets that keep or drop each level whole. Rows are taken one by
    one, or in the `groups`. The `dropped` rows have no weight.
    """

    def __init__(
        self,
        model: Regression,
        groups: Grouping | None,
        reduced: Reduced | None = None,
        crossed: Sequence[Grouping] = (),
        dropped: Ints = NO_ROWS,
    ) -> None:
        self.model, self.groups = model, groups
        self.absorbed = [factor for factor in model.factors if factor not in crossed]
        self._data, projection, _ = reduced or model.whole
        self.projection = projection
        weights = model.kept_weights(dropped) if len(dropped) else model.weights
        self._roots = None if weights is None else np.sqrt(weights)
        self.is_iv = model.layout.instruments is not None
        first = [projection.instrument_basis] if self.is_iv else []
        self.recipes = np.column_stack([*first, projection.structural, projection.residual])
        self._factor = projection.factor @ self.recipes
        start, self._n_dummies = first[0].shape[1] if first else 0, 0
        if crossed:
            self._insert_dummies(crossed, model.kept_weights(dropped), start)
        self.width = self.recipes.shape[1]
        self.n_instruments = start + self._n_dummies if self.is_iv else self.width - 1
        self.instruments = slice(self.n_instruments)
        self.equation = slice(start, None)
        """The regressors, then the residual."""

    def _insert_dummies(self, crossed: Sequence[Grouping], weights: Floats, start: int) -> None:
        """They stand between the instruments and the regressors, and count among both."""
        dummies = np.vstack([np.arange(it.count)[:, None] == it.codes for it in crossed]).T
        columns = dummies * np.sqrt(ratio(1, np.concatenate([it.sums(weights) for it in crossed])))
        if self.absorbed:
            columns = Absorber(self.absorbed, weights).residualize(columns)
        squares, axes = np.linalg.eigh(weighted_gram(columns, weights))
        spanned = squares > _LEAST_SPANNED
        own, self._n_dummies = self.recipes.shape[1], int(spanned.sum())
        order = np.insert(np.arange(own), start, own + np.arange(self._n_dummies))
        self._data = np.hstack([self._data, columns])
        whitening = axes[:, spanned] / np.sqrt(squares[spanned])
        self.recipes = block_diag(self.recipes, whitening)[:, order]
        self._factor = block_diag(self._factor, np.eye(self._n_dummies))[:, order]

    def directions(self, contrasts: Floats) -> Floats:
        """Each line of `contrasts`, as a combination of the regressors here."""
        along = contrasts @ self.projection.basis.transform
        return np.hstack([np.zeros((len(along), self._n_dummies)), along])

    def at(self, rows: slice | Ints) -> Floats:
        """The weighted columns at these rows, one column to a line."""
        columns = self.recipes.T @ self._data[rows].T
        if self._roots is not None:
            columns *= self._roots[rows]
        return np.asarray(columns)

    @cached_property
    def columns(self) -> Floats:
        return self.at(slice(None))

    @cached_property
    def unweighted_rows(self) -> Floats:
        """The columns before weighting, one row to a line."""
        return np.asarray(self._data @ self.recipes)

    def blocks(self) -> Iterator[tuple[Ints, Floats]]:
        """Some groups at a time, and their weighted rows, padded with zeros."""
        assert self.groups is not None
        rows = self.unweighted_rows
        return self.groups.blocks(rows if self._roots is None else rows * self._roots[:, None])

    @cached_property
    def whole(self) -> Floats:
        """The Gram matrix of the fit's rows, without a pass over them."""
        return np.asarray(self._factor.T @ self._factor)

    @cached_property
    def level_leverage(self) -> Floats:
        """Each row's hat value in the absorbed factor, of which there must be one at most."""
        if not self.absorbed:
            return np.broadcast_to(0.0, self.model.nobs)
        (factor,), weights = self.absorbed, self.model.kept_weights(NO_ROWS)
        return ratio(weights, factor.sums(weights)[factor.codes])

    @cached_property
    def alone(self) -> Bools:
        """Marks the rows whose level in an absorbed factor has no other row with weight."""
        alone = np.zeros(self.model.nobs, dtype=bool)
        for factor in self.absorbed:
            alone |= (factor.sizes_without(self.model.weightless) <= 1)[factor.codes]
        return alone

    def leverage(self, rows: slice) -> Floats:
        """The rows' hat values, absorbed effects included."""
        columns = self.at(rows)
        fitted = self.whole[self.equation, self.instruments][:-1] @ columns[self.instruments]
        return dot(fitted, columns[self.equation][:-1]) + self.level_leverage[rows]

    def gram(self, rows: slice | Ints = slice(None)) -> Floats:
        """The Gram matrix of these rows together."""
        block = self.columns[:, rows]
        return np.asarray(block @ block.T)[..., None]

    def grams(self, units: Ints) -> Floats:
        """The Gram matrix of each of these rows or groups."""
        if self.groups is None:
            columns = self.columns.take(units, axis=1)
            return columns[:, None] * columns
        rows, chosen = self.groups.select(units)
        return np.ascontiguousarray(chosen.grams(self.columns.T[rows]).T)

    @cached_property
    def unit_grams(self) -> Floats:
        """Those of all the units, for work that comes back to each many times."""
        if self.groups is None:
            return self.grams(np.arange(self.model.nobs))
        return np.ascontiguousarray(self.groups.grams(self.columns.T).T)

    def batches(self, units: Ints) -> Iterator[Floats]:
        """The Gram matrices of these units, in pieces of bounded size."""
        step = max(ENTRIES_AT_ONCE // self.width**2, 1)
        for at in range(0, len(units), step):
            part = units[at : at + step]
            yield self.unit_grams.take(part, axis=-1) if self.groups else self.grams(part)

    def solve(self, grams: Floats, invert: type[Kind]) -> SubsetFits[Kind]:
        moments, stage = grams[self.instruments, self.equation], None
        inverses = [invert(grams[self.instruments, self.instruments])]
        if self.is_iv:
            stage = np.einsum("ijb,jkb->ikb", inverses[0].matrices, moments[:, :-1])
            moments = np.einsum("jib,jkb->ikb", stage, moments)
            inverses.append(invert(moments[:, :-1]))
        return SubsetFits(inverses[-1].times(moments[:, -1]), stage, inverses)

    def moves(self, grams: Floats) -> Floats:
        """One row for each subset: its coefficients less the full sample's, or NaN to refit."""
        with np.errstate(all="ignore"):
            fits = self.solve(grams, Inverses)
        change = np.where(np.any([it.singular for it in fits.inverses], 0), np.nan, fits.change)
        offset = self.projection.coefficients - self.model.whole.projection.coefficients
        return np.asarray(offset + change[self._n_dummies :].T @ self.projection.basis.transform.T)


def dot(first: Floats, second: Floats) -> Floats:
    """Inner products of matching columns."""
    return np.asarray(np.einsum("ib,ib->b", first, second))
