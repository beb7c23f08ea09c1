"""Tests as quantities: Wald tests of a fit's coefficients."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from zamrobust.errors import InputError, NotEstimableError
from zamrobust.formula.tokens import split
from zamrobust.models.base import BaseSolution
from zamrobust.models.contrasts import Contrasts
from zamrobust.models.derived.wald import Threshold, WaldEstimand
from zamrobust.question.findings import WaldTest
from zamrobust.question.fitted import Fitted
from zamrobust.question.quantity import Contrast, Quantity, resolve_contrast
from zamrobust.question.question import Question, Settings
from zamrobust.question.targets import ALL_TARGETS, TARGETS, Target
from zamrobust.question.units import Units
from zamrobust.question.verdict import Verdict


@dataclass(frozen=True, eq=False)
class WaldQuestion(Question):
    estimand: WaldEstimand
    below: float | None

    @property
    def _verdict(self) -> Verdict:
        test = self.estimand
        threshold = Threshold(len(test.values), test.rule, self.settings.level, self.below)
        return Verdict(test, threshold, test.full.root > threshold.root(test.full.strongest.dof))

    @cached_property
    def targets(self) -> list[Target]:
        return [self._verdict]

    def insignificance(self, solution: BaseSolution, level: float) -> Target:
        return Verdict(self.estimand, self._verdict.threshold._replace(level=level), rejects=True)

    @property
    def test(self) -> WaldTest:
        full, verdict = self.estimand.full, self._verdict
        is_f = self.estimand.as_f or np.isfinite(full.dof)
        return WaldTest(
            statistic="F" if is_f else "chi-squared",
            restrictions=len(full.weights),
            dof=float(full.dof),
            threshold=verdict.value_at(0) if self.below is None else float(self.below),
            fixed=self.below is not None,
            rejects=verdict.rejects,
        )


class Hypothesis(Quantity):
    """A test. What is audited is its verdict, and the audit's estimate is its statistic."""

    below: float | None = None

    @abstractmethod
    def _build(self, fitted: Fitted, null: float) -> tuple[str, WaldEstimand]:
        """Its label and its statistic, given the audit's `null=`."""

    def estimand(self, fitted: Fitted) -> WaldEstimand:
        return self._build(fitted, 0.0)[1]

    def question(self, fitted: Fitted, units: Units, settings: Settings) -> Question:
        if settings.targets not in (TARGETS, ALL_TARGETS, ("significance",)):
            raise InputError("A test has no sign to overturn: its one target is 'significance'.")
        label, test = self._build(fitted, settings.null)
        try:
            test.full  # noqa: B018
        except NotEstimableError as error:
            raise NotEstimableError(f"There is no statistic for the {label}. {error}") from None
        settings = replace(settings, targets=("significance",))
        return WaldQuestion(label, test, fitted.model, fitted.sample, units, settings, self.below)


def _parts(entry: Any, names: Sequence[str]) -> list[Any]:
    """The restrictions in a text such as `"a = 0, b = 0"` or `"(a = 0), (b = 0)"`."""
    if not isinstance(entry, str) or entry in names:
        return [entry]
    return [re.sub(r"^\(([^=]*=[^()]*)\)$", r"\1", part.strip()) for part in split(entry, ",")]


def _restriction(entry: Any, names: Sequence[str], null: float) -> tuple[Contrast, float]:
    """A contrast and its value under the hypothesis, which may be written as in `"a + b = 1"`."""
    if isinstance(entry, str) and "=" in entry and entry not in names:
        left, _, right = entry.rpartition("=")
        with suppress(ValueError):
            null = float(right)
            entry = left.rstrip("= ")
    if not np.isfinite(null):
        raise InputError(f"The value of the restriction on {entry!r} must be finite.")
    return resolve_contrast(entry, names), null


def _equation(label: str, value: float) -> str:
    return f"{label} = {value:g}" if value else label


@dataclass(frozen=True, eq=False)
class JointTest(Hypothesis):
    restrictions: tuple[Any, ...]
    label = "joint test"

    def _build(self, fitted: Fitted, null: float) -> tuple[str, WaldEstimand]:
        entries = [part for entry in self.restrictions for part in _parts(entry, fitted.names)]
        pairs = [_restriction(entry, fitted.names, null) for entry in entries]
        matrix = np.array([contrast.weights for contrast, _ in pairs])
        values = np.array([value for _, value in pairs], dtype=float)
        scaled = matrix / np.abs(matrix).max(axis=0).clip(1e-300)
        redundant = np.linalg.matrix_rank(scaled) < len(scaled)
        for count, (contrast, _) in enumerate(pairs, start=1):
            if redundant and np.linalg.matrix_rank(scaled[:count]) < count:
                raise InputError(
                    f"The restriction on {contrast.label!r} repeats or combines those before it. "
                    "Leave it out."
                )
            contrast.estimand(fitted)
        listed = [_equation(contrast.label, value) for contrast, value in pairs]
        label = f"joint test of {', '.join(listed)}"
        rule = fitted.wald_rule(matrix, values)
        return label, WaldEstimand(Contrasts(fitted.model, matrix), values, rule)


def as_tuple(given: Any) -> tuple[Any, ...]:
    return tuple(given) if is_list_like(given) and not isinstance(given, Mapping) else (given,)


def joint(restrictions: Any) -> Hypothesis:
    """The fitting library's Wald test of several restrictions, for `Fit.audit`.

    Args:
        restrictions: A list of coefficients or contrasts, each tested against the audit's `null`
            or against a value of its own, as in `"a + b = 1"`. One string may hold them all,
            parted by commas, as in statsmodels' `f_test`.
    """
    entries = as_tuple(restrictions)
    if not entries:
        raise InputError("zr.joint needs at least one restriction.")
    return JointTest(entries)
