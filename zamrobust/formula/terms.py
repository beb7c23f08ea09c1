"""The variables and categories that a formula's terms use."""

import ast
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pandas as pd
import patsy

from zamrobust._util.text_numbers import refuse_numbers_as_text

_CATEGORICAL = re.compile(r"(C|(as[._])?factor|relevel)\s*\(")


def is_categorical_call(code: str) -> bool:
    """Whether a factor asks for categories, with `C()` or one of R's functions."""
    return bool(_CATEGORICAL.match(code))


@lru_cache
def tree_of(code: str) -> ast.expr:
    """The syntax tree of one expression. It is shared, so it must not be changed."""
    return ast.parse(code.strip(), mode="eval").body


def quoted_name(node: ast.AST) -> str | None:
    """The variable that this node is, bare or as `Q("name")`."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
    return None


def variable_nodes(root: ast.AST) -> dict[ast.AST, str]:
    """Each node that is a variable, with its name. Functions that are called do not count."""
    nodes = list(ast.walk(root))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node: name for node in nodes if node not in called and (name := quoted_name(node))}


def names_in(code: str) -> list[str]:
    """The variables that one factor's Python mentions."""
    return list(variable_nodes(tree_of(code)).values())


def bound_names(root: ast.AST) -> set[str]:
    """The names that lambdas and comprehensions define for themselves."""
    nodes = list(ast.walk(root))
    stored = {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
    return stored | {it.arg for it in nodes if isinstance(it, ast.arg)}


def used_columns(terms: Any, frame: pd.DataFrame) -> tuple[str, ...]:
    """The frame's columns that these patsy terms mention, in order."""
    codes = (getattr(it, "code", None) or it.name() for term in terms for it in term.factors)
    names = (name for code in codes for name in names_in(code))
    return tuple(name for name in dict.fromkeys(names) if name in frame.columns)


def categories_of(spec: Any) -> dict[str, Sequence[Any]]:
    """The levels of each categorical factor. statsmodels' formula engine is patsy or formulaic."""
    if isinstance(spec, patsy.DesignInfo):
        infos = (spec.factor_infos or {}).items()
        return {key.name(): info.categories for key, info in infos if info.type == "categorical"}
    return {str(key): state.levels for key, state in getattr(spec, "factor_contrasts", {}).items()}


def require_real_categories(spec: Any, frame: pd.DataFrame | None) -> None:
    """Refuse dummies that the formula made, unasked, from numbers stored as text."""
    for name, levels in categories_of(spec).items():
        if is_categorical_call(name):
            continue
        name = name.strip("`")
        declared = frame is not None and name in frame and frame[name].dtype == "category"
        # Nothing but digits: such codes are what identifiers look like.
        if not declared and any(isinstance(text, str) and not text.isdigit() for text in levels):
            refuse_numbers_as_text(name, levels)
