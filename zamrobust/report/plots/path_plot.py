"""The estimate and its interval against the number dropped, under a bar for each target."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, TransformedBbox

from zamrobust._util.options import require_count
from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Dropped
from zamrobust.question.targets import half_way
from zamrobust.report import number_formats, wording
from zamrobust.report.plots import style
from zamrobust.report.subject import Subject

# Each size costs several refits in each direction, so large samples get fewer.
_SIZES, _SIZES_IF_LARGE, _LARGE = 36, 12, 200_000
# In points: a bar with the space around it, and the most of the axes that the bars may take.
_BAR, _MOST_FOR_BARS = 16, 0.7
# The axis makes room for refits whose standard error has grown by no more than this.
_STEADY = 2
_HATCHED: dict[str, Any] = {"fc": style.BAND, "ec": style.INK, "hatch": "/////", "lw": 0.6}


def _extent(audit: AuditResult) -> int:
    """Where the axis ends: past the sets found, and the approximation's unless far larger."""
    findings = audit.findings.values()
    found = max((finding.n_drop or 0 for finding in findings), default=0) or audit.limit
    asked = [finding.amip.n_drop or 0 for finding in findings]
    last = max([found, *(size for size in asked if size <= 2 * found)])
    return min(max(round(1.1 * last), last + 1, 5), max(audit.limit, 1))


def _line_to_cross(audit: AuditResult) -> float:
    return audit.test.threshold if audit.test else audit.null


def _directions(audit: AuditResult) -> set[str]:
    if audit.test:
        return {"decrease" if audit.test.rejects else "increase"}
    toward, away = ("decrease", "increase")[:: 1 if audit.estimate > audit.null else -1]
    return {away if name == "significance" and not audit.significant else toward for name in audit}


def _steady(audit: AuditResult, path: pd.DataFrame) -> pd.Series:
    """Marks each direction's refits up to the first whose standard error has exploded."""
    return ~(path.se > _STEADY * audit.se).groupby(path.direction).cummax()


def _draw_path(ax: Axes, audit: AuditResult, path: pd.DataFrame, view: tuple[float, float]) -> None:
    """As a first stage fades, the band stops, and the line ends where it leaves the axes."""
    steady = _steady(audit, path)
    # The path makes no bootstrap, so its band may differ from the intervals of the sets found.
    band = f"Its {number_formats.level(audit)} {'t ' * bool(audit.inference)}interval"
    band = "_" if np.isnan(audit.se) else band
    for _, part in path.groupby("direction"):
        gone = (~part.estimate.between(*view) & part.estimate.notna()).cummax()
        line, calm = part[~gone.shift(fill_value=False)], part[steady[part.index]]
        label = "Most extreme refit found"
        ax.plot(line.n_drop, line.estimate, ".-", color=style.INK, markersize=5, label=label)
        ax.fill_between(
            calm.n_drop, calm.ci_low, calm.ci_high, color=style.INK, alpha=0.13, lw=0, label=band
        )
        if len(wide := line.iloc[max(len(calm) - 1, 0) :]) > 1:
            ends, label = wide[["ci_low", "ci_high"]], "Once the SE has doubled"
            ax.plot(wide.n_drop, ends.to_numpy(), ":", color=style.INK, lw=0.8, label=label)
        ax.plot(part.n_drop, part.predicted, "--", color=style.MUTED, label="Linear prediction")
    label = "_"
    if audit.test:
        label = "Threshold" if audit.test.fixed else "Critical value in the full sample"
    ax.axhline(_line_to_cross(audit), color="black", linewidth=0.8, zorder=1, label=label)
    if "half" in audit:
        half, label = half_way(audit.estimate, audit.null), f"Half-way to {audit.null:g}"
        ax.axhline(half, color="black", linewidth=0.8, linestyle="-.", zorder=1, label=label)


def _in_view(refit: Dropped, last: int) -> bool:
    return refit.estimate is not None and refit.n_drop is not None and refit.n_drop <= last


def _mark(ax: Axes, refit: Dropped, marker: str, **looks: Any) -> None:
    ax.plot(np.array([refit.n_drop]), np.array([refit.estimate]), marker, **looks)


def _draw_crossings(ax: Axes, audit: AuditResult, last: int) -> None:
    """Marks the audit's refits. They may lie off the path, which ignores the standard error."""
    for name, finding in audit.findings.items():
        marker, amip = style.MARKERS[name], finding.amip
        if _in_view(finding, last) and finding.conf_int:
            ax.vlines(np.array([finding.n_drop]), *finding.conf_int, color=style.ACCENT, lw=1.5)
            _mark(ax, finding, marker, zorder=4, color=style.ACCENT, label="Smallest set found")
        if _in_view(amip, last) and amip.n_drop != finding.n_drop:
            label = "The approximation's set, refitted"
            _mark(ax, amip, marker, mfc="white", mec="black", label=label)


def _view(audit: AuditResult, path: pd.DataFrame, last: int) -> tuple[float, float]:
    shown = path[_steady(audit, path)]
    predicted = path.predicted.clip(lower=0) if audit.test else path.predicted
    values = [_line_to_cross(audit), *predicted, *shown.estimate, *shown.ci_low, *shown.ci_high]
    for finding in audit.findings.values():
        for refit in (finding, finding.amip):
            if _in_view(refit, last) and not style.runs_off(audit, refit):
                values.append(refit.estimate)
                if not (refit.se or 0) > _STEADY * audit.se:
                    values += refit.conf_int or ()
    return style.view(values)


def _draw_brackets(ax: Axes, audit: AuditResult, last: int) -> float:
    """A bar for each target: hatched below its lower bound, then dotted up to the set found.

    Returns the share of the axes' height that the bars and their words take.
    """
    place, top = ax.get_xaxis_transform(), 1.0
    texts = [style.across(ax, style.statement(audit, name), style.SMALL) for name in audit]
    depths = [style.LINE * len(words.splitlines()) + _BAR for words in texts]
    scale = min(_MOST_FOR_BARS * style.size_in_points(ax)[1] / sum(depths), 1)
    point = scale / style.size_in_points(ax)[1]
    for (name, finding), words, depth in zip(audit.findings.items(), texts, depths, strict=True):
        top -= depth * point
        height, safe = top + 8 * point, min(finding.lower_bound - 1, last)
        size = scale * style.SMALL
        ax.text(
            0, height + 5 * point, words, transform=place, va="bottom", size=size, in_layout=False
        )
        if safe:
            bar = [0, safe], height - 3 * point, height + 3 * point
            ax.fill_between(*bar, transform=place, label="Proved safe", **_HATCHED)
        end = min(finding.n_drop or last, last)
        if not finding.exact:
            ax.plot([safe, end], [height, height], ":", color=style.MUTED, transform=place)
        if end == finding.n_drop:
            ax.plot(end, height, style.MARKERS[name], color=style.ACCENT, transform=place)
    return 1 - top


def plot_path(subject: Subject, ax: Axes | None, max_drop: int | None, sizes: int = _SIZES) -> Axes:
    audit = subject.result
    if max_drop is not None:
        require_count(max_drop, "max_drop")
    last = min(max_drop or _extent(audit), audit.n_units - 1)
    sizes = sizes if audit.nobs < _LARGE else min(sizes, _SIZES_IF_LARGE)
    grid = np.linspace(0, last, sizes).round()
    found = [finding.n_drop or 0 for finding in audit.findings.values()]
    visited = [*grid.astype(int), *(size for size in found if size <= last)]
    path = subject.path(None, visited, _directions(audit)).sort_values("n_drop")

    ax = style.axes(ax, height=5.0)
    earlier = set(ax.get_children())
    low, high = _view(audit, path, last)
    _draw_path(ax, audit, path, (low, high))
    _draw_crossings(ax, audit, last)
    window = TransformedBbox(Bbox([[0, low], [1, high]]), ax.get_yaxis_transform())
    for artist in set(ax.get_children()) - earlier:
        artist.set_clip_box(window)
    # The bars take the top of the axes, where there are no ticks.
    bars = _draw_brackets(ax, audit, last)
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high)
    ax.set_yticks([tick for tick in ticks if low <= tick <= high])
    ax.set_ylim(low, high + bars * (high - low) / (1 - bars))
    ax.spines["left"].set_bounds(low, high)
    ax.set_xlim(-0.02 * last, 1.02 * last)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(style.WHOLE_NUMBERS)
    dropped = "Rows" if audit.unit is None else f"Groups of {audit.unit}"
    ax.set_xlabel(style.across(ax, f"{dropped} dropped, of {audit.n_units:,}"))
    ax.set_ylabel(style.text(wording.capitalized(style.measure(audit)), 40))
    style.legend_below(ax)
    return style.finish(ax)
