"""One study's audits beside its reference figures, as a table for people."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from zamrobust.api.audits import Audit, subject_of
from zamrobust.api.table import AuditTable
from zamrobust.report import Table, table_cells, unit_names, who_carries
from zamrobust.studies.comparison import IMPROVED, MATCH_RULE, MISMATCH, reference_figures
from zamrobust.studies.study import Study

_MOST_DETAILS = 6
"""More notes would bury the table. The CSV has them all."""
_CARRIER_HEADERS = ("", "Of", "Largest", "Its share", "Effective", "By design", "Flagged")
_CARRIER_NOTES = (
    "Its share: the largest one's share of the estimate's jackknife variance. Effective: how many "
    "in effect make up that variance. By design: how many in effect identify the estimate.",
    "Flagged: either number is below 4. The lack of a flag is no all-clear.",
)


def _fit(estimate: Any, se: Any, places: int) -> str:
    if pd.isna(estimate):
        return ""
    return f"{estimate:.{places}f}" + ("" if pd.isna(se) else f" ({se:.{places}f})")


def _head(row: Any, places: int, their_places: int) -> dict[str, str]:
    return {
        "name": row.case + "*" * (row.reference_source != "published"),
        "their_count": f"of {row.reference_nobs:,}",
        "their_fit": _fit(row.reference_estimate, row.reference_se, their_places),
        "count": f"of {row.nobs:,}",
        "fit": _fit(row.estimate, row.se, places),
        "outliers": "" if pd.isna(row.outliers) else f"{row.outliers:,}",
    }


def _finding(row: Any, audit: Audit, places: int) -> dict[str, str]:
    """Our figures are the approximation's where the reference's are, and else the search's."""
    finding = audit[row.target]
    searched = pd.isna(row.reference_n_drop)
    cells, ours = (
        table_cells.finding_cells(audit.result, finding),
        finding if searched else finding.amip,
    )
    theirs = row.reference_found_n_drop if searched else row.reference_n_drop
    return cells | {
        "name": row.target,
        "their_count": "none" if pd.isna(theirs) else f"{theirs:,}",
        "their_fit": _fit(row.reference_refit_estimate, row.reference_refit_se, places),
        "count": cells["n_drop" if searched else "amip_n_drop"],
        "fit": _fit(ours.estimate, ours.se, places),
        "check": row.status,
    }


@dataclass(frozen=True, eq=False)
class StudyResult:
    study: Study
    audits: AuditTable
    frame: pd.DataFrame
    """A row for each case and target."""

    @property
    def ok(self) -> bool:
        return bool((self.frame["status"] != MISMATCH).all())

    def to_frame(self) -> pd.DataFrame:
        """`frame`, followed by the rows' line of `Audit.concentration`."""
        frames = {case: audit.concentration() for case, audit in self.audits.items()}
        rows = pd.concat(frames).xs("rows", level=1).drop(columns="units")
        return self.frame.join(rows.add_prefix("concentration_"), on="case")

    def verdict(self) -> str:
        """The study's conclusion, or a warning in its place if the figures do not match."""
        status = self.frame["status"]
        if not self.ok:
            return (
                f"MISMATCH in {(status == MISMATCH).sum()} of {len(status)} rows. These numbers do "
                "not reproduce the study, and must not be cited as its results. Check that the "
                "data are the original files."
            )
        improved = (status == IMPROVED).sum()
        smaller = f", {improved} of them with a smaller set than published" if improved else ""
        return f"All {len(status)} rows are reproduced{smaller}. {self.study.conclude(self.audits)}"

    def _notes(self, approximated: bool) -> list[str]:
        frame, notes = self.frame, []
        if approximated:
            amips = [audit[target].amip for audit in self.audits.values() for target in audit]
            notes.append(
                f"Dropped: {table_cells.approximation(amips)}. Search finds: {table_cells.FOUND}."
            )
        notes += [table_cells.BOUND, MATCH_RULE]
        if (frame["reference_source"] != "published").any():
            notes.append("* Not published: these figures were recomputed by the authors' recipe.")
        differing = frame[frame["differences"] != ""].itertuples()
        details = [f"{r.case}, {r.target} ({r.status}): {r.differences}." for r in differing]
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS:] = [f"The CSV gives the differences of all {len(details)} rows."]
        return notes + details

    def table(self) -> Table:
        """A panel for each case: the reference's figures, ours, and what search and proofs add."""
        frame = self.frame
        approximated = bool(frame["reference_n_drop"].notna().any())
        theirs = "Published" if (frame["reference_source"] == "published").all() else "Reference"
        headers = {
            "name": "",
            "their_count": f"{theirs} dropped",
            "their_fit": f"{theirs} estimate" + " (SE)" * approximated,
            "count": "Ours: dropped",
            "fit": "Ours: estimate (SE)",
            **({"n_drop": "Search finds"} if approximated else {"outliers": "Outliers"}),
            "lower_bound": "At least",
            "check": "Check",
        }
        places = self.study.places
        their_places = min(places, reference_figures(self.study.key)["decimals"])
        panels = []
        for case, panel in frame.groupby("case", sort=False):
            rows, audit = list(panel.itertuples()), self.audits[str(case)]
            findings = [_finding(row, audit, places) for row in rows]
            panels.append([_head(rows[0], places, their_places), *findings])
        title = self.study.title + ("" if self.ok else ": MISMATCH, not the study's results")
        return Table.from_panels(headers, panels, title, self._notes(approximated))

    def carriers(self) -> Table:
        """Who carries the estimate in each case."""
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
            for case, audit in self.audits.items()
            for name, one in subject_of(audit).concentrations.items()
        ]
        numeric = [bool(header) for header in _CARRIER_HEADERS]
        return Table(_CARRIER_HEADERS, rows, numeric, "Who carries the estimate?", _CARRIER_NOTES)
