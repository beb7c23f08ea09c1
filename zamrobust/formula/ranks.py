"""Order statistics of values that are spread over partitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints

_LANDMARKS = 512


class Tallied(NamedTuple):
    """Sorted values, and how many rows each represents."""

    values: Floats
    counts: Ints


def landmarks(values: Floats) -> Tallied:
    """Evenly spaced order statistics. Each stands for the rows since the one before it."""
    ranks = np.unique(np.linspace(0, len(values) - 1, min(len(values), _LANDMARKS)).astype(int))
    return Tallied(np.sort(values)[ranks], np.diff(ranks, prepend=-1))


def at_ranks(parts: Sequence[Tallied], ranks: Any) -> Floats:
    """The values at these ranks, counted from zero. From landmarks, they are upper bounds."""
    pooled = np.concatenate([part.values for part in parts])
    order = np.argsort(pooled, kind="stable")
    totals = np.cumsum(np.concatenate([part.counts for part in parts])[order])
    return np.asarray(pooled[order[np.searchsorted(totals, ranks, side="right")]])


def below_ranks(parts: Sequence[Tallied], ranks: Any) -> Floats:
    """Lower bounds from landmarks, whose ranks are off by at most one step in each partition."""
    slack = sum(part.counts.max(initial=0) for part in parts)
    return at_ranks(parts, np.maximum(ranks - slack, 0))
