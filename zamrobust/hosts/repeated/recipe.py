"""The arguments that made a fit, from which its library can make it again on fewer rows."""

import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, field, replace
from io import StringIO
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning, IterationLimitWarning

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import DegenerateFitError, NotConvergedError
from zamrobust.models.algebra.qr import find_basis, independent_columns, triangle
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


class Design(ForRows):
    """Regressors that lose the named columns which a drop makes redundant, as a formula's do.

    Those whose meaning then changes, such as the dummies of an emptied reference level, are
    renamed, so that no audit takes them for the old ones.
    """

    def __init__(self, columns: Any, keeps_columns: bool = False, constants: int = 0) -> None:
        """`constants` is 1 for a model whose thresholds or baseline stand in for an intercept."""
        super().__init__(self._kept)
        self._columns, self._constants = columns.copy(), constants
        self._prunes = isinstance(columns, pd.DataFrame) and not keeps_columns
        self._redundant = find_basis(self._factor(columns)).null.shape[1]

    def _factor(self, columns: Any) -> Floats:
        ones = np.ones((len(columns), self._constants))
        return triangle(np.column_stack([ones, np.asarray(columns, dtype=float)]))

    def _kept(self, keep: Bools) -> Any:
        columns = self._columns[keep]
        if self._prunes:
            columns = columns.loc[:, columns.any() | ~self._columns.any()]
        basis = find_basis(self._factor(columns))
        if basis.null.shape[1] <= self._redundant:
            return columns
        if self._redundant or not self._prunes:
            # An optimiser would report numbers all the same.
            raise DegenerateFitError("the regressors have become collinear")
        pairs = zip(columns, basis.identified()[self._constants :], strict=True)
        names = [name if is_same else f"{name} (redefined)" for name, is_same in pairs]
        # A formula keeps the intercept, and takes the first level that is left as the reference.
        order = np.lexsort([-np.arange(len(names)), np.ptp(columns.to_numpy(float), axis=0) > 0])
        stays = independent_columns(self._factor(columns.iloc[:, order]))[self._constants :]
        return columns.set_axis(names, axis=1).iloc[:, np.sort(order[stays])]


@dataclass(frozen=True, eq=False)
class Recipe:
    """Stands for `kind(*data, **options).fit(**settings)`. It holds copies, and no results."""

    kind: type
    nobs: int
    data: tuple[Any, ...]
    options: dict[str, Any]
    settings: dict[str, Any]

    def given(self, settings: dict[str, Any]) -> "Recipe":
        return replace(self, settings=self.settings | settings)

    def __call__(self, rows: pd.DataFrame) -> Any:
        """The results on these rows, whose index holds their positions."""
        return self.fit(np.isin(np.arange(self.nobs), rows.index, kind="table"))

    def fit(self, keep: Bools) -> Any:
        data = [on_rows(part, keep) for part in self.data]
        with warnings.catch_warnings(record=True) as caught, redirect_stdout(StringIO()):
            warnings.simplefilter("always")
            model = self.kind(*data, **on_rows(self.options, keep))
            results = model.fit(**on_rows(self.settings, keep))
        # Where the results have a flag, a warning may be about a first attempt alone.
        if not (hasattr(results, "converged") or hasattr(results, "mle_retvals")):
            for warning in caught:
                if issubclass(warning.category, ConvergenceWarning | IterationLimitWarning):
                    raise NotConvergedError(f"The fit did not converge: {warning.message}")
            # RLM says nothing.
            if getattr(results, "fit_history", {}).get("iteration") == self.settings.get(
                "maxiter", 0
            ):
                raise NotConvergedError("The fit did not converge within maxiter.")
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
    rival: dict[str, Any] = field(default_factory=dict)
    """A setting that may leave no trace in the full fit, and yet change its refits."""
