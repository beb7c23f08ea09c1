"""Several audits, shown as one table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from zamrobust.api.audits import Audit, subject_of
from zamrobust.api.common import CommonSet
from zamrobust.api.common_set_search import find_common_set
from zamrobust.api.output_formats import Exportable
from zamrobust.errors import InputError
from zamrobust.report import overview
from zamrobust.report.audit_tables import table_of_many
from zamrobust.report.full_report import write_report
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.omissions import Omissions
from zamrobust.report.table_cells import Choice
from zamrobust.sample import suggestion

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class AuditTable(Exportable, Mapping[str, Audit]):
    """Several audits, by label. Make one from any mapping of labels to audits.

    Args:
        audits: The audits, by label.
        skipped: For each fit that could not be audited, its label and the reason.
        left_out: Counts of fits that are not listed, by a phrase that follows "3 fits", such as
            `"with no matching parameter"`.
        notes: Sentences for every report of the table, such as how its parameters were chosen.
    """

    def __init__(
        self,
        audits: Mapping[str, Audit],
        *,
        skipped: Mapping[str, str] | None = None,
        left_out: Mapping[str, int] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.skipped = {label: str(reason) for label, reason in (skipped or {}).items()}
        """The reason for each fit that could not be audited, by label."""
        counts = {which: count for which, count in (left_out or {}).items() if count}
        sentences = [notes] if isinstance(notes, str) else list(notes)
        self._omissions = Omissions(self.skipped, counts, sentences)
        self._audits = dict(audits)
        for label, audit in self._audits.items():
            if not isinstance(audit, Audit):
                raise InputError(
                    f"{label!r} is a {type(audit).__name__}, not an audit. For fits, use "
                    "zr.audit_many."
                )
        self._subjects = {label: subject_of(audit) for label, audit in self._audits.items()}

    def __getitem__(self, label: str) -> Audit:
        if label not in self._audits:
            raise KeyError(f"No audit is labelled {label!r}. {suggestion(label, self._audits)}")
        return self._audits[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._audits)

    def __len__(self) -> int:
        return len(self._audits)

    def _table(self, columns: Choice, *, paper: bool) -> Table:
        if paper or columns is not None or 0 < len(self) <= overview.FEW_AUDITS:
            table = table_of_many(self._subjects, columns, paper=paper)
        else:
            ordered = overview.by_fragility(self._subjects)
            table = overview.overview_table(ordered, overview.line_names(ordered))
        omitted = *self._omissions.remarks(), *self._omissions.reasons()
        return replace(table, notes=[*table.notes, *omitted])

    def _json_fields(self) -> dict[str, Any]:
        return self._omissions.json_fields()

    def overview(self) -> pd.DataFrame:
        """One row for each audit: the significant results first, and the most fragile first.

        Returns:
            The `label`, `param`, `estimate`, `se`, `pvalue`, `significant`, `nobs`, `unit` and
            `n_units`; for each target, columns such as `sign_n_drop`, `sign_share` and
            `sign_lower_bound`; and `largest_share` and `concentrated`. All are as in `to_frame`.
        """
        return overview.overview_frame(self._subjects)

    def to_report(
        self, format: str = "html", *, title: str = "Sensitivity to dropping data"
    ) -> str:
        """One document that needs no other file: the overview, and then each result in full.

        Args:
            format: `"html"` for a page, or `"latex"` for an appendix that compiles by itself.
            title: Plain text.
        """
        return write_report(self._subjects, self._omissions, format, title)

    def common_set(self, target: str = "significance", *, adjust: str | None = None) -> CommonSet:
        """Find few rows, or groups, that meet this target in every audit at once.

        The fits may use different rows of one frame, and the audits must share their `unit`.

        Args:
            target: `"sign"`, `"significance"`, `"both"` or `"half"`. Every audit must have it.
            adjust: Treat the audits as a family, and find a set after which no result survives
                this correction: a method of statsmodels' `multipletests`, such as `"holm"` or
                `"fdr_bh"`, or `"sharpened"` for Anderson's q-values.

        Returns:
            The set, with `n_drop`, `rows`, `groups`, each audit's refit in `refits`, and a
            `lower_bound`.
        """
        with ExitStack() as budgets:
            for subject in self._subjects.values():
                budgets.enter_context(subject.question.estimand.budget.completing("The common set"))
            return CommonSet(find_common_set(self._subjects, target, adjust), self._subjects)

    def plot(self, ax: "Axes | None" = None, *, standardize: bool | None = None) -> "Axes":
        """A forest plot: each audit's interval, and those of its refits.

        Args:
            ax: Axes to draw on. By default, those of a new figure.
            standardize: Measure each audit from its null, in its full-sample standard errors.
                By default this is done if the nulls differ, or the errors more than tenfold.
        """
        from zamrobust.report.plots.forest_plot import plot_forest

        return plot_forest(self._results(), ax, standardize)
