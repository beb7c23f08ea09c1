"""Names rows by their number in the whole frame, since a Dask index repeats across partitions."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd

from zamrobust.arrays import Ints
from zamrobust.errors import UnsupportedModelError
from zamrobust.partitioned.block_table import BlockTable
from zamrobust.partitioned.column_types import changed_data
from zamrobust.partitioned.dask_tasks import each, gather
from zamrobust.sample import Sample


def _refuse_per_row(what: str) -> NoReturn:
    raise UnsupportedModelError(
        f"{what} would bring a value for every row to the client, which is not supported on a "
        "Dask frame. If the data fit in memory, fit df.compute() instead."
    )


class Labels:
    """Stands in for the sample's index, and fetches only the entries that are asked for."""

    def __init__(self, table: BlockTable) -> None:
        self._table = table

    def __len__(self) -> int:
        return self._table.nobs

    def __getitem__(self, positions: Ints) -> pd.MultiIndex:
        # With both levels, df.loc[rows] fails rather than taking the numbers for labels.
        return pd.MultiIndex.from_arrays(self._table.identify(positions), names=["row", "label"])


class PartitionedSample(Sample):
    def frame(self) -> pd.DataFrame:
        _refuse_per_row("Describing the whole sample")

    def column(self, given: Any, role: str) -> pd.Series:
        _refuse_per_row(f"{role}=")


def rows_by_number(data: Any, numbers: Ints) -> pd.DataFrame:
    """`data.compute().iloc[numbers]`, without computing it."""
    # Dask may split a selection of columns otherwise, so the fit's own sizes are no guide.
    partitions = data.to_delayed()
    starts = np.cumsum([0, *gather(each(len, partitions))])
    owners = np.searchsorted(starts, numbers, side="right") - 1
    if (owners >= len(partitions)).any():
        raise changed_data()
    which = np.unique(owners) if len(numbers) else [0]
    places = [(numbers[owners == at] - starts[at],) for at in which]
    found = pd.concat(gather(each(pd.DataFrame.take, [partitions[at] for at in which], places)))
    return found.iloc[np.argsort(np.argsort(owners, kind="stable"))]
