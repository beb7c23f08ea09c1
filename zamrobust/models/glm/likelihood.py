"""A likelihood's maximum on any subset of the rows, with separated rows left out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints, zeroed
from zamrobust.errors import DegenerateFitError, NotConvergedError, NotEstimableError
from zamrobust.models.algebra.qr import Basis, Downdater
from zamrobust.models.fixed_effects.crosstabs import Factors
from zamrobust.models.glm.effect_separation import EffectSeparation, matching_totals
from zamrobust.models.glm.families import Family, PowerVariance
from zamrobust.models.glm.information_matrix import InformationMatrix
from zamrobust.models.glm.newton_steps import Point, newton_steps
from zamrobust.models.glm.separation import KeptDesign, Separation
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
    def information(self) -> Floats:
        return self.observed.matrix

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
        sides = self.family.sides(self.rows.outcome)
        if self.factors:
            return EffectSeparation(self.regressors, sides, self.factors)
        return Separation(self.regressors, sides)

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
        return self._maximize(span, *self._restart(span, index))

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

    @cached_property
    def _downdaters(self) -> tuple[Downdater, Downdater]:
        """For the rows that the full-sample fit uses, and for all rows."""
        return Downdater(self.whole.span.factor), Downdater(self.span.factor)

    def _restart(
        self, span: KeptDesign, index: Floats, is_fitted: bool = False
    ) -> tuple[Floats, Point]:
        """The axes of a new span, and the point in it that is nearest to `index`."""
        if not span.basis.rank:
            cause = "the effects leave the regressors no variation, or " if self.factors else ""
            raise SeparatedError(f"No coefficient has a finite estimate, as {cause}{SEPARATED}")
        axes, fitted = span.axes(), np.where(span.weights > 0, index - self.rows.offset, 0)
        coordinates = (span.weights * fitted) @ axes
        if not span.absorber:
            index = axes @ coordinates + self.rows.offset
        elif not is_fitted:
            index = span.fitted(fitted) + self.rows.offset
        with np.errstate(all="ignore"):
            if self.factors and self.family == PowerVariance(1, log_link=True):
                index = matching_totals(self.factors, span.weights, self.rows.outcome, index)
            return axes, Point(coordinates, index, self.family.terms(self.rows.outcome, index))

    @np.errstate(all="ignore")
    def _maximize(self, span: KeptDesign, axes: Floats, point: Point) -> Maximum:
        """Newton's method, started again without any rows that it shows to be separated."""
        terms_at, separation = partial(self.family.terms, self.rows.outcome), self._separation
        for step in newton_steps(
            axes, self.factors, span.weights, point, terms_at, self.family.stride
        ):
            point = step.point
            if step.change is None:
                # A row that was left out may lie where the likelihood overflows or is undefined.
                ignored = np.flatnonzero(span.weights == 0)
                for values in point.terms:
                    values[ignored] = np.where(np.abs(values[ignored]) < 1e50, values[ignored], 0)
                return Maximum(span, point, step.information)
            if rest := separation.shown_by(span, step):
                break
        else:
            rest = separation.search(span, point.terms.score)
        if rest is None:
            raise NotConvergedError(
                "The likelihood is too flat for its maximum to be found. The data may be nearly "
                "separated, or hold a code for missing values."
            )
        return self._maximize(rest, *self._restart(rest, point.index, is_fitted=True))

    def _span_without(self, span: KeptDesign, which: int, dropped: Ints) -> KeptDesign:
        """The basis is kept if the dropped rows carry little of every direction."""
        weights, factor = zeroed(span.weights, dropped), None
        if not self.factors:
            lost = self.regressors[dropped] * np.sqrt(span.weights[dropped, None])
            factor = self._downdaters[which].without(lost)
        if factor is None:
            return self._separation.span(weights)
        return span._replace(weights=weights, factor=factor)

    def span_without(self, dropped: Ints) -> KeptDesign:
        """The span of the other rows, whether they are separated or not."""
        return self._span_without(self.span, 1, dropped) if len(dropped) else self.span

    def maximum(self, dropped: Ints) -> Maximum:
        whole, separation = self.whole, self._separation
        if not len(dropped):
            return whole
        # Rows that are separated in the full sample are so in every part of it.
        kept = zeroed(whole.weights, dropped)
        varying = separation.varying(kept)
        if self.factors or not np.array_equal(varying, kept):
            span = separation.span(varying)
        else:
            span = self._span_without(whole.span, 0, dropped)
        if span.basis is whole.basis:
            return self._maximize(span, whole.axes, whole.point)
        return self._maximize(span, *self._restart(span, whole.point.index, is_fitted=True))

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
