"""Claims for heteroskedasticity-robust and clustered errors (Lemma 8 and Theorem 3)."""

from collections.abc import Iterator

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.significance.anchor import Anchor
from zamrobust.bounds.significance.claims import Claim
from zamrobust.bounds.significance.frame import spectral_root
from zamrobust.bounds.significance.leverage import Inflation
from zamrobust.bounds.significance.scores import ScoreChange
from zamrobust.bounds.significance.shifts import RefitShifts, Shift
from zamrobust.models.qr import weighted_gram

# ζ: the length of the anchor's scores, over the length at which the bound on ‖u‖ is tight.
_TANGENTS = (0.8, 0.45, 1.0, 0.6, 0.33, 0.22, 0.14)
_STEADY = 1.15


def _direction(anchor: Anchor) -> tuple[Floats, float]:
    """Row weights w with Σ w·a·e = m′u / ‖m‖ in every refit, and ‖m‖."""
    clusters, instrument = anchor.statistic.clusters, anchor.kept * anchor.instrument
    scores = clusters.sums(instrument * anchor.residual)
    shares = clusters.sums(instrument * anchor.regressor)
    length = float(np.linalg.norm(scores))
    if not length > 0:
        raise UnprovableError
    # The scores sum to zero, so a constant is free. This one hides a move of the estimate.
    return clusters.spread(scores - scores @ shares / shares.sum()) / length, length


def influence(anchor: Anchor, side: float, multiplier: float) -> Floats:
    """The rows' first-order shares of side·F + multiplier·‖u‖."""
    weights = _direction(anchor)[0]
    return anchor.instrument * (side * anchor.outcome + multiplier * weights * anchor.residual)


def _remainder(refit: RefitShifts, weights: Floats) -> Floats:
    """How far Σ w·a·e in a refit can be from a's partial covariance with w·e (Lemma 8)."""
    expansion, a, x = refit.expansion, refit.instrument, refit.regressor
    kinds, sizes = expansion.kinds, np.abs(weights)
    slopes = spectral_root(weighted_gram(expansion.rows, sizes))
    cells = np.sqrt(sizes[(kinds.spanning | kinds.loose)[kinds.cells.codes]].max(initial=0))

    def weighted(shift: Shift) -> Floats:
        """The length of the unnested projection, with each row's square weighted by |w|."""
        intercepts = np.hypot(shift.loose, shift.intercepts(kinds.spanning))
        by_parts = slopes * shift.radius + cells * intercepts
        return np.minimum(by_parts, np.sqrt(sizes.max()) * shift.unnested)

    instrument = Shift(expansion, weights * a.vector)
    regressor = instrument if x is a else Shift(expansion, weights * x.vector)
    shares = expansion.distance.furthest(instrument.vector * x.vector) + regressor.whole * a.whole
    return np.asarray(
        instrument.unnested * refit.of_error(lambda shift: shift.unnested)
        + weighted(a) * refit.of_error(weighted)
        + refit.move * shares
        + refit.rounding * sizes.max()
    )


def claims(refit: RefitShifts, side: float, multiplier: float, power: int = 0) -> Iterator[Claim]:
    """Claims of which each implies that side·F + multiplier·‖u‖ is positive.

    The squared scores are divided by (1 − leverage) to this `power`.
    """
    anchor = refit.expansion.anchor
    weights, length = _direction(anchor)
    outcome, scores = side * anchor.outcome, weights * anchor.residual
    remainder = _remainder(refit, weights)
    if multiplier > 0:
        # Dividing by 1 − leverage only lengthens u.
        yield Claim(refit, outcome + multiplier * scores, multiplier * remainder)
        yield Claim(refit, outcome, refit.expansion.zero)
        return

    moved = ScoreChange(refit).length() ** 2
    if power:
        inflation = Inflation(refit, power)
        multiplier *= inflation.common
        moved += inflation.excess() / inflation.common**2

    def claim(share: float, projected: Floats | None = None) -> Claim:
        curvature = (length / share - share * length + share * moved / length) / 2
        need = -multiplier * (share * remainder + curvature)
        return Claim(refit, outcome + multiplier * share * scores, need, projected=projected)

    # Where the scores can hardly move, one tangent is nearly tight at every distance.
    stretch = float(np.sqrt(1 + moved[-1] / length**2))
    if stretch < _STEADY and not refit.expansion.thorough:
        yield claim(1 / stretch)
        return
    # The outcome is e + b*·x.
    projected = refit.residual.whole + abs(anchor.estimate) * refit.regressor.whole
    of_scores = Shift(refit.expansion, scores).whole
    for share in (1 / stretch,) if stretch < _STEADY else _TANGENTS:
        yield claim(share, projected - multiplier * share * of_scores)
