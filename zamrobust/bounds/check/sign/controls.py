"""The controls of a regression: partialling them out, and how far rounding can be trusted."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import DUMMY_COLUMNS, Budget
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.span import Column, Span, Within, blocks
from zamrobust.bounds.find.sign.cell_choice import Dummies
from zamrobust.bounds.rounding import collinear_by_row
from zamrobust.models.grouping import Grouping
from zamrobust.models.qr import column_norms, merge_triangles, row_squares, triangle

# Singular values of the unit-norm columns. Below the first, a direction may be collinear.
# Between the two, neither its presence nor its position is known well enough for a proof.
_COLLINEAR = 1e-13
_RESOLVED = 1e-9

_LEAST_MARGIN = 1e-8
ROUNDING = 100 * float(np.finfo(np.float64).eps)
_UNDERFLOW = 1e-140

_FEW_LEVELS = 32
_MOST_LEVELS = 1000


class UnprovableError(Exception):
    """Rounding or size rules out a proof. The caller falls back on a weaker bound."""


class Partialled(NamedTuple):
    """Residuals of some columns on the controls and cells."""

    residuals: Floats
    span: Span
    rounding: float  # exceeds the relative error of both
    slopes: Floats  # each control's slope on its unit-norm column, as a function of δ


class Controls:
    """Weighted columns, and the cells of the largest absorbed factor.

    `subtracted` is the length of whatever was already subtracted from each column, which leaves
    rounding errors of that scale. It is a multiple of `source`, if that is given. An `ample`
    budget allows for more dummy columns.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        subtracted: Floats,
        root_weights: Floats,
        factors: Sequence[Ints],
        *,
        ample: bool,
        source: Floats | None = None,
    ) -> None:
        self.root_weights, self._source = root_weights, source
        codes, expanded = _split_factors(factors, len(root_weights), ample)
        self._columns = [*columns, *expanded]
        self.cells = Cells.of(codes, root_weights)
        self.dummies = Dummies(self._columns, len(root_weights), absorbed=bool(factors))
        self._subtracted = np.pad(subtracted, (0, len(expanded)))

    def refined(self, codes: Ints) -> Cells:
        """The cells with these codes. If they are its own, no copy is made."""
        same = np.array_equal(codes, self.cells.codes)
        return self.cells if same else Cells.of(codes, self.root_weights)

    def partial_out(
        self, cells: Cells, targets: Floats, subtracted: Floats, *, nonzero: bool = True
    ) -> Partialled:
        """Regress weighted `targets` on the columns and on `cells`, which refine `self.cells`.

        Without `nonzero`, a residual may vanish, and the rounding does not cover that one.
        """
        width, within = len(self._columns), Within(self._columns, self.root_weights, targets, cells)
        scale = within.norms + np.concatenate([self._subtracted, subtracted])
        if not np.isfinite(scale).all() or not within.vanishing[scale < _UNDERFLOW].all():
            raise UnprovableError
        scale[scale == 0] = 1
        factor = merge_triangles([triangle(block) for _, block in blocks(within)])

        scaled = factor[:, :width] / scale[:width]
        left, singular, right = np.linalg.svd(scaled, full_matrices=len(scaled) < width)
        null = right[np.count_nonzero(singular > _COLLINEAR) :].T
        kept, right = singular > _COLLINEAR, right[: len(singular)]
        smallest = singular[kept].min(initial=1.0)
        terms = partial(self._terms, scale)
        if smallest < _RESOLVED or not collinear_by_row(scaled, null, terms, cells.codes):
            raise UnprovableError
        unit_slopes = right[kept].T / singular[kept]
        to_basis = unit_slopes / scale[:width, None]
        slopes = to_basis @ (left[:, kept].T @ factor[:, width:])
        to_residuals = np.vstack([-slopes, np.eye(targets.shape[1])])
        residuals, leverage = np.empty(targets.shape, order="F"), np.empty(len(targets))
        for rows, block in blocks(within):
            residuals[rows] = block @ to_residuals
            leverage[rows] = row_squares((to_basis.T @ block.T[:width]).T)

        sizes = column_norms(residuals)
        if nonzero and not sizes.all():
            raise UnprovableError
        sizes[sizes == 0] = np.inf
        cancelled = scale[width:] + scale[:width] @ np.abs(slopes)
        amplification = np.sqrt(width + 1) * (1 / smallest + (cancelled / sizes).max())
        neglected = singular[~kept].max(initial=0.0)
        rounding = float(_LEAST_MARGIN + (ROUNDING + neglected) * amplification)
        within.forget_targets()
        return Partialled(residuals, Span(within, to_basis, leverage), rounding, unit_slopes)

    def _terms(self, scale: Floats, at: int) -> tuple[Floats, Floats]:
        values = self._columns[at] / scale[at]
        sizes = np.abs(values)
        if self._source is not None and self._subtracted[at]:
            length = np.linalg.norm(self._source * self.root_weights)
            sizes += np.abs(self._source) * (self._subtracted[at] / length / scale[at])
        return values, sizes


def _split_factors(factors: Sequence[Ints], rows: int, ample: bool) -> tuple[Ints, list[Column]]:
    """Cell codes for the largest factor, and dummy columns for the others."""
    levels = [np.flatnonzero(np.bincount(codes)) for codes in factors]
    order = sorted(range(len(factors)), key=lambda index: -len(levels[index]))
    codes: Ints = np.zeros(rows, dtype=np.intp)
    # Columns can later be made cells, but not the reverse, so a small factor starts as columns.
    if order and not (
        ample and len(levels[order[0]]) * (len(order) + rows // 10**5) <= _FEW_LEVELS
    ):
        codes = factors[order.pop(0)] + 1
        main = Grouping(codes) if order else None
        order = [at for at in order if main and not main.nested_in(Grouping(factors[at]))]
    count = sum(len(levels[index]) for index in order)
    affordable = min(np.sqrt(Budget(ample).of(DUMMY_COLUMNS) / rows), 6e7 / rows, _MOST_LEVELS)
    if count > max(affordable, _FEW_LEVELS):
        raise UnprovableError
    return codes, [factors[index] == level for index in order for level in levels[index]]
