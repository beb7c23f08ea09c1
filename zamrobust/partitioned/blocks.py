"""The fitted rows of one partition, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import NO_ROWS, Floats, Ints, zeroed


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of the model: regressors, excluded instruments, then the outcome."""

    data: Floats
    weights: Floats | None
    clusters: Ints | None
    """Codes that all partitions share."""
    levels: Ints | None = None
    """A column of shared codes for each factor that can lose levels."""

    def __len__(self) -> int:
        return len(self.data)

    def take(self, places: Any) -> "Rows":
        return replace(self, **{k: it[places] for k, it in vars(self).items() if it is not None})

    @staticmethod
    def stack(parts: Sequence["Rows"]) -> "Rows":
        names = [name for name, it in vars(parts[0]).items() if it is not None]
        joined = {name: np.concatenate([vars(part)[name] for part in parts]) for name in names}
        return replace(parts[0], **joined)


@dataclass(frozen=True, eq=False)
class Block:
    """One partition's rows, and where they came from."""

    rows: Rows
    places: Ints
    """Where the rows are in the partition, which may also hold incomplete ones."""
    labels: pd.Index
    source_size: int
    fingerprint: int
    """Tells whether the partition, if it had to be read again, has come back the same."""
    start: int = 0
    """The position of the first row in the estimation sample. Set for each task."""
    dropped: Ints = field(default_factory=lambda: NO_ROWS)
    """The rows that a task leaves out. Set for each task."""

    def __sizeof__(self) -> int:
        # Dask decides by this what to spill to disk.
        arrays = (*vars(self.rows).values(), self.places, self.labels)
        return sum(array.nbytes for array in arrays if array is not None)

    def kept(self, values: Floats) -> Floats:
        """The values with those of dropped rows set to zero."""
        return zeroed(values, self.dropped)

    def take(self, at: Ints) -> "Block":
        rows, places, labels = self.rows.take(at), self.places[at], self.labels[at]
        return replace(self, rows=rows, places=places, labels=labels)

    def without_dropped(self, recoding: Any) -> "Block":
        """A block of the kept rows, with their columns recoded."""
        block = self
        if len(self.dropped):
            block = self.take(np.delete(np.arange(len(self.rows)), self.dropped))
        if recoding.shape[1] < recoding.shape[0]:
            block = replace(block, rows=replace(block.rows, data=block.rows.data @ recoding))
        return block
