"""`zamrobust run`, on scripts as people write them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import zamrobust as zr
from zamrobust.cli import main
from zamrobust.cli.console import Status

START = """\
import os, sys
import pandas as pd
import statsmodels.formula.api as smf
df = pd.read_csv("trial.csv", index_col="id")
"""


@pytest.fixture(autouse=True)
def trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 100
    frame = pd.DataFrame({"treat": np.arange(n) % 2, "age": rng.normal(size=n)})
    frame = frame.assign(village=np.arange(n) // 5, id=1000 + np.arange(n)).set_index("id")
    for outcome in ("profit", "sales"):
        frame[outcome] = 0.5 * frame.treat + rng.normal(size=n)
    frame.to_csv("trial.csv")
    return frame


def write(body, name="analysis.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(START + dedent(body))
    return name


def run(capfd, *arguments, status=Status.OK):
    assert main(["run", "--format", "json", *arguments]) == status
    return json.loads(capfd.readouterr().out)


def labels(report):
    return [audit["label"] for audit in report["audits"]]


def test_a_script_with_functions_loops_and_arguments(capfd, trial):
    Path("code").mkdir()
    Path("code/trial_settings.py").write_text("CONTROLS = 'age'")
    script = write(
        """\
        from trial_settings import CONTROLS
        def regress(outcome):
            return smf.ols(f"{outcome} ~ treat + {CONTROLS}", df).fit(cov_type="HC1")
        def main():
            assert sys.argv[1] == "--param"
            for outcome in sys.argv[2:]:
                print(regress(outcome).summary())
            df.drop(index=df.index[:20], inplace=True)
            regress("profit")
            os.write(1, b"noise")
            os.chdir(os.path.dirname(__file__))
            sys.exit(0)
        if __name__ == "__main__":
            main()
        """,
        "code/analysis.py",
    )
    before = os.getcwd(), [*sys.argv], [*sys.path], sys.stdout
    report = run(capfd, script, "--param", "tr*", "--", "--param", "profit", "sales")
    assert (os.getcwd(), sys.argv, sys.path, sys.stdout) == before
    assert labels(report) == [
        f"analysis.py:{it}" for it in ("11>7 profit", "11>7 sales", "13>7 profit")
    ]
    for audit, rows in zip(report["audits"][::2], (trial, trial.iloc[20:]), strict=True):
        alone = zr.audit(smf.ols("profit ~ treat + age", rows).fit(cov_type="HC1"), "treat")
        assert audit["estimate"] == pytest.approx(alone.estimate)
        assert audit["findings"][0]["rows"] == alone["sign"].rows.tolist()


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ("def main(): df['wage']\nmain()", "KeyError: 'wage' (analysis.py:6)"),
        ("sys.exit('No file')", "No file"),
    ],
)
def test_a_failing_script_gives_its_fits_so_far(capfd, ending, error):
    script = write(f"smf.ols('profit ~ treat', df).fit()\n{ending}")
    report = run(capfd, script, status=Status.SCRIPT_FAILED)
    assert labels(report) == ["analysis.py:5 profit"] and error in report["notes"][0]


def test_the_scripts_warnings_are_its_own(capfd):
    main(
        [
            "run",
            write("import warnings; warnings.simplefilter('always')\nwarnings.warn('Old data')"),
        ]
    )
    assert "analysis.py:6: UserWarning: Old data" in capfd.readouterr().err


def test_a_script_that_does_not_compile(capfd):
    report = run(capfd, write("if"), status=Status.SCRIPT_FAILED)
    assert report["audits"] == [] and "SyntaxError" in report["notes"][0]


def test_the_options_of_audit_apply(capfd):
    script = write("smf.ols('profit ~ treat', df).fit()\nsmf.ols('sales ~ treat', df).fit()")
    report = run(capfd, script, "--unit", "village", "--level", "0.9", "--targets", "sign")
    assert [(it["unit"], it["level"]) for it in report["audits"]] == [("village", 0.9)] * 2
    assert main(["run", script, "--common-set", "significance"]) == Status.OK
    assert "analysis.py:6 sales" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("name", "start"), [("report.html", "<!doctype html"), ("appendix.tex", "\\documentclass")]
)
def test_whole_documents_are_written_where_the_command_began(name, start):
    script = write("smf.ols('profit ~ treat', df).fit()\nos.mkdir('out')\nos.chdir('out')")
    assert main(["run", script, "--output", name, "--targets", "sign"]) == Status.OK
    assert start in Path(name).read_text("utf-8").lower()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "no file absent.py"),
        (["analysis.py", "--level", "95"], "level"),
        (["analysis.py", "--output", "analysis.py", "--force"], "over the script"),
    ],
)
def test_mistakes_are_refused_before_the_script_runs(capfd, arguments, message):
    write("os.mkdir('ran')")
    assert main(["run", *arguments]) == Status.BAD_INPUT
    assert message in capfd.readouterr().err and not Path("ran").exists()


@pytest.mark.parametrize(
    ("body", "message"), [("", "made no fit"), ("smf.ols('profit ~ age', df).fit()", "matching")]
)
def test_nothing_to_audit_is_no_success(capfd, body, message):
    assert main(["run", write(body), "--param", "treat"]) == Status.BAD_INPUT
    assert message in capfd.readouterr().err


def test_in_a_fresh_process_with_late_imports_plots_and_noise():
    pytest.importorskip("linearmodels")
    script = write(
        """\
        import atexit, subprocess, warnings
        assert not {"linearmodels", "pyfixest"} & set(sys.modules)
        atexit.register(print, "noise")
        subprocess.run([sys.executable, "-c", "print('noise')"])
        print("noise", file=sys.__stdout__)
        import matplotlib
        matplotlib.use("TkAgg")
        import matplotlib.pyplot as plt
        plt.plot(df.age)
        plt.show()
        from linearmodels.iv import IV2SLS
        IV2SLS.from_formula("profit ~ 1 + age + [sales ~ treat]", df).fit().first_stage
        sys.stdout = open("log.txt", "w")
        warnings.simplefilter("error")
        """
    )
    root = {"PYTHONPATH": str(Path(zr.__file__).parents[1])}
    command = [sys.executable, "-m", "zamrobust", "run", script, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | root)
    assert done.returncode == 0, done.stderr
    (audit,) = json.loads(done.stdout)["audits"]
    assert (audit["label"], audit["param"]) == ("analysis.py:16 profit", "sales")


def test_a_script_is_also_asked_what_halves_each_estimate(capfd, trial):
    script = write('smf.ols("profit ~ treat", df).fit()')
    (audit,) = run(capfd, script)["audits"]
    (half,) = (finding for finding in audit["findings"] if finding["target"] == "half")
    full, refit = (smf.ols("profit ~ treat", it).fit() for it in (trial, trial.drop(half["rows"])))
    assert refit.params.treat / full.params.treat < 0.5
    assert main(["run", script]) == Status.OK
    assert "halve estimate" in capfd.readouterr().out
    (audit,) = run(capfd, script, "--targets", "sign")["audits"]
    assert [finding["target"] for finding in audit["findings"]] == ["sign"]
