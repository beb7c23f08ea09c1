"""The bounds on what the cells' intercepts gain, against every subset."""

import numpy as np
import pytest
from support.sign_lemmas import (
    COUNT,
    ROWS,
    TINY,
    deletions,
    intercept_gains,
    relaxation_of,
    top,
    worst,
)

from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.intercepts import Intercepts

DELETED, SIZES = deletions()
WITH_CELLS = [seed for seed in range(12) if seed % 4]


def one_cell(seed, rows=7):
    """A cell, a residual, and for each subset B(p − s) at the worst s of a given length."""
    rng = np.random.default_rng(seed)
    cells = Cells(np.ones(rows, dtype=int), rng.lognormal(sigma=seed % 3 / 2, size=rows))
    plus = rng.standard_t(2, size=rows) if seed % 2 else np.where(np.arange(rows) < 2, -3.0, 1)
    plus = plus - cells.loading * (cells.loading @ plus)
    deleted, sizes = deletions(rows, rows)
    still = intercept_gains(cells, plus[:, None], deleted)[:, 0, 0].clip(0)
    shares = np.where(sizes < rows, deleted @ cells.loading**2, 0)
    return cells, plus, deleted, sizes, lambda length: (still**0.5 + length * shares**0.5) ** 2


@pytest.mark.parametrize("seed", range(12))
def test_a_cells_tables_cover_each_of_its_subsets(seed):
    cells, plus, deleted, sizes, gain = one_cell(seed)
    (table,) = Intercepts(cells, plus, 7).tables
    for length in (0, 0.5, 4):
        shifts = np.array([0, length])
        assert (gain(length) <= table.gains(shifts, 7)[0, sizes] + TINY).all()
        for values in (0 * plus, plus**2, -(plus**2), 3 * plus, -3 * plus):
            joint = table.joint(values[None], shifts, 7)[0]
            assert (deleted @ values + gain(length) <= joint[sizes] + TINY).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_cells_table_is_the_least_of_the_three_bounds(seed):
    cells, plus, *_ = one_cell(seed)
    (table,), weighted = Intercepts(cells, plus, 6).tables, cells.loading * plus
    for count, found in enumerate(table.gains(np.zeros(2), 6)[0]):
        lost = top(cells.loading**2, count)
        sums = max(np.sort(side * weighted)[::-1][:count].sum() for side in (1, -1))
        kept = np.sort(plus**2)[count:].sum()
        assert found == pytest.approx(min(sums**2 / (1 - lost), kept, lost * plus @ plus), 1e-6)


def test_the_joint_table_gains_where_different_rows_serve_each_term():
    cells, plus, deleted, sizes, gain = one_cell(0, 10)
    (table,), values = Intercepts(cells, plus, 2).tables, -(plus**2)
    truth = (deleted @ values + gain(0))[sizes == 2].max()
    apart = np.sort(values)[-2:].sum() + table.gains(np.zeros(2), 2)[0, 2]
    assert table.joint(values[None], np.zeros(2), 2)[0, 2] - truth < (apart - truth) / 2


def test_a_cell_that_rounding_could_empty_is_not_divided_by_its_kept_weight():
    cells = Cells(np.ones(2, dtype=int), np.array([1, 1e-5]))
    (table,) = Intercepts(cells, np.array([1e-5, -1]), 1).tables
    assert table.joint(np.zeros((1, 2)), np.zeros(2), 1)[0, 1] == np.inf


@pytest.mark.parametrize("seed", WITH_CELLS)
@pytest.mark.parametrize("tabled", ["all", "some", "none"])
def test_the_totals_cover_every_subset(seed, tabled):
    relaxation = relaxation_of(seed)
    plus, cells = relaxation.plus, relaxation.geometry.cells
    if seed % 3 == 0:  # Some rows are in no cell.
        cells = Cells(cells.codes * (cells.codes != 2), cells.loading)
    marks = None if tabled == "all" else (np.arange(cells.count) % 2 == 0) & (tabled == "some")
    intercepts = Intercepts(cells, plus, COUNT, marks)
    # A shift against p makes the triangle inequality tight.
    gains = intercept_gains(cells, plus[:, None], DELETED)[:, 0, 0]
    assert (gains <= intercepts.gains()[SIZES] + TINY).all()
    for share in (0, 1.5):
        shifts = share * np.sqrt(cells.sums(plus**2))
        for values in (relaxation.influence, 0 * plus, cells.codes == 0):
            truth = worst(DELETED @ values + (1 + share) ** 2 * gains, SIZES)
            for joint in (False, True):
                totals = intercepts.totals(1.0 * values, shifts, COUNT, joint=joint)
                assert (truth <= totals + TINY).all()
                assert marks is not None or totals[-1] < 3 * truth[-1]


def test_a_cell_without_a_table_is_charged_what_its_worst_subset_gains():
    cells, plus = Cells(np.ones(6, dtype=int), np.ones(6)), np.repeat([1.0, -1], 3) / 2
    intercepts = Intercepts(cells, plus, 3, np.zeros(2, dtype=bool))
    assert intercepts.gains()[3] == pytest.approx(3 / 4)
    shifts = np.array([0, 2 * np.linalg.norm(plus)])
    assert intercepts.totals(np.ones(6), shifts, 3, joint=True)[3] == pytest.approx(3 + 27 / 4)


def test_tables_serve_no_larger_count_and_no_other_cells():
    relaxation = relaxation_of(1)
    cells, plus = relaxation.geometry.cells, relaxation.plus
    for most in (-1, 3):
        with pytest.raises(UnprovableError):
            Intercepts(cells, plus, 2).totals(plus, np.zeros(cells.count), most, joint=False)
    for marks in (np.ones(ROWS, dtype=bool), np.ones(cells.count, dtype=int)):
        with pytest.raises(UnprovableError):
            Intercepts(cells, plus, 2, marks)


def test_each_code_is_a_cell_however_few_rows_it_has():
    cells = Cells(np.array([7, 0, 2, 5, 7]), np.array([3.0, 9, 2, 5, 4]))
    assert cells.codes.tolist() == [3, 0, 1, 2, 3]
    assert cells.loading == pytest.approx([0.6, 0, 1, 1, 0.8])


def test_the_joint_table_covers_rows_that_move_no_mean():
    plus, cells = np.append(0, np.tile([100.0, -100], 20)), Cells(np.ones(41, int), np.ones(41))
    (table,) = Intercepts(cells, plus, 20).tables
    assert table.joint(1e6 * (plus == 0)[None], np.zeros(2), 20)[0, 1] >= 1e6


def test_a_cells_kept_weight_allows_for_rounding(monkeypatch):
    monkeypatch.setattr("zamrobust.bounds.check.kernel.rounding.EPSILON", 1e-7)
    cells = Cells(np.ones(2, dtype=int), np.array([1, np.sqrt(0.99 * 108e-7)]))
    (table,) = Intercepts(cells, np.array([1e-3, -1]), 1).tables
    assert table.joint(np.zeros((1, 2)), np.zeros(2), 1)[0, 1] == np.inf
