"""Monte Carlo over subsets and over permutations of the units."""

from typing import NamedTuple

import numpy as np

from zamrobust._util.progress import progress
from zamrobust.arrays import Floats, Ints
from zamrobust.errors import DegenerateFitError
from zamrobust.models.function.downsampling import Downsampling, RunningMeans, random_splits
from zamrobust.valuation.games import Game

# A single coalition near the full-sample value may be a chance crossing.
_SETTLED_FOR = 5


class Sampled(NamedTuple):
    values: Floats
    errors: Floats | None = None
    n_fits: int = 0
    n_failed: int = 0


def sample_subsets(game: Game, models: int, size: int, rng: np.random.Generator) -> Sampled:
    tally, failed = Downsampling(game.units.count), 0
    splits = random_splits(game.units.count, size, models, rng)
    for kept, dropped in progress("Downsampling", models, over=splits):
        change = game.without(dropped)
        if np.isnan(change):
            failed += 1
        else:
            tally.add(kept, dropped, change)
    if failed == models:
        raise DegenerateFitError("No submodel could be fitted. Raise share=.")
    return Sampled(tally.effects, tally.errors, models, failed)


def _walk(game: Game, order: Ints, first: int, tolerance: float) -> Floats:
    """The prefixes' changes, until they have settled within the tolerance."""
    pieces = []
    recent: Floats = np.zeros(_SETTLED_FOR - 1)
    for changes in game.prefixes(order, first):
        if tolerance:
            near = np.concatenate([recent, np.where(np.abs(changes) < tolerance, 1.0, 0.0)])
            settled = np.convolve(near, np.ones(_SETTLED_FOR), "valid") == _SETTLED_FOR
            recent = near[1 - _SETTLED_FOR :]
            if settled.any():
                pieces.append(changes[: np.argmax(settled) + 1])
                break
        pieces.append(changes)
    return np.concatenate(pieces)


def sample_permutations(
    game: Game,
    permutations: int,
    weights: Floats,
    rng: np.random.Generator,
    *,
    min_rows: int,
    baseline: float,
    tolerance: float,
) -> Sampled:
    """The mean of weights[k] × (change before − change after), for the unit that comes kth."""
    count, no_fit = game.units.count, baseline - game.quantity.full
    tally, fits, failed = RunningMeans(count), 0, 0
    for _ in progress("Shapley values", unit="permutations", over=range(permutations)):
        order = rng.permutation(count)
        first = int(np.searchsorted(np.cumsum(game.sizes[order]), min_rows)) + 1
        walked = _walk(game, order, first, tolerance)
        fits, failed = fits + len(walked), failed + int(np.isnan(walked).sum())
        path = np.full(count + 1, walked[-1])
        path[:first] = no_fit
        path[first : first + len(walked)] = np.where(np.isnan(walked), no_fit, walked)
        tally.add(order, -weights * np.diff(path))
    return Sampled(tally.means, tally.errors, fits, failed)
