"""The regression bound as a proof method."""

from functools import cached_property

from zamrobust.bounds.check.sign.regression import WeightedRegression
from zamrobust.bounds.find.sign.regression_sign import sign_count
from zamrobust.bounds.proof import Proof, ProofMethod
from zamrobust.question.targets import CrossNull, Target


class RegressionSign(ProofMethod[CrossNull]):
    """The sign of any OLS contrast, or of the one endogenous regressor in 2SLS."""

    def applies(self, target: Target) -> bool:
        return (
            self.linear is not None
            and isinstance(target, CrossNull)
            and WeightedRegression.applies(self.linear, several=True)
        )

    def prove(self, target: CrossNull, known: int, most: int) -> Proof:
        # Leave-one-out decides a single unit.
        if self.linear is None or most < 2:
            return Proof()
        count = sign_count(self._sample, target.null, most, self.budget)
        return Proof(1 + count, "regression bound")

    @cached_property
    def _sample(self) -> WeightedRegression:
        """Held until the audit ends, for the proofs of significance to share."""
        assert self.linear
        groups = self.units.grouping
        return WeightedRegression.of(self.linear, None if groups is None else groups.codes)
