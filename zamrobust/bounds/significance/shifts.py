"""How far a refit's fitted values and estimate can be from the anchor's (Lemmas 5 and 6)."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.significance.anchor import Anchor
from zamrobust.bounds.significance.confinement import Confinement
from zamrobust.bounds.significance.distance import Distance
from zamrobust.bounds.significance.frame import spectral_root
from zamrobust.bounds.significance.means import CellTables
from zamrobust.bounds.significance.statistic import CellKinds
from zamrobust.models.qr import row_squares

_MOST_ERROR = 1e-3
_TIERS = range(127, 30, -6)
_TIER_GAIN = 0.1
_MANY_ROWS = 50_000


class Expansion:
    """What the shifts of all vectors around one anchor have in common."""

    def __init__(
        self, kinds: CellKinds, change: Floats, anchor: Anchor, distance: Distance, thorough: bool
    ) -> None:
        self.kinds, self.anchor, self.distance = kinds, anchor, distance
        self.thorough = thorough
        self.rows = anchor.centring.matrix(kinds.geometry.span.turned(change).basis)
        """z."""
        self.lengths = np.sqrt(row_squares(self.rows))
        self.play = (np.eye(len(change)) - np.linalg.inv(change @ change)) / 2
        """H: the inverse of any set's Gram matrix of z lies between I − 2H and I."""
        self.leak = spectral_root(change @ kinds.leak @ change)
        self.error = 4 * kinds.rounding * max(spectral_root(change @ change), 1) ** 2
        """ε."""
        if self.error > _MOST_ERROR:
            raise UnprovableError
        self.zero = 0 * distance.grid
        self.tables: CellTables | None = None
        if kinds.moving.any():
            self.tables = CellTables(kinds, distance, anchor.kept, self.error)
            self.slope_means = self.tables.slope_means(self.rows)
        self._couplings: dict[bytes, Floats] = {}

    def coupling(self, chosen: Bools) -> Floats:
        """The length of the kept means of z′δ in the chosen cells, if |δ| = 1."""
        if self.tables is None:
            return self.zero
        key = chosen.tobytes()
        if key not in self._couplings:
            self._couplings[key] = np.sqrt(self.tables.total(self.slope_means**2, chosen))
        return self._couplings[key]


class Shift:
    """Bounds on the parts of one vector's projection on the controls, among the kept rows."""

    def __init__(
        self, expansion: Expansion, vector: Floats, confine: Confinement | None = None
    ) -> None:
        self._expansion, self._kinds, self.vector = expansion, expansion.kinds, vector
        self.length = float(np.linalg.norm(vector))
        start = np.linalg.norm((vector * expansion.anchor.kept) @ expansion.rows)
        self._beside = start + expansion.error * self.length + expansion.zero
        self._means: dict[bytes, Floats] = {}
        if expansion.tables:
            self.sides = expansion.tables.means(vector)
            self.table = np.maximum(*self.sides)
            crossed = self.table * expansion.slope_means
            self._beside += expansion.tables.total(crossed, self._kinds.moving)
        self.slopes = self._beside + self._changed(expansion.rows, expansion.lengths)
        """π: the length of the part that the slopes explain within cells."""
        if confine:
            most = confine(vector, self.whole)
            most += expansion.error * self.length
            self.radius, self.unnested, self.whole = (
                np.minimum(length, most) for length in (self.radius, self.unnested, self.whole)
            )

    def _changed(self, rows: Floats, lengths: Floats) -> Floats:
        """The length of Σ ±vector·row over the rows that change."""
        distance = self._expansion.distance
        if distance.units.groups is None:
            return distance.longest(rows, np.abs(self.vector) * lengths, self.vector)
        sums = distance.units.products(self.vector, rows)
        return distance.longest(sums, np.sqrt(row_squares(sums)), np.ones(len(sums)))

    def image(self, gram: Floats) -> Floats:
        """A bound on √(δ′·gram·δ), which uses the directions of the shift if `thorough`."""
        expansion, norm = self._expansion, spectral_root(gram)
        if not (expansion.thorough and norm > 0) or self._kinds.loose.any():
            return norm * self.radius
        values, vectors = np.linalg.eigh(gram)
        root = vectors * np.sqrt(values.clip(0) + expansion.error * values[-1])
        rows = expansion.rows @ ((np.eye(len(gram)) - expansion.play) @ root)
        play = spectral_root(root.T @ expansion.play @ root) * spectral_root(expansion.play)
        parts = self._changed(rows, np.sqrt(row_squares(rows))) + norm * self._beside
        return np.minimum(norm * self.radius, parts + (play + norm * expansion.error) * self.slopes)

    def means(self, chosen: Bools) -> Floats:
        """The length of the kept rows' means in the chosen cells."""
        expansion, cells, key = self._expansion, self._kinds.cells, chosen.tobytes()
        if key not in self._means:
            squares, fixed = expansion.zero, chosen & ~self._kinds.moving
            if fixed.any():
                squares = squares + np.square(cells.sums(cells.loading * self.vector)[fixed]).sum()
            if expansion.tables:
                squares = squares + expansion.tables.total(self.table**2, chosen)
            self._means[key] = np.sqrt(squares)
        return self._means[key]

    @cached_property
    def radius(self) -> Floats:
        """R: a bound on |δ|, in the regression on the model's own controls."""
        return (self.slopes + np.hypot(self.slopes, self.means(self._kinds.loose))) / 2

    @cached_property
    def unnested(self) -> Floats:
        """ρ°: the length of the projection, less the nested cells' means."""
        kinds = self._kinds
        return np.hypot(self.slopes, np.hypot(self.means(kinds.loose), self.means(kinds.spanning)))

    @cached_property
    def whole(self) -> Floats:
        """ρ: the length of the projection."""
        return np.hypot(self.unnested, self.means(self._kinds.nested))

    def intercepts(self, chosen: Bools) -> Floats:
        """The length of the chosen cells' kept means, once the slopes have shifted."""
        return self.means(chosen) + self.radius * self._expansion.coupling(chosen)

    @cached_property
    def loose(self) -> Floats:
        """N: the length of the change in the loose cells' intercepts."""
        return np.hypot(self._expansion.leak * self.radius, self.intercepts(self._kinds.loose))

    @cached_property
    def least_squares(self) -> Floats:
        """A lower bound on the residual sum of squares."""
        kept = -self._expansion.distance.most(-(self.vector**2))
        return (kept - self.whole**2 - self._expansion.error * self.length**2).clip(0)


class RefitShifts:
    """The shifts of a, x and e, and of the estimate. Lemma 12 is charged to `rounds`, if given."""

    def __init__(self, expansion: Expansion, rounds: Work | None = None) -> None:
        self.expansion, anchor, distance = expansion, expansion.anchor, expansion.distance
        confine = Confinement(expansion.kinds, distance, rounds) if rounds else None
        self.instrument = self.regressor = a = x = Shift(expansion, anchor.instrument, confine)
        if anchor.regressor is not anchor.instrument:
            self.regressor = x = Shift(expansion, anchor.regressor, confine)
        self.residual = e = Shift(expansion, anchor.residual, confine)
        error = expansion.error * (1 + a.length) * (1 + x.length)
        self._error = error * (1 + e.length + abs(anchor.estimate))
        least = -distance.most(-a.vector * x.vector) - a.whole * x.whole - error
        furthest = distance.furthest(a.vector * e.vector) + a.whole * e.whole + self._error
        if not (least > error).all():
            raise UnprovableError
        self.move = furthest / least
        """A bound on |Δ|."""

    def of_error(self, size: Callable[[Shift], Floats | float]) -> Floats:
        """A bound on a seminorm of e − Δx, from those of e and x."""
        return np.asarray(size(self.residual) + self.move * size(self.regressor))

    @cached_property
    def radius(self) -> Floats:
        """R of e − Δx."""
        return self.of_error(lambda shift: shift.radius)

    @cached_property
    def rounding(self) -> Floats:
        """A bound on the rounding error in any sum of the products of a's and e's residuals."""
        return self._error * (1 + self.move) * (1 + self.instrument.radius) * (1 + self.radius)

    @cached_property
    def _tiers(self) -> list[int]:
        """By default, a point is skipped if the shifts are hardly smaller than at the last."""
        if self.expansion.thorough:
            return list(_TIERS)
        # Roughly what the shifts add to a typical row's score, as a share of it.
        rows, width = self.expansion.rows.shape
        shares = (self.instrument.radius + self.radius) * np.sqrt(width) + self.move
        tiers = [_TIERS[0]]
        for at in _TIERS[4::4] if rows < _MANY_ROWS else _TIERS[6:7]:
            if shares[tiers[-1]] - shares[at] > _TIER_GAIN:
                tiers.append(at)
        return tiers

    def by_tiers(self, bound_given: Callable[[int], Floats]) -> Floats:
        """The least of bounds that each assume the shifts at one point of the grid, up to it."""
        bound = np.full(len(self.move), np.inf)
        for at in self._tiers:
            bound[: at + 1] = np.minimum(bound, bound_given(at))[: at + 1]
        return bound
