"""The rows that `subset=` selects."""

from typing import Any

import numpy as np
import pandas as pd
import patsy

from zamrobust.arrays import Bools
from zamrobust.errors import InputError
from zamrobust.formula.columns import plain
from zamrobust.formula.expressions import Compiler, Table, evaluating
from zamrobust.formula.translate import column_or_code
from zamrobust.sample import Sample


def compiled_condition(text: str, table: Table, scope: patsy.EvalEnvironment) -> Any:
    with evaluating(text):
        return Compiler(table, scope, "subset").compile(column_or_code(text, table.frame.columns))


def is_true(values: Any, size: int) -> Bools:
    """Where a condition holds. Where it is missing, it does not."""
    column = plain(pd.Series(values if np.ndim(values) == 1 else []))
    if len(column) != size or not (column.dtype.kind == "b" or column.dropna().isin([0, 1]).all()):
        raise InputError(
            "subset must be true or false in each row, as in 'year > 2002'. For a list of labels, "
            "pass df.index.isin(labels)."
        )
    return np.asarray((column == 1).to_numpy(bool, na_value=False))


def no_row_selected() -> InputError:
    return InputError("subset selects no row that is complete.")


def selected_rows(subset: Any, table: Table, scope: patsy.EvalEnvironment) -> Bools:
    """From a condition, or a mask as a Series or array."""
    if isinstance(subset, str):
        with evaluating(subset):
            subset = table.whole(compiled_condition(subset, table, scope))
    if np.ndim(subset):
        subset = Sample(table.frame.index, table.frame).column(subset, "subset")
    selected = is_true(subset, len(table.frame))
    if not selected.any():
        raise no_row_selected()
    return selected
