"""Chooses which proofs to try, and finds the largest count at which one holds.

Every attempt is a proof by itself, so these choices cannot make a bound wrong.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.bounds.budget import CROWDING, FINE_ROUNDS, Budget, Work
from zamrobust.bounds.check.sign.cells import units_of
from zamrobust.bounds.check.sign.coarse import CoarseProof
from zamrobust.bounds.check.sign.controls import UnprovableError
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance, first_order_count
from zamrobust.bounds.check.sign.whole_groups import CoarseGroupProof
from zamrobust.bounds.find.sign.climb import Climb
from zamrobust.bounds.find.sign.fine import FineProof
from zamrobust.bounds.find.sign.whitening import metric_for

# The largest dummy to make a cell, as a multiple of the count, and the share of the covariance that
# may be spent on intercepts that the model does not have.
_EVERY_DUMMY = (np.inf, 0.02)
CELL_RULES = ((1.0, 0.02), (0.25, 0.02), _EVERY_DUMMY, (3.0, 0.02), (1.0, 0.2), (np.inf, 0.2))

_PRECISION = 0.005
# From so many rows on, coordinates are tuned on a small part of them, and cost about two passes.
_LONG = 50_000
_SHORTFALL = 0.8


def largest_count(holds: Callable[[int], bool], proved: int, most: int) -> int:
    """The largest count up to `most` at which bisection finds a proof, or else `proved`."""
    failed = most + 1
    while failed - proved > max(1, _PRECISION * proved):
        count = (proved + failed) // 2
        proved, failed = (count, failed) if holds(count) else (proved, count)
    return most if proved < most < failed and holds(most) else proved


def geometries(
    covariance: PartialCovariance,
    count: float,
    rules: Sequence[tuple[float, float]],
    groups: Ints | None = None,
) -> Iterator[Geometry]:
    """The distinct choices of cells that suit a deletion of about `count` units."""
    tried: list[np.ndarray] = []
    for multiple, sacrifice in rules:
        cells = covariance.cells(multiple * count, sacrifice, groups)
        if not any(np.array_equal(cells.codes, codes) for codes in tried):
            tried.append(cells.codes)
            with suppress(UnprovableError):
                yield covariance.geometry(cells)


def most_provable(covariance: PartialCovariance, groups: Ints | None) -> int:
    """The most units that any proof could clear."""
    if groups is None:
        return covariance.most
    return first_order_count(
        np.bincount(groups, covariance.products).astype(float), covariance.most
    )


def coarse_count(covariance: PartialCovariance, groups: Ints | None = None) -> int:
    """A number of deletions that cannot break the claim, from a few passes over the rows."""
    most = most_provable(covariance, groups)
    rules = [_EVERY_DUMMY] if groups is None else CELL_RULES[:1]
    for geometry in geometries(covariance, most, rules if most else [], groups):
        relaxation = geometry.relax(geometry.natural_balance(groups))
        if groups is None:
            return largest_count(CoarseProof(relaxation).holds, 0, most)
        return largest_count(CoarseGroupProof(relaxation, units_of(groups), most).holds, 0, most)
    return 0


def fine_count(
    covariance: PartialCovariance,
    proved: int,
    budget: Budget,
    groups: Ints | None = None,
    work: Work | None = None,
) -> int:
    """Raise a number of deletions that cannot break the claim, until the `work` runs out."""
    most = most_provable(covariance, groups)
    fine = FineProof(work or budget.start(FINE_ROUNDS), groups)
    climb = Climb(covariance, fine, proved, most, groups, budget.of(CROWDING))
    if climb.open:
        climb.choose_cells(geometries(covariance, climb.guess, CELL_RULES, groups), budget.certify)
    elif groups is None and len(covariance.exact.residuals) >= _LONG and proved < _SHORTFALL * most:
        for geometry in geometries(covariance, climb.guess, CELL_RULES[:1]):
            metric = metric_for(geometry, climb.guess, tick=budget.tick)
            if metric.stiffness(proved + 1)[-1] > 0:
                proof = CoarseProof(geometry.relax(climb.first_balance(geometry)), metric)
                return largest_count(proof.holds, proved, most)
    if budget.certify:
        climb.improve()
    return climb.proved


def best_count(
    covariance: PartialCovariance,
    budget: Budget,
    groups: Ints | None = None,
    proved: int = 0,
    work: Work | None = None,
) -> int:
    """The most deletions that are proved to leave a partial covariance above its reserve."""
    proved = max(proved, coarse_count(covariance, groups))
    with suppress(np.linalg.LinAlgError):
        proved = fine_count(covariance, proved, budget, groups, work)
    return proved
