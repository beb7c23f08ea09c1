"""Chooses how a linear estimand's sets are screened, and which factor stays absorbed."""

import math
from typing import Any

from zamrobust.bounds.budget import MOST_STORED, PRODUCT_SPEED
from zamrobust.bounds.enumeration.axes import Axes
from zamrobust.bounds.enumeration.downdates import Downdates
from zamrobust.bounds.enumeration.leave_group_out import LeaveGroupOut
from zamrobust.bounds.enumeration.leave_one_out import LeaveOneOut
from zamrobust.bounds.enumeration.screen import Screen
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.units import Units

# Closed forms leave a band around a sandwich, so small samples update single rows exactly too.
_FEW_ROWS = 200
_FEW_GROUPS = 60
_FEW_ROWS_WITH_LAGS = 3_000


class Screens:
    def __init__(self, estimand: LinearEstimand, units: Units) -> None:
        self._estimand, self._units = estimand, units
        self._factors = sorted(estimand.model.factors, key=lambda factor: -factor.count)
        self._built: dict[bool, Screen[Any] | None] = {}

    def for_size(self, size: int, budget: float) -> Screen[Any] | None:
        """None if setting one up is past the budget."""
        single = size == 1 and self._units.count > self._few
        if single not in self._built:
            rows = single and self._units.grouping is None
            kind = LeaveGroupOut if single else Downdates
            self._built[single] = self._single(budget) if rows else self.of_kind(kind, budget)
        return self._built[single]

    @property
    def _few(self) -> float:
        """Up to this many single units are updated exactly."""
        model = self._estimand.model
        lagged = model.covariance.lag_weights is not None
        if self._units.grouping is None:
            return _FEW_ROWS_WITH_LAGS if lagged else _FEW_ROWS
        plain = not (len(model.endogenous) or model.covariance.terms)
        unbanded = lagged or (model.covariance.leverage_power and not plain)
        return math.inf if unbanded else _FEW_GROUPS

    def _single(self, budget: float) -> Screen[Any] | None:
        axes = self._axes(self._factors[0] if self._factors else None, budget)
        return LeaveOneOut(self._estimand, self._units, axes) if axes else None

    def of_kind(self, kind: type[Downdates], budget: float) -> Downdates | None:
        """A new screen that works from the units' Gram matrices."""
        model, groups = self._estimand.model, self._units.grouping
        axes = None
        # With a dummy for each unit, every set would be singular; absorbed, none is.
        plain = not model.factors and not model.covariance.leverage_power
        if plain and groups and groups.count < model.whole.rank:
            axes = self._axes(groups, budget)
        nested = (
            factor
            for factor in self._factors
            if (factor.nested_in(groups) if groups else factor.count == model.nobs)
        )
        axes = axes or self._axes(next(nested, None), budget)
        return kind(self._estimand, self._units, axes) if axes else None

    def _axes(self, absorb: Grouping | None, budget: float) -> Axes | None:
        model = self._estimand.model
        if model.factors != ((absorb,) if absorb else ()):
            dummies = sum(factor.count for factor in model.factors if factor is not absorb)
            width = model.data.shape[1] + dummies
            entries = model.nobs * width
            if (
                entries > MOST_STORED
                or entries * (10 + 2 * width / PRODUCT_SPEED) + width**3 > budget
            ):
                return None
        return Axes.of(self._estimand, self._units.grouping, absorb)
