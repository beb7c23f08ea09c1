"""The table of groups that users hold."""

from contextlib import suppress
from typing import TYPE_CHECKING

import pandas as pd

from zamrobust.bounds.each_group import without_each_group
from zamrobust.influence.group_leverage import (
    STATISTICS,
    effective_clusters,
    leave_each_out,
    statistics,
)
from zamrobust.models.base import kept_mask
from zamrobust.question.question import Question
from zamrobust.report.markup.escaping import escape_html
from zamrobust.report.markup.prose import wrap
from zamrobust.report.table_notes import under_groups
from zamrobust.report.unit_names import of_labels, plain, value_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class GroupTable(pd.DataFrame):
    """A frame with a row for each group. Frames that are derived from it are plain ones.

    Its `attrs` hold `param`, `level`, `null`, `effective_clusters`, and the full sample's
    `estimate`, `se`, `pvalue`, `ci_low` and `ci_high`. For a `test`, the estimate is its statistic.
    """

    @property
    def effective_clusters(self) -> float:
        """One over the sum of the squared partial leverages."""
        return float(self.attrs["effective_clusters"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The estimate and its interval without each group, beside the full sample's."""
        from zamrobust.report.plots.group_plot import plot_groups

        return plot_groups(self, list(self.get("name", map(plain, self.index))), ax)

    def __repr__(self) -> str:
        # pandas would hide the middle columns, which are the estimate's.
        shown = self.drop(columns=["ci_low", "ci_high"], errors="ignore")
        text = shown.to_string(max_rows=60, min_rows=20, float_format="{:.4g}".format)
        return "\n".join([text, "", *wrap(under_groups(self))])

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_() or ''}\n<p>{escape_html(under_groups(self))}</p>"


def table_of_groups(question: Question) -> GroupTable:
    estimand, groups = question.estimand, question.units.grouping
    assert groups is not None
    level, null = question.settings.level, question.settings.null
    observed = kept_mask(estimand.nobs, question.units.weightless).astype(float)
    known = without_each_group(estimand, question.units)
    frame = leave_each_out(estimand, groups, observed, known, level, null)
    frame = frame.set_axis(question.labels(frame.index.to_numpy()))
    # Labels of several types have no order.
    with suppress(TypeError):
        frame = frame.sort_index()
    if value_labels(question.sample, groups.name):
        frame.insert(0, "name", of_labels(question.sample, frame.index))
    table = GroupTable(frame)
    table.attrs = {
        "param": question.label,
        "level": level,
        "null": null,
        "test": question.test,
        "effective_clusters": effective_clusters(frame["partial_leverage"].to_numpy()),
        **dict(zip(STATISTICS, statistics(estimand.full, level, null), strict=True)),
    }
    return table
