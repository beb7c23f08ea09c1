"""Shift lengths and the estimate's shift: how far a refit can be from the anchor's fit."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.kernel.eigenvalues import root_of_largest
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.significance.anchor_fit import AnchorFit
from zamrobust.bounds.check.significance.expansion import Expansion
from zamrobust.models.algebra.qr import row_squares


class Shift:
    """Bounds on the parts of one vector's projection on the controls, among the kept rows."""

    ceiling: Floats | float = np.inf
    """A further bound on the projection's length, which only `confined` lowers."""

    def __init__(self, expansion: Expansion, vector: Floats) -> None:
        self.expansion, self._kinds, self.vector = expansion, expansion.kinds, vector
        self.length = float(np.linalg.norm(vector))
        start = np.linalg.norm((vector * expansion.kept) @ expansion.rows)
        self._rest = start + expansion.error * self.length + expansion.zero
        """The part of π that does not come from the rows that change."""
        if expansion.tables:
            self.sides = expansion.tables.means(vector)
            self.table = np.maximum(*self.sides)
            crossed = self.table * expansion.slope_means
            self._rest += expansion.tables.total(crossed, self._kinds.moving)
        self.gradient = self._rest + self._changed(expansion.rows, expansion.lengths)
        """π: a bound on the length of Σ z·vector within the kept cells."""

    def _changed(self, rows: Floats, lengths: Floats) -> Floats:
        """The length of Σ ±vector·row over the rows that change."""
        distance = self.expansion.distance
        if distance.units.groups is None:
            return distance.vector_sum(rows, np.abs(self.vector) * lengths, self.vector)
        sums = distance.units.products(self.vector, rows)
        return distance.vector_sum(sums, np.sqrt(row_squares(sums)), np.ones(len(sums)))

    def _means(self, chosen: Bools) -> Floats:
        """The length of the kept rows' means in the chosen cells."""
        expansion, cells = self.expansion, self._kinds.cells
        squares, fixed = expansion.zero, chosen & ~self._kinds.moving
        if fixed.any():
            squares = squares + np.square(cells.sums(cells.loading * self.vector)[fixed]).sum()
        if expansion.tables:
            squares = squares + expansion.tables.total(self.table**2, chosen)
        return np.sqrt(squares)

    @cached_property
    def loose_means(self) -> Floats:
        return self._means(self._kinds.loose)

    @cached_property
    def _spanning_means(self) -> Floats:
        return self._means(self._kinds.spanning)

    @cached_property
    def _nested_means(self) -> Floats:
        return self._means(self._kinds.nested)

    @property
    def radius(self) -> Floats:
        """R: a bound on |δ|, in the regression on the model's own controls."""
        radius = (self.gradient + np.hypot(self.gradient, self.loose_means)) / 2
        return np.minimum(radius, self.ceiling)

    @property
    def unnested(self) -> Floats:
        """ρ°: the length of the projection, less the nested cells' means."""
        means = np.hypot(self.loose_means, self._spanning_means)
        return np.minimum(np.hypot(self.gradient, means), self.ceiling)

    @property
    def whole(self) -> Floats:
        """ρ: the length of the projection."""
        return np.minimum(np.hypot(self.unnested, self._nested_means), self.ceiling)

    @property
    def spanning(self) -> Floats:
        """The length of the change in the spanning cells' intercepts."""
        return self._spanning_means + self.radius * self.expansion.spanning_coupling

    @property
    def loose(self) -> Floats:
        """N: the length of the change in the loose cells' intercepts."""
        means = self.loose_means + self.radius * self.expansion.loose_coupling
        return np.hypot(self.expansion.leak * self.radius, means)

    def least_squares(self) -> Floats:
        """A lower bound on the residual sum of squares."""
        kept = self.expansion.distance.least(self.vector**2)
        return (kept - self.whole**2 - self.expansion.error * self.length**2).clip(0)

    def image(self, gram: Floats) -> Floats:
        """Shift directions: a bound on √(δ′·gram·δ), which takes another pass over the rows."""
        expansion, norm = self.expansion, root_of_largest(gram)
        if not norm > 0 or self._kinds.loose.any():
            return norm * self.radius
        values, vectors = np.linalg.eigh(gram)
        root = vectors * np.sqrt(values.clip(0) + expansion.error * values[-1])
        half_loss = expansion.half_loss
        rows = expansion.rows @ ((np.eye(len(gram)) - half_loss) @ root)
        known = self._changed(rows, np.sqrt(row_squares(rows))) + norm * self._rest
        unknown = root_of_largest(root.T @ half_loss @ root) * root_of_largest(half_loss)
        unknown += norm * expansion.error
        return np.minimum(norm * self.radius, known + unknown * self.gradient)


class RefitShifts:
    """The shifts of the anchor's a, x and e, and that of the estimate."""

    def __init__(self, anchor: AnchorFit, a: Shift, x: Shift, e: Shift) -> None:
        self.anchor, self.instrument, self.regressor, self.residual = anchor, a, x, e
        self.expansion = expansion = a.expansion
        distance = expansion.distance
        require(expansion.kinds is anchor.kinds and distance.inside is anchor.inside)
        require(x.expansion is expansion and e.expansion is expansion)
        require(a.vector is anchor.instrument and x.vector is anchor.regressor)
        require(e.vector is anchor.residual)
        error = expansion.error * (1 + a.length) * (1 + x.length)
        self.denominator = distance.least(a.vector * x.vector) - a.whole * x.whole - error
        """A lower bound on D."""
        require((self.denominator > error).all())
        error *= 1 + e.length + abs(anchor.estimate)
        covariance = distance.furthest(a.vector * e.vector) + a.whole * e.whole + error
        self.move = covariance / self.denominator
        """A bound on |Δ|."""
        self.radius = self.of_error(lambda shift: shift.radius)
        """R of e − Δx."""
        self.rounding = error * (1 + self.move) * (1 + a.radius) * (1 + self.radius)
        """A bound on the rounding error in any sum of the products of a's and e's residuals."""

    def of_error(self, size: Callable[[Shift], Floats | float]) -> Floats:
        """A bound on a seminorm of e − Δx, from those of e and x."""
        return np.asarray(size(self.residual) + self.move * size(self.regressor))
