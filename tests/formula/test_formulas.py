"""Formulas mean what their authors meant, and rows stay matched to their frame."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from scipy import stats
from support.simulated import columns, economy, textbook

import zamrobust as zr

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")


def survey():
    data = economy().reset_index(drop=True)
    return data.assign(
        took=np.where(data.d > 0, "yes", "no"),
        offer=np.where(data.z1 > 0, "won", "lost"),
        took_yes=data.d > 0,
        won=data.z1 > 0,
        dx=data.d * data.x,
        zx=data.z1 * data.x,
        holed=data.c.where(data.g > 2),
    )


def sign(fit, param="x", **options):
    return fit.audit(param, targets="sign", max_share=0.9, **options)["sign"]


@pytest.mark.parametrize(
    ("formula", "param", "regressors", "instruments", "dummies"),
    [
        ("y ~ x + [took ~ offer]", "took", ["took_yes", "x"], ["won", "x"], []),
        ("y ~ x + [d ~ 0 + offer]", "d", ["d", "x"], ["won", "x"], []),
        ("y ~ 0 + C(h) + d | 0 + offer + C(h)", "d", ["d"], ["won"], ["h"]),
        ("y ~ [d ~ z1] + x + [d2 ~ z3]", "d", ["d", "d2", "x"], ["z1", "z3", "x"], []),
        ("y ~ x * [d ~ z1]", "d", ["d", "dx", "x"], ["z1", "zx", "x"], []),
        ('y ~ [x + Q("d") ~ x + Q("z1")] + c - c', "d", ["d", "x"], ["z1", "x"], []),
    ],
)
def test_iv_formulas_match_the_textbook(formula, param, regressors, instruments, dummies):
    data = survey()
    finding = sign(zr.iv(formula, data), param)
    rest = data.drop(finding.rows)
    x, z = (columns(rest, names, dummies) for names in (regressors, instruments))
    assert (finding.estimate, finding.se) == pytest.approx(textbook(rest.y, x, z))


@pytest.mark.parametrize("term", ["I(gdp**2)", "I(gdp * gdp)", "np.square(gdp)"])
def test_powers_of_large_integers_do_not_wrap_around(term):
    data = survey().assign(gdp=lambda frame: (1e10 * frame.w).astype("int64"))
    expected = smf.ols("y ~ x + I(w**2)", data).fit().params["x"]
    assert zr.ols(f"y ~ x + {term}", data).params["x"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("term", "meaning"),
    [
        ("I(a^2)", lambda d: d.a**2),
        ("I(-a^2)", lambda d: -(d.a**2)),
        ("I(a*g^2)", lambda d: d.a * d.g**2),
        ("I(a^2/3 + a^-1)", lambda d: d.a**2 / 3 + 1 / d.a),
        ("I(a^2^0.5)", lambda d: d.a ** (2**0.5)),
        ("np.log(a^2)", lambda d: np.log(d.a**2)),
        ("I(1 * (offer + '^' == 'won^'))", lambda d: 1 * d.won),
        ('I(Q("a^2")^2)', lambda d: d.c**2),
    ],
)
def test_a_caret_is_a_power(term, meaning):
    data = survey().assign(a=lambda d: 20 + d.index % 9, **{"a^2": lambda d: d.c})
    expected = smf.ols("y ~ x + t", data.assign(t=meaning)).fit().params
    np.testing.assert_allclose(zr.ols(f"y ~ x + {term}", data).params, expected)


@pytest.mark.parametrize(
    "term",
    ["x.shift(1)", "x.diff()", "x.cumsum()", "x.rank()", "pd.qcut(x, 4)", "outside", "center(x)"],
)
@pytest.mark.parametrize(
    ("control", "same_span"),
    [
        ("center(holed)", "holed"),
        ("standardize(holed)", "holed"),
        ("bs(holed, df=2, degree=2)", "holed + I(holed**2)"),
        ("stats.zscore(holed)", "holed"),
        ("(holed.astype(int))", "np.trunc(holed)"),
        ("center(holed.shift(1))", "holed.shift(1)"),
        ("center(w.diff())", "w.diff()"),
    ],
)
def test_missing_values_in_one_term_leave_the_others_alone(term, control, same_span):
    data = survey()
    outside = data.z1.to_numpy()  # noqa: F841
    ours = zr.ols(f"y ~ {term} + {control}", data)
    expected = smf.ols(f"y ~ {term} + {same_span}", data).fit()
    pd.testing.assert_series_equal(ours.fittedvalues, expected.fittedvalues)
    pd.testing.assert_series_equal(ours.params.filter(like=term), expected.params.filter(like=term))


def test_transforms_learn_from_their_own_values_and_skip_gaps_in_new_rows():
    data = survey()
    fit = zr.ols("y ~ center(x) + standardize(holed)", data)
    data["scaled"] = stats.zscore(data.holed, nan_policy="omit")
    expected = smf.ols("y ~ I(x - x.mean()) + scaled", data).fit()
    np.testing.assert_allclose(fit.params, expected.params)
    spline = zr.ols("y ~ bs(holed, df=4)", data)
    pd.testing.assert_series_equal(spline.predict(data).dropna(), spline.fittedvalues)


@pytest.mark.parametrize("kind", ["array", "frame", "polars"])
def test_column_shaped_arguments(kind):
    data = survey()

    def shaped(name):
        if kind == "polars":
            return pytest.importorskip("polars").DataFrame({name: data[name].to_numpy()})
        return data[[name]].to_numpy() if kind == "array" else data[[name]].iloc[::-1]

    ours = zr.ols("y ~ x", data, weights=shaped("w"), cluster=shaped("g"), absorb=shaped("h"))
    expected = zr.ols("y ~ x", data, weights="w", cluster="g", absorb="h")
    assert sign(ours, unit=shaped("g")).se == sign(expected, unit="g").se is not None


@pytest.mark.parametrize(("x", "y"), [(1e7, 1e7), (1.7e9, 1e6)])
def test_huge_offsets(x, y):
    data = survey()
    fit = zr.ols("y ~ x", data.assign(x=data.x + x, y=data.y + y))
    finding = sign(fit)
    expected = smf.ols("y ~ x", data.drop(finding.rows)).fit().params["x"]
    assert finding.estimate == pytest.approx(expected, abs=1e-5)
    assert fit.drop(finding).params["x"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("terms", ["holed + I(holed > 0)", "I(holed.fillna(0) > 0)"])
def test_comparisons_whose_missing_values_are_dealt_with(terms):
    formula, data = f"y ~ x + {terms}", survey()
    pd.testing.assert_series_equal(
        zr.ols(formula, data).params, smf.ols(formula, data).fit().params
    )


@pytest.mark.parametrize(
    ("term", "meaning"),
    [
        ("np.abs(holed).gt(1)", lambda d: d.holed.abs() > 1),
        ("holed.between(0, 1)", lambda d: d.holed.between(0, 1)),
        ("np.greater(holed.fillna(holed), 0)", lambda d: d.holed > 0),
        ("np.where(holed > 0, w, 0)", lambda d: d.w * (d.holed > 0)),
        ("w.where(holed > 0, 0)", lambda d: d.w * (d.holed > 0)),
        ("np.digitize(holed, [0])", lambda d: d.holed > 0),
        ("holed.round().astype(bool)", lambda d: d.holed.round() != 0),
        ("np.add(holed > 0, won)", lambda d: 1 * (d.holed > 0) + d.won),
        ("I(long %% 2)", lambda d: d.g % 2),
        ("I(long == 1152921504606846980)", lambda d: d.g == 4),
    ],
)
def test_missing_values_spread_through_pythons_spellings(term, meaning):
    data = survey().assign(long=lambda d: (d.g + 2**60).astype("Int64").mask(d.holed.isna()))
    expected = smf.ols("y ~ x + t", data.dropna().assign(t=lambda d: 1.0 * meaning(d))).fit()
    fit = zr.ols(f"y ~ x + {term}", data)
    assert fit.nobs == expected.nobs and fit.params[
        term + "[T.True]" * (term not in fit.params)
    ] == pytest.approx(expected.params["t"])


def test_lambdas_and_the_users_own_categories_predict_and_pickle():
    def against_won(values):
        return patsy.builtins.C(values, patsy.Treatment("won"))

    data, demeaned = survey(), "x.groupby(g).transform(lambda x: x - np.mean(x))"
    for formula in (f"y ~ {demeaned} + cr(c, df=3) - 1", "y ~ against_won(offer)"):
        fit = zr.ols(formula, data)
        by_hand = formula.replace(demeaned, "I(x - x.groupby(g).transform('mean'))")
        expected = smf.ols(by_hand, data).fit()
        np.testing.assert_allclose(fit.params, expected.params)
        pd.testing.assert_series_equal(fit.predict(data), expected.fittedvalues)
    fit = zr.ols(f"y ~ {demeaned} + cr(c, df=3) - 1", data)
    again = pickle.loads(pickle.dumps(fit.results))
    pd.testing.assert_series_equal(again.predict(data), fit.fittedvalues)


def test_long_codes_with_missing_values_stay_apart():
    data = survey()
    coded = data.assign(g=(data.g + 2**60).astype("Int64").where(data.h > 0))
    expected = smf.ols("y ~ x + C(g)", data[data.h > 0]).fit().params
    np.testing.assert_allclose(zr.ols("y ~ x + C(g)", coded).params, expected)


def test_an_outcome_of_numeric_categories():
    data = survey()
    fit = zr.ols("h ~ x", data.astype({"h": "category"}))
    pd.testing.assert_series_equal(fit.params, smf.ols("h ~ x", data).fit().params)


def test_a_frame_sorted_in_place_since_the_fit_is_not_used():
    data = survey()
    results = smf.ols("y ~ x", data).fit()
    expected = sign(zr.wrap(results)).rows
    data.loc[:, :] = data.sort_values("c", ignore_index=True)
    assert sign(zr.wrap(results)).rows.equals(expected)
    with pytest.raises(zr.InputError, match="do not carry their frame"):
        sign(zr.wrap(results), unit="g")


@pytest.mark.parametrize("host", ["formula", "binary", "arrays", "linearmodels"])
def test_a_renumbered_frame_is_refused_and_a_shuffled_one_aligned(host):
    data = survey().astype({"won": float, "took_yes": float})
    if host == "linearmodels":
        results = pytest.importorskip("linearmodels").IV2SLS.from_formula("y ~ 1 + won", data).fit()
    elif host == "arrays":
        results = sm.OLS(data.y, sm.add_constant(data.won)).fit()
    else:
        results = smf.ols("took_yes ~ won" if host == "binary" else "y ~ won", data).fit()
    shuffled = data.sort_values("c")
    ours, expected = (zr.wrap(results, frame).audit("won", unit="g") for frame in (shuffled, data))
    assert ours.path(2).estimate.equals(expected.path(2).estimate)
    with pytest.raises(zr.InputError, match="not in the order that was fitted"):
        zr.wrap(results, shuffled).audit("won", unit=shuffled.g.to_numpy())
    with pytest.raises(zr.InputError, match="not those that were fitted"):
        zr.wrap(results, shuffled.reset_index(drop=True))


@pytest.mark.parametrize(
    "outcome",
    [lambda d: np.log(d.w), lambda d: 1 - d.won, lambda d: d.y.clip(upper=d.y.nlargest(9).min())],
)
def test_a_column_transformed_under_its_own_name_still_matches(outcome):
    data = survey()
    results = sm.OLS(outcome(data), sm.add_constant(data.x / 2)).fit()
    expected = sign(zr.wrap(results), unit=data.g)
    assert sign(zr.wrap(results, data), unit="g").rows.equals(expected.rows)


@pytest.mark.filterwarnings("ignore:covariance of constraints")
def test_the_formulaic_engine(monkeypatch):
    pytest.importorskip("formulaic")
    if not hasattr(statsmodels.formula, "options"):
        pytest.skip("statsmodels 0.14 has patsy only")
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", "formulaic")

    def fit(data):
        model = smf.ols("y ~ x + C(pair) + C(offer, Sum)", data)
        return model.fit(cov_type="cluster", cov_kwds={"groups": data.h})

    data = survey().assign(pair=np.arange(120) // 2)
    for gone in ([4, 5, 6, 7], [0, 1]):
        ours, expected = zr.wrap(fit(data)).drop(gone), fit(data.drop(gone))
        pd.testing.assert_series_equal(ours.bse, expected.bse)
    dotted = data.assign(kids=data.g.astype(str).where(data.g > 1, "."))
    with pytest.raises(zr.InputError, match="numbers stored as text"):
        zr.wrap(smf.ols("y ~ x + kids", dotted).fit())


def test_coefficients_are_found_as_they_were_written():
    fit = zr.ols("y ~ I(c**2) + C(offer, Treatment('won')) * x", survey())
    assert fit.influence("I(c**2)").param == "I(c ** 2)"
    assert fit.influence("offer").param == "C(offer, Treatment('won'))[T.lost]"


def test_one_date_is_a_label():
    data = survey().set_axis(pd.date_range("2020", periods=120))
    expected = smf.ols("y ~ x", data.iloc[1:]).fit().params
    pd.testing.assert_series_equal(zr.ols("y ~ x", data).drop(data.index[0]).params, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: zr.iv("y ~ d + [d + d2 ~ z1 + z3]", d), "'d' is endogenous inside"),
        (lambda d: zr.iv("y ~ d * x + [d ~ z1]", d), "'d' is endogenous inside"),
        (lambda d: zr.ols("y ~ C(offer)", d.set_index("offer")), "reset_index"),
        (
            lambda d: zr.ols("y ~ x", d, cluster=d.g.astype(object).where(d.won, d.g.map(str))),
            "both as a number and as text",
        ),
        (lambda d: zr.ols("y ~ x", {"y": [1, 2], "x": [1]}), "do not form a table"),
        (lambda d: zr.ols("y ~ x", d, cluster=[]), "one or two columns"),
        (lambda d: zr.ols("y ~ x", d, small_sample="False"), "small_sample must be True or False"),
        (lambda d: zr.huber("y ~ x", d, t="1"), "t must be a number"),
        (lambda d: zr.ols("y ~ x", d).audit("x", level="0.9"), "level must be a number"),
        (lambda d: zr.ols("y ~ x", d).audit("x", targets=None), "not a target"),
        (lambda d: zr.ols("y ~ x", d).audit({"x": "1"}), "weight of 'x' must be a number"),
        (lambda d: zr.ols("y ~ x", d).audit(""), "neither a coefficient"),
        (lambda d: zr.ols("y ~ x", d).audit([]), "no coefficients"),
        (lambda d: zr.ols("y ~ x", d).influence("x", null=None), "null must be a number"),
        (lambda d: zr.ols("y ~ x", d).drop(d.head()), "not a DataFrame"),
        (lambda d: zr.ols("y ~ x", d).drop(None), "labelled None"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(zr.ZamrobustError, match=message):
        call(survey())
