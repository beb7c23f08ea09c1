"""Every single row or group whose deletion meets a target."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zamrobust._util.progress import progress
from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.bounds.budget import ENUMERATION
from zamrobust.bounds.enumeration.screen import batch_size
from zamrobust.bounds.enumeration.screen_choice import Screens
from zamrobust.errors import DegenerateFitError, NotEstimableError
from zamrobust.models.base import Estimand
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.targets import IntervalTarget, Target
from zamrobust.question.units import Units


class Singles(NamedTuple):
    ids: Ints
    """The units that each meet the target, as a refit has confirmed."""
    unsettled: int
    """How many others might: their refits failed, or were not made."""


def _doubtful(estimand: Estimand, units: Units, target: Target, work: float) -> Ints:
    """The units that no closed form rules out within so much work."""
    ids = units.among(np.arange(units.count))
    if not (isinstance(estimand, LinearEstimand) and isinstance(target, IntervalTarget)):
        return ids
    screen = Screens(estimand, units).for_size(1, max(ENUMERATION.default, 100 * estimand.cost))
    if screen is None or (each := screen.expected_cost(1, target)) * len(ids) >= work:
        return ids
    step = batch_size(each)
    batches = (ids[None, at : at + step] for at in range(0, len(ids), step))
    return ids[np.concatenate([screen.margins(sets, target) for sets in batches]) < 0]


def single_units(
    estimand: Estimand, units: Units, target: Target, most_refits: float = np.inf
) -> Singles:
    """Refits without each unit in doubt, or without none if they are more than `most_refits`."""
    count, budget = units.count, estimand.budget
    if budget.limited:

        def sets() -> Iterator[Ints]:
            return map(units.rows, np.arange(units.count)[:, None])

        # A report, which sets a limit, never calls the user's function.
        if most_refits < np.inf and not budget.has_made(sets()):
            return Singles(NO_ROWS, count)
        budget.require(sets, count, "Leaving each out")
        most_refits = np.inf
    if isinstance(estimand, LinearEstimand) or count <= most_refits:
        doubtful = _doubtful(
            estimand, units, target, ENUMERATION.default + most_refits * estimand.cost
        )
        count = len(doubtful)
    if count > most_refits:
        return Singles(NO_ROWS, count)
    found, failed = [], 0
    for unit in progress("Leaving each out", count, "refits", over=doubtful):
        try:
            if target.met(estimand.solve(units.rows(np.array([unit])))):
                found.append(unit)
        except DegenerateFitError as error:
            failed += not isinstance(error, NotEstimableError)
    return Singles(np.array(found, dtype=np.intp), failed)
