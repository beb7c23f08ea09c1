"""The columns that a model uses, with the same types in every partition."""

from collections.abc import Mapping, Sequence
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Ints
from zamrobust.errors import InputError
from zamrobust.formula.categories import merge_levels
from zamrobust.formula.columns import plain
from zamrobust.partitioned.dask_tasks import each, gather
from zamrobust.sample import Sample

# An Index builds its hash table on first use, and another thread may find it half built.
_LOOKUP = Lock()


def changed_data() -> InputError:
    return InputError(
        "The Dask frame gave other rows, or another order, when it was read again. Its files may "
        "have changed, or it may come from a shuffle or a random draw. Save it with to_parquet() "
        "and fit the saved data."
    )


def codes_in(levels: pd.Index, column: pd.Series) -> Ints | None:
    """Each value's place among the levels, or -1 if it is missing. None if one is unknown."""
    codes, seen = pd.factorize(column)
    seen = pd.Index(np.asarray(seen), dtype=object if levels.dtype == object else None)
    with _LOOKUP:
        places = levels.get_indexer(seen)
    return None if (places < 0).any() else np.append(places, -1)[codes]


def _common_type(types: Sequence[Any], name: str) -> Any:
    """The type that `plain` would give the whole column. None stands for only missing values."""
    declared = [kind for kind in types if isinstance(kind, pd.CategoricalDtype)]
    if declared:
        levels = merge_levels([kind.categories for kind in declared], name)
        return pd.CategoricalDtype(levels, declared[0].ordered)
    known = [
        np.dtype(float) if str(kind) == "Int64" else kind for kind in types if kind is not None
    ]
    if known and all(kind.kind == "b" for kind in known):
        return known[0] if len(set(types)) == 1 else pd.BooleanDtype()
    if len(known) < len(types) and not (known and all(kind.kind in "mMO" for kind in known)):
        known.append(np.dtype(float))
    if len(set(known)) == 1:
        return known[0]
    kinds = {kind.kind for kind in known}
    return np.result_type(*known) if kinds in ({"i", "f"}, {"M"}, {"m"}) else object


def _cast(column: pd.Series, kind: Any) -> pd.Series:
    if isinstance(kind, pd.CategoricalDtype):
        # astype takes unordered categories in another order for the same type.
        codes = codes_in(kind.categories, column)
        if codes is None:
            raise changed_data()
        return pd.Series(pd.Categorical.from_codes(codes, dtype=kind), name=column.name)
    if column.dtype == float and column.isna().all():
        return pd.Series(index=column.index, dtype=kind, name=column.name)
    return column.astype(kind)


def conform(types: Mapping[str, Any], roles: Sequence[Any], frame: pd.DataFrame) -> pd.DataFrame:
    """The formula's columns in their common types, and the weights and clusters (`roles`)."""
    sample = Sample(frame.index, frame)
    columns = {name: sample.column(name, "role") for name in roles}
    columns |= {name: _cast(plain(frame[name]), kind) for name, kind in types.items()}
    return pd.DataFrame(
        {name: column.reset_index(drop=True) for name, column in columns.items()}, copy=False
    )


def survey(partitions: Sequence[Any], names: Sequence[str]) -> tuple[int, dict[str, Any]]:
    """The number of rows, and the columns' common types."""

    def types_in(frame: pd.DataFrame) -> tuple[int, list[Any]]:
        columns = (plain(frame[name]) for name in names)
        types = [None if it.dtype == float and it.isna().all() else it.dtype for it in columns]
        return len(frame), types

    found = gather(each(types_in, partitions))
    filled = [types for size, types in found if size]
    if not filled:
        raise InputError("The data have no rows.")
    columns = zip(names, zip(*filled, strict=True), strict=True)
    return sum(size for size, _ in found), {name: _common_type(its, name) for name, its in columns}
