"""Sets that the scores of the full sample do not point to: first stages and missing-value codes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels import IV2SLS
from linearmodels.datasets import card

import zamrobust as zr
from zamrobust.api.fitting import likelihood
from zamrobust.models.extremes.outliers import outlying_sets
from zamrobust.search.refits import Refits
from zamrobust.search.restarts import Search


def normal(seed, n, *names):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame({name: rng.normal(size=n) for name in names})


def fragile_first_stage(seed):
    """The reduced form is sturdy, and few rows hold up the first stage of d."""
    _, data = normal(seed, 600, "z", "z2", "z3", "c", "u", "v", "v2")
    data["d"] = 0.17 * data.z + 0.3 * data.c + data.v
    data["e"] = data.z2 + 0.5 * data.z + data.v2
    return data.assign(y=data.d + 0.3 * data.z - 0.3 * data.v + data.u, g=data.index // 4)


def by_hand(formula, data):
    return IV2SLS.from_formula(formula, data).fit(cov_type="robust", debiased=True)


def test_cards_estimate_flips_with_its_first_stage():
    data, formula = card.load(), "lwage ~ 1 + [educ ~ nearc4]"
    audit = zr.iv(formula, data, cov_type="HC1").audit("educ", targets="sign")
    rest = data.drop(audit["sign"].rows)
    assert audit["sign"].n_drop == 151
    assert (
        by_hand(formula, rest).params.educ < 0 < smf.ols("lwage ~ nearc4", rest).fit().params.nearc4
    )
    assert "It is the first stage that changes sign, not the reduced form." in audit.summary()


@pytest.mark.parametrize("unit", [None, "g"])
@pytest.mark.parametrize("seed", [1, 3])
def test_the_sign_needs_no_more_than_the_first_stage_does(seed, unit):
    data, formula = fragile_first_stage(seed), "y ~ 1 + c + [d ~ z]"
    options = {"targets": "sign", "unit": unit}
    finding = zr.iv(formula, data).audit("d", **options)["sign"]
    assert finding.n_drop <= zr.ols("d ~ z + c", data).audit("z", **options)["sign"].n_drop
    assert finding.first_stage_flipped
    assert by_hand(formula, data.drop(finding.rows)).params.d == pytest.approx(finding.estimate)


@pytest.mark.parametrize("stage", ["d ~ z", "d + e ~ z + z2", "d ~ nearc4 + nearc2"])
def test_a_start_from_the_first_stage_finds_smaller_sets(stage, monkeypatch):
    data, formula = fragile_first_stage(3), f"y ~ 1 + c + [{stage}]"
    if "nearc4" in stage:
        data = card.load().rename(columns={"lwage": "y", "educ": "d", "exper": "c"})
        formula += " + black"
    fit = zr.iv(formula, data, cov_type="HC1")
    finding = fit.audit("d", targets="both")["both"]
    assert by_hand(formula, data.drop(finding.rows)).tstats.d < -1.959
    monkeypatch.setattr(Search, "_stage_set", lambda *_: None)
    assert finding.n_drop < (fit.audit("d", targets="both")["both"].n_drop or np.inf)


@pytest.mark.parametrize("frame", [pd.DataFrame, lambda data: dd.from_pandas(data, npartitions=2)])
def test_with_two_endogenous_regressors_the_first_stage_is_their_determinant(frame):
    data = fragile_first_stage(3)
    finding = zr.iv("y ~ [d + e ~ z + z2]", frame(data)).audit("d", targets="sign")["sign"]
    before, after = (
        np.linalg.det(part.cov().loc[["z", "z2"], ["d", "e"]])
        for part in (data, data.drop(finding.positions))
    )
    assert before * after < 0
    assert finding.first_stage_flipped


def test_only_an_endogenous_coefficient_is_a_ratio():
    fit = zr.iv("y ~ c + [d ~ z]", fragile_first_stage(1))
    finding = fit.audit("c", targets="sign")["sign"]
    assert finding.n_drop and finding.first_stage_flipped is None


def confounded(seed, n=1500):
    """The effect of x is negative, and looks positive unless z and q are controlled for."""
    rng, data = normal(seed, n, "z", "q", "i", "x", "y")
    data["i"] += data.z + data.q
    data["x"] += data.i
    data["y"] += 4 * (data.z + data.q) - 0.5 * data.x
    return rng, data.assign(g=data.index // 5, b=(data.y + rng.logistic(size=n) > 0) * 1)


MODELS = {
    "ols": lambda data: smf.ols("y ~ x + z + q", data).fit(),
    "iv": lambda data: by_hand("y ~ 1 + z + q + [x ~ i]", data),
    "logit": lambda data: smf.logit("b ~ x + z + q", data).fit(disp=0),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("code", "count", "controls"), [(999, 50, "z"), (-99, 22, "zq")])
def test_missing_value_codes_in_controls(model, code, count, controls):
    rng, data = confounded(count)
    for name in controls:
        data.loc[rng.choice(len(data), count, replace=False), name] = code
    results = MODELS[model](data)
    finding = zr.audit(results, "x", targets="sign")["sign"]
    assert finding.n_drop <= count * len(controls)
    assert results.params.x > 0 > MODELS[model](data.drop(finding.rows)).params.x


@pytest.mark.parametrize(
    ("n", "code", "options", "unit"),
    [
        (1500, 1e20, {}, None),
        (1500, 999, {}, "g"),
        (1500, 999, {"absorb": "g"}, None),
        (100_000, 9999, {}, None),
    ],
)
def test_missing_value_codes_in_other_designs(n, code, options, unit):
    rng, data = confounded(0, n)
    data.loc[rng.choice(n, 30, replace=False), "z"] = code
    audit = zr.ols("y ~ x + z + q", data, **options).audit("x", unit=unit)
    assert audit.estimate > 0
    assert max(finding.n_drop for finding in audit.findings.values()) <= 30
    rest = data.drop(audit["both"].rows)
    if options:
        rest -= rest.groupby("g").transform("mean")
    assert MODELS["ols"](rest).tvalues.x < -1.96


@pytest.mark.parametrize("name", ["x", "y"])
def test_codes_in_the_regressor_or_outcome_hide_a_significant_effect(name):
    rng, data = normal(4, 20_000, "x", "y")
    data["y"] += 0.3 * data.x
    data.loc[rng.choice(len(data), 25, replace=False), name] = 1e20
    audit = zr.ols("y ~ x", data).audit("x")
    finding = audit["significance" if audit.estimate > 0 else "both"]
    assert not audit.significant and finding.n_drop <= 25
    assert smf.ols("y ~ x", data.drop(finding.rows)).fit().tvalues.x > 1.96


def test_missing_value_codes_on_a_dask_frame():
    rng, data = confounded(0)
    data.loc[rng.choice(len(data), 40, replace=False), "z"] = 999
    fit = zr.ols("y ~ x + z + q", dd.from_pandas(data, npartitions=2))
    assert fit.audit("x", targets="sign")["sign"].n_drop == 40


def test_ordinary_variables_have_no_outlying_sets():
    rng, n = np.random.default_rng(0), 500
    coded = np.where(np.arange(n) < 3, 999, rng.normal(size=n))
    ordinary = [rng.normal(size=n), rng.exponential(size=n), np.ones(n), (np.arange(n) < 4) * 1.0]
    assert outlying_sets([*ordinary, 1e9 + rng.uniform(size=n), np.zeros(n)]) == []
    assert outlying_sets([coded], weights=(coded != 999) * 1.0) == []
    assert [list(rows) for rows in outlying_sets([*ordinary, coded, -coded])] == [[0, 1, 2]]


def test_a_set_met_by_the_way_at_the_limit_does_not_end_the_search(monkeypatch):
    """Another target's search can leave such a set. The budget is that of large data."""
    monkeypatch.setattr("zamrobust.search.restarts._WORK", 1e4)
    rng, n = np.random.default_rng(7), 3000
    origin, market = rng.integers(0, 10, n), rng.integers(0, 10, n)
    x = 0.7 * rng.normal(size=(10, 10))[origin, market]
    size = 1.5 * rng.normal(size=10)[origin] + 1.5 * rng.normal(size=10)[market]
    y = np.exp(
        size - 2 * x + 1.2 * rng.normal(size=10)[rng.integers(0, 10, n)] + rng.normal(size=n)
    )
    data = pd.DataFrame({"y": y, "x": x, "o": origin, "m": market})
    audit = likelihood("poisson", "y ~ x | o + m", data, cluster="o").audit("x", targets="both")
    question, found = audit._subject.question, audit["both"].positions
    [target] = question.targets
    refits = Refits(question.estimand, question.units, [target], question.limit, lambda: None)
    idle = data.y.drop(found).nsmallest(question.limit - len(found)).index
    refits.attempt(np.append(found, idle))
    assert len(refits.best[target]) == question.limit > 1.5 * len(found)
    search = Search(refits, target, 1)
    search.begin(refits.start)
    search.restart()
    assert len(refits.best[target]) < 1.05 * len(found)
