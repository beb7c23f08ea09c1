"""Leaves out each row or group in turn: which effects become columns, and what that costs."""

from collections.abc import Iterator

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints, row_blocks
from zamrobust.models.base import LEAST_SHARE
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.factorised_regression import Reduced, Regression
from zamrobust.models.linear.left_out.coordinates import Coordinates
from zamrobust.models.linear.left_out.without_groups import without_groups
from zamrobust.models.linear.left_out.without_rows import (
    WithoutInstrumentedRows,
    WithoutRows,
    level_shares,
)

_PRODUCT_SPEED = 8
"""A product of matrices is this much quicker, per entry, than a pass over an array."""
# The fixed work of a group's own small solve, as in `Estimand.cost`.
_GROUP_OVERHEAD = 200
_MOST_DUMMIES, _MOST_DUMMY_ENTRIES = 1_000, 5e7
"""Past these, the dummies take seconds to make orthonormal, or gigabytes to hold."""
_UNNOTICED_WORK = 5e7
"""A few hundredths of a second."""


class EachUnit:
    """The units are the `groups`, or else the rows. Nothing here depends on the outcome.

    Effects nested in the groups stay absorbed, as leaving a group out changes no other's. For
    rows, so does the largest factor. The other effects cross the units, and become columns.
    """

    def __init__(self, model: Regression, groups: Grouping | None) -> None:
        self.model, self.groups = model, groups
        if groups:
            self.crossed = [factor for factor in model.factors if not factor.nested_in(groups)]
        else:
            self.crossed = sorted(model.factors, key=lambda factor: factor.count)[:-1]
        self.n_dummies = sum(factor.count for factor in self.crossed)
        self.width = model.data.shape[1] + self.n_dummies
        self.cost = self._cost(self.width, model.layout.instruments is not None)
        """In array entries, as `Estimand.cost`."""

    def _cost(self, width: int, is_iv: bool) -> float:
        passes = self.model.nobs * width * (3 + 2 * width / _PRODUCT_SPEED)
        if self.groups is None:
            return passes
        count, sizes = self.groups.count, self.groups.sizes
        cubes = 3.0 * count * width**3 if is_iv else np.sum(np.minimum(sizes, width) ** 3.0)
        return float(passes + cubes + _GROUP_OVERHEAD * count)

    @property
    def feasible(self) -> bool:
        entries = self.n_dummies * self.model.nobs
        return self.n_dummies <= _MOST_DUMMIES and entries <= _MOST_DUMMY_ENTRIES

    @property
    def cheap(self) -> bool:
        """Whether the dummies, or a second stage for each group, add no more than a fit takes."""
        plain = self._cost(self.model.data.shape[1], is_iv=False)
        return self.feasible and self.cost + self.n_dummies**3 <= 2 * plain + _UNNOTICED_WORK

    def coordinates(self, reduced: Reduced | None = None, dropped: Ints = NO_ROWS) -> Coordinates:
        return Coordinates(self.model, self.groups, reduced, self.crossed, dropped)

    def moves(self, contrasts: Floats) -> Iterator[tuple[slice | Ints, Floats]]:
        """Some units at a time, and each contrast's change without each; NaN to refit."""
        coordinates = self.coordinates()
        directions = coordinates.directions(contrasts)
        if self.groups is None:
            for rows in row_blocks(self.model.data):
                yield rows, self._row_moves(coordinates, rows, directions)
            return
        for part in without_groups(coordinates, coordinates.blocks()):
            yield part.groups, part.solved(directions)

    def _row_moves(self, coordinates: Coordinates, rows: slice, directions: Floats) -> Floats:
        with np.errstate(all="ignore"):
            fits = (WithoutInstrumentedRows if coordinates.is_iv else WithoutRows)(
                coordinates, rows
            )
            moves = fits.moves(directions)
        singular = np.flatnonzero(~(fits.growth < 1 / LEAST_SHARE))
        if len(singular):
            # A row with a dummy of its own is solved as a group of one.
            stretch = np.sqrt(1 / (1 - level_shares(coordinates, rows.start + singular)))
            blocks = (coordinates.at(rows.start + singular) * stretch).T[:, None]
            (part,) = without_groups(coordinates, [(singular, blocks)])
            moves[:, singular] = part.solved(directions)
        return moves

    def changes(self, contrast: Floats) -> Floats:
        """One contrast's change without each unit; NaN to refit."""
        changes = np.empty(self.groups.count if self.groups else self.model.nobs)
        for units, moves in self.moves(contrast[None]):
            changes[units] = moves[0]
        return changes

    def leverage(self) -> Floats:
        """The exact hat values, if the units are rows."""
        coordinates = self.coordinates()
        return np.concatenate([coordinates.leverage(rows) for rows in row_blocks(self.model.data)])
