"""Tunes the fine bound: one choice changes at a time, and the sweep that clears most is kept."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from zamrobust.bounds.budget import CROWDING
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import Proved, UnprovableError
from zamrobust.bounds.check.sign.claims import conclusion
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance
from zamrobust.bounds.check.sign.instruments import Explained
from zamrobust.bounds.find.best_bound import BestBound
from zamrobust.bounds.find.sign.fine import FineSearch
from zamrobust.bounds.find.sign.slicing import sliced_proof
from zamrobust.bounds.find.sign.sweep import Sweep

_GEOMETRY_ROUNDS = 2
_WIDEST_BALANCE = 10.0
_BALANCE_STEP, _COUNT_STEP = 1.2, 1.25
# Precisions to which sweeps are run, as shares of their count.
_QUICK, _ROUGH, _CLOSE, _FINAL = 0.25, 0.12, 0.03, 0.003
# A sweep that clears this share of its range is held down by its cells, and not by its tuning.
_NEAR_CAP = 0.88
# The crowding lemma gains nothing with fewer controls.
_MANY_CONTROLS = 8
# A sphere bound reaches only a quarter past the count that it was fitted to.
_OUTRUN = 1.24
# A sweep within this part of a unit of its cap is finished, since that may make the bound exact.
_ALMOST = 0.25


def natural_balance(covariance: PartialCovariance, geometry: Geometry, most: int) -> float:
    """The t at which the two columns can move the controls' slopes about equally far."""
    units, loading = geometry.units, geometry.cells.loading
    columns = covariance.mixture.T @ geometry.residuals.T
    if units.groups is None:
        moves = np.abs(columns, out=columns)
        moves *= np.sqrt(geometry.leverage + loading**2)
    else:
        moves = np.hypot(
            [units.lengths(column, geometry.basis) for column in columns],
            [units.sums(column * loading) for column in columns],
        )
    first, second = (top_sums(move, most // 2 + 1)[-1] for move in moves)
    balance = np.sqrt(second / first) if first > 0 else 1.0
    return float(np.clip(balance, 1 / _WIDEST_BALANCE, _WIDEST_BALANCE))


@dataclass(frozen=True)
class _Choice:
    geometry: Geometry
    balance: float
    guess: int
    crowded: bool = False


def _rebalanced(choice: _Choice, factor: float) -> _Choice:
    return replace(choice, balance=choice.balance / factor)


def _recounted(choice: _Choice, factor: float) -> _Choice:
    return replace(choice, guess=int(choice.guess * factor) + 1)


class Climb:
    """Raises `best` towards `most` units, by proofs of a `covariance` that implies its claim."""

    def __init__(
        self, covariance: PartialCovariance, fine: FineSearch, best: BestBound, most: int
    ) -> None:
        self._covariance, self._fine, self._best, self._most = covariance, fine, best, most
        units, (rows, width) = covariance.exact.units, covariance.exact.span.shape
        self._by_rows = units.groups is None
        # Rare dummies will become cells, and cost no column.
        rare = sum(len(dummy) <= most for dummy in covariance.controls.dummies)
        self._shape = rows, max(width - rare, 1)
        self._leader: tuple[_Choice, Sweep] | None = None
        # The proofs seldom pass one deletion for each control's share of the units.
        reach = (0.5 if self._by_rows else 0.9) * units.count / self._shape[1]
        self.guess = int(max(min(0.9 * most, reach), best.count, 1))

    @property
    def open(self) -> bool:
        return self._best.count < self._most and self._fine.affords(*self._shape)

    def first_balance(self, geometry: Geometry) -> float:
        """Small deletions of rows favour the natural balance, and large ones a balance near 1."""
        load = self.guess * self._shape[1] / self._shape[0] if self._by_rows else 0.15
        natural = natural_balance(self._covariance, geometry, self._most)
        return float(natural ** max(1.3 - 2 * load, 0.3))

    def choose_cells(self, geometries: Iterable[Geometry], thorough: bool) -> None:
        """Rounds go only to cells under which a count near the guess is possible, if any are."""
        precision, fallback, best = _ROUGH if thorough else _QUICK, None, self._best
        for geometry in geometries:
            self._fine.charge(_GEOMETRY_ROUNDS * (geometry.refines is not None), geometry)
            choice = _Choice(geometry, self.first_balance(geometry), self.guess)
            sweep = self._sweep(choice)
            if sweep and 2 * sweep.most >= self.guess:
                self._compete(choice, sweep, precision)
                if sweep.cleared > self._most - _ALMOST:
                    self._run(sweep, 0)
                elif not thorough and best.count >= _OUTRUN * choice.guess:
                    self._run(sweep, _CLOSE)
                capped = _NEAR_CAP * sweep.most <= best.count < _NEAR_CAP**2 * self._most
                if not (thorough or capped or 2 * best.count < self.guess):
                    return
            elif sweep and (fallback is None or sweep.most > fallback[1].most):
                fallback = (choice, sweep)
            if not self.open:
                break
        if fallback:
            self._compete(*fallback, precision)

    def improve(self) -> None:
        """Spend the rest of the rounds on crowding, the balance, the coordinates and slices."""
        if self._leader is None:
            return
        if self._can_crowd(*self._leader):
            self._attempt(lambda best: replace(best, guess=2 * best.guess, crowded=True), _ROUGH)
        if not isinstance(self._covariance, Explained) and self._best.count != self._leader[1].most:
            self._walk(_rebalanced, _BALANCE_STEP)
        if not self._leader[0].crowded:
            self._walk(_recounted, _COUNT_STEP)
        self._run(self._leader[1], _FINAL)
        if self._by_rows:
            self._slice(self._leader[0])

    def _can_crowd(self, choice: _Choice, sweep: Sweep) -> bool:
        """Whether the least eigenvalue holds the count down, and fourth moments are affordable."""
        rows, width = choice.geometry.span.shape
        pairs = width * (width + 1) / 2
        return (
            self._by_rows
            and sweep.most < min(self._most, 1.6 * self._best.count + 2)
            and width >= _MANY_CONTROLS
            and pairs**2 * (rows / 2 + 2 * pairs) <= CROWDING.certified
        )

    def _walk(self, step: Callable[..., _Choice], factor: float) -> None:
        """Step one way for as long as it helps, or else the other way."""
        for by in (factor, 1 / factor):
            steps = 0
            while self._attempt(partial(step, factor=by), _CLOSE):
                steps += 1
            if steps:
                return

    def _slice(self, choice: _Choice) -> None:
        if self.open and choice.geometry.span.shape[1] > 0:
            known = self._best.count
            most = min(self._most, 8 * known // 5 + 2)
            relaxation = self._covariance.relax(choice.geometry, choice.balance)
            guess = max(choice.guess, min(known, most))
            self._keep(sliced_proof(relaxation, self._fine, guess, known, most))

    def _attempt(self, change: Callable[[_Choice], _Choice], precision: float) -> bool:
        """Whether this change to the leading choice improves on it."""
        assert self._leader
        self._run(self._leader[1], precision)
        if self.open and (sweep := self._sweep(choice := change(self._leader[0]))):
            return self._compete(choice, sweep, precision)
        return False

    def _sweep(self, choice: _Choice) -> Sweep | None:
        with suppress(UnprovableError):
            relaxation = self._covariance.relax(choice.geometry, choice.balance)
            # The bound on a shared cell worsens with the most groups that it must allow for.
            most = self._most if self._by_rows else min(self._most, 2 * choice.guess)
            return self._fine.sweep(relaxation, choice.guess, most, choice.crowded)
        return None

    def _compete(self, choice: _Choice, sweep: Sweep, precision: float) -> bool:
        rival = self._leader[1].cleared if self._leader else 0.0
        better = self._run(sweep, precision, rival) > rival
        if better:
            self._leader = (choice, sweep)
        return better

    def _run(self, sweep: Sweep, precision: float, rival: float = 0.0) -> float:
        if self._best.count < self._most and sweep.run(precision, rival) > self._best.count:
            self._keep(sweep.proof())
        return sweep.cleared

    def _keep(self, proved: Proved | None) -> None:
        self._best.keep(proved and conclusion(proved, self._best.claim))
