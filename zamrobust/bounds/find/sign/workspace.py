"""The factorisations that one audit's proofs of sign and significance share."""

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.bounds.check.sign.coordinates import KeptSquares
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance
from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression
from zamrobust.bounds.find.sign.cell_choice import absorbs
from zamrobust.bounds.find.sign.whitening import kept_squares
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.units import Units

# Each holds a few numbers for every row, so only the latest are kept.
_KEPT_GEOMETRIES, _KEPT_COORDINATES = 3, 2
# The ratio of two counts that the same coordinates suit.
_NEAR = 1.15


class Workspace:
    def __init__(self, regression: WeightedRegression) -> None:
        self.regression = regression
        self._covariances: dict[tuple[float | None, bool], PartialCovariance] = {}
        self._geometries: list[tuple[Ints, Geometry]] = []
        self._coordinates: list[tuple[KeptSquares, int, bool]] = []

    @classmethod
    def of(cls, estimand: LinearEstimand, units: Units) -> "Workspace":
        return cls(WeightedRegression.of(estimand, units))

    def covariance(self, null: float | None, ample: bool) -> PartialCovariance:
        """That of `PairClaim`. If `ample`, more absorbed effects may become columns."""
        absorb = absorbs(self.regression.factors, len(self.regression.outcome), ample)
        if (null, absorb) not in self._covariances:
            self._covariances[null, absorb] = PairClaim(self.regression, null).covariance(absorb)
        return self._covariances[null, absorb]

    def geometry(self, covariance: PartialCovariance, codes: Ints) -> Geometry:
        """The covariance's controls with these cells."""
        for known, geometry in self._geometries:
            if geometry.refines is covariance.exact and np.array_equal(known, codes):
                return geometry.copy()
        geometry = covariance.exact.refined(codes)
        if geometry.refines:
            self._geometries = [*self._geometries[1 - _KEPT_GEOMETRIES :], (codes, geometry)]
        return geometry.copy()

    def kept_squares(self, geometry: Geometry, count: int, crowded: bool = False) -> KeptSquares:
        """In coordinates that suit about `count` deletions."""
        for kept, own_count, own_crowded in reversed(self._coordinates):
            near = max(count, own_count) <= _NEAR * min(count, own_count)
            if near and crowded == own_crowded and geometry.has_basis_of(kept.coordinates.geometry):
                return kept
        del self._coordinates[: 1 - _KEPT_COORDINATES]
        self._coordinates.append((kept_squares(geometry, count, crowded), count, crowded))
        return self._coordinates[-1][0]
