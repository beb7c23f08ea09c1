"""The notes under a table. Each is said once, and only if the table needs it."""

from collections.abc import Collection, Iterator, Mapping

from zamrobust.report import marks, names, wording
from zamrobust.report.subject import Subject, Subjects


def _by_phrase(phrases: Mapping[str, str]) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for key, phrase in phrases.items():
        keys.setdefault(phrase, []).append(str(key))
    return keys


def _grouped(phrases: Mapping[str, str], among: Collection[str]) -> str:
    """Each phrase once, with the audits that it describes unless it describes all `among`."""
    return "; ".join(
        phrase + f" ({', '.join(labels)})" * (len(labels) < len(among))
        for phrase, labels in _by_phrase(phrases).items()
    )


def brackets(subject: Subject) -> Iterator[str]:
    """A sentence for each target of one audit. Those that end alike share one."""
    audit = subject.result
    endings = {
        wording.outcome(audit, target): (
            f"{wording.bracket(audit, finding, names.of_set(audit, finding))}. "
            f"{names.singles(subject, target)}"
        ).strip()
        for target, finding in audit.findings.items()
    }
    for ending, outcomes in _by_phrase(endings).items():
        yield f"To make it {names.listed(outcomes, 'or')}: {ending}"
    yield wording.identification(audit)
    yield wording.effort(audit)


def _members(subject: Subject) -> Iterator[str]:
    audit = subject.result
    sets = {
        wording.target_name(audit, target): f"{who}. {names.singles(subject, target)}".strip()
        for target, finding in audit.findings.items()
        if (who := names.as_object(audit, finding))
    }
    for who, targets in _by_phrase(sets).items():
        yield f"{names.listed(targets)}: drop {who}"


def legend(subjects: Subjects, keys: Collection[str]) -> Iterator[str]:
    """Explains a table of many audits."""
    yield f"Dropped: {marks.FOUND}." * ("n_drop" in keys)
    yield marks.BOUND * ("lower_bound" in keys)
    limits, groups, unidentified, tests, sizes_of_tests = {}, {}, {}, {}, {}
    for label, subject in subjects.items():
        audit = subject.result
        yield from (f"{label}, {members}" for members in _members(subject))
        yield f"{label}: {wording.effort(audit)}" * bool(audit.effort)
        if wording.searched(audit) and any(audit[target].n_drop is None for target in audit):
            limits[label] = wording.counted(audit, audit.limit)
        if audit.unit:
            groups[label] = wording.sample_size(audit)
        if audit.unidentified_at and wording.identification(audit):
            unidentified[label] = wording.counted(audit, audit.unidentified_at)
        if audit.test is None:
            tests[label] = f"{wording.level(audit)} intervals and a null of {audit.null:g}"
        elif not audit.test.fixed:
            sizes_of_tests[label] = wording.test_size(audit)
    if limits:
        yield (
            f'"Not found": the search went up to {_grouped(limits, limits)}. '
            "A set may still exist at any size from the lower bound up."
        )
    if not all(wording.searched(subject.result) for subject in subjects.values()):
        yield "With the approximation alone, no search was made: its set stands if its refit works."
    if groups:
        yield f"Whole groups are dropped and counted: {_grouped(groups, subjects)}."
    if unidentified:
        sizes = _grouped(unidentified, subjects)
        yield f"Sets that leave the estimate unidentified count for no target: {sizes}."
    if tests:
        by = _grouped(tests, tests)
        yield f"Significance is gained or lost on the estimate's own side, by {by}."
    if sizes_of_tests:
        yield f"A test is significant if p is below {_grouped(sizes_of_tests, sizes_of_tests)}."


def footnotes(subjects: Subjects, keys: Collection[str], single: bool) -> Iterator[str]:
    """Explains the columns that need it. Under a `single` audit there is room for more."""
    audits = [subject.result for subject in subjects.values()]
    findings = [finding for audit in audits for finding in audit.findings.values()]
    amips = [finding.amip for finding in findings]
    if any(key.startswith("amip_") for key in keys):
        yield f"Approx.: {marks.approximation(amips)}."
    if single and "amip_n_drop" in keys and "amip_estimate" not in keys:
        refits = dict.fromkeys(
            f"{marks.finding_cells(audits[0], one)['amip_estimate']} without {one.amip.n_drop:,}"
            for one in findings
            if one.amip.n_drop and (one.n_drop is None or one.amip.estimate != one.estimate)
        )
        yield f"Approx. refits: {'; '.join(refits)}." * bool(refits)
    if any(map(marks.at_pole, findings + amips * any(key.startswith("amip_") for key in keys))):
        yield f'"Pole": {marks.POLE}.'
    shown = findings * ("first_stage" in keys) + amips * ("amip_first_stage" in keys)
    if shown:
        weak = any(map(wording.is_weak, audits)) or any(map(wording.is_weak, shown))
        yield f"F: the first-stage F statistic{f'; {marks.WEAK}' * weak}."
