"""Many audits summed up in a paragraph, whose length does not grow with their number."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Dropped, Finding
from zamrobust.report import number_formats, who_carries, wording
from zamrobust.report.markup.prose import Prose, prose_of
from zamrobust.report.subject import Subjects, results_of
from zamrobust.report.table_notes import of_inference


class _Case(NamedTuple):
    """One audit's answer for one target."""

    label: str
    audit: AuditResult
    finding: Finding

    @property
    def best(self) -> Dropped:
        return wording.confirmed(self.audit, self.finding)

    @property
    def share(self) -> float:
        return self.best.share or 0

    def size(self) -> str:
        count = wording.counted(self.audit, self.best.n_drop or 0)
        return f"{count} ({number_formats.percent(self.share)}) in {self.label}"


def _cases(subjects: Subjects) -> list[_Case]:
    audits = {str(label): subject.result for label, subject in subjects.items()}
    return [_Case(at, it, one) for at, it in audits.items() for one in it.findings.values()]


def _found(goal: str, cases: list[_Case]) -> Iterator[str]:
    first, last = cases[0], cases[-1]
    if len(cases) == 1:
        refit = number_formats.fit(first.audit, first.best)
        yield f"To {goal} takes dropping {first.size()}, which gives {refit}."
    else:
        middle = number_formats.percent(median(case.share for case in cases))
        span = f"from {first.size()} to {last.size()}" + f" (median {middle})" * (len(cases) > 2)
        yield f"To {goal}, the sets found run {span}."
    exact = sum(case.finding.exact for case in cases)
    if exact == len(cases):
        yield f"{'It is' if exact == 1 else 'All are'} proved minimal."
    elif exact:
        yield f"Of these sets, {exact:,} {'is' if exact == 1 else 'are'} proved minimal."
    else:
        yield "Fewer may be enough."


def _target(goal: str, cases: list[_Case], total: int) -> Iterator[str]:
    found = sorted((case for case in cases if case.best.n_drop), key=lambda case: case.share)
    if found:
        yield from _found(goal, found)
    if unfound := [case.label for case in cases if not case.best.n_drop]:
        yield f"No set was found{f' to {goal}' * (not found)} in {wording.some_of(unfound, total)}."


def caveats(subjects: Subjects) -> Iterator[str]:
    cases, total = _cases(subjects), len(subjects)
    unproved = [
        it for it in cases if not it.best.n_drop and it.finding.lower_bound < it.audit.n_units
    ]
    yield "A set that was not found may still exist." * bool(unproved)
    troubles = {
        "Only the linear approximation's sets were tried in {}: no search was made.": (
            lambda case: not wording.searched(case.audit)
        ),
        "The search ran out of refits in {}.": (
            lambda case: case.audit.effort and case.audit.effort.ran_out
        ),
        f"The first-stage F is below {number_formats.WEAK_FIRST_STAGE} in some fits of {{}}.": (
            lambda case: wording.is_weak(case.audit) or wording.is_weak(case.best)
        ),
        f"In some refits of {{}} {wording.POLE}.": lambda case: wording.at_pole(case.best),
    }
    for sentence, applies in troubles.items():
        if labels := list(dict.fromkeys(case.label for case in cases if applies(case))):
            yield sentence.format(wording.some_of(labels, total))
    zeros = [label for label, it in subjects.items() if it.fit_description.zero_weights]
    yield f"In {wording.some_of(zeros, total)}, {wording.ZERO_WEIGHTS}." * bool(zeros)


def summarize_table(subjects: Subjects) -> Prose:
    cases, total = _cases(subjects), len(subjects)
    by_goal: dict[str, list[_Case]] = {}
    for case in sorted(cases, key=lambda case: case.finding.target != "significance"):
        by_goal.setdefault(wording.goal(case.audit, case.finding.target), []).append(case)
    tested = [it.result for it in subjects.values() if not wording.has_threshold(it.result)]
    significant = sum(audit.significant for audit in tested)
    sizes = {number_formats.test_size(audit) for audit in tested}
    level = f" at the {sizes.pop()} level" if len(sizes) == 1 else ""
    sentences = [
        f"Of {total:,} results, {significant:,} {'is' if significant == 1 else 'are'} "
        f"significant{level}." * bool(tested),
        of_inference(results_of(subjects)),
        *(text for goal, some in by_goal.items() for text in _target(goal, some, total)),
        "A refit confirms every set." * any(case.best.n_drop for case in cases),
        *caveats(subjects),
        *who_carries.of_many(subjects),
    ]
    return prose_of(sentences if total else [])
