"""Splits text into fields. Arrow's CSV reader is the only parser."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from pyarrow import csv
from tqdm.utils import CallbackIOWrapper

from zamrobust.cli.tables.decoding import byte_progress

Text = bytes | bytearray
_NOT_A_ROW = re.compile(r'[\s,;|"\x1a]*$|#(\s|[^,;|\t]*$)|```')
"""Separators alone, a comment or a code fence."""


class OddRow(NamedTuple):
    """A row with the wrong number of fields."""

    rows_above: int
    width: int
    text: str


class Parsed(NamedTuple):
    table: pa.Table
    """Every cell is text."""
    odd: list[OddRow]


def parse(
    data: Text,
    sep: str,
    width: int,
    places: Sequence[int] = (),
    missing: Sequence[str] = (),
    quoted: bool = True,
) -> Parsed:
    """The rows that have `width` fields, and the others. Without `places`, every column.

    Where quotation marks are text, a row of another width raises a ValueError.
    """
    names, odd, skipped = [str(at) for at in range(width)], list[OddRow](), 0

    def set_aside(row: csv.InvalidRow) -> str:
        nonlocal skipped
        skipped += 1
        if not _NOT_A_ROW.match(row.text):
            odd.append(OddRow(row.number - skipped, row.actual_columns, row.text))
        return "skip" if quoted or not odd else "error"

    reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22)
    splitting = csv.ParseOptions(
        delimiter=sep,
        quote_char='"' if quoted else False,
        newlines_in_values=quoted and b'"' in data,
        invalid_row_handler=set_aside,
    )
    keeping = csv.ConvertOptions(
        include_columns=[names[at] for at in places],
        column_types=dict.fromkeys(names, pa.string()),
        null_values=missing,
        strings_can_be_null=True,
    )
    try:
        with byte_progress("Parsing", len(data)) as bar:
            file = CallbackIOWrapper(bar.update, pa.BufferReader(data or b"\n"))
            return Parsed(csv.read_csv(file, reading, splitting, keeping), odd)
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise ValueError("it mixes UTF-8 with another encoding. Use --encoding") from None
        raise ValueError("a quotation mark is never closed, or a line is too long") from None


def top_lines(data: Text, count: int = 100) -> bytes:
    end = 0
    for _ in range(count):
        end = data.find(b"\n", end) + 1 or len(data)
    return bytes(data[:end])


def first_row(data: Text, sep: str) -> list[str]:
    """The fields of the first row."""
    # Arrow must be told a width. With one field added, the row exceeds 1 and its width is reported.
    [row, *_] = parse(b"x" + sep.encode() + top_lines(data), sep, 1).odd
    table = parse(f"{row.text}\n".encode(), sep, row.width).table
    return [column[0].as_py() for column in table.columns[1:]]
