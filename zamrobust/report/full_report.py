"""A table of audits as one document: the overview, each result in full, and what is left out."""

import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import replace

from zamrobust import __version__
from zamrobust._util.progress import progress
from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError, ZamrobustError
from zamrobust.question.findings import Finding
from zamrobust.report import number_formats, overview, wording
from zamrobust.report.audit_tables import table_of_one
from zamrobust.report.drop_conditions import drop_condition
from zamrobust.report.dropped_rows import compare_dropped
from zamrobust.report.markup.document import Block, Code, Heading, document
from zamrobust.report.markup.escaping import one_line
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.markup.prose import prose_of
from zamrobust.report.omissions import Omissions
from zamrobust.report.subject import Subject, Subjects

_PATH_SIZES = 8
"""Each costs several refits. So many show the curve in a small plot."""
_VARIABLES = 3
"""The dropped rows are described by the outcome, the audited variable and one more."""
_LONGEST_FIRST_SET, _LONGEST_OTHER_SET = 2_000, 200
"""Code is written for sets up to these sizes, which take about two pages and ten lines."""
_NAME_WIDTH = 44
"""What the appendix's margins leave beside the overview's numbers."""
_FRAME = "In the code, df is the frame that was fitted. The rows of plain arrays count from 0."
_LIBRARIES = ("numpy", "pandas", "scipy", "statsmodels", "linearmodels", "pyfixest")


def _path(subject: Subject) -> Iterator[Block]:
    from zamrobust.report.plots.embedded_figure import EmbeddedFigure
    from zamrobust.report.plots.path_plot import plot_path

    if subject.result.effort:
        raise InputError("It would call your function many more times. Use audit.plot().")
    description = f"The estimate for {subject.result.param} against the number dropped"
    yield EmbeddedFigure(description, lambda ax: plot_path(subject, ax, None, _PATH_SIZES))


def _comparison(subject: Subject, finding: Finding) -> Iterator[Block]:
    audit = subject.result
    words = dict.fromkeys(re.findall(r"[\w.]+", subject.provenance.formula or ""))
    written = [word for word in words if word in audit.sample.frame()]
    outcome, *others = audit.sample.variables or written or audit.sample.frame().columns
    columns = [outcome, *sorted(others, key=lambda name: name != subject.expression)]
    frame = compare_dropped(audit, finding.target, columns[:_VARIABLES])
    # The range would double the table's length.
    frame = frame.drop(["min", "max"], level="statistic", errors="ignore").reset_index()
    title = f"Dropped to {wording.goal(audit, finding.target)}"
    yield Table.from_frame(frame.rename(columns=str.title), title=title)


def _code(audit: AuditResult, finding: Finding, longest: int) -> Iterator[Block]:
    size = finding.n_drop or 0
    lead = f"To {wording.goal(audit, finding.target)}, drop {wording.counted(audit, size)}"
    if size > longest:
        yield prose_of([f"{lead}. The code is too long to print: audit.to_code() gives it."])
        return
    yield prose_of([f"{lead}:"])
    condition = drop_condition([(audit, finding)], "python", None, "df")
    yield Code(f"df.filter({condition})" if audit.sample.is_from_polars else f"df[{condition}]")


def _or_reason(what: str, blocks: Iterator[Block]) -> Iterator[Block]:
    try:
        yield from blocks
    except ZamrobustError as error:
        yield prose_of([f"No {what}. {error}"])


def _details(subject: Subject) -> Iterator[Block]:
    # This refuses a Dask frame: its rows are not at hand, and each refit reads them all.
    subject.question.estimand.full.per_row()
    yield from _or_reason("plot", _path(subject))
    if found := overview.found_sets(subject.result):
        yield from _or_reason("description of the dropped rows", _comparison(subject, found[0]))
    for finding in found:
        longest = _LONGEST_FIRST_SET if finding is found[0] else _LONGEST_OTHER_SET
        yield from _or_reason("code", _code(subject.result, finding, longest))


def _section(subject: Subject) -> Iterator[Block]:
    if formula := subject.provenance.formula:
        yield Code(formula)
    yield table_of_one(subject, None, paper=True)
    yield from _or_reason("plot or code", _details(subject))


def _versions() -> str:
    loaded = [f"{it} {sys.modules[it].__version__}" for it in _LIBRARIES if sys.modules.get(it)]
    versions = [f"zamrobust {__version__}", f"Python {platform.python_version()}", *loaded]
    return f"{wording.listed(versions)}."


def _blocks(subjects: Subjects, omissions: Omissions, title: str) -> Iterator[Block]:
    numbered = enumerate(overview.line_names(subjects).items(), start=1)
    names = {label: one_line(f"{number}. {name}") for number, (label, name) in numbered}
    links = {name: f"result-{number}" for number, name in enumerate(names.values(), start=1)}
    table = overview.overview_table(subjects, names)
    skipped = f"Skipped: {number_formats.plural(len(omissions.skipped), 'fit')}, listed at the end."
    notes = [*table.notes, *omissions.remarks(), skipped * bool(omissions.skipped), _FRAME]
    yield Heading(title, level=1)
    yield replace(table, notes=notes, links=links, name_width=_NAME_WIDTH)
    for label in progress("Writing the report", unit="results", over=subjects):
        yield Heading(names[label], anchor=links[names[label]])
        yield from _section(subjects[label])
    if omissions.skipped:
        yield Heading("Skipped fits")
        yield prose_of(*([reason] for reason in omissions.reasons()))
    yield Heading("Versions")
    yield prose_of([_versions()])


def write_report(subjects: Subjects, omissions: Omissions, format: str, title: str) -> str:
    return document(format, title, _blocks(overview.by_fragility(subjects), omissions, title))
