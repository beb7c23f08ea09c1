"""A model with large blocks of dummies, solved as if they had been absorbed."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from zamrobust.arrays import NO_ROWS, Bools, Floats, Ints
from zamrobust.models.base import Model
from zamrobust.models.covariance import Covariance
from zamrobust.models.glm.families import Family
from zamrobust.models.glm.likelihood import Effects, Observations
from zamrobust.models.glm.likelihood_model import (
    AbsorbedLikelihood,
    Classical,
    LikelihoodEstimand,
    LikelihoodModel,
)
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearEstimand, LinearModel

# The columns that a block needs before absorbing it pays: alone, and beside one that is absorbed.
_WORTH_ABSORBING, _WORTH_JOINING = 30, 10

Solver = TypeVar("Solver", bound=Model)


class DummyBlock(NamedTuple):
    """Design columns that code one factor, and span it together with the intercept."""

    columns: Ints
    levels: Grouping
    """Labelled by the row's place in `columns`, counted from 1; the reference level is 0."""

    def dummies(self) -> Bools:
        places = np.asarray(self.levels.labels)[self.levels.codes]
        return np.asarray(places[:, None] == np.arange(1, len(self.columns) + 1))


def worth_absorbing(
    blocks: Sequence[DummyBlock], names: list[str]
) -> tuple[list[DummyBlock], Ints]:
    """The blocks to absorb, if any, and the intercept's column, which would go with them."""
    intercept = np.flatnonzero([name == "Intercept" for name in names])
    blocks = [block for block in blocks if len(block.columns) >= _WORTH_JOINING]
    is_large = any(len(block.columns) >= _WORTH_ABSORBING for block in blocks)
    spans_constant = len(intercept) or any(0 not in block.levels.labels for block in blocks)
    has_others = sum(len(block.columns) for block in blocks) + len(intercept) < len(names)
    return blocks if is_large and spans_constant and has_others else [], intercept


class AbsorbsDummies(Model, Generic[Solver]):
    """A model that absorbs every block of dummies which a contrast does not involve."""

    absorbed: Solver
    """The model with all the blocks absorbed."""

    def _set_blocks(self, blocks: Sequence[DummyBlock], intercept: Ints) -> None:
        self._blocks, self._intercept = tuple(blocks), intercept
        self._plain = self._columns_without(blocks)
        self._latest: tuple[Solver, Ints] | None = None
        """The last expansion. A table or a joint test asks for it once for each dummy."""

    @abstractmethod
    def expanded(self, absorbing: Sequence[DummyBlock] = ()) -> Solver:
        """The model with only these blocks absorbed, and columns for the others."""

    def _columns_without(self, blocks: Sequence[DummyBlock]) -> Ints:
        gone = [self._intercept, *(block.columns for block in blocks)] if blocks else [NO_ROWS]
        return np.delete(np.arange(self.n_params), np.concatenate(gone))

    def identified(self) -> Bools:
        identified = np.zeros(self.n_params, dtype=bool)
        if len(self._plain):
            identified[self._plain] = self.absorbed.identified()
        return identified

    def fill_value(self) -> float | None:
        return self.absorbed.fill_value()

    def covering(self, used: Bools) -> tuple[Solver, Ints]:
        untouched = [block for block in self._blocks if not used[block.columns].any()]
        involves_intercept = used[self._intercept].any()
        if len(untouched) == len(self._blocks) and not involves_intercept:
            return self.absorbed, self._plain
        # Without an intercept one block holds the overall level, which absorbing would remove.
        absorbing = untouched if len(self._intercept) and not involves_intercept else []
        columns = self._columns_without(absorbing)
        if self._latest is None or not np.array_equal(columns, self._latest[1]):
            self._latest = self.expanded(absorbing), columns
        return self._latest


class DummyModel(AbsorbsDummies[LinearModel]):
    """OLS or WLS that keeps the blocks as codes, and expands those that a contrast involves."""

    def __init__(
        self,
        outcome: Floats,
        regressors: Floats,
        covariance: Covariance,
        weights: Floats | None,
        blocks: Sequence[DummyBlock],
        intercept: Ints,
    ) -> None:
        self.nobs, self.n_params = regressors.shape
        self._set_blocks(blocks, intercept)
        self.weights = None if weights is None else np.array(weights, dtype=float)
        self.absorbed = LinearModel(
            outcome,
            regressors[:, self._plain],
            covariance,
            weights=weights,
            factors=[block.levels for block in blocks],
        )

    def expanded(self, absorbing: Sequence[DummyBlock] = ()) -> LinearModel:
        base, columns = self.absorbed, self._columns_without(absorbing)
        regressors = np.ones((self.nobs, len(columns)), order="F")
        regressors[:, np.searchsorted(columns, self._plain)] = base.regressors
        for block in self._blocks:
            if block.columns[0] in columns:
                regressors[:, np.searchsorted(columns, block.columns)] = block.dummies()
        factors = [block.levels for block in absorbing]
        return LinearModel(
            base.outcome, regressors, base.covariance, weights=base.weights, factors=factors
        )

    def estimand(self, contrast: Floats) -> LinearEstimand:
        model, columns = self.covering(contrast != 0)
        return LinearEstimand(model, contrast[columns])


class DummyLikelihood(AbsorbsDummies[LikelihoodModel], LikelihoodModel):
    """It has all its columns, but is fitted with them only for a contrast that needs them."""

    def __init__(
        self,
        family: Family,
        rows: Observations,
        regressors: Floats,
        start: Floats,
        covariance: Covariance,
        classical: Classical,
        blocks: Sequence[DummyBlock],
        intercept: Ints,
    ) -> None:
        super().__init__(family, rows, regressors, start, covariance, classical)
        self._set_blocks(blocks, intercept)
        self.absorbed = self.expanded(blocks)

    def expanded(self, absorbing: Sequence[DummyBlock] = ()) -> LikelihoodModel:
        if not absorbing:
            return self
        columns = self._columns_without(absorbing)
        effects = Effects([block.levels for block in absorbing], self._start - self.rows.offset)
        design = self.rows, self.regressors[:, columns], np.zeros(len(columns))
        return AbsorbedLikelihood(self.family, *design, self.covariance, self.classical, effects)

    def estimand(self, contrast: Floats) -> LikelihoodEstimand:
        model, columns = self.covering(contrast != 0)
        return LikelihoodEstimand(model, contrast[columns])
