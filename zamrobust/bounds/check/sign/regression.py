"""A linear model's rows of positive weight, as one regressor, its instruments and the controls."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.check.sign.covariance import PartialCovariance
from zamrobust.models.linear.model import LinearEstimand
from zamrobust.models.qr import column_norms

# While one proof holds a sample, the audit's other proofs share it and its factorisations.
_IN_USE: WeakValueDictionary[tuple[int, int], "WeightedRegression"] = WeakValueDictionary()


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
    `groups` those of the units, if they are not rows.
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
        self.groups = None if groups is None else np.asarray(groups, dtype=np.intp)[self.rows]
        self._length = float(np.linalg.norm(self.regressor * self.root_weights))
        self.subtracted = np.zeros(len(others)) if shares is None else np.abs(shares) * self._length
        self._source: object = None
        self._controls: dict[bool, Controls] = {}
        self._covariances: dict[tuple[Controls, float | None], PartialCovariance] = {}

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
    def of(cls, estimand: LinearEstimand, groups: Ints | None) -> "WeightedRegression":
        model, key = estimand.model, (id(estimand), id(groups))
        if (sample := _IN_USE.get(key)) is None:
            sample = _IN_USE[key] = cls(
                model.outcome,
                *split_contrast(model.regressors, estimand.contrast),
                instruments=list(model.excluded.T) if len(model.endogenous) else (),
                weights=model.weights,
                factors=[factor.codes for factor in model.factors],
                groups=groups,
            )
            sample._source = estimand, groups  # so that no other objects take their ids
        return sample

    def _kept(self, column: Floats) -> Floats:
        return np.asarray(column, dtype=float).reshape(-1)[self.rows]

    def controls(self, ample: bool, *, more: Sequence[Floats] = ()) -> Controls:
        """The model's controls, with `more` columns if they are given."""
        ample = ample and bool(self.factors)
        if not more and ample in self._controls:
            return self._controls[ample]
        controls = Controls(
            [*self.others, *more],
            np.pad(self.subtracted, (0, len(more))),
            self.root_weights,
            self.factors,
            ample=ample,
            source=self.regressor,
        )
        return controls if more else self._controls.setdefault(ample, controls)

    def pair(self, null: float | None) -> tuple[Floats, Floats]:
        """The weighted columns of the reduced form, or without a null those of the first stage.

        With them come the lengths of what was subtracted from each.
        """
        pair = np.empty((len(self.outcome), 2), order="F")
        pair[:, 0] = self.instruments[0]
        pair[:, 1] = self.regressor if null is None else self.outcome - null * self.regressor
        pair *= self.root_weights[:, None]
        return pair, np.array([0, abs(null or 0) * self._length])

    def covariance(self, controls: Controls, null: float | None, most: int) -> PartialCovariance:
        """Of the columns of `pair`."""
        if (controls, null) not in self._covariances:
            self._covariances[controls, null] = PartialCovariance(controls, *self.pair(null), 1)
        return self._covariances[controls, null].up_to(most)

    def reduced_form(self, controls: Controls, null: float, most: int) -> PartialCovariance:
        """Of the one instrument, and the outcome less null · regressor."""
        return self.covariance(controls, null, most)

    def first_stage(self, controls: Controls, most: int) -> PartialCovariance:
        """Of the one instrument and the regressor."""
        return self.covariance(controls, None, most)
