"""Share the drops among cells, given the most that each cell can gain from each count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import CALL_COST
from zamrobust.bounds.check.kernel.rounding import rounding

_PRICING_COST = 100 * CALL_COST
"""The overhead of pricing the drops. A cheaper merge is done at once, without it."""
_MAX_PRICES = 40
"""Every price gives a valid bound, so this limits only the work of seeking the best."""


@dataclass(frozen=True)
class Allocation:
    """No counts with a total below `fewest` are enough; `counts`, if given, are."""

    fewest: int
    counts: Ints | None = None


def cheapest(curves: Sequence[Floats], needed: float, cap: int, budget: int) -> Allocation:
    """The smallest total a₁ + … + aₘ ≤ `cap` with Σ curves[j][aⱼ] ≥ `needed`.

    Exact, by dynamic programming, if that touches at most `budget` entries; otherwise a Lagrangian
    lower bound. `fewest` is cap + 1 if no total within the cap is enough.
    """
    rising = [np.maximum.accumulate(curve[: cap + 1]) for curve in curves]
    magnitude = abs(needed) + sum(max(abs(curve[0]), abs(curve[-1])) for curve in rising)
    needed -= rounding(len(rising)) * magnitude
    if sum(curve[-1] for curve in rising) < needed:
        return Allocation(cap + 1)

    starts: Ints = np.zeros(len(rising), dtype=np.intp)
    if sum(curve[0] for curve in rising) >= needed:
        return Allocation(0, starts)
    if len(rising) > 2 and _merge_cost(rising) > sum(map(len, rising)) + _PRICING_COST:
        priced, starts, stops = _price(rising, needed, cap)
        if priced.fewest > cap:
            return Allocation(cap + 1)
        rising = [curve[a:b] for curve, a, b in zip(rising, starts, stops, strict=True)]
        if _merge_cost(rising) > budget:
            return priced

    counts = _merge(rising, needed)
    if counts is None or (total := int((counts + starts).sum())) > cap:
        return Allocation(cap + 1)
    return Allocation(total, counts + starts)


def _merge_cost(curves: Sequence[Floats]) -> int:
    lengths = np.sort([len(curve) for curve in curves])[:-1]
    return int(lengths[1:] @ (np.cumsum(lengths)[:-1] + CALL_COST))


def _merge(curves: Sequence[Floats], needed: float) -> Ints | None:
    """Max-plus convolution of all rising curves but the longest, which is only searched."""
    *order, last = np.argsort([len(curve) for curve in curves], kind="stable")
    merged = [curves[order[0]] if order else np.zeros(1)]
    for cell in order[1:]:
        before = merged[-1]
        after = np.full(len(before) + len(curves[cell]) - 1, -np.inf)
        for count, gain in enumerate(curves[cell]):
            part = after[count : count + len(before)]
            np.maximum(part, before + gain, out=part)
        merged.append(after)

    rest = np.searchsorted(curves[last], needed - merged[-1])
    enough = np.flatnonzero(rest < len(curves[last]))
    if not len(enough):
        return None
    left = enough[np.argmin(enough + rest[enough])]
    counts = np.zeros(len(curves), dtype=np.intp)
    counts[last] = rest[left]
    for cell, before in zip(order[:0:-1], merged[-2::-1], strict=True):
        options = np.arange(max(0, left - len(before) + 1), min(left + 1, len(curves[cell])))
        counts[cell] = options[np.argmax(curves[cell][options] + before[left - options])]
        left -= counts[cell]
    if order:
        counts[order[0]] = left
    return counts


def _price(curves: Sequence[Floats], needed: float, cap: int) -> tuple[Allocation, Ints, Ints]:
    """The Lagrangian bound, and for each cell the range of counts that an optimum can use.

    At a price λ for each drop, let M = Σⱼ maxₐ (curveⱼ(a) − λa). Counts with total k gain
    M + λk less each cell's shortfall from its own maximum, so k ≥ (needed − M)/λ.
    """
    lengths = np.array([len(curve) for curve in curves])
    first = np.cumsum(lengths) - lengths
    gains = np.concatenate(curves)
    drops = np.arange(len(gains)) - np.repeat(first, lengths)

    short, ample = np.zeros_like(lengths), lengths - 1
    for _ in range(_MAX_PRICES):
        price = (gains[first + ample] - gains[first + short]).sum() / (ample - short).sum()
        net = gains - price * drops
        best = np.maximum.reduceat(net, first)
        shortfall = np.repeat(best, lengths) - net
        counts = np.minimum.reduceat(np.where(shortfall == 0, drops, len(gains)), first)
        if not short.sum() < counts.sum() < ample.sum():
            break
        if gains[first + counts].sum() >= needed:
            ample = counts
        else:
            short = counts

    missing = needed - gains[first + short].sum()
    for cell, curve in enumerate(curves):
        count = np.searchsorted(curve, curve[short[cell]] + missing)
        if count < len(curve) and short.sum() - short[cell] + count < ample.sum():
            ample = short.copy()
            ample[cell] = count

    fewest = (needed - best.sum()) / price if price > 0 else 0.0
    room = (min(cap, ample.sum()) - fewest + 1e-3) * price
    usable = shortfall <= max(room, 0.0) if price > 0 else np.ones(len(gains), dtype=bool)
    return (
        Allocation(math.ceil(fewest - 1e-3), ample if ample.sum() <= cap else None),
        np.minimum.reduceat(np.where(usable, drops, len(gains)), first),
        np.maximum.reduceat(np.where(usable, drops, 0), first) + 1,
    )
