"""Passes over partitions. Every task is pure, so Dask may rerun any that a worker loses."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import uuid4

import dask
from dask.base import get_scheduler

_FAN_IN = 8
"""Results merged by one task: few enough to fit on a worker, enough for a shallow tree."""


class _Sealed:
    """Keeps Dask from searching a value for tasks, or taking a string in it for a key."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _apply(function: _Sealed, partition: Any, extras: _Sealed) -> Any:
    return function.value(partition, *extras.value)


def each(
    function: Callable[..., Any],
    partitions: Sequence[Any],
    extras: Iterable[tuple[Any, ...]] | None = None,
) -> list[Any]:
    """Lazy `function(partition, *extra)`. The function, with all it holds, is sent once."""
    shared = dask.delayed(_Sealed(function), name=f"zamrobust-{uuid4().hex}")
    apply = dask.delayed(_apply, name="zamrobust", pure=False)
    extras = [()] * len(partitions) if extras is None else extras
    return [
        apply(shared, partition, _Sealed(extra), dask_key_name=f"zamrobust-{uuid4().hex}")
        for partition, extra in zip(partitions, extras, strict=True)
    ]


def gather(lazy: Sequence[Any]) -> list[Any]:
    return list(dask.compute(*lazy))


def fold(lazy: Sequence[Any], merge: Callable[[list[Any]], Any]) -> Any:
    """Merge on the workers. The tree is fixed, so rounding never depends on scheduling."""
    while len(lazy) > 1:
        lazy = each(merge, [list(lazy[at : at + _FAN_IN]) for at in range(0, len(lazy), _FAN_IN)])
    return gather(lazy)[0]


def persist(lazy: Sequence[Any]) -> list[Any]:
    return list(dask.persist(*lazy))


def on_cluster() -> bool:
    """Whether a distributed client runs the tasks. Its workers can spill to disk."""
    return hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")
