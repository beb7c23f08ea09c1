"""The crossed theorem, for two factors whose levels are small but well connected."""

from itertools import compress

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.check.kernel.knapsack import best_totals
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.kernel.rounding import rounding
from zamrobust.bounds.check.sign.controls import SHORTEST, level_count
from zamrobust.bounds.check.sign.graph import LEAST_EIGENVALUE, Graph, Layers
from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression
from zamrobust.models.algebra.qr import column_norms, row_squares
from zamrobust.models.groups.grouping import is_constant_within

# With these limits on the controls' least singular value and on ℓ, errors grow by a known factor.
_RESOLVED = 1e-6
_MOST_LEVERAGE = 0.9
# An error in p or Q enters fewer than five terms, each magnified by at most this.
_AMPLIFICATION = (2 + 2 / LEAST_EIGENVALUE) / (1 - _MOST_LEVERAGE) ** 2


class CrossedDesign:
    """The `factors` that no other one refines, most levels first, and the other controls."""

    def __init__(self, regression: WeightedRegression) -> None:
        self.regression = regression
        self.factors: list[Ints] = []
        for codes in sorted(regression.factors, key=level_count, reverse=True):
            if not any(is_constant_within(codes, finer) for finer in self.factors):
                self.factors.append(codes)
        require(len(self.factors) > 1 and regression.units.groups is None)

    def varying(self) -> list[bool]:
        """Which controls neither of the first two factors absorbs."""
        return [
            not any(is_constant_within(values, codes) for codes in self.factors[:2])
            for values in self.regression.others
        ]


def _lengths(columns: Floats) -> Floats:
    lengths = column_norms(columns)
    require((np.isfinite(lengths) & (lengths > SHORTEST)).all())
    return lengths


def _basis(net: Floats, errors: Floats) -> tuple[Floats, float]:
    """An orthonormal basis of columns that had unit length before the effects, and its error."""
    basis, singular, _ = np.linalg.svd(net, full_matrices=False)
    smallest = singular.min(initial=1.0)
    require(smallest > _RESOLVED and len(singular) == net.shape[1])
    return basis, float(np.linalg.norm(errors) / smallest)


class CrossedResiduals:
    """a and r, and the `basis` Q of the other controls on the graph's main part."""

    def __init__(self, claim: PairClaim) -> None:
        self.claim, model = claim, claim.regression
        design = CrossedDesign(model)
        (first, second, *rest), varying = design.factors, design.varying()
        columns = list(compress(model.others, varying))
        columns += [1.0 * (codes == level) for codes in rest for level in np.unique(codes)[1:]]
        self.graph = graph = Graph(first, second, model.root_weights)
        weighted = np.reshape(columns, (-1, len(first))).T * model.root_weights[:, None]
        lengths = _lengths(weighted)
        net, errors = graph.residuals(weighted / lengths)
        subtracted = model.subtracted[np.array(varying, dtype=bool)]
        errors[: len(subtracted)] += rounding() * subtracted / lengths[: len(subtracted)]
        whole, _ = self.basis, basis_error = _basis(net, errors)
        if not graph.main.all():
            # Every row outside the main part gets an intercept of its own.
            self.basis, basis_error = _basis(net * graph.main[:, None], errors)
            self.basis *= graph.main[:, None]

        pair, subtracted = claim.columns()
        net, errors = graph.residuals(pair)
        before = column_norms(net)
        net -= whole @ (whole.T @ net)
        lengths = _lengths(net)
        errors += basis_error * before + rounding() * (subtracted + before)
        self.residuals = net * [1, -1 if net[:, 0] @ net[:, 1] < 0 else 1] / lengths
        self.rounding = float((errors / lengths).max() + basis_error)


class CrossedBounds:
    """The terms of the theorem at t = `balance`, for each count of rows up to `most`."""

    def __init__(self, crossed: CrossedResiduals, balance: float, most: int) -> None:
        require(0 < balance < np.inf)
        self._claim, graph, basis = crossed.claim, crossed.graph, crossed.basis
        self.plus = plus = crossed.residuals @ [balance / 2, 0.5 / balance] * graph.main
        plus -= basis @ (basis.T @ plus)
        influence = plus**2 - (crossed.residuals @ [balance / 2, -0.5 / balance]) ** 2
        margin = 5 * _AMPLIFICATION * crossed.rounding * (balance**2 + balance**-2)
        self.slack = influence.sum() - margin - best_totals(influence, most)
        self._squares = best_totals(plus**2, most)
        self._effects = Layers(graph, plus.clip(0), (-plus).clip(0), most)
        hats = row_squares(basis)
        self._leverage = best_totals(hats, most)
        self._slopes = Layers(graph, hats**0.5, hats**0.5, most) if basis.shape[1] else None

    def leverage(self, count: int) -> float:
        """ℓ: the most of a unit vector's squares in Q that the deletion and the effects take."""
        return self._leverage[count] + self._slopes.gain(count) if self._slopes else 0.0

    def explained(self, count: int) -> float:
        """The most of p's kept squares that the effects and the controls explain."""
        gain, leverage = self._effects.gain(count), self.leverage(count)
        if not (leverage <= _MOST_LEVERAGE and gain < np.inf):
            return np.inf
        return float(gain + (self._squares[count] + gain) * leverage / (1 - leverage))

    def check(self, count: int) -> Proved | None:
        require(0 < count < len(self.slack))
        return Proved(self._claim, count) if self.explained(count) < self.slack[count] else None
