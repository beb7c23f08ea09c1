"""fepois and feglm, against pyfixest's own refits."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support.host_checks import assert_close, check_audit, check_drop, numbers, ours, panel

import zamrobust as zr

pf = pytest.importorskip("pyfixest")
pytestmark = pytest.mark.filterwarnings("ignore:::pyfixest", "ignore::UserWarning")

VCOVS = ["iid", "hetero", {"CRV1": "firm"}, {"CRV1": "state+shift"}]


def counts(seed=0, firms=50):
    """Small firms, so that many have no events or nothing but events."""
    df, rng = panel(seed, firms, 8), np.random.default_rng(seed)
    index = 0.3 * df.x + 0.4 * df.c + rng.normal(size=firms)[df.firm] / 2
    df["n"] = rng.poisson(df.w * np.exp(index.fillna(0) - 1))
    return df.assign(hit=1 * (rng.random(len(df)) < expit(2 * index)), log_w=np.log(df.w))


def fitter(model, terms="x + c | firm + year", **options):
    options |= {"iwls_tol": 1e-13, "iwls_maxiter": 60, "demeaner": pf.MapDemeaner(fixef_tol=1e-10)}
    if model == "poisson":
        return partial(pf.fepois, f"n ~ {terms}", **options)
    return partial(pf.feglm, f"hit ~ {terms}", family=model, accelerate=False, **options)


@pytest.mark.parametrize("vcov", VCOVS, ids=str)
@pytest.mark.parametrize("model", ["poisson", "logit", "probit"])
def test_findings_are_pyfixests_refits(model, vcov):
    check_audit(fitter(model, vcov=vcov), counts(), within=1e-5, targets="significance")


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w"},
        {"offset": "log_w", "vcov": "hetero"},
        {"fixef_rm": "none", "separation_check": [], "vcov": "hetero"},
        {"ssc": pf.ssc(k_adj=False, G_adj=False), "vcov": {"CRV1": "state"}},
        {"ssc": pf.ssc(k_fixef="full"), "vcov": {"CRV1": "state"}},
        {"terms": "x + np.log(w) + C(kind) | firm + year^kind"},
        {"terms": "x + c", "vcov": "hetero"},
    ],
    ids=str,
)
def test_options(options):
    check_drop(fitter("poisson", **options), counts(1), counts(1).index[:25], within=1e-5)


@pytest.mark.parametrize("model", ["poisson", "logit"])
@pytest.mark.parametrize("seed", range(3))
def test_counts_follow_the_groups_that_a_drop_leaves_without_variation(model, seed):
    df = counts(seed).assign(cell=lambda it: it["shift"] + 12 * (it.year % 2))
    fit_on = fitter(model, "x | firm + cell", vcov=VCOVS[seed])
    used = df.iloc[fit_on(df)._data.index]
    rows = used.index[used.n > 0][:10]
    smaller = check_drop(fit_on, df, rows, within=1e-5)
    assert len(smaller.host.sample) < len(used) - len(rows)


def test_whole_firms():
    fit_on = fitter("poisson", vcov={"CRV1": "firm"})
    check_audit(fit_on, counts(), within=1e-5, unit="firm", targets="significance")


def test_separated_rows_need_the_frame_where_they_are_counted():
    df = counts()
    assert zr.wrap(fitter("poisson", "x | firm")(df)).audit("x", targets="sign")["sign"].n_drop
    with pytest.raises(zr.InputError, match=r"separated rows.*data="):
        zr.wrap(fitter("logit")(df))


def test_a_fit_that_stopped_early_is_refused():
    df = counts()
    with pytest.raises(zr.NotConvergedError, match="iwls_tol"):
        zr.wrap(pf.fepois("n ~ x | firm", df, iwls_maxiter=2), data=df)


def test_refusals():
    df = counts().dropna()
    with pytest.raises(zr.UnsupportedModelError, match="Use feols"):
        zr.wrap(pf.feglm("y ~ x", df, family="gaussian"))
    with pytest.raises(zr.UnsupportedModelError, match="'HC3'"):
        zr.wrap(pf.fepois("n ~ x", df, vcov="HC3"))


def test_gravity(shared):
    df = pd.read_csv(shared / "data" / "gravity.csv.gz")
    formula = "flow ~ rta + log(distw) + contig + comlang_off | iso_o + iso_d"
    fit_on = partial(pf.fepois, formula, vcov="hetero")
    audit = check_audit(fit_on, df, "rta", within=1e-3)
    assert (audit.estimate, audit.se) == pytest.approx((0.421321, 0.077581), abs=1e-6)
    assert np.less_equal([audit[target].n_drop for target in audit], [30, 16, 49]).all()


def test_trade(shared):
    """The figures are those published for fixest."""
    df = pd.read_csv(shared / "data" / "trade.csv.gz")
    formula = "Euros ~ log(dist_km) | Origin + Destination + Product + Year"
    fit_on = partial(pf.fepois, formula, vcov={"CRV1": "Origin"})
    audit = zr.audit(fit_on(df), "log(dist_km)", data=df, targets="sign")
    assert (audit.estimate, audit.se) == pytest.approx((-1.527874, 0.115678), abs=1e-6)
    theirs = numbers(fit_on(df.drop(audit["sign"].rows), iwls_tol=1e-12), "log(dist_km)")
    assert_close(ours(audit["sign"]), theirs, 1e-4)
