"""Tunes the fine bound: one choice changes at a time, and the sweep that clears most is kept.

Every sweep is a proof by itself, so these choices cannot make a bound wrong.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from zamrobust.arrays import NO_ROWS, Ints
from zamrobust.bounds.check.sign.cells import Cells
from zamrobust.bounds.check.sign.controls import UnprovableError
from zamrobust.bounds.check.sign.covariance import Geometry, PartialCovariance
from zamrobust.bounds.check.sign.crowding import crowding_cost
from zamrobust.bounds.find.sign.fine import FineProof
from zamrobust.bounds.find.sign.slicing import SlicedProof
from zamrobust.bounds.find.sign.sweep import Sweep
from zamrobust.bounds.find.sign.whitening import hidden_dummies

_GEOMETRY_ROUNDS = 2
_BALANCE_STEP, _COUNT_STEP = 1.2, 1.25
_QUICK, _ROUGH, _CLOSE, _FINAL = 0.25, 0.12, 0.03, 0.003
_LAST_STEPS = (1 / 1.09, 1.09, 1 / 1.3, 1 / 1.6, 1.3)
_NEAR_CAP = 0.88
_MANY_CONTROLS = 8
_HIDDEN_SACRIFICE = 0.03
_FEW_ROUNDS = (9, 60)  # enough to set up a second sweep, and too few to run both
_OUTRUN = 1.24
_LIKELY = 0.8  # about the share of its range that a sweep clears, where stiffness binds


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
    """`crowding` is the allowance for Lemma 8."""

    def __init__(
        self,
        covariance: PartialCovariance,
        fine: FineProof,
        proved: int,
        most: int,
        groups: Ints | None,
        crowding: float,
    ) -> None:
        self.proved, self._crowding = proved, crowding
        self._covariance, self._fine, self._most, self._groups = covariance, fine, most, groups
        # Rare dummies will become cells, and cost no column.
        rare = sum(len(rows) <= most for rows in covariance.controls.dummies.sets)
        self._shape = (
            len(covariance.exact.residuals),
            max(covariance.exact.slopes.shape[1] - rare, 1),
        )
        self._best: tuple[_Choice, Sweep] | None = None
        # The proofs seldom pass one deletion for each control's share of the units.
        units = self._shape[0] if groups is None else 1.8 * (groups.max() + 1)
        self.guess = int(max(min(0.9 * most, 0.5 * units / self._shape[1]), proved, 1))

    @property
    def open(self) -> bool:
        return self.proved < self._most and self._fine.affords(*self._shape)

    def choose_cells(self, geometries: Iterable[Geometry], thorough: bool) -> None:
        """Rounds go only to cells under which a count near the guess is possible, if any are."""
        precision, reserve = _ROUGH if thorough else _QUICK, None
        for geometry in geometries:
            split = geometry.span is not self._covariance.exact.span
            self._fine.charge(_GEOMETRY_ROUNDS * split, geometry)
            choice = _Choice(geometry, self.first_balance(geometry), self.guess)
            sweep = self._sweep(choice)
            if sweep and sweep.most < self._most:
                choice, sweep = self._further_reaching(choice, sweep)
            if sweep and 2 * sweep.most >= self.guess:
                self._compete(choice, sweep, precision)
                if not thorough and self.proved >= _OUTRUN * choice.guess:
                    # A certificate reaches only a quarter past the count that it was fitted to.
                    self._run(sweep, _CLOSE)
                capped = _NEAR_CAP * sweep.most <= self.proved < _NEAR_CAP**2 * self._most
                if not (thorough or capped or 2 * self.proved < self.guess):
                    return
            elif sweep and (reserve is None or sweep.most > reserve[1].most):
                reserve = (choice, sweep)
            if not self.open:
                break
        if reserve:
            self._compete(*reserve, precision)

    def _further_reaching(self, choice: _Choice, sweep: Sweep) -> tuple[_Choice, Sweep]:
        """Without the rounds to run both, take the sweep with Lemma 8 if it can go further."""
        geometry, (least, most) = choice.geometry, _FEW_ROUNDS
        continuous = 2 * len(self._covariance.controls.dummies.sets) < geometry.span.shape[1]
        if (
            continuous
            and least < self._fine.rounds_left(geometry) < most
            and self._can_crowd(geometry)
        ):
            crowded = replace(choice, guess=min(2 * choice.guess, self._most), crowded=True)
            other, likely = self._sweep(crowded), int(_LIKELY * sweep.most)
            if other and other.most > sweep.most and other.strain(likely) < sweep.strain(likely):
                return crowded, other
        return choice, sweep

    def _can_crowd(self, geometry: Geometry) -> bool:
        rows, width = geometry.span.shape
        affordable = crowding_cost(rows, width) <= self._crowding
        return self._groups is None and width >= _MANY_CONTROLS and affordable

    def first_balance(self, geometry: Geometry) -> float:
        """Small deletions of rows favour the natural balance, and large ones a balance near 1."""
        load = self.guess * self._shape[1] / self._shape[0] if self._groups is None else 0.15
        return float(geometry.natural_balance(self._groups) ** max(1.3 - 2 * load, 0.3))

    def improve(self) -> None:
        if self._best is None:
            return
        if self._groups is None:
            while self._stiffness_binds and self._attempt(self._with_hidden_cells, _ROUGH):
                pass
            choice = self._best[0]
            if self._stiffness_binds and self._can_crowd(choice.geometry) and not choice.crowded:
                self._attempt(
                    lambda best: replace(best, guess=2 * best.guess, crowded=True), _ROUGH
                )
        if self._covariance.has_balance and self.proved != self._best[1].most:
            self._walk(_rebalanced, _BALANCE_STEP)
        if not self._best[0].crowded:
            self._walk(_recounted, _COUNT_STEP)
        self._run(self._best[1], _FINAL)
        if self._groups is None:
            if _NEAR_CAP * self._best[1].most <= self.proved:
                self._attempt(self._with_hidden_cells, _FINAL)
            self._slice(self._best[0])
        # The rest of the budget goes to balances that the walk stepped over or stopped short of.
        for factor in _LAST_STEPS * self._covariance.has_balance:
            self._attempt(partial(_rebalanced, factor=factor), _FINAL)

    @property
    def _stiffness_binds(self) -> bool:
        assert self._best
        return self._best[1].most < min(self._most, 1.6 * self.proved + 2)

    def _with_hidden_cells(self, best: _Choice) -> _Choice:
        covariance, cells = self._covariance, best.geometry.cells
        self._fine.charge(2 * _GEOMETRY_ROUNDS, best.geometry)
        guess = max(best.guess, int(_COUNT_STEP * self.proved))
        codes = covariance.controls.dummies.refine(
            cells.codes,
            NO_ROWS,
            largest=np.inf,
            spare=covariance.spare(_HIDDEN_SACRIFICE),
            among=hidden_dummies(best.geometry, guess),
        )
        if np.array_equal(codes, cells.codes):
            raise UnprovableError
        geometry = covariance.geometry(Cells.of(codes, covariance.controls.root_weights))
        return _Choice(geometry, geometry.natural_balance() ** 0.75, max(best.guess, self.proved))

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
            most = min(self._most, 8 * self.proved // 5 + 2)
            guess = max(choice.guess, min(self.proved, most))
            sliced = SlicedProof(choice.geometry.relax(choice.balance), self._fine, guess)
            self.proved = sliced.count(self.proved, most)

    def _attempt(self, change: Callable[[_Choice], _Choice], precision: float) -> bool:
        """Whether this change to the best choice improves on it."""
        assert self._best
        self._run(self._best[1], precision)
        with suppress(UnprovableError):
            if self.open and (sweep := self._sweep(choice := change(self._best[0]))):
                return self._compete(choice, sweep, precision)
        return False

    def _sweep(self, choice: _Choice) -> Sweep | None:
        with suppress(UnprovableError):
            relaxation = choice.geometry.relax(choice.balance)
            # The bound on a shared cell worsens with the most groups that it must allow for.
            most = self._most if self._groups is None else min(self._most, 2 * choice.guess)
            return self._fine.sweep(relaxation, choice.guess, most, choice.crowded)
        return None

    def _compete(self, choice: _Choice, sweep: Sweep, precision: float) -> bool:
        rival = self._best[1].cleared if self._best else 0.0
        better = self._run(sweep, precision, rival) > rival
        if better:
            self._best = (choice, sweep)
        return better

    def _run(self, sweep: Sweep, precision: float, rival: float = 0.0) -> float:
        if self.proved < self._most:
            self.proved = max(self.proved, sweep.run(precision, rival))
        return sweep.cleared
