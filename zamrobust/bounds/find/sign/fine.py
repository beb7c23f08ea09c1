"""Starts sweeps of the fine bound, for rows or whole groups, on one allowance of rounds."""

from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.kernel.proved import Proved, UnprovableError
from zamrobust.bounds.check.sign.coordinates import KeptSquares
from zamrobust.bounds.check.sign.covariance import Geometry, Relaxation
from zamrobust.bounds.find.sign.group_tuning import GroupTuner, group_round_cost
from zamrobust.bounds.find.sign.row_tuning import RowTuner, round_cost
from zamrobust.bounds.find.sign.sweep import Sweep
from zamrobust.bounds.find.sign.workspace import Workspace

_WHITENING_ROUNDS = 2
# A new sweep seldom proves anything in fewer rounds.
_LEAST_ROUNDS = 6


class FineSearch:
    def __init__(self, workspace: Workspace, work: Work) -> None:
        self.workspace, self._work = workspace, work
        self._last: KeptSquares | None = None

    @property
    def exhausted(self) -> bool:
        return self._work.left <= 0

    def affords(self, rows: int, width: int) -> bool:
        """Whether enough is left to get a count out of a new sweep."""
        cost, units = _LEAST_ROUNDS * round_cost(rows, width), self.workspace.regression.units
        if units.groups is not None:
            cost = cost / 2 + 4 * group_round_cost(units.count, width)
        return cost <= self._work.left

    def charge(self, rounds: int, geometry: Geometry) -> None:
        self._work.spend(rounds * round_cost(*geometry.span.shape))

    def prove(self, relaxation: Relaxation, count: int) -> Proved | None:
        """A proof for every deletion of up to `count` units, if one is found."""
        if self.exhausted:
            return None
        try:
            sweep = self.sweep(relaxation, count, count)
            return sweep.proof() if sweep.run(0, count) >= count else None
        except UnprovableError:
            return None

    def sweep(self, relaxation: Relaxation, guess: int, most: int, crowded: bool = False) -> Sweep:
        """A search for up to `most` units, yet to be run, in coordinates that suit `guess`."""
        geometry = relaxation.geometry
        if geometry.units.groups is not None:
            self.charge(1, geometry)
            return Sweep(GroupTuner(relaxation, guess, most, self._work), guess, self._work)
        kept = self.workspace.kept_squares(geometry, guess, crowded)
        self.charge(_WHITENING_ROUNDS * (kept is not self._last), geometry)
        self._last = kept
        return Sweep(RowTuner(relaxation, kept, most, self._work), guess, self._work)
