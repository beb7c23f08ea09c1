"""zr.ols and zr.iv against independent fits of the reduced data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support.refit_checks import (
    EFFECTS,
    assert_audit,
    least_squares,
    numbers,
    reported,
    small_firms,
)
from support.simulated import (
    EVERY_COVARIANCE,
    ONE_WAY,
    columns,
    economy,
    host_options,
    interval,
    textbook,
)

import zamrobust as zr

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")


def test_the_effects_cover_every_kind_of_estimate():
    fits = [smf.ols("y ~ x + c + d", economy(effect=effect)).fit() for effect in EFFECTS]
    assert len({(fit.params["x"] > 0, fit.pvalues["x"] < 0.05) for fit in fits}) == 4


@pytest.mark.parametrize("cov_type", EVERY_COVARIANCE)
@pytest.mark.parametrize(
    ("effect", "weights"), list(zip(EFFECTS, [None, "w", "w", None], strict=True))
)
def test_least_squares(cov_type, effect, weights):
    data, formula = economy(effect=effect), "y ~ x + c + d"
    use_t = True if weights else None
    refit = least_squares(formula, cov_type, weights, use_t=use_t)
    options = host_options(data, cov_type)[1]
    fit = zr.ols(formula, data, weights=weights, use_t=use_t, **options)
    audit = assert_audit(fit, "x", refit, data)
    wrapped = zr.audit(refit(data), "x", max_share=0.45, method="amip")
    for target in audit:
        assert wrapped[target].amip.rows.equals(audit[target].amip.rows)


@pytest.mark.parametrize("cov_type", ONE_WAY)
@pytest.mark.parametrize("effect", EFFECTS)
def test_two_stage(cov_type, effect):
    data = economy(effect=effect)
    formula = "y ~ x + c + [d + d2 ~ z1 + z2 + z3]"
    fit = zr.iv(formula, data, weights="w", **host_options(data, cov_type)[1])
    for finding in fit.audit("d", max_share=0.45).findings.values():
        rest = data.drop(finding.rows)
        x, z = columns(rest, ["d", "d2", "x", "c"]), columns(rest, ["z1", "z2", "z3", "x", "c"])
        estimate, se = textbook(rest.y, x, z, rest.w, cov_type, rest.g)
        ends = interval(estimate, se, len(rest) - 5 if cov_type == "nonrobust" else np.inf)
        assert reported(finding) == pytest.approx((estimate, se, *ends), rel=1e-8, abs=1e-10)
        assert numbers(fit.drop(finding), "d") == pytest.approx(reported(finding), rel=1e-8)


def test_both_iv_forms_agree_with_linearmodels():
    linearmodels = pytest.importorskip("linearmodels")
    data = economy()
    theirs = linearmodels.IV2SLS.from_formula(
        "y ~ 1 + c + [d ~ z1 + z2]", data, weights=data.w
    ).fit(cov_type="clustered", clusters=data.g, debiased=True)
    for formula in ("y ~ c + [d ~ z1 + z2]", "y ~ c + d | c + z1 + z2"):
        fit = zr.iv(formula, data, weights="w", cluster="g")
        np.testing.assert_allclose(fit.params, theirs.params, rtol=1e-10)
        np.testing.assert_allclose(fit.bse, theirs.std_errors, rtol=1e-10)
        np.testing.assert_allclose(fit.resid, theirs.resids, rtol=1e-8)
        assert "IV2SLS" in str(fit.summary())


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "cluster"])
def test_first_stage_is_the_f_test_of_the_instruments(cov_type):
    data = economy()
    options = host_options(data, cov_type)[1]
    audit = zr.iv("y ~ c + [d ~ z1 + z2]", data, weights="w", **options).audit("d", max_share=0.4)
    for result, rest in ((audit, data), (audit["sign"], data.drop(audit["sign"].rows))):
        first = least_squares("d ~ c + z1 + z2", cov_type, "w")(rest)
        assert result.first_stage == pytest.approx(first.f_test("z1 = 0, z2 = 0").fvalue)


def test_first_stage_notices_instruments_that_do_not_separate_the_regressors():
    data = economy(500)
    data["d2"] = data.d + np.random.default_rng(1).normal(size=500)
    assert smf.ols("d2 ~ z1 + z2", data).fit().fvalue > 50
    assert zr.iv("y ~ [d + d2 ~ z1 + z2]", data).audit("d", method="amip").first_stage < 5


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HAC"])
@pytest.mark.parametrize("absorb", [["firm"], ["firm", "h"], ["firm", "h", "g"]])
def test_absorbed_effects_equal_their_dummies(cov_type, absorb):
    data, options = small_firms(), host_options(small_firms(), cov_type)[1]
    dummies = "y ~ x + c + " + " + ".join(f"C({name})" for name in absorb)
    refit = least_squares(dummies, cov_type, "w", use_t=True)
    fit = zr.ols("y ~ x + c", data, absorb=absorb, weights="w", use_t=True, **options)
    assert_audit(fit, "x", refit, data, targets="sign")
    assert_audit(zr.wrap(refit(data)), "x", refit, data, targets="sign")


def test_absorbed_effects_that_cross_the_clusters_equal_their_dummies():
    data = small_firms().dropna()
    data = data[data.firm.duplicated(keep=False)]
    refit = least_squares("y ~ x + c + C(firm) + C(h)", "cluster")
    fit = zr.ols("y ~ x + c", data, absorb=["firm", "h"], cluster="g")
    assert fit.bse.x == pytest.approx(refit(data).bse.x, rel=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("options", [{"cluster": "side"}, {"cov_type": "HC3"}, {}])
@pytest.mark.parametrize("left", [3, 12])
def test_a_drop_that_leaves_no_standard_error(options, left):
    data = small_firms().dropna()[:40].assign(side=np.arange(40) < 20, pair=np.arange(40) % 39 == 0)
    smaller = zr.ols("y ~ x + pair", data, **options).drop(data.index[left:])
    theirs = least_squares("y ~ x + pair", "nonrobust")(data[:left])
    assert smaller.params.x == pytest.approx(theirs.params.x)
    if left == 3 or "cluster" in options:
        assert np.isnan(smaller.bse.x)
        with pytest.raises(zr.DegenerateFitError, match=r"no standard error|two clusters"):
            smaller.audit("x")


@pytest.mark.parametrize("formula", ["y ~ x + C(firm)", "y ~ 0 + x + C(firm)", "y ~ x + C(g)"])
@pytest.mark.parametrize("categorical", [False, True])
def test_dropping_whole_levels_follows_the_formula(formula, categorical):
    """Patsy leaves out an emptied level, unless the column is a pandas Categorical."""
    data, unit = small_firms(), "g" if "C(g)" in formula else "firm"
    data["y"] -= 0.2 * data.x
    if categorical:
        data = data.astype({unit: "category"})

    def refit(rest):
        if categorical:
            # statsmodels may miss the singularity that an empty reference level leaves.
            present = list(rest[unit].value_counts().index)
            rest = rest.assign(**{unit: rest[unit].cat.reorder_categories(present)})
        return least_squares(formula, "cluster")(rest)

    audit = assert_audit(
        zr.ols(formula, data, cluster="g"), "x", refit, data, unit=unit, targets="sign"
    )
    assert set(audit["sign"].groups) == set(data.loc[audit["sign"].rows, unit])
    assert len(audit["sign"].rows) == data[unit].isin(audit["sign"].groups).sum()


def test_two_large_factors_with_several_components():
    from scipy import sparse
    from scipy.sparse.linalg import lsqr

    rng, n = np.random.default_rng(0), 16_000
    island = rng.integers(2, size=n)
    data = economy(n).assign(
        worker=2 * rng.integers(1000, size=n) + island, firm=2 * rng.integers(800, size=n) + island
    )
    fit = zr.ols("y ~ x", data, absorb=["worker", "firm"])
    found = fit.audit("x", method="amip")["significance"].amip
    rest = data.drop(found.rows)
    dummies = [
        sparse.csr_array((np.ones(len(rest)), (np.arange(len(rest)), rest[name])))
        for name in ("worker", "firm")
    ]
    design = sparse.hstack([rest[["x"]].to_numpy(), *dummies])
    assert found.estimate == pytest.approx(lsqr(design, rest.y, atol=1e-14, btol=1e-14)[0][0])
    assert fit.df_resid == n - 1 - (data.worker.nunique() + data.firm.nunique() - 2)


def test_collinear_designs():
    data = economy().assign(twin=lambda frame: 2 * frame.c)
    refit = least_squares("y ~ x + c + twin", "cluster")
    fit = zr.ols("y ~ x + c + twin", data, cluster="g")
    assert_audit(fit, "x", refit, data)
    assert fit.audit("c + 2*twin").estimate == pytest.approx(
        smf.ols("y ~ x + c", data).fit().params["c"]
    )
    with pytest.raises(zr.NotEstimableError, match="'twin' is not estimable"):
        fit.audit("twin")


def test_a_singularity_that_statsmodels_misses():
    data = economy(50_000)
    every = pd.get_dummies(data[["g", "h"]].astype(str), dtype=float)
    fit = zr.ols("y ~ x + " + " + ".join(every), data.join(every))
    clean = smf.ols("y ~ x + C(g) + C(h)", data).fit()
    assert numbers(fit, "x") == pytest.approx(numbers(clean, "x"), rel=1e-9)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "cluster"])
def test_a_raw_year_with_its_square_keeps_its_accuracy(cov_type):
    data = economy().assign(year=lambda frame: 2000.0 + frame.h, x=lambda frame: frame.x * 1e-9)
    fit = zr.ols("y ~ x + year + I(year**2)", data, **host_options(data, cov_type)[1])
    centred = least_squares("y ~ I(x * 1e9) + h + I(h**2)", cov_type)
    finding = fit.audit("x")["sign"]
    expected = 1e9 * np.array(
        numbers(centred(data.drop(finding.rows)), centred(data).params.index[1])
    )
    assert reported(finding) == pytest.approx(expected, rel=1e-7)
    assert numbers(fit.drop(finding), "x") == pytest.approx(expected, rel=1e-7)
