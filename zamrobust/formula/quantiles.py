"""Exact quantiles and order statistics of values that are spread over partitions."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.formula.columns import numbers
from zamrobust.formula.stateful import Scan

# Each partition sends this many values, which leaves about a 512th of the rows in a bracket.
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


def _sorted(values: Any) -> Floats:
    floats = np.ravel(numbers(values)).astype(float)
    return np.sort(floats[~np.isnan(floats)])


def _between(lows: Floats, highs: Floats, column: Any) -> list[tuple[int, Tallied]]:
    """For each bracket, how many rows are below it, and the values in it."""
    values = _sorted(column)
    starts, stops = np.searchsorted(values, lows), np.searchsorted(values, highs, side="right")
    return [
        (start, Tallied(*np.unique(values[start:stop], return_counts=True)))
        for start, stop in zip(starts, stops, strict=True)
    ]


def quantiles(scan: Scan, shares: Floats) -> Floats:
    """NumPy's quantiles in two passes: bracket each, then look inside the brackets."""
    marks = scan(lambda column: landmarks(_sorted(column)))
    size = sum(part.counts.sum() for part in marks)
    if not size or not all(np.isfinite(part.values).all() for part in marks):
        raise ValueError("it met infinite values, or only missing ones")
    places = shares * (size - 1)
    ranks = np.stack([np.floor(places), np.ceil(places)], axis=1).astype(np.intp)
    # The landmarks' ranks are off by at most one step in each partition.
    slack = sum(part.counts.max(initial=0) for part in marks)
    lows, highs = at_ranks(marks, np.maximum(ranks[:, 0] - slack, 0)), at_ranks(marks, ranks[:, 1])
    found = np.empty(len(shares))
    for at, parts in enumerate(zip(*scan(partial(_between, lows, highs)), strict=True)):
        below, inside = zip(*parts, strict=True)
        low, high = at_ranks(inside, ranks[at] - sum(below))
        found[at] = low + (high - low) * (places[at] % 1)
    return found
