"""How far another library's numbers may be from ours before its fit is refused."""

import numpy as np

from zamrobust.hosts.base import Host
from zamrobust.models.algebra.qr import column_norms
from zamrobust.models.linear.linear_model import LinearModel

# These tolerances are in standard errors.
IRLS_WITHIN = 1e-3
"""IRLS stops on the deviance, and takes its errors from the iteration before the last."""
DEMEANED_WITHIN = 1e-4
"""Libraries remove several fixed effects by iteration, to a tolerance of their own."""
_LOOSEST = 1e-3
"""The widest gap that is put down to rounding."""


class NormalEquationsHost(Host):
    """For a library that inverts cross-products, which squares the condition number."""

    def _allow_for(self, model: LinearModel, least: float) -> float:
        """The tolerance for this design, in standard errors."""
        projection = model.whole.projection
        factor = projection.factor[:, :-1]
        if projection.recoding is not None:
            factor = factor @ np.linalg.inv(projection.recoding[:-1, :-1])
        condition = np.linalg.cond(factor / np.maximum(column_norms(factor), 1e-300))
        self._rounding = 1e-15 * condition**2
        return float(np.clip(self._rounding, least, _LOOSEST))

    def verify(self) -> None:
        """Skip the joint check if the design is ill-conditioned. Each audit checks its contrast."""
        if self._rounding < _LOOSEST:
            super().verify()
