"""Blocked QR, and the rank decisions that are made from its small triangular factor."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from zamrobust._util import lapack
from zamrobust.arrays import Bools, Floats, Ints, RowSource, row_blocks
from zamrobust.errors import DegenerateFitError, NotEstimableError

RANK_TOLERANCE = 1e-12
"""Singular values of the column-scaled design below this count as zero."""
# A null direction is known to about half the digits, so a smaller part of it is rounding.
_NULL_TOLERANCE = 1e-7
# A downdate magnifies rounding by about this at most, which leaves thirteen digits.
_WORST_DOWNDATE = 1e3
# Past this condition number, it is worth looking for fill values that could be cancelled.
_FRAGILE = 1e5


@lru_cache(maxsize=16)
def _upper_mask(rows: int, columns: int) -> Bools:
    return ~np.tri(rows, columns, -1, dtype=bool)


def _upper(block: Floats) -> Floats:
    """The R factor of a Fortran-ordered block, which is overwritten."""
    size = min(block.shape)
    # The plain routine is the faster one for narrow or small blocks.
    if size <= 8 or block.size <= 8192:
        packed = lapack.dgeqrf(block, overwrite_a=True)[0]
    else:
        packed = lapack.dgeqrt(8 if size < 64 else 32, block, overwrite_a=True)[0]
    return np.where(_upper_mask(size, block.shape[1]), packed[:size], 0.0)


def merge_triangles(triangles: Sequence[Floats]) -> Floats:
    """The R factor of several blocks of rows, from the blocks' own."""
    if len(triangles) == 1:
        return triangles[0]
    return _upper(np.asfortranarray(np.vstack(triangles)))


def triangle(data: RowSource, roots: Floats | None = None) -> Floats:
    """R in `roots * data = QR`, without forming Q or copying the data."""
    triangles = []
    for rows in row_blocks(data):
        block = np.array(data[rows], order="F")
        if roots is not None:
            block *= roots[rows, None]
        triangles.append(_upper(block))
    return merge_triangles(triangles)


def gather(data: Floats, rows: Ints) -> Floats:
    """`data[rows]`, which is several times slower for column-major data."""
    return data.T.take(rows, axis=1).T if data.flags.f_contiguous else data[rows]


def column_norms(matrix: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def row_squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", matrix, matrix)


def weighted_gram(data: RowSource, weights: Floats) -> Floats:
    """data′ diag(weights) data, without a temporary as large as the data."""
    total = np.zeros((data.shape[1],) * 2)
    for rows in row_blocks(data):
        block = data[rows]
        total += (block.T * weights[rows]) @ block
    return total


class Basis(NamedTuple):
    """An orthonormal basis for the span of some columns: `columns @ transform`."""

    transform: Floats
    null: Floats
    """Orthonormal directions, in units of `norms`, that span the columns' null space."""
    norms: Floats

    @property
    def rank(self) -> int:
        return int(self.transform.shape[1])

    @property
    def fragile(self) -> bool:
        """Whether the columns are collinear, or so nearly that a solution loses many digits."""
        sizes = np.abs(self.transform) * self.norms[:, None]
        return bool(self.null.size or sizes.max(initial=0) > _FRAGILE)

    def identified(self) -> Bools:
        return np.asarray(np.linalg.norm(self.null, axis=1) <= _NULL_TOLERANCE)

    def determines(self, contrast: Floats) -> bool:
        """Whether the contrast is the same for every least-squares solution."""
        return not (self.null.size and self.unseen(contrast[None])[0])

    def require(self, contrast: Floats) -> None:
        if not self.determines(contrast):
            raise NotEstimableError(
                "its regressor has no variation of its own: it is constant, or collinear with "
                "other regressors or with the absorbed effects."
            )

    def unseen(self, rows: Floats) -> Bools:
        """Which of these rows lie outside the row space. Each would be fitted exactly if added."""
        scaled = rows / self.norms
        outside = np.linalg.norm(scaled @ self.null, axis=1)
        return np.asarray(outside > _NULL_TOLERANCE * np.linalg.norm(scaled, axis=1))


class RecodedBasis(Basis):
    """A basis that was found for `columns @ recoding`, to which `null` and `norms` still refer."""

    recoding: Floats

    @classmethod
    def of(cls, found: Basis, recoding: Floats) -> "RecodedBasis":
        basis = cls(recoding @ found.transform, found.null, found.norms)
        basis.recoding = recoding
        return basis

    def identified(self) -> Bools:
        return ~self.unseen(np.eye(len(self.norms)))

    def unseen(self, rows: Floats) -> Bools:
        # A fill value in the recoding can swamp an undetermined part, so ask without it too.
        return super().unseen(rows @ self.recoding) | super().unseen(rows)


def find_basis(factor: Floats, norms: Floats | None = None) -> Basis:
    """The basis for columns whose inner products are those of `factor`'s columns.

    Columns are measured against `norms`, by default their own, so rank never depends on units.
    """
    norms = column_norms(factor) if norms is None else norms
    if not np.isfinite(norms).all():
        raise DegenerateFitError(
            "Some values are so large (above about 1e150) that their squares overflow. If they "
            "are codes for missing data, such as 1.8e308, set them to NaN. Otherwise rescale."
        )
    norms = np.where(norms > 0, norms, 1.0)
    scaled = np.asfortranarray(factor / norms)
    rows, columns = scaled.shape
    if 0 < columns <= rows:
        inverse, singular = lapack.dtrtri(_upper(scaled.copy(order="F")))
        if not singular and np.abs(inverse).max() * columns * RANK_TOLERANCE < 1:
            return Basis(inverse / norms[:, None], np.empty((columns, 0)), norms)
    _, values, right = np.linalg.svd(scaled)
    rank = int(np.sum(values > RANK_TOLERANCE))
    return Basis(right[:rank].T / values[:rank] / norms[:, None], right[rank:].T, norms)


def independent_columns(factor: Floats, norms: Floats | None = None) -> Bools:
    """Columns that span all the others, earlier ones preferred. Estimable ones always stay."""
    null = find_basis(factor, norms).null
    stays = np.ones(len(null), dtype=bool)
    for _ in range(null.shape[1]):
        sizes = np.linalg.norm(null, axis=1)
        last = np.flatnonzero(sizes > 1e-4 * sizes.max())[-1]
        stays[last] = False
        null = null - np.outer(null @ null[last], null[last]) / sizes[last] ** 2
    return stays


class Downdater:
    """The factor of the data without some rows, from those rows and the full factor alone."""

    def __init__(self, factor: Floats) -> None:
        self._transform = find_basis(factor).transform
        self._coordinates = (factor @ self._transform).T @ factor

    def without(self, rows: Floats, partners: Floats | None = None) -> Floats | None:
        """The factor without these rows, or None if their leverage is too high for accuracy.

        With `partners`, the Gram matrix loses the symmetric rows′partners, and not rows′rows.
        """
        unit_rows = rows @ self._transform
        if partners is None:
            lost = unit_rows.T @ unit_rows
        elif np.square(unit_rows).sum() > _WORST_DOWNDATE:
            return None
        else:
            lost = unit_rows.T @ (partners @ self._transform)
        gram = np.eye(len(lost)) - lost
        root, failed = lapack.dpotrf(gram)
        if failed or np.square(lapack.dtrtri(root)[0]).sum() > _WORST_DOWNDATE + len(gram):
            return None
        return np.asarray(root @ self._coordinates)


def row_products(data: Floats, left: Floats, right: Floats) -> Floats:
    """The inner product of each row of `data @ left` with the same row of `data @ right`."""
    products = np.empty(len(data))
    for rows in row_blocks(data):
        first = left.T @ data[rows].T
        second = first if right is left else right.T @ data[rows].T
        products[rows] = np.einsum("ij,ij->j", first, second)
    return products


def squared_lengths(data: Floats, transform: Floats) -> Floats:
    return row_products(data, transform, transform)
