"""Downsampling and Shapley values, against enumeration of every subset."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import beta as beta_function
from support.valuation import ABSORBED, FITS, sample

import zamrobust as zr
from zamrobust import valuation
from zamrobust.models.linear.left_out import coordinates


def line(frame):
    return np.polyfit(frame.x, frame.y, 1)


def table(quantity, players):
    sizes = range(len(players) + 1)
    return {frozenset(s): quantity(list(s)) for k in sizes for s in combinations(players, k)}


def semivalues(game, players, alpha=1, beta=1):
    n = len(players)
    return np.array(
        [
            sum(
                beta_function(len(s) + beta, n - 1 - len(s) + alpha) * (game[s] - game[s | {one}])
                for s in game
                if one not in s
            )
            for one in players
        ]
    ) / beta_function(alpha, beta)


def assert_within_errors(result, exact):
    standardised = (result.values - exact) / result.errors
    assert 0.3 < np.sqrt(np.mean(standardised**2)) < 2
    assert result.errors.max() < 0.12 * np.abs(exact).max()


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (4, 1), (1, 3)])
def test_shapley_values_of_a_slope_match_enumeration(alpha, beta):
    frame = sample(8)
    game = table(lambda rows: line(frame.loc[rows])[0] if len(rows) >= 4 else 0, frame.index)
    result = valuation.shapley(
        zr.ols("y ~ x", frame), "x", alpha=alpha, beta=beta, min_rows=4, permutations=3000
    )
    assert_within_errors(result, semivalues(game, frame.index, alpha, beta))


def test_shapley_values_of_groups_for_the_loss_match_enumeration():
    frame, test = sample(40), sample(30, 1)

    def loss(firms):
        rows = frame[frame.firm.isin(firms)]
        if len(rows) < 12:
            return np.var(test.y)
        return np.mean((test.y - np.polyval(line(rows), test.x)) ** 2)

    result = valuation.shapley(zr.ols("y ~ x", frame), heldout=test, unit="firm", permutations=2000)
    firms = result.values.index
    assert_within_errors(result, semivalues(table(loss, firms), firms))


@pytest.mark.parametrize("kind", ["ols", "wls", "iv", "over-identified"])
def test_updates_in_pieces_walk_the_same_path_as_the_hosts_refits(kind, monkeypatch):
    monkeypatch.setattr(coordinates, "ENTRIES_AT_ONCE", 100)
    frame, rng, expected = sample(20), np.random.default_rng(0), np.zeros(20)
    for order in (rng.permutation(20), rng.permutation(20)):
        path = [FITS[kind](frame.iloc[order[:size]]).params["d"] for size in range(8, 21)]
        expected[order] -= np.diff([0] * 8 + path) / 2
    result = valuation.shapley(FITS[kind](frame), "d", permutations=2, min_rows=8)
    np.testing.assert_allclose(result.values, expected, atol=1e-8)


@pytest.mark.parametrize("name", ["x", "rare"])
@pytest.mark.parametrize("cells", [60, 10_000])
def test_rare_dummies_and_a_wild_value_walk_the_same_path_as_refits(name, cells, monkeypatch):
    monkeypatch.setattr(coordinates, "ENTRIES_AT_ONCE", cells)
    frame = sample(30).assign(rare=np.eye(30)[0], other=np.eye(30)[1] + np.eye(30)[2])
    frame.loc[frame.index[5], "z"] = 1e8
    rng, expected = np.random.default_rng(0), np.zeros(30)

    def refit(rows):
        used = [column for column in ("x", "z", "rare", "other") if rows[column].any()]
        scale = rows[used].abs().max()
        slopes = np.linalg.lstsq((rows[used] / scale).assign(one=1), rows.y, rcond=None)[0]
        return (slopes[:-1] / scale).get(name, 0)

    for order in (rng.permutation(30) for _ in range(3)):
        path = [refit(frame.iloc[order[:size]]) for size in range(8, 31)]
        expected[order] -= np.diff([0] * 8 + path) / 3
    fit = zr.ols("y ~ x + z + rare + other", frame)
    result = valuation.shapley(fit, name, permutations=3, min_rows=8)
    np.testing.assert_allclose(result.values, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["huber", "two-way", "over-identified"])
def test_efficiency(kind):
    fit = (FITS | ABSORBED)[kind](sample())
    result = valuation.shapley(fit, "d", permutations=3, baseline=0.25)
    assert result.values.sum() == pytest.approx(0.25 - fit.params["d"])


@given(st.integers(0, 1000))
def test_a_row_without_weight_is_a_null_player(seed):
    frame = sample(20, seed)
    frame.loc[frame.index[3], "w"] = 0
    # Our own fits leave such a row out of the sample.
    fit = smf.wls("y ~ x", frame, weights=frame.w).fit()
    values = valuation.shapley(fit, heldout=sample(9), permutations=20, seed=seed).values
    assert abs(values.iloc[3]) < 1e-12 < values.drop(values.index[3]).abs().min()


def test_twins_get_the_same_value():
    frame = sample(9)
    frame.loc[frame.index[0], ["x", "y"]] = 3, 0
    fit = zr.ols("y ~ x", pd.concat([frame.iloc[:1], frame]))
    result = valuation.shapley(fit, "x", permutations=2000).to_frame().iloc[:2]
    assert np.ptp(result.value) < 4 * result.error.max() < 0.3 * result.value.abs().min()


def test_coalitions_without_a_treated_row_take_the_baseline():
    frame = pd.DataFrame({"t": [1, 1, 0, 0, 0, 0.0], "y": [5, 2, 1, 0, -1, 3.0]})

    def effect(rows):
        means = frame.loc[rows].groupby("t").y.mean()
        return means[1] - means[0] if len(means) == 2 else -1

    result = valuation.shapley(zr.ols("y ~ t", frame), "t", min_rows=1, baseline=-1)
    assert result.n_failed > 0
    assert_within_errors(result, semivalues(table(effect, frame.index), frame.index))


def test_truncation_saves_fits_and_keeps_efficiency_within_its_tolerance(monkeypatch):
    fit = zr.ols("y ~ d", sample(200))
    whole, cut = (valuation.shapley(fit, "d", permutations=30, tolerance=t) for t in (0, 0.03))
    assert cut.n_fits < 0.6 * whole.n_fits
    assert 0 < abs(cut.values.sum() + fit.params["d"]) < 0.03
    monkeypatch.setattr(coordinates, "ENTRIES_AT_ONCE", 18)
    in_pieces = valuation.shapley(fit, "d", permutations=30, tolerance=0.03)
    np.testing.assert_allclose(in_pieces.values, cut.values, atol=1e-12)


def test_downsampling_matches_enumeration():
    frame = sample(10)
    slopes = {rows: line(frame.loc[list(rows)])[0] for rows in combinations(frame.index, 7)}
    exact = [
        np.mean([slope for rows, slope in slopes.items() if row not in rows])
        - np.mean([slope for rows, slope in slopes.items() if row in rows])
        for row in frame.index
    ]
    assert_within_errors(valuation.downsampling(zr.ols("y ~ x", frame), "x"), np.array(exact))


def test_the_seed_decides_the_result():
    fit = zr.ols("y ~ x", sample())
    for method, size in ((valuation.shapley, "permutations"), (valuation.downsampling, "models")):
        first, again, other = (method(fit, "x", seed=s, **{size: 30}).values for s in (1, 1, 2))
        assert first.equals(again)
        assert not first.equals(other)


@pytest.mark.parametrize(
    ("method", "options", "error"),
    [
        (valuation.shapley, {"permutations": 10**9}, zr.LimitError),
        (valuation.downsampling, {"models": 10**9}, zr.LimitError),
        (valuation.shapley, {"permutations": 1}, zr.InputError),
        (valuation.shapley, {"alpha": 0}, zr.InputError),
        (valuation.shapley, {"tolerance": -1}, zr.InputError),
        (valuation.shapley, {"min_rows": 37}, zr.InputError),
        (valuation.shapley, {"baseline": np.nan}, zr.InputError),
        (valuation.downsampling, {"share": 1}, zr.InputError),
        (valuation.downsampling, {"share": 0.03, "models": 5}, zr.DegenerateFitError),
    ],
)
def test_bad_options_and_huge_jobs_are_refused(method, options, error):
    with pytest.raises(error, match=next(iter(options))):
        method(zr.ols("y ~ x", sample()), "x", **options)


def test_too_many_refits_for_leave_one_out_are_refused():
    with pytest.raises(zr.LimitError, match="60,000 fits"):
        valuation.leave_one_out(zr.huber("y ~ x", sample(60_000)), "x")
