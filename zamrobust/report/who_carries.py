"""Who carries the estimate, in sentences. None of them says that a fit is sound."""

from collections.abc import Iterator

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.influence.concentration import FEW_UNITS, Concentration
from zamrobust.report import number_formats, unit_names, wording
from zamrobust.report.subject import Subject, Subjects

_UNRELIABLE = "so clustered errors are unreliable"


def noun(one: Concentration) -> str:
    return "row" if one.name == "rows" else "cluster" if one.clustered else "group"


def percent(share: float) -> str:
    """Whole percentages, never rounded to 0% or 100%."""
    if share < 0.01:
        return number_formats.percent(share) if share >= 0.001 else "under 0.1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _variance(audit: AuditResult) -> str:
    return f"the {'tested ' * bool(audit.test)}estimate's variance"


def _share(one: Concentration, share: float) -> str:
    text = percent(share)
    return "about " * (not one.exact and text[0].isdigit()) + text


def _named(audit: AuditResult, one: Concentration, label: object) -> str:
    column = {"rows": audit.sample.labels.name, "clusters": None}.get(one.name, one.name)
    labels = pd.Index([label], name=column, tupleize_cols=False)
    return unit_names.of_units(audit.sample, labels, noun(one))


def _carried(audit: AuditResult, one: Concentration, is_first: bool) -> Iterator[str]:
    """For a flagged grouping: its leading units, and the fit without the largest."""
    largest = _named(audit, one, one.largest)
    if one.essential:
        yield f"One {noun(one)} carries the estimate: without {largest} it is not identified."
        return
    lead = f"Few {noun(one)}s carry the estimate" if is_first else f"By {one.name} too"
    others = [f"{_named(audit, one, at)} ({percent(share)})" for at, share in one.leaders[1:]]
    rest = f", ahead of {wording.listed(others)}" * bool(others)
    yield f"{lead}: {largest} holds {_share(one, one.largest_share)} of its variance{rest}."
    if one.without_largest is not None:
        value = number_formats.value(audit, one.without_largest)
        yield f"Without {largest}{',' if audit.test else ' the estimate is'} {value}."


def warnings(subject: Subject) -> Iterator[str]:
    """A passage for each flagged grouping."""
    flagged = [one for one in subject.concentrations.values() if one.flagged]
    for one in flagged:
        sentences = list(_carried(subject.result, one, one is flagged[0]))
        if one.few_clusters or one.effective >= FEW_UNITS:
            few = f"In effect {one.by_design:.1f} of the {one.units:,} {noun(one)}s identify it"
            sentences.append(few + f", {_UNRELIABLE}" * one.few_clusters + ".")
        yield " ".join(sentences)


def sentences(subject: Subject) -> Iterator[str]:
    """The warnings; if there are none, the largest share in each grouping."""
    levels = list(subject.concentrations.values())
    if any(one.flagged for one in levels):
        yield from warnings(subject)
    elif levels:
        first, *others = levels
        share = _share(first, first.largest_share)
        parts = [f"{noun(first)} holds {share} of {_variance(subject.result)}"]
        for one in others:
            which = f" by {one.name}" * (len(others) > 1)
            parts.append(f"the largest {noun(one)}{which} {_share(one, one.largest_share)}")
        yield f"The largest single {', and '.join(parts)}."


def of_many(subjects: Subjects, *, name_all: bool = False) -> Iterator[str]:
    """Which of a table's audits are flagged. Without `name_all`, many are only counted."""
    levels = {label: subject.concentrations.values() for label, subject in subjects.items()}

    def where(labels: list[str]) -> str:
        return wording.some_of(labels, len(subjects), name_all=name_all)

    flagged = {at: [one for one in ones if one.flagged] for at, ones in levels.items()}
    if nouns := sorted({f"{noun(one)}s" for ones in flagged.values() for one in ones}):
        carried = where([at for at, ones in flagged.items() if ones])
        yield f"Few {wording.listed(nouns, 'or')} carry the estimate in {carried}."
    if few := [at for at, ones in levels.items() if any(one.few_clusters for one in ones)]:
        yield f"Few clusters identify it in {where(few)}, {_UNRELIABLE} there."
