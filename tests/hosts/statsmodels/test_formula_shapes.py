"""Findings against the formula run again by hand, across term shapes and covariances."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula
import statsmodels.formula.api as smf
from support.host_checks import assert_close, meets, numbers, ours, panel

import zamrobust as zr
from zamrobust.arrays import NO_ROWS
from zamrobust.models.covariance import Counts, Loss

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")

SHAPES = [
    "C(firm) + C(firm):t",
    "C(firm):t",
    "C(firm) * t",
    "C(firm, Sum)",
    "C(firm, Helmert) + c",
    "C(firm, Poly)",
    "C(firm, Diff) * t",
    "C(firm // 2) + C(firm % 3):np.log(w)",
    "name * kind",
    "0 + name + center(c)",
    "C(declared) + C(firm > 3):t",
    "C(firm.astype('category')) + C(kind, Sum):t",
    "C(firm):bs(t, df=3)",
]
COVARIANCES = {
    "cluster": lambda d: ("cluster", {"groups": d.firm.to_numpy()}),
    "two-way": lambda d: ("cluster", {"groups": d[["firm", "t"]].to_numpy(int)}),
    "HAC": lambda d: ("HAC", {"maxlags": 2, "use_correction": True}),
    "HC1": lambda d: ("HC1", {}),
    "classical": lambda d: ("nonrobust", {}),
}


def firms(seed, gaps=True):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"firm": np.repeat(np.arange(9), 8), "t": np.tile(np.arange(8.0), 9)})
    df[["z", "c", "u", "v"]] = rng.normal(size=(72, 4))
    df["x"], df["w"] = df.z + 0.5 * df.v, rng.uniform(0.5, 2, 72)
    df["y"], df["kind"] = 0.2 * df.x + df.u, np.tile(list("ab"), 36)
    df["name"], df["declared"] = "firm " + df.firm.astype(str), df.firm.astype("category")
    df["weight"] = df.w.where(~df.index.isin([20, 45]), 0) if gaps else df.w
    if gaps:
        df.loc[[11, 37], "y"] = np.nan
    return df


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    if hasattr(statsmodels.formula, "options"):
        pytest.importorskip(request.param)
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)
    elif request.param != "patsy":
        pytest.skip("This statsmodels has one formula engine.")
    return request.param


def by_hand(formula, covariance):
    def fit(df):
        cov_type, keywords = COVARIANCES[covariance](df.dropna())
        return smf.wls(formula, df, weights=df.weight).fit(cov_type=cov_type, cov_kwds=keywords)

    return fit


def solve_without(fit, rows):
    host = fit.host
    estimand = host.model.estimand(np.array([float(name == "x") for name in host.names]))
    solution = estimand.solve(np.flatnonzero(host.sample.labels.isin(rows)))
    return [solution.estimate, solution.se, *solution.conf_int(0.95)]


@pytest.mark.parametrize("shape", SHAPES)
def test_findings_are_those_of_the_formula_run_again(shape, engine):
    at = SHAPES.index(shape)
    df, found = firms(at), 0
    others = list(COVARIANCES)[1:]
    for covariance, unit in [("cluster", "firm"), (others[at % 4], [None, "firm"][at // 4 % 2])]:
        fit_on = by_hand(f"y ~ x + {shape}", covariance)
        results = fit_on(df)
        fit = zr.wrap(results)
        audit = fit.audit("x", unit=unit, max_share=0.45)
        for finding in (audit[target] for target in audit if audit[target].n_drop):
            after, found = numbers(fit_on(df.drop(finding.rows)), "x"), found + 1
            if np.isfinite(finding.se):
                assert_close(ours(finding), after)
            assert meets(finding.target, numbers(results, "x"), after)
            assert finding.lower_bound <= finding.n_drop
    assert found


@pytest.mark.parametrize("shape", SHAPES)
def test_dropping_levels_builds_the_formulas_columns(shape, engine):
    """Firm 0 is the reference, and an incomplete row keeps firm 1 among patsy's levels."""
    df, fit_on = firms(0), by_hand(f"y ~ x + {shape}", "cluster")
    fit = zr.wrap(fit_on(df))
    for gone in ([0, 1], [8]):
        rows = df.dropna().index[df.dropna().firm.isin(gone)]
        df = df.drop(rows)
        theirs = fit_on(df)
        assert_close(solve_without(fit, rows), numbers(theirs, "x"))
        fit = fit.drop(rows)
        assert list(fit.params.index) == list(theirs.params.index)
        assert_close(numbers(fit, "x"), numbers(theirs, "x"))
        if "center" not in shape:
            np.testing.assert_allclose(fit.model.exog, theirs.model.exog, atol=1e-9)


@pytest.mark.parametrize("shape", ["C(firm) + C(firm):t", "C(firm, Sum)", "C(firm):t"])
def test_bounds_hold_against_every_set_refitted_by_hand(shape):
    df, fit_on = firms(18), by_hand(f"y ~ x + {shape}", "cluster")
    results, complete = fit_on(df), df.dropna()
    finding = zr.audit(results, "x", unit="firm", max_share=0.45, certify=True)["significance"]
    for size in range(1, min(finding.lower_bound, 3)):
        for gone in combinations(range(9), size):
            after = fit_on(df.drop(complete.index[complete.firm.isin(gone)]))
            assert not meets("significance", numbers(results, "x"), numbers(after, "x"))
    after = numbers(fit_on(df.drop(finding.rows)), "x")
    assert meets("significance", numbers(results, "x"), after)


@pytest.mark.parametrize("formula", ["y ~ x * C(firm, Sum)", "y ~ x * C(firm)"])
def test_a_coefficient_whose_meaning_a_drop_would_change_is_not_identified(formula):
    df = firms(0, gaps=False)
    with pytest.raises(zr.NotEstimableError):
        solve_without(zr.ols(formula, df), df.index[df.firm == 0])


@pytest.mark.parametrize("shape", ["C(firm, Sum(omit=2))", "C(firm):t", "name * t"])
@pytest.mark.parametrize("kind", ["ols", "iv", "dask"])
def test_formula_functions_count_columns_after_a_drop(shape, kind):
    df = firms(1)
    rows = df.dropna().index[df.dropna().firm.isin([0, 1, 5])]

    def fit_on(frame):
        if kind == "iv":
            return zr.iv(f"y ~ {shape} + [x ~ z]", frame, cluster="firm")
        return zr.ols(f"y ~ x + {shape}", frame, cluster="firm")

    theirs = fit_on(df.drop(rows))
    if kind == "dask":
        fit = fit_on(pytest.importorskip("dask.dataframe").from_pandas(df, npartitions=3))
        rows = pd.MultiIndex.from_arrays([rows, rows], names=["row", "label"])
    else:
        fit = fit_on(df)
        pickle.dumps(fit.host.design)
        assert_close(solve_without(fit, rows), numbers(theirs, "x"))
    smaller = fit.drop(rows)
    assert list(smaller.params.index) == list(theirs.params.index)
    assert_close(numbers(smaller, "x"), numbers(theirs, "x"))


@pytest.mark.parametrize("name", ["name", "declared"])
def test_levels_are_followed_after_the_frame_was_edited(name):
    df, fit_on = firms(0, gaps=False), by_hand(f"y ~ x + {name}", "cluster")
    rows = df.index[df.firm == 5]
    results, theirs = fit_on(df), fit_on(df.drop(rows))
    df.drop([1, 2], inplace=True)
    assert_close(solve_without(zr.wrap(results), rows), numbers(theirs, "x"))


def test_predict_under_either_engine(engine):
    df = firms(0, gaps=False)
    for fit in (zr.ols("y ~ x + name", df), zr.wrap(smf.ols("y ~ x + name", df).fit())):
        for one in (fit, fit.drop([3])):
            np.testing.assert_allclose(one.predict(df[4:]), one.fittedvalues.loc[4:])
    fit = zr.huber("y ~ x + name", df)
    np.testing.assert_allclose(fit.predict(df), fit.fittedvalues)


@pytest.mark.filterwarnings("ignore:.*singleton")
@pytest.mark.parametrize("unit", [None, "firm"])
@pytest.mark.parametrize(
    ("absorb", "cluster"),
    [
        (["firm"], ["firm"]),
        (["firm", "year"], ["state"]),
        (["year"], ["firm"]),
        (["firm", "year"], ["firm", "shift"]),
    ],
)
def test_absorbed_effects_with_clusters_follow_pyfixest(absorb, cluster, unit):
    pf, df = pytest.importorskip("pyfixest"), panel(2)

    def theirs(frame):
        formula, vcov = f"y ~ x + c | {' + '.join(absorb)}", {"CRV1": "+".join(cluster)}
        return pf.feols(formula, frame, vcov=vcov, weights="w")

    fit = zr.ols("y ~ x + c", df, absorb=absorb, cluster=cluster, weights="w", use_t=True)
    assert fit.nobs == len(theirs(df).resid())
    assert_close(numbers(fit, "x"), numbers(theirs(df), "x"), 1e-5)
    audit = fit.audit("x", unit=unit, max_share=0.4)
    found = [audit[target] for target in audit if audit[target].n_drop]
    assert found
    for finding in found:
        after = numbers(theirs(df.drop(finding.rows)), "x")
        assert_close(ours(finding), after, 1e-5)
        assert_close(numbers(fit.drop(finding), "x"), after, 1e-5)


@pytest.mark.filterwarnings("ignore:.*singleton")
def test_extreme_corrections_enclose_those_of_every_refit():
    pf, linearmodels = pytest.importorskip("pyfixest"), pytest.importorskip("linearmodels")
    df, rng, checked = panel(3, firms=60, years=4).dropna(), np.random.default_rng(0), 0
    within = linearmodels.PanelOLS.from_formula(
        "y ~ x + EntityEffects", df.set_index(["firm", "year"]), singletons=False
    )
    fits = [
        zr.ols("y ~ x + C(state):c", df, cluster="firm", use_t=True),
        zr.ols("y ~ x + C(state)", df, cov_type="HC1"),
        zr.ols("y ~ x", df, absorb=["firm", "year"], cluster="firm", use_t=True),
        zr.ols("y ~ x", df, absorb="state", cluster="firm"),
        zr.wrap(pf.feols("y ~ x | firm + year", df)),
        zr.wrap(pf.feols("y ~ x | firm", df, vcov="hetero")),
        zr.wrap(within.fit(cov_type="clustered", cluster_entity=True)),
        zr.ols("y ~ x", df, cluster=["firm", "shift"], use_t=True),
        zr.ols("y ~ x", df, absorb="firm", cluster=["firm", "shift"], use_t=True),
        zr.wrap(pf.feols("y ~ x | firm", df, vcov={"CRV1": "firm+shift"})),
        zr.wrap(within.fit(cov_type="clustered", cluster_entity=True, cluster_time=True)),
    ]
    for model in (fit.host.model for fit in fits):
        model = model.expanded() if hasattr(model, "expanded") else model
        covariance, whole = model.covariance, model.whole
        groups = tuple(term.count for term in covariance.terms)
        full = Counts(model.nobs, whole.rank, whole.absorbed, groups, NO_ROWS)
        for size in rng.integers(1, 12, 40):
            dropped = np.sort(rng.choice(model.nobs, size, replace=False))
            left = model.reduce(dropped)
            own = covariance.adjust(model.nobs - size, left.rank, dropped, left.absorbed)
            lost = tuple(term.count - term.remaining(dropped) for term in covariance.terms)
            ends = covariance.convention.extremes(full, Loss(size, whole.rank - left.rank, lost))
            if ends:
                least, most = ends
                assert (np.diff([least.factors, own.factors, most.factors], axis=0) >= 0).all()
                assert least.dof >= own.dof >= most.dof
                checked += 1
    assert checked > 380


def test_small_sample_is_followed_or_refused():
    df = firms(0, gaps=False)
    plain = zr.ols("y ~ x", df, cov_type="HC1", small_sample=False)
    assert plain.bse.x == pytest.approx(smf.ols("y ~ x", df).fit(cov_type="HC0").bse.x)
    for options in ({}, {"cov_type": "HC3"}, {"cov_type": "HAC", "maxlags": 2}):
        with pytest.raises(zr.InputError, match="small_sample"):
            zr.ols("y ~ x", df, small_sample=False, **options)


def test_weights_in_narrow_types():
    df = firms(0, gaps=False).assign(size=1 + np.arange(72) % 7)
    for dtype in ("float32", "int16"):
        results = smf.wls("y ~ x", df, weights=df["size"].astype(dtype)).fit()
        assert zr.audit(results, "x").se == pytest.approx(results.bse.x, rel=1e-9)
    with pytest.raises(zr.InputError, match="int8"):
        zr.wrap(smf.wls("y ~ x", df, weights=df["size"].astype("int8")).fit())
