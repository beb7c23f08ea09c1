"""The sliced bound (Theorem 3): one troublesome slope is fixed at each point of a grid."""

from dataclasses import replace

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.intercepts import top_sums
from zamrobust.bounds.find.sign.fine import FineProof
from zamrobust.bounds.find.sign.sweep import Sweep
from zamrobust.bounds.find.sign.whitening import gram_of
from zamrobust.models.qr import row_squares

# Positions u on each side of 0, in units of √C. The gaps never shrink, from the one across 0 on.
_GRID = np.concatenate([[0.05, 0.15], 0.25 * 1.5 ** np.arange(12)])
_ABSORBED = 1e-6  # a column that the cells absorb has no slope
_SETUP_ROUNDS = 3
_ROUGH = 0.12


def _rotation(relaxation: Relaxation) -> Floats:
    """An orthogonal matrix whose first column is the direction to fix. Any would be valid.

    The candidates are the direction in which deletions can move the slopes most, and the single
    slope that comes nearest to that. The one that leaves less influence to the cells is taken.
    """
    geometry, cells = relaxation.geometry, relaxation.geometry.cells
    cell_squares = cells.sums(relaxation.plus**2)
    cell_influence = cells.spectral_squares(geometry.span) * cell_squares
    weights = geometry.leverage * relaxation.plus**2 + cell_influence[cells.codes]
    hardest = np.linalg.eigh(gram_of(geometry.span, weights))[1][:, -1]
    slopes = geometry.slopes[row_squares(geometry.slopes) > _ABSORBED]
    candidates = (hardest, slopes[np.argmax((slopes @ hardest) ** 2 / row_squares(slopes))])
    return min(
        (np.linalg.qr(direction[:, None], mode="complete")[0] for direction in candidates),
        key=lambda turn: cells.spectral_squares(geometry.span.turned(turn[:, 1:])) @ cell_squares,
    )


class SlicedProof:
    def __init__(self, relaxation: Relaxation, fine: FineProof, guess: int) -> None:
        self._relaxation, self._fine, self._guess = relaxation, fine, guess
        geometry, turn = relaxation.geometry, _rotation(relaxation)
        fine.charge(_SETUP_ROUNDS, geometry)
        self._column = geometry.span.turned(turn[:, :1]).basis[:, 0]  # q
        self._rest = replace(
            geometry, span=geometry.span.turned(turn[:, 1:]), slopes=geometry.slopes @ turn[:, 1:]
        )

    def count(self, proved: int, most: int) -> int:
        """A count above `proved`, and at most `most`, that cannot flip the sign; or `proved`."""
        relaxation = self._relaxation
        if not relaxation.total > 0:
            return proved
        ceiling = relaxation.influence.sum() + top_sums(-relaxation.influence, most).max()
        # Each slice adds the claim's margin. A negative one must not take it below the ceiling.
        ceiling -= 2 * min(relaxation.margin, 0)
        grid = _GRID * np.sqrt(relaxation.total)
        sweeps: list[Sweep] = []
        for side in (1, -1):
            for position, margin in zip(grid, np.diff(grid) ** 2 / 4, strict=False):
                # Once a slice is above the ceiling, convexity settles everything beyond it.
                if position**2 > 2 * ceiling:
                    last = self._sweep(side * position, max(ceiling, margin), most)
                    if last.run(0, most) >= most:
                        break
                sweeps.append(self._sweep(side * position, margin, most))
                if sweeps[-1].run(_ROUGH, proved + 1, enough=most) <= proved * (1 - _ROUGH):
                    return proved
                most = min(most, int((sweeps[-1].proved + 1) * (1 + _ROUGH)))
            else:
                return proved
        while sweeps:
            weakest = min(sweeps, key=lambda sweep: sweep.cleared)
            count = weakest.proved
            if count >= most or weakest.run(0, proved + 1, enough=count + 1) == count:
                return max(min(count, most), proved)
        return max(most, proved)

    def _sweep(self, position: float, margin: float, most: int) -> Sweep:
        whole = self._relaxation
        margin += whole.margin + self._rest.rounding * position**2
        plus = whole.plus - position * self._column
        claim = replace(whole, geometry=self._rest, plus=plus, margin=margin)
        return self._fine.sweep(claim, self._guess, most)
