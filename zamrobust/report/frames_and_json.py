"""Audits for other programs, as frames and JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from zamrobust import __version__
from zamrobust.auditing import AuditResult
from zamrobust.influence.concentration import Concentration
from zamrobust.question.findings import CommonFinding, Dropped, Finding
from zamrobust.question.question import Question
from zamrobust.report.subject import Subject, Subjects
from zamrobust.report.unit_names import of_labels

FORMAT_VERSION = 1

_REFIT = ("refit_estimate", "refit_se", "refit_ci_low", "refit_ci_high")
_COLUMNS = {
    **dict.fromkeys(("label", "param", "target"), object),
    "nobs": "int64",
    **dict.fromkeys(("estimate", "se", "ci_low", "ci_high"), float),
    "n_drop": "Int64",
    **dict.fromkeys(("share", *_REFIT), float),
    "lower_bound": "int64",
    "exact": bool,
    "proof": object,
    "amip_n_drop": "Int64",
    **{f"amip_{name}": float for name in ("share", "predicted", *_REFIT)},
    "amip_achieved": bool,
    **dict.fromkeys(("first_stage", "refit_first_stage", "amip_refit_first_stage"), float),
    "unit": object,
    "n_units": "int64",
    "limit": "int64",
    "method": object,
    "level": float,
    "null": float,
    **dict.fromkeys(("first_stage_flipped", "amip_first_stage_flipped"), "boolean"),
    "unidentified_at": "Int64",
    **dict.fromkeys(("pvalue", "refit_pvalue", "amip_refit_pvalue"), float),
    "statistic": object,
    "restrictions": "Int64",
    "threshold": float,
    **dict.fromkeys(("through_pole", "amip_through_pole"), "boolean"),
    "significant": bool,
    "beyond_limit_n_drop": "Int64",
    "largest_share": float,
    "concentrated": "boolean",
    "inference": object,
}
_CONCENTRATION = {
    "units": "int64",
    "largest": object,
    **dict.fromkeys(("largest_share", "effective", "by_design"), float),
    "flagged": bool,
}
_OF_ONE_AUDIT = ("beyond_limit_n_drop", "largest_share", "concentrated")


def _fit(fit: AuditResult | Dropped, prefix: str = "") -> dict[str, Any]:
    low, high = fit.conf_int or (None, None)
    fields = {"estimate": fit.estimate, "se": fit.se, "ci_low": low, "ci_high": high}
    fields |= {"first_stage": fit.first_stage, "pvalue": fit.pvalue}
    return {prefix + name: value for name, value in fields.items()}


def _audit(label: str, audit: AuditResult) -> dict[str, Any]:
    sizes = ("nobs", "unit", "n_units", "limit")
    names = ("param", *sizes, "level", "null", "unidentified_at", "significant")
    fields = {name: getattr(audit, name) for name in names}
    fields["inference"] = audit.inference and audit.inference.name
    return {"label": label, **fields, "method": audit.settings.method, **_fit(audit)}


def _test(audit: AuditResult) -> dict[str, Any] | None:
    if audit.test is None:
        return None
    return asdict(audit.test) | ({"dof": None} if math.isinf(audit.test.dof) else {})


def _set(dropped: Dropped) -> dict[str, Any]:
    names = ("n_drop", "share", "first_stage_flipped", "through_pole")
    return {name: getattr(dropped, name) for name in names} | _fit(dropped, "refit_")


def _finding(finding: Finding) -> dict[str, Any]:
    names = ("target", "lower_bound", "exact", "proof", "could_narrow")
    return {name: getattr(finding, name) for name in names} | _set(finding)


def _approximation(finding: Finding) -> dict[str, Any]:
    return _set(finding.amip) | {
        "predicted": finding.amip.predicted,
        "achieved": finding.amip.achieved,
    }


def _concentrated(subject: Subject) -> dict[str, Any]:
    """The largest share among the units that were dropped, and whether any grouping is flagged."""
    levels = subject.concentrations
    own = levels.get(subject.result.unit or "rows")
    flagged = any(one.flagged for one in levels.values()) if levels else None
    return {"largest_share": own and own.largest_share, "concentrated": flagged}


def audits_frame(subjects: Subjects) -> pd.DataFrame:
    """One row for each audit and target. The columns and their types never vary."""
    records = []
    for label, subject in subjects.items():
        audit = subject.result
        shared = _audit(label, audit) | (_test(audit) or {}) | _concentrated(subject)
        for target, finding in audit.findings.items():
            amip = {f"amip_{name}": value for name, value in _approximation(finding).items()}
            beyond = audit.beyond_limit.get(target)
            records.append(shared | _finding(finding) | amip)
            records[-1]["beyond_limit_n_drop"] = beyond and beyond.n_drop
    return pd.DataFrame(records, columns=list(_COLUMNS)).astype(_COLUMNS)


def concentration_frame(subject: Subject) -> pd.DataFrame:
    """One row for the rows, and one for each grouping."""
    levels = subject.concentrations
    columns = {
        name: pd.Series([getattr(one, name) for one in levels.values()], list(levels), kind)
        for name, kind in _CONCENTRATION.items()
    }
    return pd.DataFrame(columns)


def _concentration(one: Concentration) -> dict[str, Any]:
    leaders = [{"label": label, "share": share} for label, share in one.leaders]
    names = ("name", *_CONCENTRATION, "clustered", "few_clusters", "essential", "without_largest")
    return {name: getattr(one, name) for name in names} | {"leaders": leaders}


def _members(dropped: Dropped) -> dict[str, Any]:
    groups = None if dropped.groups is None else list(dropped.groups)
    return {"rows": list(dropped.rows), "positions": list(dropped.positions), "groups": groups}


def _common(common: CommonFinding) -> dict[str, Any]:
    names = ("target", "n_drop", "share", "lower_bound", "exact", "n_units", "limit", "adjust")
    return {name: getattr(common, name) for name in names}


def _adjusted(common: CommonFinding, label: str) -> dict[str, float | None]:
    return {
        "adjusted_pvalue": common.adjusted_pvalues.get(label),
        "refit_adjusted_pvalue": common.refit_adjusted_pvalues.get(label),
    }


def common_frame(common: CommonFinding, audits: Mapping[str, AuditResult]) -> pd.DataFrame:
    """One row for each audit, with the common set's size and that audit's refit without it."""
    columns = {name: kind for name, kind in _COLUMNS.items() if not name.startswith("amip_")}
    for name in ("proof", "could_narrow", "method", "unidentified_at", *_OF_ONE_AUDIT):
        columns.pop(name, None)
    columns |= dict.fromkeys(("n_drop_in_sample", "n_drop_alone"), "Int64")
    columns |= {"adjust": object, "adjusted_pvalue": float, "refit_adjusted_pvalue": float}
    records = [
        _audit(label, audit)
        | (_test(audit) or {})
        | _set(common.refits[label])
        | _common(common)
        | {"n_drop_in_sample": common.refits[label].n_drop}
        | {"n_drop_alone": None if common.adjust else audit[common.target].n_drop}
        | _adjusted(common, label)
        for label, audit in audits.items()
    ]
    return pd.DataFrame(records, columns=list(columns)).astype(columns)


def common_record(common: CommonFinding) -> dict[str, Any]:
    return _common(common) | {
        "bound_from": common.bound_from,
        "rows": list(common.rows),
        "groups": None if common.groups is None else list(common.groups),
        "refits": [
            {"label": at, **_set(it), **_adjusted(common, at), **_members(it)}
            for at, it in common.refits.items()
        ],
    }


def _plain(value: Any) -> Any:
    """The value in the types of strict JSON. Labels of any other type become strings."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, str | int):
        return value
    if pd.isna(value) is True:
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _row_lines(finding: Finding, question: Question) -> pd.DataFrame:
    rows = finding.rows.to_frame(index=False)
    levels = [f"row_{at if name is None else name}" for at, name in enumerate(finding.rows.names)]
    lines = rows.set_axis(levels if len(levels) > 1 else ["row"], axis=1)
    lines["position"] = finding.positions
    if grouping := question.units.grouping:
        groups = question.labels(grouping.codes[finding.positions])
        lines["group"], lines["group_name"] = groups, of_labels(question.sample, groups)
    # Objects keep whole numbers whole beside another audit's missing values.
    return lines.astype(object)


def rows_frame(subjects: Subjects, audits: Mapping[str, AuditResult]) -> pd.DataFrame:
    """One line for each row of each set found."""
    parts = []
    for label, audit in audits.items():
        for target, finding in audit.findings.items():
            lines = _row_lines(finding, subjects[label].question)
            lead = {"label": label, "param": audit.param, "target": target}
            parts.append(pd.DataFrame(lead, lines.index).join(lines))
    empty = pd.DataFrame(columns=["label", "param", "target", "row", "position"])
    return pd.concat(parts or [empty], ignore_index=True)


def _finding_record(audit: AuditResult, finding: Finding) -> dict[str, Any]:
    beyond = audit.beyond_limit.get(finding.target)
    others = {
        "amip": _approximation(finding) | _members(finding.amip),
        "beyond_limit": beyond and _set(beyond) | _members(beyond),
    }
    return _finding(finding) | _members(finding) | others


def audits_json(subjects: Subjects, **extra: Any) -> str:
    """The `extra` fields stand beside `audits`."""
    records = []
    for label, subject in subjects.items():
        audit = subject.result
        details = {
            "test": _test(audit),
            "inference": audit.inference and asdict(audit.inference),
            "effort": audit.effort and asdict(audit.effort),
            "concentration": [_concentration(one) for one in subject.concentrations.values()],
            "findings": [_finding_record(audit, finding) for finding in audit.findings.values()],
        }
        origin = {"expression": subject.expression, **subject.provenance.fields()}
        records.append(_audit(label, audit) | origin | details)
    document = {"format_version": FORMAT_VERSION, "zamrobust": __version__, "audits": records}
    return json.dumps(_plain(document | extra), indent=2, allow_nan=False)
