"""The eigenvalue bound: how much of a Gram matrix a deletion of k units can remove.

Let unit u hold the matrix M_u. If E_u ⪰ 0 and E_u ⪰ M_u − λI, then any k units or fewer hold at
most Σ E_u + kλI, for every multiplier λ ≥ 0. `excess_by_chords` and `excess_by_spectra` give Σ E_u.
"""

import numpy as np

from zamrobust.arrays import Floats, RowSource, ratio
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import MARGIN, rounding
from zamrobust.models.algebra.qr import weighted_gram
from zamrobust.models.groups.partition import Partition

# Past so many parts, a few matrix products cost far less than the eigenvalues.
_MANY_PARTS = 1000
# The trace of the 64th power overstates the largest of d eigenvalues by at most d^(1/64).
_SQUARINGS = 5


def spectrum_error(matrix: Floats) -> float:
    """The computed eigenvalues and vectors are exact for a matrix within this spectral distance."""
    return rounding(len(matrix)) * float(np.linalg.norm(matrix))


def largest_eigenvalue(matrix: Floats) -> float:
    """An upper bound, for a symmetric matrix. It is −∞ if that is empty, and ∞ if not finite."""
    if not np.isfinite(matrix).all():
        return np.inf
    return float(np.linalg.eigvalsh(matrix).max(initial=-np.inf)) + spectrum_error(matrix)


def least_eigenvalue(matrix: Floats) -> float:
    """A lower bound, for a symmetric matrix."""
    return -largest_eigenvalue(-matrix)


def root_of_largest(gram: Floats) -> float:
    """An upper bound on the spectral norm of any A with A′A = `gram`."""
    return max(largest_eigenvalue(gram), 0.0) ** 0.5


def largest_by_part(parts: Partition, matrix: RowSource) -> Floats:
    """For each part, an upper bound on the largest eigenvalue of its rows' Gram matrix."""
    largest = np.zeros(parts.count)
    for codes, blocks in parts.blocks(matrix):
        turned = blocks.transpose(0, 2, 1)
        grams = turned @ blocks if matrix.shape[1] < blocks.shape[1] else blocks @ turned
        if parts.count > _MANY_PARTS and grams.shape[1] > 2:
            largest[codes] = _largest_by_powers(grams)
        else:
            largest[codes] = np.linalg.eigvalsh(grams)[:, -1].clip(0)
    return largest * (1 + MARGIN)


def _largest_by_powers(grams: Floats) -> Floats:
    traces = np.maximum(np.trace(grams, axis1=1, axis2=2), np.finfo(float).tiny)
    with np.errstate(under="ignore"):
        powers = grams / traces[:, None, None]
        for _ in range(_SQUARINGS):
            powers = powers @ powers
        squares = np.einsum("gij,gij->g", powers, powers)
        return np.asarray(traces * squares ** (0.5 ** (_SQUARINGS + 1)))


def chords(sizes: Floats, multiplier: float, extras: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """For M = G + extra·I with 0 ⪯ G ⪯ size·I: the slope and level of E = slope·G + level·I.

    The excess of an eigenvalue over the multiplier is convex, so it lies below its chord.
    """
    require(multiplier >= 0)
    levels = np.maximum(np.broadcast_to(extras, sizes.shape) - multiplier, 0)
    return ratio(np.maximum(sizes + extras - multiplier, 0) - levels, sizes), levels


def excess_by_chords(
    rows: RowSource,
    units: Partition,
    sizes: Floats,
    multiplier: float,
    *,
    weights: Floats | float = 1.0,
    extras: Floats | float = 0.0,
) -> Floats:
    """Σ E_u, where M_u is the weighted Gram matrix of the unit's rows, plus its extra·I.

    `sizes` bound the largest eigenvalues of those Gram matrices. No weight is negative.
    """
    slopes, levels = chords(sizes, multiplier, extras)
    gram = weighted_gram(rows, weights * units.spread(slopes))
    level = levels.sum() + rounding(rows.shape[0]) * (np.trace(gram) + levels.sum())
    return np.asarray(gram + level * np.eye(len(gram)))


def excess_by_spectra(values: Floats, vectors: Floats, multiplier: float = 0.0) -> Floats:
    """The least Σ E_u, where the M_u have these eigenvalues and eigenvectors."""
    require(multiplier >= 0)
    units, axes = np.nonzero(~(values <= multiplier))
    rising = vectors[units, :, axes]
    total = weighted_gram(rising, values[units, axes] - multiplier)
    error = rounding(values.size) * np.abs(values).sum()
    return np.asarray(total + error * np.eye(len(total)))
