"""Columns that a drop makes redundant, for libraries that cannot fit a singular design."""

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.models.qr import find_basis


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
