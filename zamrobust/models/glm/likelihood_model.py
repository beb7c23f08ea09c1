"""Generalised linear models by maximum likelihood: logit, probit, Poisson and their kin."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, ratio, zeroed
from zamrobust.models.base import Estimand, Model, Solution, Subsample
from zamrobust.models.covariance import Adjustment, Covariance, require_variance
from zamrobust.models.extremes.degenerate_fits import se_optional
from zamrobust.models.extremes.fill_values import largest_fill
from zamrobust.models.extremes.outliers import outlying_sets
from zamrobust.models.glm.dispersion import Dispersion, misfit
from zamrobust.models.glm.families import Family
from zamrobust.models.glm.information_matrix import InformationMatrix
from zamrobust.models.glm.likelihood import (
    NO_EFFECTS,
    SEPARATED,
    Effects,
    Likelihood,
    Maximum,
    Observations,
    SeparatedError,
    failing_if_separated,
)
from zamrobust.models.groups.grouping import twins
from zamrobust.models.row_arrays import row_array


class Classical(NamedTuple):
    """How model-based errors are computed. A sandwich needs neither setting."""

    observed: bool = True
    """Invert the observed information, or else the expected."""
    dispersion: Dispersion = 1.0


class LikelihoodModel(Likelihood, Model):
    weights: Floats
    sandwich_is_observed = True
    """Whether a sandwich's bread inverts the observed information, or else the expected."""
    corrects_fixed_dispersion = False
    """Whether the small-sample factor multiplies classical errors whose dispersion is known."""

    def __init__(
        self,
        family: Family,
        rows: Observations,
        regressors: Floats,
        start: Floats,
        covariance: Covariance,
        classical: Classical,
        effects: Effects = NO_EFFECTS,
    ) -> None:
        super().__init__(family, rows, regressors, start, effects)
        self.covariance, self.classical = covariance, classical

    @property
    def refit_cost(self) -> float:
        columns = self.n_params
        return 4 * (self.nobs * (30 + 3 * columns + columns**2 / 16) + columns**3) + 200_000

    def corrections(self, fit: Maximum, dropped: Ints) -> tuple[Adjustment, Ints]:
        """The small-sample corrections of a refit, and the rows that they leave out."""
        absent, span = self.uncounted(fit, dropped)
        nobs = self.nobs - len(absent)
        return self.covariance.adjust(nobs, span.rank, absent, span.absorbed), absent

    def identified(self) -> Bools:
        return self.whole.basis.identified()

    def fill_value(self) -> float | None:
        return largest_fill(self.regressors, np.ones(self.nobs, dtype=bool))

    def without(self, dropped: Ints) -> "LikelihoodSubsample":
        return LikelihoodSubsample(self, dropped)

    def estimand(self, contrast: Floats) -> "LikelihoodEstimand":
        return LikelihoodEstimand(self, contrast)


class AbsorbedLikelihood(LikelihoodModel):
    """A model whose index holds effects beside `regressors @ coefficients`."""

    @property
    def refit_cost(self) -> float:
        """About six times a refit, the effects are set up and removed from every column."""
        most, *others = sorted((factor.count for factor in self.factors), reverse=True) or [0]
        passes = len(self.factors) * (4 + len(self.factors) + 2 * self.n_params)
        # A large system is solved by iteration, which takes dozens of passes for each column.
        direct, iterative = sum(others) ** 2 * (most + sum(others)) / 64, 40 * self.nobs
        solving = min(direct, iterative * (2 + self.n_params))
        return super().refit_cost + 6 * (self.nobs * passes + solving) + 200_000


class LikelihoodSubsample(Subsample):
    """The contrasts share one maximum."""

    model: LikelihoodModel

    @cached_property
    def maximum(self) -> Maximum:
        return self.model.maximum(self.dropped)

    def solve(self, contrast: Floats) -> "LikelihoodSolution":
        estimand = LikelihoodEstimand(self.model, contrast)
        return LikelihoodSolution(estimand, self.dropped, self.maximum)

    def estimates(self, contrasts: Floats) -> Floats:
        if not all(map(self.maximum.basis.determines, contrasts)):
            return super().estimates(contrasts)  # This names the cause.
        return np.asarray(contrasts @ self.maximum.coefficients)


class LikelihoodEstimand(Estimand):
    steps = 5
    counts_infinite = False
    """Whether an infinite estimate may meet a target, as when its sign decides an effect's."""

    def __init__(self, model: LikelihoodModel, contrast: Floats) -> None:
        self.model, self.contrast, self.nobs = model, contrast, model.nobs
        self.cost, self.clusterings = model.refit_cost, model.covariance.clusters

    def solve(self, dropped: Ints = NO_ROWS) -> "LikelihoodSolution":
        with failing_if_separated(self.counts_infinite):
            return LikelihoodSolution(self, dropped, self.model.maximum(dropped))

    @cached_property
    def outliers(self) -> list[Ints]:
        model = self.model
        return outlying_sets([*model.regressors.T, model.rows.outcome], model.weights)


class LikelihoodSolution(Solution):
    """With H the observed information, a row moves the coefficients by H⁻¹x times its score.

    It moves the variance directly, in the bread and meat, and also through the coefficients.
    """

    def __init__(self, estimand: LikelihoodEstimand, dropped: Ints, fit: Maximum) -> None:
        model, contrast = estimand.model, estimand.contrast
        self.model, self.dropped, self.fit = model, dropped, fit
        self._separated = model.separated(fit, dropped)
        if len(self._separated) and not fit.basis.determines(contrast):
            raise SeparatedError(SEPARATED)
        fit.basis.require(contrast)
        self._direction = direction = contrast @ fit.basis.transform
        self._terms, self._weights = fit.point.terms, zeroed(model.weights, self._separated)
        self.estimate = float(direction @ fit.point.coordinates)
        with se_optional(dropped):
            self._find_variance()
        self._estimand = estimand if len(dropped) and len(self._separated) else None

    @row_array
    def _scores(self) -> Floats:
        return self._weights * self._terms.score

    @row_array
    def _pull(self) -> Floats:
        return self.fit.axes @ self.fit.observed.inverse(self._direction)

    @row_array
    def _reach(self) -> Floats:
        """Each row's x′B⁻¹c."""
        return self._pull if self._bread is self.fit.observed else self._bread.axes @ self._inverted

    def _find_variance(self) -> None:
        model, fit, terms, covariance = self.model, self.fit, self._terms, self.model.covariance
        adjustment, absent = model.corrections(fit, self.dropped)
        self.dof, self._scale = adjustment.dof, adjustment.factors[0]
        # A variance far below this is what rounding the index leaves of a perfect fit.
        # An index near zero is a difference of terms of the usual size, and is rounded as they are.
        squares, sizes = np.square(fit.point.index), np.square(terms.observed * self._pull)
        squares += fit.weights @ squares / fit.weights.sum()
        noise = float(fit.weights @ np.multiply(sizes, squares, out=sizes))
        self._choose_bread()
        if covariance.classical:
            variance = self._classical_variance()
        else:
            contributions = self._kept(self._sandwich_weights * terms.score * self._reach)
            self._spread = covariance.spread(contributions, adjustment, absent)
            variance, self.curvature = float(contributions @ self._spread), self._scale
        self.variance = require_variance(variance, 1e-6 * noise if np.isfinite(noise) else 0)

    def covariances(self, contrasts: Floats) -> Floats:
        fit = self.fit
        if self.model.covariance.classical:
            moments = self._inverted * self.variance / self._form
        else:
            loads = self._kept(self._spread * self._sandwich_weights * self._terms.score)
            moments = self._bread.inverse(loads @ self._bread.axes)
        return np.asarray(contrasts @ (fit.basis.transform @ moments))

    def _choose_bread(self) -> None:
        """The information B that the variance inverts."""
        model, fit, terms = self.model, self.fit, self._terms
        classical = model.covariance.classical
        observed = model.classical.observed if classical else model.sandwich_is_observed
        self._bread, self._bread_terms = fit.observed, (terms.observed, terms.observed_slope)
        if not (observed or terms.expected is terms.observed):
            self._bread = InformationMatrix(fit.axes, model.factors, fit.weights * terms.expected)
            self._bread_terms = terms.expected, terms.expected_slope
        self._inverted = self._bread.inverse(self._direction)

    def _kept(self, values: Floats) -> Floats:
        return np.where(self.fit.weights > 0, values, 0)

    def _through_coefficients(self, slopes: Floats) -> Floats:
        """Scores of a sum over the kept rows, given each term's slope in its index."""
        return self._scores * self.fit.observed.solve(self._kept(slopes))[1]

    @row_array
    def _sandwich_weights(self) -> Floats:
        """Weights in the meat. A frequency counts independent copies, except within a cluster."""
        model = self.model
        if model.covariance.clusters:
            return self._weights
        return ratio(self._weights, np.sqrt(model.rows.frequencies))

    def _classical_variance(self) -> float:
        model, fit, terms = self.model, self.fit, self._terms
        dispersion = model.classical.dispersion
        self._form = float(self._direction @ self._inverted)
        if isinstance(dispersion, str):
            self._misfit = misfit(model.family, model.rows, fit.point.index, terms, dispersion)
            dispersion = float(self._scale * self._kept(self._misfit[0]).sum())
        elif model.corrects_fixed_dispersion:
            dispersion *= self._scale
        return dispersion * self._form

    @cached_property
    def _reviving(self) -> Ints:
        """Dropped rows, such as a category's last event, that would bring separated rows back."""
        if self._estimand is None:
            return NO_ROWS
        return self.dropped[self._hat_values(self.dropped) > 1e6]

    def _revived(self, scores: Floats, name: str, power: int) -> Floats:
        """This fit cannot see those rows. They get the full fit's scores, at this precision."""
        if self._estimand and len(rows := self._reviving):
            full = self._estimand.full.per_row()
            growth = self._precision / float(full.pulls @ full.pulls)
            scores[rows] = getattr(full, name)[rows] * growth**power
        return scores

    @row_array
    def estimate_scores(self) -> Floats:
        return self._revived(self._scores * self._pull, "estimate_scores", 1)

    @cached_property
    def variance_scores(self) -> Floats:
        if not self.has_se:
            return np.zeros(self.model.nobs)
        return self._revived(self._variance_derivatives(), "variance_scores", 2)

    def _variance_derivatives(self) -> Floats:
        weights, terms = self._weights, self._terms
        if self.model.covariance.classical:
            squares = weights * np.square(self._reach)
            own, slopes = (
                -self.variance / self._form * squares * part for part in self._bread_terms
            )
            if isinstance(self.model.classical.dispersion, str):
                own += self._scale * self._form * self._misfit[0] * (weights > 0)
                slopes += self._scale * self._form * self._misfit[1]
            return own + self._through_coefficients(slopes)
        loads = self._spread * self._sandwich_weights
        echo = weights * self._bread.solve(self._kept(loads * terms.score))[1]
        own = (loads * terms.score - echo * self._bread_terms[0]) * self._reach
        slopes = -(loads * terms.observed + echo * self._bread_terms[1]) * self._reach
        return 2 * (own + self._through_coefficients(slopes))

    @row_array
    def _roots(self) -> Floats:
        return np.sqrt(np.maximum(self._weights * self._terms.observed, 0))

    @property
    def residuals(self) -> Floats:
        return ratio(self._scores, self._roots)

    @row_array
    def pulls(self) -> Floats:
        return self._pull * self._roots

    def leverage(self, rows: Ints) -> Floats:
        return np.where(np.isin(rows, self._reviving), 0, self._hat_values(rows))

    def twins(self, rows: Ints) -> Bools:
        return twins(self.model.factors, self.dropped, rows)

    def _hat_values(self, rows: Ints) -> Floats:
        fit, model = self.fit, self.model
        hats = fit.observed.leverage(rows, np.square(self._roots[rows]))
        if fit.basis.rank < model.whole.basis.rank:
            hats[fit.basis.unseen(fit.span.columns[rows]) & (self._weights[rows] > 0)] = np.inf
        return hats
