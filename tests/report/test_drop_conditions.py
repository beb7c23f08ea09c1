"""The conditions that `to_code` writes select the set, when they are run."""

import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import zamrobust as zr
from zamrobust.question.selection import select
from zamrobust.report.drop_conditions import condition
from zamrobust.sample import Sample

AWKWARD = ['"); quit(status=3) #', "007", "7", "a\\", "$macro `x'", "São 🙂", "two\nlines", "a|b"]


@pytest.fixture(scope="module")
def data():
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(160, 2)), columns=["x", "y"])
    return frame.assign(
        y=frame.y + 0.1 * frame.x,
        hhid=100_000 * frame.index,
        firm=np.tile(AWKWARD, 20),
        year=frame.index // 8,
        **{"an `id`": [f"{AWKWARD[at % 8]}{at // 8}" for at in range(160)]},
    )


@pytest.fixture(scope="module")
def cases(data):
    fit = zr.ols("y ~ x", data)
    rows = fit.audit("x", targets="both", max_share=0.5)
    groups = fit.audit("x", unit="firm", targets="sign", max_share=0.8)
    return [(rows, "hhid"), (rows, "an `id`"), (rows, ["firm", "year"]), (groups, None)]


def stata(code, frame):
    """Runs the few functions of Stata's that the conditions use, within its limits."""
    bare = re.sub(r'"[^"]*"', "S", code)
    assert not re.search(r"[$`\\\n]", code)
    assert bare.count("S") <= 512 and len(re.findall(r"\b\d+\b", bare)) <= 300

    def inlist(column, *values):
        assert len(values) <= (9 if isinstance(values[0], str) else 249)
        return column.isin(values)

    functions = {
        "inlist": inlist,
        "char": chr,
        "strpos": lambda text, column: column.map(text.__contains__),
        "strofreal": lambda column, _: column.map("{:.0f}".format),
    }
    return eval(f"~{code[1:]}", functions, dict(frame.items()))


def test_python_conditions_give_the_refit(data, cases):
    for audit, ids in [*cases, (cases[0][0], None)]:
        finding = audit[next(iter(audit))]
        kept = data[eval(audit.to_code(None, "python", id=ids), {"df": data})]
        assert list(data.index.difference(kept.index)) == sorted(finding.rows)
        assert smf.ols("y ~ x", kept).fit().params.x == pytest.approx(finding.estimate)


def test_r_conditions_give_the_refit(data, cases, tmp_path):
    if not shutil.which("Rscript") and not os.environ.get("ZAMROBUST_REQUIRE_SHARED"):
        pytest.skip("Rscript is not installed")
    data.to_csv(tmp_path / "data.csv", index=False)
    lines = ['d <- read.csv("data.csv", check.names = FALSE, encoding = "UTF-8")']
    for audit, ids in cases:
        lines.append(f"m <- lm(y ~ x, d, subset = {audit.to_code(None, 'r', id=ids)})")
        lines.append('cat(sprintf("%.12f %d\\n", coef(m)[2], nobs(m)))')
    (tmp_path / "run.R").write_text("\n".join(lines))
    done = subprocess.run(["Rscript", "run.R"], cwd=tmp_path, capture_output=True, check=True)
    findings = [audit[next(iter(audit))] for audit, _ in cases]
    expected = [[one.estimate, len(data) - len(one.rows)] for one in findings]
    np.testing.assert_allclose(np.loadtxt(io.BytesIO(done.stdout)), expected, atol=1e-10)


@pytest.mark.parametrize("size", [1, 10, 250, 301, 900])
@pytest.mark.parametrize("ids", ["number", "text", ["wave", "person"]], ids=str)
def test_stata_conditions_keep_within_its_limits(size, ids):
    at = np.arange(1_000)
    frame = pd.DataFrame({"number": at * 11.0, "text": [f"0|{one}" for one in at]})
    frame = frame.assign(wave=at % 4, person=at // 4)
    dropped = np.sort(np.random.default_rng(size).permutation(at)[:size])
    code = condition(select([(Sample(frame.index, frame), dropped)], ids), "stata", "df")
    assert list(np.flatnonzero(~stata(code, frame))) == list(dropped)


@settings(max_examples=40)
@given(st.lists(st.text(st.characters(min_codepoint=1, codec="utf-8")), min_size=2, unique=True))
def test_any_text_stays_text(ids):
    frame = pd.DataFrame({"id": ids})
    clauses, expected = select([(Sample(frame.index, frame), np.arange(1))], "id"), frame.index > 0
    assert (eval(condition(clauses, "python", "df"), {"df": frame}) == expected).all()
    assert (stata(condition(clauses, "stata", "df"), frame) == expected).all()


def test_ids_that_would_select_other_rows_are_refused(data):
    extra = {"gap": np.nan, "huge": 2**60 + data.index, "day": pd.date_range("2020", periods=160)}
    audit = zr.ols("y ~ x", data.assign(**extra)).audit("x", targets="sign")
    for language, ids, message in [
        ("r", "year", "would also drop"),
        ("python", "gap", "is missing for"),
        ("stata", None, "has no index"),
        ("stata", "an `id`", "name of a Stata variable"),
        ("r", "huge", "exactly"),
        ("r", "day", "text or finite numbers"),
        ("sas", "hhid", "no code for"),
        ("r", data.hhid, "names of the id columns"),
    ]:
        with pytest.raises(zr.InputError, match=message):
            audit.to_code("sign", language, id=ids)
    with pytest.raises(zr.InputError, match="Python variable"):
        audit.to_code("sign", "python", frame="exit()")
    with pytest.raises(zr.InputError, match="no set to drop"):
        zr.ols("y ~ x", data).audit("x", max_share=0.01).to_code("both", "python")


def test_csv_lists_the_rows(data, cases):
    (rows, _), (groups, _) = cases[0], cases[-1]
    text = zr.AuditTable({"rows": rows, "firms": groups}).to_csv(rows=True)
    lines = pd.read_csv(io.StringIO(text), dtype={"group": str}).set_index("label")
    assert list(lines.row["rows"]) == list(rows["both"].rows)
    assert list(lines.group["firms"]) == list(data.firm[groups["sign"].rows])
    panel = zr.ols("y ~ x", data.set_index(["year", "hhid"])).audit("x", targets="sign")
    lines = pd.read_csv(io.StringIO(panel.to_csv(rows=True)))
    assert list(zip(lines.row_year, lines.row_hhid, strict=True)) == list(panel["sign"].rows)


def test_json_says_what_was_audited(data):
    def record(fit, **options):
        return json.loads(fit.audit("x", method="amip", **options).to_json())["audits"][0]

    def fitted(frame, **options):
        return zr.ols("y ~ x | firm", frame, **{"cluster": "year"} | options)

    first = record(fitted(data), name="Slope")
    assert (first["formula"], first["expression"], first["param"]) == ("y ~ x | firm", "x", "Slope")
    assert first["covariance"] == {"type": "cluster", "clusters": [{"name": "year", "count": 20}]}
    incomplete = pd.concat([data.assign(unused=1), data[:3].assign(y=np.nan)], ignore_index=True)
    assert record(fitted(incomplete))["sample_hash"] == first["sample_hash"]
    others = [
        fitted(data.assign(y=data.y + 1e-9 * (data.index == 5))),
        fitted(data, weights=data.year + 1),
        fitted(data, cluster="firm"),
        fitted(data).drop([0]),
    ]
    assert len({first["sample_hash"], *(record(fit)["sample_hash"] for fit in others)}) == 5
    logit = smf.logit("I(1 * (y > 0)) ~ x", data).fit(disp=0, cov_type="HC0")
    for fit, kind in ((zr.wrap(logit), "HC0"), (zr.huber("y ~ x", data), "H1")):
        assert record(fit)["covariance"]["type"] == kind and record(fit)["formula"][-3:] == "~ x"
