"""Runs the case studies, and hands their results out in each format."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from zamrobust._util.files import write_files
from zamrobust._util.progress import progress
from zamrobust.api.table import AuditTable
from zamrobust.errors import InputError
from zamrobust.report import safe_csv
from zamrobust.report.markup.prose import wrap
from zamrobust.sample import suggestion
from zamrobust.studies import cash_transfers, huber_against_ols, microcredit, oregon
from zamrobust.studies.comparison import as_frame, compare
from zamrobust.studies.folder import folder_contents, html_section
from zamrobust.studies.result import StudyResult
from zamrobust.studies.sources import MissingDataError, Sources
from zamrobust.studies.study import Case, Study

STUDIES = {
    "microcredit": microcredit.STUDY,
    "cash-transfers": cash_transfers.STUDY,
    "huber": huber_against_ols.STUDY,
    "oregon": oregon.STUDY,
}


@dataclass(frozen=True, eq=False, repr=False)
class Replication:
    """The result of `replicate`."""

    results: list[StudyResult]
    skipped: Mapping[str, str]
    """The studies that `"all"` left out, with how to get their data."""

    @property
    def ok(self) -> bool:
        """Whether every reference figure of the studies that ran was reproduced or improved."""
        return all(result.ok for result in self.results)

    @property
    def audits(self) -> AuditTable:
        """Every audit, by its case's label."""
        return AuditTable({k: a for result in self.results for k, a in result.audits.items()})

    def to_frame(self) -> pd.DataFrame:
        """A row for each case and target: our figures, the reference's and the concentration."""
        return pd.concat([result.to_frame() for result in self.results], ignore_index=True)

    def to_csv(self) -> str:
        return safe_csv(self.to_frame())

    def to_text(self) -> str:
        parts = []
        for result in self.results:
            study, table = result.study, replace(result.table(), title="")
            parts += [
                "\n".join([study.title, "=" * len(study.title), *wrap(study.about)]),
                table.to_text(),
                "\n".join(wrap(result.verdict())),
                result.carriers().to_text(),
            ]
        return "\n\n".join(parts)

    def to_html(self) -> str:
        """The tables as an HTML fragment. `save` writes a whole page, with plots."""
        return "\n".join(html_section(result) for result in self.results)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path]:
        """Write the tables, the plots and a self-contained `report.html`. Returns their paths."""
        contents = folder_contents(self.results, self.skipped)
        files = {Path(folder).expanduser() / name: content for name, content in contents.items()}
        write_files(files, overwrite)
        return list(files)

    __repr__ = to_text
    _repr_html_ = to_html


def studies_named(name: str) -> list[Study]:
    spelt = str(name).replace("_", "-")
    if spelt == "all":
        return list(STUDIES.values())
    if spelt not in STUDIES:
        raise InputError(f"There is no study {name!r}. {suggestion(name, [*STUDIES, 'all'])}")
    return [STUDIES[spelt]]


def cases(name: str, data: str | os.PathLike[str] | None = None) -> dict[str, Case]:
    """A study's regressions by label, each with its prepared `data`, `formula` and `fit()`."""
    sources = Sources(data)
    return {k: case for study in studies_named(name) for k, case in study.load(sources).items()}


def _run(study: Study, loaded: Mapping[str, Case], certify: bool) -> StudyResult:
    audits, rows = {}, []
    for label, case in progress(study.title, unit="cases", over=loaded.items()):
        fit = case.fit()
        audits[label] = fit.audit(case.param, targets=study.targets, certify=certify)
        residual_dof = None if "cluster" in case.options else fit.df_resid
        rows += compare(study, label, case, audits[label], residual_dof)
    return StudyResult(study, AuditTable(audits), as_frame(rows))


def replicate(
    name: str, data: str | os.PathLike[str] | None = None, *, certify: bool = False
) -> Replication:
    """Reproduce a published audit from its data, and add our search and proofs.

    Args:
        name: `"microcredit"`, `"cash-transfers"`, `"huber"`, `"oregon"` or `"all"`. Without the
            Oregon archive, `"all"` goes on with the others.
        data: A folder of the studies' files, or the Oregon archive. A file that is not there is
            taken from the folder in `ZAMROBUST_DATA`, or else downloaded, checked and cached.
        certify: Spend much more work on lower bounds.

    Raises:
        MissingDataError: With the file to get and where to put it.
    """
    studies, sources = studies_named(name), Sources(data)
    loaded, skipped = {}, {}
    for study in studies:
        try:
            loaded[study] = study.load(sources)
        except MissingDataError as error:
            if study.downloadable or len(studies) == 1:
                raise
            skipped[study.key] = str(error)
    return Replication([_run(study, found, certify) for study, found in loaded.items()], skipped)
