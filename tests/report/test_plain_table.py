"""The table model and the exports, on plain frames."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import zamrobust as zr
from zamrobust.report import Table, render_frame, safe_csv

NAMES = ["a_b & 5% <i>$", r"\input{x} #1 ^~", "[t] *b* `c` |d| $e$", "<script>&amp;", "β é --"]


class Page(HTMLParser):
    """The tags and cells that a browser would see."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.cells, self.inside = set(), [], False
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag in ("td", "th"):
            self.cells.append("")
            self.inside = True

    def handle_endtag(self, tag):
        self.inside &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.inside:
            self.cells[-1] += data


def named_frame():
    return pd.DataFrame({NAMES[0]: NAMES, "value": [-1.5, 2, np.nan, 12345.678, 1e-9]})


def compiled(tmp_path, body, packages="booktabs"):
    """The text of the PDF, after checking that nothing sticks out of the page."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdflatex and pdftotext are not installed")
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert run.returncode == 0, run.stdout
    assert not re.search("Overfull|too large", run.stdout), run.stdout
    return subprocess.check_output(["pdftotext", "t.pdf", "-"], cwd=tmp_path, encoding="utf-8")


def test_text_keeps_names_and_formats_numbers():
    text = render_frame(named_frame(), title="Title", notes=["Note"])
    assert all(name in text for name in NAMES)
    assert text.split()[0] == "Title" and text.split()[-1] == "Note"
    assert {"-1.5", "12,346", "1e-09"} <= set(text.split()) and "nan" not in text


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_names_stay_text_in_a_browser(format):
    markup = render_frame(named_frame(), format, title=NAMES[3], notes=NAMES)
    if format == "markdown":
        markup = MarkdownIt().enable("table").render(markup)
    page = Page(markup)
    assert page.cells[::2] == [NAMES[0], *NAMES]
    assert not page.tags & {"i", "script", "em", "code", "a"}
    assert "$e$" not in markup, "MathJax would typeset it"


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_any_name_survives_html_and_markdown(name):
    table = Table(["name"], [[name]], [False])
    assert Page(table.to_html()).cells[1] == name
    assert Page(MarkdownIt().enable("table").render(table.to_markdown())).cells[1] == name


def test_long_text_is_wrapped_and_not_lost():
    words = [f"word{at}" for at in range(60)]
    text = render_frame(pd.DataFrame({"a": [" ".join(words)], "b": ["x" * 150], "c": [1.25]}))
    assert max(map(len, text.splitlines())) <= 100
    assert set(words) <= set(text.split()) and text.count("x") == 150


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html"])
def test_index_repeated_columns_and_no_rows(format):
    index = pd.MultiIndex.from_tuples([("left", "one")], names=["side", "n"])
    frame = pd.DataFrame([[7, 8]], index=index, columns=["twice", "twice"])
    shown = render_frame(frame, format, index=True)
    assert "left one" in shown and shown.count("twice") == 2
    assert "twice" in render_frame(frame.iloc[:0], format)


def test_bad_format_and_label_are_refused():
    with pytest.raises(zr.InputError, match="format must be"):
        render_frame(named_frame(), "pdf")
    with pytest.raises(zr.InputError, match="label"):
        Table.from_frame(named_frame()).to_latex(label="a}b")


def test_latex_compiles_fits_and_loses_no_row(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 3)), columns=["y", "d", "z"])
    data["d"] += 0.4 * data.z
    audit = zr.iv("y ~ [d ~ z]", data).audit("d")
    labels = [*NAMES, *(f"WIDE NAME {'MW' * at} case{at}x" for at in range(12))]
    parts = [
        audit.to_latex(NAMES[0], label="tab:a_b"),
        zr.AuditTable(dict.fromkeys(labels, audit)).to_latex(),
        render_frame(named_frame(), "latex", notes=NAMES),
    ]
    text = compiled(tmp_path, "\n".join(parts))
    assert "& 5% <i>$" in text and "input{x}" in text
    assert len(re.findall("flip sign(?!:| and|,)", text)) == len(labels) + 1


def test_a_frame_too_wide_for_any_font_is_scaled(tmp_path):
    latex = render_frame(pd.DataFrame(np.full((2, 30), -1.234)), "latex")
    assert "graphicx" in latex.splitlines()[0]
    assert compiled(tmp_path, latex, "booktabs,graphicx").count("1.234") == 60


def test_csv_disarms_formulas_and_keeps_numbers():
    formulas = ["=1+1", "+a", "-a", "@SUM(A1)", " =1", "\t=1", "\r=1", "-1+2"]
    frame = pd.DataFrame({"=head": formulas, "kind": pd.Categorical(formulas), "x": -1.5})
    frame["mixed"] = [-2, "-3.5e2", None, "a\r=1", "a-b", 0.1, True, "plain"]
    before = frame.set_axis(formulas).copy()
    header, *rows = csv.reader(io.StringIO(safe_csv(frame.set_axis(formulas), index=True)))
    assert header == ["index", "'=head", "kind", "x", "mixed"]
    assert all(cell.startswith("'") for row in rows for cell in row[:3])
    assert [row[3] for row in rows] == ["-1.5"] * len(formulas)
    assert [row[4] for row in rows] == ["-2", "-3.5e2", "", "a\n=1", "a-b", "0.1", "True", "plain"]
    pd.testing.assert_frame_equal(frame.set_axis(formulas), before)


def test_latex_breaks_a_long_frame_between_pages(tmp_path):
    frame = pd.DataFrame({"name": [f"row{at}x" for at in range(130)], "value": 1.5})
    text = compiled(
        tmp_path, "Before. " + render_frame(frame, "latex", title="Long", notes=["End"])
    )
    assert re.findall(r"row\d+x", text) == list(frame.name)
    assert text.count("value") == 1 + text.count("(continued)") > 2 and text.count("End") == 1
