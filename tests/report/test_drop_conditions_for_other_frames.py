"""Conditions for a polars frame, and for ids that R stores in another type than pandas."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pytest

import zamrobust as zr

DATA = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 2)), columns=["x", "y"])
DATA["y"] += 0.3 * DATA.x


@pytest.mark.parametrize("ids", [None, "whole", "real", "word", "level", ["firm", "year"]], ids=str)
def test_a_polars_condition_keeps_the_other_rows(ids):
    at = pl.int_range(pl.len())
    # The first row has no id, and stays.
    whole = pl.when(at > 0).then(at + 7)
    frame = pl.from_pandas(DATA.assign(x=DATA.x.mask(DATA.index == 0))).with_columns(
        at=at,
        whole=whole,
        real=whole / 2,
        word=whole.cast(str),
        level=whole.cast(str).cast(pl.Categorical),
        firm=whole // 6,
        year=whole % 6,
    )
    audit = zr.ols("y ~ x", frame).audit("x", targets="sign", max_share=0.5)
    kept = frame.filter(eval(audit.to_code("sign", "python", id=ids), {"df": frame, "pl": pl}))
    assert sorted(set(range(60)) - set(kept["at"])) == sorted(audit["sign"].rows)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="Rscript is not installed")
@pytest.mark.parametrize("step", [100_000, 10**9])
def test_round_ids_match_however_r_stores_them(tmp_path, step):
    fit = zr.ols("y ~ x", DATA.assign(id=step * (DATA.index + 1)))
    audit = fit.audit("x", targets="sign", max_share=0.5)
    script = f"""
        real <- {step} * 1:60
        written <- sprintf("%.0f", real)
        for (id in list(real, factor(real), written, factor(written), type.convert(written)))
          cat(which(!({audit.to_code("sign", "r", id="id")})) - 1, "\\n")
    """
    (tmp_path / "run.R").write_text(script)
    done = subprocess.run(["Rscript", "run.R"], cwd=tmp_path, capture_output=True, check=True)
    dropped = [list(map(int, line.split())) for line in done.stdout.splitlines()]
    assert dropped == 5 * [sorted(audit["sign"].rows)]
