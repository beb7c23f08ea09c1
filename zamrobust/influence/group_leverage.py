"""Each group's leverage, and the fit without it (MacKinnon, Nielsen and Webb, 2023)."""

import numpy as np
import pandas as pd

from zamrobust._util.progress import progress
from zamrobust.arrays import Floats
from zamrobust.errors import DegenerateFitError, UnsupportedModelError
from zamrobust.models.base import Estimand, Estimate
from zamrobust.models.derived.wald import WaldSolution
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.left_out.each_unit import EachUnit
from zamrobust.models.linear.linear_model import LinearEstimand

STATISTICS = ("estimate", "se", "pvalue", "ci_low", "ci_high")


class _Known(Estimate):
    def __init__(self, estimate: float, variance: float, dof: float) -> None:
        self.estimate, self.variance, self.dof = float(estimate), float(variance), float(dof)


def statistics(solution: Estimate, level: float, null: float) -> tuple[float, ...]:
    se = np.nan if isinstance(solution, WaldSolution) else solution.reported_se
    return solution.estimate, se, solution.pvalue(null), *solution.conf_int(level)


def _hat_values(estimand: Estimand) -> Floats:
    """Missing where the model has none, or only rough ones."""
    unknown = np.full(estimand.nobs, np.nan)
    if isinstance(estimand, LinearEstimand) and len(estimand.model.factors) > 1:
        each = EachUnit(estimand.model, None)
        return each.leverage() if each.feasible else unknown
    hats = estimand.full.leverage(np.arange(estimand.nobs))
    return hats if hats.any() else unknown


def partial_leverage(estimand: Estimand) -> Floats:
    """Each row's share of the estimate's precision; missing where the model has none."""
    try:
        shares = estimand.full.per_row().shares
    except UnsupportedModelError:
        shares = np.zeros(estimand.nobs)
    return shares if shares.any() else shares + np.nan


def leave_each_out(
    estimand: Estimand, groups: Grouping, observed: Floats, known: Floats, level: float, null: float
) -> pd.DataFrame:
    """A row for each group, in the order of their codes. `observed` marks rows that have weight.

    `known` has each group's estimate, variance and degrees of freedom, or NaN to refit it.
    """
    refits = np.full((groups.count, len(STATISTICS)), np.nan)
    estimand.budget.require(groups.members, groups.count, "Leaving each out")
    each = progress("Leaving each out", groups.count, over=groups.members())
    for code, rows in enumerate(each):
        try:
            solution = estimand.solve(rows) if np.isnan(known[code]).any() else _Known(*known[code])
            refits[code] = statistics(solution, level, null)
        except DegenerateFitError:
            continue
    columns = {
        "rows": groups.sums(observed).astype(int),
        "leverage": groups.sums(_hat_values(estimand)),
        "partial_leverage": groups.sums(partial_leverage(estimand)),
    }
    return pd.DataFrame(columns | dict(zip(STATISTICS, refits.T, strict=True)))


def effective_clusters(shares: Floats) -> float:
    """The number of equal groups whose shares would be as concentrated as these."""
    return float(1 / np.square(shares).sum())
