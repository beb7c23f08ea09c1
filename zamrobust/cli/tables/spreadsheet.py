"""Reads a workbook: the sheet that holds the model's columns, from its header down."""

from argparse import Namespace
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from zamrobust._util.extras import require
from zamrobust._util.progress import progress
from zamrobust.cli.tables.cell_types import CellReader
from zamrobust.cli.tables.conversions import as_dates
from zamrobust.cli.tables.needed_columns import HEADER_ROWS, Needs, tidy_names
from zamrobust.errors import InputError
from zamrobust.sample import suggestion


class _Sheet(NamedTuple):
    sheet: str
    names: list[str]
    rows: Iterator[list[Any]]
    """Those below the header."""
    height: int


def _as_text(cell: Any) -> str:
    """The cell as a CSV file would hold it, with every digit."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)


def _dates(name: str, cells: list[Any], missing: tuple[str, ...], needs: Needs) -> pd.Series | None:
    """The column, if it holds dates. As text, dates and times would become categories."""
    if not any(isinstance(cell, date | time | timedelta) for cell in cells):
        return None
    for at, cell in enumerate(cells):
        if isinstance(cell, date) or _as_text(cell).strip() in missing:
            continue
        if name not in needs.values:
            return None
        raise InputError(
            f"Column {name!r} holds dates or times, but row {at + 1:,} has "
            f"{_as_text(cell)[:60]!r}, which is no date. Store all its cells as dates or as "
            f"numbers, or write C({name}) for categories."
        )
    dates = np.array([cell if isinstance(cell, date) else None for cell in cells], "datetime64[ms]")
    days = (dates - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    return as_dates(name, pd.Series(days), needs)


def _headers(book: Any, args: Namespace, needs: Needs) -> Iterator[_Sheet]:
    """Each sheet's first row that holds the most of the model's columns."""
    if args.sheet is not None and args.sheet not in book.sheet_names:
        raise InputError(
            f"There is no sheet {args.sheet!r}. {suggestion(args.sheet, book.sheet_names)}"
        )
    for name in [args.sheet] if args.sheet else book.sheet_names:
        sheet, skip = book.get_sheet_by_name(name), args.skip_rows or 0
        rows = islice(sheet.iter_rows(), skip, skip + HEADER_ROWS) if sheet.height else ()
        top = [tidy_names(map(_as_text, row)) for row in rows]
        if any(map(any, top)):
            names = max(filter(any, top), key=needs.found_in)
            start = skip + top.index(names) + 1
            below = islice(sheet.iter_rows(), start, None)
            yield _Sheet(name, names, below, sheet.end[0] + 1 - start)


class Workbook:
    def __init__(self, path: Path, args: Namespace, needs: Needs) -> None:
        self.args = args
        book = require("python_calamine", "files").CalamineWorkbook.from_filelike(
            BytesIO(path.read_bytes())
        )
        headers = list(_headers(book, args, needs))
        if not headers:
            raise InputError(f"{path} cannot be read: it has no header and no rows.")
        most = max(needs.found_in(header.names) for header in headers)
        best = [header for header in headers if needs.found_in(header.names) == most]
        if len(best) > 1 and 2 * most > len(set(needs.required)):
            raise InputError(
                f"More than one sheet of {path} holds the model's columns: "
                f"{', '.join(repr(header.sheet) for header in best)}. Choose one with --sheet."
            )
        _, self.names, self._rows, self._height = best[0]

    def read(self, columns: dict[str, int], needs: Needs) -> pd.DataFrame:
        cells: dict[str, list[Any]] = {name: [] for name in columns}
        is_filled = []
        for row in progress("Reading", self._height, "rows", islice(self._rows, self.args.rows)):
            is_filled.append(any(str(cell).strip() for cell in row))
            for name, at in columns.items():
                cells[name].append(row[at])
        reader = CellReader(self.args, needs)
        found = {name: _dates(name, it, reader.missing, needs) for name, it in cells.items()}
        dates = {name: it for name, it in found.items() if it is not None}
        stored_as_numbers = {
            name
            for name, column in cells.items()
            if any(isinstance(cell, float) and not cell.is_integer() for cell in column)
        }
        texts = {
            name: pa.chunked_array([[_as_text(cell) for cell in column]], pa.string())
            for name, column in cells.items()
            if name not in dates
        }
        frame = reader.frame(texts, stored_as_numbers).assign(**dates)[list(columns)]
        return frame.loc[is_filled]
