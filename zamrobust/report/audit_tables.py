"""Lays audits out as a table: a panel for each, headed by its full-sample fit."""

from dataclasses import replace

from zamrobust.report import table_cells, table_notes, wording
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.subject import Subject, Subjects, results_of

Panel = list[dict[str, str]]


def _laid_out(subjects: Subjects, choice: table_cells.Choice) -> tuple[list[str], list[Panel]]:
    """The columns' keys, and the panels. Without a `choice`, empty columns are left out."""
    keys = table_cells.chosen_columns(subjects, choice)
    # Without the search's columns, the full sample stands in the approximation's.
    prefix = "" if {"n_drop", "estimate"} & set(keys) else "amip_"
    panels = []
    for label, audit in results_of(subjects).items():
        lines = [table_cells.finding_cells(audit, finding) for finding in audit.findings.values()]
        panels.append([table_cells.head_cells(audit, label, prefix), *lines])
    return table_cells.filled(keys, panels) if choice is None and subjects else keys, panels


def table_of_one(subject: Subject, choice: table_cells.Choice, *, paper: bool) -> Table:
    """For a `paper` it must stand under any caption. The print has the full sample in its title."""
    subjects = {"Full sample": subject}
    keys, (panel,) = _laid_out(subjects, choice)
    headers = table_cells.headers(subjects, keys)
    if paper:
        lines = table_notes.under_table(subjects, keys, single=True, paper=True)
        return Table.from_panels(headers, [panel], f"Audit of {subject.result.param}", lines)
    title = wording.title(subject.result, subject.fit_description.errors)
    table = Table.from_panels(headers, [panel[1:]], title, table_notes.under_print(subject, keys))
    return replace(table, heads=())


def table_of_many(subjects: Subjects, choice: table_cells.Choice, *, paper: bool) -> Table:
    keys, panels = _laid_out(subjects, choice)
    lines = table_notes.under_table(subjects, keys, single=False, paper=paper) if subjects else []
    return Table.from_panels(table_cells.headers(subjects, keys), panels, "", lines)
