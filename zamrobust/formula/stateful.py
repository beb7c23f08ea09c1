"""Functions that learn from a whole column, such as `scale` and `poly`.

Each is written once, as a function that learns through `scan` and returns a function of single
rows. `scan(f)` lists `f(values)` for each part of the column: there is one part in memory, and
one for each partition of a Dask frame.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.errors import InputError
from zamrobust.formula.columns import like, numbers
from zamrobust.formula.missing_values import missing_rows, on_present_rows, without_gaps

Scan = Callable[[Callable[[Any], Any]], list[Any]]
RowWise = Callable[[Any], Any]
# Each degree costs a pass over the data, and no model needs more.
_MOST_DEGREE = 30


def portable(thing: Any) -> Callable[[], Any]:
    """A function that returns the thing, and that pickles although patsy's objects do not."""
    if type(thing).__module__.startswith("patsy"):
        return partial(_rebuilt, type(thing), vars(thing))
    return partial(_rebuilt, thing, None)


def _rebuilt(kind: Any, state: dict[str, Any] | None) -> Any:
    thing = kind if state is None else object.__new__(kind)
    if state:
        vars(thing).update(state)
    return thing


def _transformed(transform: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
    return on_present_rows(transform().transform, *args, **kwargs)


def memorized(function: Any, /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """A stateful transform in patsy's protocol, such as `cr`, learnt from the rows without gaps."""
    transform, (present, reduced) = function.__patsy_stateful_transform__(), without_gaps(args)
    if present is not None and not present.any():
        raise ValueError("its argument is missing in every row")
    transform.memorize_chunk(*reduced, **kwargs)
    transform.memorize_finish()
    return partial(_transformed, portable(transform))


def _floats(values: Any) -> Floats:
    return np.asarray(numbers(values), dtype=float)


def _total(scan: Scan, function: Callable[[Floats], Floats]) -> tuple[int, Any]:
    """The number of rows that have a value, and the function's sum over them."""

    def in_part(values: Any) -> tuple[int, Floats]:
        floats = _floats(values)
        present = floats[~missing_rows(floats)]
        return len(present), function(present).sum(axis=0)

    counts, sums = zip(*scan(in_part), strict=True)
    if sum(counts) < 2 or not np.isfinite(sums).all():
        raise ValueError("it needs two values that are not missing, and no infinite ones")
    return sum(counts), np.sum(sums, axis=0)


def _rescaled(shift: Any, spread: Any, values: Any) -> Any:
    return like((_floats(values) - shift) / spread, values)


def scale(
    scan: Scan, center: Any = True, scale: Any = True, *, rescale: bool = True, ddof: int = 1
) -> RowWise:
    """`center` and `scale` are switches or numbers. `rescale` and `ddof` are patsy's options."""
    shift, spread = center or 0.0, (rescale and scale) or 1.0
    if shift is True:
        size, total = _total(scan, _floats)
        shift = total / size
    if spread is True:
        size, total = _total(scan, lambda values: (values - shift) ** 2)
        spread = np.sqrt(total / (size - ddof))
    return partial(_rescaled, shift, spread)


def center(scan: Scan) -> RowWise:
    return scale(scan, scale=False)


def standardize(scan: Scan, center: bool = True, rescale: bool = True, ddof: int = 0) -> RowWise:
    """patsy's. Unlike `scale`, it takes the spread about the mean also where it does not centre."""
    size, total = _total(scan, _floats)
    mean = total / size
    squares = _total(scan, lambda values: (values - mean) ** 2)[1] if rescale else size - ddof
    return partial(_rescaled, mean if center else 0.0, np.sqrt(squares / (size - ddof)))


def _monic(centres: Sequence[float], norms: Sequence[float], values: Floats) -> Floats:
    """Orthogonal polynomials from degree 0: p[k+1] = (x - a[k]) p[k] - n[k] / n[k-1] p[k-1]."""
    columns = [np.ones_like(values)]
    for k, centre in enumerate(centres):
        earlier = norms[k] / norms[k - 1] * columns[k - 1] if k else 0.0
        columns.append((values - centre) * columns[k] - earlier)
    return np.column_stack(columns)


def _next_terms(centres: Sequence[float], norms: Sequence[float], values: Floats) -> Floats:
    squares = _monic(centres, norms, values)[:, -1] ** 2
    return np.column_stack([squares, values * squares])


def _orthonormal(centres: Sequence[float], norms: Sequence[float], values: Any) -> Floats:
    return np.asarray((_monic(centres, norms, _floats(values)) / np.sqrt(norms))[:, 1:])


def _powers(degree: int, values: Any) -> Floats:
    return np.asarray(_floats(values)[:, None] ** np.arange(1, degree + 1))


def poly(scan: Scan, degree: Any = 1, *, raw: bool = False) -> RowWise:
    """Polynomials of degree 1 to `degree`: orthonormal on the column, or its raw powers."""
    if np.ndim(degree) or degree not in range(1, _MOST_DEGREE + 1):
        raise InputError(f"poly() takes one variable and a whole degree from 1 to {_MOST_DEGREE}.")
    if raw:
        return partial(_powers, int(degree))
    centres: list[float] = []
    norms: list[float] = []
    while len(norms) <= degree:
        _, (norm, moment) = _total(scan, partial(_next_terms, tuple(centres), tuple(norms)))
        # Past the number of distinct values, a polynomial is zero but for rounding, whose scale is
        # the squared mean, plus the variance once that is known.
        if norms and norm <= 1e-24 * norms[-1] * (centres[0] ** 2 + sum(norms[1:2]) / norms[0]):
            raise InputError(f"poly() of degree {degree} needs more than {degree} distinct values.")
        centres.append(moment / norm)
        norms.append(norm)
    return partial(_orthonormal, centres[:-1], norms)
