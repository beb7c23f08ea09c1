"""The types that values have in a formula, and the conversion of the user's columns to them."""

import datetime
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from zamrobust._util.text_numbers import refuse_numbers_as_text
from zamrobust.arrays import Floats
from zamrobust.errors import InputError

Kind = Literal["numbers", "logicals", "text", "categories", "dates", "durations", "NA", "objects"]
NUMERIC = ("numbers", "logicals", "NA")
EXACT_IN_FLOATS = 2**53

_DTYPES: dict[str, Kind] = {"b": "logicals", "U": "text", "M": "dates", "m": "durations"}
_DTYPES |= {"i": "numbers", "u": "numbers", "f": "numbers"}
_OBJECTS: dict[str, Kind] = {"string": "text", "empty": "NA", "timedelta": "durations"}
_OBJECTS |= {"date": "dates", "datetime": "dates", "period": "dates"}
_SCALARS: tuple[tuple[Any, Kind], ...] = (
    (bool | np.bool_, "logicals"),
    (datetime.timedelta | np.timedelta64, "durations"),
    (Real, "numbers"),
    (str, "text"),
    (datetime.date | np.datetime64 | pd.Period, "dates"),
)


def kind_of(value: Any) -> Kind:
    """The type of a column, a matrix or a single value."""
    if isinstance(value, pd.DataFrame):
        value = value.to_numpy()
    if not isinstance(value, pd.Series | pd.Index | np.ndarray | pd.api.extensions.ExtensionArray):
        if types.is_scalar(value) and pd.isna(value):
            return "NA"
        return next((kind for its, kind in _SCALARS if isinstance(value, its)), "objects")
    if isinstance(value.dtype, pd.CategoricalDtype):
        return "categories"
    return _DTYPES.get(value.dtype.kind) or _OBJECTS.get(types.infer_dtype(value), "objects")


def plain(column: pd.Series) -> pd.Series:
    """The column in 64 bits, with NaN for missing values.

    Two types stay nullable where values are missing: logicals, and integers too long for floats.
    """
    if isinstance(column.dtype, np.dtype) and column.dtype in (float, np.int64, bool):
        return column
    if types.is_object_dtype(column.dtype):
        kind = types.infer_dtype(column, skipna=True)
        if kind == "boolean":
            column = column.astype("boolean")
        elif kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
            column = column.where(column.notna(), np.nan).astype(float)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if types.is_complex_dtype(column.dtype):
        raise InputError(f"Column {column.name!r} holds complex numbers.")
    if types.is_bool_dtype(column.dtype):
        return column.astype("boolean" if column.hasnans else bool)
    if types.is_integer_dtype(column.dtype) and not column.hasnans:
        return column.astype(np.int64)
    if types.is_numeric_dtype(column.dtype):
        floats = column.to_numpy(float, na_value=np.nan)
        if types.is_integer_dtype(column.dtype) and (np.abs(floats) >= EXACT_IN_FLOATS).any():
            return column.astype("Int64")
        return pd.Series(floats, column.index, name=column.name)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM":
        return column
    if isinstance(column.dtype, pd.DatetimeTZDtype | pd.PeriodDtype):
        return column
    return column.astype(object).where(column.notna(), np.nan)


def numbers(value: Any) -> Any:
    """A NumPy array or scalar of 64-bit integers or floats. Logicals are zeros and ones."""
    if (kind := kind_of(value)) not in NUMERIC:
        if not np.size(value) or not np.all(pd.isna(value)):
            raise TypeError(f"it takes {kind} for numbers")
        kind = "NA"
    if kind == "NA":
        return np.full(np.shape(value), np.nan)[()]
    if not isinstance(getattr(value, "dtype", np.dtype(float)), np.dtype):
        return value.to_numpy(float, na_value=np.nan)
    array = np.asarray(value)
    return array.astype(np.int64 if array.dtype.kind in "biu" else float, copy=False)[()]


def like(result: Any, *operands: Any) -> Any:
    """The result with the row labels of its operands, if they have any."""
    if np.ndim(result) == 0:
        return np.asarray(result).item()
    labelled = next((it for it in operands if isinstance(it, pd.Series)), None)
    if labelled is None or np.ndim(result) > 1:
        return result
    # pandas would give text a type of its own.
    dtype = object if result.dtype == object else None
    return pd.Series(result, labelled.index, dtype, labelled.name, copy=False)


def as_numbers(column: pd.Series, role: str) -> Floats:
    """A column that must be numeric, such as the outcome or the weights."""
    column = plain(column.astype(object) if column.dtype == "category" else column)
    if types.is_numeric_dtype(column.dtype):
        return np.asarray(numbers(column), dtype=float)
    refuse_numbers_as_text(column.name, column.dropna().unique())
    raise InputError(
        f"{role} must be numeric, but column {column.name!r} holds values such as "
        f"{column.dropna().iloc[0]!r}."
    )
