"""Coordinates for the shift of the index: sᵢ = zᵢ′δ, plus an intercept for each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import MOST_STORED
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.check.sign.regression import split_contrast
from zamrobust.bounds.convex.terms import STATES
from zamrobust.bounds.find.sign.cell_choice import refine
from zamrobust.bounds.find.sign.whitening import robust_axes
from zamrobust.models.qr import row_squares, weighted_gram

_EPS = float(np.finfo(np.float64).eps)
# No row weighs less in the factorisation than this share of the mean.
_LIGHTEST = 1e-8
_MOST_HALVINGS = 30
# Coordinates are left alone unless so many times the largest leverage could be deleted.
_DOMINANT = 1.0


class ConvexLoss(Protocol):
    @property
    def stride(self) -> float:
        """A shift over which the information changes by much. It affects only tightness."""

    def slopes(self, index: Floats) -> tuple[Floats, Floats]:
        """Each row's score ψ, and the weight w that steers the coordinates."""


class Rounded(NamedTuple):
    """Values that are each within `error` of a vector with some exact property."""

    values: Floats
    error: Floats

    def plus(self, multiple: float, other: "Rounded") -> "Rounded":
        values = self.values + multiple * other.values
        error = abs(multiple) * (other.error + 2 * _EPS * np.abs(other.values))
        return Rounded(values, self.error + error + _EPS * np.abs(values))


@dataclass(frozen=True, eq=False)
class ShiftFrame:
    """The z, each within `error` of exact in length, and the cells (code 0 is no cell)."""

    rows: Floats
    """Stored by column, which makes sums over the rows several times faster."""
    error: Floats
    cells: Cells
    exact: bool
    """Whether the cells' intercepts add nothing to the model."""
    coefficient: Floats
    """A shift δ moves the audited coefficient by its product with this."""

    @cached_property
    def lengths(self) -> Floats:
        return np.sqrt(row_squares(self.rows))

    def at(self, shift: Floats) -> Rounded:
        slack = self.error + len(shift) * _EPS * self.lengths
        return Rounded(self.rows @ shift, slack * np.linalg.norm(shift))

    def reach(self, radius: float) -> Floats:
        """ρ: the most that a row's exact z′δ can be, for |δ| ≤ radius."""
        return radius * (self.lengths + self.error)

    def highest_in_cells(self, values: Floats) -> Floats:
        rows, highest = np.flatnonzero(self.cells.codes), np.full(len(self.cells.sizes), -np.inf)
        np.maximum.at(highest, self.cells.codes[rows], values[rows])
        return highest[1:]

    def solved(self, weights: Floats, values: Floats) -> Rounded:
        """z′δ for the δ that solves Σ w z z′ δ = Σ values·z, but for flat directions."""
        gram = weighted_gram(self.rows, weights) + _LIGHTEST * np.eye(self.rows.shape[1])
        return self.at(np.linalg.solve(gram, values @ self.rows))

    def whitened(self, weights: Floats, count: float) -> "ShiftFrame":
        """Coordinates that suit the deletion of `count` rows. Any give a valid proof."""
        if not self.rows.size or count * np.max(weights * self.lengths**2) < _DOMINANT:
            return self
        basis = self.rows * np.sqrt(weights)[:, None]
        change = robust_axes(basis, row_squares(basis), int(count))
        change = change / np.sqrt(
            np.linalg.eigvalsh(weighted_gram(basis @ change, 0 * weights + 1))[0]
        )
        return self.turned(change)

    def turned(self, change: Floats) -> "ShiftFrame":
        stretch = np.linalg.svd(change, compute_uv=False).max(initial=0.0)
        error = (self.error + change.size * _EPS * self.lengths) * stretch
        rows = (change.T @ self.rows.T).T
        return replace(self, rows=rows, error=error, coefficient=self.coefficient @ change)


class SplitDesign:
    """The regressor x whose coefficient is the contrast, and the controls Z.

    `regressor` is a = x − Zγ for some γ, and `index` is that of `coefficients`. These and
    `weights` should be near the fit's, but any finite ones give a valid proof.
    """

    def __init__(
        self,
        regressors: Floats,
        contrast: Floats,
        offset: Floats,
        coefficients: Floats,
        weights: Floats,
    ) -> None:
        regressor, others, shares = split_contrast(regressors, contrast)
        self.weights = np.maximum(weights, _LIGHTEST * weights.mean())
        self._roots = roots = np.sqrt(self.weights)
        subtracted = np.abs(shares) * np.linalg.norm(regressor * roots)
        self.controls = Controls(others, subtracted, roots, (), source=regressor)
        self._regressor = regressor
        self.plain, self.whole, self.regressor = self._partial_out(self.controls.cells)
        self.length = float(np.linalg.norm(self.regressor.values * roots))
        self._last: tuple[Ints, tuple[ShiftFrame, ShiftFrame]] | None = None
        self.estimate = float(contrast @ coefficients)
        sizes = np.abs(offset)
        for column, coefficient in zip(regressors.T, coefficients, strict=True):
            sizes += np.abs(column * coefficient)
        sizes += np.abs(contrast) @ np.abs(coefficients) * np.abs(regressor)
        self.index = Rounded(offset + regressors @ coefficients, (len(contrast) + 2) * _EPS * sizes)

    def _partial_out(self, cells: Cells) -> tuple[ShiftFrame, ShiftFrame, Rounded]:
        """Frames for the controls and for all columns, which share their memory, and a."""
        roots = self._roots
        weighted = (self._regressor * roots)[:, None]
        residuals, span, rounding, _ = self.controls.partial_out(cells, weighted, np.zeros(1))
        if rounding > 1e-3:
            raise UnprovableError
        error, added, width = rounding / roots, len(cells.sizes) - 1, span.basis.shape[1]
        exact = not added or width + added == self.plain.rows.shape[1]
        length = float(np.linalg.norm(residuals))
        left = Rounded(residuals[:, 0] / roots, error * length)
        rows = np.empty((len(roots), width + 1), order="F")
        np.divide(span.basis, roots[:, None], out=rows[:, :-1])
        rows[:, -1] = left.values / length
        coefficient = np.append(np.zeros(width), 1 / length)
        controls = ShiftFrame(rows[:, :-1], error, cells, exact, coefficient[:-1])
        return controls, ShiftFrame(rows, 2 * error, cells, exact, coefficient), left

    def cells(self, dummies: Sequence[Ints], outliers: Ints, spare: float) -> Ints:
        """Codes of cells for these dummies and rows, with at most `spare` new intercepts."""
        largest = max([spare, *(len(rows) for rows in dummies)])
        return refine(self.controls, outliers, largest=largest, spare=spare, among=dummies)

    def frames(self, codes: Ints) -> tuple[ShiftFrame, ShiftFrame] | None:
        """Frames for the controls and for all columns, if they can be had with these cells."""
        if not codes.any():
            return self.plain, self.whole
        if np.count_nonzero(codes) * STATES > MOST_STORED:
            return None
        # An audit's targets mostly ask for the same cells.
        if self._last is None or not np.array_equal(codes, self._last[0]):
            self._last = None
            try:
                self._last = codes, self._partial_out(Cells(codes, self._roots))[:2]
            except UnprovableError:
                return None
        return self._last[1]


def settle(loss: ConvexLoss, frame: ShiftFrame, index: Rounded, steps: int) -> Rounded:
    """Damped Newton steps along the frame. The proofs hold at whatever point they stop."""
    score, weights = loss.slopes(index.values)
    for _ in range(steps):
        change = frame.solved(weights, score)
        gain = score @ change.values
        if not gain > 0.01 * (score @ score) / weights.sum():
            break
        for halvings in range(_MOST_HALVINGS):
            trial = index.plus(0.5**halvings, change)
            score, weights = loss.slopes(trial.values)
            if score @ change.values >= -0.5 * gain:
                break
        index = trial
    return index
