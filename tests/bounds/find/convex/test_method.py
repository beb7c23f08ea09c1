"""The convex bounds within an audit: where they apply, and designs that are hard for them."""

import inspect
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import zamrobust as zr
from zamrobust.bounds.budget import Budget
from zamrobust.bounds.find.convex.convex_bounds import HuberBound, LikelihoodBound
from zamrobust.models.huber.huber_model import HuberModel
from zamrobust.question.targets import TARGETS, named_target
from zamrobust.question.units import Units


def sample(rows=3000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(2, size=rows), "z": rng.normal(size=rows)})
    index = 0.3 * data.x + 0.4 * data.z
    return data.assign(
        y=rng.binomial(1, 1 / (1 + np.exp(-index))),
        visits=rng.poisson(np.exp(index / 3)),
        wage=index + rng.standard_t(3, rows),
        village=rng.integers(300, size=rows),
        state=rng.integers(40, size=rows),
    )


def bounds(fit, kind=LikelihoodBound, most=200):
    """The proof's own bound for each target that it covers."""
    names = list(fit.host.names)
    estimand = fit.host.model.estimand(np.eye(len(names))[names.index("x")])
    method = kind(estimand, Units(estimand.nobs), most, Budget())
    targets = {name: named_target(name, estimand.full, 0.95, 0.0) for name in TARGETS}
    return {
        name: method.prove(target, 1, most).lower_bound
        for name, target in targets.items()
        if method.applies(target)
    }


def logit(data, controls="z", **options):
    return zr.wrap(
        smf.glm(f"y ~ x + {controls}", data, family=sm.families.Binomial()).fit(**options)
    )


def test_a_default_audit_brackets_a_logit_closely():
    audit = logit(sample()).audit("x")
    for name in ("sign", "significance"):
        assert 0.6 * audit[name].n_drop <= audit[name].lower_bound <= audit[name].n_drop
    assert audit["both"].lower_bound > audit["sign"].lower_bound


def test_huber_and_whole_groups_get_a_bound():
    data = sample()
    found = zr.huber("wage ~ x + z", data).audit("x", targets=["sign"])["sign"]
    assert 10 < found.lower_bound <= found.n_drop
    fit = logit(data, cov_type="cluster", cov_kwds={"groups": data.village})
    found = fit.audit("x", unit="village", targets=["sign"])["sign"]
    assert found.n_drop / 2 < found.lower_bound <= found.n_drop


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("events", [0, 1])
@pytest.mark.filterwarnings("ignore")
def test_a_category_that_is_or_can_be_separated_costs_little(events, cov_type):
    data = sample().assign(rare=lambda data: 1 * (data.index < 12))
    data.loc[:11, "y"] = 1 * (np.arange(12) < events)
    plain, rare = (bounds(logit(data, terms, cov_type=cov_type)) for terms in ("z", "z + rare"))
    assert rare["sign"] > 0.7 * plain["sign"]
    assert rare["significance"] > 0.4 * plain["significance"] > 4


def test_errors_and_models_outside_the_proof_are_declined():
    data = sample()
    hac = logit(data, cov_type="HAC", cov_kwds={"maxlags": 2})
    two_way = logit(data, cov_type="cluster", cov_kwds={"groups": data[["village", "state"]]})
    assert list(bounds(hac)) == list(bounds(two_way)) == ["sign"]
    assert list(bounds(logit(data, "z + C(state)"))) == ["sign"]
    with pytest.warns(sm.tools.sm_exceptions.DomainWarning):
        inverse = smf.glm("I(5 + visits) ~ x", data, family=sm.families.Gamma()).fit()
    assert not bounds(zr.wrap(inverse))
    assert not bounds(zr.huber("wage ~ x", data, t=0.6), HuberBound)
    assert list(bounds(zr.wrap(smf.rlm("wage ~ x", data).fit(cov="H2")), HuberBound)) == ["sign"]


def test_memory_is_a_few_copies_of_the_design():
    fit = logit(sample(40_000))
    tracemalloc.start()
    assert bounds(fit)["sign"] > 100
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 8 * 150


@pytest.mark.parametrize("fill", [1e6, 1e20])
@pytest.mark.filterwarnings("ignore")
def test_a_fill_value_that_hides_a_control_is_one_row_from_the_flip(fill):
    rng = np.random.default_rng(1)
    z = rng.normal(size=600)
    x = z + rng.normal(size=600)
    design = np.column_stack([x, np.ones(600), z])
    visits = rng.poisson(np.exp(0.8 * z - 0.15 * x)) * 1.0
    design[0, 2], visits[0] = fill, 1
    fit = zr.wrap(sm.GLM(visits, design / [1, 1, fill], sm.families.Poisson()).fit())
    estimand = fit.host.model.estimand(np.eye(3)[0])
    without = sm.GLM(visits[1:], design[1:], sm.families.Poisson()).fit().params[0]
    assert without < 0 < estimand.full.estimate
    method = LikelihoodBound(estimand, Units(600), 50, Budget(certify=True))
    assert method.prove(named_target("sign", estimand.full, 0.95, 0.0), 1, 50).lower_bound == 1


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_a_frequency_is_worth_no_more_than_its_copies(cov_type):
    data = sample(1500)
    options = {"family": sm.families.Poisson()}
    fit = {"cov_type": cov_type, "use_t": True}
    weighted = smf.glm("visits ~ x + z", data, freq_weights=np.full(1500, 4), **options).fit(**fit)
    audit = zr.wrap(weighted).audit("x", targets=["significance"])["significance"]
    assert 1 < bounds(zr.wrap(weighted))["significance"] <= audit.n_drop


def test_huber_is_unmoved_by_units_and_a_wild_outcome():
    data = sample()
    plain = bounds(zr.huber("wage ~ x + z", data), HuberBound)["sign"]
    moved = data.assign(wage=1e3 * data.wage + 1e5, z=1e4 * data.z)
    wild = data.assign(wage=data.wage.mask(data.index == 0, 1e5))
    for other in (moved, wild):
        assert bounds(zr.huber("wage ~ x + z", other), HuberBound)["sign"] == pytest.approx(
            plain, rel=0.2
        )


def test_the_huber_bound_knows_every_option_of_the_model():
    # Its proof covers no weights or sandwich. A new option needs a condition in `applies`.
    assert list(inspect.signature(HuberModel).parameters) == [
        "outcome",
        "regressors",
        "tuning",
        "cov",
        "covariance",
        "weights",
    ]


def test_huber_with_student_intervals_is_refused():
    results = smf.rlm("wage ~ x", sample(200)).fit(conv="coefs", tol=1e-12)
    results._results.use_t = True
    assert np.ptp(results.conf_int().loc["x"]) > 2 * 1.97 * results.bse["x"]
    with pytest.raises(zr.UnsupportedModelError, match="normal critical values"):
        zr.wrap(results)
