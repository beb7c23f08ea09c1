"""Finding, merging and counting the levels of categorical values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Ints
from zamrobust.errors import InputError
from zamrobust.formula.columns import EXACT_IN_FLOATS


def with_levels(codes: Any, levels: Sequence[Any]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object, tupleize_cols=False))


def _sorted_levels(levels: pd.Index, name: object) -> pd.Index:
    try:
        return levels.sort_values()
    except TypeError:
        raise InputError(f"{name!r} mixes values of different types.") from None


def categories_in(column: pd.Series) -> pd.Categorical:
    """The column's own categories, or else its sorted values as patsy would find them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    codes, found = pd.factorize(column)
    values = with_levels(codes, found.tolist())
    return values.reorder_categories(_sorted_levels(values.categories, column.name))


def merge_levels(parts: Sequence[pd.Index], name: object) -> pd.Index:
    """The union of partitions' levels: sorted, unless some partition orders them otherwise."""
    parts = [part for part in parts if len(part)] or parts
    if len(parts) == 1:
        return parts[0]
    levels = max(parts, key=len).append(list(parts)).unique()
    is_sorted = all(part.is_monotonic_increasing for part in parts)
    return _sorted_levels(levels, name) if is_sorted else levels


def whole_levels(levels: pd.Index, name: object) -> pd.Index:
    """The levels of an integer column as integers, after missing values have made them floats."""
    if not all(isinstance(level, float) and level.is_integer() for level in levels):
        return levels
    if any(abs(level) >= EXACT_IN_FLOATS for level in levels):
        raise InputError(
            f"The codes in {name!r} are too long to tell apart as floats. Use absorb=, or "
            "convert the column with .astype('category')."
        )
    return levels.astype(np.int64)


def codes_among(levels: Sequence[Any], values: pd.Categorical) -> Ints:
    """Each value's place among the levels. It is -1 if the value is missing, or not among them."""
    place = {level: at for at, level in enumerate(levels)}
    places = [place.get(level, -1) for level in values.categories.tolist()]
    return np.asarray(np.array([*places, -1])[values.codes])


def level_sizes(values: pd.Categorical) -> Ints:
    return np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)[1:]
