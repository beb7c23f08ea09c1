"""Which expressions give each row the same value in any partition.

Only operations known to work row by row are let through: `I(x - x.mean())`, run on each
partition, would quietly be another model.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.errors import UnsupportedModelError
from zamrobust.formula import functions, operators
from zamrobust.formula.expressions import OPERATORS, Call, Member, Table, columns_in, evaluate
from zamrobust.formula.stateful import Scan
from zamrobust.partitioned.dask_tasks import each, gather


def _methods(names: str, accessor: str = "") -> list[Member]:
    return [Member(accessor + name, is_method=True) for name in names.split()]


_DATE_PARTS = ("year", "quarter", "month", "day", "days", "dayofweek", "dayofyear", "hour")
_ROW_WISE: list[Any] = [
    *OPERATORS.values(),
    *functions.ROW_WISE.values(),
    *(functions.square, functions.between, operators.choose, operators.unless_missing),
    *(np.clip, np.round, np.nan_to_num, pd.notna),
    *_methods("abs clip fillna isna isnull notna notnull round"),
    *(Member(f"dt.{part}", is_method=False) for part in _DATE_PARTS),
]
# These compare each row with a table that is given whole.
_LOOKUPS: list[Any] = [
    *(operators.among, functions.astype, np.isin, np.digitize, pd.cut),
    *_methods("map"),
    *_methods("contains endswith len lower slice startswith strip upper", "str."),
]
_ACROSS_ROWS = {"method", "limit", "out", "inplace", "copy"}


def _refusal(call: Call) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{call.code!r} is not known to work row by row, so on a Dask frame its values could "
        "depend on the partitions. Compute it with Dask and add it as a column with assign(), "
        "or use center(), scale(), poly() or bs()."
    )


def require_row_wise(expression: Any, text: str = "a term") -> None:
    if not columns_in(expression):
        if hasattr(expression, "__dask_graph__") or np.ndim(expression) or callable(expression):
            raise UnsupportedModelError(
                f"With a Dask frame, a formula may use its columns and single values, and {text} "
                "uses something else. Add that as a column with assign()."
            )
    elif isinstance(expression, Call):
        function, operands = expression.function, [*expression.args, *expression.kwargs.values()]
        if function in _LOOKUPS:
            # A number of bins would be spread over each partition's own range.
            bins: Any = (*expression.args[1:], expression.kwargs.get("bins"))[0]
            is_known = not columns_in(*operands[1:]) and (function is not pd.cut or np.ndim(bins))
            operands = operands[:1]
        else:
            is_ufunc = isinstance(function, np.ufunc) and function.signature is None
            is_known = is_ufunc or expression.origin == "learnt" or function in _ROW_WISE
        if not is_known or not _ACROSS_ROWS.isdisjoint(expression.kwargs):
            raise _refusal(expression)
        for operand in operands:
            require_row_wise(operand, repr(expression.code) if expression.code else text)


class PartitionedTable(Table):
    """Lets transforms learn from lazy partitions. `frame` has their columns, and no rows."""

    def __init__(self, frame: pd.DataFrame, partitions: Sequence[Any]) -> None:
        super().__init__(frame)
        self._partitions = partitions

    def whole(self, expression: Any) -> Any:
        if columns_in(expression):
            is_call = isinstance(expression, Call)
            raise _refusal(expression if is_call else Call(str, (), code=expression.name))
        return evaluate(expression, {})

    def scan(self, expression: Any) -> Scan:
        require_row_wise(expression)

        def results(function: Callable[[Any], Any]) -> list[Any]:
            def applied(frame: pd.DataFrame) -> Any:
                return function(evaluate(expression, frame)) if len(frame) else None

            parts = gather(each(applied, self._partitions))
            return [part for part in parts if part is not None]

        return results
