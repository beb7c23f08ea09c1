"""The table and the sentences for one set that overturns a whole table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError
from zamrobust.question.findings import CommonFinding, Dropped
from zamrobust.report import number_formats, table_cells, unit_names, wording
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.markup.prose import Prose, prose_of
from zamrobust.report.subject import Subjects, results_of
from zamrobust.report.table_notes import of_fits, of_inference

Audits = Mapping[str, AuditResult]
_KEYS = ("n_drop", "share", "estimate", "pvalue", "first_stage", "lower_bound")


def with_common_set(common: CommonFinding, audits: Audits) -> dict[str, AuditResult]:
    """The audits as the plots read them, with the common set in place of each one's own."""
    shown = {}
    for label, audit in audits.items():
        refit = {name: getattr(common.refits[label], name) for name in Dropped.__dataclass_fields__}
        refit |= {"n_drop": common.n_drop, "share": common.share}
        finding = replace(audit[common.target], lower_bound=common.lower_bound, **refit)
        settings = replace(audit.settings, method="search")
        shown[label] = replace(
            audit,
            findings={common.target: finding},
            limit=common.limit,
            settings=settings,
            beyond_limit={},
        )
    return shown


def _headline(common: CommonFinding, audits: Audits) -> str:
    audit = replace(next(iter(with_common_set(common, audits).values())), n_units=common.n_units)
    finding = replace(audit[common.target], rows=common.rows, groups=common.groups)
    total = wording.counted(audit, common.n_units) + f" of {audit.unit}" * bool(audit.unit)
    bracket = wording.bracket(audit, finding, unit_names.of_set(audit, finding))
    results = {1: "the result", 2: "both results"}.get(len(audits), f"all {len(audits):,} results")
    return f"To overturn {results} at once, among {total}: {bracket}."


def _bound(common: CommonFinding) -> str:
    source = f"The lower bound is the largest of the audits' own, that of {common.bound_from}."
    return source * (common.lower_bound > 1)


def common_table(common: CommonFinding, subjects: Subjects, choice: table_cells.Choice) -> Table:
    audits, panels = results_of(subjects), []
    for label, audit in audits.items():
        own, refit = audit[common.target], common.refits[label]
        head = {"name": label, "n_drop": f"0 of {audit.n_units:,}"} | table_cells.fit_cells(
            audit, audit
        )
        cells = table_cells.finding_cells(audit, own)
        alone = {"alone": cells["n_drop"], "lower_bound": cells["lower_bound"]}
        panels.append(
            [head, {"name": cells["name"], **alone} | table_cells.set_cells(audit, refit)]
        )
    keys = table_cells.filled(_KEYS, panels)
    if choice is not None:
        keys = table_cells.chosen_columns(subjects, choice)
        if extra := [key for key in keys if key not in _KEYS]:
            raise InputError(f"A common set's table has no column {extra[0]!r}, only {_KEYS}.")
    headers, notes = table_cells.headers(subjects, keys), []
    if "n_drop" in keys:
        notes.append("Dropped: the part of the common set that is in each fit's sample.")
    if headers.pop("lower_bound", None):
        headers |= {"alone": "Alone", "lower_bound": "At least"}
        notes += [f"Alone: the smallest set found for that result by itself. {table_cells.BOUND}"]
    if "first_stage" in keys:
        notes.append(table_cells.first_stage_note([*audits.values(), *common.refits.values()]))
    notes = list(filter(None, [of_fits(subjects), *notes, _bound(common)]))
    return Table.from_panels(headers, panels, _headline(common, audits), notes)


def _refits(common: CommonFinding, audits: Audits) -> Iterator[str]:
    for label, audit in audits.items():
        refit = common.refits[label]
        if refit.n_drop is not None:
            yield (
                f"In {label}, dropping {wording.counted(audit, refit.n_drop)} of the set makes "
                f"{wording.what(audit)} {wording.outcome(audit, common.target)}: "
                f"{number_formats.fit(audit, audit)} becomes {number_formats.fit(audit, refit)}."
            )


def common_summary(common: CommonFinding, audits: Audits) -> Prose:
    opening = [_headline(common, audits), _bound(common), of_inference(audits)]
    return prose_of(opening, _refits(common, audits))
