"""From the lemmas to the inequality, against true values. See support/expansions.py."""

from contextlib import suppress

import numpy as np
import pytest
from support.expansions import Case, holds
from support.projections import Projections, norms
from support.t_statistics import ERRORS, POWERS

from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.significance.classical_errors import ClassicalErrors
from zamrobust.bounds.check.significance.conditions import CoarseBound, Condition, FineBound
from zamrobust.bounds.check.significance.confinement import Ceiling
from zamrobust.bounds.check.significance.leverage_inflation import Inflation
from zamrobust.bounds.check.significance.partial_correlation import PartialCorrelation
from zamrobust.bounds.check.significance.sandwich_errors import (
    SandwichErrors,
    SandwichTuning,
    linear_remainder,
    score_direction,
)
from zamrobust.bounds.check.significance.score_change import ScoreChange
from zamrobust.bounds.check.significance.several_instruments import FirstStage, instrument_error
from zamrobust.bounds.check.significance.shifts import Shift

# The side and the multiplier for losing significance, for `both`, and for gaining it.
TARGETS = [(1, -1.7), (1, 1.7), (-1, 0.4)]
INFLATION = 1.05


def errors_of(case, side, multiplier):
    inequality = case.example.inequality(side, multiplier)
    if case.example.errors == "classical":
        return ClassicalErrors(inequality, case.refit, case.wide)
    tuning = SandwichTuning(case.points, True, INFLATION)
    return SandwichErrors(inequality, case.refit, case.wide, tuning)


def spread_of(case, a, e):
    """σ, or NaN where a two-way variance is negative."""
    if case.example.errors == "classical":
        return norms(a) * norms(e)
    room = 1 - case.true.leverage - a**2 / norms(a)[:, None] ** 2
    room = np.where(room > 1e-9, room, np.inf) ** (POWERS.get(case.example.errors, 0) / 2)
    variance = np.dot(
        case.example.term_weights, [norms(a * e / room @ it) ** 2 for it in case.clusterings]
    )
    return np.sqrt(np.where(variance < 0, np.nan, variance))


def true_inequality(case, side, multiplier, a=None):
    """side·F + multiplier·σ, with the instrument `a` if it is given."""
    a = case.true.residual(case.a) if a is None else a
    r, x = case.true.residual(case.anchor.outcome), case.true.residual(case.x)
    covariance = (a * r).sum(axis=1)
    spread = spread_of(case, a, r - (covariance / (a * x).sum(axis=1))[:, None] * x)
    return np.where(
        np.isnan(spread),
        np.inf if multiplier < 0 else side * covariance,
        side * covariance + multiplier * spread,
    )


def left_side(case, terms):
    return case.true.covariance(case.a, terms.second) + case.true.sums(terms.extra)


def test_classical_errors():
    def lemma(case):
        true, seen, at = case.true, case.views[1], case.true.at
        cross = 2 * seen.move * np.abs(true.sums(case.e * case.x))
        cross += seen.rounding * (1 + norms(case.e) + seen.move * norms(case.x))
        for (side, multiplier), ratio in zip(TARGETS, (0.6, 1, 1), strict=True):
            terms = errors_of(case, side, multiplier).terms(ratio)
            if multiplier < 0:
                need = -multiplier * (cross + seen.move**2 * true.sums(case.x**2)) / (2 * ratio)
                extra = multiplier * (ratio * case.a**2 + case.e**2 / ratio) / 2
                yield "ξ", np.abs(terms.extra - extra), 0
            else:
                squares = (true.sums(case.e**2) - cross - seen.moved.whole**2).clip(0)
                need = -multiplier * np.sqrt(case.refit.instrument.least_squares()[at] * squares)
            gap = left_side(case, terms) - true_inequality(case, side, multiplier)
            yield f"μ at {multiplier}", gap, need, terms.need[at]
            distance = case.expansion.distance
            wider = (
                2
                * seen.move
                * (distance.furthest(case.e * case.x)[at] - np.abs(true.sums(case.e * case.x)))
            )
            if multiplier < 0:
                stated = (cross + wider + seen.move**2 * distance.most(case.x**2)[at]) / (2 * ratio)
            else:
                squares = distance.least(case.e**2)[at] - cross - wider - seen.moved.whole**2
                stated = np.sqrt(case.refit.instrument.least_squares()[at] * squares.clip(0))
            assert terms.need[at] == pytest.approx(-multiplier * stated)

    holds(lemma, ["classical"], number=8)


def test_sandwich_errors():
    def lemma(case):
        true, refit, at, weights = case.true, case.refit, case.true.at, case.example.term_weights
        side, multiplier = TARGETS[(0, 0, 1, 2)[case.seed // 2 % 4]]
        share = (0.7, 0.3)[case.seed % 3 == 0]
        try:
            errors = errors_of(case, side, multiplier)
        except UnprovableError:
            return
        terms, (w, length) = errors.terms(share), score_direction(case.anchor, weights)
        remainder = linear_remainder(refit, w)[at]

        def moved(term):
            return (
                abs(weights[term]) * ScoreChange(refit, term, case.points, True).length()[at] ** 2
            )

        if multiplier < 0:
            squares = sum(map(moved, range(min(len(weights), 2))))
            size = -multiplier
            if case.example.errors in POWERS:
                squares += Inflation(refit, INFLATION).excess(case.points)[at] / INFLATION**2
                size *= INFLATION
            need = size * (share * remainder + (length / share - share * length) / 2)
            need += size * share * squares / length / 2
            second = case.anchor.outcome - size * share * w * case.e
        elif len(weights) > 1:
            seen, second = case.views[1], side * case.anchor.outcome
            linear = true.sums(case.a * w * case.e) - seen.a.whole * seen.of(w * case.e).whole
            squares = 2 * length * (linear - remainder) - length**2 - moved(2)
            need = -multiplier * np.sqrt(squares.clip(0))
        else:
            need = multiplier * share * remainder
            second = side * case.anchor.outcome + multiplier * share * w * case.e
        yield "v", np.abs(terms.second - second), 0
        gap = left_side(case, terms) - true_inequality(case, side, multiplier)
        yield f"μ at {multiplier}", gap.clip(min=-1e9), need, terms.need[at]

    holds(lemma, ERRORS[1:], exact=["μ at -1.7"])
    holds(lemma, ["two_way"], number=10, exact=["μ at -1.7"])
    holds(lemma, POWERS, number=8, exact=["μ at -1.7", "μ at 0.4"])


@pytest.mark.parametrize("seed", [54, 57, 60])
def test_a_two_way_variance_stays_above_its_lower_bound(seed):
    """In the other tests' small samples, that bound is zero."""
    case = Case(seed, 400, 1, 1)
    refit, weights, at = case.refit, case.example.term_weights, case.true.at
    w, length = score_direction(case.anchor, weights)
    linear = case.expansion.distance.least(case.a * w * case.e) - linear_remainder(refit, w)
    linear -= refit.instrument.whole * Shift(case.expansion, w * case.e).whole
    moved = -weights[2] * ScoreChange(refit, 2, case.points, True).length() ** 2
    least = -errors_of(case, 1, 1.0).terms(0).need
    assert least**2 == pytest.approx(2 * length * linear - length**2 - moved)
    assert (least[at] <= spread_of(case, *map(case.true.residual, (case.a, case.moved)))).all()


def test_several_instruments():
    def lemma(case):
        true, refit, wide, at, seen = case.true, case.refit, case.wide, case.true.at, case.views[1]
        both, stage = Projections(case.example, wide, case.sets, wide=True), FirstStage(refit, wide)
        a, fitted = true.residual(case.a), both.fitted(case.x) - true.fitted(case.x)
        own = fitted * ((a * fitted).sum(axis=1) / norms(fitted) ** 2)[:, None]
        unfitted = (
            case.a - case.anchor.dot(case.a, case.a) / case.anchor.dot(case.a, case.x) * case.x
        )
        turn = Shift(wide, unfitted).whole[at] + wide.error * norms(case.a)
        yield "A", norms(a - own), turn, stage.turn[at]
        change = turn * Shift(wide, case.e).whole[at] + seen.rounding
        yield "G", np.abs((a - own) @ case.anchor.outcome), change, stage.covariance[at]
        move = change / refit.denominator[at]
        for side, multiplier in TARGETS:
            if case.example.errors == "classical":
                spread = move * norms(case.a) * norms(case.x)
                spread += (multiplier > 0) * turn * (norms(case.e) + seen.move * norms(case.x))
            else:
                kinds, (clusters,) = wide.kinds, case.clusterings
                squares = clusters @ (case.e**2 @ clusters)
                others = (both.codes > 0) & ~kinds.levels[both.codes]
                of_others, of_moving = (
                    np.sqrt((squares * rows).max()) for rows in (others, kinds.moving[both.codes])
                )
                of_e = np.linalg.norm(np.sqrt(squares)[:, None] * both.z, 2) + of_others
                of_e += of_moving * wide.moving_coupling[at]
                yield "Υ", np.abs(of_e - stage.weighted(squares)[at]), 1e-9
                of_e = np.minimum(of_e, np.sqrt(squares.max()))
                of_x = np.sqrt((case.x**2 @ clusters).max())
                yield "a°e", norms((a - own) * case.e @ clusters), turn * of_e
                spread = turn * (of_e + seen.move * of_x + seen.moved.whole)
                spread += move * norms(case.a) * (of_x + seen.x.whole)
            loss = true_inequality(case, side, multiplier) - true_inequality(
                case, side, multiplier, own
            )
            formula = change + abs(multiplier) * (spread + seen.rounding)
            yield "loss", loss, formula
            yield "stated", np.abs(instrument_error(refit, wide, multiplier)[at] - formula), 0

    assert holds(lemma, designs=["iv_several"], number=10, exact=["A", "G"])["A"] > 0.5
    holds(lemma, ["classical"], ["iv_several"], number=6)


def test_a_condition_that_holds_implies_the_inequality():
    def lemma(case):
        true, kinds, at, seen = case.true, case.kinds, case.true.at, case.views[1]
        (side, multiplier), balance = TARGETS[case.seed % 3], case.rng.choice([0.5, 1.5])
        with suppress(UnprovableError):
            errors = errors_of(case, side, multiplier)
            condition, terms = Condition(errors, 0.8), errors.terms(0.8)
            need = terms.need + instrument_error(case.refit, case.wide, multiplier)
            size = 4 * (1 + norms(case.a)) * (1 + norms(terms.second)) + np.abs(terms.extra).sum()
            yield "margin", need + seen.error * (size + np.abs(need)), condition.need

            coarse, plus = (
                CoarseBound(condition, balance),
                (balance * case.a + terms.second / balance) / 2,
            )
            explained = (true.fitted(case.a) * terms.second).sum(axis=1)
            shift, products = (
                Shift(case.expansion, plus),
                true.means(case.a) * true.means(terms.second),
            )
            formula = shift.gradient[at] ** 2 + shift.loose_means[at] ** 2
            formula += (np.minimum(products, true.means(plus) ** 2) * kinds.own).sum(axis=1)
            yield "explained", explained, formula, coarse.explained[at]
            stated, tables = shift.gradient**2 + shift.loose_means**2, case.expansion.tables
            if tables:
                (up, down), (rise, fall) = map(tables.means, (case.a, terms.second))
                alike = np.maximum(up * rise, down * fall)
                stated += tables.total(np.minimum(alike, shift.table**2), kinds.own)
            yield "stated", np.abs(coarse.explained - stated), 0
            sums = true.sums(case.a * terms.second + terms.extra)
            yield "kept", coarse.kept.least()[at], sums
            levels = coarse.explained + condition.need
            assert (coarse.counts == coarse.kept.counts_above(levels)).all()

    assert holds(lemma, exact=["margin"])["explained"] > 0.5


def test_what_the_fine_bound_is_asked_implies_what_is_wanted():
    def slack(case, relaxation):
        costs = case.true.sums(relaxation.costs)
        return case.true.squares(relaxation.plus) - costs - relaxation.margin

    def lemma(case):
        true, kinds, rate = case.true, case.kinds, case.rng.choice([-0.02, 0.03])
        ceiling = Ceiling(case.refit.residual, 0.3, 0.01)
        relaxation = ceiling.relaxation
        margin = kinds.rounding * (case.e @ case.e + np.abs(relaxation.costs).sum())
        room = 0.3 + 0.01 * true.spent - true.sums(case.e**2) + true.squares(case.e)
        yield "ceiling", np.abs(slack(case, relaxation) + margin - room), 0
        yield "Z⁺", room, ceiling.squares[true.at] - norms(true.fitted(case.e)) ** 2
        yield "orthogonal", np.abs(relaxation.plus @ kinds.span.basis), 0
        yield "centred", np.abs(kinds.cells.sums(kinds.cells.loading * relaxation.plus)), 0
        with suppress(UnprovableError):
            condition = Condition(errors_of(case, *TARGETS[0]), 0.8)
            intervals = np.isin(range(128), true.at[::2])
            relaxation = FineBound(condition, 1.3, intervals, rate).relaxation
            plus, minus = condition.halves(1.3)
            yield "halves", np.abs(plus**2 - minus**2 - case.a * condition.second), 0
            relaxed = true.squares(plus) + true.sums(condition.extra - minus**2)
            room = np.array([relaxed, left_side(case, condition)]) - condition.need[true.at]
            yield "fine", slack(case, relaxation)[::2], *room[:, ::2]

    holds(lemma, number=3, settled=False)


def test_the_partial_correlation():
    def lemma(case):
        statistic, true = case.kinds.statistic, case.true
        a, r = statistic.instrument, statistic.outcome
        of_a, of_r, both = true.covariance(a, a), true.covariance(r, r), true.covariance(a, r)
        for side, multiplier in TARGETS:
            threshold, inequality = (
                multiplier / np.hypot(1, multiplier),
                case.example.inequality(side, multiplier),
            )
            forms = side * both + threshold * np.array([0.7 * of_a, of_r / 0.7])
            forms = forms if multiplier > 0 else forms.mean(axis=0, keepdims=True)
            yield "implies", forms.min(axis=0), side * both + threshold * np.sqrt(of_a * of_r)
            parts = PartialCorrelation(inequality, statistic, 2, 0.7).parts
            for form, part in zip(forms, parts, strict=True):
                mixed = true.covariance(*(np.column_stack([a, r]) @ part.mixture).T)
                multiple = mixed @ form / (form @ form)
                yield "a multiple", np.abs(mixed - multiple * form), 0
                assert multiple > 0
                error = 4 * statistic.rounding * np.abs(part.mixture).sum(axis=0).prod()
                yield "reserve", abs(error / part.reserve - 1), 0

    holds(lemma, ["classical"], ["plain", "dummies", "panel"], number=2)
