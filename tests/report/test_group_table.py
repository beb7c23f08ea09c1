"""The table of groups, against published figures and statsmodels' own refits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from support.recipes import SHARED

import zamrobust as zr


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame(rng.normal(size=(150, 3)), columns=["x", "y", "z"])
    return frame.assign(
        y=frame.y + 0.2 * frame.x,
        g=rng.integers(7, size=150),
        t=rng.integers(5, size=150),
        won=(frame.y + frame.x > 0) * 1,
    )


def test_nlswork_has_the_figures_of_summclust(shared):
    data = pd.read_csv(next((SHARED / "data").rglob("nlswork.csv.gz"))).query("20 <= age <= 40")
    formula = "ln_wage ~ msp + union + race + C(grade) + C(age) + C(birth_yr)"
    table = zr.ols(formula, data, cluster="ind_code").group_table("msp")
    assert (len(table), table.rows.sum()) == (12, 17_395)
    ends = [table.estimate.min(), table.estimate.max(), table.attrs["estimate"]]
    assert ends == pytest.approx([-0.032772, -0.019198, -0.026940], abs=1e-6)
    assert table.leverage.max() == pytest.approx(17.0083, abs=1e-4)
    assert table.effective_clusters == pytest.approx(5.495, abs=1e-3)
    jackknife = np.sqrt(11 / 12 * np.square(table.estimate - table.attrs["estimate"]).sum())
    assert jackknife == pytest.approx(0.011150, abs=1e-6)


@pytest.mark.parametrize("model", ["ols", "logit", "rlm"])
def test_each_row_is_the_librarys_own_refit(data, model):
    def fitted(part):
        if model == "rlm":
            return smf.rlm("y ~ x + z", part).fit(conv="coefs", tol=1e-12, maxiter=500)
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": part.g}, "use_t": model == "ols"}
        return getattr(smf, model)("won ~ x + z", part).fit(disp=0, **errors)

    table = zr.wrap(fitted(data)).group_table("z", unit="g")
    assert list(table.index) == list(range(7))
    for group, row in table.iterrows():
        refit = fitted(data[data.g != group])
        expected = [(data.g == group).sum(), refit.params.z, refit.bse.z, refit.pvalues.z]
        assert list(row[["rows", "estimate", "se", "pvalue"]]) == pytest.approx(expected, rel=1e-5)
    assert table.partial_leverage.sum() == pytest.approx(1)


def test_leverage_is_exact_with_two_absorbed_factors(data):
    table = zr.ols("y ~ x | g + t", data).group_table("x", unit="g")
    hats = smf.ols("y ~ x + C(g) + C(t)", data).fit().get_influence().hat_matrix_diag
    squares = smf.ols("x ~ C(g) + C(t)", data).fit().resid ** 2
    np.testing.assert_allclose(table.leverage, np.bincount(data.g, hats))
    np.testing.assert_allclose(table.partial_leverage, np.bincount(data.g, squares / squares.sum()))


def test_a_group_that_identifies_the_estimate_has_none_without_it(data):
    data = data.assign(treat=(data.g == 2) * 1.0)
    data.attrs["value_labels"] = {"g": {2: "$Ohio <b>"}}
    fit = zr.ols("y ~ treat", data)
    table = pickle.loads(pickle.dumps(fit.group_table("treat", unit="g")))
    assert list(table.index[table.estimate.isna()]) == [2] and table["name"][2] == "$Ohio <b>"
    assert "not identified" in " ".join(repr(table).split()) and "<b>" not in table._repr_html_()
    ax = table.plot()
    assert ax.get_yticklabels()[-1].get_text() == r"\$Ohio <b> (no estimate)"
    drawn = np.concatenate([line.get_xdata() for line in ax.lines if line.get_marker() in "oD"])
    assert sorted(drawn) == sorted(table.estimate.dropna())
    pyplot.close("all")
    with pytest.raises(zr.InputError, match="unit="):
        fit.group_table("treat")
