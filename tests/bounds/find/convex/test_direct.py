"""The direct bounds alone, against refits without planted sets of up to 60 units."""

import os

import numpy as np
import pytest
from support.convex import (
    KINDS,
    mean_and_slope,
    random_regression,
    score_and_information,
    solved,
    tight_null,
)

from zamrobust.bounds.find.convex.huber_segments import DirectHuber
from zamrobust.bounds.find.convex.likelihoods import DirectLikelihood

SWEEP = bool(os.environ.get("ZAMROBUST_FULL_SWEEP"))
NAMES = {"sign": "sign", "lose": "significance", "gain": "significance", "both": "both"}
ROWS, QUARTILE = 3000, 0.6744897501960817


def scores_and_weights(regression):
    index = regression.design @ regression.start + regression.offset
    if regression.kind != "huber":
        parts = score_and_information(regression.kind, regression.outcome, index)
        return [regression.weights * part for part in parts]
    residuals = regression.outcome - mean_and_slope("gaussian", index)[0]
    cutoff = regression.tuning * np.median(np.abs(residuals)) / QUARTILE
    return residuals.clip(-cutoff, cutoff), 1.0 * (np.abs(residuals) < cutoff)


def without_largest(regression, values, size):
    totals = np.bincount(regression.units, values)
    return 1.0 * ~np.isin(np.arange(len(totals)), np.argsort(-totals)[:size])


def planted(regression, size, directions):
    """The full sample, and masks without the units that pull hardest in each direction."""
    scores, weights = scores_and_weights(regression)
    moves = solved(regression.design, np.tile(weights, (len(directions), 1)), np.array(directions))
    values = [-scores * (regression.design @ move) for move in moves]
    values += [side * np.abs(scores) for side in (-1, 1)] + [np.abs(values[0])]
    masks = [without_largest(regression, each, size) for each in values]
    return np.array([np.ones(len(masks[0])), *masks])


@pytest.mark.parametrize("huber", [False, True])
def test_no_bound_passes_a_planted_set_that_only_just_crosses(huber):
    shares = []
    for seed in range(260 if SWEEP else 6 if huber else len(KINDS)):
        kind = "huber" if huber else KINDS[seed % (len(KINDS) - 2)]
        regression = random_regression(20_000 + seed, ROWS, 1000 if seed % 3 == 1 else None, kind)
        if not (estimand := regression.fitted()):
            continue
        side, size = (-1) ** seed, [5, 12, 30, 3, 60][seed % 5]
        refits = regression.refit(planted(regression, size, [side * regression.contrast]))
        for name, target in NAMES.items():
            if (null := tight_null(name, side, *refits)) is not None:
                direct = DirectHuber if huber else DirectLikelihood
                bound = regression.bound(estimand, target, null, 2 * size, seed % 4 == 0, direct)
                assert bound <= size, (seed, name)
                shares.append(bound / size)
    print(len(shares), np.quantile(shares, [0.25, 0.5, 0.75]), shares.count(1))
    assert np.median(shares) > 0.4
    assert max(shares) > 0.9
