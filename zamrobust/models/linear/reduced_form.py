"""Regressions on all the instruments of an IV fit, with that fit's weights, effects and errors."""

from dataclasses import dataclass, replace

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.models.algebra.qr import independent_columns
from zamrobust.models.contrasts import Contrasts
from zamrobust.models.covariance import Adjustment, Convention, Counts, Loss
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel


@dataclass(frozen=True, eq=False)
class _Widened(Convention):
    """A library's rules, for a design with more columns than the one that it fitted."""

    rules: Convention
    extra: int

    @property
    def monotone(self) -> bool:  # type: ignore[override]
        return self.rules.monotone

    @property
    def counted_factors(self) -> tuple[Grouping, ...]:
        return self.rules.counted_factors

    def adjust(self, counts: Counts) -> Adjustment:
        return self.rules.adjust(counts._replace(extra_columns=self.extra))

    def irregular(self, unit_codes: Ints, size: int) -> Bools:
        return self.rules.irregular(unit_codes, size)

    def extremes(self, full: Counts, loss: Loss) -> tuple[Adjustment, Adjustment] | None:
        return self.rules.extremes(full._replace(extra_columns=self.extra), loss)


def instrument_slopes(model: LinearModel, outcome: Floats) -> Contrasts:
    """The excluded instruments' coefficients, when `outcome` is regressed on all instruments.

    An instrument that the others make redundant is left out.
    """
    projection, columns = model.whole.projection, model.layout.instruments
    assert columns is not None
    needed = independent_columns(projection.factor[:, columns], projection.norms[columns])
    columns = columns[needed | (columns < model.n_params)]
    covariance = model.covariance
    if extra := len(columns) - model.n_params:
        covariance = replace(covariance, convention=_Widened(covariance.convention, extra))
    reduced = LinearModel(
        outcome, model.data[:, columns], covariance, weights=model.weights, factors=model.factors
    )
    return Contrasts(reduced, np.eye(len(columns))[columns >= model.n_params])
