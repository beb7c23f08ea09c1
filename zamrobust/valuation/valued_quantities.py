"""What the rows are valued for, as a function of how far the coefficients move."""

from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import InputError, NotEstimableError
from zamrobust.models.algebra.qr import Basis, squared_lengths, triangle
from zamrobust.valuation.predictors import GAUSSIAN, Predictor


class Statistic:
    """A linear contrast. Other quantities have it as their first-order part."""

    def __init__(self, label: str, full: float, gradient: Floats) -> None:
        self.label, self.full, self.gradient = label, full, gradient
        self._reads = gradient[None]

    @property
    def baseline(self) -> float:
        """What stands in for the quantity when there is no fit."""
        return 0.0

    def changes(self, moves: Floats) -> Floats:
        """The change from the full sample, for each row of moves in the coefficients."""
        return np.asarray(moves @ self.gradient)

    def change(self, move: Floats, basis: Basis) -> float:
        """The same for one refit; NaN if that leaves the quantity undetermined or infinite."""
        if basis.null.size and basis.unseen(self._reads).any():
            return np.nan
        change = float(self.changes(move[None])[0])
        return change if np.isfinite(change) else np.nan


class HeldOutLoss(Statistic):
    """The mean loss of the complete held-out rows."""

    def __init__(self, predictor: Predictor, regressors: Floats, outcome: Floats) -> None:
        complete = ~(np.isnan(regressors).any(axis=1) | np.isnan(outcome))
        regressors, outcome, count = regressors[complete], outcome[complete], int(complete.sum())
        if not count:
            raise InputError("No held-out row is complete.")
        self._coefficients, basis = predictor.without()
        if basis.unseen(regressors).any():
            raise NotEstimableError(
                "The fit cannot predict some held-out rows: they have a level, or a combination "
                "of regressors, that the estimation sample lacks."
            )
        self._predictor, self._outcome = predictor, outcome
        self._index = regressors @ self._coefficients
        full = float(predictor.losses(outcome, self._index).mean())
        if not np.isfinite(full):
            raise InputError(
                "The held-out loss is not finite. Look for outcomes that the model rules out, "
                "and for extreme regressors."
            )
        gradient = -2 * predictor.family.terms(outcome, self._index).score @ regressors / count
        super().__init__(f"{predictor.name} on {count:,} held-out rows", full, gradient)
        self._reads = regressors

    @property
    def baseline(self) -> float:
        return self._predictor.constant_loss(self._outcome)

    def without(self, dropped: Ints) -> float:
        coefficients, basis = self._predictor.without(dropped)
        return self.change(coefficients - self._coefficients, basis)

    @cached_property
    def _root(self) -> Floats:
        return np.asarray(triangle(self._reads).T / np.sqrt(len(self._reads)))

    def changes(self, moves: Floats) -> Floats:
        if self._predictor.family == GAUSSIAN:
            # It is exactly quadratic, so the work does not grow with the held-out rows.
            return super().changes(moves) + squared_lengths(moves, self._root)
        indexes = (self._index + self._reads @ move for move in moves)
        means = [self._predictor.losses(self._outcome, index).mean() for index in indexes]
        return np.array(means) - self.full
