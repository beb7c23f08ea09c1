"""From a model to a relaxation: each step against least squares on every subset."""

import numpy as np
import pandas as pd
import pytest
from support.brute_force import one_hot
from support.sign_lemmas import ROWS, TINY, deletions, kept_products, loadings, spare
from support.sign_problems import refit_all

import zamrobust as zr
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.kernel.rounding import EPSILON, MARGIN
from zamrobust.bounds.check.sign import span
from zamrobust.bounds.check.sign.collinearity import collinear_by_row
from zamrobust.bounds.check.sign.controls import Controls
from zamrobust.bounds.check.sign.instruments import InstrumentLemma
from zamrobust.bounds.check.sign.regression import (
    PairClaim,
    SignClaim,
    WeightedRegression,
    split_contrast,
)
from zamrobust.models.groups.grouping import Grouping
from zamrobust.question.units import Units

DELETED, _ = deletions(ROWS, 2)


def drawn(seed, instruments=0):
    """A regression with none, one or three factors, and its weighted controls with all dummies."""
    rng, rows = np.random.default_rng(seed), np.arange(ROWS)
    factors = [rows % 2 * (seed > 1), 2 * (rows // 4), rows // 8][: (0, 1, 3)[seed % 3]]
    x, y, control, *excluded = rng.normal(size=(3 + instruments, ROWS))
    weights = rng.lognormal(sigma=0.5, size=ROWS)
    x, others = x + sum(excluded), [control, -2 * control][: 1 + seed % 2]
    options = {"instruments": excluded, "weights": weights, "factors": factors}
    controls = np.column_stack([control, *map(one_hot, factors)]) * np.sqrt(weights)[:, None]
    return WeightedRegression(y + (-1) ** seed * x, x, others, **options), controls


def partialled(columns, target, subtracted=0.0, taken=0.0):
    controls = Controls(columns, np.full(len(columns), taken), np.ones(len(target)), [])
    return controls.partial_out(controls.cells, target[:, None], np.array([subtracted]))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("absorb", [False, True])
def test_the_cells_and_basis_span_the_controls(seed, absorb, monkeypatch):
    monkeypatch.setattr(span, "_SMALL", seed % 2 * 1000)
    model, controls = drawn(seed)
    exact = PairClaim(model, 0.3).covariance(absorb).exact
    finer = exact.refined(2 * exact.cells.codes + (np.arange(ROWS) % 5 == 0))
    for geometry, spanned in ((exact, controls), (finer, np.c_[controls, loadings(finer.cells)])):
        axes, hat = np.c_[geometry.span[:], loadings(geometry.cells)], np.linalg.pinv(spanned, 1e-9)
        assert axes @ axes.T == pytest.approx(spanned @ hat)
        assert geometry.residuals == pytest.approx(
            exact.residuals - spanned @ hat @ exact.residuals
        )
        assert geometry.leverage == pytest.approx((geometry.basis**2).sum(axis=1))
    assert finer.rounding > exact.rounding + MARGIN > 2 * MARGIN


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("null", [0.3, None])
def test_the_covariance_has_the_sign_of_every_refit(seed, null):
    model, controls = drawn(seed, instruments=1)
    covariance, roots = PairClaim(model, null).covariance(), model.root_weights
    second = model.regressor if null is None else model.outcome - null * model.regressor
    pair = np.column_stack([model.instruments[0], second]) * roots[:, None]
    truth = kept_products(controls, pair, DELETED)
    assert covariance.lengths == pytest.approx(np.sqrt(truth[0].diagonal()))
    found = kept_products(controls, covariance.exact.residuals, DELETED)[:, 0, 1]
    scale = np.sign(truth[0, 0, 1]) * covariance.lengths.prod()
    assert scale * found == pytest.approx(truth[:, 0, 1])
    assert covariance.products.sum() == pytest.approx(found[0])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("mixed", [False, True])
def test_the_polarisation_lemma_holds_for_every_subset(seed, mixed):
    model, controls = drawn(seed)
    plain = PairClaim(model, 0.0).covariance()
    mixture = np.random.default_rng(seed).normal(size=(2, 2)) if mixed else np.eye(2)
    covariance = plain.mixed(mixture, 0.1) if mixed else plain
    truth = kept_products(controls, plain.exact.residuals @ mixture, DELETED)
    truth = (truth[:, 0, 1] - 0.1 * mixed) / np.sqrt(truth[0].diagonal().prod())
    finer = plain.exact.refined(2 * plain.exact.cells.codes + (np.arange(ROWS) < 2))
    for balance in (0.4, 1, 3):
        assert (spare(covariance.relax(finer, balance), DELETED) <= truth).all()
        found = spare(covariance.relax(plain.exact, balance), DELETED)
        assert (found <= truth).all()
        # With nothing deleted, only the margin for rounding is lost.
        sizes = np.abs(covariance.mixture @ [[balance, balance], [1 / balance, -1 / balance]])
        margin = plain.exact.rounding * (sizes.sum(axis=0) ** 2).sum() / 2
        assert truth[0] - found[0] == pytest.approx(margin, rel=1e-3, abs=0)


def test_cells_and_balances_must_be_valid():
    covariance = PairClaim(drawn(4)[0], 0.0).covariance()
    exact, codes = covariance.exact, covariance.exact.cells.codes
    finer, other = exact.refined(codes + 2 * (np.arange(ROWS) < 4)), PairClaim(drawn(4)[0], 0.0)
    for invalid in (
        *(lambda c=c: exact.refined(c) for c in (0 * codes + 1, codes - 1, -codes, codes[1:])),
        lambda: exact.refined(codes + 0.5),
        lambda: finer.refined(finer.cells.codes),
        lambda: covariance.relax(other.covariance().exact, 1.0),
        *(lambda t=t: covariance.relax(exact, t) for t in (0, -1, np.inf, np.nan)),
        lambda: covariance.mixed(np.diag([1.0, 0]), 0.0),
    ):
        with pytest.raises(UnprovableError):
            invalid()


def test_the_rounding_grows_with_what_cancels():
    column, noise, target = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 3)))[0].T
    for hard in (
        partialled([column, column + 1e-8 * noise], target),
        partialled([column, noise], target + 1e8 * column),
        partialled([column, column + 1e-4 * noise], target + 1e4 * noise),
        partialled([column, noise], target / 9, subtracted=1e8 / 9),
        partialled(np.eye(50)[:2], np.eye(50)[2], subtracted=1e8),
        partialled([column, noise], target, taken=1e8),
    ):
        assert 170e8 * EPSILON < hard.rounding < 400e8 * EPSILON
    assert MARGIN + 580 * EPSILON < partialled([column], target).rounding < 1.001 * MARGIN
    # What is discarded as collinear may be that far from it.
    twins = partialled([column, column * (1 + 5e-14 * np.sign(noise))], target + 1e8 * column)
    assert twins.rounding > 1.5 * partialled([column, column], target + 1e8 * column).rounding


def test_the_rounding_covers_the_null_and_the_contrast():
    x, y, control = np.random.default_rng(0).normal(size=(3, 50))
    exact = PairClaim(WeightedRegression(y - 1e8 * x, x, [control]), -1e8).covariance().exact
    assert exact.rounding > 1e10 * EPSILON
    columns = split_contrast(np.column_stack([x, control - 1e8 * x]), np.array([1, -1e8]))
    assert (
        PairClaim(WeightedRegression(y, *columns), 0).covariance().exact.rounding > 1e10 * EPSILON
    )


def test_controls_in_doubt_prove_nothing():
    column, noise, target = np.random.default_rng(0).normal(size=(3, 50))
    filled = np.where(np.arange(50) == 0, 1e20, [column, noise])
    for columns, outcome in (
        ([column, column + 1e-11 * noise], target),
        ([1e-150 * column], target),
        ([1e-170 * column], target),
        ([np.inf * column], target),
        (list(filled), target),
        ([column], 0 * target),
    ):
        with pytest.raises(UnprovableError):
            partialled(columns, outcome)


@pytest.mark.parametrize("constant", ["column", "absorbed", "none"])
def test_every_dummy_lies_in_the_span(constant):
    rng, rows = np.random.default_rng(0), np.arange(200)
    factors = [one_hot(rng.integers(levels, size=200))[:, 1:] for levels in (3, 4)]
    others = [3.0 * (rows > 150), (rows > 190) * rows, 0 * rows, 1 + (rows > 99), rows < 70]
    columns = np.column_stack([*factors, *others, *[np.ones(200)] * (constant == "column")])
    absorbed = [rows % 2] * (constant == "absorbed")
    dummies = Controls(columns.T, np.zeros(columns.shape[1]), np.ones(200), absorbed).dummies
    indicators = np.column_stack([np.isin(rows, dummy) for dummy in dummies])
    spanned = np.column_stack([columns, *map(one_hot, absorbed)])
    assert spanned @ np.linalg.pinv(spanned, 1e-9) @ indicators == pytest.approx(1 * indicators)
    assert len(dummies) == (7 if constant == "none" else 10)


@pytest.mark.parametrize("contrast", [[0, 1, 0], [0, 2, 0], [1, -1, 0], [0.5, 3, -2]])
def test_the_regressors_coefficient_is_the_contrast(contrast):
    *columns, y = np.random.default_rng(0).normal(size=(4, ROWS))
    design = np.column_stack(columns)
    regressor, others, _ = split_contrast(design, np.array(contrast, dtype=float))
    found = np.linalg.lstsq(np.column_stack([regressor, *others]), y, rcond=None)[0][0]
    assert found == pytest.approx(contrast @ np.linalg.lstsq(design, y, rcond=None)[0])


def test_the_regression_is_the_estimands_own():
    rng, rows = np.random.default_rng(0), np.arange(60)
    data = pd.DataFrame(rng.normal(size=(60, 5)), columns=["e", "c", "z", "u", "v"])
    data = data.assign(x=data.z + data.u, w=data.u**2, f=rows % 3, q=data.v + data.e, y=data.e)

    def regression(fit, name):
        estimand = fit.host.model.estimand(1.0 * (np.array(fit.host.names) == name))
        return estimand, WeightedRegression.of(estimand, Units(60, Grouping(rows // 2)))

    for make, formula, nulls in ((zr.ols, "y ~ c + x", []), (zr.iv, "y ~ c + [x ~ z]", [None])):
        fit = make(formula, data, weights="w", absorb=["f"])
        estimand, model = regression(fit, "x")
        controls = np.column_stack([*model.others, *map(one_hot, model.factors)])
        arrays = controls, model.regressor, np.transpose(model.instruments), model.outcome
        assert refit_all(*arrays, model.root_weights[None] ** 2) == pytest.approx(fit.params["x"])
        assert WeightedRegression.applies(estimand)
        assert (model.units.codes == rows // 2).all()
        claim = SignClaim(model, 0.5)
        assert claim.as_ratio().whole is claim
        assert claim.as_ratio().parts == [PairClaim(model, null) for null in (0.5, *nulls)]

    estimand, model = regression(zr.iv("y ~ c + [x ~ z + v]", data), "x")
    assert not WeightedRegression.applies(estimand)
    for invalid in (
        SignClaim(model, 0.0).as_ratio,
        lambda: regression(zr.iv("y ~ c + [x ~ z]", data), "c"),
        lambda: regression(zr.iv("y ~ [x + q ~ z + v]", data), "x"),
    ):
        with pytest.raises(UnprovableError):
            invalid()


def test_rows_of_weight_zero_are_left_out():
    rows = np.arange(6)
    model = WeightedRegression(rows, rows, [], weights=rows % 3, factors=[rows], groups=rows // 3)
    assert model.outcome.tolist() == model.factors[0].tolist() == [1, 2, 4, 5]
    assert model.units.codes.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("seed", range(6))
def test_the_instrument_lemma_holds_for_every_subset(seed):
    (model, controls), rng = drawn(seed, instruments=3), np.random.default_rng(seed)
    first_stage, slope, balance = rng.normal(size=3), (-1) ** seed * 0.7, 0.5 + seed / 3
    lemma = InstrumentLemma(SignClaim(model, 0.3), first_stage, slope, balance, True)
    main, explained = lemma.split(2.0).parts

    def projected(*columns):
        """The inner products of what the instruments explain."""
        columns = np.column_stack(columns) * model.root_weights[:, None]
        wide = np.c_[controls, np.transpose(model.instruments) * model.root_weights[:, None]]
        return kept_products(controls, columns, DELETED) - kept_products(wide, columns, DELETED)

    x, y = model.regressor, np.sign(slope) * (model.outcome - 0.3 * model.regressor)
    fitted = first_stage @ model.instruments
    halves = [
        (balance * (x - fitted) + side * (y - 0.7 * fitted) / balance) / 2 for side in (1, -1)
    ]
    truth = projected(x, y, *halves)
    first = kept_products(controls, main.exact.residuals, DELETED)[:, 0, 1] - main.reserve
    first *= main.lengths.prod()
    second = spare(explained.relax(explained.exact, 1.0), DELETED) * explained.lengths[0] ** 2
    assert (second + TINY < 2 - truth[:, 3, 3]).all()
    assert first + 2 - truth[:, 3, 3] + truth[:, 2, 2] == pytest.approx(truth[:, 0, 1])
    # With nothing deleted, only the margin for rounding is lost.
    squares = explained.costs.sum() * explained.lengths[0] ** 2
    margin = 4 * (explained.exact.rounding + explained.cost_rounding) * squares
    assert 2 - truth[0, 3, 3] - second[0] == pytest.approx(margin, rel=1e-3)
    with pytest.raises(UnprovableError):
        explained.relax(main.exact, 1.0)


def test_the_instrument_lemma_refuses_invalid_parameters():
    claim = SignClaim(drawn(0, instruments=2)[0], 0.0)
    for parameters in (
        (np.ones(3), 1, 1),
        (np.full(2, np.nan), 1, 1),
        (np.ones(2), np.nan, 1),
        (np.ones(2), 0, 1),
        *((np.ones(2), 1, balance) for balance in (0, -1, np.inf, np.nan)),
    ):
        with pytest.raises(UnprovableError):
            InstrumentLemma(claim, *parameters, True)


def test_the_instrument_lemma_reports_what_each_column_was_formed_from(monkeypatch):
    model, seen, partial_out = drawn(0, instruments=3)[0], [], Controls.partial_out
    monkeypatch.setattr(Controls, "partial_out", lambda *a: seen.append(a[-1]) or partial_out(*a))
    InstrumentLemma(SignClaim(model, -3.0), np.array([2.0, -1, 4]), 0.7, 1.5, True)
    columns = np.array([*model.instruments, model.regressor, model.outcome]) * model.root_weights
    *instruments, x, y = np.linalg.norm(columns, axis=1)
    fitted, y = np.dot([2, 1, 4], instruments), y + 3 * x
    half = 1.5 * (x + fitted) + (y + 0.7 * fitted) / 1.5
    assert np.concatenate(seen) == pytest.approx([fitted, y + 0.7 * (x + fitted), half, half])


def test_collinearity_is_judged_against_the_terms_that_formed_each_column(monkeypatch):
    (x, y, control), seen = np.random.default_rng(0).normal(size=(3, 9)), []
    weights = np.arange(1.0, 10)
    model = WeightedRegression(y, x, [control + 3 * x], np.array([-3.0]), weights=weights)
    assert model.subtracted == pytest.approx(3 * np.sqrt(weights @ x**2))
    monkeypatch.setattr(
        "zamrobust.bounds.check.sign.controls.collinear_by_row", lambda *a: not seen.append(a[2](0))
    )
    PairClaim(model, 0.0).covariance()
    values, sizes = seen[0]
    assert sizes / values == pytest.approx((abs(control + 3 * x) + 3 * abs(x)) / (control + 3 * x))


def test_a_long_cells_mean_is_removed_to_the_last_digits():
    controls = Controls([], np.zeros(0), np.ones(5000), [np.zeros(5000, dtype=int)])
    column = 1e8 / 3 + np.tile([1.0, -1], 2500)
    net = controls.partial_out(controls.cells, column[:, None], np.zeros(1))
    assert abs(net.residuals.mean()) < 1e8 * EPSILON


@pytest.mark.parametrize("levels", [[0, 0, 0, 0], [1, 1, 2, 2], [0, 0, 1, 1]])
@pytest.mark.parametrize("share", [-1.1, -0.9, 0.9, 1.1])
@pytest.mark.parametrize("row", [0, 3])
def test_each_discarded_direction_must_vanish_in_every_row(levels, share, row):
    """Two pairs of columns are collinear in each level, but for one row, by about the tolerance."""
    levels, other = np.array(levels), np.array([1.0, -1, 1, -1])
    tolerance = (1e-12 + 200 * EPSILON) * (2 if levels[row] else 1)
    third = 3 * (1 + levels / 64 + 2 * share * tolerance * (np.arange(4) == row))
    columns = np.column_stack([other, -other, np.ones(4), third])
    scaled = np.column_stack([other, -other, np.ones(4), np.full(4, 3)])
    null = np.array([[1, 1, 0, 0], [0, 0, 3, -1.0]]).T

    def terms(at):
        return columns[:, at], np.abs(scaled[:, at])

    for directions in (null, null[:, ::-1], null @ [[1, 1], [1, -2]]):
        assert collinear_by_row(scaled, directions, terms, levels) == (abs(share) < 1)


def test_a_column_whose_length_underflows_does_not_count_as_zero():
    cells = Controls([], np.zeros(0), np.ones(3), []).cells
    within = span.Within([np.full(3, 1e-170), np.zeros(3)], np.ones(3), np.ones((3, 1)), cells)
    assert within.vanishing.tolist() == [False, True, False]
