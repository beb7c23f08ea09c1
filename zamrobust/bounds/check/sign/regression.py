"""A linear model as one regressor, its instruments and the controls, and claims about its sign."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.sign.claims import Conjunction
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance
from zamrobust.models.algebra.qr import column_norms
from zamrobust.models.groups.partition import Partition
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.units import Units


def split_contrast(design: Floats, contrast: Floats) -> tuple[Floats, list[Floats], Floats]:
    """The regressor whose coefficient is the contrast, the controls, and its share in each."""
    involved = np.flatnonzero(contrast)
    # Pivoting on the shortest candidate keeps each other column from being swamped.
    pivot = involved[np.argmin(column_norms(design[:, involved]) / np.abs(contrast[involved]))]
    regressor = design[:, pivot] if contrast[pivot] == 1 else design[:, pivot] / contrast[pivot]
    shares = np.delete(contrast, pivot)
    others = [
        column - share * regressor if share else column
        for at, (column, share) in enumerate(zip(design.T, contrast, strict=True))
        if at != pivot
    ]
    return regressor, others, shares


class WeightedRegression:
    """The coefficient of `regressor`, of which `shares` were subtracted from the `others`.

    Without `instruments` it is least squares. `factors` are the codes of absorbed effects, and
    `groups` those of the units, if they are not rows. Rows of weight zero are left out.
    """

    def __init__(
        self,
        outcome: Floats,
        regressor: Floats,
        others: Sequence[Floats],
        shares: Floats | None = None,
        *,
        instruments: Sequence[Floats] = (),
        weights: Floats | None = None,
        factors: Sequence[Ints] = (),
        groups: Ints | None = None,
    ) -> None:
        self.rows: slice | Ints = slice(None)
        self.root_weights: Floats = np.broadcast_to(1.0, len(regressor))
        if weights is not None:
            self.rows = slice(None) if np.all(weights) else np.flatnonzero(weights)
            self.root_weights = np.sqrt(np.asarray(weights, dtype=float)[self.rows])
        self.outcome, self.regressor = self._kept(outcome), self._kept(regressor)
        self.is_iv = len(instruments) > 0
        self.instruments = [self._kept(column) for column in instruments] or [self.regressor]
        self.others = [self._kept(column) for column in others]
        self.factors = [np.asarray(codes, dtype=np.intp)[self.rows] for codes in factors]
        labels = None if groups is None else np.asarray(groups, dtype=np.intp)[self.rows]
        self.units = Partition.by_label(len(self.outcome), labels)
        self.length = float(np.linalg.norm(self.regressor * self.root_weights))
        self.subtracted = np.zeros(len(others)) if shares is None else np.abs(shares) * self.length

    @staticmethod
    def applies(estimand: LinearEstimand, *, several: bool = False) -> bool:
        """For any OLS contrast, and one endogenous regressor with one instrument or `several`."""
        model = estimand.model
        return not len(model.endogenous) or (
            len(model.endogenous) == 1
            and (several or model.excluded.shape[1] == 1)
            and np.array_equal(np.flatnonzero(estimand.contrast), model.endogenous)
        )

    @classmethod
    def of(cls, estimand: LinearEstimand, units: Units) -> "WeightedRegression":
        require(cls.applies(estimand, several=True))
        model = estimand.model
        return cls(
            model.outcome,
            *split_contrast(model.regressors, estimand.contrast),
            instruments=list(model.excluded.T) if len(model.endogenous) else (),
            weights=model.weights,
            factors=[factor.codes for factor in model.factors],
            groups=None if units.grouping is None else units.grouping.codes,
        )

    def _kept(self, column: Floats) -> Floats:
        return np.asarray(column, dtype=float).reshape(-1)[self.rows]

    def controls(self, absorb: bool = True) -> Controls:
        return self._absorbing if absorb else self._expanded

    @cached_property
    def _absorbing(self) -> Controls:
        return self.controls_with([], absorb=True)

    @cached_property
    def _expanded(self) -> Controls:
        return self.controls_with([], absorb=False)

    def controls_with(self, more: Sequence[Floats], absorb: bool) -> Controls:
        """The model's controls, and `more` columns."""
        return Controls(
            [*self.others, *more],
            np.pad(self.subtracted, (0, len(more))),
            self.root_weights,
            self.factors,
            absorb=absorb,
            source=self.regressor,
        )


@dataclass(frozen=True)
class PairClaim:
    """The claim that the reduced form keeps its sign, or without a `null` the first stage.

    That is the partial covariance of the instrument with outcome − null·regressor, or with the
    regressor. In least squares, the regressor is its own instrument.
    """

    regression: WeightedRegression
    null: float | None

    def columns(self) -> tuple[Floats, Floats]:
        """The two weighted columns, and the lengths of what was subtracted from each."""
        model, null = self.regression, self.null
        pair = np.empty((len(model.outcome), 2), order="F")
        pair[:, 0] = model.instruments[0]
        pair[:, 1] = model.regressor if null is None else model.outcome - null * model.regressor
        pair *= model.root_weights[:, None]
        return pair, np.array([0, abs(null or 0) * model.length])

    def covariance(self, absorb: bool = True) -> PartialCovariance:
        """With r signed so that a′r ≥ 0."""
        model = self.regression
        exact, lengths = Geometry.of(model.controls(absorb), model.units, *self.columns())
        if exact.residuals[:, 0] @ exact.residuals[:, 1] < 0:
            exact.residuals[:, 1] *= -1
        return PartialCovariance(exact, lengths, source=self)


@dataclass(frozen=True)
class SignClaim:
    """The claim that the coefficient does not cross the null."""

    regression: WeightedRegression
    null: float

    def as_ratio(self) -> Conjunction:
        """With one instrument, the estimate less the null is reduced form over first stage."""
        require(len(self.regression.instruments) == 1)
        nulls = [self.null, None] if self.regression.is_iv else [self.null]
        return Conjunction([PairClaim(self.regression, null) for null in nulls], self)
