"""What a reader gets by default: its length, who carries the estimate, and the notes on the fit."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod.families import Binomial

import zamrobust as zr


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(360, 3)), columns=["x", "y", "z"])
    data = data.assign(state=[f"S{at // 12}" for at in data.index], year=data.index % 12)
    data["x"] += data.z
    data["one"] = 1.0 * ((data.state == "S7") & (data.year > 5))
    return data.assign(y=data.y + 0.25 * data.x, people=rng.uniform(1, 2, 360))


@pytest.fixture(scope="module")
def audit(panel):
    return zr.iv("y ~ 1 | x ~ z", panel, cov_type="HC1").audit("x")


def flat(text):
    return " ".join(str(text).split())


def test_an_ordinary_audit_is_short(audit):
    assert len(str(audit).splitlines()) <= 12
    assert len(audit.summary().split()) <= 160 and "\n" not in audit.summary()


def test_a_tables_summary_does_not_grow_with_it(audit):
    few, many = (zr.AuditTable({f"({at})": audit for at in range(n)}).summary() for n in (4, 40))
    assert len(many.split()) == len(few.split()) < 150
    assert "Of 40 results, 40 are significant" in many
    assert f"from {audit['sign'].n_drop} rows" in many


def test_the_largest_share_is_that_of_the_hosts_refits(panel):
    data = panel.iloc[:60].copy()
    data.loc[3, ["x", "y"]] = 9, 30
    without = pd.Series({at: smf.ols("y ~ x", data.drop(at)).fit().params.x for at in data.index})
    audit = zr.ols("y ~ x", data).audit("x", targets="significance")
    squares = (without - audit.estimate) ** 2
    share = squares[3] / squares.sum()
    line = audit.concentration().loc["rows"]
    assert (line.largest, line.flagged, line.largest_share) == (3, True, pytest.approx(share))
    for text in (audit, audit.summary(), audit.to_html()):
        assert f"Without row 3 the estimate is {without[3]:.3f}" in flat(text)
    (record,) = json.loads(audit.to_json())["audits"][0]["concentration"]
    assert record["without_largest"] == pytest.approx(without[3])
    assert audit.to_frame().loc[0, ["largest_share", "concentrated"]].tolist() == [
        line.largest_share,
        True,
    ]


def test_one_treated_state_brings_the_warning_on_clusters(panel):
    fit = zr.ols("y ~ one | state + year", panel, cluster="state")
    audit = fit.audit("one", method="amip")
    assert list(audit.concentration().index) == ["rows", "state"]
    table = zr.AuditTable({"A": audit, "B": fit.audit("one", method="amip", targets="sign")})
    for text in (audit, audit.summary(), audit.to_latex(), table, table.summary()):
        assert "clustered errors are unreliable" in flat(text)
    assert "without S7 it is not identified" in flat(audit)


def test_a_fit_without_a_concentration_prints_and_gives_the_reason(panel):
    def slope(data):
        results = smf.ols("y ~ x", data).fit()
        return results.params.x, results.bse.x

    audit = zr.from_function(slope, panel, max_refits=20).audit(targets="sign")
    assert "largest" not in str(audit) and audit.to_frame().concentrated.isna().all()
    with pytest.raises(zr.UnsupportedModelError, match="max_refits"):
        audit.concentration()


def with_pyfixest(data):
    pf = pytest.importorskip("pyfixest")
    return pf.feols("y ~ x | state + year", data, weights="people", vcov={"CRV1": "state"})


def with_dummies(data):
    model = smf.wls("y ~ x + C(state) + C(year)", data, weights=data.people)
    return model.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(data.state)[0]})


def with_formula(data):
    return zr.ols("y ~ x | state + year", data, weights="people", cluster="state")


@pytest.mark.parametrize("fitted", [with_formula, with_dummies, with_pyfixest])
def test_notes_give_the_errors_weights_and_effects(panel, fitted):
    audit = zr.audit(fitted(panel), "x", data=panel, method="amip")
    for text in (audit.to_latex(), audit.to_html(), audit.to_markdown()):
        assert "Errors clustered by state (30 clusters). Weighted by people." in text
        assert "for state and year." in text
    assert json.loads(audit.to_json())["audits"][0]["covariance"]["clusters"][0]["count"] == 30


@pytest.mark.parametrize(
    ("scale", "columns", "note"),
    [
        (1, {"thousands": 1e-3, "people": 1}, "Weighted by people."),
        (2, {"people": 1}, "Weights proportional to people."),
        (2, {"thousands": 1e-3, "people": 1}, "Weighted."),
        (1, {"adults": 1, "people": 1}, "Weighted."),
    ],
)
def test_notes_name_the_weights_only_where_that_is_certain(panel, scale, columns, note):
    data = panel[["x", "y"]].assign(**{name: by * panel.people for name, by in columns.items()})
    results = smf.wls("y ~ x", data, weights=scale * panel.people).fit()
    assert note in zr.audit(results, "x", method="amip").to_markdown()


@pytest.mark.parametrize(
    ("columns", "note"),
    [
        (["area", "fips", "state"], "Errors clustered by state (30"),
        (["area", "fips"], "Errors clustered by fips (30"),
        (["area"], "Clustered errors (30"),
        (["capital", "state"], "Clustered errors (30"),
    ],
)
def test_notes_name_the_clusters_only_where_that_is_certain(panel, columns, note):
    codes = pd.factorize(panel.state)[0]
    data = panel.assign(area=np.sqrt(codes + 2), fips=codes + 10, capital=panel.state + " City")
    model = smf.ols("y ~ x", data[["x", "y", *columns]])
    results = model.fit(cov_type="cluster", cov_kwds={"groups": codes})
    assert note in zr.audit(results, "x", method="amip").to_markdown()


@pytest.mark.parametrize(
    ("terms", "note"),
    [
        ("factor(year) + state", "errors. Dummies for year and state."),
        ("C(np.round(z))", "errors. Significance"),
    ],
)
def test_notes_name_the_dummies_of_plain_columns(panel, terms, note):
    assert note in zr.ols(f"y ~ x + {terms}", panel).audit("x", method="amip").to_markdown()


def test_a_binomials_trials_are_not_called_weights(panel):
    data = panel.assign(won=panel.year % 4 + 1, trials=panel.year + 6).eval("lost = trials - won")
    results = smf.glm("won + lost ~ x", data, family=Binomial()).fit()
    assert "Weighted" not in zr.audit(results, "x", method="amip").to_markdown()


def test_notes_use_the_names_that_pyfixest_keeps(panel):
    twins = pd.concat([panel.add_suffix("_copy"), panel], axis=1)
    text = zr.audit(with_pyfixest(twins), "x", data=twins, method="amip").to_markdown()
    assert "Weighted by people. Fixed effects for state and year." in text


def test_few_groups_of_a_logit_have_the_shares_of_the_hosts_refits(panel):
    data = panel.assign(won=1 * (panel.y > 0), region=np.digitize(panel.z, [-1.5, -1, 0, 0.3]))
    results = smf.logit("won ~ x + z", data).fit(disp=0)
    refits = [smf.logit("won ~ x + z", data[data.region != at]).fit(disp=0) for at in range(5)]
    squares = np.square([refit.params.x - results.params.x for refit in refits])
    by_region = zr.audit(results, "x", unit="region", method="amip").concentration()
    assert by_region.largest_share["region"] == pytest.approx(squares.max() / squares.sum())
    assert "row holds about" in flat(zr.audit(results, "x", method="amip"))


def test_a_tables_notes_name_every_flagged_audit(panel, audit):
    flagged = zr.ols("y ~ one | state + year", panel, cluster="state").audit("one", method="amip")
    table = zr.AuditTable(dict.fromkeys("ABCD", flagged) | {"E": audit})
    assert "carry the estimate in A, B, C and D." in table.to_markdown()
    assert "carry the estimate in 4 results." in table.summary()


def test_notes_set_apart_only_the_fits_that_differ(panel):
    fits = {name: zr.ols("y ~ x", panel, cov_type="HC1") for name in "AB"}
    table = zr.audit_many(fits | {"C": with_formula(panel)}, "x", method="amip")
    notes = "(30 clusters) in C; otherwise HC1 errors. Weighted by people in C."
    assert notes in table.to_latex()


def test_a_confirmed_set_beyond_the_limit_is_reported(panel):
    panel = panel.assign(y=panel.y - 0.12 * panel.x)
    audit = zr.ols("y ~ x", panel).audit("x", targets="sign", max_share=0.01)
    beyond = audit.beyond_limit["sign"]
    assert audit["sign"].n_drop is None and beyond.n_drop > audit.limit
    assert smf.ols("y ~ x", panel.drop(beyond.rows)).fit().params.x < 0 < audit.estimate
    assert f"{beyond.n_drop} rows do it, beyond the limit of 3" in flat(audit)
    for text in (audit, audit.summary(), audit.to_latex(), zr.AuditTable({"A": audit})):
        assert "may exist" not in flat(text) and "not found" not in flat(text).lower()
    assert audit.to_frame().beyond_limit_n_drop.tolist() == [beyond.n_drop]
    record = json.loads(audit.to_json())["audits"][0]["findings"][0]
    assert record["n_drop"] is None and record["beyond_limit"]["rows"] == list(beyond.rows)


def test_the_frame_tells_losing_significance_from_gaining_it(panel):
    results = smf.ols("y ~ x + year", panel).fit()
    frame = zr.audit(results, ["x", "year"], targets="significance", method="amip").to_frame()
    assert frame.significant.tolist() == list(results.pvalues[1:] < 0.05) == [True, False]
