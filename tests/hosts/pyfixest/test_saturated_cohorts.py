"""pyfixest's event studies, against its own refits."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support.host_checks import assert_close, meets, ours

import zamrobust as zr

pf = pytest.importorskip("pyfixest")
pytest.importorskip("numpy", "2.1", reason="pyfixest's event studies need it")
pytestmark = pytest.mark.filterwarnings("ignore:.*(in beta|singleton)")


def staggered():
    """Shuffled, with text labels, a missing outcome, and a column that pyfixest overwrites."""
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(200), 5)
    df = pd.DataFrame({"unit": unit, "year": 2000 + year, "state": unit // 2, "is_treated": 7})
    df["g"] = np.array([0, 2002, 2003, 0, 2004])[unit % 5]
    df["y"] = 0.4 * ((df.g > 0) & (df.year >= df.g)) + rng.normal(size=200)
    df.loc[5, "y"] = np.nan
    return df.sample(frac=1, random_state=0).rename(index="r{}".format)


study = partial(pf.event_study, yname="y", idname="unit", tname="year", gname="g")


def aggregate(results, period):
    """A line of `aggregate()`, or a coefficient's of `tidy()`."""
    table = results.tidy() if isinstance(period, str) else results.aggregate()
    return list(table.loc[period, ["Estimate", "Std. Error", "2.5%", "97.5%"]])


def check_period(fit_on, df, period, **options):
    fit = zr.wrap(fit_on(df), data=df)
    audit, before = fit.audit(period, **options), aggregate(fit.results, period)
    assert_close(ours(audit), before, 1e-5)
    found = [audit[target] for target in audit if audit[target].n_drop]
    for finding in found:
        after = aggregate(fit_on(df.drop(finding.rows)), period)
        assert_close(ours(finding), after, 1e-5)
        assert meets(finding.target, before, after)
    assert_close(aggregate(fit.drop(found[-1]), period), after, 1e-5)
    return audit


def test_two_way_effects():
    check_period(partial(study, estimator="twfe", cluster="state"), staggered(), "is_treated")


@pytest.mark.parametrize(("period", "unit"), [(0, None), (-2, "state")])
def test_a_periods_aggregate(period, unit):
    fit_on = partial(study, estimator="saturated", cluster="state")
    options = {"unit": unit, "targets": ["sign", "significance"], "max_share": 0.4}
    audit = check_period(fit_on, staggered(), period, **options)
    assert audit.param == f"period {period}"
    assert audit._subject.question.units.grouping.name == (unit or "unit")


def test_the_overall_att():
    def by_hand(df):
        results = study(df, estimator="saturated")
        treated = df[(df.g > 0) & (df.year >= df.g) & df.y.notna()]
        rows = treated.groupby([treated.year - treated.g, "g"]).size()
        cells = [re.findall(r"::(-?[\d.]+)", name) for name in results.coef().index]
        weights = np.array([rows.get((float(t), float(g)), 0) for t, g in cells]) / len(treated)
        return [weights @ results.coef(), np.sqrt(weights @ results._vcov @ weights)]

    df = staggered()
    audit = zr.audit(study(df, estimator="saturated"), "ATT", data=df, targets="significance")
    finding = audit["significance"]
    assert_close([audit.estimate, audit.se], by_hand(df), 1e-5)
    assert_close([finding.estimate, finding.se], by_hand(df.drop(finding.rows)), 1e-5)


def test_minimum_wages(shared):
    df = pd.read_csv(shared / "data" / "mpdta.csv").rename(columns={"first.treat": "g"})
    fit_on = partial(study, yname="lemp", idname="countyreal")
    check_period(partial(fit_on, estimator="saturated"), df, 1, targets="significance")
    options = {"unit": "countyreal", "targets": "significance"}
    check_period(partial(fit_on, estimator="twfe"), df, "is_treated", **options)


def test_every_period_is_audited_and_bad_questions_are_refused():
    df = staggered()
    results = study(df, estimator="saturated")
    fit = zr.wrap(results, data=df)
    table = fit.audit(method="amip", targets="sign")
    assert np.allclose([table[it].estimate for it in table], list(results.aggregate().Estimate))
    name = results.coef().index[0]
    assert fit.audit(name, method="amip").estimate == pytest.approx(results.coef()[name])
    with pytest.raises(zr.InputError, match="no period -1"):
        fit.audit(-1)
    with pytest.raises(zr.InputError, match="splits the units"):
        fit.audit(0, unit="year")


def test_an_aggregate_with_wrong_weights_is_refused():
    df = staggered().query("not (unit == 1 and year == 2002)")
    with pytest.raises(zr.ReproductionError, match="first treated period"):
        zr.audit(study(df, estimator="saturated"), 1, data=df)


def test_the_two_stage_estimator_is_sent_to_from_function():
    with pytest.raises(zr.UnsupportedModelError, match=r"did2s.*zr\.from_function"):
        zr.wrap(study(staggered().fillna(0), estimator="did2s"))


def test_the_pre_trends_are_tested_through_the_coefficients():
    df = staggered()
    results = study(df, estimator="saturated")
    with pytest.raises(zr.InputError, match="one at a time"):
        zr.audit(results, zr.joint(["period -2", "period -3"]), data=df)
    leads = [name for name in results.coef().index if name.startswith("rel_time::-")]
    found = zr.audit(results, zr.joint(leads), data=df)["significance"]
    refit = study(df.drop(found.rows), estimator="saturated")
    rows = np.eye(len(refit.coef()))[refit.coef().index.isin(leads)]
    assert found.pvalue == pytest.approx(refit.wald_test(R=rows, distribution="F")["pvalue"])
