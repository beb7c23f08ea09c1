"""The estimation sample as a list of blocks, addressed by position."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.partitioned.blocks import Block, Rows
from zamrobust.partitioned.column_types import changed_data
from zamrobust.partitioned.dask_tasks import each, fold, gather

MOST_HELD_ENTRIES = 2_000_000
"""Larger sets of rows are worked on where they are, and never fetched."""


def _visit(
    function: Callable[[Block], Any], block: Block, fingerprint: int, start: int, dropped: Ints
) -> Any:
    if block.fingerprint != fingerprint:
        raise changed_data()
    return function(replace(block, start=start, dropped=dropped))


class BlockTable:
    """Runs functions on the blocks, and remembers the rows that have reached the client."""

    def __init__(self, blocks: Sequence[Any], width: int) -> None:
        self.blocks, self.width = blocks, width
        facts = each(lambda block: (len(block.rows), block.source_size, block.fingerprint), blocks)
        sizes, source_sizes, self._fingerprints = zip(*gather(facts), strict=True)
        self._starts = np.cumsum([0, *sizes])
        self._source_starts = np.cumsum([0, *source_sizes])
        self.nobs = int(self._starts[-1])
        self._held: tuple[Ints, Rows] | None = None

    def _tasks(
        self, function: Callable[[Block], Any], marked: Ints, which: Any = None
    ) -> list[Any]:
        """Lazy calls on `which` blocks. Each block gets its `marked` rows as `dropped`."""
        which = np.flatnonzero(np.diff(self._starts)) if which is None else which
        marked = np.sort(marked)
        places = np.split(marked, np.searchsorted(marked, self._starts[1:-1]))
        extras = [
            (self._fingerprints[at], int(self._starts[at]), places[at] - self._starts[at])
            for at in which
        ]
        return each(partial(_visit, function), [self.blocks[at] for at in which], extras)

    def reduce(
        self,
        function: Callable[[Block], Any],
        merge: Callable[[list[Any]], Any],
        dropped: Ints = NO_ROWS,
    ) -> Any:
        """One pass over the blocks that have rows."""
        return fold(self._tasks(function, dropped), merge)

    def collect(self, function: Callable[[Block], Any], dropped: Ints) -> list[Any]:
        """One pass, whose results all come to the client."""
        return gather(self._tasks(function, dropped))

    def _owners(self, positions: Ints) -> Ints:
        return np.searchsorted(self._starts, positions, side="right") - 1

    def _picked(self, function: Callable[[Block], Any], positions: Ints) -> list[Any]:
        """Call the function on blocks of just these rows, or else on one block without rows."""
        owners = np.unique(self._owners(positions)) if len(positions) else [0]
        return gather(self._tasks(lambda it: function(it.take(it.dropped)), positions, owners))

    def can_hold(self, count: int) -> bool:
        return count * self.width <= MOST_HELD_ENTRIES

    def remember(self, positions: Ints, rows: Rows) -> None:
        if self._held is not None:
            positions = np.append(self._held[0], positions)
            rows = Rows.stack([self._held[1], rows])
        positions, firsts = np.unique(positions, return_index=True)
        self._held = positions, rows.take(firsts)

    def rows(self, positions: Ints) -> Rows:
        """These rows, fetching those that are not held already. Check `can_hold` first."""
        if self._held is not None and not self.can_hold(len(self._held[0]) // 4):
            self._held = None
        missing = np.setdiff1d(positions, NO_ROWS if self._held is None else self._held[0])
        if len(missing) or self._held is None:
            self.remember(missing, Rows.stack(self._picked(attrgetter("rows"), missing)))
        assert self._held is not None
        return self._held[1].take(np.searchsorted(self._held[0], positions))

    def per_row(self, function: Callable[[Rows], Any], positions: Ints) -> Any:
        """The function's values for these rows, which run along the last axis."""
        if self.can_hold(len(positions)):
            return function(self.rows(positions))
        distinct, order = np.unique(positions, return_inverse=True)
        parts = self._picked(lambda block: function(block.rows), distinct)
        return np.concatenate(parts, axis=-1)[..., order]

    def identify(self, positions: Ints) -> tuple[Ints, pd.Index]:
        """The rows' numbers in the whole frame, and their index labels."""
        distinct, order = np.unique(positions, return_inverse=True)
        places, labels = zip(*self._picked(attrgetter("places", "labels"), distinct), strict=True)
        numbers = np.concatenate(places) + self._source_starts[self._owners(distinct)]
        return numbers[order], labels[0].append(list(labels[1:]))[order]

    def locate(self, numbers: Ints) -> Ints:
        """The sorted positions of those rows of the frame that are in the sample."""

        def find(block: Block, first: int) -> Ints:
            return np.flatnonzero(np.isin(block.places + first, numbers))

        found = gather(each(find, self.blocks, zip(self._source_starts[:-1].tolist())))
        return np.concatenate([own + at for own, at in zip(found, self._starts, strict=False)])

    def without(self, dropped: Ints, recoding: Any) -> "BlockTable":
        """The table of the other rows, recoded. It stores no second copy of them."""
        shrink = partial(Block.without_dropped, recoding=recoding)
        return BlockTable(self._tasks(shrink, dropped, range(len(self.blocks))), recoding.shape[1])
