"""One set of rows or groups that overturns every audit in a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zamrobust._util.progress import progress
from zamrobust.api.exportable import Audited, Exportable
from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.auditing import AuditResult, describe_set
from zamrobust.errors import InputError
from zamrobust.question.all_targets import AllTargets, CommonEstimand, Member
from zamrobust.question.findings import CommonFinding, Dropped, UnitName
from zamrobust.question.selection import select
from zamrobust.question.shared_rows import Overlap, overlap_of
from zamrobust.question.units import Units, count_of
from zamrobust.report.code import condition
from zamrobust.report.columns import Choice
from zamrobust.report.common import common_summary, common_table, with_common_set
from zamrobust.report.export import audits_json, common_frame, common_record
from zamrobust.report.prose import Prose
from zamrobust.report.table import Table
from zamrobust.search.common import search_common
from zamrobust.search.refits import Refits

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _member(audit: Audited, target: str, ids: Ints, count: int) -> Member:
    question, finding = audit.question, audit.result[target]
    (goal,) = (one for one in question.targets if one.name == target)
    return Member(question, goal, ids, count, finding.n_drop or max(question.limit, 1))


def _pooled_units(members: list[Member], count: int) -> Units:
    """A unit is an observation if it has weight in any of the fits."""
    observed = np.zeros(count, dtype=bool)
    for member in members:
        units = member.units
        weighed = np.delete(np.arange(member.estimand.nobs), units.weightless)
        observed[member.ids[units.holding(weighed)]] = True
    return Units(count, None, np.flatnonzero(~observed))


def _own_bound(audit: Audited, member: Member, pooled: Units) -> int:
    """An audit's proofs leave its weightless rows in place, where they count as degrees of freedom.

    Another fit may give such a row weight, and the common set may then take it away.
    """
    idle = NO_ROWS if member.units.grouping else member.ids[member.units.weightless]
    if member.target.needs_se and len(pooled.among(idle)):
        return 1
    return audit.result[member.target.name].lower_bound


def _dropped_rows(overlap: Overlap, chosen: Ints, refits: list[Dropped]) -> pd.Index:
    if refits[0].groups is None:
        return overlap.labels[chosen]
    return refits[0].rows.append([refit.rows for refit in refits[1:]]).unique()


def find_common_set(audits: Mapping[str, Audited], target: str) -> CommonFinding:
    if not audits:
        raise InputError("The table has no audits.")
    for label, audit in audits.items():
        if target not in audit.result.findings:
            done = ", ".join(map(repr, audit.result.findings))
            raise InputError(f"{label!r} was not audited for {target!r}, but for {done}.")
        audit.question.estimand.full.per_row()
    overlap = overlap_of({label: audit.question for label, audit in audits.items()})
    count, pairs = len(overlap.labels), zip(audits.items(), overlap.ids, strict=True)
    members = {label: _member(audit, target, ids, count) for (label, audit), ids in pairs}
    units = _pooled_units([*members.values()], count)
    share = min(audit.question.settings.max_share for audit in audits.values())
    limit = min(count_of(share, units.n_observed), units.n_observed - 1)
    bounds = {label: _own_bound(audits[label], it, units) for label, it in members.items()}
    known = [
        member.ids[member.units.holding(audits[label].result[target].positions)]
        for label, member in members.items()
    ]

    goal = AllTargets(target)
    with progress("Searching for a common set") as bar:
        refits = Refits(CommonEstimand([*members.values()]), units, [goal], limit, bar.update)
        search_common(refits, goal, known, max(bounds.values()))
    chosen, fits = refits.best.get(goal), {}
    for label, member in members.items():
        own = (
            (None, None) if chosen is None else (np.sort(member.own(chosen)), member.solve(chosen))
        )
        fits[label] = Dropped(**describe_set(audits[label].question, *own))
    ids = NO_ROWS if chosen is None else chosen
    return CommonFinding(
        target=target,
        n_drop=None if chosen is None else len(chosen),
        share=None if chosen is None else len(chosen) / units.n_observed,
        rows=_dropped_rows(overlap, ids, [*fits.values()]),
        groups=overlap.labels[ids] if isinstance(overlap.labels.name, UnitName) else None,
        refits=fits,
        lower_bound=max(bounds.values()),
        bound_from=max(bounds, key=bounds.__getitem__),
        n_units=units.n_observed,
        limit=limit,
    )


class CommonSet(Exportable):
    """One set that overturns every audit in a table. It has every field of its `finding`."""

    def __init__(self, finding: CommonFinding, audits: Mapping[str, Audited]) -> None:
        self.finding, self._audits = finding, audits

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "finding":
            raise AttributeError(name)
        return getattr(self.finding, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.finding)})

    def _labelled(self) -> Mapping[str, Audited]:
        return self._audits

    def _own_results(self) -> dict[str, AuditResult]:
        return super()._results()

    def _results(self) -> dict[str, AuditResult]:
        return with_common_set(self.finding, self._own_results())

    def _table(self, columns: Choice, *, paper: bool) -> Table:
        return common_table(self.finding, self._audits, columns)

    def to_frame(self) -> pd.DataFrame:
        """One row for each audit, with its refit without the common set."""
        return common_frame(self.finding, self._own_results())

    def to_json(self) -> str:
        """The table's own JSON, and `common_set` with the set's labels and each refit."""
        origins = {label: audit.origin for label, audit in self._audits.items()}
        return audits_json(self._audits, origins, common_set=common_record(self.finding))

    def to_code(self, language: str = "stata", *, id: Any = None, frame: str = "df") -> str:
        """One condition that drops the set from every fit. See `Audit.to_code`."""
        if self.finding.n_drop is None:
            raise InputError("There is no set to drop: the search found no common set.")
        results = self._own_results()
        sets = [(it.sample, self.finding.refits[label].positions) for label, it in results.items()]
        if id is None:
            first = next(iter(results.values()))
            id = first.unit or list(first.sample.labels.names)
        return condition(select(sets, id), language, frame)

    def summary(self) -> Prose:
        """The set and each refit, in sentences."""
        return common_summary(self.finding, self._own_results())

    def plot(self, ax: "Axes | None" = None, *, standardize: bool | None = None) -> "Axes":
        """A forest plot of each audit with and without the set. See `AuditTable.plot`."""
        from zamrobust.report.plots.forest import plot_forest

        return plot_forest(self._results(), ax, standardize)
