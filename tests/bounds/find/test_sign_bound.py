"""The regression bound on larger samples: tightness, invariance and hard numerics."""

import gc
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
from support.sign_problems import iv_sign_bound, sign_bound

import zamrobust as zr
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.find.sign import schedule

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def greedy_size(design, outcome, weights=1.0):
    """The size of a set that flips the first coefficient, found by refitting after each row."""
    root = np.sqrt(np.broadcast_to(weights, outcome.shape))
    design, outcome = design * root[:, None], outcome * root
    gram, moments = design.T @ design, design.T @ outcome
    side = np.sign(np.linalg.solve(gram, moments)[0])
    dropped = []
    while True:
        inverse = np.linalg.pinv(gram)
        params = inverse @ moments
        if side * params[0] < 0:
            return len(dropped)
        scores = side * (design @ inverse[0]) * (outcome - design @ params)
        scores[dropped] = -np.inf
        dropped.append(row := np.argmax(scores))
        gram -= np.outer(design[row], design[row])
        moments -= design[row] * outcome[row]


def first(design):
    return np.eye(design.shape[1])[0]


@pytest.fixture(scope="module")
def survey():
    """Heavy tails, a skewed control, and a factor with two rare levels."""
    rng = np.random.default_rng(0)
    n = 1500
    region = rng.permutation(np.repeat(np.arange(4), [3, 12, 485, 1000]))
    controls = [np.ones(n), rng.normal(size=n), rng.lognormal(size=n), np.eye(4)[region][:, 1:]]
    design = np.column_stack([rng.integers(2, size=n), *controls])
    return design, 0.55 * design[:, 0] + design[:, 2] + rng.standard_t(3, size=n), region


def test_bounds_come_close_to_a_set_that_flips(survey):
    design, outcome, _ = survey
    found = greedy_size(design, outcome)
    quick = sign_bound(design, outcome, first(design), limit=300, thorough=False)
    assert 0.8 * found < quick <= sign_bound(design, outcome, first(design), limit=300)
    assert sign_bound(design, outcome, first(design), limit=found + 5) <= found


@pytest.mark.parametrize("thorough", [False, True])
def test_units_and_row_order_do_not_matter(survey, thorough):
    design, outcome, _ = survey
    options = {"limit": 300, "thorough": thorough}
    expected = sign_bound(design, outcome, first(design), null=0.1, **options)
    order = np.random.default_rng(1).permutation(len(outcome))
    scaled = design[order] * [1e6, 1, 1e-7, -1e9, 2, 1, 1]
    weights = np.full(len(order), 1e5)
    options |= {"null": -1e-15, "weights": weights}
    assert sign_bound(scaled, -1e-8 * outcome[order], first(design), **options) == expected


def test_an_absorbed_factor_does_as_well_as_its_dummies(survey):
    design, outcome, region = survey
    dense = sign_bound(design, outcome, first(design), limit=300)
    absorbed = sign_bound(design[:, [0, 2, 3]], outcome, [1, 0, 0], factors=[region], limit=300)
    assert absorbed == pytest.approx(dense, abs=2)


def test_the_bound_stops_at_the_limit(survey):
    design, outcome, _ = survey
    bounds = [sign_bound(design, outcome, first(design), limit=limit) for limit in (0, 1, 2, 9)]
    assert bounds == [1, 1, 2, 9]


def test_a_column_carried_by_few_rows_does_not_cap_the_bound(survey):
    design, outcome, region = survey
    design = np.column_stack([design, (region == 1) * design[:, 2]])
    assert sign_bound(design, outcome, first(design), limit=300) > 0.8 * greedy_size(
        design, outcome
    )


def test_a_weak_first_stage_limits_the_iv_bound(survey):
    design, outcome, _ = survey
    instrument, exog = design[:, 0], design[:, 1:]
    noise = np.random.default_rng(2).normal(size=len(outcome))
    options = {"limit": 300, "thorough": False}
    reduced_form = sign_bound(design, outcome, first(design), **options)
    strong, weak = instrument + 0.1 * noise, 0.1 * instrument + noise
    assert iv_sign_bound(exog.T, strong, instrument, outcome, **options) == reduced_form
    bound = iv_sign_bound(exog.T, weak, instrument, outcome, **options)
    assert bound <= greedy_size(design, weak) < reduced_form


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, y: (x, y + 1e15),
        lambda x, y: (x, np.zeros_like(y)),
        lambda x, y: (x, np.where(y > 3, np.nan, y)),
        lambda x, y: (np.column_stack([x, x[:, 0]]), y),
        lambda x, y: (np.column_stack([x, x[:, 2] + 1e-11 * y]), y),
        lambda x, y: (np.column_stack([x, 1e-170 * y]), y),
        lambda x, y: (x[:4], y[:4]),
    ],
    ids=["offset", "constant", "nan", "inestimable", "rank", "underflow", "wide"],
)
def test_nothing_is_claimed_in_doubt(survey, spoil):
    design, outcome = spoil(*survey[:2])
    assert sign_bound(design, outcome, first(design), limit=300) == 1


@pytest.mark.parametrize("top", [1, 30])
def test_a_stratified_weighted_experiment_is_certified_within_a_tenth(top):
    rng = np.random.default_rng(top)
    sizes = [2200] * 7 + [1080] * 7 + [24, 11, 5]
    strata = np.repeat(np.arange(17), sizes)
    treated = rng.random(len(strata)) < np.linspace(0.4, 0.75, 17)[strata]
    weights = np.where(rng.random(len(strata)) < 0.75, 1, rng.uniform(1, 3.5, len(strata)))
    outcome = 1.0 * rng.binomial(top, rng.beta(0.6 + 0.1 * treated, 0.4))
    design = np.column_stack([treated, np.eye(17)[strata]])
    found = greedy_size(design, outcome, weights)
    for thorough in (False, True):
        options = {"weights": weights, "limit": 2 * found, "thorough": thorough}
        assert 0.9 * found <= sign_bound(design, outcome, first(design), **options) <= found


def test_many_levels_take_memory_linear_in_the_rows():
    rng = np.random.default_rng(3)
    n = 60_000
    design, firms = rng.normal(size=(n, 4)), rng.integers(6000, size=n)
    outcome = 0.03 * design[:, 0] + rng.normal(size=6000)[firms] + rng.normal(size=n)
    tracemalloc.start()
    bound = sign_bound(design, outcome, first(design), factors=[firms], limit=n, thorough=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bound > 100
    assert peak < 100 * 8 * n


def test_a_long_sample_gets_a_spectral_bound_without_a_copy_of_the_design(monkeypatch):
    rng = np.random.default_rng(4)
    design = rng.normal(size=(60_000, 60))
    outcome = 0.06 * design[:, 0] + rng.normal(size=60_000)
    found = greedy_size(design[:, :1], outcome)
    tracemalloc.start()
    bound = sign_bound(design, outcome, first(design), limit=found, thorough=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr(schedule, "_LONG", np.inf)
    coarse = sign_bound(design, outcome, first(design), limit=found, thorough=False)
    assert 1.2 * coarse < bound < found
    assert peak < design.nbytes


def test_an_audit_factorises_its_controls_once_and_then_lets_them_go(monkeypatch):
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(2000, 4)), columns=["x", "c", "d", "noise"])
    fit, used = zr.ols("y ~ x + c + d", data.assign(y=0.15 * data.x + data.noise)), []
    partial_out = Controls.partial_out

    def counted(controls, *arguments):
        used.append(weakref.ref(controls))
        return partial_out(controls, *arguments)

    monkeypatch.setattr(Controls, "partial_out", counted)
    audit = fit.audit("x")
    gc.collect()
    assert all(audit[target].lower_bound > 30 for target in audit)
    assert [controls() for controls in used] == [None]
