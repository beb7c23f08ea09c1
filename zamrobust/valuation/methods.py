"""The four ways to value rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zamrobust._util.options import require_count
from zamrobust.api.fit import Fit
from zamrobust.api.fitting import wrap
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.models.linear.linear_model import LinearEstimand, LinearModel
from zamrobust.question.quantity import resolve_contrast
from zamrobust.question.units import Units, count_of
from zamrobust.valuation.games import Game, PredictingGame, require_work
from zamrobust.valuation.heldout import heldout_arrays
from zamrobust.valuation.linear_game import LinearGame
from zamrobust.valuation.predictors import predictor_of
from zamrobust.valuation.sampling import Sampled, sample_permutations, sample_subsets
from zamrobust.valuation.valued_quantities import HeldOutLoss, Statistic
from zamrobust.valuation.values import Values

# The error of a fit with fewer residual degrees of freedom has very heavy tails.
_SPARE_ROWS = 10


def _game(fit: Fit, param: Any, heldout: Any, unit: Any) -> Game:
    if (param is None) == (heldout is None):
        raise InputError("Give either a coefficient's name or heldout=, the rows to predict.")
    if not isinstance(fit.host.sample.labels, pd.Index):
        raise UnsupportedModelError(
            "Data values need the data in memory. Fit df.compute() instead."
        )
    host, units = fit.host, Units.of(fit.host, unit)
    if heldout is None:
        asked = resolve_contrast(param, host.names)
        label, contrast, estimand = (
            asked.label,
            asked.weights,
            asked.estimand(host.dropping(units.grouping)),
        )
        if not isinstance(estimand, LinearEstimand):
            return Game(estimand, Statistic(label, estimand.full.estimate, contrast), units)
        quantity = Statistic(label, estimand.full.estimate, estimand.contrast)
        return LinearGame(estimand, quantity, units)
    predictor = predictor_of(host.model)
    loss = HeldOutLoss(predictor, *heldout_arrays(host, predictor.outcome, heldout))
    if isinstance(predictor.model, LinearModel):
        return LinearGame(predictor.model.estimand(loss.gradient), loss, units)
    return PredictingGame(predictor, loss, units)


def _values(method: str, fit: Fit, game: Game, found: Sampled) -> Values:
    grouping = game.units.grouping
    index = fit.host.sample.labels if grouping is None else grouping.labels.rename(grouping.name)
    return Values(
        method,
        game.quantity.label,
        game.quantity.full,
        pd.Series(found.values, index, name="value"),
        None if found.errors is None else pd.Series(found.errors, index, name="error"),
        unit=None if grouping is None else grouping.name,
        n_fits=found.n_fits,
        n_failed=found.n_failed,
    )


def influence(fit: Any, param: Any = None, *, heldout: Any = None, unit: Any = None) -> Values:
    """The first-order change from dropping each row: −ψ, at the price of one fit.

    Args:
        fit: A `Fit`, or results that `zamrobust.wrap` accepts.
        param: The coefficient or contrast to value the rows for.
        heldout: In place of `param`, rows whose mean loss is the quantity: a frame, or a pair of
            arrays (regressors, outcome). The loss is the squared error, or a GLM's deviance.
        unit: A column or array of groups to value whole.
    """
    fit = wrap(fit)
    game = _game(fit, param, heldout, unit)
    values = np.zeros(game.units.count)
    if game.quantity.gradient.any():
        values -= game.units.sums(game.estimand.full.per_row().estimate_scores)
    return _values("influence function", fit, game, Sampled(values))


def leave_one_out(fit: Any, param: Any = None, *, heldout: Any = None, unit: Any = None) -> Values:
    """The exact change from dropping each row; NaN if the rest cannot be fitted.

    Linear models have a closed form, and others are refitted. See `influence` for the arguments.
    """
    fit = wrap(fit)
    game = _game(fit, param, heldout, unit)
    values = game.each_left_out()
    found = Sampled(values, None, len(values), int(np.isnan(values).sum()))
    return _values("leave-one-out", fit, game, found)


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
    fit = wrap(fit)
    game = _game(fit, param, heldout, unit)
    size = count_of(share, game.units.count)
    if not 0 < size < game.units.count:
        raise InputError(f"share={share!r} must keep some of the rows or groups, but not all.")
    require_work(int(models), game.refit_cost, "Downsampling", "Ask for fewer models.")
    found = sample_subsets(game, models, size, np.random.default_rng(seed))
    return _values("downsampling", fit, game, found)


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
    fit = wrap(fit)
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

    plain = alpha == beta == 1
    weights = count * betabinom.pmf(np.arange(count), count - 1, beta, alpha)
    found = sample_permutations(
        game,
        permutations,
        np.ones(count) if plain else weights,
        np.random.default_rng(seed),
        min_rows=min_rows,
        baseline=baseline,
        tolerance=tolerance,
    )
    method = "Shapley" if plain else f"Beta({alpha:g}, {beta:g})-Shapley"
    return replace(_values(method, fit, game, found), baseline=baseline, min_rows=min_rows)
