"""Every example in the README, the manual and the vignettes runs, and prints what is shown."""

import os
import re
import runpy
import shlex
from contextlib import ExitStack
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support.recipes import SHARED
from support.simulated_oregon import people, write_archive

from zamrobust.cli import main
from zamrobust.cli.console import Status

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "(?:sh|console|bash)")).splitlines()
    return [line for line in lines if line.startswith("zamrobust ")]


def shown(page):
    """What a page gives as output: each line of its text blocks, and each quotation."""
    quotations = re.findall(r"(?:^> .*\n)+", page.read_text("utf-8"), re.M)
    lines = "".join(blocks(page, "text")).splitlines()
    return lines + [re.sub(r"(?m)^> ", "", quotation) for quotation in quotations]


def spaced(text):
    """One space around each word, so that words match whole, however they are laid out."""
    return " ".join(["", *text.split(), ""])


@pytest.fixture
def provide(request, tmp_path, monkeypatch):
    """Moves to an empty folder. Gives a function that provides what some code refers to."""
    monkeypatch.chdir(tmp_path)

    def provide(code):
        if "replicate" in code or "studies" in code:
            request.getfixturevalue("shared")
            monkeypatch.setenv("ZAMROBUST_DATA", str(SHARED / "data"))
        if "--data oregon_puf.zip" in code:
            write_archive(tmp_path, people(400))
        if "survey.dta" in code or "wages.csv" in code:
            write_survey_and_wages()
        if "analysis.py" in code:
            Path("analysis.py").write_text(blocks(ROOT / "docs/whole-paper.md", "python")[0])
        if "event_study" in code:
            pytest.importorskip("numpy", "2.1", reason="pyfixest's event studies need it")
        if "$SCHEDULER" in code:
            cluster = pytest.importorskip("distributed").LocalCluster(
                n_workers=1, processes=False, dashboard_address=None
            )
            monkeypatch.setenv("SCHEDULER", stack.enter_context(cluster).scheduler_address)

    with ExitStack() as stack:
        yield provide
    plt.close("all")


def write_survey_and_wages(n=200):
    rng = np.random.default_rng(0)
    village, coin = np.arange(n) % 20, rng.integers(2, size=n)
    survey = pd.DataFrame({"village": village, "region": village % 3, "treat": village % 2})
    survey.assign(profit=0.3 * survey.treat + rng.normal(size=n)).to_stata("survey.dta")
    wages = pd.DataFrame({"nearc4": coin, "exper": rng.integers(20, size=n)})
    wages["educ"] = 12 + 2 * coin + rng.normal(size=n)
    wages.assign(lwage=0.1 * wages.educ + rng.normal(size=n)).to_csv("wages.csv", index=False)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") or commands(p)], ids=lambda p: p.name
)
def test_examples(page, provide, capsys):
    code = "\n".join(blocks(page, "python"))
    provide("\n".join([code, *commands(page)]))
    exec(compile(code, str(page), "exec"), {"__name__": "__main__"})
    for command in commands(page):
        # The Oregon archive is simulated, so it must not pass for the study's.
        expected = Status.MISMATCH if "oregon" in command else Status.OK
        arguments = shlex.split(command, comments=True)[1:]
        assert main([os.path.expandvars(word) for word in arguments]) == expected, command
    printed = spaced(capsys.readouterr().out)
    assert [part for part in shown(page) if spaced(part) not in printed] == []


def test_every_image_can_be_redrawn(provide):
    runpy.run_path(str(ROOT / "docs/img/draw.py"))["main"](Path())
    used = {name for p in PAGES for name in re.findall(r"img/(\w+\.png)", p.read_text("utf-8"))}
    assert {path.name for path in Path().iterdir()} == used


@pytest.mark.parametrize("path", sorted(ROOT.glob("vignettes/*.ipynb")), ids=lambda p: p.name)
def test_vignettes(path, provide):
    nbclient = pytest.importorskip("nbclient")
    notebook = pytest.importorskip("nbformat").read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    provide("\n".join(cell.source for cell in cells))
    nbclient.NotebookClient(notebook, timeout=300).execute()
    assert any(cell.outputs for cell in cells)
