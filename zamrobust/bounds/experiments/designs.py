"""Recognise an experiment from a linear estimand's arrays, however its arms are coded."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats, Ints, weigh
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.models.covariance import Covariance
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearEstimand, LinearModel

# The work grows with the cells, and a design with more is seldom a saturated experiment.
_MOST_CELLS = 32
# A cell with a smaller share of the contrast than this may or may not be needed to estimate it.
_SMALLEST_SHARE = 1e-5


def patterns(columns: list[Floats | Ints], count: int) -> Ints | None:
    """Codes for the distinct rows of these columns, if there are exactly `count` of them."""
    # A design with a continuous control is turned away after a glance.
    if _distinct([column[: 4 * count + 32] for column in columns], count) is None:
        return None
    codes = _distinct(columns, count)
    return codes if codes is not None and codes.max() + 1 == count else None


def _distinct(columns: list[Floats | Ints], most: int) -> Ints | None:
    codes, radix = np.zeros(len(columns[0]), dtype=np.int64), 1
    for values in columns:
        places, levels = values != values[0], 2
        if not np.array_equal(values == values[places.argmax()], places) and places.any():
            places, labels = pd.factorize(values)
            levels = len(labels)
        if levels > max(most, 2):
            return None
        codes += radix * places
        radix *= levels
        if radix * most > 2**60:
            codes, labels = pd.factorize(codes)
            radix = len(labels)
    codes, labels = pd.factorize(codes)
    return codes if len(labels) <= most else None


def design_columns(model: LinearModel) -> list[Floats | Ints]:
    return [*model.regressors.T, *(factor.codes for factor in model.factors)]


def loading_rounding(estimand: LinearEstimand) -> float:
    """The most by which rounding can move the sum of the absolute weights on the outcomes."""
    model = estimand.model
    projection = model.whole.projection
    length = np.linalg.norm(projection.direction(estimand.contrast))
    total = model.nobs if model.weights is None else model.weights.sum()
    terms = (projection.norms @ np.abs(projection.fitted)).max()
    return float(rounding() * terms * length * np.sqrt(total))


class CellDesign(NamedTuple):
    """A saturated regression with one entry for each unit. A group stands as its mean."""

    outcome: Floats
    codes: Ints
    coefficients: Floats
    """Each cell's weight in the estimate."""
    weights: Floats | None
    covariance: str | None
    """None if the errors are of no kind that the proofs cover."""
    slack: float
    """The most by which rounding in the coefficients can move the estimate."""
    rounding: float
    """Their relative error."""

    def estimate_without(self, units: Ints) -> float:
        kept = np.ones(len(self.codes)) if self.weights is None else self.weights.copy()
        kept[units] = 0
        means = np.bincount(self.codes, kept * self.outcome) / np.bincount(self.codes, kept)
        return float(self.coefficients @ means)


def cell_design(estimand: LinearEstimand, groups: Grouping | None) -> CellDesign | None:
    """None unless each parameter has a distinct row of regressors, and each group one such row."""
    model, outcome, weights = estimand.model, estimand.model.outcome, estimand.model.weights
    if len(model.endogenous) or len(model.weightless) or model.whole.rank > _MOST_CELLS:
        return None
    codes = patterns(design_columns(model), model.whole.rank)
    if codes is None or (groups and not groups.nested_in(Grouping(codes))):
        return None
    loadings = weigh(estimand.full.pulls, None if weights is None else np.sqrt(weights))
    coefficients = np.asarray(np.bincount(codes, loadings), dtype=float)
    error = loading_rounding(estimand)
    idle = np.abs(coefficients) <= error
    shares, coefficients[idle] = np.abs(coefficients[~idle]), 0
    if idle.all() or shares.min() < _SMALLEST_SHARE * shares.max():
        return None
    error *= 1 + idle.sum()
    slack, relative = error * max(outcome.max(), -outcome.min()), error / shares.min() + 1e-12
    if groups is not None:
        totals = groups.sizes * 1.0 if weights is None else groups.sums(weights)
        outcome, weights = groups.sums(weigh(outcome, weights)) / totals, totals
        codes = (groups.sums(1.0 * codes) / groups.sizes).astype(np.intp)
    if weights is not None and weights.min() == weights.max():
        weights = None
    covariance = _covariance_name(model.covariance, groups, weighted=weights is not None)
    covariance = covariance if estimand.plain_errors else None
    return CellDesign(outcome, codes, coefficients, weights, covariance, slack, relative)


def _covariance_name(covariance: Covariance, groups: Grouping | None, weighted: bool) -> str | None:
    if covariance.lag_weights is not None or not covariance.convention.monotone:
        return None
    clusters, power = covariance.terms, covariance.leverage_power
    if groups is not None:
        # Clustered by the units, the variance is HC0 for the units' means.
        same = len(clusters) == 1 and np.array_equal(clusters[0].codes, groups.codes)
        return "HC0" if same else None
    if clusters or (weighted and power):
        return None
    return "classical" if covariance.classical else ("HC0", "HC2", "HC3")[power]
