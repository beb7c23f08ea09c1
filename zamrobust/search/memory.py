"""A cache that is limited by the size of its results, which `functools.lru_cache` cannot be.

Descents from different starts often meet, and then need the same refits and rankings.
"""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from zamrobust.models.base import Estimand

T = TypeVar("T")

_LEAST_SIZE = 2e3
"""Charged for each result's Python objects, so that tiny results do not pile up."""


class Memory(Generic[T]):
    """The results that were used last, for as long as their arrays have `room` entries in all."""

    def __init__(self, estimand: Estimand, room: float, size_of: Callable[[T], float]) -> None:
        # A limited budget remembers refits itself, and its ranking changes as it learns.
        self._room, self._size_of = 0 if estimand.budget.limited else room, size_of
        self._known: dict[Hashable, T] = {}

    def recall(self, key: Hashable, compute: Callable[[], T]) -> T:
        known = self._known
        if key in known:
            result = known[key] = known.pop(key)
            return result
        result = known[key] = compute()
        self._room -= self._size_of(result) + _LEAST_SIZE
        while self._room < 0 and known:
            self._room += self._size_of(known.pop(next(iter(known)))) + _LEAST_SIZE
        return result
