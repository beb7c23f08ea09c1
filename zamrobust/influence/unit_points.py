"""The coordinates of each row or group, for the plots."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.models.base import kept_mask
from zamrobust.question.question import Question


class Points(NamedTuple):
    """One entry for each unit that has weight. A score is about its leverage times its misfit."""

    labels: pd.Index
    scores: Floats
    leverage: Floats
    """A row's signed leverage, or a group's partial leverage."""
    misfit: Floats
    """A row's residual, or how far a group's own slope lies from the estimate."""
    kept: Bools

    @classmethod
    def of(cls, question: Question, dropped: Ints) -> "Points":
        units, full = question.units, question.estimand.full.per_row()
        scores, leverage, misfit = full.estimate_scores, full.pulls, full.residuals
        observed = kept_mask(len(scores), units.weightless)
        if groups := units.grouping:
            scores, leverage = groups.sums(scores), groups.sums(full.shares)
            misfit = np.divide(scores, leverage, np.zeros_like(scores), where=leverage > 1e-12)
            observed = groups.sizes_without(units.weightless) > 0
        kept, ids = kept_mask(units.count, units.holding(dropped)), np.flatnonzero(observed)
        return cls(question.labels(ids), scores[ids], leverage[ids], misfit[ids], kept[ids])
