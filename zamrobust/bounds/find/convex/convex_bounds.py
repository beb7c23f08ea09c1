"""The bounds for convex losses as proof methods."""

from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from zamrobust.bounds.budget import (
    ABSORBED_ROWS,
    HUBER_ROUNDS,
    LIKELIHOOD_ROUNDS,
    Allowance,
    Budget,
)
from zamrobust.bounds.check.convex.huber_problem import HuberProblem
from zamrobust.bounds.check.convex.likelihood_problem import LikelihoodProblem
from zamrobust.bounds.check.convex.thresholds import TargetMissed
from zamrobust.bounds.find.best_bound import FAILURES, BestBound
from zamrobust.bounds.find.convex.finder import QUICK, THOROUGH, Finder, Search
from zamrobust.bounds.find.convex.huber_knots import GeneralHuber
from zamrobust.bounds.find.convex.huber_segments import DirectHuber
from zamrobust.bounds.find.convex.likelihoods import DirectLikelihood, GeneralLikelihood
from zamrobust.bounds.proof import Proof, ProofMethod
from zamrobust.models.glm.likelihood_model import LikelihoodEstimand
from zamrobust.question.targets import IntervalTarget, Target

# So many absorbed levels may become columns. If there are more, the largest factor's are cells.
_MOST_DUMMIES = 32


class _ConvexBound(ProofMethod[IntervalTarget]):
    allowance: Allowance

    @cached_property
    @abstractmethod
    def finders(self) -> list[Finder[Any]]:
        """Those of one problem, cheapest first. What they learn serves all the targets."""

    def prove(self, target: IntervalTarget, known: int, most: int) -> Proof:
        with np.errstate(all="ignore"), suppress(*FAILURES):
            claim = TargetMissed(self.finders[0].problem, target)
            best = BestBound(claim, min(most, claim.problem.design.units.count - 1), known - 1)
            # The quick searches run first, so that certifying never proves less.
            tunings = (QUICK, THOROUGH)[: 1 + self.budget.certify]
            for tuning, finder in product(tunings, self.finders):
                work = Budget(tuning.thorough, self.budget.tick).start(self.allowance)
                with suppress(*FAILURES):
                    finder.improve(best, Search(claim, best.most, tuning, work))
            return Proof(best.count + 1, "convex bound")
        return Proof()


class LikelihoodBound(_ConvexBound):
    """Any contrast of a generalised linear model."""

    allowance = LIKELIHOOD_ROUNDS

    def applies(self, target: Target) -> bool:
        return self._affords(target, self.budget)

    def gains_from_certify(self, target: Target, known: int) -> bool:
        return self._affords(target, Budget(certify=True))

    def _affords(self, target: Target, budget: Budget) -> bool:
        if not LikelihoodProblem.covers(self.estimand, target):
            return False
        levels, few_rows = self._levels, self.estimand.nobs <= budget.of(ABSORBED_ROWS)
        return not levels or (few_rows and sum(levels[:-1]) <= _MOST_DUMMIES)

    @property
    def _levels(self) -> list[int]:
        assert isinstance(self.estimand, LikelihoodEstimand)
        return sorted(factor.count for factor in self.estimand.model.factors)

    @cached_property
    def finders(self) -> list[Finder[Any]]:
        assert isinstance(self.estimand, LikelihoodEstimand)
        as_cells = sum(self._levels) > _MOST_DUMMIES
        general = GeneralLikelihood(LikelihoodProblem(self.estimand, self.units, as_cells))
        return [general] if as_cells else [DirectLikelihood(general), general]


class HuberBound(_ConvexBound):
    """Any contrast of a Huber regression."""

    allowance = HUBER_ROUNDS

    def applies(self, target: Target) -> bool:
        return HuberProblem.covers(self.estimand, target)

    @cached_property
    def finders(self) -> list[Finder[Any]]:
        general = GeneralHuber(self.shared(HuberProblem))
        return [DirectHuber(general), general]
