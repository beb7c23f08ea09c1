"""The plan by which each partition builds its rows of one design matrix, and how it is learnt."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, stack_columns
from zamrobust.errors import UnsupportedModelError
from zamrobust.formula.categories import level_sizes
from zamrobust.formula.columns import as_numbers
from zamrobust.formula.expressions import Column, Compiler, columns_in, evaluate, evaluating
from zamrobust.formula.learnt_factors import (
    LearntFactor,
    Reading,
    complete_rows,
    matrices_of,
    specs_of,
)
from zamrobust.formula.parsed import Formula
from zamrobust.formula.refusals import require_finite, require_usable
from zamrobust.formula.subset import compiled_condition, is_true
from zamrobust.formula.terms import names_in, used_columns
from zamrobust.formula.translate import column_or_code
from zamrobust.partitioned.blocks import Block, Rows
from zamrobust.partitioned.column_types import changed_data, codes_in, conform, survey
from zamrobust.partitioned.dask_tasks import each, fold, gather
from zamrobust.partitioned.row_wise import PartitionedTable, require_row_wise
from zamrobust.sample import Sample


@dataclass(frozen=True, eq=False)
class Plan:
    """Column types, factor levels and transform states, in a form that can be sent to workers."""

    types: dict[str, Any]
    """The formula's columns."""
    weights: Any
    cluster: Any
    formula: Formula
    """Once the plan is made, its factors are learnt."""
    subset: tuple[str, Any] | None = None
    """The condition that selects rows, as text and as an expression."""
    cluster_labels: pd.Index | None = None
    excluded: Ints | None = None
    """Which columns of the instruments are not regressors."""

    @property
    def factors(self) -> dict[str, Any]:
        return {factor.name(): factor for factor in self.formula.factors}

    def frame(self, partition: pd.DataFrame) -> pd.DataFrame:
        roles = [name for name in (self.weights, self.cluster) if name is not None]
        frame = conform(self.types, roles, partition)
        if self.subset is None or not len(frame):
            return frame
        text, condition = self.subset
        with evaluating(text):
            return frame[is_true(evaluate(condition, frame), len(frame))]

    def _values(self, frame: pd.DataFrame) -> tuple[dict[str, Any], Bools]:
        """Each factor's values, and which rows are complete."""
        values = {name: it.values(frame) for name, it in self.factors.items() if len(frame)}
        keep = np.ones(len(frame), dtype=bool)
        if self.weights is not None and len(frame):
            keep = as_numbers(frame[self.weights], "weights") != 0
        others = (self.weights, self.cluster, *self.formula.removed)
        needed = [*values.values(), *(frame[name] for name in others if name is not None)]
        return values, complete_rows(needed, keep)

    def level_sizes(self, names: Sequence[str], partition: pd.DataFrame) -> list[Ints] | None:
        """How many complete rows each level of these factors has."""
        values, keep = self._values(self.frame(partition))
        return [level_sizes(values[it][keep]) for it in names] if values else None

    def _matrix(self, frame: pd.DataFrame, labels: pd.Index) -> tuple[Floats, pd.DataFrame]:
        """The design of the complete rows, and those rows."""
        specs = specs_of(self.formula)
        excluded = NO_ROWS if self.excluded is None else self.excluded
        names = [*specs[1].column_names, *(specs[2].column_names[at] for at in excluded)]
        names += specs[0].column_names
        values, keep = self._values(frame)
        if not keep.any():
            return np.empty((0, len(names))), frame[keep]
        outcome, regressors, *instruments = matrices_of(specs, values, keep)
        frame = frame if keep.all() else frame[keep]
        data = stack_columns(regressors, *(part[:, excluded] for part in instruments), outcome)
        require_finite(data, names, labels[frame.index])
        return data, frame

    def block(self, partition: pd.DataFrame) -> Block:
        data, frame = self._matrix(self.frame(partition), partition.index)
        weights = clusters = None
        if self.weights is not None:
            weights = as_numbers(frame[self.weights], "weights") if len(frame) else np.empty(0)
        if self.cluster_labels is not None:
            clusters = codes_in(self.cluster_labels, frame[self.cluster])
            if clusters is None:
                raise changed_data()
        places, fingerprint = frame.index.to_numpy(np.intp), len(partition)
        for array in (data.T, weights, clusters, places):
            if array is not None and array.size:
                fingerprint = zlib.crc32(np.ascontiguousarray(array).data, fingerprint)
        labels = partition.index.to_flat_index()
        labels = labels if len(places) == len(labels) else labels[places]
        return Block(Rows(data, weights, clusters), places, labels, len(partition), fingerprint)


def _distinct_clusters(plan: Plan, partition: pd.DataFrame) -> pd.Index:
    frame = plan.frame(partition)
    column = Sample(frame.index, frame).groups(plan.cluster, "cluster")
    return pd.Index(np.asarray(column.dropna().unique()))


def _union(parts: list[pd.Index]) -> pd.Index:
    first, *rest = [part for part in parts if len(part)] or parts
    return first.append(rest).unique()


def _summaries(factors: Sequence[LearntFactor], frame: pd.DataFrame) -> list[Reading]:
    return [it.summary(it.read(it.value(frame))) for it in factors] if len(frame) else []


def _learnt_factors(plan: Plan, compiler: Compiler, frames: Sequence[Any]) -> dict[str, Any]:
    factors, unsettled = {}, []
    for written in plan.formula.factors:
        factor = LearntFactor.of(written, compiler, written in plan.formula.outcome[0].factors)
        factors[factor.name()], expression = factor, factor.expression
        require_row_wise(expression, repr(factor.name()))
        if not columns_in(expression):
            raise UnsupportedModelError(f"{factor.name()!r} uses no column of the Dask frame.")
        kind = plan.types[expression.name] if isinstance(expression, Column) else None
        is_number = isinstance(kind, np.dtype) and kind.kind in "if" and not factor.in_c
        if factor.levels is None and not is_number:
            unsettled.append(factor)
    found = filter(None, gather(each(partial(_summaries, unsettled), frames if unsettled else [])))
    for factor, readings in zip(unsettled, zip(*found, strict=True), strict=False):
        factors[factor.name()] = factor.settled(readings, compiler.table.frame)
    return factors


def _has_zero_weight(name: Any, partition: pd.DataFrame) -> bool:
    return bool((Sample(partition.index, partition).column(name, "weights") == 0).any())


def _without_unused_levels(plan: Plan, partitions: Sequence[Any]) -> Plan:
    factors, is_selection = plan.factors, plan.subset is not None
    keeping = any(it.drops_unused(True) != it.drops_unused(is_selection) for it in factors.values())
    if keeping and plan.weights is not None:
        is_selection = any(gather(each(partial(_has_zero_weight, plan.weights), partitions)))
    dropping = [name for name, factor in factors.items() if factor.drops_unused(is_selection)]
    lazy = each(partial(plan.level_sizes, dropping), partitions if dropping else [])
    sizes = zip(*filter(None, gather(lazy)), strict=True)
    for name, parts in zip(dropping, sizes, strict=False):
        factors[name] = factors[name].with_only(np.sum(parts, axis=0))
    return replace(plan, formula=plan.formula.with_factors(factors))


def make_plan(
    formula: Formula,
    data: Any,
    weights: Any,
    cluster: Any,
    subset: str | None,
    scope: patsy.EvalEnvironment,
) -> tuple[Plan, list[Any], int]:
    """The plan, the lazy partitions of the columns that it needs, and their number of rows."""
    meta = data._meta
    variables = [*used_columns([term for part in formula.parts for term in part], meta)]
    tested = [] if subset is None else names_in(column_or_code(subset, meta.columns))
    variables = [it for it in dict.fromkeys([*variables, *tested, *formula.removed]) if it in meta]
    named = [("formula", name) for name in variables] + [("weights", weights), ("cluster", cluster)]
    for role, name in named:
        if name is not None:
            Sample(meta.index, meta).column(name, role)
    needed = dict.fromkeys(name for _, name in named if name in meta.columns)
    partitions = data[list(needed)].to_delayed()
    size, types = survey(partitions, variables) if variables else (0, {})
    plan = Plan(types, weights, cluster, formula)
    # The plan has no subset yet, so transforms learn from all rows.
    frames = each(plan.frame, partitions)
    table = PartitionedTable(meta, frames)
    factors = _learnt_factors(plan, Compiler(table, scope), frames)
    plan = replace(plan, formula=replace(formula.with_factors(factors), offset=None))
    if subset is not None:
        condition = compiled_condition(subset, table, scope)
        require_row_wise(condition, "the subset")
        plan = replace(plan, subset=(subset, condition))
    plan = _without_unused_levels(plan, partitions)
    if cluster is not None:
        labels = fold(each(partial(_distinct_clusters, plan), partitions), _union)
        plan = replace(plan, cluster_labels=labels)
    require_usable(specs_of(plan.formula), formula.text)
    return plan, partitions, size
