"""Names, scopes, bars and subsets in formulas, against statsmodels on columns made by hand."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support.simulated import economy

import zamrobust as zr
from zamrobust.api.fitting import likelihood
from zamrobust.formula.names import matching_names
from zamrobust.formula.parsed import patsys_terms
from zamrobust.formula.syntax import model_of, parse_iv

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")


def panel():
    data = economy().reset_index(drop=True)
    return data.assign(
        year=2000 + data.index % 6,
        kind=np.array(["a", "b", "c d"])[data.index % 5 % 3],
        gappy=data.c.mask(data.index % 4 == 0),
        on=data.z1 > 0,
    )


def on_dask(data):
    return pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)


def assert_same_numbers(ours, expected):
    np.testing.assert_allclose(ours.params, expected.params, rtol=1e-7)
    np.testing.assert_allclose(ours.bse, expected.bse, rtol=1e-7)


@pytest.mark.parametrize("frame", [pd.DataFrame, on_dask])
def test_columns_named_like_functions_hide_nothing(frame):
    names = {"x": "C", "c": "exp", "w": "log", "d": "Q", "z1": "yield", "z3": "I", "d2": "scale"}
    data = panel()
    factor, log = 3, "text"  # noqa: F841
    formula = "y ~ C(kind) + factor(h) + C + exp(exp) + log(log) + Q + `yield` + I(I^2) + scale"
    expected = "y ~ C(kind) + C(h) + x + np.exp(c) + np.log(w) + d + z1 + I(z3**2) + d2"
    ours = zr.ols(formula, frame(data.rename(columns=names)))
    assert_same_numbers(ours, smf.ols(expected, data).fit())


def test_the_users_functions_and_objects_win():
    def scale(values):
        return 10 * values

    data = other = panel()  # noqa: F841
    ours = zr.ols(
        "y ~ scale(x) + other.c + first.treat.shift(1)", data.assign(**{"first.treat": data.d})
    )
    assert_same_numbers(ours, smf.ols("y ~ I(10 * x) + c + d.shift(1)", data).fit())


@pytest.mark.parametrize(
    "term", ["I(np.bitwise_and(g, 4) > 0)", "I((x > 0) & ~on)", "I(x if 1 and 2 else c)"]
)
def test_python_keeps_its_meaning(term):
    data, formula = panel(), f"y ~ {term}"
    pd.testing.assert_series_equal(
        zr.ols(formula, data).params, smf.ols(formula, data).fit().params
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, on_dask])
@pytest.mark.parametrize(
    ("subset", "meaning"),
    [
        ("year > 2002", lambda d: d.year > 2002),
        ("year > 2001 & kind != 'b' | year == 2000", "year > 2001 and kind != 'b' or year == 2000"),
        ("2001 <= year < 2005 and kind in ['a', 'c d']", "2001 <= year < 2005 and kind != 'b'"),
        ("gappy != 1", lambda d: d.gappy.notna()),
        ("!(gappy > 0)", "gappy <= 0"),
        ("~gappy.between(0, 9)", "gappy < 0"),
        ("~gappy.isin([1])", lambda d: d.gappy.notna()),
        ("gappy > 0 | on", "gappy > 0 or on"),
        ("is.na(gappy) | !h", lambda d: d.gappy.isna() | (d.h == 0)),
        ("on", "on"),
        ("gappy not in [1]", lambda d: d.gappy.notna()),
        ("!(gappy %in% c(1, 2))", lambda d: d.y.notna()),
    ],
)
def test_subsets(frame, subset, meaning):
    data = panel()
    rows = data.query(meaning) if isinstance(meaning, str) else data[meaning]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": rows.g}}
    ours = zr.ols("y ~ x + C(year) + kind", frame(data), subset=subset, cluster="g")
    assert_same_numbers(ours, smf.ols("y ~ x + C(year) + kind", rows).fit(**options))


@pytest.mark.parametrize("kind", ["series", "array", "nullable", "dask"])
def test_masks(kind):
    data = panel()
    masks = {"series": (data.gappy > 0)[::-1], "array": data.gappy.to_numpy() > 0}
    masks["nullable"] = data.gappy.astype("Float64") > 0
    frame = on_dask(data) if kind == "dask" else data
    fit = zr.ols("y ~ x", frame, subset=frame.gappy > 0 if kind == "dask" else masks[kind])
    assert_same_numbers(fit, smf.ols("y ~ x", data[data.gappy > 0]).fit())


@pytest.mark.parametrize("model", ["ols", "iv", "huber"])
def test_a_subset_keeps_lags_and_labels(model):
    data, fit = panel(), getattr(zr, model)
    formula = "y ~ {} + [d ~ z1]" if model == "iv" else "y ~ {} + d"
    ours = fit(formula.format("x.shift(1)"), data, subset="year > 2002")
    by_hand = fit(formula.format("lag"), data.assign(lag=data.x.shift(1)).query("year > 2002"))
    assert_same_numbers(ours, by_hand)
    found = [it.influence("d").scores.estimate for it in (ours, by_hand)]
    pd.testing.assert_series_equal(*found)


@pytest.mark.parametrize(
    ("terms", "subset"), [("factor(cell)", None), ("C(cell)", "on | !on"), ("factor(cell):c", None)]
)
def test_a_level_that_loses_its_fitted_rows_loses_its_column(terms, subset):
    data = panel().assign(cell=lambda d: pd.Categorical(d.index // 6))
    fit = zr.ols(f"y ~ x + gappy + {terms}", data, cluster="g", subset=subset)
    rest = data.dropna().astype({"cell": int}).query("cell not in [0, 3]")
    formula = f"y ~ x + gappy + {terms.replace('factor', 'C')}"
    expected = smf.ols(formula, rest).fit(cov_type="cluster", cov_kwds={"groups": rest.g})
    assert_same_numbers(fit.drop(data.dropna().index.difference(rest.index)), expected)


def test_results_predict_and_pickle():
    data = panel().rename(columns={"c": "c.1"})
    formula = "log(w) ~ poly(x, 2) + scale(c.1) + relevel(kind, 'b') + factor(year) + I(h^2)"
    fit = zr.ols(formula, data, subset="year > 2001")
    rows = fit.fittedvalues.index[:2]
    for results in (fit, pickle.loads(pickle.dumps(fit.results))):
        pd.testing.assert_series_equal(results.predict(data.loc[rows]), fit.fittedvalues[rows])


def test_our_own_results_can_be_wrapped():
    fit = zr.ols("log(w) ~ x + `c 1`", panel().rename(columns={"c": "c 1"}), subset="year > 2001")
    ours, wrapped = (it.audit("x", targets="sign")["sign"] for it in (fit, zr.wrap(fit.results)))
    assert ours.n_drop and wrapped.rows.equals(ours.rows)


def test_a_marginal_effect_follows_relabelled_levels():
    fit = zr.ols("y ~ x + factor(kind, labels = c('p', 'q', 'r'))", panel())
    effect = fit.audit(zr.marginal_effect("kind", change=("a", "b")), method="amip")
    assert effect.estimate == pytest.approx(
        smf.ols("y ~ x + kind", panel()).fit().params["kind[T.b]"]
    )


def test_held_out_rows_get_the_same_terms():
    data = panel()
    held = data.tail(20)
    ours = zr.ols("log(w) ~ poly(x, 2) + factor(kind)", data.head(100))
    same = zr.ols("np.log(w) ~ x + I(x**2) + C(kind)", data.head(100))
    values = [zr.valuation.leave_one_out(it, heldout=held).values for it in (ours, same)]
    pd.testing.assert_series_equal(*values)


@pytest.mark.parametrize("absorb", ["h + year^kind", ["h", "year:kind"]])
def test_absorb_takes_interactions(absorb):
    data = panel().assign(kind=lambda d: d.kind.mask(d.index == 3))
    rows = data.dropna(subset="kind").assign(cell=lambda d: d.year.astype(str) + d.kind)
    expected = smf.ols("y ~ x + C(h) + cell", rows).fit()
    assert zr.ols("y ~ x", data, absorb=absorb).bse["x"] == pytest.approx(expected.bse["x"])


@pytest.mark.parametrize("model", ["logit", "probit", "poisson"])
def test_likelihood_models(model):
    data = panel().assign(y=lambda d: 1 * (d.y > d.y.median())).set_axis([0, 1] * 60)
    rows = data.dropna().query("year > 2000").reset_index(drop=True)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": rows.g}, "disp": 0}
    ours = likelihood(model, "y ~ x + gappy", data, cluster="g", subset="year > 2000")
    assert_same_numbers(ours, getattr(smf, model)("y ~ x + gappy", rows).fit(**options))
    found = ours.audit("x", targets="sign", max_share=0.6)["sign"]
    refit = getattr(smf, model)("y ~ x + gappy", rows.drop(found.positions)).fit(disp=0)
    assert found.estimate == pytest.approx(refit.params["x"], abs=1e-7)


def test_a_weighted_logit():
    data = panel().astype({"on": int})
    expected = smf.glm("on ~ x", data, family=sm.families.Binomial(), var_weights=data.w).fit()
    ours = likelihood("logit", "on ~ x", data, weights="w")
    np.testing.assert_allclose([ours.params, ours.bse], [expected.params, expected.bse], rtol=1e-5)


NAMES = ["Intercept", "C(g)[T.b]", "C(g)[T.c:d]", "on[T.True]", "on[T.True]:I(x ** 2)", "np.log(w)"]
NAMES += ['Q("real wage")', "poly(x, 2)[0]", "poly(x, 2)[1]", "pd.cut(x, [0, 1, 2])[T.(1, 2]]", "d"]


@pytest.mark.parametrize(
    ("word", "places"),
    [
        ("(Intercept)", [0]),
        ("factor(g)b", [1]),
        ("as.factor(g)c:d", [2]),
        ("g", [1, 2]),
        ("onTRUE", [3]),
        ("on", [3]),
        ("I(x^2):on", [4]),
        ("log(w)", [5]),
        ("`real wage`", [6]),
        ("real wage", [6]),
        ("poly(x,2)1", [7]),
        ("poly(x, 2)", [7, 8]),
        ("pd.cut(x, [0,1,2])", [9]),
        ("fit_d", [10]),
        ("x", []),
        ("w", []),
        ("poly(x, 2)0", []),
    ],
)
def test_names(word, places):
    assert matching_names(word, NAMES) == [NAMES[at] for at in places]


def test_audits_take_rs_names():
    fit = zr.ols("y ~ poly(x, 2) + factor(kind) + I(h**2)", panel())
    words = [
        "(Intercept)",
        "factor(kind)b",
        "factor(kind)c d",
        "poly(x, 2)1",
        "poly(x,2)2",
        "I(h^2)",
    ]
    assert [fit.influence(word).param for word in words] == list(fit.params.index)


@pytest.mark.parametrize("frame", [pd.DataFrame, on_dask, None])
def test_rs_name_is_refused_for_another_quantity(frame):
    def fit(terms):
        formula = f"y ~ C(h) + {terms}"
        return (
            zr.ols(formula, frame(panel())) if frame else zr.wrap(smf.ols(formula, panel()).fit())
        )

    name = "on[T.True]:kind[b]"
    assert fit("kind + on:kind").influence("onTRUE:kindb").param == name
    cells = fit("on:kind")
    assert cells.influence("kind[b]:on[T.True]").param == name
    assert cells.influence("factor(h)1").param == "C(h)[T.1]"
    for unlike, word in [
        (cells, "onTRUE:kindb"),
        (cells, "(Intercept)"),
        (fit("x:c + x:kind"), "x:kindb"),
    ]:
        with pytest.raises(zr.InputError, match="R codes this formula's interaction otherwise"):
            unlike.influence(word)


def test_without_an_intercept_r_gives_the_first_factor_every_level():
    assert zr.ols("y ~ x / kind", panel()).influence("x:kindb").param == "x:kind[T.b]"
    with pytest.raises(zr.InputError, match="otherwise"):
        zr.ols("y ~ 0 + x / kind", panel()).influence("x:kindb")


def test_what_a_bar_means():
    formulas = ["y ~ x", "y ~ x | a^b", "y ~ x + d | x + z", "y ~ x | a | d ~ z", "y ~ d | z"]
    assert list(map(model_of, formulas)) == ["ols", "ols", "iv", "iv", None]


@pytest.mark.parametrize(
    ("formula", "subset", "message"),
    [
        ("y ~ x if year > 2002 | on", None, "subset='year > 2002 . on'"),
        ("y ~ x + d | x + z1", None, "zr.iv"),
        ("y ~ x + (1 | g)", None, "Random effects"),
        ("y ~ x | g[year]", None, "Slopes that vary"),
        ("y ~ x | firm", None, "no column 'firm'"),
        ("y + c ~ x", None, "one outcome"),
        ("y ~ x + log(w)^2", None, r"I\(log\(w\)\^2\)"),
        ("y ~ x %in% kind", None, "nested"),
        ("y ~ x +", None, "cannot be read"),
        ("y ~ poly(year, 6)", None, "more than 6 distinct"),
        ("y ~ poly(x, c)", None, "one variable"),
        ("y ~ relevel(kind, 'z')", None, "not among the levels"),
        ("y ~ as.numeric(kind)", None, "no number"),
        ("y ~ x + T", None, "neither a column"),
        ("y ~ C(factor(year), sum)", None, "no contrast 'sum'"),
        ("y ~ C(year, 3)", None, "no contrast 3"),
        ("y ~ x + z1-z3", None, "Stata's range z1-z3"),
        ("y ~ x + z1 - z3", None, "Stata's range z1-z3"),
        ("y ~ I(x / x[1])", None, "iloc"),
        ("y ~ I(factor(kind) + 1)", None, "arithmetic on categories"),
        ("y ~ I(factor(kind) > 'a')", None, "no order"),
        ("y ~ ifelse(on, factor(kind), 'a')", None, "gives the codes"),
        ("y ~ x", "year != 'early'", "compares numbers with text"),
        ("y ~ x", "factor(kind) != 1", "compares text with numbers"),
        ("y ~ x", "!is.na(id) & on", "subset uses 'id'"),
        ("y ~ x", "year = 2002", "=="),
        ("y ~ x", "yaer > 2002", "subset uses 'yaer'"),
        ("y ~ x", "year", "true or false"),
        ("y ~ x", "year > 3000", "no row"),
    ],
)
def test_errors_name_the_cause(formula, subset, message):
    with pytest.raises(zr.InputError, match=message):
        zr.ols(formula, panel(), subset=subset)


@pytest.mark.parametrize("term", ["I(g & 4 > 0)", "I((g & 4) > 0)", "I(4 & g)", "I(g | 1)"])
def test_bits_or_logic_must_be_spelt_out(term):
    with pytest.raises(zr.InputError, match=r"logical in R.*np\.bitwise_and"):
        zr.ols(f"y ~ {term}", panel())


@pytest.mark.parametrize("kind", [object, "date32[pyarrow]", "timestamp[s][pyarrow]"])
def test_parts_of_dates_of_any_type(kind):
    data = panel().assign(day=lambda d: pd.to_datetime(d.year.astype(str)).dt.date.astype(kind))
    assert_same_numbers(zr.ols("y ~ x + day.dt.year", data), smf.ols("y ~ x + year", data).fit())


def test_a_dot_among_the_excluded_instruments():
    formula = parse_iv("y ~ x + [d ~ .]", ["y", "x", "d", "z"])
    assert [term.name() for term in formula.instruments] == ["Intercept", "x", "z"]


def test_patsy_parses_a_formula_once_for_any_number_of_fits(monkeypatch):
    data, parsed = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), None, [*"yab"]), []
    real = patsy.ModelDesc.from_formula
    monkeypatch.setattr(patsy.ModelDesc, "from_formula", lambda it: parsed.append(it) or real(it))
    patsys_terms.cache_clear()
    for formula in ("y ~ a * b", "y ~ a * b", "y ~ exp(b) * a"):
        zr.wrap(zr.ols(formula, data).results)
    assert len(parsed) == 1
