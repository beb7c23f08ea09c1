"""A linear model's data, factorised on any subset of the rows."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import NotConvergedError, NotEstimableError
from zamrobust.models.algebra.projection import Layout, Projection
from zamrobust.models.algebra.qr import Downdater, column_norms, find_basis, gather, triangle
from zamrobust.models.base import Model
from zamrobust.models.covariance import Covariance
from zamrobust.models.extremes.degenerate_fits import balancing_weights, require_same_rank
from zamrobust.models.extremes.fill_values import cancel_fills
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.fixed_effects.crosstabs import Factors
from zamrobust.models.fixed_effects.level_effects import LevelEffects

# Absorbing loses up to two more digits than factorising does, so ranks are judged that loosely.
_RAW_MARGIN = 100
# The relative error that iteration may leave in the effects, in a sample of up to `_FEW_ROWS`.
_SLACK = 1e-8
_FEW_ROWS = 1_000


def _independent(factor: Floats, sizes: Floats) -> bool:
    """Whether no combination of the columns is tiny beside these sizes."""
    inverse = find_basis(factor, sizes)
    return not inverse.null.size and np.abs(inverse.transform.T * sizes).max() < 1e3


def _raw_norms(data: Floats, weights: Floats) -> Floats:
    """The columns' sizes before absorbing, against which their rank is judged afterwards."""
    total = weights.sum()
    means = weights @ data / total
    spreads = np.array(
        [weights @ np.square(x - mean) for x, mean in zip(data.T, means, strict=True)]
    )
    return np.asarray(_RAW_MARGIN * np.sqrt(spreads) + np.abs(means) * np.sqrt(total))


class Reduced(NamedTuple):
    """The regression without some rows, before any contrast is chosen."""

    data: Floats
    """All rows, net of the effects as the kept rows estimate them, and recoded as in the fit."""
    projection: Projection
    absorber: Absorber | None

    @property
    def absorbed(self) -> int:
        """The rank of the absorbed effects."""
        return self.absorber.rank if self.absorber else 0

    @property
    def rank(self) -> int:
        """The rank of the design, absorbed effects included."""
        return self.projection.basis.rank + self.absorbed


class Refit(NamedTuple):
    """A `Reduced` regression whose data have yet to lose some `effects`.

    Most refits need only a few combinations of the columns, and never write them all out.
    """

    reduced: Reduced
    effects: LevelEffects | None = None

    def at(self, rows: Ints) -> Floats:
        data = gather(self.reduced.data, rows)
        return data - self.effects.at(rows) if self.effects else data

    def written_out(self) -> Reduced:
        if self.effects is None:
            return self.reduced
        return self.reduced._replace(data=self.effects.take_from(self.reduced.data.copy("F")))


class Regression(Model):
    data: Floats
    """Regressors, excluded instruments, then the outcome, neither weighted nor demeaned."""
    layout: Layout
    factors: Factors
    covariance: Covariance

    def kept_weights(self, dropped: Ints) -> Floats:
        weights = np.ones(self.nobs) if self.weights is None else self.weights.copy()
        weights[dropped] = 0
        return weights

    def _live_weights(self, dropped: Ints) -> Floats:
        weights = self.kept_weights(dropped)
        if not weights.any():
            raise NotEstimableError("No row with weight is left.")
        return weights

    def _reduce_afresh(self, weights: Floats, start: Reduced | None = None) -> Reduced:
        """`start` is the plain factorisation with these weights, if that is at hand."""
        data, recoding = self.data, None
        reduced = start or self._factorize(data, weights)
        if find_basis(reduced.projection.factor, reduced.projection.norms).fragile and (
            recoded := cancel_fills(data, weights > 0, self.layout, self.factors)
        ):
            data, recoding = recoded
            reduced = self._factorize(data, weights, recoding)
        if reduced.projection.collinear:
            balancing = balancing_weights(data[:, :-1], weights)
            if balancing is not None:
                balanced = self._factorize(data, balancing).projection
                require_same_rank(sum(reduced.projection.ranks), sum(balanced.ranks))
        return reduced

    def _factorize(
        self,
        raw: Floats,
        weights: Floats,
        recoding: Floats | None = None,
        absorber: Absorber | None = None,
    ) -> Reduced:
        roots = None if (weights == 1).all() else np.sqrt(weights)
        if not self.factors:
            return Reduced(raw, Projection(triangle(raw, roots), self.layout, None, recoding), None)
        absorber = absorber or Absorber(self.factors, weights)
        data = absorber.residualize(raw)
        factor, norms = triangle(data, roots), _raw_norms(raw, weights)
        return Reduced(data, Projection(factor, self.layout, norms, recoding), absorber)

    @cached_property
    def _well_conditioned(self) -> bool:
        """Whether the full sample's absorbed columns are far from cancelling."""
        projection = self.whole.projection
        return _independent(projection.factor, projection.norms / _RAW_MARGIN)

    def _update(self, absorber: Absorber, weights: Floats, dropped: Ints) -> Refit | None:
        """The full sample's result, with its effects shifted. None if that would be inaccurate."""
        data, before, _ = self.whole
        rows, sizes = gather(data, dropped), column_norms(before.factor)
        roots = 1.0 if self.weights is None else np.sqrt(self.weights[dropped, None])
        # An error in the effects enters the estimate squared, unless the columns nearly cancel.
        loose = absorber.iterates and self._well_conditioned
        # It enters a sandwich once, but averages out over the rows.
        slack = loose * _SLACK * max(len(data) / _FEW_ROWS, 1) ** 0.5
        effects, solved, unsolved = absorber.shift(
            dropped, rows * roots**2, before.norms / _RAW_MARGIN, slack * sizes
        )
        factor = None
        if self._well_conditioned:
            # The Gram matrix loses the dropped rows' products with their own new residuals.
            partners = np.vstack([roots * (rows - effects.at(dropped)), unsolved])
            factor = self._downdater.without(np.vstack([roots * rows, solved]), partners)
        pending: LevelEffects | None = effects
        if factor is None:
            data, pending = effects.take_from(data.copy("F")), None
            factor = triangle(data, np.sqrt(weights))
            # A wild value leaves its rounding in the other rows of its level.
            if (column_norms(factor) < 1e-3 * sizes).any() or (
                loose and not _independent(factor, sizes)
            ):
                return None
        projection = Projection(factor, self.layout, before.norms)
        return Refit(Reduced(data, projection, absorber), pending)

    def _absorb_again(self, weights: Floats, dropped: Ints) -> Refit:
        absorber, refit = Absorber(self.factors, weights, self.whole.absorber), None
        with suppress(NotConvergedError):
            refit = self._update(absorber, weights, dropped)
        if refit and refit.effects:
            return refit
        start = refit.reduced if refit else self._factorize(self.data, weights, None, absorber)
        return Refit(self._reduce_afresh(weights, start))

    @cached_property
    def tame(self) -> bool:
        """Whether no row dwarfs the others, so that a subset's loss of rank can be believed.

        Without a row that holds 1e20, the rest of its column would look like an emptied dummy.
        """
        return balancing_weights(self.data[:, :-1], self.weights) is None

    @cached_property
    def absorbing_work(self) -> float:
        """What solving for the effects adds to a refit and its scores, as in `Estimand.cost`."""
        absorber = self.whole.absorber if self.factors[1:] else None
        return absorber.work(self.data.shape[1]) if absorber else 0.0

    @cached_property
    def whole(self) -> Reduced:
        whole = self._reduce_afresh(self._live_weights(NO_ROWS))
        whole.projection.require_identification()
        return whole

    @cached_property
    def _downdater(self) -> Downdater:
        return Downdater(self.whole.projection.factor)

    def reduce(self, dropped: Ints) -> Reduced:
        """The regression without some rows. Raises if it is under-identified."""
        reduced = self.reduce_partly(dropped)
        reduced.projection.require_identification()
        return reduced

    def reduce_partly(self, dropped: Ints) -> Reduced:
        """As `reduce`, though the instruments may identify only some of the coefficients."""
        return self.refit(dropped).written_out()

    def refit(self, dropped: Ints) -> Refit:
        if not len(dropped):
            return Refit(self.whole)
        data, recoding = self.whole.data, self.whole.projection.recoding
        if self.factors and recoding is None:
            return self._absorb_again(self._live_weights(dropped), dropped)
        if not self.factors and 2 * len(dropped) < self.nobs:
            rows = gather(data, dropped)
            if self.weights is not None:
                rows *= np.sqrt(self.weights[dropped, None])
            factor = self._downdater.without(rows)
            if factor is not None:
                return Refit(Reduced(data, Projection(factor, self.layout, None, recoding), None))
        return Refit(self._reduce_afresh(self._live_weights(dropped)))
