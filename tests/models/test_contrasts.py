"""Several contrasts from one refit, against the covariance matrix of the library's own refit."""

import weakref

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import zamrobust as zr
from zamrobust.models.contrasts import Contrasts

FORMULA = "y ~ x + z"
FITS = {
    "classical": lambda df: smf.ols(FORMULA, df).fit(),
    "HC3": lambda df: smf.wls(FORMULA, df, weights=df.w).fit(cov_type="HC3"),
    "HAC": lambda df: smf.ols(FORMULA, df).fit(cov_type="HAC", cov_kwds={"maxlags": 2}),
    "cluster": lambda df: smf.ols(FORMULA, df).fit(cov_type="cluster", cov_kwds={"groups": df.g}),
    "dummies": lambda df: smf.ols(FORMULA + " + C(g)", df).fit(cov_type="HC1"),
    "CRV3": lambda df: zr.ols(FORMULA, df, cluster="g", cov_type="CRV3"),
    "clustered huber": lambda df: zr.huber(FORMULA, df, weights="w", cluster="g"),
    "logit": lambda df: smf.logit("d ~ x + z", df).fit(disp=0, tol=1e-12),
    "probit": lambda df: smf.probit("d ~ x + z", df).fit(disp=0, cov_type="HC0"),
    "huber": lambda df: smf.rlm(FORMULA, df).fit(tol=1e-14, conv="coefs"),
}
DROPPED = np.array([3, 50, 77])


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 160))
    y = x + z + noise
    columns = {"x": x, "z": z + x, "y": y, "d": 1 * (y > 0), "w": rng.uniform(1, 2, 160)}
    return pd.DataFrame({**columns, "g": np.arange(160) % 40})


def slopes(host):
    return np.eye(len(host.names))[[host.names.index("x"), host.names.index("z")]]


@pytest.mark.parametrize("kind", FITS)
def test_estimates_and_covariance_are_the_librarys(frame, kind):
    host = zr.wrap(FITS[kind](frame)).host
    joint = Contrasts(host.model, slopes(host)).without(DROPPED)
    refit = FITS[kind](frame.drop(DROPPED))
    expected = refit.cov_params().loc[["x", "z"], ["x", "z"]].to_numpy()
    assert np.allclose(joint.estimates, refit.params[["x", "z"]], rtol=1e-6)
    assert np.allclose(joint.covariance, expected, rtol=1e-5, atol=0)
    weights = np.array([2.0, -1.0])
    found = joint.covariances(joint.along(weights), weights, np.eye(2))
    assert np.allclose(found, expected @ weights, rtol=1e-5, atol=0)


def test_the_rows_are_factorised_once(frame):
    host = zr.ols(FORMULA + " | g", frame).host
    joint = Contrasts(host.model, slopes(host)).without(DROPPED)
    assert np.isfinite([*joint.estimates, *joint.covariance.ravel()]).all()
    first, second = joint.solutions
    assert first.projection is second.projection is joint.subsample.refit.reduced.projection


@pytest.mark.parametrize("kind", FITS)
def test_releasing_frees_the_scores_and_changes_none(frame, kind):
    host = zr.wrap(FITS[kind](frame)).host
    solution = host.model.estimand(slopes(host)[0]).solve(DROPPED)
    before = np.array([solution.estimate_scores, solution.variance_scores])
    held = weakref.ref(solution.estimate_scores)
    assert held() is not None
    solution.release()
    assert held() is None
    assert np.array_equal([solution.estimate_scores, solution.variance_scores], before)
