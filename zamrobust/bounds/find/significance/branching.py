"""Settles the heaviest units one by one, and has each branch proved by itself."""

import math
from contextlib import suppress

import numpy as np

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.bounds.budget import BRANCHES, Budget, Work
from zamrobust.bounds.check.kernel.proved import Proved, UnprovableError
from zamrobust.bounds.check.significance.branches import Branch, Tree, check_tree
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.bounds.check.significance.inequality import Inequality
from zamrobust.bounds.check.significance.t_statistic import TStatistic
from zamrobust.bounds.find.best_bound import FAILURES, BestBound, Effort, Outcome
from zamrobust.bounds.find.significance.cell_rules import CellRule, Prepared
from zamrobust.bounds.find.significance.proposal import TUNINGS, Proposal
from zamrobust.models.algebra.qr import row_squares

# Once the heavy units are settled, a rare dummy does better as a column, unless it is emptied.
_RULES = (CellRule(0.0, 10), CellRule(2.0, 10))
# A direction that keeps less than this share of its squares is ranked as if it kept so much.
_LEAST_EIGENVALUE = 1e-3
# No branch settles more units than this.
_MOST_HEAVY = 32
# Past this count, the few units that a tree adds are not worth its cost.
_DEEPEST = 24
# Fewer sets than this are left to enumeration.
_FEW_SETS = 1e5
# An expansion counts as one, and one more for each so many entries. Moving cells double that.
_ENTRIES_A_CHARGE, _CELLS_COST = 1.5e5, 2
# Typically: the expansions for each branch and for a first tree, and the growth from tree to tree.
_ATTEMPTS_A_BRANCH, _SMALLEST_TREE, _GROWTH = 1.5, 20, 3.3


def prove_by_branching(
    prepared: Prepared, inequality: Inequality, best: BestBound, budget: Budget
) -> None:
    """One tree after another, each for one more unit, while the next can be paid for."""
    work, needed = budget.start(BRANCHES), _SMALLEST_TREE * _charge(prepared)

    def attempt(count: int) -> Outcome:
        nonlocal needed
        # A bracket that is narrow already gets less.
        allowed = work.left * (1 - count / (best.most + 1))
        if needed > allowed or count > _DEEPEST:
            return Outcome(None, 0)
        share = Work(allowed, work.tick)
        proved = TreeSearch(prepared, inequality, count, share).prove()
        work.spend(allowed - share.left)
        needed = _GROWTH * (allowed - share.left) if proved else np.inf
        return Outcome(proved, count + 1 if proved else 0)

    counts = range(best.count + 1, min(best.most, _DEEPEST) + 1)
    units = prepared.statistic.units.count
    if start := next((it for it in counts if math.comb(units, it) >= _FEW_SETS), None):
        best.raise_by(attempt, start, Effort(affordable=lambda: needed <= work.left))


def _charge(prepared: Prepared) -> float:
    return 1 + prepared.entries / _ENTRIES_A_CHARGE


def _heaviness(statistic: TStatistic, dropped: Ints) -> Floats:
    """Roughly how far each unit can move the slopes and the estimate, once those have gone."""
    units, basis = statistic.units, statistic.geometry.basis
    kept = ~np.isin(units.codes, dropped)
    gone = basis[~kept]
    values, vectors = np.linalg.eigh(np.eye(basis.shape[1]) - gone.T @ gone)
    rows = basis @ (vectors / np.sqrt(values.clip(_LEAST_EIGENVALUE)))
    a, x, r = (
        vector - rows @ ((kept * vector) @ rows)
        for vector in (statistic.instrument, statistic.regressor, statistic.outcome)
    )
    e = r - (kept * a) @ r / ((kept * a) @ x) * x
    weight = sum(units.lengths(vector, rows) for vector in (a / 2, x / 3, e))
    return np.asarray(weight + units.sums(row_squares(rows)) / 4 + np.abs(units.sums(a * e)) / 2)


class TreeSearch:
    """Sorts the sets of up to `count` units by which of the heaviest units they hold."""

    def __init__(self, prepared: Prepared, inequality: Inequality, count: int, work: Work) -> None:
        self._prepared, self._inequality, self._count = prepared, inequality, count
        self._work, self._charge = work, _charge(prepared)
        self._affordable = work.left / self._charge / _ATTEMPTS_A_BRANCH
        self._choices: list[list[CellKinds]] = []
        self._reach: list[int] = []
        """At each depth, how many units the latest branch had to settle."""

    def prove(self) -> Proved | None:
        every_set = Branch(self._count)
        lightest = every_set._replace(settled=self._ranked(every_set))
        for rule in _RULES:
            with suppress(*FAILURES):
                cells = self._prepared.cells(rule, self._count)
                if cells not in self._choices and (self._choices or self._prove(cells, lightest)):
                    self._choices.append(cells)
        try:
            return check_tree(self._inequality, self._count, self._tree(every_set))
        except UnprovableError:
            return None

    def _ranked(self, branch: Branch) -> Ints:
        """The settled units, then the heaviest of the others."""
        with np.errstate(all="ignore"):
            weights = np.nan_to_num(_heaviness(self._prepared.statistic, branch.dropped))
        more = min(_MOST_HEAVY, len(weights) - 1) - len(branch.settled)
        return np.append(branch.settled, largest(branch.blanked(weights, -np.inf), more))

    def _tree(self, branch: Branch) -> Tree:
        """A proof for every set of this branch. Without one, it is unprovable."""
        ranked, first, depth = self._ranked(branch), len(branch.settled), len(branch.dropped)
        attempts = (self._fewest_to_settle(cells, ranked, branch) for cells in self._choices)
        found = next(filter(None, attempts), None)
        if found is None:
            raise UnprovableError
        last, without = found
        if depth == self._count:
            return Tree([], [], without)
        self._reach[depth : depth + 1] = [last]
        # The branches that drop the very heaviest come first, and tell how large the tree is.
        if first == depth and self._expected_branches() > self._affordable:
            raise UnprovableError
        holding = [
            self._tree(Branch(self._count, ranked[: at + 1], np.append(branch.dropped, ranked[at])))
            for at in range(first, last)
        ]
        return Tree(ranked[first:last].tolist(), holding, without)

    def _expected_branches(self) -> int:
        return sum(math.comb(reach, depth + 1) for depth, reach in enumerate(self._reach))

    def _fewest_to_settle(
        self, cells: list[CellKinds], ranked: Ints, branch: Branch
    ) -> tuple[int, Proved] | None:
        """How many of the `ranked` units to settle, and the proof for the sets that keep them."""
        depth, first, most = len(branch.dropped), len(branch.settled), len(ranked)

        def prove(last: int) -> Proved | None:
            return self._prove(cells, branch._replace(settled=ranked[:last]))

        if depth == self._count:
            # This branch is one set, so settling more units adds no branches.
            first = guess = most
        elif depth < len(self._reach):
            guess = min(self._reach[: depth + 1]) - 1
        else:
            guess = 2 * self._reach[-1] // 3 if depth else self._count
        low, last = first, min(max(first, guess), most)
        while not (proof := prove(last)):
            if last == most:
                return None
            low, last = last + 1, min(last + 1 + (last - first) // 3, most)
        # Each unit that is settled costs a branch.
        while last - low > 2 and (fewer := prove((low + last) // 2)):
            last, proof = (low + last) // 2, fewer
        return last, proof

    def _prove(self, cells: list[CellKinds], branch: Branch) -> Proved | None:
        """One expansion for every set of the branch."""
        if self._work.left <= 0:
            return None
        self._work.spend(self._charge * (_CELLS_COST if cells[0].moving.any() else 1))
        with suppress(*FAILURES), np.errstate(all="raise", under="ignore"):
            proved = Proposal(self._inequality, cells, branch, TUNINGS[0], thorough=True).check()
            return proved if proved and proved.count == self._count else None
        return None
