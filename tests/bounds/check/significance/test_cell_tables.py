"""Every way of changing the cells is covered by a column of their tables."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.bounds.check.significance.cell_tables import CellTables
from zamrobust.bounds.check.significance.distance import Distance
from zamrobust.models.groups.partition import Partition

SUBSETS = np.array(list(product([False, True], repeat=9)))
ERROR = 1e-4


@pytest.mark.parametrize("seed", range(16))
def test_the_tables_against_every_set(seed):
    rng, rows, count = np.random.default_rng(seed), (9, 18)[seed % 2], (2, 3, 9)[seed % 3]
    units = Partition.by_label(rows, np.arange(rows) % 9)
    codes = rng.choice(4, rows, p=[0.05, 0.1, 0.25, 0.6]) if seed % 4 else np.ones(rows, dtype=int)
    cells = Cells(codes, rng.lognormal(0, 0.5, rows))
    moving = np.arange(cells.count) > 0
    kinds = SimpleNamespace(cells=cells, by_unit=cells.pieces(units), moving=moving)
    inside, costs = rng.permutation(9) < seed % 5 // 2, 3 * rng.lognormal(0, seed % 7 / 6, 9)
    distance = Distance(units, inside, costs, Branch(count))
    start = 1.0 - units.spread(inside)
    tables = CellTables(kinds, distance, start, ERROR)

    sets = SUBSETS[SUBSETS.sum(axis=1) <= count]
    kept, members = 1.0 * ~sets[:, units.codes], cells.codes[:, None] == np.flatnonzero(moving)
    pieces = units.sums(1.0 * members) > 0
    spent = ((sets != inside) * costs) @ (pieces / pieces.sum(axis=1, keepdims=True).clip(1))
    loadings, vector = cells.loading[:, None] * members, 3 * rng.normal(size=rows)
    z = 3 * rng.normal(size=(rows, 1 + seed % 2))
    weights = kept @ loadings**2
    lightest = np.where(pieces, units.sums(loadings**2), np.inf).min(axis=0)
    least = np.maximum(weights - ERROR, lightest * (1 - ERROR))

    def mean(sums, length):
        return np.minimum(sums.clip(0) / np.sqrt(least), length)

    length, sums = np.sqrt(vector**2 @ members), kept * vector @ loadings
    spectral = np.linalg.norm(members.T[..., None] * z, 2, axis=(1, 2))
    before = loadings.T @ (start[:, None] * z)
    moved = np.linalg.norm(loadings.T @ (kept[..., None] * z) - before, axis=2)
    moved += np.linalg.norm(before, axis=1) + ERROR * spectral
    stated = [mean(side * sums + ERROR * length, length) for side in (1, -1)]
    stated += [mean(moved, spectral), -least, -spent]
    bounds = [*tables.means(vector), tables.slope_means(z), -tables.kept, -tables.costs]
    covers = np.all([it[..., None] <= by + 1e-11 for it, by in zip(stated, bounds, strict=True)], 0)
    assert covers.any(axis=2).all()
    assert (np.abs(sums) <= np.maximum(*stated[:2]) * np.sqrt(weights) + 1e-12).all()

    table, at = rng.normal(size=tables.costs.shape), distance.grid.searchsorted(spent.sum(axis=1))
    best = np.where(tables.costs <= spent[..., None], table, -np.inf).max(axis=2)
    for chosen in (moving, moving & (np.arange(cells.count) != 1)):
        assert (best @ chosen[moving] <= tables.total(table, chosen)[at] + 1e-12).all()
        assert (best * chosen[moving] <= tables.highest(table, moving).T[at]).all()
