"""The claim is the question's: its side, its t statistic, and the corrections of every refit."""

from itertools import combinations

import numpy as np
import pytest

from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.regression import WeightedRegression
from zamrobust.bounds.check.significance.inequality import Inequality, _most_emptied
from zamrobust.bounds.check.significance.t_statistic import TStatistic, TTest
from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.models.covariance import Adjustment
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.question.targets import CrossNull, GainSignificance, LoseSignificance
from zamrobust.question.units import Units

ROWS = 20
FIRST, SECOND = Grouping(np.arange(ROWS).clip(3, 15) // 2), Grouping(np.arange(ROWS) ** 2 % 11)
ERRORS = {
    "classical": CovOptions("nonrobust", True),
    "HC1": CovOptions("HC1", True),
    "HC2": CovOptions("HC2", True),
    "HC3": CovOptions("HC3", True),
    "one-way": CovOptions("cluster", True, (FIRST,)),
    "two-way": CovOptions("cluster", True, (FIRST, SECOND)),
    "HAC": CovOptions("HAC", True, kernel=lambda lags: np.ones(lags + 1)),
    "CRV3": CovOptions("CRV3", True, (FIRST,)),
}
LOSE, GAIN = LoseSignificance("significance", -1), GainSignificance("significance", 1)
BOTH = GainSignificance("both", -1, flips=True)


def estimand_of(errors, instruments=0):
    rng = np.random.default_rng(0)
    x, noise, *others = rng.normal(size=(4, ROWS))
    # The last column goes with its one row, which lowers the rank.
    design = np.column_stack([x, np.ones(ROWS), np.arange(ROWS) == 0])
    options = {"weights": rng.uniform(1, 3, ROWS)}
    if instruments:
        excluded = np.column_stack([50 * (x + others[0]), others[1]])[:, :instruments]
        options |= {"endogenous": np.array([0]), "excluded": excluded}
    model = LinearModel(x + noise, design, ERRORS[errors].covariance(None), **options)
    return model.estimand(np.array([1.0, 0, 0]))


def inequality_of(estimand, target, units=None, null=0.0):
    units = units or Units(ROWS)
    test = TTest.of(WeightedRegression.of(estimand, units), null, estimand.model.covariance)
    return Inequality.of(test, estimand, units, target)


@pytest.mark.parametrize("groups", [None, Grouping(np.arange(ROWS).clip(2) // 2)])
@pytest.mark.parametrize("errors", ["classical", "HC1", "one-way", "two-way"])
def test_the_width_is_no_more_favourable_than_that_of_any_refit(errors, groups):
    estimand, units = estimand_of(errors), Units(ROWS, groups)
    covariance, refits = estimand.model.covariance, []
    for chosen in (it for size in range(3) for it in combinations(range(units.count), size)):
        rows = units.rows_of(np.array(chosen, dtype=int))
        factors, dof = covariance.adjust(ROWS - len(rows), 3 - (0 in rows), rows)
        refits.append([LOSE.critical(dof), *np.multiply(factors, [1, 1, -1][: len(factors)])])
    for target, sign in [(LOSE, -1), (GAIN, 1), (BOTH, 1)]:
        multiplier, weights = inequality_of(estimand, target, units).width(2)
        critical, *factors = sign * np.min(sign * np.array(refits), axis=0)
        assert np.sign(multiplier) == sign and weights[0] == 1
        if groups is None:
            assert multiplier**2 * np.array(weights) == pytest.approx(
                critical**2 * np.array(factors), 0.2
            )
        # The critical value multiplies the sum of the terms, so it is the same for each.
        least = (multiplier / critical) ** 2
        assert sign * (factors[0] - least) >= -1e-12
        if len(weights) > 1 and groups is None:
            assert (sign * (factors - least * np.array(weights)) >= -1e-12).all()


def test_there_is_no_width_if_a_set_can_leave_one_cluster():
    with pytest.raises(UnprovableError):
        inequality_of(estimand_of("one-way"), LOSE).width(16)


@pytest.mark.parametrize(("factor", "dof"), [(0.0, 9), (np.nan, 9), (np.inf, 9), (1.0, np.nan)])
def test_there_is_no_width_if_a_correction_is_no_positive_number(factor, dof, monkeypatch):
    estimand, ends = estimand_of("HC1"), (Adjustment((factor,), dof),) * 2
    monkeypatch.setattr(type(estimand.model.covariance.convention), "extremes", lambda *_: ends)
    with pytest.raises(UnprovableError):
        inequality_of(estimand, LOSE).width(1)


def test_a_cluster_is_emptied_although_its_rows_shares_round_down():
    clusters = Grouping(np.arange(30) // 10)
    assert _most_emptied(clusters, clusters, 1) == 1


def test_the_side_is_that_of_the_target():
    estimand = estimand_of("HC1")
    assert [inequality_of(estimand, it).side for it in (LOSE, BOTH, GAIN)] == [1, 1, -1]
    for target, null in [
        (LoseSignificance("significance", 1), 0.0),
        (LOSE, 0.5),
        (CrossNull("sign", -1), 0.0),
    ]:
        with pytest.raises(UnprovableError):
            inequality_of(estimand, target, null=null)


@pytest.mark.parametrize("instruments", range(3))
@pytest.mark.parametrize("errors", ERRORS)
def test_which_errors_are_covered(errors, instruments):
    uncovered = ("HAC", "CRV3", *(("HC2", "HC3", "two-way") if instruments > 1 else ()))
    estimand = estimand_of(errors, instruments)
    assert Inequality.applies(estimand, LOSE) == (errors not in uncovered)
    if instruments:
        assert not Inequality.applies(estimand.model.estimand(np.array([0, 1.0, 0])), LOSE)


@pytest.mark.parametrize(
    ("errors", "instruments"), [("classical", 0), ("HC3", 0), ("two-way", 1), ("one-way", 2)]
)
def test_the_three_vectors_give_the_models_t_statistic(errors, instruments):
    estimand, target = (
        estimand_of(errors, instruments),
        LoseSignificance("significance", -1, null=-0.2),
    )
    test = inequality_of(estimand, target, null=-0.2).test
    covariances = [pair.covariance() for pair in test.pairs]
    statistic, covariance = TStatistic(test, covariances, True), estimand.model.covariance
    assert (test.classical, test.leverage_power) == (errors == "classical", 2 * (errors == "HC3"))
    geometries = [*(it.exact for it in covariances), statistic.wide_geometry]
    assert statistic.rounding == sum(it.rounding for it in geometries if it)
    if errors == "HC3":
        return
    a, x, r = statistic.instrument, statistic.regressor, statistic.outcome
    e, factors = r - a @ r / (a @ x) * x, covariance.adjust(ROWS, 3, np.arange(0)).factors
    squares = [np.sum(it.sums(a * e) ** 2) for it in test.clusterings]
    variance = np.multiply(factors, [1, 1, -1][: len(factors)]) @ (
        [e @ e] if test.classical else squares
    )
    assert a @ r / np.sqrt(variance) == pytest.approx(
        (estimand.full.estimate + 0.2) / estimand.full.se
    )
