"""Several audits as one family of tests, with the target that no result survives a correction."""

from collections.abc import Iterator, Sequence

import numpy as np

from zamrobust.models.base import BaseSolution
from zamrobust.question.all_targets import CommonEstimand, Member
from zamrobust.question.corrections import Correction
from zamrobust.question.targets import Target


class FamilyEstimand(CommonEstimand):
    """In each refit, a result must be insignificant at the level that its p-value's rank sets."""

    def __init__(self, members: Sequence[Member], correction: Correction) -> None:
        super().__init__(members)
        self.correction = correction

    def targets(self, fits: Sequence[BaseSolution]) -> list[Target]:
        pairs = [(it.question, fit) for it, fit in zip(self.members, fits, strict=True)]
        pvalues = np.array([fit.pvalue(question.settings.null) for question, fit in pairs])
        levels = self.correction.levels(pvalues).tolist()
        return [it.insignificance(fit, at) for (it, fit), at in zip(pairs, levels, strict=True)]

    def _distances(self, level: float) -> list[tuple[float, int]]:
        """The results that are significant at this level, with about the units that each needs.

        The furthest from losing it come first.
        """
        distances = []
        for at, member in enumerate(self.members):
            full = member.estimand.full
            target = member.question.insignificance(full, level)
            if target.margin(full) > target.tolerance(full):
                distances.append((target.margin(full) / member.scale, at))
        return sorted(distances, reverse=True)

    def requirements(self) -> Iterator[tuple[float, list[int]]]:
        """Levels, each with some members, of which one must lose its significance at that level.

        The k-th smallest p-value must pass the k-th cutoff, so one of any k results must. This
        gives each result by itself, and the k that seem to need the most units.
        """
        levels = (1 - self.correction.cutoffs.min(axis=0)).tolist()
        most, hardest = 0.0, None
        for rank, level in enumerate(levels, start=1):
            distances = self._distances(level)
            if rank == 1:
                yield from ((level, [at]) for _, at in distances)
            if len(distances) >= rank and distances[rank - 1][0] > most:
                most, hardest = distances[rank - 1][0], [at for _, at in distances[:rank]]
        if hardest and len(hardest) > 1:
            yield levels[len(hardest) - 1], hardest
