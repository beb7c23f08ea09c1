"""The Wald statistic of linear restrictions on any model, as an estimand.

With d the restrictions' distances from their values and V their covariance, W = d′V⁻¹d is the
largest squared t statistic of any combination of them. The weights a = V⁻¹d attain it, so W has
the scores of that one combination's t², with a held fixed.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc, fdtri

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.errors import NotEstimableError
from zamrobust.models.base import Estimand, RowEffects, ScoreMix, Solution
from zamrobust.models.contrasts import Contrasts, JointFit
from zamrobust.models.linear.linear_solution import LinearSolution

# Below this eigenvalue, the restrictions' correlation matrix is singular but for rounding.
_SINGULAR = 1e-12
# The scores are converted by dividing by the root of W, which may be zero.
_LEAST_ROOT = 1e-6


class WaldRule(NamedTuple):
    """A library's choice between F and chi-squared."""

    uses_f: bool = True
    """Whether it uses F wherever the fit's intervals use Student's t."""
    lost_dof: int = 0
    """How many fewer degrees of freedom that F has than the t."""

    def dof(self, t_dof: float) -> float:
        """The denominator's degrees of freedom; infinite for chi-squared."""
        return t_dof - self.lost_dof if self.uses_f else np.inf


@lru_cache(maxsize=1024)
def _critical_root(count: int, level: float, dof: float) -> float:
    wald = chdtri(count, 1 - level) if np.isinf(dof) else count * fdtri(count, dof, level)
    return float(np.sqrt(wald))


class Threshold(NamedTuple):
    """What a Wald statistic must pass: the critical value at `level`, or a `fixed` value of F."""

    restrictions: int
    rule: WaldRule
    level: float
    fixed: float | None = None

    def root(self, t_dof: float) -> float:
        """The threshold for the root of W, in a fit whose t has these degrees of freedom."""
        if self.fixed is not None:
            return float(np.sqrt(self.restrictions * self.fixed))
        return _critical_root(self.restrictions, self.level, max(self.rule.dof(t_dof), 1))


def _covariance(fit: JointFit) -> Floats:
    """Least squares gives the whole matrix at once. Other models are asked line by line."""
    matrix = fit.contrasts.matrix
    first = fit.along(np.eye(len(matrix))[0])
    if type(first) is LinearSolution and first.has_se:
        return first.covariance_matrix(matrix)
    return fit.covariance


def _strongest(fit: JointFit, values: Floats) -> Floats:
    """The weights of the combination with the largest t statistic."""
    distances = fit.estimates - values
    if len(values) == 1:
        return np.copysign(1.0, distances)
    covariance = _covariance(fit)
    if np.isfinite(covariance).all() and (covariance.diagonal() > 0).all():
        errors = np.sqrt(covariance.diagonal())
        sizes, axes = np.linalg.eigh(covariance / np.outer(errors, errors))
        if sizes[0] > _SINGULAR * sizes[-1]:
            roots = axes / np.sqrt(sizes) / errors[:, None]
            whitened = distances @ roots if distances.any() else np.ones(len(sizes))
            return np.asarray(roots @ whitened / np.linalg.norm(whitened))
    raise NotEstimableError(
        "The covariance matrix of the restrictions is singular. That happens with no more "
        "clusters than restrictions, when the rows that identify one are fitted exactly, and when "
        "a two-way clustered variance is negative."
    )


class WaldSolution(Solution):
    """Its estimate is the statistic. Variance scores are the strongest combination's, relative."""

    variance = 1.0

    def __init__(self, test: "WaldEstimand", dropped: Ints) -> None:
        self.test, self.dropped = test, dropped
        self.fit = fit = test.contrasts.without(dropped)
        self.weights = _strongest(fit, test.values)
        self.strongest = strongest = fit.along(self.weights)
        fit.release()
        self.dof, self.curvature = test.rule.dof(strongest.dof), strongest.curvature
        if not (strongest.has_se and self.dof > 0):
            raise NotEstimableError("A restriction has no standard error.")
        self.unit = strongest.se
        """The standard error of the strongest combination."""
        root = abs(strongest.estimate - self.weights @ test.values) / self.unit
        self.divisor = len(self.weights) if test.as_f or np.isfinite(self.dof) else 1
        self.estimate = float(root**2 / self.divisor)
        self.root = max(float(root), _LEAST_ROOT)
        """The root of W: the t statistic of the strongest combination."""

    def pvalue(self, null: float) -> float:
        count, wald = len(self.weights), self.estimate * self.divisor
        tail = chdtrc(count, wald) if np.isinf(self.dof) else fdtrc(count, self.dof, wald / count)
        return float(tail)

    def conf_int(self, level: float) -> tuple[float, float]:
        return np.nan, np.nan

    def _to_strongest(self, mix: ScoreMix) -> ScoreMix:
        """dW = 2t·d(estimate) − t²·d(variance), in units of its standard error."""
        slope, unit = mix.estimate * self.root / self.divisor, self.unit
        return ScoreMix(2 * slope / unit, (mix.variance - slope * self.root) / unit**2, mix.share)

    def from_strongest(self, mix: ScoreMix) -> ScoreMix:
        """The mix of this solution's scores that equals a mix of the strongest combination's."""
        half, variance = mix.estimate * self.unit / 2, mix.variance * self.unit**2
        return ScoreMix(half * self.divisor / self.root, variance + half * self.root, mix.share)

    def mixed_scores(self, mix: ScoreMix) -> Floats:
        return self.strongest.per_row().mixed_scores(self._to_strongest(mix))

    def leading(self, mix: ScoreMix, count: int) -> tuple[Ints, Floats]:
        return self.strongest.leading(self._to_strongest(mix), count)

    def effects(self, rows: Ints, with_variance: bool) -> RowEffects:
        effects, mix = self.strongest.effects(rows, True), self._to_strongest(ScoreMix(1))
        scores = mix.estimate * effects.estimate + mix.variance * effects.variance
        return effects._replace(estimate=scores, variance=effects.variance / self.unit**2)

    def strongest_effects(self, effects: RowEffects) -> RowEffects:
        """The strongest combination's effects, from this solution's."""
        mix = self.from_strongest(ScoreMix(1))
        scores = mix.estimate * effects.estimate + mix.variance * effects.variance
        return effects._replace(estimate=scores, variance=effects.variance * self.unit**2)

    def per_row(self) -> Solution:
        self.strongest.per_row()
        return self

    @property
    def estimate_scores(self) -> Floats:
        return self.mixed_scores(ScoreMix(1))

    @property
    def variance_scores(self) -> Floats:
        return self.mixed_scores(ScoreMix(0, 1))

    @property
    def residuals(self) -> Floats:
        return self.strongest.per_row().residuals

    @property
    def pulls(self) -> Floats:
        return self.strongest.per_row().pulls

    def twins(self, rows: Ints) -> Bools:
        return self.strongest.twins(rows)

    def leverage(self, rows: Ints) -> Floats:
        return self.strongest.leverage(rows)

    @property
    def first_stage(self) -> float | None:
        return self.strongest.first_stage


class WaldEstimand(Estimand):
    """The statistic that tests whether the contrasts equal their `values`.

    It is F = W / restrictions if the rule or `as_f` says so, and otherwise W.
    """

    full: WaldSolution

    def __init__(
        self, contrasts: Contrasts, values: Floats, rule: WaldRule, as_f: bool = False
    ) -> None:
        self.contrasts, self.values, self.rule, self.as_f = contrasts, values, rule, as_f
        self.first = contrasts.estimand(np.eye(len(contrasts))[0])
        """The first restriction's contrast, as an estimand of its own."""
        self.clusterings = self.first.clusterings
        self.nobs, count = self.first.nobs, len(contrasts)
        self.cost = self.first.cost * (1 if count == 1 else 2 + count / 4)

    def solve(self, dropped: Ints = NO_ROWS) -> WaldSolution:
        return WaldSolution(self, dropped)

    @cached_property
    def outliers(self) -> Sequence[Ints]:
        return self.first.outliers

    @cached_property
    def high_leverage(self) -> Ints:
        return self.first.high_leverage
