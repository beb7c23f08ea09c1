"""The span and the separated rows of a likelihood with absorbed effects."""

from collections.abc import Sequence

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, ratio, zeroed
from zamrobust.models.algebra.qr import find_basis, triangle
from zamrobust.models.extremes.degenerate_fits import balancing_weights, require_same_rank
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.glm.newton_steps import Step
from zamrobust.models.glm.separation import KeptDesign, Separation
from zamrobust.models.groups.grouping import Grouping

# Separation is looked for once the inward moves are this small beside the outward ones.
_SETTLED = 0.05


class ConstantLevels:
    """Finds the levels in which only `marked` rows are left, from counts of the others."""

    def __init__(self, factors: Sequence[Grouping], marked: Bools) -> None:
        self._others = ~marked
        self._counts = [(factor, factor.sums(1.0 * self._others)) for factor in factors]

    def rows(self, gone: Ints) -> Ints:
        """The rows of such levels, once these distinct rows have gone."""
        found = NO_ROWS
        for factor, counts in self._counts:
            left = counts - np.bincount(factor.codes[gone], self._others[gone], factor.count)
            if len(levels := np.flatnonzero((left == 0) & (factor.sizes_without(gone) > 0))):
                found = np.union1d(found, np.setdiff1d(factor.rows_of(levels), gone))
        return found


def matching_totals(
    factors: Sequence[Grouping], weights: Floats, outcome: Floats, index: Floats
) -> Floats:
    """A Poisson index whose effects are shifted, a factor at a time, to fit each level's total.

    Newton's method needs a step for each factor of e by which a level's mean must fall.
    """
    seen, due = weights * outcome, weights * np.exp(np.where(weights > 0, index, 0))
    for factor in factors:
        scales = ratio(factor.sums(seen), factor.sums(due))
        scales[~(np.isfinite(scales) & (scales > 0))] = 1
        due *= scales[factor.codes]
        index = index + np.log(scales)[factor.codes]
    return index


class EffectSeparation(Separation):
    """A separating direction may now combine the regressors with any of the effects."""

    def __init__(self, regressors: Floats, sides: Floats, factors: Sequence[Grouping]) -> None:
        super().__init__(regressors, sides)
        self._factors = factors
        self._constant = [ConstantLevels(factors, sides == it) for it in (-1, 1) if it in sides]

    def varying(self, weights: Floats) -> Floats:
        """The weights, with zeros for the levels whose outcomes all lie on one boundary."""
        while True:
            gone = np.flatnonzero(weights == 0)
            rows = np.concatenate([NO_ROWS, *(levels.rows(gone) for levels in self._constant)])
            if not len(rows):
                return weights
            weights = zeroed(weights, rows)

    def _project(self, weights: Floats) -> KeptDesign:
        absorber, within = Absorber(self._factors, weights), self.regressors
        norms = np.sqrt(np.einsum("i,ij,ij->j", weights, within, within))
        # A second pass removes the first one's rounding, which could pass for variation.
        for _ in range(2):
            within = absorber.residualize(within)
            factor = triangle(within, np.sqrt(weights))
            basis = find_basis(factor, np.where(norms > 0, norms, self._norms))
            if not basis.fragile:
                break
        return KeptDesign(weights, basis, within, absorber)

    def span(self, weights: Floats) -> KeptDesign:
        span = self._project(weights)
        if span.basis.null.size:
            balancing = balancing_weights(self.regressors, weights)
            if balancing is not None:
                require_same_rank(span.basis.rank, self._project(balancing).basis.rank)
        return span

    def shown_by(self, span: KeptDesign, step: Step) -> KeptDesign | None:
        """Newton's step, less its fit on the rows that stay put, must move no row inwards."""
        change = np.where(span.weights > 0, step.change, 0)
        suspects = self._outward(change, _SETTLED)
        if suspects is None:
            return None
        rest = self.span(np.where(suspects, 0, span.weights))
        for _ in range(2):
            change = change - rest.fitted(change)
        outwards = np.where(suspects, self.sides * change, 0)
        most = outwards.max()
        if most < 1e-3 or outwards.min() < -1e-9 * most:
            return None
        return self.span(self.varying(np.where(outwards > 1e-6 * most, 0, span.weights)))

    def search(self, span: KeptDesign, scores: Floats) -> None:
        """The linear programme would need the dummies, so such a refit counts as a failure."""
