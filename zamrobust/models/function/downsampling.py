"""Each unit's effect, from fits on random subsets of the units."""

from collections.abc import Iterator

import numpy as np

from zamrobust.arrays import Floats, Ints


class RunningMeans:
    """Each unit's running mean and its standard error, by Welford's updates."""

    def __init__(self, size: int) -> None:
        self._counts, self._means, self._squares = np.zeros((3, size))

    def add(self, units: Ints, values: Floats | float) -> None:
        self._counts[units] += 1
        gaps = values - self._means[units]
        self._means[units] += gaps / self._counts[units]
        self._squares[units] += gaps * (values - self._means[units])

    @property
    def means(self) -> Floats:
        return np.where(self._counts > 0, self._means, np.nan)

    @property
    def errors(self) -> Floats:
        pairs = np.where(self._counts > 1, self._counts * (self._counts - 1), np.nan)
        return np.sqrt(self._squares / pairs)


def random_splits(
    count: int, size: int, draws: int, rng: np.random.Generator
) -> Iterator[tuple[Ints, Ints]]:
    """For each draw, `size` units to keep, and the rest."""
    for _ in range(draws):
        order = rng.permutation(count)
        yield order[:size], order[size:]


class Downsampling:
    """Each unit's mean outcome in the fits that drop it, less that in the fits that keep it."""

    def __init__(self, count: int) -> None:
        self._inside, self._outside = RunningMeans(count), RunningMeans(count)

    def add(self, kept: Ints, dropped: Ints, outcome: float) -> None:
        self._inside.add(kept, outcome)
        self._outside.add(dropped, outcome)

    @property
    def effects(self) -> Floats:
        return self._outside.means - self._inside.means

    @property
    def errors(self) -> Floats:
        return np.hypot(self._inside.errors, self._outside.errors)
