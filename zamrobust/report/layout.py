"""Lays audits out as a table: a panel for each, headed by its full-sample fit."""

from zamrobust.auditing import AuditResult
from zamrobust.report import columns, marks, notes, wording
from zamrobust.report.subject import Subjects
from zamrobust.report.table import Table


def _panel(audit: AuditResult, name: str, size: str, keys: list[str]) -> list[dict[str, str]]:
    # Without the search's columns, the full sample stands in the approximation's.
    prefix = "" if {"n_drop", "estimate"} & set(keys) else "amip_"
    head = {"name": name, f"{prefix}n_drop": size}
    head |= marks.fit_cells(audit, audit) | marks.fit_cells(audit, audit, prefix)
    return [head, *(marks.finding_cells(audit, finding) for finding in audit.findings.values())]


def lay_out(subjects: Subjects, choice: columns.Choice, *, single: bool, paper: bool) -> Table:
    """A table for a `paper` must stand alone under any caption. One for the analyst is brief.

    Without a `choice`, empty columns are left out.
    """
    keys, title = columns.chosen(subjects, choice), ""
    audits = {label: subject.result for label, subject in subjects.items()}
    panels = [_panel(it, label, f"0 of {it.n_units:,}", keys) for label, it in audits.items()]
    if choice is None and subjects:
        keys = [key for key in keys if any(row.get(key) for panel in panels for row in panel)]
    if single:
        (subject,) = subjects.values()
        panels[0][0]["name"] = "Full sample"
        title = f"Audit of {subject.result.param}"
    if single and not paper:
        title = wording.title(subject.result, subject.fit_description.errors)
        lines = notes.under_print(subject, keys)
    else:
        lines = notes.under_table(subjects, keys, single=single, paper=paper)
    said = list(dict.fromkeys(filter(None, lines))) if subjects else []
    table = Table.from_panels(columns.headers(subjects, keys), panels, title, said)
    if single and not paper:
        # The title holds the full sample.
        table.rows, table.heads = table.rows[1:], ()
    return table
