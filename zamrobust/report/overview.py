"""Many audits at a glance: a line for each, the most fragile first, under one sentence."""

import math
from collections.abc import Iterator

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Finding
from zamrobust.question.recurring_units import recurrences
from zamrobust.report import (
    number_formats,
    table_cells,
    table_notes,
    table_summary,
    unit_names,
    wording,
)
from zamrobust.report.frames_and_json import audits_frame
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.subject import Subject, Subjects

FEW_AUDITS = 5
"""A table of more prints as its overview. Five audits in full fill a screen."""
_SMALL_SHARE = 0.01
"""The share by which Broderick, Giordano and Meager call a result sensitive."""
_OF_AUDIT = ["label", "param", "estimate", "se", "pvalue", "significant", "nobs", "unit", "n_units"]
_OF_TARGET = ["n_drop", "share", "lower_bound"]


def _targets(subjects: Subjects) -> list[str]:
    """Those that any audit has, with significance first."""
    names = dict.fromkeys(name for subject in subjects.values() for name in subject.result)
    return sorted(names, key=lambda name: name != "significance")


def found_sets(audit: AuditResult) -> list[Finding]:
    """The findings that have a set, with significance first."""
    found = (finding for finding in audit.findings.values() if finding.n_drop)
    return sorted(found, key=lambda finding: finding.target != "significance")


def by_fragility(subjects: Subjects) -> Subjects:
    """Significant results first, and then by the share found for each target in turn."""
    targets = _targets(subjects)

    def rank(label: str) -> tuple[float, ...]:
        audit = subjects[label].result
        shares = {name: wording.confirmed(audit, audit[name]).share for name in audit}
        return (not audit.significant, *(shares.get(name) or math.inf for name in targets))

    return {label: subjects[label] for label in sorted(subjects, key=rank)}


def overview_frame(subjects: Subjects) -> pd.DataFrame:
    lines = audits_frame(by_fragility(subjects)).astype({"lower_bound": "Int64"})
    audits = lines.drop_duplicates("label")
    frame = audits[_OF_AUDIT]
    for target in _targets(subjects):
        own = lines.loc[lines.target == target, ["label", *_OF_TARGET]]
        own.columns = ["label", *(f"{target}_{name}" for name in _OF_TARGET)]
        frame = frame.merge(own, how="left", on="label")
    return frame.merge(audits[["label", "largest_share", "concentrated"]], on="label")


def _headline(subjects: Subjects) -> str:
    tested = [it.result for it in subjects.values() if not wording.has_threshold(it.result)]
    significant = [audit for audit in tested if audit.significant]
    if not significant:
        none = f"None of {number_formats.plural(len(tested), 'result')} is significant."
        return none if tested else "No fit was audited." * (not subjects)
    target = next(name for name in _targets(subjects) if any(name in it for it in significant))
    audits = [audit for audit in significant if target in audit]
    small = single = undecided = 0
    for audit in audits:
        best = wording.confirmed(audit, audit[target])
        if best.share and best.share < _SMALL_SHARE:
            small += 1
        elif best.n_drop == 1:
            single += 1
        elif audit[target].lower_bound / audit.n_units < _SMALL_SHARE:
            undecided += 1
    nouns = sorted({wording.noun(audit) for audit in audits}, reverse=True)
    verb, _, rest = wording.goal(audits[0], target).partition(" ")
    verb += ("es" if verb.endswith(("s", "ch")) else "s") * (small == 1)
    return (
        f"{small:,} of {number_formats.plural(len(audits), 'significant result')} {verb} {rest} "
        f"on dropping under {_SMALL_SHARE:.0%} of {'its' if small == 1 else 'their'} "
        f"{'s or '.join(nouns)}s"
        + f", and {single:,} more on dropping just one" * bool(single)
        + f"; for {undecided:,} more it is not ruled out" * bool(undecided)
        + "."
    )


def _recurring(subjects: Subjects) -> Iterator[str]:
    firsts = {at: found[0] for at, it in subjects.items() if (found := found_sets(it.result))}
    sets = {label: unit_names.members(finding) for label, finding in firsts.items()}
    for audits, units, counts in recurrences({at: subjects[at].question for at in sets}, sets):
        audit = subjects[audits[0]].result
        noun, named, parts = wording.noun(audit), counts[: unit_names.SMALL], []
        for count in dict.fromkeys(named):
            some = units[[at for at, times in enumerate(named) if times == count]]
            verb = "is" if len(some) == 1 else "are"
            parts.append(f"{unit_names.of_units(audit.sample, some, noun)} {verb} in {count:,}")
        if more := len(units) - len(named):
            parts.append(f"{more:,} more in at least {counts[-1]:,}")
        where = f" on the data of {audits[0]}" * (len(audits) < len(sets))
        yield (
            f"The same {noun}s keep turning up. Of the sets for {len(audits):,} results{where}, "
            f"{'; '.join(parts)}."
        )


def line_names(subjects: Subjects) -> dict[str, str]:
    """Each label, followed by what was audited if that varies and the label does not say it."""
    params = {label: subject.result.param for label, subject in subjects.items()}
    varies = len(set(params.values())) > 1
    return {
        label: f"{label}" + f": {param}" * (varies and str(label).rpartition(": ")[2] != param)
        for label, param in params.items()
    }


def _cells(subject: Subject, with_share: list[str]) -> dict[str, str]:
    audit = subject.result
    cells = {
        "estimate": number_formats.value(audit, audit.estimate),
        "p": number_formats.pvalue(audit.pvalue, audit.level),
        "n": f"{audit.n_units:,}" + "g" * (audit.unit is not None),
        "flag": "few" * any(one.flagged for one in subject.concentrations.values()),
    }
    for target, finding in audit.findings.items():
        own = table_cells.finding_cells(audit, finding)
        share = own["share"] * (target in with_share)
        cells[target] = own["n_drop"] + f" ({share})" * bool(share)
        bound = finding.lower_bound
        cells[f"{target} bound"] = f"{bound:,}" if bound < audit.n_units else "never"
    return cells


def _key(subjects: Subjects, targets: list[str], lines: list[dict[str, str]]) -> Iterator[str]:
    """What the columns and their marks mean."""
    audits = [subject.result for subject in subjects.values()]
    shown = " ".join(cell for line in lines for cell in line.values())
    if len(params := {audit.param for audit in audits}) == 1:
        yield f"Each line audits {params.pop()}."
    if names := wording.listed([target.title() for target in targets if target != "half"]):
        yield f"{names}: how many to drop to change it, in {table_cells.FOUND}."
    yield "Half: how many move the estimate half-way to the null." * ("half" in targets)
    yield table_cells.BOUND
    yield table_notes.of_tests(subjects)
    yield "g: whole groups are counted and dropped." * any(audit.unit for audit in audits)
    yield table_cells.BEYOND * ("*" in shown)
    yield '"Few": few rows or clusters carry the estimate.' * ("few" in shown)
    if fixed := [at for at, it in subjects.items() if wording.has_threshold(it.result)]:
        yield f"In {wording.some_of(fixed, len(audits))}, significance is an F above its threshold."
    yield from table_summary.caveats(subjects)


def overview_table(subjects: Subjects, names: dict[str, str]) -> Table:
    """The `subjects` come in order, and `names` holds the first cell of each one's line."""
    targets = _targets(subjects)
    # A significant flip takes a flip, so beside the sign it would tell little for its width.
    targets = [name for name in targets if name != "both" or "sign" not in targets]
    headers = {"name": "Result", "estimate": "Estimate", "p": "p", "n": "n"}
    for target in targets:
        headers |= {target: target.title(), f"{target} bound": "At least"}
    with_share = targets
    if len(targets) > 2:
        # A line has no room for three shares and three bounds.
        with_share = targets[:1]
        headers.pop("half bound")
    lines = [_cells(subject, with_share) for subject in subjects.values()]
    rows = [line | {"name": names[label]} for label, line in zip(subjects, lines, strict=True)]
    significant = sum(subject.result.significant for subject in subjects.values())
    if 0 < significant < len(rows):
        rows[significant:significant] = [{}, {"name": "Not significant:"}]
    keys = table_cells.filled([*headers, "flag"], [rows]) or ["name"]
    key = " ".join(filter(None, _key(subjects, targets, lines))) if subjects else ""
    return Table(
        [headers.get(it, "Flag") for it in keys],
        [[row.get(it, "") for it in keys] for row in rows],
        [it not in ("name", "flag") for it in keys],
        _headline(subjects),
        [*_recurring(subjects), key],
    )
