"""Refuses cells that would pass for something else, with the advice that fits the cause."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zamrobust.arrays import Floats, Ints
from zamrobust.cli.tables.numbers import COMMA, POINT, Notation
from zamrobust.errors import InputError

_NUMBER_IN_DRESS = r"^'?[-−(<>~]?\s?\p{Sc}?\s?[-−]?\p{Nd}[\p{Nd}.,．\s\x{a0}]*[-%\p{Sc})*']*$"
_CAUSES = {
    r"\(.*\)|.*\d-": "Write a negative number with a minus sign before it.",
    r".*[%$€£¥₹].*": "Save the column as plain numbers, without the sign for its unit.",
    r"'.*": "Remove the apostrophes. Only double quotation marks enclose a value.",
    r"#.*": "Mend this spreadsheet error, or make it missing with --na-values {value!r}.",
    r"\d+\.\d\d?\.\d+": "For a dummy for each date, write C({name}).",
    r".*[０-９].*": "Write it in ordinary digits.",
    r"[<>~≈].*|.*\d\*+": "Write a plain number, or make it missing with --na-values {value!r}.",
}


def _share(texts: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(texts, pattern)).as_py() or 0.0


def _advice(name: str, value: str, odd: Ints, filled: Ints, notation: Notation) -> str:
    for pattern, advice in _CAUSES.items():
        if re.fullmatch(pattern, value) and re.search(r"[\d#]", value):
            return advice.format(value=value, name=name)
    if re.match(POINT.pattern, value) or re.match(COMMA.pattern, value):
        return (
            f"The rest are read with {notation.decimal!r} as the decimal mark. Write them alike, "
            "or set --decimal and --thousands."
        )
    missing = f"If it means missing, use --na-values {value!r}."
    if value.casefold() == name.casefold():
        return "Delete this second header."
    if list(odd) == [0]:
        return f"If that row holds units or descriptions, delete it. {missing}"
    if len(odd) < len(filled) and odd[0] == filled[-len(odd)]:
        return f"If the data end above it, use --rows {odd[0]}. {missing}"
    return f"{missing} If the column holds categories, write C({name})."


def refuse_broken_numbers(name: str, texts: pa.ChunkedArray, notations: list[Notation]) -> None:
    """Refuses a column of text if most of its cells, or of its distinct values, are numbers."""
    distinct = pc.unique(texts).drop_null()
    numeric = f"{POINT.pattern}|{COMMA.pattern}|{_NUMBER_IN_DRESS}"
    if max(_share(distinct, numeric), _share(texts[:10_000], numeric)) <= 0.5:
        return
    notation = max(notations, key=lambda notation: _share(distinct, notation.pattern))
    fits = pc.match_substring_regex(texts, notation.pattern).fill_null(True).to_numpy()
    odd, filled = np.flatnonzero(~fits), np.flatnonzero(texts.is_valid().to_numpy())
    value = texts[int(odd[0])].as_py()
    raise InputError(
        f"Column {name!r} holds numbers, but row {odd[0] + 1:,} has {value[:60]!r}. "
        + _advice(name, value[:60], odd, filled, notation)
    )


def _ends_in_sum(values: Floats) -> bool:
    if np.count_nonzero(values) < 5 or not np.isfinite(values).all():
        return False
    return bool(values[-1] and np.isclose(values[-1], values[:-1].sum(), 1e-3, 0))


def _ends_in_mean(values: Floats) -> bool:
    above = values[:-1]
    if len(above) < 5 or not np.isfinite(values).all():
        return False
    return bool(abs(values[-1] - above.mean()) < 1e-3 * above.std())


def refuse_totals(path: Path, frame: pd.DataFrame) -> None:
    """A spreadsheet's row of totals would pass for the most influential observation."""
    numbers = [column.dropna() for _, column in frame.items() if column.dtype.kind in "if"]
    sums = [column for column in numbers if _ends_in_sum(column.to_numpy(float))]
    # One column of mixed signs may end in its own sum by chance, but hardly two.
    found = [("sum", it) for it in sums if len(sums) > 1 or it.abs().argmax() == len(it) - 1]
    if len(numbers) > 1 and all(_ends_in_mean(it.to_numpy(float)) for it in numbers):
        found.append(("mean", numbers[0]))
    for kind, column in found:
        row = column.index[-1]
        raise InputError(
            f"Row {row + 1:,} of {path} looks like a total: its {column.name!r} is the {kind} of "
            f"the rows above. Leave it out with --rows {row}, or keep it with --rows "
            f"{frame.index[-1] + 1}."
        )
