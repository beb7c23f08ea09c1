"""Least squares and 2SLS on subsets: closed forms first, and the model's solver for the rest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import DegenerateFitError
from zamrobust.models.algebra.projection import Projection
from zamrobust.models.linear.left_out.coordinates import Coordinates
from zamrobust.models.linear.left_out.each_unit import EachUnit
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.units import Units
from zamrobust.valuation.games import Game
from zamrobust.valuation.valued_quantities import HeldOutLoss, Statistic

_MOST_STORED_ENTRIES = 50_000_000
"""400 MB of the groups' Gram matrices. Past it, each coalition is refitted."""


class LinearGame(Game):
    def __init__(
        self, estimand: LinearEstimand, quantity: Statistic, units: Units, labels: pd.Index
    ) -> None:
        super().__init__(estimand, quantity, units, labels)
        self._model = model = estimand.model
        self._projection, self.rank = model.whole.projection, model.whole.rank
        self._coordinates = Coordinates(model, units.grouping)
        stored = 0 if units.grouping is None else units.count * self._coordinates.width**2
        self._batched = not model.factors and stored <= _MOST_STORED_ENTRIES
        if self._batched:
            entries = self._coordinates.n_instruments * self._coordinates.width
            self.prefix_cost = 500 + 30 * entries + entries**1.5

    def _change(self, projection: Projection) -> float:
        move = projection.coefficients - self._projection.coefficients
        return self.quantity.change(move, projection.basis)

    def _refit(self, dropped: Ints) -> float:
        return self._change(self._model.reduce(dropped).projection)

    def _closed_form(self) -> Floats:
        each, changes = EachUnit(self._model, self.units.grouping), super()._closed_form()
        if not each.feasible or each.cost > self.units.count * self.refit_cost:
            return changes
        if not isinstance(self.quantity, HeldOutLoss):
            return each.changes(self.quantity.gradient)
        for units, moves in each.moves(np.eye(self._model.n_params)):
            changes[units] = self.quantity.changes(moves.T)
        return changes

    def prefixes(self, order: Ints, first: int) -> Iterator[Floats]:
        if not self._batched:
            yield from super().prefixes(order, first)
            return
        for moves in self._moves(self._coordinates, order, first):
            yield self._with_singular_ones(self.quantity.changes(moves), order, first)
            first += len(moves)

    def _moves(self, coordinates: Coordinates, order: Ints, first: int) -> Iterator[Floats]:
        total = coordinates.gram(self.units.rows(order[: first - 1]))
        for grams in coordinates.batches(order[first - 1 :]):
            sums = total + np.cumsum(grams, axis=-1)
            total = sums[..., -1:]
            yield coordinates.moves(sums)

    def _with_singular_ones(self, changes: Floats, order: Ints, first: int) -> Floats:
        """Fill in the coalitions that lack some direction, such as a rare dummy.

        The largest is refitted, and the smaller ones are updated from that fit. So there is a
        refit for each loss of rank, and not for each coalition.
        """
        pending = np.flatnonzero(np.isnan(changes))
        while len(pending):
            last, pending = pending[-1], pending[:-1]
            try:
                reduced = self._model.reduce(self.units.rows(order[first + last :]))
            except DegenerateFitError:
                continue
            changes[last] = self._change(reduced.projection)
            if np.isnan(changes[last]):
                # What these rows do not identify, fewer of them cannot.
                break
            if len(pending):
                coordinates = Coordinates(self._model, self.units.grouping, reduced)
                moves = self._moves(coordinates, order[: first + last - 1], first + pending[0])
                changes[pending] = self.quantity.changes(np.vstack(list(moves)))[
                    pending - pending[0]
                ]
                pending = pending[np.isnan(changes[pending])]
        return changes
