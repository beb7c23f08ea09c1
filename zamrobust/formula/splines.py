"""B-splines, as patsy's and R's `bs` give them, with knots at exact quantiles of all partitions."""

from functools import partial
from typing import Any

import numpy as np
import patsy

from zamrobust.arrays import Floats
from zamrobust.formula.columns import numbers
from zamrobust.formula.quantiles import quantiles
from zamrobust.formula.stateful import RowWise, Scan


def _basis(state: tuple[Any, ...], values: Any) -> Floats:
    floats = np.ravel(numbers(values)).astype(float)
    missing = np.isnan(floats)
    basis = np.array(patsy.bs(np.where(missing, state[-1], floats), *state))
    basis[missing] = np.nan
    return basis


def bs(
    scan: Scan,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> RowWise:
    """Without `knots`, they are at as many quantiles as `df` asks for."""
    if knots is None or lower_bound is None or upper_bound is None:
        inner = 0 if df is None else max(df - degree - include_intercept, 0)
        found = quantiles(scan, np.linspace(0, 1, inner + 2))
        knots = found[1:-1] if knots is None else knots
        lower_bound = found[0] if lower_bound is None else lower_bound
        upper_bound = found[-1] if upper_bound is None else upper_bound
    return partial(_basis, (df, knots, degree, include_intercept, lower_bound, upper_bound))
