"""The significance bound on hosts' fits, against the hosts' own refits."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pyfixest as pf
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from linearmodels import IV2SLS

import zamrobust as zr
from zamrobust.bounds.budget import Budget
from zamrobust.bounds.check.sign.regression import WeightedRegression
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.check.significance.t_statistic import TTest
from zamrobust.bounds.find.significance.method import RegressionSignificance
from zamrobust.question.targets import named_target
from zamrobust.question.units import Units


def panel(seed, rows=240):
    """Levels of three rows within clusters, and a rare dummy that cuts across them."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(-1, 1, (rows, 4)), columns=["z", "c", "v", "noise"])
    data = data.assign(level=np.arange(rows) // 3, village=np.arange(rows) // 6)
    data = data.assign(year=np.arange(rows) % 16, z2=np.random.default_rng(9).normal(size=rows))
    data = data.assign(x=data.z + 0.2 * data.v, w=rng.uniform(0.5, 2, rows), rare=0.0)
    data.loc[[4, 50], "rare"] = 1.0
    return data.assign(y=data.x + data.c + data.noise)


def statsmodels(cov_type, formula="y ~ x + c + rare", by="village"):
    def fit(data):
        options = {"groups": data[by].to_numpy()} if cov_type == "cluster" else None
        model = smf.wls(formula, data, weights=data.w)
        results = model.fit(cov_type=cov_type, cov_kwds=options, use_t=True)
        return results, results.conf_int().loc["x"].to_numpy()

    return fit


def pyfixest(formula, vcov):
    def fit(data):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = pf.feols(formula, data.reset_index(drop=True), vcov=vcov)
        return results, results.confint().loc["x"].to_numpy()

    return fit


def linearmodels(cov_type, instruments="z", by="village"):
    def fit(data):
        options = {"clusters": data[by]} if cov_type == "clustered" else {}
        model = IV2SLS.from_formula(f"y ~ 1 + c + [x ~ {instruments}]", data, weights=data.w)
        results = model.fit(cov_type=cov_type, debiased=True, **options)
        return results, results.conf_int().loc["x"].to_numpy()

    return fit


HOSTS = {
    "statsmodels, classical": statsmodels("nonrobust"),
    "statsmodels, HC1": statsmodels("HC1"),
    "statsmodels, HC3": statsmodels("HC3", "y ~ x + c"),
    "statsmodels, clusters": statsmodels("cluster"),
    "pyfixest, classical": pyfixest("y ~ x + c | level", "iid"),
    "pyfixest, clusters": pyfixest("y ~ x + c | level", {"CRV1": "village"}),
    "linearmodels, classical": linearmodels("unadjusted"),
    "linearmodels, clusters": linearmodels("clustered"),
    "statsmodels, two-way": statsmodels("cluster", "y ~ x + c", ["village", "year"]),
    "pyfixest, two-way": pyfixest("y ~ x + c", {"CRV1": "village+year"}),
    "linearmodels, two-way": linearmodels("clustered", by=["village", "year"]),
    "two instruments, classical": linearmodels("unadjusted", "z + z2"),
    "two instruments, robust": linearmodels("robust", "z + z2"),
}


def estimand_of(fit):
    return fit.host.model.estimand(1.0 * (np.array(fit.host.names) == "x"))


def bound(fit, name, null, most, unit=None, certify=True):
    estimand = estimand_of(fit)
    target = named_target(name, estimand.solve(), 0.95, null)
    method = RegressionSignificance(estimand, Units.of(fit.host, unit), most, Budget(certify))
    return method.prove(target, 1, most).lower_bound if method.applies(target) else None


@pytest.mark.parametrize("unit", [None, "village"])
@pytest.mark.parametrize("host", HOSTS)
def test_a_set_that_only_just_meets_the_target_caps_the_bound(host, unit):
    data, size = panel(0), 4 if unit else 8
    results, (low, high) = HOSTS[host](data)
    fit = zr.wrap(results, data=data)
    labels = data.village if unit else data.index.to_series()
    worst = pd.Series(estimand_of(fit).solve().estimate_scores).groupby(labels).sum().nlargest(size)
    new_low, new_high = HOSTS[host](data[~labels.isin(worst.index)])[1]
    # Certifying adds the same proofs whatever the host, and takes seconds.
    certify = host in ("statsmodels, classical", "pyfixest, clusters")
    # A few villages could empty some of the 16 years, for all that the corrections know.
    least = 1 if unit and "two-way" in host else 2
    assert least <= bound(fit, "significance", new_low + 1e-7, size + 2, unit, certify) <= size
    # A null below the interval's new top makes the target `both` or gaining significance.
    name = "both" if new_high < (low + high) / 2 else "significance"
    assert least <= bound(fit, name, new_high + 1e-7, size + 2, unit, certify) <= size


TWO_WAY = {
    "statsmodels": statsmodels("cluster", "y ~ x + c + C(level)", ["village", "year"]),
    "pyfixest": pyfixest("y ~ x + c | level", {"CRV1": "village+year"}),
}


# Some of the dummies have a negative two-way variance.
@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
@pytest.mark.parametrize("host", TWO_WAY)
def test_two_way_widths_cover_the_host_when_a_set_empties_clusters_and_leaves_singletons(host):
    data = panel(5, 90).drop(index=[3, 4, 5])
    data.loc[[0, 1], "year"] = 16
    estimand, units = estimand_of(zr.wrap(TWO_WAY[host](data)[0], data=data)), Units(len(data))
    test = TTest.of(WeightedRegression.of(estimand, units), 0.0, estimand.model.covariance)
    targets = [named_target(name, estimand.full, 0.95, 0.0) for name in ("both", "significance")]
    for gone in ([], [0, 1], [0, 1, 2]):
        kept = data.drop(index=gone)
        weights = kept.w if host == "statsmodels" else 1.0
        a, e = (
            smf.wls(formula, kept, weights=weights).fit().wresid
            for formula in ("x ~ c + C(level)", "y ~ x + c + C(level)")
        )
        keys = [kept.village, kept.year, [kept.village, kept.year]]
        squares = [((a * e / (a @ a)).groupby(key).sum() ** 2).sum() for key in keys]
        widths = [Inequality.of(test, estimand, units, it).width(len(gone)) for it in targets]
        narrowest, widest = (
            abs(it.multiplier) * np.dot(it.weights, squares) ** 0.5 for it in widths
        )
        half = np.ptp(TWO_WAY[host](kept)[1]) / 2
        assert narrowest - 1e-9 <= half <= widest + 1e-9
        assert gone or narrowest == pytest.approx(widest)


@pytest.mark.parametrize("fill", [1e20, -9999999.0])
@pytest.mark.parametrize("column", ["y", "x", "c"])
def test_fill_values_do_not_hide_the_rows_that_overturn_the_result(column, fill):
    data = panel(1, 60)
    data.loc[[7, 20], column] = fill
    fit = zr.ols("y ~ x + c", data, cov_type="HC1")
    design = sm.add_constant(data[["x", "c"]] / data[["x", "c"]].drop([7, 20]).std()).to_numpy()

    def significant(rows):
        kept = np.delete(design, rows, axis=0)
        model = sm.OLS(np.delete(data.y.to_numpy(), rows), kept / np.abs(kept).max(axis=0))
        return abs(model.fit(cov_type="HC1").tvalues[1]) > 1.96

    before = significant([])
    sets = [rows for size in (1, 2) for rows in combinations([7, 20], size)]
    smallest = min((len(rows) for rows in sets if significant(list(rows)) != before), default=60)
    assert bound(fit, "significance", 0.0, 6) <= smallest


def test_rows_of_weight_zero_change_no_bound():
    data = panel(2)
    padded = pd.concat([data, data.assign(w=0.0, y=1e6)], ignore_index=True)
    fits = [zr.ols("y ~ x + c", each, weights="w", cov_type="HC0") for each in (data, padded)]
    first, second = (bound(fit, "significance", 0.5, 40) for fit in fits)
    assert first == second > 5


def test_errors_that_the_proof_does_not_cover_get_none():
    data = panel(3)
    lagged = smf.ols("y ~ x + c", data).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    jackknife = zr.ols("y ~ x + c", data, cov_type="CRV3", cluster="village")
    both = zr.iv("y ~ c + [x ~ z + z2]", data, cluster=["village", "year"])
    assert bound(zr.wrap(lagged), "significance", 0.0, 10) is None
    assert bound(jackknife, "significance", 0.0, 10) is None
    assert bound(both, "significance", 0.0, 10) is None


def test_a_convention_that_declares_nothing_gets_no_proof(monkeypatch):
    fit = zr.ols("y ~ x + c", panel(4), cov_type="HC1")
    assert bound(fit, "significance", 0.0, 10) == 11
    monkeypatch.setattr(type(fit.host.model.covariance.convention), "extremes", lambda *_: None)
    assert bound(fit, "significance", 0.0, 10) == 1
