"""Numbers as text, never rounded across the value that decides a verdict."""

import math

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Dropped, WaldTest

WEAK_FIRST_STAGE = 10
"""Staiger and Stock's (1997) rule of thumb for the first-stage F."""


def plural(count: int, word: str) -> str:
    return f"{count:,} {word}{'' if count == 1 else 's'}"


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def number(audit: AuditResult, value: float, reference: float | None = None) -> str:
    """A number in the estimate's units, to the same decimal place throughout an audit.

    It gets more places if it would round to `reference`, by default the null, and hide its side.
    """
    reference = audit.null if reference is None else reference
    se = abs(audit.estimate) if math.isnan(audit.se) else audit.se
    places = max(3 - _magnitude(max(abs(audit.estimate), se)), 1 - _magnitude(se), 0)
    if value != reference:
        places = max(places, -_magnitude(value - reference))
    if value and (abs(value) >= 1e9 or (places > 7 and abs(value) < 1e-3)):
        return f"{value:.{max(min(places + _magnitude(value), 3), 1)}e}"
    return f"{value:,.{places}f}"


def _test_statistic(test: WaldTest, value: float, degrees: str = "") -> str:
    """Two decimals, or as many as show which side of a fixed threshold it is on."""
    places = 2
    if test.fixed and value != test.threshold:
        places = max(places, -_magnitude(value - test.threshold))
    digits = f"{value:,.{places}f}" if value < 1e7 else f"{value:.1e}"
    return f"{'F' if test.statistic == 'F' else 'chi2'}{degrees} = {digits}"


def test_result(audit: AuditResult, test: WaldTest) -> str:
    """The full sample's statistic, with its degrees of freedom and its p-value."""
    if test.fixed:
        instruments = plural(test.restrictions, "instrument")
        return f"{_test_statistic(test, audit.estimate)} for {instruments}"
    degrees = f"({test.restrictions}{f', {test.dof:.0f}' * math.isfinite(test.dof)})"
    return _test_statistic(test, audit.estimate, degrees) + p_clause(audit, audit)


def p_clause(audit: AuditResult, fit: AuditResult | Dropped) -> str:
    value = pvalue(fit.pvalue, audit.level)
    return f", p = {value}".replace("= <", "< ") * bool(value)


def value(audit: AuditResult, estimate: float) -> str:
    """An estimate by itself; for a test, its statistic."""
    return _test_statistic(audit.test, estimate) if audit.test else number(audit, estimate)


def estimate_with_se(audit: AuditResult, fit: AuditResult | Dropped, lead: str = "") -> str:
    """For a test, its statistic."""
    if fit.estimate is None or fit.se is None:
        return ""
    if math.isnan(audit.se):
        return value(audit, fit.estimate)
    se = "no SE" if math.isnan(fit.se) else lead + number(audit, fit.se, 0)
    return f"{value(audit, fit.estimate)} ({se})"


def fit(audit: AuditResult, fitted: AuditResult | Dropped, f_name: str = "F") -> str:
    """The estimate with its SE, p-value and first stage. For a test, its statistic and p-value."""
    text, clause = estimate_with_se(audit, fitted, "SE "), p_clause(audit, fitted)
    if math.isnan(audit.se):
        return text + clause * (not (audit.test and audit.test.fixed))
    if fitted.first_stage is not None and not math.isnan(fitted.first_stage):
        clause += f", {f_name} = {statistic(fitted.first_stage)}"
    return f"{text[:-1]}{clause})"


def level(audit: AuditResult) -> str:
    return f"{100 * audit.level:g}%"


def test_size(audit: AuditResult) -> str:
    """The size of the audit's test, such as 5%."""
    return f"{100 * (1 - audit.level):g}%"


def percent(share: float) -> str:
    places = max(1 - _magnitude(float(f"{100 * share:.2g}") or 1), 1)
    return f"{100 * share:.{places - (places > 3)}f}%"


def statistic(value: float | None) -> str:
    """A first-stage F. Just under the rule of thumb, it is not rounded up to it."""
    if value is None:
        return ""
    if math.isnan(value):
        return "undefined"
    if value < WEAK_FIRST_STAGE:
        return f"{min(value, WEAK_FIRST_STAGE - 0.01):.2f}"
    return f"{value:,.{int(value < 100)}f}" if value < 1e7 else f"{value:.1e}"


def pvalue(value: float | None, level: float) -> str:
    """Three decimals, or as many as show which side of the test's size it is on."""
    if value is None or math.isnan(value):
        return ""
    size = round(1 - level, 12)
    places = max(3, -_magnitude(size))
    if value < 10.0**-places:
        return f"<{10.0**-places:.{places}f}"
    while places < 8 and value != size and (round(value, places) - size) * (value - size) <= 0:
        places += 1
    return f"{value:.{places}f}"
