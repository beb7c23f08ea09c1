"""The sign of two-stage least squares with several instruments (Theorem 6)."""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.budget import FINE_ROUNDS, Budget, Work
from zamrobust.bounds.check.sign.controls import Controls, UnprovableError
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance, Relaxation
from zamrobust.bounds.check.sign.intercepts import top_sums
from zamrobust.bounds.check.sign.regression import WeightedRegression
from zamrobust.bounds.find.sign.schedule import best_count
from zamrobust.models.qr import column_norms

_TRIES, _CERTIFIED_TRIES = 2, 6
_SHARES = (0.01, 0.8)


class _Explained(PartialCovariance):
    """The claim that the instruments explain less than −`reserve` of a column's kept squares."""

    has_balance = False

    def __init__(
        self, wide: Controls, narrow: Controls, column: Floats, subtracted: float, most: int
    ) -> None:
        super().__init__(wide, np.column_stack([column, column]), np.full(2, subtracted), most)
        own = narrow.partial_out(narrow.cells, column[:, None], np.array([subtracted]))
        self.costs = (own.residuals[:, 0] / self.lengths[0]) ** 2
        self._rounding = own.rounding

    def relax(self, geometry: Geometry, balance: float) -> Relaxation:
        margin = self.reserve + 4 * (geometry.rounding + self._rounding) * self.costs.sum()
        return Relaxation(geometry, geometry.residuals[:, 0], self.costs, margin, self.most)

    def typical(self, rows: int) -> float:
        """About the least that can be proved for a deletion of so many rows."""
        column = self.exact.residuals[:, 0]
        aligned = top_sums(np.abs(column) * np.sqrt(self.exact.span.leverage), rows)[-1] ** 2
        moved = min(aligned, 3 * rows / len(column))
        return float((np.sqrt(moved) + np.sqrt(max(self.costs.sum() - 1, 0))) ** 2)


def _claims(
    sample: WeightedRegression, null: float, most: int, ample: bool
) -> tuple[PartialCovariance, _Explained]:
    """F(S) and the squares that the instruments explain of m. Any π, β and t would be valid."""
    narrow = sample.controls(ample)
    raw = np.column_stack([*sample.instruments, sample.regressor, sample.outcome])
    raw *= sample.root_weights[:, None]
    sizes = column_norms(raw)
    raw[:, -1] -= null * raw[:, -2]
    outcome_size = sizes[-1] + abs(null) * sizes[-2]
    # An instrument that the controls span has no part in the first stage.
    net = narrow.partial_out(narrow.cells, raw, np.zeros(len(sizes)), nonzero=False).residuals
    scale = np.where(sizes[:-2] > 0, sizes[:-2], 1)
    left, singular, right = np.linalg.svd(net[:, :-2] / scale, full_matrices=False)
    kept = singular > 1e-9
    stage = right[kept].T @ (left[:, kept].T @ net[:, -2] / singular[kept]) / scale  # π
    fitted = net[:, :-2] @ stage
    if not fitted @ fitted > 0:
        raise UnprovableError
    slope = fitted @ net[:, -1] / (fitted @ fitted)
    side, slope = np.sign(slope), abs(slope)  # β
    balance = np.sqrt(
        np.linalg.norm(side * net[:, -1] - slope * fitted) / np.linalg.norm(net[:, -2] - fitted)
    )
    if not (side and 0 < balance < np.inf):
        raise UnprovableError

    fitted, fitted_size = raw[:, :-2] @ stage, sizes[:-2] @ np.abs(stage)  # x̂
    unfitted, unfitted_size = raw[:, -2] - fitted, sizes[-2] + fitted_size  # v
    outcome = side * raw[:, -1]
    pair = np.column_stack([fitted, outcome + slope * unfitted])
    main = PartialCovariance(
        narrow, pair, np.array([fitted_size, outcome_size + slope * unfitted_size]), most
    )
    minus = (balance * unfitted - (outcome - slope * fitted) / balance) / 2
    size = balance * unfitted_size + (outcome_size + slope * fitted_size) / balance
    wide = sample.controls(ample, more=sample.instruments)
    return main, _Explained(wide, narrow, minus, size, most)


def overidentified_count(
    sample: WeightedRegression, null: float, most: int, proved: int, budget: Budget, ample: bool
) -> int:
    """Part of F is set aside for what the instruments can explain. The parts' counts are evened."""
    main, explained = _claims(sample, null, most, ample)
    total, groups = float(main.products.sum()), sample.groups
    exchange = main.lengths.prod() / explained.lengths[0] ** 2
    tries = _CERTIFIED_TRIES if budget.certify else _TRIES

    def count(claim: PartialCovariance) -> int:
        work = Work(budget.of(FINE_ROUNDS) / tries, budget.tick)
        return best_count(claim, budget, groups, work=work)

    size = 1 if groups is None else len(groups) // len(np.unique(groups))
    share = explained.typical(max(main.most * size // 2, 1)) / (exchange * total)
    low, high = _SHARES
    for _ in range(tries if main.most else 0):
        share = float(np.clip(share, low, high))
        main.reserve, explained.reserve = share * total, -share * total * exchange
        first = count(main)
        explained.most = min(first + 1 + first // 2, most)
        second = count(explained)
        proved = max(proved, min(first, second))
        if abs(first - second) <= (0.02 if budget.certify else 0.2) * first or proved >= main.most:
            break
        low, high = (share, high) if second < first else (low, share)
        share *= (first + 0.5) / (second + 0.5)
        share = share if low < share < high else np.sqrt(low * high)
    return proved
