"""R's functions, and those of NumPy and pandas that are R's operators under another name."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins
from pandas.api import types

from zamrobust._util.text_numbers import is_missing_code
from zamrobust.errors import InputError
from zamrobust.formula import operators, stateful
from zamrobust.formula.columns import NUMERIC, kind_of, like, numbers, plain
from zamrobust.formula.factor_functions import as_factor, cut, factor, relevel
from zamrobust.formula.missing_values import on_present_rows
from zamrobust.formula.splines import bs

ARITHMETIC = {
    name: partial(operators.arithmetic, getattr(operator, name))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
}
COMPARISONS = {
    name: partial(operators.compare, getattr(operator, name))
    for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
AMPERSAND, BAR = (partial(operators.logic_not_bits, op) for op in (operators.and_, operators.or_))


def elementwise(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Any:
    """The ufunc in 64 bits. NumPy would compute on logicals and small integers in 16."""
    wide = (like(numbers(it), it) if kind_of(it) in NUMERIC else it for it in args)
    return ufunc(*operators.aligned(*wide), **kwargs)


def log(values: Any, base: Any = None) -> Any:
    logs = elementwise(np.log, values)
    # R's log(1000, 10) is exactly 3.
    exact = {2: np.log2, 10: np.log10}.get(base) if types.is_scalar(base) else None
    if exact is not None:
        return elementwise(exact, values)
    return logs if base is None else logs / elementwise(np.log, base)


def round_(values: Any, digits: int = 0) -> Any:
    """As in R, the nearer neighbour, or else the even one. NumPy takes 0.15 to 0.2, R to 0.1."""
    exact, unit = numbers(values), 10.0**digits
    if digits <= 0 or exact.dtype.kind == "i":
        return like(np.round(exact, digits), values)
    steps = np.floor(exact * unit)
    down, up = steps / unit, np.ceil(exact * unit) / unit
    with np.errstate(invalid="ignore"):
        below, above = exact - down, up - exact
        goes_down = (below < above) | ((below == above) & (steps % 2 == 0))
    return like(np.where(goes_down, down, up), values)


def square(values: Any) -> Any:
    return ARITHMETIC["mul"](values, values)


def _parallel(ufunc: np.ufunc, *values: Any) -> Any:
    return reduce(partial(elementwise, ufunc), values)


def combine(*values: Any) -> Any:
    """R's `c`. Numbers become an array, on which arithmetic works one by one."""
    items = [one for value in values for one in (value if types.is_list_like(value) else [value])]
    return np.array(items) if all(kind_of(it) == "numbers" for it in items) else items


def as_numeric(values: Any) -> Any:
    """As in R, categories become their codes from 1, and dates their days since 1970."""
    column = pd.Series(values)
    match kind_of(column):
        case "categories":
            column = (column.cat.codes + 1.0).where(column.notna())
        case "dates":
            since = pd.to_datetime(column).dt.tz_localize(None) - pd.Timestamp(0)
            column = since / pd.Timedelta(days=1)
        case "durations":
            column = column / pd.Timedelta(days=1)
        case "text" | "objects":
            column = column.mask(column.isin([it for it in column.unique() if is_missing_code(it)]))
    try:
        return like(column.to_numpy(float, na_value=np.nan).reshape(np.shape(values)), values)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"as.numeric({column.name}) met a value that is no number: {error}"
        ) from None


def as_integer(values: Any) -> Any:
    whole = np.trunc(as_numeric(values))
    if np.any(np.abs(whole) >= 2**31):
        raise ValueError("R's integers end at 2,147,483,647, and it would lose rows. Write trunc()")
    return whole


def as_logical(values: Any) -> Any:
    return operators.not_(operators.not_(values))


def as_date(values: Any, *, origin: str | None = None) -> Any:
    if kind_of(values) != "numbers":
        # A date has no time of day.
        moments = pd.to_datetime(operators.labels(values), format="ISO8601")
        return getattr(moments, "dt", moments).normalize()
    if origin is None:
        raise TypeError(
            "it takes numbers for dates, but R counts days from 1970 and Stata from 1960. Say "
            "which, as in as.Date(day, origin = '1960-01-01')"
        )
    return pd.to_datetime(values, unit="D", origin=origin)


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    if "categories" in (kind_of(yes), kind_of(no)):
        raise TypeError(
            "R's ifelse() gives the codes of categories, and not their labels. Use as.numeric() "
            "for the codes, or np.where() for the labels"
        )
    return operators.choose(test, yes, no)


def _statistic(name: str, values: Any, *, na_rm: bool = True) -> float:
    """Missing values are always skipped, since they would leave no row to fit."""
    return float(pd.Series(numbers(values)).agg(name))


def _sum_of_both(first: Any, second: Any) -> float:
    """R's `sum(a, b)`. Python's would add the total of `a` to each row of `b`."""
    return _statistic("sum", first) + _statistic("sum", second)


def _extreme(name: str, *values: Any, na_rm: bool = True) -> Any:
    return pd.Series([plain(pd.Series(it)).dropna().agg(name) for it in values]).agg(name)


def between(values: Any, left: Any, right: Any, inclusive: str = "both") -> Any:
    above = COMPARISONS["ge" if inclusive in ("both", "left") else "gt"](values, left)
    below = COMPARISONS["le" if inclusive in ("both", "right") else "lt"](values, right)
    return operators.and_(above, below)


def astype(values: Any, *args: Any, **kwargs: Any) -> Any:
    """Keeps missing values, which pandas would turn into True or into the text "nan"."""
    if np.all(pd.isna(values)):
        return values
    return on_present_rows(lambda present: present.astype(*args, **kwargs), values)


def _replaced(method: str, values: Any, cond: Any, other: Any = np.nan) -> Any:
    """pandas' `where` and `mask`, which would take a missing condition for false."""
    if kind_of(cond) != "logicals" or not np.any(unknown := pd.isna(cond)):
        return getattr(values, method)(cond, other)
    return getattr(values, method)(cond.fillna(False).astype(bool), other).mask(unknown)


def categorical(data: Any, contrast: Any = None, levels: Any = None) -> Any:
    """patsy's `C`."""
    if type(contrast) is type(sum) or np.isscalar(contrast):
        raise InputError(
            f"C() has no contrast {getattr(contrast, '__name__', contrast)!r}. Write Treatment, "
            "Sum, Helmert, Poly or Diff, as in C(g, Sum) or C(g, Treatment(reference=2))."
        )
    return patsy.builtins.C(data, contrast, levels)


_FROM_NUMPY = "abs log1p log2 log10 exp expm1 sqrt sin cos floor sign trunc"
ROW_WISE: dict[str, Callable[..., Any]] = {
    "log": log,
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    "asinh": np.arcsinh,
    "ceiling": np.ceil,
    "round": round_,
    "pmax": partial(_parallel, np.maximum),
    "pmin": partial(_parallel, np.minimum),
    "as_integer": as_integer,
    "as_numeric": as_numeric,
    "as_logical": as_logical,
    "as_Date": as_date,
    "ifelse": ifelse,
    "xor": operators.xor,
    "is_na": pd.isna,
    "_caret": operators.caret,
    "_quotient": operators.quotient,
}
TRANSFORMS: dict[str, Callable[..., stateful.RowWise]] = {
    "cut": cut,
    "bs": bs,
    "factor": factor,
    "as_factor": as_factor,
    "relevel": relevel,
    "center": stateful.center,
    "standardize": stateful.standardize,
    "scale": stateful.scale,
    "poly": stateful.poly,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **ROW_WISE,
    **TRANSFORMS,
    "_among": operators.among,
    "c": combine,
    "mean": partial(_statistic, "mean"),
    "median": partial(_statistic, "median"),
    "sd": partial(_statistic, "std"),
    "var": partial(_statistic, "var"),
    "min": partial(_extreme, "min"),
    "max": partial(_extreme, "max"),
}
"""By their names in Python, where `as.numeric` is `as_numeric`."""

PROVIDED: dict[str, Any] = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
PROVIDED |= {"np": np, "pd": pd, "TRUE": True, "FALSE": False, "NA": np.nan, "Inf": np.inf}

_NUMPY_NAMES = {"add": "add", "sub": "subtract", "mul": "multiply", "pow": "power", "mod": "mod"}
_NUMPY_NAMES |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_NUMPY_NAMES |= {"gt": "greater", "ge": "greater_equal"}
_OPERATORS = ARITHMETIC | COMPARISONS
EQUIVALENTS: dict[tuple[Any, int], Callable[..., Any]] = {
    **{(getattr(np, theirs), 2): _OPERATORS[ours] for ours, theirs in _NUMPY_NAMES.items()},
    (pow, 2): ARITHMETIC["pow"],
    (sum, 2): _sum_of_both,
    (np.square, 1): square,
    (np.logical_and, 2): operators.and_,
    (np.logical_or, 2): operators.or_,
    (np.logical_xor, 2): operators.xor,
    (np.logical_not, 1): operators.not_,
    (np.invert, 1): operators.not_,
    (np.where, 3): operators.choose,
    (np.isin, 2): operators.among,
}
"""What a function stands for, when it is called with so many arguments and no keywords."""
METHODS: dict[str, Callable[..., Any]] = {
    "between": between,
    "astype": astype,
    "isin": operators.among,
    "where": partial(_replaced, "where"),
    "mask": partial(_replaced, "mask"),
}
"""What a column's methods stand for."""
BLIND_TO_GAPS = (np.digitize, np.isclose, np.signbit)
"""These would treat a missing value as a number, so they are run on the complete rows."""
