"""The fit without each of some groups, even where a group takes a dummy's last rows along.

In least squares, with orthonormal columns A, a group's rows A_g and their residuals e_g, the
coefficients move by −(I − A_g′A_g)⁺A_g′e_g. A group with fewer rows than columns inverts
I − A_g A_g′ instead.
"""

from collections.abc import Iterator

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.models.base import NO_SHARE
from zamrobust.models.linear.left_out.coordinates import Coordinates
from zamrobust.models.linear.left_out.inverses import PseudoInverses


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


class WithoutGroups:
    """`blocks` holds each group's weighted rows. The first axis of each array runs over groups."""

    def __init__(self, coordinates: Coordinates, groups: Ints, blocks: Floats) -> None:
        self.groups = groups
        self._regressors: Floats | None = None
        if coordinates.is_iv or blocks.shape[1] >= coordinates.n_instruments:
            kept = coordinates.whole - blocks.transpose(0, 2, 1) @ blocks
            fits = coordinates.solve(kept.T, PseudoInverses)
            inverses, shifts = fits.inverses, fits.change.T
            owners, lost = inverses[-1].lost
        else:
            self._regressors = rows = blocks[..., :-1]
            columns = rows.transpose(0, 2, 1)
            inverses = [PseudoInverses((np.eye(rows.shape[1]) - rows @ columns).T)]
            shifts = -_times(columns, inverses[0].times(blocks[..., -1].T).T)
            owners, lost = inverses[0].lost
            lost = _times(columns[owners], lost)
        self._inverses = inverses[-1]
        self.unsolved: Bools = np.any([it.singular for it in inverses], axis=0)
        """The groups that need a refit. Their shifts are zero."""
        if self.unsolved.any() and coordinates.model.tame:
            self.unsolved = np.any([it.doubtful for it in inverses], axis=0)
        self.shifts = np.where(self.unsolved[:, None], 0, shifts)
        """The change in the coefficients, in the orthonormal coordinates."""
        self._lost = owners[~self.unsolved[owners]], lost[~self.unsolved[owners]]

    @classmethod
    def each(cls, coordinates: Coordinates) -> Iterator["WithoutGroups"]:
        """All the groups, a few at a time."""
        assert coordinates.groups is not None
        blocks = coordinates.groups.blocks(coordinates.weighted_rows())
        return (cls(coordinates, groups, block) for groups, block in blocks)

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

    def pulls(self, direction: Floats) -> Floats:
        """(I − A_g′A_g)⁺ times the direction: a row's pull without each group is A times this."""
        rows = self._regressors
        if rows is None:
            pulls = self._inverses.matrices.T @ direction
        else:
            own = self._inverses.times((rows @ direction).T).T
            pulls = direction + _times(rows.transpose(0, 2, 1), own)
        return np.where(self.unsolved[:, None], 0, pulls)
