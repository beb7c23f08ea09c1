"""The Gram bound: a matrix K below the Gram matrix of Q within the kept cells, for every set."""

from copy import copy
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.eigenvalues import chords, largest_by_part
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.span import Span
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.models.algebra.qr import row_squares, weighted_gram
from zamrobust.models.groups.partition import Partition

# Past this many entries in the parts' Gram matrices, their traces stand in for their eigenvalues.
_MOST_DECOMPOSED = 1_000_000
# Axes that are worse conditioned have more error in their inverse than the bound allows for.
_WORST_CONDITION = 2e6


def largest_squares(parts: Partition, rows: Floats | Span) -> Floats:
    """τ: for each part, a bound on the largest eigenvalue of its rows' Gram matrix."""
    if parts.groups is None or parts.count * rows.shape[1] ** 2 > _MOST_DECOMPOSED:
        return parts.sums(rows.leverage if isinstance(rows, Span) else row_squares(rows))
    return largest_by_part(parts, rows)


class GramBound(NamedTuple):
    kinds: CellKinds
    branch: Branch
    matrix: Floats
    """K."""


class GramBounds:
    """The two forms of the bound. Each comes with τ + β of the units that are not settled."""

    def __init__(self, kinds: CellKinds, branch: Branch) -> None:
        branch.validate(kinds.units.count)
        self._kinds, self._branch = kinds, branch
        self.span = copy(kinds.span)
        """Q. A basis that is formed from this copy goes when the object does."""
        self._identity = np.eye(self.span.shape[1])
        self._whole = (1 - kinds.rounding) * self._identity
        if len(branch.dropped):
            gone = self.span[kinds.units.rows_of(branch.dropped)]
            self._whole -= gone.T @ gone

    def _sizes(self, rows: Span) -> tuple[Floats, Floats, float]:
        """τ and β of the units that are not settled, and the total β of those that are dropped."""
        kinds, branch = self._kinds, self._branch
        squares = largest_squares(kinds.units, rows)
        coupling = 0 * squares
        if kinds.shared.any():
            shared = largest_squares(kinds.cells, rows) * kinds.shared
            coupling = kinds.units.sums(kinds.cells.coupling(shared))
        return branch.blanked(squares), branch.blanked(coupling), coupling[branch.dropped].sum()

    def plain(self) -> tuple[GramBound, Floats]:
        squares, coupling, dropped = self._sizes(self.span)
        sizes = squares + coupling
        lost = dropped + best_totals(sizes, self._branch.free)[-1]
        return GramBound(self._kinds, self._branch, self._whole - lost * self._identity), sizes

    def in_metric(self, axes: Floats) -> tuple[GramBound, Floats, Span]:
        """For the V whose inverse is axes·axes′. The rows of Q·axes come last."""
        require(axes.shape == self._identity.shape and np.isfinite(axes).all())
        require(np.linalg.cond(axes) <= _WORST_CONDITION)
        basis, inverse, rows = self.span.basis, np.linalg.inv(axes), self.span.turned(axes)
        squares, coupling, dropped = self._sizes(rows)
        slopes, levels = chords(squares, 1.0, coupling)
        lost = weighted_gram(basis, self._kinds.units.spread(slopes))
        lost += (self._branch.free + dropped + levels.sum()) * (inverse.T @ inverse)
        return GramBound(self._kinds, self._branch, self._whole - lost), squares + coupling, rows
