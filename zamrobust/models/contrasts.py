"""Several contrasts of one model, and their covariance, from one refit.

This works for any model, since a variance is a quadratic form in the contrast. A model makes it
cheap with a `Subsample` of its own, and with `BaseSolution.covariances`.
"""

from functools import cached_property

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.models.base import BaseSolution, Estimand, Model, Subsample
from zamrobust.models.row_arrays import HoldsRowArrays, row_array


class Contrasts:
    """The rows of `matrix`, each a contrast of the model's coefficients."""

    def __init__(self, model: Model, matrix: Floats) -> None:
        self.model, columns = model.covering(np.asarray(matrix.any(axis=0)))
        self.given, self.matrix = matrix, matrix[:, columns]
        """In terms of the given model's coefficients, and of `self.model`'s."""

    def __len__(self) -> int:
        return len(self.matrix)

    def estimand(self, weights: Floats) -> Estimand:
        """A weighted sum of the contrasts, as an estimand of its own."""
        return self.model.estimand(weights @ self.matrix)

    def without(self, dropped: Ints = NO_ROWS) -> "JointFit":
        return JointFit(self, dropped)


class JointFit(HoldsRowArrays):
    """The contrasts without some rows. Each part is computed on demand, and raises as `solve`."""

    def __init__(self, contrasts: Contrasts, dropped: Ints) -> None:
        self.contrasts, self.dropped = contrasts, dropped

    @row_array
    def subsample(self) -> Subsample:
        return self.contrasts.model.without(self.dropped)

    def estimates_of(self, weights: Floats) -> Floats:
        """The estimates of weighted sums of the contrasts, one to a line."""
        return self.subsample.estimates(weights @ self.contrasts.matrix)

    @cached_property
    def estimates(self) -> Floats:
        return self.estimates_of(np.eye(len(self.contrasts)))

    def along(self, weights: Floats) -> BaseSolution:
        """A weighted sum of the contrasts, with its variance and scores."""
        return self.subsample.solve(weights @ self.contrasts.matrix)

    @row_array
    def solutions(self) -> list[BaseSolution]:
        """One for each contrast."""
        return [self.along(weights) for weights in np.eye(len(self.contrasts))]

    def covariances(self, solution: BaseSolution, weights: Floats, others: Floats) -> Floats:
        """The covariance of `solution`, which is `along(weights)`, with each line of `others`.

        It is NaN where a standard error is missing.
        """
        if not solution.has_se:
            return np.full(len(others), np.nan)
        known = solution.covariances(others @ self.contrasts.matrix)
        if known is not None:
            return known
        return np.array([self._between(solution, weights, self.along(w), w) for w in others])

    def _between(self, a: BaseSolution, of_a: Floats, b: BaseSolution, of_b: Floats) -> float:
        """Their correlation ρ, from Var(a/se + b/2se) = 1.25 + ρ, which is positive even at −1."""
        if not (a.has_se and b.has_se):
            return np.nan
        return (self.along(of_a / a.se + of_b / (2 * b.se)).variance - 1.25) * a.se * b.se

    @cached_property
    def covariance(self) -> Floats:
        """The contrasts' covariance matrix; NaN for one that has no standard error."""
        solutions, units = self.solutions, np.eye(len(self.contrasts))
        matrix = np.diag([each.variance for each in solutions])
        for at, each in enumerate(solutions[1:], start=1):
            line = each.covariances(self.contrasts.matrix[:at]) if each.has_se else None
            if line is None:
                line = np.array(
                    [self._between(each, units[at], solutions[to], units[to]) for to in range(at)]
                )
            matrix[at, :at] = matrix[:at, at] = line
        return matrix
