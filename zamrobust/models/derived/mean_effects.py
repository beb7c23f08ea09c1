"""A marginal effect on the mean of a generalised linear model, averaged over the kept rows.

A row's effect is h(p, q), where p is its index and q the step in that index: G′(p)·q for a
derivative of the mean G, and G(p + q) − G(p) for a discrete change. Both are linear in β,
plus an offset.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints, zeroed
from zamrobust.errors import DegenerateFitError
from zamrobust.models.contrasts import Contrasts, JointFit
from zamrobust.models.derived.functional import Crossings, CurvedTangent, Functional, Tangent
from zamrobust.models.derived.row_averages import absent_rows, kept_shares, maximum_of, sign_of_one
from zamrobust.models.glm.families import Binomial
from zamrobust.models.glm.index_limits import index_limits
from zamrobust.models.glm.likelihood import SEPARATED, Maximum, SeparatedError
from zamrobust.models.glm.likelihood_model import LikelihoodModel
from zamrobust.models.row_arrays import row_array

# An index at which every link is at its limit, to the last digit.
_INFINITE = 1e3


class _Partials(NamedTuple):
    """A row's effect h, and its first and second derivatives in p and q."""

    h: Any
    p: Any
    q: Any
    pp: Any
    pq: Any
    qq: Any


@dataclass(eq=False)
class MeanEffect(Functional):
    model: LikelihoodModel
    columns: Ints
    steps: Floats
    """For each row, the derivatives of these columns, or their changes."""
    starts: Floats | None
    """For a discrete change, the columns' values before it."""
    weights: Floats
    offset: Floats | float = 0.0
    """The part of p that has no coefficient."""
    offset_steps: Floats | float = 0.0
    """The part of q that has no coefficient."""
    scale: float = 1.0
    of_log: bool = False
    """Whether the effect is on the logarithm of the mean."""
    at: str = "overall"
    """The average effect, or that at one point: the rows' `"mean"`, `"median"` or `"zero"`."""

    def __post_init__(self) -> None:
        self.contrasts = Contrasts(self.model, np.eye(self.model.n_params))
        self.row_cost, self.at_mean = 40 + 6 * self.model.n_params, self.at == "mean"
        own = self.model.regressors[:, self.columns]
        self._moves = None if self.starts is None else self.starts - own

    def indices(self, direction: Floats) -> tuple[Floats, Floats]:
        """Each row's p and q without their offsets, if β were this direction."""
        index, part = self.model.regressors @ direction, direction[self.columns]
        return index if self._moves is None else index + self._moves @ part, self.steps @ part

    def moments(self, by_index: Floats, by_step: Floats) -> Floats:
        """The gradient in β of the sum over rows of `by_index * p + by_step * q`."""
        moments = by_index @ self.model.regressors
        moments[self.columns] += by_step @ self.steps
        if self._moves is not None:
            moments[self.columns] += by_index @ self._moves
        return np.asarray(moments)

    @np.errstate(all="ignore")
    def partials(self, index: Floats, step: Floats) -> _Partials:
        family = self.model.family
        curve = family.log_mean_curve if self.of_log else family.mean_curve
        level, first, second, third = curve(index)
        if self.starts is None:
            return _Partials(first * step, second * step, first, third * step, second, 0.0)
        after, slope, bend, _ = curve(index + step)
        return _Partials(after - level, slope - first, slope, bend - second, bend, bend)

    def limits(self, maximum: Maximum, dropped: Ints, separated: Ints) -> Floats | None:
        """Where separation sends each row's index, before and after a discrete change.

        It is ±1 for ±∞, and 0 for a finite index. None if no row differs from its fitted limit.
        """
        basis, model = maximum.basis, self.model
        if self._moves is None or self.at_mean or basis.identified()[self.columns].all():
            return None
        own = np.zeros(model.nobs)
        own[separated] = model.family.sides(model.rows.outcome[separated])
        limits, counted = np.array([own, own]), np.flatnonzero(zeroed(self.weights, dropped))
        for end, moves in zip(limits, (self._moves, self._moves + self.steps), strict=True):
            rows = np.zeros((len(counted), model.n_params))
            rows[:, self.columns] = moves[counted]
            free = basis.unseen(rows)
            ends = rows[free] + model.regressors[counted[free]]
            end[counted[free]] = index_limits(model, maximum, separated, ends)
        return None if (limits == own).all() else limits

    @cached_property
    def counting_separated(self) -> Contrasts:
        """The coefficients, with small-sample corrections that count the separated rows."""
        model = copy(self.model)
        model.is_separated = True
        return Contrasts(model, self.contrasts.given)

    def tangent(self, fit: JointFit) -> Tangent:
        return self._at_point(fit) if self.at in ("median", "zero") else _EffectTangent(self, fit)

    def _at_point(self, fit: JointFit) -> Tangent:
        """A median has no derivative in a row's weight, so the scores hold it fixed."""

        def point(values: Floats) -> Floats:
            if self.at == "zero":
                return np.asarray(1.0 * (np.ptp(values, axis=0) == 0))
            return np.asarray(np.median(np.delete(values, absent_rows(fit), axis=0), axis=0))

        move = point(self.steps) @ np.eye(self.model.n_params)[self.columns]
        axes = np.array([point(self.model.regressors), move])
        coefficients = maximum_of(fit).coefficients
        h, p, q, pp, pq, qq = np.hstack(self.partials(*(axes @ coefficients)[:, None]))
        if not np.isfinite([h, p, q]).all():
            raise DegenerateFitError("The model's mean is not defined at this point.")
        hessian = axes.T @ np.array([[pp, pq], [pq, qq]]) @ axes
        return CurvedTangent(coefficients, h, np.array([p, q]) @ axes, hessian)

    def reach(self) -> tuple[float, float]:
        is_change = self.starts is not None and not self.of_log
        most = self.scale if is_change and isinstance(self.model.family, Binomial) else np.inf
        return -most, most

    def crossings(self, null: float) -> Crossings | None:
        if np.any(self.offset_steps) or (self.of_log and not self.model.family.has_positive_mean):
            return None
        return sign_of_one(self.steps, self.contrasts.matrix[self.columns[0]], null)


class _EffectTangent(Tangent):
    """Under separation, the effect is its limit as the likelihood nears its supremum.

    A row whose prediction stays at 0 or 1 has no effect. If all separated rows are such, they leave
    the sample, as in any refit. Otherwise the effect depends on them, so they stay in the average
    and in the small-sample corrections.
    """

    def __init__(self, effect: MeanEffect, fit: JointFit) -> None:
        maximum, dropped = maximum_of(fit), fit.dropped
        self._effect, self._coefficients = effect, maximum.coefficients
        separated = effect.model.separated(maximum, dropped)
        self._limits = effect.limits(maximum, dropped, separated) if len(separated) else None
        if self._limits is None:
            self._absent, self._flat = absent_rows(fit), separated
        else:
            self._absent, self._flat = dropped, NO_ROWS
            if not effect.model.is_separated:
                self.fit = effect.counting_separated.without(dropped)
        shares, h = self._shares, self._partials
        self._value = float((shares * h.h).sum())
        self.gradient = effect.scale * effect.moments(shares * h.p, shares * h.q)
        self.offset = effect.scale * self._value - float(self.gradient @ self._coefficients)
        if not np.isfinite(self.offset):
            raise DegenerateFitError("The model's mean is not defined for some row at this change.")
        if len(separated) and not self.gradient.any():
            raise SeparatedError(SEPARATED)

    @row_array
    def _shares(self) -> Floats:
        shares, total = kept_shares(self._effect.weights, self._absent)
        self._scale = self._effect.scale / total
        return shares

    def _located(self, values: Floats) -> Floats:
        """Where h is evaluated: at each row's values or, with `at_mean`, at their mean."""
        return np.array([self._shares @ values]) if self._effect.at_mean else values

    @row_array
    def _indices(self) -> tuple[Floats, Floats]:
        index, step = self._effect.indices(self._coefficients)
        index, step = index + self._effect.offset, step + self._effect.offset_steps
        if self._limits is None:
            return index, step
        before, after = np.where(self._limits, _INFINITE * self._limits, [index, index + step])
        return before, after - before

    @row_array
    def _partials(self) -> _Partials:
        partials = self._effect.partials(*map(self._located, self._indices))
        for values in () if self._effect.at_mean else filter(np.ndim, partials):
            values[self._flat] = 0
            values[self._absent] = np.nan_to_num(values[self._absent], posinf=0, neginf=0)
        return partials

    def _scores(self, deviations: Floats) -> Floats:
        return np.asarray(self._scale * self._effect.weights * deviations)

    def _deviations(self, values: tuple[Floats, Floats]) -> list[Floats]:
        return [each - self._shares @ each for each in values]

    def _turned(self, index: Floats, step: Floats) -> tuple[Floats, Floats]:
        """How ∂h/∂p and ∂h/∂q change when p and q move by these amounts."""
        h = self._partials
        return h.pp * index + h.pq * step, h.pq * index + h.qq * step

    def bend(self, direction: Floats) -> Floats:
        effect = self._effect
        by_index, by_step = self._turned(*map(self._located, effect.indices(direction)))
        return effect.scale * effect.moments(self._shares * by_index, self._shares * by_step)

    def value_scores(self) -> Floats:
        h = self._partials
        if not self._effect.at_mean:
            return self._scores(h.h - self._value)
        index, step = self._deviations(self._indices)
        return self._scores(h.p * index + h.q * step)

    def gradient_scores(self, direction: Floats) -> Floats:
        h, (index, step) = self._partials, self._effect.indices(direction)
        terms = h.p * index + h.q * step
        if self._effect.at_mean:
            by_index, by_step = self._turned(*self._indices)
            terms += by_index * self._located(index) + by_step * self._located(step)
        return self._scores(terms - self._shares @ terms)
