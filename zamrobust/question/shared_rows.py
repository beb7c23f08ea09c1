"""Numbers the rows or groups of several fits, whose samples may differ, in one list."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from zamrobust.arrays import Ints
from zamrobust.errors import InputError
from zamrobust.models.glm.likelihood import Likelihood
from zamrobust.question.findings import UnitName
from zamrobust.question.question import Question

# Two fits are compared on this many of the last rows that they share, and as many of the others.
_ROWS_COMPARED = 1_000
# A column that departs from every cycle this often does not recur in another sample by chance.
_FEWEST_BREAKS = 10


class Overlap(NamedTuple):
    labels: pd.Index
    """The labels of all the units that some fit uses."""
    ids: list[Ints]
    """For each fit, where its own units are among them."""


def _merged(keys: Sequence[pd.Index]) -> Overlap:
    if all(key.equals(keys[0]) for key in keys):
        return Overlap(keys[0], [np.arange(len(keys[0]))] * len(keys))
    if not all(key.is_unique for key in keys):
        raise InputError(
            "The fits have different samples, and their rows cannot be matched because labels "
            "repeat. Give the frame a unique index, and fit again."
        )
    numeric = [pd.api.types.is_numeric_dtype(np.asarray(key[:1])) for key in keys]
    if len({(key.nlevels, kind) for key, kind in zip(keys, numeric, strict=True)}) > 1:
        raise InputError(
            "The fits label their rows or groups in different ways, so they cannot be matched. "
            "Fit them all to one frame, and pass it as data= if the results lack it."
        )
    labels = keys[0].append(list(keys[1:])).unique()
    return Overlap(labels, [labels.get_indexer(key) for key in keys])


def _columns(question: Question, rows: Ints) -> pd.DataFrame:
    """These rows of the fit's frame or, if it has none, of the numbers that were fitted."""
    sample, model = question.sample, question.model
    if sample.source is not None:
        part = sample.source.iloc[rows if sample.source_rows is None else sample.source_rows[rows]]
        part = part.loc[:, ~part.columns.duplicated()].reset_index(drop=True)
        # A cell may hold a list or an array, which can be neither hashed nor compared.
        for name in part.columns[part.dtypes == "object"]:
            part[name] = part[name].map(str, na_action="ignore")
        return part
    if isinstance(model, Likelihood):
        return pd.DataFrame(np.column_stack([model.regressors[rows], model.rows.outcome[rows]]))
    return pd.DataFrame(model.data[rows] if hasattr(model, "data") else None)


def _is_irregular(column: pd.Series) -> bool:
    """Whether the values are neither sorted nor cyclic. Unrelated samples share those that are."""
    numbers = column.to_numpy(float, na_value=0) if column.dtype.kind in "biuf" else None
    steps = np.diff(pd.factorize(column)[0] if numbers is None else numbers)
    if numbers is not None and ((steps >= 0).all() or (steps <= 0).all()):
        return False
    lags = range(1, len(steps) // 2 + 1)
    breaks = (np.count_nonzero(~np.isclose(steps[lag:], steps[:-lag], atol=0)) for lag in lags)
    return bool(lags) and all(count >= min(_FEWEST_BREAKS, len(steps) / 4) for count in breaks)


def _same_rows(first: pd.DataFrame, second: pd.DataFrame, are_frames: bool) -> bool:
    """Whether the columns show these to be the same rows.

    They do if one frame is a part of the other. Otherwise some column, under any name, must agree
    in a way that cannot be chance. Up to half of two frames' columns may have been recoded.
    """

    def values(column: pd.Series) -> tuple[object, ...]:
        return tuple(column.astype(object).where(column.notna(), None))

    names = first.columns.intersection(second.columns) if are_frames else []
    agreeing = sum(
        first[it].equals(second[it]) or values(first[it]) == values(second[it]) for it in names
    )
    if 0 < agreeing == min(first.shape[1], second.shape[1]):
        return True
    if 2 * agreeing < len(names):
        return False
    others = [values(column) for _, column in second.items()]
    shared = (column for _, column in first.items() if values(column) in others)
    return any(_is_irregular(column.tail(_ROWS_COMPARED)) for column in shared)


def _compared(rows: Ints) -> Ints:
    """Rows from all over the sample, and then the last ones, which a missing row always shifts."""
    earlier = rows[:-_ROWS_COMPARED]
    return np.append(earlier[:: 1 + len(earlier) // _ROWS_COMPARED], rows[-_ROWS_COMPARED:])


def _require_same_rows(questions: Mapping[str, Question], overlap: Overlap) -> None:
    """Each fit is compared with those earlier ones that were the first to use its rows."""
    fits = [*zip(questions.items(), overlap.ids, strict=True)]
    first_user = np.full(len(overlap.labels), len(fits))
    for at, ((label, question), ids) in enumerate(fits):
        first_user[ids] = np.minimum(first_user[ids], at)
        for earlier in np.setdiff1d(first_user[ids], [at]):
            (other_label, other), other_ids = fits[earlier]
            _, *places = np.intersect1d(ids, other_ids, assume_unique=True, return_indices=True)
            ours, theirs = map(_compared, places)
            are_frames = question.sample.source is not None and other.sample.source is not None
            columns = _columns(question, ours), _columns(other, theirs)
            if not _same_rows(*columns, are_frames):
                raise InputError(
                    f"{other_label!r} and {label!r} may hold different rows under the same labels: "
                    "nothing in their data shows otherwise. Fit both to one frame, keep its index "
                    "when you take a subsample, and pass it as data= if the results lack it."
                )


def _rows(questions: Mapping[str, Question]) -> Overlap:
    samples = [question.sample for question in questions.values()]
    frames = [sample.source.index for sample in samples if sample.source is not None]
    if len(frames) == len(samples) and all(index.equals(frames[0]) for index in frames):
        # Positions in the one frame tell rows apart even where labels repeat.
        places = [sample.source_rows for sample in samples]
        everything = pd.RangeIndex(len(frames[0]))
        used, ids = _merged([everything if rows is None else pd.Index(rows) for rows in places])
        overlap = Overlap(frames[0][used], ids)
    else:
        overlap = _merged([sample.labels for sample in samples])
    _require_same_rows(questions, overlap)
    return overlap


def have_same_rows(first: Question, second: Question) -> bool:
    """Whether the fits' data show that they come from one frame."""
    ours, theirs = first.sample.source, second.sample.source
    if ours is not None and theirs is not None:
        # The usual case needs no copy: one frame, which may have gained columns between the fits.
        width = min(ours.shape[1], theirs.shape[1])
        if ours.iloc[:, :width].equals(theirs.iloc[:, :width]):
            return True
    try:
        overlap = _rows({"first": first, "second": second})
    except InputError:
        return False
    return len(overlap.labels) < sum(map(len, overlap.ids))


def overlap_of(questions: Mapping[str, Question]) -> Overlap:
    """Groups are matched by their labels, and rows by their places or labels in the frame."""
    groupings = [question.units.grouping for question in questions.values()]
    names = {grouping and grouping.name for grouping in groupings}
    if len(names) > 1:
        listed = ", ".join(sorted("rows" if name is None else repr(name) for name in names))
        raise InputError(f"A common set needs the same unit= in every audit, not {listed}.")
    if (name := names.pop()) is None:
        return _rows(questions)
    labels, ids = _merged([grouping.labels for grouping in groupings if grouping])
    return Overlap(labels.rename(UnitName(name)), ids)
