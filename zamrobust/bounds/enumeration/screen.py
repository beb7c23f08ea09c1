"""Rule out many sets at once, so that only the doubtful ones need a refit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.enumeration.axes import Axes
from zamrobust.bounds.enumeration.corrections import Corrections
from zamrobust.models.groups.partition import Partition
from zamrobust.models.linear.left_out.coordinates import dot
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.targets import IntervalTarget, LoseSignificance, Target
from zamrobust.question.units import Units

Interval = tuple[Floats, Floats]

# Past this relative error an update says nothing, and the set is refitted.
_WORST_ERROR = 1e-2
_BATCH_WORK = 2_000_000
"""In array entries: enough to hide NumPy's overhead, in a few tens of MB."""


@dataclass(frozen=True)
class Update:
    """The fit without each of a batch of sets. The last axis of every array runs over the sets."""

    sets: Ints
    shift: Floats
    """The change in the estimate."""
    growth: Floats
    """How much the update magnifies rounding; infinite where it is singular."""
    squares: Floats
    """The residual sum of squares."""
    bread: Floats

    def take(self: "U", sets: Ints) -> "U":
        parts = {field.name: getattr(self, field.name)[..., sets] for field in fields(self)}
        return type(self)(**parts)


U = TypeVar("U", bound=Update)


class Screen(ABC, Generic[U]):
    """Lower bounds on a target's margin after each set. A set is cleared if its bound is ≥ 0."""

    def __init__(self, estimand: LinearEstimand, units: Units, axes: Axes) -> None:
        self.work = 0.0
        """Array entries computed so far."""
        self._model, self._full = estimand.model, estimand.full
        self._units, self._axes = units, axes
        self._plain_errors = estimand.plain_errors
        self._squares = axes.projection.residual_squares
        self._bread = float(axes.direction @ axes.direction)
        self._scale = float(np.sqrt(self._squares * self._bread))
        """No sum of scores can exceed this, so rounding is measured against it."""
        self._clusterings = self._model.covariance.terms or (Partition(self._model.nobs),)

    @abstractmethod
    def update_cost(self, size: int) -> float:
        """Array entries for the estimate after one set of this size."""

    @abstractmethod
    def variance_cost(self) -> float:
        """Further entries for its standard error."""

    def setup_cost(self, target: Target) -> float:
        """Array entries before the first set."""
        return 0.0

    def expected_cost(self, size: int, target: Target) -> float:
        """Array entries for one set. Few sets flip the sign, so "both" needs few variances."""
        if target.needs_se and not self._plain_errors:
            return self.update_cost(size) if target.implied else np.inf
        share = 0.1 if target.implied else 1.0
        return self.update_cost(size) + (share * self.variance_cost() if target.needs_se else 0)

    @abstractmethod
    def _update(self, sets: Ints) -> U: ...

    @abstractmethod
    def _sandwich(self, update: U, slack: Floats) -> list[Interval]:
        """Bounds on each uncorrected term, if the scores are within `slack` in length."""

    def margins(self, sets: Ints, target: IntervalTarget) -> Floats:
        """One bound for each column of `sets`; −∞ where nothing is known."""
        with np.errstate(all="ignore"):
            update = self._update(sets)
            self.work += sets.shape[1] * self.update_cost(len(sets))
            error = self._axes.precision * update.growth**2
            slack = np.where(error < _WORST_ERROR, error, np.inf) * self._scale
            margins = target.distance(self._full.estimate + update.shift) - slack
            if not target.needs_se:
                return np.where(np.isnan(margins), -np.inf, margins)

            distances = margins.copy()
            # A set that leaves the estimate on the wrong side cannot gain significance.
            open_ = np.flatnonzero((margins < 0) | isinstance(target, LoseSignificance))
            if not self._plain_errors:
                margins[open_], open_ = -np.inf, open_[:0]
            for bounds in self._variance_stages():
                if len(open_):
                    part = update.take(open_) if len(open_) < len(margins) else update
                    terms = np.array(bounds(part, slack[open_]))
                    margins[open_] = self._corrected(part.sets, distances[open_], terms, target)
                    open_ = open_[margins[open_] < 0]
        return np.where(np.isnan(margins), -np.inf, margins)

    @cached_property
    def _corrections(self) -> Corrections:
        factors = self._axes.model.factors
        return Corrections(self._model, self._units, factors[0] if factors else None)

    def _variance_stages(self) -> list[Callable[[U, Floats], list[Interval]]]:
        """Ever tighter bounds on the variance's terms, each for the sets that the last left."""
        return [self._variance]

    def _variance(self, update: U, slack: Floats) -> list[Interval]:
        self.work += len(slack) * self.variance_cost()
        if not self._model.covariance.classical:
            return self._sandwich(update, slack)
        error = slack / self._scale
        low = np.maximum(update.squares - error * self._squares, 0) * (1 - error)
        high = (update.squares + error * self._squares) * (1 + error)
        return [(low * update.bread, high * update.bread)]

    def _corrected(
        self, sets: Ints, distances: Floats, terms: Floats, target: IntervalTarget
    ) -> Floats:
        """The margins. The corrections' extremes clear most sets without their exact values."""
        corrections, margins = self._corrections, np.full(len(distances), -np.inf)
        if ends := corrections.extremes(sets, target.critical):
            margins = target.least_margin(distances, *_half_widths(terms, *ends))
        doubtful = np.flatnonzero(~(margins >= 0))
        if len(doubtful):
            before = corrections.work
            exact = corrections.of(sets[:, doubtful], target.critical)
            self.work += corrections.work - before
            widths = _half_widths(terms[..., doubtful], exact, exact)
            margins[doubtful] = target.least_margin(distances[doubtful], *widths)
        return margins


def _half_widths(terms: Floats, *corrections: Floats) -> Iterator[Floats]:
    """The interval's least and greatest half-width, each under its own corrections."""
    for end, (critical, *factors) in enumerate(corrections):
        variance = sum(
            factor * (term[end] if added else -term[1 - end])
            for factor, term, added in zip(factors, terms, (True, True, False), strict=False)
        )
        yield critical * np.sqrt(np.maximum(variance, 0))


def batch_size(cost: float, most: int = 8192) -> int:
    """How many sets to screen at once, if each costs so many array entries."""
    return int(np.clip(_BATCH_WORK / cost, 1, most))


def around(squares: Floats, slack: Floats) -> Interval:
    """Bounds on the squared length of a vector within `slack` of one with this squared length."""
    length = np.sqrt(np.maximum(squares, 0))
    return np.maximum(length - slack, 0) ** 2, (length + slack) ** 2


def squared_sums(scores: Floats, clusters: Partition) -> Floats:
    """For each column, the sum of the clusters' squared totals."""
    sums = clusters.sums(scores)
    return dot(sums, sums)
