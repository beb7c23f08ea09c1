"""Who carries the estimate, in sentences. None of them says that a fit is sound."""

from collections.abc import Iterator

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.influence.concentration import FEW_UNITS, Concentration
from zamrobust.report import names, wording
from zamrobust.report.subject import Subject, Subjects

_UNRELIABLE = "so clustered errors are unreliable"


def noun(one: Concentration) -> str:
    return "row" if one.name == "rows" else "cluster" if one.clustered else "group"


def percent(share: float) -> str:
    """Whole percentages, which are never rounded to nothing or to all."""
    if share < 0.01:
        return wording.percent(share) if share >= 0.001 else "under 0.1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _variance(audit: AuditResult) -> str:
    return f"the {'tested ' * bool(audit.test)}estimate's variance"


def _named(audit: AuditResult, one: Concentration, label: object) -> str:
    """A bare number follows the name of its column."""
    column = audit.sample.labels.name if one.name == "rows" else one.name
    (text,) = names.of_labels(audit.sample, pd.Index([label], name=column, tupleize_cols=False))
    return (
        f"{noun(one) if column in (None, 'clusters') else column} {text}"
        if text[:1].isdigit()
        else text
    )


def _carried(audit: AuditResult, one: Concentration) -> Iterator[str]:
    """For a flagged grouping: its leading units, and the fit without the first."""
    (largest, share), *others = [(_named(audit, one, at), percent(it)) for at, it in one.leaders]
    lead = f"Few {noun(one)}s carry the estimate"
    if one.essential:
        yield f"One {noun(one)} carries the estimate: without {largest} it is not identified."
        return
    parts = [f"{largest} holds {share} of its variance", *map(" ".join, others)]
    yield f"{lead}: {names.listed(parts)}."
    if one.without_largest is not None:
        what = "the statistic" if audit.test else "it"
        yield f"Without {largest} {what} is {wording.value(audit, one.without_largest)}."


def warnings(subject: Subject) -> Iterator[str]:
    """A passage for each flagged grouping."""
    for one in subject.concentrations.values():
        sentences = list(_carried(subject.result, one)) if one.flagged else []
        if one.few_clusters or (one.flagged and one.effective >= FEW_UNITS):
            few = f"In effect {one.by_design:.1f} of the {one.units:,} {noun(one)}s identify it"
            sentences.append(few + f", {_UNRELIABLE}" * one.few_clusters + ".")
        if sentences:
            yield " ".join(sentences)


def sentences(subject: Subject) -> Iterator[str]:
    """The warnings; if there are none, the largest share in each grouping."""
    levels = list(subject.concentrations.values())
    if any(one.flagged for one in levels):
        yield from warnings(subject)
    elif levels:
        first, *others = levels
        parts = [f"{noun(first)} holds {percent(first.largest_share)} of "]
        parts[0] += _variance(subject.result)
        for one in others:
            which = f" by {one.name}" * (len(others) > 1)
            parts.append(f"the largest {noun(one)}{which} {percent(one.largest_share)}")
        yield f"The largest single {', and '.join(parts)}."


def of_many(subjects: Subjects) -> Iterator[str]:
    """Which of a table's audits are flagged."""
    levels = {label: subject.concentrations.values() for label, subject in subjects.items()}
    flagged = {at: [one for one in ones if one.flagged] for at, ones in levels.items()}
    nouns = sorted({f"{noun(one)}s" for ones in flagged.values() for one in ones})
    if nouns:
        where = names.some_of([at for at, ones in flagged.items() if ones], len(subjects))
        yield f"Few {names.listed(nouns, 'or')} carry the estimate in {where}."
    if few := [at for at, ones in levels.items() if any(one.few_clusters for one in ones)]:
        where = names.some_of(few, len(subjects))
        yield f"Few clusters identify it in {where}, {_UNRELIABLE} there."
