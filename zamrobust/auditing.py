"""Puts the three answers together: the approximation, the smallest set found, and the proof."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from zamrobust._util.progress import progress
from zamrobust.arrays import NO_ROWS, Bools, Ints
from zamrobust.bounds import Proof, Prover
from zamrobust.influence.scores import fewest
from zamrobust.models.base import BaseSolution
from zamrobust.models.inference import Inference
from zamrobust.models.refit_budget import Effort
from zamrobust.question.findings import Approximation, Dropped, Finding, WaldTest
from zamrobust.question.question import Question, Settings
from zamrobust.question.targets import Target
from zamrobust.question.units import Units
from zamrobust.sample import Sample, suggestion
from zamrobust.search.identification import probe_identification
from zamrobust.search.refits import Refits, Trial
from zamrobust.search.restarts import Search


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditResult:
    """What an audit found, as plain data. Index it by target."""

    param: str
    """What was audited."""
    estimate: float
    se: float
    conf_int: tuple[float, float]
    pvalue: float
    """Two-sided, against the null."""
    first_stage: float | None
    """For IV, the first-stage F statistic."""
    test: WaldTest | None = None
    """Set if a test's verdict is audited. The estimate is then its statistic, and has no SE."""
    inference: Inference | None = None
    """Set if the p-values and intervals are not the t statistic's, as with a bootstrap."""
    nobs: int
    """The rows that have weight."""
    unit: str | None
    """The name of the groups that are dropped whole; None for rows."""
    n_units: int
    limit: int
    """The most rows or groups that the search could drop."""
    unidentified_at: int | None
    """The fewest rows or groups seen to leave `param` unidentified."""
    effort: Effort | None = None
    """For `from_function`, the refits that were spent, and those that failed."""
    findings: dict[str, Finding]
    beyond_limit: dict[str, Dropped]
    """For targets with no set within the `limit`: any larger set that a refit has confirmed."""
    settings: Settings
    sample: Sample
    observed: Bools | None
    """Which rows of the sample have weight; None if all have."""

    def __dir__(self) -> list[str]:
        # The reports read these. They are no part of the public interface.
        return sorted(set(super().__dir__()) - {"settings", "sample", "observed"})

    def __getitem__(self, target: str) -> Finding:
        if target not in self.findings:
            raise KeyError(f"{target!r} was not audited. {suggestion(target, self.findings)}")
        return self.findings[target]

    def __iter__(self) -> Iterator[str]:
        return iter(self.findings)

    @property
    def level(self) -> float:
        return self.settings.level

    @property
    def null(self) -> float:
        return self.settings.null

    @property
    def significant(self) -> bool:
        if self.test:
            return self.test.rejects
        if self.inference:
            return self.pvalue < round(1 - self.level, 12)
        return not self.conf_int[0] <= self.null <= self.conf_int[1]


class _Proofs:
    """Runs the proofs for one audit, again only when the search has found a smaller set.

    Any set that a proof suggests is refitted.
    """

    def __init__(self, prover: Prover, refits: Refits) -> None:
        self._prover, self._refits = prover, refits
        self._known: dict[tuple[Target, int], Proof] = {}

    def closed_form(self, target: Target) -> int:
        proof = self._prover.before_search(target)
        self._refits.confirm(target, proof.witness)
        return proof.lower_bound

    def best(self, target: Target) -> Proof:
        refits = self._refits
        if (target, refits.goal(target)) not in self._known:
            found = len(refits.best[target]) if target in refits.best else None
            refits.turn_to(None)
            proof = self._prover.after_search(target, found)
            refits.turn_to(refits.start.solution)
            refits.confirm(target, proof.witness)
            self._known[target, refits.goal(target)] = proof
        return self._known[target, refits.goal(target)]


def _statistics(solution: BaseSolution, question: Question) -> dict[str, Any]:
    settings = question.settings
    return {
        "estimate": solution.estimate,
        "se": math.nan if question.test else solution.reported_se,
        "conf_int": solution.conf_int(settings.level),
        "pvalue": solution.pvalue(settings.null),
        "first_stage": solution.first_stage,
    }


def describe_set(
    question: Question, chosen: Ints | None, refit: BaseSolution | None
) -> dict[str, Any]:
    """The fields of `Dropped`."""
    units, grouping = question.units, question.units.grouping
    members = NO_ROWS if chosen is None else chosen
    positions = units.rows(members)
    fields = {
        "n_drop": None if chosen is None else len(chosen),
        "share": None if chosen is None else len(chosen) / units.n_observed,
        "rows": question.sample.labels[positions],
        "positions": positions,
        "groups": grouping and question.labels(members),
    }
    if refit is not None:
        fields |= _statistics(refit, question)
        fields["through_pole"] = refit.through_pole
        if refit.first_stage_slope is not None:
            fields["first_stage_flipped"] = bool(refit.first_stage_slope < 0)
    return fields


def _approximate(
    question: Question, refits: Refits, target: Target, beyond: dict[Target, Dropped]
) -> tuple[Approximation, Trial]:
    """The approximation, and its refit for the search to start from.

    A set beyond the search's limit goes into `beyond`, for every target that it meets.
    """
    full = question.estimand.full
    refits.turn_to(full)
    margin, mix = target.margin(full), target.score_mix(full)
    found = fewest(
        lambda count: question.units.leading(full, mix, count), margin + target.tolerance(full)
    )
    chosen, total = found or (None, None)
    trial = None if chosen is None else refits.attempt(chosen)
    hidden = target.needs_se and not full.shows_se
    predicted = None if total is None or hidden else target.value_at(margin - total)
    approximation = Approximation(
        **describe_set(question, chosen, trial.solution if trial else None),
        predicted=predicted,
        predicted_change=None if predicted is None else predicted - target.value_at(margin),
        achieved=trial is not None and target.met(trial.solution),
    )
    if trial and len(trial.chosen) > question.limit:
        for one in question.targets:
            if one.met(trial.solution):
                known = beyond.get(one, approximation)
                beyond[one] = min(known, approximation, key=lambda it: it.n_drop or 0)
    return approximation, trial or refits.start


class _SmallestSets:
    """Reads the numbers off each target's best refit once, so that the refit can be released."""

    def __init__(self, question: Question, refits: Refits) -> None:
        self._question, self._refits = question, refits
        self._known: dict[tuple[Target, int], dict[str, Any]] = {}

    def describe(self, target: Target, approximation: Approximation) -> dict[str, Any]:
        """The fields of `Dropped`: for the approximation's set, unless the search has beaten it."""
        question, refits = self._question, self._refits
        chosen = refits.best.get(target) if question.settings.method == "search" else None
        size = approximation.n_drop or 0
        if approximation.achieved and size <= (question.limit if chosen is None else len(chosen)):
            return {name: getattr(approximation, name) for name in Dropped.__dataclass_fields__}
        if chosen is None:
            return describe_set(question, None, None)
        if (key := (target, len(chosen))) not in self._known:
            self._known[key] = describe_set(question, chosen, refits.take_best_fit(target))
        return self._known[key]


def _unless_contradicted(
    bounds: dict[Target, Proof], sizes: dict[Target, int]
) -> dict[Target, Proof]:
    """Bounds build on each other and share their algebra, so one false bound voids them all."""
    for target, size in sizes.items():
        if bounds[target].lower_bound > size:
            warnings.warn(
                f"A lower bound ({bounds[target].method}) is contradicted by a refit, so this "
                "audit's bounds are withdrawn. This is a fault in zamrobust: please report it.",
                RuntimeWarning,
                stacklevel=2,
            )
            return dict.fromkeys(bounds, Proof())
    return bounds


def run_audit(question: Question) -> AuditResult:
    estimand, units, settings = question.estimand, question.units, question.settings
    targets, searching = question.targets, settings.method == "search"
    approximations, budget = {}, estimand.budget
    beyond: dict[Target, Dropped] = {}
    with progress(f"Auditing {question.label}") as bar:
        refits = Refits(estimand, units, targets, question.limit, bar.update)
        prover = Prover(
            estimand, units, targets, question.limit, settings.certify, lambda: bar.update(0)
        )
        proofs, sets = _Proofs(prover, refits), _SmallestSets(question, refits)
        if budget.limited:
            # Rank the units now: all targets use the ranking, so none should pay for its calls.
            estimand.full.per_row().estimate_scores  # noqa: B018
        for target in budget.in_turn(targets):
            refits.pursued = target
            approximations[target], start = _approximate(question, refits, target, beyond)
            if searching:
                search = Search(refits, target, proofs.closed_form(target))
                search.begin(start)
                search.floor = proofs.best(target).lower_bound
                search.restart()
                sets.describe(target, approximations[target])
        if budget.limited:
            # Prove afresh, with the calls that the searches have not used.
            proofs = _Proofs(prover, refits)
        elif searching:
            probe_identification(refits, max(map(refits.goal, targets)))
        proving = searching or settings.certify
        bounds = {target: proofs.best(target) if proving else Proof() for target in targets}

    findings = {}
    sizes = {target: dropped.n_drop or 0 for target, dropped in beyond.items()}
    sizes |= {target: len(chosen) for target, chosen in refits.best.items()}
    for target, proof in _unless_contradicted(bounds, sizes).items():
        findings[target.name] = Finding(
            **sets.describe(target, approximations[target]),
            target=target.name,
            lower_bound=int(proof.lower_bound),
            proof=proof.method,
            could_narrow=searching
            and proof.lower_bound <= refits.goal(target)
            and prover.could_raise(target, proof.lower_bound),
            amip=approximations[target],
        )
    return AuditResult(
        param=question.label,
        **_statistics(estimand.full, question),
        test=question.test,
        inference=estimand.inference,
        nobs=estimand.nobs - len(units.weightless),
        unit=units.grouping.name if units.grouping else None,
        n_units=units.n_observed,
        limit=question.limit,
        unidentified_at=None if refits.unidentified is None else len(refits.unidentified),
        effort=budget.effort(),
        findings={name: findings[name] for name in settings.targets},
        beyond_limit={
            target.name: dropped
            for target, dropped in beyond.items()
            if findings[target.name].n_drop is None
        },
        settings=settings,
        sample=question.sample,
        observed=Units(estimand.nobs, None, units.weightless).eligible,
    )
