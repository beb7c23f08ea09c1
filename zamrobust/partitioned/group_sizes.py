"""How many rows each cluster or factor level has. The small-sample rules count those left."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Ints
from zamrobust.hosts.statsmodels.factor_coding import PINNED
from zamrobust.models.groups.grouping import Grouping
from zamrobust.partitioned.block_sums import by_code
from zamrobust.partitioned.block_table import BlockTable
from zamrobust.partitioned.blocks import Rows

Coder = Callable[[Rows], Ints]


def level_of(factor: int, pinned: Bools, rows: Rows) -> Ints:
    """A factor's codes, raised by one so that all pinned levels share the code zero."""
    assert rows.levels is not None
    codes = rows.levels[:, factor].astype(np.intp)
    return np.where(pinned[codes], PINNED, codes) - PINNED


class PartitionedGrouping(Grouping):
    """A grouping that knows its sizes, and asks the table for the codes of dropped rows."""

    def __init__(self, name: str, table: BlockTable, coder: Coder, sizes: pd.Series) -> None:
        self.name, self.count, self._table, self._coder = name, len(sizes), table, coder
        self.sizes = by_code(sizes).astype(np.intp)
        self.labels = pd.RangeIndex(len(self.sizes)) + PINNED

    def sizes_without(self, dropped: Ints) -> Ints:
        if not len(dropped):
            return self.sizes
        codes = self._table.per_row(self._coder, dropped)
        return self.sizes - np.bincount(codes, minlength=len(self.sizes))
