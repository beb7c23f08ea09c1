"""The estimation sample: its row labels, and a copy of the frame that it came from."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.errors import InputError

_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class _Unchanging(pd.DataFrame):
    """A snapshot that no user holds, so that its own snapshots can share its memory."""


def snapshot(data: Any) -> pd.DataFrame:
    """A pandas frame that later edits to `data` do not reach."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=not (_COPY_ON_WRITE or isinstance(data, _Unchanging)))
    if isinstance(data, Mapping):
        try:
            return pd.DataFrame(dict(data), copy=True)
        except ValueError as error:
            raise InputError(f"The data do not form a table: {error}") from None
    if hasattr(data, "to_pandas"):
        # Integers with missing values would otherwise turn into floats, and lose digits.
        frame = data.to_pandas(
            types_mapper=lambda kind: pd.ArrowDtype(kind) if str(kind).startswith("int") else None
        )
        frame.attrs["library"] = type(data).__module__.partition(".")[0]
        return frame
    raise InputError(f"The data must be a pandas or polars DataFrame, not {type(data).__name__}.")


def shared_snapshot(data: Any, earlier: pd.DataFrame | None) -> pd.DataFrame:
    """A snapshot for many fits to share. It is the `earlier` one if nothing has changed."""
    frame = snapshot(data)
    if _COPY_ON_WRITE and isinstance(data, pd.DataFrame):
        return frame
    if earlier is not None and frame.index.identical(earlier.index) and frame.equals(earlier):
        return earlier
    shared = _Unchanging(frame)
    shared.attrs = frame.attrs
    return shared


def suggestion(name: object, known: Iterable[object]) -> str:
    """A "Did you mean" sentence for an unknown name, or a list of the known names."""
    names = {str(candidate).lower(): str(candidate) for candidate in known}
    near = difflib.get_close_matches(str(name).lower(), names, n=3)
    if near:
        return f"Did you mean {' or '.join(repr(names[match]) for match in near)}?"
    listed = ", ".join(repr(known) for known in list(names.values())[:12])
    return f"There are: {listed}{', ...' if len(names) > 12 else '.'}"


def _recodes(column: Floats, values: Any) -> bool:
    """Whether the values are a function of the column, such as `1 - treat` or `y.clip(0)`."""
    distinct = pd.Series(values).groupby(column, dropna=False).nunique()
    # If no value repeats, even a shuffle is a function of the column.
    telling = 2 * len(distinct) <= len(values) or np.mean(column == values) > 0.5
    return bool(telling and distinct.max() == 1)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that were fitted. It lines the user's columns, Series and arrays up with them."""

    labels: pd.Index
    """The user's label of each row that was fitted."""
    source: pd.DataFrame | None = None
    """The frame that the rows came from, including any that were left out."""
    source_rows: Ints | None = None
    """Where the fitted rows are in `source`; None if they are all of it."""
    variables: tuple[str, ...] = ()
    """The columns of `source` that the model uses, the outcome first."""

    @classmethod
    def locate(
        cls,
        labels: pd.Index | None,
        positions: Ints,
        n_given: int,
        data: Any = None,
    ) -> "Sample":
        """The sample of a host that fitted these `positions` of the `n_given` rows it got.

        `labels` are the host's own, if it kept any. `data` is the user's frame, if known.
        """
        if data is None:
            return cls(pd.Index(positions) if labels is None else labels)
        source = snapshot(data)
        rows = None if len(positions) == n_given else positions
        by_position = None
        if len(source) == n_given:
            by_position = cls(source.index if rows is None else source.index[rows], source, rows)
            if labels is None or labels.equals(by_position.labels):
                return by_position
        if labels is not None and source.index.is_unique:
            rows = source.index.get_indexer(labels)
            if rows.min() >= 0:
                return cls(labels, source, rows)
        if by_position is None or not (labels is None or labels.equals(pd.Index(positions))):
            raise InputError(
                f"The frame ({len(source):,} rows) does not match the {n_given:,} rows that the "
                "model was given. Pass the frame that was fitted as data=."
            )
        return by_position

    def require_aligned(self, fitted: Iterable[tuple[Any, Any]]) -> "Sample":
        """Refuse a frame that holds the `fitted` columns' values, but in other rows.

        That happens when a frame is sorted after the fit and its index reset, so that its labels
        still match. A column that was recoded since the fit is no evidence, and is passed over.
        """
        if self.source is None:
            return self
        moved, names = [], self.source.columns.tolist()
        for name, values in fitted:
            if names.count(name) != 1 or (series := self.source[name]).dtype.kind not in "biuf":
                continue
            column = series.to_numpy(float, na_value=np.nan)
            own = column if self.source_rows is None else column[self.source_rows]
            if np.array_equal(own, values):
                # Only a column of mostly distinct values shows that no row has moved.
                if 2 * len(set(values[:100].tolist())) > len(values[:100]):
                    return self
            elif np.isin(values, column).all() and not _recodes(own, values):
                moved.append(name)
        if moved:
            raise InputError(
                f"The frame's rows are not those that were fitted: {moved[0]!r} has its values "
                "under other labels. Pass the frame as it was fitted, before any sorting."
            )
        return self

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_from_polars(self) -> bool:
        return self.source is not None and self.source.attrs.get("library") == "polars"

    def _fitted(self, values: Any) -> Any:
        return values if self.source_rows is None else values.iloc[self.source_rows]

    def _reordered(self) -> bool:
        """Whether the frame has just the fitted rows, but in another order."""
        if self.source is None or self.source_rows is None:
            return False
        return len(self.source) == len(self) and bool((np.diff(self.source_rows) < 0).any())

    def frame(self) -> pd.DataFrame:
        """The fitted rows of the user's frame."""
        if self.source is None:
            raise InputError("The results do not carry their frame. Use zr.wrap(results, data=df).")
        return self._fitted(self.source)

    def column(self, given: Any, role: str) -> pd.Series:
        """One value for each fitted row, from a column's name, a Series or an array."""
        if np.ndim(given) == 2 and np.shape(given)[1] == 1:
            is_frame = isinstance(given, pd.DataFrame) or hasattr(given, "to_pandas")
            only = snapshot(given).iloc[:, 0] if is_frame else np.asarray(given)[:, 0]
            # Other libraries' frames have no index to align by.
            given = only if isinstance(given, pd.DataFrame) else pd.Series(only).array
        if np.ndim(given) == 0:
            return self._named(given, role)
        if isinstance(given, pd.Series):
            return self._aligned(given, role)
        if np.ndim(given) != 1:
            raise InputError(f"{role} must be one column, not {np.ndim(given)}-dimensional.")
        values = pd.Series(given.to_pandas() if hasattr(given, "to_pandas") else given, name=role)
        if len(values) == len(self):
            if self._reordered():
                raise InputError(
                    f"{role} is an array, but data= is not in the order that was fitted. Pass a "
                    "column's name or a Series."
                )
            return values
        if self.source is not None and len(values) == len(self.source):
            return self._fitted(values)
        raise InputError(f"{role} has {len(values):,} values for {len(self):,} rows.")

    def groups(self, given: Any, role: str) -> pd.Series:
        """A column whose values name groups of rows."""
        column = self.column(given, role)
        if np.ndim(given) and self._is_misnamed(column):
            column = column.rename(f"{column.name} (recoded)")
        if column.dtype.kind == "f" and np.isinf(column.to_numpy(float, na_value=0)).any():
            raise InputError(f"{role} ({column.name}) has infinite values.")
        if column.dtype == object and infer_dtype(column) in ("mixed", "mixed-integer"):
            levels = pd.Index(column.dropna().unique()).map(str)
            if not levels.is_unique:
                raise InputError(
                    f"{role} ({column.name}) holds {levels[levels.duplicated()][0]} both as a "
                    "number and as text, which would be two groups. Convert it to one type."
                )
        return column

    def _is_misnamed(self, values: pd.Series) -> bool:
        """Whether they have a column's name but other values, as `df.firm + 1` does."""
        columns = [] if self.source is None else list(self.source.columns)
        if [*columns, *self.labels.names].count(values.name) == 0 or columns.count(values.name) > 1:
            return False
        (codes, levels), (own_codes, own_levels) = (
            pd.factorize(it) for it in (values, self._named(values.name, ""))
        )
        return not (np.array_equal(codes, own_codes) and list(levels) == list(own_levels))

    def _named(self, name: Any, role: str) -> pd.Series:
        columns = [] if self.source is None else list(self.source.columns)
        if columns.count(name) > 1:
            raise InputError(f"{role}: the data have more than one column named {name!r}.")
        if self.source is not None and name in columns:
            return self._fitted(self.source[name])
        if name in self.labels.names:
            return pd.Series(self.labels.get_level_values(name))
        if self.source is None:
            raise InputError(
                f"{role}={name!r} names a column, but the results do not carry their frame. "
                "Pass the values themselves, or use zr.wrap(results, data=df)."
            )
        raise InputError(f"{role}: there is no column {name!r}. {suggestion(name, columns)}")

    def _aligned(self, series: pd.Series, role: str) -> pd.Series:
        series = series.rename(role if series.name is None else series.name)
        if series.index.equals(self.labels):
            return series
        if self.source is not None and series.index.equals(self.source.index):
            return self._fitted(series)
        if not series.index.is_unique:
            raise InputError(
                f"{role} cannot be aligned: its index repeats labels and differs from the data's."
            )
        places = series.index.get_indexer(self.labels)
        if places.min() < 0:
            raise InputError(
                f"{role} is aligned by index, and has no value for the row labelled "
                f"{self.labels[np.argmin(places)]}. To match by position, pass an array."
            )
        return series.iloc[places]

    def take(self, keep: Bools) -> "Sample":
        if keep.all():
            return self
        rows = np.flatnonzero(keep) if self.source_rows is None else self.source_rows[keep]
        return replace(self, labels=self.labels[keep], source_rows=rows)
