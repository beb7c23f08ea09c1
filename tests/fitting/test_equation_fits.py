import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import zamrobust as zr
from zamrobust import valuation

anp = pytest.importorskip("autograd.numpy")
LINE = {"Intercept": 0, "d": 0}


def sample(n=80, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["z", "z2", "u"]).assign(one=1)
    frame["d"] = frame.z + frame.z2 + frame.u
    frame["y"] = 1 + 0.2 * frame.d + 0.3 * frame.u + 2 * rng.normal(size=n)
    frame["hit"] = (frame.y > 1).astype(int)
    frame["village"], frame["year"] = rng.integers(12, size=(2, n))
    return frame.set_axis([f"row{at}" for at in range(n)])


def least_squares(theta, row):
    error = row["y"] - theta[0] - theta[1] * row["d"]
    return [error, error * row["d"]]


def instrumented(theta, row):
    intercept, slope = theta
    return row[["one", "z"]] * (row.y - intercept - slope * row.d)[:, None]


def two_stage(theta, row):
    instruments = row[["one", "z", "z2"]]
    fitted, error = instruments @ theta[2:], row.y - theta[0] - theta[1] * row.d
    return [error, error * fitted, instruments * (row.d - fitted)[:, None]]


def logit(theta, row):
    error = row.hit - 1 / (1 + anp.exp(-theta[0] - theta[1] * row.d))
    return anp.array([error, error * row.d])


def assert_same(fit, reference):
    np.testing.assert_allclose(fit.params[list(LINE)], reference.params, rtol=1e-7)
    np.testing.assert_allclose(fit.conf_int().loc[list(LINE)], reference.conf_int(), rtol=1e-7)
    np.testing.assert_allclose(fit.pvalues[list(LINE)], reference.pvalues, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "HC0"},
        {"cov_type": "HC1", "use_t": True},
        {"cluster": "village", "use_t": True},
        {"cluster": ["village", "year"]},
        {"cov_type": "HAC", "maxlags": 2},
    ],
)
@pytest.mark.parametrize(("g", "formula"), [(least_squares, "d"), (instrumented, "[d ~ z]")])
def test_ols_and_iv_agree_with_the_closed_forms(g, formula, options):
    frame = sample()
    fit = zr.from_equations(g, frame, LINE, **options)
    closed = (zr.ols if g is least_squares else zr.iv)(f"y ~ {formula}", frame, **options)
    assert_same(fit, closed)
    assert_same(fit.drop(frame.index[:5]), closed.drop(frame.index[:5]))
    pd.testing.assert_frame_equal(fit.influence("d").scores, closed.influence("d").scores)


def test_two_stages_from_a_singular_start_are_2sls():
    frame = sample()
    fit = zr.from_equations(two_stage, frame, LINE | dict.fromkeys("abc", 0))
    closed = zr.iv("y ~ [d ~ z + z2]", frame, cov_type="HC0")
    assert fit.params["d"] == pytest.approx(closed.params["d"])
    np.testing.assert_allclose(
        fit.influence("d").scores.estimate, closed.influence("d").scores.estimate, atol=1e-10
    )


@given(st.integers(0, 1000), st.sampled_from([1e-6, 1, 1e6]))
def test_logit_is_statsmodels_logit_in_any_units(seed, scale):
    frame = sample(seed=seed)
    host = smf.logit("hit ~ d", frame).fit(disp=0, cov_type="HC0", tol=1e-12)
    fit = zr.from_equations(logit, frame.assign(d=frame.d * scale), LINE)
    np.testing.assert_allclose(fit.params * [1, scale], host.params, atol=1e-9)
    np.testing.assert_allclose(fit.bse * [1, scale], host.bse, rtol=1e-7)


def test_scores_of_a_nonlinear_quantity_and_its_error_match_finite_differences():
    def weighted(weights):
        return zr.from_equations(
            lambda theta, row: logit(theta, row) * row.w,
            sample().assign(w=weights),
            LINE,
            quantities={"chance": lambda theta: anp.tanh(theta[0] + theta[1] ** 2)},
            cluster="village",
        )

    scores = weighted(1.0).influence("chance").scores
    for row in (0, 17, 55):
        up, down = (weighted(1 + step * (np.arange(80) == row)) for step in (1e-4, -1e-4))
        slopes = [(up.params - down.params)["chance"], (up.bse - down.bse)["chance"]]
        np.testing.assert_allclose(scores.iloc[row, :2], np.divide(slopes, 2e-4), rtol=1e-4)


def test_ridge_and_its_leave_one_out_match_the_closed_form():
    def ridge(theta, row):
        error = row.y - theta[0] - theta[1] * row.d
        return [error, error * row.d - 0.5 * theta[1]]

    def closed(rows):
        return np.cov(rows.d, rows.y, ddof=0)[0, 1] / (rows.d.var(ddof=0) + 0.5)

    frame = sample(30)
    fit = zr.from_equations(ridge, frame, LINE)
    assert fit.params["d"] == pytest.approx(closed(frame))
    expected = [closed(frame.drop(row)) - closed(frame) for row in frame.index]
    np.testing.assert_allclose(valuation.leave_one_out(fit, "d").values, expected, atol=1e-9)


def test_the_audit_finds_the_linear_models_sets_and_the_host_confirms_them():
    frame = sample(60, 3)
    audit = zr.from_equations(least_squares, frame, LINE).audit("d")
    closed = zr.ols("y ~ d", frame, cov_type="HC0").audit("d")
    for target in audit:
        assert audit[target].amip.n_drop == closed[target].amip.n_drop
        assert audit[target].n_drop == closed[target].n_drop
    refit = smf.ols("y ~ d", frame.drop(audit["sign"].rows)).fit(cov_type="HC0")
    assert refit.params["d"] * audit.estimate < 0
    assert (audit["sign"].estimate, audit["sign"].se) == pytest.approx(
        (refit.params["d"], refit.bse["d"])
    )


@pytest.mark.parametrize("common", [0, 1])
def test_separation_after_a_drop_is_no_finding(common):
    hits = [0, 1] * 5 + [common] * 5 + [1 - common]
    frame = pd.DataFrame({"d": [0] * 10 + [1] * 6, "hit": hits})
    fit = zr.from_equations(logit, frame, LINE)
    assert valuation.leave_one_out(fit, "d").values.isna().tolist() == [False] * 15 + [True]
    assert np.isnan(fit.drop([15]).params["d"])
    for finding in fit.audit("d", max_share=0.3).findings.values():
        assert 15 not in finding.rows


def test_incomplete_rows_are_left_out_and_the_frame_is_a_snapshot():
    frame = sample().astype({"village": float, "d": "Float64"})
    for row, column in enumerate(["y", "d", "village", "z"]):
        frame.loc[frame.index[row], column] = None
    fit = zr.from_equations(least_squares, frame, LINE, cluster="village")
    closed = zr.ols("y ~ d", frame, cluster="village")
    frame.loc[:, "y"] = 0.0
    assert fit.influence("d").scores.index.equals(frame.index[3:])
    assert_same(fit.drop(["row9"]), closed.drop(["row9"]))
    assert fit.summary().loc["d", "se"] == pytest.approx(closed.bse["d"])


def test_equations_too_ill_conditioned_for_accurate_errors_are_refused():
    frame = sample()
    with pytest.raises(zr.DegenerateFitError, match="centring"):
        zr.from_equations(least_squares, frame.assign(d=frame.d + 1e6), LINE)


OUTSIDE = sample().y.to_numpy()


@pytest.mark.parametrize(
    ("g", "error", "message"),
    [
        (lambda t, r: [r.y - t[0], r.d - t[1], r.z], zr.InputError, "3 equations for 2"),
        (lambda t, r: [anp.sum(r.y - t[0]), anp.sum(r.d - t[1])], zr.InputError, "not their sum"),
        (lambda t, r: [r.y - t[0], r.yy - t[1]], zr.InputError, "Did you mean 'y'"),
        (lambda t, r: [r.y - t[0], r.d - math.exp(t[1])], zr.InputError, "autograd.numpy"),
        (lambda t, r: [r.y - t[0], r.d if r.d > 0 else t[1]], zr.InputError, "where"),
        (lambda t, r: [r.y - t[0], r.d - t[1] - t[0] * r.z.mean()], zr.InputError, "not per row"),
        (lambda t, r: [r.y - t[0], OUTSIDE * r.d - t[1]], zr.InputError, "through `row`"),
        (lambda t, r: [r.y - t[0], r.d / t[1]], zr.InputError, "not finite at the start"),
        (lambda t, r: [r.y - t[0] - t[1], r.y - t[0] - t[1]], zr.NotEstimableError, "singular"),
        (lambda t, r: [r.y - t[0], (r.d < t[1]) - 0.5], zr.DegenerateFitError, "step function"),
        (lambda t, r: [r.y - t[0], r.one + anp.exp(t[1])], zr.DegenerateFitError, "equations"),
    ],
)
def test_bad_equations_are_named(g, error, message):
    with pytest.raises(error, match=message):
        zr.from_equations(g, sample(), LINE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [0, np.nan]}, "start"),
        ({"start": np.zeros(501)}, "limit"),
        ({"quantities": {"d": anp.sum}}, "name of its own"),
        ({"quantities": {"both": anp.exp}}, "single number"),
        ({"quantities": {"log": lambda theta: anp.log(-theta[0])}}, "not finite"),
        ({"cov_type": "HC3"}, "needs a linear model"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(zr.ZamrobustError, match=message):
        zr.from_equations(least_squares, sample(), **{"start": LINE} | options)


def test_an_audit_pickles_if_g_does():
    audit = zr.from_equations(least_squares, sample(), LINE).audit("d", method="amip")
    again = pickle.loads(pickle.dumps(audit))
    assert again.to_json() == audit.to_json()
    assert again.path(sizes=[1]).estimate.equals(audit.path(sizes=[1]).estimate)
