"""Reads Stata, SPSS and Parquet files, which store each column's type.

Value labels and date formats are only for display: as in Stata and SPSS, the numbers are used.
"""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from zamrobust._util.extras import require
from zamrobust._util.progress import progress
from zamrobust.cli.console import note
from zamrobust.cli.tables.conversions import to_series, whole_codes, with_value_labels
from zamrobust.cli.tables.decoding import opened
from zamrobust.cli.tables.needed_columns import Needs

# pandas parses every column of a Stata file, so it is given a part of the rows at a time.
_PARTS, _FEWEST_ROWS = 32, 1_000


def _without_empty_text(table: pd.DataFrame) -> pd.DataFrame:
    """An empty string is the missing value for text."""
    return table.mask(table.isin([""]))


class StataFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with pd.read_stata(path, iterator=True) as reader:
            self.names = list(reader.variable_labels())
            # Variables share named sets of labels, and pandas has no public list of who uses which.
            self._label_sets, self._size = list(reader._lbllist), reader._nobs

    def _value_labels(self, reader: Any, columns: dict[str, int]) -> dict[str, dict[int, str]]:
        used = {name: self._label_sets[at] for name, at in columns.items() if self._label_sets[at]}
        try:
            sets = reader.value_labels()
        except Exception:
            # They end the file, so stray bytes there spoil them, but not the numbers.
            if used:
                note(f"the value labels of {self.path} cannot be read, so codes are shown")
            sets = {}
        return {
            name: {int(code): label for code, label in sets.get(its, {}).items()}
            for name, its in used.items()
        }

    def read(self, columns: dict[str, int], needs: Needs) -> pd.DataFrame:
        stored = [self.names[at] for at in columns.values()]
        options = {"convert_categoricals": False, "convert_dates": False}
        rows = max(self._size // _PARTS, _FEWEST_ROWS)
        with pd.read_stata(self.path, iterator=True, **options) as reader:
            parts = [reader.read(rows, columns=stored)[stored].copy()]
            # Until pandas has the labels, it reads all long strings again for each part.
            labels = self._value_labels(reader, columns)
            for _ in progress("Reading", unit="parts", over=range(rows, self._size, rows)):
                parts.append(reader.read(rows, columns=stored)[stored].copy())
        table = pd.concat(parts, ignore_index=True).set_axis(list(columns), axis=1)
        return with_value_labels(_without_empty_text(table), labels)


class SpssFile:
    def __init__(self, path: Path) -> None:
        self.path, self._read = path, require("pyreadstat", "files").read_sav
        self.names = list(self._read(str(path), metadataonly=True)[1].column_names)

    def read(self, columns: dict[str, int], needs: Needs) -> pd.DataFrame:
        stored = {name: self.names[at] for name, at in columns.items()}
        with opened(self.path) as file:
            table, about = self._read(
                file, usecols=list(stored.values()), disable_datetime_conversion=True
            )
        table = table[list(stored.values())].set_axis(list(columns), axis=1)
        labels = {name: about.variable_value_labels.get(stored[name], {}) for name in columns}
        return with_value_labels(_without_empty_text(whole_codes(table, needs)), labels)


def _parquet_series(name: str, column: pa.ChunkedArray, needs: Needs) -> pd.Series:
    """As Python objects, decimals and dates would pass for categories."""
    if pa.types.is_decimal(column.type) and name in needs.values:
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    return to_series(column)


class ParquetFile:
    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self._file = parquet.ParquetFile(path)
        self.names = list(self._file.schema_arrow.names)

    def read(self, columns: dict[str, int], needs: Needs) -> pd.DataFrame:
        with self._file as file:
            names = [self.names[at] for at in columns.values()]
            groups = progress("Reading", unit="row groups", over=range(file.num_row_groups))
            stored = pa.concat_tables(
                [file.read_row_group(at, names) for at in groups] or [file.read(names)]
            )
        table = pd.DataFrame(
            {it: _parquet_series(it, stored[self.names[at]], needs) for it, at in columns.items()},
            copy=False,
        )
        if b"r" in (stored.schema.metadata or {}):
            ordered = (it for it in table if getattr(table[it].dtype, "ordered", False))
            table.attrs["contrasts"] = dict.fromkeys(ordered, "Poly")
        return table
