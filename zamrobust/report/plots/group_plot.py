"""The estimate without each group in turn."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from zamrobust.report.plots import style
from zamrobust.report.table_notes import group_sizes

_MOST_GROUPS, _LONGEST_NAME = 60, 36


def _shown(table: pd.DataFrame, most: int) -> pd.DataFrame:
    """In order of their estimates. Of many groups, those that change it or its error the most."""
    facts = table.attrs
    if len(table) > most:
        ends = ["estimate", "ci_low", "ci_high"]
        moves = (table[ends] - [facts[end] for end in ends]).abs().max(axis=1).fillna(np.inf)
        table = table.loc[moves.nlargest(most).index]
    return table.sort_values("estimate")


def plot_groups(table: pd.DataFrame, names: Sequence[str], ax: Axes | None) -> Axes:
    facts = table.attrs
    # The user's own axes get as many names as they have lines for.
    most = _MOST_GROUPS if ax is None else max(int(style.size_in_points(ax)[1] / style.LINE) - 2, 3)
    shown = _shown(table.assign(name=list(names)).reset_index(drop=True), most)
    ax = style.axes(ax, height=2.2 + 0.17 * len(shown))
    test = facts["test"]
    size, null = 1 - facts["level"], test.threshold if test else facts["null"]
    has_intervals = not np.isnan(facts["se"])
    if has_intervals:
        ax.axvspan(facts["ci_low"], facts["ci_high"], color=style.BAND, alpha=0.6, lw=0)
    ax.axvline(facts["estimate"], color=style.INK, ls="--", lw=1, label="All groups")
    ax.axvline(null, color="black", linewidth=0.8)

    changed = (shown.pvalue < size) != (facts["pvalue"] < size)
    crossed = (shown.estimate > null) != (facts["estimate"] > null)
    changed = (crossed if test.fixed else changed) if test else changed | crossed
    verb = "Verdict changes" if test else "Sign or significance changes"
    heights = np.arange(len(shown))
    for rows, marker, color, label in (
        (~changed & shown.estimate.notna(), "o", style.INK, "Same conclusion"),
        (changed & shown.estimate.notna(), "D", style.ACCENT, verb),
    ):
        if rows.any():
            part, y = shown[rows], heights[rows]
            ax.hlines(y, part.ci_low, part.ci_high, color=color, linewidth=1.2)
            ax.plot(part.estimate, y, marker, color=color, markersize=4.5, label=label)

    steady = shown[shown.se <= style.WIDEST_ERROR * facts["se"]]
    full = null, facts["ci_low"], facts["ci_high"]
    ax.set_xlim(style.view([*full, *shown.estimate, *steady.ci_low, *steady.ci_high]))
    labels = shown.name.map(lambda name: style.short(name, _LONGEST_NAME))
    labels += np.where(shown.estimate.isna(), " (no estimate)", "")
    ax.set_yticks(heights, list(labels), fontsize="small")
    indent = max(max(map(len, labels)) - 10, 0)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.set_ylabel(style.text(f"Without {table.index.name}", 40))
    level = f"{100 * facts['level']:g}%"
    words = f"Estimate for {facts['param']}" + f", and {level} interval" * has_intervals
    words = f"{test.statistic} for {facts['param']}" if test else words
    ax.set_xlabel(style.across(ax, words, indent=indent))
    some = f". The {len(shown)} that matter most" * (len(shown) < len(table))
    style.title(ax, group_sizes(table) + some, indent)
    style.legend_below(ax)
    return style.finish(ax)
