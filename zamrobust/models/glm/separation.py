"""Rows that some combination of regressors predicts perfectly (Albert and Anderson, 1984).

A direction separates if it moves some rows towards the boundary that their outcome lies on, and
leaves all others where they are. The likelihood then has its supremum at infinity, and whatever
the other rows identify tends to its value in the fit without the separated rows.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, zeroed
from zamrobust.models.algebra.qr import (
    Basis,
    column_norms,
    find_basis,
    gather,
    triangle,
    weighted_gram,
)
from zamrobust.models.extremes.degenerate_fits import require_true_rank
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.glm.newton_steps import Step

RUNAWAY = 0.1
"""A smaller Newton step in the index is taken for ordinary convergence."""
LEAST_KEPT = 1e-3
"""A refit that keeps this share of every direction loses three digits at most on the old axes."""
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


class Separation:
    """`sides` is +1 or −1 for a row whose likelihood rises for ever that way, and otherwise 0."""

    def __init__(self, regressors: Floats, sides: Floats) -> None:
        self.regressors, self.sides = regressors, sides
        self._norms = column_norms(regressors)

    def span(self, weights: Floats) -> KeptDesign:
        factor = triangle(self.regressors, np.sqrt(weights))
        norms = column_norms(factor)
        basis = find_basis(factor, np.where(norms > 0, norms, self._norms))
        # A column with no entry left needs no second look.
        if basis.rank < np.count_nonzero(factor.any(axis=0)):
            require_true_rank(basis.rank, self.regressors, weights)
        return KeptDesign(weights, basis, self.regressors)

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
        """The weights, with zeros for the rows that can be seen to be separated without a fit."""
        separated = [rows for rows, held in self._sparse_columns if not weights[held].any()]
        return zeroed(weights, np.concatenate([NO_ROWS, *separated]))

    def _outward(self, change: Floats, most_inwards: float = np.inf) -> Bools | None:
        """The rows that a step moves outwards, if it is long and moves no row too far inwards."""
        outwards = self.sides * change
        most = outwards.max()
        if most < RUNAWAY:
            return None
        inwards = (np.abs(change) * (outwards <= 0)).max()
        if inwards > most_inwards * most:
            return None
        return np.asarray(outwards > np.clip(2 * inwards, 1e-9 * most, most / 2))

    def shown_by(self, span: KeptDesign, step: Step) -> KeptDesign | None:
        """The span without the rows that this Newton step shows to be separated, if any."""
        rows = self._outward(np.where(span.weights > 0, step.change, 0))
        if rows is None:
            return None
        # Separated rows alone inform some direction.
        axes, whole, at = step.information.axes, step.information.matrix, np.flatnonzero(rows)
        own = weighted_gram(gather(axes, at), span.weights[at] * step.point.terms.observed[at])
        if np.linalg.eigvalsh(whole - own)[0] >= 1e-10 * np.trace(whole):
            return None
        return self.confirm(span, rows, step.change)

    def _free_moves(self, span: KeptDesign, suspects: Bools) -> tuple[KeptDesign, Ints, Floats]:
        """The span of the other rows, the suspects outside it, and how those can move outwards."""
        rest = self.span(np.where(suspects, 0, span.weights))
        rows = np.flatnonzero(suspects)
        rows = rows[rest.basis.unseen(self.regressors[rows])]
        moves = self.sides[rows, None] * (self.regressors[rows] / rest.basis.norms)
        moves = moves @ rest.basis.null
        sizes = np.full(moves.shape[1], np.linalg.norm(moves))
        if len(rows):
            moves = moves @ find_basis(triangle(moves), sizes).transform
        return rest, rows, moves

    def confirm(self, span: KeptDesign, suspects: Bools, change: Floats) -> KeptDesign | None:
        """The span without the suspects that a direction near `change` is shown to separate."""
        rest, rows, moves = self._free_moves(span, suspects)
        if not len(rows):
            return None
        outwards = moves @ ((self.sides * change)[rows] @ moves)
        if outwards.min() <= 1e-10 * np.abs(outwards).max():
            return None
        if len(rows) < np.count_nonzero(suspects):
            weights = span.weights.copy()
            weights[rows] = 0
            rest = self.span(weights)
        return rest if rest.basis.rank < span.basis.rank else None

    def search(self, span: KeptDesign, scores: Floats) -> KeptDesign | None:
        """The same by a linear programme, for when Newton's steps show no direction."""
        from scipy.optimize import linprog

        at_boundary = (self.sides != 0) & (span.weights > 0)
        for suspects in (at_boundary & (np.abs(scores) < 1e-5), at_boundary):
            _, rows, moves = self._free_moves(span, suspects)
            if not 0 < len(rows) <= _MOST_ROWS_IN_PROGRAMME:
                continue
            unit = moves / np.linalg.norm(moves, axis=1, keepdims=True)
            best = linprog(-unit.sum(axis=0), -unit, np.zeros(len(rows)), bounds=(-1, 1))
            if best.success:
                change = np.zeros(len(scores))
                change[rows] = self.sides[rows] * (moves @ best.x) * (unit @ best.x > 1e-6)
                if rest := self.confirm(span, change != 0, change):
                    return rest
        return None
