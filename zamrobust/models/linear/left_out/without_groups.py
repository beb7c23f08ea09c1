"""The fit without each of some groups, even where a group takes a dummy's last rows along.

In least squares, with orthonormal columns A, a group's rows A_g and their residuals e_g, the
coefficients move by −(I − A_g′A_g)⁺A_g′e_g. A group with fewer rows than columns inverts
I − A_g A_g′ instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.models.base import NO_SHARE
from zamrobust.models.linear.left_out.coordinates import ENTRIES_AT_ONCE, Coordinates
from zamrobust.models.linear.left_out.inverses import PseudoInverses


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


class WithoutGroups(ABC):
    """The first axis of each array runs over the `groups`.

    `lost` has the unit directions in which only one group varies, after the places of those groups.
    """

    def __init__(
        self,
        coordinates: Coordinates,
        groups: Ints,
        shifts: Floats,
        inverses: list[PseudoInverses],
        lost: tuple[Ints, Floats],
    ) -> None:
        self.groups, self._inverses = groups, inverses[-1]
        self.unsolved: Bools = np.any([it.singular for it in inverses], axis=0)
        """The groups that need a refit. Their shifts are zero."""
        if self.unsolved.any() and coordinates.model.tame:
            self.unsolved = np.any([it.doubtful for it in inverses], axis=0)
        self.shifts = np.where(self.unsolved[:, None], 0, shifts)
        """The change in the coefficients, in the orthonormal coordinates."""
        solved = ~self.unsolved[lost[0]]
        self._lost = lost[0][solved], lost[1][solved]

    def moves(self, directions: Floats) -> Floats:
        """A line for each direction: its change without each group, or NaN if it is then lost."""
        moves, (owners, lost) = directions @ self.shifts.T, self._lost
        squares = np.square(directions).sum(axis=1, keepdims=True)
        lines, places = np.nonzero(np.square(directions @ lost.T) > NO_SHARE * squares)
        moves[lines, owners[places]] = np.nan
        return np.asarray(moves)

    def solved(self, directions: Floats) -> Floats:
        """The same, with NaN for the groups that need a refit too."""
        return np.where(self.unsolved, np.nan, self.moves(directions))

    @abstractmethod
    def pulls(self, direction: Floats) -> Floats:
        """(I − A_g′A_g)⁺ times the direction: a row's pull without each group is A times this."""


class _ByColumns(WithoutGroups):
    def __init__(self, coordinates: Coordinates, groups: Ints, grams: Floats) -> None:
        fits = coordinates.solve((coordinates.whole - grams).T, PseudoInverses)
        super().__init__(coordinates, groups, fits.change.T, fits.inverses, fits.inverses[-1].lost)

    def pulls(self, direction: Floats) -> Floats:
        return np.asarray(self._inverses.matrices.T @ direction)


class _ByRows(WithoutGroups):
    def __init__(self, coordinates: Coordinates, groups: Ints, blocks: Floats) -> None:
        self._rows, self._columns = blocks[..., :-1], blocks[..., :-1].transpose(0, 2, 1)
        inverses = PseudoInverses((np.eye(blocks.shape[1]) - self._rows @ self._columns).T)
        shifts = -_times(self._columns, inverses.times(blocks[..., -1].T).T)
        owners, lost = inverses.lost
        lost = _times(self._columns[owners], lost)
        super().__init__(coordinates, groups, shifts, [inverses], (owners, lost))

    def pulls(self, direction: Floats) -> Floats:
        own = self._inverses.times((self._rows @ direction).T).T
        return direction + _times(self._columns, own)


def without_groups(
    coordinates: Coordinates, blocks: Iterable[tuple[Ints, Floats]]
) -> Iterator[WithoutGroups]:
    """`blocks` gives some groups at a time with their weighted rows, as `Partition.blocks` does."""
    waiting: list[tuple[Ints, Floats]] = []

    def solve_waiting() -> WithoutGroups:
        groups, grams = map(np.concatenate, zip(*waiting, strict=True))
        waiting.clear()
        return _ByColumns(coordinates, groups, grams)

    for groups, rows in blocks:
        if not coordinates.is_iv and rows.shape[1] < coordinates.n_instruments:
            yield _ByRows(coordinates, groups, rows)
            continue
        # A block may hold one large group, and inverting for it alone would be mostly overhead.
        waiting.append((groups, rows.transpose(0, 2, 1) @ rows))
        if sum(grams.size for _, grams in waiting) > ENTRIES_AT_ONCE:
            yield solve_waiting()
    if waiting:
        yield solve_waiting()
