"""A likelihood's maximum on any subset of the rows, with separated rows left out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints, ratio, zeroed
from zamrobust.errors import DegenerateFitError, NotConvergedError, NotEstimableError
from zamrobust.models.algebra.qr import Basis
from zamrobust.models.fixed_effects.crosstabs import Factors
from zamrobust.models.glm.families import Family, PowerVariance
from zamrobust.models.glm.information_matrix import InformationMatrix
from zamrobust.models.glm.newton_steps import Newton, Point, Step
from zamrobust.models.glm.separation import LEAST_KEPT, RUNAWAY, KeptDesign, Separation
from zamrobust.models.groups.grouping import Grouping

SEPARATED = (
    "the data are separated. Some combination of regressors predicts some outcomes perfectly "
    "(such as a category in which every outcome is 0), and the other rows do not determine it, "
    "whatever the fit printed. Remove those rows or regressors."
)


class SeparatedError(NotEstimableError):
    """The contrast may be infinite. A quantity that is made of it may still have a limit."""


@contextmanager
def failing_if_separated(has_limit: bool) -> Iterator[None]:
    """For a quantity that may have a limit, separation is a failure, which clears no set."""
    try:
        yield
    except SeparatedError as error:
        if not has_limit:
            raise
        raise DegenerateFitError(f"The estimate cannot be computed: {error}") from None


class Observations(NamedTuple):
    """Each row's outcome, offset and weights."""

    outcome: Floats
    offset: Floats
    frequencies: Floats
    """How many identical observations the row stands for."""
    precisions: Floats
    trials: Floats
    """For a binomial share, its denominator; otherwise one."""

    def take(self, keep: Bools | slice) -> "Observations":
        return Observations(*(column[keep] for column in self))


class Maximum(NamedTuple):
    """All coefficients without some rows, and without any that are then predicted perfectly."""

    span: KeptDesign
    point: Point
    observed: InformationMatrix

    @property
    def axes(self) -> Floats:
        """The regressors of every row, in the basis, less their fit by any absorbed effects."""
        return self.observed.axes

    @property
    def basis(self) -> Basis:
        return self.span.basis

    @property
    def weights(self) -> Floats:
        """Zero for the dropped rows and the separated ones."""
        return self.span.weights

    @property
    def coefficients(self) -> Floats:
        return np.asarray(self.basis.transform @ self.point.coordinates)


class Effects(NamedTuple):
    """The factors that a likelihood absorbs."""

    factors: Sequence[Grouping] = ()
    start: Floats | float = 0.0
    """A first guess at the sum of each row's effects."""


NO_EFFECTS = Effects()


class Likelihood:
    """The search for the full-sample maximum begins at the coefficients `start`."""

    def __init__(
        self,
        family: Family,
        rows: Observations,
        regressors: Floats,
        start: Floats,
        effects: Effects = NO_EFFECTS,
    ) -> None:
        self.nobs, self.n_params = regressors.shape
        self.family, self.factors = family, Factors.of(effects.factors)
        self.rows = Observations(*(np.array(column, dtype=float) for column in rows))
        self.regressors = np.array(regressors, dtype=float, order="F")
        self.weights: Floats = self.rows.frequencies * self.rows.precisions * self.rows.trials
        self._start = self.regressors @ np.asarray(start) + effects.start + self.rows.offset

    @cached_property
    def _separation(self) -> Separation:
        return Separation(self.regressors, self.family.sides(self.rows.outcome), self.factors)

    @cached_property
    def span(self) -> KeptDesign:
        return self._separation.span(self.weights)

    @cached_property
    def whole(self) -> Maximum:
        span, index = self.span, self._start
        if not span.basis.rank:
            raise NotEstimableError(
                "Every regressor is " + ("collinear with the effects." if self.factors else "zero.")
            )
        if not np.array_equal(weights := self._separation.varying(self.weights), self.weights):
            span = self._separation.span(weights)
        if self.factors and weights.any():
            index = self._drawn_in(index, weights > 0)
        return self._restart(span, index, is_fitted=False)

    @np.errstate(all="ignore")
    def _drawn_in(self, index: Floats, kept: Bools) -> Floats:
        """Clips a starting index where rows would weigh too little for their separation to show."""
        curvatures = self.family.terms(self.rows.outcome, index).observed
        inner = self._separation.sides == 0
        seen = kept & (inner | (curvatures >= 1e-5 * np.quantile(curvatures[kept], 0.9)))
        return np.clip(index, index[seen].min(), index[seen].max()) if seen.any() else index

    @cached_property
    def is_separated(self) -> bool:
        return not np.array_equal(self.whole.weights, self.weights)

    def _newton(self, weights: Floats, axes: Floats) -> Newton:
        return Newton(self.family, self.rows.outcome, self.factors, weights, axes)

    def _matched(self, weights: Floats, index: Floats) -> Floats:
        """A Poisson index whose effects are shifted, a factor at a time, to fit each level's total.

        Newton's method needs a step for each factor of e by which a level's mean must fall.
        """
        if not self.factors or self.family != PowerVariance(1, log_link=True):
            return index
        seen, due = weights * self.rows.outcome, weights * np.exp(np.where(weights > 0, index, 0))
        for factor in self.factors:
            scales = ratio(factor.sums(seen), factor.sums(due))
            scales[~(np.isfinite(scales) & (scales > 0))] = 1
            due *= scales[factor.codes]
            index = index + np.log(scales)[factor.codes]
        return index

    @np.errstate(all="ignore")
    def _restart(self, span: KeptDesign, index: Floats, is_fitted: bool = True) -> Maximum:
        """The maximum on a new span, from the point in it that is nearest to `index`."""
        if not span.basis.rank:
            cause = "the effects leave the regressors no variation, or " if self.factors else ""
            raise SeparatedError(f"No coefficient has a finite estimate, as {cause}{SEPARATED}")
        axes, fitted = span.axes(), np.where(span.weights > 0, index - self.rows.offset, 0)
        coordinates, newton = (span.weights * fitted) @ axes, self._newton(span.weights, axes)
        if not (span.absorber and is_fitted):
            index = span.fitted(fitted) + self.rows.offset
        point = newton.point(coordinates, self._matched(span.weights, index))
        return self._maximize(span, newton.steps(point, newton.information(point)), point)

    def _maximize(self, span: KeptDesign, steps: Iterator[Step], point: Point) -> Maximum:
        """Follows Newton's steps, and starts again without any rows that they show separated."""
        for step in steps:
            point = step.point
            if not step.length:
                # A row that was left out may lie where the likelihood overflows or is undefined.
                ignored = np.flatnonzero(span.weights == 0)
                for values in point.terms:
                    values[ignored] = np.where(np.abs(values[ignored]) < 1e50, values[ignored], 0)
                return Maximum(span, point, step.information)
            if step.length >= RUNAWAY and (rest := self._separation.shown_by(span, step.change)):
                break
        else:
            rest = self._separation.search(span, point.terms.score)
        if rest is None:
            raise NotConvergedError(
                "The likelihood is too flat for its maximum to be found. The data may be nearly "
                "separated, or hold a code for missing values."
            )
        return self._restart(rest, point.index)

    def span_without(self, dropped: Ints) -> KeptDesign:
        """The span of the other rows, whether they are separated or not."""
        if not len(dropped):
            return self.span
        weights = zeroed(self.weights, dropped)
        narrowed = None if self.factors else self.span.narrowed(weights)
        return narrowed or self._separation.span(weights)

    @np.errstate(all="ignore")
    def maximum(self, dropped: Ints) -> Maximum:
        """From the full sample's maximum, and on its axes unless the drop leaves one weak."""
        whole = self.whole
        if not len(dropped):
            return whole
        # Rows that are separated in the full sample are so in every part of it.
        weights = self._separation.varying(zeroed(whole.weights, dropped))
        if span := whole.span.narrowed(weights):
            newton = self._newton(weights, whole.axes)
            point, arrived = newton.warm_start(whole.point, whole.observed)
            if not arrived and (index := self._matched(weights, point.index)) is not point.index:
                point = newton.point(point.coordinates, index)
            information = newton.information(point)
            if not self.factors or information.weakest > LEAST_KEPT * whole.observed.weakest:
                # The levels that are left have the same rank under any positive weights.
                span = span._replace(absorber=information.absorber)
                return self._maximize(span, newton.steps(point, information), point)
        return self._restart(self._separation.span(weights), whole.point.index)

    def separated(self, fit: Maximum, dropped: Ints) -> Ints:
        """The rows that were not dropped, but that `fit` predicts perfectly."""
        differs = fit.weights != self.weights
        differs[dropped] = False
        return np.flatnonzero(differs)

    def left_out(self, fit: Maximum, dropped: Ints) -> Ints:
        """The rows that are not in a refit's sample: those dropped, and those that this separates.

        If the user's own fit was separated, it counted such rows, and so does every refit.
        """
        if self.is_separated:
            return dropped
        return np.sort(np.append(dropped, self.separated(fit, dropped)))

    def uncounted(self, fit: Maximum, dropped: Ints) -> tuple[Ints, KeptDesign]:
        """The rows that small-sample corrections leave out, and the span whose rank they count."""
        span = self.span_without(dropped) if self.is_separated else fit.span
        return self.left_out(fit, dropped), span
