"""A table of audits as one document: the overview, each result in full, and what is left out."""

import platform
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

from zamrobust import __version__
from zamrobust._util.progress import progress
from zamrobust.api.audits import Audit, subject_of
from zamrobust.errors import InputError, ZamrobustError
from zamrobust.question.findings import Finding
from zamrobust.report import overview, unit_names, wording
from zamrobust.report.audit_tables import table_of_one
from zamrobust.report.markup.document import Block, Code, Heading, html_page, latex_document
from zamrobust.report.markup.escaping import one_line
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.markup.prose import prose_of
from zamrobust.report.omissions import Omissions

_PATH_SIZES = 8
"""Each costs several refits. So many show the curve in a small plot."""
_VARIABLES = 3
"""The dropped rows are described by the outcome and the first regressors."""
_LONGEST_FIRST_SET, _LONGEST_OTHER_SET = 2_000, 200
"""Code is written for sets up to these sizes, which take about two pages and ten lines."""
_LIBRARIES = ("numpy", "pandas", "scipy", "statsmodels", "linearmodels", "pyfixest")


def _path(audit: Audit) -> Iterator[Block]:
    from zamrobust.report.plots.embedded_figure import EmbeddedFigure
    from zamrobust.report.plots.path_plot import plot_path

    if audit.effort:
        raise InputError("it would call your function many more times. Use audit.plot().")
    # This refuses a Dask frame, whose refits would each read all the data again.
    subject_of(audit).question.estimand.full.per_row()
    figure = EmbeddedFigure(f"The estimate for {audit.param} against the number dropped")
    plot_path(audit.result, audit.path, figure.ax, None, _PATH_SIZES)
    yield figure


def _comparison(audit: Audit, finding: Finding) -> Iterator[Block]:
    sample = audit.result.sample
    columns = sample.variables or sample.frame().columns
    frame = audit.dropped_rows(finding.target, list(columns[:_VARIABLES]))
    # The range would double the table's length.
    frame = frame.drop(["min", "max"], level="statistic", errors="ignore").reset_index()
    title = f"The rows dropped to {wording.goal(audit.result, finding.target)}, beside the rest"
    yield Table.from_frame(frame.rename(columns=str.title), title=title)


def _code(audit: Audit, finding: Finding, longest: int) -> Iterator[Block]:
    result = audit.result
    who = unit_names.of_set(result, finding)
    size = wording.counted(result, finding.n_drop or 0) + f" ({who})" * bool(who)
    lead = f"To {wording.goal(result, finding.target)}, drop {size}"
    if (finding.n_drop or 0) > longest:
        yield prose_of([f'{lead}. The code is long: to_code("{finding.target}") gives it.'])
        return
    yield prose_of([f"{lead}:"])
    condition = audit.to_code(finding.target, "python")
    yield Code(f"df.filter({condition})" if result.sample.is_from_polars else f"df[{condition}]")


def _or_reason(what: str, blocks: Iterator[Block]) -> Iterator[Block]:
    try:
        yield from blocks
    except ZamrobustError as error:
        yield prose_of([f"No {what}: {error}"])


def _section(audit: Audit) -> Iterator[Block]:
    subject, found = subject_of(audit), overview.found_sets(audit.result)
    if formula := subject.provenance.formula:
        yield Code(formula)
    yield table_of_one(subject, None, paper=True)
    yield from _or_reason("plot", _path(audit))
    if found:
        yield from _or_reason("description of the dropped rows", _comparison(audit, found[0]))
    for finding in found:
        longest = _LONGEST_FIRST_SET if finding is found[0] else _LONGEST_OTHER_SET
        yield from _or_reason("code", _code(audit, finding, longest))


def _closing(omissions: Omissions) -> Iterator[Block]:
    if reasons := list(omissions.reasons()):
        yield Heading("Skipped fits")
        yield prose_of(*([reason] for reason in reasons))
    loaded = [f"{it} {sys.modules[it].__version__}" for it in _LIBRARIES if sys.modules.get(it)]
    versions = [f"zamrobust {__version__}", f"Python {platform.python_version()}", *loaded]
    yield Heading("Versions")
    yield prose_of([f"{wording.listed(versions)}."])


def write_report(audits: Mapping[str, Audit], omissions: Omissions, format: str, title: str) -> str:
    if format not in ("html", "latex"):
        raise InputError(f"format must be 'html' or 'latex', not {format!r}.")
    subjects = overview.by_fragility({label: subject_of(it) for label, it in audits.items()})
    numbered = enumerate(overview.line_names(subjects).items(), start=1)
    names = {label: f"{number}. {name}" for number, (label, name) in numbered}
    anchors = {label: f"result-{number}" for number, label in enumerate(names, start=1)}
    table = overview.overview_table(subjects, names)
    skipped = f"Skipped: {len(omissions.skipped):,}, listed at the end."
    notes = [*omissions.notes, *omissions.counts(), *[skipped] * bool(omissions.skipped)]

    def blocks() -> Iterator[Block]:
        yield Heading(title, level=1)
        links = {one_line(names[label]): anchor for label, anchor in anchors.items()}
        yield replace(table, notes=[*table.notes, *notes], links=links)
        for label in progress("Writing the report", unit="results", over=subjects):
            yield Heading(names[label], anchor=anchors[label])
            yield from _section(audits[label])
        yield from _closing(omissions)

    # Each figure is written as soon as it is drawn, and then let go.
    if format == "html":
        return html_page(title, (block.to_html() for block in blocks()))
    return latex_document(block.to_latex() for block in blocks())
