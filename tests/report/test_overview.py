"""The overview of many audits, and the page and appendix that hold it."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.transforms import Bbox

import zamrobust as zr

ODD = r"a_b & 5% <img src=x> </pre> $x$ \end{document} 工"
OMITTED = {
    "skipped": {"mixed <b>": "It is <i>not</i> supported."},
    "left_out": {"with no matching parameter": 3, "of another kind": 0},
    "notes": ["The first regressor was audited."],
}


def simulated(seed, nobs=300):
    """Six outcomes, whose effects grow from none."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=nobs), "g": rng.integers(30, size=nobs)})
    for at, effect in enumerate([0, 0.05, 0.13, 0.17, 0.25, 0.4]):
        data[f"y{at}"] = effect * data.x + rng.normal(size=nobs)
    return data


def with_rogue(seed, nobs=100):
    """Every outcome owes its significance to row 7."""
    data = simulated(seed, nobs)
    data.iloc[:, 2:] = np.random.default_rng(seed).normal(size=(nobs, 6))
    data.loc[7, data.columns != "g"] = 9
    return data


def audited(frames, **options):
    fits = {f"y{at}": zr.ols(f"y{at} ~ x", data) for at, data in enumerate(frames)}
    return zr.audit_many(fits, "x", **{"targets": "significance"} | options)


def words(thing):
    return " ".join(str(thing).split())


@pytest.fixture(scope="module")
def table():
    return audited([simulated(3)] * 6, targets=["sign", "significance", "both"])


def test_significant_results_come_first_and_the_most_fragile_of_them_first(table):
    frame = table.overview()
    assert set(frame.significant) == {True, False} and sorted(frame.label) == sorted(table)
    order = list(zip(~frame.significant, frame.significance_share.fillna(1), strict=True))
    assert order == sorted(order)
    for line in frame.dropna(subset="sign_n_drop").itertuples():
        sign = table[line.label]["sign"]
        assert (line.sign_n_drop, line.sign_lower_bound) == (sign.n_drop, sign.lower_bound)
    assert re.findall(r"^y\d", str(table), re.M) == list(frame.label)


def test_the_sentence_counts_what_statsmodels_confirms():
    fragile = significant = 0
    frames = [with_rogue(0, 300)] * 2 + [simulated(3)] * 4
    table = audited(frames)
    for (label, audit), data in zip(table.items(), frames, strict=True):
        rows = audit["significance"].rows
        full, refit = (smf.ols(f"{label} ~ x", it).fit() for it in (data, data.drop(rows)))
        significant += full.pvalues.x < 0.05
        fragile += full.pvalues.x < 0.05 < refit.pvalues.x and len(rows) < 3
    assert 0 < fragile < significant
    assert re.match(f"{fragile} of {significant} significant results loses? signif", str(table))


def test_the_sentence_does_not_call_safe_what_is_unproved():
    table = audited([simulated(3, 1000)] * 6, method="amip", max_share=0.001)
    assert "more it is not ruled out" in words(table)


def test_a_few_audits_and_chosen_columns_print_in_full(table):
    assert "flip sign" not in str(table) and "flip sign" not in table._repr_html_()
    assert "flip sign" in str(zr.AuditTable(dict(list(table.items())[:5])))
    for text in (table.to_text(columns="n_drop"), table.to_html(), table.to_latex()):
        assert text.count("flip sign") == 6


def test_the_columns_follow_the_targets():
    table = audited([simulated(3)] * 6, targets="sign")
    assert "flip the sign on dropping" in words(table).replace("flips", "flip")
    assert "significance_share" not in table.overview()
    for audit in table.values():
        audit.findings["half"] = replace(audit["sign"], target="half")
    assert "half_share" in table.overview() and re.search("Sign .* Half", str(table))


def test_three_targets_keep_one_line_for_each_result():
    table = audited([with_rogue(0)] * 6, targets=["sign", "significance", "half"])
    named = zr.AuditTable({f"analysis.py:100 {label}": it for label, it in table.items()})
    lines = str(named).split("---\n")[1].split("\n\n")[0].splitlines()
    for line, label in zip(lines, named.overview().label, strict=True):
        sign, half = named[label]["sign"], named[label]["half"]
        assert line.split()[-3:] == [str(sign.lower_bound), str(half.n_drop), "few"]


def test_the_page_describes_the_variables_of_a_linearmodels_formula():
    linearmodels, data = pytest.importorskip("linearmodels"), with_rogue(0)
    results = linearmodels.IV2SLS.from_formula("y4 ~ 1 + y5", data).fit()
    page = zr.AuditTable({"A": zr.audit(results, "y5", data=data, targets="sign")}).to_report()
    assert set(re.findall(r">(x|g|y\d)</td>", page)) == {"y4", "y5"}


def test_a_row_that_keeps_turning_up_is_named():
    data = with_rogue(0)
    assert "6 results, row 7 is in 6" in words(audited([data, data.iloc[5:]] * 3))
    assert f"g {data.g[7]} is in 6" in words(audited([data] * 6, unit="g"))


@pytest.mark.parametrize("unit", [None, "g"])
def test_equal_labels_in_other_data_are_not_the_same_rows(unit):
    frames = [with_rogue(seed) for seed in range(6)]
    for data in frames:
        data.loc[7, "g"] = 0
    assert "turning up" not in words(audited(frames, unit=unit))
    text = words(audited([frames[1], frames[2], *[frames[0]] * 4], unit=unit))
    assert "4 results on the data of" in text


def test_labels_that_repeat_and_chance_overlaps_name_no_row(table):
    data = with_rogue(0)
    assert "turning up" not in words(audited([data.set_axis(data.index // 2)] * 6))
    assert "turning up" not in words(table)


@pytest.mark.parametrize("count", [0, 2, 6])
def test_every_format_lists_what_was_left_out(table, count):
    some = zr.AuditTable(dict(list(table.items())[:count]), **OMITTED)
    assert some.skipped == OMITTED["skipped"] and len(some.overview()) == count
    for text in (str(some), some.to_markdown(), some.to_latex(), some.to_html()):
        assert "Skipped mixed" in text and "3 fits with no matching parameter" in text
        assert "first regressor" in text and "another kind" not in text
    document = json.loads(some.to_json())
    assert document["skipped"] == [{"label": "mixed <b>", "reason": "It is <i>not</i> supported."}]
    assert document["left_out"] == [{"reason": "with no matching parameter", "count": 3}]


@pytest.fixture(scope="module")
def odd_data():
    data = with_rogue(1)
    return data.assign(**{ODD: data.g.map(lambda code: f"{ODD} '{code}")})


@pytest.fixture(scope="module")
def mixed(odd_data):
    arrays = sm.OLS(odd_data.y1.to_numpy(), sm.add_constant(odd_data.x.to_numpy())).fit()
    audits = {
        ODD: zr.ols("y0 ~ x", odd_data).audit("x", unit=ODD, name=ODD, targets="significance"),
        "arrays": zr.audit(arrays, "x1", targets="significance"),
        "joint": zr.ols("y2 ~ x + g", odd_data).audit(zr.joint(["x", "g"])),
    }
    return zr.AuditTable(audits, **OMITTED)


@pytest.fixture(scope="module")
def page(mixed):
    return mixed.to_report(title=ODD)


def test_the_pages_code_overturns_its_results(page, odd_data):
    blocks = [html.unescape(text) for text in re.findall("<pre>(df.*?)</pre>", page, re.S)]
    assert len(blocks) == 3
    for code in blocks:
        assert 7 not in eval(code, {"df": odd_data}).index
    (by_group,) = (code for code in blocks if "img" in code)
    assert smf.ols("y0 ~ x", eval(by_group, {"df": odd_data})).fit().pvalues.x > 0.05
    assert "No description of the dropped rows. The results do not carry" in page


def test_the_page_is_small_and_names_nothing_outside_itself(page):
    places = re.findall(r'(?:src|href)="(.*?)"', page)
    plots = [place for place in places if not place.startswith("#")]
    assert len(plots) == 3 and len(page) < 150_000
    for plot in plots:
        ElementTree.fromstring(base64.b64decode(plot.removeprefix("data:image/svg+xml;base64,")))
    assert [it[1:] for it in places if it not in plots] == re.findall('<h2 id="(.*?)"', page)


def test_the_page_is_the_same_whatever_the_users_plot_style(mixed, page):
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "figure.autolayout": True}):
        assert mixed.to_report(title=ODD) == page


def test_chromium_shows_the_plots_and_keeps_names_as_text(page, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    (tmp_path / "page.html").write_text(page, "utf-8")
    # The page allows no script, so one beside it reads what the browser made of it.
    (tmp_path / "reader.html").write_text(
        """<meta charset="utf-8"><body><iframe src="page.html" width="1000" onload="
        const page = this.contentDocument, all = (tag) => [...page.querySelectorAll(tag)];
        document.body.textContent = JSON.stringify({
          plots: all('img').map((it) => it.naturalWidth), text: page.body.innerText,
          stray: all('b,i,script').length, title: page.title,
          fits: page.documentElement.scrollWidth <= 1000})"></iframe>"""
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ] + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    places = [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "reader.html").as_uri()]
    run = subprocess.run([chromium, *flags, *places], capture_output=True, timeout=120, check=True)
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", run.stdout.decode(), re.S)[1]))
    assert len(seen["plots"]) == 3 and min(seen["plots"]) > 500
    assert seen["title"] == ODD and seen["fits"] and not seen["stray"]
    for text in (f"Audit of {ODD}", "mixed <b>: It is <i>not</i>", f"zamrobust {zr.__version__}"):
        assert text in seen["text"]


def compiled(table, folder):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdflatex and pdftotext are not installed")
    (folder / "a.tex").write_text(table.to_report("latex"), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "a.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    assert run.returncode == 0 and "Overfull" not in run.stdout, run.stdout
    return words(subprocess.check_output(["pdftotext", "a.pdf", "-"], cwd=folder).decode())


def test_the_appendix_compiles_by_itself(mixed, tmp_path):
    text = compiled(mixed, tmp_path)
    assert ODD[:-2] in text and text.count("Most extreme refit found") == 3
    assert "df[~df.index.isin([7" in text and "Skipped mixed <b>" in text
    # The axis label stands clear of the numbers on its axis.
    layout = subprocess.check_output(["pdftotext", "-bbox", "a.pdf", "-"], cwd=tmp_path).decode()
    (plot,) = (part for part in layout.split("<page") if "arrays" in part and ">Most<" in part)
    found = re.findall(r'xMin="(.*?)" yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)<', plot)
    boxes = [(Bbox.from_extents(*map(float, box)), word) for *box, word in found]
    (label,) = (box for box, word in boxes if word == "Estimate" and box.height > box.width)
    beside = [box for box, word in boxes if "." in word and label.y0 - 40 < box.y0 < label.y1 + 40]
    assert label.x1 < min(box.x0 for box in beside)


def test_a_report_of_no_audits_says_why(tmp_path):
    empty = zr.AuditTable({}, **OMITTED)
    for text in (empty.to_report(), compiled(empty, tmp_path)):
        assert "No fit was audited." in text and "Skipped mixed" in text
    with pytest.raises(zr.InputError, match="'html' or 'latex'"):
        empty.to_report("pdf")


def test_a_dask_row_is_named_by_its_number():
    dask = pytest.importorskip("dask.dataframe")
    data = dask.from_pandas(with_rogue(0), npartitions=2)
    table = zr.AuditTable({"A": zr.ols("y0 ~ x", data).audit("x", targets="significance")})
    assert "(row 7)" in words(table["A"]) and "No plot or code." in table.to_report()
