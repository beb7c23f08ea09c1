"""From a regression to the partial covariances whose signs must change, and their bound."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from zamrobust.arrays import Floats, Ints
from zamrobust.bounds.budget import Budget
from zamrobust.bounds.check.sign.controls import UnprovableError
from zamrobust.bounds.check.sign.crossed import CrossedProof, crossed_factors
from zamrobust.bounds.check.sign.regression import WeightedRegression, split_contrast
from zamrobust.bounds.find.sign.instruments import overidentified_count
from zamrobust.bounds.find.sign.schedule import best_count


def sign_bound(
    design: Floats,
    outcome: Floats,
    contrast: Floats,
    *,
    null: float = 0.0,
    weights: Floats | None = None,
    factors: Sequence[Ints] = (),
    groups: Ints | None = None,
    limit: int,
    thorough: bool = True,
) -> int:
    """A number L such that no deletion of fewer than L rows takes contrast′β across `null`.

    `design` is raw and may be rank deficient. `factors` are the codes of absorbed effects that are
    not among its columns. With `groups`, whole groups are deleted and counted. L is at least 1,
    and the proof stops at `limit`. Without `thorough`, it costs about as much as a fit.
    """
    design, contrast = np.asarray(design, dtype=float), np.asarray(contrast, dtype=float)
    if not contrast.any():
        return 1
    sample = WeightedRegression(
        outcome, *split_contrast(design, contrast), weights=weights, factors=factors, groups=groups
    )
    return 1 + sign_count(sample, null, limit - 1, Budget(thorough))


def iv_sign_bound(
    exog: Iterable[Floats],
    endog: Floats,
    instruments: Floats,
    outcome: Floats,
    *,
    null: float = 0.0,
    weights: Floats | None = None,
    factors: Sequence[Ints] = (),
    groups: Ints | None = None,
    limit: int,
    thorough: bool = True,
) -> int:
    """As `sign_bound`, for the coefficient of one endogenous regressor in two-stage least squares.

    `exog` gives the other regressors column by column. `instruments` is a column or a matrix.
    """
    sample = WeightedRegression(
        outcome,
        endog,
        list(exog),
        instruments=list(np.reshape(instruments, (len(endog), -1)).T),
        weights=weights,
        factors=factors,
        groups=groups,
    )
    return 1 + sign_count(sample, null, limit - 1, Budget(thorough))


def sign_count(sample: WeightedRegression, null: float, most: int, budget: Budget) -> int:
    """A number of deletions, up to `most`, that cannot take the coefficient across the null."""
    most = min(most, len(sample.outcome) - 1)
    if len(sample.instruments) > 1:
        return _best(sample, partial(overidentified_count, sample, null, most), 0, most, budget)
    # With one instrument the estimate less the null is a ratio, and one of its parts must flip.
    for shift in [null, None] if sample.is_iv else [null]:
        most = covariance_count(sample, shift, most, budget)
    return most


def covariance_count(
    sample: WeightedRegression, null: float | None, most: int, budget: Budget
) -> int:
    """A number of deletions that cannot flip the partial covariance of `sample.pair(null)`."""
    proved, factors = 0, crossed_factors(sample) if sample.groups is None else []
    if len(factors) > 1 and most > 0:
        sizes = np.bincount(factors[1])
        level = np.median(sizes[sizes > 0])
        # The other bounds make this factor's levels into columns, and stop short of their size.
        if budget.certify or level <= 2 * most:
            with suppress(UnprovableError, np.linalg.LinAlgError):
                proved = CrossedProof(sample, factors, budget).count(*sample.pair(null), most)
        if proved >= level:
            return proved

    def count(proved: int, budget: Budget, ample: bool) -> int:
        covariance = sample.covariance(sample.controls(ample), null, most)
        return best_count(covariance, budget, sample.groups, proved)

    return _best(sample, count, proved, most, budget)


def _best(
    sample: WeightedRegression,
    count: Callable[[int, Budget, bool], int],
    proved: int,
    most: int,
    budget: Budget,
) -> int:
    """Only `certify` lets absorbed effects become many columns, which is not always better."""
    plans = [(Budget(False, budget.tick), False)] * bool(sample.factors or not budget.certify)
    for spending, ample in plans + [(budget, True)] * budget.certify:
        if proved < most:
            with suppress(UnprovableError, np.linalg.LinAlgError):
                proved = max(proved, count(proved, spending, ample))
    return proved
