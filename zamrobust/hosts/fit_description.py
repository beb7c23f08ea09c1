"""A fit's errors, weights and effects, in the words of a table's notes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats
from zamrobust.hosts.cluster_names import fitted_columns, named_as_in
from zamrobust.models.base import Model
from zamrobust.models.covariance import Covariance
from zamrobust.models.grouping import Grouping
from zamrobust.sample import Sample

_CLASSICAL = ("nonrobust", "unadjusted", "homoskedastic", "iid")
_DUMMY = re.compile(r"C\((\w+)[^:]*\]")


@dataclass(frozen=True)
class FitDescription:
    """Each phrase is empty if the fit has no such thing, or does not tell."""

    errors: str = ""
    """Such as `HC1 errors`, or `errors clustered by state`."""
    clusters: str = ""
    """Their number, such as `48 clusters`."""
    weights: str = ""
    effects: str = ""
    zero_weights: int = 0
    """The rows of weight zero that the fitting library counts in its degrees of freedom."""

    @property
    def errors_in_full(self) -> str:
        return self.errors + f" ({self.clusters})" * bool(self.clusters)


def _grouped_by(groupings: Sequence[Grouping], sample: Sample) -> list[str]:
    """Their columns' names; none unless all are known."""
    names = [named_as_in(sample, grouping, otherwise="").name for grouping in groupings]
    return names * all(names)


def _counts(groupings: Sequence[Grouping]) -> str:
    return " and ".join(f"{one.count:,}" for one in groupings)


def _errors(covariance: Covariance | None, cov_type: str | None, sample: Sample) -> str:
    if covariance is not None and covariance.clusters:
        names = " and ".join(_grouped_by(covariance.clusters, sample))
        errors = f"errors clustered by {names}" if names else "clustered errors"
        return "CRV3 " * covariance.jackknife + errors
    if covariance is not None and covariance.lag_weights is not None:
        return "HAC errors"
    if cov_type and re.fullmatch(r"HC?\d", cov_type):
        return f"{cov_type} errors"
    if cov_type in _CLASSICAL or (covariance is not None and covariance.classical):
        return "classical errors"
    return "robust errors" * (covariance is not None)


def _is_proportional(column: pd.Series, weights: Floats) -> bool:
    """linearmodels rescales its weights."""
    if column.dtype.kind not in "iuf":
        return False
    values = column.to_numpy(float, na_value=np.nan)
    if not 0 < values.max() < np.inf:
        return False
    return np.allclose(values / values.max(), weights / weights.max(), rtol=1e-6, atol=0)


def _weights(weights: Floats | None, sample: Sample) -> str:
    """The libraries keep the weights, and forget their column."""
    if weights is None or weights.min() == weights.max():
        return ""
    found = (it.name for it in fitted_columns(sample) if _is_proportional(it, weights))
    return next((f"weighted by {name}" for name in found), "weighted")


def _effects(factors: Sequence[Grouping], coefficients: Sequence[str], sample: Sample) -> str:
    dummies = [found[1] for found in map(_DUMMY.fullmatch, coefficients) if found]
    absorbed = _grouped_by(factors, sample)
    if factors and not absorbed:
        return f"fixed effects ({_counts(factors)} levels)"
    names = " and ".join(dict.fromkeys([*absorbed, *dummies]))
    return f"{'fixed effects' if factors else 'dummies'} for {names}" * bool(names)


def describe_fit(
    model: Model,
    sample: Sample,
    covariance: Covariance | None,
    cov_type: str | None,
    coefficients: Sequence[str],
) -> FitDescription:
    clusters = covariance.clusters if covariance else ()
    return FitDescription(
        _errors(covariance, cov_type, sample),
        f"{_counts(clusters)} clusters" * bool(clusters),
        _weights(model.weights, sample),
        _effects(getattr(model, "factors", ()), coefficients, sample),
    )
