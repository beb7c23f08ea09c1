"""Lays audits out as a table: a panel for each, headed by its full-sample fit."""

from collections.abc import Callable

from zamrobust.report import columns, marks, notes, wording
from zamrobust.report.subject import Subject, Subjects
from zamrobust.report.table import Table


def _panel(label: str, subject: Subject, keys: list[str], single: bool) -> list[dict[str, str]]:
    audit = subject.result
    size = "0" if single else f"0 of {audit.n_units:,}"
    rows = [{"name": "Full sample" if single else label, "n_drop": size}]
    rows[0] |= marks.fit_cells(audit, audit)
    return rows + [marks.finding_cells(audit, finding) for finding in audit.findings.values()]


def lay_out(
    subjects: Subjects, choice: columns.Choice, fits: Callable[[Table], bool], *, single: bool
) -> Table:
    """A `single` audit gets a title, and sentences in place of a legend.

    Without a `choice`, empty columns are left out, and so are spare ones until the table `fits`.
    """
    keys = columns.chosen(subjects, choice)
    panels = [_panel(label, subject, keys, single) for label, subject in subjects.items()]
    if choice is None and subjects:
        keys = [key for key in keys if any(row.get(key) for panel in panels for row in panel)]
        for spare in columns.SPARE:
            if not fits(Table.from_panels(columns.headers(subjects, keys), panels, "", [])):
                keys = [key for key in keys if key != spare]
    title, lines = "", [*notes.footnotes(subjects, keys, single)]
    if single:
        (subject,) = subjects.values()
        title, lines = wording.title(subject.result), [*notes.brackets(subject), *lines]
    elif subjects:
        lines = [*notes.legend(subjects, keys), *lines]
    lines = list(dict.fromkeys(filter(None, lines)))
    table = Table.from_panels(columns.headers(subjects, keys), panels, title, lines)
    table.advice = wording.advice(subject.result for subject in subjects.values())
    return table
