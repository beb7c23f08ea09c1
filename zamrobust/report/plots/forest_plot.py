"""Many audits at a glance: each full-sample interval above those of its refits."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError
from zamrobust.question.findings import Dropped, Finding
from zamrobust.report import unit_names, wording
from zamrobust.report.plots import style

# In lines: the space between audits, and the height of each further line beside a refit.
_GAP, _LINE = 0.6, 0.8
# When standard errors differ by more than this, the narrow intervals vanish on a common axis.
_COMPARABLE = 10


def _beside(audit: AuditResult, finding: Finding) -> list[str]:
    """The lines beside a refit: its set's size and bound, any caveat, and a small set's names."""
    best, bound = wording.confirmed(audit, finding), finding.lower_bound
    if best.n_drop is not None:
        size = wording.counted(audit, best.n_drop) + " (over limit)" * (best is not finding)
    else:
        size = f"not found up to {audit.limit:,}" if wording.searched(audit) else "no search"
    proved = "no fewer" if finding.exact else f"at least {bound:,}" if bound > 1 else "no proof"
    more = [style.caveat(audit, best).strip(), unit_names.of_set(audit, finding)]
    lines = [line for words in more for line in style.text(words, 36).splitlines()]
    return [f"{size}, {proved}", *(f"  {line}" for line in lines)]


def _as_t(audit: AuditResult, fit: AuditResult | Dropped) -> tuple[float, float]:
    """A t statistic and a critical value that give the test's verdict in this fit."""
    if audit.test and audit.test.fixed:
        return np.sqrt(fit.estimate or 0), np.sqrt(audit.test.threshold)
    size = -ndtri(max(fit.pvalue or 0, 1e-300) / 2)
    return np.copysign(size, fit.estimate or 0), -ndtri((1 - audit.level) / 2)


def _interval(
    ax: Axes, audit: AuditResult, fit: AuditResult | Dropped, y: float, scaled: bool, marker: str
) -> list[float]:
    """Draws the fit, if there is one, and gives the ends of its interval on the axis."""
    if fit.estimate is None or fit.conf_int is None:
        return []
    if np.isnan(audit.se):
        middle, reach = _as_t(audit, fit)
        ends = [middle - reach, middle + reach]
    else:
        origin, unit = (audit.null, audit.se) if scaled else (0.0, 1.0)
        middle = (fit.estimate - origin) / unit
        # A refit without a standard error is drawn as a point.
        ends = [(end - origin) / unit for end in np.nan_to_num(fit.conf_int, nan=fit.estimate)]
    color, fill = (style.ACCENT, "white") if isinstance(fit, Dropped) else (style.INK, style.INK)
    ax.plot(ends, [y, y], color=color, linewidth=1.4)
    ax.plot(middle, y, marker, color=color, mfc=fill, markersize=5.5)
    return ends


def plot_forest(
    audits: Mapping[str, AuditResult], ax: Axes | None, standardize: bool | None, refits: str = ""
) -> Axes:
    """The refits are named for their targets, unless `refits` names them all."""
    if not audits:
        raise InputError("The table has no audits to plot.")
    errors, nulls = [one.se for one in audits.values()], {one.null for one in audits.values()}
    has_tests = bool(np.isnan(errors).any())
    if has_tests and standardize is not None and not standardize:
        raise InputError("A test has no units of its own, so its plot is always standardized.")
    if standardize is None:
        standardize = has_tests or len(nulls) > 1 or max(errors) > _COMPARABLE * min(errors)
    lines = sum(1 + _GAP + 0.8 * style.text(label, 30).count("\n") for label in audits)
    lines += sum(
        1 + _LINE * (len(_beside(it, it[name])) - 1) for it in audits.values() for name in it
    )
    own, ax = ax is None, style.axes(ax, height=min(1.1 + 0.21 * lines, 100))
    # The user's own axes may be short, and the type then shrinks to fit their lines.
    font = style.SMALL if own else min(style.SMALL, 0.7 * style.size_in_points(ax)[1] / lines)
    shown = [0.0] if standardize else list(nulls)
    for null in shown:
        ax.axvline(null, color="black", linewidth=0.8, zorder=1)

    y, heads, ticks, sizes = 0.0, [], dict[float, str](), {}
    for label, audit in audits.items():
        name = style.text(label, 30)
        room = 0.4 * name.count("\n")
        y += room
        heads.append(len(ticks))
        ticks[y], sizes[y] = name, f"all {wording.counted(audit, audit.n_units)}"
        sizes[y] += " (weak first stage)" * wording.is_weak(audit)
        shown += _interval(ax, audit, audit, y, standardize, "o")
        y += room
        for target, finding in audit.findings.items():
            y += 1
            best, (first, *more) = wording.confirmed(audit, finding), _beside(audit, finding)
            ticks[y], sizes[y] = refits or wording.target_name(audit, target), first
            ends = _interval(ax, audit, best, y, standardize, style.MARKERS[target])
            shown += [] if style.runs_off(audit, best) else ends
            for line in more:
                y += _LINE
                sizes[y] = line
        y += 1 + _GAP
    ax.set_xlim(style.view(shown))

    ax.set_yticks(list(ticks), list(ticks.values()), fontsize=font)
    for at in heads:
        ax.get_yticklabels()[at].set_fontweight("bold")
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    for height, size in sizes.items():
        place = ax.get_yaxis_transform()
        ax.text(1.02, height, size, transform=place, fontsize=font, va="center")
    ax.set_ylim(y - _GAP, -1)
    kinds = {wording.interval(audit) for audit in audits.values()}
    label = f"Estimate and {kinds.pop() if len(kinds) == 1 else 'interval'}"
    label += ",\nin full-sample standard errors from the null" * standardize
    label += ".\nA test is drawn as a t statistic with the same verdict" * has_tests
    if np.isnan(errors).all():
        label = "A t statistic with the same verdict as the test,\nand its critical value each way"
    ax.set_xlabel(label)
    style.clear_exponent(ax)
    return style.finish(ax)
