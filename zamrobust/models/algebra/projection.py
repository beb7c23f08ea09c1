"""Two-stage least squares on the small factor of the data. OLS is the case Z = X.

Every per-row quantity is `data @ recipe`, where a recipe is a vector of coefficients on the
data's columns. So the same algebra serves data in memory and in partitions.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import DegenerateFitError, NotEstimableError
from zamrobust.models.algebra.qr import RANK_TOLERANCE, RecodedBasis, column_norms, find_basis


class Layout(NamedTuple):
    """Which columns of the data play which role."""

    regressors: Ints
    instruments: Ints | None
    """Exogenous regressors and excluded instruments; None for OLS."""
    outcome: int

    @classmethod
    def of(cls, n_regressors: int, endogenous: Ints, n_excluded: int) -> "Layout":
        """For data laid out as regressors, then excluded instruments, then the outcome."""
        outcome = n_regressors + n_excluded
        instruments = np.delete(np.arange(outcome), endogenous) if len(endogenous) else None
        return cls(np.arange(n_regressors), instruments, outcome)


class Projection:
    """The solved normal equations, given any `factor` with factor′factor = data′W data.

    With a `recoding`, those data are the model's own times that matrix. Recipes then apply to the
    recoded data, while `basis`, `coefficients` and contrasts stay in the model's terms.
    """

    def __init__(
        self,
        factor: Floats,
        layout: Layout,
        norms: Floats | None = None,
        recoding: Floats | None = None,
    ) -> None:
        self.factor, self.layout, self.recoding = factor, layout, recoding
        self.norms = norms = column_norms(factor) if norms is None else norms
        regressors, instruments = layout.regressors, layout.instruments
        projected = factor[:, regressors]
        if instruments is not None:
            first = find_basis(factor[:, instruments], norms[instruments])
            self.instrument_basis = self._embed(first.transform, instruments)
            """Recipes for an orthonormal basis of the instruments."""
            instrument_axes = factor @ self.instrument_basis
            projected = instrument_axes @ (instrument_axes.T @ projected)
        self.basis = self.span = find_basis(projected, norms[regressors])
        """`span` is the basis in terms of the factor's own columns."""
        self.structural = self._embed(self.basis.transform, regressors)
        """Recipes for the regressors, in coordinates that make their fitted values orthonormal."""
        self.fitted = self.structural
        """Recipes for those first-stage fitted values."""
        self.ranks = [self.basis.rank]
        """The rank of the regressors, then that of any instruments."""
        if instruments is not None:
            self.fitted = self.project(self.structural)
            if self.basis.null.size:
                self.ranks = [find_basis(factor[:, regressors], norms[regressors]).rank]
            self.ranks.append(first.rank)
        self.coefficients = np.zeros(len(regressors))
        self.residual = np.zeros(factor.shape[1])
        self.residual[layout.outcome] = 1
        # The second step refines the first, which large offsets in both x and y would spoil.
        axes = (factor @ self.fitted).T
        for _ in range(2):
            step = axes @ (factor @ self.residual)
            self.coefficients += self.basis.transform @ step
            self.residual -= self.structural @ step
        if recoding is not None:
            own = recoding[np.ix_(regressors, regressors)]
            self.basis = RecodedBasis.of(self.span, own)
            self.coefficients = -recoding[regressors] @ self.residual

    def _embed(self, transform: Floats, columns: Ints) -> Floats:
        recipes = np.zeros((self.factor.shape[1], transform.shape[1]))
        recipes[columns] = transform
        return recipes

    @property
    def collinear(self) -> bool:
        """Whether the regressors, or the instruments, have a redundant column."""
        regressors, instruments, _ = self.layout
        return sum(self.ranks) < len(regressors) + (0 if instruments is None else len(instruments))

    def require_identification(self) -> None:
        """Raise unless the instruments determine every coefficient that the regressors would."""
        if self.basis.rank < self.ranks[0]:
            raise NotEstimableError(
                "The model is under-identified: the excluded instruments are too few, or do not "
                "move every endogenous regressor."
            )

    def project(self, recipes: Floats) -> Floats:
        """Recipes for the projection of `data @ recipes` on the instruments."""
        axes = self.factor @ self.instrument_basis
        return np.asarray(self.instrument_basis @ (axes.T @ (self.factor @ recipes)))

    @cached_property
    def residual_squares(self) -> float:
        """Raises if the residuals are zero or undetermined, as there is then no standard error."""
        self.require_identification()
        squares = float(np.square(self.factor @ self.residual).sum())
        if squares <= (RANK_TOLERANCE * self.norms[self.layout.outcome]) ** 2:
            raise DegenerateFitError(
                "The regressors fit the outcome exactly (or the outcome is constant), so there "
                "is no standard error."
            )
        return squares

    def estimates(self, contrasts: Floats) -> Floats:
        for contrast in contrasts:
            self.basis.require(contrast)
        return np.asarray(contrasts @ self.coefficients)

    def direction(self, contrast: Floats) -> Floats:
        """The contrast in the basis's coordinates. Its squared length is c′(X̂′WX̂)⁻¹c."""
        self.basis.require(contrast)
        if isinstance(self.basis, RecodedBasis):
            contrast = contrast @ self.basis.recoding
        return np.asarray(contrast @ self.span.transform)
