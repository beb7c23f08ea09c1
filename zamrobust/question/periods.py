"""An event study's effect in one period: the cohorts' effects, weighted by their shares."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from zamrobust.arrays import Ints
from zamrobust.errors import ReproductionError
from zamrobust.models.base import Estimand
from zamrobust.models.derived.averages import RowAverage
from zamrobust.question.fitted import Fitted
from zamrobust.question.quantities import Quantity, derived_estimand


@dataclass(frozen=True, eq=False)
class PeriodEffect(Quantity):
    label: str
    columns: Ints
    """The cohorts' coefficients in this period."""
    cells: Ints
    """Each row's place in `columns`, or −1."""
    reported: float
    """The estimate in pyfixest's `aggregate()`, or NaN if it gives none."""
    tolerance: float
    """How far that may be off, in standard errors."""

    def estimand(self, fitted: Fitted) -> Estimand:
        columns, cells = self.columns, self.cells
        rows = np.flatnonzero(cells >= 0)
        dummies = sparse.csc_array(
            (np.ones(len(rows)), (rows, cells[rows])), (len(cells), len(columns))
        )
        estimand = derived_estimand(
            fitted,
            self.label,
            lambda: RowAverage(fitted.model, columns, dummies, 1.0 * (cells >= 0)),
            normal=True,
        )
        full = estimand.full
        if not abs(full.estimate - self.reported) <= self.tolerance * full.se:
            raise ReproductionError(
                f"The effect in {self.label} cannot be reproduced: pyfixest's aggregate() gives "
                f"{self.reported:.8g}, and the cohorts' shares give {full.estimate:.8g}. Its "
                "weights go wrong if a unit lacks the row of its first treated period, or if a "
                "cohort's coefficient was dropped as collinear. Leave such units out and fit again."
            )
        return estimand
