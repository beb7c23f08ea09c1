"""From a formula, a frame and options to the arrays that any estimator fits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy

from zamrobust.arrays import Floats
from zamrobust.errors import InputError
from zamrobust.fitting.formula_options import Options, group_columns
from zamrobust.formula.columns import as_numbers
from zamrobust.formula.expressions import Compiler, Table
from zamrobust.formula.fixed_effects import effect_column
from zamrobust.formula.learnt_factors import LearntFactor, complete_rows
from zamrobust.formula.matrices import Matrices, build_matrices
from zamrobust.formula.names import marked_names
from zamrobust.formula.parsed import Formula
from zamrobust.formula.refusals import require_finite
from zamrobust.formula.subset import selected_rows
from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.hosts.statsmodels.named_design import Design
from zamrobust.hosts.weight_checks import require_weights
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample


def _with_intercept(formula: Formula) -> Formula:
    """With an intercept first, patsy codes factors as it would beside absorbed dummies."""
    parts = [[patsy.INTERCEPT, *(t for t in part if t.factors)] for part in formula.parts[1:]]
    return formula.with_parts([formula.outcome, *parts])


class Inputs(NamedTuple):
    """What a formula and its options give on the rows that are fitted."""

    design: Design
    matrices: Matrices
    outcome: Floats
    weights: Floats | None
    covariance: CovOptions
    effects: tuple[Grouping, ...]
    offset: Floats

    def slopes(self, formula: Formula) -> tuple[Design, Floats]:
        """The design and regressors without the intercept, which absorbed effects replace."""
        count = len(self.design.names)
        if count == 1:
            raise InputError(f"The formula {formula.text!r} has no regressors beside the effects.")
        return self.design.only(np.arange(count) > 0), self.matrices.arrays[1][:, 1:]


def prepare(
    formula: Formula, frame: pd.DataFrame, options: Options, scope: patsy.EvalEnvironment
) -> Inputs:
    if not len(frame):
        raise InputError("The data have no rows.")
    everyone, compiler = Sample(frame.index, frame), Compiler(Table(frame), scope)
    clusters = group_columns(everyone, options.cluster, "cluster")
    absorbed = [effect_column(it, everyone, "fixed effects") for it in formula.effects]
    absorbed += group_columns(everyone, options.absorb, "absorb")
    given = [] if options.weights is None else [everyone.column(options.weights, "weights")]
    removed = [everyone.column(name, "formula") for name in formula.removed]
    complete = complete_rows(clusters + absorbed + given + removed, np.ones(len(frame), dtype=bool))
    offset, learnt_offset = np.zeros(len(frame)), None
    if formula.offset is not None:
        learnt_offset = LearntFactor.of(formula.offset, compiler)
        offset += np.asarray(learnt_offset.value(compiler.table))
        complete &= ~np.isnan(offset)
    if options.subset is not None:
        complete &= selected_rows(options.subset, compiler.table, scope)
    is_selection, weights = options.subset is not None, None
    for column in given:
        # As in R and Stata, a row of weight zero is no observation.
        weights = as_numbers(column, "weights")
        if complete.any() and not weights[complete].any():
            require_weights(weights[complete], str(column.name))
        is_selection |= not weights.all()
        complete &= weights != 0
    if absorbed:
        formula = _with_intercept(formula)

    matrices = build_matrices(formula, compiler, complete, is_selection)
    (outcome,), spec, keep = matrices.specs[0].column_names, matrices.specs[1], matrices.keep
    names, text = marked_names(spec.column_names, spec), matrices.formula.for_statsmodels()
    design = Design(
        outcome, names, matrices.sample, text, spec, first_spec=spec, offset=learnt_offset
    )
    if isinstance(options.weights, str):
        design = replace(design, weights_column=options.weights)
    if formula.offset is not None:
        require_finite(offset[keep, None], [formula.offset.name()], matrices.sample.labels)
    if weights is not None:
        weights = require_weights(weights[keep], str(given[0].name))

    def groupings(columns: list[pd.Series]) -> tuple[Grouping, ...]:
        return tuple(Grouping(column[keep], repr(column.name)) for column in columns)

    covariance, values = options.covariance(groupings(clusters)), matrices.arrays[0][:, 0]
    return Inputs(design, matrices, values, weights, covariance, groupings(absorbed), offset[keep])
