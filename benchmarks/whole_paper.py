"""The time of `zamrobust run` on 100 regressions of 5,000 rows: python whole_paper.py [LIBRARY]."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """
import numpy as np
import pandas as pd
{imports}

rng, n = np.random.default_rng(0), 5_000
df = pd.DataFrame(rng.normal(size=(n, 5)), columns=["x1", "x2", "x3", "x4", "x5"])
df["treat"], df["village"] = rng.integers(2, size=n), rng.integers(100, size=n)
for at in range(25):
    # From no effect to one of about six standard errors.
    df[f"y{{at}}"] = 0.007 * at * df.treat + 0.3 * df.x1 + rng.normal(size=n)
for at in range(25):
    short, long = f"y{{at}} ~ treat", f"y{{at}} ~ treat + x1 + x2 + x3 + x4 + x5"
{fits}
"""
LIBRARIES = {
    "statsmodels": (
        "import statsmodels.formula.api as smf",
        """\
    smf.ols(short, df).fit()
    smf.ols(short, df).fit(cov_type="HC1")
    smf.ols(long, df).fit(cov_type="HC1")
    smf.ols(long, df).fit(cov_type="cluster", cov_kwds={"groups": df.village})""",
    ),
    "pyfixest": (
        "import pyfixest as pf",
        """\
    pf.feols(short, df)
    pf.feols(short, df, vcov="hetero")
    pf.feols(long, df, vcov="hetero")
    pf.feols(long + " | village", df, vcov={"CRV1": "village"})""",
    ),
}


def timed(*arguments):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - start, done.stdout.decode()


def measure(library):
    imports, fits = LIBRARIES[library]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "paper.py")
        script.write_text(SCRIPT.format(imports=imports, fits=fits))
        alone, _ = timed(script)
        audited, overview = timed("-m", "zamrobust", "run", script, "--param", "treat")
    print(f"{library}: {alone:.1f} s alone, {audited:.1f} s with {overview.count('5,000')} audits")
    print(overview.splitlines()[0])


if __name__ == "__main__":
    for library in sys.argv[1:] or LIBRARIES:
        measure(library)
