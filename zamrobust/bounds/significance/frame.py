"""Coordinates for the controls' slopes, in which no set leaves a direction weak (Lemma 1)."""

from copy import copy

import numpy as np

from zamrobust.arrays import Floats, ratio
from zamrobust.bounds.check.kernel.knapsack import top_sums
from zamrobust.bounds.check.kernel.proved import UnprovableError
from zamrobust.bounds.check.sign.span import Span
from zamrobust.bounds.significance.parts import Parts
from zamrobust.bounds.significance.settled import NOTHING_SETTLED, Settled
from zamrobust.bounds.significance.statistic import CellKinds
from zamrobust.models.qr import weighted_gram

_NEGLIGIBLE = 0.05
_AMPLE = 0.88
_ROUNDS = 4
# Past this many entries, tuning the toll costs as much as the rest of the proof.
_LONG = 4e6
_LEAST_GAIN = 0.01
_SHARPNESS = 4
_DAMPING = 0.6


def spectral_root(gram: Floats) -> float:
    """The square root of the largest eigenvalue."""
    return float(np.sqrt(np.linalg.eigvalsh(gram).max(initial=0.0)))


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * values.clip(1e-12 * values[-1] + 1e-100) ** exponent) @ vectors.T)


def _volume(matrix: Floats) -> float:
    values = np.linalg.eigvalsh(matrix)
    return float(np.log(values).sum()) if values[0] > 1e-9 else -np.inf


def _sizes(kinds: CellKinds, span: Span) -> tuple[Floats, Floats]:
    """τ and β of each unit."""

    def squares(parts: Parts) -> Floats:
        if parts.decomposes(span.shape[1]):
            return parts.spectral_squares(span.basis)
        return parts.sums(span.leverage)

    units, cells = kinds.statistic.units, kinds.cells
    if not kinds.shared.any():
        return squares(units), np.zeros(units.count)
    shared = squares(kinds.parts) * kinds.shared
    return squares(units), units.sums(cells.coupling(shared))


def whitening(kinds: CellKinds, count: int, settled: Settled = NOTHING_SETTLED) -> Floats:
    """K to the power −½, for a K below the basis's Gram matrix within any set's kept cells."""
    if len(settled.units):
        return _whitening(kinds, count, settled)
    if count not in kinds.whitenings:
        kinds.whitenings[count] = _whitening(kinds, count, settled)
    return kinds.whitenings[count]


def _whitening(kinds: CellKinds, count: int, settled: Settled) -> Floats:
    # A basis that is formed from the copy is not kept.
    units, span = kinds.statistic.units, copy(kinds.geometry.span)
    identity = np.eye(span.shape[1])
    if not len(identity):
        return identity
    squares, coupling = _sizes(kinds, span)
    leverage, whole = settled.blanked(squares + coupling), (1 - kinds.rounding) * identity
    if len(settled.dropped):
        gone = span[np.flatnonzero(np.isin(units.codes, settled.dropped))]
        whole -= gone.T @ gone
    lost = top_sums(leverage, count)[-1]
    best = whole - (lost + coupling[settled.dropped].sum()) * identity
    if lost > _NEGLIGIBLE:
        basis = span.basis
        toll = weighted_gram(basis, units.spread(np.minimum(leverage, 0.5 / count)))
        rounds = _ROUNDS if basis.size <= _LONG else 1
        for played in range(1, rounds + 1):
            scaling = _power(toll, -0.5)
            rows, toll = span.turned(scaling), np.linalg.matrix_power(np.linalg.inv(scaling), 2)
            squares, coupling = _sizes(kinds, rows)
            owed = count + coupling[settled.dropped].sum()
            squares, coupling = settled.blanked(squares), settled.blanked(coupling)
            least = (coupling - 1).clip(0)
            rise = (squares + coupling - 1).clip(0) - least
            chords = ratio(rise, squares)
            kept = whole - weighted_gram(basis, units.spread(chords)) - (owed + least.sum()) * toll
            before, best = _volume(best), max(best, kept, key=_volume)
            stalled = played > 1 and before <= _volume(kept) < before + _LEAST_GAIN * len(best)
            if played == rounds or stalled or np.linalg.eigvalsh(best)[0] > _AMPLE:
                break
            # The weight min(1, 1 / size) is smoothed, to say what a higher toll would gain.
            smooth = (squares + coupling).clip(max=1e6) ** _SHARPNESS
            gains = smooth / (1 + smooth) ** (1 + 1 / _SHARPNESS)
            gains /= np.maximum(units.sums(rows.leverage), 1e-3)
            toll = _next_toll(span, toll, kept, units.spread(gains) / count)
    if not np.isfinite(_volume(best)):
        raise UnprovableError
    return _power(best, -0.5)


def _next_toll(span: Span, toll: Floats, kept: Floats, gains: Floats) -> Floats:
    """A damped step towards the toll at which log det K is stationary. Any toll is valid."""
    lifted = kept + (0.02 + max(-2 * np.linalg.eigvalsh(kept)[0], 0)) * np.eye(len(kept))
    inward, outward = _power(lifted, -0.5), _power(lifted, 0.5)
    wanted = weighted_gram(span.basis, gains * span.turned(inward).leverage)
    solved = outward @ _power(inward @ wanted @ inward, 0.5) @ outward
    inward, outward = _power(toll, -0.5), _power(toll, 0.5)
    return np.asarray(outward @ _power(inward @ solved @ inward, _DAMPING) @ outward)
