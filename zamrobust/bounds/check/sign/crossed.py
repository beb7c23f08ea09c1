"""The bound for two crossed factors whose levels are small but well connected (Theorem 7)."""

from itertools import compress

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import CROSSED, Budget
from zamrobust.bounds.check.sign.controls import ROUNDING, UnprovableError
from zamrobust.bounds.check.sign.graph import Graph, Rerouting
from zamrobust.bounds.check.sign.intercepts import top_sums
from zamrobust.bounds.check.sign.regression import WeightedRegression
from zamrobust.bounds.find.sign.schedule import largest_count
from zamrobust.models.grouping import is_constant_within
from zamrobust.models.qr import column_norms, row_squares

_MOST_COLUMNS = 60
_RESOLVED = 1e-6
_MOST_SHARE = 0.9
# Exceeds (2 + 2/0.01)/(1 − 0.9)² times the few terms that an error in p or Q enters.
_AMPLIFICATION = 1e5


def _level_count(codes: Ints) -> int:
    return int(np.count_nonzero(np.bincount(codes)))


def crossed_factors(sample: WeightedRegression) -> list[Ints]:
    """The absorbed factors that no other one refines, most levels first."""
    kept: list[Ints] = []
    for codes in sorted(sample.factors, key=_level_count, reverse=True):
        if not any(is_constant_within(codes, finer) for finer in kept):
            kept.append(codes)
    return kept


def _basis(net: Floats, errors: Floats) -> tuple[Floats, float]:
    """An orthonormal basis of columns that had unit length before the effects, and its error."""
    basis, singular, _ = np.linalg.svd(net, full_matrices=False)
    smallest = singular.min(initial=1.0)
    if not smallest > _RESOLVED or len(singular) < net.shape[1]:
        raise UnprovableError
    return basis, float(np.linalg.norm(errors) / smallest)


class CrossedProof:
    def __init__(self, sample: WeightedRegression, factors: list[Ints], budget: Budget) -> None:
        first, second, *rest = factors
        varying = [
            not (is_constant_within(values, first) or is_constant_within(values, second))
            for values in sample.others
        ]
        columns = list(compress(sample.others, varying))
        width, levels = len(columns) + sum(map(_level_count, rest)), _level_count(second)
        pairs = np.minimum(np.bincount(first), levels) ** 2
        cost = 4 * levels**3 + 20 * pairs.sum() + 10 * len(first) * (width + 2) * (width + 40)
        if width > _MOST_COLUMNS or cost > budget.of(CROSSED):
            raise UnprovableError
        columns += [1.0 * (codes == level) for codes in rest for level in np.unique(codes)[1:]]
        self._graph = graph = Graph(first, second, sample.root_weights)
        budget.tick()
        weighted = np.reshape(columns, (-1, len(first))).T * graph.roots[:, None]
        lengths = column_norms(weighted)
        if not (np.isfinite(lengths) & (lengths > 1e-140)).all():
            raise UnprovableError
        net, errors = graph.residuals(weighted / lengths)
        subtracted = sample.subtracted[np.array(varying, dtype=bool)]
        errors[: len(subtracted)] += ROUNDING * subtracted / lengths[: len(subtracted)]
        self._whole, _ = self._basis, self._error = _basis(net, errors)
        if not graph.main.all():
            # Every row outside the main part gets an intercept of its own.
            self._basis, self._error = _basis(net * graph.main[:, None], errors)
            self._basis *= graph.main[:, None]

    def count(self, pair: Floats, subtracted: Floats, most: int) -> int:
        """How many rows cannot flip the partial covariance of two weighted columns."""
        graph, basis = self._graph, self._basis
        net, errors = graph.residuals(pair)
        before = column_norms(net)
        net -= self._whole @ (self._whole.T @ net)
        lengths = column_norms(net)
        if not (np.isfinite(lengths) & (lengths > 1e-140)).all():
            raise UnprovableError
        errors += self._error * before + ROUNDING * (subtracted + before)
        net *= np.array([1, -1 if net[:, 0] @ net[:, 1] < 0 else 1]) / lengths
        first, second = (top_sums(np.abs(column), most // 4 + 1)[-1] for column in net.T)
        balance = float(np.clip((second / first) ** 0.25, 0.3, 3))
        margin = _AMPLIFICATION * ((errors / lengths).max() + self._error)
        plus = net @ [balance / 2, 0.5 / balance] * graph.main
        plus -= basis @ (basis.T @ plus)
        influence = plus**2 - (net @ [balance / 2, -0.5 / balance]) ** 2
        slack = influence.sum() - margin * (balance**2 + balance**-2)
        slack -= top_sums(influence.clip(0), most)

        squares, effects = (
            top_sums(plus**2, most),
            Rerouting(graph, plus.clip(0), (-plus).clip(0), most),
        )
        hats = row_squares(basis)
        leverage, slopes = top_sums(hats, most), Rerouting(graph, hats**0.5, hats**0.5, most)

        def holds(count: int) -> bool:
            gain = effects.gain(count)
            share = leverage[count] + slopes.gain(count) if basis.shape[1] else 0.0  # ℓ
            return bool(
                share <= _MOST_SHARE
                and gain < np.inf
                and gain + (squares[count] + gain) * share / (1 - share) < slack[count]
            )

        return largest_count(holds, 0, most)
