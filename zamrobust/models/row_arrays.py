"""Cached arrays with an entry for each row, which a large search cannot keep for every refit."""

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as row_array
else:

    class row_array(cached_property):
        """A cached property that is as long as the data, and can be computed again."""


__all__ = ["HoldsRowArrays", "row_array"]


class HoldsRowArrays:
    def release(self) -> None:
        """Frees each `row_array` of this object and of its parts. No value changes."""
        for name, value in list(vars(self).items()):
            if isinstance(getattr(type(self), name, None), row_array):
                delattr(self, name)
            elif isinstance(value, HoldsRowArrays):
                value.release()
