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
from zamrobust.models.glm.likelihood import Likelihood
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample

_CLASSICAL = ("nonrobust", "unadjusted", "homoskedastic", "iid")
_DUMMY = re.compile(r"(?:(?:C|factor|as\.factor)\((\w+)[,)][^:]*|(\w+)\[T\.[^:]*)\]")
"""A level of one column, as `C(year)[T.2001]` or `state[T.Ohio]`, and not of an expression."""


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


def _scale_of(column: pd.Series, weights: Floats) -> float | None:
    """The column over the weights, if that is the same in every row."""
    if column.dtype.kind not in "biuf":
        return None
    values = column.to_numpy(float, na_value=np.nan)
    scale = float(values.max() / weights.max())
    is_multiple = 0 < scale < np.inf and np.allclose(values, scale * weights, rtol=1e-6, atol=0)
    return scale if is_multiple else None


def _weights(model: Model, sample: Sample) -> str:
    """Most libraries forget the weights' column, and linearmodels also rescales them."""
    weights = model.weights
    if isinstance(model, Likelihood):
        # Its own weights include a binomial's trials, which the user did not give as weights.
        weights = model.rows.frequencies * model.rows.precisions
    if weights is None or weights.min() == weights.max():
        return ""
    scales = {it.name: scale for it in fitted_columns(sample) if (scale := _scale_of(it, weights))}
    equal = [name for name, scale in scales.items() if abs(scale - 1) < 1e-6]
    if len(equal) == 1:
        return f"weighted by {equal[0]}"
    return f"weights proportional to {next(iter(scales))}" if len(scales) == 1 else "weighted"


def _effects(
    factors: Sequence[Grouping], names: Sequence[str], coefficients: Sequence[str], sample: Sample
) -> str:
    dummies = [found[1] or found[2] for found in map(_DUMMY.fullmatch, coefficients) if found]
    absorbed = names or _grouped_by(factors, sample)
    if factors and not absorbed:
        return f"fixed effects ({_counts(factors)} levels)"
    listed = " and ".join(dict.fromkeys([*absorbed, *dummies]))
    return f"{'fixed effects' if factors else 'dummies'} for {listed}" * bool(listed)


def describe_fit(
    model: Model,
    sample: Sample,
    covariance: Covariance | None,
    cov_type: str | None,
    coefficients: Sequence[str],
    weights_column: str | None,
    effect_names: Sequence[str],
) -> FitDescription:
    """The names of the weights and effects are those that the fitting library has kept, if any."""
    clusters = covariance.clusters if covariance else ()
    return FitDescription(
        _errors(covariance, cov_type, sample),
        f"{_counts(clusters)} clusters" * bool(clusters),
        f"weighted by {weights_column}" if weights_column else _weights(model, sample),
        _effects(getattr(model, "factors", ()), effect_names, coefficients, sample),
    )
