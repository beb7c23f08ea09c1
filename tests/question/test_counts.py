"""Count-weighted averages against an event study that is fitted and averaged again by hand."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import zamrobust as zr

CELLS = ["c2_2", "c2_3", "c3_3"]


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(5)
    unit, year = np.divmod(np.arange(120), 4)
    cohort = np.select([unit < 2, unit < 14], [2, 3], 0)
    y = rng.normal(size=120) + np.select([cohort == 2, cohort == 3], [3, 0.1]) * (year >= cohort)
    frame = pd.DataFrame({"unit": unit, "year": year, "y": y, "w": 1 + unit % 3})
    return frame.assign(**{it: 1.0 * (cohort == int(it[1])) * (year == int(it[3])) for it in CELLS})


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("unit", [None, "unit"])
def test_the_weights_are_counted_again(panel, unit, weighted):
    fit = zr.ols(f"y ~ {' + '.join(CELLS)} | unit + year", panel, weights="w", cov_type="HC0")
    audit = fit.audit(zr.count_weighted(CELLS, weighted=weighted), unit=unit, max_share=0.4)
    for finding in audit.findings.values():
        kept = panel.drop(finding.rows)
        counts = kept[CELLS].mul(kept.w if weighted else 1, axis=0).sum().loc[lambda it: it > 0]
        formula = f"y ~ {' + '.join(counts.index)} + C(unit) + C(year)"
        refit = smf.wls(formula, kept, weights=kept.w).fit(cov_type="HC0")
        test = refit.t_test(
            (counts / counts.sum()).reindex(refit.params.index, fill_value=0).values
        )
        assert np.allclose([finding.estimate, finding.se], [test.effect.item(), test.sd.item()])


def test_a_cell_that_is_emptied_gets_no_weight(panel):
    fit = zr.ols(f"y ~ {' + '.join(CELLS)} | unit + year", panel)
    estimand = fit.audit("count_weighted(^c\\d)", method="amip")._subject.question.estimand
    expected = smf.ols("y ~ c3_3 + C(unit) + C(year)", panel[8:]).fit().params["c3_3"]
    assert np.isclose(estimand.solve(np.arange(8)).estimate, expected)
    with pytest.raises(zr.NotEstimableError, match="no row is left"):
        estimand.solve(np.arange(56))


def test_it_is_pyfixests_event_study(shared):
    pf = pytest.importorskip("pyfixest")
    pytest.importorskip("numpy", "2.1", reason="pyfixest's event studies need it")
    frame = pd.read_csv(shared / "data" / "mpdta.csv").rename(columns={"first.treat": "g"})
    frame["rel"] = (frame.year - frame.g).where(frame.g > 0, -1)

    def on_impact(rows):
        study = pf.event_study(
            rows.copy(), "lemp", "countyreal", "year", "g", estimator="saturated"
        )
        return study.aggregate().loc[0].iloc[:2].astype(float)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        formula = "lemp ~ i(rel, g, ref=-1, ref2=0) | countyreal + year"
        results = pf.feols(formula, frame, vcov={"CRV1": "countyreal"})
        quantity = zr.count_weighted("rel::0:")
        audit = zr.audit(results, quantity, data=frame, unit="countyreal", targets="sign")
        assert np.allclose([audit.estimate, audit.se], on_impact(frame))
        finding = audit["sign"]
        assert np.allclose([finding.estimate, finding.se], on_impact(frame.drop(finding.rows)))


@pytest.mark.parametrize(
    ("given", "message"),
    [("w", "not a dummy"), ("nothing", "No coefficient"), ("c[", "regular"), ([], "a list")],
)
def test_refusals(panel, given, message):
    with pytest.raises(zr.InputError, match=message):
        zr.ols("y ~ c3_3 + w", panel).audit(zr.count_weighted(given))


def test_it_counts_the_cells_of_a_wrapped_event_study(panel):
    pf = pytest.importorskip("pyfixest")
    pytest.importorskip("numpy", "2.1", reason="pyfixest's event studies need it")
    frame = panel.assign(cohort=np.select([panel.unit < 6, panel.unit < 14], [2, 3], 0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        study = pf.event_study(frame, "y", "unit", "year", "cohort", estimator="saturated")
        expected = study.aggregate().loc[0].iloc[:2].astype(float)
        audit = zr.audit(study, zr.count_weighted("rel_time::0"), data=frame, method="amip")
    assert np.allclose([audit.estimate, audit.se], expected)
