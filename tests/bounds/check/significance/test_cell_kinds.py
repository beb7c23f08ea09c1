"""A cell is the model's own only if the model has that intercept."""

import numpy as np
import pytest
from support.t_statistics import Example

from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.significance.cell_kinds import CellKinds

ROWS = np.arange(60)


def kinds_of(codes, *controls):
    """Without a constant, so that only the given dummies are intercepts."""
    x, noise = np.random.default_rng(0).normal(size=(2, len(ROWS)))
    columns, weights = 1.0 * np.column_stack(controls), np.ones(len(ROWS))
    statistic = (
        Example(x + noise, x, None, columns, [], weights, "HC0", [], None).prepared().statistic
    )
    return CellKinds(statistic, statistic.geometry.refined(1 * codes))


@pytest.mark.parametrize(
    ("cell", "own"),
    [
        (ROWS < 10, True),
        (ROWS < 5, False),
        (ROWS < 15, False),
        (np.isin(ROWS, [*range(9), 20]), False),
        (ROWS >= 0, False),
    ],
    ids=["the dummy", "a part of it", "more", "as many rows", "all rows"],
)
def test_only_the_very_rows_of_a_dummy_are_an_own_cell(cell, own):
    kinds = kinds_of(cell, ROWS < 10)
    assert kinds.own.tolist() == [False, own]
    assert kinds.loose.tolist() == [False, not own]


def test_slopes_that_loose_cells_absorb_within_rounding_prove_nothing():
    kinds = kinds_of(ROWS < 10, (ROWS < 10) + 1e-7 * np.cos(ROWS))
    with pytest.raises(UnprovableError):
        kinds.leak  # noqa: B018
