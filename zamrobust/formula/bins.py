"""R's `cut`, with the labels that R gives its intervals."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats
from zamrobust.errors import InputError
from zamrobust.formula.columns import like, numbers
from zamrobust.formula.refusals import require_few_levels
from zamrobust.formula.stateful import RowWise, Scan


def _extremes(values: Any) -> tuple[float, float]:
    column = pd.Series(np.ravel(numbers(values)), dtype=float)
    return column.min(), column.max()


def _equal_breaks(scan: Scan, count: int) -> Floats:
    """As in R, the outer two are moved out by a thousandth of the range."""
    require_few_levels("cut()", count)
    low, high = _extremes(np.ravel(scan(_extremes)))
    if count < 2 or not 0 < high - low < np.inf:
        raise InputError("cut() needs at least two intervals, and finite values that vary.")
    breaks = np.linspace(low, high, count + 1)
    breaks[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    return breaks


def _labels(breaks: Floats, right: bool, include_lowest: bool, digits: int) -> list[str]:
    for size in range(digits, max(digits, 17) + 1):
        texts = [f"{it:.{size}g}".replace("inf", "Inf") for it in breaks]
        if len(set(texts)) == len(texts):
            break
    labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(texts)]
    if include_lowest:
        at = 0 if right else -1
        labels[at] = f"[{labels[at][1:-1]}]"
    return labels


def _binned(edges: Floats, labels: Any, right: bool, values: Any) -> Any:
    bins = pd.cut(numbers(values), edges, right=right, labels=labels or False)
    return like(bins if labels else bins + 1.0, values)


def cut(
    scan: Scan,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
) -> RowWise:
    """Intervals between the breaks, or so many of equal length. Values outside are missing."""
    edges = np.sort(np.ravel(breaks).astype(float))
    edges = _equal_breaks(scan, int(edges[0])) if len(edges) == 1 else edges
    if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise InputError("cut() needs breaks that differ.")
    if labels is None:
        labels = _labels(edges, right, include_lowest, dig_lab)
    if include_lowest:
        at, outwards = (0, -np.inf) if right else (-1, np.inf)
        edges[at] = np.nextafter(edges[at], outwards)
    return partial(_binned, edges, labels is not False and pd.Index(labels).tolist(), right)
