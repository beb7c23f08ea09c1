"""The audit that users hold: a result that can show itself."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from zamrobust.api.output_formats import Exportable, ShowsFields
from zamrobust.errors import DegenerateFitError, InputError, UnsupportedModelError
from zamrobust.influence.concentration import concentrations
from zamrobust.influence.scores import Influence
from zamrobust.influence.unit_points import Points
from zamrobust.question.findings import Finding
from zamrobust.report import wording
from zamrobust.report.audit_tables import table_of_one
from zamrobust.report.drop_conditions import drop_condition
from zamrobust.report.dropped_rows import compare_dropped
from zamrobust.report.frames_and_json import concentration_frame
from zamrobust.report.markup.plain_table import Table
from zamrobust.report.subject import Subject
from zamrobust.report.table_cells import Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Audit(Exportable, ShowsFields):
    """The audit of one quantity. Index it by target. It has every field of its `result`."""

    _holder = "result"

    def __init__(self, subject: Subject) -> None:
        self._subject, self._subjects = subject, {subject.result.param: subject}
        self.result = subject.result
        """What the audit found, as plain data."""

    def __getitem__(self, target: str) -> Finding:
        return self.result[target]

    def __iter__(self) -> Iterator[str]:
        return iter(self.result)

    def _table(self, columns: Choice, *, paper: bool) -> Table:
        return table_of_one(self._subject, columns, paper=paper)

    @property
    def influence(self) -> Influence:
        """The scores behind the approximation."""
        asked, result = self._subject.question, self.result
        full, labels, weightless = asked.estimand.full, asked.sample.labels, asked.units.weightless
        return Influence(asked.label, full, labels, result.level, result.null, weightless)

    def concentration(self) -> pd.DataFrame:
        """Who carries the estimate. It describes the fit, and tests nothing.

        Returns:
            A line for `"rows"`, and one for the `unit` and for each cluster variable. `largest`
            is the label of the one among the `units` that moves the estimate most when left out,
            and `largest_share` is its share of the jackknife variance. `effective` is the number
            of units that in effect make up that variance, and `by_design` the number that in
            effect identify the estimate. `flagged` is true if either is below 4.
        """
        if not self._subject.concentrations:
            # This raises the reason.
            concentrations(self._subject.question)
        return concentration_frame(self._subject)

    def singles(self, target: str | None = None) -> pd.Index:
        """The labels of all the rows or groups that each meet a target when dropped alone.

        Each is confirmed by a refit. In linear models a closed form rules out the rest; other
        models are refitted without every unit.
        """
        self._subject.question.estimand.full.per_row()
        labels, failed = self._subject.singles(self._target(target))
        if failed:
            raise DegenerateFitError(f"{failed:,} of the refits failed, so no list is complete.")
        return labels

    def path(
        self, max_drop: int | None = None, *, sizes: Sequence[int] | None = None
    ) -> pd.DataFrame:
        """For each k, the most extreme estimate found in each direction by dropping k units.

        Args:
            max_drop: Trace every k from 0 to this. By default the path runs a little past the
                largest set found, and visits 50 sizes if visiting all would take long.
            sizes: Trace just these values of k.

        Returns:
            One row for each `direction` (`"decrease"`, `"increase"`) and `n_drop`, with the
            refit's `estimate`, `se`, `ci_low` and `ci_high`, its `change` from the full sample,
            the linear approximation's `predicted` estimate, and the dropped `positions`.
        """
        return self._subject.path(max_drop, sizes)

    def to_frame(self) -> pd.DataFrame:
        """One row for each target."""
        return super().to_frame().drop(columns="label")

    def _target(self, target: str | None) -> str:
        return next(iter(self)) if target is None else target

    def dropped_rows(self, target: str | None = None, columns: Any = None) -> pd.DataFrame:
        """Who was dropped: statistics of those rows beside those of the rest of the sample.

        Args:
            target: Whose set to describe. The default is the first target audited.
            columns: Any of the frame's columns. The default is those that the model uses.

        Returns:
            Columns `dropped` and `rest`, indexed by `variable` and `statistic`: the mean, median
            and range of numbers, and the shares of the commonest levels of anything else. None
            of them is weighted.
        """
        return compare_dropped(self.result, self._target(target), columns)

    def to_code(
        self,
        target: str | None = None,
        language: str = "stata",
        *,
        id: Any = None,
        frame: str = "df",
    ) -> str:
        """A condition that drops a target's set: it is true for the rows that stay.

        Args:
            target: Whose set to drop. The default is the first target audited.
            language: `"stata"`, for `if`; `"r"`, for `subset`; or `"python"`, for a mask.
            id: The name of a column that tells the rows apart, or a list of such names. The
                default is the `unit`, or else the index.
            frame: The name of the frame, in Python code.
        """
        result, finding = self.result, self[self._target(target)]
        if finding.n_drop is None:
            raise InputError(f"There is no set to drop: {wording.bracket(result, finding)}.")
        # A Dask frame's rows are not at hand, and this says so.
        self._subject.question.estimand.full.per_row()
        return drop_condition([(result, finding)], language, id, frame)

    def _points(self, target: str | None) -> tuple[Points, str]:
        target = self._target(target)
        positions = wording.confirmed(self.result, self[target]).positions
        return Points.of(self._subject.question, positions), target

    def plot(self, ax: "Axes | None" = None, *, max_drop: int | None = None) -> "Axes":
        """The estimate and its interval against the number dropped, and each target's bracket.

        Args:
            ax: Axes to draw on. By default, those of a new figure.
            max_drop: Where the horizontal axis ends. By default, just past the sets found.
        """
        from zamrobust.report.plots.path_plot import plot_path

        return plot_path(self._subject, ax, max_drop)

    def plot_leverage(self, target: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Residual against signed leverage, with a target's rows or groups marked."""
        from zamrobust.report.plots.unit_plots import plot_leverage

        if self.result.effort:
            raise UnsupportedModelError(
                "A function's rows have no residuals or leverage. Use plot_scores()."
            )
        return plot_leverage(self.result, *self._points(target), ax)

    def plot_scores(self, ax: "Axes | None" = None, *, target: str | None = None) -> "Axes":
        """The distribution of the estimate's scores ψ, with a target's dropped rows marked."""
        from zamrobust.report.plots.unit_plots import plot_scores

        return plot_scores(self.result, *self._points(target), ax)


def subject_of(audit: Audit) -> Subject:
    """What lies behind an audit, for the rest of the library."""
    return audit._subject  # noqa: SLF001
