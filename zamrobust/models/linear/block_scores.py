"""Closed-form scores of a linear estimand, on one block of rows.

With e the residual and a the pull, x̂′(X̂′WX̂)⁻¹c, a row's score for the estimate is w·a·e.
The mathematics page of the manual derives the rest.
"""

from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, row_blocks, weigh
from zamrobust.models.algebra.projection import Projection
from zamrobust.models.algebra.qr import row_products, squared_lengths
from zamrobust.models.fixed_effects.level_effects import LevelEffects


def hat_values(data: Floats, projection: Projection, whole_rank: int) -> Floats:
    """Unweighted hat values; infinite for rows outside the span of the kept rows."""
    if projection.layout.instruments is None:
        hats = squared_lengths(data, projection.fitted)
    else:
        hats = row_products(data, projection.fitted, projection.structural)
    if projection.basis.rank < whole_rank:
        hats[projection.span.unseen(data[:, projection.layout.regressors])] = np.inf
    return hats


class BlockScores:
    """Per-row terms of some rows. Sums over rows are returned, for the caller to add up.

    The columns are `data` less any `effects`, with which there are no hat scores.
    """

    def __init__(
        self,
        data: Floats,
        weights: Floats | None,
        projection: Projection,
        direction: Floats,
        effects: LevelEffects | None = None,
    ) -> None:
        self.data, self.weights, self._effects = data, weights, effects
        self.projection, self.direction = projection, direction
        self.is_iv = projection.layout.instruments is not None
        self.pull, self.residual = self._columns(projection.fitted @ direction, projection.residual)
        self.contributions = weigh(self.pull * self.residual, weights)

    def _columns(self, *recipes: Floats) -> Floats:
        lines = np.array(recipes)
        columns = np.asarray(lines @ self.data.T)
        if self._effects:
            self._effects.combined(lines.T).take_from(columns.T)
        return columns

    @cached_property
    def _first_stage_terms(self) -> Floats:
        """The pull's first-stage residual, and the residual's projection on the instruments."""
        projection = self.projection
        unfitted = (projection.structural - projection.fitted) @ self.direction
        return self._columns(unfitted, projection.project(projection.residual))

    @cached_property
    def estimate(self) -> Floats:
        if not self.is_iv:
            return self.contributions
        pull_gap, explained = self._first_stage_terms
        return self.contributions + weigh(pull_gap * explained, self.weights)

    def _coefficient_scores(self, moment: Floats) -> Floats:
        """Unweighted scores of m′β, where m is the regressors' part of `moment`."""
        projection = self.projection
        along = moment @ projection.structural
        fitted, structural = self._columns(projection.fitted @ along, projection.structural @ along)
        return np.asarray(
            fitted * self.residual + (structural - fitted) * self._first_stage_terms[1]
        )

    def classical_variance(self, scale: float) -> Floats:
        """Scores of scale · RSS · c′(X̂′WX̂)⁻¹c."""
        projection = self.projection
        squares, bread = np.square(self.residual), np.square(self.pull)
        if self.is_iv:
            moment = projection.factor.T @ (projection.factor @ projection.residual)
            squares -= 2 * self._coefficient_scores(moment)
            bread += 2 * self.pull * self._first_stage_terms[0]
        squares *= scale * (self.direction @ self.direction)
        bread *= scale * projection.residual_squares
        squares -= bread
        return weigh(squares, self.weights)

    def sandwich_loads(self, spread: Floats) -> Floats:
        """The derivatives of half the variance in each row's residual, and in its pull."""
        loads = np.empty((2, len(spread)))
        np.multiply(spread, self.pull, out=loads[0])
        np.multiply(spread, self.residual, out=loads[1])
        return loads

    def sandwich_variance(self, spread: Floats, moments: Floats) -> Floats:
        """Scores of t′Kt, given Kt and the kept rows' weighted `sandwich_loads @ data`."""
        projection = self.projection
        along = moments @ projection.fitted
        if self.is_iv:
            instruments = projection.instrument_basis
            fitted, structural, on_instruments = self._columns(
                projection.fitted @ along[1],
                projection.structural @ along[1],
                instruments @ (moments[1] @ instruments),
            )
            indirect = self._coefficient_scores(moments[0]) + structural * self.pull
            indirect += (fitted - on_instruments) * self._first_stage_terms[0]
        else:
            indirect, by_pull = self._columns(*(along @ projection.fitted.T))
            indirect *= self.residual
            by_pull *= self.pull
            indirect += by_pull
        scores = spread * self.contributions
        scores -= weigh(indirect, self.weights)
        scores *= 2
        return scores

    def _hat_axes(self) -> Floats:
        projection = self.projection
        if self.is_iv:
            return np.hstack([projection.fitted, projection.instrument_basis])
        return projection.fitted

    def hat_moments(self, loads: Floats) -> Floats:
        """Σ loads · z x̂′ in orthonormal coordinates, for `hat_scores`."""
        axes, rank = self._hat_axes(), self.projection.basis.rank
        moments = np.zeros((axes.shape[1], rank))
        for rows in row_blocks(self.data):
            block = axes.T @ self.data[rows].T
            moments += block @ (loads[rows] * block[:rank]).T
        return moments

    def hat_scores(self, moments: Floats) -> Floats:
        """Scores of Σ loads · x̂′(X̂′WX̂)⁻¹x̂, through the inverse and the first stage."""
        projection, rank = self.projection, self.projection.basis.rank
        fitted = projection.fitted
        left, right = -fitted @ moments[:rank], fitted
        if self.is_iv:
            left = np.hstack([left, 2 * (left + projection.instrument_basis @ moments[rank:])])
            right = np.hstack([right, projection.structural - fitted])
        return weigh(row_products(self.data, left, right), self.weights)
