"""The plan by which each partition builds its rows of one design matrix."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints, stack_columns
from zamrobust.formula.categories import level_sizes
from zamrobust.formula.columns import as_numbers
from zamrobust.formula.expressions import evaluate, evaluating
from zamrobust.formula.learnt import complete_rows, matrices_of, specs_of
from zamrobust.formula.parsed import Formula
from zamrobust.formula.refusals import require_finite
from zamrobust.formula.subset import is_true
from zamrobust.partitioned.blocks import Block, Rows
from zamrobust.partitioned.column_types import changed_data, codes_in, conform


@dataclass(frozen=True, eq=False)
class Plan:
    """Column types, factor levels and transform states, in a form that can be sent to workers."""

    types: dict[str, Any]
    """The formula's columns."""
    weights: Any
    cluster: Any
    formula: Formula
    """Once the plan is made, its factors are learnt."""
    subset: tuple[str, Any] | None = None
    """The condition that selects rows, as text and as an expression."""
    cluster_labels: pd.Index | None = None
    excluded: Ints | None = None
    """Which columns of the instruments are not regressors."""

    @property
    def factors(self) -> dict[str, Any]:
        return {factor.name(): factor for factor in self.formula.factors}

    def frame(self, partition: pd.DataFrame) -> pd.DataFrame:
        roles = [name for name in (self.weights, self.cluster) if name is not None]
        frame = conform(self.types, roles, partition)
        if self.subset is None or not len(frame):
            return frame
        text, condition = self.subset
        with evaluating(text):
            return frame[is_true(evaluate(condition, frame), len(frame))]

    def _values(self, frame: pd.DataFrame) -> tuple[dict[str, Any], Bools]:
        """Each factor's values, and which rows are complete."""
        values = {name: it.values(frame) for name, it in self.factors.items() if len(frame)}
        keep = np.ones(len(frame), dtype=bool)
        if self.weights is not None and len(frame):
            keep = as_numbers(frame[self.weights], "weights") != 0
        others = (self.weights, self.cluster, *self.formula.removed)
        needed = [*values.values(), *(frame[name] for name in others if name is not None)]
        return values, complete_rows(needed, keep)

    def level_sizes(self, names: Sequence[str], partition: pd.DataFrame) -> list[Ints] | None:
        """How many complete rows each level of these factors has."""
        values, keep = self._values(self.frame(partition))
        return [level_sizes(values[it][keep]) for it in names] if values else None

    def _matrix(self, frame: pd.DataFrame, labels: pd.Index) -> tuple[Floats, pd.DataFrame]:
        """The design of the complete rows, and those rows."""
        specs = specs_of(self.formula)
        excluded = NO_ROWS if self.excluded is None else self.excluded
        names = [*specs[1].column_names, *(specs[2].column_names[at] for at in excluded)]
        names += specs[0].column_names
        values, keep = self._values(frame)
        if not keep.any():
            return np.empty((0, len(names))), frame[keep]
        outcome, regressors, *instruments = matrices_of(specs, values, keep)
        frame = frame if keep.all() else frame[keep]
        data = stack_columns(regressors, *(part[:, excluded] for part in instruments), outcome)
        require_finite(data, names, labels[frame.index])
        return data, frame

    def block(self, partition: pd.DataFrame) -> Block:
        data, frame = self._matrix(self.frame(partition), partition.index)
        weights = clusters = None
        if self.weights is not None:
            weights = as_numbers(frame[self.weights], "weights") if len(frame) else np.empty(0)
        if self.cluster_labels is not None:
            clusters = codes_in(self.cluster_labels, frame[self.cluster])
            if clusters is None:
                raise changed_data()
        places, fingerprint = frame.index.to_numpy(np.intp), len(partition)
        for array in (data.T, weights, clusters, places):
            if array is not None and array.size:
                fingerprint = zlib.crc32(np.ascontiguousarray(array).data, fingerprint)
        labels = partition.index.to_flat_index()
        labels = labels if len(places) == len(labels) else labels[places]
        return Block(Rows(data, weights, clusters), places, labels, len(partition), fingerprint)
