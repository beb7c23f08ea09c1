"""The user's own name and labels for a fit's clusters or effects."""

from collections.abc import Iterator
from copy import copy

import pandas as pd

from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample

_NAMELESS = ("the cluster variable", "the fixed effects", "the effects")
_FIRST_ROWS = 200
"""Comparing these few rules out nearly every other column, without a pass over it."""


def column_of(clusters: Grouping) -> str | None:
    """None where the fitting library keeps only the codes."""
    return None if clusters.name in _NAMELESS else clusters.name.strip("'")


def fitted_columns(sample: Sample) -> Iterator[pd.Series]:
    labels = sample.labels
    for level in range(labels.nlevels):
        if labels.names[level] is not None:
            yield pd.Series(labels.get_level_values(level))
    if sample.source is not None:
        yield from (column for _, column in sample.frame().items())


def _same_groups(column: pd.Series, clusters: Grouping) -> Grouping | None:
    try:
        # Both are coded in the order of first appearance.
        if (pd.factorize(column.iloc[:_FIRST_ROWS])[0] != clusters.codes[:_FIRST_ROWS]).any():
            return None
    except TypeError:  # A column of lists names no groups.
        return None
    if column.isna().any():
        return None
    groups = Grouping(column, str(column.name))
    return groups if groups.same_as(clusters) else None


def _renamed(clusters: Grouping, name: str) -> Grouping:
    renamed = copy(clusters)
    renamed.name = name
    return renamed


def _is_measurement(labels: pd.Index) -> bool:
    """A state's area sets the states apart too, but it is no name for them."""
    return labels.dtype.kind == "f" and bool((labels.to_numpy(float) % 1).any())


def named_as_in(sample: Sample, clusters: Grouping, otherwise: str = "clusters") -> Grouping:
    """The same groups. Nameless ones take the name and labels of a column that forms them too.

    Of several such columns, prefer the one with the values that the fit was given, then a level of
    the index, then one of text. If that leaves a choice, the groups stay nameless.
    """
    if name := column_of(clusters):
        return _renamed(clusters, name)
    found = (_same_groups(column, clusters) for column in fitted_columns(sample))
    matches = list({groups.name: groups for groups in found if groups}.values())
    given = [it for it in matches if list(it.labels) == list(clusters.labels)]
    matches = given or [it for it in matches if not _is_measurement(it.labels)]
    matches = [it for it in matches if it.name in sample.labels.names] or matches
    matches = [it for it in matches if it.labels.dtype.kind == "O"] or matches
    return matches[0] if len(matches) == 1 else _renamed(clusters, otherwise)
