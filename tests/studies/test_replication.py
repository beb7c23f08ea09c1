"""The case studies on their real data, and the judging of figures."""

import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pooch
import pytest
from support.recipes import reference

import zamrobust as zr
from zamrobust.cli import main
from zamrobust.studies import STUDIES, replicate
from zamrobust.studies.comparison import judge, reference_figures

KEYS = ["study", "case", "target"]


@pytest.fixture(scope="module", autouse=True)
def no_downloads():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ZAMROBUST_DATA", raising=False)
        patch.setattr(pooch, "retrieve", lambda url, *_: pytest.fail(f"tried to get {url}"))
        yield


@pytest.fixture(scope="module")
def everything(shared):
    return replicate("all", shared / "data")


@pytest.fixture
def trials(shared, tmp_path):
    """A data folder with a copy of the microcredit trials."""
    (tmp_path / "data" / "microcredit").mkdir(parents=True)
    for path in (shared / "data" / "microcredit").iterdir():
        shutil.copyfile(path, tmp_path / "data" / "microcredit" / path.name)
    return tmp_path / "data"


def test_all_goes_on_without_oregon(everything):
    assert everything.ok
    assert list(everything.skipped) == ["oregon"]
    assert everything.to_frame().study.value_counts().to_dict() == {
        "microcredit": 21,
        "cash_transfers": 18,
        "huber": 10,
    }


def test_csv_starts_with_the_papers_columns_and_figures(everything):
    ours, paper = pd.read_csv(io.StringIO(everything.to_csv())), reference("amip_paper")
    assert list(ours.columns[:9]) == list(paper.columns[:9])
    paper = paper.query("study != 'oregon'").set_index(KEYS)
    ours = ours.set_index(KEYS).loc[paper.index]
    kept_dof = np.sqrt(1 - ours.n_drop / (ours.nobs - 2))
    ours["refit_se"] *= kept_dof.where(ours.index.get_level_values("study") == "microcredit", 1)
    np.testing.assert_allclose(ours.iloc[:, :6], paper.iloc[:, :6], atol=6e-5, rtol=0)
    assert ((ours.reference_source == "published") == (paper.source == "authors")).all()


def test_shipped_figures_are_the_papers(shared):
    for row in reference("amip_paper").to_dict("records"):
        case = reference_figures(row["study"])["cases"][row["case"]]
        shipped = case["fit"] | case[row["target"]]
        assert len(shipped) == 6
        assert shipped.items() <= row.items()


def test_mexico(everything):
    lines = [" ".join(line.split()) for line in everything.to_text().splitlines()]
    assert "Mexico of 16,560 -4.549 (5.879) of 16,560 -4.549 (5.879)" in lines
    assert "both 15 7.030 (2.549) 15 7.030 (2.550) 9 9 match" in lines
    assert everything.audits["Mexico"]["sign"].n_drop == 1


def test_each_case_says_who_carries_it(everything):
    rows = everything.to_frame().set_index(["case", "target"])
    assert rows.concentration_largest_share.between(0, 1).all()
    assert rows.concentration_flagged["Mexico"].all()
    assert not rows.concentration_flagged["Mongolia"].any()
    assert everything.to_html().count("Who carries the estimate?") == 3


def test_huber_needs_more_rows_than_ols(everything):
    rows = everything.to_frame().query("study == 'huber'").set_index("case")
    assert (rows.found_n_drop <= rows.reference_found_n_drop).all()
    assert rows.status["huber/poor/9"] == "improved"
    assert rows.found_n_drop["huber/nonpoor/10"] > 5 * rows.found_n_drop["ols/nonpoor/10"]


def test_the_command_writes_a_folder_once(trials, tmp_path, capsys):
    out = tmp_path / "out"
    command = ["replicate", "microcredit", "--data", str(trials), "--out", str(out)]
    assert main([*command, "--format", "csv"]) == 0
    assert capsys.readouterr().out == (out / "microcredit.csv").read_text()
    page = (out / "report.html").read_text(encoding="utf-8")
    assert len(list(out.glob("*.png"))) == page.count('src="data:image/png') == 3
    assert not re.search(r'(src|href)="(?!data:|#)', page)

    (out / "report.html").write_text("mine")
    assert main(command) == 2
    assert "--force" in capsys.readouterr().err
    assert (out / "report.html").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(everything, tmp_path):
    tables = "\n".join(result.table().to_latex() for result in everything.results)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\n\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_altered_data_are_a_mismatch(trials, capsys):
    with (trials / "microcredit" / "karlan.csv").open("a") as file:
        file.write('"9999",500,1\n')
    assert main(["replicate", "microcredit", "--data", str(trials)]) == 3
    shown = capsys.readouterr().out
    assert "MISMATCH in 3 of 21 rows" in shown
    assert "the sample size is 1114, not 1113" in shown


def test_a_damaged_file_is_named(tmp_path, capsys):
    (tmp_path / "angelucci_table1.dta").write_bytes(b"<html>Not found</html>")
    assert main(["replicate", "huber", "--data", str(tmp_path)]) == 2
    assert "angelucci_table1.dta cannot be read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ours", "status"),
    [
        ({}, "match"),
        ({"estimate": 28.65}, "match"),
        ({"estimate": 28.59}, "MISMATCH"),
        ({"estimate": np.nan}, "MISMATCH"),
        ({"n_drop": 14}, "MISMATCH"),
        ({"found_n_drop": 802}, "improved"),
        ({"found_n_drop": 818}, "MISMATCH"),
        ({"found_n_drop": None}, "MISMATCH"),
        ({"found_n_drop": 802, "estimate": 20.0}, "MISMATCH"),
    ],
)
def test_judging(ours, status):
    published = {"estimate": 28.7, "n_drop": 15, "found_n_drop": 817}
    assert judge(published | ours, published, decimals=1)[0] == status


def test_every_study_ships_its_figures():
    for study in STUDIES.values():
        assert study.featured in reference_figures(study.key)["cases"]


def test_a_misspelt_study():
    with pytest.raises(zr.InputError, match="Did you mean 'microcredit'"):
        replicate("microcredits")
