"""Compares the dropped rows with the rest of the sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools
from zamrobust.auditing import AuditResult
from zamrobust.errors import InputError
from zamrobust.models.base import kept_mask
from zamrobust.question.findings import Dropped
from zamrobust.report import wording

_MOST_LEVELS = 8
Comparison = Iterator[tuple[str, float, float]]


def count_rows(audit: AuditResult, dropped: Dropped) -> int:
    """The set's rows, less any of weight zero that left with their groups."""
    positions = dropped.positions
    return len(positions) if audit.observed is None else int(audit.observed[positions].sum())


def _levels(values: pd.Series, kept: Bools) -> Comparison:
    """The shares of the levels that are commonest among the dropped rows, then the rest."""
    codes, levels = pd.factorize(values)
    dropped, rest = (
        np.bincount(codes[side] + 1, minlength=len(levels) + 1)[1:] / side.sum()
        for side in (~kept, kept)
    )
    order = np.lexsort((-rest, -dropped))
    for at in order[:_MOST_LEVELS]:
        yield f"share = {levels[at]}", dropped[at], rest[at]
    if len(others := order[_MOST_LEVELS:]):
        yield "share of other levels", dropped[others].sum(), rest[others].sum()


def _compare(values: pd.Series, kept: Bools) -> Comparison:
    if values.dtype.kind not in "biuf":
        yield from _levels(values, kept)
    else:
        numbers = pd.Series(values.to_numpy(dtype=float, na_value=np.nan))
        dropped, rest = numbers[~kept].dropna(), numbers[kept].dropna()
        is_indicator = numbers.dropna().isin([0, 1]).all()
        for statistic in ("mean",) if is_indicator else ("mean", "median", "min", "max"):
            yield statistic, dropped.agg(statistic), rest.agg(statistic)
    missing = values.isna().to_numpy()
    if missing.any():
        yield "share missing", missing[~kept].mean(), missing[kept].mean()


def compare_dropped(audit: AuditResult, target: str, columns: Any) -> pd.DataFrame:
    finding, sample = audit[target], audit.sample
    if finding.n_drop is None:
        raise InputError(f"There are no rows for {target!r}: {wording.bracket(audit, finding)}.")
    if columns is None:
        columns = sample.variables or sample.frame().columns
    elif not pd.api.types.is_list_like(columns):
        columns = [columns]
    compared = [(name, sample.column(name, "columns")) for name in dict.fromkeys(columns)]
    observed = np.ones(audit.nobs, dtype=bool) if audit.observed is None else audit.observed
    kept = kept_mask(len(observed), finding.positions)[observed]
    records = [("rows", "count", float((~kept).sum()), float(kept.sum()))]
    records += [
        (name, *line) for name, values in compared for line in _compare(values[observed], kept)
    ]
    frame = pd.DataFrame(records, columns=["variable", "statistic", "dropped", "rest"])
    return frame.set_index(["variable", "statistic"])
