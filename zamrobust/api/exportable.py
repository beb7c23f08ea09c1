"""The output formats of everything that holds audits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.question.question import Question
from zamrobust.report.columns import Choice
from zamrobust.report.export import audits_frame, audits_json, rows_frame, safe_csv
from zamrobust.report.layout import lay_out
from zamrobust.report.prose import Prose
from zamrobust.report.subject import Subject
from zamrobust.report.summary import summarize
from zamrobust.report.table import Table
from zamrobust.report.table_summary import summarize_table


class Audited(Subject, Protocol):
    """What the formats read of an `Audit`."""

    question: Question

    @property
    def origin(self) -> dict[str, Any]: ...


class Exportable(ABC):
    """The output formats that `Audit`, `AuditTable` and `CommonSet` share."""

    _single = False

    @abstractmethod
    def _labelled(self) -> Mapping[str, Audited]: ...

    def _results(self) -> dict[str, AuditResult]:
        return {label: audit.result for label, audit in self._labelled().items()}

    def _table(self, columns: Choice, *, paper: bool) -> Table:
        return lay_out(self._labelled(), columns, single=self._single, paper=paper)

    def to_frame(self) -> pd.DataFrame:
        """One row for each audit and target."""
        return audits_frame(self._labelled())

    def to_csv(self, *, rows: bool = False) -> str:
        """`to_frame()` as CSV, with no cell that a spreadsheet would run as a formula.

        With `rows=True` it has a line for each row of each set found instead.
        """
        if not rows:
            return safe_csv(self.to_frame())
        return safe_csv(
            rows_frame(
                {label: one.question for label, one in self._labelled().items()}, self._results()
            )
        )

    def to_json(self) -> str:
        """Strict JSON, with a `format_version` and the dropped rows' labels and positions."""
        origins = {label: audit.origin for label, audit in self._labelled().items()}
        return audits_json(self._labelled(), origins)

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
        audits = self._labelled()
        if len(audits) != 1:
            return summarize_table(audits)
        ((label, audit),) = audits.items()
        return summarize(audit, label)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self._table(None, paper=False).to_html()
