"""Claims for classical errors (Theorem 2)."""

from collections.abc import Iterator

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.significance.anchor import Anchor
from zamrobust.bounds.significance.claims import Claim
from zamrobust.bounds.significance.shifts import RefitShifts


def _ratio(anchor: Anchor) -> float:
    """q: where ‖a‖‖e‖ equals its bound (q‖a‖² + ‖e‖²/q) / 2."""
    squares = anchor.dot(anchor.residual, anchor.residual)
    if not squares > 0:
        raise UnprovableError
    return float(np.sqrt(squares / anchor.dot(anchor.instrument, anchor.instrument)))


def _squares(anchor: Anchor) -> Floats:
    ratio = _ratio(anchor)
    return (ratio * anchor.instrument**2 + anchor.residual**2 / ratio) / 2


def influence(anchor: Anchor, side: float, multiplier: float) -> Floats:
    """The rows' first-order shares of side·F + multiplier·‖a‖‖e‖."""
    return side * anchor.instrument * anchor.outcome + multiplier * _squares(anchor)


def claims(refit: RefitShifts, side: float, multiplier: float) -> Iterator[Claim]:
    """Claims of which each implies that side·F + multiplier·‖a‖‖e‖ is positive."""
    anchor, distance = refit.expansion.anchor, refit.expansion.distance
    a, x, e = refit.instrument, refit.regressor, refit.residual
    ratio, second, extra = _ratio(anchor), side * anchor.outcome, multiplier * _squares(anchor)
    # Among the kept rows, the squares of e − Δx exceed those of e by between −fall and rise.
    fall = 2 * refit.move * distance.furthest(e.vector * x.vector)
    rise = fall + refit.move**2 * distance.most(x.vector**2)
    rounding = refit.rounding * (1 + refit.of_error(lambda shift: shift.length))
    if multiplier < 0:
        yield Claim(refit, second, -multiplier * (rise + rounding) / (2 * ratio), extra)
        return

    fall += refit.of_error(lambda shift: shift.whole) ** 2 + rounding
    short_a, long_a = np.sqrt(a.least_squares), np.sqrt(distance.most(a.vector**2))
    short_e = np.sqrt((-distance.most(-(e.vector**2)) - fall).clip(0))
    long_e = np.sqrt(distance.most(e.vector**2) + rise + rounding)
    gap = np.maximum(ratio * long_a - short_e, long_e - ratio * short_a)
    need = (ratio * a.whole**2 + (fall + gap**2) / ratio) / 2
    yield Claim(refit, second, multiplier * need, extra)
    yield Claim(refit, second, -multiplier * short_a * short_e)
