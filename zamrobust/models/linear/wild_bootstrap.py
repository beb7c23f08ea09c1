"""The restricted wild cluster bootstrap of least squares, from the clusters' scores.

A draw multiplies each cluster's residuals under the null by a weight. Its estimate and its
clusters' scores are linear in the weights, so no draw needs a refit (Roodman, MacKinnon, Nielsen
and Webb, 2019). A small-sample factor would scale every t statistic alike, and is left out.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from zamrobust._util.options import require_count
from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import InputError, LimitError, UnsupportedModelError
from zamrobust.models.base import Estimand
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.inference import Inference
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.models.linear.linear_solution import LinearSolution

_FEW_CLUSTERS = 10
"""With fewer, signs alone give too few distinct t statistics for a 5% test."""
_WEBB = np.sqrt([0.5, 1, 1.5] * 2) * np.repeat([1, -1], 3)
_MOST_ENTRIES = 50_000_000
"""400 MB, for any table with a line for each cluster."""
_TIE = 1 + 1e-9
"""Equal weights give the sample's own t statistic, which does not count as larger."""
_CANCELLED = 1 + 1e-13
"""Their variance is a small difference of large sums. Rounding must not lower it."""
_PRECISION = 1e-7
"""Of an interval's end, in standard errors: finer than any report shows."""
_FARTHEST = 2.0**40
"""In standard errors. A test that accepts a null this far out has an unbounded interval."""
_ROW_PASSES = 40
"""The passes over a line of draws take about as long as this many more clusters would."""


@dataclass(frozen=True)
class WildBootstrap:
    """What `wild_bootstrap` returns."""

    draws: int
    seed: int


def wild_bootstrap(draws: int = 9999, seed: int = 0) -> WildBootstrap:
    """Makes significance mean the wild cluster bootstrap's verdict, as `inference=` of an audit.

    It is for least squares that is clustered one way. The null is imposed, and the test is
    symmetric.

    Args:
        draws: How many. More narrow the Monte Carlo margin that a set must clear.
        seed: With a cluster's label, it fixes that cluster's weights in every refit.
    """
    require_count(draws, "draws")
    require_count(seed, "seed", 0)
    return WildBootstrap(int(draws), int(seed))


def _supported(estimand: Estimand) -> LinearEstimand:
    if not isinstance(estimand, LinearEstimand):
        cause = (
            "This is another kind of model or quantity, or its rows are not in memory. "
            "A contrast's constant goes in null="
        )
    elif len(estimand.model.endogenous):
        cause = "This fit has instruments"
    elif not estimand.clusterings:
        cause = "This fit's errors are not clustered: fit it again with clusters"
    elif len(estimand.clusterings) > 1:
        cause = "This fit is clustered two ways: keep the clustering that has fewer clusters"
    elif estimand.model.covariance.jackknife or estimand.model.covariance.leverage_power:
        cause = "This fit's errors are corrected for leverage: fit it again with CRV1 errors"
    else:
        return estimand
    raise UnsupportedModelError(
        "The wild cluster bootstrap is for a coefficient or linear contrast of least squares, "
        f"clustered one way. {cause}."
    )


def _generator(seed: int, label: object) -> np.random.Generator:
    """A cluster's own, whatever the other clusters and their order. 7 and 7.0 are one label."""
    whole = isinstance(label, float) and label.is_integer()
    return np.random.default_rng([seed, *(f"{label:.0f}" if whole else repr(label)).encode()])


def _draw_weights(
    clusters: Grouping, few: bool, options: WildBootstrap, size: float
) -> tuple[Floats, Inference]:
    """A line of weights for each cluster, and their description, for a test of this size."""
    count, draws, name = clusters.count, options.draws, "the wild cluster bootstrap"
    if not few and count <= math.log2(draws):
        # A pattern and its opposite give the same statistic, so the last sign stays fixed.
        bits = np.arange(2 ** (count - 1)) >> np.arange(count)[:, None] & 1
        return 1.0 - 2 * bits, Inference(name=name, draws=2**count, weights="Rademacher")
    margin = 2 * math.sqrt(size * (1 - size) / draws)
    if margin >= min(size, 1 - size):
        raise InputError(
            f"With {draws:,} draws, no p-value is two Monte Carlo standard errors past "
            f"{size:g}. Ask for more draws."
        )
    kind, values = ("Webb", _WEBB) if few else ("Rademacher", [-1.0, 1.0])
    weights = np.empty((count, draws))
    for line, label in zip(weights, clusters.labels.tolist(), strict=True):
        line[:] = _generator(options.seed, label).choice(values, draws)
    return weights, Inference(
        name=name, draws=draws, weights=kind, seed=options.seed, margin=margin
    )


class BootstrapEstimand(LinearEstimand):
    """The same contrast, whose solutions take their p-values and intervals from the bootstrap."""

    full: "BootstrapSolution"
    inference: Inference

    def __init__(self, plain: Estimand, options: WildBootstrap, level: float) -> None:
        plain = _supported(plain)
        super().__init__(plain.model, plain.contrast)
        (self.clusters,) = self.clusterings
        self.plain_errors = False
        self.size = round(1 - level, 12)
        count, factors = self.clusters.count, self.model.factors
        self.crossing = [factor for factor in factors if not factor.nested_in(self.clusters)]
        """The absorbed factors that pass one cluster's residuals on to others."""
        levels = sum(factor.count for factor in factors) * bool(self.crossing)
        for what, width in {"draws": options.draws, "levels of the effects": levels}.items():
            if count * width > _MOST_ENTRIES:
                raise LimitError(
                    f"The bootstrap holds at most {_MOST_ENTRIES:,} numbers in a table, and "
                    f"{count:,} clusters by {width:,} {what} are more."
                )
        few = self.clusters.remaining(self.model.weightless) < _FEW_CLUSTERS
        self.weights, self.inference = _draw_weights(self.clusters, few, options, self.size)
        signs = self.inference.weights == "Rademacher"
        self.squared_weights = np.ones((count, 1)) if signs else np.square(self.weights)
        rank = min(count, self.model.n_params + sum(factor.count for factor in self.crossing))
        self.draw_work = self.weights.shape[1] * (count + _ROW_PASSES) * (2 * rank + 2)
        """About the multiplications in one refit's draws."""

    def solve(self, dropped: Ints = NO_ROWS) -> "BootstrapSolution":
        return BootstrapSolution(self, dropped)


class _Draws(NamedTuple):
    """What the draws make of some residuals. Every field is linear in those residuals."""

    sums: Floats
    """Each cluster's score, before any weight."""
    estimates: Floats
    spanned: Floats
    """The weighted scores, along the axes in which a refit can change them."""
    refitted: Floats
    """The same, after the refit."""


class Tail(NamedTuple):
    """The test of one null. The critical values are in the fit's own standard errors."""

    pvalue: float
    to_lose: float
    """Below this, the p-value is above the level by more than the Monte Carlo margin."""
    to_gain: float
    """Above this, it is below the level by more than that margin."""


class BootstrapSolution(LinearSolution):
    """It draws only when it is asked for a test."""

    def __init__(self, estimand: BootstrapEstimand, dropped: Ints) -> None:
        super().__init__(estimand.model.without(dropped), estimand.contrast)
        self._estimand = estimand
        self._tails: dict[float, Tail] = {}

    @cached_property
    def _unscaled_se(self) -> float:
        return math.sqrt(self.variance / self._adjustment.factors[0])

    def _draw(self, *residuals: Floats) -> list[_Draws]:
        estimand, pull = self._estimand, self.block.pull
        clusters, weights = estimand.clusters, self.model.kept_weights(self.dropped)
        loads = self._moments(weights * pull)
        if self.absorber and estimand.crossing:
            effects = self.absorber.effects_by_group(pull, clusters)
            tables = (effects.tables[effects.factors.index(it)].T for it in estimand.crossing)
            loads = np.hstack([loads, *tables])
        # A refit takes loads @ moments.T @ (a draw's weights) from the clusters' scores.
        axes, triangle = np.linalg.qr(loads)
        draws = []
        for residual in residuals:
            weighted = weights * residual
            sums = clusters.sums(weighted * pull)
            by_level = (clusters.cross_sums(factor, weighted) for factor in estimand.crossing)
            moments = np.hstack([self._moments(weighted), *by_level])
            spanned = axes.T * sums
            lines = np.vstack([sums, spanned, spanned - triangle @ moments.T]) @ estimand.weights
            draws.append(_Draws(sums, lines[0], *np.split(lines[1:], 2)))
        return draws

    def _moments(self, values: Floats) -> Floats:
        """Each cluster's sums of these values times the orthonormal regressors."""
        sums = self._estimand.clusters.products(values, self._data)
        return np.asarray(sums @ self.projection.fitted)

    def _covariance(self, one: _Draws, other: _Draws) -> Floats:
        """In each draw, the sum over clusters of the product of the two refitted scores."""
        total = np.einsum("ij,ij->j", one.refitted, other.refitted)
        total -= np.einsum("ij,ij->j", one.spanned, other.spanned)
        unfitted = (one.sums * other.sums) @ self._estimand.squared_weights
        return np.asarray(total + _CANCELLED * unfitted)

    @property
    def _restriction(self) -> Floats:
        """What the residuals gain when the null lies one unit below the estimate."""
        return np.asarray(self.block.pull / (self._direction @ self._direction))

    def _half_widths(self, estimates: Floats, variances: Floats) -> Floats:
        """Each draw's |t|, as the distance from the null at which the sample's is the same."""
        spreads = np.sqrt(np.maximum(variances, (1e-12 * self._unscaled_se) ** 2))
        return np.asarray(np.abs(estimates) / spreads * (self._unscaled_se / _TIE))

    def tail(self, null: float) -> Tail:
        """The solution must have a standard error."""
        if null not in self._tails:
            gap, estimand = self.estimate - null, self._estimand
            (draws,) = self._draw(self.block.residual + gap * self._restriction)
            widths = self._half_widths(draws.estimates, self._covariance(draws, draws))
            count, margin = len(widths), estimand.inference.margin
            to_lose = count - 1 - math.floor(count * (estimand.size + margin))
            to_gain = count - math.ceil(count * (estimand.size - margin))
            critical = np.partition(widths, [to_lose, to_gain])[[to_lose, to_gain]] / self.se
            self._tails[null] = Tail(float(np.mean(widths > abs(gap))), *map(float, critical))
        return self._tails[null]

    def pvalue(self, null: float) -> float:
        return self.tail(null).pvalue if self.has_se else math.nan

    def conf_int(self, level: float) -> tuple[float, float]:
        """The nulls that the bootstrap does not reject, found outwards from the estimate."""
        if not self.has_se:
            return math.nan, math.nan
        base, slope = self._draw(self.block.residual, self._restriction)
        pairs = (slope, slope), (base, slope), (base, base)
        square, cross, constant = (self._covariance(*pair) for pair in pairs)
        place = len(constant) - math.ceil(round(1 - level, 12) * len(constant))

        def room(gap: float) -> float:
            """Positive if the null at this distance below the estimate is accepted."""
            variances = constant + gap * (2 * cross + gap * square)
            widths = self._half_widths(base.estimates + gap * slope.estimates, variances)
            return float(np.partition(widths, place)[place] - abs(gap))

        def end(step: float) -> float:
            inside, outside = 0.0, step
            while room(outside) > 0:
                inside, outside = outside, 2 * outside
                if abs(outside) > _FARTHEST * self.se:
                    return -step * math.inf
            gap = brentq(room, inside, outside, xtol=_PRECISION * self.se, disp=False)
            return float(self.estimate - gap)

        return end(2 * self.se), end(-2 * self.se)
