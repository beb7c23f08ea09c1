"""Fixed effects as fixest writes them, after a bar or in `absorb=`."""

import ast
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.errors import InputError
from zamrobust.formula.terms import is_categorical_call, quoted_name, tree_of
from zamrobust.formula.tokens import positions, split
from zamrobust.formula.translate import to_python
from zamrobust.sample import Sample

Effect = tuple[str, ...]
"""The columns whose combinations are the levels of one fixed effect."""


def _effect_column(text: str, columns: Collection[str]) -> str:
    code = to_python(text, columns)
    node = tree_of(code)
    if is_categorical_call(code) and isinstance(node, ast.Call) and node.args:
        node = node.args[0]
    name = quoted_name(node)
    if name is None:
        raise InputError(
            f"{text.strip()!r} is no fixed effect: write columns, as in 'firm + year^region'. "
            "Slopes that vary by group go among the regressors, as in 'C(firm):year'. For "
            "instruments use zr.iv."
        )
    return name


def parse_effects(text: str, columns: Collection[str]) -> tuple[Effect, ...]:
    """Fixed effects as fixest writes them: `firm + year^region`. A colon is a caret too."""
    terms = [] if text.strip() == "0" else split(text, "+")
    return tuple(tuple(_effect_column(it, columns) for it in split(t, "^", ":")) for t in terms)


def effects_named(given: Any, columns: Collection[Any]) -> tuple[Effect, ...]:
    """The effects in one entry of `absorb=`: a column, or text such as `"year^region"`."""
    if isinstance(given, str) and given not in columns and positions(given, "+", "^", ":"):
        return parse_effects(given, columns)
    return ((given,),)


def effect_column(effect: Effect, sample: Sample, role: str) -> pd.Series:
    """Each row's group. It is missing where any of the effect's columns is."""
    first, *others = (sample.groups(name, role) for name in effect)
    if not others:
        return first
    codes = pd.DataFrame({at: pd.factorize(it)[0] for at, it in enumerate([first, *others])})
    groups = codes.groupby(list(codes)).ngroup().mask(np.any(codes < 0, axis=1))
    return groups.set_axis(first.index).rename("^".join(effect))
