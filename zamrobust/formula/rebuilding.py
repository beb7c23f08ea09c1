"""Builds a fit's columns and offset again, with some variables set to other values.

A fit that patsy coded brings its own factors and contrasts. Other libraries name a column after its
factors, which the evaluator then reads. A caller must check the columns against the fit's.
"""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from zamrobust.arrays import Floats
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.formula.categories import categories_in, codes_among
from zamrobust.formula.columns import plain
from zamrobust.formula.expressions import Compiler, Table
from zamrobust.formula.functions import FUNCTIONS
from zamrobust.formula.learnt_factors import LearntFactor
from zamrobust.formula.names import factors_of
from zamrobust.formula.parsed import Factor
from zamrobust.formula.terms import is_categorical_call, names_in, tree_of
from zamrobust.formula.tokens import split
from zamrobust.formula.translate import column_code, column_or_code
from zamrobust.sample import Sample

Piece = tuple[str, str | None]
"""A factor's text, and the suffix that names its level or its column."""

_KNOWN = {*FUNCTIONS, "I", "Q", "cr", "cc"}
_NUMPY = {"where", "clip", *(name for name, it in vars(np).items() if isinstance(it, np.ufunc))}


def _is_arithmetic(code: str) -> bool:
    """Whether the code only calls known functions. A name may be a file's heading, not code."""
    for node in ast.walk(tree_of(code)):
        match node:
            case ast.Attribute(ast.Name("np" | "numpy"), name) if name in _NUMPY:
                pass
            case ast.Call(ast.Name(name)) if name in _KNOWN:
                pass
            case ast.Call(ast.Attribute()):
                pass
            case ast.Attribute() | ast.Call() | ast.Lambda() | ast.comprehension():
                return False
    return True


def is_level(value: Any, text: str) -> bool:
    """Whether a level is printed as this text, by R or by Python."""
    if isinstance(value, bool | np.bool_):
        return text.lower() in (str(value).lower(), str(int(value)))
    return re.sub(r"\.0$", "", str(value)) == re.sub(r"\.0$", "", text)


class NamedColumns:
    """`spec` is the fit's patsy design, which knows its codings and the user's own functions."""

    def __init__(self, sample: Sample, spec: Any = None, offset: Any = None) -> None:
        self.sample, self._frame, self._offset = sample, sample.frame(), offset
        self._columns: dict[str, pd.Series] = {}
        self._learnt: dict[str, Callable[[Mapping[str, pd.Series]], Any]] = {}
        self._pieces: dict[str, list[Piece]] = {}
        """Each column of the spec, as a product."""
        self._codes: dict[Piece, tuple[Sequence[Any], Floats]] = {}
        """For each piece of a categorical factor of the spec, the levels and their numbers."""
        if isinstance(spec, patsy.DesignInfo) and spec.factor_infos:
            for subterm in chain(*spec.term_codings.values()):
                infos, codings = spec.factor_infos, subterm.contrast_matrices
                factors = [self._learn(infos[it], codings.get(it)) for it in subterm.factors]
                for pieces in product(*factors):
                    self._pieces[":".join(text + (end or "") for text, end in pieces)] = [*pieces]

    def _learn(self, info: patsy.FactorInfo, coding: Any) -> list[Piece]:
        """Notes how a factor of the spec is computed and coded, and gives its pieces."""
        factor, text, width = info.factor, info.factor.name(), info.num_columns
        is_ours = isinstance(factor, LearntFactor)
        self._learnt[text] = factor.value if is_ours else partial(factor.eval, info.state)
        if coding is None:
            return [(text, f"[{at}]" if width > 1 else None) for at in range(width)]
        for suffix, column in zip(coding.column_suffixes, coding.matrix.T, strict=True):
            self._codes[text, suffix] = info.categories, column
        return [(text, suffix) for suffix in coding.column_suffixes]

    @classmethod
    def of(cls, host: Any) -> "NamedColumns":
        design = getattr(host, "design", None)
        return cls(host.sample, *(getattr(design, it, None) for it in ("first_spec", "offset")))

    def variable(self, name: str) -> pd.Series:
        if name not in self._columns:
            self._columns[name] = plain(self.sample.column(name, "variable"))
        return self._columns[name]

    def pieces(self, name: str) -> list[Piece]:
        if name in self._pieces:
            return self._pieces[name]
        if name in self._frame.columns:
            return [(column_code(name), None)]
        # fixest writes a level as g::b.
        found = factors_of(re.sub(r"::([^:]*)", r"[\1]", name))
        return [(text, suffix or None) for text, suffix in found]

    def _code(self, text: str) -> str:
        """The Python of a factor, without the call that makes categories of it."""
        while is_categorical_call(text) and text.endswith(")"):
            text = split(text[text.index("(") + 1 : -1], ",")[0]
        return column_or_code(text, self._frame.columns)

    def variables(self, text: str) -> list[str]:
        try:
            return [name for name in names_in(self._code(text)) if name in self._frame.columns]
        except (InputError, SyntaxError):
            return []

    def bare(self, text: str) -> str | None:
        """The variable that the factor is, if it is no more than that."""
        names = self.variables(text)
        same = (column_code(names[0]), f"Q({names[0]!r})", f'Q("{names[0]}")') if names else ()
        return names[0] if names and self._code(text) in same else None

    def _function(self, text: str) -> Callable[[Mapping[str, pd.Series]], Any]:
        if text not in self._learnt:
            code, source = self._code(text), self.sample.source
            if source is None or not _is_arithmetic(code):
                raise ValueError("it calls a function that these results do not carry")
            compiler = Compiler(Table(source), patsy.EvalEnvironment([{"numpy": np}]))
            self._learnt[text] = LearntFactor.of(Factor(code, text), compiler).value
        return self._learnt[text]

    def _values(self, text: str, changed: Mapping[str, pd.Series]) -> Any:
        data = {name: changed.get(name, self.variable(name)) for name in self.variables(text)}
        if text not in self._learnt and (name := self.bare(text)) is not None:
            return data[name]
        try:
            with np.errstate(all="ignore"):
                return patsy.builtins.C(self._function(text)(data)).data
        except (patsy.PatsyError, ValueError, SyntaxError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            raise UnsupportedModelError(f"{text} cannot be computed again: {reason}.") from None

    def _piece(self, piece: Piece, changed: Mapping[str, pd.Series]) -> Floats:
        text, suffix = piece
        values = self._values(text, changed)
        if suffix is None:
            return np.asarray(values, dtype=float).reshape(-1)
        if piece in self._codes:
            levels, numbers = self._codes[piece]
            places = codes_among(levels, categories_in(pd.Series(values)))
            return np.asarray(np.append(numbers, np.nan)[places])
        level = suffix[1:-1].removeprefix("T.")
        if np.ndim(values) == 2:
            matrix = np.asarray(values, dtype=float)
            return matrix[:, min(int(level), matrix.shape[1] - 1) if level.isdigit() else 0]
        codes, levels = pd.factorize(pd.Series(values))
        return np.array([*(is_level(it, level) for it in levels), False], dtype=float)[codes]

    def matrix(self, names: Sequence[str], changed: Mapping[str, pd.Series]) -> Floats:
        """These columns on the fitted rows, with the `changed` variables in place of their own."""
        columns = np.ones((len(names), len(self.sample)))
        for column, name in zip(columns, names, strict=True):
            for piece in self.pieces(name):
                column *= self._piece(piece, changed)
        return columns.T

    def column_variables(self, name: str) -> list[str]:
        found = (it for text, _ in self.pieces(name) for it in self.variables(text))
        return list(dict.fromkeys(found))

    @property
    def offset_variables(self) -> list[str]:
        names = [] if self._offset is None else names_in(self._offset.code)
        return [name for name in names if name in self._frame.columns]

    def offset(self, changed: Mapping[str, pd.Series]) -> Floats:
        """The sum of the formula's `offset(...)` terms."""
        offset = np.zeros(len(self.sample))
        if self._offset is not None:
            data = {name: changed.get(name, self.variable(name)) for name in self.offset_variables}
            offset += np.asarray(self._offset.value(data))
        return offset
