"""Reports of refits without an error, of rows without weight, and of lost identification."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot

import zamrobust as zr


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def simulate(seed, n):
    data = pd.DataFrame(np.random.default_rng(seed).normal(size=(n, 3)), columns=["x", "y", "z"])
    return data.assign(g=data.index // 10)


def flat(text):
    return " ".join(str(text).split())


def test_a_refit_without_a_standard_error():
    data = simulate(1, 40).assign(pair=np.arange(40) < 2)
    data["y"] = 0.3 * (data.y - data.x)
    data.loc[:1, ["x", "y"]] = [[5, 5], [-5, -5]]
    audit = zr.ols("y ~ x + pair", data, cov_type="HC3").audit("x")
    assert audit["sign"].n_drop == 1 and np.isnan(audit["sign"].se)
    for text in (audit, audit.summary(), audit.to_latex(), audit.to_html(), audit.to_markdown()):
        assert "no SE" in flat(text) and "nan" not in flat(text)
    sign = json.loads(audit.to_json())["audits"][0]["findings"][0]
    assert sign["refit_se"] is sign["refit_ci_low"] is None
    for low, high in (audit.plot().get_ylim(), zr.AuditTable({"x": audit}).plot().get_xlim()):
        assert low < audit["sign"].estimate < high


def test_rows_of_weight_zero_are_in_no_description():
    data = simulate(0, 200).assign(w=np.arange(200) % 2)
    data.loc[data.w == 0, "y"] = 1000
    whole, weighted = (
        zr.ols("y ~ x", part, weights="w").audit("x", unit="g", max_share=0.5, targets="sign")
        for part in (data, data[data.w > 0])
    )
    rows = 5 * whole["sign"].n_drop
    assert f"with {rows} rows" in whole.summary()
    pd.testing.assert_frame_equal(whole.dropped_rows(), weighted.dropped_rows())
    ax = whole.plot_scores()
    assert [patch.get_data().values.sum() for patch in ax.patches] == [20, whole["sign"].n_drop]
    assert whole.plot_leverage().get_ylim() == pytest.approx(weighted.plot_leverage().get_ylim())


def test_zero_weights_in_the_degrees_of_freedom_are_reported():
    data = simulate(0, 60).assign(w=np.arange(60) % 3)
    results = smf.wls("y ~ x", data, weights=data.w).fit()
    assert results.df_resid == 58
    audit = zr.audit(results, "x", method="amip")
    table = zr.AuditTable({"A": audit, "B": zr.ols("y ~ x", data).audit("x", method="amip")})
    assert all("counts 20 rows of weight zero" in flat(text) for text in (audit, audit.summary()))
    for text in (audit.to_latex(), table, table.summary()):
        assert "degrees of freedom count rows of weight zero" in flat(text)
    assert "weight zero" not in flat(zr.ols("y ~ x", data, weights="w").audit("x", method="amip"))


def test_lost_identification_is_reported_if_it_comes_first():
    data = simulate(0, 200).assign(treat=(np.arange(200) < 3) * 1.0)
    sturdy = zr.ols("y ~ treat", data.assign(y=data.y + 8 * data.treat)).audit("treat")
    for text in (sturdy, sturdy.summary()):
        assert "Some set of 3 rows leaves treat unidentified" in flat(text)
    assert "unidentified do not count; the smallest seen has 3 rows" in flat(
        zr.AuditTable({"A": sturdy})
    )
    assert json.loads(sturdy.to_json())["audits"][0]["unidentified_at"] == 3
    data.loc[:2, "y"] = [5, -1, -1]
    fragile = zr.ols("y ~ treat", data).audit("treat", targets="sign")
    assert fragile["sign"].n_drop == 1
    assert "unidentified" not in flat(fragile) + fragile.summary()


def test_a_flip_of_the_reduced_form_is_no_collapse():
    data = simulate(1, 300)
    data["x"] += 0.2 * data.z
    audit = zr.iv("y ~ [x ~ z]", data.assign(y=data.y + 0.5 * data.x)).audit("x", targets="sign")
    assert audit.first_stage > 10 > audit["sign"].first_stage > 4
    before, after = (
        smf.ols("x ~ z", part).fit().params.z for part in (data, data.drop(audit["sign"].rows))
    )
    assert before * after > 0
    assert "It is the reduced form that changes sign, not the first stage." in audit.summary()
    assert "the first stage is weak" in audit.summary() and "collapsed" not in audit.summary()
    assert audit.to_frame().first_stage_flipped.tolist() == [False]
