"""Remembering refits changes the work of a search, and nothing that it finds."""

import numpy as np
import pandas as pd
import pytest

import zamrobust as zr
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.search import descent, refits


@pytest.mark.parametrize("many_rows", [0, 50_000])
def test_a_search_finds_the_same_sets_with_fewer_solves(many_rows, monkeypatch):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"x": rng.normal(size=400), "g": rng.integers(40, size=400)})
    df["y"] = 0.3 * df.x + rng.standard_t(3, size=400)
    fit, solve, solves = zr.ols("y ~ x", df, absorb="g", cov_type="HC1"), LinearEstimand.solve, []
    monkeypatch.setattr(refits, "_MANY_ROWS", many_rows)
    monkeypatch.setattr(LinearEstimand, "solve", lambda *it: solves.append(1) or solve(*it))

    def search():
        solves.clear()
        audit = fit.audit("x")
        return [audit[target].positions.tolist() for target in audit], len(solves)

    sets, work = search()
    for module in (refits, descent):
        monkeypatch.setattr(module, "_REMEMBERED_ENTRIES", 0)
    plain_sets, plain_work = search()
    assert sets == plain_sets
    assert work < plain_work
