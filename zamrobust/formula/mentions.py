"""The columns that a model mentions, for reading only those from a file."""

import keyword
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from zamrobust.formula.effects import effects_named
from zamrobust.formula.functions import PROVIDED
from zamrobust.formula.subset import condition_code
from zamrobust.formula.syntax import parse_iv, parse_plain
from zamrobust.formula.tokens import TOKEN
from zamrobust.formula.translate import GRAMMAR


class Mentions(NamedTuple):
    codes: tuple[str, ...]
    """The Python of each factor, the outcome first, and of the subset."""
    effects: tuple[str, ...]
    """The columns of the fixed effects, and others that are needed but not as numbers."""


def _possible_columns(text: str, header: Collection[str]) -> Iterator[str]:
    """Words that only a column could explain: keywords, and dotted names of unknown things."""
    for token in TOKEN.finditer(text):
        word, is_called = token[0], text[token.end() :].lstrip().startswith("(")
        prefixes = [word[:at] for at, letter in enumerate(word) if letter == "."]
        is_dotted = prefixes and re.match(r"[^\W\d]", word) and not is_called
        explained = any(prefix in header or prefix in PROVIDED for prefix in prefixes)
        if keyword.iskeyword(word) or (is_dotted and not explained):
            yield word


def mentions(
    formula: str,
    header: Collection[str],
    subset: str | None = None,
    absorb: Iterable[str] = (),
    is_iv: bool = False,
) -> Mentions:
    """What a formula, a subset and absorbed effects need from a file with this header.

    The header may lack columns, or be empty while it is still being looked for.
    """
    absorb = list(absorb)
    words = _possible_columns(" + ".join([formula, subset or "", *absorb]), header)
    known = dict.fromkeys([*header, *(word for word in words if word not in GRAMMAR)])
    parsed = (parse_iv if is_iv else parse_plain)(formula, known)
    codes = [factor.code for factor in parsed.factors]
    codes += [] if subset is None else [condition_code(subset, known)]
    effects = [
        *parsed.effects,
        parsed.removed,
        *(it for text in absorb for it in effects_named(text, known)),
    ]
    return Mentions(tuple(codes), tuple(dict.fromkeys(name for it in effects for name in it)))
