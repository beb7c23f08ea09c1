"""Each way of solving for absorbed effects, against least squares on their dummies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zamrobust as zr
from zamrobust.models.fixed_effects import level_system
from zamrobust.models.fixed_effects.absorb import Absorber
from zamrobust.models.groups.grouping import Grouping

ROWS = 1_600


def effects(shape, rng):
    worker = np.arange(ROWS) // 4
    moves = (rng.random(ROWS) < 0.3)[worker] & (np.arange(ROWS) % 4 > 1)
    firm = rng.integers(150, size=ROWS)[worker] + moves
    return {
        "crossed": [rng.integers(size, size=ROWS) for size in (200, 120)],
        "panel": [worker, np.arange(ROWS) % 4],
        "chain": [worker, firm],
        "nested": [worker, worker // 3],
        "chain and years": [worker, firm, rng.integers(6, size=ROWS)],
        "three": [rng.integers(size, size=ROWS) for size in (150, 100, 80)],
    }[shape]


def dummies(codes):
    return np.hstack([np.eye(each.max() + 1)[each] for each in codes])


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize(
    "shape", ["crossed", "panel", "chain", "nested", "chain and years", "three"]
)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), weighted=st.booleans())
def test_a_drop_gives_the_residuals_and_rank_of_the_dummies(shape, direct, seed, weighted):
    rng = np.random.default_rng(seed)
    codes, data = effects(shape, rng), rng.normal(size=(ROWS, 2))
    weights = rng.lognormal(size=ROWS) if weighted else np.ones(ROWS)
    gone = (rng.random(ROWS) < 0.1) | (codes[0] == 7) | (codes[1] == codes[1][0])
    factors, dropped = [Grouping(each) for each in codes], np.flatnonzero(gone)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(level_system, "_MOST_DIRECT_LEVELS", 1_500 * direct)
        whole = Absorber(factors, weights)
        refit, sizes = Absorber(factors, weights * ~gone, whole), np.full(2, ROWS**0.5)
        ours = whole.residualize(data)
        lost = weights[dropped, None] * ours[dropped]
        refit.shift(dropped, lost, sizes, 0 * sizes).effects.take_from(ours)

    design, roots = dummies(codes)[~gone], np.sqrt(weights[~gone, None])
    fitted, _, rank, _ = np.linalg.lstsq(roots * design, roots * data[~gone], rcond=1e-10)
    assert refit.rank == rank
    np.testing.assert_allclose(ours[~gone], data[~gone] - design @ fitted, atol=1e-9)


def test_a_drop_that_leaves_two_regressors_collinear_with_the_effects(monkeypatch):
    monkeypatch.setattr(level_system, "_MOST_DIRECT_LEVELS", 0)
    rng = np.random.default_rng(0)
    a, b = rng.integers(200, size=8_000), rng.integers(200, size=8_000)
    df = pd.DataFrame(rng.normal(size=(8_000, 2)), columns=["x", "y"]).assign(a=a, b=b)
    df["c"] = df.x + np.sin(a) + np.cos(b) + 5 * (df.index < 20)
    audit = zr.wrap(zr.ols("y ~ x + c", df, absorb=["a", "b"])).audit("x", method="amip")
    with pytest.raises(zr.errors.NotEstimableError):
        audit._subject.question.estimand.solve(np.arange(20))


@pytest.mark.parametrize("seed", range(3))
def test_a_drop_that_leaves_age_period_and_cohort_collinear(seed):
    """No pair of the factors shows that redundancy."""
    rng = np.random.default_rng(seed)
    age, period = rng.integers(120, size=(2, 6_000))
    cohort = 120 + period - age
    cohort[:3] = cohort[3:6]
    factors = [Grouping(each) for each in (age, period, cohort)]
    whole = Absorber(factors, np.ones(6_000))
    for dropped in (np.arange(3), np.arange(1, 40), np.flatnonzero(age == 5), np.arange(0, 99, 2)):
        weights = np.ones(6_000)
        weights[dropped] = 0
        design = dummies([each.codes for each in factors]) * weights[:, None]
        refit = Absorber(factors, weights, whole)
        assert refit.iterates
        assert refit.rank == np.linalg.matrix_rank(design.T @ design, hermitian=True)


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("shape", ["crossed", "panel", "chain", "chain and years", "three"])
@pytest.mark.parametrize("instrumented", [False, True])
def test_an_updated_refit_is_a_fresh_fit(shape, direct, instrumented, monkeypatch):
    monkeypatch.setattr(level_system, "_MOST_DIRECT_LEVELS", 1_500 * direct)
    rng = np.random.default_rng(0)
    codes = {f"f{at}": each for at, each in enumerate(effects(shape, rng))}
    df = pd.DataFrame(rng.normal(size=(ROWS, 4)), columns=["y", "x", "c", "z"]).assign(**codes)
    df = df.assign(x=df.x + df.z, w=rng.lognormal(size=ROWS), g=rng.integers(40, size=ROWS))
    fit, formula = (zr.iv, "y ~ c + [x ~ z]") if instrumented else (zr.ols, "y ~ x + c")

    def question(data):
        fitted = fit(formula, data, absorb=list(codes), weights="w", cluster="g")
        return fitted.audit("x", method="amip")._subject.question

    asked, again = question(df), question(df[(rng.random(ROWS) > 0.1) & (df.f0 != 7)])
    kept, whole = asked.sample.labels.isin(again.sample.labels), asked.estimand
    ours, fresh = whole.solve(np.flatnonzero(~kept)), again.estimand.full
    assert whole.model.refit(ours.dropped).effects
    assert ours.estimate == pytest.approx(fresh.estimate, abs=1e-11)
    assert ours.se == pytest.approx(fresh.se, rel=1e-7)
    np.testing.assert_allclose(ours.projection.coefficients, fresh.projection.coefficients, 1e-10)
    for name, share in (("estimate_scores", 1e-6), ("variance_scores", 1e-2 if direct else 0.05)):
        theirs = getattr(fresh, name)
        np.testing.assert_allclose(getattr(ours, name)[kept], theirs, atol=share * theirs.std())


@pytest.mark.parametrize(("spread", "guided"), [(0.01, True), (0.5, True), (2, False)])
def test_like_weights_share_a_factorisation(spread, guided):
    rng = np.random.default_rng(0)
    codes = [rng.integers(size, size=4_000) for size in (500, 400, 400)]
    factors, data = [Grouping(each) for each in codes], rng.normal(size=(4_000, 1))
    before = rng.lognormal(sigma=3, size=4_000) * (codes[1] != 3)
    weights = before * np.exp(rng.uniform(-spread, spread, 4_000))
    absorber = Absorber(factors, weights, like=Absorber(factors, before))
    ours, kept = absorber.residualize(data), weights > 0
    assert absorber.guided == guided
    direct = Absorber(factors, weights).residualize(data)
    np.testing.assert_allclose(ours[kept], direct[kept], atol=1e-8)
