"""`zr.record`, and `audit_many` of what it gives."""

import gc
import inspect
import json
import re
import sys
import threading
import warnings
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import zamrobust as zr

QUICK = {"method": "amip", "targets": "sign"}


@pytest.fixture
def df():
    rng, n = np.random.default_rng(0), 120
    frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "z", "e", "u"])
    frame = frame.assign(g=np.arange(n) % 12, t=np.arange(n) // 12, d=frame.z + frame.u)
    frame = frame.assign(y=0.3 * frame.x + 0.2 * frame.d + frame.e, won=1 * (frame.e > frame.x))
    return frame.set_axis([f"id{at}" for at in range(n)])


@pytest.fixture
def pf():
    return pytest.importorskip("pyfixest")


def outcomes(fits):
    return [label.split(" ", 1)[1] for label in fits]


def params(table):
    return [audit.param for audit in table.values()]


def test_a_label_leads_back_to_the_line(df):
    with zr.record() as fits:
        results, line = smf.ols("y ~ x", df).fit(), inspect.currentframe().f_lineno
    assert list(fits) == [f"test_record.py:{line} y"]
    (audit,) = zr.audit_many(fits, "x").values()
    assert audit["sign"].rows.equals(zr.audit(results, "x")["sign"].rows)


def test_only_the_users_own_fits_count(df):
    with zr.record() as fits:
        results = smf.ols("y ~ x", df).fit(cov_type="HC1")
        sm.stats.het_breuschpagan(results.resid, results.model.exog)
        sm.nonparametric.KDEUnivariate(df.y).fit()
        smf.logit("won ~ x", df).fit(disp=0).summary()
        smf.rlm("d ~ x", df).fit()
        own = zr.iv("e ~ x + [d ~ z]", df)
        own.drop(["id0"])
        zr.audit(results, "x", **QUICK)
        zr.from_function(lambda rows: smf.ols("u ~ x", rows).fit(), df.iloc[:30])
    assert outcomes(fits)[:4] == ["y", "won", "d", "e"]
    assert len(fits) == 5 and not fits.left_out and not fits.skipped


def test_fits_keep_their_data_as_they_were(df):
    before, outcome = df.copy(), df.y.to_numpy(copy=True)
    with zr.record() as fits:
        model = smf.ols("y ~ x", df)
        sm.OLS(outcome, sm.add_constant(df[["x"]].to_numpy())).fit().remove_data()
        outcome[:] = 0
        df.sort_values("x", inplace=True, ignore_index=True)
        df["y"], df["g"] = -df.y, 0
        model.fit()
    expected = zr.ols("y ~ x", before)
    arrays, formula = fits.values()
    assert formula.audit("x", unit="g", **QUICK)["sign"].amip.rows.equals(
        expected.audit("x", unit="g", **QUICK)["sign"].amip.rows
    )
    assert arrays.audit("x1")["sign"].n_drop == expected.audit("x")["sign"].n_drop


def test_a_fit_of_series_can_describe_its_dropped_rows(df):
    df.loc["id3", "x"] = np.nan
    before = df.copy()
    with zr.record() as fits:
        sm.OLS(df.y, sm.add_constant(df[["x"]]), missing="drop").fit()
        df.loc[:, "y"] = 0.0
    (audit,) = zr.audit_many(fits, targets="significance").values()
    means = audit.dropped_rows().dropped.xs("mean", level="statistic")
    expected = before.loc[audit["significance"].rows, ["y", "x"]].mean()
    assert means.to_dict() == pytest.approx(expected.to_dict())


def test_fits_share_a_frame_that_has_not_changed(df):
    with zr.record() as fits:
        for outcome in ("y", "d"):
            smf.ols(f"{outcome} ~ x", df).fit()
    one, other = (fit.host.sample.source.u.to_numpy() for fit in fits.values())
    assert np.shares_memory(one, other)


def test_formulas_still_see_the_callers_names(df):
    linearmodels = pytest.importorskip("linearmodels")

    def twice(values):
        return 2 * values

    with zr.record() as fits:
        smf.ols("y ~ twice(x)", df).fit()
        zr.ols("y ~ twice(x)", df)
        linearmodels.PooledOLS.from_formula("y ~ 1 + twice(x)", df.set_index(["g", "t"])).fit()
    assert params(zr.audit_many(fits, **QUICK)) == ["twice(x)"] * 3


def test_linearmodels_keeps_its_frame(df):
    linearmodels = pytest.importorskip("linearmodels")
    with zr.record() as fits:
        results = linearmodels.IV2SLS.from_formula("y ~ 1 + x + [d ~ z]", df).fit()
        str(results.first_stage), results.wu_hausman()
    (audit,) = zr.audit_many(fits, unit="g", **QUICK).values()
    assert outcomes(fits) == ["y"] and (audit.param, audit.unit) == ("d", "g")


def test_pyfixest_keeps_labels_and_its_last_errors(df, pf):
    feols = pf.feols
    with zr.record() as fits:
        several = feols("y + e ~ x | t", df)
        iv = feols("y ~ x | d ~ z", df, weights=None)
        feols("y ~ x", df.assign(half=df.g % 2), split="half")
        df.reset_index(drop=True, inplace=True)
        several.vcov("hetero")
        iv.vcov({"CRV1": "g"})
    table = zr.audit_many(fits, **QUICK)
    assert outcomes(table) == ["y", "e", "y", "y", "y (2)"]
    assert params(table) == ["x", "x", "d", "x", "x"]
    expected = [*(one.se()["x"] for one in several.to_list()), iv.se()["d"]]
    np.testing.assert_allclose([audit.se for audit in table.values()][:3], expected)
    for fit, audit in zip(fits.values(), table.values(), strict=True):
        dropped = audit["sign"].amip
        assert all(label.startswith("id") for label in dropped.rows)
        if dropped.n_drop is not None:
            assert fit.drop(dropped).coef()[audit.param] == pytest.approx(dropped.estimate)


def test_pyfixests_copy_of_the_frame_is_let_go(df, pf):
    with zr.record() as fits:
        results = pf.feols("y ~ x | d ~ z", df)
        copies = [weakref.ref(it._data) for it in (results, results._model_1st_stage)]
        del results
        gc.collect()
        assert len(fits) == 1 and all(copy() is None for copy in copies)


def test_did2s_does_not_pass_for_its_second_stage(df, pf):
    df["on"] = (df.g < 6) & (df.t > 4)
    with zr.record() as fits:
        pf.did2s(df, "y", "~ 0 | g + t", "~ on", treatment="on", cluster="g")
    assert len(fits) == 1 and "did2s" in next(iter(fits.skipped.values()))


def test_robust_results_replace_a_fit_that_the_user_never_saw(df):
    with zr.record() as fits:
        first = smf.ols("y ~ x", df).fit().get_robustcov_results("HC1")
        plain = smf.ols("d ~ x", df).fit()
        second = plain.get_robustcov_results("cluster", groups=df.g)
    errors = [audit.se for audit in zr.audit_many(fits, "x", **QUICK).values()]
    np.testing.assert_allclose(errors, [first.bse[1], plain.bse["x"], second.bse[1]])


def test_loops_are_kept_up_to_a_limit(df):
    def fit(outcome):
        return sm.OLS(df.y.rename(outcome), df[["x"]]).fit()

    with zr.record() as fits:
        for _ in range(51):
            fit("state")
        for _ in range(63):
            fit("draw")
        for number in range(102):
            fit(f"y{number}")
        fit("draw")
    kinds = Counter(re.match("[a-z]+", outcome)[0] for outcome in outcomes(fits))
    assert kinds == {"state": 51, "draw": 2, "y": 100}
    assert sorted(fits.left_out.values()) == [2, 62]


def test_a_helpers_fits_are_told_apart_by_the_lines_that_call_it(df):
    def fit():
        sm.OLS(df.y, df[["x"]]).fit()

    def table():
        fit()

    own = fit.__code__.co_firstlineno + 1
    with zr.record() as fits:
        table()
        assert list(fits) == [f"test_record.py:{own} y"]
        fit()
    callers = own + 3, own + 9
    assert list(fits) == [f"test_record.py:{line}>{own} y" for line in callers]


def test_no_thread_loses_its_fit(df):
    together = threading.Barrier(4)

    def fit(start):
        model = smf.ols("y ~ x", df.iloc[start:])
        together.wait(30)
        return model.fit().params.x

    with zr.record() as fits, ThreadPoolExecutor(4) as pool:
        expected = list(pool.map(fit, range(4)))
    assert sorted(it.params.x for it in fits.values()) == sorted(expected)


def test_a_recording_skips_where_a_mapping_raises(df):
    with zr.record() as fits:
        smf.ols("y ~ x", df).fit_regularized(alpha=0.1)
        smf.ols("y ~ z", df).fit()
        smf.ols("y ~ x", df).fit()
    penalised, _, plain = fits
    table = zr.audit_many(fits, "x", **QUICK)
    assert list(table) == [plain] and "regulari" in table.skipped[penalised]
    written = json.loads(table.to_json())
    assert [one["label"] for one in written["skipped"]] == [penalised]
    assert written["left_out"] == [{"reason": "with no matching parameter", "count": 1}]
    assert zr.audit_many(dict(fits), "x", skip=True, **QUICK).skipped == table.skipped
    assert "nowhere" in zr.audit_many(fits, "x", unit="nowhere").skipped[plain]
    for given, options in ((dict(fits), {}), (fits, {"skip": False})):
        with pytest.raises(zr.UnsupportedModelError, match="regulari"):
            zr.audit_many(given, "x", **options)
    with pytest.raises(zr.InputError, match="level"):
        zr.audit_many(fits, "x", level=95)


@pytest.mark.parametrize(
    ("formula", "param", "expected"),
    [
        ("y ~ z + C(won) + x", None, ["z"]),
        ("y ~ np.exp(z) + C(won) + z", None, ["np.exp(z)"]),
        ("y ~ x * z + C(won)", None, ["x"]),
        ("y ~ C(won) + x", None, ["C(won)[T.1]"]),
        ("y ~ 1", None, ["Intercept"]),
        ("y ~ x * z", "x*", ["x", "x:z"]),
        ("y ~ x * z", ["x", "?", "d"], ["x", "z"]),
        ("y ~ x * C(won)", "won", ["C(won)[T.1]"]),
        ("y ~ x * C(won)", "C(won)[*]", ["C(won)[T.1]"]),
        ("y ~ x + z", "x - z", ["x - z"]),
        ("y ~ x + z", "x - d", []),
    ],
)
def test_the_choice_of_parameter(df, formula, param, expected):
    with zr.record() as fits:
        smf.ols(formula, df).fit()
    table = zr.audit_many(fits, param, **QUICK)
    assert params(table) == expected and not table.skipped
    assert ("No parameter was named" in str(table)) == (param is None)


def test_a_mapping_takes_patterns_and_refuses_one_without_a_match(df):
    fits = {"A": zr.ols("y ~ x * z", df)}
    assert list(zr.audit_many(fits, "x*", **QUICK)) == ["A: x", "A: x:z"]
    with pytest.raises(zr.InputError, match="Fit 'A'"):
        zr.audit_many(fits, "d*")


def test_everything_is_restored_after_an_error(df):
    def state():
        return sm.OLS.fit, sm.OLS.__init__, zr.Fit.__init__, [*sys.meta_path], [*warnings.filters]

    before = state()
    with pytest.raises(KeyError), zr.record() as outer:
        with zr.record() as inner:
            later = smf.ols("y ~ x", df).fit
            later()
        smf.ols("d ~ x", df).fit()
        raise KeyError
    later()
    assert state() == before
    assert (outcomes(outer), outcomes(inner)) == (["y", "d"], ["y"])
