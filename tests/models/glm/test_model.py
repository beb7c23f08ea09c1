"""The likelihood model on arrays: derivatives, scores and the existence of a maximum."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit

from zamrobust import NotEstimableError
from zamrobust.models.covariance import Adjustment, Convention, Covariance
from zamrobust.models.glm.families import Binomial, NegativeBinomial, PowerVariance
from zamrobust.models.glm.likelihood import Observations
from zamrobust.models.glm.likelihood_model import Classical, LikelihoodModel
from zamrobust.models.groups.grouping import Grouping

N = 60
FAMILIES = [
    *map(Binomial, ["logit", "probit", "cloglog", "loglog"]),
    *(PowerVariance(power, log_link=True) for power in (1, 1.4, 2)),
    *(PowerVariance(power, log_link=False) for power in (0, 2, 3)),
    NegativeBinomial(0.7),
]


class Fixed(Convention):
    def adjust(self, counts):
        return Adjustment((0.02, 0.03, 0.01), np.inf)


CLASSICAL = Covariance(Fixed(), classical=True)
FIRST, SECOND = Grouping(np.arange(N) % 15), Grouping(np.arange(N) // 5)
COVARIANCES = {
    "observed": (CLASSICAL, Classical()),
    "expected-pearson": (CLASSICAL, Classical(False, "pearson")),
    "observed-deviance": (CLASSICAL, Classical(True, "deviance")),
    "robust": (Covariance(Fixed()), Classical()),
    "two-way": (Covariance(Fixed(), clusters=(FIRST, SECOND)), Classical()),
    "hac": (Covariance(Fixed(), lag_weights=np.array([1, 0.6, 0.3])), Classical()),
}


def simple(family, outcome, regressors):
    ones = np.ones(len(outcome))
    rows, start = Observations(outcome, 0 * ones, ones, ones, ones), np.zeros(regressors.shape[1])
    return LikelihoodModel(family, rows, regressors, start, CLASSICAL, Classical())


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_the_score_is_the_slope_of_the_deviance(family):
    outcome, index, step = np.array([0.2, 0.9, 0.5]), np.array([0.3, 1.1, 2.0]), 1e-6
    slope = (family.deviance(outcome, index + step) - family.deviance(outcome, index - step)) / step
    assert family.terms(outcome, index).score == pytest.approx(-slope / 4, rel=1e-6)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_scores_match_finite_differences(family, covariance):
    rng = np.random.default_rng(0)
    regressors = np.column_stack([np.ones(N), rng.uniform(-1, 1, (N, 2))])
    weights = rng.uniform(1, 3, (3, N))
    rows = Observations(rng.uniform(0.1, 0.9, N), rng.uniform(0, 0.2, N), *weights)
    dropped = np.array([4, 9])

    def solve(row=0, change=0.0):
        precisions = rows.precisions * (1 + change * (np.arange(N) == row))
        changed, start = rows._replace(precisions=precisions), np.array([1.0, 0, 0])
        model = LikelihoodModel(family, changed, regressors, start, *COVARIANCES[covariance])
        return model.estimand(np.array([0, 1, -0.5])).solve(dropped)

    solution = solve()
    for row in (0, 17, 59):
        up, down = solve(row, 1e-4), solve(row, -1e-4)
        assert solution.estimate_scores[row] == pytest.approx(
            (up.estimate - down.estimate) / 2e-4, rel=1e-5
        )
        assert solution.variance_scores[row] == pytest.approx(
            (up.variance - down.variance) / 2e-4, rel=1e-4
        )
    kept = np.delete(np.arange(N), dropped)
    assert solution.leverage(kept).sum() == pytest.approx(3)
    assert solution.residuals * solution.pulls == pytest.approx(solution.estimate_scores)


def separated_rows(outcome, regressors):
    """The largest set of rows that meets Albert and Anderson's condition, as a linear programme."""
    signed, (n, p) = regressors * (2 * outcome - 1)[:, None], regressors.shape
    bounds = [(None, None)] * p + [(0, 1)] * n
    best = linprog(
        -np.repeat([0, 1], [p, n]), np.c_[-signed, np.eye(n)], np.zeros(n), bounds=bounds
    )
    return best.x[p:] > 0.5


@settings(max_examples=150)
@given(seed=st.integers(0, 10**6), family=st.sampled_from(FAMILIES[:4]), ties=st.booleans())
def test_exactly_the_separated_rows_leave_the_fit(seed, family, ties):
    rng = np.random.default_rng(seed)
    slope = rng.integers(-2, 3, 20) if ties else rng.standard_t(3, 20)
    regressors = np.column_stack([np.ones(20), slope, np.arange(20) % 3 == 0])
    outcome = 1.0 * (rng.uniform(size=20) < expit(slope))
    estimand = simple(family, outcome, regressors).estimand(np.array([0, 1.0, 0]))
    for count in (0, 5):
        left = count + np.flatnonzero(~separated_rows(outcome[count:], regressors[count:]))
        rest = regressors[left]
        if not len(left) or np.linalg.matrix_rank(rest) == np.linalg.matrix_rank(rest[:, ::2]):
            with pytest.raises(NotEstimableError):
                estimand.solve(np.arange(count))
            continue
        solution = estimand.solve(np.arange(count))
        assert np.array_equal(np.flatnonzero(solution.fit.weights), left)
        assert abs(solution.estimate_scores[count:].sum()) < 1e-6


def test_poisson_separation_and_lost_columns():
    group = np.repeat([0.0, 1.0], [8, 3])
    outcome = np.array([1, 3, 0, 2, 5, 1, 0, 2, 0, 0, 4.0])
    model = simple(PowerVariance(1, True), outcome, np.column_stack([np.ones(11), group]))
    intercept, slope = (model.estimand(contrast) for contrast in np.eye(2))
    assert intercept.solve(np.array([10])).estimate == pytest.approx(np.log(14 / 8))
    with pytest.raises(NotEstimableError, match="separated"):
        slope.solve(np.array([10]))
    with pytest.raises(NotEstimableError):
        slope.solve(np.arange(8, 11))
    without = intercept.solve(np.arange(8, 11))
    assert without.estimate == pytest.approx(np.log(14 / 8))
    assert np.isinf(without.leverage(np.array([9])))


def test_units_and_far_outliers_do_not_matter():
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(size=200), 1e6)
    outcome = 1.0 * (rng.uniform(size=201) < expit(x))
    for family in FAMILIES[:4]:
        plain, scaled = (
            simple(family, outcome, np.column_stack([np.ones(201), x * unit])).estimand(
                np.array([0, unit])
            )
            for unit in (1.0, 1e12)
        )
        assert scaled.full.estimate == pytest.approx(plain.solve(np.array([200])).estimate)
        assert np.isfinite(scaled.full.variance_scores).all()


@pytest.mark.parametrize("coding", [1.0, -2.0])
def test_a_category_leaves_with_its_last_event_and_no_sooner(coding):
    rng, rare = np.random.default_rng(0), np.arange(N) < 8
    outcome = np.where(rare, np.arange(N) < 2, rng.random(N) < 0.5).astype(float)
    design = np.column_stack([np.ones(N), rng.normal(size=N), coding * rare])
    model = simple(Binomial("logit"), outcome, design)
    assert np.count_nonzero(model.maximum(np.array([0])).weights) == N - 1
    fit = model.maximum(np.array([0, 1]))
    assert np.array_equal(fit.weights > 0, ~rare)
    expected = sm.Logit(outcome[~rare], design[~rare, :2]).fit(disp=0).params
    assert fit.coefficients[:2] == pytest.approx(expected)
