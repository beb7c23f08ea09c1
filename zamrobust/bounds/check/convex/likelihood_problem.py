"""A generalised linear model as the checkers take it, and balls of shifts about its points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.bounds.check.convex.rates import covered
from zamrobust.bounds.check.convex.score_terms import LikelihoodLoss
from zamrobust.bounds.check.convex.shift_frames import Effects, ShiftDesign, ShiftFrame
from zamrobust.bounds.check.convex.thresholds import TARGETS, UNKNOWN, Range
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.models.base import Estimand
from zamrobust.models.covariance import Loss
from zamrobust.models.glm.likelihood_model import (
    AbsorbedLikelihood,
    LikelihoodEstimand,
    LikelihoodModel,
)
from zamrobust.models.groups.partition import Partition
from zamrobust.question.targets import IntervalTarget, Target
from zamrobust.question.units import Units

# Covers the rounding of a shift that is added to the index, and of the score's own formula.
_INDEX_ROUNDING = rounding(100)


class LikelihoodProblem:
    """The `used` rows: all but those of weight zero, and those that the full sample separates.

    Separated rows stay separated in every part of the sample.
    """

    def __init__(self, estimand: LikelihoodEstimand, units: Units, as_cells: bool = True) -> None:
        self.estimand, self._units, model = estimand, units.codes, estimand.model
        self.used = model.whole.weights > 0
        used = slice(None) if self.used.all() else self.used
        self.rows = rows = model.rows.take(used)
        self.loss = LikelihoodLoss(model.family, rows.outcome, model.weights[used])
        regressors, coefficients = model.regressors[used], model.whole.coefficients
        index, factors = model.whole.point.index[used], [it.codes[used] for it in model.factors]
        effects = None
        if factors:
            effects = Effects(factors, index - rows.offset - regressors @ coefficients, as_cells)
        weights = self.loss.weights * model.whole.point.terms.observed[used]
        parts = Partition.by_label(len(index), self._units[used])
        fit = (regressors, estimand.contrast, coefficients, weights)
        self.design = ShiftDesign(*fit, parts, rows.offset, effects)

    @staticmethod
    def covers(estimand: Estimand, target: Target) -> bool:
        """Significance needs classical, HC0 or one-way clustered errors, and nothing absorbed."""
        if type(estimand) is not LikelihoodEstimand or not isinstance(target, TARGETS):
            return False
        model, covariance = estimand.model, estimand.model.covariance
        plain = type(model) is LikelihoodModel
        if not target.needs_se:
            return covered(model.family) and (plain or isinstance(model, AbsorbedLikelihood))
        unusual = covariance.lag_weights is not None or covariance.leverage_power
        known = not (unusual or covariance.jackknife or model.factors or covariance.clusters[1:])
        return covered(model.family) and plain and known

    @cached_property
    def clusters(self) -> Partition:
        """Those of a sandwich. Without any, each row is one."""
        terms = self.estimand.model.covariance.clusters
        labels = terms[0].codes[self.used] if terms else None
        return Partition.by_label(len(self.rows.outcome), labels)

    def critical_values(self, target: IntervalTarget, count: int, in_cell: Bools) -> Range:
        """Bounds on the critical value times the root of the small-sample factor.

        Besides the rows of `count` units, any row in a cell may be separated, and so leave.
        """
        model, codes = self.estimand.model, self._units
        covariance, rank = model.covariance, model.span.basis.rank
        loose = ~self.used
        loose[self.used] = in_cell

        def most(units: Ints) -> int:
            return int(best_totals(1.0 * np.bincount(units), count)[-1])

        clusters = []
        for term in covariance.terms:
            # A cluster goes only with all its rows that cannot be separated, and so with the first.
            firsts = np.unique(term.codes[~loose], return_index=True)[1]
            by_firsts = term.count - len(firsts) + most(codes[~loose][firsts])
            by_size = np.count_nonzero(np.sort(term.sums(1.0 * ~loose)).cumsum() <= most(codes))
            clusters.append(min(by_firsts, int(by_size)))
        loss = Loss(most(codes) + int(loose.sum()), rank * bool(loose.any()), tuple(clusters))
        extremes = covariance.extremes(model.nobs, rank, 0, loss)
        if extremes is None:
            return UNKNOWN
        power = 0.5 * (not covariance.classical or isinstance(model.classical.dispersion, str))
        return Range(*(target.critical(dof) * factors[0] ** power for factors, dof in extremes))


class Anchor:
    """A point of the model, at any `shift` in `design.plain.whole`, with its ψ and w."""

    def __init__(self, problem: LikelihoodProblem, shift: Floats) -> None:
        self.problem, self.shift = problem, shift
        (self.index, error), self.estimate = problem.design.point(shift)
        self.error = error + _INDEX_ROUNDING * (1 + np.abs(self.index))
        self.score, self.information = problem.loss.slopes(self.index)


@dataclass(frozen=True, eq=False)
class Ball:
    """The shifts from an anchor with |δ| ≤ radius, and any intercepts in the cells.

    As a statement: the fit after a deletion, along the columns of the frame, lies in it.
    """

    anchor: Anchor
    frame: ShiftFrame
    radius: float

    def __post_init__(self) -> None:
        require(self.anchor.problem.design.owns(self.frame) and 0 <= self.radius < np.inf)

    @cached_property
    def error(self) -> Floats:
        """ζ: the most by which a row's computed index differs from an exact point's."""
        return self.anchor.error + self.radius * self.frame.error

    @cached_property
    def reach(self) -> Floats:
        """The most that the index of a row outside cells is from the anchor's: ρ + ζ."""
        return self.radius * self.frame.lengths + self.error
