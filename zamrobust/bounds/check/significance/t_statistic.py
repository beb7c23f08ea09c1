"""A t statistic as three residual vectors: a, x and r."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance
from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression
from zamrobust.models.algebra.qr import column_norms
from zamrobust.models.covariance import Covariance
from zamrobust.models.groups.partition import Partition


class TTest:
    """A coefficient, its null and its kind of standard error.

    `terms` has the codes of each clustering in the sandwich. Without any, each row is a cluster.
    """

    def __init__(
        self,
        regression: WeightedRegression,
        null: float,
        terms: Sequence[Ints] = (),
        *,
        classical: bool = False,
        leverage_power: int = 0,
    ) -> None:
        self.null, self.classical, self.leverage_power = null, classical, leverage_power
        rows = len(regression.outcome)
        self.clusterings = [Partition.by_label(rows, codes[regression.rows]) for codes in terms]
        self.clusterings = self.clusterings or [Partition(rows)]
        self.instruments = regression.instruments
        self.several = len(self.instruments) > 1
        self.regression = _just_identified(regression) if self.several else regression
        """With one instrument, which is the fitted first stage if the model has several."""
        nulls = [null, None] if regression.is_iv else [null]
        self.pairs = [PairClaim(self.regression, each) for each in nulls]
        """The reduced form, and in IV the first stage."""

    @classmethod
    def of(cls, regression: WeightedRegression, null: float, errors: Covariance) -> "TTest":
        terms, power = [term.codes for term in errors.terms], errors.leverage_power
        return cls(regression, null, terms, classical=errors.classical, leverage_power=power)


def _just_identified(regression: WeightedRegression) -> WeightedRegression:
    raw = np.column_stack([*regression.instruments, regression.regressor])
    weighted, controls = raw * regression.root_weights[:, None], regression.controls()
    net = controls.partial_out(controls.cells, weighted, np.zeros(raw.shape[1]), nonzero=False)
    scale = column_norms(weighted[:, :-1]).clip(np.finfo(float).tiny)
    # An instrument that the controls span has no part in the first stage.
    slopes = np.linalg.lstsq(net.residuals[:, :-1] / scale, net.residuals[:, -1], rcond=1e-9)[0]
    single = copy(regression)
    single.instruments = [raw[:, :-1] @ (slopes / scale)]
    return single


class TStatistic:
    """The residuals a, x and r on the controls, of unit length, with a′r > 0 and a′x > 0.

    `covariances` are those of `test.pairs`. `absorb` says how they treat the largest factor.
    """

    def __init__(self, test: TTest, covariances: Sequence[PartialCovariance], absorb: bool) -> None:
        model = test.regression
        require([each.source for each in covariances] == test.pairs)
        require(all(each.controls is model.controls(absorb) for each in covariances))
        self.test, self.units, self.reduced_form = test, model.units, covariances[0]
        self.geometry = self.reduced_form.exact
        self.instrument, self.outcome = np.ascontiguousarray(self.geometry.residuals.T)
        self.regressor = self.instrument
        geometries = [each.exact for each in covariances]
        if model.is_iv:
            self.regressor = np.ascontiguousarray(geometries[1].residuals[:, 1])
        self.wide_geometry: Geometry | None = None
        """Of the controls and all the instruments, if there are several."""
        if test.several:
            controls = model.controls_with(test.instruments, absorb)
            column = (model.regressor * model.root_weights)[:, None]
            self.wide_geometry = Geometry.of(controls, model.units, column, np.zeros(1))[0]
            geometries.append(self.wide_geometry)
        self.rounding = sum(geometry.rounding for geometry in geometries)
        """Exceeds the relative errors of the three vectors."""
        # Rounding must not have decided which way the vectors point.
        require(self.instrument @ self.outcome > 4 * self.rounding)
