"""The columns that a table of audits can have. `marks` fills in their cells."""

from collections.abc import Sequence

from pandas.api.types import is_list_like

from zamrobust.errors import InputError
from zamrobust.report import wording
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


def _default(audits: Subjects) -> list[str]:
    results = [audit.result for audit in audits.values()]
    if all(map(wording.searched, results)):
        return _SEARCHED
    if any(map(wording.searched, results)):
        return [*_SEARCHED, "amip_estimate"]
    return _APPROXIMATED + ["lower_bound"] * any(one.settings.certify for one in results)


def chosen(audits: Subjects, columns: Choice) -> list[str]:
    if columns is None:
        return _default(audits)
    keys = list(dict.fromkeys(map(str, columns if is_list_like(columns) else [columns])))
    for key in keys or [""]:
        if key not in HEADERS:
            raise InputError(f"A table has no column {key!r}. {suggestion(key, HEADERS)}")
    return keys


def headers(audits: Subjects, keys: Sequence[str]) -> dict[str, str]:
    nouns = {wording.noun(audit.result) for audit in audits.values()}
    titles = HEADERS | ({"n_drop": f"{nouns.pop().title()}s dropped"} if len(nouns) == 1 else {})
    if audits and all(audit.result.test for audit in audits.values()):
        titles |= {"estimate": "Statistic", "amip_estimate": "AMIP refit"}
    return {"name": ""} | {key: titles[key] for key in keys}
