"""The functions that make a `Fit`."""

from collections.abc import Mapping
from typing import Any

import patsy

from zamrobust._util.extras import require
from zamrobust._util.options import require_count
from zamrobust.api.event_study_fit import EventStudyFit
from zamrobust.api.fit import Fit
from zamrobust.api.margins_fit import MarginsFit
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.fitting.formula_options import Options
from zamrobust.fitting.huber_fits import huber_host
from zamrobust.fitting.least_squares_fits import linear_host
from zamrobust.fitting.likelihood_fits import likelihood_host
from zamrobust.formula.offsets import with_offset_subtracted
from zamrobust.formula.parsed import Formula
from zamrobust.formula.syntax import parse_iv, parse_plain
from zamrobust.hosts import MOST_FITS, adapt
from zamrobust.hosts.base import Host
from zamrobust.hosts.pyfixest.feols_host import SaturatedHost
from zamrobust.hosts.statsmodels.margeff import is_margins
from zamrobust.models.function.call_budget import FEWEST_REFITS


def _caller() -> patsy.EvalEnvironment:
    """The variables and functions of whoever called the public function."""
    return patsy.EvalEnvironment.capture(2)


def _is_partitioned(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def _columns(data: Any) -> dict[Any, None]:
    return dict.fromkeys(data if isinstance(data, Mapping) else getattr(data, "columns", ()))


def _require_in_memory(data: Any, model: str) -> None:
    if _is_partitioned(data):
        raise UnsupportedModelError(
            f"{model} is not supported on a Dask frame. If the data fit in memory, pass "
            "df.compute()."
        )


def _linear(formula: Formula, data: Any, options: Options, scope: patsy.EvalEnvironment) -> Fit:
    formula = with_offset_subtracted(formula, scope)
    if _is_partitioned(data):
        if not isinstance(data, require("dask.dataframe", "dask").DataFrame):
            raise InputError(f"The data must be a DataFrame, not a Dask {type(data).__name__}.")
        from zamrobust.api.partitioned import PartitionedFit
        from zamrobust.partitioned.dask_host import partitioned_host

        return PartitionedFit(partitioned_host(formula, data, options, scope), formula.text)
    return Fit(linear_host(formula, data, options, scope), formula.text)


def ols(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    absorb: Any = None,
    use_t: bool | None = None,
    small_sample: bool = True,
    maxlags: int | None = None,
    subset: Any = None,
) -> Fit:
    """Fit least squares. With the same options, the numbers are statsmodels' own.

    Rows with a missing value in any role are left out.

    Args:
        formula: As in R or patsy, such as `"log(y) ~ treat + factor(region) | firm + year"`.
            Fixed effects may follow a bar, as in fixest. It is run as Python code.
        data: A pandas, polars or Dask frame.
        weights: A column's name, a Series (aligned by index) or an array.
        cov_type: `"nonrobust"`, `"HC0"` to `"HC3"`, `"cluster"`, `"CRV3"` (the cluster
            jackknife) or `"HAC"`. The default is `"cluster"` if `cluster` is given, else
            `"nonrobust"`.
        cluster: One column to cluster on, or a list of two.
        absorb: One or more columns of fixed effects, or interactions such as `"year^region"`.
            With clusters, the errors follow reghdfe and fixest: effects nested in the clusters
            are not counted, and singletons are left out.
        use_t: Take critical values from Student's t. The default is t for classical and CRV3
            errors, and as in statsmodels the normal for all others.
        small_sample: False turns off the small-sample correction of clustered and HC1 errors.
            It is refused with other errors.
        maxlags: The lags of HAC errors, with Bartlett weights.
        subset: The rows to fit: a condition such as `"year > 2002"`, or a mask. As with Stata's
            `if`, terms are computed on all rows first. Where the condition is missing, the row
            is left out.
    """
    options = Options(weights, cov_type, cluster, absorb, use_t, small_sample, maxlags, subset)
    return _linear(parse_plain(formula, _columns(data)), data, options, _caller())


def iv(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    absorb: Any = None,
    use_t: bool | None = None,
    small_sample: bool = True,
    maxlags: int | None = None,
    subset: Any = None,
) -> Fit:
    """Fit two-stage least squares.

    Write the formula as `"y ~ x + [d ~ z]"`, as in ivreg, `"y ~ x + d | x + z"`, or as in
    fixest, `"y ~ x | firm | d ~ z"`. The other arguments are those of `ols`.
    """
    options = Options(weights, cov_type, cluster, absorb, use_t, small_sample, maxlags, subset)
    return _linear(parse_iv(formula, _columns(data)), data, options, _caller())


def huber(
    formula: str,
    data: Any,
    *,
    t: float = 1.345,
    weights: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    use_t: bool | None = None,
    small_sample: bool = True,
    subset: Any = None,
) -> Fit:
    """Fit Huber regression: statsmodels' `RLM` with `HuberT(t)`, run to convergence.

    The result does not depend on the units of the outcome.

    Args:
        formula: As in `ols`, without fixed effects after a bar.
        data: A pandas or polars frame.
        t: The threshold, in units of the scale, beyond which the loss is linear.
        weights: Sampling weights. In the estimate and its scale, a row of weight two counts as
            two rows.
        cov_type: `"nonrobust"` for Huber's H1 errors, or `"HC0"`, `"HC1"` or `"cluster"` for a
            sandwich. The default is `"cluster"` with `cluster`, else `"HC1"` with `weights`, else
            `"nonrobust"`.
        cluster: One column to cluster on, or a list of two.
        use_t: With a sandwich, take critical values from Student's t in place of the normal.
        small_sample: As in `ols`.
        subset: As in `ols`.
    """
    _require_in_memory(data, "zr.huber")
    scope = _caller()
    parsed = with_offset_subtracted(parse_plain(formula, _columns(data)), scope)
    options = Options(weights, cov_type, cluster, None, use_t, small_sample, subset=subset)
    return Fit(huber_host(parsed, data, t, options, scope), formula)


def likelihood(
    model: str, formula: str, data: Any, scope: patsy.EvalEnvironment | None = None, **options: Any
) -> Fit:
    """Fit `"logit"`, `"probit"` or `"poisson"`. The options are those of `logit`."""
    _require_in_memory(data, f"A {model} model")
    parsed = parse_plain(formula, _columns(data))
    host = likelihood_host(model, parsed, data, Options(**options), scope or _caller())
    return Fit(host, formula)


def logit(formula: str, data: Any, **options: Any) -> Fit:
    """Fit a logit by maximum likelihood.

    Args:
        formula: As in `ols`, with any fixed effects after a bar, and any `offset(...)`. The
            outcome lies between 0 and 1, or has two categories, of which the second counts as 1.
        data: A pandas or polars frame.
        **options: Those of `ols`. `weights` multiply each row's likelihood, as in R's `glm`.
            As in statsmodels, `"HC1"` gives HC0. There is no HC2, HC3 or CRV3.
    """
    return likelihood("logit", formula, data, _caller(), **options)


def probit(formula: str, data: Any, **options: Any) -> Fit:
    """Fit a probit by maximum likelihood. The arguments are those of `logit`."""
    return likelihood("probit", formula, data, _caller(), **options)


def poisson(formula: str, data: Any, **options: Any) -> Fit:
    """Fit a Poisson regression, of any outcome that is not negative. See `logit`."""
    return likelihood("poisson", formula, data, _caller(), **options)


def wrap(
    results: Any,
    data: Any = None,
    *,
    max_refits: int = MOST_FITS,
    fit_options: dict[str, Any] | None = None,
) -> Fit:
    """Wrap fitted results, after checking that their numbers can be reproduced.

    Args:
        results: Results from statsmodels, linearmodels or pyfixest, or those of `get_margeff`. A
            model that zamrobust cannot solve itself is fitted again by its own library.
        data: The frame that was fitted, where the results have lost it or its index.
        max_refits: If the library fits it again, the most fits that one audit makes.
        fit_options: If the library fits it again, the arguments of its `fit` that the results do
            not record, such as `{"small_sample": True}`.
    """
    require_count(max_refits, "max_refits", FEWEST_REFITS)
    if isinstance(results, Fit):
        return results
    if is_margins(results):
        return MarginsFit(adapt(results.results, data), results)
    if not isinstance(fit_options, dict | None):
        raise InputError("fit_options must be a dict, as in {'small_sample': True}.")
    host = (
        results if isinstance(results, Host) else adapt(results, data, int(max_refits), fit_options)
    )
    return EventStudyFit(host) if isinstance(host, SaturatedHost) else Fit(host)


def audit(results: Any, param: Any = None, *, data: Any = None, **options: Any) -> Any:
    """Wrap the results and audit them. See `Fit.audit` for the options."""
    return wrap(results, data).audit(param, **options)
