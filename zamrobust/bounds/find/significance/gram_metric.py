"""Tunes the metric V of the Gram bound, so that the determinant of K is large."""

import numpy as np

from zamrobust.arrays import Floats, largest
from zamrobust.bounds.check.sign.span import Span
from zamrobust.bounds.check.significance.branches import Branch
from zamrobust.bounds.check.significance.cell_kinds import CellKinds
from zamrobust.bounds.check.significance.gram_bound import GramBound, GramBounds
from zamrobust.models.algebra.qr import weighted_gram

# If no set can remove this share of the Gram matrix, the plain bound is good enough.
_NEGLIGIBLE = 0.05
# A K whose least eigenvalue is this high cannot gain much.
_AMPLE = 0.88
_ROUNDS = 4
# Past this many entries, each round costs as much as the rest of the proof.
_LONG = 4e6
# A round that adds less to the log determinant, for each column, is the last.
_LEAST_GAIN = 0.01
# The power that smooths min(1, 1 / size), and the share of each step that is taken.
_SHARPNESS, _DAMPING = 4, 0.6


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * values.clip(1e-12 * values[-1] + 1e-100) ** exponent) @ vectors.T)


def _log_determinant(bound: GramBound) -> float:
    values = np.linalg.eigvalsh(bound.matrix)
    return float(np.log(values).sum()) if values[0] > 1e-9 else -np.inf


def best_gram_bound(kinds: CellKinds, branch: Branch) -> GramBound:
    bounds, units, count = GramBounds(kinds, branch), kinds.units, branch.free
    best, sizes = bounds.plain()
    if sizes[largest(sizes, count)].sum() <= _NEGLIGIBLE:
        return best
    span = bounds.span
    metric = weighted_gram(span.basis, units.spread(np.minimum(sizes, 0.5 / count)))
    rounds = _ROUNDS if span.basis.size <= _LONG else 1
    for played in range(1, rounds + 1):
        bound, sizes, rows = bounds.in_metric(_power(metric, -0.5))
        before, now = _log_determinant(best), _log_determinant(bound)
        best = bound if now > before else best
        stalled = played > 1 and before <= now < before + _LEAST_GAIN * len(metric)
        if played == rounds or stalled or np.linalg.eigvalsh(best.matrix)[0] > _AMPLE:
            break
        smooth = sizes.clip(max=1e6) ** _SHARPNESS
        gains = smooth / (1 + smooth) ** (1 + 1 / _SHARPNESS)
        gains /= np.maximum(units.sums(rows.leverage), 1e-3)
        metric = _next_metric(span, metric, bound.matrix, units.spread(gains) / count)
    return best


def _next_metric(span: Span, metric: Floats, kept: Floats, gains: Floats) -> Floats:
    """A damped step towards the metric at which log det K is stationary."""
    lifted = kept + (0.02 + max(-2 * np.linalg.eigvalsh(kept)[0], 0)) * np.eye(len(kept))
    inward, outward = _power(lifted, -0.5), _power(lifted, 0.5)
    wanted = weighted_gram(span.basis, gains * span.turned(inward).leverage)
    solved = outward @ _power(inward @ wanted @ inward, 0.5) @ outward
    inward, outward = _power(metric, -0.5), _power(metric, 0.5)
    return np.asarray(outward @ _power(inward @ solved @ inward, _DAMPING) @ outward)
