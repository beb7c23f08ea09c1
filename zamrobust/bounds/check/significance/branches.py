"""The branching lemma: families of sets, and the check that a tree of them covers every set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.bounds.check.kernel.proved import Proved, require
from zamrobust.bounds.check.significance.inequality import Inequality


class Branch(NamedTuple):
    """The sets of up to `count` units that hold all of `dropped`, and no other of `settled`."""

    count: int  # type: ignore[assignment]
    settled: Ints = NO_ROWS
    dropped: Ints = NO_ROWS

    def validate(self, units: int) -> None:
        settled, dropped = set(self.settled.tolist()), set(self.dropped.tolist())
        require(all(0 <= unit < units for unit in settled) and len(settled) < units)
        require(dropped <= settled and len(dropped) == len(self.dropped) <= self.count)
        require(self.count > 0)

    @property
    def free(self) -> int:
        """k, among the other units. An expansion needs at least one, which only adds sets."""
        return max(self.count - len(self.dropped), 1)

    def blanked(self, values: Floats, blank: float = 0.0) -> Floats:
        """The units' values, with `blank` for the settled ones."""
        if len(self.settled):
            values = np.array(values)
            values[self.settled] = blank
        return values


@dataclass(frozen=True, eq=False)
class InBranch:
    """The claim that the inequality holds for the sets of one branch."""

    inequality: Inequality
    branch: Branch


class Tree(NamedTuple):
    """Sorts some sets by the first of the `heavy` units that they hold."""

    heavy: Sequence[int]
    holding: Sequence["Tree"]
    """For each heavy unit, the proof for the sets that hold it and no earlier one."""
    without: Proved
    """The proof for the sets that hold none."""


def check_tree(inequality: Inequality, count: int, tree: Tree) -> Proved:
    _require_cover(inequality, count, tree, set(), set())
    return Proved(inequality, count)


def _require_cover(
    inequality: Inequality, count: int, tree: Tree, settled: set[int], dropped: set[int]
) -> None:
    """That the tree covers the sets that hold all of `dropped`, and no other of `settled`."""
    claim, heavy = tree.without.claim, list(tree.heavy)
    branch = claim.branch if isinstance(claim, InBranch) else Branch(count)
    require(inequality is (claim.inequality if isinstance(claim, InBranch) else claim))
    require(tree.without.count >= count and set(branch.dropped.tolist()) == dropped)
    if len(dropped) == count:
        return
    require(set(branch.settled.tolist()) <= settled.union(heavy))
    require(len(tree.holding) == len(heavy))
    for at, subtree in enumerate(tree.holding):
        earlier = settled.union(heavy[: at + 1])
        _require_cover(inequality, count, subtree, earlier, dropped | {heavy[at]})
