"""The score change: how far the clusters' scores can be from the anchor's."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.eigenvalues import root_of_largest
from zamrobust.bounds.check.significance.gram_bound import largest_squares
from zamrobust.bounds.check.significance.intercept_scores import intercept_scores
from zamrobust.bounds.check.significance.shifts import RefitShifts, Shift
from zamrobust.models.algebra.qr import weighted_gram
from zamrobust.models.groups.partition import Partition

Products = list[tuple[Floats, Floats]]
"""Σ bound · values, where each bound depends on the distance."""


def given(products: Products, at: int) -> Floats:
    """The sum, with the bounds at one point of the grid."""
    return np.asarray(sum(bound[at] * values for bound, values in products))


class ScoreChange:
    """u − m = X + U + Y: what the changed rows carry, and what slopes and intercepts move.

    `term` is the clustering's place in the sandwich. If `directed`, U uses the shifts' directions.
    """

    def __init__(
        self, refit: RefitShifts, term: int, points: Sequence[int], directed: bool
    ) -> None:
        self._refit, self._term, self._points, self._directed = refit, term, points, directed
        self._expansion = expansion = refit.expansion
        units, self._clusters = expansion.kinds.units, expansion.kinds.clusterings[term]
        self._whole = not self._clusters.straddles(units).any()
        """Whether each cluster lies in one unit."""
        self._pieces = units.pieces(self._clusters)
        self._owners = self._pieces.within(units)
        self._homes = self._pieces.within(self._clusters)
        a, x = refit.instrument.vector, refit.regressor.vector
        self._shares = self._clusters.sums(expansion.kept * a * x)
        """d."""
        if not self._whole:
            self._shares = self._shares - self._shares.mean()
        self._squares = largest_squares(self._clusters, expansion.rows)
        self._radii = refit.instrument.radius * refit.radius

    def length(self) -> Floats:
        """A bound on ‖u − m‖."""
        refit, distance = self._refit, self._expansion.distance
        signs = 1 - 2 * self._expansion.kept
        carried = self._pieces.sums(signs * refit.instrument.vector * refit.residual.vector)
        widths, (product, rest) = self.widths(), self.product_and_rest()
        steady = self.linear() + product

        def of_whole_clusters(at: int) -> Floats:
            most = np.abs(carried) + given(widths, at)
            return np.sqrt(steady**2 + distance.changed_sum(self._owners.sums(most**2)))

        def of_pieces(at: int) -> Floats:
            width, size = given(widths, at), self._homes.spread(given(self.sizes, at))
            ends = (carried + width).clip(0), (carried - width).clip(max=0)
            direct = np.sqrt(distance.squared_sums(self._homes, self._costs, *ends))
            crossed = distance.changed_sum(self._owners.sums((np.abs(carried) + width) * size))
            return np.sqrt(direct**2 + 2 * np.minimum(direct * steady, crossed) + steady**2)

        bound_given = of_whole_clusters if self._whole else of_pieces
        slopes = self._expansion.least_over(self._points, bound_given)
        return np.asarray(slopes + rest + refit.rounding)

    def product_and_rest(self) -> tuple[Floats, Floats]:
        """Bounds on the product in U and on ‖Y‖, or else 0 and the whole product with ‖Y′‖."""
        refit, clustering = self._refit, (self._term, self._points, self._whole)
        product, rest = self.product(), intercept_scores(refit, *clustering)
        # In loose cells, the slopes and the intercepts can move far and nearly cancel.
        if not self._expansion.kinds.loose.any():
            return product, rest
        together = refit.instrument.whole * refit.of_error(lambda shift: shift.whole)
        together += intercept_scores(refit, *clustering, products=False)
        apart = product + rest <= together
        return product * apart, np.where(apart, rest, together)

    @cached_property
    def _costs(self) -> Floats:
        return self._expansion.distance.split(self._owners.codes)

    def _linear_terms(self, parts: Partition, rows: Floats | float, shares: Floats) -> Products:
        """For each part, a bound on Σ a·z′δ + ẽ·z′γ over the marked `rows`, plus Δ·share."""
        refit, expansion = self._refit, self._expansion
        a, x, e = refit.instrument, refit.regressor, refit.residual

        def lengths(shift: Shift) -> Floats:
            if parts.groups is None:
                return np.abs(rows * shift.vector) * expansion.lengths
            return parts.lengths(rows * shift.vector, expansion.rows)

        of_a = lengths(a)
        return [
            (refit.radius, of_a),
            (a.radius, lengths(e)),
            (a.radius * refit.move, of_a if x is a else lengths(x)),
            (refit.move, np.abs(shares)),
        ]

    def widths(self) -> Products:
        """For each piece that changes, how far its term in X can be from its Σ ±a·e."""
        pieces, a, x = self._pieces, self._refit.instrument, self._refit.regressor
        terms = self._linear_terms(pieces, 1.0, pieces.sums(a.vector * x.vector))
        if not self._whole:
            return terms
        terms.append((self._radii, largest_squares(pieces, self._expansion.rows)))
        # A cluster that goes whole loses its score, whatever has shifted.
        restored = pieces.pick(1 - self._expansion.kept)
        return [(bound, values * restored) for bound, values in terms]

    @cached_property
    def sizes(self) -> Products:
        """For each cluster, a bound on its entry of U."""
        linear = self._linear_terms(self._clusters, self._expansion.kept, self._shares)
        return [*linear, (self._radii, self._squares)]

    def linear(self) -> Floats:
        """A bound on the length of the terms of U that are linear in each shift."""
        refit = self._refit
        a, x, e = refit.instrument, refit.regressor, refit.residual
        of_a, of_e = self._gram(a), self._gram(e)
        of_x = of_a if x is a else self._gram(x)

        def image(shift: Shift, gram: Floats) -> Floats:
            return shift.image(gram) if self._directed else root_of_largest(gram) * shift.radius

        by_estimate = root_of_largest(of_a) * x.radius + root_of_largest(of_x) * a.radius
        by_estimate += np.linalg.norm(self._shares)
        return image(e, of_a) + image(a, of_e) + refit.move * by_estimate

    def _gram(self, shift: Shift) -> Floats:
        """Of the clusters' sums of vector·z over the anchor's kept rows."""
        rows, vector = self._expansion.rows, self._expansion.kept * shift.vector
        if self._clusters.groups is None:
            return weighted_gram(rows, vector**2)
        sums = self._clusters.products(vector, rows)
        return sums.T @ sums

    def product(self) -> Floats:
        """A bound on the length of the term of U that multiplies the two slopes' shifts."""
        expansion, squares = self._expansion, self._squares
        if self._whole:
            squares = squares * self._clusters.pick(expansion.kept)
        return np.asarray(self._radii * np.sqrt(squares.max() * (1 + expansion.moving_coupling**2)))
