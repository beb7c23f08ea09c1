"""The general theorem for a likelihood: two positive sums keep the estimate short of its anchor."""

import numpy as np

from zamrobust.bounds.check.convex.likelihood_problem import Ball, LikelihoodProblem
from zamrobust.bounds.check.convex.positive_sums import PositiveSum
from zamrobust.bounds.check.convex.thresholds import Holds, Threshold
from zamrobust.bounds.check.kernel.proved import Proved, require


def confined(rising: Holds[PositiveSum]) -> Holds[Ball]:
    """The confinement lemma: a loss that rises through the sphere has its minimum inside."""
    require(rising.statement.direction is None)
    return Holds(rising.statement.ball, rising.limit)


def confined_without_columns(ball: Ball) -> Holds[Ball]:
    require(not ball.frame.width)
    return Holds(ball, np.inf)


def check_by_slope(
    threshold: Threshold[LikelihoodProblem], inside: Holds[Ball], slope: Holds[PositiveSum]
) -> Proved:
    """With the coefficient held at the anchor's, the loss falls away from the threshold."""
    ball, direction, claim = inside.statement, slope.statement.direction, threshold.claim
    require(ball is slope.statement.ball and ball.anchor.problem is claim.problem)
    require(not ball.frame.free)
    require(direction is not None and claim.target.direction * direction[-1] < 0)
    most = threshold.count
    return threshold.not_passed(ball.anchor.estimate, min(inside.count(most), slope.count(most)))
