"""The phrases that tables, summaries and plots share."""

import math
from collections.abc import Mapping, Sequence

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Approximation, Dropped, Finding
from zamrobust.question.targets import half_way
from zamrobust.report.number_formats import (
    WEAK_FIRST_STAGE,
    estimate_with_se,
    number,
    p_clause,
    plural,
    statistic,
    test_result,
    test_size,
)

ZERO_WEIGHTS = "the degrees of freedom count rows of weight zero"
POLE = "the denominator has changed sign, so the estimate has passed through infinity"
_NAMED_AUDITS = 3
"""A summary names up to so many of a table's audits, and counts more."""
USUAL_LEVEL = 0.95
"""A confidence level that goes without saying."""


def is_weak(fit: AuditResult | Dropped) -> bool:
    return fit.first_stage is not None and fit.first_stage < WEAK_FIRST_STAGE


def at_pole(fit: AuditResult | Dropped) -> bool:
    return isinstance(fit, Dropped) and bool(fit.through_pole)


def missed(amip: Approximation) -> bool:
    return amip.n_drop is not None and not amip.achieved


def noun(audit: AuditResult) -> str:
    return "row" if audit.unit is None else "group"


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(names: Sequence[str], conjunction: str = "and") -> str:
    """Names that hold commas are parted by semicolons."""
    comma = "; " if any("," in name for name in names) else ", "
    return f" {conjunction} ".join(filter(None, [comma.join(names[:-1]), *names[-1:]]))


def by_phrase(phrases: Mapping[str, str]) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for key, phrase in phrases.items():
        keys.setdefault(phrase, []).append(str(key))
    return keys


def some_of(labels: Sequence[str], total: int, *, name_all: bool = False) -> str:
    """Some of a table's audits: by their labels if they are few, and else by their number."""
    if len(labels) == total > 1:
        return "both results" if total == 2 else f"all {total:,} results"
    if name_all or len(labels) <= _NAMED_AUDITS:
        return listed(list(map(str, labels)))
    return f"{len(labels):,} results"


def counted(audit: AuditResult, count: int) -> str:
    return plural(count, noun(audit))


def sample_size(audit: AuditResult) -> str:
    rows = f"{audit.nobs:,} rows"
    return rows if audit.unit is None else f"{rows} in {audit.n_units:,} groups of {audit.unit}"


def searched(audit: AuditResult) -> bool:
    return audit.settings.method == "search"


def has_threshold(audit: AuditResult) -> bool:
    """Whether a statistic is compared with the user's number, such as a first-stage F of 10."""
    return bool(audit.test and audit.test.fixed)


def target_name(audit: AuditResult, target: str) -> str:
    if audit.test and audit.test.fixed:
        return f"{'fall below' if audit.significant else 'rise above'} {audit.test.threshold:g}"
    if target == "significance":
        return "lose significance" if audit.significant else "gain significance"
    if target == "half":
        return "halve estimate" if audit.null == 0 else "halve distance"
    flip = "flip sign" if audit.null == 0 else "cross null"
    return flip if target == "sign" else f"significant {flip.split()[0]}"


def goal(audit: AuditResult, target: str) -> str:
    """The target, as what a set does to a result."""
    name = target_name(audit, target)
    return {
        "flip sign": "flip the sign",
        "cross null": "cross the null",
        "halve estimate": "halve the estimate",
        "halve distance": "move half-way to the null",
        "significant flip": "reach significance with the opposite sign",
        "significant cross": "reach significance across the null",
    }.get(name, name)


def side(audit: AuditResult, opposite: bool = False) -> str:
    """Where the estimate lies, or where a flip would take it."""
    above = (audit.estimate > audit.null) != opposite
    if audit.null == 0:
        return "positive" if above else "negative"
    return f"{'above' if above else 'below'} {audit.null:g}"


def what(audit: AuditResult) -> str:
    """The subject of a sentence that `outcome` ends."""
    if audit.test:
        return "the first-stage F" if audit.test.fixed else "the test"
    return "the estimate"


def outcome(audit: AuditResult, target: str) -> str:
    """Such as `significantly negative`. It names the side, since a bound holds for one side."""
    if audit.test and audit.test.fixed:
        return f"{'less' if audit.significant else 'greater'} than {audit.test.threshold:g}"
    if audit.test:
        return f"{'no longer ' * audit.significant}significant at {test_size(audit)}"
    if target == "sign":
        return side(audit, opposite=True)
    if target == "half":
        half = number(audit, half_way(audit.estimate, audit.null))
        way = "less" if audit.estimate > audit.null else "greater"
        return f"{way} than {half} (half-way to {audit.null:g})"
    ending = "no longer " if target == "significance" and audit.significant else ""
    return f"{ending}significantly {side(audit, opposite=target == 'both')}"


def identification(audit: AuditResult) -> str:
    """A sentence, if fewer units destroy identification than meet some target."""
    size = audit.unidentified_at
    sizes = [finding.n_drop or math.inf for finding in audit.findings.values()]
    if size is None or size >= max(sizes):
        return ""
    if audit.test:
        return (
            f"Some set of {counted(audit, size)} leaves a restriction unidentified, or without a "
            "variance. Such a set gives no test, so it does not count."
        )
    return (
        f"Some set of {counted(audit, size)} leaves {audit.param} unidentified. "
        "Such a set gives no estimate, so it counts for no target."
    )


def zero_weights(count: int) -> str:
    """A sentence, if the standard errors differ from those of the weighted rows alone."""
    rows = f"{plural(count, 'row')} of weight zero"
    effect = "which can make its standard errors too small"
    return f"The fitting library counts {rows} in its degrees of freedom, {effect}." * bool(count)


def effort(audit: AuditResult) -> str:
    """For the user's own function: its refits, whether they ran out, and those that failed."""
    spent = audit.effort
    if spent is None:
        return ""
    ranked = "their scores" if spent.ranking == "scores" else spent.ranking
    text = (
        f"It was fitted {spent.refits:,} times, of at most {spent.max_refits:,}, "
        f"with {noun(audit)}s ranked by {ranked}."
    )
    if spent.assumed_defaults:
        text += f" Refits use the default {' and '.join(spent.assumed_defaults)}."
    if spent.ran_out:
        text += " The search ran out of refits: a larger max_refits may find smaller sets."
    if spent.failed:
        text += (
            f" {plural(spent.failed, 'refit')} failed, and no bound counts on those sets. "
            f"The first failure: {spent.first_failure}."
        )
    return text


def own_test(audit: AuditResult) -> str:
    """The test behind the p-values, if it is not the t test."""
    test = audit.inference
    if test is None or test.draws is None:
        return test.name if test else ""
    if test.seed is None:
        return f"{test.name} (all {test.draws:,} patterns of signs)"
    return f"{test.name} ({test.draws:,} draws of {test.weights} weights, seed {test.seed})"


def interval(audit: AuditResult) -> str:
    """Such as `95% interval`, for a plot."""
    drawn = audit.inference is not None and audit.inference.draws is not None
    return f"{100 * audit.level:g}% {'bootstrap ' * drawn}interval"


def too_close(audit: AuditResult) -> bool:
    """Whether other draws may give the other verdict on the full sample."""
    return bool(audit.inference and abs(audit.pvalue + audit.level - 1) < audit.inference.margin)


def needed(bound: int) -> str:
    return f"at least {bound:,} are needed"


def confirmed(audit: AuditResult, finding: Finding) -> Dropped:
    """The smallest set known to meet the target, even if it is beyond the search's limit."""
    return audit.beyond_limit.get(finding.target, finding)


def by_size(audit: AuditResult) -> list[Finding]:
    """The findings, from the smallest set to those without one."""
    return sorted(audit.findings.values(), key=lambda it: confirmed(audit, it).n_drop or math.inf)


def _shortfall(audit: AuditResult, finding: Finding) -> str:
    """For a target with no set within the limit: how far the search went, and what is proved."""
    effort = "no search was made"
    if searched(audit):
        effort = f"the search found no set of up to {counted(audit, audit.limit)}"
    if finding.lower_bound > 1:
        return f"{effort}; {needed(finding.lower_bound)}"
    return f"{effort}, and nothing was proved"


def bracket(audit: AuditResult, finding: Finding, members: str = "") -> str:
    """The smallest set found, with its `members` if given, and the lower bound, as a clause."""
    bound, size = finding.lower_bound, confirmed(audit, finding).n_drop
    if size is None:
        if bound >= audit.n_units:
            return f"no set of {noun(audit)}s can do it"
        if bound == 1:
            return f"{_shortfall(audit, finding)}: such a set may still exist"
        which = "a larger" if searched(audit) and bound > audit.limit else "such a"
        return f"{_shortfall(audit, finding)}, and {which} set may exist"
    found = counted(audit, size) + f" ({members})" * bool(members)
    found += " does it" if size == 1 else " do it"
    if finding.n_drop is None:
        found += f", beyond the limit of {audit.limit:,} that max_share sets"
    if size == 1:
        return found
    if size == bound:
        return f"{found}, and no fewer can"
    if bound > 1:
        return f"{found}, and {needed(bound)}"
    return f"{found}; nothing was proved about smaller sets"


def title(audit: AuditResult, errors: str) -> str:
    """The full sample in a line."""
    if audit.test:
        result = test_result(audit, audit.test)
    else:
        result = estimate_with_se(audit, audit) + p_clause(audit, audit)
        result += f" against {audit.null:g}" * (audit.null != 0)
    if audit.first_stage is not None and not audit.test:
        result += f", F = {statistic(audit.first_stage)}{'!' * is_weak(audit)}"
    size = f"tests at {test_size(audit)}" * (audit.level != USUAL_LEVEL)
    facts = ", ".join(filter(None, [sample_size(audit), errors, size]))
    return f"Audit of {audit.param}: {result}. {facts}"
