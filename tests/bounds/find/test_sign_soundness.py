"""No bound on a regression's sign exceeds the minimum found by refitting every small subset.

With ZAMROBUST_FULL_SWEEP=1, each proof meets 2,000 problems. `pytest -s` prints the tallies.
"""

import os
from contextlib import suppress

import numpy as np
import pytest
from support.sign_problems import DEEPEST, KINDS, draw, draw_crossed, iv_sign_bound, sign_bound

from zamrobust.bounds.budget import Budget, Work
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.crossed import CrossedDesign
from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression, split_contrast
from zamrobust.bounds.check.sign.rows import RowBounds
from zamrobust.bounds.find.best_bound import BestBound
from zamrobust.bounds.find.sign.cell_choice import cells_for
from zamrobust.bounds.find.sign.climb import natural_balance
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.sign.method import prove_crossed
from zamrobust.bounds.find.sign.slicing import sliced_proof
from zamrobust.bounds.find.sign.workspace import Workspace

FULL = bool(os.environ.get("ZAMROBUST_FULL_SWEEP"))
LEAST_SQUARES = [kind for kind in KINDS if kind not in ("iv", "groups")]


def whole_bound(problem, thorough):
    design, contrast, outcome, instruments, null, options, minimum = problem
    options = options | {"null": null, "limit": min(minimum, DEEPEST) + 1, "thorough": thorough}
    if instruments is None:
        return sign_bound(design, outcome, contrast, **options)
    return iv_sign_bound(design[:, 1:].T, design[:, 0], instruments, outcome, **options)


def sample_of(problem):
    columns = split_contrast(problem.design, problem.contrast)
    return WeightedRegression(problem.outcome, *columns, **problem.options)


def fine_bound(problem, seed, *, crowded=False, sliced=False, spectral=False):
    """One sweep by itself, with a choice of cells and balance that no tuning has vetted."""
    workspace, most = Workspace(sample_of(problem)), min(problem.minimum, DEEPEST)
    with suppress(UnprovableError):
        covariance = workspace.covariance(problem.null, seed % 2 == 0)
        geometry = workspace.geometry(covariance, cells_for(covariance, most * (seed % 3), 0))
        balance = natural_balance(covariance, geometry, most) ** (seed % 4 / 3)
        relaxation = covariance.relax(geometry, balance)
        if spectral:
            kept = workspace.kept_squares(geometry, most)
            rays = RowBounds(relaxation, kept, most, spectral=True).rays
            return 1 + max((count for count in range(most + 1) if rays.check(count)), default=0)
        fine = FineSearch(workspace, Work(30 if sliced else 20, lambda: None))
        if sliced and geometry.basis.shape[1]:
            proved = sliced_proof(relaxation, fine, most, 0, most)
        else:
            sweep = fine.sweep(relaxation, most, most, crowded)
            count, proved = sweep.run(0.01), sweep.proof()
            assert not count or proved.count == count
        return 1 + (proved.count if proved else 0)
    return 1


def sweep(kinds, quick, bound, draw=draw, **shape):
    """The share of problems in which the bound is above 1."""
    bounds, minima = [], []
    for seed in range(2000 if FULL else quick):
        problem = draw(kinds[seed % len(kinds)], seed // len(kinds), **shape)
        bounds.append(bound(problem, seed // len(kinds)))
        minima.append(problem.minimum)
        assert 1 <= bounds[-1] <= problem.minimum, seed
    bounds, minima = np.array(bounds), np.array(minima)
    exact = (bounds > 1) & (bounds == minima)
    print(
        f"{len(bounds)} problems: {(bounds > 1).sum()} bounds above 1, {exact.sum()} of them exact"
    )
    return np.mean(bounds > 1)


@pytest.mark.parametrize("sharp", [False, True])
def test_the_whole_schedule(sharp):
    def bound(problem, seed):
        return whole_bound(problem, thorough=seed % 7 == 0)

    assert sweep(KINDS, 50, bound, sharp=sharp) > 0.3


def test_the_fine_bound():
    assert sweep(LEAST_SQUARES, 64, fine_bound) > 0.3


def test_the_spectral_bound():
    assert sweep(LEAST_SQUARES, 32, lambda *case: fine_bound(*case, spectral=True)) > 0.2


def test_the_fine_bound_with_crowding():
    assert sweep(LEAST_SQUARES, 32, lambda *case: fine_bound(*case, crowded=True)) > 0.2


def test_the_sliced_bound():
    assert sweep(LEAST_SQUARES, 8, lambda *case: fine_bound(*case, sliced=True)) > 0.2


def test_the_fine_bound_for_groups():
    assert sweep([*LEAST_SQUARES, "groups"], 45, fine_bound, grouped=True) > 0.3


@pytest.mark.parametrize(("instruments", "grouped"), [(2, False), (3, True)])
def test_several_instruments(instruments, grouped):
    def bound(problem, seed):
        return whole_bound(problem, thorough=seed % 50 == 1)

    assert sweep(LEAST_SQUARES, 24, bound, instruments=instruments, grouped=grouped) > 0.1


def test_crossed_factors():
    def bound(problem, seed):
        pair = PairClaim(sample_of(problem), problem.null)
        best = BestBound(pair, min(problem.minimum, 2))
        with suppress(UnprovableError):
            prove_crossed(CrossedDesign(pair.regression), pair, best, Budget())
        return 1 + best.count

    assert sweep([""], 40, bound, lambda _, seed: draw_crossed(seed)) > 0
