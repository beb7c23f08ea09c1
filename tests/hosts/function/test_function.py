"""from_function, against the function's own refits, brute force and the native search."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.recipes import SHARED
from support.staggered import simple_att

import zamrobust as zr

Z = stats.norm.ppf(0.975)


def regression(n, t=3.0, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    x = 0.5 * z + rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "y": t / n**0.5 * x + z + rng.normal(size=n)})


def slope(frame):
    """OLS with HC1 errors, and each row's influence."""
    x, z, y = frame.to_numpy(float).T[:3]
    design, n = np.column_stack([np.ones(len(x)), x, z]), len(x)
    bread = np.linalg.inv(design.T @ design)
    params = bread @ (design.T @ y)
    scores = (design @ bread[1]) * (y - design @ params)
    return params[1], np.sqrt(scores @ scores * n / (n - 3)), scores


def ols(frame):
    return slope(frame)[:2]


def mean(frame):
    y = frame["y"].to_numpy()
    return y.mean(), y.std(ddof=1) / len(y) ** 0.5


def meets(target, full, refit):
    before, after = full[0] / full[1], np.sign(full[0]) * refit[0] / refit[1]
    if target == "significance":
        return after < Z if abs(before) > Z else after > Z
    return after < (0 if target == "sign" else -Z)


def check_by_hand(audit, function, frame):
    for target in audit:
        if audit[target].n_drop:
            refit = function(frame.drop(audit[target].rows))
            assert (audit[target].estimate, audit[target].se) == pytest.approx(refit, rel=1e-12)
            assert meets(target, function(frame), refit)


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, frame):
        self.calls += 1
        return self.function(frame)


@pytest.fixture
def mpdta(shared):
    return pd.read_csv(SHARED / "data/mpdta.csv").sort_values(["countyreal", "year"])


def test_callaway_santanna_on_mpdta(mpdta):
    assert simple_att(mpdta) == pytest.approx((-0.039951, 0.012034), abs=5e-7)
    function = Counted(simple_att)
    audit = zr.from_function(function, mpdta).audit(unit="countyreal")
    assert function.calls == audit.effort.refits <= 4000
    assert all(audit[t].n_drop <= most for t, most in zip(audit, (27, 9, 50), strict=True))
    check_by_hand(audit, simple_att, mpdta)


def test_the_fast_att_is_diff_diffs(mpdta):
    estimator = pytest.importorskip("diff_diff").CallawaySantAnna()
    frame = mpdta[mpdta.countyreal % 3 > 0]
    theirs = estimator.fit(frame, "lemp", "countyreal", "year", "first.treat")
    assert simple_att(frame) == pytest.approx((theirs.overall_att, theirs.overall_se), rel=1e-8)


@pytest.mark.parametrize(
    ("n", "ranking"), [(500, "leave-one-out"), (20_000, "random subsets"), (5_000, "scores")]
)
def test_ols_is_within_a_tenth_of_the_native_search(n, ranking):
    frame = regression(n)
    options = {"scores": slope(frame)[2], "max_refits": 600} if ranking == "scores" else {}
    audit = zr.from_function(ols, frame, **options).audit()
    native = zr.ols("y ~ x + z", frame, cov_type="HC1").audit("x")
    assert audit.effort.ranking == ranking
    assert all(audit[target].n_drop <= 1.1 * native[target].n_drop for target in audit)
    check_by_hand(audit, ols, frame)


def test_scores_are_measured_again_for_a_large_set():
    frame = regression(4000, t=12)
    audit = zr.from_function(ols, frame, max_refits=800).audit(targets="sign")
    native = zr.ols("y ~ x + z", frame, cov_type="HC1").audit("x", targets="sign")["sign"]
    assert audit["sign"].n_drop <= 1.02 * native.n_drop < native.amip.n_drop / 1.1


def test_rows_that_mask_each_other_are_found():
    frame = regression(300, t=-9)
    frame.loc[:4, ["x", "y"]] = 999.0
    audit = zr.from_function(ols, frame).audit(targets="sign")
    assert list(audit["sign"].rows) == [0, 1, 2, 3, 4]


def test_a_common_set_keeps_to_the_budget():
    fits = [zr.from_function(f, regression(60), max_refits=20) for f in (ols, mean)]
    with pytest.raises(zr.LimitError, match="The common set needs more refits"):
        zr.audit_many(fits, max_share=0.5).common_set("sign")


def test_valuation_keeps_to_the_budget():
    fit = zr.from_function(ols, regression(60), max_refits=30)
    with pytest.raises(zr.LimitError, match="max_refits=30"):
        zr.valuation.leave_one_out(fit, "estimate")


def test_random_subsets_find_a_row_that_no_column_explains():
    frame = pd.DataFrame({"id": [f"r{at}" for at in range(1000)]})
    y = np.random.default_rng(0).normal(size=1000)
    y += -0.05 - y.mean()
    y[617] = 120
    fit = zr.from_function(lambda f: (y[f.index].mean(), 0.1), frame, max_refits=400)
    audit = fit.audit(targets="sign")
    assert (audit.effort.ranking, list(audit["sign"].rows)) == ("random subsets", [617])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.integers(20, 300), st.booleans())
def test_bounds_hold_and_the_budget_is_kept(seed, budget, certify):
    frame = pd.DataFrame({"y": 0.6 + np.random.default_rng(seed).standard_t(3, 10)})
    function = Counted(mean)
    audit = zr.from_function(function, frame, max_refits=budget).audit(
        max_share=0.3, certify=certify
    )
    assert function.calls == audit.effort.refits <= budget
    check_by_hand(audit, mean, frame)
    for size in (1, 2, 3):
        for rows in combinations(range(10), size):
            y = np.delete(frame.y.to_numpy(), rows)
            for target in audit:
                if meets(target, mean(frame), (y.mean(), stats.sem(y))):
                    assert audit[target].lower_bound <= size


def test_certify_spends_what_is_left_on_enumeration():
    fit = zr.from_function(mean, pd.DataFrame({"y": np.linspace(-1, 3, 25)}), max_refits=900)
    plain, certified = (fit.audit(targets="sign", certify=on)["sign"] for on in (False, True))
    assert (plain.lower_bound, plain.could_narrow) == (2, True)
    assert (certified.lower_bound, certified.could_narrow) == (3, False)


def test_reports_never_call_the_function_and_nothing_passes_the_budget():
    frame = regression(200, t=0.5, seed=3).assign(g=np.arange(200) // 2)
    frame.loc[0, ["x", "y"]] = 10, -30 * np.sign(ols(frame)[0])
    function = Counted(ols)
    fit = zr.from_function(function, frame, scores=np.r_[-1.0, np.zeros(199)], max_refits=20)
    audit = fit.audit()
    assert audit["sign"].n_drop == 1 and audit.effort.ran_out
    calls = function.calls
    for text in (repr(audit), audit.summary(), audit.to_html(), audit.to_latex()):
        assert "ran out of refits" in " ".join(text.split())
    assert "ran out of refits" in " ".join(repr(zr.AuditTable({"a": audit})).split())
    assert json.loads(audit.to_json())["audits"][0]["effort"]["refits"] == calls == function.calls
    for job in (audit.singles, lambda: fit.group_table("estimate", "g")):
        with pytest.raises(zr.LimitError, match="max_refits=20"):
            job()
    assert function.calls <= 20
    with pytest.raises(zr.LimitError, match="The path needs more refits"):
        audit.path(30)
    assert function.calls <= 40


def test_the_path_groups_and_drop_are_the_functions_own():
    frame = regression(60).assign(g=np.arange(60) % 15)
    fit = zr.from_function(ols, frame)
    audit = fit.audit(unit="g", targets="significance", max_share=0.5)
    for step in audit.path(3).itertuples():
        assert step.estimate == ols(frame.drop(step.positions))[0]
    table = fit.group_table("estimate", "g")
    assert list(table.estimate) == [ols(frame[frame.g != g])[0] for g in range(15)]
    finding = audit["significance"]
    assert fit.drop(finding).results == (finding.estimate, pytest.approx(finding.se))
    assert "x" in audit.dropped_rows().index


@pytest.mark.parametrize("failure", [KeyError("<b>"), zr.NotEstimableError("no"), np.nan, np.inf])
def test_a_failed_refit_is_counted_and_never_safe(failure):
    def fragile(frame):
        if 7 in frame.index:
            return mean(frame)
        if isinstance(failure, Exception):
            raise failure
        return failure, 1.0

    frame = pd.DataFrame({"y": np.linspace(1, 2, 12)})
    assert zr.from_function(mean, frame).audit()["sign"].lower_bound == 3
    audit = zr.from_function(fragile, frame).audit()
    assert [audit[target].lower_bound for target in audit] == [1, 1, 1]
    assert f"{audit.effort.failed} refit" in audit.summary() and audit.effort.failed
    assert "<b>" not in audit.to_html()


def test_a_missing_standard_error_proves_nothing_about_significance():
    frame = pd.DataFrame({"y": np.linspace(1, 2, 12)})
    fit = zr.from_function(lambda f: (f.y.mean(), 0.1 if 7 in f.index else np.nan), frame)
    assert [fit.audit()[target].lower_bound for target in ("sign", "significance")] == [3, 1]


def test_each_call_gets_its_own_copy():
    def vandal(frame):
        answer = ols(frame)
        frame.iloc[:, 2] = 0.0
        del frame["x"]
        return answer

    frame = regression(40)
    audit = zr.from_function(vandal, frame).audit(targets="significance")
    pd.testing.assert_frame_equal(frame, regression(40))
    assert audit["significance"].n_drop and not audit.effort.failed
    check_by_hand(audit, ols, frame)


def test_polars_frames_stay_polars():
    pl, frame = pytest.importorskip("polars"), regression(40)
    fit = zr.from_function(lambda f: (f.get_column("y").mean() + 0.1, 0.1), pl.from_pandas(frame))
    finding = fit.audit(targets="sign", max_share=0.5)["sign"]
    assert finding.estimate == pytest.approx(frame.y.drop(finding.rows).mean() + 0.1)


def test_answers_do_not_depend_on_the_processes():
    frame = regression(60)
    one, two = (
        zr.from_function(lambda f: (f.y.mean() + 0.2, f.y.sem()), frame, n_jobs=jobs).audit()
        for jobs in (1, 2)
    )
    assert one["sign"].n_drop and one.to_json() == two.to_json()


def _pyfixest(frame):
    return pytest.importorskip("pyfixest").feols("y ~ x + z", frame, vcov={"CRV1": "g"})


def _linearmodels(frame):
    model = pytest.importorskip("linearmodels").IV2SLS.from_formula("y ~ 1 + x + z", frame)
    return model.fit(debiased=True)


@pytest.mark.parametrize("param", ["x", "x - z"])
@pytest.mark.parametrize(
    "model",
    [
        lambda frame: smf.ols("y ~ x + z", frame).fit(),
        lambda frame: zr.ols("y ~ x + z", frame, cluster="g"),
        _pyfixest,
        _linearmodels,
    ],
)
def test_results_objects_keep_their_own_degrees_of_freedom(model, param):
    frame = regression(48).assign(g=np.arange(48) % 6)
    ours = zr.from_function(model, frame).group_table(param, "g")
    native = zr.wrap(model(frame), data=frame).group_table(param, "g")
    columns = ["estimate", "se", "pvalue", "ci_low"]
    np.testing.assert_allclose(ours[columns], native[columns], rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda f: (np.random.default_rng().normal(), 1), {}, "two answers.*Seed"),
        (lambda f: (1, np.random.default_rng().random()), {}, "standard error of 'estimate'"),
        (lambda f: 1.0, {}, r"must return \(estimate, se\)"),
        (lambda f: ("a", "b"), {}, "in place of numbers"),
        (lambda f: (1, 1, 0.32), {}, "dof must be at least 1"),
        (lambda f: ([1, 2], [1]), {}, "2 estimates and 1 standard"),
        (lambda f: (np.nan, 1), {}, "the estimate is nan"),
        (lambda f: (1, -1), {}, "no finite, positive standard error"),
        ("y ~ x", {}, "must be a function"),
        (ols, {"max_refits": 5}, "at least 20"),
        (ols, {"n_jobs": 0}, "n_jobs"),
        (ols, {"scores": [1, 2]}, "2 values for 30 rows"),
        (ols, {"scores": np.full(30, np.nan)}, "must be finite"),
        (ols, {"scores": regression(30)[["x"]]}, "names no estimate"),
    ],
)
def test_bad_input_names_its_cause(function, options, message):
    with pytest.raises(zr.ZamrobustError, match=message):
        zr.from_function(function, regression(30), **options).audit()


def test_quantities_that_need_the_model_are_refused():
    fit = zr.from_function(lambda frame: smf.ols("y ~ x + z", frame).fit(), regression(30))
    for param in ("x / z", zr.joint(["x", "z"]), zr.marginal_effect("x")):
        with pytest.raises(zr.UnsupportedModelError, match="Compute anything else in the function"):
            fit.audit(param)


def test_refusals_point_to_it():
    frame = regression(60).assign(g=np.arange(60) % 6)
    for results in (
        smf.glsar("y ~ x", frame).fit(),
        smf.glm("y ~ x", frame).fit_constrained("x = 1"),
    ):
        with pytest.raises(zr.UnsupportedModelError, match=r"zr\.from_function"):
            zr.wrap(results)


@pytest.mark.parametrize("options", [{}, {"max_refits": 40}, {"scores": "x"}])
def test_a_function_that_ignores_its_frame_is_refused(options):
    df = regression(60)
    with pytest.raises(zr.InputError, match="from its argument"):
        zr.from_function(lambda frame: ols(df), df, **options).audit()


def test_an_estimate_that_no_single_row_moves_is_audited():
    df = pd.DataFrame({"x": [-1.0] * 3 + [1.0] * 6})
    fit = zr.from_function(lambda frame: (frame.x.median(), 0.1), df)
    assert fit.audit(targets="sign", max_share=1, certify=True)["sign"].n_drop in (3, 4)


def test_bare_numbers_read_like_results():
    df = regression(60)
    fit = zr.from_function(lambda frame: (*ols(frame), len(frame) - 3), df)
    expected = smf.ols("y ~ x + z", df.drop([0])).fit(cov_type="HC1", use_t=True)
    assert np.allclose(fit.drop([0]).conf_int().loc["estimate"], expected.conf_int().loc["x"])
    table = fit.group_table(unit=df.index % 3)
    assert table.estimate[0] == pytest.approx(ols(df[df.index % 3 > 0])[0])
