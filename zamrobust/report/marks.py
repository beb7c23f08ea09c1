"""The cells and marks that every table of findings uses, and the notes that explain them."""

from collections.abc import Sequence

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Approximation, Dropped, Finding
from zamrobust.report import wording

FOUND = "the smallest set found, confirmed by a refit"
BOUND = "At least: it is proved that no smaller set does it."
POLE = "the denominator has changed sign, so the estimate has passed through infinity"
WEAK = f'"!": below {wording.WEAK_FIRST_STAGE}, so the instruments are weak in that fit'


def first_stage(fit: AuditResult | Dropped) -> str:
    return wording.statistic(fit.first_stage) + "!" * wording.is_weak(fit)


def at_pole(fit: AuditResult | Dropped) -> bool:
    return isinstance(fit, Dropped) and bool(fit.through_pole)


def missed(amip: Approximation) -> bool:
    return amip.n_drop is not None and not amip.achieved


def fit_cells(audit: AuditResult, fit: AuditResult | Dropped, prefix: str = "") -> dict[str, str]:
    return {
        f"{prefix}estimate": wording.estimate_with_se(audit, fit) + " (pole)" * at_pole(fit),
        f"{prefix}pvalue": wording.pvalue(fit.pvalue, audit.level),
        f"{prefix}first_stage": first_stage(fit),
    }


def set_cells(audit: AuditResult, dropped: Dropped, prefix: str = "") -> dict[str, str]:
    return {
        f"{prefix}n_drop": "not found" if dropped.n_drop is None else f"{dropped.n_drop:,}",
        f"{prefix}share": "" if dropped.share is None else wording.percent(dropped.share),
    } | fit_cells(audit, dropped, prefix)


def _bound(audit: AuditResult, finding: Finding) -> str:
    if finding.lower_bound >= audit.n_units:
        return "impossible"
    return f"{finding.lower_bound:,}" if finding.lower_bound > 1 or finding.exact else "no proof"


def finding_cells(audit: AuditResult, finding: Finding) -> dict[str, str]:
    """The cells of one target's row, by the keys of `columns.HEADERS`."""
    best, amip = wording.confirmed(audit, finding), finding.amip
    cells = set_cells(audit, best) | set_cells(audit, amip, "amip_")
    if best is not finding:
        cells["n_drop"] += "*"
    elif best.n_drop is None and not wording.searched(audit):
        cells["n_drop"] = "no search"
    if missed(amip):
        cells["amip_n_drop"] += " (miss)"
        cells["amip_estimate"] = cells["amip_estimate"] or "no fit"
    name = wording.target_name(audit, finding.target)
    return cells | {"name": name, "lower_bound": _bound(audit, finding)}


def approximation(amips: Sequence[Approximation]) -> str:
    """Explains the column, and its mark if that occurs."""
    miss = '; "miss": its refit misses the target' * any(map(missed, amips))
    return f"the count by the linear approximation{miss}"
