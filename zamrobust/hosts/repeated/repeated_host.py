"""A fit that has no adapter of its own, audited as the function that repeats it."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats
from zamrobust.errors import (
    DegenerateFitError,
    NotConvergedError,
    ReproductionError,
    UnsupportedModelError,
)
from zamrobust.hosts.function.function_host import FunctionHost, Pipeline, difference
from zamrobust.hosts.function.returned_values import Returned
from zamrobust.hosts.repeated.recipe import Reading, Recipe
from zamrobust.models.function.call_budget import FULL_SAMPLE_CALLS

_TOLERANCE = 1e-6
"""In standard errors. The same arguments repeat a fit to rounding, and another start does not."""


class RepeatedHost(FunctionHost):
    only_contrasts = (
        "For this model, only a coefficient or a linear contrast can be audited. Compute anything "
        "else in a function, and pass that to zr.from_function."
    )


def _scores(reading: Reading, full: Returned) -> dict[str | None, Floats]:
    """They only rank the rows, so a model that cannot give them goes without."""
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scores = reading.scores(full.library_results)
        if len(scores) == len(reading.sample) and np.isfinite(scores).all():
            # A mixed model's variances come last, and have none.
            return dict(zip(full.names, scores.T, strict=False))
    return {}


def _mismatch(reported: Returned, recipe: Recipe, rows: pd.DataFrame) -> tuple[str, Any]:
    """How the recipe's results differ from those reported, and its results."""
    try:
        full = Returned(recipe(rows))
    except NotConvergedError:
        return "a fit that did not converge", None
    finding, first = difference(reported, full, _TOLERANCE), {full.names[0]: 1.0}
    if not finding and reported.answer(first).dof != full.answer(first).dof:
        finding = "other critical values"
    return finding, full


def repeat(results: Any, reading: Reading, max_refits: int) -> RepeatedHost:
    """The host of the first recipe that gives these results again."""
    reported, name, rows = Returned(results), type(results.model).__name__, reading.columns
    findings: list[str] = []
    for recipe in reading.recipes:
        try:
            finding, full = _mismatch(reported, recipe, rows)
            if not finding:
                # A model that reads data from elsewhere fails only when it is given fewer rows.
                with suppress(DegenerateFitError, np.linalg.LinAlgError):
                    recipe(rows.iloc[:-1])
        except Exception as error:
            raise UnsupportedModelError(
                f"This {name} model cannot be fitted again from what its results hold "
                f"({type(error).__name__}: {error})."
            ) from error
        if not finding:
            left = max(max_refits - len(findings), FULL_SAMPLE_CALLS)
            pipeline = Pipeline(recipe, rows, left, 1, _scores(reading, full))
            host = RepeatedHost(pipeline, reading.sample, full)
            host.results = results
            return host
        findings.append(finding)
    raise ReproductionError(
        f"This {name} fit cannot be reproduced: fitting it again gave {findings[0]}. Its data may "
        "have changed, or it used an option that its results do not record. Write the fit as a "
        "function of the frame, and pass that to zr.from_function(estimate, df)."
    )
