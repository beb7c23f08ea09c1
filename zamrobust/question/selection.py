"""A dropped set, described by the values of the user's id columns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from zamrobust.arrays import Ints
from zamrobust.errors import InputError
from zamrobust.models.base import kept_mask
from zamrobust.sample import Sample

Value = str | int | float
_ADVICE = "Pass id= a column, or a list of columns, that tells the rows apart."


@dataclass(frozen=True)
class IdColumn:
    name: Hashable
    """None for an index without a name."""
    in_index: bool
    values: pd.Series
    """One for each row of the estimation sample."""
    is_from_polars: bool


Clause = list[tuple[IdColumn, list[Value]]]
"""Selects the rows in which every column takes one of its listed values."""


def _column(sample: Sample, name: Any) -> IdColumn:
    if name is None and sample.labels.nlevels == 1:
        return IdColumn(None, True, pd.Series(sample.labels), sample.is_from_polars)
    if name is None or is_list_like(name):
        raise InputError(f"The code needs the names of the id columns. {_ADVICE}")
    values = sample.column(name, "id").reset_index(drop=True)
    in_index = sample.source is None or name not in sample.source.columns
    return IdColumn(name, in_index, values, sample.is_from_polars)


def _value(value: Any, name: Hashable) -> Value:
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if not isinstance(value, Value) or value in (np.inf, -np.inf):
        raise InputError(
            f"Ids must be text or finite numbers, but {name or 'the index'} holds {value!r}. Add "
            "such a column before fitting, and pass it as id=."
        )
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _stacked(samples: Sequence[Sample], name: Any) -> IdColumn:
    parts = [_column(sample, name) for sample in samples]
    return replace(parts[0], values=pd.concat([it.values for it in parts], ignore_index=True))


def select(sets: Sequence[tuple[Sample, Ints]], names: Any) -> list[Clause]:
    """Clauses that between them select these rows of each estimation sample, and no others."""
    if isinstance(names, pd.Series | np.ndarray) or (is_list_like(names) and not len(names)):
        raise InputError(f"The code needs the names of the id columns. {_ADVICE}")
    samples = [sample for sample, _ in sets]
    starts = np.cumsum([0, *map(len, samples[:-1])])
    positions = np.concatenate([at + rows for at, (_, rows) in zip(starts, sets, strict=True)])
    columns = [_stacked(samples, name) for name in (names if is_list_like(names) else [names])]
    # The column with most values goes last, where one list holds them.
    columns.sort(key=lambda column: column.values.iloc[positions].nunique())
    ids = pd.concat([column.values for column in columns], axis=1, ignore_index=True)
    called = " and ".join(str(column.name or "the index") for column in columns)
    if missing := int(ids.iloc[positions].isna().any(axis=1).sum()):
        raise InputError(f"id ({called}) is missing for {missing:,} of the dropped rows. {_ADVICE}")
    codes = ids.groupby(list(ids), sort=False, observed=True).ngroup().to_numpy()
    if shared := int(np.isin(codes[kept_mask(len(ids), positions)], codes[positions]).sum()):
        raise InputError(
            f"id ({called}) repeats: it would also drop {shared:,} other rows. {_ADVICE}"
        )
    lists: dict[tuple[Value, ...], list[Value]] = {}
    for row in ids.iloc[positions].drop_duplicates().itertuples(index=False):
        *lead, last = (_value(one, column.name) for one, column in zip(row, columns, strict=True))
        lists.setdefault(tuple(lead), []).append(last)
    return [
        list(zip(columns, [*([one] for one in lead), last], strict=True))
        for lead, last in lists.items()
    ]
