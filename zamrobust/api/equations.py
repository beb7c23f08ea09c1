"""Audit an estimator of your own, given its estimating equations."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.api.fit import Fit
from zamrobust.arrays import NO_ROWS, Floats
from zamrobust.errors import InputError, LimitError, UnsupportedModelError
from zamrobust.fitting.formula_options import Options, group_columns
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample, snapshot

MOST_PARAMETERS = 500


def _named_start(start: Any) -> tuple[list[str], Floats]:
    named = isinstance(start, Mapping | pd.Series)
    try:
        values = np.array([value for _, value in start.items()] if named else start, dtype=float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(
            "start must give a finite number for each parameter, as in {'a': 0, 'b': 1} or [0, 1]."
        )
    if len(values) > MOST_PARAMETERS:
        raise LimitError(
            f"There are {len(values):,} parameters, and the limit is {MOST_PARAMETERS}."
        )
    if named:
        return [str(name) for name, _ in start.items()], values
    return [f"theta{at}" for at in range(len(values))], values


def from_equations(
    g: Callable[[Any, Any], Any],
    data: Any,
    start: Any,
    *,
    quantities: Mapping[str, Callable[[Any], Any]] | None = None,
    cov_type: str | None = None,
    cluster: Any = None,
    use_t: bool = False,
    small_sample: bool = True,
    maxlags: int | None = None,
) -> Fit:
    """Solve Σ g(θ, row) = 0, for a fit with sandwich errors that can be audited like any other.

    This needs the `autodiff` extra. Rows that lack a cluster, or a column that g reads, are left
    out. The covariance options that are not listed here are those of `ols`.

    Args:
        g: `g(theta, row)`, written with `autograd.numpy`. It is called for all rows at once:
            `row["x"]` is a column, and `row[["x", "z"]]` a matrix. It returns a list of columns
            or matrices, with one column in all for each parameter.
        data: A pandas or polars frame.
        start: A mapping from the parameters' names to starting values, in the order of `theta`.
            For a plain list, the names are `theta0`, `theta1` and so on.
        quantities: Smooth functions of `theta` by name. They join the coefficients.
        cov_type: `"HC0"` (the default), `"HC1"`, `"cluster"` or `"HAC"`.
    """
    from zamrobust.fitting.equation_fits import EquationHost, Equations

    quantities = {} if quantities is None else quantities
    if not (isinstance(quantities, Mapping) and all(map(callable, [g, *quantities.values()]))):
        raise InputError("g must be a function, and quantities a mapping from names to functions.")
    names, values = _named_start(start)
    if len({*names, *map(str, quantities)}) < len(names) + len(quantities):
        raise InputError("Each parameter and each quantity needs a name of its own.")
    equations = Equations(g, names, values, {str(name): f for name, f in quantities.items()})

    frame = snapshot(data)
    if not len(frame):
        raise InputError("The data have no rows.")
    everyone = Sample(frame.index, frame)
    clusters = group_columns(everyone, cluster, "cluster")
    keep, variables = equations.complete_rows(everyone)
    for column in clusters:
        keep &= column.notna().to_numpy()
    cov_type = cov_type or ("HC0" if cluster is None else "cluster")
    options = Options(None, cov_type, cluster, None, use_t, small_sample, maxlags).covariance(
        tuple(Grouping(column[keep], repr(column.name)) for column in clusters)
    )
    if options.cov_type in ("nonrobust", "HC2", "HC3"):
        raise UnsupportedModelError(
            f"cov_type={cov_type!r} needs a linear model. Use 'HC0', 'HC1', 'HAC' or cluster=."
        )
    options.covariance(None).adjust(int(keep.sum()), len(names), NO_ROWS)
    sample = replace(everyone.take(keep), variables=variables)
    host = EquationHost(equations, sample, options)
    host.model.whole.require_determined()
    return Fit(host)
