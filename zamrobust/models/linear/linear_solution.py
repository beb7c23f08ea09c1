"""One contrast of a linear model without some rows: its estimate, variance and scores."""

from functools import cached_property

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints, weigh, zeroed
from zamrobust.errors import DegenerateFitError
from zamrobust.models.algebra.qr import gather, squared_lengths
from zamrobust.models.base import Changes, SharedLeverage, Solution, Subsample
from zamrobust.models.covariance import Adjustment, require_variance
from zamrobust.models.extremes.degenerate_fits import se_optional
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.fixed_effects.level_effects import LevelEffects
from zamrobust.models.groups.grouping import Grouping, twins
from zamrobust.models.linear.block_scores import BlockScores, hat_values
from zamrobust.models.linear.factorised_regression import Refit, Regression
from zamrobust.models.linear.first_stage import first_stage_slope, weakest_first_stage
from zamrobust.models.linear.left_out.each_unit import EachUnit
from zamrobust.models.row_arrays import row_array

# Above this, 1 − h is mostly rounding, and the row counts as fitted exactly.
_FULL_LEVERAGE = 1 - 1e-9


class LinearSubsample(Subsample):
    """The contrasts share one factorisation."""

    model: Regression

    @row_array
    def refit(self) -> Refit:
        return self.model.refit(self.dropped)

    def solve(self, contrast: Floats) -> "LinearSolution":
        return LinearSolution(self, contrast)

    def estimates(self, contrasts: Floats) -> Floats:
        return self.refit.reduced.projection.estimates(contrasts)


class LinearSolution(Solution):
    def __init__(self, subsample: LinearSubsample, contrast: Floats) -> None:
        self._subsample, self._contrast = subsample, contrast
        self.model, self.dropped = subsample.model, subsample.dropped
        self.projection = projection = self._refit.reduced.projection
        self._absorbed = self._refit.reduced.absorbed
        self._direction = projection.direction(contrast)
        kept = zeroed(self.block.contributions, self.dropped)
        # The kept rows' contributions sum to zero at the solution. Adding their sum is a step
        # of iterative refinement, which makes this a fit from the data and not a mere update.
        self.estimate = float(contrast @ projection.coefficients + kept.sum())
        with se_optional(self.dropped):
            self._find_variance(kept)

    def _find_variance(self, contributions: Floats) -> None:
        self._adjustment = self._adjust(self.projection.basis.rank)
        self.dof, scale = self._adjustment.dof, self._adjustment.factors[0]
        classical = self.projection.residual_squares * float(self._direction @ self._direction)
        if self.model.covariance.classical:
            variance, self.curvature = scale * classical, -scale
        else:
            variance, self.curvature = float(contributions @ self._spread), scale
        self.variance = require_variance(variance, classical / self.model.nobs)

    @property
    def _refit(self) -> Refit:
        return self._subsample.refit

    @property
    def absorber(self) -> Absorber | None:
        return self._refit.reduced.absorber

    @row_array
    def _data(self) -> Floats:
        return self._refit.written_out().data

    @row_array
    def block(self) -> BlockScores:
        (data, *_), effects = self._refit
        return BlockScores(data, self.model.weights, self.projection, self._direction, effects)

    def _spread_of(self, kept: Floats) -> Floats:
        covariance = self.model.covariance
        spread = covariance.spread(kept, self._adjustment, self.dropped)
        if covariance.leverage_power:
            spread *= self._inflation**covariance.leverage_power
        return spread

    @row_array
    def _spread(self) -> Floats:
        return self._spread_of(zeroed(self.block.contributions, self.dropped))

    def covariance_matrix(self, contrasts: Floats) -> Floats:
        """The covariance of several contrasts in this refit, from one pass over the rows."""
        projection = self.projection
        directions = contrasts @ projection.basis.transform
        if self.model.covariance.classical:
            scale = self.variance / (self._direction @ self._direction)
            return np.asarray(scale * directions @ directions.T)
        scores = (directions @ projection.fitted.T) @ self._data.T
        scores *= zeroed(weigh(self.block.residual, self.model.weights), self.dropped)
        return np.array([scores @ self._spread_of(line) for line in scores])

    def covariances(self, contrasts: Floats) -> Floats:
        projection = self.projection
        if self.model.covariance.classical:
            moments = self._direction * self.variance / (self._direction @ self._direction)
        else:
            loads = weigh(self._spread * self.block.residual, self.model.weights)
            moments = zeroed(loads, self.dropped) @ self._data @ projection.fitted
        return np.asarray(contrasts @ (projection.basis.transform @ moments))

    def _adjust(self, rank: int) -> Adjustment:
        absorbed, nobs = self._absorbed, self.model.nobs - len(self.dropped)
        extra = rank - self.projection.basis.rank
        return self.model.covariance.adjust(nobs, rank + absorbed, self.dropped, absorbed, extra)

    def _hats(self, axes: Floats) -> Floats:
        return weigh(squared_lengths(self._data, axes), self.model.weights)

    @row_array
    def _inflation(self) -> Floats:
        """1 / (1 − h). Raises for a row of leverage one that is new or moves the estimate."""
        hats = self._hats(self.projection.fitted)
        hats[self.dropped] = 0
        exact = hats > _FULL_LEVERAGE
        if exact.any():
            data, whole, _ = self.model.whole
            before = weigh(squared_lengths(data, whole.fitted), self.model.weights)[exact]
            if before.min() <= _FULL_LEVERAGE or self.shares[exact].max() > 1e-12:
                raise DegenerateFitError(
                    f"HC2 and HC3 are undefined: the row at position {np.argmax(exact)} has "
                    "leverage one. Use HC1 instead."
                )
            hats[exact] = 0
        np.subtract(1, hats, out=hats)
        return np.reciprocal(hats, out=hats)

    @property
    def estimate_scores(self) -> Floats:
        return self.block.estimate

    def _fit_loads(self) -> tuple[Floats, LevelEffects | None]:
        """The sandwich's loads times the columns, and any absorbed effects on them."""
        block, weights, dropped = self.block, self.model.weights, self.dropped
        loads = block.sandwich_loads(self._spread)
        loads[:, dropped] = 0
        moments = weigh(loads, weights) @ block.data
        if not self.absorber:
            return moments, None
        # A refit's scores only rank the next moves.
        effects = self.absorber.effects(loads.T, 1e-3 * bool(len(dropped)))
        if self._refit.effects:
            # These data are orthogonal to the effects only with the dropped rows.
            lost = weigh(effects.at(dropped).T, None if weights is None else weights[dropped])
            moments += lost @ gather(block.data, dropped)
        return moments, effects

    @row_array
    def variance_scores(self) -> Floats:
        # The full sample's are needed for every target, and absorbing makes them costly.
        if self.model.factors and not len(self.dropped):
            return self._lasting_variance_scores
        return self._variance_derivatives()

    @cached_property
    def _lasting_variance_scores(self) -> Floats:
        return self._variance_derivatives()

    def _variance_derivatives(self) -> Floats:
        block, weights, covariance = self.block, self.model.weights, self.model.covariance
        if not self.has_se:
            return np.zeros(self.model.nobs)
        if covariance.classical:
            return block.classical_variance(self._adjustment.factors[0])
        moments, effects = self._fit_loads()
        scores = block.sandwich_variance(self._spread, moments)
        if effects:
            by_residual, by_pull = effects.fitted().T
            by_residual *= block.residual
            by_pull *= block.pull
            by_pull += by_residual
            by_pull *= 2
            scores -= weigh(by_pull, weights)
        if covariance.leverage_power:
            by_hat = covariance.leverage_power * self._inflation * self._spread
            by_hat *= block.contributions
            scores += by_hat * (1 - 1 / self._inflation)
            scores += block.hat_scores(block.hat_moments(weigh(by_hat, weights)))
        return scores

    @row_array
    def _roots(self) -> Floats | None:
        return None if self.model.weights is None else np.sqrt(self.model.weights)

    @property
    def residuals(self) -> Floats:
        return weigh(self.block.residual, self._roots)

    @property
    def pulls(self) -> Floats:
        return weigh(self.block.pull, self._roots)

    def leverage(self, rows: Ints) -> Floats:
        projection, model = self.projection, self.model
        # Gathering most of a large design would copy it.
        if 4 * len(rows) > model.nobs:
            data, picked = self._data, rows
        else:
            data, picked = self._refit.at(rows), np.arange(len(rows))
        hats = hat_values(data, projection, model.whole.projection.basis.rank)
        weights = np.ones(len(rows)) if model.weights is None else model.weights[rows]
        hats = np.where(weights > 0, hats[picked], 0) * weights
        return hats + self.absorber.leverage(rows, weights) if self.absorber else hats

    def changes_without(self, groups: Grouping | None) -> Changes:
        each = EachUnit(self.model, groups)
        if not each.cheap:
            return super().changes_without(groups)
        return Changes(each.changes(self._contrast), exact=True)

    def twins(self, rows: Ints) -> Bools:
        return twins(self.model.factors, self.dropped, rows)

    @property
    def clusters(self) -> Grouping | None:
        clusters = self.model.covariance.clusters
        # Absorbed effects would pass a row's score on to other clusters.
        return clusters[0] if len(clusters) == 1 and not self.model.factors else None

    def shared_leverage(self, rows: Ints) -> SharedLeverage | None:
        weights = np.ones(len(rows)) if self.model.weights is None else self.model.weights[rows]
        return self.absorber.shared_leverage(rows, weights) if self.absorber else None

    @property
    def first_stage_slope(self) -> float | None:
        return first_stage_slope(self.model.whole.projection, self._contrast, self.projection)

    @cached_property
    def first_stage(self) -> float | None:
        return weakest_first_stage(self.projection, self._first_stage_meat)

    def _first_stage_meat(self, axes: Floats, residual: Floats) -> Floats:
        projection, covariance = self.projection, self.model.covariance
        adjustment = self._adjust(projection.instrument_basis.shape[1])
        if covariance.classical:
            squares = np.square(projection.factor @ residual).sum()
            return np.asarray(adjustment.factors[0] * squares * np.eye(axes.shape[1]))
        residuals = zeroed(weigh(self._data @ residual, self.model.weights), self.dropped)
        if covariance.leverage_power:
            room = np.maximum(1 - self._hats(projection.instrument_basis), 1 - _FULL_LEVERAGE)
            residuals /= room ** (covariance.leverage_power / 2)
        scores = (axes.T @ self._data.T) * residuals
        spreads = [covariance.spread(score, adjustment, self.dropped) for score in scores]
        return np.asarray(scores @ np.transpose(spreads))
