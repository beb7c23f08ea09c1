"""Gives each column of text its type: numbers, codes, truth values or labels."""

import string
from argparse import Namespace
from collections.abc import Collection

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zamrobust.cli.tables.codes_and_labels import (
    are_plain_integers,
    as_codes,
    as_labels,
    same_number,
)
from zamrobust.cli.tables.conversions import to_series
from zamrobust.cli.tables.needed_columns import Needs
from zamrobust.cli.tables.number_notation import (
    COMMA,
    POINT,
    Notation,
    all_match,
    plain_numbers,
    refuse_broken_numbers,
)
from zamrobust.errors import InputError

# Not pandas' list, which would take a treatment arm called "None" for missing.
_MISSING = ["NA", "N/A", "n/a", "NaN", "nan", "NULL", "#N/A", "."]
_MISSING += [f".{letter}" for letter in string.ascii_lowercase]


class CellReader:
    def __init__(self, args: Namespace, needs: Needs, sep: str | None = None) -> None:
        self.args, self.needs, self.sep = args, needs, sep
        self.missing = ("", *(args.na_values or _MISSING))
        self.notations = [POINT, COMMA]
        if args.thousands == (args.decimal or "."):
            raise InputError(
                f"{args.thousands!r} cannot mark both thousands and decimals. Set --decimal too."
            )
        if args.decimal or args.thousands:
            usual = {".": ",", ",": "."}.get(args.decimal, "")
            self.notations = [Notation(args.decimal or ".", args.thousands or usual)]

    def _trimmed(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        texts = pc.utf8_trim_whitespace(texts)
        return pc.if_else(pc.is_in(texts, pa.array(self.missing)), None, texts)

    def _readings(
        self, texts: pa.ChunkedArray, notations: list[Notation]
    ) -> tuple[pa.ChunkedArray, dict[Notation, pa.ChunkedArray]]:
        """The cells without padding, and their numbers in each notation that fits them all."""
        plain = plain_numbers(texts)
        if plain is None:
            texts = self._trimmed(texts)
            plain = plain_numbers(texts)
        if plain is not None and (
            pa.types.is_integer(plain.type) or plain.null_count == len(plain)
        ):
            return texts, dict.fromkeys(notations, plain)
        readings = {}
        for notation in notations:
            if plain is not None and notation.decimal == ".":
                readings[notation] = plain
            elif all_match(texts, notation.pattern):
                readings[notation] = notation.read(texts)
        return texts, readings

    def _choose(
        self, texts: pa.ChunkedArray, readings: dict[Notation, pa.ChunkedArray], seen: set[Notation]
    ) -> pa.ChunkedArray | None:
        """The numbers in a column such as 1,234, or None if its mark is still in doubt."""
        first, *others = readings.values()
        if not others or first.equals(others[0]):
            return first
        has_points = pc.any(pc.match_substring(texts, ".")).as_py()
        if has_points and (self.sep == "," or (self.sep != ";" and COMMA not in seen)):
            return readings[POINT]
        return readings[next(iter(seen))] if len(seen) == 1 else None

    def _without_missing(self, numbers: pa.ChunkedArray) -> pa.ChunkedArray:
        """--na-values -99 also stands for -99.0."""
        codes = pd.to_numeric(pd.Series(self.args.na_values or []), errors="coerce").dropna()
        if codes.empty:
            return numbers
        return pc.if_else(to_series(numbers).astype(float).isin(codes).to_numpy(), None, numbers)

    def _numbers(self, name: str, texts: pa.ChunkedArray, numbers: pa.ChunkedArray) -> pd.Series:
        numbers = self._without_missing(numbers)
        if name not in self.needs.codes:
            return to_series(numbers)
        if self.args.na_values:
            texts = pc.if_else(numbers.is_valid(), texts, None)
        if name not in self.needs.values:
            return as_codes(texts, numbers, shown=name in (*(self.args.id or ()), self.args.unit))
        if clash := same_number(texts, numbers):
            raise InputError(
                f"Column {name!r} is used both as a number and as a code, but {clash[0]!r} and "
                f"{clash[1]!r} are one number and two codes. Write them alike, or compare the "
                "column with text in quotes."
            )
        return to_series(numbers)

    def _text(self, name: str, texts: pa.ChunkedArray) -> pd.Series:
        if name not in self.needs.texts:
            if all_match(texts, "(?i)^(true|false)$"):
                return to_series(pc.equal(pc.utf8_lower(texts), "true"))
            if name in self.needs.values:
                refuse_broken_numbers(name, texts, self.notations)
        elif name in self.needs.values - self.needs.strings:
            # `y ~ year` with `year != '2003'`: the evaluator compares whole numbers with such text.
            numbers = plain_numbers(texts)
            if numbers is not None and are_plain_integers(texts, numbers):
                return to_series(numbers)
        return to_series(texts) if self.args.exact_text else as_labels(name, texts)

    def frame(
        self, columns: dict[str, pa.ChunkedArray], with_points: Collection[str] = ()
    ) -> pd.DataFrame:
        """The columns in their types. One column's decimal mark settles another's doubt.

        `with_points` names the columns whose decimal mark is ours: a workbook's stored numbers.
        """
        read = {
            name: (self._trimmed(texts), {})
            if name in self.needs.texts
            else self._readings(texts, [POINT] if name in with_points else self.notations)
            for name, texts in columns.items()
        }
        seen = {
            next(iter(readings))
            for name, (texts, readings) in read.items()
            if len(readings) == 1 and name in self.needs.values
            if name not in with_points or plain_numbers(texts) is None
        }
        typed = {}
        for name, (texts, readings) in read.items():
            numbers = self._choose(texts, readings, seen) if readings else None
            if numbers is not None:
                typed[name] = self._numbers(name, texts, numbers)
            elif readings and name in self.needs.values:
                raise _ambiguous(name, texts)
            else:
                typed[name] = self._text(name, texts)
        return pd.DataFrame(typed, copy=False)


def _ambiguous(name: str, texts: pa.ChunkedArray) -> InputError:
    row = pc.index(pc.match_substring_regex(texts, "[.,]"), True).as_py()
    value = texts[row].as_py()
    mark, other = (".", ",") if "." in value else (",", ".")
    return InputError(
        f"In column {name!r}, row {row + 1:,}, the {mark!r} in {value} could mark decimals or "
        f"thousands. Say which, with --decimal {mark} or with --decimal {other} --thousands {mark}"
    )
