"""Cluster jackknife errors (CRV3) for least squares: a multiple of Σ(b₍g₎ − b)².

Each b₍g₎ is a downdate, unless so many absorbed effects cross the clusters that refits are cheaper.
"""

from contextlib import suppress

import numpy as np

from zamrobust.arrays import Floats, Ints, weigh
from zamrobust.errors import DegenerateFitError, NotEstimableError, UnsupportedModelError
from zamrobust.models.algebra.qr import row_products
from zamrobust.models.covariance import TERM_SIGNS, require_variance
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.block_scores import BlockScores
from zamrobust.models.linear.factorised_regression import Reduced, Regression
from zamrobust.models.linear.left_out.each_unit import EachUnit
from zamrobust.models.linear.left_out.without_groups import WithoutGroups, without_groups
from zamrobust.models.linear.linear_solution import LinearSolution, LinearSubsample
from zamrobust.models.row_arrays import row_array

# With effects that cross the clusters: the work, as in `Estimand.cost`, past which one variance is
# refused, and the entries (800 MB) past which their dummies are not written out.
_MOST_WORK, _MOST_ENTRIES = 2e10, 1e8


class JackknifePlan:
    """Whether one model's clusters are downdated or refitted."""

    def __init__(self, model: Regression, clusters: Grouping) -> None:
        self.clusters, self.each = clusters, EachUnit(model, clusters)
        (nobs, own), crossed = model.data.shape, self.each.crossed
        refits = clusters.count * (nobs * own * (2 + 4 * len(model.factors)) + 2e5)
        too_wide = nobs * self.each.width > _MOST_ENTRIES
        self.refits = bool(crossed and (too_wide or refits < self.each.cost))
        self.cost = float(refits if self.refits else self.each.cost)
        if crossed and self.cost > _MOST_WORK:
            raise UnsupportedModelError(
                f"CRV3 errors would take too long here: {self.each.n_dummies:,} absorbed levels "
                f"cross the {clusters.count:,} clusters of {clusters.name}, so each cluster needs "
                "a refit of its own. Use ordinary clustered errors."
            )


class Jackknife:
    """The fit of a subsample, and then without each cluster too."""

    def __init__(self, subsample: LinearSubsample, plan: JackknifePlan) -> None:
        model, dropped, reduced = subsample.model, subsample.dropped, subsample.refit.written_out()
        self._model, self._plan, self._dropped = model, plan, dropped
        self._projection = reduced.projection
        unsolved = plan.clusters.sums(model.kept_weights(dropped)) > 0
        self._downdates: list[WithoutGroups] = []
        if not plan.refits:
            self._coordinates = plan.each.coordinates(reduced, dropped)
            self._downdates = list(without_groups(self._coordinates, self._coordinates.blocks()))
        for part in self._downdates:
            unsolved[part.groups] &= part.unsolved
        self._refitted = {int(at): self._refit(at).projection for at in np.flatnonzero(unsolved)}

    def _refit(self, cluster: int | np.integer) -> Reduced:
        rows = np.union1d(self._dropped, np.flatnonzero(self._plan.clusters.codes == cluster))
        return self._model.reduce_partly(rows)

    def moves(self, contrasts: Floats) -> Floats:
        """A line for each contrast: its change without each cluster, or NaN if one is essential."""
        moves = np.zeros((len(contrasts), self._plan.clusters.count))
        if self._downdates:
            directions = self._coordinates.directions(contrasts)
            for part in self._downdates:
                moves[:, part.groups] = part.moves(directions)
        estimates = contrasts @ self._projection.coefficients
        for cluster, projection in self._refitted.items():
            moves[:, cluster] = np.nan
            for line, contrast in enumerate(contrasts):
                with suppress(NotEstimableError):
                    moves[line, cluster] = projection.estimates(contrast[None])[0] - estimates[line]
        return moves

    def scores(self, contrast: Floats, moves: Floats) -> Floats:
        """Σ moves[g] times each row's score in the fit without cluster g, for rows outside g."""
        codes, weights = self._plan.clusters.codes, self._model.weights
        scores: Floats = np.zeros(len(codes))
        if self._downdates:
            rows = self._coordinates.unweighted_rows
            columns, residuals = rows[:, :-1], rows[:, -1]
            (direction,) = self._coordinates.directions(contrast[None])
            shifts, pulls = np.empty((2, len(moves), len(direction)))
            for part in self._downdates:
                shifts[part.groups] = part.shifts
                pulls[part.groups] = np.where(part.unsolved[:, None], 0, part.pulls(direction))
            pulls *= moves[:, None]
            scores = residuals * (columns @ pulls.sum(axis=0))
            if len(shifts) < columns.shape[1]:
                scores -= row_products(columns, pulls.T, shifts.T)
            else:
                scores -= np.einsum("ij,ij->i", columns @ (pulls.T @ shifts), columns)
            own_pull = np.einsum("ij,ij->i", columns, pulls.take(codes, axis=0))
            own_shift = np.einsum("ij,ij->i", columns, shifts.take(codes, axis=0))
            scores = weigh(scores - own_pull * (residuals - own_shift), weights)
        for cluster in self._refitted:
            data, projection, _ = self._refit(cluster)
            block = BlockScores(data, weights, projection, projection.direction(contrast))
            scores += np.where(codes == cluster, 0, moves[cluster] * block.contributions)
        return scores


def jackknife_covariance(
    parts: list[Jackknife], factors: tuple[float, ...], first: Floats, second: Floats
) -> Floats:
    """The covariance of two sets of contrasts. A third term is that of two clusterings' overlap."""
    terms = zip(parts, factors, TERM_SIGNS, strict=False)
    return np.asarray(sum(s * f * it.moves(first) @ it.moves(second).T for it, f, s in terms))


class JackknifeSubsample(LinearSubsample):
    """The contrasts also share the fits without each cluster."""

    def __init__(self, model: Regression, dropped: Ints, plans: list[JackknifePlan]) -> None:
        super().__init__(model, dropped)
        self._plans = plans

    @row_array
    def jackknives(self) -> list[Jackknife]:
        """One for each term of the covariance."""
        return [Jackknife(self, plan) for plan in self._plans]

    def solve(self, contrast: Floats) -> "JackknifeSolution":
        return JackknifeSolution(self, contrast)


class JackknifeSolution(LinearSolution):
    _subsample: JackknifeSubsample

    def _find_variance(self, contributions: Floats) -> None:
        self._adjustment = self._adjust(self.projection.basis.rank)
        self.dof, self.curvature = self._adjustment.dof, self._adjustment.factors[0]
        classical = self.projection.residual_squares * float(self._direction @ self._direction)
        variance = self.covariance_matrix(self._contrast[None])[0, 0]
        if np.isnan(variance):
            raise DegenerateFitError(
                "CRV3 errors are undefined: without one of the clusters, the estimate is not "
                "identified. Use ordinary clustered errors."
            )
        self.variance = require_variance(variance, classical / self.model.nobs)

    @property
    def _parts(self) -> list[Jackknife]:
        return self._subsample.jackknives

    def covariance_matrix(self, contrasts: Floats) -> Floats:
        return jackknife_covariance(self._parts, self._adjustment.factors, contrasts, contrasts)

    def covariances(self, contrasts: Floats) -> Floats:
        own = self._contrast[None]
        return jackknife_covariance(self._parts, self._adjustment.factors, contrasts, own)[:, 0]

    def _variance_derivatives(self) -> Floats:
        scores = np.zeros(self.model.nobs)
        if not self.has_se:
            return scores
        terms = zip(self._parts, self._adjustment.factors, TERM_SIGNS, strict=False)
        for part, factor, sign in terms:
            moves = part.moves(self._contrast[None])[0]
            change = part.scores(self._contrast, moves) - moves.sum() * self.estimate_scores
            scores += 2 * sign * factor * change
        return scores
