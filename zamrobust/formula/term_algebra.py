"""Reads the terms of a formula that has one tilde and no bar. patsy does the algebra."""

import re
from collections.abc import Collection, Sequence

import patsy

from zamrobust.errors import InputError
from zamrobust.formula.parsed import Factor, Term, patsys_terms
from zamrobust.formula.terms import names_in
from zamrobust.formula.tokens import OPERATORS, outside_calls, positions
from zamrobust.formula.translate import column_code, to_python

# patsy recurses once for each plus sign, so long sums are grouped.
_GROUP = 50


def _factor(text: str, columns: Collection[str]) -> Factor:
    """Python gets the name that patsy would give it, and R keeps the user's spelling."""
    code = to_python(text, columns)
    return Factor(code, text if code != text or re.search(r"\b(ifelse|factor)\(", text) else None)


def outcome_of(text: str, columns: Collection[str]) -> Term:
    """The left side. As in R, its minus, times, slash and caret are arithmetic."""
    if not text.strip() or (positions(text, "+", ":") and not positions(text, "-", "*", "/", "^")):
        raise InputError(f"The formula needs one outcome, as in 'y ~ x', not {text.strip()!r}.")
    return Term([_factor(text.strip(), columns)])


def _pieces(text: str) -> list[str]:
    """The operators, and the text of the factors between them."""
    pieces, start = [], 0
    for token in outside_calls(text):
        if token[0] in OPERATORS:
            pieces += [text[start : token.start()], token[0]]
            start = token.end()
    return [piece.strip() for piece in (*pieces, text[start:]) if piece.strip()]


def variables_of(text: str, columns: Collection[str]) -> set[str]:
    """The variables that a piece of a formula mentions."""
    pieces = (piece for piece in _pieces(text) if piece not in OPERATORS and piece != ".")
    return {name for piece in pieces for name in names_in(to_python(piece, columns))}


def _removes_intercept(words: Sequence[str]) -> bool:
    """As in R, the last 0 or 1 decides, at any depth. patsy overlooks the one in `x + -1`."""
    removes, is_subtracted, outer = False, False, [False]
    for before, word in zip(["(", *words], words, strict=False):
        if word in ("+", "-"):
            is_unary = before in OPERATORS and before != ")"
            is_subtracted = (is_subtracted if is_unary else outer[-1]) != (word == "-")
        elif word == "(":
            outer.append(is_subtracted)
        elif word == ")" and len(outer) > 1:
            is_subtracted = outer.pop()
        elif word in ("0", "1") and before != "**":
            removes = is_subtracted == (word == "1")
    return removes


def _refuse_stata_ranges(text: str, pieces: Sequence[str]) -> None:
    """R reads `x1-x9` as x1, without a term x9 that was never there."""
    for first, minus, last in zip(pieces, pieces[1:], pieces[2:], strict=False):
        if minus != "-" or "." in pieces or pieces.count(last) > 1:
            continue
        is_numbered = first.rstrip("0123456789") == last.rstrip("0123456789")
        if (
            (first + last).isidentifier()
            and last.isidentifier()
            and (is_numbered or f"{first}-{last}" in text)
        ):
            raise InputError(
                f"For Stata's range {first}-{last}, list the columns with + between them. In a "
                f"formula a minus removes a term, and I({first} - {last}) is a difference."
            )


def terms_of(text: str, columns: Collection[str], rest: Sequence[str] = ()) -> list[Term]:
    """The terms of a right side, in which a dot stands for the columns in `rest`."""
    factors: dict[Factor, str] = {}

    def placeholder(factor: Factor) -> str:
        return factors.setdefault(factor, f"f{len(factors)}")

    pieces, words = _pieces(text), []
    _refuse_stata_ranges(text, pieces)
    for before, piece in zip(["", *pieces], pieces, strict=False):
        if piece == "^" and before not in (")", "."):
            raise InputError(
                f"In {text.strip()!r}, ^ outside a function is no power. Write I({before}^2) for "
                "a square, or (a + b)^2 for interactions."
            )
        if re.match(r"[\w.]+##?[\w.]", piece):
            raise InputError(
                f"For Stata's {piece}, write a*b for ## and a:b for #, with factor(a) for i.a "
                "and a plain a for c.a."
            )
        if positions(piece, "%in%", "#"):
            raise InputError(
                f"{piece!r} cannot stand bare in a formula. Write a/b for nested factors, "
                "I(a %in% c(1, 2)) for a test, and no comments."
            )
        if piece == ".":
            names = [placeholder(Factor(column_code(name), _as_in_r(name))) for name in rest]
            groups = (names[at : at + _GROUP] for at in range(0, len(names), _GROUP))
            words.append("(" + ("+".join(f"({'+'.join(it)})" for it in groups) or "1") + ")")
        elif piece in OPERATORS or re.fullmatch(r"[\d.]+", piece):
            words.append("**" if piece == "^" else piece)
        else:
            words.append(placeholder(_factor(piece, columns)))
    if _removes_intercept(words):
        words.append("- 1")
    by_placeholder = {name: factor for factor, name in factors.items()}
    try:
        terms = patsys_terms("~ " + " ".join(words))
        return [Term([by_placeholder[it.code] for it in term.factors]) for term in terms]
    except (patsy.PatsyError, AssertionError, KeyError) as error:
        cause = getattr(error, "message", "an operator is missing")
        raise InputError(f"The formula cannot be read at {text.strip()!r}: {cause}") from None


def _as_in_r(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"
