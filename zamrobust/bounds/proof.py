"""The contract of a proof method, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Generic, TypeVar

from zamrobust.arrays import Ints
from zamrobust.bounds.budget import Budget
from zamrobust.models.base import Estimand
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.targets import Target
from zamrobust.question.units import Units


@dataclass(frozen=True)
class Proof:
    """No set of fewer than `lower_bound` units meets the target.

    `method` names the proof, and is empty if nothing was proved. `witness` holds the ids of a set
    of units that is believed to meet the target; it counts only once a refit has confirmed it.
    """

    lower_bound: int = 1
    method: str = ""
    witness: Ints | None = None

    def joined(self, other: "Proof") -> "Proof":
        """The higher bound with its method, and the smaller witness that the bound allows."""
        best = other if other.lower_bound > self.lower_bound else self
        sets = [proof.witness for proof in (other, self) if proof.witness is not None]
        possible = [units for units in sets if len(units) >= best.lower_bound]
        return replace(best, witness=min(possible, key=len, default=None))


class Stage(IntEnum):
    """When a method runs."""

    CLOSED_FORM = 0
    """Once for each target, before the search, which its witness may make needless."""
    BOUND = 1
    """Once for each target, after the search has found a set to aim at."""
    EXHAUSTIVE = 2
    """Last, and again whenever the search finds a smaller set."""


T = TypeVar("T", bound=Target)
W = TypeVar("W")


class SharedWork:
    """What several methods prepare from one estimand. It lives as long as their audit."""

    def __init__(self, estimand: Estimand, units: Units) -> None:
        self._estimand, self._units = estimand, units
        self._made: dict[object, Any] = {}

    def __call__(self, make: Callable[[Any, Units], W]) -> W:
        """The one result of `make(estimand, units)`."""
        if make not in self._made:
            self._made[make] = make(self._estimand, self._units)
        return self._made[make]


class ProofMethod(ABC, Generic[T]):
    """One way to bound targets of the kind `T`, for one estimand. Making one must cost nothing.

    `limit` is the most units that the audit may drop, and `targets` are all that it will ask about.
    """

    stage = Stage.BOUND

    def __init__(
        self,
        estimand: Estimand,
        units: Units,
        limit: int,
        budget: Budget,
        targets: Sequence[Target] = (),
    ) -> None:
        self.estimand, self.units, self.limit, self.budget = estimand, units, limit, budget
        self.targets = targets
        self.shared = SharedWork(estimand, units)
        """The prover gives all the methods of one audit the same one."""
        self.linear = estimand if isinstance(estimand, LinearEstimand) else None
        """The estimand, if it is one of OLS, WLS or 2SLS in memory."""

    @abstractmethod
    def applies(self, target: Target) -> bool:
        """Whether the model, its errors, the units and the target are ones that it covers."""

    def gains_from_certify(self, target: Target, known: int) -> bool:
        """Whether the larger allowance could lift the bound above `known`."""
        return self.applies(target)

    @abstractmethod
    def prove(self, target: T, known: int, most: int) -> Proof:
        """A bound of at most `most` + 1. Sizes below `known` are ruled out already.

        A set may be passed over only if it is shown to miss the target or not to identify the
        estimand. In doubt, return `Proof()`.
        """
