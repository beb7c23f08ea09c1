"""Every target comes down to claims about one partial covariance (Theorem 1)."""

from functools import cached_property

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.significance.confinement import relaxation
from zamrobust.bounds.significance.distance import KeptSum
from zamrobust.bounds.significance.shifts import RefitShifts, Shift

_WIDEST_BALANCE = 10.0
_FINE_SHARE = 0.1


class Claim:
    """That a's partial covariance with `second`, plus the kept rows' `extra`, exceeds `need`.

    `need` is a bound, with an entry for each distance. A set for which the claim holds does not
    meet the target. `projected` bounds the length of the projection of `second`.
    """

    def __init__(
        self,
        refit: RefitShifts,
        second: Floats,
        need: Floats,
        extra: Floats | float = 0.0,
        projected: Floats | None = None,
    ) -> None:
        self._projected = projected
        self._refit, self._expansion = refit, refit.expansion
        self._first, self._second, self._extra = refit.instrument.vector, second, extra
        size = 4 * (1 + refit.instrument.length) * (1 + np.linalg.norm(second))
        self.need = need + self._expansion.error * (size + np.abs(extra).sum() + np.abs(need))

    @cached_property
    def _kept(self) -> KeptSum:
        return KeptSum(self._expansion.distance, self._first * self._second + self._extra)

    @cached_property
    def _balance(self) -> float:
        """The t at which the two vectors move the controls about equally far."""
        expansion, distance = self._expansion, self._expansion.distance
        weights = expansion.lengths**2 + expansion.kinds.cells.loading**2
        weights /= distance.units.spread(distance.costs)
        first, second = weights @ self._first**2, weights @ self._second**2
        balance = (second / first) ** 0.25 if first > 0 else 1.0
        return float(np.clip(balance, 1 / _WIDEST_BALANCE, _WIDEST_BALANCE))

    def _halves(self) -> tuple[Floats, Floats]:
        """p and m, with p² − m² the product of the two vectors."""
        first, second = self._first * self._balance / 2, self._second / self._balance / 2
        return first + second, first - second

    @cached_property
    def _explained(self) -> Floats:
        """A bound on the inner product of the two vectors' projections (Lemma 7)."""
        expansion, kinds = self._expansion, self._expansion.kinds
        plus = Shift(expansion, self._halves()[0])
        explained = plus.slopes**2 + plus.means(kinds.loose) ** 2
        if expansion.tables and (kinds.own & kinds.moving).any():
            sides = zip(
                self._refit.instrument.sides, expansion.tables.means(self._second), strict=True
            )
            products = np.maximum(*(first * second for first, second in sides))
            explained += expansion.tables.total(np.minimum(products, plus.table**2), kinds.own)
        if self._projected is not None:
            explained = np.minimum(explained, self._refit.instrument.whole * self._projected)
        return np.asarray(explained)

    def slack(self, count: int) -> Floats:
        """Positive at the distances where the claim holds for all sets of up to `count` units."""
        return self._kept.least(count) - self._explained - self.need

    def line(self, doubtful: Bools) -> tuple[float, float, float]:
        """The expected slack, θ and μ of the best line θ·T + μ above `need` where in doubt."""
        kept = self._kept
        margins = (self.need - kept.charges)[:, doubtful].max(axis=1)
        # The fine bound is expected to need a share of what the coarse one does.
        expected = kept.least(self._expansion.distance.count) - _FINE_SHARE * self._explained
        slacks = (expected - kept.charges).min(axis=1) - margins
        best = int(slacks.argmax())
        return float(slacks[best]), float(kept.rates[best, 0]), float(margins[best])

    def holds_finely(self, doubtful: Bools, fine: FineSearch) -> bool:
        """Whether the fine regression bound proves the claim at the doubtful distances."""
        slack, rate, margin = self.line(doubtful)
        if not slack > 0:
            return False
        distance, kinds = self._expansion.distance, self._expansion.kinds
        plus, minus = self._halves()
        claim = relaxation(kinds, distance, plus, minus**2 - self._extra, rate, margin)
        return fine.prove(claim, distance.count) is not None
