"""The lemmas on one row of a likelihood, against a grid of shifts."""

import numpy as np
import pytest
from support.convex_lemmas import blurred, problem_of

from zamrobust.bounds.check.convex.half_widths import NearbyFits
from zamrobust.bounds.check.convex.likelihood_direct import Expansion
from zamrobust.bounds.check.convex.likelihood_problem import Anchor, Ball
from zamrobust.bounds.check.convex.rates import ceilings, covered, rates, single_peaked
from zamrobust.bounds.check.convex.score_terms import LikelihoodLoss, ScoreTerms, excess_growth
from zamrobust.models.glm.families import Binomial, NegativeBinomial, PowerVariance

FAMILIES = [
    *(Binomial(link) for link in ("logit", "probit", "cloglog", "loglog")),
    *(PowerVariance(power, log_link=True) for power in (1, 1.4, 2)),
    PowerVariance(0, log_link=False),
    NegativeBinomial(0.7),
]
families = pytest.mark.parametrize("family", FAMILIES, ids=str)
ROWS = 600
GRID = np.linspace(-1, 1, 41)[:, None]


def random_terms(family):
    rng = np.random.default_rng(0)
    outcome = rng.choice([0, 1, 0.3], ROWS)
    if not isinstance(family, Binomial):
        outcome = rng.poisson(3, ROWS) + (getattr(family, "power", 0) == 2) * 0.1
    loss = LikelihoodLoss(family, outcome * 1.0, rng.lognormal(size=ROWS))
    index, regressor = rng.normal(0, 1.2, ROWS), rng.standard_t(3, ROWS)
    terms = ScoreTerms(loss, index, regressor, rng.choice([0, 0, 0.01, 0.5], ROWS), 0.4)
    return terms, np.minimum(rng.lognormal(-1, 1.2, ROWS), 5)


def values_at(terms, shifts):
    """The least φ for any a within its error."""
    score = terms.loss.slopes(terms.index + shifts)[0]
    return (terms.regressor - terms.balance * shifts) * score - terms.error * np.abs(score)


def test_excess_growth_is_its_series():
    x = np.array([-3, -9e-4, 0, 9e-4, 2e-3, 2])
    series = (x[:, None] ** np.arange(40) / np.cumprod(np.arange(2.0, 42))).sum(axis=1)
    assert excess_growth(x) == pytest.approx(series, rel=1e-10)


def test_families_whose_likelihood_can_be_infinite_are_not_covered():
    assert all(map(covered, FAMILIES))
    others = [PowerVariance(power, log_link=True) for power in (0, 3)]
    others += [PowerVariance(2, log_link=False), Binomial("cauchy"), NegativeBinomial(0)]
    assert not any(map(covered, others))


@families
@pytest.mark.parametrize("observed", [True, False])
def test_rates_hold_the_slope_of_the_log_information(family, observed):
    terms, reach = random_terms(family)
    outcome, index = terms.loss.outcome, terms.index
    index[:4], reach[:4] = [-9, 9, -31, 31], 2
    least, most = rates(family, outcome, index - reach, index + reach, observed=observed)
    at = family.terms(outcome, index + GRID * reach)
    information, slope = at[1:3] if observed else at[3:]
    rate, seen = slope / information, information > 1e-6
    assert ((least - 1e-6 <= rate) & (rate <= most + 1e-6))[seen].all()
    assert np.median((most - least)[reach < 0.05]) < 0.5


@families
def test_ceilings_and_peaks_hold_at_every_index(family):
    outcome = np.array([0, 0.3, 1])
    index = np.linspace(-12, 12, 2001)[:, None] + 0 * outcome
    terms, ceiling = family.terms(outcome, index), ceilings(family)
    assert max(terms.observed.max(), terms.expected.max()) <= ceiling.information
    assert np.abs(terms.observed_slope).max() <= ceiling.slope
    falls = np.maximum.accumulate(terms.observed_slope < -1e-9)
    assert not (falls & (terms.observed_slope > 1e-9))[:, single_peaked(family, outcome)].any()


@families
@pytest.mark.parametrize(("centre", "blur"), [(0.0, 0.0), (-1.5, 0.0), (0.5, 0.3)])
def test_parabolas_lie_below_the_terms(family, centre, blur):
    terms, reach = random_terms(family)
    blur = blur * (np.arange(ROWS) % 4) ** 2 / 3
    constant, slope, curvature = terms.below(centre, reach, blur)
    shifts = GRID * reach
    values = np.min([values_at(terms, centre + shifts + side * blur) for side in (-1, 0, 1)], 0)
    gaps = values - (constant + shifts * (slope + curvature * shifts))
    assert not (gaps < -1e-12).any()
    if not blur.any():
        exact = (terms.error == 0) & (reach < 0.3)
        assert np.median((gaps.max(axis=0) / terms.loss.weights / reach**2)[exact]) < 1


@families
@pytest.mark.parametrize("side", [1, -1])
def test_floors_lie_below_the_tails(family, side):
    terms, reach = random_terms(family)
    edge = 2 * reach - 1
    gaps = values_at(terms, side * (edge + 10 * (GRID + 1) ** 2 / 4)) - terms.beyond(edge, side)
    assert not (gaps < -1e-12).any()
    assert np.isfinite(gaps).mean() > 0.8
    assert np.nanquantile(gaps.min(axis=0), 0.2) < 0.2


def ball_and_shifts(kind, radius, error):
    """A ball, and the most that each row's exact index can differ from the computed one."""
    problem, frames = problem_of(kind, 60, seed=1)
    anchor = Anchor(problem, np.array([2.0, -3.0]))
    anchor.error = anchor.error + error
    frame = blurred(frames.whole, error, np.random.default_rng(0))
    moved = GRID * radius * frame.lengths
    return Ball(anchor, frame, radius), frames, moved, error + radius * frame.error


kinds = pytest.mark.parametrize(
    "kind", ["logit", "probit", "cloglog", "poisson", "negative binomial", "tweedie"]
)
balls = pytest.mark.parametrize(("radius", "error"), [(0.3, 0), (3, 0), (12, 0), (0.5, 0.3)])


@kinds
@balls
def test_an_expansion_holds_every_score(kind, radius, error):
    ball, _, moved, blur = ball_and_shifts(kind, radius, error)
    fit, shifts = Expansion(ball, 1), moved + GRID * blur
    change = ball.anchor.problem.loss.slopes(ball.anchor.index + shifts)[0] - fit.score
    rest = -change - fit.weights * shifts
    assert (np.abs(change) <= fit.drifts + 1e-12).all()
    assert not (fit.bends[0] * shifts**2 - 1e-12 > rest).any()
    assert not (rest > fit.bends[1] * shifts**2 + 1e-12).any()
    assert (-change * shifts >= fit.means * shifts**2 - 1e-12).all()


@kinds
@balls
@pytest.mark.parametrize("observed", [True, False])
def test_weights_hold_the_information(kind, radius, error, observed):
    ball, frames, moved, blur = ball_and_shifts(kind, radius, error)
    weights, mean_change = NearbyFits(ball, frames.controls, 1).weights(observed)
    loss = ball.anchor.problem.loss
    for shifts in (moved - blur, moved + blur):
        terms = loss.family.terms(loss.outcome, ball.anchor.index + shifts)
        true = loss.weights * (terms.observed if observed else terms.expected)
        assert ((weights.low <= true) & (true <= weights.high)).all()
        off = np.abs(true - weights.base - weights.slope * moved)
        assert not (off > weights.drift * np.abs(moved) + weights.error).any()
        if observed:
            off = ball.anchor.score - loss.weights * terms.score - weights.base * shifts
            assert (np.abs(off) <= mean_change * np.abs(shifts) + 1e-12).all()
