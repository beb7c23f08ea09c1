"""What zamrobust keeps of another library's results, and the check that it understood them."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import (
    DegenerateFitError,
    NotConvergedError,
    NotEstimableError,
    ReproductionError,
)
from zamrobust.formula.rebuilding import NamedColumns
from zamrobust.models.base import BaseSolution, Estimand, Model, critical_value
from zamrobust.models.derived.wald import WaldRule
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample


class Reported(NamedTuple):
    """The coefficients and covariance as the fitting library reports them."""

    params: Floats
    cov: Floats
    critical: float
    """The critical value of its 95% intervals."""
    tolerance: float = 1e-6
    """How far the library's arithmetic may be off, in standard errors."""

    @classmethod
    def of(cls, params: Any, cov: Any, dof: float, tolerance: float = 1e-6) -> "Reported":
        """Copies of the numbers. `dof` is infinite for a normal critical value."""
        params, cov = np.array(params, dtype=float), np.array(cov, dtype=float)
        return cls(params, cov, critical_value(0.95, dof), tolerance)


class Host(ABC):
    """An adapter for one library's fitted results, with a copy of their data to audit and refit."""

    results: Any
    model: Model
    names: list[str]
    sample: Sample
    reported: Reported
    only_contrasts = ""
    """Why no other quantity can be audited, if none can."""
    weights_column: str | None = None
    """The name of the weights' column, where it is known."""

    @abstractmethod
    def refit(self, keep: Bools) -> "Host":
        """Fit the kept rows again with the same library."""

    @property
    def counted_zero_weights(self) -> int:
        """How many rows of weight zero the library counts in its degrees of freedom."""
        return len(self.model.weightless)

    def readable_results(self) -> Any:
        """The object that answers `fit.params` and the like."""
        return self.results

    def default_param(self) -> str | None:
        """What is audited if nothing is named; None for a table of all coefficients."""
        return None

    def dropping(self, grouping: Grouping | None) -> "Host":
        """The host for an audit that drops these groups, where its scores depend on them."""
        return self

    def estimand(self, label: str, contrast: Floats) -> Estimand:
        """The contrast's estimand. Raises unless it reproduces the reported numbers."""
        try:
            estimand = self.model.estimand(contrast)
            if not estimand.full.has_se:
                raise DegenerateFitError(
                    f"{label!r} has no standard error in this fit. That happens with too few rows "
                    "or clusters, when the rows that identify it are fitted exactly, when a "
                    "two-way clustered variance is negative, and under HC2 and HC3 when a row "
                    "has leverage one. Try another cov_type, such as HC1."
                )
            self._compare(label, contrast, estimand.full)
        except NotEstimableError as error:
            raise NotEstimableError(f"{label!r} is not estimable: {error}") from None
        return estimand

    def named_columns(self) -> NamedColumns:
        """Builds the design and the offset again, on changed data."""
        return NamedColumns.of(self)

    def units_to_drop(self, given: Grouping | None) -> Grouping | None:
        """The user's groups, or None for rows. A host may refuse those that it cannot refit."""
        return given

    def wald_rule(self, restrictions: Floats, values: Floats) -> WaldRule:
        """The distribution that the library's `wald_test` uses for these restrictions."""
        return WaldRule()

    def verify(self) -> None:
        """Check all coefficients at once, by comparing one irregularly weighted sum of them."""
        variances = self.reported.cov.diagonal()
        usable = self.model.identified() & (variances > 0) & np.isfinite(variances)
        try:
            self._compare_together(usable)
        except (ReproductionError, NotConvergedError):
            # A coefficient that one row fits exactly has a variance of pure rounding, which
            # would swamp the sum.
            sound = usable & ~self._without_errors(usable)
            if (sound == usable).all():
                raise
            self._compare_together(sound)

    def _without_errors(self, usable: Bools) -> Bools:
        """The coefficients that have no standard error. The smallest variances are tried first."""
        lacking, variances = np.zeros_like(usable), self.reported.cov.diagonal()
        for at in np.argsort(np.where(usable, variances, np.inf))[: usable.sum()]:
            with suppress(DegenerateFitError):
                if self.model.estimand(1.0 * (np.arange(len(usable)) == at)).solve().has_se:
                    break
            lacking[at] = True
        return lacking

    def _compare_together(self, usable: Bools) -> None:
        if not usable.any():
            return
        contrast, variances = np.zeros(len(usable)), self.reported.cov.diagonal()
        contrast[usable] = np.cos(np.arange(usable.sum())) / np.sqrt(variances[usable])
        try:
            solution = self.model.estimand(contrast).solve()
        except DegenerateFitError:
            # It may be this combination's fault alone. Each audit checks its own contrast.
            return
        if solution.has_se:
            self._compare("the coefficients", contrast, solution)

    def _compare(self, label: str, contrast: Floats, ours: BaseSolution) -> None:
        params, cov, critical, tolerance = self.reported
        used = np.flatnonzero(contrast)
        weights = contrast[used]
        estimate = weights @ params[used]
        se = np.sqrt(np.maximum(weights @ cov[np.ix_(used, used)] @ weights, 0))
        rounding = 1e-10 * (np.abs(weights) @ np.abs(params[used]))
        checks: tuple[tuple[str, Any, float, Any], ...] = (
            ("estimate", estimate, ours.estimate, tolerance * ours.se + rounding),
            ("standard error", se, ours.se, tolerance * ours.se + rounding),
            ("critical value", critical, ours.critical(0.95), 1e-6),
        )
        for quantity, theirs, own, allowed in checks:
            gap = abs(theirs - own)
            # A code such as 999999 costs a library digits that no reader would miss.
            slight = quantity != "critical value" and gap <= 1e-4 * (abs(own) + 10 * ours.se)
            if not (gap <= allowed or (slight and self.model.fill_value() is not None)):
                raise self.refusal(
                    f"The {quantity} of {label} cannot be reproduced: the results give "
                    f"{theirs:.8g} and their data give {own:.8g}."
                )

    def refusal(self, finding: str) -> Exception:
        """The error for numbers that differ. It blames a code such as 999999, if there is one."""
        fill = self.model.fill_value()
        if fill is None:
            return self.mismatch(finding)
        return ReproductionError(
            f"{finding} The data hold the value {fill:.7g}, which dwarfs the rest of its column "
            "and costs the library's fit its accuracy. If it is a code for missing data, set it "
            "to NaN, or to zero beside an indicator, and fit again. In least squares, zr.ols and "
            "zr.iv can fit it as it is."
        )

    def mismatch(self, finding: str) -> Exception:
        """The error for numbers that differ, with this library's likely causes."""
        return ReproductionError(
            f"{finding} The data may have changed since the fit, or the fit used an option that "
            "zamrobust does not know. It will not audit a different model in its place."
        )
