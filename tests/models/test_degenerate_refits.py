"""Refits without a standard error, with undetermined nuisance parameters, or with extreme rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

import zamrobust as zr
from zamrobust.models.glm.newton_steps import Newton
from zamrobust.models.huber.huber_model import HuberModel

pytestmark = pytest.mark.filterwarnings("ignore")


def frame(n=40, seed=0):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "z", "w", "y"])
    return df.assign(g=np.arange(n) % 5, hit=1 * (rng.random(n) < expit(df.x)))


def solve(fit, dropped, param="x"):
    host = fit.host
    contrast = 1.0 * (np.array(host.names) == param)
    return host.model.estimand(contrast).solve(np.asarray(dropped))


def assert_estimate_alone(solution, expected):
    assert solution.estimate == pytest.approx(expected, abs=1e-8)
    assert np.isnan(solution.variance)
    effects = solution.effects(np.arange(3), with_variance=True)
    assert np.isfinite([effects.estimate, effects.share]).all()


def line(theta, row):
    error = row.y - theta[0] - theta[1] * row.x
    return [error, error * row.x]


@pytest.mark.parametrize("kind", ["memory", "dask", "own"])
@pytest.mark.parametrize("left", ["one cluster", "two rows", "exact fit"])
def test_a_line_keeps_its_slope_without_a_standard_error(kind, left):
    df = frame()
    df.loc[30:, "y"] = 1 + 2 * df.x
    keep = {"one cluster": df.g == 0, "two rows": df.index < 2, "exact fit": df.index >= 30}[left]
    if kind == "own":
        pytest.importorskip("autograd")
        fit = zr.from_equations(line, df, {"Intercept": 0, "x": 0}, cluster="g")
    else:
        data = pytest.importorskip("dask.dataframe").from_pandas(df, 2) if kind == "dask" else df
        fit = zr.ols("y ~ x", data, cluster="g")
    assert_estimate_alone(solve(fit, df.index[~keep]), smf.ols("y ~ x", df[keep]).fit().params.x)


def test_hc3_at_leverage_one_leaves_the_estimate():
    df = frame().assign(pair=lambda df: df.index < 2)
    fit = zr.ols("y ~ x + pair", df, cov_type="HC3")
    assert_estimate_alone(solve(fit, [0]), smf.ols("y ~ x + pair", df[1:]).fit().params.x)


def test_a_logit_with_one_cluster_left_keeps_its_estimate():
    df = frame(100)
    results = smf.logit("hit ~ x", df).fit(disp=0, cov_type="cluster", cov_kwds={"groups": df.g})
    expected = smf.logit("hit ~ x", df[df.g == 0]).fit(disp=0).params.x
    assert_estimate_alone(solve(zr.wrap(results), df.index[df.g > 0]), expected)
    with pytest.raises(zr.DegenerateFitError, match="two clusters"):
        zr.wrap(results).drop(df.index[df.g > 0])


def test_huber_with_a_zero_scale_takes_its_limit():
    df = frame()
    df.loc[22:, "y"] = 1 + 2 * df.x
    fit = zr.huber("y ~ x", df)
    assert_estimate_alone(solve(fit, np.arange(16)), 2)
    assert fit.drop(range(16)).params["x"] == pytest.approx(2)
    with pytest.raises(zr.DegenerateFitError, match="scale is zero"):
        zr.huber("y ~ x", df[16:])


@pytest.mark.parametrize("seed", [8238, 8255, *range(8)])
def test_small_huber_refits_match_rlm(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(10, 22))
    regressors = np.column_stack([np.ones(n), rng.standard_t(2, n), rng.standard_t(2, n)])
    outcome = 0.6 * regressors[:, 1] + rng.standard_t(1.5, n)
    estimand = HuberModel(outcome, regressors, 1.345).estimand(np.array([0, 1.0, 0]))
    for row in (6, 9):
        model = sm.RLM(np.delete(outcome, row), np.delete(regressors, row, 0))
        expected = model.fit(conv="coefs", tol=1e-11, maxiter=2000).params[1]
        assert estimand.solve(np.array([row])).estimate == pytest.approx(expected, abs=1e-6)


def test_an_instrument_that_is_lost_leaves_the_other_coefficient():
    df = frame(80)
    first = df.index < 40
    df = df.assign(a=first * (df.x + df.z), b=~first * (df.x + df.w), z=first * df.z)
    df["w"] *= df.index >= 77
    fit = zr.iv("y ~ 0 + [a + b ~ z + w]", df)
    assert_estimate_alone(solve(fit, [77, 78, 79], "a"), (df.z @ df.y) / (df.z @ df.a))
    with pytest.raises(zr.NotEstimableError):
        solve(fit, [77, 78, 79], "b")


MODELS = {
    "logit": lambda formula, df, **kw: smf.logit(formula, df).fit(disp=0, **kw),
    "probit": lambda formula, df, **kw: smf.probit(formula, df).fit(disp=0, **kw),
    "poisson": lambda formula, df, **kw: smf.poisson(formula, df).fit(disp=0, **kw),
    "glm": lambda formula, df, **kw: smf.glm(formula, df, family=sm.families.Binomial()).fit(
        tol=1e-12, **kw
    ),
}
# The formula, and the one that is left without the category's rows.
SHAPES = {
    "dummy": ("hit ~ x + C(g)", "hit ~ x + C(g)", 3),
    "reference": ("hit ~ x + C(g)", "hit ~ x + C(g)", 0),
    "interaction": ("hit ~ x + C(g) * z", "hit ~ x + C(g) * z", 0),
    "continuous": ("hit ~ x + I((g == 3) * abs(w))", "hit ~ x", 3),
}


def one_event_in(level):
    df = frame(200).assign(village=np.arange(200) // 8)
    df.loc[df.g == level, "hit"] = 0
    event = df[df.g == level].z.abs().idxmin()
    df.loc[event, "hit"] = 1
    return df, event


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS)
def test_a_category_that_a_drop_separates_leaves_the_fit(model, shape):
    formula, reduced, level = SHAPES[shape]
    df, event = one_event_in(level)

    def fit_on(formula, df):
        return MODELS[model](formula, df, cov_type="cluster", cov_kwds={"groups": df.village})

    fit, expected = zr.wrap(fit_on(formula, df)), fit_on(reduced, df[df.g != level])
    solution, refit = solve(fit, [event]), fit.drop(event)
    for numbers in ((solution.estimate, solution.se), (refit.params["x"], refit.bse["x"])):
        assert numbers == pytest.approx((expected.params["x"], expected.bse["x"]), rel=1e-5)
    assert not solution.estimate_scores[(df.g == level) & (df.index != event)].any()


@pytest.mark.parametrize("shape", ["dummy", "reference", "continuous"])
@pytest.mark.parametrize("model", MODELS)
def test_a_fit_that_is_separated_from_the_start_is_audited(model, shape):
    if (model, shape) == ("poisson", "reference"):
        pytest.importorskip("statsmodels", "0.15", reason="before it, this fit's errors are wrong")
    formula, reduced, level = SHAPES[shape]
    df, event = one_event_in(level)
    df = df.drop(event)
    fit = zr.wrap(MODELS[model](formula, df))
    finding = fit.audit("x", targets="significance", method="amip")["significance"].amip
    expected = MODELS[model](reduced, df.drop(finding.rows).query(f"g != {level}"))
    assert finding.conf_int == pytest.approx(tuple(expected.conf_int().loc["x"]), abs=1e-5)


def test_numbers_that_separation_has_spoilt_are_refused():
    df, event = one_event_in(3)
    results = MODELS["glm"](SHAPES["continuous"][0], df.drop(event))
    results._results.params[1] += 0.1
    with pytest.raises(zr.NotConvergedError, match="separated"):
        zr.audit(results, "x")


def test_a_separated_category_is_seen_at_the_first_step(monkeypatch):
    df, event = one_event_in(3)
    fit, steps = zr.wrap(MODELS["logit"]("hit ~ x + C(g)", df)), []
    point = Newton.point
    monkeypatch.setattr(Newton, "point", lambda *a: steps.append(1) or point(*a))
    solve(fit, [event])
    assert 0 < len(steps) <= 6


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("kind", ["emptied", "separated"])
def test_own_estimators_lose_a_group_as_the_formula_does(kind, level):
    anp = pytest.importorskip("autograd.numpy")
    df, event = one_event_in(level)
    df = df.join(pd.get_dummies(df.g, prefix="g", drop_first=True, dtype=float)).assign(one=1)
    names = ["one", "x", "g_1", "g_2", "g_3", "g_4"]

    def logit(theta, row):
        return [row[names] * (row.hit - 1 / (1 + anp.exp(-row[names] @ theta)))[:, None]]

    fit = zr.from_equations(logit, df, dict.fromkeys(names, 0.0), cluster="village")
    rest, dropped = df[df.g != level], df.index[df.g == level] if kind == "emptied" else [event]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": rest.village}}
    expected = MODELS["logit"]("hit ~ x + C(g)", rest, **options)
    solution, refit = solve(fit, dropped), fit.drop(dropped)
    for numbers in ((solution.estimate, solution.se), (refit.params["x"], refit.bse["x"])):
        assert numbers == pytest.approx((expected.params["x"], expected.bse["x"]))
    with pytest.raises(zr.NotEstimableError):
        solve(fit, dropped, "g_3")


FILLED = {
    "huber": lambda df: zr.huber("y ~ x + z + w", df),
    "dask": lambda df: zr.ols(
        "y ~ x + z + w", pytest.importorskip("dask.dataframe").from_pandas(df, 2)
    ),
}


@pytest.mark.parametrize("case", FILLED)
def test_fill_values_never_make_a_control_vanish(case):
    df = frame(100)
    df.loc[df.g == 0, ["z", "w"]] = 1e20
    with pytest.raises(zr.DegenerateFitError, match="codes for missing data"):
        FILLED[case](df).audit("x")


def test_fill_values_beside_a_truly_redundant_column_are_fitted():
    df = frame(100)
    df.loc[:2, "z"] = 1e20
    fit = zr.ols("y ~ x + z + w + I(2 * w)", df)
    expected = smf.ols("y ~ x + z + w", df[3:]).fit().params.x
    assert solve(fit, [0, 1, 2]).estimate == pytest.approx(expected)


def test_an_extreme_weight_never_makes_a_control_vanish():
    df = frame().assign(weight=lambda df: np.where(df.index < 1, 1e30, 1))
    with pytest.raises(zr.DegenerateFitError, match="extreme"):
        zr.ols("y ~ x + z", df, weights="weight")
