"""The finders of the sign's proofs, on claims that only just fail and with faults put in."""

from dataclasses import replace

import numpy as np
import pytest
from support.sign_lemmas import COUNT, ROWS, deletions, relaxation_of, spare
from support.sign_problems import draw, sign_bound

from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression
from zamrobust.bounds.find.sign import climb, row_tuning, schedule, sweep, whitening
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.sign.slicing import sliced_proof
from zamrobust.bounds.find.sign.workspace import Workspace
from zamrobust.bounds.find.worst_shifts import Shapes

DELETED, _ = deletions()


def search(rounds=40):
    return FineSearch(Workspace(None), Work(rounds, lambda: None))


@pytest.mark.parametrize("seed", range(8))
def test_a_claim_that_just_fails_is_not_proved(seed):
    groups = np.arange(ROWS) % 10
    for units, deleted in ((None, DELETED), (groups, deletions(10)[0][:, groups])):
        whole = relaxation_of(seed, units)
        claim = replace(whole, margin=whole.margin + spare(whole, deleted).min() + 1e-9)
        assert search().prove(claim, COUNT) is None
        proved = sliced_proof(claim, search(), COUNT, 0, COUNT) if units is None else None
        assert proved is None or proved.count < COUNT


@pytest.mark.parametrize("seed", range(2))
def test_slices_reach_far_enough_under_a_negative_margin(seed):
    """The claim for several instruments: the controls explain little of the kept squares."""
    rng = np.random.default_rng(seed)
    column, columns = rng.normal(size=ROWS), rng.normal(size=(1 + seed, ROWS))
    covariance = PairClaim(WeightedRegression(column, column, list(columns)), 0.0).covariance()
    whole = covariance.relax(covariance.exact, 1.0)
    whole = replace(whole, costs=whole.plus**2, margin=0.0)

    def count(share):
        claim = replace(whole, margin=share * spare(whole, DELETED).min())
        proved = sliced_proof(claim, search(400), COUNT, 0, COUNT)
        return proved.count if proved else 0

    assert count(0.99) < COUNT
    assert count(4) == COUNT


FAULTS = {
    "wild parabolas": (row_tuning, "fit_parabolas", lambda a, *_: Shapes(-9 - a, 5 * a, 0 * a + 1)),
    "no parabolas": (row_tuning, "fit_parabolas", lambda a, *_: Shapes(a * np.nan, a, 0 * a + 1)),
    "every count cleared": (sweep, "_count_at", lambda *_: 99.0),
    "negative multipliers": (whitening, "_multipliers", lambda *_: [-1.0]),
    "no cells": (schedule, "cells_for", lambda it, *_: np.zeros_like(it.exact.cells.codes)),
    "no cap": (schedule, "first_order_count", lambda _, most: most),
    "a lopsided balance": (climb, "natural_balance", lambda *_: 1e9),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_finder_makes_no_false_bound(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    monkeypatch.setattr(whitening, "_SLIGHT", 0)
    for seed in range(6):
        design, contrast, outcome, _, null, options, minimum = draw(
            ["plain", "factor"][seed % 2], seed
        )
        options = options | {"null": null, "limit": minimum + 1, "thorough": False}
        with np.errstate(all="ignore"):
            assert sign_bound(design, outcome, contrast, **options) <= minimum
