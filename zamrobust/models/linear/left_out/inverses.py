"""Inverses of many small Gram matrices at once. The last axis runs over the matrices."""

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.models.base import LEAST_SHARE, NO_SHARE

# The matrices are the identity in the full sample, so a smaller pivot is a lost direction.
_SMALLEST_PIVOT = 1e-10
# Up to this width, eliminating across the whole batch beats a call to LAPACK for each matrix.
_WIDEST_BY_HAND = 16


class Inverses:
    """One singular matrix does not fail the rest."""

    def __init__(self, grams: Floats) -> None:
        if len(grams) > _WIDEST_BY_HAND:
            # The ridge is at the level of rounding. It only keeps LAPACK from refusing the batch.
            inverse = np.linalg.inv(np.nan_to_num(grams.T) + 1e-14 * np.eye(len(grams))).T
            regular = np.abs(inverse).max(axis=(0, 1)) < 1 / _SMALLEST_PIVOT
        else:
            # On small matrices, Gauss-Jordan along the batch is several times faster than LAPACK.
            inverse, regular = grams.copy(), np.ones(grams.shape[-1], dtype=bool)
            for step in range(len(inverse)):
                regular &= inverse[step, step] > _SMALLEST_PIVOT
                column = inverse[:, step].copy()
                inverse[:, step] = 0
                inverse[step, step] = 1
                row = inverse[step] / column[step]
                inverse -= column[:, None] * row
                inverse[step] = row
        self.matrices: Floats = inverse
        self.traces: Floats = np.where(regular, np.trace(inverse), np.inf)
        """Infinite where a matrix is nearly singular."""

    @property
    def singular(self) -> Bools:
        return ~((self.traces > 0) & (self.traces < 1 / LEAST_SHARE))

    def times(self, vectors: Floats) -> Floats:
        """Each inverse times its own column of `vectors`."""
        return np.asarray(np.einsum("ijb,jb->ib", self.matrices, vectors))


class PseudoInverses(Inverses):
    """A singular matrix is inverted in the directions that it keeps."""

    def __init__(self, grams: Floats) -> None:
        with np.errstate(all="ignore"):
            super().__init__(grams)
        singular = np.flatnonzero(self.singular)
        shares, axes = np.linalg.eigh(grams.T[singular])
        kept = shares > LEAST_SHARE
        scaled = axes * (kept / np.maximum(shares, LEAST_SHARE))[:, None]
        self.matrices[..., singular] = (scaled @ axes.transpose(0, 2, 1)).T
        self.doubtful = np.zeros(grams.shape[-1], dtype=bool)
        """Those that keep too little of some direction to solve for, and too much to ignore."""
        self.doubtful[singular] = (~kept & (np.abs(shares) > NO_SHARE)).any(axis=1)
        owners, places = np.nonzero(~kept)
        self.lost = singular[owners], axes[owners, :, places]
        """The matrix that each lost direction belongs to, and those unit vectors, one to a line."""
