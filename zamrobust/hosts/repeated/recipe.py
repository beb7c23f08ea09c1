"""The arguments that made a fit, from which its library can make it again on fewer rows."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning, IterationLimitWarning

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import DegenerateFitError, NotConvergedError
from zamrobust.models.algebra.qr import find_basis, triangle
from zamrobust.sample import Sample


class ForRows:
    """An argument that cannot be sliced, and is made anew from the mask of the kept rows."""

    def __init__(self, make: Callable[[Bools], Any]) -> None:
        self.make = make


def on_rows(value: Any, keep: Bools) -> Any:
    """A copy of an argument. If it has an entry for each row, only those that are kept."""
    if isinstance(value, ForRows):
        return value.make(keep)
    if isinstance(value, dict):
        return {name: on_rows(part, keep) for name, part in value.items()}
    if isinstance(value, list) and len(value) == len(keep):
        return [part for part, kept in zip(value, keep, strict=True) if kept]
    if getattr(value, "shape", ())[:1] == keep.shape:
        return value[keep]
    return deepcopy(value)


def _rank(columns: Any) -> int:
    return find_basis(triangle(np.array(columns, dtype=float).reshape(len(columns), -1))).rank


class Design(ForRows):
    """Regressors that lose a named dummy with its last row, as they would in a formula."""

    def __init__(self, columns: Any, keeps_columns: bool = False) -> None:
        super().__init__(self._kept)
        self._prunes = isinstance(columns, pd.DataFrame) and not keeps_columns
        self._columns, self._redundant = columns.copy(), columns.shape[1] - _rank(columns)

    def _kept(self, keep: Bools) -> Any:
        columns = self._columns[keep]
        if self._prunes:
            columns = columns.loc[:, columns.any() | ~self._columns.any()]
        # An optimiser would report numbers all the same.
        if columns.shape[1] - _rank(columns) > self._redundant:
            raise DegenerateFitError("the regressors have become collinear")
        return columns


@dataclass(frozen=True, eq=False)
class Recipe:
    """Stands for `kind(*data, **options).fit(**settings)`. It holds copies, and no results."""

    kind: type
    nobs: int
    data: tuple[Any, ...]
    options: dict[str, Any]
    settings: dict[str, Any]

    def __call__(self, rows: pd.DataFrame) -> Any:
        """The results on these rows, whose index holds their positions."""
        keep = np.isin(np.arange(self.nobs), rows.index, kind="table")
        data = [on_rows(part, keep) for part in self.data]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = self.kind(*data, **on_rows(self.options, keep))
            results = model.fit(**on_rows(self.settings, keep))
        # Where the results have a flag, a warning may be about a first attempt alone.
        if not (hasattr(results, "converged") or hasattr(results, "mle_retvals")):
            for warning in caught:
                if issubclass(warning.category, ConvergenceWarning | IterationLimitWarning):
                    raise NotConvergedError(f"The fit did not converge: {warning.message}")
        return results


@dataclass(frozen=True, eq=False)
class Reading:
    """What a library's results tell of how they were made."""

    recipes: list[Recipe]
    """One for each value of the options that results do not record, the defaults first."""
    sample: Sample
    columns: pd.DataFrame
    """The outcome and regressors, which describe the rows where there are no scores."""
    scores: Callable[[Any], Floats]
    """From the repeated results, about how much each row raises each coefficient. It may fail."""
