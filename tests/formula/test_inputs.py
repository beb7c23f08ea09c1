"""What users really bring gets the right answer, or an error that names the cause."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support.simulated import economy

import zamrobust as zr
from zamrobust.api.fitting import likelihood

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")


def sign(fit, param="x", **options):
    return fit.audit(param, targets="sign", **options)["sign"]


def assert_same(ours, theirs):
    assert sorted(ours.positions) == sorted(theirs.positions)
    assert (ours.estimate, ours.se) == pytest.approx((theirs.estimate, theirs.se))


@pytest.mark.parametrize("column", ["y", "x", "w", "g", "h", "z1"])
def test_a_missing_value_in_any_role_leaves_its_row_out(column):
    data, gone = economy().astype(float), ["r3", "r50", "r77"]
    holed = data.copy()
    holed.loc[gone, column] = np.nan
    options = {"weights": "w", "cluster": "g", "absorb": "h"}
    ours, clean = (
        sign(zr.iv("y ~ x + [d ~ z1]", frame, **options)) for frame in (holed, data.drop(gone))
    )
    assert_same(ours, clean)
    assert ours.rows.equals(clean.rows)


@pytest.mark.parametrize("column", ["y", "x", "w", "g"])
def test_an_infinite_value_names_its_column(column):
    data = economy().astype(float)
    data.loc["r3", column] = np.inf
    with pytest.raises(zr.InputError, match=rf"['(]{column}[')].*finite"):
        zr.ols("y ~ x", data, weights="w", cluster="g")


def test_a_wrapped_fit_counts_zero_weights_as_its_library_does():
    data = economy().assign(w=lambda frame: frame.w * (frame.h > 0))
    fit, zeros = zr.wrap(smf.wls("y ~ x", data, weights=data.w).fit()), (data.w == 0).sum()
    finding = sign(fit)
    assert fit.host.counted_zero_weights == zeros > 0
    for option, counted in (("var_weights", zeros), ("freq_weights", 0)):
        results = smf.glm("y ~ x", data, **{option: 1.0 * (data.w > 0)}).fit()
        assert results.df_resid == len(data) - zeros + counted - 2
        assert zr.wrap(results).host.counted_zero_weights == counted
    rest = data.drop(finding.rows)
    assert finding.se == pytest.approx(smf.wls("y ~ x", rest, weights=rest.w).fit().bse["x"])


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, {"cluster": "g"}])
@pytest.mark.parametrize("model", ["ols", "dask", "absorbed", "iv", "huber", "poisson"])
def test_our_own_fits_leave_zero_weights_out(model, options):
    data = economy().assign(w=lambda frame: frame.w * (frame.h > 0) * (frame.g > 1))

    def fit(frame):
        if model == "dask":
            frame = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
        function, formula = {
            "absorbed": (zr.ols, "y ~ x | h"),
            "iv": (zr.iv, "y ~ x + C(h) + [d ~ z1]"),
            "huber": (zr.huber, "y ~ x + C(h)"),
            "poisson": (partial(likelihood, "poisson"), "abs(y) ~ x + C(h)"),
        }.get(model, (zr.ols, "y ~ x + C(h)"))
        return function(formula, frame, weights="w", **options)

    ours, expected = fit(data), fit(data[data.w > 0])
    assert ours.nobs == expected.nobs == (data.w > 0).sum()
    pd.testing.assert_series_equal(ours.bse, expected.bse)


INDEXES = {
    "repeated": lambda data: pd.Index(data.g),
    "levels": lambda data: pd.MultiIndex.from_arrays([data.g, data.index], names=["site", "id"]),
    "dates": lambda data: pd.date_range("2020-01-01", periods=len(data))[::-1],
}


@pytest.mark.parametrize("kind", INDEXES)
def test_labels_come_back_through_missing_values_and_subsets(kind):
    data = economy().assign(y=lambda frame: frame.y.where(frame.h != 2))
    labelled = data.set_axis(INDEXES[kind](data))
    used = ((data.g != 4) & data.y.notna()).to_numpy()
    clean = sign(zr.ols("y ~ x", data[used]))
    subset = smf.ols("y ~ x", labelled, subset=(data.g != 4).to_numpy()).fit()
    for fit in (zr.wrap(subset), zr.ols("y ~ x", labelled[(data.g != 4).to_numpy()])):
        finding = sign(fit)
        assert_same(finding, clean)
        assert finding.rows.equals(labelled.index[used][finding.positions])
        assert fit.influence("x").scores.index.equals(labelled.index[used])
        assert fit.drop(finding).nobs == used.sum() - finding.n_drop
        assert fit.drop(finding.rows).nobs == (~labelled.index[used].isin(finding.rows)).sum()
        assert (
            sign(fit, unit="h", max_share=1).n_drop
            == sign(zr.ols("y ~ x", data[used]), unit="h", max_share=1).n_drop
        )


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", "category", "polars"])
def test_column_types(backend):
    data = economy().reset_index(drop=True)
    data = data.assign(town=data.h.map("town {}".format), rich=data.c > 0, kids=data.g % 3)
    formula = "y ~ x + town + rich + kids + C(g)"
    if backend == "category":
        typed = data.astype({"town": "category", "g": "category"})
    else:
        typed = data.convert_dtypes(dtype_backend=backend.replace("polars", "pyarrow"))
    for row, column in enumerate(["x", "town", "g"] + ["rich", "kids"] * (backend != "category")):
        typed[column] = typed[column].mask(typed.index == row)
    expected = smf.ols(formula, data[typed.notna().all(axis=1)]).fit()
    if backend == "polars":
        typed = pytest.importorskip("polars").from_pandas(typed)
    fit = zr.ols(formula, typed)
    pd.testing.assert_series_equal(fit.params, expected.params)
    assert sign(fit).rows.equals(sign(zr.wrap(expected)).rows)


def test_small_types_do_not_overflow_or_lose_digits():
    data = economy().assign(age=lambda frame: (20 + 5 * frame.g).astype("int8"))
    data = data.astype({"x": "float32", "y": "float32"})
    expected = smf.ols("y ~ x + I(age**2)", data.astype(float)).fit().params
    np.testing.assert_allclose(zr.ols("y ~ x + I(age**2)", data).params, expected, rtol=1e-10)


def test_boolean_outcome_and_treatment():
    data = economy().assign(won=lambda frame: frame.y > 1, treat=lambda frame: frame.x > 0)
    audit = zr.ols("won ~ treat", data).audit("treat")
    assert audit.param == "treat[T.True]"
    assert audit.estimate == pytest.approx(
        data.groupby("treat").won.mean().astype(float).diff().iloc[1]
    )


def test_names_with_spaces_accents_and_bars():
    data = economy().rename(columns={"y": "revenu réel", "x": "años | edad", "c": "é"})
    fit = zr.ols('Q("revenu réel") ~ Q("años | edad") + é', data)
    assert_same(sign(fit, "años | edad"), sign(zr.ols("y ~ x + c", economy())))


def test_formulas_see_the_callers_functions_and_keep_their_state():
    def halve(values):
        return values / 2

    data = economy().assign(c=lambda frame: frame.c.where(frame.g != 3))
    fit = zr.ols("y ~ halve(x) + center(c) + C(h)", data)
    expected = smf.ols("y ~ halve(x) + center(c) + C(h)", data.dropna()).fit()
    pd.testing.assert_series_equal(fit.params, expected.params)
    pd.testing.assert_series_equal(
        fit.predict(data.dropna().head(2)), expected.fittedvalues.head(2)
    )
    rest = data.dropna().iloc[30:].assign(c=lambda frame: frame.c - data.c.mean())
    sliced = smf.ols("y ~ halve(x) + c + C(h)", rest).fit().params
    np.testing.assert_allclose(fit.drop(data.dropna().index[:30]).params, sliced)


def test_series_align_by_index_and_arrays_by_position():
    data = economy()
    shuffled = data.sample(frac=1, random_state=0)
    expected = sign(zr.ols("y ~ x", data, weights="w", cluster="g"), unit="h", max_share=0.9)
    for w, g, h in ([shuffled.w, shuffled.g, shuffled.h], data[["w", "g", "h"]].to_numpy().T):
        fit = zr.ols("y ~ x", data, weights=w, cluster=g)
        assert fit.bse["x"] == pytest.approx(
            zr.ols("y ~ x", data, weights="w", cluster="g").bse["x"]
        )
        assert sign(fit, unit=h, max_share=0.9).rows.equals(expected.rows)


def test_later_edits_do_not_reach_the_fit():
    data = economy()
    y, x = data.y.to_numpy().copy(), sm.add_constant(data.x.to_numpy().copy())
    fits = {"x": zr.ols("y ~ x", data), "x1": zr.wrap(sm.OLS(y, x).fit())}
    expected, by_group = sign(fits["x"]), sign(fits["x"], unit="g", max_share=0.9)
    y[:], x[:] = 0, 1
    data.loc[:, ["y", "x"]] = 0.0
    data.loc[:, "g"] = 0
    for param, fit in fits.items():
        assert_same(sign(fit, param), expected)
        assert fit.drop(sign(fit, param)).params[param] == pytest.approx(expected.estimate)
    assert sign(fits["x"], unit="g", max_share=0.9).rows.equals(by_group.rows)


def test_data_edited_before_wrapping_are_refused():
    data = economy()
    y = data.y.to_numpy().copy()
    results = sm.OLS(y, sm.add_constant(data.x.to_numpy())).fit()
    results.model.endog[:10] += 5
    with pytest.raises(zr.ReproductionError, match="cannot be reproduced"):
        zr.wrap(results)


def test_fits_pickle():
    data = economy()
    for fit in (zr.ols("y ~ x + C(h)", data), zr.iv("y ~ x + [d ~ z1]", data, absorb="h")):
        assert_same(sign(pickle.loads(pickle.dumps(fit))), sign(fit))
        assert_same(sign(zr.wrap(fit.results)), sign(fit))


def test_an_old_row_of_leverage_one_is_harmless():
    data = economy().assign(lone=np.arange(120) == 5)
    finding = sign(zr.ols("y ~ x + lone", data, cov_type="HC1"))
    assert finding.rows.sort_values().equals(
        sign(zr.ols("y ~ x", data[~data.lone])).rows.sort_values()
    )


def test_a_flip_through_a_collapsed_first_stage_is_visible():
    data = economy(200)
    data["z"] = np.random.default_rng(0).normal(size=200)
    data.iloc[:2, data.columns.get_indexer(["z", "d", "y"])] = 12.0
    audit = zr.iv("y ~ [d ~ z]", data).audit("d")
    assert audit.first_stage > 30
    assert audit["sign"].n_drop <= 6
    assert audit["sign"].first_stage < 4


def messy():
    data = economy()
    return data.assign(
        const=3.0,
        exact=1 + 2 * data.x,
        dotted=data.x.round(2).astype(str).mask(data.h == 0, "."),
        binary=(data.x > 0).astype(int).astype(str).mask(data.h == 0, ".").mask(data.h == 1, ".a"),
        commas=data.x.round(2).astype(str).str.replace(".", ","),
        thousands=(1e5 * data.w).map("{:,.0f}".format),
        day=pd.date_range("2020-01-01", periods=120),
        word=np.where(data.x > 0, "yes", "no"),
        empty=np.nan,
        half=np.arange(120) % 2,
        mirrored=np.arange(120) // 2,
        lone=np.arange(120) == 5,
        minus=-data.w,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda d: zr.ols("y ~ dotted", d),
            r"'dotted' holds numbers stored as text \(such as '\.'",
        ),
        (lambda d: zr.ols("y ~ binary", d), "'binary' holds numbers stored as text"),
        (lambda d: zr.ols("y ~ x:commas", d), "'commas' holds numbers stored as text"),
        (lambda d: zr.ols("thousands ~ x", d), "'thousands' holds numbers stored as text"),
        (lambda d: zr.ols("y ~ x", d, weights="commas"), "'commas' holds numbers stored as text"),
        (lambda d: zr.ols("y ~ I(dotted)", d), "dotted.* holds numbers stored as text"),
        (
            lambda d: zr.wrap(
                smf.ols("y ~ x + commas", d.iloc[:60].sample(150, replace=True)).fit()
            ),
            "'commas' holds numbers stored as text",
        ),
        (lambda d: zr.ols("word ~ x", d), "must be numeric, but column 'word'"),
        (lambda d: zr.ols("y ~ day", d), "'day' holds dates"),
        (lambda d: zr.ols("y ~ x + empty", d), "'empty' is missing in every row"),
        (lambda d: zr.ols("y ~ x + C(empty)", d), "'empty' is missing in every row"),
        (lambda d: zr.ols("y ~ x + x:factor(empty)", d), "'empty' is missing in every row"),
        (lambda d: zr.ols("y ~ x", d.iloc[:0]), "no rows"),
        (lambda d: zr.ols("y ~ thousand", d), "Did you mean 'thousands'"),
        (lambda d: zr.ols("y ~ arcsinh(w)", d), r"Write np\.arcsinh"),
        (lambda d: zr.ols("y ~ as.character(g)", d), r"no function as\.character\. Write factor"),
        (lambda d: zr.ols("y ~ x", d, subset="!missing(x)"), r"Write is\.na"),
        (lambda d: zr.ols("y ~ c.x##i.g", d), r"a\*b for ##"),
        (lambda d: zr.ols("y ~ x * offset(w)", d), "offset stands alone"),
        (lambda d: zr.ols("y ~ cut(x, c(0, 0, 1))", d), "breaks that differ"),
        (lambda d: zr.ols("y ~ x^2", d), "no power"),
        (lambda d: zr.ols("y ~ x + g | x + h", d), "absorb="),
        (lambda d: zr.ols("y ~ x + (g | h)", d), "absorb="),
        (lambda d: zr.huber("y ~ x + [d ~ z1]", d), r"zr\.iv"),
        (lambda d: zr.ols("y ~ real wage", d), "Q\\("),
        (lambda d: zr.ols("x + c", d), "needs one outcome"),
        (lambda d: zr.ols("y ~ x", d.to_numpy()), "must be a pandas"),
        (lambda d: zr.ols("y ~ x", pd.concat([d, d.x], axis=1)), "more than one column named 'x'"),
        (lambda d: zr.ols("y ~ x", d, weights="minus"), r"\(minus\) must be finite, not negative"),
        (lambda d: zr.ols("y ~ x", d, weights=d.w.iloc[1:]), "aligned by index"),
        (lambda d: zr.ols("y ~ x", d, weights=np.ones(7)), "7 values for 120 rows"),
        (lambda d: zr.ols("y ~ x", d, cluster="hlaf"), "Did you mean 'half'"),
        (lambda d: zr.ols("y ~ x", d, cluster="const"), "two clusters, and 'const' has one"),
        (lambda d: zr.ols("y ~ half", d, cluster="half").audit("half"), "too few clusters"),
        (lambda d: zr.ols("y ~ x", d, cluster="g", cov_type="HC1"), "cluster= goes with"),
        (lambda d: zr.ols("y ~ x", d, cov_type="HC9"), "Choose one of"),
        (lambda d: zr.ols("y ~ x", d, absorb="g", cov_type="HC3"), "not available with absorbed"),
        (lambda d: zr.ols("y ~ x + g", d, absorb="g").audit("g"), "'g' is not estimable"),
        (lambda d: zr.ols("y ~ x + c", d.iloc[:3]), "no residual degrees of freedom"),
        (lambda d: zr.ols("exact ~ x", d).audit("x"), "fit the outcome exactly"),
        (lambda d: zr.ols("const ~ x", d).audit("x"), "outcome is constant"),
        (lambda d: zr.ols("y ~ const", d).audit("const"), "'const' is not estimable"),
        (lambda d: zr.ols("mirrored ~ half", d).audit("half"), "exactly 0"),
        (lambda d: zr.ols("y ~ lone", d, cov_type="HC3").audit("lone"), "leverage one"),
        (lambda d: zr.huber("I(1.0 * lone) ~ half", d), "scale is zero"),
        (lambda d: zr.iv("y ~ x", d), "Write an IV formula as"),
        (lambda d: zr.iv("y ~ x + d | z1", d), "under-identified"),
        (lambda d: zr.iv("y ~ [d ~ const]", d), "under-identified"),
        (lambda d: zr.iv("y ~ x | x + z1", d), "this is OLS"),
        (lambda d: zr.ols("y ~ half", d).audit("hal"), "Did you mean 'half'"),
        (lambda d: zr.ols("y ~ C(g)", d).audit("g"), "several coefficients"),
        (lambda d: zr.ols("y ~ x", d).audit("x", level=95), "such as 0.95"),
        (lambda d: zr.ols("y ~ x", d).audit("x", max_share=20), "at most 1"),
        (lambda d: zr.ols("y ~ x", d).audit("x", targets=["sing"]), "Did you mean 'sign'"),
        (lambda d: zr.ols("y ~ x", d).audit("x", unit="empty"), "empty is missing for 120 rows"),
        (lambda d: zr.ols("y ~ x", d).drop(["nobody"]), "labelled 'nobody'"),
        (lambda d: zr.ols("y ~ x", d).drop(d.x > 0), "not a mask"),
        (lambda d: zr.ols("y ~ x", d[9:]).drop(sign(zr.ols("y ~ x", d))), "another sample"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(zr.ZamrobustError, match=message):
        call(messy())


def test_limits_are_checked_before_allocating():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=200_000), "id": np.arange(200_000) // 2})
    with pytest.raises(zr.LimitError, match="absorb='id'"):
        zr.ols("y ~ C(id)", data)
    with pytest.raises(zr.LimitError, match="200,000 rows"):
        zr.ols("y ~ C(id % 3000)", data)


def test_with_one_spare_degree_of_freedom_only_the_sign_can_change():
    audit = zr.ols("y ~ x + c", data := economy(4)).audit("x", max_share=1)
    assert [finding.n_drop for finding in audit.findings.values()] == [1, None, None]
    kept = data.drop(audit["sign"].rows).assign(one=1)
    assert np.linalg.solve(kept[["x", "c", "one"]], kept.y)[0] * audit.estimate < 0
