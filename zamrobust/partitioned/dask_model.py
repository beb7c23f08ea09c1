"""OLS, WLS and 2SLS on a partitioned table, behind the same contract as in memory."""

from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import cast

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.models.algebra.projection import Layout, Projection
from zamrobust.models.algebra.qr import Downdater, merge_triangles, triangle
from zamrobust.models.base import BaseSolution, Estimand, Model, RowEffects, ScoreMix, Subsample
from zamrobust.models.covariance import Adjustment, Covariance, require_variance
from zamrobust.models.extremes.degenerate_fits import (
    balancing_weights,
    require_same_rank,
    se_optional,
)
from zamrobust.models.extremes.outliers import outlying_sets
from zamrobust.models.linear.first_stage import first_stage_slope, first_stages, weakest_first_stage
from zamrobust.partitioned import block_sums
from zamrobust.partitioned.block_table import BlockTable
from zamrobust.partitioned.blocks import Block
from zamrobust.partitioned.leading_rows import leaders

# What a pass costs in scheduling, in the units of `Estimand.cost`. It leaves a small problem a
# few of the search's restarts, and a large one none, as in memory.
PASS_COST = 1e6
# A pass costs the same for few rows as for this many, which then serve the search's next steps.
_FEWEST_LEADERS = 1024
# Solutions to keep, each of which saves a pass and holds its leading rows.
_MOST_RECENT = 16
# Above this hat value a row's score understates its effect. So many such rows are fetched.
_HIGH_LEVERAGE, _MOST_HIGH = 0.05, 256


def _balanced_factor(block: Block) -> Floats:
    """The R of the block's QR decomposition, with every kept row scaled to a like size."""
    rows = block.rows
    kept = block.kept(np.ones(len(rows)))
    balancing = balancing_weights(rows.data[:, :-1], kept)
    return triangle(rows.data, kept if balancing is None else np.sqrt(balancing))


class PartitionedModel(Model):
    def __init__(self, table: BlockTable, layout: Layout, factor: Floats, covariance: Covariance):
        self.table, self.layout, self.covariance = table, layout, covariance
        self.nobs, self.n_params = table.nobs, len(layout.regressors)
        self.whole = self._checked(Projection(factor, layout), NO_ROWS)
        self.whole.require_identification()
        self._downdater = Downdater(factor)

    def _checked(self, projection: Projection, dropped: Ints) -> Projection:
        """Collinear columns cost one more pass, to see that they are collinear row by row."""
        if projection.collinear:
            factor = self.table.reduce(_balanced_factor, merge_triangles, dropped)
            require_same_rank(sum(projection.ranks), sum(Projection(factor, self.layout).ranks))
        return projection

    def identified(self) -> Bools:
        return self.whole.basis.identified()

    def estimand(self, contrast: Floats) -> "PartitionedEstimand":
        return PartitionedEstimand(self, contrast)

    def without(self, dropped: Ints) -> "PartitionedSubsample":
        return PartitionedSubsample(self, dropped)

    def project(self, dropped: Ints) -> Projection:
        """From the dropped rows alone where that is accurate, else from a fresh pass."""
        if not len(dropped):
            return self.whole
        factor = None
        if 2 * len(dropped) < self.nobs and self.table.can_hold(len(dropped)):
            rows = self.table.rows(dropped)
            roots = 1.0 if rows.weights is None else np.sqrt(rows.weights[:, None])
            factor = self._downdater.without(rows.data * roots)
        if factor is not None:
            return Projection(factor, self.layout)
        factor = self.table.reduce(block_sums.factor_of, merge_triangles, dropped)
        return self._checked(Projection(factor, self.layout), dropped)

    def meat(self, projection: Projection, dropped: Ints, axes: Floats, residual: Floats) -> Floats:
        """The uncorrected covariance of the coefficients on orthonormal `axes`."""
        if self.covariance.classical:
            return np.asarray(np.square(projection.factor @ residual).sum() * np.eye(axes.shape[1]))
        total = self.table.reduce(
            partial(block_sums.meat_of, axes, residual), block_sums.add, dropped
        )
        return block_sums.cross_products(total)


class PartitionedSubsample(Subsample):
    """The fit without some rows. All its contrasts share one QR decomposition."""

    model: PartitionedModel

    def __init__(self, model: PartitionedModel, dropped: Ints) -> None:
        super().__init__(model, np.sort(dropped).astype(np.intp))

    @cached_property
    def _projection(self) -> Projection:
        return self.model.project(self.dropped)

    def solve(self, contrast: Floats) -> "PartitionedSolution":
        return PartitionedSolution(self.model, contrast, self.dropped, self._projection)

    def estimates(self, contrasts: Floats) -> Floats:
        return self._projection.estimates(contrasts)


class PartitionedEstimand(Estimand):
    def __init__(self, model: PartitionedModel, contrast: Floats) -> None:
        self.model, self.contrast, self.nobs = model, contrast, model.nobs
        self.cost = PASS_COST + model.nobs * (8 + model.table.width)
        # The search comes back to sets that it has tried, and so does the report.
        self._solve = lru_cache(_MOST_RECENT)(
            lambda dropped: model.without(np.frombuffer(dropped, dtype=np.intp)).solve(contrast)
        )

    def __reduce__(self) -> tuple[type, tuple[PartitionedModel, Floats]]:
        return PartitionedEstimand, (self.model, self.contrast)  # The cache does not pickle.

    def solve(self, dropped: Ints = NO_ROWS) -> "PartitionedSolution":
        return self._solve(np.sort(dropped).astype(np.intp).tobytes())

    def stages(self) -> list["PartitionedEstimand"]:
        estimands = []
        for stage in first_stages(self.model.whole):
            model = copy(self.model)
            model.layout, model.whole = stage.layout, stage.refit(model.whole)
            estimands.append(model.estimand(stage.contrast))
        return estimands

    @cached_property
    def _highest_leverage(self) -> tuple[Ints, Floats]:
        full = cast(PartitionedSolution, self.full)
        return leaders(self.model.table, full.scorer.leverage, _MOST_HIGH, NO_ROWS)

    @cached_property
    def high_leverage(self) -> Ints:
        rows, leverage = self._highest_leverage
        return rows[leverage > _HIGH_LEVERAGE]

    @cached_property
    def outliers(self) -> list[Ints]:
        """Sought among the rows of highest leverage, which the client holds already."""
        positions = self._highest_leverage[0]
        rows = self.model.table.rows(positions)
        return [positions[far] for far in outlying_sets(rows.data.T, rows.weights)]


class PartitionedSolution(BaseSolution):
    """One pass gives the estimate and its variance, and one more each ranking of the rows."""

    def __init__(
        self, model: PartitionedModel, contrast: Floats, dropped: Ints, projection: Projection
    ) -> None:
        self.model, self.dropped, self._contrast = model, dropped, contrast
        classical = model.covariance.classical
        direction = projection.direction(contrast)
        scale = typical = np.nan
        with se_optional(dropped):
            (scale,), self.dof = self._adjust(projection.basis.rank)
            typical = projection.residual_squares * float(direction @ direction)
        variance = typical
        self.scorer = block_sums.Scorer(
            projection, direction, model.whole.basis.rank, classical, scale
        )
        refinement, *sandwich = model.table.reduce(self.scorer.totals, block_sums.add, dropped)
        self.estimate = float(contrast @ projection.coefficients + refinement)
        if sandwich:
            variance = block_sums.cross_products(sandwich[0]).item()
            if model.covariance.clusters:
                self.scorer = replace(self.scorer, cluster_sums=block_sums.by_code(sandwich[0][0]))
            else:
                self.scorer = replace(self.scorer, moments=sandwich[1])
        with se_optional(dropped):
            self.variance = require_variance(scale * variance, typical / model.nobs)
            self.curvature = -scale if classical else scale
        self._ranked: dict[ScoreMix, tuple[Ints, Floats]] = {}

    def _adjust(self, rank: int, extra_columns: int = 0) -> Adjustment:
        nobs = self.model.nobs - len(self.dropped)
        return self.model.covariance.adjust(nobs, rank, self.dropped, extra_columns=extra_columns)

    def _scorer(self, with_variance: bool) -> block_sums.Scorer:
        """Scores of a clustered variance need one more pass, once the cluster sums are known."""
        scorer = self.scorer
        if not with_variance:
            return replace(scorer, cluster_sums=None)
        if not scorer.classical and scorer.moments is None:
            moments = self.model.table.reduce(scorer.moments_of, block_sums.add, self.dropped)
            self.scorer = replace(scorer, moments=moments)
        return self.scorer

    def leading(self, mix: ScoreMix, count: int) -> tuple[Ints, Floats]:
        mix = mix if self.has_se else mix._replace(variance=0.0)
        count = min(count, self.model.nobs - len(self.dropped))
        positions, values = self._ranked.get(mix, (NO_ROWS, np.empty(0)))
        if len(positions) < count:
            table, scorer = self.model.table, self._scorer(bool(mix.variance))
            rank = partial(scorer.mixed_scores, mix)
            positions, values = leaders(table, rank, max(count, _FEWEST_LEADERS), self.dropped)
            if table.can_hold(count):
                self._ranked[mix] = positions, values
        return positions[:count].copy(), values[:count].copy()

    def effects(self, rows: Ints, with_variance: bool) -> RowEffects:
        with_variance = with_variance and self.has_se
        effects, gone = np.empty((4, len(rows))), np.isin(rows, self.dropped)
        for side in np.unique(gone):
            scorer = replace(self._scorer(with_variance), of_dropped=bool(side))
            effects[:, gone == side] = self.model.table.per_row(
                partial(scorer.effects, with_variance), rows[gone == side]
            )
        return RowEffects(*effects)

    def leverage(self, rows: Ints) -> Floats:
        return np.asarray(self.model.table.per_row(self._scorer(False).leverage, rows))

    @property
    def first_stage_slope(self) -> float | None:
        return first_stage_slope(self.model.whole, self._contrast, self.scorer.projection)

    @cached_property
    def first_stage(self) -> float | None:
        projection = self.scorer.projection

        def meat(axes: Floats, residual: Floats) -> Floats:
            rank = projection.instrument_basis.shape[1]
            scale = self._adjust(rank, rank - projection.basis.rank).factors[0]
            return np.asarray(scale * self.model.meat(projection, self.dropped, axes, residual))

        return weakest_first_stage(projection, meat)
