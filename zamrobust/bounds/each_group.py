"""A linear fit's estimate and standard error without each group, from downdates."""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.enumeration.downdates import Downdates
from zamrobust.bounds.enumeration.screen import batch_size
from zamrobust.bounds.enumeration.screen_choice import Screens
from zamrobust.bounds.enumeration.screened_sets import LINEAR_OVERHEAD
from zamrobust.models.base import Estimand
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.units import Units


def without_each_group(estimand: Estimand, units: Units) -> Floats:
    """Each group's estimate, variance and degrees of freedom; NaN where it needs a refit."""
    count, refit_cost = units.count, estimand.cost + LINEAR_OVERHEAD
    if isinstance(estimand, LinearEstimand) and estimand.plain_errors:
        screen = Screens(estimand, units).of_kind(Downdates, count * refit_cost)
        if screen and (each := screen.update_cost(1) + screen.variance_cost()) < refit_cost:
            step, sets = batch_size(each, count), np.arange(count)[None]
            return np.vstack([screen.fits(sets[:, at : at + step]) for at in range(0, count, step)])
    return np.full((count, 3), np.nan)
