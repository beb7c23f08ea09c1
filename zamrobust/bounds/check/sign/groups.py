"""The fine bound for whole groups (Theorem 5): a quadratic in δ for each group."""

import numpy as np
from scipy import sparse

from zamrobust.arrays import Floats
from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.sign.cells import Cells, units_of
from zamrobust.bounds.check.sign.controls import ROUNDING
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.intercepts import top_sums
from zamrobust.bounds.check.sign.shells import (
    Certificate,
    Quadratic,
    ShellTuning,
    Spheres,
    next_toll,
)
from zamrobust.bounds.find.sign.whitening import PASSES, RIDGE, TRIMMING

_TRIES = 3
_LEAST_SPREAD = 1e-4
_WEIGHT_ROUNDING = 1e-8
_SETUP_ROUNDS = 2
_TYPICAL_WORK = 1.2e5


def group_round_cost(groups: float, width: int) -> float:
    """One eigendecomposition for each group, in rounds of the bound for rows."""
    return max(groups * (width + 3) ** 2 * (1 + width / 50) / _TYPICAL_WORK, 0.15)


def group_forms(relaxation: Relaxation, units: Cells, most: int) -> Floats:
    """M: deleting up to `most` groups takes at most Σ ξ′Mξ from the claim, where ξ = (1, δ)."""
    cells = relaxation.geometry.cells
    columns = np.column_stack([relaxation.plus, -relaxation.geometry.basis])
    forms = units.grams(columns)[1:]
    forms[:, 0, 0] -= units.sums(relaxation.costs)[1:]

    # Lemma 9. A piece is what a cell and a group have in common.
    rows = np.flatnonzero(cells.codes)
    keys, pieces = np.unique(
        cells.codes[rows] * len(forms) + units.codes[rows] - 1, return_inverse=True
    )
    cell, group = np.divmod(keys, len(forms))
    shared = np.flatnonzero(np.bincount(cell)[cell] > 1)
    if not len(shared):
        return forms
    adder = sparse.csr_array((cells.loading[rows], (pieces, rows)), (len(keys), len(columns)))
    shares = np.bincount(pieces, cells.loading[rows] ** 2)[shared].astype(float)
    means = (adder[shared] @ columns) / np.sqrt(shares)[:, None]
    group, ones = group[shared], np.ones(len(shared))
    by_cell = Cells.of(cell[shared], ones)
    lost = np.zeros(len(by_cell.sizes))
    for members, line in zip(by_cell.members, by_cell.lines(shares, 0), strict=True):
        lost[by_cell.codes[members[:, 0]]] = top_sums(line, most)[:, -1] + _WEIGHT_ROUNDING
    lasting = lost[by_cell.codes] < 0.5
    odds = np.where(lasting, lost[by_cell.codes] / (1 - lost[by_cell.codes].clip(0, 0.5)), 0)
    forms[np.unique(group)] += units_of(group).grams(means * np.sqrt(odds)[:, None])[1:]
    if not lasting.all():
        frail = Cells.of(by_cell.codes * ~lasting, ones)
        totals = frail.grams(means).reshape(len(frail.sizes), -1)
        spread = sparse.csr_array((shares, (group, frail.codes)), (len(forms), len(totals)))
        forms += (spread @ totals).reshape(forms.shape)
    return forms


def _robust_axes(curvatures: Floats, count: int) -> Floats:
    """As for rows, the groups that dominate a direction are discounted."""
    change = np.eye(curvatures.shape[1])
    for _ in range(PASSES):
        sizes = np.linalg.norm(change.T @ curvatures @ change, axis=(1, 2))
        scatter = np.tensordot(1 / np.maximum(1, TRIMMING * count * sizes), curvatures, 1)
        values, vectors = np.linalg.eigh(scatter + RIDGE * np.eye(len(change)))
        change = vectors / np.sqrt(values)
    return change


def _positive_part(values: Floats, vectors: Floats) -> Floats:
    """The sum of the positive parts of matrices with these eigenvalues and eigenvectors."""
    groups, axes = np.nonzero(values > 0)
    rising = vectors[groups, :, axes]
    return np.asarray((rising.T * values[groups, axes]) @ rising)


class GroupSpheres(Spheres):
    def __init__(
        self, relaxation: Relaxation, units: Cells, count: int, most: int, work: Work
    ) -> None:
        self._total, self._most, self._work = relaxation.total, most, work
        forms = group_forms(relaxation, units, most)
        self._width = forms.shape[1] - 1
        work.spend(_SETUP_ROUNDS * group_round_cost(len(forms), self._width))
        change = np.eye(self._width + 1)
        change[1:, 1:] = axes = _robust_axes(forms[:, 1:, 1:], count)
        self._forms = forms = change.T @ forms @ change
        self.gram = (1 - relaxation.geometry.rounding) * axes.T @ axes
        values, vectors = np.linalg.eigh(forms[:, 1:, 1:])
        self._curvatures = values.max(axis=1, initial=0)
        self._gradients = np.linalg.norm(forms[:, 0, 1:], axis=1)

        def top(values: Floats) -> Floats:
            return top_sums(np.pad(values.clip(0), (0, most)), most)

        self.slack, self.gradient = self._total - top(forms[:, 0, 0]), top(self._gradients)
        ranked = np.sort(np.append(values, 0))[::-1]
        ranks = count * np.geomspace(0.5, 1.5 * self._width + 1, 8)
        self.stiffness = np.max(
            [
                np.linalg.eigvalsh(self.gram - _positive_part(values - toll, vectors)).min(
                    initial=np.inf
                )
                - toll * np.arange(most + 1)
                for toll in ranked.take(ranks.astype(int), mode="clip").clip(0)
            ],
            axis=0,
        )

    def certificate(self, radius: float, discount: float, tuning: ShellTuning) -> Certificate:
        scale = np.append(1, np.full(self._width, radius))
        offset, slope = discount * self._forms[:, 0, 0], radius * self._gradients
        worth = offset + 2 * slope + radius**2 * self._curvatures
        # ξ = frame·(1, noise) has the tuning's mean and covariance; ξ′·sphere·ξ is 0 on the sphere.
        frame, sphere = np.eye(self._width + 1), np.diag(np.append(1, -np.ones(self._width)))
        frame[1:, 0] = tuning.centre
        frame[1:, 1:] = np.linalg.cholesky(tuning.spread + _LEAST_SPREAD * np.eye(self._width))
        sphere = frame.T @ sphere @ frame
        depths = np.ones(len(worth)) if tuning.depths is None else tuning.depths.copy()

        rank = min(tuning.count, len(worth))
        toll = tuning.toll or 0.5 * abs(np.partition(worth, -rank)[-rank])
        tried: list[tuple[float, float]] = []
        for _ in range(_TRIES):
            tuning.toll, active = toll, np.flatnonzero(worth > toll)
            self._work.spend(group_round_cost(len(active), self._width))
            forms = self._forms[active] * np.outer(scale, scale)
            forms[:, 0, 0] = offset[active] - toll
            multipliers = (toll - offset - depths * slope)[active].clip(0)  # ν
            forms = frame.T @ forms @ frame + multipliers[:, None, None] * sphere
            values, vectors = np.linalg.eigh(forms)
            rising = vectors * (values > 0)[:, None, :]
            chances = (rising[:, 0] ** 2).sum(axis=1)
            # The best multiplier makes |δ| average 1 in the cases where the group is deleted.
            lengths = chances - (rising * (sphere @ rising)).sum(axis=(1, 2))
            ratios = np.clip((chances + 1e-9) / (lengths + 1e-9), 0.5, 2)
            depths[active] *= np.where((multipliers > 0) | (ratios < 1), ratios, 1) ** 0.3
            tried.append((toll, float(np.where(multipliers > 0, lengths, chances).sum())))
            if abs(tried[-1][1] - tuning.count) < 0.15 * tuning.count:
                break
            toll = next_toll(tried, tuning.count)
        tuning.depths = depths

        # The eigendecompositions are exact for forms that differ from these by less than this.
        size = (np.abs(offset) + worth - offset + tuning.toll)[active].sum() + multipliers.sum()
        error = ROUNDING * len(frame) * size * np.sum(frame**2)
        back = np.linalg.inv(frame)
        total = back.T @ (_positive_part(values, vectors) + error * np.eye(len(frame))) @ back
        quadratic = Quadratic(
            total[1:, 1:] - radius**2 * self.gram,
            total[0, 1:],
            total[0, 0] - discount * self._total,
        )
        certificate = Certificate(quadratic, tuning.toll, self._most)
        tuning.toll = next_toll(tried, tuning.count)
        return certificate
