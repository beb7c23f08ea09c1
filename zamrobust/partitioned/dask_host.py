"""From a formula, a Dask frame and options to a fitted host."""

from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
import patsy
from scipy import sparse

from zamrobust.arrays import NO_ROWS, Bools, Ints
from zamrobust.errors import DegenerateFitError, InputError, UnsupportedModelError
from zamrobust.fitting.formula_options import Options
from zamrobust.fitting.least_squares_fits import split_instruments
from zamrobust.formula.learnt_factors import specs_of
from zamrobust.formula.names import marked_names
from zamrobust.formula.parsed import Formula
from zamrobust.formula.refusals import no_complete_row, require_usable
from zamrobust.formula.subset import no_row_selected
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.hosts.statsmodels.factor_coding import Coding, built_from
from zamrobust.models.algebra.projection import Layout
from zamrobust.models.algebra.qr import merge_triangles
from zamrobust.partitioned import block_sums
from zamrobust.partitioned.block_table import BlockTable
from zamrobust.partitioned.blocks import Block
from zamrobust.partitioned.dask_model import PartitionedModel
from zamrobust.partitioned.dask_tasks import each, on_cluster, persist
from zamrobust.partitioned.design_plan import Plan, make_plan
from zamrobust.partitioned.group_sizes import PartitionedGrouping, level_of
from zamrobust.partitioned.row_numbers import Labels, PartitionedSample
from zamrobust.results.coefficient_table import Coefficients, Estimates, Heading

_COV_TYPES = ("nonrobust", "HC0", "HC1", "cluster")
_MOST_LOCAL_ENTRIES = 50_000_000
"""Without workers that spill to disk, a larger design is built anew for each pass."""


@dataclass(frozen=True, eq=False)
class Specification:
    data: Any
    """The user's Dask frame."""
    plan: Plan
    options: Options
    outcome: str
    coding: Coding
    endogenous: Ints
    recoding: Any
    """The sparse matrix from the plan's columns to those that are left after earlier drops."""


def _merge_overviews(parts: list[list[Any]]) -> list[Any]:
    factors, *sizes = zip(*parts, strict=True)
    return [merge_triangles(list(factors)), *map(block_sums.add, sizes)]


def _results(model: PartitionedModel, outcome: str, names: list[str], options: CovOptions) -> Any:
    projection, rank = model.whole, model.whole.basis.rank
    (scale,), dof = model.covariance.adjust(model.nobs, rank, NO_ROWS)
    meat = model.meat(projection, NO_ROWS, projection.fitted, projection.residual)
    transform = projection.basis.transform
    facts = {
        "Model": "Least squares" if model.layout.instruments is None else "2SLS",
        "No. Observations": f"{model.nobs:,}",
        "Df Residuals": f"{model.nobs - rank:,}",
        "Covariance Type": options.cov_type,
    }
    if options.clusters:
        facts["No. Clusters"] = f"{options.clusters[0].count:,}"
    unidentified = [name for name, ok in zip(names, model.identified(), strict=True) if not ok]
    notes = [f"Not identified: {', '.join(unidentified)}."] if unidentified else []
    return Coefficients(
        Estimates(names, projection.coefficients, scale * transform @ meat @ transform.T, dof),
        Heading(outcome, facts, notes, "on a Dask frame"),
        nobs=model.nobs,
        df_resid=model.nobs - rank,
        cov_type=options.cov_type,
        use_t=options.use_t,
    )


class PartitionedHost(Host):
    model: PartitionedModel

    def __init__(self, specification: Specification, table: BlockTable) -> None:
        self.specification, self.table = specification, table
        spec, pinned = specs_of(specification.plan.formula)[1], specification.plan.pinned
        self.weights_column = specification.options.weights
        self.names = marked_names(specification.coding.names, spec)
        options, width = specification.options, len(self.names)
        coders: list[Any] = [partial(level_of, *pair) for pair in enumerate(pinned.values())]
        coders += [attrgetter("clusters")] * (options.cluster is not None)

        def overview(block: Block) -> list[Any]:
            sizes = (pd.Series(coder(block.rows)).value_counts(sort=False) for coder in coders)
            return [block_sums.factor_of(block), *sizes]

        factor, *sizes = table.reduce(overview, _merge_overviews)
        named = zip([*pinned, repr(options.cluster)], coders, sizes, strict=False)
        groupings = tuple(PartitionedGrouping(name, table, by, n) for name, by, n in named)
        self._levels = groupings[: len(pinned)]
        cov_options = options.covariance(groupings[len(pinned) :])
        layout = Layout.of(width, specification.endogenous, table.width - width - 1)
        if not factor[:, :width].any():
            raise DegenerateFitError("Every regressor is zero in every row.")
        covariance = cov_options.covariance(specification.coding.count(self._levels))
        self.model = PartitionedModel(table, layout, factor, covariance)
        self.sample = PartitionedSample(Labels(table))
        self.results = results = _results(
            self.model, specification.outcome, self.names, cov_options
        )
        self.reported = Reported.of(results.params, results.cov_params(), results.inference_dof)

    def refit(self, keep: Bools) -> "PartitionedHost":
        return self.without(np.flatnonzero(~keep))

    def without(self, dropped: Ints) -> "PartitionedHost":
        """A fresh fit of the other rows, with the columns that the formula would still build."""
        old = self.specification
        coding, recoding = old.coding.without(self._levels, dropped)
        endogenous = built_from(old.endogenous, recoding)
        others = sparse.identity(self.table.width - len(self.names))
        recoding = sparse.csc_array(sparse.block_diag([recoding, others]))
        new = replace(old, coding=coding, endogenous=endogenous, recoding=old.recoding @ recoding)
        return PartitionedHost(new, self.table.without(dropped, recoding))


def _column_name(given: Any, role: str) -> Any:
    if role == "cluster" and isinstance(given, list | tuple) and len(given) == 2:
        raise UnsupportedModelError("Two-way clustering is not supported on a Dask frame.")
    if role == "cluster" and isinstance(given, list | tuple) and len(given) == 1:
        given = given[0]
    if given is not None and not pd.api.types.is_scalar(given):
        raise UnsupportedModelError(
            f"On a Dask frame, {role} must be a column's name. Add the values with assign()."
        )
    return given


def _supported(formula: Formula, options: Options) -> Options:
    if options.absorb is not None or formula.effects:
        raise UnsupportedModelError(
            "absorb= is not supported on a Dask frame, nor are effects after a bar. Write them as "
            "C(...) terms."
        )
    cov_type = options.covariance().cov_type
    if cov_type not in _COV_TYPES:
        raise UnsupportedModelError(
            f"{cov_type} errors are not supported on a Dask frame. Use {', '.join(_COV_TYPES)}."
        )
    weights, cluster = (_column_name(getattr(options, it), it) for it in ("weights", "cluster"))
    return replace(options, weights=weights, cluster=cluster)


def _with_subset(data: Any, options: Options) -> tuple[Any, Options]:
    """A mask becomes a column and a condition on it, so it is read with its partition."""
    if options.subset is None or isinstance(options.subset, str):
        return data, options
    if not hasattr(options.subset, "__dask_graph__") or options.subset.ndim != 1:
        raise UnsupportedModelError(
            "On a Dask frame, subset must be a condition such as 'year > 2002', or a Dask Series."
        )
    return data.assign(**{"(subset)": options.subset}), replace(options, subset="(subset)")


def partitioned_host(
    formula: Formula, data: Any, options: Options, scope: patsy.EvalEnvironment
) -> PartitionedHost:
    # A Dask frame can be edited in place, and a copy costs nothing.
    data, options = _with_subset(data.copy(), _supported(formula, options))
    plan, partitions, size = make_plan(formula, data, options, scope)
    outcome, regressors, *instruments = specs = specs_of(plan.formula)
    require_usable(specs, formula.text)
    names, endogenous, excluded = list(regressors.column_names), NO_ROWS, NO_ROWS
    if instruments:
        endogenous, excluded = split_instruments(names, instruments[0].column_names)
    plan, width = replace(plan, excluded=excluded), len(names) + len(excluded) + 1
    blocks = each(plan.block, partitions)
    if on_cluster() or size * width <= _MOST_LOCAL_ENTRIES:
        blocks = persist(blocks)
    table = BlockTable(blocks, width)
    if not table.nobs and options.weights is not None:
        raise InputError("No row is complete, or every weight is zero in the rows that are.")
    if not table.nobs:
        raise no_complete_row(plan.types) if options.subset is None else no_row_selected()
    coding = Coding.of(regressors, {name: plan.factors[name].contrast() for name in plan.pinned})
    same, name = sparse.csc_array(sparse.identity(width)), outcome.column_names[0]
    specification = Specification(data, plan, options, name, coding, endogenous, same)
    return PartitionedHost(specification, table)
