"""Counts the calls of the user's function, so that none is repeated and none passes the budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from zamrobust._util.progress import progress
from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.errors import LimitError
from zamrobust.models.refit_budget import Effort, RefitBudget

FULL_SAMPLE_CALLS = 2
"""The full sample is fitted twice, to see that the answer repeats."""
FEWEST_REFITS = 20
"""A smaller budget could not both rank the units and try a set for each target."""
# Enough sets to keep parallel workers busy, and few enough to hold at once.
_BATCH = 256

T = TypeVar("T")


class Answer(NamedTuple):
    """What one call gave. The estimate is NaN if it failed, or was not made."""

    estimate: float = np.nan
    variance: float = np.nan
    dof: float = np.inf
    failure: str = ""
    pvalue: float | None = None
    """The function's own. The variance is then one that would give it, and is never shown."""


def _key(dropped: Ints) -> bytes:
    return blake2b(np.sort(dropped).astype(np.int64).tobytes(), digest_size=16).digest()


class CallBudget(RefitBudget):
    """One audit's calls. `call` takes the positions to drop, and never raises."""

    limited = True
    assumed_defaults: tuple[str, ...] = ()

    def __init__(
        self, call: Callable[[Ints], Answer], full: Answer, max_refits: int, n_jobs: int
    ) -> None:
        self._call, self._n_jobs = call, n_jobs
        self._answers = {_key(NO_ROWS): full}
        self.max_refits = self._ceiling = max_refits
        self.spent, self.refused, self.ranking = FULL_SAMPLE_CALLS, 0, ""
        self.searching = False
        """Only the search may spend refits on ranking again."""

    @property
    def left(self) -> int:
        return self._ceiling - self.spent

    def _shared(self, jobs: Sequence[T], starved: list[T]) -> Iterator[T]:
        for done, job in enumerate(jobs):
            self._ceiling = self.spent + (self.max_refits - self.spent) // (len(jobs) - done)
            refused = self.refused
            yield job
            if self.refused > refused:
                starved.append(job)

    def in_turn(self, searches: Sequence[T]) -> Iterator[T]:
        """Each search, with an equal part of what is left. Any that it cut short get the rest."""
        starved: list[T] = []
        self.searching = True
        yield from self._shared(searches, starved)
        if self.spent < self.max_refits:
            self.refused = 0
            yield from self._shared(starved, [])
        self.searching, self._ceiling = False, self.max_refits

    def unknown(self, sets: Iterable[Ints]) -> int:
        """How many of these sets would need a call, counted no further than one past `left`."""
        new = (rows for rows in sets if _key(rows) not in self._answers)
        return sum(1 for _ in islice(new, self.left + 1))

    def has_made(self, sets: Iterable[Ints]) -> bool:
        return not self.unknown(sets)

    @contextmanager
    def completing(self, job: str) -> Iterator[None]:
        """The job gets a budget of its own, since the search has often spent the audit's."""
        refused, left = self.refused, self.left
        self._ceiling = self.spent + self.max_refits
        shortage = self.shortage(job)
        try:
            yield
        finally:
            self._ceiling = self.spent + left
        if self.refused > refused:
            raise shortage

    def shortage(self, job: str) -> LimitError:
        return LimitError(
            f"{job} needs more refits than the {self.left:,} that are left of "
            f"max_refits={self.max_refits:,}. Raise it in zr.from_function or zr.wrap."
        )

    def require(self, sets: Callable[[], Iterable[Ints]], total: int, job: str) -> None:
        """Make the calls for all of these sets, or raise before making any."""
        if self.unknown(sets()) > self.left:
            raise self.shortage(job)
        self.answers(sets(), total, job)

    def answer(self, dropped: Ints) -> Answer:
        return self._batch([dropped])[0]

    def answers(self, sets: Iterable[Ints], total: int, job: str) -> list[Answer]:
        """The answers in order. Only a batch of the sets is held at a time."""
        found: list[Answer] = []
        sets = iter(sets)
        with progress(job, total) as bar:
            while batch := list(islice(sets, _BATCH)):
                found += self._batch(batch, bar.update)
                bar.update(len(found) - bar.n)
        return found

    def _batch(self, sets: list[Ints], tick: Callable[[], object] = lambda: None) -> list[Answer]:
        keys = list(map(_key, sets))
        new = {key: rows for key, rows in zip(keys, sets, strict=True) if key not in self._answers}
        allowed = list(islice(new, self.left))
        self.refused += len(new) - len(allowed)
        calls: Iterable[Answer] = (self._call(new[key]) for key in allowed)
        if self._n_jobs != 1 and len(allowed) > 1:
            # Every audit imports this module, and few need joblib.
            from joblib import Parallel, delayed

            pool = Parallel(self._n_jobs, max_nbytes=None, return_as="generator")
            calls = pool(delayed(self._call)(new[key]) for key in allowed)
        for key, answer in zip(allowed, calls, strict=True):
            self._answers[key] = answer
            self.spent += 1
            tick()
        return [self._answers.get(key, Answer(failure="max_refits is spent")) for key in keys]

    def effort(self) -> Effort:
        failures = [answer.failure for answer in self._answers.values() if answer.failure]
        return Effort(
            refits=self.spent,
            max_refits=self.max_refits,
            ran_out=self.refused > 0,
            failed=len(failures),
            first_failure=failures[0] if failures else None,
            ranking=self.ranking,
            assumed_defaults=self.assumed_defaults,
        )
