"""Plots with a point for each row or group, at a cost that does not grow with the sample."""

import numpy as np
from matplotlib.axes import Axes

from zamrobust.arrays import Bools, Floats, Ints, largest
from zamrobust.auditing import AuditResult
from zamrobust.influence.unit_points import Points
from zamrobust.report import unit_names, wording
from zamrobust.report.plots import style

_PIXELS = 300
"""A grid of so many squares a side is finer than a marker, so one point in each is enough."""
_BINS = 80
_LABELLED_PER_TAIL = 2
_SLIGHT_LEVERAGE = 0.1
"""Groups below this part of the mean leverage do not set the scale."""


def _distinct(*coordinates: Floats) -> Ints:
    """One point from each occupied square of the grid, so that no outlier is lost."""
    pixels = np.zeros(len(coordinates[0]), dtype=np.intp)
    for values in coordinates:
        scaled = (values - values.min()) / (np.ptp(values) or 1)
        pixels = pixels * (_PIXELS + 1) + (scaled * _PIXELS).astype(np.intp)
    holders = np.full((_PIXELS + 1) ** len(coordinates), -1)
    holders[pixels] = np.arange(len(pixels))
    return holders[holders >= 0]


def _dropped_label(audit: AuditResult, kept: Bools) -> str:
    return f"Dropped ({wording.counted(audit, int((~kept).sum()))})"


def _extremes(audit: AuditResult, points: Points) -> dict[int, str]:
    """The members of a small set, then those at each end of the scores, with their names."""
    members = np.flatnonzero(~points.kept)
    first = members.tolist() if len(members) <= unit_names.SMALL else []
    tails = [largest(side * points.scores, _LABELLED_PER_TAIL) for side in (1, -1)]
    places = list(dict.fromkeys([*first, *np.concatenate(tails).tolist()]))
    return dict(zip(places, unit_names.of_labels(audit.sample, points.labels[places]), strict=True))


def _label(ax: Axes, names: dict[int, str], across: Floats, up: Floats) -> None:
    """Each name goes beside its point, towards the middle, and clear of the earlier names."""
    ax.autoscale_view()
    wide, high = style.size_in_points(ax)
    line = style.LINE / high
    to_axes, taken = ax.transData + ax.transAxes.inverted(), list[tuple[float, float, float]]()
    for unit, whole_name in names.items():
        name, spot = style.short(whole_name, 24), (across[unit], up[unit])
        x, y = to_axes.transform(spot)
        side, width = (1 if x < 0.5 else -1), 0.6 * style.SMALL * len(name) / wide
        left, right = sorted([x + 0.02 * side, x + (0.03 + width) * side])
        step = 1.1 * line if y < 0.5 else -1.1 * line
        y += step
        while any(left < end and start < right and abs(y - at) < line for start, end, at in taken):
            y += step
        taken.append((left, right, y))
        ax.annotate(
            name,
            spot,
            (x + 0.02 * side, y),
            textcoords="axes fraction",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="small",
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
            arrowprops={"arrowstyle": "-", "color": style.MUTED, "linewidth": 0.6, "shrinkA": 0},
        )


def _finish(ax: Axes, audit: AuditResult, target: str) -> Axes:
    style.title(ax, style.statement(audit, target))
    style.legend_below(ax)
    return style.finish(ax)


def _fit_to_groups_that_matter(ax: Axes, points: Points, labelled: list[int]) -> None:
    """A group in which the regressor hardly varies has a wild slope, which would set the scale."""
    matters = (points.leverage > _SLIGHT_LEVERAGE * points.leverage.mean()) | ~points.kept
    matters[labelled] = True
    heights = np.append(points.misfit[matters], 0)
    low, high = heights.min() - 0.1 * np.ptp(heights), heights.max() + 0.1 * np.ptp(heights)
    off = (points.misfit < low) | (points.misfit > high)
    if off.any() and low < high:
        ax.set_ylim(low, high)
        edges = points.leverage[off], np.clip(points.misfit[off], low, high)
        label = "Kept, off the scale"
        ax.plot(*edges, "D", color=style.FAINT, fillstyle="none", clip_on=False, label=label)


def plot_leverage(audit: AuditResult, points: Points, target: str, ax: Axes | None) -> Axes:
    ax, kept = style.axes(ax, height=4.7), points.kept
    layers = [(kept, "." if len(kept) > 200 else "o", style.FAINT, 0.6, "Kept")]
    if not kept.all():
        layers.append((~kept, "x", style.ACCENT, 1.0, _dropped_label(audit, kept)))
    for rows, marker, color, alpha, label in layers:
        x, y = points.leverage[rows], points.misfit[rows]
        shown = _distinct(x, y)
        many = len(shown) > 2_000
        ax.plot(x[shown], y[shown], marker, color=color, alpha=alpha, label=label, rasterized=many)
    ax.axhline(0, color="black", linewidth=0.6)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.ticklabel_format(scilimits=(-3, 5))
    extremes = _extremes(audit, points)
    if audit.unit is None:
        across, up = f"Signed leverage on {audit.param}", "Residual"
    else:
        across = f"Each group's partial leverage on {audit.param}"
        up = "Its score over its partial leverage"
        _fit_to_groups_that_matter(ax, points, list(extremes))
    ax.set_xlabel(style.across(ax, across))
    ax.set_ylabel(up)
    _label(ax, extremes, points.leverage, points.misfit)
    return _finish(ax, audit, target)


def plot_scores(audit: AuditResult, points: Points, target: str, ax: Axes | None) -> Axes:
    scores, kept, noun = points.scores, points.kept, wording.noun(audit)
    counts, edges = np.histogram(scores, int(np.clip(len(scores) // 2, 10, _BINS)))
    ax = style.axes(ax, height=4.7)
    ax.stairs(counts, edges, fill=True, facecolor=style.BAND, edgecolor=style.INK, lw=0.6)
    ax.patches[-1].set_label(f"All {noun}s")
    if not kept.all():
        dropped = np.histogram(scores[~kept], edges)[0]
        ax.stairs(dropped, edges, fill=True, color=style.ACCENT, label=_dropped_label(audit, kept))
    grid, spread = np.linspace(edges[0], edges[-1], 2_000), scores.std()
    density = np.exp(-(((grid - scores.mean()) / spread) ** 2) / 2) / (spread * np.sqrt(2 * np.pi))
    normal = len(scores) * (edges[1] - edges[0]) * density
    ax.plot(grid, normal, "--", color="black", linewidth=1, label="Normal, same variance")
    ax.set_yscale("log")
    ax.set_ylim(0.5, 2 * max(counts.max(), normal.max()))
    ax.yaxis.set_major_formatter(style.WHOLE_NUMBERS)
    ax.tick_params(axis="y", which="minor", labelleft=False)
    ax.ticklabel_format(axis="x", scilimits=(-3, 5))
    meaning = f"Score ψ: dropping a {noun} changes the {style.measure(audit)} by about −ψ"
    ax.set_xlabel(style.across(ax, meaning))
    ax.set_ylabel(f"{noun.title()}s")
    _label(ax, _extremes(audit, points), scores, np.ones_like(scores))
    return _finish(ax, audit, target)
