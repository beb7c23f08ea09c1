"""The search for one set that meets several audits' targets, started from a covering problem.

With several margins, the linear approximation is no longer a sort but a linear programme: the
fewest units whose scores cover every margin.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linprog

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.question.all_targets import CommonSolution
from zamrobust.question.targets import Target
from zamrobust.search.refits import Refits, Trial
from zamrobust.search.restarts import Search

_MOST_VARIABLES = 3_000
"""A larger programme would cost more than the refits, and most of its units are in no doubt."""
_MOST_ROUNDS = 8
"""Each round must cut the turnover by 30%, so later ones would change little."""
# A margin that is left uncovered costs this many units for each unit of its size.
_SHORTFALL = 50.0


def _programme(falls: Floats, margins: Floats) -> tuple[Floats, Floats]:
    """How much of each unit to drop, and each margin's price in units."""
    count, width = falls.shape
    solved = linprog(
        np.append(np.ones(width), np.full(count, _SHORTFALL)),
        -np.hstack([falls, np.eye(count)]),
        -margins,
        bounds=np.column_stack([np.zeros(width + count), [1] * width + [np.inf] * count]),
        options={"presolve": False},
    )
    if not solved.success:
        return np.zeros(width), np.ones(count)
    return solved.x[:width], -solved.ineqlin.marginals


def _covering(falls: Floats, margins: Floats) -> Ints:
    """The columns that cover the margins. Of many, only those near the cut are left to choose."""
    order, certain = np.argsort(-falls.sum(axis=0), kind="stable"), 0
    if len(order) > _MOST_VARIABLES:
        step = len(order) // _MOST_VARIABLES + 1
        worth = _programme(falls[:, order[step // 2 :: step]], margins / step)[1] @ falls
        order = np.argsort(-worth, kind="stable")
        certain = max(int(np.count_nonzero(worth > 1)) - _MOST_VARIABLES // 2, 0)
    taken, doubtful = order[:certain], order[certain : certain + _MOST_VARIABLES]
    amounts = _programme(falls[:, doubtful], margins - falls[:, taken].sum(axis=1))[0]
    return np.append(taken, doubtful[amounts > 1e-6])


def _approximation(refits: Refits, trial: Trial, count: int) -> Ints:
    """The set that the scores at this refit ask for, from about `count` candidates an audit."""
    chosen, solution = trial
    assert isinstance(solution, CommonSolution)
    refits.turn_to(solution)
    each = [solution.scores(weights) for weights in np.eye(len(solution.margins))]
    leaders = [largest(scores, count) for scores in (*each, np.sum(each, axis=0))]
    units = refits.units.among(np.unique(np.concatenate([chosen, *leaders])))
    falls = solution.falls(units)[0]
    margins = solution.margins + falls[:, np.isin(units, chosen)].sum(axis=1)
    return units[_covering(falls, margins)]


def _settled(refits: Refits, count: int) -> Trial:
    """Repeats the approximation at each refit, while its sets keep converging."""
    trial, last_turnover = refits.start, np.inf
    for _ in range(_MOST_ROUNDS):
        chosen = _approximation(refits, trial, count)
        turnover = len(np.setxor1d(chosen, trial.chosen))
        if not 0 < turnover < 2 * last_turnover or (refit := refits.attempt(chosen)) is None:
            break
        trial, converging = refit, 1 + len(chosen) / 100 < turnover < 0.7 * last_turnover
        if not converging:
            break
        last_turnover = turnover
    return trial


def search_common(refits: Refits, target: Target, known: Sequence[Ints], floor: int) -> None:
    """Leaves its best set in `refits.best`. `known` has each audit's own set, empty if none."""
    if floor > refits.limit:
        return
    found = sorted(filter(len, known), key=len, reverse=True)
    if len(found) == len(known):
        # If the hardest audit's set serves for all, a smaller one would beat that audit's search.
        refits.confirm(target, found[0])
        if target in refits.best:
            return
    size = min(sum(len(own) or refits.limit for own in known), refits.limit)
    search = Search(refits, target, floor)
    search.begin(_settled(refits, 64 + 2 * size))
    union = [np.unique(np.concatenate(found))] if found else []
    if target not in refits.best:
        refits.confirm(target, union[0] if union else None)
    search.restart([*union, *found])
