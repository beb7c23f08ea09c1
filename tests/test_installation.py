"""The built wheel works on its own, away from the checkout."""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = ["autograd", "dask", "distributed", "linearmodels", "pyfixest", "polars", "IPython"]
EXTRAS += ["pyreadstat", "python_calamine", "rdata"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python in a new environment that holds the wheel, and borrows only its dependencies.

    The libraries of the extras cannot be imported there.
    """
    hatchling = pytest.importorskip("hatchling.builders.wheel")
    folder = tmp_path_factory.mktemp("wheel")
    [wheel] = hatchling.WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    venv.create(folder / "env")
    where = {"base": folder / "env", "platbase": folder / "env"}
    python = Path(sysconfig.get_path("scripts", vars=where)) / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", "--no-index", wheel], check=True)
    packages = Path(sysconfig.get_path("purelib", vars=where))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "extras.pth").write_text(f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))")

    def run(*arguments):
        done = subprocess.run([python, *arguments], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("-c", "import zamrobust; print(zamrobust.__file__)").startswith(str(packages))
    return run


def test_the_demo_runs(installed):
    assert "rows do it" in installed("-m", "zamrobust", "demo")


def test_the_readme_needs_no_extra(installed):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    assert "rows do it" in installed("-c", "\n".join(examples))


def test_every_public_name_needs_no_extra_until_it_is_used(installed):
    names = "[*zr.__all__, 'holdout', 'partitioned', 'report', 'studies', 'valuation']"
    assert "ols" in installed(
        "-c", f"import zamrobust as zr; print([getattr(zr, n) for n in {names}])"
    )


def test_microcredit_is_replicated(installed, shared):
    output = installed("-m", "zamrobust", "replicate", "microcredit", "--data", shared / "data")
    assert "-4.549 (5.879)" in output
    assert "7.030 (2.550)" in output
    assert "All 21 rows are reproduced" in output
