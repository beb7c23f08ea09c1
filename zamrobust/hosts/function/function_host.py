"""The user's own function of a frame, as a host: every refit is a call on the kept rows."""

import warnings
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.errors import DegenerateFitError, ReproductionError
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.function.reference_levels import OtherLevels
from zamrobust.hosts.function.returned_values import Returned
from zamrobust.hosts.function.row_descriptors import describe_rows, far_rows
from zamrobust.models.base import Estimand, Model, kept_mask
from zamrobust.models.function.call_budget import FULL_SAMPLE_CALLS, Answer, CallBudget
from zamrobust.models.function.function_estimand import FunctionEstimand
from zamrobust.models.function.ranking import Ranking
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample, snapshot

_LONGEST_MESSAGE = 160
"""A failed refit's error is quoted in reports, where it should take two lines at most."""
_ROUNDING = 1e-8
"""Threads may add in any order, so two answers may differ by this many standard errors."""


def _take(data: Any, keep: Bools) -> Any:
    return data.loc[keep].copy() if isinstance(data, pd.DataFrame) else data.filter(keep)


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The function, a frame of the kind that the user gave, and the options of `from_function`."""

    function: Callable[[Any], Any]
    data: Any
    max_refits: int
    n_jobs: int
    scores: Mapping[str | None, Floats]
    """By the estimate's name. Those under None are for whichever estimate is audited."""
    assumed_defaults: tuple[str, ...] = ()

    def run(self, keep: Bools) -> Any:
        return self.function(_take(self.data, keep))

    def take(self, keep: Bools) -> "Pipeline":
        scores = {name: values[keep] for name, values in self.scores.items()}
        return replace(self, data=_take(self.data, keep), scores=scores)

    def answer(self, terms: dict[str, float], others: OtherLevels, dropped: Ints) -> Answer:
        try:
            # The full sample has shown its warnings. Thousands of refits would repeat them.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                keep = kept_mask(len(self.data), dropped)
                returned = Returned(self.run(keep))
                kept = partial(_take, self.data, keep)
                if name := others.displaced(returned.names, returned.library_results, kept):
                    return Answer(failure=f"{name!r} is gone, and may now be the reference level")
                return returned.answer(terms)
        except Exception as error:
            message = " ".join(f"{type(error).__name__}: {error}".split())
            return Answer(failure=message[:_LONGEST_MESSAGE].rstrip(".: "))

    def given_scores(self, terms: dict[str, float]) -> Floats | None:
        if None in self.scores:
            return self.scores[None] * (sum(terms.values()) if len(terms) == 1 else 1)
        if terms.keys() <= self.scores.keys():
            return np.sum([weight * self.scores[name] for name, weight in terms.items()], axis=0)
        return None


class FunctionModel(Model):
    """The function as a model. Each estimand gets a fresh budget of calls."""

    grouping: Grouping | None = None

    def __init__(self, pipeline: Pipeline, frame: pd.DataFrame, full: Returned) -> None:
        self._pipeline, self._frame = pipeline, frame
        self.nobs, self.n_params, self._names = len(frame), len(full.names), full.names
        self._full = full

    def identified(self) -> Bools:
        return np.isfinite(self._full.params + self._full.errors) & (self._full.errors > 0)

    def estimand(self, contrast: Floats) -> FunctionEstimand:
        pipeline = self._pipeline
        terms = {self._names[at]: float(contrast[at]) for at in np.flatnonzero(contrast)}
        others = OtherLevels(terms, self._names, self._full.library_results, self._frame)
        call, full = partial(pipeline.answer, terms, others), self._full.answer(terms)
        budget = CallBudget(call, full, pipeline.max_refits, pipeline.n_jobs)
        budget.assumed_defaults = pipeline.assumed_defaults
        units = self.grouping or Grouping(np.arange(self.nobs))
        columns = partial(describe_rows, self._frame)
        ranking = Ranking(budget, units, columns, pipeline.given_scores(terms))
        return FunctionEstimand(budget, ranking, partial(far_rows, self._frame))


def difference(first: Returned, second: Returned, tolerance: float) -> str:
    """Says how two answers differ by more than so many standard errors. Empty if they do not."""
    if len(first.names) != len(second.names):
        return "different estimates"
    numbers = np.array([[it.params, it.errors] for it in (first, second)])
    allowed = tolerance * np.nan_to_num(np.abs(first.errors), posinf=0)
    same = np.isclose(numbers[0], numbers[1], rtol=1e-12, atol=allowed, equal_nan=True)
    if same.all():
        return ""
    kind, at = np.argwhere(~same)[0]
    what = f"{'the standard error of ' * kind}{first.names[at]!r}"
    if kind and first.pvalues is not None:
        return f"different p-values for {first.names[at]!r}"
    return f"{numbers[0, kind, at]:.10g} and then {numbers[1, kind, at]:.10g} for {what}"


def _repeatable(pipeline: Pipeline) -> Returned:
    everyone = np.ones(len(pipeline.data), dtype=bool)
    first, second = (Returned(pipeline.run(everyone)) for _ in range(FULL_SAMPLE_CALLS))
    same_names = first.names == second.names
    if finding := difference(first, second, _ROUNDING) if same_names else "different estimates":
        raise ReproductionError(
            f"The function gave two answers on the same data: {finding}. An audit could not tell "
            "that from the effect of dropping rows. Seed whatever is random inside the function, "
            "as with np.random.default_rng(0) or the estimator's seed=."
        )
    return first


class FunctionHost(Host):
    model: FunctionModel
    only_contrasts = (
        "from_function audits an estimate that the function returns, or a linear contrast of "
        "them. Compute anything else in the function, and return it with its standard error."
    )

    def __init__(self, pipeline: Pipeline, sample: Sample, full: Returned | None = None) -> None:
        """`full` is the answer on all rows, if it is already known to repeat."""
        full = full or _repeatable(pipeline)
        self._pipeline, self.sample, self.results = pipeline, sample, full.value
        self.names, self.model = full.names, FunctionModel(pipeline, snapshot(pipeline.data), full)
        self.reported = Reported.of(full.params, np.diag(np.square(full.errors)), np.inf)

    def verify(self) -> None:
        """Nothing is recomputed, so there is nothing to compare."""

    def readable_results(self) -> Any:
        return Returned(self.results).results()

    def default_param(self) -> str | None:
        return self.names[0] if len(self.names) == 1 else None

    def dropping(self, grouping: Grouping | None) -> "FunctionHost":
        host = copy(self)
        host.model = copy(self.model)
        host.model.grouping = grouping
        return host

    def estimand(self, label: str, contrast: Floats) -> Estimand:
        estimand = self.model.estimand(contrast)
        if not estimand.full.has_se:
            raise DegenerateFitError(
                f"The function gives {label!r} no finite, positive standard error, nor a p-value."
            )
        return estimand

    def refit(self, keep: Bools) -> "FunctionHost":
        return type(self)(self._pipeline.take(keep), self.sample.take(keep))
