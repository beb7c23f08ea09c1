"""Recovers the user's row labels, which pyfixest discards."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools
from zamrobust.errors import InputError
from zamrobust.hosts.pyfixest.saturated_cohorts import DERIVED
from zamrobust.sample import Sample, snapshot


def subsample(results: Any, data: Any) -> Any:
    """The rows that `split=` or `fsplit=` gave this fit."""
    column, value = results._sample_split_var, results._sample_split_value
    if column is None:
        return data
    if data is None:
        raise InputError(
            "pyfixest numbers the rows of each split afresh, so these results cannot say which "
            "rows they used. Pass the frame that was fitted as data=."
        )
    frame = snapshot(data)
    if column not in frame.columns:
        raise InputError(f"The frame has no column {column!r}, by which the sample was split.")
    # The fit on all splits has a placeholder for its value.
    return frame[
        frame[column].isin([value]) if pd.api.types.is_scalar(value) else frame[column].notna()
    ]


def _same_values(given: pd.Series, fitted: pd.Series) -> bool:
    """Compare values but not types, which pyfixest may have converted."""
    if given.dtype.kind in "biuf" and fitted.dtype.kind in "biuf":
        one, other = (it.to_numpy(float, na_value=np.nan) for it in (given, fitted))
        return np.array_equal(one, other, equal_nan=True)
    (codes, values), (fitted_codes, fitted_values) = given.factorize(), fitted.factorize()
    return np.array_equal(codes, fitted_codes) and list(values) == list(fitted_values)


def sample_of(results: Any, data: Any) -> Sample:
    """The rows under their labels in `data`. Without it they are marked as unlabelled."""
    fitted, data = results._data, subsample(results, data)
    words = dict.fromkeys(re.findall(r"[\w.]+", results._fml))
    variables = tuple(word for word in words if word in fitted.columns)
    if data is None:
        # Bare positions would pass for labels in df.loc, and silently select the wrong rows.
        labels = pd.MultiIndex.from_product(
            [["unlabelled"], fitted.index], names=[None, "position"]
        )
        return Sample(labels, snapshot(fitted).set_axis(labels), None, variables)
    # The first count is of missing values and singletons, the second of separated rows.
    n_given = len(fitted) + len(results._na_index) + len(results.na_index)
    sample = Sample.locate(None, fitted.index.to_numpy(), n_given, data)
    given = sample.frame()
    variables = tuple(name for name in variables if name in given.columns)
    if results._method in ("twfe", "saturated"):
        variables = tuple(name for name in variables if name not in DERIVED)
    for name in variables:
        if not _same_values(given[name], fitted[name]):
            raise InputError(
                f"Column {name!r} of data= is not what pyfixest fitted. Pass the frame as it was "
                "then, with its rows in the same order."
            )
    return replace(sample, variables=variables)


def refitted_sample(sample: Sample, keep: Bools, refit: Any) -> Sample:
    """The kept rows, less those that pyfixest's refit has removed."""
    return sample.take(keep).take(np.isin(np.arange(keep.sum()), refit._data.index))
