"""A dropped set as a condition in Stata, R or Python. It is true for the rows that stay."""

import keyword
import re
from collections.abc import Sequence
from typing import Any

from pandas.api.types import infer_dtype

from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError
from zamrobust.question.findings import Dropped
from zamrobust.question.selection import Clause, IdColumn, Value, select
from zamrobust.sample import suggestion

LANGUAGES = ("stata", "r", "python")
_WIDTH = 88
# Longer chains of "or" overflow the parsers.
_MOST_CLAUSES = 500
_R_RESERVED = re.compile(
    r"if|else|repeat|while|function|for|in|next|break|TRUE|FALSE|NULL|Inf|NaN|NA(_\w+_)?"
)
# Stata's limits: the values of one inlist(), the literals of one expression, and one command.
_INLIST_NUMBERS, _INLIST_STRINGS, _NUMBERS, _STRINGS, _CHARACTERS = 249, 9, 300, 512, 250_000
_STATA_SPECIAL = re.compile(r'([\x00-\x1f\x7f"$`\\])')


def _lines(literals: Sequence[str]) -> str:
    """A list, on several lines if it is long: R's console cuts long lines short."""
    lines = [""]
    for literal in literals:
        if lines[-1] and len(lines[-1]) + len(literal) > _WIDTH:
            lines.append("")
        lines[-1] += f"{literal}, "
    if len(lines) == 1:
        return lines[0][:-2]
    return "".join(f"\n    {line[:-1]}" for line in lines)[:-1] + "\n"


def _polars(column: IdColumn, values: list[Value], frame: str) -> str:
    """polars has no index, matches only values of one type, and filters out what is null."""
    if column.in_index:
        return f"pl.int_range(pl.len()).is_in([{_lines(list(map(repr, values)))}])"
    typed = map(float, values) if column.values.dtype.kind == "f" else values
    return f"{frame}[{column.name!r}].is_in([{_lines(list(map(repr, typed)))}]).fill_null(False)"


def _python(column: IdColumn, values: list[Value], frame: str) -> str:
    if column.is_from_polars:
        return _polars(column, values, frame)
    source = f"{frame}[{column.name!r}]"
    if column.in_index:
        source = f"{frame}.index" + f".get_level_values({column.name!r})" * (
            column.name is not None
        )
    return f"{source}.isin([{_lines(list(map(repr, values)))}])"


def _require_portable(column: IdColumn, values: list[Value], language: str) -> str:
    """The column's name, once its values are known to mean the same outside Python."""
    if column.name is None:
        raise InputError(f"{language} has no index. Pass id= a column that tells the rows apart.")
    if infer_dtype(column.values.dropna().astype(object)) in ("mixed", "mixed-integer"):
        raise InputError(f"{column.name} mixes text and numbers, which {language} cannot do.")
    for value in values:
        if "\0" in value if isinstance(value, str) else abs(value) > 2**53:
            raise InputError(
                f"{language} cannot hold the id {value!r} exactly. Store {column.name} as text."
            )
    return str(column.name)


def _has_two_spellings(value: Value) -> bool:
    """Whether R may write the number with an exponent, as it writes 400000 as 4e+05."""
    if isinstance(value, str) or not value:
        return False
    return value % 100_000 == 0 or not 1e-3 <= abs(value) < 1e15


def _r_literal(value: Value) -> str:
    if not isinstance(value, str):
        is_round = isinstance(value, int) and _has_two_spellings(value) and abs(value) < 2**31
        return str(value).upper() + "L" * is_round
    marked = re.sub(r'["\\]', r"\\\g<0>", value)
    return '"' + re.sub(r"[^ -~]", lambda char: f"\\U{{{ord(char[0]):x}}}", marked) + '"'


def _r(column: IdColumn, values: list[Value]) -> str:
    name = _require_portable(column, values, "R")
    if not re.fullmatch(r"[A-Za-z][\w.]*", name, re.ASCII) or _R_RESERVED.fullmatch(name):
        name = "`" + re.sub(r"[\x00-\x1f`\\]", lambda char: f"\\x{ord(char[0]):02x}", name) + "`"
    if any(map(_has_two_spellings, values)):
        # If the column is a factor or text in R, %in% would compare the spellings.
        name = f"as.numeric(as.vector({name}))"
    return f"{name} %in% c({_lines(list(map(_r_literal, values)))})"


def _stata_literal(value: Value) -> str:
    """Stata expands macros even within quotes, so their marks are spelled with char()."""
    if not isinstance(value, str):
        return repr(value + 0)
    pieces = enumerate(_STATA_SPECIAL.split(value))
    parts = [f"char({ord(piece)})" if at % 2 else f'"{piece}"' for at, piece in pieces if piece]
    return " + ".join(parts) or '""'


def _stata_search(name: str, column: IdColumn, values: list[Value]) -> str | None:
    """A search in one string, which holds any number of ids. None if that could mismatch."""
    present = column.values.dropna().astype(object)
    if isinstance(values[0], str):
        mark = next((m for m in "|~^@#" if not present.str.contains(m, regex=False).any()), None)
    else:
        mark, name = None if (present % 1).any() else "|", f'strofreal({name}, "%17.0f")'
    if mark is None:
        return None
    listed = mark.join(
        ["", *(str(one if isinstance(one, str) else int(one)) for one in values), ""]
    )
    return f'strpos({_stata_literal(listed)}, "{mark}" + {name} + "{mark}")'


def _stata(column: IdColumn, values: list[Value], compact: bool) -> str:
    name = _require_portable(column, values, "Stata")
    if not re.fullmatch(r"[^\W\d]\w{0,31}", name) or name in ("_n", "_N", "_pi", "_rc", "_cons"):
        raise InputError(f"{name!r} cannot be the name of a Stata variable. Rename it.")
    if compact and len(values) > 3 and (search := _stata_search(name, column, values)):
        return search
    step = _INLIST_STRINGS if isinstance(values[0], str) else _INLIST_NUMBERS
    literals = list(map(_stata_literal, values))
    calls = [
        f"inlist({name}, {', '.join(literals[at : at + step])})"
        for at in range(0, len(literals), step)
    ]
    return calls[0] if len(calls) == 1 else f"({' | '.join(calls)})"


def _negated(tests: list[list[str]], negation: str, gap: str) -> str:
    """Not any of the clauses. In all three languages, & binds more tightly than |."""
    text = f" |{gap}".join(" & ".join(clause) for clause in tests)
    alone = len(tests) == len(tests[0]) == 1 and "%in%" not in text
    return negation + (text if alone else f"({text})")


def _stata_condition(clauses: list[Clause]) -> str:
    for compact in (False, True):
        text = _negated([[_stata(*test, compact) for test in one] for one in clauses], "!", " ")
        bare, strings = re.subn(r'"[^"]*"', "", text)
        numbers = len(re.findall(r"(?<![\w.])\d[\d.]*(?:e[+-]\d+)?", bare))
        if numbers <= _NUMBERS and strings <= _STRINGS and len(text.encode()) <= _CHARACTERS:
            return text
    raise InputError(
        "This set is too long for one Stata expression. Merge on to_csv(rows=True) instead."
    )


def condition(clauses: list[Clause], language: str, frame: str) -> str:
    language = str(language).lower()
    if language not in LANGUAGES:
        raise InputError(f"There is no code for {language!r}. {suggestion(language, LANGUAGES)}")
    if len(clauses) > _MOST_CLAUSES:
        raise InputError("This set is too long to write with several id columns. Use a single id.")
    if language == "stata":
        return _stata_condition(clauses)
    if language == "r":
        return _negated([[_r(*test) for test in one] for one in clauses], "!", "\n    ")
    if not (isinstance(frame, str) and frame.isidentifier()) or keyword.iskeyword(frame):
        raise InputError(f"frame must be the name of a Python variable, not {frame!r}.")
    return _negated([[_python(*test, frame) for test in one] for one in clauses], "~", "\n    ")


def drop_condition(
    sets: Sequence[tuple[AuditResult, Dropped]], language: str, id: Any, frame: str
) -> str:
    """One condition that drops each audit's set. The `id` defaults to the unit, or the index."""
    if id is None:
        first = sets[0][0]
        id = first.unit or list(first.sample.labels.names)
    clauses = select([(audit.sample, dropped.positions) for audit, dropped in sets], id)
    return condition(clauses, language, frame)
