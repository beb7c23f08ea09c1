"""The prover as a whole against brute force, with no search to help it."""

from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.api as sm
from support.brute_force import EXPERIMENTS, LIMIT, REGRESSIONS, TARGETS, Problem, random_problem

from zamrobust.bounds import Prover
from zamrobust.bounds.budget import Allowance
from zamrobust.bounds.enumeration import screened_sets
from zamrobust.errors import DegenerateFitError, InputError
from zamrobust.models.covariance import Adjustment, Convention, Covariance
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.question.targets import named_target
from zamrobust.question.units import Units


@dataclass
class Textbook(Convention):
    cov_type: str
    use_t: bool
    monotone = True

    def irregular(self, unit_codes, size):
        return np.zeros(unit_codes.max() + 1, dtype=bool)

    def adjust(self, counts):
        dof = counts.nobs - counts.rank
        factor = {"nonrobust": 1, "HC1": counts.nobs}.get(self.cov_type, dof) / dof
        for clusters in counts.clusters:
            factor, dof = clusters / (clusters - 1) * (counts.nobs - 1) / dof, clusters - 1
        return Adjustment((factor,), dof if self.use_t else np.inf)


def prover_for(problem, limit=LIMIT):
    covariance = Covariance(
        Textbook(problem.cov_type, problem.use_t),
        classical=problem.cov_type == "nonrobust",
        clusters=(Grouping(problem.clusters),) if problem.cov_type == "cluster" else (),
        leverage_power={"HC2": 1, "HC3": 2}.get(problem.cov_type, 0),
    )
    iv = problem.instruments is not None
    estimand = LinearModel(
        problem.outcome,
        problem.design,
        covariance,
        weights=problem.weights,
        endogenous=np.arange(int(iv)),
        excluded=problem.instruments[:, :-1] if iv else None,
    ).estimand(problem.contrast)
    units = Units(len(problem.outcome), None if problem.units is None else Grouping(problem.units))
    targets = [named_target(name, estimand.full, 0.95, problem.null) for name in TARGETS]
    return Prover(estimand, units, targets, limit, certify=False), targets


@pytest.mark.parametrize("shape", EXPERIMENTS + REGRESSIONS)
def test_small_problems_get_the_true_minimum(shape):
    closed_forms, minima = [], []
    for seed in range(70):
        problem = random_problem(seed, shape)
        try:
            prover, targets = prover_for(problem)
        except (DegenerateFitError, InputError):
            continue
        for target, minimum in zip(targets, problem.minima(LIMIT).values(), strict=True):
            early = prover.before_search(target)
            assert early.lower_bound <= minimum, (seed, target)
            proof = prover.after_search(target, None)
            assert proof.lower_bound == minimum, (seed, target)
            if minimum <= LIMIT:
                assert len(proof.witness) == minimum
                assert problem.meets([proof.witness])[target.name][0]
            closed_forms.append(early.lower_bound)
            minima.append(minimum)
    assert np.mean(np.array(minima) > 2) > 0.3
    if shape in EXPERIMENTS:
        assert np.mean(np.array(closed_forms) > 1) > (0.08 if shape == "strata" else 0.4)


def test_a_tie_is_not_a_flip():
    treated = np.arange(16) < 8
    # Dropping the two treated rows of 5 leaves both means at 2.
    outcome = np.array([5, 5, 1, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2.0])
    problem = Problem(np.column_stack([treated, np.ones(16)]), outcome, np.eye(2)[0])
    prover, (sign, *_) = prover_for(problem)
    assert prover.before_search(sign).lower_bound == problem.minima(3)["sign"] == 3


@pytest.mark.parametrize("budget", [1, 30_000, 300_000])
def test_running_out_of_budget_only_weakens_the_bound(budget, monkeypatch):
    monkeypatch.setattr(screened_sets, "ENUMERATION", Allowance(budget, budget))
    monkeypatch.setattr(screened_sets, "PARTIAL_ENUMERATION", 0)
    weaker = 0
    for seed in range(20):
        problem = random_problem(seed, "plain")
        prover, targets = prover_for(problem, 4)
        for target, minimum in zip(targets, problem.minima(4).values(), strict=True):
            bound = prover.after_search(target, None).lower_bound
            assert bound <= minimum
            weaker += bound < minimum
    assert weaker or budget > 100_000


@pytest.mark.parametrize(("rows", "size", "limit"), [(30, 1, 5), (40, 1, 4), (30_000, 1000, 4)])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
def test_the_default_budget_reaches_the_documented_sizes(rows, size, limit, cov_type):
    rng = np.random.default_rng(0)
    groups = np.arange(rows) // size
    design = np.column_stack([rng.normal(size=rows), np.ones(rows), rng.normal(size=rows)])
    outcome = 5 * design[:, 0] + rng.normal(size=rows)
    problem = Problem(design, outcome, np.eye(3)[0], cov_type=cov_type, clusters=groups)
    problem.units = groups if size > 1 else None
    prover, targets = prover_for(problem, limit)
    assert prover.after_search(targets[1], None).lower_bound == limit + 1


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_brute_force_refits_as_statsmodels_does(cov_type):
    rng = np.random.default_rng(0)
    design, outcome, weights = rng.normal(size=(20, 3)), rng.normal(size=20), rng.random(20) + 0.2
    clusters = np.arange(20) // 3
    keep = np.arange(20) > 3
    problem = Problem(design, outcome, np.eye(3)[1], weights, None, cov_type, clusters)
    options = {"groups": clusters[keep]} if cov_type == "cluster" else None
    host = sm.WLS(outcome[keep], design[keep], weights[keep]).fit(
        cov_type=cov_type, cov_kwds=options, use_t=True
    )
    estimate, se, critical = problem.refit(keep[None])
    assert estimate == pytest.approx(host.params[1])
    assert estimate + critical * se == pytest.approx(host.conf_int()[1, 1])
