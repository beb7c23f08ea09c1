"""Finds one set of rows or groups that overturns every audit in a table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zamrobust._util.progress import progress
from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.auditing import describe_set, run_audit
from zamrobust.errors import InputError
from zamrobust.question.all_targets import EVERY_TARGET, CommonEstimand, Member
from zamrobust.question.corrections import Correction
from zamrobust.question.family import FamilyEstimand
from zamrobust.question.findings import CommonFinding, Dropped, Finding, UnitName
from zamrobust.question.shared_rows import Overlap, overlap_of
from zamrobust.question.units import Units, count_of
from zamrobust.report.subject import Subject, Subjects, results_of
from zamrobust.report.wording import has_threshold
from zamrobust.search.covering import search_common
from zamrobust.search.refits import Refits


def _member(subject: Subject, target: str, ids: Ints, count: int) -> Member:
    question, finding = subject.question, subject.result[target]
    (goal,) = (one for one in question.targets if one.name == target)
    return Member(question, goal, ids, count, finding.n_drop or max(question.limit, 1))


def _pooled_units(members: list[Member], count: int) -> Units:
    """A unit is an observation if it has weight in any of the fits."""
    observed = np.zeros(count, dtype=bool)
    for member in members:
        units = member.units
        weighed = np.delete(np.arange(member.estimand.nobs), units.weightless)
        observed[member.ids[units.holding(weighed)]] = True
    return Units(count, None, np.flatnonzero(~observed))


class _Need(NamedTuple):
    """A part of the task that any common set performs."""

    label: str
    bound: int = 1
    known: Ints = NO_ROWS
    """The smallest set found for it; empty if there is none."""


def _need(label: str, member: Member, finding: Finding, pooled: Units) -> _Need:
    """An audit's finding, with its lower bound if that holds for the common set.

    Its proofs assume that rows of weight zero stay, and count as degrees of freedom. The common set
    may drop such a row if another fit gives it weight.
    """
    idle = NO_ROWS if member.units.grouping else member.ids[member.units.weightless]
    bound = 1 if member.target.needs_se and len(pooled.among(idle)) else finding.lower_bound
    return _Need(label, bound, member.ids[member.units.holding(finding.positions)])


def _family_needs(family: FamilyEstimand, labels: list[str], pooled: Units) -> Iterator[_Need]:
    """Audits at the corrected levels. Those at the table's own level prove nothing here."""

    def audited(at: int, level: float) -> _Need:
        member, question = family.members[at], family.members[at].question
        if member.estimand.budget.limited:
            # Another audit would spend the calls that the search needs.
            return _Need(labels[at])
        settings = replace(question.settings, targets=("significance",), level=level)
        finding = run_audit(replace(question, settings=settings))["significance"]
        return _need(labels[at], member, finding, pooled)

    for level, places in family.requirements():
        needs = [audited(at, level) for at in places]
        known = min((it.known for it in needs if len(it.known)), key=len, default=NO_ROWS)
        yield min(needs, key=lambda it: it.bound)._replace(known=known)


def _correction(subjects: Subjects, target: str, adjust: str) -> Correction:
    if target != "significance":
        raise InputError(f"adjust= corrects p-values, so it is for 'significance', not {target!r}.")
    for label, subject in subjects.items():
        if inference := subject.result.inference:
            raise InputError(
                f"The p-values of {label!r} come from {inference.name}, whose verdict is audited "
                "at one level only. A correction moves the level, so it needs t or Wald tests."
            )
        if has_threshold(subject.result):
            raise InputError(f"{label!r} compares F with a threshold, so no correction applies.")
    level, *others = sorted({subject.result.level for subject in subjects.values()})
    if others:
        raise InputError(f"A family has one level, but its audits have {level} and {others[0]}.")
    return Correction(adjust, level, len(subjects))


def _adjusted(correction: Correction | None, fits: Mapping[str, Any]) -> dict[str, float]:
    pvalues = [fit.pvalue for fit in fits.values()]
    if correction is None or None in pvalues:
        return {}
    return dict(zip(fits, correction.adjusted(pvalues).tolist(), strict=True))


def _search(estimand: CommonEstimand, units: Units, limit: int, needs: list[_Need]) -> Ints | None:
    with progress("Searching for a common set") as bar:
        refits = Refits(estimand, units, [EVERY_TARGET], limit, bar.update)
        floor = max(it.bound for it in needs)
        search_common(refits, EVERY_TARGET, [it.known for it in needs], floor)
    return refits.best.get(EVERY_TARGET)


def _dropped_rows(overlap: Overlap, chosen: Ints, refits: list[Dropped]) -> pd.Index:
    if refits[0].groups is None:
        return overlap.labels[chosen]
    return refits[0].rows.append([refit.rows for refit in refits[1:]]).unique()


def find_common_set(subjects: Subjects, target: str, adjust: str | None) -> CommonFinding:
    if not subjects:
        raise InputError("The table has no audits.")
    for label, subject in subjects.items():
        if target not in subject.result.findings:
            done = ", ".join(map(repr, subject.result.findings))
            raise InputError(f"{label!r} was not audited for {target!r}, but for {done}.")
        subject.question.estimand.full.per_row()
    correction = None if adjust is None else _correction(subjects, target, adjust)
    overlap = overlap_of({label: subject.question for label, subject in subjects.items()})
    count, pairs = len(overlap.labels), zip(subjects.items(), overlap.ids, strict=True)
    members = {label: _member(subject, target, ids, count) for (label, subject), ids in pairs}
    units = _pooled_units([*members.values()], count)
    share = min(subject.question.settings.max_share for subject in subjects.values())
    limit = min(count_of(share, units.n_observed), units.n_observed - 1)
    before = _adjusted(correction, results_of(subjects))
    if correction is None:
        needs = [_need(at, it, subjects[at].result[target], units) for at, it in members.items()]
        chosen = _search(CommonEstimand([*members.values()]), units, limit, needs)
    elif min(before.values()) <= correction.size:
        family = FamilyEstimand([*members.values()], correction)
        # A result that survives by a tie leaves nothing to prove.
        needs = [*_family_needs(family, [*members], units)] or [_Need(next(iter(members)))]
        chosen = _search(family, units, limit, needs)
    else:
        needs, chosen = [], NO_ROWS
    hardest, fits = max(needs, key=lambda it: it.bound, default=None), {}
    for label, member in members.items():
        own = None if chosen is None else np.sort(member.own(chosen))
        refit = None if chosen is None else member.solve(chosen)
        fits[label] = Dropped(**describe_set(member.question, own, refit))
    ids = NO_ROWS if chosen is None else chosen
    return CommonFinding(
        target=target,
        n_drop=None if chosen is None else len(chosen),
        share=None if chosen is None else len(chosen) / units.n_observed,
        rows=_dropped_rows(overlap, ids, [*fits.values()]),
        groups=overlap.labels[ids] if isinstance(overlap.labels.name, UnitName) else None,
        refits=fits,
        lower_bound=hardest.bound if hardest else 0,
        bound_from=hardest.label if hardest else None,
        n_units=units.n_observed,
        limit=limit,
        adjust=correction.method if correction else None,
        adjusted_pvalues=before,
        refit_adjusted_pvalues=_adjusted(correction, fits),
    )
