"""The sign in a likelihood with absorbed effects, against refits with dummies."""

import os

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support.brute_force import kept_masks
from support.convex import BINARY, FAMILIES, Regression, mean_and_slope, tight_null

import zamrobust as zr

SWEEP = bool(os.environ.get("ZAMROBUST_FULL_SWEEP"))


def panel(seed, kind, levels, size):
    """Some have a control, a second factor, or levels that one deletion separates."""
    rng, rows = np.random.default_rng(seed), levels * size
    data = pd.DataFrame({"firm": np.arange(rows) // size, "year": np.arange(rows) % 3})
    effects = rng.normal(-(seed % 2), 0.6, levels)[data.firm]
    data = data.assign(x=rng.normal(size=rows) + effects, z=rng.standard_t(5, rows))
    mean = mean_and_slope(kind, 0.3 * data.x + 0.2 * data.z + effects)[0]
    data["y"] = rng.binomial(1, mean) if kind in BINARY else rng.poisson(2 * mean)
    return data, "y ~ x + C(firm)" + ["", " + z", " + z + C(year)"][seed % 3]


@pytest.mark.filterwarnings("ignore")
def test_no_bound_passes_a_set_that_only_just_crosses():
    shares = []
    for seed in range(120 if SWEEP else 4):
        kind, side = ("poisson", "logit", "poisson", "probit")[seed % 4], (-1) ** (seed // 2)
        data, formula = panel(seed, kind, 36 - 5 * (seed % 7 == 1), (12, 20, 6)[seed // 4 % 3])
        results = smf.glm(formula, data, family=FAMILIES[kind]()).fit(tol=1e-12)
        contrast, ones = 1.0 * (results.params.index == "x"), np.ones(len(data))
        estimand = zr.wrap(results).host.model.estimand(contrast)
        assert estimand.model.factors
        units = data.firm.to_numpy() if seed % 5 == 2 else np.arange(len(data))
        arrays = (results.model.exog, results.model.endog, contrast, 0 * ones, ones, units, units)
        regression = Regression(kind, *arrays, "nonrobust", False, True)
        regression.start, size = results.params.to_numpy().clip(-12, 12), (3, 8, 1, 5, 2)[seed % 5]
        order = np.argsort(np.bincount(units, side * estimand.full.estimate_scores))
        masks = np.ones((2, units.max() + 1))
        masks[1, order[:size]] = 0
        if size == 1:
            masks = kept_masks(units.max() + 1, 1)
        null = tight_null("sign", side, *regression.refit(masks))
        shares.append(regression.bound(estimand, "sign", null, 2 * size, seed % 8 == 7) / size)
    print(np.quantile(shares, [0.25, 0.5, 0.75]))
    assert 0.5 < np.median(shares) <= max(shares) <= 1


def test_a_default_audit_proves_half_of_the_set():
    pf = pytest.importorskip("pyfixest")
    data, _ = panel(0, "logit", 40, 40)
    fit = zr.wrap(pf.fepois("y ~ x | firm", data, vcov="hetero"), data=data)
    found = fit.audit("x", targets=["sign"])["sign"]
    assert 5 < found.n_drop / 2 < found.lower_bound <= found.n_drop
    without = smf.glm("y ~ x + C(firm)", data.drop(found.rows), family=sm.families.Poisson())
    assert without.fit().params["x"] < 0
