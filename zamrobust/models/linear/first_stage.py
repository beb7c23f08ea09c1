"""The first stage of an IV fit: its slope and its strength.

The strength is the F statistic of the excluded instruments. With several endogenous regressors it
is Sanderson and Windmeijer's (2016) conditional F, which also notices instruments that move the
regressors strongly but not separately.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from zamrobust.arrays import Floats
from zamrobust.errors import DegenerateFitError
from zamrobust.models.algebra.projection import Layout, Projection
from zamrobust.models.algebra.qr import column_norms


class FirstStage(NamedTuple):
    """One endogenous regressor's first stage, as a regression on the same columns of data.

    The contrast weighs the instruments as the full sample does, so it is 1 there. Any other
    endogenous regressors are controls, and stay instrumented. A just-identified estimate is
    therefore infinite exactly where the contrast is zero.
    """

    layout: Layout
    contrast: Floats

    def refit(self, projection: Projection) -> Projection:
        """This regression on the rows that `projection` was fitted to."""
        return Projection(projection.factor, self.layout, projection.norms, projection.recoding)


def first_stages(whole: Projection) -> list[FirstStage]:
    """One for each endogenous regressor whose coefficient is identified."""
    factor, (regressors, instruments, _) = whole.factor, whole.layout
    if instruments is None:
        return []
    endogenous = np.setdiff1d(regressors, instruments)
    excluded = np.setdiff1d(instruments, regressors)
    stages = []
    for column in endogenous[whole.basis.identified()[endogenous]]:
        others, columns = endogenous[endogenous != column], instruments
        if len(others):
            # Each of the others takes the place of an instrument that moves it.
            slopes = whole.project(np.eye(factor.shape[1])[:, others])[excluded]
            order = qr(slopes.T * whole.norms[excluded], mode="r", pivoting=True)[1]
            columns = np.union1d(np.setdiff1d(instruments, excluded[order[: len(others)]]), others)
        partialled = factor @ whole.fitted @ whole.basis.transform[column]
        contrast = np.where(np.isin(columns, excluded), partialled @ factor[:, columns], 0)
        if whole.recoding is not None:
            own = np.isin(columns, excluded)
            recoding = whole.recoding[np.ix_(columns[own], columns[own])]
            contrast[own] = np.linalg.solve(recoding.T, contrast[own])
        layout = Layout(columns, instruments if len(others) else None, int(column))
        stages.append(FirstStage(layout, contrast))
    return stages


def first_stage_slope(whole: Projection, contrast: Floats, refit: Projection) -> float | None:
    """The slope in a refit. None unless the contrast is one endogenous regressor's coefficient.

    Only then is the estimate a reduced form divided by this slope.
    """
    for stage in first_stages(whole):
        if np.flatnonzero(contrast).tolist() == [stage.layout.outcome]:
            return float(stage.contrast @ stage.refit(refit).coefficients)
    return None


def weakest_first_stage(
    projection: Projection, meat: Callable[[Floats, Floats], Floats]
) -> float | None:
    """The smallest F over the endogenous regressors; None for OLS, and NaN if it is undefined.

    `meat(axes, residual)` takes recipes for orthonormal instruments and a first-stage
    residual, and gives the covariance of the instruments' coefficients.
    """
    factor, layout, norms = projection.factor, projection.layout, projection.norms
    if layout.instruments is None:
        return None
    if projection.basis.rank < projection.ranks[0]:
        return np.nan
    exogenous = np.intersect1d(layout.regressors, layout.instruments)
    endogenous = np.setdiff1d(layout.regressors, exogenous)
    controls = Projection(factor, Layout(exogenous, None, layout.outcome), norms).fitted
    instruments = projection.instrument_basis
    overlap = (factor @ instruments).T @ (factor @ controls)
    excluded = instruments @ np.linalg.svd(overlap)[0][:, controls.shape[1] :]
    restrictions = excluded.shape[1] - (projection.basis.rank - controls.shape[1]) + 1

    statistics = [np.inf]
    for column in endogenous:
        others = layout.regressors[layout.regressors != column]
        own = Projection(factor, Layout(others, layout.instruments, column), norms).residual
        unexplained = own - projection.project(own)
        # A regressor that the instruments fit exactly has no weakness to report.
        if column_norms(factor @ unexplained[:, None])[0] > 1e-10 * norms[column]:
            slopes = (factor @ excluded).T @ (factor @ own)
            try:
                precision = np.linalg.pinv(meat(excluded, unexplained), hermitian=True)
            except DegenerateFitError:
                return np.nan
            statistics.append(slopes @ precision @ slopes / restrictions)
    return float(min(statistics))
