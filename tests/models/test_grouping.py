"""A grouping's operations against loops over its groups."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from zamrobust.models.groups.grouping import Grouping


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=40))
def test_rows_sums_and_cross_products(values):
    groups, rng = Grouping(values), np.random.default_rng(0)
    matrix = rng.normal(size=(len(values), 3))
    members = [np.flatnonzero(np.array(values) == label) for label in groups.labels]
    assert [list(rows) for rows in groups.members()] == [list(rows) for rows in members]
    assert np.allclose(groups.sums(matrix), [matrix[rows].sum(axis=0) for rows in members])
    assert np.allclose(groups.grams(matrix), [matrix[rows].T @ matrix[rows] for rows in members])

    chosen = rng.permutation(groups.count)[: (groups.count + 1) // 2]
    rows, selected = groups.select(chosen)
    assert [list(rows[own]) for own in selected.members()] == [list(members[at]) for at in chosen]
    assert list(groups.rows_of(chosen)) == sorted(rows)


def test_the_same_partition_under_other_labels():
    groups = Grouping(["a", "b", "a", "c"])
    assert groups.same_as(Grouping([2, 0, 2, 1]))
    assert not groups.same_as(Grouping([0, 1, 1, 2]))
    assert not groups.same_as(Grouping([0, 1, 0, 1]))
