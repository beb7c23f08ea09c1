"""Rows that stand far apart in one variable, as those with a missing-value code do.

Such rows mask each other. While one of them remains it holds the fit in place, so no row's score
shows what dropping all of them would do.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from zamrobust.arrays import Floats, Ints, largest

# A larger set is a part of the distribution, and no group of outliers.
_MOST_ROWS = 256
_LEAST_SHARE = 0.25
"""Of the variable's sum of squares. Below this, the scores predict the rows' effect well enough."""
_LEAST_GAP = 2
"""How many times further from the median the rows are than any other."""
_LEAST_OTHERS = 8
"""Other rows must vary too, or every rare category would qualify."""


def _far_rows(values: Floats) -> Iterator[tuple[float, Ints]]:
    """Each set of rows beyond a wide gap, with the gap's width."""
    count, mean = len(values), values.mean()
    reach = max(values.max() - mean, mean - values.min())
    if _MOST_ROWS * reach**2 <= _LEAST_SHARE * (values @ values - count * mean**2):
        return
    distances = np.abs(values - np.median(values))
    rows = largest(
        distances, min(_MOST_ROWS + 1, int(np.count_nonzero(distances)) - _LEAST_OTHERS + 1)
    )
    far = distances[rows[: count // 2]]
    gaps, shares = far[:-1] / far[1:], np.cumsum(np.square(far)) / (distances @ distances)
    for last in np.flatnonzero((gaps >= _LEAST_GAP) & (shares[:-1] >= _LEAST_SHARE)):
        yield gaps[last], np.sort(rows[: last + 1])


def outlying_sets(variables: Iterable[Floats], weights: Floats | None = None) -> list[Ints]:
    """The distinct sets of far rows in these variables, the furthest apart first."""
    observed = None if weights is None or weights.all() else np.flatnonzero(weights)
    found = [
        (gap, rows if observed is None else observed[rows])
        for values in variables
        for gap, rows in _far_rows(values if observed is None else values[observed])
    ]
    found.sort(key=lambda pair: -pair[0])
    return list({rows.tobytes(): rows for _, rows in found}.values())
