"""A Huber regression as the checkers take it, and bounds on its standard error."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.convex.kept_information import Information, Weights
from zamrobust.bounds.check.convex.shift_frames import Frames, Rounded, ShiftDesign, ShiftFrame
from zamrobust.bounds.check.convex.thresholds import (
    TARGETS,
    UNKNOWN,
    Range,
    TargetMissed,
    Threshold,
)
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.models.base import Estimand
from zamrobust.models.groups.partition import Partition
from zamrobust.models.huber.huber_model import HuberEstimand
from zamrobust.models.huber.huber_newton import QUARTILE
from zamrobust.question.targets import Target
from zamrobust.question.units import Units


def huber_loss(residuals: Floats, cutoff: float) -> Floats:
    """H: Huber's loss over the cutoff. It is |residual| if the cutoff is zero."""
    sizes = np.abs(residuals)
    return sizes - cutoff / 2 + (cutoff - sizes).clip(0) ** 2 / (2 * cutoff) if cutoff else sizes


def lower_half(values: Floats, lost: float) -> float:
    """The least that these values, none negative, add up to in half of the rows that are kept."""
    return float(np.sort(values)[: max(int(len(values) - lost + 1) // 2, 0)].sum())


class HuberProblem:
    """A refit's cutoff is `multiple` > 1 times its median absolute residual."""

    def __init__(self, estimand: HuberEstimand, units: Units) -> None:
        self.estimand, model, ones = estimand, estimand.model, np.ones(estimand.nobs)
        self.multiple, parts = model.tuning / QUARTILE, Partition.by_label(len(ones), units.codes)
        fit = (model.regressors, estimand.contrast, model.whole.coefficients)
        self.design = ShiftDesign(*fit, ones, parts)
        self.residuals = Rounded(model.data[:, -1], 0 * ones).plus(self.design.index, -1)

    @staticmethod
    def covers(estimand: Estimand, target: Target) -> bool:
        """No weights. Significance needs Huber's H1 errors, and a normal critical value."""
        if not (isinstance(estimand, HuberEstimand) and isinstance(target, TARGETS)):
            return False
        model = estimand.model
        known = not target.needs_se or (model.cov == "H1" and np.isinf(estimand.full.dof))
        return bool(model.classical and model.tuning > QUARTILE and known)

    def point(self, frame: ShiftFrame, shift: Floats) -> tuple[Rounded, float]:
        """The residuals and the coefficient at this shift, but for the cells' intercepts."""
        estimate = self.design.estimate + float(frame.coefficient @ shift)
        return self.residuals.plus(frame.at(shift), -1), estimate

    def standard_error(
        self, spreads: Sequence["Spread"], controls: ShiftFrame, count: int
    ) -> Range:
        """The H1 lemma, if one of the spreads holds the refit's."""
        design, rows, rank = self.design, len(controls.rows), self.design.plain.whole.width
        left, (a, error) = rows - design.rows_lost(count)[-1], design.regressor
        if left <= rank:
            return UNKNOWN
        least, weights = 0.0, Weights.fixed(1.0 - controls.in_cell)
        with suppress(UnprovableError):
            least = Information(design, Frames(controls, controls), weights, 0, count).low
        lows, highs = [], []
        for squares, inliers in spreads:
            lows.append(np.sqrt(max(squares.low, 0) / rows) / min(inliers.high / left, 1))
            share = max(inliers.low / left, 0.5)
            correction = 1 + rank / left * (1 - share) / share
            highs.append(correction / share * np.sqrt(squares.high / (left - rank)))
        most = np.linalg.norm(np.abs(a) + error)
        return Range(np.min(lows) / most, np.max(highs) / np.sqrt(least) if least > 0 else np.inf)


class Spread(NamedTuple):
    """Ranges for a refit's sum of squared clipped residuals, and for its number of inliers."""

    squares: Range
    inliers: Range


def huber_threshold(
    claim: TargetMissed[HuberProblem],
    lemmas: Sequence[Callable[[int], Spread]],
    controls: ShiftFrame,
    count: int,
) -> Threshold[HuberProblem]:
    """Given the most rows lost, one of the `lemmas` has the spread of each refit."""

    def half_width() -> Range:
        lost = int(claim.problem.design.rows_lost(count)[-1])
        errors = claim.problem.standard_error([each(lost) for each in lemmas], controls, count)
        return Range(*(claim.target.critical(np.inf) * end for end in errors))

    return claim.threshold(half_width, count)
