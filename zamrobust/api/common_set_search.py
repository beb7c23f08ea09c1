"""Finds one set of rows or groups that overturns every audit in a table."""

import numpy as np
import pandas as pd

from zamrobust._util.progress import progress
from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.auditing import describe_set
from zamrobust.errors import InputError
from zamrobust.question.all_targets import AllTargets, CommonEstimand, Member
from zamrobust.question.findings import CommonFinding, Dropped, UnitName
from zamrobust.question.shared_rows import Overlap, overlap_of
from zamrobust.question.units import Units, count_of
from zamrobust.report.subject import Subject, Subjects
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


def _own_bound(subject: Subject, member: Member, pooled: Units) -> int:
    """The audit's lower bound, if it holds for the common set, and else 1.

    Its proofs assume that rows of weight zero stay, and count as degrees of freedom. The common set
    may drop such a row if another fit gives it weight.
    """
    idle = NO_ROWS if member.units.grouping else member.ids[member.units.weightless]
    if member.target.needs_se and len(pooled.among(idle)):
        return 1
    return subject.result[member.target.name].lower_bound


def _dropped_rows(overlap: Overlap, chosen: Ints, refits: list[Dropped]) -> pd.Index:
    if refits[0].groups is None:
        return overlap.labels[chosen]
    return refits[0].rows.append([refit.rows for refit in refits[1:]]).unique()


def find_common_set(subjects: Subjects, target: str) -> CommonFinding:
    if not subjects:
        raise InputError("The table has no audits.")
    for label, subject in subjects.items():
        if target not in subject.result.findings:
            done = ", ".join(map(repr, subject.result.findings))
            raise InputError(f"{label!r} was not audited for {target!r}, but for {done}.")
        subject.question.estimand.full.per_row()
    overlap = overlap_of({label: subject.question for label, subject in subjects.items()})
    count, pairs = len(overlap.labels), zip(subjects.items(), overlap.ids, strict=True)
    members = {label: _member(subject, target, ids, count) for (label, subject), ids in pairs}
    units = _pooled_units([*members.values()], count)
    share = min(subject.question.settings.max_share for subject in subjects.values())
    limit = min(count_of(share, units.n_observed), units.n_observed - 1)
    bounds = {label: _own_bound(subjects[label], it, units) for label, it in members.items()}
    known = [
        member.ids[member.units.holding(subjects[label].result[target].positions)]
        for label, member in members.items()
    ]

    goal = AllTargets(target)
    with progress("Searching for a common set") as bar:
        refits = Refits(CommonEstimand([*members.values()]), units, [goal], limit, bar.update)
        search_common(refits, goal, known, max(bounds.values()))
    chosen, fits = refits.best.get(goal), {}
    for label, member in members.items():
        own = (
            (None, None) if chosen is None else (np.sort(member.own(chosen)), member.solve(chosen))
        )
        fits[label] = Dropped(**describe_set(subjects[label].question, *own))
    ids = NO_ROWS if chosen is None else chosen
    return CommonFinding(
        target=target,
        n_drop=None if chosen is None else len(chosen),
        share=None if chosen is None else len(chosen) / units.n_observed,
        rows=_dropped_rows(overlap, ids, [*fits.values()]),
        groups=overlap.labels[ids] if isinstance(overlap.labels.name, UnitName) else None,
        refits=fits,
        lower_bound=max(bounds.values()),
        bound_from=max(bounds, key=bounds.__getitem__),
        n_units=units.n_observed,
        limit=limit,
    )
