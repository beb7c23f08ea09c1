"""Claims that stay finite where a drop makes a coefficient infinite, against cells' means."""

import os
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import zamrobust as zr

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
ONE_EVENT = pd.DataFrame({"y": [1, 0, 0, 0, 1, 1, *[0] * 38], "t": [1] * 4 + [0] * 40})
LINKS = sm.families.links


@pytest.mark.parametrize(
    "family",
    [
        sm.families.Binomial(),
        sm.families.Binomial(LINKS.Probit()),
        sm.families.Binomial(LINKS.CLogLog()),
        sm.families.Poisson(),
    ],
)
def test_the_effect_without_an_arms_last_event_is_its_limit(family):
    results = smf.glm("y ~ t", ONE_EVENT, family=family).fit(tol=1e-13)
    found = zr.audit(results, zr.marginal_effect("t"), certify=True)["sign"]
    assert (list(found.rows), found.lower_bound) == ([0], 1)
    variance = 0.05 * (1 if isinstance(family, sm.families.Poisson) else 0.95) / 40
    assert (found.estimate, found.se) == pytest.approx((-0.05, np.sqrt(variance)))


@pytest.mark.parametrize(
    "claim",
    [
        "exp(t) - 1",
        "plogis(Intercept + t) - plogis(Intercept)",
        {"dummy": True},
        {},
        {"at": "mean"},
    ],
)
def test_no_bound_passes_over_a_set_that_separates(claim):
    results = smf.logit("y ~ t", ONE_EVENT).fit(disp=0)
    if isinstance(claim, dict):
        results, claim = results.get_margeff(**claim), "t"
    assert zr.audit(results, claim, targets="sign", certify=True)["sign"].lower_bound == 1


def test_an_infinite_coefficient_is_still_no_finding():
    results = smf.logit("y ~ t", ONE_EVENT).fit(disp=0)
    assert zr.audit(results, "t", targets="sign")["sign"].lower_bound > 1


@pytest.mark.parametrize("seed", range(100 if os.environ.get("ZAMROBUST_FULL_SWEEP") else 6))
def test_bounds_hold_for_a_saturated_model_of_rare_events(seed):
    """Its predictions are the cells' means, separated or not."""
    rng, strata = np.random.default_rng(seed), 1 + seed % 2
    sizes = rng.integers(4, 12, 2 * strata)
    cell = np.repeat(np.arange(2 * strata), sizes)
    y = np.concatenate([np.arange(size) < rng.integers(1, 4) for size in sizes])
    frame = pd.DataFrame({"y": 1 * y, "t": cell % 2, "g": cell // 2})

    def effect(kept):
        rows, events = np.bincount(cell, kept), np.bincount(cell, kept * y)
        means = events / np.where(rows, rows, np.nan)
        return (means[1::2] - means[::2]) @ (rows[1::2] + rows[::2])

    def without(rows):
        return effect(1.0 * ~np.isin(np.arange(len(y)), rows))

    if abs(full := without([])) < 1e-9:
        pytest.skip("The effect has no sign.")
    results = smf.logit("y ~ t" + " * g" * (strata - 1), frame).fit(disp=0)
    found = zr.audit(results, zr.marginal_effect("t"), targets="sign", max_share=0.4)["sign"]
    smaller = combinations(range(len(y)), min(found.lower_bound - 1, 3))
    assert not any(without(rows) * full < -1e-9 for rows in smaller)
    assert not found.n_drop or without(found.positions) * full < 0


def test_the_limit_counts_the_separated_rows_and_their_cluster_as_statsmodels_does():
    frame = ONE_EVENT.assign(village=np.arange(44) // 4)

    def fit(rows):
        model = smf.glm("y ~ t", rows, family=sm.families.Binomial())
        return model.fit(cov_type="cluster", cov_kwds={"groups": rows.village}, tol=1e-13)

    found = zr.audit(fit(frame), zr.marginal_effect("t"), targets="sign")["sign"]
    by_hand = fit(frame.drop(found.rows)).get_margeff(dummy=True)
    assert list(found.rows) == [0]
    assert (found.estimate, found.se) == pytest.approx((*by_hand.margeff, *by_hand.margeff_se))
