"""The fit without each of many groups, in time that does not grow with their square."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints, row_blocks
from zamrobust.bounds.budget import PRODUCT_SPEED
from zamrobust.bounds.enumeration.downdates import Downdate, Downdates
from zamrobust.bounds.enumeration.screen import Interval, around
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.left_out.coordinates import dot
from zamrobust.question.targets import Target


class _GroupTerm(NamedTuple):
    """One term of the sandwich. A cluster's score is about linear in the new fit's parameters."""

    codes: Ints | None
    slopes: Floats | None
    """Of each cluster's score, unless each row is a cluster."""
    gram: Floats
    longest: float
    """No cluster's instruments stretch a unit vector to a greater length."""


class LeaveGroupOut(Downdates):
    """Exact for the estimate and for classical errors. A sandwich is confined to a narrow band."""

    def update_cost(self, size: int) -> float:
        return self._solve_cost(size)

    def setup_cost(self, target: Target) -> float:
        width, terms = self._axes.width, len(self._clusterings)
        sandwich = target.needs_se and not self._model.covariance.classical
        per_row = width * (4 + 4 * width / PRODUCT_SPEED) * (1 + sandwich * terms)
        return self._model.nobs * (20 + per_row)

    def variance_cost(self) -> float:
        return 30 + len(self._clusterings) * (50 + 8 * self._axes.width**2 / PRODUCT_SPEED)

    def _kept_grams(self, sets: Ints) -> Floats:
        return self._whole - self._axes.grams(sets[0])

    def _sandwich(self, update: Downdate, slack: Floats) -> list[Interval]:
        axes, power = self._axes, self._model.covariance.leverage_power
        loading_change = update.loading - self._loading[:, None]
        parameters = np.vstack([update.residual, loading_change])
        change, regressors = update.residual[:-1], self._whole[axes.equation, axes.equation, 0]
        product = np.sqrt(
            dot(loading_change, loading_change) * dot(change, regressors[:-1, :-1] @ change)
        )
        largest, widen = self._inflation.max(), 1.0
        if power:
            # Deleting a group multiplies no hat value by more than the growth.
            hat = 1 - largest ** (-2 / power)
            widen = ((1 - hat) / np.maximum(1 - hat * update.growth, 0)) ** power

        assert axes.groups is not None
        rows, chosen = axes.groups.select(update.sets[0])
        places = chosen.codes
        own = dot(self._slopes(rows), parameters[:, places])
        intervals = []
        for codes, slopes, gram, longest in self._terms:
            whole = dot(parameters, gram @ parameters)
            if codes is None or slopes is None:
                squares = whole - np.bincount(places, own**2)
            else:
                keys, pieces = np.unique(places * len(slopes) + codes[rows], return_inverse=True)
                place, cluster = np.divmod(keys, len(slopes))
                lost = np.bincount(pieces, own)
                before = dot(slopes[cluster].T, parameters[:, place])
                squares = whole + np.bincount(place, lost * (lost - 2 * before))
            # The square root of a difference keeps only half of the digits.
            blur = 1e-6 * np.sqrt(np.diag(gram)) @ np.abs(parameters)
            low, high = around(squares, largest * longest * product + largest**3 * slack + blur)
            intervals.append((low * np.isfinite(widen), high * widen))
        return intervals

    @cached_property
    def _loading(self) -> Floats:
        axes = self._axes
        return np.asarray(self._whole[axes.instruments, axes.equation, 0][:, :-1] @ axes.direction)

    @cached_property
    def _inflation(self) -> Floats:
        power, columns = self._model.covariance.leverage_power, self._axes.columns[:-1]
        if not power:
            return np.broadcast_to(1.0, self._model.nobs)
        return np.asarray(np.maximum(1 - dot(columns, columns), 0) ** (-power / 2))

    def _slopes(self, rows: Ints | slice) -> Floats:
        """Each row's score, to first order, is these times the new residual and loading change."""
        columns = self._axes.columns[:, rows]
        instruments, equation = columns[self._axes.instruments], columns[self._axes.equation]
        slopes = np.vstack([equation * (self._loading @ instruments), instruments * equation[-1]])
        return np.asarray(slopes * self._inflation[rows])

    @cached_property
    def _terms(self) -> list[_GroupTerm]:
        instruments = self._axes.columns[self._axes.instruments]
        hats, blocks = dot(instruments, instruments), list(row_blocks(self._axes.columns.T))
        if not self._model.covariance.terms:
            gram = sum(slopes @ slopes.T for slopes in map(self._slopes, blocks))
            return [_GroupTerm(None, None, np.asarray(gram), float(hats.max()) ** 0.5)]
        terms = []
        for term in self._model.covariance.terms:
            slopes = np.zeros((term.count, len(self._slopes(slice(1)))))
            for rows in blocks:
                present = Grouping(term.codes[rows])
                slopes[present.labels] += present.sums(self._slopes(rows).T)
            longest = min(float(term.sums(hats).max()), 1.0) ** 0.5
            terms.append(_GroupTerm(term.codes, slopes, slopes.T @ slopes, longest))
        return terms
