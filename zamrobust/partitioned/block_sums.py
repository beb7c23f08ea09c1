"""What one block contributes to a pass, and how contributions merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.arrays import Floats, weigh
from zamrobust.models.algebra.projection import Projection
from zamrobust.models.algebra.qr import triangle
from zamrobust.models.base import ScoreMix
from zamrobust.models.linear.block_scores import BlockScores, hat_values
from zamrobust.partitioned.blocks import Block, Rows


def add(parts: Sequence[Any]) -> Any:
    """The total of numbers, arrays, sums that are indexed by group, or lists of them."""
    if isinstance(parts[0], pd.Series | pd.DataFrame):
        return pd.concat(parts).groupby(level=0).sum()
    if isinstance(parts[0], list):
        return [add(own) for own in zip(*parts, strict=True)]
    return sum(parts)


def factor_of(block: Block) -> Floats:
    rows = block.rows
    roots = np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)
    return triangle(rows.data, block.kept(roots))


def squared_scores(block: Block, scores: Floats) -> Floats | pd.DataFrame:
    """Cross-products of the scores. Clusters span partitions, so theirs must wait for the sums."""
    if block.rows.clusters is None:
        return np.asarray(scores @ scores.T)
    return pd.DataFrame(scores.T, copy=False).groupby(block.rows.clusters).sum()


def cross_products(total: Floats | pd.DataFrame) -> Floats:
    return np.asarray(total.T @ total) if isinstance(total, pd.DataFrame) else total


def by_code(sums: pd.Series) -> Any:
    """An array of the sums, with zeros for the groups that have no row."""
    return sums.reindex(range(int(sums.index.max()) + 1), fill_value=0).to_numpy()


def meat_of(axes: Floats, residual: Floats, block: Block) -> Floats | pd.DataFrame:
    data = block.rows.data
    residuals = block.kept(weigh(data @ residual, block.rows.weights))
    return squared_scores(block, (axes.T @ data.T) * residuals)


@dataclass(frozen=True, eq=False)
class Scorer:
    """What a worker needs of a solution to compute the scores of its rows."""

    projection: Projection
    direction: Floats
    whole_rank: int
    classical: bool
    scale: float
    """The covariance's small-sample factor."""
    cluster_sums: Floats | None = None
    moments: Floats | None = None
    """The kept rows' sum of `moments_of`."""
    of_dropped: bool = False
    """Whether the rows to be scored are dropped ones, which are no part of the variance."""

    def _scores(self, rows: Rows) -> BlockScores:
        return BlockScores(rows.data, rows.weights, self.projection, self.direction)

    def _spread(self, rows: Rows, scores: BlockScores) -> Floats:
        if self.cluster_sums is None:
            return (0 if self.of_dropped else self.scale) * scores.contributions
        return self.scale * self.cluster_sums[rows.clusters]

    def totals(self, block: Block) -> list[Any]:
        """The contributions' sum and squares, and, where no cluster sums are needed, moments."""
        scores = self._scores(block.rows)
        kept = block.kept(scores.contributions)
        if self.classical:
            return [kept.sum()]
        moments = [self._moments(block, scores)] if block.rows.clusters is None else []
        return [kept.sum(), squared_scores(block, kept[None]), *moments]

    def _moments(self, block: Block, scores: BlockScores) -> Floats:
        loads = block.kept(scores.sandwich_loads(self._spread(block.rows, scores)))
        return np.asarray(weigh(loads, block.rows.weights) @ block.rows.data)

    def moments_of(self, block: Block) -> Floats:
        return self._moments(block, self._scores(block.rows))

    def _variance(self, rows: Rows, scores: BlockScores) -> Floats:
        if self.classical:
            return scores.classical_variance(self.scale)
        assert self.moments is not None
        return scores.sandwich_variance(self._spread(rows, scores), self.moments)

    def _shares(self, scores: BlockScores) -> Floats:
        # The kept rows' weighted squared pulls add up to the direction's squared length.
        return weigh(np.square(scores.pull), scores.weights) / (self.direction @ self.direction)

    def leverage(self, rows: Rows) -> Floats:
        hats = hat_values(rows.data, self.projection, self.whole_rank)
        return hats if rows.weights is None else hats * rows.weights

    def mixed_scores(self, mix: ScoreMix, rows: Rows) -> Floats:
        scores = self._scores(rows)
        values = mix.estimate * scores.estimate
        if mix.variance:
            values += mix.variance * self._variance(rows, scores)
        if mix.share:
            values += mix.share * self._shares(scores)
        return values

    def effects(self, with_variance: bool, rows: Rows) -> Floats:
        scores = self._scores(rows)
        variance = self._variance(rows, scores) if with_variance else np.zeros(len(rows))
        return np.array([scores.estimate, variance, self._shares(scores), self.leverage(rows)])
