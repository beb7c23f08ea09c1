"""Which columns the formulas and the options use, and as what."""

import ast
import builtins
import keyword
import re
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from zamrobust.cli.requested_models import RequestedModel
from zamrobust.cli.tables.needed_columns import Needs
from zamrobust.formula.fixed_effects import effects_named
from zamrobust.formula.functions import PROVIDED
from zamrobust.formula.syntax import parse_iv, parse_plain
from zamrobust.formula.terms import bound_names, quoted_name, variable_nodes
from zamrobust.formula.tokens import TOKEN
from zamrobust.formula.translate import GRAMMAR, column_or_code

_NOT_COLUMNS = {"T", "F", *PROVIDED, *dir(builtins)}
_FACTORS = {"C", "factor", "as_factor", "relevel"}
_CONVERSIONS = {"as_numeric", "to_numeric", "groupby"}
_COMPARISONS = {"isin", "eq", "ne", "map", "replace"}


def _has_text(nodes: Iterable[ast.AST]) -> bool:
    """Whether the nodes hold a string that is a value, and not the name of a column."""
    return any(
        isinstance(getattr(node, "value", None), str)
        or (quoted_name(node) is None and _has_text(ast.iter_child_nodes(node)))
        for node in nodes
    )


def _uses(node: ast.AST, needs: Needs) -> Iterator[tuple[ast.AST, set[str]]]:
    """The node's operands that are used as text, codes or dates, each with that set of `needs`."""
    match node:
        case ast.Compare(left, _, right) if _has_text([left, *right]):
            yield from ((operand, needs.texts) for operand in [left, *right])
        case ast.Attribute(column, "str"):
            yield column, needs.strings
        case ast.Attribute(column, "dt") | ast.Call(
            ast.Attribute(_, "to_datetime") | ast.Name("as_Date"), [column, *_]
        ):
            yield column, needs.dates
        case ast.Call(ast.Name("_among"), [column, *rest]) if _has_text(rest):
            yield column, needs.texts
        case ast.Call(ast.Attribute(column, method), rest) if method in _COMPARISONS:
            yield column, needs.texts if _has_text(rest) else needs.values
        case ast.Call(ast.Name(name), [column, *rest], keywords) if name in _FACTORS:
            levels = [*rest, *(it for it in keywords if it.arg != "labels")]
            yield column, needs.texts if _has_text(levels) else needs.codes
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [column, *_]) if (
            name in _CONVERSIONS
        ):
            yield column, needs.codes


def _add_code(needs: Needs, code: str) -> None:
    root = ast.parse(code.strip(), mode="eval").body
    uses = dict(use for node in ast.walk(root) for use in _uses(node, needs))
    not_columns = _NOT_COLUMNS | bound_names(root)
    for node, name in variable_nodes(root).items():
        is_unsure = isinstance(node, ast.Name) and node is not root and name in not_columns
        (needs.optional if is_unsure else needs.required).append(name)
        uses.get(node, needs.values).add(name)


def _possible_columns(text: str, header: Collection[str]) -> Iterator[str]:
    """Words such as `class` or `first.treat`, which parse only if they are taken for columns."""
    for token in TOKEN.finditer(text):
        word, is_called = token[0], text[token.end() :].lstrip().startswith("(")
        prefixes = [word[:at] for at, letter in enumerate(word) if letter == "."]
        is_dotted = prefixes and re.match(r"[^\W\d]", word) and not is_called
        explained = any(prefix in header or prefix in PROVIDED for prefix in prefixes)
        if (keyword.iskeyword(word) and word not in GRAMMAR) or (is_dotted and not explained):
            yield word


def needs_of(
    models: Iterable[RequestedModel], args: Namespace, header: Collection[str] = ()
) -> Needs:
    """What the models need of a file. Until its header is known, a dot stands for no column."""
    needs, absorb = Needs(), args.absorb or ()
    groups = [args.unit, *(args.cluster or ())]
    for model in models:
        text = " + ".join([model.formula, args.subset or "", *absorb])
        known = dict.fromkeys([*header, *_possible_columns(text, header)])
        formula = (parse_iv if model.kind == "iv" else parse_plain)(model.formula, known)
        for factor in formula.factors:
            _add_code(needs, factor.code)
        if args.subset is not None:
            _add_code(needs, column_or_code(args.subset, known))
        absorbed = (effect for entry in absorb for effect in effects_named(entry, known))
        groups += chain(*formula.effects, formula.removed, *absorbed)
    needs.required += filter(None, [args.weights, *groups])
    needs.values.update(filter(None, [args.weights]))
    needs.codes.update(filter(None, groups), needs.dates)
    needs.texts.update(needs.strings)
    return needs
