"""Each lemma of the significance proof, set by set: true value ≤ the lemma's formula ≤ the bound.

The formula is evaluated at the true values of its parts. Where few units are free to change, the
checker knows those parts almost exactly, so a bound that lacks a term falls below the formula.
"""

from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pytest
from support.projections import Projections, norms
from support.t_statistics import draw

from zamrobust.bounds.significance import sandwich
from zamrobust.bounds.significance.anchor import Anchor
from zamrobust.bounds.significance.distance import Distance
from zamrobust.bounds.significance.frame import whitening
from zamrobust.bounds.significance.schedule import FAILURES
from zamrobust.bounds.significance.settled import Settled
from zamrobust.bounds.significance.shifts import Expansion, RefitShifts
from zamrobust.bounds.significance.statistic import CellRule


class Case(NamedTuple):
    refit: Any
    true: Projections
    move: np.ndarray


@cache
def case(seed):
    rng, example = np.random.default_rng([3, seed]), draw(seed, 14)
    units, free = example.units.max() + 1, 1 + seed % 5 // 3
    order = rng.permutation(units)
    settled, inside = Settled(order[free:], order[:0]), np.zeros(units, dtype=bool)
    inside[order[:free]] = rng.random(free) < 0.3
    dropped = np.zeros((2**free, units), dtype=bool)
    dropped[:, order[:free]] = list(product([False, True], repeat=free))
    try:
        statistic = example.statistic(rng.random() < 0.5)
        kinds = statistic.cell_kinds(CellRule(rng.choice([0, 5]), 10), free)
        distance = Distance(statistic.units, inside, rng.lognormal(size=units), free, settled)
        anchor = Anchor(kinds, inside)
        expansion = Expansion(kinds, whitening(kinds, free, settled), anchor, distance, True)
        refit = RefitShifts(expansion)
    except FAILURES:
        return None
    true = Projections(example, expansion, dropped)
    a, x, e = anchor.instrument, anchor.regressor, anchor.residual
    return Case(refit, true, true.covariance(a, e) / true.covariance(a, x))


def projection_lengths(refit, true, move):
    for shift in (refit.instrument, refit.residual):
        parts, kinds = true.of(shift.vector), true.kinds
        yield norms(true.gradient(shift.vector)), shift.slopes[true.at]
        yield norms(parts.slopes), shift.radius[true.at]
        yield norms(parts.unnested), shift.unnested[true.at]
        yield norms(parts.whole), shift.whole[true.at]
        yield true.length_in(parts.intercepts, kinds.loose), shift.loose[true.at]
        yield true.length_in(parts.intercepts, kinds.own), shift.intercepts(kinds.own)[true.at]


def estimate_shift(refit, true, move):
    yield np.abs(move), refit.move[true.at]


def linear_scores(refit, true, move):
    anchor = refit.expansion.anchor
    w, (a, x, e) = (
        sandwich._direction(anchor)[0],
        (anchor.instrument, anchor.regressor, anchor.residual),
    )
    error = e - move[:, None] * x
    gap = true.covariance(a, w * e) - (w * true.residual(a) * true.residual(error)).sum(axis=1)
    of_a, of_error, roots = true.of(a), true.of(error).unnested, np.sqrt(np.abs(w))
    formula = norms(true.of(w * a).unnested) * norms(of_error)
    formula += norms(roots * of_a.unnested) * norms(roots * of_error)
    shares = np.abs(true.kept @ (w * a * x)) + norms(true.of(w * x).whole) * norms(of_a.whole)
    yield np.abs(gap), formula + np.abs(move) * shares, sandwich._remainder(refit, w)[true.at]


@pytest.mark.parametrize("lemma", [projection_lengths, estimate_shift, linear_scores])
def test_no_true_value_exceeds_its_bound_and_some_come_close(lemma):
    closest = 0
    for seed in filter(case, range(288)):
        for chain in lemma(*case(seed)):
            assert (np.diff(chain, axis=0) >= -1e-10).all(), seed
            closest = max(closest, (chain[0] / (chain[-1] + 1e-6)).max())
    assert closest > 0.9
