"""Runs the proof methods that apply to an audit, cheapest first."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from zamrobust.bounds.budget import Budget
from zamrobust.bounds.enumeration.sizes import Enumeration
from zamrobust.bounds.experiments.cell_means import CellMeans
from zamrobust.bounds.experiments.strata import StratifiedSign
from zamrobust.bounds.find.convex.convex_bounds import HuberBound, LikelihoodBound
from zamrobust.bounds.find.sign.method import RegressionSign
from zamrobust.bounds.find.significance.method import RegressionSignificance
from zamrobust.bounds.proof import Proof, ProofMethod, SharedWork, Stage
from zamrobust.models.base import Estimand, Solution
from zamrobust.question.targets import Target
from zamrobust.question.units import Units

METHODS: list[type[ProofMethod[Any]]] = [
    CellMeans,
    StratifiedSign,
    RegressionSign,
    RegressionSignificance,
    LikelihoodBound,
    HuberBound,
    Enumeration,
]


class Prover:
    """Lower bounds for the targets of one estimand. None exceeds `limit` + 1.

    `limit` is the most units that may be dropped. Long proofs call `tick` as they go.
    """

    def __init__(
        self,
        estimand: Estimand,
        units: Units,
        targets: Sequence[Target],
        limit: int,
        certify: bool,
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        self._limit = limit
        # The longer proofs need all rows in memory.
        self._can_certify = not certify and isinstance(estimand.full, Solution)
        budget, shared = Budget(certify, tick), SharedWork(estimand, units)
        methods = [Enumeration] if estimand.budget.limited else METHODS
        self._methods = [method(estimand, units, limit, budget, targets) for method in methods]
        for method in self._methods:
            method.shared = shared
        self._proofs: dict[Target, Proof] = {}
        self._tried: set[tuple[ProofMethod[Any], Target]] = set()
        self._estimand = estimand
        self._another = partial(Prover, units=units, limit=limit, certify=certify, tick=tick)
        self._covers: dict[Target, list[tuple[Prover, Target]]] = {}

    def _cover(self, target: Target) -> list[tuple["Prover", Target]]:
        """The simpler targets that cover this one, with a prover for each of their estimands."""
        if target not in self._covers:
            parts = target.cover(self._estimand)
            provers = {
                estimand: self._another(estimand, targets=[t for e, t in parts if e is estimand])
                for estimand in dict(parts)
            }
            self._covers[target] = [(provers[estimand], part) for estimand, part in parts]
        return self._covers[target]

    def _record_least(self, target: Target, proofs: list[Proof]) -> None:
        if proofs:
            self._record(target, min(proofs, key=lambda it: (it.lower_bound, it.witness is None)))

    def before_search(self, target: Target) -> Proof:
        """Closed forms, which may make the search needless."""
        self._record_least(target, [it.before_search(part) for it, part in self._cover(target)])
        return self._run(Stage.CLOSED_FORM, target, self._limit)

    def after_search(self, target: Target, found: int | None) -> Proof:
        """Every proof worth its cost, given the size of the smallest confirmed set."""
        most = self._limit if found is None else min(found - 1, self._limit)
        if self.before_search(target).lower_bound <= most:
            for implied in target.implied:
                # No bound on the implied target can pass the size of a set that meets it.
                witness = self.before_search(implied).witness
                reach = most if witness is None else min(most, len(witness) - 1)
                self._record(target, replace(self._run(Stage.BOUND, implied, reach), witness=None))
            proofs: list[Proof] = []
            for prover, part in self._cover(target):
                # Only the least bound counts, so no part need aim above an earlier one's.
                aim = min([most + 1, *(proof.lower_bound for proof in proofs)])
                proofs.append(prover.after_search(part, aim))
            self._record_least(target, proofs)
        self._run(Stage.BOUND, target, most)
        return self._run(Stage.EXHAUSTIVE, target, most)

    def could_raise(self, target: Target, known: int) -> bool:
        """Whether `certify=True` could lift the bound above `known`."""
        cover = self._cover(target)
        if cover and all(prover.could_raise(part, known) for prover, part in cover):
            return True
        return self._can_certify and any(
            method.gains_from_certify(each, known)
            for each in (target, *target.implied)
            for method in self._methods
        )

    def _run(self, stage: Stage, target: Target, most: int) -> Proof:
        proof = self._proofs.get(target, Proof())
        for method in self._methods:
            fresh = stage is Stage.EXHAUSTIVE or (method, target) not in self._tried
            if method.stage is stage and fresh and proof.lower_bound <= most:
                self._tried.add((method, target))
                if method.applies(target):
                    proof = self._record(target, method.prove(target, proof.lower_bound, most))
        return proof

    def _record(self, target: Target, proof: Proof) -> Proof:
        self._proofs[target] = self._proofs.get(target, Proof()).joined(proof)
        return self._proofs[target]
