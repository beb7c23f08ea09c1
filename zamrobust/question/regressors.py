"""A fit's regressors, for quantities that average over its rows."""

from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import UnsupportedModelError
from zamrobust.formula.rebuilding import NamedColumns
from zamrobust.models.base import Model
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.groups.grouping import Grouping
from zamrobust.question.fitted import Fitted


def row_weights(model: Model) -> Floats:
    return np.ones(model.nobs) if model.weights is None else model.weights


class Regressors:
    """The design of the smallest model that estimates the coefficients at `columns`.

    Other dummies may be absorbed in it, as `factors`. `what` names the claim in an error.
    """

    def __init__(self, fitted: Fitted, columns: Ints, what: str) -> None:
        self.model, own = fitted.model.covering(np.isin(np.arange(len(fitted.names)), columns))
        if not hasattr(self.model, "regressors"):
            raise UnsupportedModelError(
                f"{what} needs a regression whose rows are in memory. It is not supported on a "
                "Dask frame or for an estimator of your own, but an expression of the "
                "coefficients is."
            )
        self.matrix: Floats = self.model.regressors
        self.names = [fitted.names[at] for at in own]
        self.places = np.searchsorted(own, columns)
        """Where the `columns` are in `matrix`."""
        self.factors: tuple[Grouping, ...] = getattr(self.model, "factors", ())

    @cached_property
    def _absorber(self) -> Absorber:
        return Absorber(self.factors, np.ones(len(self.matrix)))

    def rebuilt(self, columns: NamedColumns, place: int) -> Floats:
        """A column, built again from the frame. Raises unless it is the fit's, up to effects."""
        name = self.names[place]
        built = columns.matrix([name], {})[:, 0]
        gap: Floats = built - self.matrix[:, place]
        allowed = 1e-6 * np.linalg.norm(built)
        if self.factors and allowed < np.linalg.norm(gap) < np.inf:
            gap, allowed = self._absorber.residualize(gap[:, None]), 100 * allowed
        if not np.linalg.norm(gap) <= allowed:
            raise UnsupportedModelError(
                f"The column {name!r} cannot be rebuilt from the frame. The frame may have changed "
                "since the fit, or the term is formulaic's own: a spline, an orthogonal "
                "polynomial, or a coding other than plain dummies."
            )
        return built
