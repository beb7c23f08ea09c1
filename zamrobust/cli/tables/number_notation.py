"""Reads numbers with a decimal point or comma, and explains cells that fail to be numbers."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zamrobust.arrays import Ints
from zamrobust.errors import InputError

_SPACES = " '’\xa0\u202f\u2009"


def all_match(texts: pa.ChunkedArray, regex: str) -> bool:
    # Most columns that fail do so in their first rows.
    parts = (texts[:100], texts)
    return all(pc.all(pc.match_substring_regex(it, regex), min_count=0).as_py() for it in parts)


def _cast(texts: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    try:
        # Arrow is slow to give up on a long column.
        pc.cast(texts[:100], kind)
        return pc.cast(texts, kind)
    except pa.ArrowInvalid:
        return None


def plain_numbers(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Numbers as programs write them, or None. Whole numbers keep all their digits."""
    # Floats come first because Arrow reads a code such as 0x10 as an integer.
    floats = _cast(texts, pa.float64())
    integers = None if floats is None else _cast(texts, pa.int64())
    return floats if integers is None else integers


class Notation(NamedTuple):
    """A way to write numbers. Spaces and apostrophes may mark thousands in any."""

    decimal: str
    thousands: str

    @property
    def pattern(self) -> str:
        """Thousands come in threes, or as in India, in twos and a three."""
        point, group = re.escape(self.decimal), f"[{re.escape(self.thousands.strip())}{_SPACES}]"
        whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
        return rf"(?i)^[-+−–]?((({whole})({point}\d*)?|{point}\d+)(e[-+−]?\d+)?|inf|infinity)$"

    def read(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        """The numbers in a column that fits."""
        if self.thousands:
            texts = pc.replace_substring(texts, self.thousands, "")
        texts = pc.replace_substring(texts, self.decimal, ".")
        if (numbers := plain_numbers(texts)) is not None:
            return numbers
        texts = pc.replace_substring_regex(texts, f"[{_SPACES}]", "")
        return plain_numbers(pc.replace_substring_regex(texts, "[−–]", "-"))


POINT, COMMA = Notation(".", ","), Notation(",", ".")

_DECORATED_NUMBER = r"^'?[-−(<>~]?\s?\p{Sc}?\s?[-−]?\p{Nd}[\p{Nd}.,．\s\x{a0}]*[-%\p{Sc})*']*$"
"""Such as $12, 5% or (3.1)."""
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
    numeric = f"{POINT.pattern}|{COMMA.pattern}|{_DECORATED_NUMBER}"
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
