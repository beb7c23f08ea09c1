"""A likelihood's standard error, bounded over every deletion and shift (Lemmas 6 to 9)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from zamrobust.arrays import Bools, Floats, Ints
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.convex.deletions import Deletions
from zamrobust.bounds.convex.families import ceilings, rates
from zamrobust.bounds.convex.frame import Rounded, ShiftFrame
from zamrobust.bounds.convex.goals import UNKNOWN, Range
from zamrobust.bounds.convex.information import Information, Weights
from zamrobust.bounds.convex.meat import Meat
from zamrobust.bounds.convex.smooth import TRUSTED, LikelihoodLoss, excess_growth
from zamrobust.bounds.convex.terms import in_blocks, precision
from zamrobust.models.glm.families import Binomial
from zamrobust.models.glm.model import Classical

_LOOSEST = (1.0, 0.0, 3.0)


@dataclass(frozen=True, eq=False)
class Errors:
    """How the interval's half-width is computed.

    `multipliers(count, rows)` bounds the critical value times the root of the small-sample factor,
    when `count` units are deleted and any of those rows may be separated. With `classical`, the
    `loads` weigh each row's squared Pearson residual. Otherwise they multiply each row's score in a
    sandwich, whose `clusters` are coded from zero.
    """

    multipliers: Callable[[int, Bools], Range]
    loads: Floats
    classical: Classical | None = None
    clusters: Ints | None = None


class Neighbourhood(Protocol):
    """An anchor, and a radius in its frame."""

    index: Rounded
    blur: Floats
    score: Floats
    frame: ShiftFrame
    radius: float
    deletions: Deletions


class NearbyFits:
    """The fits after up to `count` deletions, given that each is within `radius` of the anchor.

    `controls` has the anchor's cells.
    """

    def __init__(
        self,
        loss: LikelihoodLoss,
        fit: Neighbourhood,
        regressor: Rounded,
        controls: ShiftFrame,
        count: int,
    ) -> None:
        self._loss, self._fit, self._regressor, self._controls = loss, fit, regressor, controls
        radius = fit.radius
        self._radius, self._count = radius, count
        self._in_cell = fit.frame.cells.codes > 0
        self._blur = fit.blur + radius * fit.frame.error
        self._reach = radius * fit.frame.lengths + self._blur

    def half_width(self, errors: Errors) -> Range:
        try:
            if errors.classical:
                low, high = self._classical(errors.classical, errors.loads)
            else:
                low, high = self._sandwich(errors.loads, errors.clusters)
        except UnprovableError:
            return UNKNOWN
        least, most = errors.multipliers(self._count, self._in_cell)
        low, high = low * least, high * most
        return Range(low if 0 < low < np.inf else 0.0, high if high > 0 else np.inf)

    def _weights(self, observed: bool) -> tuple[Weights, Floats]:
        """Lemma 6, and the most that a row's mean information differs from its first."""
        *weights, mean_change = in_blocks(partial(self._weights_of, observed), len(self._reach))
        return Weights(*weights), mean_change

    def _weights_of(self, observed: bool, rows: slice) -> list[Floats]:
        loss, index, reach = self._loss.take(rows), self._fit.index.values[rows], self._reach[rows]
        terms = loss.family.terms(loss.outcome, index)
        base, slope = (loss.weights * part for part in (terms[1:3] if observed else terms[3:]))
        least, most = rates(
            loss.family, loss.outcome, index - reach, index + reach, observed=observed
        )
        rate = np.maximum(np.abs(least), np.abs(most))
        span = rate * reach
        noise = precision(0) * (base + np.abs(self._fit.score[rows]))
        high = np.where(span < TRUSTED, base * np.exp(span) + noise, np.inf)
        high = np.minimum(high, ceilings(loss.family).information * loss.weights)
        low = (base * np.exp(-span) - noise).clip(0)
        # These bound |w(u) − w(0)| / |u|, and then the same without the tangent.
        steepest = ceilings(loss.family).slope * loss.weights if observed else np.inf
        bend = np.where(span < TRUSTED, base * rate * span * excess_growth(span), np.inf)
        change = np.minimum(base * rate + bend, steepest)
        drift = np.maximum(base * most - slope, slope - base * least) + bend
        tame = drift < change
        slope, drift = np.where(tame, slope, 0), np.where(tame, drift, change)
        slack = (np.abs(slope) + drift) * self._blur[rows] + noise
        mean_change = np.minimum(change * reach / 2 + noise, np.maximum(high - base, base - low))
        parts = [base, slope, drift, slack, low, high, mean_change]
        for part in parts:
            part[self._in_cell[rows]] = 0
        return parts

    def _information(self, weights: Weights) -> Information:
        fit = self._fit
        known = (fit.frame, self._radius, fit.deletions, self._count)
        return Information(weights, self._regressor, self._controls, *known)

    @cached_property
    def _cell_limits(self) -> tuple[Floats, Floats]:
        """Lemma 9: each cell's mass, and the range of a in it."""
        controls, (a, error) = self._controls, self._regressor
        mass = np.where(controls.exact, self._loss.masses(controls.cells), np.inf)
        return mass, controls.highest_in_cells(a + error) + controls.highest_in_cells(error - a)

    def _cell_information(self) -> float:
        """The most that the cells' rows add to I."""
        if not self._in_cell.any():
            return 0.0
        mass, spread = self._cell_limits
        a, error = self._regressor
        most = (
            ceilings(self._loss.family).information * self._loss.weights * (np.abs(a) + error) ** 2
        )
        return float(np.fmin(mass * spread**2 / 4, self._controls.cells.sums(most)[1:]).sum())

    def _classical(self, kind: Classical, loads: Floats) -> Range:
        weights, _ = self._weights(kind.observed)
        # Less weight can only lower I, so a row that could move far may be given its least.
        loose = weights.drift * self._reach / (weights.base - weights.low)
        least = max(
            self._information(weights.replaced(~(loose < most), Weights.fixed(weights.low))).low
            for most in _LOOSEST[: 1 + 2 * self._fit.deletions.effort.thorough]
        )
        most = self._information(weights).high + self._cell_information()
        low, high = self._dispersion(kind, loads)
        return Range(np.sqrt(low / most), np.sqrt(high / least) if least > 0 else np.inf)

    def _dispersion(self, kind: Classical, loads: Floats) -> Range:
        """Before it is divided by the degrees of freedom."""
        if not isinstance(kind.dispersion, str):
            return Range(kind.dispersion, kind.dispersion)
        loss, index = self._loss, self._fit.index.values

        def misfit(shift: Floats) -> tuple[Floats, Floats]:
            terms = loss.family.terms(loss.outcome, index + shift)
            if kind.dispersion == "deviance":
                return loss.weights * loss.family.deviance(loss.outcome, index + shift), terms.score
            return loads * terms.score**2 / terms.expected, terms.score

        # Each row's misfit falls until its score is zero, and then rises.
        (left, before), (right, after) = misfit(-self._reach), misfit(self._reach)
        apart = (before * after > 0) & ~self._in_cell
        least = np.where(apart, np.nan_to_num(np.minimum(left, right), posinf=0), 0)
        most = np.where(self._in_cell, np.inf, np.maximum(left, right))
        if kind.dispersion == "deviance":
            most = np.maximum(misfit(-self._blur)[0], misfit(self._blur)[0])
        low = least.sum() - self._fit.deletions.top(least, self._count)
        return Range(max(low, 0), float(most.sum()))

    def _sandwich(self, loads: Floats, clusters: Ints | None) -> Range:
        fit, (a, error), (mass, spread) = self._fit, self._regressor, self._cell_limits
        weights, mean_change = self._weights(observed=True)
        information = self._information(weights)
        if not (information.low > 0 and np.isfinite(mass).all()):
            return UNKNOWN
        # The bound on |v|, and then on what the cells' rows can add to the meat.
        controls = information.controls
        longest = controls.highest_in_cells(controls.reach(1))
        turn = information.pull + mass @ (spread * longest) / 2
        leverage = (spread + 2 * turn * longest) * loads[self._in_cell].max(initial=0)
        binary = isinstance(self._loss.family, Binomial)
        single = np.minimum(mass, self._loss.weights.max()) if binary else mass
        stray = (
            2 * mass @ leverage
            if clusters is not None
            else np.sqrt(2 * mass * single @ leverage**2)
        )

        loads = np.where(self._in_cell, 0, loads)
        score, slope, change = loads * fit.score, loads * weights.base, loads * mean_change
        # What is not linear in v and δ is at most bend·|z′δ| + rest.
        doubt = error + precision(len(a)) * np.abs(a) + turn * controls.error
        bend = np.abs(a) * change + (doubt + turn * controls.lengths) * (slope + change)
        rest = doubt * np.abs(score) + (bend + np.abs(a) * slope) * self._blur
        linear = [(turn * score, controls), (self._radius * a * slope, fit.frame)]
        meat = Meat(
            a * score, linear, (self._radius * bend, fit.frame), rest, clusters, fit.deletions
        )
        low, high = meat.lengths(self._count)
        most = information.high + self._cell_information()
        return Range((low - stray) / most, (high + stray) / information.low)
