"""The controls of a regression: partialling them out, and how far rounding can be trusted."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints, row_blocks
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.collinearity import collinear_by_row
from zamrobust.bounds.check.sign.dummies import dummies_and_sparse
from zamrobust.bounds.check.sign.span import Column, Span, Within
from zamrobust.models.algebra.qr import column_norms, row_squares, triangle
from zamrobust.models.groups.grouping import is_constant_within

# Singular values of the unit-norm columns. Below the first, a direction may be collinear.
# Between the two, neither its presence nor its position is known well enough for a proof.
_COLLINEAR = 1e-13
_RESOLVED = 1e-9
# The squares of a shorter column may underflow.
SHORTEST = 1e-140


class Partialled(NamedTuple):
    """Residuals of some columns on the controls and cells."""

    residuals: Floats
    span: Span  # Q
    rounding: float  # ε, which exceeds the relative error of both
    slopes: Floats  # each control's slope on its unit-norm column, as a function of δ


def level_count(codes: Ints) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def split_factors(factors: Sequence[Ints], absorb: bool) -> tuple[Ints | None, list[Ints]]:
    """The factor of most levels if it is to be absorbed, and those that then need dummy columns."""
    ordered = sorted(factors, key=level_count, reverse=True)
    if not (absorb and ordered):
        return None, ordered
    return ordered[0], [codes for codes in ordered[1:] if not is_constant_within(codes, ordered[0])]


class Controls:
    """Weighted columns and factors. With `absorb`, the largest factor's levels are the cells.

    `subtracted` is the length of whatever was already subtracted from each column, which leaves
    rounding errors of that scale. It is a multiple of `source`, if that is given.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        subtracted: Floats,
        root_weights: Floats,
        factors: Sequence[Ints],
        *,
        absorb: bool = True,
        source: Floats | None = None,
    ) -> None:
        self.root_weights, self._source, rows = root_weights, source, len(root_weights)
        absorbed, others = split_factors(factors, absorb)
        expanded = [
            codes == level for codes in others for level in np.flatnonzero(np.bincount(codes))
        ]
        self._columns = [*columns, *expanded]
        self._subtracted = np.pad(subtracted, (0, len(expanded)))
        codes = np.zeros(rows, dtype=np.intp) if absorbed is None else absorbed + 1
        self.cells = Cells(codes, root_weights)
        self.dummies, self.sparse = dummies_and_sparse(self._columns, rows, absorbed=bool(factors))

    def refined(self, codes: Ints) -> Cells:
        """The cells with these codes, which must span the controls' own cells."""
        own = self.cells.codes
        if np.array_equal(codes, own):
            return self.cells
        require(codes.shape == own.shape and codes.dtype.kind == "i" and codes.min() >= 0)
        require(self.cells.empty or (is_constant_within(own, codes) and codes[own > 0].all()))
        return Cells(codes, self.root_weights)

    def partial_out(
        self, cells: Cells, targets: Floats, subtracted: Floats, *, nonzero: bool = True
    ) -> Partialled:
        """Regress weighted `targets` on the columns and on `cells`, which come from `refined`.

        Without `nonzero`, a residual may vanish, and the rounding does not cover that one.
        """
        width, within = len(self._columns), Within(self._columns, self.root_weights, targets, cells)
        scale = within.norms + np.concatenate([self._subtracted, subtracted])
        require(np.isfinite(scale).all() and within.vanishing[scale < SHORTEST].all())
        scale[scale == 0] = 1
        factor = triangle(within)

        scaled = factor[:, :width] / scale[:width]
        left, singular, right = np.linalg.svd(scaled, full_matrices=len(scaled) < width)
        null = right[np.count_nonzero(singular > _COLLINEAR) :].T
        kept, right = singular > _COLLINEAR, right[: len(singular)]
        smallest = singular[kept].min(initial=1.0)
        require(smallest >= _RESOLVED)
        require(collinear_by_row(scaled, null, partial(self._terms, scale), cells.codes))
        unit_slopes = right[kept].T / singular[kept]
        to_basis = unit_slopes / scale[:width, None]
        slopes = to_basis @ (left[:, kept].T @ factor[:, width:])
        to_residuals = np.vstack([-slopes, np.eye(targets.shape[1])])
        residuals, leverage = np.empty(targets.shape, order="F"), np.empty(len(targets))
        for rows in row_blocks(within):
            block = within[rows]
            residuals[rows] = block @ to_residuals
            leverage[rows] = row_squares((to_basis.T @ block.T[:width]).T)

        sizes = column_norms(residuals)
        require(sizes.all() or not nonzero)
        sizes[sizes == 0] = np.inf
        cancelled = scale[width:] + scale[:width] @ np.abs(slopes)
        amplification = np.sqrt(width + 1) * (1 / smallest + (cancelled / sizes).max())
        neglected = singular[~kept].max(initial=0.0)
        error = MARGIN + rounding(len(targets)) + (rounding() + neglected) * amplification
        span = Span(within.without_targets(), to_basis, leverage)
        return Partialled(residuals, span, float(error), unit_slopes)

    def _terms(self, scale: Floats, at: int) -> tuple[Floats, Floats]:
        """A scaled column without weights, and the sizes of the terms that it was formed from."""
        values = self._columns[at] / scale[at]
        sizes = np.abs(values)
        if self._source is not None and self._subtracted[at]:
            length = np.linalg.norm(self._source * self.root_weights)
            sizes += np.abs(self._source) * (self._subtracted[at] / length / scale[at])
        return values, sizes
