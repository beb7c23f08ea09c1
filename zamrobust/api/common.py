"""The common set that users hold."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from zamrobust.api.output_formats import Exportable, ShowsFields
from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError
from zamrobust.question.findings import CommonFinding
from zamrobust.report.common_set_report import (
    common_summary,
    common_table,
    refit_name,
    with_common_set,
)
from zamrobust.report.drop_conditions import drop_condition
from zamrobust.report.frames_and_json import common_frame, common_record
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.markup.prose import Prose
from zamrobust.report.subject import Subjects, results_of
from zamrobust.report.table_cells import Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CommonSet(Exportable, ShowsFields):
    """One set that overturns every audit in a table. It has every field of its `finding`."""

    _holder = "finding"

    def __init__(self, finding: CommonFinding, subjects: Subjects) -> None:
        self._subjects = subjects
        self.finding = finding
        """The set and its refits, as plain data."""

    def _results(self) -> dict[str, AuditResult]:
        return with_common_set(self.finding, results_of(self._subjects))

    def _table(self, columns: Choice, *, paper: bool) -> Table:
        return common_table(self.finding, self._subjects, columns)

    def _json_fields(self) -> dict[str, Any]:
        return {"common_set": common_record(self.finding)}

    def to_frame(self) -> pd.DataFrame:
        """One row for each audit, with its refit without the common set."""
        return common_frame(self.finding, results_of(self._subjects))

    def to_code(self, language: str = "stata", *, id: Any = None, frame: str = "df") -> str:
        """One condition that drops the set from every fit. See `Audit.to_code`."""
        if self.finding.n_drop is None:
            raise InputError("There is no set to drop: the search found no common set.")
        if not self.finding.n_drop:
            raise InputError("There is no set to drop: no result survives the correction as it is.")
        sets = [(it.result, self.finding.refits[label]) for label, it in self._subjects.items()]
        return drop_condition(sets, language, id, frame)

    def summary(self) -> Prose:
        """The set and each refit, in sentences."""
        return common_summary(self.finding, results_of(self._subjects))

    def plot(self, ax: "Axes | None" = None, *, standardize: bool | None = None) -> "Axes":
        """A forest plot of each audit with and without the set. See `AuditTable.plot`."""
        from zamrobust.report.plots.forest_plot import plot_forest

        return plot_forest(self._results(), ax, standardize, refit_name(self.finding))
