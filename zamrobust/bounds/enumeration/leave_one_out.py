"""The fit without each single row, in closed form: the price of all n is that of one fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import PRODUCT_SPEED
from zamrobust.bounds.enumeration.screen import Interval, Screen, Update, around, squared_sums
from zamrobust.models.groups.partition import Partition
from zamrobust.models.linear.left_out.coordinates import dot
from zamrobust.models.linear.left_out.without_rows import (
    WithoutInstrumentedRows,
    WithoutRows,
    level_shares,
)

# In larger samples, updating every score costs about as much as a refit.
_MOST_ROWS_TO_UPDATE = 20_000
_ROWS_AT_ONCE = 32
"""Each takes a row of the hat matrix, so this keeps a batch to about 5 MB."""


@dataclass(frozen=True)
class RowUpdate(Update):
    own_score: Floats
    """The deleted row's loading (its weight in the estimate) times its residual, in the new fit."""
    residual_move: Floats
    """The length of the change in all residuals."""
    loading_move: Floats
    odds: Floats
    """h/(1 − h), for OLS."""


class _Term(NamedTuple):
    """One term of the sandwich in the full sample."""

    clusters: Partition
    sums: Floats
    squares: float
    longest_loading: float
    """The greatest length of one cluster's loadings."""
    longest_residual: float


class LeaveOneOut(Screen[RowUpdate]):
    """Exact for the estimate and for classical errors. A sandwich is confined to a narrow band."""

    def update_cost(self, size: int) -> float:
        width = self._axes.width
        return 30 + (15 if self._axes.is_iv else 3) * width + 2 * width**2 / PRODUCT_SPEED

    def variance_cost(self) -> float:
        return 40 * len(self._clusterings)

    def _update(self, sets: Ints) -> RowUpdate:
        if self._axes.is_iv:
            return self._update_iv(sets)
        fits = WithoutRows(self._axes, sets[0])
        residual, leverage, growth = fits.residual, fits.leverage, fits.growth
        loading = self._axes.direction @ fits.regressors
        own_residual, own_loading, root = growth * residual, growth * loading, np.sqrt(leverage)
        return RowUpdate(
            sets,
            shift=-loading * own_residual,
            growth=growth,
            squares=self._squares - residual * own_residual,
            bread=self._bread + loading * own_loading,
            own_score=own_loading * own_residual,
            residual_move=root * np.abs(own_residual),
            loading_move=root * np.abs(own_loading),
            odds=leverage * growth,
        )

    def _update_iv(self, sets: Ints) -> RowUpdate:
        axes, fits = self._axes, WithoutInstrumentedRows(self._axes, sets[0])
        stage = axes.whole[axes.instruments, axes.equation][:, :-1]
        inner = axes.whole[axes.equation, axes.equation]
        change, share, stretch = fits.change, fits.level_share, fits.stretch
        bread = fits.solve(np.broadcast_to(axes.direction[:, None], change.shape))
        loading = stage @ bread - fits.instruments * (dot(fits.unfitted, bread) / fits.room)
        loading_change = loading - (stage @ axes.direction)[:, None]
        own_residual = fits.residual - dot(fits.regressors, change)
        own_loading = dot(fits.instruments, loading)
        moved = dot(change, inner[:-1, :-1] @ change)
        return RowUpdate(
            sets,
            shift=axes.direction @ change,
            growth=fits.growth * np.trace(inner[:-1, :-1]),
            squares=self._squares - 2 * inner[-1, :-1] @ change + moved - own_residual**2,
            bread=axes.direction @ bread,
            own_score=stretch * own_loading * own_residual,
            residual_move=np.sqrt(moved + share * stretch * own_residual**2),
            loading_move=np.sqrt(
                dot(loading_change, loading_change) + share * stretch * own_loading**2
            ),
            odds=np.full(len(share), np.inf),
        )

    def _sandwich(self, update: RowUpdate, slack: Floats) -> list[Interval]:
        covariance, rows = self._model.covariance, update.sets[0]
        if covariance.lag_weights is not None:
            return [(np.zeros(len(rows)), np.full(len(rows), np.inf))]
        own, largest, widen = update.own_score, 1.0, 1.0
        if covariance.leverage_power:
            own, largest = own * self._inflation[rows], self._inflation.max()
            # Deleting one row raises the other rows' hat values, by no more than this.
            odds = largest ** (2 / covariance.leverage_power) - 1
            widen = np.maximum(1 - odds * update.odds, 0) ** -float(covariance.leverage_power)

        intervals = []
        for term in self._terms:
            before = term.sums[rows if term.clusters.groups is None else term.clusters.groups[rows]]
            squares = term.squares + own * (own - 2 * before)
            moves = largest * update.residual_move * update.loading_move
            moves += term.longest_loading * update.residual_move
            moves += term.longest_residual * update.loading_move
            # The square root of a difference keeps only half of the digits.
            low, high = around(squares, moves + largest**3 * slack + 1e-6 * np.sqrt(term.squares))
            intervals.append((low * np.isfinite(widen), high * widen))
        return intervals

    def _variance_stages(self) -> list[Callable[[RowUpdate, Floats], list[Interval]]]:
        worthwhile = self._model.nobs <= _MOST_ROWS_TO_UPDATE and not self._axes.is_iv
        if worthwhile and self._model.covariance.terms:
            return [self._variance, self._exact_sandwich]
        return [self._variance]

    def _exact_sandwich(self, update: RowUpdate, slack: Floats) -> list[Interval]:
        """With few clusters the band is wide. One column of the hat matrix closes it, in OLS."""
        regressors, residual = self._axes.columns[:-1], self._axes.columns[-1]
        loading = self._axes.direction @ regressors
        roots = np.sqrt(level_shares(self._axes, slice(None)))
        self.work += len(slack) * len(loading) * (10 + 2 * len(regressors) / PRODUCT_SPEED)
        squares = np.empty((len(self._clusterings), len(slack)))
        for start in range(0, len(slack), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            rows = update.sets[0, part]
            hats = regressors.T @ regressors[:, rows]
            for factor in self._axes.model.factors:
                hats += np.outer(roots, roots[rows]) * (factor.codes[:, None] == factor.codes[rows])
            hats *= update.growth[part]
            scores = (loading[:, None] + hats * loading[rows]) * (
                residual[:, None] + hats * residual[rows]
            )
            scores[rows, np.arange(len(rows))] = 0
            squares[:, part] = [squared_sums(scores, term) for term in self._clusterings]
        return [around(term, slack) for term in squares]

    @cached_property
    def _inflation(self) -> Floats:
        hats = self._full.leverage(np.arange(self._model.nobs))
        return np.maximum(1 - hats, 0) ** (-self._model.covariance.leverage_power / 2)

    @cached_property
    def _terms(self) -> list[_Term]:
        covariance = self._model.covariance
        loadings, residuals = self._full.pulls, self._full.residuals
        scale = self._inflation if covariance.leverage_power else 1.0
        parts = (scale * loadings * residuals, (scale * loadings) ** 2, (scale * residuals) ** 2)
        terms = []
        for term in self._clusterings:
            sums, loading, residual = map(term.sums, parts)
            longest = float(loading.max()) ** 0.5, float(residual.max()) ** 0.5
            terms.append(_Term(term, sums, float(sums @ sums), *longest))
        return terms
