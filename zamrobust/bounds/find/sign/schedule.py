"""Tries the proofs of a partial covariance in order: coarse, then fine or spectral."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from zamrobust.arrays import Ints
from zamrobust.bounds.budget import FINE_ROUNDS, Budget, Work
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.claims import conclusion
from zamrobust.bounds.check.sign.coordinates import Coordinates, KeptSquares
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance
from zamrobust.bounds.check.sign.groups import rays_by_traces
from zamrobust.bounds.check.sign.rows import RowBounds
from zamrobust.bounds.check.sign.shells import RayBounds
from zamrobust.bounds.find.best_bound import FAILURES, BestBound
from zamrobust.bounds.find.sign.cell_choice import cells_for
from zamrobust.bounds.find.sign.climb import Climb, natural_balance
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.sign.row_tuning import tabled_cells
from zamrobust.bounds.find.sign.workspace import Workspace

# The largest dummy to make a cell, as a multiple of the count, and the share of the covariance that
# may be spent on intercepts that the model does not have.
_EVERY_DUMMY = (np.inf, 0.02)
_CELL_RULES = ((1.0, 0.02), (0.25, 0.02), _EVERY_DUMMY, (3.0, 0.02), (1.0, 0.2), (np.inf, 0.2))
# From so many rows on, coordinates are tuned on a small part of them, and cost about two passes.
_LONG = 50_000
# The spectral bound is tried if the coarse one proves less than this share of what is possible.
_SHORTFALL = 0.8


def first_order_count(covariance: PartialCovariance, most: int) -> int:
    """The most units, up to `most`, whose products leave a positive sum. No proof can pass it."""
    products = covariance.exact.units.sums(covariance.products)
    return int(np.logical_and.accumulate(top_sums(products, most)[1:] < products.sum()).sum())


def prove_covariance(
    workspace: Workspace,
    covariance: PartialCovariance,
    best: BestBound,
    budget: Budget,
    work: Work | None = None,
) -> None:
    """Raise `best`, whose claim is the covariance or its source, until the `work` runs out."""
    most, (rows, _) = first_order_count(covariance, best.most), covariance.exact.span.shape
    by_rows = covariance.exact.units.groups is None
    if best.count >= most:
        return

    def geometries(count: int, rules: Sequence[tuple[float, float]]) -> Iterator[Geometry]:
        """The distinct choices of cells that suit a deletion of about `count` units."""
        tried: list[Ints] = []
        for multiple, sacrifice in rules:
            codes = cells_for(covariance, multiple * count, sacrifice)
            if not any(np.array_equal(codes, earlier) for earlier in tried):
                tried.append(codes)
                with suppress(UnprovableError):
                    yield workspace.geometry(covariance, codes)

    def row_rays(kept: KeptSquares, balance: float, spectral: bool) -> RayBounds:
        relaxation = covariance.relax(kept.coordinates.geometry, balance)
        tabled = tabled_cells(relaxation, most)
        return RowBounds(relaxation, kept, most, tabled, spectral=spectral).rays

    def coarse_rays(geometry: Geometry) -> RayBounds:
        balance = natural_balance(covariance, geometry, most)
        if by_rows:
            return row_rays(KeptSquares(Coordinates(geometry, by_traces=True)), balance, False)
        return rays_by_traces(covariance.relax(geometry, balance), most)

    for rays in map(coarse_rays, geometries(most, [_EVERY_DUMMY] if by_rows else _CELL_RULES[:1])):
        _keep_empty_range(best, rays)
        del rays  # It holds several numbers for each row.
    fine = FineSearch(workspace, work or budget.start(FINE_ROUNDS))
    climb = Climb(covariance, fine, best, most)
    with suppress(*FAILURES):
        if climb.open:
            climb.choose_cells(geometries(climb.guess, _CELL_RULES), budget.certify)
            if budget.certify:
                climb.improve()
        elif by_rows and rows >= _LONG and best.count < _SHORTFALL * most:
            for geometry in geometries(climb.guess, _CELL_RULES[:1]):
                kept = workspace.kept_squares(geometry, climb.guess)
                if kept.least_eigenvalues(best.count + 1)[-1] > 0:
                    _keep_empty_range(best, row_rays(kept, climb.first_balance(geometry), True))


def _keep_empty_range(best: BestBound, rays: RayBounds) -> None:
    """The largest count at which no length of δ is left to rule out."""
    low, high = rays.lengths
    proved = rays.check(int(np.flatnonzero(low >= high).max(initial=0)))
    best.keep(proved and conclusion(proved, best.claim))
