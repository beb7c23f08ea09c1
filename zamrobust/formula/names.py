"""Finds coefficients by the names that the user wrote, and by those that R prints."""

import re
from collections.abc import Sequence
from itertools import permutations, product
from typing import Any

import patsy

from zamrobust.errors import InputError
from zamrobust.formula.terms import is_categorical_call
from zamrobust.formula.tokens import split

_SAME = [
    (r"""\bQ\((['"])(.*?)\1\)""", r"\2"),
    (r"[`\s]|\bnp\.", ""),
    (r"\*\*", "^"),
    ("'", '"'),
    (r"\b(C|as\.factor)\(", "factor("),
    (r"True\b|(?<==)T\b", "TRUE"),
    (r"False\b|(?<==)F\b", "FALSE"),
    (r"\.(L)inear\b|\.(Q)uadratic\b|\.(C)ubic\b", r".\1\2\3"),
]
_BASES = ("poly(", "bs(", "cr(", "cc(")
# An interaction of more factors has too many orders to try, and must be named in its own.
_MOST_REORDERED = 4


class _UnlikeR(str):
    """The name of a column that is another quantity than the one R prints under a like name."""


def _with_contrasts(subterm: Any) -> set[Any]:
    codings = subterm.contrast_matrices.items()
    return {factor for factor, it in codings if len(it.column_suffixes) < len(it.matrix)}


def _is_coded_as_in_r(term: patsy.Term, spec: Any, numeric: set[Any]) -> bool:
    """R gives a factor contrasts if the rest of its term is within an earlier term."""
    own, subterms, at = set(term.factors), spec.term_codings[term], spec.terms.index(term)
    if len(subterms) != 1 or set(subterms[0].factors) != own:
        return False
    lower = [set(it.factors) for it in spec.terms if len(it.factors) < len(own)]
    # patsy has reordered the terms with other numeric factors, so any of those may be earlier.
    earlier = lower + [
        set(it.factors)
        for place, it in enumerate(spec.terms)
        if len(it.factors) == len(own) and (place < at or (own ^ set(it.factors)) & numeric)
    ]
    in_r = {it for it in own - numeric if any(own - {it} <= other for other in earlier)}
    # Without an intercept, R gives the first categorical factor a dummy for every level.
    may_be_first = set() not in lower and all(other <= numeric for other in lower)
    return _with_contrasts(subterms[0]) == in_r and not (may_be_first and in_r)


def marked_names(names: Sequence[str], spec: Any) -> list[str]:
    """The names, in a form that tells `matching_names` where R codes an interaction otherwise."""
    if not isinstance(spec, patsy.DesignInfo) or not spec.factor_infos:
        return list(names)
    numeric = {factor for factor, info in spec.factor_infos.items() if info.type == "numerical"}
    unlike: set[str] = set()
    for term in spec.terms:
        own = set(term.factors)
        if len(own) < 2 or own <= numeric or _is_coded_as_in_r(term, spec, numeric):
            continue
        for other, span in spec.term_slices.items():
            factors = set(other.factors)
            # A term without contrasts holds the level from which the others are measured.
            is_base = not all(map(_with_contrasts, spec.term_codings[other]))
            if factors & numeric == own & numeric and (is_base or (factors & own) - numeric):
                unlike.update(spec.column_names[span])
    return [_UnlikeR(name) if name in unlike else name for name in names]


def _normal(text: str) -> str:
    for pattern, replacement in _SAME:
        text = re.sub(pattern, replacement, text)
    return text


def factors_of(name: str) -> list[tuple[str, str]]:
    """The code and bracketed suffix of each factor in a column's name, such as `g[T.b]:x`."""
    found = []
    for piece in re.split(r"(?<=\]):", name):
        *numeric, last = split(piece, ":")
        # A level that is an interval has brackets of its own.
        suffix = re.search(r"\[[^][]*\]$|\[(T\.)?[\[(].*\]$", last)
        code = last[: suffix.start()] if suffix else last
        found += [*((it, "") for it in numeric), (code, last[len(code) :])]
    return found


def _with_level(code: str, suffix: str) -> set[str]:
    level = suffix[1:-1].removeprefix("T.")
    if code.startswith(_BASES) and level.isdigit():
        level = str(int(level) + 1)
    return {code + suffix, code + level, code + re.sub(r"^(-?\d+)\.0$", r"\1", level)}


def _without_level(code: str, suffix: str) -> set[str]:
    """The names of a factor without its level: `C(g)[T.b]` is also `C(g)`, `factor(g)` and `g`."""
    stems = {code}
    while is_categorical_call(code) and code.endswith(")"):
        code, *options = split(code[code.index("(") + 1 : -1], ",")
        if options and not suffix.startswith("[T."):
            break
        stems |= {code, f"factor({code})"}
    return stems


def _orders(factors: list[set[str]]) -> set[str]:
    orders = permutations(factors) if len(factors) <= _MOST_REORDERED else [factors]
    return {":".join(words) for order in orders for words in product(*order)}


def spellings(name: str) -> set[str]:
    """The ways to write one coefficient: `factor(g)[T.b]:x` is also `x:factor(g)b`."""
    if name in ("Intercept", "const"):
        return {name, "(Intercept)"}
    return _orders([_with_level(*factor) for factor in factors_of(name)])


def matching_names(word: str, names: Sequence[str]) -> list[str]:
    """The coefficients that a word may mean, by the closest rule that finds any.

    The rules are: the exact name; another spelling, such as R's; a term without its levels, such
    as `treat` for `treat[T.True]`; and fixest's `fit_d` for an instrumented `d`.
    """
    if word in names:
        return [word]
    wanted = _normal(word)
    found = [name for name in names if wanted in map(_normal, spellings(name))]
    for name in found:
        own = _orders([{code + suffix} for code, suffix in factors_of(name)])
        if isinstance(name, _UnlikeR) and wanted not in map(_normal, own):
            raise InputError(
                f"R codes this formula's interaction otherwise, so its {word} is not the "
                f"coefficient {name!r}. Use the names in params, or add the main effects."
            )
    for name in [] if found else names:
        if wanted in map(_normal, _orders([_without_level(*it) for it in factors_of(name)])):
            found.append(name)
    return found or (matching_names(word[4:], names) if word.startswith("fit_") else [])
