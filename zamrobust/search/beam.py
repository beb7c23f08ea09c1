"""A beam search that refits every next drop, for iterative fits of a few dozen units.

Near separation the scores mislead: a set can overturn a logit although each of its rows, dropped
alone, strengthens the result. Such sets improve the fit or inflate the standard error first.
"""

import numpy as np

from zamrobust.arrays import NO_ROWS
from zamrobust.question.targets import Target
from zamrobust.search.refits import Refits, Trial

_WIDTH = 3
"""One set for each of the `_marks`."""


def beam_refits(refits: Refits, target: Target) -> int:
    """The most refits that `beam_search` takes."""
    return refits.units.count * (1 + _WIDTH * (refits.goal(target) - 1))


def _marks(target: Target, trial: Trial) -> tuple[float, float, float]:
    """The margin, the precision and the misfit. The least of each stays in the beam."""
    solution = trial.solution.per_row()
    residuals = np.delete(solution.residuals, solution.dropped)
    precision = 1 / solution.variance if solution.has_se else np.inf
    return target.margin(solution), precision, float(residuals @ residuals)


def beam_search(refits: Refits, target: Target) -> None:
    """Grow sets one unit at a time, up to one less than the best so far."""
    units = refits.units.among(np.arange(refits.units.count)).tolist()
    beam = [NO_ROWS]
    while beam and len(beam[0]) < refits.goal(target):
        sets = {frozenset([*it.tolist(), unit]) for it in beam for unit in units if unit not in it}
        trials = (refits.attempt(np.array(chosen)) for chosen in sorted(map(sorted, sets)))
        marked = [(trial.chosen, _marks(target, trial)) for trial in trials if trial]
        if not marked:
            return
        chosen, marks = zip(*marked, strict=True)
        beam = [chosen[at] for at in np.argmin(marks, axis=0)]
