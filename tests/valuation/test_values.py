"""Influence, leave-one-out and held-out rows, against the host's own refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from support.valuation import ABSORBED, FITS, sample

import zamrobust as zr
from zamrobust import valuation


def without_each(frame, unit):
    keys = frame.index if unit is None else frame[unit]
    return {key: frame[keys != key] for key in keys.unique()}


def loss(fit, test):
    return np.mean((test.y - fit.predict(test)) ** 2)


@pytest.mark.parametrize("unit", [None, "firm"])
@pytest.mark.parametrize("kind", FITS | ABSORBED)
def test_leave_one_out_is_the_refit(kind, unit):
    frame, test, fitter = sample(), sample(20, 1), (FITS | ABSORBED)[kind]
    frame.loc[frame.index[0], "firm"] = "alone"
    fit = fitter(frame)
    refits = {key: fitter(rest) for key, rest in without_each(frame, unit).items()}
    values = valuation.leave_one_out(fit, "d", unit=unit).values
    assert list(values.index) == list(refits)
    expected = [refit.params["d"] - fit.params["d"] for refit in refits.values()]
    np.testing.assert_allclose(values, expected, atol=1e-7)
    if kind in FITS:
        values = valuation.leave_one_out(fit, heldout=test, unit=unit).values
        expected = [loss(refit, test) - loss(fit, test) for refit in refits.values()]
        np.testing.assert_allclose(values, expected, atol=1e-7)


@given(st.integers(0, 10_000), st.sampled_from([1e-6, 1, 1e6]))
def test_leave_one_out_is_minus_statsmodels_dfbeta(seed, scale):
    frame = sample(15, seed)
    host = smf.ols("y ~ d + x", frame.assign(y=scale * frame.y)).fit()
    expected = host.get_influence().params_not_obsi[:, 1] - host.params["d"]
    values = valuation.leave_one_out(host, "d").values
    np.testing.assert_allclose(values, expected, atol=1e-10 * scale)


def test_many_dummies_give_the_refit():
    frame = sample(120).assign(firm=np.arange(120) % 35)
    test, fit = frame.assign(y=frame.y[::-1].to_numpy()), zr.ols("y ~ d + C(firm)", frame)
    refit = smf.ols("y ~ d + C(firm)", frame.iloc[1:]).fit()
    for name in ("d", "C(firm)[T.3]"):
        change = refit.params[name] - fit.params[name]
        assert valuation.leave_one_out(fit, name).values.iloc[0] == pytest.approx(change)
    change = loss(refit, test) - loss(fit, test)
    assert valuation.leave_one_out(fit, heldout=test).values.iloc[0] == pytest.approx(change)


def test_a_row_that_alone_identifies_the_coefficient_has_no_value():
    frame = sample().assign(only=[1.0] + [0.0] * 35)
    fit = zr.ols("y ~ d + only", frame)
    result = valuation.leave_one_out(fit, "only")
    assert result.values.isna().tolist() == [True] + [False] * 35
    assert result.top(1).index[0] == frame.index[0]
    assert "1 of 36 subsets could not be fitted" in repr(result)
    assert valuation.leave_one_out(fit, "d").values.iloc[0] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("formula", ["y ~ x + [d ~ z + z2]", "y ~ x + d"])
def test_influence_is_the_slope_in_a_groups_weight(formula):
    frame, test, fitter = sample(), sample(20, 1), zr.iv if "[" in formula else zr.ols
    fit = fitter(formula, frame, weights="w")
    down, up = (
        fitter(formula, frame, weights=frame.w * (1 + step * (frame.firm == "b")))
        for step in (-1e-5, 1e-5)
    )
    slope = (down.params["d"] - up.params["d"]) / 2e-5
    assert valuation.influence(fit, "d", unit="firm").values["b"] == pytest.approx(slope)
    slope = (loss(down, test) - loss(up, test)) / 2e-5
    assert valuation.influence(fit, heldout=test, unit="firm").values["b"] == pytest.approx(slope)


@pytest.mark.parametrize("family", [sm.families.Binomial(), sm.families.Poisson()])
def test_a_glm_is_valued_by_its_held_out_deviance(family):
    frame, test = (rows.assign(y=1 * (rows.y > 9)) for rows in (sample(40), sample(30, 1)))

    def fitted(weights):
        return smf.glm("y ~ x", frame, family=family, var_weights=weights).fit(tol=1e-13)

    def deviance(step):
        return family.deviance(test.y, fitted(1 + step * np.eye(40)[3]).predict(test)) / 30

    fit = zr.wrap(fitted(np.ones(40)))
    exact, linear = (
        valuation.leave_one_out(fit, heldout=test),
        valuation.influence(fit, heldout=test),
    )
    assert exact.values.iloc[3] == pytest.approx(deviance(1e-12 - 1) - deviance(0))
    assert linear.values.iloc[3] == pytest.approx((deviance(-1e-4) - deviance(1e-4)) / 2e-4, 1e-5)
    constant = family.deviance(test.y, np.full(30, test.y.mean())) / 30
    total = valuation.shapley(fit, heldout=test, permutations=2).values.sum()
    assert total == pytest.approx(constant - deviance(0))
    with pytest.raises(zr.InputError, match="rules out"):
        valuation.influence(fit, heldout=test.assign(y=-1))


def test_held_out_frames_use_the_state_that_the_formula_learnt():
    frame, test = sample(60), sample(20, 1)
    test = test[test.firm != "a"].astype({"firm": "category", "x": "Float64"})
    fit = zr.ols("center(np.log(y)) ~ standardize(x) + firm", frame)
    clean = test.astype({"firm": object, "x": float})
    errors = np.log(test.y) - np.log(frame.y).mean() - fit.predict(clean)
    test.loc[test.index[0], "x"] = pd.NA
    result = valuation.influence(fit, heldout=test)
    assert result.full == pytest.approx(np.mean(errors.iloc[1:] ** 2))
    assert f"{len(test) - 1} held-out rows" in result.quantity


def test_a_loss_at_its_minimum_has_only_second_order_values():
    fit, test = zr.ols("y ~ 1", pd.DataFrame({"y": [-1.0, 1, -1, 1]})), pd.DataFrame({"y": [0.0]})
    np.testing.assert_allclose(valuation.influence(fit, heldout=test).values, 0, atol=1e-15)
    np.testing.assert_allclose(valuation.leave_one_out(fit, heldout=test).values, 1 / 9)


def test_held_out_arrays_and_frames_agree():
    frame, test = sample(), sample(20, 1)
    host = sm.OLS(frame.y, sm.add_constant(frame[["x", "d"]])).fit()
    expected = valuation.leave_one_out(zr.ols("y ~ x + d", frame), heldout=test).values
    regressors = sm.add_constant(test[["x", "d"]])
    for heldout in (test, (regressors.iloc[:, ::-1], test.y), (regressors.values, test.y.values)):
        np.testing.assert_allclose(valuation.leave_one_out(host, heldout=heldout).values, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a coefficient"),
        ({"param": "x", "heldout": sample()}, "either a coefficient"),
        ({"heldout": sample().drop(columns="y")}, "no column 'y'"),
        ({"heldout": sample().drop(columns="x")}, "'x' is not defined"),
        ({"heldout": sample().assign(firm="new")}, "'new'"),
        ({"heldout": sample().assign(y=np.nan)}, "No held-out row is complete"),
        ({"heldout": sample().assign(x=np.inf)}, "infinite"),
        ({"heldout": (np.ones((4, 2)), np.ones(4))}, "6 columns"),
    ],
)
def test_bad_held_out_rows_are_named(options, message):
    with pytest.raises(zr.InputError, match=message):
        valuation.influence(zr.ols("y ~ x + firm", sample()), **options)


def test_fits_that_cannot_predict_are_refused():
    frame = sample()
    with pytest.raises(zr.UnsupportedModelError, match="Absorbed"):
        valuation.influence(ABSORBED["one-way"](frame), heldout=frame)
    with pytest.raises(zr.UnsupportedModelError, match="offset"):
        valuation.influence(smf.glm("y ~ x", frame, offset=frame.w).fit(), heldout=frame)
    with pytest.raises(zr.NotEstimableError, match="cannot predict"):
        valuation.influence(zr.iv("y ~ x + [d ~ z]", frame.assign(x=0.0)), heldout=frame)


def test_comparison_plots_each_method_against_the_first():
    import matplotlib.pyplot as plt

    fit = zr.ols("y ~ Q('$a^^b$')", sample().rename(columns={"x": "$a^^b$"}))
    name = fit.params.index[1]
    exact, sampled = (
        valuation.leave_one_out(fit, name),
        valuation.shapley(fit, name, permutations=5),
    )
    figure = valuation.compare(exact, valuation.influence(fit, name), sampled)
    figure.canvas.draw()
    points = figure.axes[1].lines[0].get_xydata()
    np.testing.assert_array_equal(points, np.column_stack([exact.values, sampled.values]))
    plt.close(figure)
    with pytest.raises(zr.InputError, match="different quantities"):
        valuation.compare(exact, valuation.influence(fit, "Intercept"))
    with pytest.raises(zr.InputError, match="different rows"):
        valuation.compare(exact, valuation.influence(fit, name, unit="firm"))


def test_heldout_rows_follow_the_formulas_rules_for_powers_and_comparisons():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=60), "x": rng.normal(size=60)})
    data["sales"] = rng.integers(10**10, size=60)
    fit, test = zr.ols("y ~ I(sales ** 2 / 1e20) + I(x > 0)", data[:40]), data[40:]
    errors = test.y - fit.predict(test.astype(float))
    assert valuation.influence(fit, heldout=test).full == pytest.approx((errors**2).mean())
    holed = valuation.influence(fit, heldout=test.assign(x=test.x.mask(test.index == 45)))
    assert holed.full == pytest.approx((errors.drop(45) ** 2).mean())
