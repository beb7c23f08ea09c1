"""A Dask frame gives the answers of the same rows in memory. These tests need no cluster."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.partitioned import MODELS, assert_same_audit, assert_same_fit, households, split
from support.recipes import case

import zamrobust as zr
from zamrobust.formula import quantiles
from zamrobust.models.base import ScoreMix
from zamrobust.partitioned import block_table, dask_host, dask_model, open_parquet

DATA = households(600)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


@pytest.mark.parametrize("name", MODELS)
def test_fit_and_audit_match_memory(name):
    fit, formula, param, options = MODELS[name]
    ours, theirs = fit(formula, split(DATA), **options), fit(formula, DATA, **options)
    assert_same_fit(ours, theirs)
    audit = ours.audit(param)
    assert_same_audit(audit, theirs)
    found = audit["sign"]
    refit = ours.drop(found)
    assert_same_fit(refit, fit(formula, DATA.drop(found.rows.get_level_values("row")), **options))
    assert (refit.params[param], refit.bse[param]) == pytest.approx((found.estimate, found.se))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("held_entries", [block_table.MOST_HELD_ENTRIES, 100])
def test_solutions_match_memory_whether_or_not_rows_are_fetched(name, held_entries, monkeypatch):
    monkeypatch.setattr(block_table, "MOST_HELD_ENTRIES", held_entries)
    monkeypatch.setattr(quantiles, "_LANDMARKS", 20)
    monkeypatch.setattr(dask_model, "_FEWEST_LEADERS", 1)
    fit, formula, param, options = MODELS[name]
    hosts = [fit(formula, data, **options).host for data in (split(DATA), DATA)]
    contrast = np.array([float(name == param) for name in hosts[0].names])
    # The first 160 rows hold whole clusters, a whole partition and all of one region.
    for dropped in (np.arange(0), np.array([3, 200, 500]), np.arange(160)):
        ours, theirs = (host.model.estimand(contrast).solve(dropped) for host in hosts)
        for field in ("estimate", "variance", "dof", "curvature", "first_stage"):
            assert (getattr(ours, field) or 0) == pytest.approx(getattr(theirs, field) or 0, 1e-9)
        mix, rows = ScoreMix(1, 3, 0.5), np.arange(540, 0, -7)
        for own, other in zip(ours.leading(mix, 40), theirs.leading(mix, 40), strict=True):
            np.testing.assert_allclose(own, other, rtol=1e-8)
        seen = np.isfinite(theirs.leverage(rows))
        effects = np.array([ours.effects(rows, True), theirs.effects(rows, True)])
        np.testing.assert_allclose(effects[0][:, seen], effects[1][:, seen], rtol=1e-7, atol=1e-13)
        assert np.isinf(effects[0][3, ~seen]).all()


@pytest.mark.parametrize(
    "terms",
    [
        "center(x) + standardize(age, ddof=1) + I(center(x) ** 2)",
        "center(np.log(center(age) + 100)):region",
        "bs(age, df=6) + bs(x, df=4, degree=2)",
        "bs(age, knots=[30, 50], lower_bound=0, upper_bound=100)",
        "center(gappy) + bs(gappy, df=4, degree=1):treat + region",
        "I(-age^2) + I(x * age^2) + center(gappy):standardize(x)",
        "gappy + C(region, Treatment('north')) * x",
        "C(region, Sum) + C(age // 20) + C(village % 3, levels=[2, 0, 1])",
        "I(abs(gappy) > 1) + I(owner + (x > 0)) + np.where(gappy > 0, x, 0)",
        "0 + region + I(x > 0) + Q('odd name')",
        "ordered + I(ordered > 'mid'):x + owner + C(rooms)",
        "np.where(age > cutoff, x, 0) + gappy.fillna(0) + region.isin(['east', 'west'])",
        "pd.cut(age, [0, 30, 60, 100]) + C(day.dt.month) + region.str.startswith('n')",
    ],
)
def test_terms_agree_across_partitions(terms):
    cutoff = 40  # noqa: F841
    formula = f"y ~ treat + {terms}"
    assert_same_fit(zr.ols(formula, split(DATA)), zr.ols(formula, DATA))


@pytest.mark.parametrize("site", ["Ethiopia", "Mexico"])
def test_the_search_reaches_the_proven_minima(shared, site):
    formula, data, param, _ = case(f"microcredit/{site}")
    ours, theirs = (zr.ols(formula, it).audit(param) for it in (split(data, (900, 2000)), data))
    assert [ours[it].n_drop for it in ours] == [theirs[it].lower_bound for it in theirs]


@pytest.mark.parametrize(
    "terms",
    [
        "region.str.upper() + region.str.len()",
        "region.str.contains('th', na=False)",
        "region.str.strip().str.startswith('n')",
        "bs(gappy, df=4) + center(gappy):x",
        "C(day.dt.month)",
    ],
)
def test_a_partition_that_is_all_missing(terms):
    parts = [DATA[:100].assign(region=None, gappy=None, day=None), DATA[100:]]
    data = dd.from_map(lambda part: part, parts, meta=DATA[:0], enforce_metadata=False)
    whole = DATA.assign(**DATA[100:][["region", "gappy", "day"]])
    ours, theirs = (zr.ols(f"y ~ treat + {terms}", it) for it in (data, whole))
    assert ours.nobs == theirs.nobs
    assert ours.bse["treat"] == pytest.approx(theirs.bse["treat"])


def test_partitions_may_differ_in_their_types():
    parts = [DATA[:100].copy(), DATA[100:300].copy(), DATA[300:].copy()]
    parts[0]["region"] = None
    parts[1]["owner"] = parts[1]["owner"].fillna(False).astype(bool)
    parts[2]["village"] = parts[2]["village"].astype(float)
    data = dd.from_map(lambda part: part, parts, meta=DATA[:0], enforce_metadata=False)
    formula, whole = "y ~ treat + region + owner", pd.concat(parts)
    assert_same_fit(*(zr.ols(formula, it, cluster="village") for it in (data, whole)))


def test_unknown_categories_are_learnt():
    data = split(DATA).astype({"region": "category", "village": "category"})
    assert not data["region"].cat.known
    whole = DATA.astype({"region": "category"})
    assert_same_fit(*(zr.ols("y ~ treat + region", it, cluster="village") for it in (data, whole)))


def test_a_parquet_folder_split_by_a_column(tmp_path):
    frame = DATA.dropna(subset="region").assign(hamlet=lambda it: "v" + it["village"].astype(str))
    frame.to_parquet(tmp_path, partition_cols=["region"], index=False)
    formula = "y ~ treat + region + ordered + owner"
    with open_parquet(tmp_path) as data:
        fit = zr.ols(formula, data, cluster="hamlet")
        found = fit.audit("treat", targets="sign")["sign"]
        rows = fit.lookup(found)
    assert_same_fit(fit, zr.ols(formula, frame, cluster="hamlet"))
    refit = zr.ols(formula, frame[~frame["x"].isin(rows["x"])], cluster="hamlet")
    assert (refit.params["treat"], refit.bse["treat"]) == pytest.approx((found.estimate, found.se))


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.lists(st.integers(0, 300), max_size=5), st.booleans())
def test_quantiles_are_exact(seed, cuts, tied):
    rng = np.random.default_rng(seed)
    values = rng.integers(5, size=300) if tied else np.sort(rng.standard_cauchy(300))
    parts = np.split(values, sorted(cuts))
    shares = np.append([0, 1], rng.random(4))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantiles, "_LANDMARKS", 6)
        found = quantiles.quantiles(lambda function: list(map(function, parts)), shares)
    np.testing.assert_allclose(found, np.quantile(values, shares), rtol=1e-12)


def test_a_raw_year_with_its_square_keeps_its_accuracy():
    frame = DATA.assign(year=DATA["age"] // 5 + 2000.0)
    raw = zr.ols("y ~ treat + year + I(year**2)", split(frame), cov_type="HC1")
    centred = zr.ols("y ~ treat + center(year) + I(center(year)**2)", frame, cov_type="HC1")
    assert raw.params.iloc[-1] == pytest.approx(centred.params.iloc[-1], rel=1e-8)
    assert raw.bse.iloc[-1] == pytest.approx(centred.bse.iloc[-1], rel=1e-8)


def test_dropping_a_whole_level_drops_its_column():
    formula, options = "y ~ treat + region", {"cluster": "village"}
    fit = zr.ols(formula, split(DATA), **options)
    labels = fit.host.sample.labels[np.arange(fit.nobs)]
    region = DATA["region"].iloc[labels.get_level_values("row")].to_numpy()
    for level in ("east", "west"):
        fit = fit.drop(labels[region == level])
        left = DATA[~DATA["region"].isin({"east", level})]
        assert_same_fit(fit, zr.ols(formula, left, **options))


def test_rows_are_named_by_number_although_labels_repeat():
    data = split(DATA).reset_index(drop=True)
    fit = zr.ols("y ~ treat + gappy", data)
    found = fit.audit("treat", targets="both")["both"]
    numbers = found.rows.get_level_values("row")
    whole = data.compute()
    assert not whole.index.is_unique
    assert list(found.rows.get_level_values("label")) == list(whole.index[numbers])
    pd.testing.assert_frame_equal(fit.lookup(found), whole.iloc[numbers].set_axis(found.rows))
    refit = zr.ols("y ~ treat + gappy", DATA.drop(numbers))
    assert refit.params["treat"] == pytest.approx(found.estimate)
    with pytest.raises(zr.InputError, match="not in this fit"):
        fit.drop(found).drop(found)
    with pytest.raises(zr.InputError, match="Labels can repeat"):
        fit.drop([3])


def test_reports_and_the_approximation_work():
    ours, theirs = (zr.ols("y ~ treat + x", it, cluster="village") for it in (split(DATA), DATA))
    audit = ours.audit("treat", method="amip")
    assert str(audit["sign"].amip.n_drop) in str(audit)
    assert "treat" in audit.summary() and '"rows"' in audit.to_json()
    assert ours.summary().tables[1].data == theirs.summary().tables[1].data
    assert ["No.", "Clusters:", "50"] in [line.split() for line in str(ours.summary()).splitlines()]
    amips = [fit.influence("treat").amip(0.02, "ci_low") for fit in (ours, theirs)]
    assert amips[0] == pytest.approx(amips[1])
    path = audit.path(sizes=[5]).set_index(["direction", "n_drop"]).loc["decrease", 5]
    labels = ours.host.sample.labels[path["positions"]]
    assert ours.drop(labels).params["treat"] == pytest.approx(path["estimate"])


def test_data_that_change_between_passes_are_refused(monkeypatch):
    parts = [DATA[:300], DATA[300:]]
    data = dd.from_map(lambda at: parts[at], range(2), meta=DATA[:0])
    held = zr.ols("y ~ treat", data)
    monkeypatch.setattr(dask_host, "_MOST_LOCAL_ENTRIES", 0)
    streamed = zr.ols("y ~ treat", data)
    found = streamed.audit("treat", targets="both", method="amip")["both"].amip
    parts[:] = [part[::-1] for part in parts]
    with pytest.raises(zr.InputError, match="read again"):
        streamed.audit("treat")
    assert held.audit("treat", targets="both", method="amip")["both"].amip.rows.equals(found.rows)
    with pytest.raises(zr.InputError, match="read again"):
        held.lookup(found)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / np.std(x))",
        "x.shift()",
        "x.rank()",
        "np.cumsum(x)",
        "np.add.accumulate(x)",
        "I(x[::-1])",
        "I(x / len(x))",
        "pd.qcut(x, 4)",
        "pd.cut(x, 4)",
        "pd.cut(x, bins=4)",
        "age.isin(village)",
        "gappy.fillna(0, limit=1)",
        "gappy.fillna(gappy.median())",
        "center(x - x.min())",
        "C(region, levels=region.unique())",
        "demean(x)",
        "outside",
        "I(x * outside)",
        "cr(x, df=3)",
    ],
)
def test_terms_that_are_not_row_wise_are_refused(term):
    demean, outside = (lambda values: values - values.mean()), np.arange(600)  # noqa: F841
    with pytest.raises(zr.UnsupportedModelError, match="Dask frame"):
        zr.ols(f"y ~ {term}", split(DATA))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("absorb", lambda data: zr.ols("y ~ x", data, absorb="village")),
        ("HAC", lambda data: zr.ols("y ~ x", data, cov_type="HAC", maxlags=2)),
        ("HC3", lambda data: zr.ols("y ~ x", data, cov_type="hc3")),
        ("Two-way", lambda data: zr.ols("y ~ x", data, cluster=["village", "region"])),
        ("weights", lambda data: zr.ols("y ~ x", data, weights=data["w"])),
        ("huber", lambda data: zr.huber("y ~ x", data)),
        ("unit", lambda data: zr.ols("y ~ x", data).audit("x", unit="village")),
        ("certify", lambda data: zr.ols("y ~ x", data).audit("x", certify=True)),
        ("scores", lambda data: zr.ols("y ~ x", data).influence("x").scores),
        ("resid", lambda data: zr.ols("y ~ x", data).resid),
    ],
)
def test_the_rest_is_refused_by_name(name, call):
    with pytest.raises(zr.UnsupportedModelError, match=name):
        call(split(DATA))


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ traet", {}, {}, "Did you mean 'treat'"),
        ("y ~ x", {}, {"cluster": "vilage"}, "Did you mean 'village'"),
        ("y ~ x", {"w": -1.0}, {"weights": "w"}, "not negative"),
        ("y ~ x", {"w": 0.0}, {"weights": "w"}, "every weight"),
        ("y ~ x", {"village": 1}, {"cluster": "village"}, "two clusters"),
        ("y ~ x", {"x": np.inf}, {}, "'x' has infinite"),
        ("y ~ x", {"x": np.nan}, {}, "No row is complete"),
        ("y ~ center(x)", {"x": np.nan}, {}, "missing"),
        ("y ~ x", {"x": DATA["x"].astype(str)}, {}, "numbers stored as text"),
        ("y ~ day", {}, {}, "holds dates"),
        ("region ~ x", {}, {}, "must be numeric"),
        ("factor(y > 0) ~ x", {}, {}, "not a number"),
        ("y ~ np.log(region)", {}, {}, "cannot be evaluated"),
        ("y ~ C(region, levels=['east'])", {}, {}, "not a level"),
    ],
)
def test_bad_input_names_its_cause(formula, change, options, message):
    with pytest.raises(zr.ZamrobustError, match=message):
        zr.ols(formula, split(DATA.assign(**change)), **options)


def test_a_power_of_large_integers_does_not_wrap_around():
    data = DATA.assign(sales=np.arange(len(DATA)) * 10**7, g=np.arange(len(DATA)) % 3)
    formula = "y ~ I(sales ** 2 / 1e19) + C(g) + I(g * sales / 1e9)"
    expected = zr.ols(formula, data.astype({"sales": float})).params
    pd.testing.assert_series_equal(zr.ols(formula, split(data)).params, expected)


def test_a_frame_without_rows_is_refused():
    with pytest.raises(zr.InputError, match="no rows"):
        zr.ols("y ~ x", split(DATA[:0]))
