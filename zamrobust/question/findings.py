"""What an audit reports for one target."""

from dataclasses import dataclass, field

import pandas as pd

from zamrobust.arrays import Ints


class UnitName(str):
    """The name of an index of groups. Its type keeps them from passing for labels of rows."""


@dataclass(frozen=True, kw_only=True)
class WaldTest:
    """The test that an audit is about, in the full sample. Its statistic is the `estimate`."""

    statistic: str
    """`"F"` or `"chi-squared"`."""
    restrictions: int
    dof: float
    """The denominator's degrees of freedom; infinite if the p-value is from chi-squared."""
    threshold: float
    """The critical value, or the number that the user gave."""
    fixed: bool
    """Whether the threshold is the user's, and so the same in every refit."""
    rejects: bool
    """Whether the statistic is above the threshold."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Dropped:
    """A set of rows or groups, and the refit without it. With no set, the numbers are None."""

    n_drop: int | None
    """How many rows, or groups with `unit=`."""
    share: float | None
    """`n_drop` as a share of all rows or groups."""
    rows: pd.Index = field(repr=False)
    """The rows' labels in the user's frame."""
    positions: Ints = field(repr=False)
    """The rows' positions in the estimation sample: unambiguous when labels repeat."""
    groups: pd.Index | None = field(repr=False)
    """The groups' labels, with `unit=`. The index is named after the unit."""
    estimate: float | None = None
    """The refit's estimate. For a test it is the statistic, and `se` and `conf_int` are NaN."""
    se: float | None = None
    """The refit's standard error; NaN if it has none, which a change of sign does not need."""
    conf_int: tuple[float, float] | None = None
    """The refit's confidence interval, at the audit's level."""
    pvalue: float | None = None
    """The refit's p-value against the audit's null, with its own degrees of freedom."""
    first_stage: float | None = None
    """For IV, the refit's first-stage F statistic."""
    first_stage_flipped: bool | None = None
    """For IV, whether the first stage has changed sign."""
    through_pole: bool | None = None
    """For a ratio, whether its denominator has changed sign, which takes it through infinity."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Approximation(Dropped):
    """The set that the linear approximation asks for. Its refit may miss the target."""

    predicted: float | None
    """The value it predicts for the target's quantity: the estimate or an end of its interval."""
    predicted_change: float | None
    """The predicted change in that quantity from the full sample."""
    achieved: bool
    """Whether the refit meets the target."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Finding(Dropped):
    """The smallest set found for one target, always confirmed by a refit."""

    target: str
    lower_bound: int
    """No smaller set meets the target. 1 means that nothing was proved."""
    proof: str
    """A few words that name the proof of the bound."""
    could_narrow: bool = False
    """Whether `certify=True` could raise the bound."""
    amip: Approximation
    """The linear approximation's answer to the same question."""

    @property
    def exact(self) -> bool:
        """Whether the set is proven to be as small as any."""
        return self.n_drop == self.lower_bound


@dataclass(frozen=True, eq=False, kw_only=True)
class CommonFinding:
    """The smallest set found that meets a target in every audit of a table."""

    target: str
    n_drop: int | None
    """How many rows, or groups with `unit=`; None if no set was found, and 0 if none is needed."""
    share: float | None
    """`n_drop` as a share of `n_units`."""
    rows: pd.Index = field(repr=False)
    """The rows' labels in the user's frame."""
    groups: pd.Index | None = field(repr=False)
    """The groups' labels, with `unit=`."""
    refits: dict[str, Dropped] = field(repr=False)
    """For each audit, the part of the set that is in its sample, and its refit."""
    lower_bound: int
    """The largest of the audits' own lower bounds; with `adjust`, at the corrected levels."""
    bound_from: str | None
    """The label of the audit that has that bound; None if there is nothing to drop."""
    n_units: int
    """The rows or groups that any of the fits uses."""
    limit: int
    """The most that the search could drop."""
    adjust: str | None = None
    """The correction that no result survives without the set."""
    adjusted_pvalues: dict[str, float] = field(default_factory=dict, repr=False)
    """With `adjust`, each audit's adjusted p-value in the full sample."""
    refit_adjusted_pvalues: dict[str, float] = field(default_factory=dict, repr=False)
    """The same without the set, if one was found."""

    @property
    def exact(self) -> bool:
        """Whether the set is proven to be as small as any."""
        return self.n_drop == self.lower_bound
