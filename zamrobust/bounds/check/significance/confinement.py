"""The confinement lemma: the fine bound for the sign limits the length of a shift."""

from collections.abc import Iterable
from copy import copy

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.significance.expansion import Expansion
from zamrobust.bounds.check.significance.shifts import Shift


def relaxation(
    expansion: Expansion, vector: Floats, costs: Floats, rate: float, margin: float
) -> Relaxation:
    """That the vector's residual squares exceed the kept rows' costs by over rate·T + margin."""
    kinds, distance = expansion.kinds, expansion.distance
    require(np.isfinite(rate + margin) and not len(distance.branch.settled))
    cells, basis = kinds.cells, kinds.span.basis
    plus = vector - cells.loading * cells.spread(cells.sums(cells.loading * vector))
    plus -= basis @ (plus @ basis)
    # T is its value when every unit is dropped, less a sum over the kept rows.
    steps = distance.units.spread(distance.steps / distance.units.sizes)
    costs = costs - rate * steps
    margin += rate * (distance.of_nothing + steps.sum())
    margin += kinds.rounding * (vector @ vector + np.abs(costs).sum())
    return Relaxation(kinds.geometry, plus, costs, margin)


class Ceiling:
    """The claim that the square of a shift's length stays below start + rate·T."""

    def __init__(self, shift: Shift, start: float, rate: float) -> None:
        require(start >= 0 and rate >= 0)
        self.shift, self.squares = shift, start + rate * shift.expansion.distance.grid
        self.relaxation = relaxation(shift.expansion, shift.vector, shift.vector**2, -rate, -start)


def confined(shift: Shift, ceilings: Iterable[tuple[Ceiling, Proved]]) -> Shift:
    """The shift under these ceilings, each of which comes with the proof of its relaxation."""
    expansion, lowered = shift.expansion, copy(shift)
    for ceiling, proof in ceilings:
        require(ceiling.shift is shift and proof.claim is ceiling.relaxation)
        require(proof.count >= expansion.distance.count)
        length = np.sqrt(ceiling.squares) + expansion.error * shift.length
        lowered.ceiling = np.minimum(lowered.ceiling, length)
    return lowered
