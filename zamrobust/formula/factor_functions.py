"""R's functions that make categories: `factor`, `as.factor`, `relevel` and `cut`."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats
from zamrobust.errors import InputError
from zamrobust.formula.categories import (
    categories_in,
    codes_among,
    level_sizes,
    merge_levels,
    whole_levels,
    with_levels,
)
from zamrobust.formula.columns import like, numbers, plain
from zamrobust.formula.refusals import require_few_levels
from zamrobust.formula.stateful import RowWise, Scan


def _without_rounding_error(values: Any) -> pd.Series:
    """R's levels have 15 digits, so that 0.1 + 0.2 and 0.3 are one. Long codes stay apart."""
    column = plain(pd.Series(values))
    if column.dtype.kind != "f":
        return column
    codes, found = pd.factorize(column)
    printed = [it if it.is_integer() else float(f"{it:.15g}") for it in found]
    return pd.Series(np.array([*printed, np.nan])[codes], column.index, name=column.name)


def _distinct(values: Any) -> tuple[pd.Index, pd.Index, Any]:
    """The levels, those of them that some row has, and the column's name."""
    column = _without_rounding_error(values)
    found = categories_in(column)
    require_few_levels(column.name, len(found.categories))
    return found.categories, found.categories[level_sizes(found) > 0], column.name


def _levels(scan: Scan, keeps_unused: bool) -> list[Any]:
    found, used, names = zip(*scan(_distinct), strict=True)
    levels = merge_levels(found, names[0])
    require_few_levels(names[0], len(levels))
    levels = levels if keeps_unused else levels[levels.isin(used[0].append(list(used[1:])))]
    return list(whole_levels(levels, names[0]).tolist())


def _coded(levels: Sequence[Any], labels: Sequence[Any], strict: bool, values: Any) -> pd.Series:
    column = _without_rounding_error(values)
    found = categories_in(column)
    codes = codes_among(levels, found)
    if strict and (new := (codes < 0) & (found.codes >= 0)).any():
        raise InputError(f"{column.name!r} has the new level {found[new.argmax()]!r}.")
    return like(with_levels(codes, labels), values)


def factor(scan: Scan, levels: Any = None, labels: Any = None) -> RowWise:
    """Categories. Values that are not among given `levels` are missing."""
    known = _levels(scan, False) if levels is None else _without_rounding_error(levels).tolist()
    labels = known if labels is None else pd.Index(labels).tolist()
    if len(set(labels)) != len(known):
        raise InputError(f"factor() needs {len(known)} different labels, one for each level.")
    return partial(_coded, known, labels, levels is None)


def as_factor(scan: Scan, levels: Any = None, labels: Any = None) -> RowWise:
    """As `factor`, but declared levels that no row has keep their codes."""
    if levels is not None or labels is not None:
        return factor(scan, levels, labels)
    known = _levels(scan, True)
    return partial(_coded, known, known, True)


def relevel(scan: Scan, ref: Any) -> RowWise:
    """Categories with `ref` first. As in R, a small number is a position, counted from 1."""
    levels = _levels(scan, True)
    texts = [str(level).upper() if isinstance(level, bool) else str(level) for level in levels]
    if type(ref) is int and 1 <= ref <= len(levels):
        at = ref - 1
    elif str(ref) in texts or ref in levels:
        at = texts.index(str(ref)) if str(ref) in texts else levels.index(ref)
    else:
        raise InputError(f"relevel(): {ref!r} is not among the levels {', '.join(texts[:12])}.")
    levels.insert(0, levels.pop(at))
    return partial(_coded, levels, levels, True)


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
