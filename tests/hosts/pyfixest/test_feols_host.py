from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.host_checks import assert_close, check_audit, check_drop, numbers, ours, panel

import zamrobust as zr
from zamrobust.bounds.enumeration.corrections import Corrections
from zamrobust.models.base import critical_value
from zamrobust.question.units import Units

pf = pytest.importorskip("pyfixest")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The inplace keyword")

FORMULAS = {
    "ols": "y ~ x + c",
    "one-way": "y ~ x + c | firm",
    "two-way": "y ~ x + c + C(kind) | firm + year",
    "iv": "y ~ c | x ~ z + z2",
    "iv-effects": "y ~ c | firm + year | x ~ z + np.tanh(z2)",
}
VCOVS = ["iid", "hetero", {"CRV1": "state"}, {"CRV1": "firm+shift"}]


def feols(formula, **options):
    return partial(pf.feols, formula, demeaner=pf.MapDemeaner(fixef_tol=1e-11), **options)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("model", "vcov"),
    [(model, vcov) for model in FORMULAS if model != "one-way" for vcov in VCOVS]
    + [("ols", "HC2"), ("ols", "HC3"), ("one-way", {"CRV1": "firm"})],
    ids=str,
)
def test_findings_survive_pyfixests_refit(model, vcov, weights):
    fit_on = feols(FORMULAS[model], vcov=vcov, weights=weights)
    check_audit(fit_on, panel(), targets="significance")


@pytest.mark.parametrize("model", ["one-way", "iv-effects"])
def test_all_targets_by_row_and_by_firm(model):
    fit_on = feols(FORMULAS[model], vcov={"CRV1": "firm"})
    check_audit(fit_on, panel(1), max_share=0.4)
    check_audit(fit_on, panel(1), unit="firm", max_share=0.5)


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    vcov=st.sampled_from([*VCOVS, {"CRV1": "firm"}]),
    ssc=st.fixed_dictionaries(
        {
            "k_adj": st.booleans(),
            "G_adj": st.booleans(),
            "k_fixef": st.sampled_from(["none", "full", "nonnested"]),
            "G_df": st.sampled_from(["min", "conventional"]),
        }
    ),
    fixef_rm=st.sampled_from(["singleton", "none"]),
)
def test_any_corrections_after_any_drop(seed, vcov, ssc, fixef_rm):
    df = panel(seed, firms=50)
    fit_on = feols("y ~ x + c | firm + year", vcov=vcov, ssc=pf.ssc(**ssc), fixef_rm=fixef_rm)
    check_drop(fit_on, df, df.sample(frac=0.25, random_state=seed).index)


@pytest.mark.parametrize("effects", ["firm+year", "year+firm"])
def test_nesting_by_name_follows_pyfixest_whatever_its_order_of_effects(effects):
    # pyfixest orders the effects by their hashes, which at most one of the spellings matches.
    df = panel()
    check_drop(feols(f"y ~ x | {effects}", vcov={"CRV1": "firm"}), df, df.index[:12])


def test_a_correction_that_differs_is_refused_however_slightly():
    results = pf.feols("y ~ x | firm + year", panel(), vcov={"CRV1": "firm"})
    results._ssc = results._ssc * (1 + 1e-7)
    with pytest.raises(zr.ReproductionError, match="small-sample"):
        zr.wrap(results)


def test_singletons_cascade_through_both_factors():
    df = panel()
    tail = df.head(4).set_axis(list("abcd")).fillna(0)
    tail = tail.assign(firm=[100, 100, 101, 101], year=[2000, 2050, 2050, 2001])
    df = pd.concat([df, tail])
    fit_on = feols("y ~ x + c | firm + year", vcov={"CRV1": "firm"})
    smaller = check_drop(fit_on, df, ["a"])
    assert smaller.results._N == fit_on(df)._N - 4
    assert not {"b", "c", "d"} & set(smaller.influence("x").scores.index)


def test_a_drop_can_make_an_effect_nested():
    df = panel()
    mover = df.index[(df.groupby("firm").y.transform("size") > 4)][0]
    df.loc[mover, "state"] += 1
    fit_on = feols("y ~ x + c | firm", vcov={"CRV1": "state"})
    assert check_drop(fit_on, df, [mover]).results._df_k < fit_on(df)._df_k - 10


@pytest.mark.parametrize("seed", range(3))
def test_leave_one_out_proofs_agree_with_brute_force_in_pyfixest(seed):
    df = panel(seed, firms=12, years=3).dropna()
    df = df[df.groupby("firm").y.transform("size") > 1]
    fit_on = feols("y ~ x | firm", vcov={"CRV1": "firm"})
    fit = zr.wrap(fit_on(df), data=df)
    side = np.sign(fit.coef()["x"])
    reach = max(min(side * np.array(numbers(fit_on(df.drop(row)), "x")[2:])) for row in df.index)
    for nudge, possible in ((-1e-7, True), (1e-7, False)):
        options = {"null": side * (reach + nudge), "targets": "significance", "certify": True}
        assert (fit.audit("x", **options)["significance"].lower_bound == 1) == possible


@pytest.mark.parametrize("unit", [None, "shift"])
@pytest.mark.parametrize("cluster", ["firm", "state"])
def test_proofs_correct_every_pair_as_a_refit_would(unit, cluster):
    df = panel(firms=12, years=5).dropna()
    df.loc[df.index[df.groupby("firm").y.transform("size") > 3][0], "state"] += 1
    fit = zr.wrap(feols("y ~ x | firm", vcov={"CRV1": cluster})(df), data=df)
    model, units = fit.host.model, Units.of(fit.host, unit)
    pairs = np.array(list(combinations(range(units.count), 2)))
    table = Corrections(model, units, model.factors[0]).of(pairs.T, partial(critical_value, 0.95))
    for pair, (critical, factor) in zip(pairs, table.T, strict=True):
        solution = model.estimand(np.ones(1)).solve(units.rows(pair))
        assert (critical, factor) == (solution.critical(0.95), solution.curvature)


def test_positions_never_pass_for_labels():
    df = panel().reset_index(drop=True)
    results = pf.feols("y ~ x + c | firm", df[5:])
    bare, labelled = (zr.audit(results, "x", data=data) for data in (None, df[5:]))
    rows = bare["sign"].rows
    with pytest.raises(KeyError):
        df.loc[rows]
    assert df[5:].index[rows.get_level_values("position")].equals(labelled["sign"].rows)
    assert bare.to_json() and len(bare.dropped_rows("sign"))


def test_labels_need_the_frame_that_was_fitted():
    df = panel()
    results = pf.feols("y ~ x + c | firm", df)
    bare, labelled = (zr.audit(results, "x", data=data)["sign"] for data in (None, df))
    assert df.index[bare.rows.get_level_values("position")].equals(labelled.rows)
    assert zr.audit(results, "x", unit="state").n_units == results._data.state.nunique()
    with pytest.raises(zr.InputError, match="same order"):
        zr.wrap(results, data=df.sort_values("x"))
    with pytest.raises(zr.InputError, match="does not match"):
        zr.wrap(results, data=df.dropna())


def test_infinite_rows_duplicate_labels_and_polars():
    df = panel()
    df.loc["r7", "x"] = np.inf
    check_audit(feols("y ~ x + c | firm"), df)
    twice = df.set_axis(np.arange(len(df)) // 2)
    assert zr.audit(pf.feols("y ~ x + c", twice), "x", data=twice).nobs == len(df) - 2
    frame = pytest.importorskip("polars").from_pandas(df)
    for formula in ("y ~ x + C(kind)", "y ~ x | year"):
        assert zr.audit(pf.feols(formula, frame), "x", data=frame).nobs == len(df) - 1


@pytest.mark.parametrize("effects", ["", "| state"])
def test_a_raw_quadratic_trend(effects):
    check_audit(feols(f"y ~ x + year + I(year**2) {effects}"), panel(), within=1e-3)


def test_a_fill_value_in_a_control():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(300, 3)), columns=["z", "x", "y"])
    df["x"] += df.z
    df["y"] += 3 * df.z - 0.5 * df.x
    df.loc[:2, "z"] = 1e20
    assert pf.feols("y ~ x + z", df[3:]).coef().x < 0
    finding = zr.audit(pf.feols("y ~ x + z", df), "x", data=df, certify=True)["sign"]
    assert finding.lower_bound <= finding.n_drop <= 3


def test_a_missing_attribute_names_the_version_tested():
    df = panel()
    results = pf.feols("y ~ x | firm", df)
    for name in ("_X_untransformed", "_Y_untransformed"):
        vars(results).pop(name, None)
    assert zr.audit(results, "x", data=df)["sign"].n_drop
    del results._ssc_dict
    with pytest.raises(zr.UnsupportedModelError, match=r"_ssc_dict.*tested with pyfixest 0\.60"):
        zr.wrap(results)


def test_split_samples():
    df = panel().assign(half=lambda d: np.where(d.firm % 2, "odd", "even"))
    several = pf.feols("y ~ x + c", df, fsplit="half")
    for results, rows in zip(
        several.to_list(), [df, *dict(list(df.groupby("half"))).values()], strict=True
    ):
        assert zr.wrap(results, df).influence("x").scores.index.equals(rows.dropna().index)
    with pytest.raises(zr.InputError, match="data="):
        zr.wrap(several.to_list()[1])
    with pytest.raises(zr.UnsupportedModelError, match="audit_many"):
        zr.wrap(several)
    assert len(zr.audit_many(several.all_fitted_models, "x", data=df, method="amip")) == 3


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("y ~ center(x) * c | firm", "c"),
        ("np.exp(y / 4) ~ i(kind, ref='a') + x | state^kind + year", "x"),
        ("y ~ i(kind, x) | firm", "kind::b:x"),
        ("y ~ x + c - 1", "x"),
        ("y ~ 1 | firm | x ~ z", "x"),
        ("y ~ x + c + I(2 * c)", "x"),
    ],
)
def test_drop_keeps_the_design_and_its_names(formula, name):
    fit = zr.wrap(feols(formula, vcov="hetero")(panel()))
    finding = fit.audit(name, targets="sign", max_share=0.6)["sign"]
    smaller = fit.drop(finding)
    assert_close(ours(finding), numbers(smaller.results, name))
    assert list(smaller.tidy().index) == list(fit.tidy().index)
    assert smaller.drop(smaller.influence(name).amis(0.03)).results._N < smaller.results._N


def test_a_later_vcov_call_does_not_reach_the_wrapper():
    df = panel()
    results = pf.feols("y ~ x + c | firm", df).vcov({"CRV1": "state"})
    fit, before = zr.wrap(results, df), numbers(results, "x")
    results.vcov("iid")
    audit = fit.audit("x")
    assert_close(ours(audit), before)
    assert_close(ours(audit["sign"]), numbers(fit.drop(audit["sign"]).results, "x"))
    assert_close(ours(zr.audit(results, "x")), numbers(results, "x"))


def test_unfinished_demeaning_is_refused():
    loose = pf.MapDemeaner(fixef_tol=0.9)
    with pytest.raises(zr.ReproductionError, match="fixef_tol"):
        zr.wrap(pf.feols("y ~ x + c | firm + year + shift", panel(), demeaner=loose))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"lean": True}, "lean=True"),
        ({"store_data": False}, "store_data=False"),
        ({"weights": "count", "weights_type": "fweights"}, "frequency weights"),
    ],
)
def test_refusals(options, reason):
    with pytest.raises(zr.UnsupportedModelError, match=reason):
        zr.wrap(pf.feols("y ~ x", panel().assign(count=2), **options))


def test_castle_doctrine():
    df = pytest.importorskip("causaldata").castle.load_pandas().data
    fit_on = partial(pf.feols, "l_homicide ~ post | sid + year", vcov={"CRV1": "sid"})
    df = df.astype({"l_homicide": float, "post": float})
    check_audit(fit_on, df, "post", within=1e-5)
    check_audit(fit_on, df, "post", within=1e-5, unit="sid")
