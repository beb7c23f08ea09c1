"""Who carries an estimate, against the fitting libraries' own refits."""

import autograd.numpy as anp
import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from linearmodels.iv import IV2SLS
from linearmodels.panel import PanelOLS

import zamrobust as zr
from zamrobust.errors import UnsupportedModelError
from zamrobust.influence.concentration import concentrations
from zamrobust.models.linear.left_out import each_unit
from zamrobust.models.linear.linear_model import LinearEstimand


def panel(states=10, years=4, seed=1):
    rng, n = np.random.default_rng(seed), states * years
    df = pd.DataFrame(rng.normal(size=(n, 4)), columns=["z", "z2", "c", "u"])
    df = df.assign(code=np.arange(n) // years, year=np.arange(n) % years, w=rng.uniform(1, 3, n))
    df["state"], df["x"] = "s" + df.code.astype(str), df.z + df.z2 + 0.5 * df.u
    df["y"] = 0.5 * df.x + df.c + df.u + rng.normal(size=n)
    df["events"] = rng.poisson(np.exp(1 + 0.2 * df.x))
    return df.iloc[1:].set_axis([f"r{at}" for at in range(1, n)])


def concentration(fit, param="x", **options):
    return concentrations(fit.audit(param, method="amip", **options)._subject.question)


def shares_by_hand(df, estimate, column=None):
    keys, full = df.index.to_series() if column is None else df[column], estimate(df)
    squares = pd.Series({key: estimate(df[keys != key]) - full for key in keys.unique()}) ** 2
    return squares / squares.sum()


def assert_shares(found, shares, tolerance=1e-7):
    assert (found.largest, found.units) == (shares.idxmax(), len(shares))
    assert found.largest_share == pytest.approx(shares.max(), rel=tolerance)
    assert found.effective == pytest.approx(1 / (shares**2).sum(), rel=tolerance)


def least_squares(formula, weights=None):
    return lambda d: smf.wls(formula, d, weights=d[weights] if weights else 1.0).fit().params["x"]


def two_stage(dummies=()):
    def estimate(d):
        exog = d[["c"]].join(
            pd.get_dummies(d[list(dummies)].astype(str), drop_first=True) if dummies else []
        )
        fit = IV2SLS(d.y, sm.add_constant(exog * 1.0), d.x, d[["z", "z2"]], weights=d.w).fit()
        return fit.params["x"]

    return estimate


IV = "y ~ c + [x ~ z + z2]"
LINEAR = {
    "weights": (zr.ols, "y ~ x + c", {"weights": "w"}, least_squares("y ~ x + c", "w")),
    "dummies": (zr.ols, "y ~ x + C(state)", {}, least_squares("y ~ x + C(state)")),
    "a row's own dummy": (zr.ols, "y ~ x + I(c > 1.7)", {}, least_squares("y ~ x + I(c > 1.7)")),
    "absorbed": (zr.ols, "y ~ x | state + year", {}, least_squares("y ~ x + C(state) + C(year)")),
    "IV": (zr.iv, IV, {"weights": "w"}, two_stage()),
    "IV, absorbed": (
        zr.iv,
        IV,
        {"weights": "w", "absorb": ["state", "year"]},
        two_stage(["state", "year"]),
    ),
}


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("name", LINEAR)
def test_linear_shares_are_those_of_refits(name):
    df, (fitter, formula, options, estimate) = panel(), LINEAR[name]
    df.loc["r7", "c"] = 3.0
    df["c"] = df.c.where(df.index == "r7", df.c.clip(upper=1.5))
    found = concentration(fitter(formula, df, cluster="state", **options), unit="year")
    assert list(found) == ["rows", "year", "state"]
    assert [(it.exact, it.clustered) for it in found.values()] == [(1, 0), (1, 0), (1, 1)]
    for key, column in zip(found, (None, "year", "state"), strict=True):
        assert_shares(found[key], shares_by_hand(df, estimate, column))


def test_by_design_is_the_effective_number_of_clusters():
    df = panel()
    fit = zr.ols("y ~ x + c", df, cluster=["state", "year"])
    found, squares = concentration(fit), smf.ols("x ~ c", df).fit().resid ** 2
    assert list(found) == ["rows", "state", "year"]
    for name, by in [("rows", df.index), ("state", df.state), ("year", df.year)]:
        shares = squares.groupby(by).sum() / squares.sum()
        assert found[name].by_design == pytest.approx(1 / (shares**2).sum())
    assert found["state"].by_design == pytest.approx(
        fit.group_table("x", "state").effective_clusters
    )


def fit_huber(d):
    return smf.rlm("y ~ x + c", d).fit()


def fit_poisson(d):
    return smf.poisson("events ~ x + c", d).fit(disp=0)


def ratio(d):
    params = smf.ols("y ~ x + c", d).fit().params
    return params["x"] / params["c"]


def normal_equations(theta, row):
    residual = row["y"] - theta[0] - theta[1] * row["x"]
    return anp.stack([residual, residual * row["x"]], axis=1)


OTHERS = {
    "equations": (
        lambda d: zr.from_equations(normal_equations, d, {"a": 0, "x": 0}),
        "x",
        least_squares("y ~ x"),
    ),
    "Poisson": (lambda d: zr.wrap(fit_poisson(d), data=d), "x", lambda d: fit_poisson(d).params.x),
    "Huber": (lambda d: zr.wrap(fit_huber(d), data=d), "x", lambda d: fit_huber(d).params.x),
    "ratio": (lambda d: zr.ols("y ~ x + c", d), "x / c", ratio),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_are_close_to_refits(name):
    df, (fit, param, estimate) = panel(20, 20), OTHERS[name]
    found = concentration(fit(df), param, unit="state")["state"]
    assert not found.exact
    assert_shares(found, shares_by_hand(df, estimate, "state"), 0.15)


@pytest.mark.parametrize(
    ("fit", "param"),
    [
        (lambda d: zr.ols("y ~ x + c", d, cluster="state"), "x / c"),
        (lambda d: zr.ols("y ~ x * c", d, cluster="state"), zr.marginal_effect("x")),
        (lambda d: zr.huber("y ~ x + c", d, cluster="state"), "x"),
        (lambda d: zr.from_equations(normal_equations, d, {"a": 0, "x": 0}, cluster="state"), "x"),
        (lambda d: zr.iv("y ~ c + [x ~ z]", d, cluster="state"), zr.anderson_rubin("x")),
    ],
)
def test_every_model_and_claim_finds_a_rogue_cluster(fit, param):
    df = panel(30, 8)
    df.loc[df.state == "s4", ["x", "z"]] += 4
    df.loc[df.state == "s4", "y"] -= 4
    found = concentration(fit(df), param)["state"]
    assert (found.largest, found.clustered, found.flagged) == ("s4", True, True)
    by_hand = fit(df[df.state != "s4"]).audit(param, method="amip").estimate
    assert found.without_largest == pytest.approx(by_hand)


def test_effects_too_many_to_write_out_fall_back_on_scores(monkeypatch):
    monkeypatch.setattr(each_unit, "_MOST_DUMMIES", 3)
    df = panel(20, 20)
    found = concentration(zr.ols("y ~ x | state + year", df, cluster="state"))["state"]
    assert not found.exact
    assert_shares(
        found, shares_by_hand(df, least_squares("y ~ x + C(state) + C(year)"), "state"), 0.1
    )


def test_only_a_flagged_result_is_refitted(monkeypatch):
    df, refits, solve = panel(50, 20), [], LinearEstimand.solve
    clean = zr.ols("y ~ x + c", df, cluster="state").audit("x", method="amip")._subject.question
    df.loc["r9", ["x", "y"]] = 40.0, -40.0
    spoilt = zr.ols("y ~ x + c", df).audit("x", method="amip")._subject.question
    monkeypatch.setattr(LinearEstimand, "solve", lambda *it: refits.append(it) or solve(*it))
    assert not any(it.flagged or it.without_largest for it in concentrations(clean).values())
    assert not refits
    found = concentrations(spoilt)["rows"]
    assert (found.flagged, found.largest, found.few_clusters, len(refits)) == (1, "r9", 0, 1)
    assert found.without_largest == pytest.approx(least_squares("y ~ x + c")(df.drop("r9")))


@pytest.mark.parametrize("wild", [1e9, 1e5])
def test_a_wild_value_is_not_taken_for_a_dummy(wild):
    df = panel()
    df.loc["r9", "x"] = wild
    found = concentration(zr.ols("y ~ x + c", df))["rows"]
    assert (found.largest, found.essential) == ("r9", False)
    assert found.without_largest == pytest.approx(least_squares("y ~ x + c")(df.drop("r9")))


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: zr.ols("y ~ x | state + year", d, cluster="state"),
        lambda d: zr.ols("y ~ x + C(state) + C(year)", d, cluster="state"),
        lambda d: zr.wrap(
            pf.fepois("events ~ x | state + year", d, vcov={"CRV1": "state"}), data=d
        ),
    ],
)
def test_one_treated_state_is_essential(fit):
    df = panel(20, 6)
    df["x"] = 1.0 * ((df.state == "s3") & (df.year > 2))
    found = concentration(fit(df))["state"]
    assert (found.largest, found.largest_share, found.without_largest) == ("s3", 1, None)
    assert found.essential and found.flagged and found.few_clusters


def test_nameless_clusters_get_the_users_name_and_labels():
    df = panel()
    shares = shares_by_hand(df, least_squares("y ~ x"), "code")
    results = smf.ols("y ~ x", df).fit(cov_type="cluster", cov_kwds={"groups": df.code})
    assert concentration(zr.wrap(results, data=df))["code"].largest == shares.idxmax()
    assert list(concentration(zr.wrap(results, data=df), unit="state")) == ["rows", "state"]
    indexed = df.drop(columns="code").set_index(["state", "year"])
    results = PanelOLS.from_formula("y ~ 1 + x", indexed).fit(
        cov_type="clustered", cluster_entity=True
    )
    assert concentration(zr.wrap(results))["state"].largest == f"s{shares.idxmax()}"


def test_a_test_is_described_by_its_strongest_combination():
    df = panel()
    df.loc["r9", ["x", "y"]] = 20.0, -20.0
    fit = zr.ols("y ~ x + c", df, cov_type="HC1", use_t=True)
    found = concentration(fit, zr.joint(["x"]))["rows"]
    assert_shares(found, shares_by_hand(df, least_squares("y ~ x + c")))
    by_hand = smf.ols("y ~ x + c", df.drop("r9")).fit(cov_type="HC1").tvalues.x ** 2
    assert found.without_largest == pytest.approx(by_hand)


def test_rows_without_weight_are_not_counted():
    df = panel().assign(w=lambda d: d.w * (d.code > 0))
    found = concentration(zr.ols("y ~ x + c", df, weights="w"))["rows"]
    assert_shares(found, shares_by_hand(df[df.w > 0], least_squares("y ~ x + c", "w")))


def test_a_function_is_never_called():
    df, calls = panel(), []

    def analysis(d):
        calls.append(len(d))
        return smf.ols("y ~ x + c", d).fit()

    question = (
        zr.from_function(analysis, df).audit("x", unit="state", method="amip")._subject.question
    )
    made = len(calls)
    found = concentrations(question)
    assert (list(found), len(calls)) == (["state"], made)
    assert_shares(found["state"], shares_by_hand(df, least_squares("y ~ x + c"), "state"))
    with pytest.raises(UnsupportedModelError, match="max_refits"):
        concentration(zr.from_function(analysis, panel(40, 5), max_refits=100))


def test_a_dask_frame_is_refused_with_the_reason():
    frame = pytest.importorskip("dask.dataframe").from_pandas(panel(), npartitions=2)
    with pytest.raises(UnsupportedModelError, match="Dask frame"):
        concentration(zr.ols("y ~ x + c", frame))
