"""Refuses a last row of sums or means, which would pass for the most influential observation."""

from pathlib import Path

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats
from zamrobust.errors import InputError

# Totals are often saved with three or four digits. Among few rows, a match may be chance.
_TOLERANCE = 1e-3
_FEWEST_ROWS = 5


def _ends_in_sum(values: Floats) -> bool:
    if np.count_nonzero(values) < _FEWEST_ROWS or not np.isfinite(values).all():
        return False
    return bool(values[-1] and np.isclose(values[-1], values[:-1].sum(), _TOLERANCE, 0))


def _ends_in_mean(values: Floats) -> bool:
    above = values[:-1]
    if len(above) < _FEWEST_ROWS or not np.isfinite(values).all():
        return False
    return bool(abs(values[-1] - above.mean()) < _TOLERANCE * above.std())


def refuse_totals(path: Path, frame: pd.DataFrame) -> None:
    numbers = [column.dropna() for _, column in frame.items() if column.dtype.kind in "if"]
    sums = [column for column in numbers if _ends_in_sum(column.to_numpy(float))]
    # One column of mixed signs may end in its own sum by chance, but hardly two.
    found = [("sum", it) for it in sums if len(sums) > 1 or it.abs().argmax() == len(it) - 1]
    if len(numbers) > 1 and all(_ends_in_mean(it.to_numpy(float)) for it in numbers):
        found.append(("mean", numbers[0]))
    for kind, column in found:
        row = column.index[-1]
        raise InputError(
            f"Row {row + 1:,} of {path} looks like a total: its {column.name!r} is the {kind} of "
            f"the rows above. Leave it out with --rows {row}, or keep it with --rows "
            f"{frame.index[-1] + 1}."
        )
