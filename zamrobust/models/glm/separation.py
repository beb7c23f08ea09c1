"""Rows that some combination of regressors predicts perfectly (Albert and Anderson, 1984).

A direction separates if it moves some rows towards the boundary that their outcome lies on, and
leaves all others where they are. The likelihood then has its supremum at infinity, and whatever
the other rows identify tends to its value in the fit without the separated rows.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, zeroed
from zamrobust.models.algebra.qr import Basis, column_norms, find_basis, triangle, weighted_gram
from zamrobust.models.extremes.degenerate_fits import balancing_weights, require_same_rank
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.groups.grouping import Grouping

RUNAWAY = 0.1
"""A smaller Newton step in the index is taken for ordinary convergence."""
LEAST_KEPT = 1e-3
"""A refit that keeps this share of every direction loses three digits at most on the old axes."""
# Separation is looked for once the inward moves are this small beside the outward ones.
_SETTLED = 0.05
# A larger linear programme would take far longer than the refit, which then counts as a failure.
_MOST_ROWS_IN_PROGRAMME = 20_000
# Each refit checks these rows of a column. With more, a drop seldom takes them all.
_FEW_ROWS = 256


class KeptDesign(NamedTuple):
    """The regressors on the rows that have weight."""

    weights: Floats
    basis: Basis
    columns: Floats
    """The regressors of every row, less their fit by any absorbed effects."""
    absorber: Absorber | None = None

    def narrowed(self, weights: Floats) -> "KeptDesign | None":
        """The same basis for fewer rows, if those that go carry little of every direction.

        With effects that is not enough, as the rows that stay may vary only between levels.
        """
        gone = np.flatnonzero(weights != self.weights)
        lost = weighted_gram(self.columns[gone] @ self.basis.transform, self.weights[gone])
        if np.trace(lost) < 1 - LEAST_KEPT or np.linalg.norm(lost, 2) < 1 - LEAST_KEPT:
            return self._replace(weights=weights)
        return None

    @property
    def absorbed(self) -> int:
        return self.absorber.rank if self.absorber else 0

    @property
    def rank(self) -> int:
        """The rank of the regressors and the effects together."""
        return self.basis.rank + self.absorbed

    def axes(self) -> Floats:
        """The columns in the basis."""
        return np.asarray(self.basis.transform.T @ self.columns.T).T

    def fitted(self, values: Floats) -> Floats:
        """The weighted least-squares fit to these values, for every row."""
        transform = self.basis.transform
        fitted = self.columns @ (transform @ ((self.weights * values) @ self.columns @ transform))
        return fitted + self.absorber.fitted(values[:, None])[:, 0] if self.absorber else fitted


class ConstantLevels:
    """Finds the levels in which only `marked` rows are left, from counts of the others."""

    def __init__(self, factors: Sequence[Grouping], marked: Bools) -> None:
        self._others = ~marked
        self._counts = [(factor, factor.sums(1.0 * self._others)) for factor in factors]

    def rows(self, gone: Ints) -> Ints:
        """The rows of such levels, once these distinct rows have gone."""
        found = NO_ROWS
        for factor, counts in self._counts:
            left = counts - np.bincount(factor.codes[gone], self._others[gone], factor.count)
            if len(levels := np.flatnonzero((left == 0) & (factor.sizes_without(gone) > 0))):
                found = np.union1d(found, np.setdiff1d(factor.rows_of(levels), gone))
        return found


class Separation:
    """`sides` is +1 or −1 for a row whose likelihood rises for ever that way, and otherwise 0."""

    def __init__(self, regressors: Floats, sides: Floats, factors: Sequence[Grouping]) -> None:
        self.regressors, self.sides, self._factors = regressors, sides, factors
        self._norms = column_norms(regressors)
        self._constant = [ConstantLevels(factors, sides == it) for it in (-1, 1) if it in sides]

    def _weighted_norms(self, weights: Floats) -> Floats:
        return np.sqrt(np.einsum("i,ij,ij->j", weights, self.regressors, self.regressors))

    def _project(self, weights: Floats) -> KeptDesign:
        absorber = Absorber(self._factors, weights) if self._factors else None
        within, norms = self.regressors, self._weighted_norms(weights)
        # A second pass removes the first one's rounding, which could pass for variation.
        for _ in range(2):
            within = absorber.residualize(within) if absorber else within
            factor = triangle(within, np.sqrt(weights))
            basis = find_basis(factor, np.where(norms > 0, norms, self._norms))
            if not (absorber and basis.fragile):
                break
        return KeptDesign(weights, basis, within, absorber)

    def span(self, weights: Floats) -> KeptDesign:
        """Raises if columns seem collinear only because some rows are extreme."""
        span = self._project(weights)
        rank = span.basis.rank
        # A column with no entry left needs no second look.
        if span.basis.null.size and rank < np.count_nonzero(self._weighted_norms(weights)):
            balancing = balancing_weights(self.regressors, weights)
            if balancing is not None:
                require_same_rank(rank, self._project(balancing).basis.rank)
        return span

    @cached_property
    def _sparse_columns(self) -> list[tuple[Ints, Ints]]:
        """A column's rows, and the few that keep it from separating them, such as rare events."""
        found: list[tuple[Ints, Ints]] = []
        for column in self.regressors.T:
            if len(rows := np.flatnonzero(column != 0)) < len(column):
                outwards = self.sides[rows] * np.sign(column[rows])
                held = min(rows[outwards <= 0], rows[outwards >= 0], key=len)
                if len(held) <= _FEW_ROWS:
                    found.append((rows, held))
        return found

    def varying(self, weights: Floats) -> Floats:
        """The weights, with zeros for the rows that one column or one level separates."""
        while True:
            gone = np.flatnonzero(weights == 0)
            found = [rows for rows, held in self._sparse_columns if not weights[held].any()]
            rows = np.concatenate([NO_ROWS, *found, *(it.rows(gone) for it in self._constant)])
            if not weights[rows].any():
                return weights
            weights = zeroed(weights, rows)

    def shown_by(self, span: KeptDesign, change: Floats) -> KeptDesign | None:
        """The span without the rows that a direction near this move in the index separates.

        The move, less its fit on the rows that hardly follow it, must take no row inwards.
        """
        change = np.where(span.weights > 0, change, 0)
        outwards = self.sides * change
        most, inwards = outwards.max(), (np.abs(change) * (outwards <= 0)).max()
        if most < RUNAWAY or inwards > _SETTLED * most:
            return None
        suspects = outwards > max(2 * inwards, 1e-9 * most)
        rest = self.span(np.where(suspects, 0, span.weights))
        for _ in range(2):
            change = change - rest.fitted(change)
        outwards = np.where(suspects, self.sides * change, 0)
        most = outwards.max()
        if most < 1e-3 or outwards.min() < -1e-9 * most:
            return None
        weights = self.varying(np.where(outwards > 1e-6 * most, 0, span.weights))
        return rest if np.array_equal(weights, rest.weights) else self.span(weights)

    def search(self, span: KeptDesign, scores: Floats) -> KeptDesign | None:
        """The same by a linear programme, for when Newton's steps show no direction.

        With effects it would need the dummies, so such a refit counts as a failure.
        """
        from scipy.optimize import linprog

        at_boundary = (self.sides != 0) & (span.weights > 0)
        for suspects in () if self._factors else (at_boundary & (abs(scores) < 1e-5), at_boundary):
            others = self.span(np.where(suspects, 0, span.weights)).basis
            rows = np.flatnonzero(suspects & others.unseen(self.regressors))
            if not 0 < len(rows) <= _MOST_ROWS_IN_PROGRAMME:
                continue
            # The moves that leave all the other rows where they are, made orthonormal.
            moves = self.regressors[rows] / others.norms @ others.null
            sizes = np.full(moves.shape[1], np.linalg.norm(moves))
            moves = moves @ find_basis(triangle(moves), sizes).transform
            unit = self.sides[rows, None] * moves / np.linalg.norm(moves, axis=1, keepdims=True)
            best = linprog(-unit.sum(axis=0), -unit, np.zeros(len(rows)), bounds=(-1, 1))
            if best.success and best.fun < -1e-6:
                change = np.zeros(len(scores))
                change[rows] = moves @ best.x
                if rest := self.shown_by(span, change / np.abs(change).max()):
                    return rest
        return None
