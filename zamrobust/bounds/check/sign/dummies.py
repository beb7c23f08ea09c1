"""Recognises the dummies among the controls."""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.bounds.check.sign.span import Column

# So many rows show that most columns vary. A column with no more nonzero rows is always sparse.
_FEW_ROWS = 64


def dummies_and_sparse(
    columns: Sequence[Column], n_rows: int, *, absorbed: bool
) -> tuple[list[Ints], list[Ints]]:
    """The rows of each dummy or omitted base level, and the nonzero rows of other sparse columns.

    Each indicator in the first list lies exactly in the span of the columns and the `absorbed`
    effects. Both lists have the fewest rows first.
    """
    dummies, sparse, bases = [], [], []
    has_constant = absorbed
    uncovered = np.zeros(n_rows, dtype=bool)
    for values in columns:
        if (values[:_FEW_ROWS] != values[0]).any() and values.all():
            continue
        if values[0] and (values == values[0]).all():
            has_constant = True
            continue
        rows = np.flatnonzero(values != 0)
        if len(rows) == 0 or (values[rows] != values[rows[0]]).any():
            if len(rows) <= max(n_rows // 4, _FEW_ROWS):
                sparse.append(rows)
            continue
        dummies.append(rows)
        # A run of disjoint dummies is one factor, and the rows it misses are its base level.
        if not uncovered[rows].all():
            uncovered = np.ones(n_rows, dtype=bool)
            bases.append(uncovered)
        uncovered[rows] = False
    if has_constant:
        dummies += [np.flatnonzero(base) for base in bases if base.any()]
    return sorted(dummies, key=len), sorted(sparse, key=len)
