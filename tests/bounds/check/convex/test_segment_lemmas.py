"""The lemmas of Huber's direct theorem, against fits at fixed cutoffs."""

import numpy as np
import pytest
from support.convex_lemmas import (
    ball_points,
    blurred,
    claim_of,
    close_below,
    directions,
    huber_slopes,
    problem_of,
    roots,
    with_cells,
    worst_masks,
)

from zamrobust.bounds.check.convex.huber_direct import (
    Excluded,
    Segment,
    SegmentFits,
    check_by_segments,
    longest_sum,
)
from zamrobust.bounds.check.convex.shift_frames import Rounded
from zamrobust.bounds.check.convex.thresholds import Holds, Range
from zamrobust.bounds.check.kernel.proved import UnprovableError

ROWS = 400


def segment_of(problem, frame, shares, offs=(0, 0)):
    cutoff = problem.estimand.model.whole.cutoff
    ends = [(it * cutoff, np.full(frame.width, off)) for it, off in zip(shares, offs, strict=True)]
    return Segment(problem, frame, *ends)


def confined(segment, count, trial=0.01):
    """The fits with a radius that only just holds."""
    for _ in range(60):
        if (fits := SegmentFits(segment, trial, count)).confined:
            return fits
        trial = 1.02 * fits.radius
    raise AssertionError


def test_the_longest_sum_holds():
    frame = problem_of("huber", ROWS, 2)[1].whole
    for sizes in (np.eye(ROWS)[0], np.random.default_rng(0).uniform(size=ROWS)):
        close_below(np.abs(directions(3) @ frame.rows.T) @ sizes, longest_sum(frame, sizes), 0.7)


@pytest.mark.parametrize(
    ("controls", "group", "cell", "count", "shares", "offs", "error", "strain"),
    [
        (0, 1, 0, 8, (1, 1), (0, 0), 0, 0.7),
        (1, 4, 0, 2, (0.9, 1.1), (0, 0), 0, 0.4),
        (0, 1, 0, 0, (1, 1), (3.0, 3.0), 0, 0.7),
        (1, 1, 0, 0, (0.5, 2), (0.5, -0.5), 0, 0.1),
        (0, 1, 0, 0, (0.7, 0.7), (-3.0, 3.0), 0, 0),
        (0, 1, 8, 3, (1, 1), (0, 0), 0, 0.3),
        (0, 1, 0, 0, (1, 1), (0, 0), 0.05, 0.5),
    ],
)
def test_segments_hold_the_fits(controls, group, cell, count, shares, offs, error, strain):
    problem, frames = problem_of("huber", ROWS, controls, group, cell)
    frame, residuals, lengths = frames.whole, problem.residuals.values, []
    columns, rng = with_cells(frame), np.random.default_rng(0)
    problem.residuals = Rounded(residuals, 0 * residuals + error)
    residuals = residuals + error * np.sign(frame.rows[:, -1])
    segment = segment_of(problem, blurred(frame, error / 10, rng), shares, offs)
    fits, (low, high) = confined(segment, count), segment.cutoffs
    values = [*(residuals.clip(-low, low) * (directions(frame.width, 8) @ frame.rows.T))]
    values += [side * np.abs(residuals) for side in (1, -1)]
    keep = worst_masks(problem.design.units, values, count) > 0
    squares, inliers = fits.spread(count * group)
    for share in np.linspace(0, 1, 5):
        cutoff = 1 / (share / low + (1 - share) / high)
        anchor = share * offs[0] / low + (1 - share) * offs[1] / high
        shifts = roots(huber_slopes(residuals, cutoff), columns, keep, 60)
        lengths.append(np.linalg.norm(shifts[:, : frame.width] - anchor, axis=1))
        between = share * segment.values[0] + (1 - share) * segment.values[1]
        assert np.linalg.norm(between.clip(-1, 1) @ segment.frame.rows) <= segment.imbalance + 1e-9
        estimates = problem.design.estimate + cutoff * shifts[:, : frame.width] @ frame.coefficient
        for side in (1, -1):
            assert np.max(side * estimates) <= fits.furthest(side, count)[-1]
        left = residuals - cutoff * shifts @ columns.T
        true = (keep * left.clip(-cutoff, cutoff) ** 2).sum(axis=1)
        assert squares.low <= true.min() <= true.max() <= squares.high
        true = (keep & (np.abs(left) <= cutoff)).sum(axis=1)
        assert inliers.low <= true.min() <= true.max() <= inliers.high
    close_below(np.array(lengths), fits.radius, strain)


@pytest.mark.parametrize("shares", [(0.4, 0.6), (0.8, 0.9), (1.15, 1.3), (2, np.inf)])
@pytest.mark.parametrize(("controls", "cell", "share"), [(0, 0, 0.9), (1, 0, 0.5), (0, 8, 0.9)])
def test_the_crossing_lemma_holds(shares, controls, cell, share):
    problem, frames = problem_of("huber", ROWS, controls, 1, cell)
    frame, side = frames.whole, 1 if shares[0] > 1 else -1
    segment = segment_of(problem, frame, shares)
    radius, spare = segment.crossing_radius(side, share)
    for values in segment.values:
        sizes = np.abs(values - radius * ball_points(frame.width) @ frame.rows.T)
        beyond = (side * (1 / problem.multiple - sizes) > 0) & ~frame.in_cell
        assert beyond.sum(axis=1).min() >= ROWS / 2 + spare
    holds = segment.excludes(side, share, 99)
    assert holds.statement.cutoffs == segment.cutoffs
    radii = segment.radii(radius, 99)
    assert holds.limit == sum(it < 2 * spare and radii[it] < radius for it in range(100))
    assert holds.limit > 0 or cell or shares[0] < 0.5
    assert segment.excludes(-side, share, 99).limit == 0


@pytest.mark.parametrize(
    ("share", "off", "count", "cell"),
    [(0.3, 0, 2, 0), (0.3, 1.0, 0, 0), (0.5, 0, 6, 0), (0.3, 0, 1, 8)],
)
def test_the_gap_at_zero_holds(share, off, count, cell):
    problem, frames = problem_of("huber", ROWS, 0, 1, cell)
    frame = frames.whole
    segment = segment_of(problem, frame, (share, share), (off, off))
    fits, values = confined(segment, count), segment.values[0]
    moves = fits.radius * ball_points(1) @ frame.rows.T
    # A cell's row may have any residual in the fit, and is worst halfway to the kink.
    values = np.where(frame.in_cell, moves + 0.5, values)
    true = (np.abs(values) - values * (values - moves).clip(-1, 1)).sum(axis=1)
    close_below(true, fits.gap_at_zero(), 0.7)
    cost = (1 - 1 / problem.multiple) * np.sort(segment.most)[: (ROWS - count + 1) // 2].sum()
    holds = fits.excludes_lower()
    assert holds.limit == (count + 1) * (cost > fits.gap_at_zero())
    assert holds.statement.cutoffs == (0, segment.cutoffs.low)


def test_the_theorem_takes_only_segments_that_cover_every_cutoff():
    (problem, frames), (other, others) = (problem_of("huber", ROWS, 1) for _ in range(2))
    frame, cutoff = frames.whole, problem.estimand.model.whole.cutoff
    fits = [confined(segment_of(problem, frame, it), 4) for it in ((0.9, 1), (1, 1.1))]
    furthest = -np.maximum(*(it.furthest(-1, 9) for it in fits))
    lows = Holds(Excluded(problem, Range(0, 0.9 * cutoff)), 9)
    highs = Holds(Excluded(problem, Range(1.1 * cutoff, np.inf)), 9)

    def check(excluded=(lows, highs), fits=fits, passed=7):
        claim = claim_of(problem, "sign", furthest[passed])
        proved, hope = check_by_segments(claim, excluded, fits, frames.controls, 9)
        return proved.count, hope

    assert check() == (4, 6)
    assert check(passed=3) == (2, 2)
    assert check((lows, Holds(highs.statement, 3))) == (2, 6)
    loose, foreign = (
        SegmentFits(fits[1].segment, 1e-3, 4),
        segment_of(other, others.whole, (1, 1.1)),
    )
    inexact = problem.design.frames(1 * (np.arange(ROWS) < 9)).whole
    faults = [
        *(lambda it=it: check([it]) for it in (lows, highs)),
        *(lambda it=it: check(fits=fits[:1] + it) for it in ([], [loose], [confined(foreign, 4)])),
        *(lambda it=it: segment_of(problem, frame, it) for it in ((0, 1), (2, 1), (np.nan, 1))),
        *(
            lambda it=it: segment_of(problem, it, (1, 1))
            for it in (frames.controls, others.whole, inexact)
        ),
        *(lambda it=it: fits[0].segment.excludes(1, it, 9) for it in (-0.5, 1)),
        fits[0].excludes_lower,
        SegmentFits(segment_of(problem, frame, (0.3, 0.3)), 1e-3, 4).excludes_lower,
    ]
    for fault in faults:
        with pytest.raises(UnprovableError):
            fault()
    assert not SegmentFits(fits[0].segment, -1.0, 0).confined
