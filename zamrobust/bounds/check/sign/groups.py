"""The ray and sphere lemmas when whole groups of rows are deleted."""

import numpy as np
from scipy import sparse

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.eigenvalues import excess_by_spectra, least_eigenvalue
from zamrobust.bounds.check.kernel.knapsack import best_totals, top_sums
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.bounds.check.kernel.sphere import Quadratic
from zamrobust.bounds.check.sign.coordinates import whitened
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.shells import RayBounds, Shell, SphereBound
from zamrobust.models.groups.partition import Partition


def rays_by_traces(relaxation: Relaxation, most: int) -> RayBounds:
    """The ray lemma for up to `most` groups, from sums over their rows."""
    geometry, plus = relaxation.geometry, relaxation.plus
    cells, units = geometry.cells, geometry.units
    # A cell inside one group is kept or deleted whole, so its intercept does not move.
    shared = cells.straddles(units)
    gains, coupling = (
        units.sums(cells.coupling(shared * cells.sums(squares)))
        for squares in (plus**2, geometry.leverage)
    )
    slack = relaxation.total - best_totals(units.sums(relaxation.influence) + gains, most)
    gradient = best_totals(units.lengths(plus, geometry.basis), most)
    gradient += np.sqrt(best_totals(gains, most) * best_totals(coupling, most))
    lost = best_totals(units.sums(geometry.leverage) + coupling, most)
    return RayBounds(relaxation, slack, gradient, 1 - geometry.rounding - lost)


class GroupForms:
    """M: deleting up to `most` groups takes at most Σ ξ′Mξ from the claim, where ξ = (1, δ)."""

    def __init__(self, relaxation: Relaxation, most: int) -> None:
        self.relaxation, self.most = relaxation, most
        cells, units = relaxation.geometry.cells, relaxation.geometry.units
        columns = np.column_stack([relaxation.plus, -relaxation.geometry.basis])
        self.forms = units.grams(columns)
        self.forms[:, 0, 0] -= units.sums(relaxation.costs)
        if cells.straddles(units)[1:].any():
            self._add_intercepts(columns)

    def _add_intercepts(self, columns: Floats) -> None:
        """The piece lemma. A piece is what a group has of a cell that it shares with others."""
        cells, units = self.relaxation.geometry.cells, self.relaxation.geometry.units
        pieces = cells.pieces(units)
        cell, group = pieces.pick(cells.codes), pieces.pick(units.codes)
        shared = (cell > 0) & (np.bincount(cell)[cell] > 1)
        shares = pieces.sums(cells.loading**2)[shared]
        means = pieces.products(cells.loading, columns)[shared] / np.sqrt(shares)[:, None]
        by_cell, by_group = (Partition(len(shares), codes[shared]) for codes in (cell, group))
        lost = np.zeros(by_cell.count)  # f̄
        for (codes, _), line in zip(by_cell.stacks, by_cell.lines(shares, 0), strict=True):
            lost[codes] = top_sums(line, self.most)[:, -1] + MARGIN + rounding(cells.items)
        lasting = lost < 0.5
        odds = np.divide(lost, 1 - lost, out=np.zeros_like(lost), where=lasting)
        self.forms[: by_group.count] += by_group.grams(
            means * by_cell.spread(np.sqrt(odds))[:, None]
        )
        if not lasting.all():
            totals = by_cell.grams(means).reshape(by_cell.count, -1)
            entries = shares * ~by_cell.spread(lasting), (by_group.codes, by_cell.codes)
            adder = sparse.csr_array(entries, (units.count, by_cell.count))
            self.forms += (adder @ totals).reshape(self.forms.shape)


class GroupBounds:
    """The ray lemma for groups, from their forms whitened by a `scatter` matrix.

    The eigenvalue bound's multipliers are the forms' eigenvalues at these `ranks`, from the top.
    """

    def __init__(self, forms: GroupForms, scatter: Floats, ranks: Ints) -> None:
        relaxation, most = forms.relaxation, forms.most
        axes, self.gram = whitened(relaxation.geometry, scatter)
        change = np.eye(len(axes) + 1)
        change[1:, 1:] = axes
        self.forms = change.T @ forms.forms @ change
        values, vectors = np.linalg.eigh(self.forms[:, 1:, 1:])
        self.curvatures = values.max(axis=1, initial=0)
        self.gradients = np.linalg.norm(self.forms[:, 0, 1:], axis=1)
        lines = [
            least_eigenvalue(self.gram - excess_by_spectra(values, vectors, multiplier))
            - multiplier * np.arange(most + 1)
            for multiplier in np.sort(np.append(values, 0))[::-1].take(ranks, mode="clip").clip(0)
        ]
        self.rays = RayBounds(
            relaxation,
            relaxation.total - best_totals(self.forms[:, 0, 0], most),
            best_totals(self.gradients, most),
            np.max(lines, axis=0),
        )

    def gains(self, shell: Shell) -> tuple[Floats, Floats]:
        """What deleting each group adds to J at δ = 0, and the most that δ adds to that."""
        moved = shell.radius * (2 * self.gradients + shell.radius * self.curvatures)
        return shell.discount * self.forms[:, 0, 0], moved


class GroupSphere:
    """The sphere lemma for groups, at a `multiplier` λ, with `lifts` α and a `frame` L."""

    def __init__(
        self, bounds: GroupBounds, shell: Shell, multiplier: float, lifts: Floats, frame: Floats
    ) -> None:
        offsets, moved = bounds.gains(shell)
        require(0 <= multiplier < np.inf and lifts.shape == offsets.shape)
        require(frame.shape == bounds.forms.shape[1:] and np.isfinite(frame).all())
        self._bounds, self._shell, self._multiplier, self._frame = bounds, shell, multiplier, frame
        self.active = active = np.flatnonzero(~(offsets + moved <= multiplier))
        """The groups that can gain more than the multiplier."""
        self._size = (np.abs(offsets) + moved + multiplier + np.abs(lifts))[active].sum()
        require(np.isfinite(self._size))
        ones = np.ones(len(bounds.gram))
        scale = np.append(1, shell.radius * ones)
        forms = bounds.forms[active] * np.outer(scale, scale)
        forms[:, 0, 0] = offsets[active] - multiplier
        self.constraint = frame.T * np.append(1, -ones) @ frame
        """L′OL, whose form vanishes on the sphere."""
        forms = frame.T @ forms @ frame + lifts[active, None, None] * self.constraint
        self.values, self.vectors = np.linalg.eigh(forms)

    def bound(self) -> SphereBound:
        bounds, shell, frame = self._bounds, self._shell, self._frame
        back = np.linalg.inv(frame)
        total = back.T @ excess_by_spectra(self.values, self.vectors) @ back
        error = rounding(frame.size) * np.sum(frame**2) * np.sum(back**2) * self._size
        quadratic = Quadratic(
            total[1:, 1:] - shell.radius**2 * bounds.gram,
            total[0, 1:],
            total[0, 0] + error - shell.discount * bounds.rays.relaxation.total,
        )
        totals = self._multiplier * np.arange(len(bounds.rays.slack))
        return SphereBound(bounds.rays, shell, quadratic, totals)
