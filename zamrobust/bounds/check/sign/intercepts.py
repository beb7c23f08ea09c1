"""How far a sum of squares can fall because the cells' intercepts move (Lemmas 3 and 4)."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from zamrobust.arrays import Floats, Ints, largest
from zamrobust.bounds.check.sign.cells import Cells

_WEIGHT_ROUNDING = 1e-8
_MOST_CUTS = 30
_MOST_COUNTS = 5
_TABLED = 4  # cells for each deletion
_SLOPE_SHARES = np.array([0.1, 0.3, 0.55, 0.9])


def top_sums(values: Floats, most: int) -> Floats:
    """For j = 0, ..., `most` along the last axis, the sum of the j largest values."""
    length = values.shape[-1]
    if length > 4 * most > 0:
        values = np.partition(values, length - most)[..., -most:]
    top = np.sort(values)[..., ::-1][..., :most]
    return np.concatenate([np.zeros((*top.shape[:-1], 1)), top.cumsum(-1)], axis=-1)


def toll_lines(tables: list[Floats], count: int) -> Floats:
    """Lemma 4 at some tolls, the best for `count` among them: one (base, toll) on each line.

    One entry from each line of the tables, with column numbers that add up to at most k, sums to
    no more than base + k·toll. The tolls are found by cutting planes.
    """
    lines, toll = [], 0.0
    over, under = (0, 0.0), (0, 0.0)
    for _ in range(_MOST_CUTS):
        used, value = 0, 0.0
        for table in tables:
            choice = (table - toll * np.arange(table.shape[1])).argmax(axis=1)
            used += int(choice.sum())
            value += float(table[np.arange(len(table)), choice].sum())
        lines.append((value - toll * used, toll))
        if used in (count, over[0], under[0]) or (used < count and not over[0]):
            break
        if used > count:
            over = (used, value)
        else:
            under = (used, value)
        toll = max((over[1] - under[1]) / (over[0] - under[0]), 0.0)
    return np.array(lines)


def allocate(tables: list[Floats], count: int) -> float:
    """Bound the best sum of one entry from each line, if their column numbers add to ≤ `count`."""
    lines = toll_lines([table[:, : count + 1] for table in tables], count)
    return float((lines @ [1, count]).min())


def allocate_each(tables: list[Floats], most: int, total: float = np.inf) -> Floats:
    """As `allocate`, for every count up to `most`. It is tightest where it reaches `total`."""
    counts, bounds = np.arange(most + 1), np.full(most + 1, np.inf)
    waiting, done = {most, (most + 1) // 2}, set[int]()
    while waiting and len(done) < _MOST_COUNTS:
        done.add(count := waiting.pop())
        for base, toll in toll_lines(tables, count):
            np.minimum(bounds, base + toll * counts, out=bounds)
        waiting = waiting or {int(np.searchsorted(bounds[:-1], total))} - done
    return bounds


class _CellTables:
    """Cells of similar size. Each table has a line for each cell and a column for each count j."""

    def __init__(self, loading: Floats, plus: Floats, most: int) -> None:
        # Padding sorts last, and makes counts past a cell's size worth nothing.
        padding = np.where(loading > 0, 0, -np.inf)
        self.weighted = loading * plus
        self.extremes = [top_sums(padding + sign * self.weighted, most).clip(0) for sign in (1, -1)]
        self.lost_weight = top_sums(loading**2, most)
        self.kept_weight = 1 - _WEIGHT_ROUNDING - self.lost_weight
        self.squares = (plus**2).sum(axis=1, keepdims=True)
        kept_squares = self.squares + top_sums(padding - plus**2, most)
        by_mean = np.divide(
            np.maximum(*self.extremes) ** 2,
            self.kept_weight,
            out=np.full_like(kept_squares, np.inf),
            where=self.kept_weight > 0,
        )
        gain = np.minimum(np.minimum(by_mean, kept_squares), self.lost_weight * self.squares)
        self.root_gain = np.sqrt(gain.clip(0))

    def gain(self, drift: Floats, count: int) -> Floats:
        """Bounds on B(p − s), for any s whose length in each cell is at most `drift`."""
        counts = np.s_[:, : count + 1]
        return (self.root_gain[counts] + drift * np.sqrt(self.lost_weight[counts])) ** 2

    def joint(self, values: Floats, drift: Floats, count: int) -> Floats:
        """Bounds on Σ values + B(p − s) in which the same rows must serve both terms."""
        counts = np.s_[:, : count + 1]
        lost, kept = self.lost_weight[counts], self.kept_weight[counts]
        emptied = kept <= 0
        root, extra = np.sqrt(np.where(emptied, 1, kept)), drift * np.sqrt(lost)
        steepest = 2 * (np.sqrt(self.squares) + drift) * np.sqrt(np.minimum(2 * lost[:, -1:], 1))
        # Each slope serves the x = |Σ e·p| at which it is the nearest to the slope of the gain.
        turns = [root * (root * steepest * (a + b) / 4 - extra) for a, b in pairwise(_SLOPE_SHARES)]
        table = np.full_like(lost, -np.inf)
        for sign, extreme in zip((1, -1), self.extremes, strict=True):
            ends = [0, *(turn.clip(0, extreme[counts]) for turn in turns), extreme[counts]]
            for share, segment in zip(_SLOPE_SHARES, pairwise(ends), strict=True):
                slope = share * steepest
                excess = np.maximum(*((x / root + extra) ** 2 - slope * x for x in segment))
                shifted = top_sums(values + sign * slope * self.weighted, count)
                np.maximum(table, shifted + excess, out=table)
        return np.where(emptied, np.inf, table)


def _tabled_rows(cells: Cells, squares: Floats, influence: Floats, most: int) -> Ints | slice:
    """The rows of the cells that `most` deletions are likely to touch."""
    if len(cells.sizes) <= 3 * _TABLED * max(most, 1):
        return slice(None)
    gains, tabled = cells.coupling(squares), np.zeros(len(cells.sizes), dtype=bool)
    for worth in (gains, gains + influence):
        peaks = np.full(len(tabled), -np.inf)
        np.maximum.at(peaks, cells.codes, worth)
        tabled[largest(peaks, _TABLED * most + 1)] = True
    tabled[0] = False
    return np.flatnonzero(tabled[cells.codes])


class Intercepts:
    """Tables of what deleting j rows of a cell can gain, to be passed to `allocate`.

    `drift` bounds, for each cell, the length of the change s in its fitted values. Among very many
    cells, those of little `influence` get no table. Each of their rows is charged a fixed rate.
    """

    def __init__(self, cells: Cells, plus: Floats, influence: Floats, most: int) -> None:
        self._cells, self._no_drift = cells, np.zeros(len(cells.sizes))
        squares = cells.sums(plus**2)
        self._lengths = np.sqrt(squares)
        self._rows = rows = _tabled_rows(cells, squares, influence, most)
        self._tabled = tabled = (
            cells if isinstance(rows, slice) else Cells.of(cells.codes[rows], cells.loading[rows])
        )
        self._blocks = [
            _CellTables(loading, line, most)
            for loading, line in zip(
                tabled.lines(tabled.loading, 0), tabled.lines(plus[rows], 0), strict=True
            )
        ]
        self._codes = [cells.codes[rows][members[:, :1]] for members in tabled.members]
        self._untabled = np.ones(len(cells.sizes), dtype=bool)
        for codes in self._codes:
            self._untabled[codes] = False

    def gains(self, count: int) -> list[Floats]:
        """Bounds on B(p)."""
        tables = [block.gain(lengths, count) for block, lengths in self._with(self._no_drift)]
        if not isinstance(self._rows, slice):
            tables.append(self._last_table(self._fixed_rates(self._no_drift), count))
        return tables

    def rates(self, count: int, drift: Floats) -> Floats:
        """For each row, the most that its cell can gain for each deletion."""
        if self._cells.empty:
            return self._cells.loading
        rates = np.zeros(len(drift))
        for codes, (block, lengths) in zip(self._codes, self._with(drift), strict=True):
            gain = block.gain(lengths, count)
            rates[codes[:, 0]] = (gain[:, 1:] / np.arange(1, gain.shape[1])).max(axis=1)
        return rates[self._cells.codes] + self._fixed_rates(drift)

    def totals(
        self, values: Floats, count: int, drift: Floats | None = None, *, joint: bool
    ) -> list[Floats]:
        """Bounds on Σ values + B(p − s)."""
        tables, drift = [], self._no_drift if drift is None else drift
        lines = self._tabled.lines(values[self._rows], -np.inf)
        for (block, lengths), line in zip(self._with(drift), lines, strict=True):
            table = top_sums(line, count) + block.gain(lengths, count)
            tables.append(np.minimum(table, block.joint(line, lengths, count)) if joint else table)
        if not isinstance(self._rows, slice):
            values = values + self._fixed_rates(drift)
        return [*tables, self._last_table(values, count)]

    def _fixed_rates(self, drift: Floats) -> Floats:
        """Lemma 3's last bound, which is a sum over the rows, in the cells that have no table."""
        if isinstance(self._rows, slice):
            return np.broadcast_to(0.0, len(self._cells.codes))
        return self._cells.coupling(self._untabled * (self._lengths + drift) ** 2)

    def _last_table(self, values: Floats, count: int) -> Floats:
        """For the rows that are in no cell, or in one without a table."""
        rest = values[self._untabled[self._cells.codes]] if self._blocks else values
        return top_sums(rest, count)[None]

    def _with(self, drift: Floats) -> Iterator[tuple[_CellTables, Floats]]:
        return zip(self._blocks, (drift[codes] for codes in self._codes), strict=True)
