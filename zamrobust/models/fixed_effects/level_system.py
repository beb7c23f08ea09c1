"""The normal equations of absorbed effects, once the factor with most levels is eliminated.

There are four ways to solve them, each the cheapest for some designs:

- few levels: a dense factorisation;
- levels that form a chain, as poorly connected effects often do: a banded factorisation;
- many well connected levels: conjugate gradients, which then take few steps;
- a likelihood whose weights have hardly moved since its last dense factorisation: conjugate
  gradients, preconditioned by that `guide`.

Work is counted in multiplications by sparse entries.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations, pairwise

import numpy as np
from scipy import sparse

from zamrobust.arrays import Bools, Floats, ratio
from zamrobust.errors import NotConvergedError
from zamrobust.models.algebra.qr import column_norms
from zamrobust.models.fixed_effects.conjugate_gradients import Iterate, conjugate_gradients
from zamrobust.models.fixed_effects.crosstabs import Crosstab, Table
from zamrobust.models.fixed_effects.level_cholesky import (
    LEAST_PIVOT,
    TOO_WEAK,
    BandedRoot,
    PivotedRoot,
)

# The work of a dense factorisation is cubic in the levels, and every refit would repeat it.
_MOST_DIRECT_LEVELS = 1_500
# Effects that are solved to 1e-10 are equal if they differ by less than this.
_SAME = 1e-7
# Well connected effects converge in about this many. If factorising costs less, it is chosen.
_FEW_STEPS = 12
# No iteration gets below this relative error.
_ROUNDING = 1e-14
# The fixed cost of the calls in one step, and in one banded factorisation.
_STEP_OVERHEAD = 2e4
_BAND_OVERHEAD = 4e5
# Multiplications to one of `Estimand.cost`'s array entries.
_WORK_PER_COST = 2


def _add(block: Floats, table: Table, sign: int) -> None:
    if sparse.issparse(table):
        cells = table.tocoo()
        block[cells.row, cells.col] += sign * cells.data
    else:
        block += sign * table


class LevelSystem:
    """`tables` has the weights of each pair of factors, and `totals` those of each level.

    Unless the weights are `even`, only a pivoted factorisation is accurate in the light levels.
    `whole` is the full sample's system, whose preconditioner and choice of method a refit reuses.
    A `guide` is the Cholesky factor for nearly the same weights, which can save factorising again.
    """

    def __init__(
        self,
        crosstabs: dict[tuple[int, int], Crosstab],
        tables: dict[tuple[int, int], Table],
        totals: Sequence[Floats],
        even: bool,
        whole: "LevelSystem | None" = None,
        guide: PivotedRoot | None = None,
    ) -> None:
        self.tables, self._totals, self._whole = tables, totals, whole
        self.crosstabs = crosstabs
        self._transposed = {pair: table.T for pair, table in tables.items()}
        self._main_inverse = ratio(1, totals[0])[:, None]
        self._weights = np.concatenate(totals[1:])
        self.scale = np.sqrt(ratio(1, self._weights))[:, None]
        ends = [0, *accumulate(map(len, totals[1:]))]
        self.spans = {at: slice(*span) for at, span in enumerate(pairwise(ends), start=1)}
        self._small = ends[-1] <= _MOST_DIRECT_LEVELS
        self._steps = 0
        """The most conjugate gradients that the first solution has taken."""

        sizes = sum(cells.size / (4 if cells.dense else 1) for cells in self.crosstabs.values())
        self._step_work = 2 * sizes + 5 * sum(map(len, totals)) + _STEP_OVERHEAD
        products = (cells.pairs * (1 / 16 if cells.dense else 8) for cells in self._with_main)
        self._dense_work = sum(products) + float(ends[-1]) ** 2 * (10 + ends[-1] / 30)
        self._most_steps = 10 * int(ends[-1]) + _FEW_STEPS
        if self._small:
            self._most_steps = int(self._dense_work / (3 * self._step_work))
        self.dense = self._small and (not even or self._dense_work < _BAND_OVERHEAD)
        self._banded = even and not self.dense and self.crosstabs[0, 1].band is not None
        if self._small and self.iterates:
            self.dense = self._most_steps < _FEW_STEPS or bool(whole and whole.dense)
        self._guided_steps = int(self._dense_work / (self._step_work + float(ends[-1]) ** 2 / 2))
        """The steps, over all columns, that would cost as much as a factorisation."""
        self.guide = guide if self.dense else None

    @property
    def _with_main(self) -> list[Crosstab]:
        return [self.crosstabs[0, at] for at in self.spans]

    def work(self, columns: int) -> float:
        """About what it takes to set up and solve a system like this one, as `Estimand.cost`."""
        setup = _BAND_OVERHEAD + 30 * self.crosstabs[0, 1].pairs if self._banded else 0
        steps = max(self._steps, 1) if self.iterates else 1
        work = (self._dense_work if self.dense else setup) + columns * steps * self._step_work
        return float(work / _WORK_PER_COST)

    def to_main(self, effects: Floats) -> Floats:
        """The weighted sum of the other effects in each level of the main factor."""
        first, *rest = (self.tables[0, at] @ effects[span] for at, span in self.spans.items())
        return np.asarray(sum(rest, first))

    def from_main(self, sums: Floats) -> Floats:
        """The part of the other levels' sums that the main factor's means account for."""
        means = self._main_inverse * sums
        return np.concatenate([self._transposed[0, at] @ means for at in self.spans])

    def _times(self, effects: Floats) -> Floats:
        sums = self._weights[:, None] * effects - self.from_main(self.to_main(effects))
        for (i, rows), (j, columns) in combinations(self.spans.items(), 2):
            sums[rows] += self.tables[i, j] @ effects[columns]
            sums[columns] += self._transposed[i, j] @ effects[rows]
        return sums

    def _main_means(self, at: int) -> Table:
        """Each cell's share of its level of the main factor."""
        return self.crosstabs[0, at].scaled(self.tables[0, at], self._main_inverse)

    @cached_property
    def root(self) -> PivotedRoot:
        system = np.zeros((len(self._weights),) * 2, order="F")
        for j, columns in self.spans.items():
            means = self._main_means(j)
            for i, rows in list(self.spans.items())[:j]:
                _add(system[rows, columns], self._transposed[0, i] @ means, -1)
                if i < j:
                    _add(system[rows, columns], self.tables[i, j], 1)
        system.flat[:: len(system) + 1] += self._weights
        return PivotedRoot(system, self._weights)

    @cached_property
    def _band(self) -> BandedRoot:
        """The second factor's block."""
        band = self.crosstabs[0, 1].band
        assert band is not None
        return BandedRoot(self._transposed[0, 1] @ self._main_means(1), self._totals[1], *band)

    @cached_property
    def inflation(self) -> Floats:
        """Each level's weight over what the main factor leaves of it; zero if it leaves none."""
        if self._whole:
            return self._whole.inflation
        squares = [self._transposed[0, at] ** 2 @ self._main_inverse[:, 0] for at in self.spans]
        left = self._weights - np.concatenate(squares)
        return ratio(self._weights, left * (left > LEAST_PIVOT * self._weights))

    def _iterate(self, sums: Floats, exact: Floats, enough: Floats) -> Iterate | None:
        inverse_diagonal = self.inflation[:, None] * self.scale**2
        scale = self.scale * (inverse_diagonal > 0)

        def precondition(left: Floats) -> Floats:
            guess = inverse_diagonal * left
            if self._banded:
                guess[self.spans[1]] = self._band.solve(left[self.spans[1]])
            return guess

        def unsolved(now: Iterate) -> Bools:
            # Where progress is slow, a small residual may hide a large error.
            return column_norms(scale * now.left) > (enough if now.step < _FEW_STEPS else exact)

        found = conjugate_gradients(self._times, precondition, sums, unsolved, self._most_steps)
        if found:
            self._steps = self._steps or found.step
        return found

    def _follow(self, guide: PivotedRoot, sums: Floats, precision: float) -> Iterate | None:
        """Iterates with the guide as the preconditioner, if that is cheaper than factorising."""
        most_steps = self._guided_steps // (sums.shape[1] + 1)
        if most_steps < _FEW_STEPS:
            return None
        least = max(precision, _ROUNDING) ** 2 * np.einsum("ij,ij->j", sums, guide.solve(sums))
        return conjugate_gradients(
            self._times, guide.solve, sums, lambda now: now.sizes > least, most_steps
        )

    @property
    def worth_guiding(self) -> bool:
        return self.dense and self._guided_steps >= 2 * _FEW_STEPS

    @property
    def iterates(self) -> bool:
        return not (self.dense or (self._banded and len(self.spans) == 1))

    def solve(
        self, sums: Floats, exact: Floats, enough: Floats, precision: float = 0.0
    ) -> tuple[Floats, Floats]:
        """The effects, and the part of the sums that they leave unexplained.

        Iteration may leave each column's `exact` error, or `enough` if it is quick. With a guide,
        the error is the share `precision` of the effects themselves.
        """
        if self.guide:
            if found := self._follow(self.guide, sums, precision):
                return found.solution, found.left
            self.guide = None
        if self.iterates:
            if found := self._iterate(sums, exact, enough):
                return found.solution, found.left
            if not self._small:
                raise NotConvergedError(TOO_WEAK)
            self.dense = True
        return (self.root if self.dense else self._band).solve(sums), np.zeros(sums.shape)

    def _components(self, i: int, j: int) -> int:
        if self._banded and j == 1:
            return self._band.components
        unused = sum(int(np.count_nonzero(self._totals[at] == 0)) for at in (i, j))
        return self.crosstabs[i, j].components(self.tables[i, j], unused)

    def _rank_kept(self, whole: "LevelSystem") -> int | None:
        """The rank without a factorisation, or None if that cannot be told.

        Random effects are recovered from their sums. What is missed lies in the null space, which
        must be no more than the redundancies that are known already.
        """
        drawn = self.scale * np.random.default_rng(0).normal(size=self.scale.shape)
        found = self._iterate(self._times(drawn), *np.full((2, 1), 1e-10))
        if found is None:
            return None
        gap, used = (found.solution - drawn)[:, 0], self._weights > 0
        # If only a constant is missed in each later factor, it has one redundant level.
        later = [gap[span][used[span]] / self.scale[span].max() for span in self.spans.values()][1:]
        if all(np.ptp(part) < _SAME for part in later):
            return int(used.sum()) - self._components(0, 1) - len(later)
        levels = whole.root.independent
        errors = np.sqrt(self._weights[levels]) * whole.root.reduced(gap)
        return int(used[levels].sum()) if (np.abs(errors) < _SAME).all() else None

    @cached_property
    def rank(self) -> int:
        """Exact, unless three or more factors are too large to factorise. Then it goes by pairs."""
        if self.dense or (self._small and len(self.spans) > 1):
            kept = self._rank_kept(self._whole) if self._whole and not self.dense else None
            return len(self.root.independent) if kept is None else kept
        redundant = (max(self._components(i, j) for i in range(j)) for j in self.spans)
        return int(np.count_nonzero(self._weights)) - sum(redundant)
