"""Chooses the slope to fix and the grid of the slice theorem, and sweeps each slice."""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.eigenvalues import largest_by_part
from zamrobust.bounds.check.kernel.proved import Proved
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.slices import Slice, Slices
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.sign.sweep import Sweep
from zamrobust.models.algebra.qr import row_squares, weighted_gram

# Positions u on each side of 0, in units of √C. The gaps never shrink, from the one across 0 on.
_GRID = np.concatenate([[0.05, 0.15], 0.25 * 1.5 ** np.arange(12)])
# A little more than the quarter of a gap's square that the theorem needs.
_SAG = 0.2502
_ABSORBED = 1e-6  # a column that the cells absorb has no slope
_SETUP_ROUNDS = 3
_ROUGH = 0.12


def _slices(relaxation: Relaxation) -> Slices:
    """Fix the direction in which deletions move the slopes most, or the slope nearest to that.

    The one that leaves less influence to the cells is taken.
    """
    geometry, cells = relaxation.geometry, relaxation.geometry.cells
    cell_squares = cells.sums(relaxation.plus**2)
    cell_influence = largest_by_part(cells, geometry.span) * cell_squares
    weights = geometry.leverage * relaxation.plus**2 + cells.spread(cell_influence)
    hardest: Floats = np.linalg.eigh(weighted_gram(geometry.span, weights))[1][:, -1]
    slopes = geometry.slopes[row_squares(geometry.slopes) > _ABSORBED]
    nearest = slopes[np.argmax((slopes @ hardest) ** 2 / row_squares(slopes))]
    return min(
        (Slices(relaxation, direction) for direction in (hardest, nearest)),
        key=lambda slices: largest_by_part(cells, slices.rest.span) @ cell_squares,
    )


def sliced_proof(
    relaxation: Relaxation, fine: FineSearch, guess: int, known: int, most: int
) -> Proved | None:
    """A proof for more units than the `known` count, and at most `most`, if one is found."""
    if not relaxation.total > 0:
        return None
    fine.charge(_SETUP_ROUNDS, relaxation.geometry)
    slices, grid = _slices(relaxation), _GRID * np.sqrt(relaxation.total)
    ceiling, sweeps = slices.ceiling(most), list[Sweep]()

    def start(position: float, clearance: float) -> Sweep:
        return fine.sweep(Slice(slices, position, clearance).relaxation(), guess, most)

    for side in (1, -1):
        for position, sag in zip(grid, _SAG * np.diff(grid) ** 2, strict=False):
            # Once a slice is above the ceiling, convexity settles everything beyond it.
            if position**2 > 2 * ceiling:
                last = start(side * position, max(ceiling, sag))
                if last.run(0, most) >= most:
                    sweeps.append(last)
                    break
            # Only the weakest slice counts, so for now none need pass an earlier one.
            enough = min([most, *(sweep.count for sweep in sweeps)])
            sweeps.append(start(side * position, sag))
            count = sweeps[-1].run(_ROUGH, known + 1, enough)
            if count <= known * (1 - _ROUGH):
                return None
            if count < enough:
                most = min(most, int((count + 1) * (1 + _ROUGH)))
        else:
            return None
    while True:
        weakest = min(sweeps, key=lambda sweep: sweep.cleared)
        count = weakest.count
        if count >= most or weakest.run(0, known + 1, enough=count + 1) == count:
            return slices.check([proved for sweep in sweeps if (proved := sweep.proof())])
