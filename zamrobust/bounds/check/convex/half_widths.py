"""A likelihood's confidence interval, bounded over every deletion whose refit is in a ball."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.convex.kept_information import Information, Weights
from zamrobust.bounds.check.convex.likelihood_problem import Ball, LikelihoodProblem
from zamrobust.bounds.check.convex.meat import Meat
from zamrobust.bounds.check.convex.rates import ceilings, rates
from zamrobust.bounds.check.convex.score_terms import TRUSTED, excess_growth
from zamrobust.bounds.check.convex.shift_frames import Frames, ShiftFrame, in_blocks
from zamrobust.bounds.check.convex.thresholds import UNKNOWN, Holds, Range, TargetMissed, Threshold
from zamrobust.bounds.check.kernel.proved import UnprovableError, require
from zamrobust.bounds.check.kernel.rounding import MARGIN
from zamrobust.models.glm.families import Binomial


def likelihood_threshold(
    claim: TargetMissed[LikelihoodProblem],
    inside: Holds[Ball],
    controls: ShiftFrame,
    most: int,
    loosenesses: Sequence[float],
) -> Threshold[LikelihoodProblem]:
    """The threshold for refits that are confined. `controls` has the cells of their ball."""
    ball, count, problem = inside.statement, inside.count(most), claim.problem
    require(ball.anchor.problem is problem and ball.frame.free)

    def half_width() -> Range:
        refits = NearbyFits(ball, controls, count)
        try:
            classical = problem.estimand.model.covariance.classical
            low, high = refits.classical(loosenesses) if classical else refits.sandwich()
        except UnprovableError:
            return UNKNOWN
        least, most = problem.critical_values(claim.target, count, ball.frame.in_cell)
        return Range(low * least, high * most)

    return claim.threshold(half_width, count)


class NearbyFits:
    """Standard errors before small-sample factors, for the fits in a ball without `count` units."""

    def __init__(self, ball: Ball, controls: ShiftFrame, count: int) -> None:
        self._ball, self._count, self._problem = ball, count, ball.anchor.problem
        self._frames, self._loss = Frames(controls, ball.frame), self._problem.loss
        (a, error), frame = self._problem.design.regressor, ball.frame
        self._masses = self._loss.masses(frame)
        self._spreads = frame.cell_maxima(a + error) + frame.cell_maxima(error - a)

    def weights(self, observed: bool) -> tuple[Weights, Floats]:
        """The weight lemma, and the most that a row's mean information differs from its first."""
        *weights, mean_change = in_blocks(partial(self._weights, observed), len(self._ball.reach))
        return Weights(*weights), mean_change

    def _weights(self, observed: bool, rows: slice) -> list[Floats]:
        ball, loss = self._ball, self._loss.take(rows)
        index, reach, family = ball.anchor.index[rows], ball.reach[rows], loss.family
        terms, ceiling = family.terms(loss.outcome, index), ceilings(family)
        base, slope = (loss.weights * part for part in (terms[1:3] if observed else terms[3:]))
        least, most = rates(family, loss.outcome, index - reach, index + reach, observed=observed)
        rate = np.maximum(-least, most)
        span, noise = rate * reach, MARGIN * (base + np.abs(ball.anchor.score[rows]))
        high = np.where(span < TRUSTED, base * np.exp(span) + noise, np.inf)
        high = np.minimum(high, ceiling.information * loss.weights)
        low = (base * np.exp(-span) - noise).clip(0)
        # These bound |w(u) − w(0)| / |u|, and then the same without the tangent.
        bend = np.where(span < TRUSTED, base * rate * span * excess_growth(span), np.inf)
        steepest = ceiling.slope * loss.weights if observed else np.inf
        change = np.minimum(base * rate + bend, steepest)
        drift = np.maximum(base * most - slope, slope - base * least) + bend
        tame = drift < change
        slope, drift = np.where(tame, slope, 0), np.where(tame, drift, change)
        error = (np.abs(slope) + drift) * ball.error[rows] + noise
        mean_change = np.minimum(change * reach / 2 + noise, np.maximum(high - base, base - low))
        parts = [base, slope, drift, error, low, high, mean_change]
        for part in parts:
            part[ball.frame.in_cell[rows]] = 0
        return parts

    def _information(self, weights: Weights) -> Information:
        design = self._problem.design
        return Information(design, self._frames, weights, self._ball.radius, self._count)

    def cell_information(self) -> float:
        """The most that the cells' rows add to I, by the mass lemma or by the family's ceiling."""
        if not len(self._masses):
            return 0.0
        a, error = self._problem.design.regressor
        ceiling = ceilings(self._loss.family).information * self._loss.weights
        by_ceiling = self._ball.frame.cells.sums(ceiling * (np.abs(a) + error) ** 2)[1:]
        return float(np.fmin(self._masses * self._spreads**2 / 4, by_ceiling).sum())

    def classical(self, loosenesses: Sequence[float]) -> Range:
        """A row whose drift is more than a looseness times its fall is given its least weight."""
        weights, _ = self.weights(self._problem.estimand.model.classical.observed)
        loose = weights.drift * self._ball.reach / (weights.base - weights.low)
        least = max(self._information(weights.least_in(~(loose < it))).low for it in loosenesses)
        most = self._information(weights).high + self.cell_information()
        low, high = self.dispersion()
        return Range(np.sqrt(low / most), np.sqrt(high / least) if least > 0 else np.inf)

    def dispersion(self) -> Range:
        """Before it is divided by the degrees of freedom."""
        problem, loss, ball = self._problem, self._loss, self._ball
        kind = problem.estimand.model.classical.dispersion
        if not isinstance(kind, str):
            return Range(kind, kind)

        def misfit(shift: Floats) -> tuple[Floats, Floats]:
            terms = loss.family.terms(loss.outcome, index := ball.anchor.index + shift)
            if kind == "deviance":
                return loss.weights * loss.family.deviance(loss.outcome, index), terms.score
            loads = problem.rows.frequencies * problem.rows.precisions
            return loads * terms.score**2 / terms.expected, terms.score

        # Each row's misfit falls until its score is zero, and then rises.
        (left, before), (right, after) = misfit(-ball.reach), misfit(ball.reach)
        apart = (before * after > 0) & ~ball.frame.in_cell
        least = np.where(apart, np.nan_to_num(np.minimum(left, right), posinf=0), 0)
        most = np.where(ball.frame.in_cell, np.inf, np.maximum(left, right))
        if kind == "deviance":
            most = np.maximum(misfit(-ball.error)[0], misfit(ball.error)[0])
        return Range(max(least.sum() - problem.design.top(least, self._count), 0), most.sum())

    def sandwich(self) -> Range:
        weights, mean_change = self.weights(observed=True)
        information = self._information(weights)
        require(information.low > 0 and np.isfinite(self._masses).all())
        low, high = self.meat(weights.base, mean_change, information)
        return Range(low / (information.high + self.cell_information()), high / information.low)

    def meat(self, base: Floats, mean_change: Floats, information: Information) -> Range:
        """Bounds on the length of the clusters' sums of x̃·ψ."""
        problem, ball, controls = self._problem, self._ball, information.controls
        (a, error), frame, masses = problem.design.regressor, ball.frame, self._masses
        clustered = bool(problem.estimand.model.covariance.clusters)
        loads = np.ones(len(a)) if clustered else 1 / np.sqrt(problem.rows.frequencies)
        # The mass lemma gives the bound on |v|, and then on what the cells' rows add.
        longest = frame.cell_maxima(controls.reach(1))
        turn = information.gradient + masses @ (self._spreads * longest) / 2
        residuals = (self._spreads + 2 * turn * longest) * frame.cell_maxima(loads)
        binary = isinstance(self._loss.family, Binomial)
        single = np.minimum(masses, self._loss.weights.max()) if binary else masses
        cells = 2 * masses @ residuals if clustered else np.sqrt(2 * masses * single @ residuals**2)

        loads[frame.in_cell] = 0
        score, slope, change = loads * ball.anchor.score, loads * base, loads * mean_change
        # What is not linear in v and δ is at most bend·|z′δ| + rest.
        error = error + frame.rounding * np.abs(a) + turn * controls.error
        bend = np.abs(a) * change + (error + turn * controls.lengths) * (slope + change)
        rest = error * np.abs(score) + (bend + np.abs(a) * slope) * ball.error
        linear = [(turn * score, controls), (ball.radius * a * slope, frame)]
        meat = Meat(a * score, linear, (ball.radius * bend, frame), rest, problem.clusters)
        low, high = meat.lengths(problem.design.units, self._count)
        return Range(float(low - cells), float(high + cells))
