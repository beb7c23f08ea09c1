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


def _reproduced(reported: Returned, recipe: Recipe, rows: pd.DataFrame) -> Returned | Exception:
    """The recipe's results if they are those reported, and otherwise the error to raise."""
    name = recipe.kind.__name__
    try:
        full = Returned(recipe(rows))
        finding = difference(reported, full, _TOLERANCE)
        if not finding and full.dof_at(0) != reported.dof_at(0):
            finding = "other critical values"
        if not finding:
            # A model that reads data from elsewhere fails only when it is given fewer rows.
            with suppress(DegenerateFitError, np.linalg.LinAlgError):
                recipe(rows.iloc[:-1])
            return full
    except NotConvergedError:
        finding = "a fit that did not converge, and may need more iterations"
    except Exception as error:
        return UnsupportedModelError(
            f"This {name} model cannot be fitted again from what its results hold "
            f"({type(error).__name__}: {error})."
        )
    return ReproductionError(
        f"This {name} fit cannot be reproduced: fitting it again gave {finding}. Its data may "
        "have changed, or it used an option that its results do not record. Pass that option as "
        "zr.wrap(results, fit_options={...}), or write the fit as a function of the frame, for "
        "zr.from_function(estimate, df)."
    )


def repeat(
    results: Any, reading: Reading, max_refits: int, fit_options: dict[str, Any] | None
) -> RepeatedHost:
    """The host of the first recipe that gives these results again."""
    reported, rows, rival = Returned(results), reading.columns, reading.rival
    recipes = reading.recipes + [recipe.given(rival) for recipe in reading.recipes if rival]
    errors: list[Exception] = []
    for recipe in recipes:
        is_default, recipe = recipe in reading.recipes, recipe.given(fit_options or {})
        if isinstance(full := _reproduced(reported, recipe, rows), Returned):
            break
        errors.append(full)
    else:
        raise errors[0]
    left = max(max_refits - len(errors), FULL_SAMPLE_CALLS)
    assumed = tuple(rival) if is_default and fit_options is None else ()
    pipeline = Pipeline(recipe, rows, left, 1, _scores(reading, full), assumed)
    host = RepeatedHost(pipeline, reading.sample, full)
    host.results, host.names = results, reported.names
    return host
