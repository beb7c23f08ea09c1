"""The exact fit without each of many sets of units, from the units' Gram matrices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import MOST_STORED, PRODUCT_SPEED
from zamrobust.bounds.enumeration.screen import Interval, Screen, Update, around, squared_sums
from zamrobust.models.covariance import TERM_SIGNS
from zamrobust.models.groups.partition import Partition
from zamrobust.models.linear.left_out.coordinates import dot
from zamrobust.models.linear.left_out.inverses import Inverses
from zamrobust.question.targets import Target

_WORST_REPORTED_ERROR = 1e-8
"""Relative. An update that may be further out is not shown to the user, who gets a refit."""
# A sum of squares that shrinks by more than this has lost its digits in the subtraction.
_LEAST_KEPT = 1e-4


@dataclass(frozen=True)
class Downdate(Update):
    residual: Floats
    """The new residual, as a combination of the regressors and the old residual."""
    loading: Floats
    """The rows' new weights in the estimate, as a combination of the instruments."""
    hats: Floats
    """The quadratic form in the instruments that gives hat values; empty unless they are used."""


class Downdates(Screen[Downdate]):
    """Any absorbed factor must be nested in the units, so that deletion leaves its fit alone."""

    def update_cost(self, size: int) -> float:
        stored = self._units.count * self._axes.width**2
        return np.inf if stored > MOST_STORED else self._solve_cost(size)

    def _solve_cost(self, size: int) -> float:
        width = self._axes.width
        cubes = self._axes.n_instruments**3 + 3 * self._axes.is_iv * len(self._axes.direction) ** 3
        return 40 + 20 * size + (2 * size + 4) * width**2 + 1.5 * cubes

    def setup_cost(self, target: Target) -> float:
        width = self._axes.width
        per_row = 20 + width * (2 + 2 * width / PRODUCT_SPEED)
        if target.needs_se and not self._model.covariance.classical and self._uses_moments:
            per_row += self._products * (3 + min(self._products, 64) / PRODUCT_SPEED)
        return self._model.nobs * per_row

    def variance_cost(self) -> float:
        if self._model.covariance.classical:
            return 30
        return min(self._row_cost, self._moment_cost)

    @property
    def _row_cost(self) -> float:
        covariance, width = self._model.covariance, self._axes.width
        per_row = 4 + 2 * len(covariance.terms) + 4 * width / PRODUCT_SPEED
        if covariance.leverage_power:
            if self._model.nobs * width**2 > MOST_STORED:
                return np.inf
            per_row += 10 + 2 * width**2 / PRODUCT_SPEED
        if covariance.lag_weights is not None:
            per_row += 10 + len(covariance.lag_weights)
        return self._model.nobs * per_row

    @property
    def _uses_moments(self) -> bool:
        return self._moment_cost < self._row_cost

    @property
    def _products(self) -> int:
        return self._axes.n_instruments * (len(self._axes.direction) + 1)

    @cached_property
    def _moment_cost(self) -> float:
        """Groups of any size can be reduced to moments, unless each row has a role of its own."""
        covariance, units = self._model.covariance, self._units.grouping
        if units is None or covariance.leverage_power or covariance.lag_weights is not None:
            return np.inf
        products, lines = self._products, 0
        for pieces, nested in self._pieces:
            count = pieces.count
            if count * products > MOST_STORED:
                return np.inf
            lines += min(count, units.count * products) if nested else count
        return float(products + lines * (5 + 2 * products / PRODUCT_SPEED))

    @cached_property
    def _whole(self) -> Floats:
        return self._axes.gram()

    def _kept_grams(self, sets: Ints) -> Floats:
        gram = self._whole
        for units in sets:
            gram = gram - self._axes.unit_grams.take(units, axis=-1)
        return gram

    def _update(self, sets: Ints) -> Downdate:
        axes, gram = self._axes, self._kept_grams(sets)
        equation, direction = axes.equation, axes.direction
        fits = axes.solve(gram, Inverses)
        change, stage, inverse = fits.change, fits.stage, fits.inverses[-1].matrices
        traces = [each.traces for each in fits.inverses]
        growth = np.maximum(1 + traces[0] - axes.n_instruments, 1)
        if axes.is_iv:
            growth *= traces[1] * np.trace(self._whole[equation, equation][:-1, :-1])

        residual = np.vstack([-change, np.ones(len(growth))])
        squares = dot(residual, np.einsum("ijb,jb->ib", gram[equation, equation], residual))
        loading = np.einsum("ijb,j->ib", inverse, direction)
        bread = direction @ loading
        hats = inverse if self._model.covariance.leverage_power else inverse[:0]
        if stage is not None:
            loading = np.einsum("ijb,jb->ib", stage, loading)
            if len(hats):
                hats = np.einsum("ikb,jkb->ijb", np.einsum("ijb,jkb->ikb", stage, hats), stage)
        return Downdate(sets, direction @ change, growth, squares, bread, residual, loading, hats)

    def _sandwich(self, update: Downdate, slack: Floats) -> list[Interval]:
        keep = np.ones((self._units.count, len(slack)), dtype=bool)
        keep[update.sets, np.arange(len(slack))] = False
        if self._uses_moments:
            products = (update.loading[:, None] * update.residual).reshape(-1, len(slack))
            return [
                around(squared_sums((moments @ products) * keep[owners], clusters), slack)
                for moments, owners, clusters in self._moments
            ]

        covariance, units = self._model.covariance, self._units.grouping
        keep = keep if units is None else keep[units.codes]
        scores = self._axes.columns[self._axes.instruments].T @ update.loading
        scores *= self._axes.columns[self._axes.equation].T @ update.residual
        scores *= keep
        if covariance.leverage_power:
            room = 1 - (self._hat_products @ update.hats.reshape(-1, len(slack))) * keep
            scores /= room ** (covariance.leverage_power / 2)
            slack = slack / np.maximum(room.min(axis=0), 0) ** 2
        if covariance.lag_weights is not None:
            # Deleting a row closes the gap in time.
            scores = np.take_along_axis(scores, np.argsort(~keep, axis=0, kind="stable"), axis=0)
            return [_lagged_squares(scores, covariance.lag_weights, slack)]
        return [around(squared_sums(scores, term), slack) for term in self._clusterings]

    @cached_property
    def _hat_products(self) -> Floats:
        """Rows that were fitted exactly from the start have no score, and need no inflating."""
        columns = self._axes.columns[self._axes.instruments]
        if not self._axes.is_iv:
            columns = columns * (dot(columns, columns) < 1 - 1e-9)
        return (columns[:, None] * columns).reshape(-1, self._model.nobs).T

    @cached_property
    def _pieces(self) -> list[tuple[Partition, bool]]:
        """Each term's clusters cut by the units, and whether none was cut."""
        cut = [(term, term.pieces(self._units)) for term in self._clusterings]
        return [(pieces, pieces.count == term.count) for term, pieces in cut]

    @cached_property
    def _moments(self) -> list[tuple[Floats, Ints, Partition]]:
        """For each term: the pieces' sums of instrument × regressor, their units and clusters."""
        units, axes, moments = self._units, self._axes, []
        instruments, equation = axes.columns[axes.instruments], axes.columns[axes.equation]
        for term, (pieces, nested) in zip(self._clusterings, self._pieces, strict=True):
            lines = np.hstack([pieces.sums((equation * column).T) for column in instruments])
            owners = pieces.pick(units.codes)
            if nested and len(lines) > units.count * lines.shape[1]:
                # Only the length of each unit's scores matters, and its R factor keeps that.
                members = pieces.within(units).members()
                factors = [np.linalg.qr(lines[rows], mode="r") for rows in members]
                lines = np.vstack(factors)
                owners = np.repeat(np.arange(units.count), [len(factor) for factor in factors])
            moments.append(
                (lines, owners, Partition(len(lines)) if nested else pieces.within(term))
            )
        return moments

    def fits(self, sets: Ints) -> Floats:
        """For each set, the estimate, variance and degrees of freedom; NaN if too inexact."""
        with np.errstate(all="ignore"):
            update = self._update(sets)
            terms = [low for low, _ in self._variance(update, np.zeros(sets.shape[1]))]
            dof, *factors = self._corrections.of(sets, float)
            variance = sum(s * f * it for f, it, s in zip(factors, terms, TERM_SIGNS, strict=False))
            exact = self._axes.precision * update.growth**2 < _WORST_REPORTED_ERROR
            exact &= update.squares > _LEAST_KEPT * self._squares
            exact &= variance > _LEAST_KEPT * self._full.variance
        fits = np.array([self._full.estimate + update.shift, variance, dof])
        return np.where(exact, fits, np.nan).T


def _lagged_squares(scores: Floats, lag_weights: Floats, slack: Floats) -> Interval:
    squares = dot(scores, scores)
    total = lag_weights[0] * squares
    for lag, weight in enumerate(lag_weights[1:], start=1):
        total += 2 * weight * dot(scores[lag:], scores[:-lag])
    error = 2 * np.abs(lag_weights).sum() * slack * (2 * np.sqrt(squares) + slack)
    return total - error, total + error
