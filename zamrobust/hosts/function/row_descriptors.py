"""Numbers that describe each row, for when the columns that a function reads are unknown."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
from scipy.special import ndtri

from zamrobust.arrays import Floats, Ints
from zamrobust.models.extremes.outliers import outlying_sets

# A regression on the descriptors costs the square of their number, and they may fill 400 MB.
_MOST_COLUMNS = 80
_MOST_ENTRIES = 5e7
# Enough for months or regions. A column with more levels would use up the columns with dummies.
_MOST_LEVELS = 12
# The excess kurtosis of Laplace's distribution. Longer tails are often trimmed or transformed.
_LONG_TAILED = 3


def _numeric(frame: pd.DataFrame) -> Iterator[Floats]:
    for _, column in frame.items():
        if column.dtype.kind in "biuf":
            yield column.to_numpy(float, na_value=np.nan)


def _candidates(frame: pd.DataFrame) -> Iterator[Floats]:
    """The numeric columns, then dummies for short lists of levels, then logs and normal scores."""
    yield from _numeric(frame)
    for _, column in frame.items():
        is_number = column.dtype.kind in "biuf"
        codes, levels = pd.factorize(column if is_number else column.astype(str))
        if 2 * is_number < len(levels) <= _MOST_LEVELS:
            yield from (1.0 * (codes == code) for code in range(1, len(levels)))
    for values in _numeric(frame):
        if not (values <= 0).any():
            yield np.log(values)
    # Ranks stand in for whatever else tames a long tail, such as trimming or asinh.
    for values in map(pd.Series, _numeric(frame)):
        if values.kurt() > _LONG_TAILED and values.nunique() > _MOST_LEVELS:
            yield ndtri(values.rank().to_numpy() / (values.count() + 1))


def _standardised(frame: pd.DataFrame) -> Iterator[Floats]:
    yield np.ones(len(frame))
    for values in _candidates(frame):
        known = np.isfinite(values)
        if known.any() and 0 < (spread := values[known].std()) < np.inf:
            yield np.where(known, (values - values[known].mean()) / spread, 0.0)
        if known.any() and not known.all():
            yield 1.0 * known


def far_rows(frame: pd.DataFrame) -> list[Ints]:
    """Sets of rows that stand far apart in a numeric column. They may mask each other."""
    known = ((values, np.isfinite(values)) for values in _numeric(frame))
    return outlying_sets(np.where(ok, it, np.median(it[ok])) for it, ok in known if ok.any())


def describe_rows(frame: pd.DataFrame) -> Floats:
    """A constant and the standardised columns, as many of them as memory and time allow."""
    most = int(np.clip(_MOST_ENTRIES / len(frame), 8, _MOST_COLUMNS))
    with np.errstate(all="ignore"):
        return np.column_stack(list(islice(_standardised(frame), most)))
