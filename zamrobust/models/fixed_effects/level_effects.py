"""The absorbed effects of several columns, kept by level rather than by row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints, row_blocks
from zamrobust.models.groups.grouping import Grouping


class LevelEffects(NamedTuple):
    factors: Sequence[Grouping]
    tables: Sequence[Floats]
    """For each factor, its levels' effects on each column."""

    def combined(self, recipes: Floats) -> "LevelEffects":
        """The effects on `columns @ recipes`."""
        return self._replace(tables=[table @ recipes for table in self.tables])

    def at(self, rows: slice | Ints) -> Floats:
        """The sum of each of these rows' effects."""
        total = self.tables[0].take(self.factors[0].codes[rows], axis=0)
        for factor, table in zip(self.factors[1:], self.tables[1:], strict=True):
            total += table.take(factor.codes[rows], axis=0)
        return total

    def fitted(self) -> Floats:
        """The same for every row."""
        fitted = np.empty((len(self.factors[0].codes), self.tables[0].shape[1]), order="F")
        for rows in row_blocks(fitted):
            fitted[rows] = self.at(rows)
        return fitted

    def take_from(self, columns: Floats) -> Floats:
        """The columns less the effects, which overwrites them."""
        for rows in row_blocks(columns):
            columns.T[:, rows] -= self.at(rows).T
        return columns
