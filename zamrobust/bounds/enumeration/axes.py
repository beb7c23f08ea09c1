"""A linear estimand in orthonormal coordinates, with a bound on their rounding error."""

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.check.sign.collinearity import collinear_by_row
from zamrobust.errors import DegenerateFitError
from zamrobust.models.algebra.qr import find_basis
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.left_out.coordinates import Coordinates
from zamrobust.models.linear.linear_model import LinearEstimand, LinearModel


class Axes(Coordinates):
    """The regression with one factor at most absorbed, and the others written as dummies."""

    def __init__(self, model: LinearModel, groups: Grouping | None, contrast: Floats) -> None:
        super().__init__(model, groups)
        self.direction = self.projection.direction(contrast)
        length = np.sqrt(self.projection.residual_squares)
        errors = rounding() * model.whole.projection.norms @ np.abs(self.recipes)
        self.precision = max(
            errors[:-1].max(),
            errors[-1] / length,
            1e-13 * np.sqrt(model.nobs),
        )
        """Relative rounding error of the columns."""

    @classmethod
    def of(
        cls, estimand: LinearEstimand, groups: Grouping | None, absorb: Grouping | None
    ) -> "Axes | None":
        """None if absorbing this factor would change the regression, or if its rank is in doubt."""
        model = estimand.model
        if model.factors != ((absorb,) if absorb else ()):
            model = model.absorbing_only(absorb)
        padding = (0, model.n_params - len(estimand.contrast))
        try:
            axes = cls(model, groups, np.pad(estimand.contrast, padding))
        except DegenerateFitError:
            return None
        sure = all(_rank_is_sure(model, part) for part in model.layout[:2] if part is not None)
        return axes if sure and _ranks(model) == _ranks(estimand.model) else None


def _rank_is_sure(model: LinearModel, columns: Ints) -> bool:
    """Whether no subset of the rows measures a direction that the whole sample discards."""
    projection = model.whole.projection
    factor = projection.factor[:, columns]
    _, null, norms = find_basis(factor, projection.norms[columns])
    rows = slice(None) if model.weights is None else model.weights > 0
    cells = model.factors[0].codes + 1 if model.factors else np.zeros(model.nobs, dtype=np.intp)

    def terms(at: int) -> tuple[Floats, Floats]:
        values = model.data[rows, columns[at]] / norms[at]
        return values, np.abs(values)

    return collinear_by_row(factor / norms, null, terms, cells[rows])


def _ranks(model: LinearModel) -> list[int]:
    return [rank + model.whole.absorbed for rank in model.whole.projection.ranks]
