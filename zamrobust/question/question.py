"""Everything that one audit is asked: of which estimand, in which units, and how."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from zamrobust._util.options import require_level, require_numbers, require_switches
from zamrobust.arrays import Ints
from zamrobust.errors import InputError
from zamrobust.models.base import BaseSolution, Estimand, Model
from zamrobust.models.linear.wild_bootstrap import BootstrapEstimand, WildBootstrap
from zamrobust.question.bootstrap_target import bootstrap_target
from zamrobust.question.findings import UnitName, WaldTest
from zamrobust.question.targets import ALL_TARGETS, TARGETS, LoseSignificance, Target, named_target
from zamrobust.question.units import Units, count_of
from zamrobust.sample import Sample, suggestion


@dataclass(frozen=True)
class Settings:
    """The options of `Fit.audit`."""

    targets: tuple[str, ...] = TARGETS
    level: float = 0.95
    null: float = 0.0
    max_share: float = 0.2
    method: str = "search"
    certify: bool = False
    inference: WildBootstrap | None = None

    def __post_init__(self) -> None:
        require_numbers(level=self.level, null=self.null, max_share=self.max_share)
        require_switches(certify=self.certify)
        for name in self.targets or ("",):
            if name not in ALL_TARGETS:
                raise InputError(f"{name!r} is not a target. {suggestion(name, ALL_TARGETS)}")
        require_level(self.level)
        if not np.isfinite(self.null):
            raise InputError(f"null must be a finite number, not {self.null!r}.")
        if not 0 < self.max_share <= 1:
            raise InputError(f"max_share must be above 0 and at most 1, not {self.max_share!r}.")
        if self.method not in ("search", "amip"):
            raise InputError(f"method must be 'search' or 'amip', not {self.method!r}.")
        if not isinstance(self.inference, WildBootstrap | None):
            raise InputError(
                f"inference must be zr.wild_bootstrap() or None, not {self.inference!r}."
            )
        # NumPy's scalars would pass their own arithmetic on to the reports.
        for name, kind in {
            "level": float,
            "null": float,
            "max_share": float,
            "certify": bool,
        }.items():
            object.__setattr__(self, name, kind(getattr(self, name)))


@dataclass(frozen=True, eq=False)
class Question:
    label: str
    estimand: Estimand
    model: Model
    sample: Sample
    units: Units
    settings: Settings

    def __post_init__(self) -> None:
        # A test that cannot take this null says so now, and not after the search.
        if self.estimand.inference and not self.estimand.full.shows_se:
            self.estimand.full.pvalue(self.settings.null)

    @cached_property
    def targets(self) -> list[Target]:
        """In the order in which they are searched, whatever the order asked for."""
        estimand, level, null = self.estimand, self.settings.level, self.settings.null
        names = [name for name in ALL_TARGETS if name in self.settings.targets]
        if isinstance(estimand, BootstrapEstimand):
            return [bootstrap_target(name, estimand, level, null) for name in names]
        return [named_target(name, estimand.full, level, null) for name in names]

    def insignificance(self, solution: BaseSolution, level: float) -> Target:
        """The target that this refit meets if its two-sided t test does not reject at `level`."""
        null = self.settings.null
        return LoseSignificance("significance", -1 if solution.estimate > null else 1, level, null)

    @property
    def test(self) -> WaldTest | None:
        """The test, if it is a verdict that is audited and not an estimate."""
        return None

    def labels(self, chosen: Ints) -> pd.Index:
        """The user's labels for these rows or groups."""
        if grouping := self.units.grouping:
            return grouping.labels[chosen].rename(UnitName(grouping.name))
        return self.sample.labels[chosen]

    @property
    def limit(self) -> int:
        """The most units that may be dropped."""
        total = self.units.n_observed
        return min(count_of(self.settings.max_share, total), total - 1)
