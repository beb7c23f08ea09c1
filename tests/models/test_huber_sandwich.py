"""Huber regression with weights and sandwich errors, against RLM and statsmodels' sandwich."""

import pickle
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats import sandwich_covariance
from statsmodels.tools.numdiff import approx_fprime
from support.host_checks import assert_close, meets, numbers, ours

import zamrobust as zr

FORMULA = "y ~ x + z"


def sample(n=200, seed=0, slope=0.3):
    rng = np.random.default_rng(seed)
    g, h = rng.permutation(n) % max(n // 10, 6), rng.permutation(n) % 15
    x, z = rng.normal(size=(2, n)) + rng.normal(size=(2, n))[:, g]
    y = slope * x + z + rng.standard_t(3, n) + rng.normal(size=n)[g]
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h, "w": rng.integers(0, 4, n)})


def by_hand(df, weights=None, cluster=None, cov_type=None):
    """RLM on repeated rows, with the estimating equations' slope by finite differences."""
    df = df if weights is None else df[df[weights] > 0]
    w = np.ones(len(df), dtype=int) if weights is None else df[weights].to_numpy()
    fit = smf.rlm(FORMULA, df.iloc[np.repeat(np.arange(len(df)), w)]).fit(
        conv="coefs", tol=1e-13, maxiter=999
    )
    design, b = np.c_[np.ones(len(df)), df.x, df.z], fit.params.to_numpy()

    def terms(b):
        return (
            design
            * (w * sm.robust.norms.HuberT().psi((df.y.to_numpy() - design @ b) / fit.scale))[
                :, None
            ]
        )

    parts = (
        terms(b),
        np.linalg.inv(approx_fprime(b, lambda b: terms(b).sum(axis=0), 1e-8, centered=True)),
    )
    if isinstance(cluster, list):
        cov = sandwich_covariance.cov_cluster_2groups(parts, df[cluster].to_numpy())[0]
    elif cluster:
        cov = sandwich_covariance.cov_cluster(parts, df[cluster].to_numpy())
    else:
        cov = sandwich_covariance.cov_white_simple(parts, use_correction=cov_type != "HC0")
    se = np.sqrt(cov[1, 1])
    return [b[1], se, b[1] - 1.959963985 * se, b[1] + 1.959963985 * se]


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "HC0"},
        {"weights": "w"},
        {"cluster": "g"},
        {"cluster": ["g", "h"], "weights": "w"},
    ],
    ids=str,
)
def test_findings_are_the_refits_by_hand(options):
    df = sample()
    fit, before = zr.huber(FORMULA, df, **options), by_hand(df, **options)
    assert_close(numbers(fit, "x"), before, 1e-5)
    audit = pickle.loads(
        pickle.dumps(fit.audit("x", targets=["sign", "significance"], max_share=0.4))
    )
    for target in audit:
        after = by_hand(df.drop(audit[target].rows), **options)
        assert_close(ours(audit[target]), after, 1e-5)
        assert_close(numbers(fit.drop(audit[target]), "x"), after, 1e-5)
        assert meets(target, before, after)


def test_scores_predict_a_change_of_weights():
    """The median and the inliers move in steps, so the change is a large one on many rows."""
    df = sample(20_000).assign(w=lambda it: it.w + 0.5)
    fit_on = partial(zr.huber, FORMULA, cluster="g", weights="w")
    scores = fit_on(df).influence("x").scores
    for name, at in (("estimate", 0), ("se", 1)):
        step = 0.05 * np.sign(scores[name])
        up, down = (numbers(fit_on(df.assign(w=df.w * (1 + s))), "x")[at] for s in (step, -step))
        assert scores[name] @ step == pytest.approx((up - down) / 2, rel=0.05)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("seed", range(2))
def test_no_bound_passes_brute_force(seed, weights):
    df = sample(18, seed, slope=1).assign(w=lambda it: it.w + 1)
    options = {"cluster": "g", "weights": weights}
    audit = zr.huber(FORMULA, df, **options).audit("x", unit="g", max_share=0.34)
    before, sets = by_hand(df, **options), [s for k in (1, 2) for s in combinations(range(6), k)]
    after = [by_hand(df[~df.g.isin(each)], **options) for each in sets]
    for target in audit:
        sizes = [len(s) for s, it in zip(sets, after, strict=True) if meets(target, before, it)]
        assert audit[target].lower_bound == min(sizes, default=3)


def test_only_the_unweighted_sign_takes_the_classical_fits_bound():
    df = sample(400, slope=0.7).assign(w=lambda it: it.w + 1)
    classical, clustered, weighted = (
        zr.huber(FORMULA, df, **options).audit("x", targets=["sign", "significance"], max_share=0.1)
        for options in ({}, {"cluster": "g"}, {"weights": "w"})
    )
    assert clustered["sign"].lower_bound == classical["sign"].lower_bound
    assert max(it.lower_bound for it in (clustered["significance"], weighted["sign"])) <= 2


def test_the_results_agree_with_themselves_and_ignore_units():
    df = sample()
    fit = zr.huber(FORMULA, df, cluster="g", weights="w", use_t=True)
    audit = fit.audit("x", method="amip")
    assert np.allclose(
        [fit.pvalues["x"], *fit.conf_int().loc["x"]], [audit.pvalue, *audit.conf_int]
    )
    assert "cluster" in str(fit.summary()) and zr.wrap(fit.results).host is fit.host
    assert np.allclose(fit.predict(df[df.w > 0]), fit.fittedvalues)
    scaled = zr.huber(FORMULA, df.assign(w=df.w / 7e9, y=1e6 * df.y), cluster="g", weights="w")
    assert np.allclose(scaled.bse, 1e6 * fit.bse)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HC3"}, "no 'HC3' errors"),
        ({"cov_type": "CRV3", "cluster": "g"}, "no 'CRV3' errors"),
        ({"cov_type": "nonrobust", "weights": "w"}, "do not go with weights"),
        ({"use_t": True}, "use_t"),
        ({"weights": "x"}, "not negative"),
        ({"cluster": np.ones(200)}, "at least two clusters"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(zr.ZamrobustError, match=message):
        zr.huber(FORMULA, sample(), **options)
