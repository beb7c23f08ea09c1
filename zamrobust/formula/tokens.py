"""The words of a formula, in R's spelling or Python's."""

import re
from functools import lru_cache

TOKEN = re.compile(
    r"""
    '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" | `[^`]+`
    | \.?\d[\w.]*(?:(?<=[eE])[-+]\d+)?
    | \.?[^\W\d][\w.]*
    | %in% | %/% | %% | \*\* | && | \|\| | != | \S
    """,
    re.VERBOSE,
)
OPERATORS = frozenset(["+", "-", "*", "/", ":", "**", "^", "~", "|", "(", ")", "[", "]"])


@lru_cache
def outside_calls(text: str) -> list[re.Match[str]]:
    """The tokens that are not part of a call's or subscript's brackets."""
    tokens, depth, follows_operator = [], 0, True
    for token in TOKEN.finditer(text):
        word = token[0]
        if word in ("(", "[", "{") and (depth or not follows_operator):
            depth += 1
        elif depth:
            depth -= word in (")", "]", "}")
        else:
            tokens.append(token)
            follows_operator = word in OPERATORS - {")", "]"}
    return tokens


def positions(text: str, *symbols: str) -> list[int]:
    """Where these symbols stand outside calls."""
    return [token.start() for token in outside_calls(text) if token[0] in symbols]


def split(text: str, *symbols: str) -> list[str]:
    """The pieces between these one-character symbols, where they are outside all brackets."""
    depth, cuts = 0, [-1]
    for token in TOKEN.finditer(text):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if not depth and token[0] in symbols:
            cuts.append(token.start())
    return [text[start + 1 : end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
