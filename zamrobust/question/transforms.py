"""Finds a column that was made from a variable before the fit, and so cannot move with it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Floats

# Enough rows to tell a transform from a correlate. Every pair of columns is tried on the fewer.
_ROWS, _ROWS_FOR_PAIRS = 2_000, 500
# A square or a bin turns once and a cubic twice, so they travel at most three times their range.
_MOST_TRAVEL = 3
# A roughness of 0.02 is an R² of 0.98. Age and potential experience reach about 0.95.
_NEARLY_EXACT, _BEYOND_CHANCE = 0.02, 0.2
# Rounding a product of standardised columns to one decimal leaves about half of this share.
_LEFT_BY_PRODUCT = 0.1
# A dummy with fewer rows than this is fitted exactly by chance.
_FEWEST_ROWS = 8
_BINS = 20


def _ranks(columns: Floats) -> Floats:
    return np.asarray(pd.DataFrame(columns).rank())


def _roughness(columns: Floats) -> Floats:
    """The share of the variance that lies between neighbouring rows: 1 for noise."""
    return np.asarray(np.square(np.diff(columns, axis=0)).mean(axis=0) / (2 * columns.var(axis=0)))


def _turns_seldom(columns: Floats) -> Bools:
    travel = np.abs(np.diff(columns, axis=0)).sum(axis=0)
    return np.asarray(travel <= _MOST_TRAVEL * np.ptp(columns, axis=0))


def _left_by(terms: Sequence[Floats], columns: Floats) -> Floats:
    """The residuals from a regression on a constant and the terms."""
    design = np.column_stack([np.ones(len(columns)), *terms])
    return np.asarray(columns - design @ np.linalg.lstsq(design, columns, rcond=1e-10)[0])


def _standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean(axis=0)) / values.std(axis=0).clip(1e-300))


def _functions(x: Floats, columns: Floats) -> Bools:
    """Marks the columns that follow x along a simple curve. The rows must be sorted by x.

    A column that is constant in groups, as x is, follows it too, but along no simple curve. One
    that is a straight line with noise, as a lag is, is another variable.
    """
    ranks, (levels, codes) = _ranks(columns), np.unique(x, return_inverse=True)
    roughness = _roughness(ranks)
    found = _turns_seldom(ranks) & _turns_seldom(columns) & (roughness < _BEYOND_CHANCE)
    near = np.flatnonzero(roughness < _NEARLY_EXACT)
    if len(near) and len(levels) > 2:
        means = pd.DataFrame(ranks[:, near]).groupby(codes * _BINS // len(levels)).mean()
        is_curved = _roughness(_left_by([x], columns[:, near])) < _BEYOND_CHANCE
        found[near] |= _turns_seldom(means.to_numpy()) & is_curved
    return np.asarray(found | _explained([x], [x**2], columns))


def _explained(given: Sequence[Floats], added: Sequence[Floats], columns: Floats) -> Bools:
    """Marks the columns of which the added terms explain nearly all that the given ones leave.

    Absolute residuals keep a few extreme rows from deciding it.
    """
    before, after = (np.abs(_left_by(it, columns)).mean(axis=0) for it in (given, [*given, *added]))
    return np.asarray((after < _LEFT_BY_PRODUCT * before) & (before > 1e-7))


def _products(x: Floats, other: Floats, columns: Floats) -> Bools:
    x, other = _standardised(x), _standardised(other)
    return _explained([x, x**2, other, other**2], [x * other, x**2 * other], _standardised(columns))


@np.errstate(all="ignore")
def find_transform(
    x: Floats, columns: Floats, terms: Mapping[int, str]
) -> tuple[int, int | None] | None:
    """A column that is nearly a function of x, or nearly x times another column.

    `terms` holds the places of the columns to try, each with the term that it belongs to. Returns
    the column's place and, for a product, the other's.
    """
    among = np.array(list(terms), dtype=int)
    # In a random order, so that rows with the same x are not sorted by anything else.
    rows = np.random.default_rng(0).choice(len(x), min(len(x), _ROWS), replace=False)
    some = columns[np.ix_(rows, among)]
    varies = np.ptp(some, axis=0) > 1e-9 * np.abs(some).max(axis=0)
    places, some = among[varies], some[:, varies]
    if not len(places):
        return None
    order = np.argsort(x[rows], kind="stable")
    follows = pd.Series(_functions(_standardised(x[rows][order]), _standardised(some[order])))
    # The largest firm's dummy is a step in size by chance. Bins are steps in most of their dummies.
    follows &= follows.groupby(np.array([terms[at] for at in places])).transform("mean") > 0.5
    for place in places[follows]:
        return int(place), None
    rows, some = rows[:_ROWS_FOR_PAIRS], some[:_ROWS_FOR_PAIRS]
    dense = np.count_nonzero(some, axis=0) >= _FEWEST_ROWS
    places, some = places[dense], some[:, dense]
    for other, values in zip(places, some.T, strict=True):
        for place in places[_products(x[rows], values, some)]:
            if _products(x, columns[:, other], columns[:, [place]]).item():
                return int(place), int(other)
    return None
