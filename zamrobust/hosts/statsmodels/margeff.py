"""What statsmodels' `get_margeff` was asked, and what it gave."""

from typing import Any, NamedTuple

import numpy as np
from statsmodels.discrete.discrete_margins import DiscreteMargins

from zamrobust.errors import UnsupportedModelError

_PLACES = {"overall": "", "mean": " at the means", "median": " at the medians", "zero": " at zero"}


def is_margins(results: Any) -> bool:
    return type(results) is DiscreteMargins


class Margins(NamedTuple):
    at: str
    method: str
    dummies: tuple[int, ...]
    """The columns whose effect is the change from 0 to 1."""
    counts: tuple[int, ...]
    """The columns whose effect is half the change from one less to one more."""
    reported: dict[int, tuple[float, float]]
    """The effect and standard error of each column that is not constant."""

    @classmethod
    def of(cls, margins: Any) -> "Margins":
        at, method = (margins.margeff_options[name] for name in ("at", "method"))
        if at not in _PLACES:
            raise UnsupportedModelError(
                f"get_margeff(at={at!r}) gives an effect for each row, and no standard errors. "
                "Use at='overall' to audit their average."
            )
        dummies, counts = (
            () if it is None else tuple(it.tolist())
            for it in (margins.dummy_idx, margins.count_idx)
        )
        columns = np.flatnonzero(margins.results.model.exog.var(axis=0)).tolist()
        numbers = zip(margins.margeff, margins.margeff_se, strict=True)
        return cls(at, method, dummies, counts, dict(zip(columns, numbers, strict=True)))

    def repeat(self, results: Any) -> Any:
        """The same effects of another fit."""
        # get_margeff itself refuses an offset, which is how a refit holds the user's exposure.
        options = self.at, self.method, None, bool(self.dummies), bool(self.counts)
        return DiscreteMargins(results._results, options)

    def label(self, name: str) -> str:
        if (self.at, self.method) == ("overall", "dydx"):
            return f"AME of {name}"
        return f"{self.method[:2]}/{self.method[2:]} of {name}{_PLACES[self.at]}"
