"""What columns of every kind of file go through on their way into a frame."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from zamrobust.cli.tables.needed_columns import Needs


def to_series(column: pa.ChunkedArray) -> pd.Series:
    """Integers and truth values keep their type where some are missing."""
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return column.to_pandas(types_mapper=nullable.get if column.null_count else None)


def as_dates(name: str, days: pd.Series, needs: Needs) -> pd.Series:
    """Dates from days since 1970. Used only as a number, they stay that count, as in R."""
    if name in needs.values - needs.texts - needs.dates:
        return days
    return (days * 86_400_000).round().astype("datetime64[ms]")


def whole_codes(table: pd.DataFrame, needs: Needs) -> pd.DataFrame:
    """SPSS and R store household 12 as 12.0."""
    codes = [name for name in table if name in needs.codes and table[name].dtype.kind == "f"]
    whole = [name for name in codes if table[name].convert_dtypes().dtype.kind == "i"]
    return table.astype(dict.fromkeys(whole, "Int64"))


def with_value_labels(table: pd.DataFrame, labels: Mapping[str, Mapping[Any, str]]) -> pd.DataFrame:
    """Reports find them in `attrs["value_labels"]`, as `{column: {code: label}}`."""
    table.attrs["value_labels"] = {name: dict(labels[name]) for name in labels if labels[name]}
    return table
