"""Likelihoods with many dummies or with effects in the formula, against statsmodels' own fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from support.host_checks import assert_close, check_audit, numbers, ours

import zamrobust as zr
from zamrobust.api.fitting import likelihood
from zamrobust.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")

DUMMIES = "x + c + C(firm) + C(year)"


def frame(seed=0, firms=35, years=24):
    rng, n = np.random.default_rng(seed), firms * years
    df = pd.DataFrame({"firm": np.arange(n) // years, "year": 2000 + np.arange(n) % years})
    df = df.assign(x=rng.normal(size=n), c=rng.normal(size=n), w=rng.uniform(0.5, 2, n))
    index = 0.3 * df.c + rng.normal(size=firms)[df.firm] / 4
    df["hit"] = 1 * (rng.random(n) < expit(0.25 * df.x + index))
    return df.assign(n=rng.poisson(np.exp(0.1 * df.x + index)))


def clustered(df):
    return {"cov_type": "cluster", "cov_kwds": {"groups": df.firm}}


FITS = {
    "Logit": lambda df: smf.logit(f"hit ~ {DUMMIES}", df).fit(disp=0, **clustered(df)),
    "Probit": lambda df: smf.probit(f"hit ~ {DUMMIES}", df).fit(disp=0),
    "Poisson": lambda df: smf.poisson(f"n ~ 0 + {DUMMIES}", df, exposure=df.w).fit(disp=0),
    "quasi-Poisson": lambda df: smf.glm(
        f"n ~ {DUMMIES}", df, family=sm.families.Poisson(), var_weights=df.w
    ).fit(scale="X2", tol=1e-12),
}


@pytest.mark.parametrize("name", FITS)
def test_many_dummies_are_absorbed(name):
    check_audit(FITS[name], frame(), within=1e-5, targets="significance")
    assert (
        len(
            zr.wrap(FITS[name](frame()))
            .audit("x", method="amip")
            ._subject.question.estimand.model.factors
        )
        == 2
    )


@pytest.mark.parametrize("name", ["C(year)[T.2003]", "Intercept"])
def test_a_dummy_can_still_be_audited(name):
    check_audit(FITS["quasi-Poisson"], frame(), name, within=1e-5, targets="sign")


def test_a_firm_whose_events_are_dropped_leaves_the_counts():
    df, fit_on = frame(), FITS["Logit"]
    rows, fit = df.index[(df.firm == 0) & (df.hit == 1)], zr.wrap(fit_on(df))
    theirs = numbers(fit_on(df[df.firm > 0]), "x")
    solution = fit.audit("x", method="amip")._subject.question.estimand.solve(rows.to_numpy())
    assert_close([solution.estimate, solution.se, *solution.conf_int(0.95)], theirs)
    assert_close(numbers(fit.drop(rows).results, "x"), theirs)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("model", ["logit", "probit", "poisson"])
def test_effects_in_the_formula_give_the_numbers_of_dummies(model, cov_type):
    df, outcome = frame(), "n" if model == "poisson" else "hit"
    df.loc[df.firm == 3, outcome] = 0
    fit = likelihood(model, f"{outcome} ~ x + c | firm + year", df, cov_type=cov_type)
    finding = fit.audit("x", targets="sign")["sign"]
    kept = df[df.firm != 3].drop(finding.rows)
    theirs = getattr(smf, model)(f"{outcome} ~ {DUMMIES}", kept).fit(disp=0, cov_type=cov_type)
    smaller = fit.drop(finding)
    assert_close(ours(finding), numbers(theirs, "x"))
    assert smaller.nobs == len(kept)
    assert np.allclose(smaller.cov_params(), theirs.cov_params().loc[["x", "c"], ["x", "c"]])


def test_clusters_beside_effects_follow_fixest():
    pf, df = pytest.importorskip("pyfixest"), frame()
    fit = likelihood(
        "poisson", "n ~ x + c", df, absorb=["firm", "year"], cluster="firm", weights="w"
    )
    finding = fit.audit("x", unit="firm", targets="significance")["significance"]
    options = {"vcov": {"CRV1": "firm"}, "weights": "w", "iwls_tol": 1e-13}
    theirs = pf.fepois("n ~ x + c | firm + year", df.drop(finding.rows), **options)
    assert_close(ours(finding), numbers(theirs, "x"), 1e-5)


def test_a_regressor_that_the_effects_span_is_not_estimable():
    fit = likelihood("poisson", "n ~ x + I(firm^2) | firm", frame())
    assert np.isnan(fit.params.iloc[1])
    with pytest.raises(zr.NotEstimableError):
        fit.audit(fit.params.index[1])
    with pytest.raises(zr.InputError, match="no regressors"):
        likelihood("poisson", "n ~ 1 | firm", frame())


@pytest.mark.parametrize(
    "model", [["n ~ x + c | firm + year"], ["n ~ x + c", "--absorb", "firm", "year"]]
)
def test_the_command_absorbs_effects(model, tmp_path, capsys):
    frame().to_csv(path := tmp_path / "panel.csv", index=False)
    assert not main(["audit", str(path), *model, "--model", "poisson", "--param", "x"])
    theirs = smf.poisson(f"n ~ {DUMMIES}", frame()).fit(disp=0)
    assert f"{theirs.params['x']:.4f}"[:-1] in capsys.readouterr().out


def test_a_raw_quadratic_trend():
    def fit_on(seed, years):
        rng = np.random.default_rng(seed)
        df = pd.DataFrame({"x": rng.normal(size=2000), "t": rng.integers(years, size=2000)})
        df = df.assign(year=2000 + df.t, y=1 * (rng.random(2000) < expit(0.15 * df.x)))
        return df, smf.logit("y ~ x + year + I(year**2)", df).fit(disp=0)

    df, results = fit_on(1, 10)
    finding = zr.audit(results, "x", targets="sign")["sign"]
    centred = smf.logit("y ~ x + t + I(t**2)", df.drop(finding.rows)).fit(disp=0)
    assert_close(ours(finding), numbers(centred, "x"))

    df, results = fit_on(0, 10)
    with pytest.raises(zr.ReproductionError, match=r"nearly collinear.*Centre"):
        zr.audit(results, "x")
    own = likelihood("logit", "y ~ x + year + I(year^2)", df).audit("x", method="amip")
    assert_close(ours(own), numbers(smf.logit("y ~ x + t + I(t**2)", df).fit(disp=0), "x"))


@pytest.mark.parametrize(
    ("model", "outcome"), [("logit", "hit"), ("probit", "hit"), ("poisson", "n")]
)
def test_the_public_functions_see_the_callers_names(model, outcome):
    def halved(values):
        return values / 2

    df, formula = frame(firms=8), f"{outcome} ~ x + halved(c)"
    audit = getattr(zr, model)(formula, df, cluster="firm").audit("x", targets="significance")
    rest = df.drop(audit["significance"].rows)
    refit = getattr(smf, model)(formula, rest).fit(disp=0, **clustered(rest))
    assert_close(ours(audit["significance"]), numbers(refit, "x"), 1e-5)
