"""The rows that rank highest in a table, found without bringing the others to the client."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.formula.quantiles import at_ranks, landmarks
from zamrobust.partitioned.block_table import BlockTable
from zamrobust.partitioned.blocks import Block, Rows

Rank = Callable[[Rows], Floats]


class _Leaders(NamedTuple):
    positions: Ints
    values: Floats
    rows: Rows | None


def _merge(count: int, parts: Sequence[_Leaders]) -> _Leaders:
    positions, values, rows = zip(*parts, strict=True)
    pooled = np.concatenate(values)
    top = largest(pooled, count)
    data = None if rows[0] is None else Rows.stack(rows).take(top)
    return _Leaders(np.concatenate(positions)[top], pooled[top], data)


def leaders(table: BlockTable, rank: Rank, count: int, dropped: Ints) -> tuple[Ints, Floats]:
    """The `count` kept rows with the largest values of `rank`, largest first, and those values.

    A few take one pass, and bring their data along for the next refit. Many take two: merging
    them on a worker could exhaust it, so the first pass finds a cutoff.
    """
    count = min(count, table.nobs - len(dropped))

    def ranked(block: Block) -> Floats:
        values = rank(block.rows)
        values[block.dropped] = -np.inf
        return values

    def best(block: Block) -> _Leaders:
        values = ranked(block)
        top = largest(values, min(count, len(values) - len(block.dropped)))
        return _Leaders(block.start + top, values[top], block.rows.take(top))

    def reaching(block: Block) -> _Leaders:
        values = ranked(block)
        # On another machine, the same scores may round otherwise.
        top = np.flatnonzero(values >= cutoff - 1e-9 * abs(cutoff))
        return _Leaders(block.start + top, values[top], None)

    if table.can_hold(count):
        found = table.reduce(best, partial(_merge, count), dropped)
        table.remember(found.positions, found.rows)
    else:
        marks = table.collect(lambda it: landmarks(-np.delete(rank(it.rows), it.dropped)), dropped)
        cutoff = -float(at_ranks(marks, count - 1))
        found = _merge(count, table.collect(reaching, dropped))
    return found.positions, found.values
