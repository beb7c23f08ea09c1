"""The proofs under fill values, extreme scales, zero weights and failing solvers.

They are called directly, so the audit's withdrawal of a contradicted bound can hide nothing. The
truth comes from exact rational arithmetic.
"""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support.sign_problems import iv_sign_bound, sign_bound

import zamrobust as zr
from zamrobust.bounds import Prover
from zamrobust.bounds.budget import Budget
from zamrobust.bounds.enumeration.screen_choice import Screens
from zamrobust.bounds.enumeration.sizes import Enumeration
from zamrobust.bounds.prover import METHODS
from zamrobust.errors import DegenerateFitError, InputError, NotConvergedError, NotEstimableError
from zamrobust.models.base import NO_ROWS, Estimand
from zamrobust.models.covariance import Adjustment, Convention, Covariance
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.question.targets import named_target
from zamrobust.question.units import Units

ROWS = 24
PLACES = ["control", "two controls", "indicator", "level", "outcome", "regressor", "weights"]
exact = np.vectorize(Fraction, otypes=[object])


class Classical(Convention):
    def adjust(self, counts):
        return Adjustment((1 / (counts.nobs - counts.rank),), counts.nobs - counts.rank)


def exact_slope(controls, regressor, instrument, outcome, weights):
    """By elimination in the rationals; None if the slope is not identified."""
    columns = exact(np.column_stack([controls, instrument, regressor, outcome]))
    gram = (columns.T * exact(weights)) @ columns
    for at in range(controls.shape[1]):
        if gram[at, at]:
            gram = gram - np.outer(gram[:, at], gram[at]) / gram[at, at]
    return gram[-3, -1] / gram[-3, -2] if gram[-3, -2] else None


def spoilt(place, fill, shape, seed):
    """Arrays in which the first two rows hold the fill value, and hide a negative slope."""
    rng = np.random.default_rng(seed)
    z, v, noise = rng.normal(size=(3, ROWS))
    levels, first = np.arange(ROWS) // (2 if place == "level" else 8), np.arange(ROWS) < 2
    instrument = z + 0.3 * v + 0.3 * rng.normal(size=ROWS)
    if shape in ("arms", "strata"):
        instrument = 1.0 * (np.arange(ROWS) % 2 == 0)
    x = instrument + (0.1 * noise if shape == "iv" else 0)
    y = 3 * z - 0.5 * x + 0.1 * noise if shape in ("ols", "iv") else 0.1 * noise - x
    controls = [np.ones(ROWS), z, v] if shape in ("ols", "iv") else [np.ones(ROWS)]
    weights = np.ones(ROWS)
    if place in ("control", "two controls", "indicator", "level"):
        z[first] = fill
        v[first] = fill if place == "two controls" else v[first]
        controls += [1.0 * first] * (place == "indicator")
    elif place == "outcome":
        y[0] = fill
    elif place == "regressor":
        x[first], y[first] = fill, fill
    else:
        weights[first], y[0] = fill, y[0] + 20
    absorbed = place == "level" or shape == "strata" or (seed % 2 and shape != "arms")
    return np.column_stack(controls), x, instrument, y, weights, [levels] if absorbed else []


def cases():
    for place in PLACES:
        experiments = ("arms", "strata") if place in ("outcome", "weights") else ()
        for shape in ("ols", "iv", *experiments):
            yield place, shape


@pytest.mark.parametrize(("place", "shape"), list(cases()))
def test_no_proof_passes_the_rows_that_hold_a_fill_value(place, shape):
    checked = 0
    for seed, fill in enumerate([1e20, 1e20, 9.97e36, 1e14, 1e11, 1e8, 999.0]):
        controls, x, instrument, y, weights, factors = spoilt(place, fill, shape, seed)
        dummies = [np.eye(codes.max() + 1)[codes] for codes in factors]
        arrays = np.column_stack([controls, *dummies]), x, instrument if shape == "iv" else x, y
        before, after = (
            float(exact_slope(*arrays, weights * (np.arange(ROWS) >= start))) for start in (0, 2)
        )
        iv = shape == "iv"
        model = LinearModel(
            y,
            np.column_stack([x, controls]),
            Covariance(Classical(), classical=True),
            weights=weights,
            endogenous=np.arange(int(iv)),
            excluded=instrument[:, None] if iv else None,
            factors=[Grouping(codes) for codes in factors],
        )
        try:
            estimand = model.estimand(np.eye(model.n_params)[0])
            estimate = estimand.full.estimate
            # The null lies just short of the slope without the two rows.
            null = after + 1e-3 * np.clip(estimate - after, -1, 1)
            sign = named_target("sign", estimand.full, 0.95, null)
        except (DegenerateFitError, InputError):
            continue
        if abs(estimate - after) < 1e-3 or (before - null) * (estimate - null) < 0:
            continue
        checked += 1
        pairs = Grouping(np.arange(ROWS) // 2)
        for units, size in ((Units(ROWS), 2), (Units(ROWS, pairs), 1)):
            for kind in METHODS:
                method = kind(estimand, units, 4, Budget(certify=seed < 2))
                if method.applies(sign):
                    assert method.prove(sign, 1, 4).lower_bound <= size, (fill, kind)
    assert checked


@pytest.mark.parametrize("thorough", [False, True])
@pytest.mark.parametrize("place", ["control", "two controls", "indicator", "level", "weights"])
def test_the_regression_bound_keeps_a_direction_that_a_fill_value_hides(place, thorough):
    rng = np.random.default_rng(0)
    z, v, noise, x = rng.normal(size=(4, 600))
    first, weights = np.arange(600) < 3, np.ones(600)
    x += z - v
    y = 3 * z - 3 * v - 0.5 * x + noise
    assert np.linalg.lstsq(np.column_stack([x, z, v])[3:], y[3:], rcond=None)[0][0] < 0
    if place == "weights":
        weights[first], z[first], v[first], x[first], y[first] = 1e40, 1, 1, 0, 0
    else:
        z[first], v[first] = 1e20, 1e20 if place == "two controls" else v[first]
    controls = [np.ones(600), z, v, *[1.0 * first] * (place == "indicator")]
    factors = [np.where(first, 0, 1 + np.arange(600) % 50)] if place == "level" else []
    options = {"weights": weights, "factors": factors, "limit": 100, "thorough": thorough}
    design = np.column_stack([x, *controls])
    assert sign_bound(design, y, np.eye(design.shape[1])[0], **options) <= 3
    assert iv_sign_bound(controls, x + 0.1 * noise, x, y, **options) <= 3


def test_true_collinearity_costs_no_bound():
    rng = np.random.default_rng(1)
    x, a, b, noise = rng.normal(size=(4, 20_000))
    year = rng.integers(1990, 2020, 20_000) * 1.0
    levels = np.eye(4)[rng.choice(4, 20_000, p=[0.001, 0.099, 0.4, 0.5])]
    lean = np.column_stack([x, a, b * (a > 0), year, year**2, levels])
    ample = np.column_stack([lean, np.ones(20_000), 0.3 * a + 1e3 * lean[:, 2], 0 * a])
    options = {"weights": rng.lognormal(size=20_000), "limit": 2000, "thorough": False}
    first, second = (
        sign_bound(design, 0.1 * x + noise, np.eye(design.shape[1])[0], **options)
        for design in (lean, ample)
    )
    assert second >= 0.95 * first > 10


@pytest.mark.parametrize("unit", [None, "level"])
@pytest.mark.parametrize("seed", range(3))
def test_screens_count_a_level_only_while_it_has_weight(unit, seed):
    rng = np.random.default_rng(seed)
    rows = 21 if unit else 240
    data = pd.DataFrame({"level": np.arange(rows) // 3, "x": rng.normal(size=rows)})
    data["y"], data["w"] = rng.normal(size=rows), 1.0 * ~data.index.isin([0, 1, 2, 3, 4, 6])
    # zr.ols would leave out the rows of weight zero.
    every = zr.ols("y ~ x", data, absorb="level", cov_type="nonrobust").host.model
    given = every.outcome, every.regressors, every.covariance
    model = type(every)(*given, weights=data.w.to_numpy(), factors=every.factors)
    estimand, units = model.estimand(np.ones(1)), Units(rows, unit and Grouping(data[unit]))
    sets = np.array(list(combinations(range(7), 2 if unit else 1))).T
    screen = Screens(estimand, units).for_size(len(sets), 1e9)
    target = named_target("significance", estimand.full, 0.95, 5.0)
    refits = [target.margin(estimand.solve(units.rows(chosen))) for chosen in sets.T]
    gaps = refits - screen.margins(sets, target)
    assert gaps.min() >= 0 and gaps.max() < 1e-6


@pytest.mark.parametrize("null", [-3.0, 0.3, 0.9, 1.0])
@pytest.mark.parametrize(("rows", "size"), [(240, 1), (30, 2), (30, 3)])
def test_screens_hold_where_a_drop_leaves_singletons(rows, size, null):
    rng = np.random.default_rng(size)
    data = pd.DataFrame({"firm": np.arange(rows) // 2, "x": rng.normal(size=rows)})
    data["y"] = data.x + rng.normal(size=rows)
    estimand = zr.ols("y ~ x", data, absorb="firm", cluster="firm").host.model.estimand(np.ones(1))
    sets = np.array(list(combinations(range(30 // size + 3), size)))[:60].T
    screen = Screens(estimand, Units(rows)).for_size(size, 1e9)
    target = named_target("significance", estimand.full, 0.95, null)
    refits = np.array([target.margin(estimand.solve(chosen)) for chosen in sets.T])
    bounds = screen.margins(sets, target)
    assert (bounds <= refits).all()
    assert np.isfinite(bounds).mean() > 0.7


def test_a_short_clustered_panel_is_screened_in_full():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(20_000) // 2, "x": rng.normal(size=20_000)})
    data["y"] = data.x + rng.normal(size=20_000)
    estimand = zr.ols("y ~ x", data, absorb="firm", cluster="firm").host.model.estimand(np.ones(1))
    target = named_target("significance", estimand.full, 0.95, 0.0)
    assert Enumeration(estimand, Units(20_000), 99, Budget()).prove(target, 1, 99).lower_bound == 2


def test_units_without_weight_are_in_no_set():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 2)), columns=["x", "y"])
    data["y"], data["w"] = data.y + data.x, 1.0 * (data.index % 25 == 7)
    findings = [
        zr.ols("y ~ x", part, weights="w").audit("x", targets="sign", max_share=0.3)["sign"]
        for part in (data, data[data.w > 0])
    ]
    assert findings[0].lower_bound == findings[1].lower_bound > 3


class Faulty(Estimand):
    """Raises in place of the refits that drop row 0."""

    def __init__(self, inner, error):
        self.inner, self.error, self.nobs, self.cost = inner, error, inner.nobs, inner.cost

    def solve(self, dropped=NO_ROWS):
        if len(dropped) == 2 and 0 in dropped:
            raise self.error
        return self.inner.solve(dropped)


@pytest.mark.parametrize(
    ("error", "bound"), [(NotConvergedError, 2), (DegenerateFitError, 2), (NotEstimableError, 4)]
)
def test_only_a_set_shown_not_to_count_is_passed_over(error, bound):
    x, noise = np.random.default_rng(0).normal(size=(2, 9))
    model = LinearModel(5 * x + 0.1 * noise, x[:, None], Covariance(Classical(), classical=True))
    estimand = Faulty(model.estimand(np.ones(1)), error)
    sign = named_target("sign", estimand.full, 0.95, 0.0)
    assert Enumeration(estimand, Units(9), 3, Budget()).prove(sign, 1, 3).lower_bound == bound


@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_the_sign_may_leave_an_arm_one_row(cov_type):
    data = pd.DataFrame({"t": [1.0] * 3 + [0.0] * 300})
    data["y"] = np.append([-1, 4, 5], 0.01 * np.random.default_rng(0).normal(size=300))
    assert smf.ols("y ~ t", data.drop([1, 2])).fit().params["t"] < 0
    estimand = zr.ols("y ~ t", data, cov_type=cov_type).host.model.estimand(np.array([0, 1.0]))
    prover = Prover(estimand, Units(303), [], 60, certify=False)
    proof = prover.before_search(named_target("sign", estimand.full, 0.95, 0.0))
    assert (proof.lower_bound, proof.witness.tolist()) == (2, [1, 2])


def test_a_convention_that_declares_nothing_gets_no_closed_form_for_significance():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.arange(200) % 2, np.ones(200)])
    outcome, covariance = design[:, 0] + rng.normal(size=200), Covariance(Classical(), True)
    estimand = LinearModel(outcome, design, covariance).estimand(np.array([1.0, 0]))
    prover = Prover(estimand, Units(200), [], 60, certify=False)
    sign, significance = (
        named_target(n, estimand.full, 0.95, 0.0) for n in ("sign", "significance")
    )
    assert prover.before_search(significance).lower_bound == 1
    assert prover.before_search(sign).lower_bound > 10
