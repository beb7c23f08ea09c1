"""Audit any estimator, given a function that computes it from a frame."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from zamrobust._util.options import require_count, require_jobs
from zamrobust.api.fit import Fit
from zamrobust.arrays import Floats
from zamrobust.errors import InputError
from zamrobust.formula.columns import as_numbers
from zamrobust.hosts.function.function_host import FunctionHost, Pipeline
from zamrobust.models.function.call_budget import FEWEST_REFITS
from zamrobust.sample import Sample, snapshot


def _scores(given: Any, sample: Sample) -> dict[str | None, Floats]:
    columns: dict[str | None, Any] = {} if given is None else {None: given}
    if isinstance(given, pd.DataFrame):
        columns = {str(name): column for name, column in given.items()}
    scores = {}
    for name, column in columns.items():
        scores[name] = np.array(as_numbers(sample.column(column, "scores"), "scores"))
        if not np.isfinite(scores[name]).all():
            raise InputError("scores must be finite. Give zero to a row that the function ignores.")
    return scores


def from_function(
    estimate: Callable[[Any], Any],
    data: Any,
    *,
    scores: Any = None,
    max_refits: int = 4_000,
    n_jobs: int = 1,
) -> Fit:
    """A fit whose every refit calls `estimate` on a copy of the rows that are kept.

    Args:
        estimate: Takes a frame. It returns `(estimate, se)`, for normal critical values;
            `(estimate, se, dof)`; `{"estimate": ..., "pvalue": ...}`, for a test of its own; or
            results with `params` and `bse`, or those of linearmodels or pyfixest. It must give
            the same answer whenever it gets the same rows.
        data: A pandas or polars frame. The function gets the same kind.
        scores: Each row's influence on the estimate, to rank rows without refits: dropping a row
            should lower the estimate by about its score. A column's name, a Series or an array;
            or a frame with a column for each estimate.
        max_refits: The most calls that one audit makes. A path or a plot may make as many again.
        n_jobs: How many processes make the calls, through joblib. -1 uses every core. The
            answers do not depend on it.
    """
    if not callable(estimate):
        raise InputError(
            f"estimate must be a function of a frame, not {type(estimate).__name__}. "
            "Write zr.from_function(lambda frame: ..., df)."
        )
    if hasattr(type(data), "__dask_graph__"):
        raise InputError(
            "from_function needs the data in memory: pass df.compute(). To make the calls on a "
            "Dask cluster, use n_jobs=-1 inside joblib.parallel_config(backend='dask')."
        )
    require_count(max_refits, "max_refits", FEWEST_REFITS)
    require_jobs(n_jobs)
    frame = snapshot(data)
    if not len(frame):
        raise InputError("The data have no rows.")
    sample = Sample(frame.index, frame, variables=tuple(frame.columns.unique()))
    own = copy(data) if hasattr(data, "to_pandas") else frame
    pipeline = Pipeline(estimate, own, int(max_refits), n_jobs, _scores(scores, sample))
    host = FunctionHost(pipeline, sample)
    if unknown := pipeline.scores.keys() - {None, *host.names}:
        raise InputError(f"scores has the column {unknown.pop()!r}, which names no estimate.")
    return Fit(host)
