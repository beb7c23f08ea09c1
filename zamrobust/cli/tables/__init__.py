"""Reads the columns that a model needs from a data file."""

from argparse import Namespace
from collections.abc import Callable, Collection
from pathlib import Path

import pandas as pd

from zamrobust._util.files import reading
from zamrobust.cli.arguments import TEXT_OPTIONS, refuse_options
from zamrobust.cli.tables.delimited_text import DelimitedFile
from zamrobust.cli.tables.needed_columns import DataFile, Needs, places
from zamrobust.cli.tables.r_data import RFile
from zamrobust.cli.tables.row_ids import row_labels
from zamrobust.cli.tables.spreadsheet import Workbook
from zamrobust.cli.tables.totals import refuse_totals
from zamrobust.cli.tables.typed_files import ParquetFile, SpssFile, StataFile
from zamrobust.errors import InputError
from zamrobust.sample import suggestion

PARQUET = (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")
_PACKED = (".gz", ".bz2", ".xz", ".zip")
_SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_TYPED: dict[str, Callable[[Path], DataFile]] = {
    ".dta": StataFile,
    ".sav": SpssFile,
    ".rds": RFile,
    **dict.fromkeys(PARQUET, ParquetFile),
}


def _ending(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _PACKED else path).suffix.lower()


def _open(path: Path, args: Namespace, needs: Needs) -> DataFile:
    ending = _ending(path)
    if ending in _SHEETS:
        refuse_options(args, ["sep", "encoding"], "applies only to text files")
        return Workbook(path, args, needs)
    refuse_options(args, ["sheet"], "applies only to workbooks")
    if ending in _TEXT:
        return DelimitedFile(path, args, needs)
    if ending not in _TYPED:
        known = ", ".join([*_TEXT, *_SHEETS, *_TYPED])
        raise InputError(f"{path} does not end in {known}. Save it as one of those.")
    refuse_options(args, TEXT_OPTIONS, "applies only to text files and workbooks")
    return _TYPED[ending](path)


def _locate(path: Path, header: list[str], needs: Needs) -> dict[str, int]:
    """Each needed column's place in the header."""
    columns: dict[str, int] = {}
    for name in dict.fromkeys(needs.required + [it for it in needs.optional if it in header]):
        found = places(name, header)
        if len(found) > 1:
            spelt = " and ".join(dict.fromkeys(repr(header[at]) for at in found))
            raise InputError(f"{path} has more than one column named {spelt}. Rename one.")
        if name not in header:
            raise InputError(f"{path} has no column {name!r}. {_advice(name, header, needs)}")
        columns[name] = found[0]
    return columns


def _advice(name: str, header: list[str], needs: Needs) -> str:
    prefix, _, rest = name.partition(".")
    if prefix in ("i", "c") and rest in header:
        return f"For Stata's {name}, write {f'factor({rest})' if prefix == 'i' else rest}."
    if "\0" in "".join(header):
        return "If the file is UTF-16, use --encoding utf-16-le or utf-16-be."
    if len(header) == 1 and not needs.found_in(header):
        return f"Its only column is {header[0][:80]!r}. If that is several, use --sep."
    return suggestion(name, filter(None, header))


def _as_written(header: list[str], needs: Needs) -> list[str]:
    """The header in the letter case that the user wrote, where one column alone matches."""
    header = header.copy()
    for name in needs.required:
        found = places(name, header)
        # A model with both x and X means two columns.
        if len(found) == 1 and header[found[0]] not in needs.required:
            header[found[0]] = name
    return header


def read_table(
    path: Path, args: Namespace, needs_given: Callable[[Collection[str]], Needs]
) -> pd.DataFrame:
    """The columns, on an index of `--id` or else of row numbers from 1, as Stata and R count.

    `needs_given` takes the header, which settles what dots in a formula mean.
    """
    needs, ids = needs_given([]), list(dict.fromkeys(args.id or ()))
    needs.required += ids
    with reading(path):
        file = _open(path, args, needs)
    header = _as_written(file.names, needs)
    needs = needs_given([name for name in header if name and name not in ids])
    needs.required += ids
    needs.codes.update(ids)
    with reading(path):
        table = file.read(_locate(path, header, needs), needs)
    if _ending(path) not in _TYPED and args.rows is None:
        refuse_totals(path, table)
    return table.set_axis(row_labels(table, ids))
