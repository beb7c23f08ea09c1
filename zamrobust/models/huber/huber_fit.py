"""All the coefficients of a Huber regression, on the rows that have weight."""

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import DegenerateFitError, NotEstimableError
from zamrobust.models.algebra.projection import Layout, Projection
from zamrobust.models.algebra.qr import RANK_TOLERANCE, triangle, weighted_gram
from zamrobust.models.extremes.degenerate_fits import require_true_rank
from zamrobust.models.huber.huber_newton import QUARTILE, minimize
from zamrobust.models.row_arrays import HoldsRowArrays, row_array


class HuberFit(HoldsRowArrays):
    """All coefficients without some rows. It starts from least squares, as statsmodels does."""

    def __init__(self, data: Floats, weights: Floats, tuning: float, dropped: Ints) -> None:
        """`data` holds the regressors, then the outcome. The `dropped` rows have weight zero."""
        self.weights, self.dropped, self.nobs = weights, dropped, len(data) - len(dropped)
        self.keep = keep = weights > 0
        if not keep.any():
            raise NotEstimableError("No row with weight is left.")
        layout = Layout.of(data.shape[1] - 1, NO_ROWS, 0)
        self.projection = projection = Projection(triangle(data, np.sqrt(weights)), layout)
        require_true_rank(projection.basis.rank, data[:, :-1], weights)
        self._data = data
        self.residuals = data @ projection.residual
        self.coefficients = projection.coefficients
        self.median = self.cutoff = 0.0
        """Both stay zero if the scale is: the fit is then its limit as the scale shrinks."""
        self.clipped, self.inliers = 0 * self.residuals, keep
        if np.linalg.norm(self.residuals[keep]) > RANK_TOLERANCE * projection.norms[-1]:
            self._downweight_outliers(tuning)
        self.hessian = weighted_gram(self.axes.T, np.where(self.inliers, 1.0, 1e-12) * weights)

    def _downweight_outliers(self, tuning: float) -> None:
        move, cutoff, zero_scale = minimize(self.axes, self.residuals, self.weights, tuning)
        self.residuals -= move @ self.axes
        self.clipped = np.clip(self.residuals, -cutoff, cutoff)
        self.inliers = np.abs(self.residuals) <= cutoff
        if zero_scale:
            # In the limit the inliers are fitted exactly.
            exact = self.inliers & self.keep
            move += np.linalg.lstsq(self.axes.T[exact], self.residuals[exact], rcond=None)[0]
        else:
            self.median, self.cutoff = cutoff * QUARTILE / tuning, cutoff
        self.coefficients = self.coefficients + self.projection.basis.transform @ move

    def require_scale(self) -> None:
        if not self.cutoff:
            self.projection.residual_squares  # noqa: B018 (raises on a perfect fit)
            raise DegenerateFitError(
                "Huber's scale is zero: more than half of the rows are fitted exactly."
            )

    @row_array
    def axes(self) -> Floats:
        """The design in coordinates that are orthonormal on the kept rows, one to a line."""
        return np.asarray(self.projection.fitted.T @ self._data.T)
