"""The columns that a table of audits can have: their headers, cells and marks."""

import math
from collections.abc import Iterable, Sequence

from pandas.api.types import is_list_like

from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError
from zamrobust.question.findings import Approximation, Dropped, Finding
from zamrobust.report import number_formats, wording
from zamrobust.report.subject import Subjects
from zamrobust.sample import suggestion

Choice = str | Sequence[str] | None

HEADERS = {
    "n_drop": "Dropped",
    "share": "Share",
    "estimate": "Estimate (SE)",
    "pvalue": "p",
    "first_stage": "F",
    "lower_bound": "At least",
    "amip_n_drop": "AMIP",
    "amip_share": "AMIP share",
    "amip_estimate": "AMIP refit (SE)",
    "amip_pvalue": "AMIP p",
    "amip_first_stage": "AMIP F",
}
_APPROXIMATED = [key for key in HEADERS if key.startswith("amip_")]
_SEARCHED = [key for key in HEADERS if key not in _APPROXIMATED[1:]]

FOUND = "the smallest set found, confirmed by a refit"
BOUND = "At least: it is proved that no smaller set does it."
BEYOND = "*: a confirmed set that is larger than the search's limit."


def _default(subjects: Subjects) -> list[str]:
    results = [it.result for it in subjects.values()]
    if all(map(wording.searched, results)):
        return _SEARCHED
    if any(map(wording.searched, results)):
        return [*_SEARCHED, "amip_estimate"]
    return _APPROXIMATED + ["lower_bound"] * any(one.settings.certify for one in results)


def chosen_columns(subjects: Subjects, columns: Choice) -> list[str]:
    if columns is None:
        return _default(subjects)
    keys = list(dict.fromkeys(map(str, columns if is_list_like(columns) else [columns])))
    for key in keys or [""]:
        if key not in HEADERS:
            raise InputError(f"A table has no column {key!r}. {suggestion(key, HEADERS)}")
    return keys


def headers(subjects: Subjects, keys: Sequence[str]) -> dict[str, str]:
    nouns = {wording.noun(it.result) for it in subjects.values()}
    titles = HEADERS | ({"n_drop": f"{nouns.pop().title()}s dropped"} if len(nouns) == 1 else {})
    if subjects and all(math.isnan(it.result.se) for it in subjects.values()):
        tests = all(it.result.test for it in subjects.values())
        titles |= {"estimate": "Statistic" if tests else "Estimate", "amip_estimate": "AMIP refit"}
    return {"name": ""} | {key: titles[key] for key in keys}


def filled(keys: Sequence[str], panels: Sequence[Sequence[dict[str, str]]]) -> list[str]:
    """The columns that have anything in them."""
    return [key for key in keys if any(row.get(key) for panel in panels for row in panel)]


def _first_stage(fit: AuditResult | Dropped) -> str:
    return number_formats.statistic(fit.first_stage) + "!" * wording.is_weak(fit)


def fit_cells(audit: AuditResult, fit: AuditResult | Dropped, prefix: str = "") -> dict[str, str]:
    return {
        f"{prefix}estimate": number_formats.estimate_with_se(audit, fit)
        + " (pole)" * wording.at_pole(fit),
        f"{prefix}pvalue": number_formats.pvalue(fit.pvalue, audit.level),
        f"{prefix}first_stage": _first_stage(fit),
    }


def head_cells(audit: AuditResult, name: str, prefix: str = "") -> dict[str, str]:
    """The full sample's line, which heads a panel."""
    cells = {"name": name, f"{prefix}n_drop": f"0 of {audit.n_units:,}"}
    return cells | fit_cells(audit, audit) | fit_cells(audit, audit, prefix)


def set_cells(audit: AuditResult, dropped: Dropped, prefix: str = "") -> dict[str, str]:
    return {
        f"{prefix}n_drop": "not found" if dropped.n_drop is None else f"{dropped.n_drop:,}",
        f"{prefix}share": "" if dropped.share is None else number_formats.percent(dropped.share),
    } | fit_cells(audit, dropped, prefix)


def _bound(audit: AuditResult, finding: Finding) -> str:
    if finding.lower_bound >= audit.n_units:
        return "impossible"
    return f"{finding.lower_bound:,}" if finding.lower_bound > 1 or finding.exact else "no proof"


def finding_cells(audit: AuditResult, finding: Finding) -> dict[str, str]:
    """The cells of one target's row, by the keys of `HEADERS`."""
    best, amip = wording.confirmed(audit, finding), finding.amip
    cells = set_cells(audit, best) | set_cells(audit, amip, "amip_")
    if best is not finding:
        cells["n_drop"] += "*"
    elif best.n_drop is None and not wording.searched(audit):
        cells["n_drop"] = "no search"
    if wording.missed(amip):
        cells["amip_n_drop"] += " (miss)"
        cells["amip_estimate"] = cells["amip_estimate"] or "no fit"
    name = wording.target_name(audit, finding.target)
    return cells | {"name": name, "lower_bound": _bound(audit, finding)}


def first_stage_note(fits: Iterable[AuditResult | Dropped]) -> str:
    """Explains the column, and its mark if that occurs."""
    weak = (
        f'; "!": below {number_formats.WEAK_FIRST_STAGE}, so the instruments are weak in that fit'
    )
    return f"F: the first-stage F statistic{weak * any(map(wording.is_weak, fits))}."


def approximation(amips: Sequence[Approximation]) -> str:
    """Explains the column, and its mark if that occurs."""
    miss = '; "miss": its refit misses the target' * any(map(wording.missed, amips))
    return f"the count by the linear approximation{miss}"
