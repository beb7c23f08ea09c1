"""The bounds for convex losses as proof methods."""

from abc import abstractmethod
from contextlib import suppress
from functools import cached_property, partial
from itertools import product

import numpy as np

from zamrobust.arrays import Bools, Ints
from zamrobust.bounds.budget import HUBER_ROUNDS, LIKELIHOOD_ROUNDS, Allowance, Budget
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.convex.deletions import QUICK, THOROUGH, Deletions
from zamrobust.bounds.convex.direct_huber import DirectHuberProblem
from zamrobust.bounds.convex.direct_likelihood import DirectLikelihoodProblem
from zamrobust.bounds.convex.errors import Errors
from zamrobust.bounds.convex.families import covered
from zamrobust.bounds.convex.goals import UNKNOWN, ConvexGoal, ConvexProblem, Range
from zamrobust.bounds.convex.huber import HuberProblem
from zamrobust.bounds.convex.likelihood import LikelihoodProblem
from zamrobust.bounds.convex.smooth import LikelihoodLoss
from zamrobust.bounds.proof import Proof, ProofMethod
from zamrobust.models.covariance import Loss
from zamrobust.models.glm.model import LikelihoodEstimand, LikelihoodModel
from zamrobust.models.huber.model import HuberEstimand
from zamrobust.models.huber.newton import QUARTILE
from zamrobust.question.targets import (
    CrossNull,
    GainSignificance,
    IntervalTarget,
    LoseSignificance,
    Target,
)

_ENDS: dict[type, int] = {CrossNull: 0, LoseSignificance: -1, GainSignificance: 1}


class _ConvexBound(ProofMethod[IntervalTarget]):
    allowance: Allowance

    @abstractmethod
    def _problems(self, target: IntervalTarget) -> tuple[list[ConvexProblem], Ints]:
        """The problem as each proof takes it, cheapest first, and the units of its rows."""

    @cached_property
    def _made(self) -> dict[float, tuple[list[ConvexProblem], Ints]]:
        """Targets with the same critical value share their problems."""
        return {}

    def _codes(self, rows: Bools) -> Ints:
        codes = self.units.codes[rows]
        return np.asarray(np.cumsum(np.bincount(codes) > 0)[codes] - 1)

    def prove(self, target: IntervalTarget, known: int, most: int) -> Proof:
        full = self.estimand.full
        end = next(end for kind, end in _ENDS.items() if isinstance(target, kind))
        critical = target.critical(full.dof)
        goal, proved = (
            ConvexGoal(target.direction, target.null, end, full.se, critical * full.se),
            known - 1,
        )
        with np.errstate(all="ignore"), suppress(UnprovableError, np.linalg.LinAlgError):
            if critical not in self._made:
                self._made[critical] = self._problems(target)
            problems, codes = self._made[critical]
            # The quick proof runs first, so that certifying never proves less.
            for effort, problem in product((QUICK, THOROUGH)[: 1 + self.budget.certify], problems):
                work = Budget(effort.thorough, self.budget.tick).start(self.allowance)
                deletions = Deletions(codes, min(most, int(codes.max())), effort, work)
                proved = problem.prove(goal, deletions, proved)
        return Proof(proved + 1, "convex bound")


class LikelihoodBound(_ConvexBound):
    """Any contrast of a GLM. Significance needs classical, HC0 or one-way clustered errors."""

    allowance = LIKELIHOOD_ROUNDS

    def applies(self, target: Target) -> bool:
        if type(self.estimand) is not LikelihoodEstimand or not isinstance(target, tuple(_ENDS)):
            return False
        model = self.estimand.model
        covariance = model.covariance
        plain = covariance.lag_weights is None and not covariance.leverage_power
        known = not target.needs_se or (plain and len(covariance.clusters) <= 1)
        return (
            type(model) is LikelihoodModel and not model.factors and covered(model.family) and known
        )

    def _problems(self, target: IntervalTarget) -> tuple[list[ConvexProblem], Ints]:
        assert isinstance(self.estimand, LikelihoodEstimand)
        model = self.estimand.model
        # Rows that the full sample separates stay separated in every part of it.
        rows = model.whole.weights > 0
        chosen = slice(None) if rows.all() else rows
        kept = model.rows.take(chosen)
        loss = LikelihoodLoss(model.family, kept.outcome, model.weights[chosen])
        multipliers = partial(self._multipliers, model, target, rows)
        if model.covariance.classical:
            errors = Errors(multipliers, kept.frequencies * kept.precisions, model.classical)
        elif model.covariance.clusters:
            clusters = np.unique(model.covariance.clusters[0].codes[rows], return_inverse=True)[1]
            errors = Errors(multipliers, np.ones(len(clusters)), clusters=clusters)
        else:
            errors = Errors(multipliers, 1 / np.sqrt(kept.frequencies))
        fit = (self.estimand.contrast, kept.offset, model.whole.coefficients)
        problem = LikelihoodProblem(loss, model.regressors[chosen], *fit, errors)
        return [DirectLikelihoodProblem(problem), problem], self._codes(rows)

    def _multipliers(
        self,
        model: LikelihoodModel,
        target: IntervalTarget,
        rows: Bools,
        count: int,
        in_cell: Bools,
    ) -> Range:
        """The critical value times the root of the small-sample factor."""
        covariance, codes = model.covariance, self.units.codes
        loose = ~rows
        loose[rows] = in_cell

        def most(units: Ints) -> int:
            return int(top_sums(np.bincount(units) * 1.0, count)[-1])

        clusters = []
        for term in covariance.terms:
            # A cluster goes only with its first row that cannot be separated.
            firsts = np.unique(term.codes[~loose], return_index=True)[1]
            by_size = np.searchsorted(
                np.sort(term.sums(~loose * 1.0)).cumsum(), most(codes), "right"
            )
            by_firsts = term.count - len(firsts) + most(codes[~loose][firsts])
            clusters.append(min(by_firsts, int(by_size)))
        rank = model.span.basis.rank
        loss = Loss(most(codes) + int(loose.sum()), rank * bool(loose.any()), tuple(clusters))
        extremes = covariance.extremes(model.nobs, rank, 0, loss)
        if extremes is None:
            return UNKNOWN
        scaled = not covariance.classical or isinstance(model.classical.dispersion, str)
        return Range(
            *(
                target.critical(dof) * (factors[0] ** 0.5 if scaled else 1)
                for factors, dof in extremes
            )
        )


class HuberBound(_ConvexBound):
    """Any contrast of an unweighted Huber fit. Significance needs Huber's H1 errors."""

    allowance = HUBER_ROUNDS

    def applies(self, target: Target) -> bool:
        if type(self.estimand) is not HuberEstimand or not isinstance(target, tuple(_ENDS)):
            return False
        model = self.estimand.model
        known = not target.needs_se or model.cov == "H1"
        return model.classical and model.tuning > QUARTILE and known

    def _problems(self, target: IntervalTarget) -> tuple[list[ConvexProblem], Ints]:
        assert isinstance(self.estimand, HuberEstimand)
        model = self.estimand.model
        fit = (self.estimand.contrast, model.whole.coefficients, model.tuning / QUARTILE)
        problem = HuberProblem(model.data[:, -1], model.data[:, :-1], *fit, target.critical(np.inf))
        return [DirectHuberProblem(problem), problem], self._codes(np.ones(model.nobs, dtype=bool))
