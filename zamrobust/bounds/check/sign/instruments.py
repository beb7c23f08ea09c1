"""The instrument lemma: the sign of two-stage least squares with several instruments."""

from dataclasses import dataclass, field

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.claims import Conjunction
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance, Relaxation
from zamrobust.bounds.check.sign.regression import SignClaim
from zamrobust.models.algebra.qr import column_norms


def weighted_columns(claim: SignClaim) -> tuple[Floats, Floats]:
    """The instruments, x and y − null·x, and the lengths of the terms that each was formed from."""
    model = claim.regression
    columns = np.column_stack([*model.instruments, model.regressor, model.outcome])
    columns *= model.root_weights[:, None]
    sizes = column_norms(columns)
    columns[:, -1] -= claim.null * columns[:, -2]
    sizes[-1] += abs(claim.null) * sizes[-2]
    return columns, sizes


@dataclass(frozen=True, eq=False)
class Explained(PartialCovariance):
    """The claim that the instruments explain less than −`reserve` of one column's kept squares.

    `exact` has its residual on controls and instruments, and `costs` its squares on the controls.
    """

    costs: Floats = field(kw_only=True)
    cost_rounding: float = field(kw_only=True)

    def relax(self, geometry: Geometry, balance: float) -> Relaxation:
        require(self.exact in (geometry, geometry.refines))
        error = 4 * (geometry.rounding + self.cost_rounding) * self.costs.sum()
        plus = geometry.residuals[:, 0]
        return Relaxation(geometry, plus, self.costs, self.reserve + error, self)


class InstrumentLemma:
    """At any `first_stage` π, `slope` θ and `balance` t. y is given the sign of the slope."""

    def __init__(
        self, claim: SignClaim, first_stage: Floats, slope: float, balance: float, absorb: bool
    ) -> None:
        self._claim, model = claim, claim.regression
        require(first_stage.shape == (len(model.instruments),) and 0 < balance < np.inf)
        columns, sizes = weighted_columns(claim)
        outcome, slope = np.sign(slope) * columns[:, -1], abs(slope)
        fitted, fitted_size = columns[:, :-2] @ first_stage, sizes[:-2] @ np.abs(first_stage)  # x̂
        unfitted, unfitted_size = columns[:, -2] - fitted, sizes[-2] + fitted_size  # x̃
        narrow, wide = model.controls(absorb), model.controls_with(model.instruments, absorb)

        pair = np.column_stack([fitted, outcome + slope * unfitted])
        pair_sizes = np.array([fitted_size, sizes[-1] + slope * unfitted_size])
        self._main = Geometry.of(narrow, model.units, pair, pair_sizes)

        minus = (balance * unfitted - (outcome - slope * fitted) / balance)[:, None] / 2  # m
        size = np.array([balance * unfitted_size + (sizes[-1] + slope * fitted_size) / balance])
        self._explained = Geometry.of(wide, model.units, minus, size)
        own = narrow.partial_out(narrow.cells, minus, size)
        self._costs = (own.residuals[:, 0] / self._explained[1]) ** 2
        self._rounding = own.rounding

    def split(self, reserve: float) -> Conjunction:
        """The two claims that set aside μ₀ = `reserve` for what the instruments can explain."""
        main = PartialCovariance(*self._main, reserve=reserve / float(self._main[1].prod()))
        explained = Explained(
            *self._explained,
            mixture=np.ones((1, 2)),
            reserve=-reserve / float(self._explained[1][0] ** 2),
            costs=self._costs,
            cost_rounding=self._rounding,
        )
        return Conjunction([main, explained], self._claim)
