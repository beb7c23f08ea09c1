"""Fixed effects, projected out without a dummy matrix.

The factor with most levels is eliminated exactly. What remains is a `LevelSystem`.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats, Ints, ratio, row_slices
from zamrobust.models.base import SharedLeverage
from zamrobust.models.fixed_effects.crosstabs import Factors
from zamrobust.models.fixed_effects.level_cholesky import PivotedRoot
from zamrobust.models.fixed_effects.level_effects import LevelEffects
from zamrobust.models.fixed_effects.level_system import LevelSystem
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.groups.partition import Partition

# The error that iteration may leave in a column, as a share of its size: a few hundred roundings.
_EXACT = 1e-13
# Where weights differ by more than this, iteration is inaccurate in the light levels.
_EVEN_WEIGHTS = 1e6
# Rows that share less leverage than this hardly change each other's effects.
_FAINT = 0.005
# With weights within this factor of a guide's, each step of iteration gains about half a digit.
_NEAR = 2
# About how many arrays as long as a block its hat values need at once.
_HAT_TEMPORARIES = 4


class EffectsShift(NamedTuple):
    """How the effects move when some rows are dropped."""

    effects: LevelEffects
    solved: Floats
    """The effects that a `LevelSystem` gave, each times the root of its level's weight."""
    unsolved: Floats
    """What they leave of its equations, each over that root."""


class Guide(NamedTuple):
    """A factorisation, and the rows' weights for which it was made."""

    root: PivotedRoot
    weights: Floats


class Absorber:
    """The weighted projection on all the factors' dummies. Rows of zero weight are ignored.

    If these are the weights of `whole` without some rows, its work is used again.
    So is that of a `like` absorber, if its weights are nearly the same.
    """

    def __init__(
        self,
        factors: Sequence[Grouping],
        weights: Floats,
        whole: "Absorber | None" = None,
        like: "Absorber | None" = None,
    ) -> None:
        factors = Factors.of(factors)
        self._factors, self._weights, pairs = factors.by_size, weights, factors.crosstabs
        before = whole.system if whole else None
        if whole and whole.unweighted:
            dropped = np.flatnonzero(weights == 0)
            self._totals = [1.0 * factor.sizes_without(dropped) for factor in self._factors]
            counts = before.tables if before else {}
            tables = {pair: pairs[pair].without(counts[pair], dropped) for pair in pairs}
        else:
            self._totals = [factor.sums(weights) for factor in self._factors]
            tables = {pair: cells.weighted(weights) for pair, cells in pairs.items()}
        self.system: LevelSystem | None = None
        if tables:
            even = (whole or self).even
            self._guide = like.guide_for(weights) if like else None
            root = self._guide.root if self._guide else None
            self.system = LevelSystem(pairs, tables, self._totals, even, before, root)

    def guide_for(self, weights: Floats) -> Guide | None:
        """The root that these effects were solved with, if it is near enough for those weights."""
        system = self.system
        if system is None or not system.worth_guiding:
            return None
        guide = self._guide if self._guide and system.guide else Guide(system.root, self._weights)
        near = (weights <= _NEAR * guide.weights) & (guide.weights <= _NEAR * weights)
        return guide if near.all() else None

    @cached_property
    def unweighted(self) -> bool:
        return bool((self._weights == 1).all())

    @cached_property
    def even(self) -> bool:
        least = self._weights.min(where=self._weights != 0, initial=np.inf)
        return bool(self._weights.max() <= _EVEN_WEIGHTS * least)

    @cached_property
    def rank(self) -> int:
        """The levels in use, net of redundant ones."""
        return int(np.count_nonzero(self._totals[0])) + (self.system.rank if self.system else 0)

    @property
    def iterates(self) -> bool:
        """Whether a fit takes less work if it may be less precise."""
        return self.system is not None and self.system.iterates

    @property
    def guided(self) -> bool:
        """Whether it iterates from a like absorber's work."""
        return self.system is not None and self.system.guide is not None

    def work(self, columns: int) -> float:
        """What solving for the effects adds to the passes over the rows, as in `Estimand.cost`."""
        return self.system.work(columns) if self.system else 0.0

    def _solve(
        self, sums: Sequence[Floats], sizes: Floats, errors: Floats, precision: float = 0.0
    ) -> EffectsShift:
        """Each factor's effects, from its weighted sums of columns of these sizes."""
        inverse, system = ratio(1, self._totals[0])[:, None], self.system
        if system is None:
            return EffectsShift(
                LevelEffects(self._factors, [inverse * sums[0]]), sums[0][:0], sums[0][:0]
            )
        rest, exact = np.concatenate(sums[1:]) - system.from_main(sums[0]), _EXACT * sizes
        others, left = system.solve(rest, exact, np.maximum(exact, errors), precision)
        main = inverse * (sums[0] - system.to_main(others))
        tables = [main, *(others[span] for span in system.spans.values())]
        scale = system.scale
        return EffectsShift(
            LevelEffects(self._factors, tables), others * ratio(1, scale), scale * left
        )

    def effects(self, data: Floats, precision: float = 0.0) -> LevelEffects:
        """The effects on each column. Their fit may err by that share of its size."""
        sums = [np.empty((factor.count, data.shape[1])) for factor in self._factors]
        sizes = np.zeros(data.shape[1])
        for at, column in enumerate(data.T):
            weighted = self._weights * column
            if self.iterates:
                sizes[at] = np.sqrt(weighted @ column)
            for factor, table in zip(self._factors, sums, strict=True):
                table[:, at] = factor.sums(weighted)
        return self._solve(sums, sizes, precision * sizes, precision).effects

    def effects_by_group(self, values: Floats, groups: Grouping) -> LevelEffects:
        """The effects on a column for each group, which has the values there and 0 elsewhere."""
        weighted = self._weights * values
        sums = [factor.cross_sums(groups, weighted) for factor in self._factors]
        sizes = np.full(groups.count, np.sqrt(weighted @ values))
        return self._solve(sums, sizes, 0 * sizes).effects

    def fitted(self, data: Floats) -> Floats:
        """The effects' fit to each column, for every row."""
        return self.effects(data).fitted()

    def residualize(self, data: Floats) -> Floats:
        return self.effects(data).take_from(np.array(data, dtype=float, order="F"))

    def shift(self, dropped: Ints, lost: Floats, sizes: Floats, errors: Floats) -> EffectsShift:
        """How the effects move when rows are dropped. `lost` is those rows' weighted residuals.

        The columns had these `sizes` before absorbing, and may be left with these `errors`.
        """
        sums, width = [], lost.shape[1]
        for factor in self._factors:
            entries = (factor.codes[dropped, None] * width + np.arange(width)).ravel()
            table = np.bincount(entries, -lost.ravel(), minlength=factor.count * width)
            sums.append(np.asarray(table, dtype=float).reshape(-1, width))
        return self._solve(sums, sizes, errors)

    def _hat_parts(self, rows: Ints, weights: Floats) -> list[Floats]:
        """What each factor adds to the rows' hat values."""
        totals = [
            np.maximum(totals[factor.codes[rows]], 1e-12 * weights + 1e-300)
            for factor, totals in zip(self._factors, self._totals, strict=True)
        ]
        parts = [weights / totals[0]]
        room = within = np.maximum(1 - parts[0], 0)
        for at, total in enumerate(totals[1:], start=1):
            own, system = weights / total, self.system
            assert system is not None
            # A firm adds nothing for a worker who never leaves it, and more for its few movers.
            outside = 1 - system.crosstabs[0, at].at(system.tables[0, at], rows) / totals[0]
            inflation = system.inflation[system.spans[at]][self._factors[at].codes[rows]]
            refined = np.minimum(own * ratio(outside**2, within) * inflation, (1 + own) / 2)
            parts.append(np.where(own < 1, refined, own) * room)
            room = np.maximum(room - parts[-1], 0)
        return parts

    def leverage(self, rows: Ints, weights: Floats) -> Floats:
        """Hat values of rows with these weights: exact for one factor or a balanced panel."""
        hats = np.empty(len(rows))
        for block in row_slices(len(rows), _HAT_TEMPORARIES):
            hats[block] = sum(self._hat_parts(rows[block], weights[block]))
        return hats

    def shared_leverage(self, rows: Ints, weights: Floats) -> SharedLeverage:
        """About the hat matrix among these rows, off its diagonal and within small levels."""
        parts = np.array(self._hat_parts(rows, weights))
        starts = accumulate((factor.count for factor in self._factors), initial=0)
        levels = np.array(
            [it.codes[rows] + at for it, at in zip(self._factors, starts, strict=False)]
        )
        # A row whose level has gone has no leverage to share.
        shared = (parts > _FAINT) & (parts < 1e6)
        owners, codes = np.nonzero(shared.T)[0], levels.T[shared.T]
        mates, lines = Partition(len(codes), codes).select(codes)
        apart = mates != lines.codes
        first, second = owners[lines.codes[apart]], owners[mates[apart]]
        hats = sum(
            root[first] * root[second] * (level[first] == level[second])
            for root, level in zip(np.sqrt(parts * shared), levels, strict=True)
        )
        return SharedLeverage(first, second, np.asarray(hats))
