"""p-values, the choice of columns, names, and sentences and notes that are said once."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import zamrobust as zr
from zamrobust.report import number_formats


@pytest.fixture(scope="module")
def data():
    frame = pd.DataFrame(np.random.default_rng(5).normal(size=(240, 3)), columns=["x", "y", "z"])
    frame["x"] += 0.5 * frame.z
    return frame.assign(y=frame.y + 0.2 * frame.x, g=frame.index // 20)


@pytest.fixture(scope="module")
def audit(data):
    return zr.ols("y ~ x", data).audit("x")


def flat(text):
    return " ".join(str(text).split())


@pytest.mark.parametrize(("cov_type", "use_t"), [("cluster", True), ("HC1", False)])
def test_pvalues_have_the_refits_own_degrees_of_freedom(data, cov_type, use_t):
    def fitted(part):
        groups = {"groups": part.g} if cov_type == "cluster" else None
        return smf.ols("y ~ x", part).fit(cov_type=cov_type, cov_kwds=groups, use_t=use_t)

    audit = zr.audit(fitted(data), "x", unit="g", null=0.1, max_share=0.6, targets="sign")
    for fit, rows in ((audit, []), (audit["sign"], audit["sign"].rows)):
        expected = float(fitted(data.drop(rows)).t_test("x = 0.1").pvalue)
        assert fit.pvalue == pytest.approx(expected)
        assert f"{expected:.3f}" in str(audit) and f"p = {expected:.3f}" in audit.summary()
    assert audit.to_frame().refit_pvalue[0] == audit["sign"].pvalue


@given(st.floats(0.9, 1.1), st.sampled_from([0.9, 0.95, 0.999]))
def test_a_pvalue_is_not_rounded_across_the_size_of_the_test(ratio, level):
    size = round(1 - level, 12)
    shown = number_formats.pvalue(ratio * size, level)
    if abs(ratio - 1) > 1e-4:
        assert (shown[0] == "<" or float(shown) < size) == (ratio < 1)


def test_columns_are_chosen_and_bring_their_own_notes(audit):
    for write in (audit.to_text, audit.to_markdown, audit.to_latex, audit.to_html):
        text = write(columns=["lower_bound", "n_drop"])
        assert text.index("At least") < text.index("dropped")
        assert not re.search("AMIP|Share", text)
    assert f"{audit['sign'].amip.se:.4f}" in audit.to_text(columns="amip_estimate")
    with pytest.raises(zr.InputError, match="Did you mean 'pvalue'"):
        audit.to_text(columns=["p_value"])


def test_contrasts_take_names(data):
    fit = zr.ols("y ~ x + z", data)
    assert str(fit.audit("x - z", name="The gap", targets="sign")).startswith("Audit of The gap:")
    table = fit.audit(["x", "x - z"], name=["Slope", "Gap"], method="amip")
    assert list(table) == ["Slope", "Gap"]
    assert table["Gap"].estimate == pytest.approx(fit.params.x - fit.params.z)
    for name in ("One", ["A", "A"], ["A", ""], ["A", 1]):
        with pytest.raises(zr.InputError, match="name must"):
            fit.audit(["x", "z"], name=name)


def test_an_iv_table_breaks_no_cell(data):
    table = zr.AuditTable({"2SLS": zr.iv("y ~ [x ~ z]", data.assign(y=1e3 * data.y)).audit("x")})
    for audit, lines in ((table, 4), (table["2SLS"], 3)):
        assert len(str(audit).split("---\n")[1].split("\n\n")[0].splitlines()) == lines
        assert "{tabular}[t]" not in audit.to_latex()


def test_what_holds_for_all_is_said_once(data):
    audit = zr.ols("y ~ x", data.assign(y=data.y + 9 * data.x)).audit("x", unit="g")
    outcomes = "negative, no longer significantly positive or significantly negative"
    for text in map(flat, (audit, audit.summary())):
        assert outcomes in text and text.count("the search found no set") == 1
    assert flat(zr.AuditTable(dict.fromkeys("abc", audit))).count("groups are dropped, by g") == 1


def test_certify_is_suggested_only_where_it_could_help(audit, data):
    assert not audit["both"].exact and audit["both"].could_narrow
    assert "certify=True" in str(audit) and "certify=True" in audit._repr_html_()
    assert "certify" not in audit.summary() + audit.to_latex() + audit.to_html()
    fit = zr.ols("y ~ x", data)
    exact, certified = fit.audit("x", unit="g"), fit.audit("x", unit="g", certify=True)
    assert "certify" not in str(exact) + str(certified)


def test_the_summary_goes_into_latex(data):
    latex = zr.ols("y ~ x", data).audit("x", name="a_b & c").summary().to_latex()
    assert r"a\_b \& c" in latex and r"\%)" in latex and "certify" not in latex
