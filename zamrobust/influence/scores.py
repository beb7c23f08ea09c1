"""First-order influence: Broderick, Giordano and Meager's AMIP, AMIS and APIP.

Row n has weight wₙ and ψₙ = ∂φ/∂wₙ at w = 1, so dropping a set changes φ by about −Σψₙ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from zamrobust._util.options import require_count, require_level
from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.influence.fragility import Fragility
from zamrobust.models.base import BaseSolution, ScoreMix
from zamrobust.models.derived.wald import WaldSolution
from zamrobust.question.targets import Target, named_target
from zamrobust.question.units import count_of

QUANTITIES = ("estimate", "se", "ci_low", "ci_high")


def fewest(
    leading: Callable[[int], tuple[Ints, Floats]], change: float
) -> tuple[Ints, float] | None:
    """The fewest units whose scores add up to more than `change`, and their sum.

    `leading(count)` gives the largest scores in order. Only as many are sorted as needed.
    """
    count = 1024
    while True:
        units, scores = leading(count)
        totals = np.cumsum(scores[scores > 0])
        size = int(np.searchsorted(totals, change, side="right"))
        if size < len(totals):
            return units[: size + 1], float(totals[size])
        if len(totals) < count:
            return None
        count = max(4 * count, int(min(2 * count * change / totals[-1], 1e15)))


@dataclass(frozen=True, eq=False)
class RowSet:
    """Rows chosen by their scores, most influential first."""

    rows: pd.Index
    """The user's labels."""
    positions: Ints
    """Positions in the estimation sample."""
    share: float
    change: float
    """The predicted change from dropping them."""

    @property
    def n_drop(self) -> int:
        return len(self.positions)

    def __len__(self) -> int:
        return self.n_drop


class Influence:
    """The scores of one coefficient or contrast, and what follows from them to first order."""

    def __init__(
        self,
        param: str,
        solution: BaseSolution,
        labels: pd.Index,
        level: float,
        null: float = 0.0,
        weightless: Ints = NO_ROWS,
    ) -> None:
        require_level(level)
        self.param, self.level, self.null = param, level, null
        self._solution, self._labels = solution, labels
        self._weightless, self._nobs = weightless, len(labels) - len(weightless)
        self._is_test = isinstance(solution, WaldSolution)
        self._quantities = QUANTITIES if solution.shows_se and not self._is_test else QUANTITIES[:1]

    def __repr__(self) -> str:
        return f"<zamrobust.Influence of {self._nobs:,} rows on {self.param!r}>"

    def _mix(self, quantity: str, sign: float = 1.0) -> ScoreMix:
        if quantity not in self._quantities:
            raise InputError(f"quantity must be one of {self._quantities}, not {quantity!r}.")
        critical = self._solution.critical(self.level)
        se = {"estimate": 0, "se": 1, "ci_low": -critical, "ci_high": critical}[quantity]
        return ScoreMix(sign * (quantity != "se"), sign * se / (2 * self._solution.se))

    @cached_property
    def scores(self) -> pd.DataFrame:
        """ψ for `estimate`, `se`, `ci_low` and `ci_high`, on the user's index.

        A test has only `estimate`, which is its statistic.
        """
        columns = {
            name: self._solution.per_row().mixed_scores(self._mix(name))
            for name in self._quantities
        }
        return pd.DataFrame(columns, index=self._labels)

    def _observed(self, mix: ScoreMix) -> Floats:
        return np.delete(self._solution.per_row().mixed_scores(mix), self._weightless)

    def _row_set(self, positions: Ints, change: float) -> RowSet:
        share = len(positions) / self._nobs
        return RowSet(self._labels[positions], positions, share, change)

    def amis(self, share: float, quantity: str = "estimate", direction: str = "increase") -> RowSet:
        """The approximate most influential set: at most ⌊share · n⌋ rows.

        Args:
            share: The share of rows to drop. Rows that push the other way are never included.
            quantity: `"estimate"`, `"se"`, `"ci_low"` or `"ci_high"`.
            direction: Whether dropping should `"increase"` or `"decrease"` the quantity.
        """
        if direction not in ("increase", "decrease"):
            raise InputError(f"direction must be 'increase' or 'decrease', not {direction!r}.")
        sign = 1.0 if direction == "increase" else -1.0
        count = count_of(share, self._nobs)
        positions, gains = self._solution.leading(self._mix(quantity, -sign), count)
        return self._row_set(positions[gains > 0], sign * float(gains[gains > 0].sum()))

    def amip(self, share: float, quantity: str = "estimate", direction: str = "increase") -> float:
        """The approximate maximum influence perturbation: the size of `amis`'s change."""
        return abs(self.amis(share, quantity, direction).change)

    def apip(self, change: float, quantity: str = "estimate") -> RowSet | None:
        """The fewest rows predicted to move the quantity by more than the signed `change`.

        Its `share` is the approximate perturbation-inducing proportion. None if no set does.
        """
        if not np.isfinite(change) or change == 0:
            raise InputError(f"change must be a finite number other than zero, not {change!r}.")
        sign = float(np.sign(change))
        mix = self._mix(quantity, -sign)
        found = fewest(lambda count: self._solution.leading(mix, count), abs(change))
        return None if found is None else self._row_set(found[0], sign * found[1])

    def _noise(self, mix: ScoreMix) -> float:
        return float(np.sqrt(self._nobs) * np.linalg.norm(self._observed(mix)))

    @cached_property
    def noise(self) -> float:
        """√(n Σψ²) for the estimate. With HC0 errors, this is √n times its standard error."""
        return self._noise(ScoreMix(1))

    def shape(self, share: float, quantity: str = "estimate", direction: str = "increase") -> float:
        """`amip` over the quantity's own noise. It is free of units, and of n in large samples."""
        change = self.amip(share, quantity, direction)
        return change and change / self._noise(self._mix(quantity))

    def _target(self, name: str) -> Target:
        if self._is_test:
            raise UnsupportedModelError(
                "Signal, noise and shape are defined for an estimate, and not for a test."
            )
        if name != "sign" and not self._solution.shows_se:
            raise UnsupportedModelError("Without a standard error, only the sign has a signal.")
        return named_target(name, self._solution, self.level, self.null)

    def signal(self, target: str = "sign") -> float:
        """How far the estimate, or an end of its interval, must move to meet the target."""
        return self._target(target).margin(self._solution)

    def fragility(self, share: float | None = None, target: str = "sign") -> Fragility:
        """Split the approximation into signal, noise and shape.

        Args:
            share: The share of rows to drop, by default 1%. It is rounded down to whole rows,
                but never to fewer than one.
            target: `"sign"`, `"significance"`, `"both"` or `"half"`.
        """
        solution, nobs = self._solution, self._nobs
        count = max(count_of(0.01 if share is None else share, nobs), 1)
        mix = self._target(target).score_mix(solution)
        noise, gains = self._noise(mix), solution.leading(mix, count)[1]
        shape = float(gains[gains > 0].sum()) / noise
        return Fragility(target, count, count / nobs, self.signal(target), noise, shape)

    @cached_property
    def residual_leverage(self) -> pd.DataFrame:
        """Each row's `residual` and signed `leverage` on the estimate, on the user's index.

        In least squares their product is the row's score. The leverage is xₙ′(X′X)⁻¹c for the
        contrast c, not the hat value, and both columns carry the root of the row's weight.
        """
        solution = self._solution.per_row()
        columns = {"residual": solution.residuals, "leverage": solution.pulls}
        return pd.DataFrame(columns, index=self._labels)

    def bootstrap(self, draws: int = 1000, seed: int | None = 0) -> Floats:
        """The linearised bootstrap: the estimate plus Σ(wₙ − 1)ψₙ, without any refit.

        It resamples single rows, whatever the fit's covariance, so the draws' standard
        deviation is about ‖ψ‖, the HC0 standard error.
        """
        require_count(draws, "draws")
        scores, rng = self._observed(ScoreMix(1)), np.random.default_rng(seed)
        sums = [scores[rng.integers(len(scores), size=len(scores))].sum() for _ in range(draws)]
        return self._solution.estimate + (np.array(sums) - scores.sum())
