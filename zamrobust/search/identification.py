"""Looks for a few units without which the audited quantity is not identified."""

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.models.base import ScoreMix
from zamrobust.search.refits import Refits

# Either arm of a balanced experiment holds half of the precision.
_TELLING_SHARE = 0.3
# Trimming a set takes a refit for each of its units, so only small ones are trimmed.
_MOST_TO_RETURN = 24


def probe_identification(refits: Refits, most: int) -> None:
    """Try up to `most` of the units that hold the precision. `refits` keeps what is seen."""

    def destroys(chosen: Ints) -> bool:
        refits.attempt(chosen)
        return refits.unidentified is not None and np.isin(refits.unidentified, chosen).all().item()

    full = refits.start.solution
    refits.turn_to(full)
    units, shares = refits.units.leading(full, ScoreMix(0, 0, 1), most)
    if shares.sum() > _TELLING_SHARE and destroys(units):
        enough, too_few = len(units), 0
        while enough - too_few > 1:
            size = (enough + too_few) // 2
            enough, too_few = (size, too_few) if destroys(units[:size]) else (enough, size)
    if refits.unidentified is not None and len(refits.unidentified) <= _MOST_TO_RETURN:
        for unit in refits.unidentified:
            refits.attempt(refits.unidentified[refits.unidentified != unit])
