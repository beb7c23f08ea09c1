"""Where a separated fit sends the index of rows that it has not seen."""

from contextlib import suppress

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.errors import DegenerateFitError
from zamrobust.models.glm.likelihood import Likelihood, Maximum

# Each direction costs a small programme. Dummies give a few, and a refit with more is a failure.
_MOST_DIRECTIONS = 200
# Directions are of unit length, and are the same if they agree to this many decimals.
_DECIMALS = 9


def _directions(rows: Floats, fit: Maximum) -> tuple[Floats, Ints]:
    """The distinct parts of the rows that the fit leaves free, and which one each row has."""
    free = rows / fit.basis.norms @ fit.basis.null
    free /= np.linalg.norm(free, axis=1, keepdims=True).clip(1e-300)
    distinct, places = np.unique(free.round(_DECIMALS), axis=0, return_inverse=True)
    return distinct, places.ravel()


def index_limits(model: Likelihood, fit: Maximum, separated: Ints, rows: Floats) -> Floats:
    """For each of these rows of a design, ±1 if its index goes to ±∞, and 0 if it stays finite.

    The likelihood nears its supremum along any path that sends every separated row outwards. An
    index follows on all of them just if its free part is a positive sum of those rows' parts.
    """
    from scipy.optimize import nnls

    limits, unseen = np.zeros(len(rows)), fit.basis.unseen(rows)
    if not unseen.any():
        return limits
    sides = model.family.sides(model.rows.outcome[separated])
    edges = _directions(sides[:, None] * model.regressors[separated], fit)[0].T
    directions, places = _directions(rows[unseen], fit)

    def limit(direction: Floats) -> int:
        for side in (1, -1) if len(directions) <= _MOST_DIRECTIONS else ():
            # The solver gives up on some degenerate programmes, which shows nothing.
            with suppress(RuntimeError, np.linalg.LinAlgError):
                if nnls(edges, side * direction)[1] < 10.0 ** (3 - _DECIMALS):
                    return side
        raise DegenerateFitError(
            "The data are separated (some outcomes are predicted perfectly), and that leaves the "
            "prediction for some rows open."
        )

    limits[unseen] = np.array([limit(direction) for direction in directions])[places]
    return limits
