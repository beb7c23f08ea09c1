"""Names a file's rows by `--id`, or else by their numbers from 1."""

import numpy as np
import pandas as pd

from zamrobust.cli.console import note
from zamrobust.errors import InputError


def _ids(table: pd.DataFrame, name: str) -> pd.Index:
    ids = pd.Index(table[name])
    if isinstance(ids, pd.CategoricalIndex):
        ids = pd.Index(np.asarray(ids), name=name)
    empty = ids.isna()
    if len(ids) and empty.all():
        raise InputError(f"--id {name}: the column is empty. Name another, or leave --id out.")
    if not empty.any():
        return ids
    numbers = table.index + 1
    first = numbers[empty][0]
    note(f"{name!r} is empty in {empty.sum():,} rows. They go by number, as in 'row {first}'")
    known = ids.to_series().convert_dtypes().astype("string")
    return pd.Index(np.where(empty, "row " + numbers.astype(str), known), name=name)


def row_labels(table: pd.DataFrame, names: list[str]) -> pd.Index:
    if not names:
        return (table.index + 1).rename("row")
    levels = [_ids(table, name) for name in names]
    ids = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    if not ids.is_unique:
        repeated = "/".join(str(level[ids.duplicated()][0]) for level in levels)
        note(f"--id {' '.join(names)} does not tell all rows apart: {repeated} is repeated")
    return ids
