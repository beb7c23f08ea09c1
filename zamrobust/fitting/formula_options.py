"""The keyword arguments that all formula fits share, and the checks on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.sandwich_covariance import weights_bartlett

from zamrobust._util.options import require_switches
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.formula.fixed_effects import effect_column, effects_named
from zamrobust.hosts.statsmodels.cov_options import CovOptions, canonical_cov_type
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample


@dataclass(frozen=True)
class Options:
    """The formula functions' keyword arguments."""

    weights: Any = None
    cov_type: str | None = None
    cluster: Any = None
    absorb: Any = None
    use_t: bool | None = None
    small_sample: bool = True
    maxlags: int | None = None
    subset: Any = None
    has_jackknife: bool = False
    """Whether the model that is fitted has CRV3 errors."""

    def __post_init__(self) -> None:
        require_switches(use_t=self.use_t, small_sample=self.small_sample)

    def covariance(self, clusters: tuple[Grouping, ...] = ()) -> CovOptions:
        """statsmodels' options, with its defaults for what was not given."""
        clustered = self.cluster is not None
        default = "cluster" if clustered else "nonrobust"
        cov_type = canonical_cov_type(default if self.cov_type is None else self.cov_type)
        if cov_type == "CRV3" and not self.has_jackknife:
            raise UnsupportedModelError(
                "CRV3 errors are available only for least squares in memory, without instruments. "
                "Leave cov_type out for ordinary clustered errors."
            )
        if clustered != (cov_type in ("cluster", "CRV3")):
            raise InputError(
                "cluster= goes with cov_type='cluster', its default, or 'CRV3', but cov_type is "
                f"{cov_type!r} {'with' if clustered else 'without'} cluster=."
            )
        if len(clusters) > 2:
            raise InputError(f"cluster takes one or two columns, not {len(clusters)}.")
        if not self.small_sample and cov_type not in ("cluster", "HC1"):
            raise InputError(
                "small_sample=False turns off the correction of clustered and HC1 errors. "
                f"cov_type={cov_type!r} has none to turn off."
            )
        use_t = cov_type in ("nonrobust", "CRV3") if self.use_t is None else self.use_t
        if cov_type != "HAC" and self.maxlags is None:
            cov_type = "HC0" if cov_type == "HC1" and not self.small_sample else cov_type
            return CovOptions(cov_type, use_t, clusters, self.small_sample)
        lags = self.maxlags
        is_count = isinstance(lags, int | np.integer) and not isinstance(lags, bool)
        if cov_type != "HAC" or lags is None or not is_count or lags < 0:
            raise InputError("cov_type='HAC' and maxlags=, a whole number of lags, go together.")
        return CovOptions(
            cov_type, use_t, use_correction=False, maxlags=lags, kernel=weights_bartlett
        )


def group_columns(sample: Sample, given: Any, role: str) -> list[pd.Series]:
    if given is None:
        return []
    if isinstance(given, pd.DataFrame):
        given = [column for _, column in given.items()]
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        given = list(given.T)
    elif not isinstance(given, list | tuple) or len(given) == len(sample):
        given = [given]
    if role == "cluster" and not given:
        raise InputError("cluster takes one or two columns, not 0.")
    known = () if sample.source is None else sample.source.columns
    return [effect_column(it, sample, role) for one in given for it in effects_named(one, known)]
