"""One audit as a paragraph for a paper. It claims only what a refit or a proof has shown."""

from collections.abc import Iterator

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Dropped, Finding
from zamrobust.report import number_formats, unit_names, who_carries, wording
from zamrobust.report.dropped_rows import count_rows
from zamrobust.report.markup.prose import Prose, prose_of
from zamrobust.report.subject import Subject
from zamrobust.report.table_notes import of_inference

_COLLAPSED = 1
"""Instruments that are pure noise have a first-stage F of about one."""
_ORDINALS = ("first", "second", "third", "fourth")


def _opening(subject: Subject, name: str) -> Iterator[str]:
    audit, test = subject.result, subject.result.test
    errors = subject.fit_description.errors_in_full
    sample = wording.sample_size(audit) + f", with {errors}" * bool(errors)
    if test is None:
        fit = number_formats.fit(audit, audit, "first-stage F")
        yield f"The estimate{f' for {name}' * (name != 'estimate')} is {fit}, from {sample}."
        if audit.null != 0 or audit.level != wording.USUAL_LEVEL:
            size = number_formats.test_size(audit)
            yield f"Tests are against {audit.null:g}, at the {size} level."
        return
    yield f"For the {name}, {number_formats.test_result(audit, test)}, from {sample}."
    if test.fixed:
        yield f"That is {'above' if test.rejects else 'below'} the threshold of {test.threshold:g}."


def _signs(audit: AuditResult, refit: Dropped) -> str:
    """Which of the first stage and the reduced form changed sign. The estimate is their ratio."""
    if refit.first_stage_flipped is None or refit.estimate is None:
        return ""
    crossed = (refit.estimate > audit.null) != (audit.estimate > audit.null)
    reduced_form = "the reduced form" + " (net of the null effect)" * (audit.null != 0)
    if refit.first_stage_flipped and crossed:
        return f"It is the first stage that changes sign, not {reduced_form}."
    if refit.first_stage_flipped:
        return f"The first stage and {reduced_form} both change sign."
    return f"It is {reduced_form} that changes sign, not the first stage." * crossed


def _mechanism(audit: AuditResult, refit: Dropped) -> str:
    pole = f"In that refit {wording.POLE}, and its size says little." * wording.at_pole(refit)
    return f"{pole} {_signs(audit, refit)}".strip()


def _dropping(audit: AuditResult, dropped: Dropped) -> str:
    share = number_formats.percent(dropped.share or 0)
    if audit.unit is not None:
        share += f", with {number_formats.plural(count_rows(audit, dropped), 'row')}"
    who = "; ".join(filter(None, [unit_names.of_set(audit, dropped), share]))
    return f"Dropping {wording.counted(audit, dropped.n_drop or 0)} ({who})"


def _minimum(subject: Subject, finding: Finding, first: bool) -> str:
    """What is known of smaller sets. The `first` such sentence says that it is a proof."""
    if finding.n_drop == 1:
        return unit_names.singles(subject, finding.target)
    if finding.lower_bound == 1:
        return "Nothing was proved about smaller sets." * wording.searched(subject.result)
    claim = "no fewer can do so" if finding.exact else wording.needed(finding.lower_bound)
    return f"It is proved that {claim}." if first else f"{wording.capitalized(claim)}."


def _targets(subject: Subject, findings: list[Finding]) -> Iterator[str]:
    """Sentences for each target. Targets with the same set and bound are told together."""
    audit, alike = subject.result, dict[object, list[Finding]]()
    for finding in findings:
        best = wording.confirmed(audit, finding)
        alike.setdefault((best.n_drop, best.estimate, finding.lower_bound), []).append(finding)
    what, lead, mechanism, proved = wording.what(audit), "the refit gives ", "", False
    for finding, *others in alike.values():
        best = wording.confirmed(audit, finding)
        outcomes = [wording.outcome(audit, one.target) for one in (finding, *others)]
        if best.n_drop is None:
            bracket = wording.bracket(audit, finding)
            yield f"To make {what} {wording.listed(outcomes, 'or')}: {bracket}."
            continue
        yield f"{_dropping(audit, best)} makes {what} {wording.listed(outcomes)}:"
        yield f"{lead}{number_formats.fit(audit, best)}."
        yield (minimum := _minimum(subject, finding, not proved))
        if mechanism != (mechanism := _mechanism(audit, best)):
            yield mechanism
        what, lead, proved = "it", "", proved or minimum.startswith("It is proved")


def _weakness(audit: AuditResult, findings: list[Finding]) -> str:
    fits: list[AuditResult | Dropped] = [audit, *(wording.confirmed(audit, it) for it in findings)]
    weak = [fit.first_stage or 0 for fit in fits if wording.is_weak(fit)]
    if not weak:
        return ""
    collapsed = max(weak) < _COLLAPSED and not wording.is_weak(audit)
    return (
        f"Where F is below {number_formats.WEAK_FIRST_STAGE} the first stage "
        f"{'has collapsed' if collapsed else 'is weak'}, and the estimate is unreliable."
    )


def _limit(audit: AuditResult) -> str:
    if not wording.searched(audit):
        return "Only the linear approximation's sets were tried: no search was made."
    limit = wording.counted(audit, audit.limit)
    return f"The search itself went up to {limit}." * bool(audit.beyond_limit)


def _approximation(audit: AuditResult, findings: list[Finding]) -> Iterator[str]:
    """Its counts, in the order of the sets above, and those whose refits fail."""
    asked = {at: it.amip for at, it in zip(_ORDINALS, findings, strict=False) if it.amip.n_drop}
    if not asked:
        yield "The linear approximation finds no set, which proves nothing."
        return
    sizes = [amip.n_drop for amip in asked.values()]
    counts = wording.listed([f"{size:,}" for size in sizes])
    counts += f" {wording.noun(audit)}{'s' * (sizes != [1])}"
    if len(asked) < len(findings):
        counts += f" for the {wording.listed(list(asked))} of these, and otherwise finds no set"
    elif len(sizes) > 1:
        counts += ", in that order"
    yield f"The linear approximation asks for {counts}."
    for outcome, fitted in (("misses the target", True), ("cannot be fitted", False)):
        amips = (it for it in asked.values() if (it.estimate is not None) == fitted)
        if failed := list(dict.fromkeys(f"{it.n_drop:,}" for it in amips if wording.missed(it))):
            yield f"The refit without its set of {wording.listed(failed, 'or')} {outcome}."


def summarize(subject: Subject, label: str) -> Prose:
    audit, findings = subject.result, wording.by_size(subject.result)
    sentences = [
        *_opening(subject, audit.param + f" ({label})" * (label != audit.param)),
        of_inference({label: audit}),
        *_targets(subject, findings),
        _weakness(audit, findings),
        _limit(audit),
        *_approximation(audit, findings),
        wording.identification(audit),
        wording.zero_weights(subject.fit_description.zero_weights),
        wording.effort(audit),
        *who_carries.sentences(subject),
    ]
    return prose_of(sentences)
