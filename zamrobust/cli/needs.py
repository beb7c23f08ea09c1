"""Which columns the formulas and the options use, and as what."""

import ast
import builtins
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator

from zamrobust.cli.models import RequestedModel
from zamrobust.cli.tables.columns import Needs
from zamrobust.formula.functions import PROVIDED
from zamrobust.formula.mentions import mentions
from zamrobust.formula.terms import quoted_name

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
    """The operands that this step does not take as numbers, each with the set that it joins."""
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
    nodes = list(ast.walk(root))
    uses = dict(use for node in nodes for use in _uses(node, needs))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    bound: set[str | None] = {it.arg for it in nodes if isinstance(it, ast.arg)}
    bound |= {quoted_name(it.target) for it in nodes if isinstance(it, ast.comprehension)}
    for node in nodes:
        if node not in called and (name := quoted_name(node)) is not None:
            is_bare = isinstance(node, ast.Name) and node is not root
            unsure = is_bare and (name in _NOT_COLUMNS or name in bound)
            (needs.optional if unsure else needs.required).append(name)
            uses.get(node, needs.values).add(name)


def needs_of(
    models: Iterable[RequestedModel], args: Namespace, header: Collection[str] = ()
) -> Needs:
    """What the models need of a file. Without its header, a dot stands for no column."""
    needs = Needs()
    groups = [args.unit, *(args.cluster or ())]
    for model in models:
        found = mentions(model.formula, header, args.subset, args.absorb or (), model.kind == "iv")
        for code in found.codes:
            _add_code(needs, code)
        groups += found.effects
    needs.required += filter(None, [args.weights, *groups])
    needs.values.update(filter(None, [args.weights]))
    needs.codes.update(filter(None, groups), needs.dates)
    needs.texts.update(needs.strings)
    return needs
