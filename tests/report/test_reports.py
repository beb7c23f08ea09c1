"""What the reports of real audits say."""

import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from support.recipes import case

import zamrobust as zr
from zamrobust.report import number_formats

NAME = "a_b & 5% <i>$"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"t": np.arange(120) % 2, "x": rng.normal(size=120)})
    return frame.assign(
        y=0.25 * frame.t + 0.3 * frame.x + rng.normal(size=120),
        village=np.arange(120) // 6,
        kind=pd.Categorical(rng.choice(["a", "b", None], 120)),
    )


@pytest.fixture(scope="module")
def audit(data):
    return zr.ols("y ~ t", data).audit("t", max_share=0.4)


def with_sign(audit, **fields):
    """The audit, with only its sign's finding, and that one altered."""
    findings = {"sign": replace(audit["sign"], **fields)}
    settings = replace(audit.settings, targets=("sign",))
    result = replace(audit.result, findings=findings, settings=settings)
    return zr.Audit(replace(audit._subject, result=result))


def flat(text):
    return " ".join(str(text).split())


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_frame_holds_the_hosts_own_refits(audit, data):
    frame = audit.to_frame().set_index("target")
    assert list(frame.index) == ["sign", "significance", "both"]
    for target, row in frame.iterrows():
        for prefix, dropped in (("", audit[target]), ("amip_", audit[target].amip)):
            refit = smf.ols("y ~ t", data.drop(dropped.rows)).fit()
            names = [f"{prefix}refit_{name}" for name in ("estimate", "se", "ci_low", "ci_high")]
            expected = [refit.params["t"], refit.bse["t"], *refit.conf_int().loc["t"]]
            assert list(row[names]) == pytest.approx(expected)
            assert row[f"{prefix}n_drop"] == len(data) - refit.nobs
            assert row[f"{prefix}share"] == pytest.approx(1 - refit.nobs / len(data))


def test_csv_reads_back(audit):
    table = zr.AuditTable({"=1+1": audit, NAME: audit})
    back = pd.read_csv(io.StringIO(table.to_csv()))
    assert list(back.label) == ["'=1+1"] * 3 + [NAME] * 3
    assert back.refit_estimate.min() < 0
    np.testing.assert_allclose(back.refit_estimate, table.to_frame().refit_estimate)


@pytest.mark.parametrize(
    ("index", "plain"),
    [
        (pd.Index(np.arange(120, dtype="uint8")[::-1]), int),
        (pd.date_range("2020-01-01", periods=120, tz="UTC"), pd.Timestamp.isoformat),
        (pd.period_range("2020-01", periods=120, freq="M"), str),
        (pd.interval_range(0, 120), str),
        (pd.MultiIndex.from_product([["a", "b"], range(60)]), lambda pair: [pair[0], int(pair[1])]),
        (pd.Index([np.nan] * 120), lambda _: None),
        (pd.Index([np.inf] * 120), lambda _: "Infinity"),
    ],
)
def test_json_is_strict_for_any_index(data, index, plain):
    audit = zr.ols("y ~ t", data.set_axis(index)).audit("t", targets="sign")
    document = strict(audit.to_json())
    finding = document["audits"][0]["findings"][0]
    assert document["format_version"] == 1
    assert finding["positions"] == audit["sign"].positions.tolist() != []
    assert finding["rows"] == [plain(index[at]) for at in finding["positions"]]


@pytest.mark.parametrize(
    ("n_drop", "bound", "in_table", "in_summary"),
    [
        (9, 9, "9 rows do it, and no fewer can", "proved that no fewer can"),
        (555, 78, "555 rows do it, and at least 78 are needed", "at least 78 are needed"),
        (9, 1, "9 rows do it; nothing was proved", "Nothing was proved"),
        (None, 1, "no set of up to 48 rows, and nothing was proved", "may still exist"),
        (None, 60, "up to 48 rows; at least 60 are needed, and a larger set may", "may exist"),
        (None, 30, "up to 48 rows; at least 30 are needed, and such a set may", "may exist"),
        (None, 120, "no set of rows can", "no set of rows can"),
    ],
)
def test_the_bracket_is_stated(audit, n_drop, bound, in_table, in_summary):
    altered = with_sign(audit, n_drop=n_drop, lower_bound=bound)
    assert in_table in flat(altered) and in_summary in altered.summary()
    assert "robust" not in (flat(altered) + altered.summary()).replace("not mean robust", "")


def test_not_found_says_how_far_the_search_went(data):
    sturdy = data.assign(y=data.y + 5 * data.t)
    audit = zr.ols("y ~ t", sturdy).audit("t", targets="both", max_share=0.025)
    table = zr.AuditTable({"one": audit})
    assert all("up to 3 rows" in flat(text) for text in (audit, table.summary()))
    assert "up to 2.5% of the sample" in flat(table)
    assert audit.to_frame().n_drop.isna().all()
    assert strict(audit.to_json())["audits"][0]["findings"][0]["n_drop"] is None
    with pytest.raises(zr.InputError, match="up to 3 rows"):
        audit.dropped_rows("both")


def test_the_approximation_alone_claims_no_search(data):
    audit = zr.ols("y ~ t", data).audit("t", method="amip", max_share=0.01)
    for text in map(flat, (audit, audit.summary(), zr.AuditTable({"one": audit}))):
        assert "no search was made" in text and "search found" not in text


def test_a_missed_refit_is_reported(audit):
    assert "miss" not in str(with_sign(audit)) + with_sign(audit).summary()
    missed = with_sign(audit, amip=replace(audit["sign"].amip, achieved=False))
    assert "(miss)" in str(missed) and "misses the target" in missed.summary()
    failed = with_sign(audit, amip=replace(missed["sign"].amip, estimate=None, se=None))
    assert (
        "no fit" in failed.to_text(columns="amip_estimate")
        and "cannot be fitted" in failed.summary()
    )


def test_groups_are_counted(data):
    audit = zr.ols("y ~ t", data).audit("t", unit="village", targets="significance")
    size = audit["significance"].n_drop
    assert "Groups" in str(audit) and "120 rows in 20 groups of village" in flat(audit)
    assert f"Dropping {size} group" in audit.summary()
    assert f"with {6 * size} rows" in audit.summary()
    assert len(strict(audit.to_json())["audits"][0]["findings"][0]["groups"]) == size


def test_a_collapsed_first_stage_is_visible():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=["y", "d", "z"])
    data.loc[0] = [12.0, 12.0, 12.0]
    data.loc[1:, "y"] -= np.sign(data[1:].d.cov(data.z)) * data.z[1:]
    audit = zr.iv("y ~ [d ~ z]", data).audit("d", targets="sign")
    before, after = (
        smf.ols("d ~ z", part).fit().fvalue for part in (data, data.drop(audit["sign"].rows))
    )
    assert before > 10 > after
    assert f"{before:.1f}" in str(audit) and f"{after:.2f}!" in str(audit)
    said = (f"F = {before:.1f}", f"F = {after:.2f}", "the first stage has collapsed")
    assert all(words in audit.summary() for words in said)


def test_sentences_name_the_side_of_the_null(data):
    summary = zr.ols("y ~ t", data).audit("t", null=0.9, level=0.9).summary()
    assert "against 0.9, at the 10% level" in summary
    assert "makes it above 0.9" in summary and "significantly below 0.9" in summary


@given(st.floats(-1e12, 1e12), st.sampled_from([1e-12, 1.0, 1e12]), st.sampled_from([0.0, 0.5]))
def test_a_number_keeps_its_side_of_the_null(audit, value, scale, null):
    scaled = replace(
        audit.result,
        estimate=audit.estimate * scale,
        se=audit.se * scale,
        settings=replace(audit.settings, null=null),
    )
    shown = float(number_formats.number(scaled, value).replace(",", ""))
    assert np.sign(shown - null) == np.sign(value - null)
    assert shown == pytest.approx(value, rel=0.06, abs=scaled.se / 10)


def test_every_format_of_many_audits(data):
    table = zr.ols("y ~ t + x", data).audit(["t", "x", "t - x"])
    assert list(table.to_frame().param.unique()) == list(table)
    table = zr.AuditTable({NAME * 9: table["t"], **table})
    assert repr(table) == str(table) == table.to_text() and table.to_text().isascii()
    assert max(map(len, f"{table}\n{table.summary()!r}".splitlines())) <= 100
    fit = number_formats.estimate_with_se(table["x"], table["x"]).split()[0]
    assert all(fit in text for text in (table.to_markdown(), table.to_latex(), table.to_html()))
    assert "<i>" not in table._repr_html_() + table.summary()._repr_html_()
    assert NAME in table.summary()


def test_dropped_rows_beside_the_rest(data):
    data = data.assign(y=data.y.mask(data.index < 5)).set_axis(np.arange(120) // 2)
    audit = zr.ols("y ~ t", data).audit("t")
    fitted = data.dropna(subset="y").reset_index(drop=True)
    positions = audit["sign"].positions
    frame = audit.dropped_rows("sign", ["y", "kind"])
    for side, rows in {"dropped": fitted.iloc[positions], "rest": fitted.drop(positions)}.items():
        assert frame[side]["rows", "count"] == len(rows)
        assert frame[side]["y", "mean"] == pytest.approx(rows.y.mean())
        assert frame[side]["y", "max"] == rows.y.max()
        assert frame[side]["kind", "share = a"] == pytest.approx((rows.kind == "a").mean())
        assert frame[side]["kind", "share missing"] == pytest.approx(rows.kind.isna().mean())
    assert list(audit.dropped_rows().index.unique("variable")) == ["rows", "y", "t"]
    with pytest.raises(zr.InputError, match="'kind'"):
        audit.dropped_rows("sign", "kinds")


def test_mexico_reads_as_published(shared):
    mexico = case("microcredit/Mexico")
    audit = zr.ols(mexico.formula, mexico.data).audit("treatment")
    assert "-4.549 (5.879)" in str(audit)
    assert "15 7.030 (2.550)" in flat(audit.to_text(columns=["amip_n_drop", "amip_estimate"]))
    assert "Dropping 9 rows (0.054%) makes it significantly positive" in audit.summary()


def test_tables_do_not_import_matplotlib():
    code = "import sys, zamrobust.api.audits; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
