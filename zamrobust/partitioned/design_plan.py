"""The plan by which each partition builds its rows of one design matrix, and how it is learnt."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, stack_columns
from zamrobust.errors import UnsupportedModelError
from zamrobust.fitting.formula_options import Options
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
from zamrobust.formula.refusals import require_finite
from zamrobust.formula.subset import compiled_condition, is_true
from zamrobust.formula.terms import names_in, used_columns
from zamrobust.formula.translate import column_or_code
from zamrobust.hosts.weight_checks import require_weights
from zamrobust.partitioned.blocks import Block, Rows
from zamrobust.partitioned.column_types import changed_data, codes_in, conform, survey
from zamrobust.partitioned.dask_tasks import each, fold, gather
from zamrobust.partitioned.row_wise import PartitionedTable, require_row_wise
from zamrobust.sample import Sample


class _Census(NamedTuple):
    """What some rows hold, of the things that all partitions must agree on."""

    sizes: dict[str, Ints]
    """For each categorical factor, its levels' sizes in the complete rows, and in the others."""
    has_zero_weight: bool
    clusters: pd.Index

    @staticmethod
    def merged(parts: Sequence["_Census"]) -> "_Census":
        sizes, zeros, clusters = zip(*parts, strict=True)
        filled = [it for it in sizes if it] or sizes
        totals = {name: np.sum([it[name] for it in filled], axis=0) for name in filled[0]}
        first, *rest = [part for part in clusters if len(part)] or clusters
        return _Census(totals, any(zeros), first.append(rest).unique())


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
    pinned: dict[str, Bools] = field(default_factory=dict)
    """For each factor that can lose levels, those that stay because incomplete rows have them."""
    excluded: Ints = field(default_factory=lambda: NO_ROWS)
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

    def census(self, categorical: Sequence[str], partition: pd.DataFrame) -> _Census:
        frame, sizes, clusters = self.frame(partition), {}, pd.Index([])
        if categorical and len(frame):
            values, keep = self._values(frame)
            for name in categorical:
                sizes[name] = np.array([level_sizes(values[name][it]) for it in (keep, ~keep)])
        if self.cluster is not None:
            column = Sample(frame.index, frame).groups(self.cluster, "cluster")
            clusters = pd.Index(np.asarray(column.dropna().unique()))
        has_zero_weight = self.weights is not None and bool((frame[self.weights] == 0).any())
        return _Census(sizes, has_zero_weight, clusters)

    def block(self, partition: pd.DataFrame) -> Block:
        """The complete rows."""
        frame, specs = self.frame(partition), specs_of(self.formula)
        names = [*specs[1].column_names, *(specs[2].column_names[at] for at in self.excluded)]
        names += specs[0].column_names
        values, keep = self._values(frame)
        frame = frame if keep.all() else frame[keep]
        places, labels = frame.index.to_numpy(np.intp), partition.index.to_flat_index()
        labels = labels if len(places) == len(labels) else labels[places]
        data: Floats = np.empty((0, len(names)))
        weights: Floats | None = None if self.weights is None else np.empty(0)
        clusters, levels = None, np.empty((0, len(self.pinned)), np.int8)
        if len(frame):
            outcome, regressors, *instruments = matrices_of(specs, values, keep)
            data = stack_columns(regressors, *(it[:, self.excluded] for it in instruments), outcome)
            require_finite(data, names, labels)
            levels = np.array([values[name].codes[keep] for name in self.pinned]).T
            if self.weights is not None:
                weights = as_numbers(frame[self.weights], "weights")
                require_weights(weights, str(self.weights))
        if self.cluster_labels is not None:
            clusters = codes_in(self.cluster_labels, frame[self.cluster])
            if clusters is None:
                raise changed_data()
        fingerprint = len(partition)
        for array in (data.T, weights, clusters, places):
            if array is not None and array.size:
                fingerprint = zlib.crc32(np.ascontiguousarray(array).data, fingerprint)
        rows = Rows(data, weights, clusters, levels if self.pinned else None)
        return Block(rows, places, labels, len(partition), fingerprint)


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

    def summaries(frame: pd.DataFrame) -> list[Reading]:
        return [it.summary(it.read(it.value(frame))) for it in unsettled] if len(frame) else []

    found = filter(None, gather(each(summaries, frames if unsettled else [])))
    for factor, readings in zip(unsettled, zip(*found, strict=True), strict=False):
        factors[factor.name()] = factor.settled(readings, compiler.table.frame)
    return factors


def _with_census(plan: Plan, partitions: Sequence[Any]) -> Plan:
    """The plan with the clusters' labels, and without the levels that no fitted row has."""
    factors, pinned = plan.factors, {}
    categorical = [name for name, factor in factors.items() if factor.levels is not None]
    if not categorical and plan.cluster is None:
        return plan
    census = fold(each(lambda it: plan.census(categorical, it), partitions), _Census.merged)
    regressors = {it.name() for term in plan.formula.regressors for it in term.factors}
    for name, (complete, incomplete) in census.sizes.items():
        if factors[name].drops_unused(plan.subset is not None or census.has_zero_weight):
            factors[name] = factors[name].with_only(complete)
            incomplete = np.zeros(len(factors[name].levels))
        if name in regressors and factors[name].can_lose_levels:
            pinned[name] = incomplete > 0
    labels = None if plan.cluster is None else census.clusters
    formula = plan.formula.with_factors(factors)
    return replace(plan, formula=formula, cluster_labels=labels, pinned=pinned)


def make_plan(
    formula: Formula, data: Any, options: Options, scope: patsy.EvalEnvironment
) -> tuple[Plan, list[Any], int]:
    """The plan, the lazy partitions of the columns that it needs, and their number of rows."""
    meta, weights, cluster, subset = data._meta, options.weights, options.cluster, options.subset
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
    return _with_census(plan, partitions), partitions, size
