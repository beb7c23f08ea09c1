"""How many deletions leave Σφ positive, for every δ on a sphere or in a ball (Theorem 1).

Any parabolas and any toll give a valid count. They are tuned in a game, as for least squares: the
parabolas answer a distribution of δ, and the distribution answers the parabolas.
"""

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.eigenvalues import largest_by_part
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.sphere import Quadratic, peak
from zamrobust.bounds.convex.deletions import Deletions
from zamrobust.bounds.convex.frame import ShiftFrame
from zamrobust.bounds.convex.states import States, widened
from zamrobust.bounds.convex.terms import STATES, Parabola, RowTerms, in_blocks, precision
from zamrobust.bounds.find.worst_shifts import WorstShifts, fit_parabolas, quadratic_forms
from zamrobust.models.qr import row_squares, weighted_gram

_DAMPING = 0.5
_FEW_IN_CELLS = 0.35
_TYPICAL_SIZE = 1e7
_FLATTEST, _CENTRING, _SHAPING = 0.1, 0.6, 0.22
_TOLL_TRIES = 3
_MOST_RAISES = 20
_TOLL_STEPS = (1.4, 1 / 1.4, 1.12, 1 / 1.12)


class PositiveSum:
    """That Σφ > 0 over the kept rows for |δ| = radius, or with `inside` for |δ| ≤ radius.

    `blur` bounds the rounding error of each row's index.
    """

    def __init__(
        self,
        frame: ShiftFrame,
        deletions: Deletions,
        terms: RowTerms,
        radius: float,
        blur: Floats,
        *,
        inside: bool,
    ) -> None:
        self._frame, self._deletions, self._terms = frame, deletions, terms
        self._radius = radius
        self._blur, reach = blur + radius * frame.error, radius * frame.lengths
        central = Parabola(
            *in_blocks(
                lambda at: widened(terms.take(at), 0.0, reach[at], self._blur[at]), len(reach)
            )
        )
        in_cell = frame.cells.codes > 0
        if in_cell.mean() < _FEW_IN_CELLS:
            # Any parabola serves in a cell. Its states could not keep this curvature.
            central = central._replace(curvature=np.where(in_cell, 0, central.curvature))
        self._central = central
        # A ball is the shadow of a sphere with one more coordinate.
        self._spare = int(inside or not frame.rows.shape[1])
        self._size = float(central.size(reach).sum())
        self._whole = self._excess = self._quadratic(frame.rows, central)
        """The sum of all rows' parabolas, and the best certificate, in δ / radius."""
        self._axes, self._reach, self._gain = frame.rows, reach, central
        if deletions.groups is not None:
            pulls = deletions.sums(central.slope[:, None] * frame.rows)
            lengths = np.sqrt(row_squares(pulls))
            bent = frame.rows * np.sqrt(np.nan_to_num(central.curvature).clip(0))[:, None]
            bends = radius**2 * largest_by_part(deletions.groups, bent)[1:]
            self._axes = pulls / np.where(lengths > 0, lengths, 1)[:, None]
            self._reach = np.full(len(lengths), radius)
            self._gain = Parabola(deletions.sums(central.constant) + bends, lengths, 0 * lengths)

    def _quadratic(self, axes: Floats, parabolas: Parabola) -> Quadratic:
        """The parabolas' sum, as a function of δ / radius."""
        width = axes.shape[1]
        matrix, vector = np.zeros((width + self._spare,) * 2), np.zeros(width + self._spare)
        matrix[:width, :width] = self._radius**2 * weighted_gram(axes, parabolas.curvature)
        vector[:width] = self._radius * (parabolas.slope @ axes) / 2
        return Quadratic(matrix, vector, float(parabolas.constant.sum()))

    def count(self, guess: float) -> float:
        """The claim holds for every deletion of fewer units than this. `guess` steers the proof."""
        deletions, gain, reach, whole = self._deletions, self._gain, self._reach, self._whole
        rows, width = self._frame.rows.shape
        in_cells = rows - int(self._frame.cells.sizes[0])
        passes = 1 + deletions.effort.rounds + (in_cells and 3 + STATES / 2 * in_cells / rows)
        size = rows * (400 + width**2) / _TYPICAL_SIZE if deletions.effort.thorough else 1
        deletions.work.spend(passes * deletions.pass_cost * max(size, 1) ** (1 / 3))
        if not np.isfinite(self._size):
            return 0.0
        worth = gain.constant + peak(gain.curvature, gain.slope, reach)
        guess = float(np.clip(guess, 1, min(deletions.most + 1, len(worth))))
        toll = self._first_toll(worth, guess)
        states = self._states(toll * len(worth) / rows) if in_cells else None
        least = 0.0
        if states is not None:
            # The cells must not find more than the whole count worth deleting.
            least, likely = toll / 2, 0.7 * gain.constant + 0.3 * worth
            for _ in range(_MOST_RAISES):
                if states.gain(likely - least)[1] <= 0.7 * guess:
                    break
                least *= 1.4
        centre, spread = np.zeros(len(whole.vector)), np.eye(len(whole.vector)) / len(whole.vector)
        slope, curvature, best = np.zeros(len(worth)), np.zeros(len(worth)), 0.0
        for played in range(deletions.effort.rounds):
            if played == 1 and best < 0.3 * guess:
                # The first parabolas were for far too many deletions. Try none at all.
                slope, curvature = 0 * slope, 0 * slope
                plain, values = self._certificate(worth, slope, curvature)
                best = max(
                    best, self._affordable(-plain.maximum(), values, states, worth.max() / 2)
                )
                guess = max(1.3 * best, 0.2 * guess, 1)
                toll = max(toll, self._first_toll(worth, guess))
            toll, *shapes = self._answer(
                worth, centre[:width], spread[:width, :width], max(toll, least), guess, least
            )
            share = _DAMPING if curvature.any() else 1.0
            slope, curvature = (
                old + share * (new - old)
                for old, new in zip((slope, curvature), shapes, strict=True)
            )
            excess, values = self._certificate(worth, slope, curvature)
            highest = excess.maximum()
            count = self._affordable(-highest, values, states, toll)
            if count >= best:
                best, self._excess = count, excess
            if (
                best > deletions.most
                or not np.isfinite(highest)
                or played + 1 == deletions.effort.rounds
            ):
                break
            guess = min(max(best, 0.7 * guess, 1), deletions.most + 1, len(worth))
            gap = highest - WorstShifts(centre, spread).expectation(excess)
            worst = WorstShifts.of(excess, gap / len(centre))
            towards, scatter = worst.centre, worst.spread
            move = towards - centre
            centre = centre + _DAMPING * move
            spread = _DAMPING * scatter + (1 - _DAMPING) * (
                spread + _DAMPING * np.outer(move, move)
            )
        return best

    def level_set(self) -> tuple[Floats, Floats]:
        """A centre and axes that are nearer to those of the best certificate's level sets."""
        width = len(self._whole.vector)
        typical = np.trace(self._whole.matrix) / width
        if self._excess is self._whole or not (
            np.isfinite(self._excess.matrix).all() and typical > 0
        ):
            return np.zeros(width), np.eye(width)
        values, vectors = np.linalg.eigh(-self._excess.matrix)
        values = values.clip(_FLATTEST * typical)
        centre = vectors @ (self._excess.vector @ vectors / values)
        centre *= _CENTRING * self._radius / max(1, 2 * float(np.linalg.norm(centre)))
        return centre, vectors * (values / values.min()) ** -_SHAPING

    def _first_toll(self, worth: Floats, guess: float) -> float:
        marginal = float(np.partition(worth, -int(guess))[-int(guess)])
        return max(0.7 * marginal, 1e-9 * self._size / len(worth))

    def _states(self, toll: float) -> States:
        units, known = self._deletions.codes, (self._radius, self._blur, toll)
        return States(self._frame, units, self._terms, self._central, *known)

    def _answer(
        self, worth: Floats, centre: Floats, spread: Floats, toll: float, guess: float, least: float
    ) -> tuple[float, Floats, Floats]:
        """A toll at which about `guess` units are worth deleting, and the parabolas for it."""
        for attempt in range(_TOLL_TRIES):
            active = np.flatnonzero((worth > toll) & (self._reach > 0))
            slope, curvature = np.zeros(len(worth)), np.zeros(len(worth))
            if not len(active):
                toll /= 2
                continue
            constant, rise, bend = (part[active] for part in self._gain)
            axes, reach = self._axes[active], self._reach[active]
            scale = np.maximum(bend, 0.01 * (np.abs(rise) + toll / reach) / reach)
            mean = self._radius * (axes @ centre)
            variance = self._radius**2 * quadratic_forms(axes, spread)
            shapes = fit_parabolas((constant - toll) / scale, rise / scale, reach, mean, variance)
            slope[active], curvature[active] = scale * shapes.slope, scale * shapes.curvature
            ratio = (shapes.chance.sum() + 0.01) / guess
            if abs(ratio - 1) < 0.1 or (ratio < 1 and toll <= least):
                break
            toll = max(toll * np.clip(ratio, 0.2, 5) ** (0.4 - 0.1 * attempt), least)
        return toll, slope, curvature

    def _certificate(
        self, worth: Floats, slope: Floats, curvature: Floats
    ) -> tuple[Quadratic, Floats]:
        """A quadratic in δ and a value for each deleted unit, which together exceed −Σφ."""
        active = np.flatnonzero((slope != 0) | (curvature != 0))
        slope, curvature, reach = slope[active], curvature[active], self._reach[active]
        constant, rise, bend = (part[active] for part in self._gain)
        shapes = Parabola(peak(-curvature, -slope, reach), slope, curvature)
        values = worth.copy()
        values[active] = constant + peak(bend - curvature, rise - slope, reach) - shapes.constant
        added, whole = self._quadratic(self._axes[active], shapes), self._whole
        margin = 4 * precision(self._frame.rows.size) * (self._size + shapes.size(reach).sum())
        constant_term = added.constant - whole.constant + float(margin)
        return Quadratic(
            added.matrix - whole.matrix, added.vector - whole.vector, constant_term
        ), values

    def _affordable(
        self, slack: float, values: Floats, states: States | None, toll: float
    ) -> float:
        """The number of deletions below which the values cannot add up to the slack."""
        if not (np.isfinite(slack) and np.isfinite(values).all()):
            return 0.0
        if states is None:
            totals = top_sums(values.clip(0), self._deletions.most + 1)
            whole = int(np.searchsorted(totals, slack))
            if not 0 < whole < len(totals):
                return max(whole - 1, 0)
            return whole - (totals[whole] - slack) / (totals[whole] - totals[whole - 1])

        def count(toll: float) -> float:
            surplus = values - toll
            return float(slack - states.outside @ surplus.clip(0) - states.gain(surplus)[0]) / toll

        best = count(toll)
        for factor in _TOLL_STEPS:
            while (other := count(toll * factor)) > max(best * 1.001, best + 0.01):
                best, toll = other, toll * factor
                if best > self._deletions.most:
                    return best
        return best if best > 0 else 0.0
