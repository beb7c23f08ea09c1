"""The fine bound for rows (Lemma 7): a parabola for each row makes one quadratic for all sets."""

from collections.abc import Callable, Iterator

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import Work
from zamrobust.bounds.check.sign.covariance import Relaxation
from zamrobust.bounds.check.sign.intercepts import allocate_each, toll_lines, top_sums
from zamrobust.bounds.check.sign.shells import (
    Certificate,
    Quadratic,
    ShellTuning,
    Spheres,
    next_toll,
)
from zamrobust.bounds.find.sign.parabolas import Parabolas, fit_parabolas, peak
from zamrobust.bounds.find.sign.whitening import Metric, quadratic_forms, thinned
from zamrobust.models.qr import weighted_gram

_TOLL_TRIES = 5
_TYPICAL_FLOPS = 1e7
_LEAST_CHARGE = 0.4
_BLOCK = 4096  # rows whose parabolas are fitted at once


def round_cost(rows: int, width: int) -> float:
    """A round on a large problem counts for more, though not in proportion."""
    flops = (rows + 10 * width) * (width**2 + 600)
    return float(max((flops / _TYPICAL_FLOPS) ** 0.55, _LEAST_CHARGE))


class RowSpheres(Spheres):
    def __init__(self, relaxation: Relaxation, metric: Metric, most: int, work: Work) -> None:
        self._relaxation, self._metric, self._most, self._work = relaxation, metric, most, work
        self.gram, self._cost = metric.gram, round_cost(*metric.rows.shape)
        work.spend(self._cost)
        intercepts = relaxation.intercepts
        self._lengths = np.sqrt(metric.squares)
        totals = intercepts.totals(relaxation.influence, most, joint=True)
        self.slack = relaxation.total - allocate_each(totals, most, relaxation.total)
        self.gradient = top_sums(np.abs(relaxation.plus) * self._lengths, most) + np.sqrt(
            top_sums(metric.coupling, most) * allocate_each(intercepts.gains(most), most)
        )
        self.stiffness = metric.stiffness(most)

    def certificate(self, radius: float, discount: float, tuning: ShellTuning) -> Certificate:
        self._work.spend(self._cost)
        metric, relaxation = self._metric, self._relaxation
        intercepts, plus, influence = relaxation.intercepts, relaxation.plus, relaxation.influence
        curvature, most = metric.crowding.curvature, min(tuning.count * 5 // 4 + 1, self._most)
        drift = radius * np.sqrt(metric.cell_squares)
        rates = intercepts.rates(tuning.count, drift)
        # These are right for the rows that are not worth deleting, whose parabola is 0.
        values = curvature * metric.squares
        values *= radius**2
        values += 2 * radius * np.abs(plus * self._lengths)
        values += discount * influence

        def fit(at: Ints, mean: Floats, variance: Floats) -> Parabolas:
            scale = curvature[at]
            shapes = fit_parabolas(
                (discount * influence[at] + rates[at] - tuning.toll) / scale,
                -2 * plus[at] / scale,
                radius * self._lengths[at],
                radius * mean,
                radius**2 * variance,
            )
            return Parabolas(scale * shapes.curvature, scale * shapes.slope, shapes.chance)

        matrix, vector, kept = -metric.gram, np.zeros(len(metric.gram)), 0.0
        for at, rows, shapes in self._parabolas(fit, values + rates, tuning):
            reach = radius * self._lengths[at]
            if_kept = peak(-shapes.curvature, -shapes.slope, reach)
            if_deleted = peak(curvature[at] - shapes.curvature, -2 * plus[at] - shapes.slope, reach)
            values[at] = discount * influence[at] + if_deleted - if_kept
            matrix += weighted_gram(rows, shapes.curvature)
            vector += shapes.slope @ rows
            kept += if_kept.sum()
        lines = toll_lines(intercepts.totals(values, most, drift, joint=True), tuning.count)
        base, toll = lines[(lines @ [1, tuning.count]).argmin()] + (
            radius**2 * metric.crowding.tangent(tuning.count)
        )
        constant = kept + base - discount * relaxation.total
        return Certificate(Quadratic(radius**2 * matrix, radius * vector / 2, constant), toll, most)

    def _parabolas(
        self, fit: Callable[[Ints, Floats, Floats], Parabolas], worth: Floats, tuning: ShellTuning
    ) -> Iterator[tuple[Ints, Floats, Parabolas]]:
        """Blocks of the rows worth deleting, at a toll that makes about k of them so."""
        matrix, count = self._metric.rows, tuning.count

        def moments(rows: Floats) -> tuple[Floats, Floats]:
            return rows @ tuning.centre, quadratic_forms(rows, tuning.spread)

        sample, weights = thinned(worth)
        places = np.arange(len(worth)) if isinstance(sample, slice) else sample
        sampled, known, lowest = worth[sample], np.empty((2, len(places))), np.inf
        toll = tuning.toll or 0.8 * abs(np.partition(worth, -count)[-count])
        tried: list[tuple[float, float]] = []
        for _ in range(_TOLL_TRIES):
            tuning.toll = toll
            if toll < lowest:
                new = np.flatnonzero((sampled > toll) & (sampled <= lowest))
                known[:, new], lowest = moments(matrix[places[new]]), toll
            inside = np.flatnonzero(sampled > toll)
            shapes = fit(places[inside], *known[:, inside])
            tried.append((toll, float(weights[inside] @ shapes.chance)))
            if abs(tried[-1][1] - count) < 0.04 * count:
                break
            toll = next_toll(tried, count)
        active = np.flatnonzero(worth > tuning.toll)
        if len(active) == len(inside):
            yield active, matrix[active], shapes
            return
        for at in np.array_split(active, 1 + len(active) // _BLOCK):
            rows = matrix[at]
            yield at, rows, fit(at, *moments(rows))
