"""The fit that users hold when their data are a Dask frame."""

from typing import Any

import numpy as np
import pandas as pd

from zamrobust.api.audits import Audit
from zamrobust.api.fit import Fit
from zamrobust.arrays import Floats, Ints
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.influence.scores import RowSet
from zamrobust.partitioned.blocks import Rows
from zamrobust.partitioned.column_types import changed_data
from zamrobust.partitioned.dask_host import PartitionedHost
from zamrobust.partitioned.row_numbers import rows_by_number
from zamrobust.question.findings import Dropped


class PartitionedFit(Fit):
    """A `Fit` whose rows stay in their partitions. It adds `lookup`.

    Each entry of a result's `rows` is a pair: the row's number in the whole frame, counted
    from zero, and its index label.
    """

    host: PartitionedHost

    def audit(self, param: Any = None, **options: Any) -> Any:
        """See `Fit.audit`. `unit=` and `certify=` are not supported."""
        if options.get("certify"):
            raise UnsupportedModelError(
                "certify=True is not supported on a Dask frame: the proofs need all rows at once."
            )
        return super().audit(param, **options)

    def drop(self, rows: Any) -> "PartitionedFit":
        """A fresh fit without some rows: a result such as `audit["sign"]`, or its `rows`."""
        positions = np.unique(self._positions(rows))
        if len(positions) == self.host.table.nobs:
            raise InputError("That would drop every row.")
        return PartitionedFit(self.host.without(positions), self._provenance.formula)

    def lookup(self, rows: Any) -> pd.DataFrame:
        """The rows of a result such as `audit["sign"]`, with all their columns, in pandas."""
        host, positions = self.host, self._positions(rows)
        specification, labels = host.specification, host.sample.labels[positions]
        found = rows_by_number(specification.data, labels.get_level_values("row").to_numpy())
        built = specification.plan.block(found).rows.data @ specification.recoding
        fitted = host.table.per_row(_transposed, positions).T
        rounding = 1e-10 * np.abs(fitted).max(axis=0, initial=0)
        if built.shape != fitted.shape or (np.abs(built - fitted) > rounding).any():
            raise changed_data()
        return found.set_axis(labels)

    def _positions(self, rows: Any) -> Ints:
        if isinstance(rows, Audit):
            raise InputError("Choose a target, as in audit['sign'].")
        if isinstance(rows, Dropped | RowSet):
            if rows.n_drop is None:
                raise InputError("No set was found for this target, so there are no rows.")
            rows = rows.rows
        if not isinstance(rows, pd.MultiIndex) or rows.names != ["row", "label"]:
            raise InputError(
                "Labels can repeat in a Dask frame. Pass a result of a Dask fit, such as "
                "audit['sign'], or some of its .rows."
            )
        table, wanted = self.host.table, rows.get_level_values("row").to_numpy()
        positions = table.locate(wanted)
        known = self.host.sample.labels[positions]
        places = known.get_level_values("row").get_indexer(wanted)
        if (places < 0).any() or not known[places].equals(rows):
            raise InputError("Some of these rows are not in this fit's estimation sample.")
        return np.asarray(positions[places])


def _transposed(rows: Rows) -> Floats:
    return rows.data.T
