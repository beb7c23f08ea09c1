"""The fine bound's entry point, for rows or whole groups."""

from zamrobust.arrays import Ints
from zamrobust.bounds.budget import MOST_STORED, Work
from zamrobust.bounds.check.sign.cells import units_of
from zamrobust.bounds.check.sign.controls import UnprovableError
from zamrobust.bounds.check.sign.covariance import Geometry, Relaxation
from zamrobust.bounds.check.sign.groups import GroupSpheres, group_round_cost
from zamrobust.bounds.check.sign.rows import RowSpheres, round_cost
from zamrobust.bounds.find.sign.sweep import Sweep
from zamrobust.bounds.find.sign.whitening import Metric, metric_for

_METRIC_ROUNDS = 2
_LEAST_ROUNDS = 6


class FineProof:
    """All its proofs share one budget of rounds. With `groups`, whole groups are counted."""

    def __init__(self, work: Work, groups: Ints | None = None) -> None:
        self._work = work
        self._units = None if groups is None else units_of(groups)
        self._last: Metric | None = None

    @property
    def exhausted(self) -> bool:
        return self._work.left <= 0

    def affords(self, rows: int, width: int) -> bool:
        """Whether enough is left to get a count out of a new sweep."""
        cost = _LEAST_ROUNDS * round_cost(rows, width)
        if self._units is not None:
            cost = cost / 2 + 4 * group_round_cost(len(self._units.sizes), width)
        return cost <= self._work.left

    def rounds_left(self, geometry: Geometry) -> float:
        return self._work.left / round_cost(*geometry.span.shape)

    def charge(self, rounds: int, geometry: Geometry) -> None:
        self._work.spend(rounds * round_cost(*geometry.span.shape))

    def holds(self, relaxation: Relaxation, count: int) -> bool:
        """Whether the relaxation's claim is proved for every deletion of up to `count` units."""
        try:
            return (
                not self.exhausted and self.sweep(relaxation, count, count).run(0, count) >= count
            )
        except UnprovableError:
            return False

    def sweep(self, relaxation: Relaxation, guess: int, most: int, crowded: bool = False) -> Sweep:
        """A proof for up to `most` units, yet to be run, in coordinates that suit `guess`."""
        geometry = relaxation.geometry
        if self._units is not None:
            forms = max(len(self._units.sizes), len(geometry.cells.sizes))
            if forms * (geometry.span.shape[1] + 1) ** 2 > MOST_STORED:
                raise UnprovableError
            self.charge(1, geometry)
            spheres = GroupSpheres(relaxation, self._units, guess, most, self._work)
            return Sweep(spheres, guess, self._work)
        if self._last is None or not self._last.suits(geometry, guess, crowded):
            self.charge(_METRIC_ROUNDS, geometry)
            self._last = metric_for(geometry, guess, crowded, self._work.tick)
        most = min(most, relaxation.most)
        return Sweep(RowSpheres(relaxation, self._last, most, self._work), guess, self._work)
