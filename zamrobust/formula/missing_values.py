"""Lets a function that cannot take missing values run on the rows where its arguments have none.

Only that call sees fewer rows. Its arguments and all other terms are computed on the whole
frame, so lags, ranks and bins keep their meaning.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools
from zamrobust.errors import ZamrobustError


def missing_rows(values: Any) -> Bools:
    """Which rows of a column or matrix lack a value."""
    missing = np.asarray(pd.isna(values))
    return np.asarray(missing.any(axis=1)) if missing.ndim == 2 else missing


def _rows_in(value: Any) -> int | None:
    is_array = isinstance(value, pd.Series | pd.DataFrame | np.ndarray) and value.ndim
    return len(value) if is_array else None


def without_gaps(args: tuple[Any, ...]) -> tuple[Bools | None, list[Any]]:
    """The rows that are complete in all columns among `args` (None for all), and `args` on them."""
    size = _rows_in(args[0]) if args else None
    columns = [arg for arg in args if size and _rows_in(arg) == size]
    missing = np.any([missing_rows(column) for column in columns], axis=0)
    if not missing.any():
        return None, list(args)
    return ~missing, [arg[~missing] if _rows_in(arg) == size else arg for arg in args]


def on_present_rows(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function` of the rows without gaps, and missing values in the others."""
    present, reduced = without_gaps(args)
    if present is None or not present.any():
        return function(*args, **kwargs)
    result = function(*reduced, **kwargs)
    if _rows_in(result) != present.sum():
        return result
    kind = pd.DataFrame if result.ndim == 2 else pd.Series
    spread = kind(result).set_axis(np.flatnonzero(present)).reindex(range(len(present)))
    return spread if isinstance(args[0], np.ndarray) else spread.set_axis(args[0].index)


def retried(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and again without the gaps if they made it fail or return only NaN."""
    try:
        result = function(*args, **kwargs)
    except ZamrobustError:
        raise
    except (ValueError, TypeError):
        return on_present_rows(function, *args, **kwargs)
    if (_rows_in(result) or isinstance(result, float)) and missing_rows(result).all():
        return on_present_rows(function, *args, **kwargs)
    return result
