"""An audit in sentences. Each states a refit, a proof or the linear approximation."""

import math
from collections.abc import Iterator

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Dropped, Finding, WaldTest
from zamrobust.report import marks, names, wording
from zamrobust.report.dropped import count_rows
from zamrobust.report.escape import escape_html, escape_latex, one_line
from zamrobust.report.grid import wrap
from zamrobust.report.subject import Subject, Subjects

_COLLAPSED = 1
"""Instruments that are pure noise have a first-stage F of about one."""


class Prose(str):
    """Paragraphs of plain text. It is a string that shows as prose at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(wrap(paragraph)) for paragraph in self.split("\n\n"))

    def to_latex(self) -> str:
        """The paragraphs, escaped for a LaTeX document. Advice to the analyst is left out."""
        paragraphs = self.split("\n\n")
        return "\n\n".join(escape_latex(one) for one in paragraphs if one != wording.CERTIFY)

    def to_html(self) -> str:
        body = "\n".join(f"<p>{escape_html(paragraph)}</p>" for paragraph in self.split("\n\n"))
        return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:50em">{body}</div>'

    _repr_html_ = to_html


def _verdict(audit: AuditResult, test: WaldTest, name: str) -> Iterator[str]:
    yield f"For the {name}, {wording.test_result(audit, test)}, from {wording.sample_size(audit)}."
    if test.fixed:
        yield f"That is {'above' if test.rejects else 'below'} the threshold of {test.threshold:g}."
    else:
        yield f"The test is {'not ' * (not test.rejects)}significant at {wording.test_size(audit)}."


def _estimate(audit: AuditResult, name: str) -> Iterator[str]:
    fit = _test(audit, audit)[:-1]
    yield (
        f"The estimate for {name} is {fit}; {wording.interval(audit, audit.conf_int)}), "
        f"from {wording.sample_size(audit)}."
    )
    if audit.significant:
        yield f"It is significantly {wording.side(audit)}."
    else:
        yield f"It is not significantly different from {audit.null:g}."


def _opening(audit: AuditResult, name: str) -> Iterator[str]:
    yield from _verdict(audit, audit.test, name) if audit.test else _estimate(audit, name)
    if audit.first_stage is not None:
        weak = f", below the usual threshold of {wording.WEAK_FIRST_STAGE}" * wording.is_weak(audit)
        yield f"The first-stage F statistic is {wording.statistic(audit.first_stage)}{weak}."
    if not wording.searched(audit):
        yield "Only the linear approximation's sets were tried: no search was made."


def _signs(audit: AuditResult, refit: Dropped) -> Iterator[str]:
    """Which of the first stage and the reduced form changed sign. The estimate is their ratio."""
    if refit.first_stage_flipped is None or refit.estimate is None:
        return
    crossed = (refit.estimate > audit.null) != (audit.estimate > audit.null)
    reduced_form = "the reduced form" + " (net of the null effect)" * (audit.null != 0)
    if refit.first_stage_flipped and crossed:
        yield f"It is the first stage that changes sign, not {reduced_form}."
    elif refit.first_stage_flipped:
        yield f"The first stage and {reduced_form} both change sign."
    elif crossed:
        yield f"It is {reduced_form} that changes sign, not the first stage."


def _denominators(audit: AuditResult, refit: Dropped) -> Iterator[str]:
    if refit.through_pole:
        yield f"In that refit {marks.POLE}, and its size says little."
    yield from _signs(audit, refit)
    if audit.first_stage is None or refit.first_stage is None:
        return
    before, after = wording.statistic(audit.first_stage), wording.statistic(refit.first_stage)
    verdict = ""
    if wording.is_weak(refit):
        collapsed = refit.first_stage < _COLLAPSED and not wording.is_weak(audit)
        cause = "has collapsed" if collapsed else "is weak"
        verdict = f": the first stage {cause}, so this refit's estimate and interval are unreliable"
    if not math.isnan(refit.first_stage):
        yield f"The first-stage F goes from {before} to {after}{verdict}."


def _test(audit: AuditResult, fit: AuditResult | Dropped) -> str:
    """The estimate, its SE and its p-value. For a test, the statistic and its p-value."""
    text, clause = wording.estimate_with_se(audit, fit, "SE "), wording.p_clause(audit, fit)
    if audit.test:
        return text + clause * (not audit.test.fixed)
    return f"{text[:-1]}{clause})"


def _found(subject: Subject, finding: Finding, outcome: str) -> Iterator[str]:
    audit, bound = subject.result, finding.lower_bound
    if finding.n_drop is None or finding.share is None:
        yield f"As for making {wording.what(audit)} {outcome}, {wording.bracket(audit, finding)}."
        return
    share = wording.percent(finding.share)
    if audit.unit is not None:
        share += f" of the groups, with {count_rows(audit, finding):,} of the rows"
    who = "; ".join(filter(None, [names.of_set(audit, finding), share]))
    yield (
        f"Dropping {wording.counted(audit, finding.n_drop)} ({who}) makes {wording.what(audit)} "
        f"{outcome}: the refit gives {_test(audit, finding)}."
    )
    yield from _denominators(audit, finding)
    if finding.n_drop == 1:
        yield names.singles(subject, finding.target)
    elif bound == 1:
        yield "Nothing was proved about smaller sets, so fewer may be enough."
    elif finding.exact:
        yield "It is proved that no fewer can do so."
    else:
        yield f"It is proved that {wording.needed(bound)}."


def _approximation(audit: AuditResult, finding: Finding) -> Iterator[str]:
    amip = finding.amip
    if amip.n_drop is None:
        yield "The linear approximation finds no set, which proves nothing."
        return
    asks = f"The linear approximation asks for {wording.counted(audit, amip.n_drop)}"
    refit = wording.estimate_with_se(audit, amip, "SE ")
    if not refit:
        yield f"{asks}, but the model cannot be fitted without its set."
    elif not amip.achieved:
        yield f"{asks}, but its refit, {refit}, misses the target."
    elif amip.n_drop == finding.n_drop:
        yield f"{asks} too." if wording.searched(audit) else "This is the approximation's set."
    else:
        beyond = ", past the limit on the share dropped" * (amip.n_drop > audit.limit)
        yield f"{asks}{beyond}, and its refit, {refit}, meets the target."
        yield from _denominators(audit, amip)


def _targets(subject: Subject) -> Iterator[list[str]]:
    """A paragraph for each target. Those of which the same is said share one."""
    audit = subject.result
    alike: dict[tuple[str, ...], list[Finding]] = {}
    for finding in audit.findings.values():
        alike.setdefault(tuple(_found(subject, finding, "")), []).append(finding)
    for findings in alike.values():
        outcomes = [wording.outcome(audit, finding.target) for finding in findings]
        joined = names.listed(outcomes, "and" if findings[0].n_drop else "or")
        sentences = list(_found(subject, findings[0], joined))
        asked: dict[str, list[str]] = {}
        for finding, outcome in zip(findings, outcomes, strict=True):
            asked.setdefault(" ".join(_approximation(audit, finding)), []).append(outcome)
        for text, some in asked.items():
            lead = f"To make it {names.listed(some, 'or')}, {text[0].lower()}"
            sentences.append(lead + text[1:] if len(asked) > 1 else text)
        yield sentences


def _paragraphs(subject: Subject, label: str) -> Iterator[list[str]]:
    audit = subject.result
    yield list(_opening(audit, audit.param + f" ({label})" * (label != audit.param)))
    yield from _targets(subject)
    yield [wording.identification(audit)]
    yield [wording.effort(audit)]


def summarize(subjects: Subjects) -> Prose:
    groups = [part for label, subject in subjects.items() for part in _paragraphs(subject, label)]
    groups.append([wording.advice(subject.result for subject in subjects.values())])
    return Prose("\n\n".join(one_line(" ".join(part)) for part in groups if any(part)))
