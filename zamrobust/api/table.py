"""Several audits, shown as one table."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from zamrobust.api.audits import Audit, subject_of
from zamrobust.api.common import CommonSet
from zamrobust.api.common_set_search import find_common_set
from zamrobust.api.output_formats import Exportable
from zamrobust.errors import InputError
from zamrobust.report.audit_tables import table_of_many
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.table_cells import Choice
from zamrobust.sample import suggestion

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class AuditTable(Exportable, Mapping[str, Audit]):
    """Several audits, by label. Make one from any mapping of labels to audits."""

    def __init__(self, audits: Mapping[str, Audit]) -> None:
        self._audits = dict(audits)
        for label, audit in self._audits.items():
            if not isinstance(audit, Audit):
                raise InputError(
                    f"{label!r} is a {type(audit).__name__}, not an audit. For fits, use "
                    "zr.audit_many."
                )
        self._subjects = {label: subject_of(audit) for label, audit in self._audits.items()}

    def __getitem__(self, label: str) -> Audit:
        if label not in self._audits:
            raise KeyError(f"No audit is labelled {label!r}. {suggestion(label, self._audits)}")
        return self._audits[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._audits)

    def __len__(self) -> int:
        return len(self._audits)

    def _table(self, columns: Choice, *, paper: bool) -> Table:
        return table_of_many(self._subjects, columns, paper=paper)

    def common_set(self, target: str = "significance") -> CommonSet:
        """Find few rows, or groups, that meet this target in every audit at once.

        The fits may use different rows of one frame, and the audits must share their `unit`.

        Args:
            target: `"sign"`, `"significance"` or `"both"`. Every audit must have it.

        Returns:
            The set, with `n_drop`, `rows`, `groups`, each audit's refit in `refits`, and the
            largest of the audits' lower bounds.
        """
        with ExitStack() as budgets:
            for subject in self._subjects.values():
                budgets.enter_context(subject.question.estimand.budget.completing("The common set"))
            return CommonSet(find_common_set(self._subjects, target), self._subjects)

    def plot(self, ax: "Axes | None" = None, *, standardize: bool | None = None) -> "Axes":
        """A forest plot: each audit's interval, and those of its refits.

        Args:
            ax: Axes to draw on. By default, those of a new figure.
            standardize: Measure each audit from its null, in its full-sample standard errors.
                By default this is done if the nulls differ, or the errors more than tenfold.
        """
        from zamrobust.report.plots.forest_plot import plot_forest

        return plot_forest(self._results(), ax, standardize)
