"""The result that all four methods share, and the plot that compares them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zamrobust._util.options import require_count
from zamrobust.arrays import largest
from zamrobust.errors import InputError

_MOST_VECTOR_POINTS = 2_000
"""With more, error bars would hide the points, and a vector file would be slow to open."""


@dataclass(frozen=True, eq=False, repr=False)
class Values:
    """For each row or group, the quantity without it minus the quantity with it."""

    method: str
    quantity: str
    full: float
    """The quantity on the full sample."""
    values: pd.Series
    """On the user's index, or on the groups' labels."""
    errors: pd.Series | None = None
    """Monte Carlo standard errors, for the methods that sample."""
    unit: str | None = None
    n_fits: int = 0
    """The subsets that were tried."""
    n_failed: int = 0
    """Those of them that could not be fitted."""
    baseline: float | None = None
    """For Shapley values, the quantity of a coalition that has no fit."""
    min_rows: int | None = None

    def to_frame(self) -> pd.DataFrame:
        """A `value` column, and an `error` column if the method samples."""
        frame = self.values.to_frame()
        return frame if self.errors is None else frame.assign(error=self.errors.to_numpy())

    def top(self, count: int = 10) -> pd.DataFrame:
        """The values that are largest in size, after any that are missing."""
        require_count(count, "count")
        return self.to_frame().iloc[largest(self.values.abs().fillna(np.inf).to_numpy(), count)]

    def __repr__(self) -> str:
        units = "rows" if self.unit is None else f"groups of {self.unit}"
        lines = [
            f"Values of {len(self.values):,} {units} by {self.method}",
            f"Quantity: {self.quantity}, {self.full:.4g} on the full sample",
            "A positive value means that it is higher without them. The largest:",
            self.top(5).to_string(float_format="{:.4g}".format),
        ]
        if self.n_failed:
            lines.append(f"{self.n_failed:,} of {self.n_fits:,} subsets could not be fitted.")
        return "\n".join(lines)


def _scatter(axes: Any, reference: Values, other: Values) -> None:
    across, up = reference.values.to_numpy(), other.values.to_numpy()
    many = len(up) > _MOST_VECTOR_POINTS
    if other.errors is not None and not many:
        reach = 2 * other.errors.to_numpy()
        axes.vlines(across, up - reach, up + reach, color="0.8", linewidth=0.6, zorder=1)
    axes.plot(across, up, ".", markersize=4, color="#1f5c99", rasterized=many)
    ranks = pd.DataFrame({"across": across, "up": up}).corr("spearman").iloc[0, 1]
    axes.set_title(f"rank correlation {ranks:.2f}", fontsize="medium")
    axes.set(xlabel=reference.method, ylabel=other.method)
    axes.locator_params(nbins=4)
    axes.spines[["top", "right"]].set_visible(False)


def compare(reference: Values, *others: Values) -> Any:
    """A matplotlib figure of each of the others against the first, with bars of two errors."""
    import matplotlib.pyplot as plt

    if not others or not all(isinstance(one, Values) for one in (reference, *others)):
        raise InputError("compare takes two or more results of the valuation methods.")
    for other in others:
        if not other.values.index.equals(reference.values.index):
            raise InputError("These values are for different rows or groups.")
        if other.quantity != reference.quantity:
            raise InputError(
                f"These values are for different quantities: {reference.quantity!r} and "
                f"{other.quantity!r}."
            )
    size = (max(3.4 * len(others), 5), 3.4)
    figure, panels = plt.subplots(1, len(others), figsize=size, layout="constrained", squeeze=False)
    for axes, other in zip(panels[0], others, strict=True):
        _scatter(axes, reference, other)
    figure.suptitle(f"Values for {reference.quantity}", parse_math=False)
    return figure
