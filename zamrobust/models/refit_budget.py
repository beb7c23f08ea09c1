"""How many refits an estimand allows. Only the user's own function sets a limit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

from zamrobust.arrays import Ints

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Effort:
    """What an audit spent on the user's function."""

    refits: int
    """The calls made, with the two on the full sample."""
    max_refits: int
    ran_out: bool
    """Whether the search wanted a refit that the budget did not allow."""
    failed: int
    """The calls that raised an exception, or gave no finite estimate."""
    first_failure: str | None
    ranking: str
    """`"leave-one-out"`, `"random subsets"` or `"scores"`."""
    assumed_defaults: tuple[str, ...]
    """The library's options that its results do not record, and that refits leave unset."""


class RefitBudget:
    """No limit. A set is the positions of the rows to drop, and a `job` is named in errors."""

    limited = False
    """If so, every refit is remembered, and a report makes none of its own."""

    def in_turn(self, searches: Sequence[T]) -> Iterator[T]:
        """Each search, with its share of the refits. One that was cut short may come again."""
        return iter(searches)

    def has_made(self, sets: Iterable[Ints]) -> bool:
        """Whether all of these refits are remembered, and so cost nothing."""
        return False

    def require(self, sets: Callable[[], Iterable[Ints]], total: int, job: str) -> None:
        """Ensure that all of these sets can be refitted, or raise before refitting any."""

    def completing(self, job: str) -> AbstractContextManager[None]:
        """Raise if the job is refused a refit, since its result would not say so."""
        return nullcontext()

    def effort(self) -> Effort | None:
        """What has been spent, if that is counted."""
        return None
