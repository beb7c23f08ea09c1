"""Reads CSV and its relatives. A row that does not match the header is refused, with its line."""

import re
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zamrobust.cli.tables.aligned_text import separated
from zamrobust.cli.tables.arrow_csv import OddRow, Parsed, first_row, parse, top_lines
from zamrobust.cli.tables.cell_types import CellReader
from zamrobust.cli.tables.decoding import read_text
from zamrobust.cli.tables.header_search import find_header, from_header
from zamrobust.cli.tables.needed_columns import Needs, tidy_names
from zamrobust.errors import InputError


class DelimitedFile:
    def __init__(self, path: Path, args: Namespace, needs: Needs) -> None:
        self.path, self.args, self._is_quoted = path, args, True
        data = read_text(path, args.encoding)
        header = find_header(data, needs, args.sep, args.skip_rows or 0)
        if header is None:
            raise InputError(f"{path} cannot be read: it has no header and no rows.")
        del data[: len(top_lines(data, header.line))]
        data = from_header(data, header.sep)
        # An extra field in every row is R's row names, unless a comma or space could explain it.
        may_name_rows = header.sep in ("\t", ";") or bool(re.match(rb' |.*\n"', data))
        data, self._sep = (data, header.sep) if header.sep else separated(data)
        names = first_row(data, self._sep)
        height = 1 + "".join(names).count("\n")
        # The header's line end stays, so that every row follows one.
        del data[: len(top_lines(data, height).removesuffix(b"\n"))]
        self._data, self._lines_above = data, header.line + height
        self.names = self._fitted(tidy_names(names), top_lines(self._data), may_name_rows)

    def _fitted(self, names: list[str], sample: bytes, may_name_rows: bool) -> list[str]:
        """The header, widened or narrowed where every row differs from it in a harmless way."""
        fitting, odd = parse(sample, self._sep, len(names))
        if len(fitting) or not odd:
            return names
        width = odd[0].width
        if width < len(names):
            return names if any(names[width:]) else names[:width]
        rows = parse(sample, self._sep, width).table.to_pandas().map(str.strip)
        if (rows.iloc[:, len(names) :] == "").all(axis=None):
            return names + [""] * (width - len(names))
        is_named = may_name_rows and width == len(names) + 1 and _are_row_names(rows.iloc[:, 0])
        return ["", *names] if is_named else names

    def _line_of(self, text: str) -> str:
        data = self._data + b"\n"
        line = self._lines_above + data.count(b"\n", 0, data.find(text.encode()) + 1)
        return f"{line:,} of {self.path}"

    def _spans_a_row(self, text: str) -> bool:
        """Whether the text has enough fields for a row, and a number among them."""
        fields = re.split(f"[{re.escape(self._sep)}\n]", text)
        has_number = any(
            re.fullmatch(r'[\s"]*[-+]?[.,]?\d[\d.,]*(e.\d+)?[\s"]*', it) for it in fields
        )
        return has_number and text.count(self._sep) >= len(self.names) - 1

    def _refuse_odd_row(self, row: OddRow, is_below_the_data: bool) -> None:
        if "\n" in row.text.strip() or row.text.count('"') % 2:
            advice = "Check its quotation marks."
        elif row.width > len(self.names):
            advice = "Put quotes around any value that holds the separator."
        elif is_below_the_data:
            advice = f"If the data end above it, use --rows {row.rows_above}."
        else:
            advice = "Which value is lacking cannot be told: give each an empty field."
        start = row.text.partition("\n")[0]
        line = self._line_of(f"\n{start}\n")
        raise InputError(
            f"Line {line} has {row.width} field{'s' * (row.width != 1)}, but its header has "
            f"{len(self.names)}: {start.strip()[:60]!r}. {advice}"
        )

    def _refuse_swallowed_rows(self) -> None:
        """A stray quotation mark makes one value of all the rows down to the next."""
        for column in self._parse([]).table[: self.args.rows].columns:
            values = column.filter(pc.match_substring(column, "\n")).to_pylist()
            for value in filter(self._spans_a_row, values):
                line = self._line_of('"' + "".join(value.partition("\n")[:2]).partition('"')[0])
                raise InputError(
                    f"A quotation mark in line {line} is not closed there, and would swallow the "
                    "rows below. Remove it."
                )

    def _refuse_rows_made_comments(self) -> None:
        # A line such as #3,... is suspect only below a row that starts with a number.
        after_number = rb"(?m)^[-\d.]+[,;|\t].*\n(?=(#[-\d.].*))"
        found = re.findall(rb"(?m)^# .*", self._data) + re.findall(after_number, self._data)
        if 2 * len(found) < self._data.count(b"\n", 1):
            for line in filter(self._spans_a_row, map(bytes.decode, found)):
                raise InputError(
                    f"In {self.path}, {line[:60]!r} could be a comment or a row. Delete the line, "
                    "or its '#'."
                )

    def _parse(self, places: list[int], missing: tuple[str, ...] = ()) -> Parsed:
        return parse(self._data, self._sep, len(self.names), places, missing, self._is_quoted)

    def _columns(self, places: list[int], missing: tuple[str, ...]) -> pa.Table:
        """These columns, down to `--rows`, once every line is accounted for."""
        table, odd = self._parse(places, missing)
        is_uneven = b'"' in self._data and _filled_lines(self._data) > len(table)
        if is_uneven:
            # If each line is a whole row without them, quotation marks in other columns are text.
            with suppress(ValueError):
                plain = parse(self._data, self._sep, len(self.names), places, missing, quoted=False)
                marks = (pc.any(pc.match_substring(it, '"')).as_py() for it in plain.table.columns)
                if len(plain.table) > len(table) and not any(marks):
                    (table, odd), self._is_quoted = plain, False
        last = self.args.rows
        if odd and (last is None or odd[0].rows_above < last):
            self._refuse_odd_row(odd[0], 0 < odd[0].rows_above == len(table))
        if is_uneven and self._is_quoted:
            self._refuse_swallowed_rows()
        return table[:last]

    def read(self, columns: dict[str, int], needs: Needs) -> pd.DataFrame:
        if b"#" in self._data and b"\n#" in self._data:
            self._refuse_rows_made_comments()
        cells = CellReader(self.args, needs, self._sep)
        table = self._columns(list(columns.values()), cells.missing)
        if not len(table):
            raise InputError(f"{self.path} has a header, but no rows.")
        frame = cells.frame(dict(zip(columns, table.columns, strict=True)))
        empty = frame.isna().all(axis=1).to_numpy()
        if empty.any() and re.search(rb'\n[ \t,;|"]+(\n|$)', self._data):
            # A row of bare separators is no observation; one that lacks the model's values is.
            whole = self._parse([], ("", " ")).table[: len(frame)].filter(empty).to_pandas()
            frame = frame.drop(np.flatnonzero(empty)[whole.isna().all(axis=1)])
        return frame


def _filled_lines(data: bytearray) -> int:
    blank = len(re.findall(rb"\n(?=\n)", data)) if b"\n\n" in data else 0
    return data.count(b"\n") - blank - data.endswith(b"\n")


def _are_row_names(cells: pd.Series) -> bool:
    """Whether the cells are distinct words or whole numbers, as R's row names are."""
    numbers = pd.to_numeric(cells, errors="coerce")
    return bool(cells.is_unique and (numbers.dtype.kind == "i" or numbers.isna().all()))
