"""Who carries the estimate in each case of a study."""

import pandas as pd

from zamrobust.api.audits import subject_of
from zamrobust.report import Table, unit_names, who_carries
from zamrobust.studies.result import StudyResult

_HEADERS = ("", "Of", "Largest", "Its share", "Effective", "By design", "Flagged")
_NOTES = (
    "Its share: the largest one's share of the estimate's jackknife variance. Effective: how many "
    "in effect make up that variance. By design: how many in effect identify the estimate.",
    "Flagged: either number is below 4. The lack of a flag is no all-clear.",
)


def frame_with_concentration(result: StudyResult) -> pd.DataFrame:
    """The study's frame, followed by the rows' line of `Audit.concentration`."""
    frames = {case: audit.concentration() for case, audit in result.audits.items()}
    rows = pd.concat(frames).xs("rows", level=1).drop(columns="units")
    return result.frame.join(rows.add_prefix("concentration_"), on="case")


def concentration_table(result: StudyResult) -> Table:
    rows = [
        [
            case * (name == "rows"),
            f"{one.units:,} {who_carries.noun(one)}s",
            *unit_names.of_labels(audit.sample, pd.Index([one.largest])),
            who_carries.percent(one.largest_share),
            f"{one.effective:,.1f}",
            f"{one.by_design:,.0f}",
            "yes" * one.flagged,
        ]
        for case, audit in result.audits.items()
        for name, one in subject_of(audit).concentrations.items()
    ]
    numeric = [at > 0 for at in range(len(_HEADERS))]
    return Table(_HEADERS, rows, numeric, "Who carries the estimate?", _NOTES)
