"""A smooth function of the coefficients alone."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats
from zamrobust.errors import DegenerateFitError, NotEstimableError
from zamrobust.models.base import Model
from zamrobust.models.contrasts import Contrasts, JointFit
from zamrobust.models.derived.expression_tree import Jet, Linear, Node, Power
from zamrobust.models.derived.functional import Crossings, CurvedTangent, Functional, Tangent

_ZERO = 1e-11
"""A denominator that has shrunk by this factor is zero, and its sign is that of rounding."""
_MOST_SPLITS = 6
"""Each repeated contrast doubles the cases in which the range is worked out."""


def _by_signs(leaves: list[Linear]) -> Iterator[dict[Node, Floats]]:
    """Ranges for the leaves that are multiples of one another: a case for each pattern of signs."""
    multiples: dict[tuple[float, ...], dict[Node, float]] = {}
    for leaf in leaves:
        factor = leaf.weights[leaf.weights != 0][0]
        multiples.setdefault((*leaf.weights / factor, leaf.constant / factor), {})[leaf] = factor
    repeated = [it for it in multiples.values() if len(it) > 1][:_MOST_SPLITS]
    for ends in product([-np.inf, np.inf], repeat=len(repeated)):
        pairs = zip(repeated, ends, strict=True)
        yield {leaf: np.array([0, end * it[leaf]]) for it, end in pairs for leaf in it}


class SmoothFunction(Functional):
    def __init__(self, model: Model, tree: Node) -> None:
        self._nodes = list(tree.walk())
        self._leaves = [node for node in self._nodes if isinstance(node, Linear)]
        self.contrasts = Contrasts(model, np.array([leaf.weights for leaf in self._leaves]))
        self.shift = tree.constant if isinstance(tree, Linear) else None
        self.has_limit = self.shift is None
        self._zeros = {it: 0.0 for it in self._nodes if isinstance(it, Power) and it.exponent < 0}
        sizes = np.abs(self.tangent(self.contrasts.without(NO_ROWS)).denominators)
        self._zeros = dict(zip(self._zeros, _ZERO * sizes, strict=True))

    @np.errstate(all="ignore")
    def tangent(self, fit: JointFit) -> Tangent:
        units = np.eye(len(self._leaves))
        jets: dict[Node, Jet] = {
            leaf: Jet(estimate + leaf.constant, unit, 0 * units)
            for leaf, estimate, unit in zip(self._leaves, fit.estimates, units, strict=True)
        }
        for node in self._nodes:
            if isinstance(node, Power) and abs(jets[node.base].value) <= self._zeros.get(node, -1):
                raise NotEstimableError("its denominator is zero.")
            jets[node] = jet = node.jet(jets)
        if not all(np.isfinite(part).all() for part in jet):
            raise DegenerateFitError("The expression or its derivative overflows.")
        tangent = CurvedTangent(fit.estimates, *jet)
        tangent.denominators = tuple(float(jets[power.base].value) for power in self._zeros)
        return tangent

    @np.errstate(all="ignore")
    def reach(self) -> tuple[float, float]:
        ends = []
        for known in _by_signs(self._leaves):
            for node in self._nodes:
                known[node] = np.sort(node.reach(known))[[0, -1]]
            ends.append(known[node])
        # NaN comes from signs with which the expression is undefined.
        return float(np.fmin.reduce(ends, None)), float(np.fmax.reduce(ends, None))

    @np.errstate(all="ignore")
    def crossings(self, null: float) -> Crossings | None:
        walls = self._nodes[-1].walls(null)
        if walls is None:
            return None
        constants = np.array([leaf.constant for leaf in self._leaves])
        sums = np.array([[terms.get(leaf, 0.0) for leaf in self._leaves] for terms, _ in walls])
        return [
            (weights, float(level - weights @ constants))
            for weights, (_, level) in zip(sums, walls, strict=True)
            if (weights @ self.contrasts.matrix).any()
        ]
