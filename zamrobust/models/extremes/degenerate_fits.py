"""What every model does about a missing standard error, or a rank that extreme rows hide."""

from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import DegenerateFitError
from zamrobust.models.algebra.qr import find_basis, triangle

# Below this ratio of sizes, no row can push a sound column under the rank tolerance.
_EXTREME = 1e5


def se_optional(dropped: Ints) -> AbstractContextManager[None]:
    """Wraps the computation of a variance, which a refit may lack and the full sample may not."""
    return suppress(DegenerateFitError) if len(dropped) else nullcontext()


def balancing_weights(data: Floats, weights: Floats | None) -> Floats | None:
    """Weights under which no row dwarfs the others, or None if none does as it is.

    A fill value such as 1e20 makes the rest of its column look like rounding. Columns that are
    collinear row by row stay so under any weights, so a second look with these tells them apart.
    """
    weights = np.ones(len(data)) if weights is None else weights
    kept = weights > 0
    sizes = np.ones(np.count_nonzero(kept))
    for column in data.T:
        values = np.abs(column[kept])
        nonzero = values[values > 0]
        if len(nonzero) and nonzero.max() > _EXTREME * nonzero.min():
            sizes = np.maximum(sizes, values / np.quantile(nonzero, 0.02, method="lower"))
    if not kept.any() or max(sizes.max(), np.sqrt(weights.max() / weights[kept].min())) < _EXTREME:
        return None
    balancing = np.zeros(len(data))
    balancing[kept] = np.minimum(sizes, 1e100) ** -2.0
    return balancing


def require_same_rank(rank: int, balanced_rank: int) -> None:
    if balanced_rank > rank:
        raise DegenerateFitError(
            "A few rows have values or weights so extreme that distinct columns cannot be told "
            "apart. If those values are codes for missing data (such as 1e20), set them to NaN, "
            "or to zero beside an indicator."
        )


def require_true_rank(rank: int, columns: Floats, weights: Floats) -> None:
    """Raise if the weighted columns were found collinear only because some rows are extreme."""
    if rank < columns.shape[1] and (balancing := balancing_weights(columns, weights)) is not None:
        require_same_rank(rank, find_basis(triangle(columns, np.sqrt(balancing))).rank)
