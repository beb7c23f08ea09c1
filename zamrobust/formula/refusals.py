"""The limits and errors that a formula has both in memory and on a Dask frame."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import patsy

from zamrobust.arrays import Floats
from zamrobust.errors import InputError, LimitError
from zamrobust.sample import suggestion

# Past these, a dense design takes minutes to solve or more than 4 GB to hold.
MOST_LEVELS = 5_000
MOST_COLUMNS = 10_000
MOST_ENTRIES = 500_000_000

_LAG = "x.groupby(id).shift(1), with the rows in order of time"
_SEVERAL = "one formula for each model"
_INSTEAD = {
    "as_character": "factor(x)",
    "cbind": "c(y1, y2) on the command line for several outcomes; for counts of successes and "
    "failures, fit their share with the trials as weights",
    "csw": _SEVERAL,
    "i": "factor(year):treat, with relevel(factor(year), ref = '2002') for a reference",
    "inlist": "x %in% c(1, 2)",
    "inrange": "x >= low & x <= high",
    "interaction": "factor(a):factor(b), or a^b after a bar",
    "l": _LAG,
    "lag": _LAG,
    "ln": "log(x)",
    "mi": "is.na(x)",
    "missing": "is.na(x)",
    "ns": "cr(x, df = 3, constraints = 'center') for a natural spline, in another basis",
    "ordered": "factor(x), or C(x, Poly) for R's polynomial contrasts",
    "sw": _SEVERAL,
}
"""What to write in place of the functions of R, fixest and Stata that formulas lack."""


def require_few_levels(name: object, count: int) -> None:
    if count > MOST_LEVELS:
        raise LimitError(
            f"{name!r} would become {count:,} dummies, and the limit is {MOST_LEVELS:,}. "
            f"If these are fixed effects, use absorb={name!r}."
        )


def require_usable(specs: Sequence[patsy.DesignInfo], text: str, rows_in_memory: int = 0) -> None:
    """Check the shape of the design before it is built."""
    outcome, regressors = specs[:2]
    is_number = all(info.type == "numerical" for info in outcome.factor_infos.values())
    if len(outcome.column_names) != 1 or not is_number:
        raise InputError(
            f"The outcome {outcome.term_names[0]!r} is not a number. For the codes of categories, "
            "use as.numeric()."
        )
    if not regressors.column_names:
        raise InputError(f"The formula {text!r} has no regressors.")
    width = sum(len(spec.column_names) for spec in specs)
    if width > MOST_COLUMNS or width * rows_in_memory > MOST_ENTRIES:
        rows = f"{rows_in_memory:,} rows and " if rows_in_memory else ""
        raise LimitError(
            f"The design would have {rows}{width:,} columns. The limits are {MOST_COLUMNS:,} "
            f"columns, and {MOST_ENTRIES:,} entries in memory. Use absorb= for fixed effects, or a "
            "Dask frame for more rows."
        )


def require_finite(matrix: Floats, names: Sequence[str], labels: pd.Index) -> None:
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(
            f"{names[column]!r} has infinite values, as in the row labelled {labels[row]}. Mend "
            "or remove such rows."
        )


def no_complete_row(variables: Iterable[str]) -> InputError:
    return InputError(
        "No row is complete: each lacks one of the model's variables, weights or groups "
        f"({', '.join(variables)})."
    )


def unknown_function(name: str, role: str) -> InputError:
    advice = "Compute the term beforehand, as a column"
    if name in _INSTEAD:
        advice = f"Write {_INSTEAD[name]}"
    elif callable(getattr(np, name, None)):
        advice = f"Write np.{name}(...)"
    written = re.sub(r"^(as|is)_", r"\1.", name)
    return InputError(f"The {role} has no function {written}. {advice}.")


def unknown_variable(name: str, frame: pd.DataFrame, role: str) -> InputError:
    if name in frame.index.names:
        return InputError(f"{name!r} is in the index. Make it a column with df.reset_index().")
    return InputError(
        f"The {role} uses {name!r}, which is neither a column nor a variable. "
        f"{suggestion(name, frame.columns)}"
    )
