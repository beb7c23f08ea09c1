"""The four ways to value rows."""

from typing import Any

import numpy as np
import pandas as pd

from zamrobust._util.options import require_count
from zamrobust._util.progress import progress
from zamrobust.api.fitting import wrap
from zamrobust.arrays import Floats, Ints
from zamrobust.errors import DegenerateFitError, InputError, UnsupportedModelError
from zamrobust.models.function.downsampling import Downsampling, RunningMeans, random_splits
from zamrobust.models.linear.linear_model import LinearEstimand
from zamrobust.question.quantity import resolve_contrast
from zamrobust.question.units import Units, count_of
from zamrobust.valuation.games import Game, require_work
from zamrobust.valuation.heldout import heldout_arrays
from zamrobust.valuation.linear_game import LinearGame
from zamrobust.valuation.predictors import Predictor
from zamrobust.valuation.valued_quantities import HeldOutLoss, Statistic
from zamrobust.valuation.values import Values

# The error of a fit with fewer residual degrees of freedom has very heavy tails.
_SPARE_ROWS = 10
# A single coalition near the full-sample value may be a chance crossing.
_SETTLED_FOR = 5


def _game(fit: Any, param: Any, heldout: Any, unit: Any) -> Game:
    host = wrap(fit).host
    if (param is None) == (heldout is None):
        raise InputError("Give either a coefficient's name or heldout=, the rows to predict.")
    if not isinstance(labels := host.sample.labels, pd.Index):
        raise UnsupportedModelError(
            "Data values need the data in memory. Fit df.compute() instead."
        )
    units = Units.of(host, unit)
    if heldout is None:
        asked = resolve_contrast(param, host.names)
        estimand = asked.estimand(host.dropping(units.grouping))
        contrast = estimand.contrast if isinstance(estimand, LinearEstimand) else asked.weights
        quantity = Statistic(asked.label, estimand.full.estimate, contrast)
    else:
        predictor = Predictor(host.model)
        quantity = HeldOutLoss(predictor, *heldout_arrays(host, predictor.outcome, heldout))
        estimand = predictor.model.estimand(quantity.gradient)
    if isinstance(estimand, LinearEstimand):
        return LinearGame(estimand, quantity, units, labels)
    return Game(estimand, quantity, units, labels)


def influence(fit: Any, param: Any = None, *, heldout: Any = None, unit: Any = None) -> Values:
    """The first-order change from dropping each row: −ψ, at the price of one fit.

    Args:
        fit: A `Fit`, or results that `zamrobust.wrap` accepts.
        param: The coefficient or contrast to value the rows for.
        heldout: In place of `param`, rows whose mean loss is the quantity: a frame, or a pair of
            arrays (regressors, outcome). The loss is the squared error, or a GLM's deviance.
        unit: A column or array of groups to value whole.
    """
    game = _game(fit, param, heldout, unit)
    values = np.zeros(game.units.count)
    if game.quantity.gradient.any():
        values -= game.units.sums(game.estimand.full.per_row().estimate_scores)
    return game.values("influence function", values)


def leave_one_out(fit: Any, param: Any = None, *, heldout: Any = None, unit: Any = None) -> Values:
    """The exact change from dropping each row; NaN if the rest cannot be fitted.

    Linear models have a closed form, and others are refitted. See `influence` for the arguments.
    """
    game = _game(fit, param, heldout, unit)
    values = game.each_left_out()
    failed = int(np.isnan(values).sum())
    return game.values("leave-one-out", values, n_fits=len(values), n_failed=failed)


def downsampling(
    fit: Any,
    param: Any = None,
    *,
    heldout: Any = None,
    unit: Any = None,
    models: int = 1000,
    share: float = 0.7,
    seed: int | None = 0,
) -> Values:
    """The mean of the submodels without each row, minus the mean of those with it.

    Submodels that cannot be fitted are left out of both. See `influence` for the first arguments.

    Args:
        models: The number of submodels.
        share: The share of the rows or groups that each is fitted on.
        seed: Seeds the choice of rows.
    """
    require_count(models, "models", 2)
    game = _game(fit, param, heldout, unit)
    size = count_of(share, game.units.count)
    if not 0 < size < game.units.count:
        raise InputError(f"share={share!r} must keep some of the rows or groups, but not all.")
    require_work(int(models), game.refit_cost, "Downsampling", "Ask for fewer models.")
    tally, failed = Downsampling(game.units.count), 0
    splits = random_splits(game.units.count, size, models, np.random.default_rng(seed))
    for kept, dropped in progress("Downsampling", models, over=splits):
        if np.isnan(change := game.without(dropped)):
            failed += 1
        else:
            tally.add(kept, dropped, change)
    if failed == models:
        raise DegenerateFitError("No submodel could be fitted. Raise share=.")
    return game.values("downsampling", tally.effects, tally.errors, n_fits=models, n_failed=failed)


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


def shapley(
    fit: Any,
    param: Any = None,
    *,
    heldout: Any = None,
    unit: Any = None,
    permutations: int = 1000,
    alpha: float = 1.0,
    beta: float = 1.0,
    tolerance: float = 0.0,
    min_rows: int | None = None,
    baseline: float | None = None,
    seed: int | None = 0,
) -> Values:
    """Shapley or Beta-Shapley values, by truncated Monte Carlo over permutations.

    See `influence` for the first arguments.

    Args:
        permutations: The number of random orders in which the rows join.
        alpha: With `beta`, weighs coalitions by size. Both at 1 give Shapley values, which add up
            to the baseline minus the full-sample value. A larger `alpha` stresses small ones.
        beta: A larger `beta` stresses large coalitions, and so tends to leave-one-out.
        tolerance: A permutation ends once five coalitions in a row are this near the full-sample
            value, in the quantity's units. That saves refits, but adds a bias that the Monte
            Carlo errors leave out. At 0 none is cut short.
        min_rows: Coalitions with fewer rows are not fitted. The default is ten more than the
            parameters, or halfway from the parameters to all rows if that is fewer.
        baseline: The quantity for coalitions that are too small or cannot be fitted. The default
            is 0 for a coefficient, and for the loss that of the best constant prediction.
        seed: Seeds the permutations.
    """
    from scipy.stats import betabinom

    require_count(permutations, "permutations", 2)
    if not (0 < alpha < np.inf and 0 < beta < np.inf):
        raise InputError(f"alpha and beta must be positive, not {alpha!r} and {beta!r}.")
    if not 0 <= tolerance < np.inf:
        raise InputError(f"tolerance must be finite and not negative, not {tolerance!r}.")
    if baseline is not None and not np.isfinite(baseline):
        raise InputError(f"baseline must be a finite number, not {baseline!r}.")
    game = _game(fit, param, heldout, unit)
    count, advice = game.units.count, "Use fewer permutations, unit=, or valuation.downsampling."
    require_work(int(permutations) * count, game.prefix_cost, "Shapley values", advice)
    rows = int(game.sizes.sum())
    if min_rows is None:
        min_rows = min(game.rank + _SPARE_ROWS, (game.rank + rows) // 2, rows)
    require_count(min_rows, "min_rows")
    if min_rows > rows:
        raise InputError(f"min_rows={min_rows:,} is more than the sample's {rows:,} rows.")
    baseline = game.quantity.baseline if baseline is None else float(baseline)

    method, weights = "Shapley", np.ones(count)
    if not alpha == beta == 1:
        method = f"Beta({alpha:g}, {beta:g})-Shapley"
        weights = count * betabinom.pmf(np.arange(count), count - 1, beta, alpha)
    # The mean of weights[k] × (change before − change after), for the unit that comes kth.
    tally, fits, failed = RunningMeans(count), 0, 0
    rng, no_fit = np.random.default_rng(seed), baseline - game.quantity.full
    for _ in progress("Shapley values", unit="permutations", over=range(permutations)):
        order = rng.permutation(count)
        first = int(np.searchsorted(np.cumsum(game.sizes[order]), min_rows)) + 1
        walked = _walk(game, order, first, tolerance)
        fits, failed = fits + len(walked), failed + int(np.isnan(walked).sum())
        path = np.full(count + 1, walked[-1])
        path[:first] = no_fit
        path[first : first + len(walked)] = np.where(np.isnan(walked), no_fit, walked)
        tally.add(order, -weights * np.diff(path))
    details = {"n_fits": fits, "n_failed": failed, "baseline": baseline, "min_rows": min_rows}
    return game.values(method, tally.means, tally.errors, **details)
