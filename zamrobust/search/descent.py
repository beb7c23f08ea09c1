"""The moves on one set, and the descent that repeats them. Each step is a refit.

A descent aims at a set one smaller than the best so far. It grows a set that is smaller than that,
shrinks one that is larger, and swaps the members of one that has the right size.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.question.targets import Target
from zamrobust.search.cluster_batches import across_clusters
from zamrobust.search.exchanges import Exchange, exchange
from zamrobust.search.memory import Memory
from zamrobust.search.ranked_moves import Moves, rank_moves
from zamrobust.search.refits import Refits, Trial

LARGE_SET = 100
"""In a set this large one unit matters little, so descents from most starts end alike."""
_MOST_STEPS = 300
"""Ends a descent that cycles between growing and shrinking."""
_MOST_FAILURES = 12
"""How many of the best drops may fail to fit before a set is taken to be unable to grow."""
_STALLED = 0.99
"""Swapping stops once a swap leaves more than this share of the margin."""
_HOPELESS = 0.1
"""A planned exchange is not tried if it is predicted to take less than this share of the margin."""
_NEAR = 0.3
"""A near miss lacks less than this share of what one unit does."""
_FINEST = 2_000
"""Swaps must promise to shrink a set by one unit in this many."""
_RETRACED = 0.995
"""A growing set with this share of its units in an earlier descent's is on the way to that one."""
_CROWD = 4
"""With fewer dropped rows to a cluster, a batch seldom has several in one."""
_REMEMBERED_ENTRIES = 5e5
"""4 MB of rankings, and as much of plans: those of the last few descents."""


class Style(NamedTuple):
    """How a descent chooses its steps."""

    step: float = 1.0
    """The share of the predicted distance that is covered before ranking again."""
    precision_weight: float = 0.0
    """How far drops are also ranked by the precision that leaves with them, from 0 to 1."""
    width: int = 1
    """How many single steps are compared by refitting them."""
    least_gain: float = 0.0
    """The least gain of any drop in a batch, as a share of its first one's."""


def _retraces(chosen: Ints, visited: Ints) -> bool:
    if len(visited) < LARGE_SET or 2 * len(chosen) < len(visited):
        return False
    return bool(np.isin(chosen, visited, assume_unique=True).mean() >= _RETRACED)


class Climber:
    """Hill climbing on one target's margin."""

    def __init__(self, refits: Refits, target: Target) -> None:
        self.refits, self.target = refits, target
        self._moves = Memory[Moves](
            refits.estimand, _REMEMBERED_ENTRIES, lambda it: 2 * len(it.drops) + 3 * len(it.returns)
        )
        self._plans = Memory[Exchange | None](
            refits.estimand, _REMEMBERED_ENTRIES, lambda it: 2 * len(it.chosen) if it else 0
        )

    def margin(self, trial: Trial) -> float:
        return self.target.margin(trial.solution)

    def moves(self, trial: Trial, count: int, precision_weight: float = 0.0) -> Moves:
        self.refits.turn_to(trial.solution)
        return self._moves.recall(
            (trial.chosen.tobytes(), count, precision_weight),
            lambda: rank_moves(self.refits, self.target, trial, count, precision_weight),
        )

    def _batched(self, trial: Trial, moves: Moves) -> Moves:
        """The moves in their order for a batch, which differs if it crowds into few clusters."""
        clusters = self.refits.start.solution.clusters
        if clusters is None or self.refits.units.grouping:
            return moves
        if len(trial.chosen) < max(LARGE_SET, _CROWD * clusters.count):
            return moves
        self.refits.turn_to(trial.solution)
        return across_clusters(self.target, trial, moves)

    def _best_of(self, sets: Iterator[Ints]) -> Trial | None:
        trials = (trial for trial in map(self.refits.attempt, sets) if trial is not None)
        return min(trials, key=self.margin, default=None)

    def _enough_moves(self, trial: Trial, most: int, precision_weight: float) -> tuple[Moves, int]:
        """Up to `most` ranked drops, and how many of them are predicted to meet the target."""
        margin, count = self.margin(trial), min(most, 256 + len(trial.chosen) // 8)
        while True:
            moves = self.moves(trial, count, precision_weight)
            totals = np.cumsum(moves.gains[:count][moves.gains[:count] > 0])
            needed = int(np.searchsorted(totals, margin, side="right")) + 1
            if needed <= len(totals) or len(totals) < count or count >= most:
                return moves, min(needed, max(len(totals), 1))
            count = min(most, int(count * max(4, 1.5 * margin / totals[-1])))

    def within_reach(self, trial: Trial, count: int) -> bool:
        """Whether `count` more drops are predicted to meet the target."""
        gains = self.moves(trial, count).gains[:count] if count > 0 else np.zeros(0)
        return bool(gains[gains > 0].sum() > self.margin(trial))

    def needs_weak_drops(self, trial: Trial) -> bool:
        """Whether the predicted set is mostly drops that do little beside its first few."""
        moves, needed = self._enough_moves(trial, self.refits.limit, 0.0)
        gains = moves.gains[:needed]
        return needed > 10 and bool(np.median(gains) < 0.5 * gains.mean())

    def grow(self, trial: Trial, room: int, style: Style, banned: Ints = NO_ROWS) -> Trial | None:
        """Drop up to `room` more units."""
        reach = int(room / style.step) + len(banned)
        moves, needed = self._enough_moves(trial, reach, style.precision_weight)
        moves = moves.without(banned)
        # Beside a large set, a few units more change the ranking too little to rank again.
        batch = max(int(needed * style.step), min(needed, len(trial.chosen) // 25), 1)
        batch = min(room, batch, len(moves.drops))
        if style.least_gain and batch > 1:
            batch = int(np.count_nonzero(moves.gains[:batch] >= style.least_gain * moves.gains[0]))
        while batch > 1:
            if grown := self.refits.attempt(moves.apply(batch, 0)):
                return grown
            batch //= 2
        for start in range(0, min(len(moves.drops), style.width + _MOST_FAILURES), style.width):
            units = moves.drops[start : start + style.width]
            if grown := self._best_of(np.append(trial.chosen, unit) for unit in units):
                return grown
        return None

    def shrink(self, trial: Trial, excess: int, style: Style) -> Trial | None:
        """Put back `excess` units or, if the margin has room for them, more."""
        moves = self._batched(trial, self.moves(trial, 0))
        affordable = np.flatnonzero(np.cumsum(moves.costs) < -self.margin(trial))
        batch = max(int(excess * style.step), affordable[-1] + 1 if len(affordable) else 1)
        if batch > 1:
            return self.refits.attempt(moves.apply(0, batch))
        return self._best_of(
            np.delete(moves.returns, at) for at in range(min(style.width, len(moves.returns)))
        )

    def _swaps(self, trial: Trial, width: int, worthwhile: float) -> Iterator[Ints]:
        """Sets of the same size, boldest first: a planned exchange, batches, and single pairs."""
        noise = self.target.tolerance(trial.solution)
        moves = self.moves(trial, 16 + len(trial.chosen) // 4)
        worthwhile += len(trial.chosen) // _FINEST * moves.costs[:1].sum()
        if self.refits.units.grouping is None and (
            plan := self._plans.recall(
                trial.chosen.tobytes(), lambda: exchange(self.refits, self.target, trial, moves)
            )
        ):
            # The plan leaves out the variance, which can decide a near miss or a small set.
            near = self.margin(trial) <= _NEAR * moves.costs[0]
            trusted = len(trial.chosen) >= LARGE_SET / 2 and not near
            if plan.profit > max(noise, trusted * worthwhile):
                yield plan.chosen
            if trusted:
                return
        moves = self._batched(trial, moves)
        pairs = min(len(moves.drops), len(moves.returns))
        profits = moves.gains[:pairs] - moves.costs[:pairs]
        batch = int(np.count_nonzero(profits > noise))
        least = worthwhile if len(trial.chosen) >= LARGE_SET else 0
        while batch and profits[:batch].sum() > least:
            yield moves.apply(batch, batch)
            batch = batch // 3 if batch > 2 else batch - 1
        # Units interact, so a swap that looks slightly worse may be better.
        side = width - 1
        table = moves.gains[:side, None] - moves.costs[None, :side]
        for pair in np.argsort(-table, axis=None, kind="stable")[: 2 * side]:
            drop, back = divmod(int(pair), table.shape[1])
            yield np.append(np.delete(moves.returns, back), moves.drops[drop])

    def swap(self, trial: Trial, style: Style, worthwhile: float) -> Trial | None:
        """A set of the same size with a smaller margin, if the ranking leads to one.

        A large set is left alone unless the predicted profit is `worthwhile`.
        """
        to_beat = self.margin(trial) - self.target.tolerance(trial.solution)
        for chosen in self._swaps(trial, style.width, worthwhile):
            swapped = self.refits.attempt(chosen)
            if swapped and self.margin(swapped) < to_beat:
                return swapped
        return None

    def settle(self, trial: Trial) -> Trial:
        """Repeat the linear approximation at each refit, while its sets keep converging."""
        last_turnover = np.inf
        while True:
            size, margin = len(trial.chosen), self.margin(trial)
            moves = self.moves(trial, 256 + size // 2)
            values = np.append(moves.costs[::-1], moves.gains)
            order = np.argsort(-values, kind="stable")[: self.refits.limit]
            predicted = margin + moves.costs.sum() - np.cumsum(values[order])
            order = order[
                : int(np.argmax(predicted < 0) if predicted.min() < 0 else np.argmin(predicted)) + 1
            ]
            n_drops = int(np.count_nonzero(order >= size))
            n_returns = size + n_drops - len(order)
            turnover = n_drops + n_returns
            if not 2 < turnover < 0.7 * last_turnover:
                return trial
            settled = self.refits.attempt(moves.apply(n_drops, n_returns))
            if settled is None:
                return trial
            trial, last_turnover = settled, turnover

    def descend(self, trial: Trial, style: Style, floor: int, banned: Ints, visited: Ints) -> Trial:
        """Work towards a set one smaller than the best so far, until no move helps.

        It also ends once it retraces the way to the large set where an earlier descent ended.
        """
        for _ in range(_MOST_STEPS):
            goal, size = self.refits.goal(self.target), len(trial.chosen)
            if goal < floor:
                break
            if size < goal:
                moved = self.grow(trial, goal - size, style, banned)
                if moved and _retraces(moved.chosen, visited):
                    return moved
            elif size > goal:
                moved = self.shrink(trial, size - goal, style)
            else:
                moved = self.swap(trial, style, _HOPELESS * self.margin(trial))
                if moved and self.margin(moved) > _STALLED * self.margin(trial):
                    return moved
            if moved is None:
                break
            trial = moved
        return trial
