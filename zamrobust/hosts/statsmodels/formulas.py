"""From a formula, a frame and options to a fitted host."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from statsmodels.stats.sandwich_covariance import weights_bartlett

from zamrobust._util.options import require_numbers, require_switches
from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.formula.columns import as_numbers
from zamrobust.formula.effects import effect_column, effects_named
from zamrobust.formula.expressions import Compiler, Table
from zamrobust.formula.learnt import LearntFactor, complete_rows
from zamrobust.formula.matrices import Matrices, build_matrices
from zamrobust.formula.names import marked_names
from zamrobust.formula.parsed import Formula
from zamrobust.formula.refusals import require_finite
from zamrobust.formula.subset import selected_rows
from zamrobust.hosts.base import Host
from zamrobust.hosts.statsmodels.covariance import CovOptions, canonical_cov_type
from zamrobust.hosts.statsmodels.design import Design
from zamrobust.hosts.statsmodels.huber import HUBER_COV_TYPES, fit_huber
from zamrobust.hosts.statsmodels.linear import fit_linear, require_weights, without_singletons
from zamrobust.models.grouping import Grouping
from zamrobust.sample import Sample, snapshot


@dataclass(frozen=True)
class Options:
    """The formula functions' keyword arguments."""

    weights: Any = None
    cov_type: str | None = None
    cluster: Any = None
    absorb: Any = None
    use_t: bool | None = None
    small_sample: bool = True
    maxlags: int | None = None
    subset: Any = None
    has_jackknife: bool = False
    """Whether the model that is fitted has CRV3 errors."""

    def __post_init__(self) -> None:
        require_switches(use_t=self.use_t, small_sample=self.small_sample)

    def covariance(self, clusters: tuple[Grouping, ...] = ()) -> CovOptions:
        """statsmodels' options, with its defaults for what was not given."""
        clustered = self.cluster is not None
        default = "cluster" if clustered else "nonrobust"
        cov_type = canonical_cov_type(default if self.cov_type is None else self.cov_type)
        if cov_type == "CRV3" and not self.has_jackknife:
            raise UnsupportedModelError(
                "CRV3 errors are available only for least squares in memory, without instruments. "
                "Leave cov_type out for ordinary clustered errors."
            )
        if clustered != (cov_type in ("cluster", "CRV3")):
            raise InputError(
                "cluster= goes with cov_type='cluster', its default, or 'CRV3', but cov_type is "
                f"{cov_type!r} {'with' if clustered else 'without'} cluster=."
            )
        if len(clusters) > 2:
            raise InputError(f"cluster takes one or two columns, not {len(clusters)}.")
        if not self.small_sample and cov_type not in ("cluster", "HC1"):
            raise InputError(
                "small_sample=False turns off the correction of clustered and HC1 errors. "
                f"cov_type={cov_type!r} has none to turn off."
            )
        use_t = cov_type in ("nonrobust", "CRV3") if self.use_t is None else self.use_t
        if cov_type != "HAC" and self.maxlags is None:
            cov_type = "HC0" if cov_type == "HC1" and not self.small_sample else cov_type
            return CovOptions(cov_type, use_t, clusters, self.small_sample)
        lags = self.maxlags
        is_count = isinstance(lags, int | np.integer) and not isinstance(lags, bool)
        if cov_type != "HAC" or lags is None or not is_count or lags < 0:
            raise InputError("cov_type='HAC' and maxlags=, a whole number of lags, go together.")
        return CovOptions(
            cov_type, use_t, use_correction=False, maxlags=lags, kernel=weights_bartlett
        )


def group_columns(sample: Sample, given: Any, role: str) -> list[pd.Series]:
    if given is None:
        return []
    if isinstance(given, pd.DataFrame):
        given = [column for _, column in given.items()]
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        given = list(given.T)
    elif not isinstance(given, list | tuple) or len(given) == len(sample):
        given = [given]
    if role == "cluster" and not given:
        raise InputError("cluster takes one or two columns, not 0.")
    known = () if sample.source is None else sample.source.columns
    return [effect_column(it, sample, role) for one in given for it in effects_named(one, known)]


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
    if formula.offset is not None:
        require_finite(offset[keep, None], [formula.offset.name()], matrices.sample.labels)
    if weights is not None:
        weights = require_weights(weights[keep], str(given[0].name))

    def groupings(columns: list[pd.Series]) -> tuple[Grouping, ...]:
        return tuple(Grouping(column[keep], repr(column.name)) for column in columns)

    covariance, values = options.covariance(groupings(clusters)), matrices.arrays[0][:, 0]
    return Inputs(design, matrices, values, weights, covariance, groupings(absorbed), offset[keep])


def split_instruments(regressors: list[str], instruments: list[str]) -> tuple[Ints, Ints]:
    """Which regressors are endogenous and which instruments are excluded, by their names."""
    endogenous = np.flatnonzero([name not in instruments for name in regressors])
    excluded = np.flatnonzero([name not in regressors for name in instruments])
    if not len(endogenous):
        raise InputError("Every regressor is also an instrument, so this is OLS. Use zr.ols.")
    if len(excluded) < len(endogenous):
        raise InputError(
            f"The model is under-identified: {len(excluded)} excluded instruments for "
            f"{len(endogenous)} endogenous regressors "
            f"({', '.join(regressors[at] for at in endogenous[:8])}). After '|', list the "
            "exogenous regressors again."
        )
    return endogenous, excluded


def linear_host(
    formula: Formula, data: Any, options: Options, scope: patsy.EvalEnvironment
) -> Host:
    options = replace(options, has_jackknife=formula.instruments is None)
    inputs = prepare(formula, snapshot(data), options, scope)
    design, matrices, outcome, weights, covariance, factors, _ = inputs
    regressors = matrices.arrays[1]
    endogenous, excluded = NO_ROWS, None
    if formula.instruments is not None:
        endogenous, columns = split_instruments(design.names, matrices.specs[2].column_names)
        excluded = matrices.arrays[2][:, columns]
    if not factors:
        design = design.coded(regressors, design.sample)
    elif len(design.names) == 1:
        raise InputError(f"The formula {formula.text!r} has no regressors beside the effects.")
    else:
        design = design.only(np.arange(len(design.names)) > 0)
        regressors, endogenous = regressors[:, 1:], endogenous - 1
        used = without_singletons(np.ones(len(outcome), dtype=bool), factors, covariance)
        if not used.all():
            design, covariance = design.subset(used)[0], covariance.take(used)
            outcome, regressors = outcome[used], regressors[used]
            weights, excluded = (None if it is None else it[used] for it in (weights, excluded))
            factors = tuple(factor.take(used) for factor in factors)
    return fit_linear(
        design,
        covariance,
        outcome,
        regressors,
        weights=weights,
        endogenous=endogenous,
        excluded=excluded,
        factors=factors,
    )


def _huber_options(options: Options) -> Options:
    """Huber's own errors (H1) are "nonrobust". They allow no weights, and no t distribution."""
    cov_type, weighted = options.cov_type, options.weights is not None
    if cov_type is None:
        cov_type = "cluster" if options.cluster is not None else "HC1" if weighted else "nonrobust"
    known = {name.lower(): name for name in ("nonrobust", *HUBER_COV_TYPES)} | {"h1": "nonrobust"}
    if (name := known.get(str(cov_type).lower())) is None:
        raise UnsupportedModelError(
            f"Huber regression has no {cov_type!r} errors. Choose one of nonrobust (Huber's H1), "
            f"{', '.join(HUBER_COV_TYPES)}."
        )
    if name == "nonrobust" and (weighted or options.use_t):
        raise InputError(
            f"Huber's classical errors do not go with {'weights' if weighted else 'use_t=True'}. "
            "Use cov_type='HC1', or cluster=."
        )
    return replace(options, cov_type=name)


def huber_host(
    formula: Formula, data: Any, tuning: float, options: Options, scope: patsy.EvalEnvironment
) -> Host:
    require_numbers(t=tuning)
    if not 0 < tuning < np.inf:
        raise InputError(f"Huber's t must be a positive number, not {tuning!r}.")
    if formula.effects:
        raise UnsupportedModelError("Huber regression cannot absorb effects. Write C(firm) terms.")
    options = _huber_options(options)
    inputs = prepare(formula, snapshot(data), options, scope)
    regressors = inputs.matrices.arrays[1]
    design = inputs.design.coded(regressors, inputs.design.sample)
    given = inputs.outcome, regressors, inputs.weights, float(tuning)
    return fit_huber(design, inputs.covariance, *given)
