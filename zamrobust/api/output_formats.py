"""What `Audit`, `AuditTable` and `CommonSet` share: their output formats, and their fields."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.report.audit_summary import summarize
from zamrobust.report.frames_and_json import audits_frame, audits_json, rows_frame
from zamrobust.report.markup.escaping import safe_csv
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.markup.prose import Prose
from zamrobust.report.subject import Subjects, results_of
from zamrobust.report.table_cells import Choice
from zamrobust.report.table_summary import summarize_table


class ShowsFields:
    """Has the fields of the plain data that it holds, in the attribute that `_holder` names."""

    _holder: ClassVar[str]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == self._holder:
            raise AttributeError(name)
        return getattr(getattr(self, self._holder), name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(getattr(self, self._holder))})


class Exportable(ABC):
    """The output formats that `Audit`, `AuditTable` and `CommonSet` share."""

    _subjects: Subjects

    @abstractmethod
    def _table(self, columns: Choice, *, paper: bool) -> Table:
        """What every table format writes: for a `paper`, or for the analyst's screen."""

    def _results(self) -> dict[str, AuditResult]:
        """Each audit's sets, as the plots and the CSV of rows show them."""
        return results_of(self._subjects)

    def _json_fields(self) -> dict[str, Any]:
        """What the JSON holds beside `audits`."""
        return {}

    def to_frame(self) -> pd.DataFrame:
        """One row for each audit and target."""
        return audits_frame(self._subjects)

    def to_csv(self, *, rows: bool = False) -> str:
        """`to_frame()` as CSV, with no cell that a spreadsheet would run as a formula.

        With `rows=True` it has a line for each row of each set found instead.
        """
        return safe_csv(rows_frame(self._subjects, self._results()) if rows else self.to_frame())

    def to_json(self) -> str:
        """Strict JSON, with a `format_version` and the dropped rows' labels and positions."""
        return audits_json(self._subjects, **self._json_fields())

    def to_text(self, *, columns: Choice = None) -> str:
        """The table as plain text, within 100 columns.

        Args:
            columns: Which to show, in order: any of `n_drop`, `share`, `estimate`, `pvalue`,
                `first_stage`, `lower_bound`, `amip_n_drop`, `amip_share`, `amip_estimate`,
                `amip_pvalue` and `amip_first_stage`.
        """
        return self._table(columns, paper=False).to_text()

    def to_markdown(self, *, columns: Choice = None) -> str:
        """The table as a Markdown pipe table, with its notes. See `to_text` for `columns`."""
        return self._table(columns, paper=True).to_markdown()

    def to_latex(
        self, caption: str | None = None, label: str | None = None, *, columns: Choice = None
    ) -> str:
        """The table as a LaTeX float, for booktabs. The caption is plain text, and is escaped."""
        return self._table(columns, paper=True).to_latex(caption, label)

    def to_html(self, *, columns: Choice = None) -> str:
        """The table as an HTML fragment that carries its own styles."""
        return self._table(columns, paper=True).to_html()

    def summary(self) -> Prose:
        """A paragraph for a paper, as a string that a notebook shows as prose."""
        if len(self._subjects) != 1:
            return summarize_table(self._subjects)
        ((label, subject),) = self._subjects.items()
        return summarize(subject, label)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self._table(None, paper=False).to_html()
