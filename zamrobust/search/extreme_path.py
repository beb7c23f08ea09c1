"""The most extreme estimate found for each number of units dropped."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zamrobust._util.progress import progress
from zamrobust.arrays import Ints
from zamrobust.errors import InputError
from zamrobust.question.question import Question
from zamrobust.question.targets import CrossNull
from zamrobust.search.descent import Climber, Style
from zamrobust.search.refits import Refits, Trial

DIRECTIONS = {"decrease": -1, "increase": 1}
_DEFAULT_WORK = 4e8
"""In the units of `Estimand.cost`. Past it, the default path visits only a grid of sizes."""
_MOST_DEFAULT_SIZES = 1_000
"""A plot cannot show more."""
_GRID = 50
"""Enough sizes for a smooth curve."""
_UNSEEN = 0.002
"""A gain of fewer standard errors than this would not show in a plot."""


def _sizes(
    question: Question, known: Sequence[Ints], max_drop: int | None, sizes: Sequence[int] | None
) -> list[int]:
    """The sizes to visit, in order and starting at zero."""
    estimand, units, limit = question.estimand, question.units, question.limit
    if sizes is None and max_drop is not None:
        sizes = range(min(max_drop, 0), min(max_drop, units.n_observed) + 1)
    if sizes is None:
        found = [len(chosen) for chosen in known]
        last = min(max(round(1.1 * max(found, default=limit)), 10), max(limit, 1))
        affordable = last <= _MOST_DEFAULT_SIZES and last * estimand.cost <= _DEFAULT_WORK
        grid = np.arange(last + 1) if affordable else np.linspace(0, last, _GRID).round()
        sizes = [*grid.astype(int), *found]
    if not all(size == int(size) and 0 <= size < units.n_observed for size in sizes):
        raise InputError(
            f"A path's sizes must be whole numbers from 0 to {units.n_observed - 1:,}."
        )
    return sorted({0, *map(int, sizes)})


def _resized(climber: Climber, trial: Trial | None, size: int, style: Style) -> Trial | None:
    while trial and len(trial.chosen) < size:
        trial = climber.grow(trial, size - len(trial.chosen), style)
    if trial and len(trial.chosen) > size:
        moves = climber.moves(trial, 0)
        trial = climber.refits.attempt(moves.apply(0, len(trial.chosen) - size))
    unseen = _UNSEEN * climber.refits.start.solution.se
    for _ in range(4 if trial and size else 0):
        swapped = climber.swap(trial, style, unseen) if trial else None
        if swapped is None:
            break
        trial = swapped
    return trial


def _extremes(climber: Climber, sizes: list[int], known: Sequence[Ints]) -> Iterator[Trial]:
    """Sets for each size, some sizes more than once: grown upwards, and shrunk from `known`."""
    refits = climber.refits
    style = Style(width=3 if refits.estimand.cost < 2e4 else 1)
    margins = dict.fromkeys(sizes, np.inf)
    trial: Trial | None = refits.start
    for at, size in enumerate(sizes):
        trial = _resized(climber, trial, size, style)
        if trial:
            margins[size] = climber.margin(trial)
            yield trial
        for chosen in (chosen for chosen in known if len(chosen) == size):
            rival = refits.attempt(chosen)
            for smaller in sizes[at:0:-1]:
                rival = rival and _resized(climber, rival, smaller, style)
                if not rival or climber.margin(rival) >= margins[smaller]:
                    break
                margins[smaller], trial = climber.margin(rival), rival if smaller == size else trial
                yield rival


def trace_path(
    question: Question,
    known: Sequence[Ints],
    max_drop: int | None,
    sizes: Sequence[int] | None,
    directions: Collection[str],
) -> pd.DataFrame:
    """The path in these `DIRECTIONS`. It is at least as extreme as the `known` sets."""
    estimand, units = question.estimand, question.units
    sizes = _sizes(question, known, max_drop, sizes)
    full, rows = estimand.full, dict[tuple[str, int], dict[str, Any]]()
    with progress("Tracing the path") as bar:
        refits = Refits(estimand, units, (), sizes[-1], bar.update)
        for direction in sorted(directions):
            way = DIRECTIONS[direction]
            # A null far out of reach keeps the climber pushing the estimate one way.
            far = full.estimate + way * 1e4 * (abs(full.estimate) + full.se)
            target = CrossNull("path", way, null=far, full_se=full.se)
            gains = units.leading(full, target.score_mix(full), sizes[-1])[1]
            predicted = full.estimate + way * np.append(0, np.cumsum(gains))
            for chosen, solution in _extremes(Climber(refits, target), sizes, known):
                low, high = solution.conf_int(question.settings.level)
                rows[direction, len(chosen)] = {
                    "direction": direction,
                    "n_drop": len(chosen),
                    "estimate": solution.estimate,
                    "se": solution.reported_se,
                    "ci_low": low,
                    "ci_high": high,
                    "change": solution.estimate - full.estimate,
                    "predicted": predicted[len(chosen)],
                    "positions": units.rows(chosen),
                }
    path = pd.DataFrame([rows[key] for key in sorted(rows)])
    return path.assign(se=np.nan) if question.test else path
