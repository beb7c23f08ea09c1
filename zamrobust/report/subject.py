"""What the reports are about: an audit's result, and the further facts that they may show."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from zamrobust.arrays import NO_ROWS
from zamrobust.auditing import AuditResult
from zamrobust.bounds.singles import single_units
from zamrobust.errors import UnsupportedModelError
from zamrobust.hosts.fit_description import FitDescription
from zamrobust.hosts.provenance import Provenance
from zamrobust.influence.concentration import Concentration, concentrations
from zamrobust.question.question import Question
from zamrobust.search.extreme_path import DIRECTIONS, trace_path

# Reports refit to list single units if that takes no more than so many refits, or so much work.
_FEW_REFITS, _SINGLES_WORK, _SINGLE_OVERHEAD = 60, 1e8, 300_000


@dataclass(eq=False)
class Subject:
    """A result with its question. Facts that cost work are computed when first shown, and kept."""

    result: AuditResult
    question: Question
    provenance: Provenance
    expression: str
    """What was audited, whatever name the user gave it."""

    @property
    def fit_description(self) -> FitDescription:
        return self.provenance.fit_description

    @cached_property
    def concentrations(self) -> dict[str, Concentration]:
        """Empty for a fit that has none."""
        try:
            return concentrations(self.question)
        except UnsupportedModelError:
            return {}

    def path(
        self,
        max_drop: int | None,
        sizes: Sequence[int] | None,
        directions: Collection[str] = tuple(DIRECTIONS),
    ) -> pd.DataFrame:
        found = [finding.positions for finding in self.result.findings.values() if finding.n_drop]
        known = [*map(self.question.units.holding, found)]
        with self.question.estimand.budget.completing("The path"):
            return trace_path(self.question, known, max_drop, sizes, directions)

    def singles(self, target: str, most_refits: float = math.inf) -> tuple[pd.Index, int]:
        """The units that each meet the target alone, and how many more were left undecided."""
        question, finding = self.question, self.result[target]
        if finding.lower_bound > 1:
            return question.labels(NO_ROWS), 0
        (goal,) = (one for one in question.targets if one.name == target)
        ids, unsettled = single_units(question.estimand, question.units, goal, most_refits)
        return question.labels(ids), unsettled

    @cached_property
    def known_singles(self) -> dict[str, pd.Index | None]:
        """`singles` for each target that one unit meets; None where that would take long."""
        most = max(_FEW_REFITS, _SINGLES_WORK / (self.question.estimand.cost + _SINGLE_OVERHEAD))
        found = {
            name: self.singles(name, most) for name in self.result if self.result[name].n_drop == 1
        }
        return {name: None if doubt else labels for name, (labels, doubt) in found.items()}


Subjects = Mapping[str, Subject]


def results_of(subjects: Subjects) -> dict[str, AuditResult]:
    return {label: subject.result for label, subject in subjects.items()}
