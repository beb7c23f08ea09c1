"""Small sets are named, and every single unit that does it is listed."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot

import zamrobust as zr


def simulate(n, t):
    """Data in which the slope has this t statistic."""
    data = pd.DataFrame(np.random.default_rng(n).normal(size=(n, 2)), columns=["x", "y"])
    fit = smf.ols("y ~ x", data).fit()
    return data.assign(y=data.y + (t * fit.bse.x - fit.params.x) * data.x, g=data.index % 12)


def flat(text):
    return " ".join(str(text).split())


@pytest.mark.parametrize("kind", ["stata", "category"])
def test_groups_go_by_their_labels(kind):
    data, states = simulate(120, 1.2), {code: f"State {chr(65 + code)}" for code in range(12)}
    if kind == "stata":
        data = data.astype({"g": float})
        data.attrs["value_labels"] = {"g": states}
    else:
        data["g"] = data.g.map(states).astype("category")
    audit = zr.ols("y ~ x", data).audit("x", unit="g", targets="sign", max_share=0.4)
    drawn = " ".join(text.get_text() for text in audit.plot().texts)
    forest = " ".join(text.get_text() for text in zr.AuditTable({"a": audit}).plot().texts)
    pyplot.close("all")
    dropped = {states[code] for code in audit["sign"].positions % 12}
    assert len(dropped) > 1
    for text in (
        audit,
        audit.summary(),
        audit.to_latex(),
        zr.AuditTable({"a": audit}),
        drawn,
        forest,
    ):
        assert {name for name in states.values() if name in flat(text)} == dropped


@pytest.mark.parametrize(("n", "unit"), [(60, None), (230, None), (120, "g")])
def test_singles_are_those_of_statsmodels_own_refits(n, unit):
    data = simulate(n, 2.05)
    audit = zr.ols("y ~ x", data).audit("x", unit=unit)
    ids = data.index if unit is None else data.g
    expected = [
        one for one in ids.unique() if smf.ols("y ~ x", data[ids != one]).fit().pvalues.x > 0.05
    ]
    assert list(audit.singles("significance")) == expected and len(expected) > 2
    for text in map(flat, (audit, audit.summary())):
        assert (
            f"Any one of {len(expected)} " in text and f"{expected[0]}, {expected[1]}," not in text
        )
    assert audit.singles("both").empty


def test_a_few_other_single_rows_are_named_once():
    data = simulate(60, 2.05)
    results = smf.ols("y ~ x", data).fit()
    without = pd.Series({at: smf.ols("y ~ x", data.drop(at)).fit().params.x for at in data.index})
    lowest = without.nsmallest(3)
    audit = zr.audit(results, "x", targets="sign", null=lowest.iloc[1:].mean())
    (other,) = set(lowest.index[:2]) - set(audit["sign"].rows)
    assert f"does it. So does row {other} by itself." in flat(audit)


def test_a_list_that_would_take_long_is_left_to_be_asked_for():
    data = simulate(400, 0.0).assign(y=lambda frame: (frame.y > 0) * 1)
    results = smf.logit("y ~ x", data).fit(disp=0)
    audit = zr.audit(results, "x", targets="sign", null=results.params.x - 0.12 * results.bse.x)
    assert "Other single rows may do it too" in flat(audit)
    singles = audit.singles()
    assert len(singles) > 1
    for row in singles[:3]:
        assert smf.logit("y ~ x", data.drop(row)).fit(disp=0).params.x < audit.null


def test_a_table_says_that_bare_labels_are_rows():
    audit = zr.ols("y ~ x", simulate(100, 0.1)).audit("x", targets="sign")
    assert "drop row " in flat(zr.AuditTable({"A": audit}).to_text())


def test_under_a_bootstrap_only_the_margin_is_said_to_be_out_of_other_rows_reach():
    data = simulate(60, 0).assign(g=np.arange(60) % 20)
    data.loc[0, ["x", "y"]] = 2, -12
    fit = zr.ols("y ~ x", data.assign(y=data.y + 0.6 * data.x), cluster="g")
    audit = fit.audit("x", targets="significance", inference=zr.wild_bootstrap(draws=499))
    assert "does it. No other single row does so beyond Monte Carlo error." in flat(audit)


def test_rows_that_pyfixest_left_unlabelled_go_by_their_positions():
    pyfixest = pytest.importorskip("pyfixest")
    data = simulate(100, 0.3).rename(index=lambda at: at + 500)
    audit = zr.audit(pyfixest.feols("y ~ x", data), "x", targets="sign")
    first = min(audit["sign"].rows.get_level_values("position"))
    assert re.search(rf"\(positions? {first}\b", flat(audit))
    assert "unlabelled" not in flat(audit)
