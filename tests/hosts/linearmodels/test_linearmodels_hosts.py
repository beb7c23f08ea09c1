import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.host_checks import check_audit, check_drop, panel

import zamrobust as zr

lm = pytest.importorskip("linearmodels")
pytestmark = pytest.mark.filterwarnings(
    "ignore:(?s).*(missing values|singleton|absorbed)",
    "ignore::RuntimeWarning:linearmodels.panel.results",
    "ignore::RuntimeWarning:linearmodels.iv.results",
)

IV_COVARIANCES = ["unadjusted", "robust", "kernel", ("state",), ("firm", "shift")]
PANEL_COVARIANCES = ["unadjusted", "robust", ("state",), ("firm", "shift")]


def indexed(df):
    return df.set_index([df.firm.rename("entity"), df.year.rename("time")])


def covariance(kind, df):
    if kind == "kernel":
        return {"cov_type": "kernel", "bandwidth": 3, "kernel": "parzen"}
    if isinstance(kind, str):
        return {"cov_type": kind}
    return {"cov_type": "clustered", "clusters": df[list(kind)]}


def iv(formula, cov, weighted=False, **options):
    def fit_on(df):
        model = lm.IV2SLS.from_formula(formula, df, weights=df.w if weighted else None)
        return model.fit(**covariance(cov, df.dropna()), **options)

    return fit_on


def absorbing(effects, cov, weighted=False, columns=("one", "x", "c"), **options):
    def fit_on(df):
        absorb, weights = df[effects].astype("category"), df.w if weighted else None
        model = lm.AbsorbingLS(
            df.y, df.assign(one=1)[list(columns)], absorb=absorb, weights=weights
        )
        return model.fit(**covariance(cov, df.dropna()), **options)

    return fit_on


def panel_ols(effects, cov, weighted=False, columns=("one", "x", "c"), singletons=True, **options):
    def fit_on(df):
        model = lm.PanelOLS(
            df.y,
            df.assign(one=1)[list(columns)],
            weights=df.w if weighted else None,
            entity_effects="firm" in effects,
            time_effects="year" in effects,
            other_effects=df[["shift"]] if "shift" in effects else None,
            singletons=singletons,
        )
        return model.fit(**covariance(cov, df), **options)

    return fit_on


@pytest.mark.parametrize(("weighted", "debiased"), [(False, False), (True, True)])
@pytest.mark.parametrize("cov", IV_COVARIANCES, ids=str)
class TestIVFamily:
    def test_iv2sls(self, cov, weighted, debiased):
        fit_on = iv("y ~ 1 + c + [x ~ z + z2]", cov, weighted, debiased=debiased)
        check_audit(fit_on, panel(), targets="significance")

    def test_absorbing(self, cov, weighted, debiased):
        fit_on = absorbing(["firm"], cov, weighted, debiased=debiased)
        check_audit(fit_on, panel(), within=1e-5, targets="significance")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cov", PANEL_COVARIANCES, ids=str)
class TestPanels:
    def test_panel_ols(self, cov, weighted):
        fit_on = panel_ols(["firm", "year"] if weighted else ["firm"], cov, weighted)
        check_audit(fit_on, indexed(panel()), targets="significance")

    def test_pooled_ols(self, cov, weighted):
        def fit_on(df):
            model = lm.PooledOLS.from_formula(
                "y ~ 1 + x + c", df, weights=df.w if weighted else None
            )
            return model.fit(**covariance(cov, df))

        check_audit(fit_on, indexed(panel()), targets="significance")


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    effects=st.sampled_from([["firm"], ["firm", "year"], ["firm", "shift"], ["year"], []]),
    cov=st.sampled_from([*PANEL_COVARIANCES, ("firm",), ("firm", "state")]),
    columns=st.sampled_from([("x", "c"), ("one", "x", "c")]),
    singletons=st.booleans(),
    debiased=st.booleans(),
    group_debias=st.booleans(),
    count_effects=st.sampled_from([None, True, False]),
)
def test_panel_corrections_after_any_drop(seed, effects, cov, group_debias, count_effects, **rest):
    if isinstance(cov, tuple):
        rest["group_debias"] = group_debias
    if count_effects is not None:
        rest |= {"auto_df": False, "count_effects": count_effects}
    df = indexed(panel(seed, firms=50))
    check_drop(panel_ols(effects, cov, **rest), df, df.sample(frac=0.25, random_state=seed).index)


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    effects=st.sampled_from([["firm"], ["firm", "year"], ["firm", "year", "kind"]]),
    cov=st.sampled_from(IV_COVARIANCES),
    columns=st.sampled_from([("x", "c"), ("one", "x", "c")]),
    debiased=st.booleans(),
    weighted=st.booleans(),
)
def test_absorbing_corrections_after_any_drop(seed, effects, cov, **rest):
    df = panel(seed, firms=50)
    rows = df.sample(frac=0.25, random_state=seed).index
    check_drop(absorbing(effects, cov, **rest), df, rows, within=1e-4)


def test_a_drop_can_make_an_effect_nested():
    df = panel()
    mover = df.index[(df.groupby("firm").y.transform("size") > 4)][0]
    df.loc[mover, "state"] += 1
    check_drop(absorbing(["firm"], ("state",), debiased=True), df, [mover])
    check_drop(panel_ols(["firm"], ("state",)), indexed(df), indexed(df.loc[[mover]]).index)


def test_a_column_that_a_drop_empties_is_left_out():
    df = panel().assign(rare=lambda d: np.where(d.index.isin(["r0", "r1"]), "yes", "no"))
    smaller = check_drop(
        iv("y ~ 1 + c + rare + [x ~ z]", "robust", debiased=True), df, ["r0", "r1"]
    )
    assert list(smaller.params.index) == ["Intercept", "c", "x"]


def test_ols_through_iv2sls_without_an_intercept():
    check_audit(iv("y ~ x + c", "robust"), panel())
    check_audit(lambda df: lm.OLS(df.y, df[["x", "c"]]).fit(), panel())


def test_absorbed_regressors_and_the_constant():
    df = indexed(panel())

    def fit_on(df):
        formula = "y ~ 1 + state + x + c + EntityEffects"
        return lm.PanelOLS.from_formula(formula, df, drop_absorbed=True).fit()

    check_audit(fit_on, df)
    assert list(zr.audit(fit_on(df), method="amip")) == ["x", "c"]
    with pytest.raises(zr.NotEstimableError, match="absorbed"):
        zr.audit(fit_on(df), "Intercept")


def test_periods_and_entities_come_back_as_the_users_labels():
    df = panel()
    df.index = pd.MultiIndex.from_arrays(
        [df.firm.map("f{}".format), pd.PeriodIndex(df.year.astype(str), freq="Y")],
        names=["id", "t"],
    )

    def fit_on(df):
        model = lm.PanelOLS.from_formula("y ~ x + c + EntityEffects", df)
        return model.fit(cov_type="clustered", cluster_entity=True)

    audit = check_audit(fit_on, df, unit="id", max_share=0.5)
    assert audit["sign"].groups[0].startswith("f")


def test_arrays_are_labelled_by_position():
    df = panel()
    results = lm.IV2SLS(*(df[[name]].to_numpy() for name in "ycxz")).fit()
    by_position, by_label = (zr.audit(results, "endog", data=data)["sign"] for data in (None, df))
    assert df.index[by_position.rows].equals(by_label.rows)


def test_later_edits_do_not_reach_a_refit():
    df = panel().dropna()
    y, c, x, z, w, state = (df[[name]].to_numpy(copy=True) for name in [*"ycxzw", "state"])

    def fit_on(rows):
        model = lm.IV2SLS(y[rows], c[rows], x[rows], z[rows], weights=w[rows])
        return model.fit(cov_type="clustered", clusters=state[rows])

    fit, expected = zr.wrap(fit_on(slice(None))), fit_on(slice(1, None))
    for array in (y, c, x, z, w, state):
        array[:9] = array[-9:]
    assert np.allclose(fit.drop(0).std_errors, expected.std_errors, rtol=1e-9)


REFUSED = {
    "IVGMMCUE": lambda d: lm.IVGMMCUE(d.y, d.c, d.x, d.z).fit(),
    "RandomEffects model has not": lambda d: lm.RandomEffects(d.y, d.x),
    "not been fitted": lambda d: lm.PanelOLS(d.y, d.x),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(reason):
    with pytest.raises(zr.UnsupportedModelError, match=reason):
        zr.wrap(REFUSED[reason](indexed(panel().dropna())))


def test_cards_returns_to_schooling():
    from linearmodels.datasets import card

    formula = "np.log(wage) ~ 1 + exper + black + south + smsa + [educ ~ nearc4]"
    check_audit(lambda df: lm.IV2SLS.from_formula(formula, df).fit(), card.load(), "educ")


def test_the_union_wage_premium():
    from linearmodels.datasets import wage_panel

    def fit_on(df):
        formula = "lwage ~ 1 + expersq + union + married + EntityEffects + TimeEffects"
        return lm.PanelOLS.from_formula(formula, df).fit(cov_type="clustered", cluster_entity=True)

    check_audit(
        fit_on, wage_panel.load().set_index(["nr", "year"]), "union", targets="significance"
    )
