"""Chooses the anchor, and what it costs for each unit to differ from it."""

import math

import numpy as np

from zamrobust.arrays import Floats, largest
from zamrobust.bounds.check.kernel.proved import require
from zamrobust.bounds.check.significance.anchor_fit import AnchorFit
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.bounds.check.significance.classical_errors import mean_squares
from zamrobust.bounds.check.significance.inequality import Inequality, Width
from zamrobust.bounds.check.significance.sandwich_errors import score_direction


def length_ratio(anchor: AnchorFit) -> float:
    """The q at which the bound on classical errors is exact for the anchor."""
    a, e = anchor.instrument, anchor.residual
    return math.sqrt(anchor.dot(e, e) / anchor.dot(a, a))


def influence(anchor: AnchorFit, inequality: Inequality, width: Width) -> Floats:
    """The rows' first-order shares of side·F + multiplier·σ."""
    if inequality.test.classical:
        of_error = mean_squares(anchor, length_ratio(anchor))
    else:
        of_error = score_direction(anchor, width.weights)[0] * anchor.instrument * anchor.residual
    return inequality.side * anchor.instrument * anchor.outcome + width.multiplier * of_error


def choose_anchor(
    kinds: CellKinds, inequality: Inequality, branch: Branch, height: float, least_cost: float
) -> tuple[AnchorFit, Floats, Floats]:
    """An anchor, each unit's cost, and each unit's first-order share of the inequality.

    The anchor holds the units that do `height` times the harm of the last of the worst k. A unit
    costs about its distance from that threshold, and at least `least_cost` times the threshold.
    """
    width, inside = inequality.width(branch.count), np.zeros(kinds.units.count, dtype=bool)
    inside[branch.dropped] = True
    anchor = AnchorFit(kinds, inside)
    shares = kinds.units.sums(influence(anchor, inequality, width))
    harm = branch.blanked(shares)
    worst = largest(harm, branch.free)
    threshold = height * max(harm[worst[-1]], 0.1 * np.abs(harm).mean())
    require(threshold > 0)
    if harm[worst[0]] > threshold:
        anchor = AnchorFit(kinds, inside | (harm > threshold))
        shares = kinds.units.sums(influence(anchor, inequality, width))
    return anchor, threshold * np.hypot(shares / threshold - 1, least_cost), shares
