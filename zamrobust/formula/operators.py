"""Arithmetic, comparisons and logic as in R: on typed values, and with missing ones spreading.

Where R would turn one type into another in a way that nobody intends, as in `year > 'a'`, these
raise a `TypeError` that says what was mixed.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from zamrobust.arrays import Bools
from zamrobust.formula.columns import NUMERIC, Kind, kind_of, like, numbers, plain

Operator = Callable[[Any, Any], Any]
# Half the range of int64, since the test for overflow is made in floats.
_LARGEST_INTEGER = 2.0**62
# R compares a number with text by printing it, and prints longer numbers as 1e+05.
_PRINTED_INTEGER = re.compile(r"-?[1-9]\d{0,4}|0")


def aligned(*operands: Any) -> list[Any]:
    """The operands, with the rows of all Series in one order."""
    first, *others = [it.index for it in operands if isinstance(it, pd.Series)] or [None]
    if all(index.equals(first) for index in others):
        return list(operands)
    if not all(len(it) == len(first) and it.is_unique and first.isin(it).all() for it in others):
        raise ValueError("it combines columns that have different rows")
    return [it.reindex(first) if isinstance(it, pd.Series) else it for it in operands]


def _missing(value: Any) -> Bools:
    return np.asarray(pd.isna(value))


def logical(holds: Any, missing: Any, *operands: Any) -> Any:
    """True, False or missing in each row."""
    holds, missing = np.broadcast_arrays(holds, missing)
    if not missing.any():
        return like(np.array(holds, dtype=bool), *operands)
    if holds.ndim != 1:
        return like(np.where(missing, np.nan, holds), *operands)
    return like(pd.arrays.BooleanArray(holds.astype(bool), missing.copy()), *operands)


def as_timestamps(value: Any) -> Any:
    """Dates that are held as Python objects, in pandas' own type. Other values stay."""
    is_held_as_objects = getattr(value, "dtype", object) == np.dtype(object)
    if kind_of(value) == "dates" and is_held_as_objects and not isinstance(value, pd.Period):
        return pd.to_datetime(value)
    return value


def _is_long(value: Any) -> bool:
    return isinstance(getattr(value, "dtype", None), pd.Int64Dtype)


def _exact(value: Any) -> Any:
    """As `numbers`, but long integers keep their digits. The caller masks their missing values."""
    return value.to_numpy(np.int64, na_value=1) if _is_long(value) else numbers(value)


def arithmetic(op: Operator, left: Any, right: Any) -> Any:
    """Whole numbers stay exact while they fit in 64 bits, and then become floats."""
    left, right = aligned(left, right)
    kinds = kind_of(left), kind_of(right)
    if "categories" in kinds or ("text" in kinds and op is not operator.add):
        raise TypeError(f"it does arithmetic on {kinds[0]} and {kinds[1]}. Use as.numeric()")
    if not all(kind in NUMERIC for kind in kinds):
        return op(as_timestamps(left), as_timestamps(right))
    a, b = _exact(left), _exact(right)
    with np.errstate(all="ignore"):
        result = op(a.astype(float, copy=False), b.astype(float, copy=False))
        is_whole = a.dtype.kind == b.dtype.kind == "i" and op is not operator.truediv
        is_whole = is_whole and (op is not operator.pow or np.all(b >= 0))
        if is_whole and np.all(np.abs(result) < _LARGEST_INTEGER):
            result = op(a, b)
    if _is_long(left) or _is_long(right):
        result = pd.array(result)
        result[_missing(left) | _missing(right)] = pd.NA
    return like(result, left, right)


def negative(value: Any) -> Any:
    return arithmetic(operator.mul, -1, value) if kind_of(value) in NUMERIC else -value


def positive(value: Any) -> Any:
    return like(numbers(value), value)


def caret(left: Any, right: Any) -> Any:
    """R's power. It is refused where Python could read the same text as an exclusive or."""
    if all(np.ndim(it) == 1 and it.dtype.kind in "biu" for it in (left, right)):
        raise TypeError(
            "between two columns of whole numbers or logicals, ^ is a power in R and an exclusive "
            "or in Python. Write a ** b for the power, or xor(a, b)"
        )
    return arithmetic(operator.pow, left, right)


def quotient(left: Any, right: Any) -> Any:
    """R's `%/%`. What it makes of a zero depends on how R stores the columns, which is unknown."""
    result = arithmetic(operator.floordiv, left, right)
    if np.any(np.isinf(numbers(result))):
        raise ValueError(
            "it divides by zero, which R makes missing for integers and infinite for other "
            "numbers. Write a %/% ifelse(b == 0, NA, b) for the one, or floor(a / b) for the other"
        )
    return result


def _mismatch(left: Kind, right: Kind) -> TypeError:
    hint = ""
    if {left, right} == {"numbers", "text"}:
        hint = ". Write a number without quotes, and for a labelled variable its code"
    return TypeError(f"it compares {left} with {right}{hint}")


def _converted(constant: Any, kind: Kind) -> Any:
    """The constant in the type of the column that it is compared with: '2003' beside years."""
    own = kind_of(constant)
    if own == kind or kind == "NA" or (own in NUMERIC and kind in NUMERIC):
        return constant
    if (own, kind) == ("text", "numbers") and _PRINTED_INTEGER.fullmatch(constant):
        return int(constant)
    if (own, kind) == ("text", "dates") and re.match(r"\d{4}", constant):
        pd.Timestamp(constant)  # A comparison would take text that is no date for unequal.
        return constant
    raise _mismatch(kind, own)


def _require_plain_print(number: float) -> None:
    """R compares a factor with a number as text, and prints the number in the shorter way."""
    full = np.format_float_positional(float(number), trim="-")
    if len(short := np.format_float_scientific(float(number), trim="-")) < len(full):
        raise ValueError(
            f"R writes {full} as {short}, and may not find it among the levels. Compare the "
            "numbers themselves, as in k or k.astype(float), and not their categories"
        )


def _level_code(levels: pd.Index, constant: Any) -> int | None:
    """The place of a value among the levels. As in R, the level "2" is also the number 2."""
    values = plain(pd.Series(levels))
    kind, own = kind_of(values), kind_of(constant)
    if own == "numbers":
        _require_plain_print(constant)
    if (kind, own) == ("text", "numbers") and any(map(_PRINTED_INTEGER.fullmatch, levels)):
        constant = f"{constant:.15g}"
    elif (kind, own) == ("objects", "text"):
        values = values.map(str)
    elif (kind == "logicals") != (own == "logicals"):
        raise _mismatch(kind, own)
    equal = values == constant if own == "objects" else compare(operator.eq, values, constant)
    return int(np.argmax(equal)) if np.any(equal) else None


def labels(value: Any) -> Any:
    """Categories as the values that they stand for."""
    if kind_of(value) != "categories":
        return value
    return like(plain(pd.Series(np.asarray(value))).array, value)


def _compare_categories(op: Operator, left: Any, right: Any) -> Any:
    is_equality = op in (operator.eq, operator.ne)
    factors = [pd.Categorical(it) for it in (left, right) if kind_of(it) == "categories"]
    if not is_equality and not all(it.ordered for it in factors):
        raise TypeError("its categories have no order. Compare as.numeric() of them, or use %in%")
    if np.ndim(left) and np.ndim(right) and is_equality:
        return _holds(op, labels(left), labels(right))
    if np.ndim(left) and np.ndim(right):
        if len(factors) < 2 or factors[0].dtype != factors[1].dtype:
            raise TypeError("it orders two columns that do not have the same levels")
        return op(factors[0].codes, factors[1].codes)
    constant = right if np.ndim(left) else left
    code = _level_code(factors[0].categories, constant)
    if code is None and not is_equality:
        raise TypeError(f"{constant!r} is not among the levels that it is compared with")
    operands = factors[0].codes, -1 if code is None else code
    return op(*operands) if np.ndim(left) else op(*operands[::-1])


def _holds(op: Operator, left: Any, right: Any) -> Any:
    """The comparison. Its result is arbitrary in rows with a missing value."""
    kinds = kind_of(left), kind_of(right)
    if "categories" in kinds:
        return _compare_categories(op, left, right)
    if all(kind in NUMERIC for kind in kinds):
        return op(_exact(left), _exact(right))
    if kinds[0] != kinds[1] and (op in (operator.eq, operator.ne) or "dates" in kinds):
        if not np.ndim(right):
            return op(as_timestamps(left), as_timestamps(_converted(right, kinds[0])))
        if not np.ndim(left):
            return op(as_timestamps(_converted(left, kinds[1])), as_timestamps(right))
    if kinds[0] != kinds[1] or "objects" in kinds:
        raise _mismatch(*kinds)
    return op(as_timestamps(left), as_timestamps(right))


def compare(op: Operator, left: Any, right: Any) -> Any:
    left, right = aligned(left, right)
    missing = _missing(left) | _missing(right)
    holds: Any = missing if missing.all() else _holds(op, left, right)
    if isinstance(getattr(holds, "dtype", None), pd.BooleanDtype):
        holds = holds.fillna(False)
    return logical(np.asarray(holds, dtype=bool), missing, left, right)


def among(values: Any, table: Any) -> Any:
    """R's `%in%`. It is never missing: a missing value is in a table that has one."""
    column = plain(pd.Series(values))
    wanted = pd.Series(list(table) if types.is_list_like(table) else [table], dtype=object)
    constants, kind = wanted.dropna().unique().tolist(), kind_of(column)
    if column.isna().all():
        found = False
    elif kind == "categories":
        codes = {_level_code(column.cat.categories, it) for it in constants} - {None}
        found = column.cat.codes.isin(codes)
    else:
        constants = [_converted(it, kind) for it in constants]
        column = as_timestamps(column)
        if kind == "dates":
            constants = pd.Series(constants, dtype=column.dtype).tolist()
        found = (positive(column) if kind == "logicals" else column).isin(constants)
    result = np.where(column.isna(), wanted.hasnans, np.asarray(found, dtype=bool))
    return like(result.reshape(np.shape(values)), values)


def unless_missing(test: Any, value: Any) -> Any:
    """The test, made missing where the value is."""
    return logical(np.asarray(test), _missing(value), value)


def truth(value: Any) -> tuple[Bools, Bools]:
    """Where a value is true, and where it is false. Numbers are true unless they are zero."""
    if kind_of(value) not in NUMERIC:
        raise TypeError(f"{kind_of(value)} can be neither true nor false. Compare with a value")
    sizes = np.abs(numbers(value))
    return sizes > 0, sizes == 0


def not_(value: Any) -> Any:
    true, false = truth(value)
    return logical(false, ~(true | false), value)


def and_(left: Any, right: Any) -> Any:
    left, right = aligned(left, right)
    (true, false), (also_true, also_false) = truth(left), truth(right)
    true, false = true & also_true, false | also_false
    return logical(true, ~(true | false), left, right)


def or_(left: Any, right: Any) -> Any:
    return not_(and_(not_(left), not_(right)))


def xor(left: Any, right: Any) -> Any:
    return compare(operator.ne, not_(left), not_(right))


def logic_not_bits(op: Operator, left: Any, right: Any) -> Any:
    """R's `&` or `|`. It is refused where Python would test bits, as in `flags & 4`."""
    column, constant = (left, right) if np.ndim(left) else (right, left)
    if np.ndim(column) and kind_of(column) == "numbers" and not np.ndim(constant):
        raise TypeError(
            "between numbers and a single value, & and | are logical in R and work on bits in "
            "Python. Write a comparison such as x != 0, or np.bitwise_and(x, 4) for bits"
        )
    return op(left, right)


def subscript(values: Any, index: Any) -> Any:
    if isinstance(values, pd.Series) and type(index) is int and index:
        raise TypeError("R counts positions from 1, and pandas takes a label. Write .iloc[...]")
    return values[index]


def choose(test: Any, yes: Any, no: Any) -> Any:
    """`yes` where the test holds, and `no` where it fails. Elsewhere the result is missing."""
    test, yes, no = aligned(test, labels(yes), labels(no))
    true, false = truth(test)
    kinds = {kind_of(yes), kind_of(no)} - {"NA"}
    if kinds <= set(NUMERIC):
        chosen = np.where(true, numbers(yes), numbers(no))
    elif "text" in kinds:
        chosen = np.where(true, np.asarray(yes, dtype=object), np.asarray(no, dtype=object))
    else:
        raise TypeError(f"it chooses among {' and '.join(sorted(kinds))}. Use as.numeric()")
    if not np.all(true | false):
        chosen = np.where(true | false, chosen, np.nan)
    if kinds == {"logicals"}:
        return logical(chosen == 1, np.isnan(chosen), test, yes, no)
    return like(chosen, test, yes, no)
