"""That frames span what they say, within their errors, and that thresholds err on the safe side."""

import numpy as np
import pytest
from support.convex_lemmas import blurred, claim_of, directions, problem_of, with_cells

from zamrobust.bounds.check.convex.shift_frames import Effects, Rounded, ShiftDesign, in_blocks
from zamrobust.bounds.check.convex.thresholds import UNKNOWN, Holds, Range, TargetMissed, covers
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.models.groups.partition import Partition


def outside_span(columns, values):
    return np.abs(values - columns @ np.linalg.lstsq(columns, values, rcond=None)[0]).max()


@pytest.mark.parametrize(("factors", "as_cells"), [(0, False), (1, True), (2, True), (2, False)])
def test_points_and_frames_are_those_of_the_model(factors, as_cells):
    rng, rows = np.random.default_rng(0), np.arange(60)
    regressors = np.column_stack([rng.normal(size=(60, 3)), rows < 6])
    contrast, coefficients, offset = (
        np.array([2.0, -1, 0, 0]),
        rng.normal(size=4),
        rng.normal(size=60),
    )
    codes = [rows // 12, rows % 3][:factors]
    columns = np.column_stack([regressors, *(it[:, None] == np.unique(it) for it in codes)])
    effects = columns[:, 4:] @ rng.normal(size=columns.shape[1] - 4) if factors else None
    fit = (regressors, contrast, coefficients, rng.uniform(1, 2, 60), Partition(60), offset)
    design = ShiftDesign(*fit, Effects(codes, effects, as_cells) if factors else None)
    fitted = offset + regressors @ coefficients + (effects if factors else 0)
    assert design.index.values == pytest.approx(fitted)
    index, estimate = design.point(rng.normal(size=design.plain.whole.width))
    solved = np.linalg.lstsq(columns, index.values - offset, rcond=None)[0]
    assert columns @ solved == pytest.approx(index.values - offset)
    assert estimate == pytest.approx(contrast @ solved[:4])
    moved = np.linalg.lstsq(columns, design.regressor.values, rcond=None)[0]
    assert contrast @ moved[:4] == pytest.approx(1)
    for size, exact in ((6, True), (4, False)):
        controls, whole = design.frames(np.where(rows < size, 9, design.plain.whole.cells.codes))
        assert controls.exact == whole.exact == exact
        assert whole.free > controls.free
        assert (
            outside_span(with_cells(whole), columns)
            < 1e-9
            < outside_span(with_cells(controls), columns)
        )
        assert (outside_span(columns, with_cells(whole)) < 1e-9) == exact
    if as_cells:
        with pytest.raises(UnprovableError):
            design.frames(1 * (rows < 6))


def test_errors_are_carried_through_shifts_sums_and_turns():
    rng, exact = np.random.default_rng(0), problem_of("poisson", 40)[1].whole
    frame, axes = blurred(exact, 0.2, rng), np.array([[3.0, 1], [0, 0.5]])
    turned = frame.turned(axes)
    assert (np.linalg.norm(turned.rows - exact.rows @ axes, axis=1) <= turned.error).all()
    assert turned.coefficient == pytest.approx(exact.coefficient @ axes)
    for shift in 3 * directions(2):
        values, error = frame.at(shift).plus(
            Rounded(0.1 + 0 * frame.error, 0 * frame.error + 0.1), -1
        )
        assert (np.abs(values - exact.rows @ shift) <= error).all()
        assert (np.abs(exact.rows @ shift) <= frame.reach(3)).all()
    for wrong in (np.ones((2, 2)), np.eye(2)[:, :1], np.full((2, 2), np.nan)):
        with pytest.raises(UnprovableError):
            frame.turned(wrong)


def test_forms_are_bounded_on_the_safe_side():
    frame, weights = problem_of("poisson", 40)[1].whole, np.random.default_rng(0).uniform(size=40)
    low, high = np.linalg.eigvalsh(frame.rows.T * weights @ frame.rows)
    assert (
        low - 1e-7 < frame.least_form(weights) < low < high < frame.most_form(weights) < high + 1e-7
    )
    assert 0 <= frame.most_form(-weights) < 1e-7
    solution, miss = frame.influence(weights, -1)
    off = np.linalg.norm(frame.rows.T * weights @ frame.rows @ solution + frame.coefficient)
    assert off < miss < 1e-7


def test_blocks_give_every_row():
    values = np.arange(20_000.0)
    assert np.array_equal(
        in_blocks(lambda at: (values[at], -values[at]), 20_000), [values, -values]
    )


def test_ranges_cover_only_without_gaps():
    assert covers([Range(2, 4), Range(0, 2), Range(1, 1.5)], Range(0, 4))
    for ranges in ([], [(0, 1), (2, 4)], [(1, 4)], [(0, 3)], [(0, np.nan)]):
        assert not covers([Range(*it) for it in ranges], Range(0, 4))
    assert not covers([Range(2, 3)], Range(1, 1))


def test_a_limit_excludes_itself():
    assert [Holds(None, it).count(5) for it in (0.5, 3, 3.01, 6, np.inf)] == [0, 2, 3, 5, 5]


@pytest.mark.parametrize("side", [1, -1])
def test_thresholds_take_the_worse_end_of_the_half_width(side):
    problem = problem_of("poisson", 40)[0]
    estimate, se = problem.design.estimate, problem.estimand.full.se
    cases = [("sign", 9, 0), ("significance", 9, -2), ("both", 9, 1), ("significance", -se, 1)]
    for name, gap, reach in cases:
        claim = claim_of(problem, name, null := estimate + side * gap)
        past = side * (claim.threshold(lambda: Range(1, 2), 3).value - null)
        assert reach - 1e-5 < past < reach - 1e-6 * (0.99 * abs(reach) + 0.99 * se)
        unknown = [
            claim.threshold(lambda it=it: it, 3).value
            for it in (UNKNOWN, Range(np.nan, np.nan), Range(np.inf, -1))
        ]
        assert len(set(unknown)) == 1
    with pytest.raises(UnprovableError):
        TargetMissed(problem, object())
