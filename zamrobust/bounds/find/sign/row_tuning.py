"""Fits the parabolas of the sphere lemma for rows."""

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints, largest, row_slices
from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.sign.coordinates import KeptSquares
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.rows import RowBounds, RowSphere
from zamrobust.bounds.check.sign.shells import Shell, SphereBound
from zamrobust.bounds.find.sign.sweep import Tuning
from zamrobust.bounds.find.sign.whitening import thinned
from zamrobust.bounds.find.worst_shifts import Shapes, fit_parabolas, next_multiplier

_MULTIPLIER_TRIES = 5
# The operations of a typical round, and the least share of one that a round is charged.
_TYPICAL_FLOPS, _LEAST_CHARGE = 1e7, 0.4
_FIT_ARRAYS = 8  # about so many are in use at a time while parabolas are fitted
_TABLED = 4  # cells that get a table, for each deletion


def round_cost(rows: int, width: int) -> float:
    """A round on a large problem counts for more, though not in proportion."""
    flops = (rows + 10 * width) * (width**2 + 600)
    return float(max((flops / _TYPICAL_FLOPS) ** 0.55, _LEAST_CHARGE))


def tabled_cells(relaxation: Relaxation, most: int) -> Bools | None:
    """Among very many cells, those that `most` deletions are likely to touch."""
    cells = relaxation.geometry.cells
    if cells.count <= 3 * _TABLED * max(most, 1):
        return None
    gains = cells.coupling(cells.sums(relaxation.plus**2))
    tabled = np.zeros(cells.count, dtype=bool)
    for worth in (gains, gains + relaxation.influence):
        tabled[largest(cells.maxima(worth), _TABLED * most + 1)] = True
    return tabled


class RowTuner:
    def __init__(self, relaxation: Relaxation, kept: KeptSquares, most: int, work: Work) -> None:
        self._rows, self._most, self._work = kept.coordinates.rows, most, work
        self._cost = round_cost(*self._rows.shape)
        work.spend(self._cost)
        self._bounds = RowBounds(relaxation, kept, most, tabled_cells(relaxation, most), joint=True)
        self.rays, self.gram = self._bounds.rays, kept.coordinates.gram

    def fit(self, shell: Shell, tuning: Tuning) -> SphereBound:
        self._work.spend(self._cost)
        sphere = RowSphere(self._bounds, shell)
        # Longer tables would cost more, and the parabolas suit no count far past their own.
        most = min(tuning.count * 5 // 4 + 1, self._most)
        return sphere.bound(*self._parabolas(sphere, shell, tuning), most)

    def _parabolas(
        self, sphere: RowSphere, shell: Shell, tuning: Tuning
    ) -> tuple[Ints, Floats, Floats]:
        """The rows worth deleting, at a multiplier that selects about k, and their shapes."""
        by_cells = self._cell_gains(sphere.shifts, tuning.count)
        worth = sphere.highest + by_cells

        def fit(at: Ints, mean: Floats, variance: Floats) -> Shapes:
            (constant, slope, scale), reach = sphere.gains(at)
            shapes = fit_parabolas(
                (constant + by_cells[at] - tuning.multiplier) / scale,
                slope / scale,
                reach,
                shell.radius * mean,
                shell.radius**2 * variance,
            )
            return Shapes(scale * shapes.curvature, scale * shapes.slope, shapes.chance)

        sample, weights = thinned(worth)
        places = np.arange(len(worth)) if isinstance(sample, slice) else sample
        sampled, moments, lowest = worth[sample], np.empty((2, len(places))), np.inf
        count, tried = tuning.count, list[tuple[float, float]]()
        multiplier = tuning.multiplier or 0.8 * abs(np.partition(worth, -count)[-count])
        for _ in range(_MULTIPLIER_TRIES):
            tuning.multiplier = multiplier
            if multiplier < lowest:
                new = np.flatnonzero((sampled > multiplier) & (sampled <= lowest))
                moments[:, new], lowest = tuning.shifts.moments(self._rows[places[new]]), multiplier
            inside = np.flatnonzero(sampled > multiplier)
            shapes = fit(places[inside], *moments[:, inside])
            tried.append((multiplier, float(weights[inside] @ shapes.chance)))
            if abs(tried[-1][1] - count) < 0.04 * count:
                break
            multiplier = next_multiplier(tried, count)
        rows = np.flatnonzero(worth > tuning.multiplier)
        if len(rows) > len(inside):
            blocks = (rows[block] for block in row_slices(len(rows), _FIT_ARRAYS + len(self.gram)))
            fitted = [fit(at, *tuning.shifts.moments(self._rows[at])) for at in blocks]
            shapes = Shapes(*map(np.concatenate, zip(*fitted, strict=True)))
        return rows, shapes.slope, shapes.curvature

    def _cell_gains(self, shifts: Floats, count: int) -> Floats:
        """For each row, the most that its cell's intercept can gain for each deletion."""
        cells, intercepts = self.rays.relaxation.geometry.cells, self._bounds.intercepts
        if cells.empty:
            return cells.loading
        rates = np.zeros(cells.count)
        for table in intercepts.tables:
            gains = table.gains(shifts, count)
            rates[table.codes] = (gains[:, 1:] / np.arange(1, gains.shape[1])).max(axis=1)
        return cells.spread(rates) + intercepts.fixed_gains(shifts)
