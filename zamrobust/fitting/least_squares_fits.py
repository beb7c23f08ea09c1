"""`zr.ols` and `zr.iv` on a frame in memory."""

from dataclasses import replace
from typing import Any

import numpy as np
import patsy

from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.errors import InputError
from zamrobust.fitting.formula_inputs import prepare
from zamrobust.fitting.formula_options import Options
from zamrobust.formula.parsed import Formula
from zamrobust.hosts.base import Host
from zamrobust.hosts.statsmodels.cov_options import without_singletons
from zamrobust.hosts.statsmodels.ols_host import fit_linear
from zamrobust.sample import snapshot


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
    else:
        design, regressors = inputs.slopes(formula)
        endogenous = endogenous - 1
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
