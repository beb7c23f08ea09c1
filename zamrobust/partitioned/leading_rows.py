"""The rows that rank highest in a table, found without bringing the others to the client."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.formula.quantiles import Tallied, at_ranks, landmarks
from zamrobust.partitioned.block_table import BlockTable
from zamrobust.partitioned.blocks import Block, Rows

Rank = Callable[[Rows], Floats]


class _Leaders(NamedTuple):
    positions: Ints
    values: Floats
    rows: Rows


def _ranked(rank: Rank, block: Block) -> Floats:
    values = rank(block.rows)
    values[block.dropped] = -np.inf
    return values


def _best(rank: Rank, count: int, block: Block) -> _Leaders:
    values = _ranked(rank, block)
    top = largest(values, min(count, len(values) - len(block.dropped)))
    return _Leaders(block.start + top, values[top], block.rows.take(top))


def _merge(count: int, parts: Sequence[_Leaders]) -> _Leaders:
    positions, values, rows = zip(*parts, strict=True)
    pooled = np.concatenate(values)
    top = largest(pooled, count)
    return _Leaders(np.concatenate(positions)[top], pooled[top], Rows.stack(rows).take(top))


def _landmarks_from_top(rank: Rank, block: Block) -> Tallied:
    return landmarks(-np.delete(rank(block.rows), block.dropped))


def _reaching(rank: Rank, cutoff: float, block: Block) -> tuple[Ints, Floats]:
    values = _ranked(rank, block)
    # On another machine, the same scores may round otherwise.
    places = np.flatnonzero(values >= cutoff - 1e-9 * abs(cutoff))
    return block.start + places, values[places]


def leaders(table: BlockTable, rank: Rank, count: int, dropped: Ints) -> tuple[Ints, Floats]:
    """The `count` kept rows with the largest values of `rank`, largest first, and those values.

    A few take one pass, and bring their data along for the next refit. Many take two: merging
    them on a worker could exhaust it, so the first pass finds a cutoff.
    """
    count = min(count, table.nobs - len(dropped))
    if table.can_hold(count):
        best = table.reduce(partial(_best, rank, count), partial(_merge, count), dropped)
        table.remember(best.positions, best.rows)
        return best.positions, best.values
    cutoff = -at_ranks(table.collect(partial(_landmarks_from_top, rank), dropped), count - 1)
    parts = table.collect(partial(_reaching, rank, float(cutoff)), dropped)
    positions, values = map(np.concatenate, zip(*parts, strict=True))
    top = largest(values, count)
    return positions[top], values[top]
