"""Scores for more units than there are refits, from fits without random subsets.

With m fits and n units, downsampling alone recovers about m/(m + n) of the scores' variance. But
a score is mostly a smooth function of its row: in least squares, a quadratic. So the fits are first
regressed on products of the columns, and downsampling estimates only what those leave.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.models.function.downsampling import Downsampling, random_splits

_APPEARANCES = 20
"""About how many of the subsets drop each unit."""
# With fewer fits for each selected term, the regression would fit their noise.
_FITS_PER_TERM = 6
# With one degree of freedom. It turns a median of squares into a variance.
_MEDIAN_CHI_SQUARED = 0.455


def forward_selection(terms: Floats, outcome: Floats) -> Floats:
    """Least-squares slopes on those terms that, added in turn, explain more than chance would."""
    terms, outcome = terms - terms.mean(axis=0), outcome - outcome.mean()
    rest, residual, chosen = terms.copy(), outcome.copy(), list[int]()
    least = 1e-10 * np.square(terms).sum(axis=0)
    chance = 2 * np.log(terms.shape[1] + 1) + 2
    for _ in range(len(outcome) // _FITS_PER_TERM):
        sizes = np.square(rest).sum(axis=0)
        gains = np.square(residual @ rest) / np.where(sizes > least, sizes, np.inf)
        best = int(np.argmax(gains))
        if gains[best] * (len(outcome) - len(chosen)) <= chance * (residual @ residual):
            break
        chosen.append(best)
        axis = rest[:, best] / np.sqrt(sizes[best])
        residual -= (residual @ axis) * axis
        rest -= np.outer(axis, axis @ rest)
    slopes = np.zeros(terms.shape[1])
    slopes[chosen] = np.linalg.lstsq(terms[:, chosen], outcome, rcond=None)[0]
    return slopes


class RandomSubsets:
    """`draws` seeded subsets of the `kept` units. `codes` gives the unit of each row."""

    def __init__(self, codes: Ints, columns: Floats, kept: Ints, draws: int) -> None:
        self._codes, self._columns, self._kept, self._draws = codes, columns, kept, draws
        self._count = int(codes.max()) + 1
        # Small subsets keep the fits near the one whose scores are wanted.
        self._size = max(int(len(kept) * min(_APPEARANCES / draws, 0.05)), 1)
        self._pairs = np.triu_indices(columns.shape[1])

    def _splits(self) -> Iterator[tuple[Ints, Ints]]:
        count = len(self._kept)
        return random_splits(count, count - self._size, self._draws, np.random.default_rng(0))

    @cached_property
    def dropped(self) -> Ints:
        """The units that each subset drops, one subset to a line."""
        return np.array([self._kept[places] for _, places in self._splits()])

    def _products(self, dropped: Ints) -> Floats:
        block = self._columns[np.isin(self._codes, dropped, kind="table")]
        return (block.T @ block)[self._pairs]

    def _quadratic(self, slopes: Floats) -> Floats:
        form = np.zeros((self._columns.shape[1],) * 2)
        form[self._pairs] = slopes
        by_row = ((self._columns @ form) * self._columns).sum(axis=1)
        return np.asarray(np.bincount(self._codes, by_row), dtype=float)

    def _remainder(self, residuals: Floats, fitted: Ints) -> Floats:
        """Downsampling's estimates, shrunk unless they stand far out of the noise."""
        count = len(self._kept)
        tally, outcomes = Downsampling(count), dict(zip(fitted, residuals, strict=True))
        for at, (kept, dropped) in enumerate(self._splits()):
            if at in outcomes:
                tally.add(kept, dropped, outcomes[at])
        effects = np.nan_to_num(tally.effects)
        squares = np.square(effects).clip(1e-300)
        clear = 1 - 2 * np.log(count) * np.median(squares) / _MEDIAN_CHI_SQUARED / squares
        return np.asarray(effects * clear.clip(len(fitted) / (len(fitted) + count)))

    def _explain(self, falls: Floats, products: Floats, prior: Floats, *others: Floats) -> Floats:
        """The `prior` scores, corrected so that their sums give the `falls`."""
        fitted = np.flatnonzero(np.isfinite(falls))
        if len(fitted) < 2:
            return prior
        extras, dropped = np.array([prior, *others]), self.dropped[fitted]
        sums = extras[:, dropped].sum(axis=2)
        terms, gaps = np.column_stack([*sums, products[fitted]]), falls[fitted] - sums[0]
        slopes = forward_selection(terms, gaps)
        change = slopes[: len(extras)] @ extras + self._quadratic(slopes[len(extras) :])
        change[self._kept] += self._remainder(gaps - terms @ slopes, fitted)
        # Subsets of one size show only differences between units. Their mean sets the level.
        return np.asarray(prior + change + (gaps.mean() / self._size - change[dropped].mean()))

    def scores(self, falls: Floats, prior: Floats) -> Floats:
        """The units' scores, from each subset's fall in the estimate and in its variance."""
        products = np.array([self._products(dropped) for dropped in self.dropped])
        estimate = self._explain(falls[0], products, prior[0])
        # A sandwich variance sums the squares of the estimate's scores.
        squares = np.square([estimate, prior[0]])
        return np.array([estimate, self._explain(falls[1], products, prior[1], *squares)])
