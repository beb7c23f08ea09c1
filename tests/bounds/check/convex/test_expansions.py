"""The direct theorem for a likelihood, against the refits without the worst sets."""

import numpy as np
import pytest
from support.convex_lemmas import (
    blurred,
    claim_of,
    close_below,
    directions,
    problem_of,
    roots,
    with_cells,
    worst_masks,
)

from zamrobust.bounds.check.convex.likelihood_direct import Expansion, check_by_expansion
from zamrobust.bounds.check.convex.likelihood_problem import Anchor, Ball
from zamrobust.bounds.check.kernel.proved import UnprovableError


def expanded(anchor, frame, count, radius=0.01):
    """An expansion whose radius only just holds."""
    for _ in range(40):
        expansion = Expansion(Ball(anchor, frame, radius), count)
        if expansion.radius < radius:
            return expansion
        radius = 1.02 * expansion.radius
    raise AssertionError


@pytest.mark.parametrize("kind", ["poisson", "logit", "gaussian", "probit"])
@pytest.mark.parametrize(
    ("controls", "group", "cell", "count", "off", "error", "share"),
    [
        (0, 1, 0, 2, 0, 0, 0.6),
        (1, 2, 0, 3, 0, 0, 0.4),
        (0, 1, 0, 0, 1, 0, 0.7),
        (1, 1, 0, 0, -0.7, 0, 0.7),
        (0, 1, 3, 0, 0, 0, 0),
        (0, 1, 0, 0, 0.3, 0.002, 0.5),
    ],
)
def test_the_radius_and_the_estimate_hold(kind, controls, group, cell, count, off, error, share):
    problem, frames = problem_of(kind, 400, controls, group, cell)
    design, frame, rng = problem.design, frames.whole, np.random.default_rng(0)
    anchor = Anchor(problem, np.full(design.plain.whole.width, 1.0 * off))
    if cell and kind in ("gaussian", "probit"):
        with pytest.raises(UnprovableError):
            Expansion(Ball(anchor, frame, 1), 1)
        return
    if cell:
        # From the fit outside the cell, only the cell's rows pull.
        slopes, rows = problem.loss.slopes, design.plain.whole.rows
        shift = roots(lambda it: slopes(design.index.values + it), rows, [~frame.in_cell])[0]
        anchor = Anchor(problem, shift)
    index = anchor.index
    if error:
        # Rounding hides that the anchor is off the fit.
        anchor.index, anchor.error = design.index.values, np.abs(index - design.index.values)
    anchor.score, anchor.information = problem.loss.slopes(anchor.index)
    expansion = expanded(anchor, blurred(frame, error, rng), count)
    keep = worst_masks(design.units, anchor.score * (directions(frame.width) @ frame.rows.T), count)
    shifts = roots(lambda it: problem.loss.slopes(index + it), with_cells(frame), keep)
    shifts = shifts[:, : frame.width]
    close_below(np.linalg.norm(shifts, axis=1), expansion.radius, share)
    estimates = anchor.estimate + shifts @ frame.coefficient
    for side in (1, -1):
        gap = expansion.furthest(side, count)[-1] - np.max(side * estimates)
        assert 0 <= gap < (1 - share) * 4 * expansion.radius * frame.coefficient[-1]


def test_the_theorem_stops_at_the_threshold_and_at_the_radius():
    problem, (controls, whole) = problem_of("poisson", 400)
    anchor = Anchor(problem, np.zeros(2))
    expansion = expanded(anchor, whole, 4)
    furthest = -expansion.furthest(-1, 9)
    for passed, counts in ((3, (2, 2)), (7, (4, 6))):
        claim = claim_of(problem, "sign", furthest[passed])
        proved, hope = check_by_expansion(claim, expansion, controls, 9, [1])
        assert (proved.claim, proved.count, hope) == (claim, *counts)
    with pytest.raises(UnprovableError):
        check_by_expansion(claim, Expansion(Ball(anchor, whole, 0.01), 4), controls, 9, [1])
    with pytest.raises(UnprovableError):
        check_by_expansion(claim_of(problem, "sign", furthest[0]), expansion, controls, 9, [1])
    with pytest.raises(UnprovableError):
        Expansion(Ball(anchor, controls, 1), 4)
