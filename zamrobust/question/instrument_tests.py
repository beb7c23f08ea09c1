"""Tests of an IV fit's instruments: Anderson-Rubin, and the strength of the first stage."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from pandas.api.types import is_list_like

from zamrobust._util.options import require_numbers
from zamrobust.arrays import Floats
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.models.derived.wald import WaldEstimand, WaldRule
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.models.linear.reduced_form import instrument_slopes
from zamrobust.question.fitted import Fitted
from zamrobust.question.quantity import resolve_contrast
from zamrobust.question.question import Question, Settings
from zamrobust.question.units import Units
from zamrobust.question.wald_tests import Hypothesis, as_tuple


class _InstrumentTest(Hypothesis):
    """Tests whether the excluded instruments explain some outcome."""

    _call: ClassVar[str]

    def _model(self, fitted: Fitted) -> LinearModel:
        if not isinstance(fitted.model, LinearModel) or not len(fitted.model.endogenous):
            raise UnsupportedModelError(
                f"{self._call} needs a 2SLS fit of data in memory, such as zr.iv gives."
            )
        return fitted.model

    def _endogenous(self, fitted: Fitted) -> dict[str, int]:
        return {fitted.names[at]: int(at) for at in self._model(fitted).endogenous}

    def _position(self, fitted: Fitted, name: str) -> int:
        """The place of an endogenous regressor among the coefficients."""
        endogenous = self._endogenous(fitted)
        label = resolve_contrast(name, fitted.names).label
        if label not in endogenous:
            listed = ", ".join(map(repr, endogenous))
            raise InputError(
                f"{self._call} takes an endogenous regressor ({listed}), not {name!r}."
            )
        return endogenous[label]

    def _statistic(self, fitted: Fitted, outcome: Floats) -> WaldEstimand:
        """One instrument is tested by its t statistic, and several by the library's Wald test."""
        slopes = instrument_slopes(self._model(fitted), outcome)
        zeros = np.zeros(len(slopes))
        rule = fitted.wald_rule(slopes.matrix, zeros) if len(slopes) > 1 else WaldRule()
        return WaldEstimand(slopes, zeros, rule, as_f=self.below is not None)


@dataclass(frozen=True, eq=False)
class AndersonRubinTest(_InstrumentTest):
    regressors: tuple[str, ...]
    nulls: tuple[float, ...] | None
    label, _call = "Anderson-Rubin test", "zr.anderson_rubin"

    def question(self, fitted: Fitted, units: Units, settings: Settings) -> Question:
        question = super().question(fitted, units, settings)
        if self.nulls is None or len(set(self.nulls)) > 1:
            return question
        return replace(question, settings=replace(question.settings, null=self.nulls[0]))

    def _build(self, fitted: Fitted, null: float) -> tuple[str, WaldEstimand]:
        model = self._model(fitted)
        if null and self.nulls is not None:
            raise InputError("Give null= to zr.anderson_rubin or to the audit, not to both.")
        nulls = self.nulls or (null,) * len(self.regressors)
        places = [self._position(fitted, name) for name in self.regressors]
        if sorted(places) != sorted(model.endogenous):
            raise InputError(
                "The Anderson-Rubin test fixes the coefficient of every endogenous regressor, so "
                f"name each once: zr.anderson_rubin({[*self._endogenous(fitted)]})."
            )
        listed = [
            f"{fitted.names[at]} = {value:g}" for at, value in zip(places, nulls, strict=True)
        ]
        outcome = model.outcome - model.regressors[:, places] @ np.array(nulls, dtype=float)
        return f"{self.label} of {', '.join(listed)}", self._statistic(fitted, outcome)


@dataclass(frozen=True, eq=False)
class FirstStageStrength(_InstrumentTest):
    regressor: str | None
    below: float = 10.0
    label, _call = "first stage", "zr.first_stage"

    def _build(self, fitted: Fitted, null: float) -> tuple[str, WaldEstimand]:
        first, *others = self._endogenous(fitted)
        if null:
            raise InputError("null= does not apply to the first stage. Audit it separately.")
        if self.regressor is None and others:
            raise InputError(
                "The fit has several endogenous regressors. Choose one, as in "
                f"zr.first_stage({first!r})."
            )
        at = self._position(fitted, first if self.regressor is None else self.regressor)
        regressor = self._model(fitted).regressors[:, at]
        return f"first stage of {fitted.names[at]}", self._statistic(fitted, regressor)


def anderson_rubin(regressor: Any, *, null: Any = None) -> Hypothesis:
    """The Anderson-Rubin test of an IV coefficient, valid with weak instruments, for `Fit.audit`.

    It regresses the outcome, less `null` times the regressor, on the instruments and the controls,
    with the fit's own errors, and tests that the excluded instruments have no effect.

    Args:
        regressor: The endogenous regressor's name. If there are several, a list of them all.
        null: The coefficient under the hypothesis, or one for each. The default is the audit's.
    """
    regressors, nulls = as_tuple(regressor), None
    if null is not None:
        nulls = as_tuple(null) if is_list_like(null) else (null,) * len(regressors)
        for value in nulls:
            require_numbers(null=value)
        if len(nulls) != len(regressors) or not np.isfinite(nulls).all():
            raise InputError(f"null must be a finite number, or one for each regressor: {null!r}.")
    return AndersonRubinTest(regressors, nulls)


def first_stage(regressor: str | None = None, *, below: float = 10) -> Hypothesis:
    """Whether the first-stage F statistic is below a threshold, for `Fit.audit`.

    Args:
        regressor: Whose first stage, if several regressors are endogenous.
        below: The threshold. If F starts below it, the audit finds the rows that take it above.
    """
    if regressor is not None and not isinstance(regressor, str):
        raise InputError(f"regressor must be a name, not {regressor!r}. The threshold is below=.")
    require_numbers(below=below)
    if not 0 < below < np.inf:
        raise InputError(f"below must be a positive, finite number, not {below!r}.")
    return FirstStageStrength(regressor, float(below))
