"""A coefficient counts only in refits in which it still makes the same comparison."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import zamrobust as zr


@pytest.fixture(scope="module")
def frame():
    """Level a is the reference, and d is as rare."""
    rng = np.random.default_rng(0)
    k = np.repeat(list("abcd"), [3, 12, 12, 3])
    return pd.DataFrame({"k": k, "x": rng.normal(size=30), "y": rng.normal(size=30)})


def formula(text):
    return lambda rows: smf.ols(text, rows).fit()


def with_dummies(rows):
    design = pd.get_dummies(rows[["x", "k"]], drop_first=True, dtype=float)
    return sm.OLS(rows.y, sm.add_constant(design)).fit()


def declared(rows):
    return smf.ols("y ~ k", rows.assign(k=pd.Categorical(rows.k, list("abcd")))).fit()


def recoded(rows):
    return smf.ols("y ~ arm", rows.assign(arm=rows.k.str.upper())).fit()


def bare_series(rows):
    results = smf.ols("y ~ k", rows).fit()
    return results.params, results.bse


def fixest(rows):
    return pytest.importorskip("pyfixest").feols("y ~ i(k)", rows)


@pytest.mark.parametrize(
    ("function", "name", "needs"),
    [
        (formula("y ~ C(k)"), "C(k)[T.c]", "a"),
        (formula("y ~ C(k)"), "Intercept", "a"),
        (formula("y ~ x * k"), "x", "a"),
        (formula("y ~ x + k"), "x", ""),
        (formula("y ~ C(k, Sum)"), "C(k, Sum)[S.b]", "ad"),
        (formula("y ~ C(k, Poly)"), "C(k, Poly).Linear", "ad"),
        (with_dummies, "k_c", "a"),
        (declared, "k[T.c]", "a"),
        (recoded, "arm[T.C]", "a"),
        (bare_series, "k[T.c]", "a"),
        (fixest, "k::c", "a"),
    ],
)
def test_a_refit_fails_without_a_level_that_the_coefficient_needs(frame, function, name, needs):
    table = zr.from_function(function, frame).group_table(name, "k")
    for level in "ad":
        if level in needs:
            assert np.isnan(table.estimate[level])
        else:
            refit = function(frame[frame.k != level])
            params = refit[0] if function is bare_series else getattr(refit, "params", None)
            by_hand = (refit.coef() if params is None else params)[name]
            assert table.estimate[level] == pytest.approx(by_hand)


def test_a_change_of_reference_is_no_flip():
    frame = pd.DataFrame({"k": np.repeat(list("abc"), [2, 8, 8])})
    noise = 0.3 * np.random.default_rng(0).normal(size=18)
    frame["y"] = noise + frame.k.map({"a": 0, "b": 3, "c": 2})
    fit = zr.from_function(formula("y ~ C(k)"), frame, max_refits=180)
    audit = fit.audit("C(k)[T.c]", targets="sign")
    assert audit["sign"].n_drop is None
    assert "reference level" in audit.effort.first_failure


def test_a_polars_frame_shows_which_levels_are_left(frame):
    given = pytest.importorskip("polars").from_pandas(frame)
    fit = zr.from_function(lambda rows: bare_series(rows.to_pandas()), given)
    assert fit.group_table("k[T.c]", "k").estimate.isna().tolist() == [True, False, True, False]
