"""What the plots share. Shape and line style carry every meaning, so colour is never needed."""

import math
from collections.abc import Sequence

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.transforms import offset_copy

from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError
from zamrobust.question.findings import Dropped
from zamrobust.report import number_formats, unit_names, wording
from zamrobust.report.markup.escaping import escape_mathtext, one_line
from zamrobust.report.markup.prose import wrap

INK, ACCENT, MUTED, FAINT, BAND = "#14375a", "#a83a0a", "#6b7280", "#aab3bf", "#d5e0ec"
MARKERS = {"sign": "D", "significance": "s", "both": "^", "half": "v"}
WHOLE_NUMBERS = "{x:,.0f}"
# A refit whose standard error grows more than this, as when a first stage collapses, may run off
# the axes. Making room for it would flatten everything else.
WIDEST_ERROR = 10
SMALL, LINE = 8.3, 11.5
"""In points: small type, and the height of a line of it."""
_LETTER = 0.56
"""A letter's width over the type's size, with some room for names in capitals."""


def axes(ax: Axes | None, height: float = 4.4) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7.2, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    elif not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def text(words: object, width: int) -> str:
    """Words that may hold a user's names, wrapped and safe from mathtext."""
    return "\n".join(map(escape_mathtext, wrap(str(words), width)))


def size_in_points(ax: Axes) -> tuple[float, float]:
    return 72 * ax.bbox.width / ax.figure.dpi, 72 * ax.bbox.height / ax.figure.dpi


def across(ax: Axes, words: object, size: float | None = None, indent: int = 0) -> str:
    """`text`, wrapped to the axes' width less the `indent` that long tick labels take."""
    letters = size_in_points(ax)[0] / (_LETTER * (size or rcParams["font.size"]))
    return text(words, max(int(letters) - indent, 20))


def title(ax: Axes, words: str, indent: int = 0) -> None:
    ax.set_title(across(ax, words, indent=indent), loc="left", fontsize="medium")


def short(words: object, width: int) -> str:
    """Words on one line, cut short if need be, and safe from mathtext."""
    line = one_line(words)
    return escape_mathtext(line if len(line) <= width else f"{line[: width - 3]}...")


def clear_exponent(ax: Axes) -> None:
    """The ticks' common exponent stands on the axis label's line, so the label moves down."""
    formatter = ax.xaxis.get_major_formatter()
    formatter.set_locs(list(ax.get_xticks()))
    if formatter.get_offset():
        ax.xaxis.labelpad = 16


def legend_below(ax: Axes) -> None:
    """Under the axis label, where it hides nothing. Each label is listed once."""
    clear_exponent(ax)
    handles, labels = ax.get_legend_handles_labels()
    for at, label in enumerate(labels):
        if label in labels[:at]:
            handles[at].set_label("_repeated")
    points = 30 + ax.xaxis.labelpad + 12 * ax.get_xlabel().count("\n")
    below = offset_copy(ax.transAxes, ax.figure.figure, y=-points, units="points")
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=int(min(max(size_in_points(ax)[0] // 130, 1), 3)),
        frameon=False,
        fontsize="small",
    )


def view(values: Sequence[float]) -> tuple[float, float]:
    """Axis limits that hold the finite values."""
    values = list(filter(math.isfinite, values))
    margin = 0.06 * (max(values) - min(values))
    return min(values) - margin, max(values) + margin


def finish(ax: Axes) -> Axes:
    """The labels are escaped for matplotlib's default parser, whatever the user's style sets."""
    for label in ax.findobj(Text):
        label.set(usetex=False, parse_math=True)
    return ax


def runs_off(audit: AuditResult, refit: Dropped) -> bool:
    """Whether the refit's interval is too wide for the axes to make room for it."""
    return (refit.se or 0) > WIDEST_ERROR * audit.se


def measure(audit: AuditResult) -> str:
    """What an axis of the audit's estimates shows."""
    return f"{audit.test.statistic if audit.test else 'estimate'} for {audit.param}"


def caveat(audit: AuditResult, fit: AuditResult | Dropped) -> str:
    if fit.se is not None and math.isnan(fit.se) and not math.isnan(audit.se):
        return " (no SE)"
    first_stage = number_formats.statistic(fit.first_stage)
    return f" (weak first stage, F = {first_stage})" * wording.is_weak(fit)


def statement(audit: AuditResult, target: str) -> str:
    name, finding = wording.target_name(audit, target), audit[target]
    bracket = wording.bracket(audit, finding, unit_names.of_set(audit, finding))
    return f"{name.capitalize()}: {bracket}{caveat(audit, wording.confirmed(audit, finding))}"
