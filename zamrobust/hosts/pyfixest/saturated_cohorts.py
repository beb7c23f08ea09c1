"""What pyfixest's saturated `event_study` adds to its regression: cohorts and their averages."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zamrobust.arrays import Ints
from zamrobust.errors import InputError
from zamrobust.models.groups.grouping import Grouping

DERIVED = ("is_treated", "first_treated_period", "rel_time")
"""The columns that `event_study` adds to its copy of the frame."""


class Cells(NamedTuple):
    """The cohorts' coefficients at some times relative to treatment."""

    columns: Ints
    places: Ints
    """The place in `columns` of each row's cohort and time. −1 for a row that has none of them."""


class EventStudy:
    """The cohorts and periods of a fit. It keeps no pyfixest results, so that it pickles."""

    def __init__(self, results: Any) -> None:
        frame = results._data
        self._arguments = {
            name: getattr(results, f"_{name}") for name in ("yname", "idname", "tname", "gname")
        }
        self.panel = Grouping(frame[results._idname], results._idname)
        self._times, self._cohorts = (frame[name].to_numpy(float) for name in DERIVED[:0:-1])
        matches = (re.fullmatch(r".+::(.+):.+::(.+)", name) for name in results._coefnames)
        self._cells = np.array([match.groups() for match in matches if match], dtype=float)
        self.times = [float(time) for time in np.unique(self._cells[:, 0])]

    def cells(self, times: Sequence[float]) -> Cells:
        columns = np.flatnonzero(np.isin(self._cells[:, 0], times))
        rows = pd.MultiIndex.from_arrays([self._times, self._cohorts])
        return Cells(columns, pd.MultiIndex.from_arrays(self._cells[columns].T).get_indexer(rows))

    def rows_at(self, time: float) -> int:
        return int(np.count_nonzero(self._times == time))

    def whole_units(self, given: Grouping | None) -> Grouping:
        """pyfixest dates a unit's treatment by its first treated row, so units go whole."""
        if given is not None and not self.panel.nested_in(given):
            raise InputError(
                f"unit={given.name!r} splits the units of {self.panel.name!r}. event_study dates "
                "each one's treatment by its first treated row, so a partial drop would change the "
                "regressors. Drop whole units, or fit the same formula with feols."
            )
        return given or self.panel

    def fit(self, frame: pd.DataFrame, vcov: Any) -> Any:
        import pyfixest

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The SaturatedEventStudyClass is currently in beta")
            data = frame.drop(columns=list(DERIVED))
            return pyfixest.event_study(data, **self._arguments, estimator="saturated").vcov(vcov)
