"""The table and the sentences for one set that overturns a whole table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError
from zamrobust.question.corrections import METHODS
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


def refit_name(common: CommonFinding) -> str:
    """In a family, no result has a target of its own to name its refit for."""
    return "without the set" if common.adjust else ""


def _survivors(common: CommonFinding, audit: AuditResult, adjust: str) -> str:
    """The family in the full sample."""
    size, total = round(1 - audit.level, 12), len(common.adjusted_pvalues)
    count = sum(value <= size for value in common.adjusted_pvalues.values())
    return (
        f"Of {number_formats.plural(total, 'result')}, {f'{count:,}' if count else 'none'} "
        f"survive{'s' * (count < 2)} the {METHODS[adjust].title} correction at "
        f"{number_formats.test_size(audit)}"
    )


def _adjusted(common: CommonFinding, label: str, audit: AuditResult) -> tuple[str, str]:
    """One result's adjusted p-values, before and after."""
    return (
        number_formats.pvalue(common.adjusted_pvalues.get(label), audit.level),
        number_formats.pvalue(common.refit_adjusted_pvalues.get(label), audit.level),
    )


def _headline(common: CommonFinding, audits: Audits) -> str:
    audit = replace(next(iter(with_common_set(common, audits).values())), n_units=common.n_units)
    if common.adjust and common.n_drop == 0:
        return f"{_survivors(common, audit, common.adjust)}, so there is nothing to drop."
    finding = replace(audit[common.target], rows=common.rows, groups=common.groups)
    total = wording.counted(audit, common.n_units) + f" of {audit.unit}" * bool(audit.unit)
    bracket = wording.bracket(audit, finding, unit_names.of_set(audit, finding))
    if common.adjust:
        return (
            f"{_survivors(common, audit, common.adjust)}. To leave none, among {total}: {bracket}."
        )
    results = {1: "the result", 2: "both results"}.get(len(audits), f"all {len(audits):,} results")
    return f"To overturn {results} at once, among {total}: {bracket}."


def _bound(common: CommonFinding) -> str:
    source = f"The lower bound is the largest of the audits' own, that of {common.bound_from}."
    if common.adjust:
        source = f"The lower bound is proved by auditing {common.bound_from} at a corrected level."
    return source * (common.lower_bound > 1)


def common_table(common: CommonFinding, subjects: Subjects, choice: table_cells.Choice) -> Table:
    audits, panels = results_of(subjects), []
    for label, audit in audits.items():
        own, refit = audit[common.target], common.refits[label]
        head, cells = table_cells.head_cells(audit, label), table_cells.finding_cells(audit, own)
        line = {key: cells[key] for key in ("name", "lower_bound")} | {"alone": cells["n_drop"]}
        if common.adjust:
            line = {"name": refit_name(common)}
            head["adjusted"], line["adjusted"] = _adjusted(common, label, audit)
        panels.append([head] + [line | table_cells.set_cells(audit, refit)] * (common.n_drop != 0))
    keys = table_cells.filled(_KEYS, panels)
    if choice is not None:
        keys = table_cells.chosen_columns(subjects, choice)
        if extra := [key for key in keys if key not in _KEYS]:
            raise InputError(f"A common set's table has no column {extra[0]!r}, only {_KEYS}.")
    headers, notes = table_cells.headers(subjects, keys), []
    if common.adjust:
        headers.pop("lower_bound", None)
        headers["adjusted"] = "q" if common.adjust == "sharpened" else "Adjusted p"
    if "n_drop" in keys:
        notes.append("Dropped: the part of the common set that is in each fit's sample.")
    if headers.pop("lower_bound", None):
        headers |= {"alone": "Alone", "lower_bound": "At least"}
        notes += [f"Alone: the smallest set found for that result by itself. {table_cells.BOUND}"]
    if "first_stage" in keys:
        notes.append(table_cells.first_stage_note([*audits.values(), *common.refits.values()]))
    notes = [of_fits(subjects), *notes, _bound(common)]
    return Table.from_panels(headers, panels, _headline(common, audits), notes)


def _refits(common: CommonFinding, audits: Audits) -> Iterator[str]:
    for label, audit in audits.items():
        refit = common.refits[label]
        if common.adjust:
            before, after = _adjusted(common, label, audit)
            change = f"goes from {before} to {after}" if common.n_drop else f"is {before}"
            name = "q-value" if common.adjust == "sharpened" else "adjusted p-value"
            yield f"In {label}, the {name} {change}."
        elif refit.n_drop is not None:
            yield (
                f"In {label}, dropping {wording.counted(audit, refit.n_drop)} of the set makes "
                f"{wording.what(audit)} {wording.outcome(audit, common.target)}: "
                f"{number_formats.fit(audit, audit)} becomes {number_formats.fit(audit, refit)}."
            )


def common_summary(common: CommonFinding, audits: Audits) -> Prose:
    opening = [_headline(common, audits), _bound(common), of_inference(audits)]
    return prose_of(opening, _refits(common, audits))
