"""Factors that have learnt their state and their levels, and the design that patsy makes of them.

The steps are the same in memory and on a Dask frame: compile a factor, `read` its value in each
part of the rows, let it be `settled` by all readings, and leave out the levels that no complete
row has. patsy only chooses the columns of each term, and multiplies them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins
from pandas.api import types

from zamrobust._util.text_numbers import refuse_numbers_as_text
from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.errors import InputError
from zamrobust.formula import categories
from zamrobust.formula.columns import as_numbers, kind_of, numbers, plain
from zamrobust.formula.expressions import (
    Call,
    Column,
    Compiler,
    Table,
    columns_in,
    evaluate,
    evaluating,
)
from zamrobust.formula.functions import categorical
from zamrobust.formula.missing_values import missing_rows
from zamrobust.formula.parsed import Factor, Formula
from zamrobust.formula.refusals import MOST_LEVELS, require_few_levels
from zamrobust.formula.stateful import portable

Values = Any
"""A factor's value in each row: a matrix of floats, or a `pd.Categorical`."""
_BOX = type(patsy.builtins.C([]))
_DUMMIES = portable(None)


class Reading(NamedTuple):
    """A factor's values in some rows, with the levels that those rows have or declare."""

    values: Values
    is_declared: bool = False
    is_logical: bool = False


class _Evaluated(dict[str, Values]):
    """In place of the data, this hands patsy the value of each factor."""


@dataclass(frozen=True, eq=False)
class LearntFactor:
    """A factor with its levels and state fixed, so that new rows are coded as the fitted ones.

    It follows patsy's protocol for factors.
    """

    written: Factor
    expression: Any
    is_outcome: bool = False
    in_c: bool = False
    contrast: Callable[[], Any] = _DUMMIES
    levels: Sequence[Any] | None = None
    """None for numbers."""
    width: int = 1
    is_declared: bool = False
    """Whether the levels are given, and not found in the rows."""
    is_logical: bool = False
    unused: Sequence[Any] | None = None
    """The levels that were left out since no fitted row has them, or None if all are kept."""

    origin = None

    @classmethod
    def of(cls, written: Factor, compiler: Compiler, is_outcome: bool = False) -> "LearntFactor":
        with evaluating(written.name()):
            factor = cls(written, compiler.compile(written.code), is_outcome)
            call = factor.expression
            if isinstance(call, Call) and call.function is categorical:
                box = patsy.builtins.C(*call.args, **call.kwargs)
                options = map(compiler.table.whole, (box.contrast, box.levels))
                return factor.unboxed(box.data, categorical(None, *options))
        # R's ordered factors have polynomial contrasts, and factor() keeps them ordered.
        if written.code.startswith(("factor(", "as_factor(")) and isinstance(call, Call):
            call = call.args[0]
        ordered = compiler.table.frame.attrs.get("contrasts", ())
        if isinstance(call, Column) and call.name in ordered:
            return replace(factor, contrast=portable(patsy.Poly))
        return factor

    def unboxed(self, expression: Any, box: Any) -> "LearntFactor":
        """The factor with the options of patsy's `C(expression, ...)`."""
        factor = replace(self, expression=expression, in_c=True, contrast=portable(box.contrast))
        if box.levels is None:
            return factor
        return replace(factor, levels=pd.Index(list(box.levels)).tolist(), is_declared=True)

    @property
    def code(self) -> str:
        return self.written.code

    def name(self) -> str:
        return self.written.name()

    @property
    def _label(self) -> str:
        return self.expression.name if isinstance(self.expression, Column) else self.name()

    def value(self, columns: Any) -> Any:
        with evaluating(self.name()):
            return evaluate(self.expression, columns)

    def read(self, value: Any) -> Reading:
        if np.ndim(value) == 2 and np.shape(value)[1] == 1:
            value = np.asarray(value)[:, 0]
        if np.ndim(value) == 2:
            with evaluating(self.name()):
                return Reading(np.asarray(value, dtype=float))
        column = plain(value if isinstance(value, pd.Series) else pd.Series(value))
        kind, wants_levels = kind_of(column), self.in_c or self.levels is not None
        if kind == "numbers" and not wants_levels:
            return Reading(np.asarray(numbers(column), dtype=float)[:, None])
        column = column.rename(self._label)
        made_categories = kind == "categories" and not isinstance(self.expression, Column)
        if self.is_outcome and not (wants_levels or made_categories):
            return Reading(as_numbers(column, "The outcome")[:, None])
        if kind == "logicals":
            codes = np.nan_to_num(numbers(column), nan=-1).astype(np.int8)
            return Reading(categories.with_levels(codes, [False, True]), is_logical=True)
        return Reading(categories.categories_in(column), kind == "categories")

    def summary(self, reading: Reading) -> Reading:
        """The reading without its rows: its levels or width, which is all that `settled` needs."""
        if len(getattr(reading.values, "categories", ())) > MOST_LEVELS and self.levels is None:
            self._require_categories(reading.values.categories, reading.is_declared)
        return reading._replace(values=reading.values[:0].copy())

    def _require_categories(self, levels: pd.Index, is_declared: bool) -> None:
        label = self._label
        if not len(levels):
            raise InputError(f"{label!r} is missing in every row.")
        if not (self.in_c or is_declared):
            if types.infer_dtype(levels).startswith(("date", "time", "period")):
                raise InputError(
                    f"{label!r} holds dates. Write as.numeric({label}) for a trend in days, or "
                    f"C({label}) for a dummy for each date."
                )
            # Text of nothing but digits that a term has made is a code, such as a month.
            is_text = (isinstance(level, str) and not level.isdigit() for level in levels)
            if isinstance(self.expression, Column) or any(is_text):
                refuse_numbers_as_text(label, levels)
        require_few_levels(label, len(levels))

    def settled(self, readings: Sequence[Reading], frame: pd.DataFrame) -> "LearntFactor":
        """The factor with its levels or width. `frame` has the types that the user gave."""
        found = [it for it in readings if isinstance(it.values, pd.Categorical)]
        if self.levels is not None:
            return self
        if not found:
            width = readings[0].values.shape[1]
            return self if width == self.width else replace(self, width=width)
        levels = categories.merge_levels([it.values.categories for it in found], self._label)
        self._require_categories(levels, found[0].is_declared)
        if isinstance(self.expression, Column) and frame[self._label].dtype.kind in "iu":
            levels = categories.whole_levels(levels, self._label)
        # These calls take their levels from the rows, so a refit may find fewer.
        is_found = any(it in self.code for it in ("factor(", "astype", "Categorical("))
        is_declared, is_logical = found[0].is_declared and not is_found, found[0].is_logical
        return replace(self, levels=levels.tolist(), is_declared=is_declared, is_logical=is_logical)

    def coded(self, reading: Reading) -> Values:
        """The values with the shared levels. Those that were left out are missing."""
        found = reading.values
        if (self.levels is None) == isinstance(found, pd.Categorical):
            raise InputError(f"{self.name()!r} holds numbers in some rows and text in others.")
        if self.levels is None:
            return found
        codes = categories.codes_among([*self.levels, *(self.unused or ())], found)
        if (new := (codes < 0) & (found.codes >= 0)).any():
            raise InputError(f"{found[new.argmax()]!r} is not a level of {self.name()!r}.")
        return categories.with_levels(np.where(codes < len(self.levels), codes, -1), self.levels)

    def values(self, columns: Any) -> Values:
        return self.coded(self.read(self.value(columns)))

    def drops_unused(self, is_selection: bool) -> bool:
        """Whether levels that no fitted row has are left out, as in R.

        `C()` and logicals keep them, as in patsy, unless a subset or zero weights select the rows.
        """
        return self.levels is not None and (is_selection or not (self.in_c or self.is_logical))

    def with_only(self, sizes: Ints) -> "LearntFactor":
        """The factor with only those levels that have rows, given the size of each."""
        pairs = list(zip(self.levels or (), sizes > 0 if sizes.any() else sizes == 0, strict=True))
        used, unused = ([level for level, has in pairs if has == it] for it in (True, False))
        return replace(self, levels=used, unused=unused)

    @property
    def can_lose_levels(self) -> bool:
        """Whether the formula would build fewer columns once a level has lost its last row."""
        if self.levels is None or all(isinstance(it, bool | np.bool_) for it in self.levels):
            return False
        return self.unused is not None or not self.is_declared

    def _boxed(self, values: Values) -> Any:
        if self.levels is None:
            return values
        return patsy.builtins.C(values, self.contrast(), self.levels)

    def example(self) -> Any:
        """One row, from which patsy learns the factor's columns."""
        return self._boxed(np.zeros((1, self.width)) if self.levels is None else self.levels[:1])

    def memorize_passes_needed(self, state: Any, eval_env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        if isinstance(data, _Evaluated):
            return data[self.name()]
        return self._boxed(self.values(Table(data)))


def learnt_in_memory(
    written: Factor, compiler: Compiler, is_outcome: bool = False
) -> tuple[LearntFactor, Values]:
    """The factor, and its values in all rows of the compiler's table."""
    factor, table = LearntFactor.of(written, compiler, is_outcome), compiler.table
    value = factor.value(table)
    if isinstance(value, _BOX):
        # A function of the user's has called C().
        factor = factor.unboxed(Call(attrgetter("data"), (factor.expression,)), value)
        value = value.data
    index = value.index if isinstance(value, pd.Series | pd.DataFrame) else table.frame.index
    if np.shape(value)[:1] != (len(table.frame),) or not index.equals(table.frame.index):
        raise InputError(f"{factor.name()!r} does not give one value for each row of the frame.")
    reading = factor.read(value)
    if missing_rows(reading.values).all():
        empty = (name for name in columns_in(factor.expression) if table[name].isna().all())
        raise InputError(f"{next(empty, factor.name())!r} is missing in every row.")
    factor = factor.settled([reading], table.frame)
    return factor, factor.coded(reading)


def complete_rows(columns: Iterable[Any], keep: Bools) -> Bools:
    for column in columns:
        keep = keep & ~missing_rows(column)
    return keep


def specs_of(formula: Formula) -> list[patsy.DesignInfo]:
    """The columns of each part of a formula whose factors are learnt."""
    factors: list[Any] = formula.factors
    example = _Evaluated({it.name(): it.example() for it in factors})
    with evaluating(formula.text):
        scope = patsy.EvalEnvironment([])
        return list(patsy.design_matrix_builders(formula.parts, lambda: iter([example]), scope))


def matrices_of(
    specs: Sequence[patsy.DesignInfo], values: Mapping[str, Values], keep: Bools
) -> list[Floats]:
    """Each part's matrix in the kept rows, which are complete."""
    kept = _Evaluated(values if keep.all() else {name: it[keep] for name, it in values.items()})
    built = patsy.build_design_matrices(specs, kept, NA_action=patsy.NAAction(NA_types=[]))
    return [np.asarray(matrix) for matrix in built]
