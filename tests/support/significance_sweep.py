"""The checks of the significance bound against brute force, one seeded problem at a time."""

import os
from contextlib import suppress

import numpy as np
from support.t_statistics import draw, just_crossing

from zamrobust.bounds.budget import Budget, Work
from zamrobust.bounds.find.best_bound import FAILURES, BestBound
from zamrobust.bounds.find.significance.anchored_search import AnchoredSearch
from zamrobust.bounds.find.significance.branching import TreeSearch
from zamrobust.bounds.find.significance.correlation_search import prove_correlation

PLANTED = 60
FULL = bool(os.environ.get("ZAMROBUST_FULL_SWEEP"))


def critical_of(example, rng):
    scale = len(example.outcome) ** -0.5 if example.errors == "classical" else 1
    return scale * rng.choice([0.7, 2.0])


def planted_sets(example, rng, count):
    """No units, then sets of `count` that attack the estimate, the variance or the controls."""
    units = example.units
    whole = example.refit(np.zeros((1, units.max() + 1), dtype=bool))
    a, e, leverage = whole.a[0], np.nan_to_num(whole.residual[0]), whole.leverage[0]
    labels = [units, *example.factors, *(example.controls.T != 0)]
    labels += example.clusterings
    merits = [a * e, a * e * np.abs(a * e), a, e, leverage, *(example.controls.T * e)]
    merits = [merit / (merit.std() + 1e-300) for merit in merits]
    dropped = np.zeros((PLANTED, units.max() + 1), dtype=bool)
    dropped[1, np.argsort(-np.bincount(units, a * e))[:count]] = True
    dropped[2, np.argsort(np.bincount(units, a * e))[:count]] = True
    for line in dropped[3:]:
        merit = (rng.normal(size=len(merits)) * (rng.random(len(merits)) < 0.4)) @ merits
        codes = labels[rng.integers(len(labels))]
        merit += rng.choice([0, 3, 100]) * np.isin(codes, rng.choice(codes, rng.integers(1, 4)))
        line[np.argsort(-np.bincount(units, merit))[:count]] = True
    return dropped


def count_and_minimum(proof, seed, units=None, deepest=3):
    """The kind of target, the units that the proof clears, and the size of the smallest set.

    With a number of `units`, the sets are planted. Otherwise every one is tried.
    """
    rng, example = np.random.default_rng([1, seed]), draw(seed, units)
    sets = planted_sets(example, rng, deepest) if units else example.every_set(deepest)
    refits, kind = example.refit(sets), str(rng.choice(["lose", "lose", "both", "gain"]))
    size = deepest if units else rng.choice([deepest - 1, deepest, deepest])
    if not np.isfinite(refits.estimate[0]) or not example.spread(refits)[0] > 1e-9:
        return None
    placed = just_crossing(example, refits, critical_of(example, rng), kind, size)
    if placed is None or not placed[2].any():
        return None
    example, inequality, meets = placed
    budget, best = Budget(certify=bool(rng.random() < 0.5)), BestBound(inequality, deepest)
    with suppress(*FAILURES):
        proof(example.prepared(budget.certify), inequality, best, budget)
    return kind, best.count, int(refits.dropped[meets].sum(axis=1).min())


def anchored(prepared, inequality, best, budget):
    AnchoredSearch(prepared, inequality, best, budget).run()


def branched(prepared, inequality, best, budget):
    while best.open:
        proved = TreeSearch(prepared, inequality, best.count + 1, Work(60, budget.tick)).prove()
        if not proved:
            return
        best.keep(proved)


correlation = prove_correlation
