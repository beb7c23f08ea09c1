"""The notes under a table. Each is said once, and only if the table needs it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.report import number_formats, table_cells, unit_names, who_carries, wording
from zamrobust.report.subject import Subject, Subjects, results_of

_Item = TypeVar("_Item")


def _note(
    items: Mapping[str, _Item], phrase_of: Callable[[_Item], str], sentence: str = "{}."
) -> str:
    """Such as `HAC errors in (3); otherwise HC1 errors`. Nothing if none has one."""
    groups = wording.by_phrase({label: phrase_of(item) for label, item in items.items()})
    usual = max(groups, key=lambda phrase: len(groups[phrase]), default="")
    if "" in groups or 2 * len(groups.get(usual, ())) <= len(items):
        usual = ""
    parts = [f"{it} in {wording.listed(at)}" for it, at in groups.items() if it not in ("", usual)]
    if usual:
        parts.append("otherwise " * bool(parts) + usual)
    return wording.capitalized(sentence.format("; ".join(parts))) * bool(parts)


def _brackets(subject: Subject) -> Iterator[str]:
    """The "To make it" sentences: for the smallest set, named sets, and those not found."""
    audit = subject.result
    findings = wording.by_size(audit)
    endings = {
        wording.outcome(audit, finding.target): (
            f"{wording.bracket(audit, finding, who)}. {unit_names.singles(subject, finding.target)}"
        ).strip()
        for finding in findings
        if (who := unit_names.of_set(audit, finding))
        or finding is findings[0]
        or finding.n_drop is None
    }
    for ending, outcomes in wording.by_phrase(endings).items():
        yield f"To make it {wording.listed(outcomes, 'or')}: {ending}"


def _members(subject: Subject) -> str:
    audit = subject.result
    sets = {
        wording.target_name(audit, target): who
        for target, finding in audit.findings.items()
        if (who := unit_names.of_set(audit, finding, wording.noun(audit)))
    }
    return " ".join(
        f"{wording.listed(targets).capitalize()}: drop {who}."
        for who, targets in wording.by_phrase(sets).items()
    )


def _columns(audits: list[AuditResult], keys: Collection[str]) -> Iterator[str]:
    """Explains the approximation's columns, the first stage's, and their marks."""
    findings = [(audit, finding) for audit in audits for finding in audit.findings.values()]
    sets, amips = [wording.confirmed(*pair) for pair in findings], [it.amip for _, it in findings]
    if any(map(wording.at_pole, sets * ("estimate" in keys) + amips * ("amip_estimate" in keys))):
        yield f'"Pole": {wording.POLE}.'
    if shown := sets * ("first_stage" in keys) + amips * ("amip_first_stage" in keys):
        yield table_cells.first_stage_note([*audits, *shown])
    if any(key.startswith("amip_") for key in keys):
        alone = "" if any(map(wording.searched, audits)) else " Beyond it, no search was made."
        yield f"AMIP: {table_cells.approximation(amips)}.{alone}"


def _advice(audits: list[AuditResult], keys: Collection[str]) -> str:
    narrowable = any(audit[target].could_narrow for audit in audits for target in audit)
    return 'certify=True may raise "At least".' * (narrowable and "lower_bound" in keys)


def under_print(subject: Subject, keys: Collection[str]) -> Iterator[str]:
    """The lines under one audit, for the analyst."""
    audit = subject.result
    if "n_drop" in keys:
        yield from _brackets(subject)
    yield of_inference({audit.param: audit})
    yield wording.identification(audit)
    yield wording.zero_weights(subject.fit_description.zero_weights)
    yield wording.effort(audit)
    yield from who_carries.sentences(subject)
    yield " ".join([*_columns([audit], keys), _advice([audit], keys)]).strip()


def _fell_short(audit: AuditResult) -> bool:
    return (
        wording.searched(audit)
        and wording.confirmed(audit, wording.by_size(audit)[-1]).n_drop is None
    )


def _test(subject: Subject) -> str:
    audit = subject.result
    null = f", against a null of {audit.null:g}" * (audit.null != 0 and not audit.test)
    return f"at the {number_formats.test_size(audit)} level{null}"


def _unidentified(subject: Subject) -> str:
    audit = subject.result
    size = audit.unidentified_at
    return wording.counted(audit, size) if size and wording.identification(audit) else ""


def _reading(subjects: Subjects, keys: Collection[str]) -> Iterator[str]:
    """What was dropped, and what the counts mean."""
    audits = [subject.result for subject in subjects.values()]
    yield _note(subjects, lambda it: it.result.unit or "", "Whole groups are dropped, by {}.")
    if "n_drop" in keys:
        yield f"Dropped: {table_cells.FOUND}."
        short = {label: it for label, it in subjects.items() if _fell_short(it.result)}
        limits = '"Not found" proves nothing: the search went up to {} of the sample.'
        yield _note(short, lambda it: f"{100 * it.result.settings.max_share:g}%", limits)
        if any(audit.beyond_limit for audit in audits):
            yield table_cells.BEYOND
        if not all(map(wording.searched, audits)):
            yield "Where only the approximation was asked for, no search was made."
    yield table_cells.BOUND * ("lower_bound" in keys)
    yield from _columns(audits, keys)
    sizes = "Sets that leave the estimate unidentified do not count; the smallest seen has {}."
    yield _note(subjects, _unidentified, sizes)


def _margin(audit: AuditResult) -> str:
    return f"{audit.inference.margin:.2g}" if audit.inference and audit.inference.margin else ""


def of_inference(audits: Mapping[str, AuditResult]) -> str:
    """Which p-values are shown, unless all are those of t tests, and their Monte Carlo error."""
    past = "To change significance, a set must take p past the level by two Monte Carlo SEs ({})."
    close = [label for label, audit in audits.items() if wording.too_close(audit)]
    where = f" in {wording.some_of(close, len(audits))}" * (len(audits) > 1)
    sentences = (
        _note(audits, wording.own_test, "The p-values are from {}."),
        _note(audits, _margin, past),
        f"The full sample's p{where} is itself within two Monte Carlo SEs of the level, so other "
        "draws may give the other verdict." * bool(close),
    )
    return " ".join(filter(None, sentences))


def of_tests(subjects: Subjects) -> str:
    tested = {at: it for at, it in subjects.items() if not wording.has_threshold(it.result)}
    level = _note(tested, _test, "Significance is {}.")
    return f"{level} {of_inference(results_of(subjects))}".strip()


def of_fits(subjects: Subjects) -> str:
    """What a journal asks of any table of regressions: errors, weights, effects and level."""
    # The number of clusters would set nearly every fit of a long table apart.
    alike = len({it.fit_description.clusters for it in subjects.values()} - {""}) == 1
    fits = {label: subject.fit_description for label, subject in subjects.items()}
    sentences = (
        _note(fits, lambda fit: fit.errors_in_full if alike else fit.errors),
        _note(fits, lambda fit: fit.weights),
        _note(fits, lambda fit: wording.ZERO_WEIGHTS * bool(fit.zero_weights)),
        _note(fits, lambda fit: fit.effects),
        of_tests(subjects),
    )
    return " ".join(filter(None, sentences))


def under_table(
    subjects: Subjects, keys: Collection[str], *, single: bool, paper: bool
) -> Iterator[str]:
    """The notes of a table with panels. In a `paper`, only a `single` audit names its sets."""
    yield of_fits(subjects)
    yield " ".join(filter(None, _reading(subjects, keys)))
    for label, subject in subjects.items():
        members = _members(subject) if single or not paper else ""
        if facts := f"{members} {wording.effort(subject.result)}".strip():
            yield facts if single else f"{label}. {facts}"
    if single:
        yield " ".join(who_carries.warnings(subject))
    else:
        yield " ".join(who_carries.of_many(subjects, name_all=True))
    if not paper:
        yield _advice([subject.result for subject in subjects.values()], keys)


def group_sizes(table: pd.DataFrame) -> str:
    effective = table.attrs["effective_clusters"]
    groups = f"{number_formats.plural(len(table), 'group')} of {table.index.name}"
    return groups + f"; effective number of clusters {effective:,.1f}" * math.isfinite(effective)


def under_groups(table: pd.DataFrame) -> str:
    """The note under a `GroupTable`."""
    facts = table.attrs
    test = facts["test"]
    what = f"is the {test.statistic} for" if test else "for"
    spread = "" if test else f"SE {facts['se']:.4g}, "
    text = (
        f"Each estimate {what} {facts['param']} {'and ' * bool(test)}leaves that group out. With "
        f"all groups it is {facts['estimate']:.4g} ({spread}p = {facts['pvalue']:.3g}). "
        f"{group_sizes(table)}."
    )
    if "estimate" in table and table["estimate"].isna().any():
        text += " A missing estimate is not identified without its group, or its refit failed."
    return text
