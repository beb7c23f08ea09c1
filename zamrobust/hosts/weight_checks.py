"""The weights that no fit can be audited with."""

from typing import Any

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.errors import InputError


def require_weights(weights: Floats, name: str) -> Floats:
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise InputError(f"The weights ({name}) must be finite, not negative, and not all zero.")
    return weights


def require_precise_roots(weights: Any, library: str) -> None:
    """NumPy takes roots in the weights' own precision, which for int8 is 16 bits."""
    roots = np.sqrt(weights) if weights.dtype.itemsize <= 2 else None
    if roots is None or roots.dtype != np.float16 or (roots.astype(float) ** 2 == weights).all():
        return
    raise InputError(
        f"The weights are stored as {weights.dtype}, so {library} has rounded their roots "
        "to three digits. Fit again with weights.astype(float), or with zr.ols."
    )
