"""Likelihoods with absorbed effects: their scores, their separated rows and their work."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import zamrobust as zr
from zamrobust.arrays import NO_ROWS
from zamrobust.errors import DegenerateFitError
from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.models.fixed_effects import level_system
from zamrobust.models.glm.families import Binomial, PowerVariance
from zamrobust.models.glm.likelihood import Effects, Observations
from zamrobust.models.glm.likelihood_model import AbsorbedLikelihood, Classical, LikelihoodModel
from zamrobust.models.groups.grouping import Grouping

FAMILIES = {
    "poisson": PowerVariance(1, log_link=True),
    "logit": Binomial("logit"),
    "probit": Binomial("probit"),
}
FIRST = np.array([1.0, 0.0])


def arrays(kind, seed, n, levels):
    rng = np.random.default_rng(seed)
    factors = [Grouping(rng.integers(count, size=n)) for count in levels]
    first = rng.normal(size=n) if seed % 2 else rng.random(n) < 0.3
    regressors = 1.0 * np.column_stack([first, rng.random(n) < 0.15])
    chances = expit(0.4 * first - 0.6)
    outcome = rng.poisson(2 * chances) if kind == "poisson" else rng.random(n) < chances
    ones = np.ones(n)
    rows = Observations(1.0 * outcome, 0.1 * rng.normal(size=n), ones, 1 + rng.random(n), ones)
    return rows, regressors, factors


def absorbed(kind, rows, regressors, factors, options, observed=True):
    given = rows, regressors, np.zeros(2), options.covariance(None), Classical(observed)
    model = AbsorbedLikelihood(FAMILIES[kind], *given, Effects(factors))
    model.sandwich_is_observed = observed
    return model


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
@pytest.mark.parametrize(
    ("kind", "observed"), [("poisson", True), ("logit", True), ("probit", True), ("probit", False)]
)
def test_scores_are_finite_differences(kind, observed, cov_type):
    rows, regressors, factors = arrays(kind, 1, 150, [8, 5])
    clusters = (Grouping(np.arange(150) % 11),) if cov_type == "cluster" else ()
    options, dropped = CovOptions(cov_type, False, clusters), np.array([3, 77])

    def solve(row=0, change=0.0):
        weighted = rows._replace(
            precisions=rows.precisions * (1 + change * (np.arange(150) == row))
        )
        return (
            absorbed(kind, weighted, regressors, factors, options, observed)
            .estimand(FIRST)
            .solve(dropped)
        )

    at = solve()
    for row in (0, 40, 149):
        up, down = solve(row, 1e-4), solve(row, -1e-4)
        slopes = (up.estimate - down.estimate) / 2e-4, (up.variance - down.variance) / 2e-4
        assert (at.estimate_scores[row], at.variance_scores[row]) == pytest.approx(slopes, rel=1e-4)


@pytest.mark.parametrize("kind", ["poisson", "logit"])
def test_a_refit_without_a_small_level_factorises_once(kind, monkeypatch):
    rows, regressors, factors = arrays(kind, 1, 6000, [200, 3])
    estimand = absorbed(kind, rows, regressors, factors, CovOptions("HC0", False)).estimand(FIRST)
    assert estimand.full.has_se
    built, build = [], level_system.LevelSystem.__init__
    monkeypatch.setattr(level_system.LevelSystem, "__init__", lambda *a: built.append(build(*a)))
    keep = factors[0].codes != 1
    refit = estimand.solve(np.flatnonzero(~keep))
    assert len(built) == 1
    rest = rows.take(keep), regressors[keep], [factor.take(keep) for factor in factors]
    fresh = absorbed(kind, *rest, CovOptions("HC0", False)).estimand(FIRST).full
    assert (refit.estimate, refit.se) == pytest.approx((fresh.estimate, fresh.se), rel=1e-9)


def outcome_of(model, dropped):
    try:
        solution = model.estimand(np.eye(model.n_params)[0]).solve(dropped)
    except DegenerateFitError as error:
        return type(error)
    fit = solution.fit
    return [solution.estimate, solution.se, np.count_nonzero(fit.weights), fit.span.rank]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(FAMILIES)),
    st.integers(0, 10_000),
    st.integers(30, 80),
    st.lists(st.integers(2, 9), min_size=1, max_size=3),
)
def test_sparse_data_give_what_the_dummies_give(kind, seed, n, levels):
    """Most of these samples are separated: by a level, by several, or with a regressor."""
    rows, regressors, factors = arrays(kind, seed, n, levels)
    options = CovOptions("HC0", False)
    design = np.hstack([regressors, *(np.eye(it.count)[it.codes] for it in factors)])
    start, covariance = np.zeros(design.shape[1]), options.covariance(None)
    dense = LikelihoodModel(FAMILIES[kind], rows, design, start, covariance, Classical())
    model = absorbed(kind, rows, regressors, factors, options)
    for dropped in (NO_ROWS, np.arange(0, n, 9)):
        expected = outcome_of(dense, dropped)
        if isinstance(expected, list):
            expected = pytest.approx(expected, abs=1e-7, nan_ok=True)
        assert outcome_of(model, dropped) == expected


def test_effects_too_many_for_the_direct_solver(monkeypatch):
    given = "poisson", *arrays("poisson", 1, 400, [40, 30, 5]), CovOptions("HC0", False)
    direct = outcome_of(absorbed(*given), np.arange(20))
    monkeypatch.setattr(level_system, "_MOST_DIRECT_LEVELS", 0)
    assert outcome_of(absorbed(*given), np.arange(20)) == pytest.approx(direct, rel=1e-8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [0, 4])
def test_rare_events_in_many_categories_need_no_more_than_greedy(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.normal(size=3000), "g": rng.integers(40, size=3000)})
    df["y"] = 1 * (rng.random(3000) < expit(0.45 * df.x - 4.3))
    df = df[df.groupby("g").y.transform("sum") > 0]
    fit, refits, maximum = (
        zr.wrap(smf.logit("y ~ x + C(g)", df).fit(disp=0)),
        [],
        LikelihoodModel.maximum,
    )
    monkeypatch.setattr(LikelihoodModel, "maximum", lambda *a: refits.append(1) or maximum(*a))
    audit = fit.audit("x")
    assert len(refits) < 80
    estimand = audit._subject.question.estimand
    for target in audit._subject.question.targets:
        solution, rows = estimand.full, []
        while not target.met(solution):
            rows.append(solution.leading(target.score_mix(solution), 1)[0][0])
            solution = estimand.solve(np.sort(rows))
        assert audit[target.name].n_drop <= len(rows)
